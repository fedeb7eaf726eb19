"""Lexicase selection (Spector 2012; Helmuth, Spector and Matheson 2015), plain and with epsilon.

For each parent, the pool starts as the whole population. The cases are applied in a random order,
and each keeps only the members of the pool that are best on it. A random survivor is the parent.

The pool, and the set of individuals that are best on a case, are bitsets, so most cases take one
AND. No more cases are drawn once all members of the pool have the same errors by case.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import get_row, materialise_values, run_while_loop, set_row
from jaxgp.backend.batching import map_lanes
from jaxgp.backend.branching import map_programs
from jaxgp.backend.layouts import is_thread_layout
from jaxgp.core.behaviour import compute_digest, mark_first_occurrences
from jaxgp.core.cases import WORD_BITS, FailureMask, pack_bits, unpack_bits
from jaxgp.core.scoring import NO_SCORE, is_float

# The time per generation is quadratic in the population size.
MAX_POPULATION = 100_000
# Failure masks are transposed this many words at a time, which bounds the memory.
_TRANSPOSE_BATCH_WORDS = 16
_SIGN_BIT = np.uint32(1 << 31)


class _SelectionState(NamedTuple):
    """The loop state of one selection. The unused cases are `order[used_count:]`.

    `pending_write` is an (index, case) update of `order`. It is applied one iteration late,
    because XLA copies an array that is read before it is updated.
    """

    used_count: Array
    order: Array
    pending_write: tuple[Array, Array]
    pool: Array


def select_lexicase(key: rng.Key, errors: Array, count: int, cases: Any) -> Array:
    """Select `count` indices. `cases` is a row of errors per individual, or a `FailureMask`."""
    if isinstance(cases, FailureMask):
        behaviours = cases.words
        errors_by_case = None
        best_masks = lax.map(_transpose_passes, cases.words.T, batch_size=_TRANSPOSE_BATCH_WORDS)
        best_masks = best_masks.reshape(-1, best_masks.shape[-1])[: cases.count]
    else:
        behaviours = _convert_to_ordered_integers(cases)
        errors_by_case = behaviours.T
        best_masks = pack_bits(errors_by_case == errors_by_case.min(axis=1, keepdims=True))
        errors_by_case = jnp.pad(errors_by_case, ((0, 0), (0, -len(errors) % WORD_BITS)))
    distinct_mask = pack_bits(mark_first_occurrences(jax.vmap(compute_digest)(behaviours)))
    full_pool = pack_bits(jnp.ones(len(errors), bool))
    case_count = len(best_masks)
    index_dtype = np.promote_types(np.min_scalar_type(case_count), np.uint16)

    def select_parent(scratch: Array, key: rng.Key) -> tuple[Array, Array]:
        def is_undecided(state: _SelectionState) -> Array:
            has_cases = state.used_count < case_count
            return has_cases & (lax.population_count(state.pool & distinct_mask).sum() > 1)

        def apply_case(state: _SelectionState) -> _SelectionState:
            """Draw the next case with one step of a Fisher-Yates shuffle, and filter the pool."""
            used_count = state.used_count
            order = set_row(state.order, *state.pending_write)
            index = used_count + rng.below(key, case_count - used_count, used_count + 1)
            case, displaced = materialise_values(
                (get_row(order, index), get_row(order, used_count))
            )
            pool = state.pool & get_row(best_masks, case)
            has_members = jnp.bitwise_or.reduce(pool) != 0
            if errors_by_case is None:
                pool = jnp.where(has_members, pool, state.pool)
            else:
                pool = lax.cond(
                    has_members,
                    lambda: pool,
                    lambda: _filter_best_members(state.pool, get_row(errors_by_case, case)),
                )
            return _SelectionState(used_count + 1, order, (index, displaced), pool)

        order = jnp.arange(case_count, dtype=index_dtype)
        initial = _SelectionState(jnp.int32(0), order, (jnp.int32(0), order[0]), full_pool)
        # An extra case does not change the result, and a Boolean one costs less than the test.
        stride = 4 if errors_by_case is None else 1
        final = run_while_loop(is_undecided, apply_case, initial, stride=stride)
        return scratch, _draw_member(key, final.pool)

    # The memory per selection in a vectorised batch, which limits the batch size.
    scratch_size = 1 if is_thread_layout() else len(errors) + case_count
    scratch = jax.ShapeDtypeStruct((scratch_size,), jnp.int32)
    return map_programs("lexicase", select_parent, scratch, rng.split(key, count), (count,))


def select_epsilon_lexicase(key: rng.Key, errors: Array, count: int, cases: Any) -> Array:
    """Select `count` indices by static epsilon-lexicase (La Cava, Spector and Danai 2016).

    This is lexicase on pass or fail. An error passes if it is within epsilon of the population's
    minimum on that case, where epsilon is the median absolute deviation of the errors on that
    case. An infinite error never passes.
    """
    if isinstance(cases, FailureMask):
        # For errors of 0 and 1, epsilon is less than 1.
        return select_lexicase(key, errors, count, cases)
    by_case = cases.T
    minimum = by_case.min(axis=1, keepdims=True)
    if not is_float(by_case):
        by_case = (by_case - minimum).astype(jnp.uint32).astype(jnp.float32)
        minimum = 0 * minimum
    median = _compute_row_medians(by_case)
    epsilon = _compute_row_medians(jnp.where(by_case == median, 0, jnp.abs(by_case - median)))
    passed = (by_case <= minimum + epsilon) & (by_case < jnp.inf)
    return select_lexicase(key, errors, count, FailureMask.from_flags(~passed.T))


def _transpose_passes(words: Array) -> Array:
    """Convert one failure word per individual to one bitset of passing individuals per case."""
    return pack_bits(~unpack_bits(words[:, None]).T)


def _filter_best_members(pool: Array, errors: Array) -> Array:
    members = unpack_bits(pool)
    return pack_bits(members & (errors == jnp.where(members, errors, NO_SCORE).min()))


def _draw_member(key: rng.Key, pool: Array) -> Array:
    counts = lax.population_count(pool).astype(jnp.int32)
    word_index, rank = lax.while_loop(
        lambda carry: carry[1] >= get_row(counts, carry[0]),
        lambda carry: (carry[0] + 1, carry[1] - get_row(counts, carry[0])),
        (jnp.int32(0), rng.below(key, counts.sum(dtype=jnp.int32))),
    )
    prefix_masks = ~np.uint32(0) >> np.arange(WORD_BITS, dtype=np.uint32)
    prefix_counts = lax.population_count(get_row(pool, word_index) & prefix_masks)
    is_before = prefix_counts.astype(jnp.int32) <= rank
    return word_index * WORD_BITS + is_before.sum(dtype=jnp.int32)


def _convert_to_ordered_integers(errors: Array) -> Array:
    """Return int32 values that sort in the same order as `errors`."""
    if is_float(errors):
        return _flip_negative_bits(errors.view(jnp.int32))
    return errors.astype(jnp.int32)


def _flip_negative_bits(bits: Array) -> Array:
    """Reverse the integer order of negative floats' bit patterns. This is its own inverse."""
    return jnp.where(bits < 0, bits ^ NO_SCORE, bits)


