"""Goals, and their propagation from a gate to its arguments.

A goal is an incompletely specified function, stored as two bitsets of rows: the off-set, on which
a signal must be 0, and the on-set, on which it must be 1.
"""

from functools import cache
from itertools import product

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from jaxgp.backend.array_ops import gather_rows, get_row
from jaxgp.circuits.gates import MAX_ARITY, Gate
from jaxgp.circuits.graph.kernels import Node, Values, get_arguments
from jaxgp.circuits.scoring import Logic, apply_table
from jaxgp.core.score import Count

Goal = UInt32[Array, "2 words"]

# Columns that broadcast against a goal: the value that each set requires, and its complement.
_SAME = np.array([[0], [1]], np.uint32)
_OPPOSITE = 1 - _SAME


def make_goal(off_set: Array, on_set: Array) -> Goal:
    """Stack `off_set` and `on_set` into a goal."""
    return jnp.where(_SAME == 1, on_set, off_set)


def can_output(gate: Gate, leading_arguments: tuple[int, ...], output: int) -> bool:
    """Return whether `gate` can produce `output` when its first arguments are fixed."""
    return any(
        gate.table >> case & 1 == output
        and all(case >> slot & 1 == value for slot, value in enumerate(leading_arguments))
        for case in range(1 << gate.arity)
    )


@cache
def _build_reachability_tables(gates: tuple[Gate, ...]) -> np.ndarray:
    """Tabulate `can_output` as one 16-bit table per gate and slot."""
    # Bit index, in binary: | output | value of the slot | argument 1 | argument 0 |
    cases = list(enumerate(product((0, 1), repeat=4)))
    tables = [
        sum(
            can_output(gate, (*(first, second)[:slot], value), output) << bit
            for bit, (output, value, second, first) in cases
        )
        for gate in gates
        for slot in range(MAX_ARITY)
    ]
    return np.array(tables, np.uint32)


def _find_reachable_rows(
    logic: Logic, values: Values, node: Node, slot: Count, value: np.ndarray
) -> list[Array]:
    """Return the rows on which `node` can still output 0, and 1, if argument `slot` is `value`."""
    table = gather_rows(_build_reachability_tables(logic.gates), node[0] * MAX_ARITY + slot)
    arguments = [get_row(values, signal) for signal in get_arguments(logic, node)[:-1]]
    return [apply_table(table >> (8 * output + 4 * value), arguments) for output in (0, 1)]


def derive_forced_goal(logic: Logic, values: Values, goal: Goal, node: Node, slot: Count) -> Goal:
    """Return the values that `goal` forces on argument `slot`, given the earlier arguments.

    An unsatisfiable row is in both the off-set and the on-set.
    """
    can_be_zero, can_be_one = _find_reachable_rows(logic, values, node, slot, _OPPOSITE)
    return goal[0] & ~can_be_zero | goal[1] & ~can_be_one


def derive_preferred_goal(
    logic: Logic, values: Values, goal: Goal, node: Node, slot: Count, row_mask: Array
) -> Goal:
    """Extend the forced goal of argument `slot` with a preferred value on the rows in `row_mask`.

    The preferred value is the one that satisfies the row whatever the later arguments are, or if
    neither does, the value of `goal`. A row that both values satisfy stays a don't-care.
    """

    def find_satisfied_rows(value: np.ndarray) -> Array:
        can_be_zero, can_be_one = _find_reachable_rows(logic, values, node, slot, value)
        return goal[0] & ~can_be_one | goal[1] & ~can_be_zero

    forced = derive_forced_goal(logic, values, goal, node, slot)
    unforced = ~(forced[0] | forced[1])
    eligible = row_mask & unforced & ~find_satisfied_rows(_OPPOSITE)
    return forced | eligible & (find_satisfied_rows(_SAME) | goal)
