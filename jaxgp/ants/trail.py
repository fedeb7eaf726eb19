"""Trails: grids of food and the rules of the simulation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jaxgp.base.errors import require

Grid = NDArray[np.bool_]

# Clockwise, so a right turn adds 1. A step is (row, column), and row 0 is the top.
HEADINGS = ("north", "east", "south", "west")
STEPS = ((-1, 0), (0, 1), (1, 0), (0, -1))

MAX_SIDE = 1_024
MAX_PARTS = 256
MAX_SQUARES = 1_048_576
MAX_ACTIONS = 30_000


@dataclass(frozen=True)
class Rules:
    """The rules of the simulation on each part. A part ends as soon as any limit is reached.

    Attributes:
        torus: Whether the edges wrap around. Otherwise a step off the grid ends the part.
        max_moves: The limit on moves, or None for no limit.
        max_turns: The limit on turns, or None for no limit.
        max_actions: The limit on moves and turns together, or None for no limit.
        start: The 0-based (row, column) of the start, or None for the middle of the top row.
        heading: The initial heading: "north", "east", "south" or "west".
        restart_on_eating: Whether the program restarts after each pellet.
    """

    torus: bool
    max_moves: int | None
    max_turns: int | None
    max_actions: int | None
    start: tuple[int, int] | None
    heading: str
    restart_on_eating: bool

    def __post_init__(self) -> None:
        for name in ("max_moves", "max_turns", "max_actions"):
            limit = getattr(self, name)
            require(
                limit is None or (isinstance(limit, int) and 1 <= limit <= MAX_ACTIONS),
                f"{name} must be an integer from 1 to {MAX_ACTIONS:,}, not {limit!r}",
            )
        # The boundary stops an ant that only moves, but only a limit stops one that only turns.
        require(
            self.max_actions or self.max_turns,
            "an ant could turn for ever: set max_turns or max_actions",
        )
        require(
            self.max_actions or self.max_moves or not self.torus,
            "an ant could move for ever on a torus: set max_moves or max_actions",
        )
        require(
            self.heading in HEADINGS,
            f"heading must be north, east, south or west, not {self.heading!r}",
        )
        if self.start is not None:
            require(
                isinstance(self.start, tuple | list)
                and len(self.start) == 2
                and all(isinstance(index, int) and index >= 0 for index in self.start),
                f"start must be (row, column), counted from 0, not {self.start!r}",
            )
            # JSON and TOML deserialise a tuple as a list.
            object.__setattr__(self, "start", tuple(self.start))

    def get_start(self, part: Grid) -> tuple[int, int]:
        """Return the start square on a part.

        Args:
            part: The grid of one part.

        Returns:
            The 0-based (row, column).
        """
        return self.start or (0, part.shape[1] // 2)


SAN_MATEO_RULES = Rules(
    torus=False,
    max_moves=80,
    max_turns=120,
    max_actions=None,
    start=None,
    heading="south",
    restart_on_eating=True,
)
SANTA_FE_RULES = Rules(
    torus=True,
    max_moves=None,
    max_turns=None,
    max_actions=600,
    start=(0, 0),
    heading="east",
    restart_on_eating=False,
)


@dataclass(frozen=True, eq=False)
class Trail:
    """A sequence of food grids that an ant visits in order.

    Attributes:
        name: The name used in results and messages.
        parts: Boolean grids, which are true where there is a pellet. They are copied and made
            read-only.
        rules: The rules of the simulation.
        published: Whether the trail is third-party data, whose grids are not stored in results.
    """

    name: str
    parts: tuple[Grid, ...]
    rules: Rules
    published: bool = False

    def __post_init__(self) -> None:
        validate_shapes(self.name, [np.shape(part) for part in self.parts])
        object.__setattr__(self, "parts", tuple(np.array(part, bool) for part in self.parts))
        for part_number, part in enumerate(self.parts, 1):
            part.flags.writeable = False
            location = f"{self.name}, part {part_number}"
            row, column = self.rules.get_start(part)
            require(part.any(), f"{location}: there is no food")
            require(
                row < part.shape[0] and column < part.shape[1],
                f"{location}: the start {row},{column} is outside its {part.shape[0]} rows and "
                f"{part.shape[1]} columns, counted from 0",
            )
            require(
                not part[row, column],
                f"{location}: there is food on the start square {row},{column}; "
                "clear it or choose another start",
            )

    @property
    def pellets(self) -> tuple[int, ...]:
        """The number of pellets on each part."""
        return tuple(int(part.sum()) for part in self.parts)

    @property
    def food(self) -> int:
        """The total number of pellets, which is the best possible fitness."""
        return sum(self.pellets)


def validate_shapes(location: str, shapes: list[tuple[int, ...]]) -> None:
    """Raise `InputError` if the part `shapes` exceed a limit. Call this before allocating grids."""
    require(
        1 <= len(shapes) <= MAX_PARTS,
        f"{location}: a trail has 1 to {MAX_PARTS} parts, not {len(shapes):,}",
    )
    for part_number, shape in enumerate(shapes, 1):
        require(
            len(shape) == 2 and all(1 <= side <= MAX_SIDE for side in shape),
            f"{location}: a part has 1 to {MAX_SIDE:,} rows and columns, but part {part_number} "
            f"is {' x '.join(map(str, shape))}",
        )
    squares = sum(rows * columns for rows, columns in shapes)
    require(
        squares <= MAX_SQUARES,
        f"{location}: a trail has at most {MAX_SQUARES:,} squares in all, not {squares:,}",
    )
