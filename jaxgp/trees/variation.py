"""Selects subtrees, and replaces a span of one postfix array by a span of another."""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import (
    ceil_div,
    fuse_cpu_kernel,
    get_row,
    materialise_values,
    read_slice,
    set_row,
    write_slice,
)
from jaxgp.backend.batching import merge_lanes
from jaxgp.backend.layouts import is_cpu_layout, is_thread_layout
from jaxgp.trees.columns import (
    CHEAP_STEP_UNROLL,
    MAX_FLAT_BYTES,
    SLICE_WIDTH,
    Block,
    Columns,
    LevelTracker,
    PerLane,
    get_deepest_level,
    map_columns,
    scan_symbols,
)
from jaxgp.trees.language import PAD, Language, Tree, get_symbols
from jaxgp.trees.postfix import PerTree, Trees, size

Span = tuple[ArrayLike, ArrayLike]
# A thread stores this many elements at a time.
_THREAD_CHUNK_SIZE = 16
_WORD_BYTES = 4


class Cut(NamedTuple):
    """A subtree, with the data to check `max_size` and `max_depth` before it is replaced.

    Attributes:
        start: The index of the subtree's first node.
        end: The index after its root.
        tree_size: The size of the tree that contains it.
        level: The depth of its root in that tree.
        height: The depth of the subtree.
        depth_outside: The maximum level of the nodes outside it.
    """

    start: PerTree
    end: PerTree
    tree_size: PerTree
    level: PerTree
    height: PerTree
    depth_outside: PerTree


