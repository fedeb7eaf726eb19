"""Searches the divisors, the signals that a replacement may read, for a wire or a single gate.

Rows are shuffled, so each block of rows is a uniform sample, and the first block rules out most
divisors. Loops write an array before they read it, so that XLA updates it in place.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import (
    call_without_inlining,
    get_row_without_inlining,
    materialise_values,
    set_row,
)
from jaxgp.circuits.goal_splitting.goals import Goal
from jaxgp.circuits.graph.kernels import Values
from jaxgp.circuits.minimiser.forms import (
    ALL_ONES,
    FIRST,
    NOT_FIRST,
    XNOR,
    XOR,
    is_unate,
    make_conjunction,
)
from jaxgp.circuits.scoring import apply_table
from jaxgp.core.score import Count

BLOCK_WORDS = 16
# The maximum number of blocks read for a cell mask. Proposals are verified on all blocks.
_MAX_FILTER_BLOCKS = 8
# The maximum number of pivots, unate divisors paired with all others, per side of the goal.
_MAX_PIVOTS = 6
_MAX_WIRES, _MAX_XORS, MAX_PROPOSALS = 16, 32, 128
_WIRE_LIST = 2
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)


class DivisorClasses(NamedTuple):
    """The divisors, classified against a goal.

    `cell_masks` is indexed by signal, and `digests` by position among the divisors. The `lists`,
    of lengths `counts`, hold the divisors that are unate for side 0, for side 1, and those that may
    satisfy the goal as a wire.
    """

    cell_masks: Array
    digests: Array
    lists: tuple[Array, ...]
    counts: tuple[Count, ...]


class Proposals(NamedTuple):
    """A buffer whose first `length` rows each hold a function and its two signals."""

    buffer: Array
    length: Count

    def append_proposal_if(
        self, condition: Any, function: Any, first: Count, second: Count
    ) -> "Proposals":
        """Append `function` of the signals `first` and `second` if `condition` is true."""
        row = jnp.stack([jnp.int32(function), first, second])
        return Proposals(set_row(self.buffer, self.length, row), self.length + condition)


def allocate_classes(slot_count: int) -> DivisorClasses:
    """Allocate empty classes for up to `slot_count` signals."""
    zeros = jnp.zeros(slot_count, jnp.int32)
    return DivisorClasses(zeros, zeros.astype(jnp.uint32), (zeros,) * 3, (jnp.int32(0),) * 3)


def count_blocks(array: Array) -> int:
    """Count the blocks of BLOCK_WORDS words along the last axis of `array`."""
    return max(1, array.shape[-1] // BLOCK_WORDS)


def read_block(array: Array, row: Any, block: Any) -> Array:
    """Read one block of `array[row]`, which is a signal's values or one side of a goal."""
    size = min(BLOCK_WORDS, array.shape[-1])
    start = jnp.uint32(row), jnp.uint32(block * size)
    return call_without_inlining(lambda x, i: lax.dynamic_slice(x, i, (1, size))[0], array, start)


def _reduce_words(words: Array, operation: Callable = lax.bitwise_or) -> Array:
    return lax.reduce(words, words.dtype.type(0), operation, (0,))


def _find_nonzero_block(block_count: int, get_words: Callable, is_enabled: Any = True) -> Count:
    """Return the first block with nonzero `get_words`, or `block_count`; 0 unless `is_enabled`."""
    if block_count == 1:
        return jnp.int32(is_enabled & (_reduce_words(get_words(jnp.int32(0))) == 0))

    def is_empty(block: Count) -> Array:
        return is_enabled & (block < block_count) & (_reduce_words(get_words(block)) == 0)

    return lax.while_loop(is_empty, lambda block: block + 1, jnp.int32(0))


def select_filter_block(goal: Goal) -> Count:
    """Return the index of a block that intersects the sparser of `goal`'s off-set and on-set."""
    block_count = count_blocks(goal)
    blocks = [_find_nonzero_block(block_count, partial(read_block, goal, side)) for side in (0, 1)]
    return jnp.maximum(*(block % block_count for block in blocks))


