"""Point selection for size-fair crossover (Langdon 2000), which preserves expected tree size.

The subtree to remove, of s nodes, is chosen by Koza's rule. The length of its replacement is drawn
from the distinct lengths, up to 2 s + 1 nodes, of the donor's subtrees: s with probability 1 / s,
and otherwise a shorter or a longer one, with probabilities that balance their mean differences from
s. As in ECJ, the lengths on one side are equally likely, however many subtrees have each. One
subtree of that length is then drawn uniformly. If no longer length exists, the length is s. If the
donor lacks that too, another subtree is chosen for removal.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, UInt32

from jaxgp import rng
from jaxgp.backend.array_ops import allocate_zeros, ceil_div, gather_per_lane, get_row, set_row
from jaxgp.trees.columns import (
    Columns,
    PerLane,
    compute_node_values,
    map_columns,
    run_unrolled_loop,
)
from jaxgp.trees.language import Language
from jaxgp.trees.postfix import PerTree, Trees, size

# Incremented when the children for a given seed change, so results of versions are not mixed.
VERSION = 2
_WORD_BITS = 32
# Probabilities and means are fixed-point numbers with this many fractional bits.
_FRACTION_BITS = 16
# After this many unmatched subtrees, a leaf is removed, which always has a match.
_MAX_ATTEMPTS = 100


@partial(jax.jit, static_argnums=0)
def choose_size_fair_points(
    language: Language, keys: rng.Key, trees: Trees, donors: Trees, inner_rate: ArrayLike
) -> tuple[PerTree, PerTree]:
    """Return the root of the subtree to remove from each tree, and of its replacement."""
    rate = (jnp.float32(inner_rate) * 2**_FRACTION_BITS).astype(jnp.int32)
    donor_sizes = size(donors)

    def sample_points(carry: tuple) -> tuple:
        attempt_count, *previous_points = carry
        attempt_keys, rates = (
            rng.fold(keys, attempt_count),
            jnp.full_like(donor_sizes, rate * (attempt_count < _MAX_ATTEMPTS)),
        )
        point, removed_size = map_columns(
            "remove",
            partial(_choose_removed_subtree, language),
            trees,
            attempt_keys,
            rates,
            donor_sizes,
        )
        choose_replacement = partial(_choose_replacement, language)
        points = point, map_columns("match", choose_replacement, donors, attempt_keys, removed_size)
        return attempt_count + 1, *map(
            partial(jnp.where, previous_points[1] < 0), points, previous_points
        )

    initial = jnp.int32(0), jnp.zeros_like(donor_sizes), jnp.full_like(donor_sizes, -1)
    if language.max_arity < 3:
        # From the root to a leaf, sizes never fall by more than half, so one attempt suffices.
        return sample_points(initial)[1:]
    return lax.while_loop(lambda carry: jnp.any(carry[2] < 0), sample_points, initial)[1:]


def _compute_subtree_sizes(language: Language, trees: Columns) -> Array:
    def compute_node_size(symbols: PerLane, stack: list[Array]) -> Array:
        arity = language.arity(symbols)
        return sum(
            ((arity > k) * argument_size for k, argument_size in enumerate(stack)),
            jnp.ones_like(symbols),
        )

    return compute_node_values(language, trees, compute_node_size)


def _sum_over_subtrees(
    trees: Columns, sizes: Array, tree_sizes: PerLane, get_terms: Callable
) -> tuple:
    """Sum `get_terms(size)` over the subtrees of each tree."""

    def add_terms(index: Array, sums: tuple) -> tuple:
        pairs = zip(sums, get_terms(get_row(sizes, index)), strict=True)
        return tuple(total + jnp.where(index < tree_sizes, x, 0) for total, x in pairs)

    return run_unrolled_loop(
        trees.end, add_terms, tuple(jnp.zeros_like(tree_sizes) for _ in get_terms(tree_sizes))
    )


def _find_nth_subtree(
    trees: Columns, sizes: Array, low: PerLane, high: PerLane, rank: PerLane
) -> PerLane:
    """Return the root of the subtree with index `rank` among those of `low` to `high` nodes."""

    def advance_search(index: Array, carry: tuple[PerLane, PerLane]) -> tuple[PerLane, PerLane]:
        remaining = carry[0] - ((low <= get_row(sizes, index)) & (get_row(sizes, index) <= high))
        return remaining, carry[1] + (remaining >= 0)

    return run_unrolled_loop(trees.end, advance_search, (rank, jnp.zeros_like(rank)))[1]


def _choose_removed_subtree(
    language: Language,
    trees: Columns,
    tree_sizes: PerLane,
    keys: rng.Key,
    rate: PerLane,
    max_size: PerLane,
) -> tuple[PerLane, PerLane]:
    """Choose a subtree of at most `max_size` nodes by Koza's rule, and return its root and size."""
    sizes = _compute_subtree_sizes(language, trees)
    leaf_count, eligible_count = _sum_over_subtrees(
        trees, sizes, tree_sizes, lambda x: (x == 1, (x > 1) & (x <= max_size))
    )
    weight = -(-rate * eligible_count // jnp.maximum(tree_sizes - leaf_count, 1))
    is_inner = rng.below(keys, weight + 2**_FRACTION_BITS - rate) < weight
    rank = rng.below(keys, jnp.where(is_inner, eligible_count, leaf_count), 1)
    point = _find_nth_subtree(trees, sizes, 1 + is_inner, jnp.where(is_inner, max_size, 1), rank)
    return point, gather_per_lane(sizes, point, axis=0)


def _build_length_set(
    trees: Columns, sizes: Array, tree_sizes: PerLane, max_length: Array
) -> UInt32[Array, "words lanes"]:
    """Return each tree's subtree lengths as a bitset: length k is bit k % 32 of word k // 32."""

    def fill_word(word_index: Array, words: Array) -> Array:
        def add_length(index: Array, word: Array) -> Array:
            bit_index = (get_row(sizes, index) - word_index * _WORD_BITS).astype(jnp.uint32)
            is_in_word = (index < tree_sizes) & (bit_index < _WORD_BITS)
            return word | (is_in_word.astype(jnp.uint32) << (bit_index % _WORD_BITS))

        # A kernel cannot scatter, so each word takes its own pass over the nodes.
        return set_row(
            words,
            word_index,
            run_unrolled_loop(trees.end, add_length, jnp.zeros_like(tree_sizes, jnp.uint32)),
        )

    words = allocate_zeros((ceil_div(len(trees.symbols) + 1, _WORD_BITS), trees.lanes), jnp.uint32)
    return lax.fori_loop(jnp.int32(0), ceil_div(max_length + 1, _WORD_BITS), fill_word, words)


def _has_length(length_set: Array, length: Array, limit: PerLane) -> Array:
    """Return whether each lane's set contains `length`, and `length` is at most its `limit`."""
    unsigned = length.astype(jnp.uint32)
    bit = (get_row(length_set, unsigned // _WORD_BITS) >> (unsigned % _WORD_BITS)) & 1
    return (bit != 0) & (length <= limit)


def _draw_length(length_set: Array, limit: PerLane, keys: rng.Key, removed: PerLane) -> PerLane:
    """Draw a length from `length_set`, or return `removed` if no length exceeds `removed`."""
    zeros, length_count = jnp.zeros_like(removed), limit.max() + 1

    def add_to_totals(length: Array, totals: tuple) -> tuple:
        is_available = _has_length(length_set, length, limit)
        is_shorter = is_available & (length < removed)
        is_equal = is_available & (length == removed)
        is_longer = is_available & (length > removed)
        loss, gain = is_shorter * (removed - length), is_longer * (length - removed)
        terms = is_shorter, is_equal, is_longer, loss, gain
        return tuple(total + term for total, term in zip(totals, terms, strict=True))

    totals = run_unrolled_loop(length_count, add_to_totals, (zeros,) * 5)
    shorter_count, equal_count, longer_count, total_loss, total_gain = totals
    keeps_length = (longer_count == 0) | ((equal_count > 0) & (rng.below(keys, removed, 2) == 0))
    mean_loss, mean_gain = (
        _compute_fixed_point_mean(total_loss, shorter_count),
        _compute_fixed_point_mean(total_gain, longer_count),
    )
    grows = rng.below(keys, mean_loss + mean_gain, 3) < mean_loss
    # The index of the drawn length among the available lengths, in ascending order.
    offset = jnp.where(grows, shorter_count + equal_count, 0)
    index = offset + rng.below(keys, jnp.where(grows, longer_count, shorter_count), 4)

    def advance_search(length: Array, carry: tuple[PerLane, PerLane]) -> tuple[PerLane, PerLane]:
        remaining = carry[0] - _has_length(length_set, length, limit)
        return remaining, carry[1] + (remaining >= 0)

    _, drawn_length = run_unrolled_loop(length_count, advance_search, (index, zeros))
    return jnp.where(keeps_length, removed, drawn_length)


def _choose_replacement(
    language: Language, donors: Columns, donor_sizes: PerLane, keys: rng.Key, removed: PerLane
) -> PerLane:
    """Return the root of a donor's subtree to replace `removed` nodes, or -1 if none matches."""
    sizes = _compute_subtree_sizes(language, donors)
    limit = jnp.minimum(2 * removed + 1, donor_sizes)
    length_set = _build_length_set(donors, sizes, donor_sizes, limit.max())
    length = _draw_length(length_set, limit, keys, removed)
    (count,) = _sum_over_subtrees(donors, sizes, donor_sizes, lambda size: (size == length,))
    root = _find_nth_subtree(donors, sizes, length, length, rng.below(keys, count, 5))
    return jnp.where(count > 0, root, -1)


def _compute_fixed_point_mean(total: PerLane, count: PerLane) -> PerLane:
    count = jnp.maximum(count, 1)
    return (total // count << _FRACTION_BITS) + (total % count << _FRACTION_BITS) // count
