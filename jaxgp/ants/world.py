"""The array representation of a trail that the simulator uses.

An ant's pose is 4 * square + heading. The squares of all parts are indexed from 1, and an ant whose
part has ended is on square 0. Pellets are indexed from 1; an empty square has pellet index 0, which
is always marked as eaten.
"""

from dataclasses import dataclass, field

import jax
import numpy as np

from jaxgp.ants.trail import HEADINGS, MAX_ACTIONS, STEPS, Trail
from jaxgp.base.errors import require
from jaxgp.base.serialised_names import serialised_names

RIGHT, LEFT, MOVE = range(3)
ACTIONS = ("right", "left", "move")
MAX_PELLETS = 1_000
_NO_LIMIT = 2**31 - 1


@jax.tree_util.register_dataclass
@serialised_names(max_pellets="most_pellets")
@dataclass(frozen=True)
class World:
    """A trail as arrays.

    Attributes:
        ahead: For each pose, the pose after a move, shifted left by `pellet_bits`, with the index
            of the pellet on that square in the low bits.
        starts: The initial pose on each part.
        rules: The limits on moves, turns and actions, and whether eating restarts the program.
        max_pellets: The maximum number of pellets on one part.
    """

    ahead: np.ndarray
    starts: np.ndarray
    rules: np.ndarray
    max_pellets: int = field(metadata={"static": True})

    @property
    def pellet_bits(self) -> int:
        return self.max_pellets.bit_length()


def make_world(trail: Trail) -> World:
    """Convert a trail to the arrays that `score` takes.

    Args:
        trail: The trail to convert.

    Returns:
        A pytree of arrays, which can be passed to a jitted function.

    Raises:
        InputError: If a part has over 1,000 pellets, or a table entry does not fit in 32 bits.
    """
    rules = trail.rules
    max_pellets = max(trail.pellets)
    require(max_pellets <= MAX_PELLETS, f"{trail.name}: a part has at most {MAX_PELLETS:,} pellets")
    tables = [np.zeros(4, np.int64)]
    starts = []
    first_square = 1
    for part in trail.parts:
        height, width = part.shape
        pellets = np.cumsum(part).reshape(part.shape) * part
        rows, columns = np.indices(part.shape)[..., None] + np.array(STEPS).T[:, None, None]
        inside = (rows % height == rows) & (columns % width == columns)
        rows, columns = rows % height, columns % width
        poses = 4 * (first_square + rows * width + columns) + np.arange(4)
        tables.append(
            (
                (poses << max_pellets.bit_length() | pellets[rows, columns])
                * (inside | rules.torus)
            ).ravel()
        )
        start_row, start_column = rules.get_start(part)
        starts.append(
            4 * (first_square + start_row * width + start_column) + HEADINGS.index(rules.heading)
        )
        first_square += part.size
    ahead = np.concatenate(tables)
    require(ahead.max() < 2**32, f"{trail.name}: too many pellets in a part for so many squares")
    limits = [limit or _NO_LIMIT for limit in (rules.max_moves, rules.max_turns, rules.max_actions)]
    encoded_rules = np.array([*limits, rules.restart_on_eating], np.int32)
    return World(ahead.astype(np.uint32), np.array(starts, np.uint32), encoded_rules, max_pellets)


def compute_max_steps(trail: Trail) -> int:
    """Compute an upper bound on the number of actions on one part of `trail`."""
    rules = trail.rules
    side = max(max(part.shape) for part in trail.parts)
    turns = rules.max_turns or MAX_ACTIONS
    return min(rules.max_actions or _NO_LIMIT, turns + (rules.max_moves or (turns + 1) * side))