def classify_divisors(
    values: Values,
    divisors: Array,
    divisor_count: Count,
    goal: Goal,
    filter_block: Count,
    buffers: DivisorClasses,
) -> DivisorClasses:
    """Classify `divisors[:divisor_count]` against `goal`, on the blocks from `filter_block` on."""
    block_count = count_blocks(goal)

    def compute_cell_mask(signal: Count, block: Count) -> Count:
        value = read_block(values, signal, block)
        bits = []
        for expected in (0, 1):
            for actual, rows in enumerate((~value, value)):
                has_rows = read_block(goal, expected, block) & rows != 0
                bits.append(jnp.where(has_rows, jnp.int32(1 << 2 * expected + actual), 0))
        return _reduce_words(bits[0] | bits[1] | bits[2] | bits[3])

    care = materialise_values(read_block(goal, 0, filter_block) | read_block(goal, 1, filter_block))

    def classify_divisor(index: Count, classes: DivisorClasses) -> DivisorClasses:
        def add_block(carry: tuple[Count, Count]) -> tuple[Count, Count]:
            offset, mask = carry
            return offset + 1, mask | compute_cell_mask(
                signal, filter_block + offset & block_count - 1
            )

        signal = get_row_without_inlining(divisors, index)
        mask = compute_cell_mask(signal, filter_block)
        if block_count > 1:
            limit = min(block_count, _MAX_FILTER_BLOCKS)
            _, mask = lax.while_loop(
                lambda x: (x[0] < limit) & (x[1] != ALL_ONES), add_block, (jnp.int32(1), mask)
            )
        digest = _reduce_words(read_block(values, signal, filter_block) & care, lax.bitwise_xor)
        lists, counts = classes.lists, classes.counts
        return DivisorClasses(
            set_row(classes.cell_masks, signal, mask),
            set_row(classes.digests, index, digest),
            tuple(set_row(x, n, signal) for x, n in zip(lists, counts, strict=True)),
            tuple(n + (jnp.int32(x) >> mask & 1) for x, n in zip(_MEMBERSHIP, counts, strict=True)),
        )

    initial = buffers._replace(counts=(jnp.int32(0),) * 3)
    return lax.fori_loop(0, divisor_count, classify_divisor, initial)


def _is_wire(cell_mask: Any, inverted: Any) -> Any:
    return cell_mask & (0b0110 ^ ALL_ONES * inverted) == 0


def _tabulate_predicate(predicate: Callable[[int, int], Any]) -> int:
    """Return a bitset of the cell masks for which `predicate` holds in either polarity."""
    masks = range(ALL_ONES + 1)
    return sum(1 << mask for mask in masks if predicate(mask, 0) or predicate(mask, 1))


# For each of `DivisorClasses.lists`, a bitset of the cell masks of its members.
_MEMBERSHIP = (
    _tabulate_predicate(lambda mask, inverted: is_unate(mask, 0, inverted)),
    _tabulate_predicate(lambda mask, inverted: is_unate(mask, 1, inverted)),
    _tabulate_predicate(_is_wire),
)


def _wrap_index(start: Count, offset: Count, count: Count) -> Count:
    """Return `(start + offset) % count` without a division."""
    return jnp.where(start + offset < count, start + offset, start + offset - count)


def propose_wires(classes: DivisorClasses, random_word: Array, proposals: Proposals) -> Proposals:
    """Append up to 16 divisors that may satisfy the goal directly or inverted."""
    wires, count = classes.lists[_WIRE_LIST], classes.counts[_WIRE_LIST]
    start = rng.scale_word(random_word, count)

    def append_wire(offset: Count, proposals: Proposals) -> Proposals:
        signal = get_row_without_inlining(wires, _wrap_index(start, offset, count))
        is_direct = _is_wire(get_row_without_inlining(classes.cell_masks, signal), 0)
        return proposals.append_proposal_if(
            True, jnp.where(is_direct, FIRST, NOT_FIRST), signal, signal
        )

    return lax.fori_loop(0, jnp.minimum(count, _MAX_WIRES), append_wire, proposals)


