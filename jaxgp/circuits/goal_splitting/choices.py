"""The greedy choices of goal splitting: a signal for a goal, and a gate to open.

A *guide* is the signal on which the rows of a goal are split, as in a decision tree.
"""

from collections.abc import Callable
from functools import cache
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.backend.array_ops import get_row
from jaxgp.circuits.gates import Gate
from jaxgp.circuits.goal_splitting.goals import Goal, can_output
from jaxgp.circuits.graph.kernels import (
    Values,
    count_rows,
    find_wrong_rows,
    get_scan_width,
    scan_signals,
)
from jaxgp.core.score import Count

# Costs of a signal as a guide. Gini impurities lie between _RANDOM_COST and _PENALTY_COST.
_SATISFYING_COST, _RANDOM_COST = -2, -1
_PENALTY_COST, _CONSTANT_COST, _PADDING_COST = 1 << 28, 1 << 29, 1 << 30
INFEASIBLE_RANK = -1
# Row counts are scaled to sum to about _IMPURITY_ROWS, so that an impurity fits in 32 bits.
_IMPURITY_ROWS = 4096
_SIGNAL_BITS = 15
_MAX_SIGNAL = (1 << _SIGNAL_BITS) - 1
# The cells of the confusion matrix of a signal against a goal, as (expected, actual).
_CELLS = list(product((0, 1), repeat=2))


def _find_min_cost_signal(
    values: Values, start: ArrayLike, end: Count, compute_costs: Callable[[Array, Values], tuple]
) -> tuple[Count, Count]:
    """Return the signal in [`start`, `end`) that minimises `compute_costs`, and its cost."""

    def update_best(offset: Count, signals: Array, best: tuple) -> tuple[Array, Array]:
        best_cost, best_rank = best
        group_values = lax.dynamic_slice_in_dim(values, offset, len(signals))
        cost, priority = compute_costs(signals, group_values)
        cost = jnp.where(signals < end, cost, _PADDING_COST)
        rank = priority << _SIGNAL_BITS | signals
        is_better = (cost < best_cost) | (cost == best_cost) & (rank > best_rank)
        return jnp.minimum(cost, best_cost), jnp.where(is_better, rank, best_rank)

    initial = jnp.full(get_scan_width(values.shape[1]), _PADDING_COST, jnp.int32)
    costs, ranks = scan_signals(values, start, end, update_best, (initial, initial))
    min_cost = costs.min()
    return jnp.where(costs == min_cost, ranks, 0).max() & _MAX_SIGNAL, min_cost


def choose_signal(
    values: Values, start: Count, end: Count, goal: Goal, priorities: Array, random_guide: Count
) -> tuple[Count, Array]:
    """Choose a signal in [`start`, `end`), and return it with whether it satisfies `goal`.

    The oldest satisfying signal is preferred, then `random_guide` if it is in the range, then the
    guide of lowest Gini impurity. Ties go to the newest gate, then to inputs by their `priorities`.
    """
    row_counts = count_rows(goal)
    shift = 32 - lax.clz((row_counts[0] + row_counts[1]) // (_IMPURITY_ROWS + 1))

    def compute_impurity(zeros: Array, ones: Array) -> Array:
        zeros, ones = ((count + (1 << shift) - 1) >> shift for count in (zeros, ones))
        return lax.div(zeros * ones << 8, jnp.maximum(zeros + ones, 1))

    def compute_costs(signals: Array, group_values: Values) -> tuple[Array, Array]:
        high = [count_rows(group_values & goal[side]) for side in (0, 1)]
        low = [row_counts[side] - high[side] for side in (0, 1)]
        is_gate = signals >= len(priorities)
        satisfies = high[0] + low[1] == 0
        is_mixed = jnp.minimum(jnp.minimum(*high), jnp.minimum(*low)) > 0
        cost = jnp.where(
            is_gate & is_mixed, _PENALTY_COST, compute_impurity(*low) + compute_impurity(*high)
        )
        cost = jnp.where((low[0] + low[1] == 0) | (high[0] + high[1] == 0), _CONSTANT_COST, cost)
        cost = jnp.where(signals == random_guide, _RANDOM_COST, cost)
        cost = jnp.where(satisfies, _SATISFYING_COST, cost)
        priority = jnp.where(is_gate, _MAX_SIGNAL + signals, priorities.take(signals, mode="clip"))
        return cost, jnp.where(satisfies, _MAX_SIGNAL - signals, priority)

    signal, cost = _find_min_cost_signal(values, start, end, compute_costs)
    return signal, cost == _SATISFYING_COST


def make_input_priorities(random_words: Array) -> Array:
    """Convert one random word per input to tie-breaking priorities below those of all gates."""
    return (random_words >> (32 - _SIGNAL_BITS)).astype(jnp.int32)


def find_closest_signal(
    values: Values, end: Count, goal: Goal, allow_exact: Array
) -> tuple[Count, Count]:
    """Return the oldest signal before `end` with the fewest wrong rows, and that row count.

    Unless `allow_exact` is true, a signal that satisfies `goal` is chosen only if all signals do.
    """

    def compute_costs(signals: Array, group_values: Values) -> tuple[Array, Array]:
        errors = count_rows(find_wrong_rows(goal, group_values))
        return jnp.where(allow_exact | (errors > 0), errors, _PENALTY_COST), _MAX_SIGNAL - signals

    signal, errors = _find_min_cost_signal(values, 0, end, compute_costs)
    return signal, jnp.where(errors == _PENALTY_COST, 0, errors)


def _rank_gate(gate: Gate, cells: list[tuple[int, ...]], prefer_ternary: bool) -> int:
    """Rank `gate` for the nonempty `cells`. If the rank is positive, argument 0 is the guide."""
    if not all(can_output(gate, (), expected) for expected, _ in cells):
        return INFEASIBLE_RANK
    if not all(can_output(gate, (actual,), expected) for expected, actual in cells):
        return 0
    satisfied = sum(not can_output(gate, (actual,), 1 - expected) for expected, actual in cells)
    return 4 * satisfied - gate.arity + 1 if satisfied else int(prefer_ternary and gate.arity == 3)


@cache
def _build_rank_table(gates: tuple[Gate, ...]) -> np.ndarray:
    """Tabulate `_rank_gate` by a 5-bit index: one bit per nonempty cell, then `prefer_ternary`."""
    cases = [
        ([cell for bit, cell in enumerate(_CELLS) if index >> bit & 1], index >= 16)
        for index in range(32)
    ]
    return np.array([[_rank_gate(gate, *case) for gate in gates] for case in cases], np.int32)


def choose_gate(
    gates: tuple[Gate, ...], goal: Goal, guide: Array, prefer_ternary: Array, random_words: Array
) -> tuple[Count, Count]:
    """Return the index and rank of the best gate for `guide`. `random_words` break ties."""
    index = prefer_ternary.astype(jnp.int32) << len(_CELLS)
    for bit, (expected, actual) in enumerate(_CELLS):
        index |= jnp.any(goal[expected] & (guide if actual else ~guide)).astype(jnp.int32) << bit
    ranks = get_row(jnp.asarray(_build_rank_table(gates)), index)
    keys = ranks << 24 | (random_words >> 8).astype(jnp.int32)
    max_key = keys.max()
    return jnp.where(keys == max_key, np.arange(len(gates), dtype=np.int32), 0).max(), max_key >> 24
