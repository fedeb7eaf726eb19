"""Seeded trails that are solvable by construction.

Each pellet is placed in front of a reference ant, which moves onto food ahead and otherwise repeats
a fixed search pattern. No pellet is placed on a square that the reference ant has already sensed as
empty. On the finished trail it therefore repeats the same actions, and eats every pellet within the
limits.
"""

from dataclasses import dataclass
from itertools import cycle
from random import Random
from typing import NamedTuple

import numpy as np

from jaxgp.ants.trail import (
    HEADINGS,
    MAX_ACTIONS,
    MAX_PARTS,
    SAN_MATEO_RULES,
    SANTA_FE_RULES,
    STEPS,
    Grid,
    Rules,
    Trail,
)
from jaxgp.base.errors import require

Square = tuple[int, int]
# The displacement from one pellet to the next: (squares ahead, squares to either side).
Offset = tuple[int, int]

ADJACENT_OFFSET = (1, 0)
MAX_ATTEMPTS_PER_PELLET = 20


@dataclass(frozen=True)
class TrailStyle:
    """The parameters of a family of trails.

    `search` is the reference ant's search pattern, with R, L and M for right, left and move.
    `offsets` are in order of increasing difficulty.
    """

    rules: Rules
    side: int
    pellets: int
    search: str
    offsets: tuple[Offset, ...]


FENCED = TrailStyle(
    SAN_MATEO_RULES,
    side=13,
    pellets=11,
    search="RMMRRMMMMLLMMLM",
    offsets=((0, 1), (2, 0), (3, 0), (1, 1), (0, 2), (1, 2), (0, 3)),
)
TORUS = TrailStyle(
    SANTA_FE_RULES,
    side=32,
    pellets=90,
    search="RRRRM",
    offsets=((2, 0), (0, 1), (3, 0), (1, 1), (2, 1)),
)


class ReferenceAnt(NamedTuple):
    """The reference ant's state after a pellet. `sensed` holds each square occupied or faced."""

    square: Square
    heading: int
    moves: int
    turns: int
    sensed: frozenset[Square]


def generate_trail(seed: int, parts: int = 9) -> Trail:
    """Generate a bounded trail with San Mateo's rules, whose parts increase in difficulty.

    Args:
        seed: An integer from 0 to 2^64 - 1.
        parts: The number of parts, from 1 to 256.

    Returns:
        The trail, which depends only on the arguments.

    Raises:
        InputError: If `seed` or `parts` is out of range.
    """
    require(1 <= parts <= MAX_PARTS, f"a trail has 1 to {MAX_PARTS} parts, not {parts:,}")
    random = _make_generator(seed)
    levels = [-(-len(FENCED.offsets) * part // parts) for part in range(1, parts + 1)]
    grids = tuple(_generate_bounded_part(level, random) for level in levels)
    return Trail(f"generated-{seed}" + (f"x{parts}" if parts != 9 else ""), grids, FENCED.rules)


def generate_torus_trail(seed: int) -> Trail:
    """Generate a toroidal trail with Santa Fe's rules, whose difficulty increases along it.

    Args:
        seed: An integer from 0 to 2^64 - 1.

    Returns:
        A trail of one part, which depends only on `seed`.

    Raises:
        InputError: If `seed` is out of range.
    """
    levels = [1 + len(TORUS.offsets) * pellet // TORUS.pellets for pellet in range(TORUS.pellets)]
    allowed_offsets = [_add_adjacent_offsets(TORUS.offsets[:level]) for level in levels]
    part = _generate_part(TORUS, allowed_offsets, _make_generator(seed))
    return Trail(f"generated-torus-{seed}", (part,), TORUS.rules)


def _make_generator(seed: int) -> Random:
    require(0 <= seed < 2**64, f"a trail's seed is from 0 to 2^64 - 1, not {seed}")
    return Random(int(seed))


def _generate_bounded_part(level: int, random: Random) -> Grid:
    """Generate a part from the first `level` offsets, using the last of them at least once."""
    allowed_offsets = [_add_adjacent_offsets(FENCED.offsets[:level])] * FENCED.pellets
    allowed_offsets[FENCED.pellets // 2] = (FENCED.offsets[level - 1],)
    return _generate_part(FENCED, allowed_offsets, random)


def _add_adjacent_offsets(offsets: tuple[Offset, ...]) -> tuple[Offset, ...]:
    return offsets + (ADJACENT_OFFSET,) * len(offsets)


def _generate_part(
    style: TrailStyle, allowed_offsets: list[tuple[Offset, ...]], random: Random
) -> Grid:
    """Place one pellet for each set in `allowed_offsets`, restarting when none can be placed."""
    part = np.zeros((style.side, style.side), bool)
    start = style.rules.get_start(part)
    path = [ReferenceAnt(start, HEADINGS.index(style.rules.heading), 0, 0, frozenset([start]))]
    while len(path) <= len(allowed_offsets):
        offsets = (
            _draw_offset(allowed_offsets[len(path) - 1], random)
            for _ in range(MAX_ATTEMPTS_PER_PELLET)
        )
        ant = next(
            filter(None, (_search_for_pellet(style, path[-1], *offset) for offset in offsets)), None
        )
        path = [*path, ant] if ant else path[:1]
    for ant in path[1:]:
        part[ant.square] = True
    return part


def _draw_offset(offsets: tuple[Offset, ...], random: Random) -> Offset:
    # Only Random.random() is guaranteed to give the same sequence in every Python version.
    ahead, sideways = offsets[int(random.random() * len(offsets))]
    return ahead, sideways if random.random() < 0.5 else -sideways


def _search_for_pellet(
    style: TrailStyle, ant: ReferenceAnt, ahead: int, right: int
) -> ReferenceAnt | None:
    """Return the state after `ant` eats at offset (`ahead`, `right`), or None if it cannot."""
    square, heading, moves, turns, _ = ant
    pellet = _offset_square(
        style, _offset_square(style, square, heading, ahead), heading + 1, right
    )
    if pellet in ant.sensed:
        return None
    sensed = set(ant.sensed)
    search = cycle(style.search)
    while _is_within_limits(style.rules, moves, turns):
        square_ahead = _offset_square(style, square, heading, 1)
        sensed.add(square_ahead)
        action = "M" if square_ahead == pellet else next(search)
        if action != "M":
            heading, turns = (heading + (1 if action == "R" else -1)) % 4, turns + 1
            continue
        square, moves = square_ahead, moves + 1
        if not all(0 <= index < style.side for index in square):
            break
        if square == pellet:
            return ReferenceAnt(square, heading, moves, turns, frozenset(sensed))
    return None


def _offset_square(style: TrailStyle, square: Square, heading: int, distance: int) -> Square:
    down, across = STEPS[heading % 4]
    row, column = square[0] + distance * down, square[1] + distance * across
    return (row % style.side, column % style.side) if style.rules.torus else (row, column)


def _is_within_limits(rules: Rules, moves: int, turns: int) -> bool:
    return (
        moves < (rules.max_moves or MAX_ACTIONS)
        and turns < (rules.max_turns or MAX_ACTIONS)
        and moves + turns < (rules.max_actions or MAX_ACTIONS)
    )