def _choose_root(
    language: Language, trees: Columns, sizes: PerLane, keys: rng.Key, is_inner: Array
) -> PerLane:
    # A GPU would spend instructions on truncating narrow values.
    dtype = jnp.int32 if is_thread_layout() else jnp.int16
    first, zero = language.get_first_symbol(1), jnp.zeros(trees.lanes, dtype)

    def count_functions(_: Array, symbols: Array, function_count: Array) -> Array:
        return function_count + (symbols >= first)

    function_count = scan_symbols(trees, count_functions, zero, dtype, CHEAP_STEP_UNROLL)
    is_inner &= function_count > 0
    rank = rng.below(keys, jnp.where(is_inner, function_count, sizes - function_count), 1)
    # Inverts the test for a function in the lanes that select a leaf.
    flip = materialise_values(dtype(~is_inner))

    def advance_search(_: Array, symbols: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        remaining = materialise_values(carry[0] - ((symbols >= first) ^ flip))
        return remaining, carry[1] + (remaining >= 0)

    _, root = scan_symbols(trees, advance_search, (dtype(rank), zero), dtype, 2)
    return jnp.minimum(root, sizes - 1)


def _analyse_subtree(language: Language, trees: Columns, sizes: PerLane, roots: PerLane) -> Cut:
    def visit_node(index: Array, symbols: Array, carry: tuple) -> tuple:
        """Visit a node. `subtree_bit` is its level's bit if it is in the subtree, and else 0."""
        levels, subtree_bit, start, inside, outside = carry
        # The subtree's root is the highest bit of `inside`, so deeper bits are at most half of it.
        is_deeper = levels.current <= inside >> 1
        subtree_bit = materialise_values(
            jnp.where((index == roots) | ((subtree_bit != 0) & is_deeper), levels.current, 0)
        )
        inside, outside = materialise_values(
            (inside | subtree_bit, outside | levels.current ^ subtree_bit)
        )
        levels = levels.visit_node(language, symbols)
        return levels, subtree_bit, start - (subtree_bit != 0), inside, outside

    empty = jnp.zeros(trees.lanes, jnp.uint32)
    initial = (LevelTracker.create_at_root(trees.lanes), empty, roots + 1, empty, empty)
    _, _, start, inside, outside = scan_symbols(trees, visit_node, initial, jnp.int32, reverse=True)
    level = jax.lax.clz(inside).astype(jnp.int32)
    return Cut(
        start,
        roots + 1,
        sizes,
        level,
        get_deepest_level(inside) - level,
        get_deepest_level(outside),
    )


@partial(jax.jit, static_argnums=0)
def choose_cut(language: Language, keys: rng.Key, trees: Trees, inner_rate: ArrayLike) -> Cut:
    """Return the `Cut` at a random function with probability `inner_rate`, else at a leaf."""

    def choose_block_cuts(columns: Columns, sizes: PerLane, keys: rng.Key, is_inner: Array) -> Cut:
        return _analyse_subtree(
            language, columns, sizes, _choose_root(language, columns, sizes, keys, is_inner)
        )

    return map_columns("cut", choose_block_cuts, trees, keys, rng.chance(keys, inner_rate))


@partial(jax.jit, static_argnums=0)
def analyse_cut(language: Language, trees: Trees, roots: PerTree) -> Cut:
    """Return the `Cut` of each tree at `roots`.

    For trees deeper than `MAX_TRACKED_LEVEL`, only the fields `end` and `tree_size` are valid.
    """

    def analyse_block_cuts(columns: Columns, sizes: PerLane, roots: PerLane) -> Cut:
        return _analyse_subtree(language, columns, sizes, roots)

    return map_columns("cut", analyse_block_cuts, trees, roots)


def choose_mutation_index(keys: rng.Key, trees: Trees) -> Array:
    """Choose the index of the node that `mutate_point` changes, along a new last axis."""
    return rng.below(keys, size(trees))[..., None]


@partial(jax.jit, static_argnums=(0, 3))
def mutate_point(language: Language, keys: rng.Key, trees: Trees, constant: int = PAD) -> Trees:
    """Replace one uniformly chosen node by another symbol of its arity, if there is one.

    The symbol `constant` may replace itself, since its value is redrawn.
    """
    indices = choose_mutation_index(keys, trees)
    old = jnp.take_along_axis(trees, indices, axis=-1)[..., 0].astype(jnp.int32)
    first, count = language.get_symbol_range(language.arity(old))
    new = first + (old - first + 1 + rng.below(keys, count - (old != constant), 1)) % count
    is_changed = jnp.arange(trees.shape[-1]) == indices
    return jnp.where(is_changed, new[..., None].astype(jnp.uint8), trees)


@jax.jit
def splice(
    trees: Any, removed: Span, donors: Any, inserted: Span, sizes: PerTree | None = None
) -> Any:
    """Replace a span of each tree by a span of its donor.

    Args:
        trees: Padded postfix trees or a `Tree`, with any leading axes.
        removed: The start and the exclusive end of the span to remove.
        donors: Trees with the shape of `trees`. If None, the last batch axis of `trees` holds
            pairs, and each tree is the donor of the other.
        inserted: The start and the exclusive end of the span to copy from the donor.
        sizes: The sizes of `trees`, if they are already known.

    Returns:
        The children, with the shape of `trees`. A child that exceeds the width is truncated, and is
        therefore invalid.
    """
    symbols = get_symbols(trees)
    shape, sizes = symbols.shape[:-1], size(symbols) if sizes is None else sizes
    # A span outside its row would corrupt other trees.
    clamped = (jnp.clip(jnp.int32(x), 0, symbols.shape[-1]) for x in (*removed, *inserted, sizes))
    bounds = [jnp.broadcast_to(x, shape) for x in clamped]
    if not isinstance(trees, Tree):
        return _splice_rows(trees, donors, bounds)
    # Array-valued constants are flattened, so their bounds are scaled by the constant's size.
    constant_size, donor_trees = (
        math.prod(trees.constants.shape[symbols.ndim :]),
        donors or Tree(None, None),
    )
    flat_constants, flat_donor_constants = jax.tree.map(
        lambda x: x.reshape(*shape, -1), (trees.constants, donor_trees.constants)
    )
    constants = _splice_rows(
        flat_constants, flat_donor_constants, [x * constant_size for x in bounds]
    ).reshape(trees.constants.shape)
    return Tree(_splice_rows(symbols, donor_trees.symbols, bounds), constants)


def _splice_rows(trees: Array, donors: Array | None, bounds: list[PerTree]) -> Array:
    if donors is None and is_thread_layout():
        donors = trees[..., ::-1, :]

    def splice_block(_: None, lanes: tuple) -> Block:
        if is_thread_layout():
            return _splice_in_thread(*lanes)
        if not is_cpu_layout() or len(lanes[0]) <= 2 or lanes[0].size > MAX_FLAT_BYTES:
            return _splice_by_gather(*lanes)
        last_rows = _splice_by_gather(*jax.tree.map(lambda array: array[-2:], lanes))
        return fuse_cpu_kernel(_splice_by_copies)(last_rows, *lanes).reshape(lanes[0].shape)

    return merge_lanes("splice", splice_block, (), (trees, donors, *bounds), trees.shape[:-1])


def _gather_spliced_symbols(indices: Array, trees: Block, donors: Block, *bounds: PerLane) -> Block:
    """Return the children's symbols at `indices`."""
    start, end, donor_start, donor_end, size = (bound[:, None] for bound in bounds)
    tail_start = start + donor_end - donor_start
    take = partial(jnp.take_along_axis, axis=1, mode="clip", wrap_negative_indices=False)
    source = jnp.where(indices < start, indices, indices - tail_start + end)
    from_tree = jnp.where(source < size, take(trees, source), jnp.zeros((), trees.dtype))
    is_inserted = (indices >= start) & (indices < tail_start)
    return jnp.where(is_inserted, take(donors, indices - start + donor_start), from_tree)


def _splice_by_gather(trees: Block, donors: Block | None, *bounds: PerLane) -> Block:
    donors = trees[jnp.arange(len(trees)) ^ 1] if donors is None else donors
    return _gather_spliced_symbols(
        jnp.arange(trees.shape[1], dtype=jnp.int32), trees, donors, *bounds
    )


def _splice_in_thread(tree: Block, donor: Block, *bounds: PerLane) -> Block:
    """Splice `donor` into `tree` by copying 32-bit words, stopping at the child's size."""
    width, per_word = tree.shape[1], _WORD_BYTES // tree.dtype.itemsize
    if width % _THREAD_CHUNK_SIZE or tree.dtype == bool:
        return _splice_by_gather(tree, donor, *bounds)
    start, end, donor_start, donor_end, size = (bound[0] for bound in bounds)
    tail_start = start + donor_end - donor_start
    child_size = jnp.minimum(tail_start + jnp.maximum(size - end, 0), width)
    bits, word_count = 8 * tree.dtype.itemsize, _THREAD_CHUNK_SIZE // per_word
    tree_words, donor_words = (x[0].view(jnp.uint32) for x in (tree, donor))

    def read_words(words: Array, index: Array) -> list[Array]:
        """Return the words of 16 elements starting at `index`, which may be unaligned."""
        first, shift = index >> per_word.bit_length() - 1, jnp.uint32(index & per_word - 1) * bits
        if per_word == 1:
            return [get_row(words, first + offset) for offset in range(word_count)]
        aligned = [get_row(words, first + offset) for offset in range(word_count + 1)]
        return [low >> shift | high << 1 << 31 - shift for low, high in pairwise(aligned)]

    def make_prefix_mask(bound: Array, index: Array) -> Array:
        return ~(~np.uint32(0) << jnp.uint32(jnp.maximum(bound - index, 0)) * bits)

    def copy_chunk(chunk_index: Array, child: Array) -> Array:
        index = chunk_index * _THREAD_CHUNK_SIZE
        heads = read_slice(tree_words, chunk_index * word_count, word_count)
        inserts = read_words(donor_words, index - start + donor_start)
        tails = read_words(tree_words, index - tail_start + end)
        words = []
        for offset, (head, insert, tail) in enumerate(zip(heads, inserts, tails, strict=True)):
            in_head, before_tail, in_child = (
                make_prefix_mask(bound, index + offset * per_word)
                for bound in (start, tail_start, child_size)
            )
            rest = insert & before_tail | tail & ~before_tail & in_child
            words.append(head & in_head | rest & ~in_head)
        return set_row(child, chunk_index, jnp.stack(words).view(tree.dtype))

    empty = jnp.zeros((width // _THREAD_CHUNK_SIZE, _THREAD_CHUNK_SIZE), tree.dtype)
    child = lax.fori_loop(0, ceil_div(child_size, _THREAD_CHUNK_SIZE), copy_chunk, empty)
    return child.reshape(1, -1)


def _splice_by_copies(
    last_rows: Block, trees: Block, donors: Block | None, *bounds: PerLane
) -> Block:
    """Splice `donors` into `trees` on a CPU, by copying slices of up to 128 elements."""
    # Head, insert, tail and padding are written in order, each overwriting the previous overrun.
    # Longer segments need several iterations, in descending offset order. An overrun in the last
    # two rows would be out of bounds, so those are precomputed as `last_rows`.
    lane_count, width = trees.shape
    flat_trees = trees.reshape(-1)
    flat_donors, partner = (flat_trees, 1) if donors is None else (donors.reshape(-1), 0)
    starts, ends, donor_starts, donor_ends, sizes = bounds
    insert_lengths, tail_lengths = (
        jnp.maximum(donor_ends - donor_starts, 0),
        jnp.maximum(sizes - ends, 0),
    )
    tail_starts = jnp.minimum(starts + insert_lengths, width)
    child_sizes = jnp.minimum(tail_starts + tail_lengths, width)
    slice_width = min(SLICE_WIDTH, width)
    last_rounds = (
        jnp.clip(jnp.maximum(starts, jnp.maximum(insert_lengths, tail_lengths)), 1, width) - 1
    ) // slice_width

    def assemble_child(lane: Array, children: Array) -> Array:
        start, end, donor_start, tail_start, child_size, last_round = (
            get_row(x, lane)
            for x in (starts, ends, donor_starts, tail_starts, child_sizes, last_rounds)
        )

        def copy_slices(offset: Array, children: Array) -> Array:
            origin = lane * width + offset
            insert = read_slice(
                flat_donors, (lane ^ partner) * width + offset + donor_start, slice_width
            )
            children = write_slice(children, origin, read_slice(flat_trees, origin, slice_width))
            children = write_slice(children, origin + start, insert)
            children = write_slice(
                children, origin + tail_start, read_slice(flat_trees, origin + end, slice_width)
            )
            return write_slice(children, origin + child_size, jnp.zeros(slice_width, trees.dtype))

        return lax.fori_loop(
            0,
            last_round + 1,
            lambda round_index, x: copy_slices((last_round - round_index) * slice_width, x),
            children,
        )

    children = lax.fori_loop(0, lane_count - 2, assemble_child, jnp.zeros_like(flat_trees))
    return write_slice(children, (lane_count - 2) * width, last_rows.reshape(-1))