def _compute_row_medians(rows: Array) -> Array:
    """Return a column of float medians, found by bitwise search, which is faster than sorting."""
    lower_index, upper_index = (rows.shape[1] - 1) // 2, rows.shape[1] // 2

    def find_middle_values(_: None, block: Array) -> tuple[Array, Array]:
        def try_bit(bit_index: Array, bound: Array) -> Array:
            candidate = bound ^ (_SIGN_BIT >> bit_index.astype(jnp.uint32)).astype(jnp.int32)
            count_below = jnp.sum(block < candidate[:, None], axis=1, dtype=jnp.int32)
            return jnp.where(count_below <= lower_index, candidate, bound)

        minimum = jnp.full(len(block), -NO_SCORE - 1, jnp.int32)
        lower = lax.fori_loop(jnp.int32(0), jnp.int32(WORD_BITS), try_bit, minimum)
        is_above = block > lower[:, None]
        is_tied = jnp.sum(~is_above, axis=1, dtype=jnp.int32) > upper_index
        return lower, jnp.where(is_tied, lower, jnp.where(is_above, block, NO_SCORE).min(axis=1))

    integers = _convert_to_ordered_integers(rows)
    middle = map_lanes("median", find_middle_values, (), integers, (len(rows),), cpu_block=4)
    lower, upper = (_flip_negative_bits(bits).view(jnp.float32)[:, None] for bits in middle)
    return 0.5 * lower + 0.5 * upper