def propose_xors(
    divisors: Array,
    divisor_count: Count,
    digests: Array,
    goal_block: tuple[Array, Array],
    random_word: Array,
    hash_table: Array,
    proposals: Proposals,
) -> tuple[Proposals, Array]:
    """Append up to 32 pairs of divisors whose XOR or XNOR may satisfy the goal.

    Digests are linear, so the XOR of such a pair's digests equals the digest of one side of
    `goal_block`, the goal on the filter block. Returns the proposals and the updated `hash_table`.
    """
    off_digest, on_digest = (_reduce_words(side, lax.bitwise_xor) for side in goal_block)
    hash_bits = len(hash_table).bit_length() - 1
    start = rng.scale_word(random_word, divisor_count)

    def compute_bucket(digest: Array) -> Array:
        """Hash `digest` so that a signal and its complement have the same bucket."""
        canonical = jnp.minimum(digest, digest ^ off_digest ^ on_digest)
        return canonical * _HASH_MULTIPLIER >> (32 - hash_bits)

    def probe_divisor(carry: tuple[Count, Array, Proposals]) -> tuple[Count, Array, Proposals]:
        offset, hash_table, proposals = carry
        index = _wrap_index(start, offset, divisor_count)
        digest = get_row_without_inlining(digests, index)
        hash_table = set_row(hash_table, compute_bucket(digest), index)
        other = get_row_without_inlining(hash_table, compute_bucket(digest ^ on_digest))
        difference = digest ^ get_row_without_inlining(digests, other)
        is_match = (other < divisor_count) & (other != index)
        is_match &= (difference == on_digest) | (difference == off_digest)
        function = jnp.where(difference == on_digest, XOR, XNOR)
        signals = (get_row_without_inlining(divisors, x) for x in (index, other))
        return offset + 1, hash_table, proposals.append_proposal_if(is_match, function, *signals)

    max_length = proposals.length + _MAX_XORS
    _, hash_table, proposals = lax.while_loop(
        lambda carry: (carry[0] < divisor_count) & (carry[2].length < max_length),
        probe_divisor,
        (jnp.int32(0), hash_table, proposals),
    )
    return proposals, hash_table


def propose_conjunctions(
    values: Values,
    goal: Goal,
    classes: DivisorClasses,
    side: int,
    preferred_pivots: tuple[Count, Count],
    random_word: Array,
    proposals: Proposals,
) -> Proposals:
    """Append pairs of divisors that are unate for `side` and whose conjunction may satisfy `goal`.

    A pair is tested on the first block in which its first divisor, the pivot, is 1 on a row of the
    other side. The `preferred_pivots` are tried first if they are unate. Side 0 may fill half of
    the remaining buffer, and side 1 all of it.
    """
    divisors, count = classes.lists[side], classes.counts[side]
    block_count = count_blocks(goal)
    start = rng.scale_word(random_word, count)
    max_length = proposals.length + (MAX_PROPOSALS - proposals.length) // (2 - side)

    def get_inversion(signal: Count) -> Count:
        cell_mask = get_row_without_inlining(classes.cell_masks, signal)
        return 1 - jnp.int32(is_unate(cell_mask, side, 0))

    def read_literal(signal: Count, block: Count) -> Array:
        return read_block(values, signal, block) ^ jnp.uint32(-get_inversion(signal))

    def try_pivot(offset: Count, proposals: Proposals) -> Proposals:
        pivot = get_row_without_inlining(divisors, _wrap_index(start, offset, count))
        preferred = jnp.where(offset == 0, *preferred_pivots)
        cell_mask = get_row_without_inlining(classes.cell_masks, preferred)
        is_member = jnp.int32(_MEMBERSHIP[side]) >> cell_mask & 1 == 1
        use_preferred = (count > _MAX_PIVOTS) & (offset < 2) & is_member
        pivot = materialise_values(jnp.where(use_preferred, preferred, pivot))

        def find_uncovered_rows(block: Count) -> Array:
            return read_block(goal, 1 - side, block) & read_literal(pivot, block)

        block = _find_nonzero_block(block_count, find_uncovered_rows)
        uncovered = materialise_values(find_uncovered_rows(block))

        def try_pair(carry: tuple[Count, Proposals]) -> tuple[Count, Proposals]:
            offset, proposals = carry
            other = get_row_without_inlining(divisors, _wrap_index(start, offset, count))
            is_match = _reduce_words(uncovered & read_literal(other, block)) == 0
            function = make_conjunction(side, get_inversion(pivot), get_inversion(other))
            return offset + 1, proposals.append_proposal_if(is_match, function, pivot, other)

        end = jnp.where(block < block_count, count, 0)
        return lax.while_loop(
            lambda x: (x[0] < end) & (x[1].length < max_length), try_pair, (offset + 1, proposals)
        )[1]

    return lax.fori_loop(0, jnp.minimum(count - 1, _MAX_PIVOTS), try_pivot, proposals)


def verify_proposal(values: Values, goal: Goal, proposal: Array, is_enabled: Array) -> Array:
    """Return whether `proposal` satisfies `goal` on every row, or False unless `is_enabled`."""

    def find_block_errors(block: Count) -> Array:
        arguments = [read_block(values, proposal[1 + slot], block) for slot in (0, 1)]
        value = apply_table(jnp.uint32(proposal[0]), arguments)
        return value & read_block(goal, 0, block) | ~value & read_block(goal, 1, block)

    block_count = count_blocks(goal)
    return _find_nonzero_block(block_count, find_block_errors, is_enabled) == block_count
