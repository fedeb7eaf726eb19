"""Transposes blocks of trees into columns, and traverses the columns in lockstep."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Int32, UInt8

from jaxgp.backend.array_ops import (
    GPU_UNROLL,
    allocate_zeros,
    ceil_div,
    fuse_cpu_kernel,
    gather_per_lane,
    gather_rows,
    get_row,
    get_unroll_factor,
    materialise_values,
    read_slice,
    round_up_to_multiple,
    set_row,
    transpose_by_interleaving,
    write_slice,
)
from jaxgp.backend.batching import (
    GPU_BLOCK_SIZE,
    choose_cpu_block_size,
    map_blocks,
    map_length_sorted_blocks,
    merge_lanes,
)
from jaxgp.backend.layouts import is_cpu_layout, is_thread_layout
from jaxgp.trees.language import PAD, Language

Block = UInt8[Array, "lanes width"]
PerLane = Int32[Array, " lanes"]

# A CPU copies trees in slices of this many symbols: LLVM does not vectorise a shorter copy.
SLICE_WIDTH = 128
# XLA vectorises the sum of a row only up to this length.
_MAX_VECTOR_SUM_LENGTH = 32
# Rows are transposed in tiles of this many symbols.
TILE_WIDTH = 64
# An index into a flattened batch must fit in an int32.
MAX_FLAT_BYTES = 2**31 - 1
MAX_TRACKED_LEVEL = 30
_ROOT_BIT = np.uint32(1 << 31)
# The unroll factor of a traversal whose step is only a comparison or an addition.
CHEAP_STEP_UNROLL = 4
_SYMBOLS_PER_LOAD = _THREAD_UNROLL = 4


def count_nodes(trees: Block) -> PerLane:
    """Return the node count of each of `trees`. A CPU stops reading at the maximum tree size."""
    if is_thread_layout():
        return _find_first_padding(trees)
    sliced_width = trees.shape[1] // SLICE_WIDTH * SLICE_WIDTH if is_cpu_layout() else 0
    sizes = jnp.sum(trees[:, sliced_width:] != PAD, axis=1, dtype=jnp.int32)
    if not sliced_width:
        return sizes

    def count_slice(carry: tuple[Array, PerLane]) -> tuple[Array, PerLane]:
        start, sizes = carry
        is_node = (read_slice(trees, start, SLICE_WIDTH, axis=1) != PAD).astype(jnp.uint8)
        partial_counts = sum(jnp.split(is_node, SLICE_WIDTH // _MAX_VECTOR_SUM_LENGTH, axis=1))
        return start + SLICE_WIDTH, sizes + jnp.sum(partial_counts, axis=1, dtype=jnp.uint8)

    def has_more_nodes(carry: tuple[Array, PerLane]) -> Array:
        return (carry[0] < sliced_width) & (carry[1].max() >= carry[0])

    return lax.while_loop(has_more_nodes, count_slice, (jnp.int32(0), sizes))[1]


def _find_first_padding(trees: Block) -> PerLane:
    """Return the index of the first `PAD` in each of `trees`, by branch-free binary search."""
    sizes, width = jnp.zeros(len(trees), jnp.int32), trees.shape[1]
    for power in reversed(range(width.bit_length())):
        probe = jnp.minimum(sizes + (1 << power), width)
        sizes = jnp.where(gather_per_lane(trees, probe - 1) != PAD, probe, sizes)
    return sizes


def pad_block(trees: Block, width: int) -> Block:
    """Pad a block of `trees` to `width`."""
    lane_count, old_width = trees.shape
    if is_thread_layout():
        return lax.dynamic_update_slice(jnp.zeros((lane_count, width), trees.dtype), trees, (0, 0))
    if old_width == width or not is_cpu_layout() or lane_count * width > MAX_FLAT_BYTES:
        return jnp.pad(trees, ((0, 0), (0, width - old_width)))

    # XLA pads byte by byte on a CPU.
    def copy_row(lane: Array, padded: Array) -> Array:
        return write_slice(
            padded, lane * width, read_slice(trees.reshape(-1), lane * old_width, old_width)
        )

    return lax.fori_loop(
        0, lane_count, copy_row, jnp.zeros(lane_count * width, trees.dtype)
    ).reshape(-1, width)


class Columns(NamedTuple):
    """A transposed block of trees, with a row for each node index, read for all lanes at once.

    No tree extends past `end`, which bounds every traversal, so later padding has no cost. On a
    CPU, an out-of-range read returns the last row, which must be padding.
    """

    symbols: UInt8[Array, "width lanes"]
    end: Array | int

    @classmethod
    def from_trees(cls, trees: Block) -> "Columns":
        end = count_nodes(trees).max()
        if not is_cpu_layout():
            return cls(trees.T, end)
        trees = _pad_to_slices(trees)
        lane_count, width = trees.shape
        lane_indices = jnp.arange(lane_count, dtype=jnp.int32)
        return cls(
            _transpose_trees(
                trees, lane_indices, end, allocate_zeros((width + 1, lane_count), jnp.uint8)
            ),
            end,
        )

    @property
    def lanes(self) -> int:
        return self.symbols.shape[1]

    def get_symbols(self, index: Array | int, dtype: DTypeLike = jnp.uint8) -> Array:
        """Return each tree's symbol at `index`, or padding if `index` is out of range.

        A CPU's vector code is fastest if `dtype` is that of the values that the symbols select.
        """
        # A thread never reads out of range.
        if is_thread_layout():
            return get_row(self.symbols, index).astype(dtype)
        in_range = (index >= 0) & (index < self.end)
        if not is_cpu_layout():
            return jnp.where(in_range, get_row(self.symbols, index), PAD).astype(dtype)
        symbols = get_row(self.symbols, jnp.where(in_range, index, len(self.symbols) - 1)).astype(
            dtype
        )
        # This opaque zero stops LLVM from comparing bytes and then widening each result.
        return symbols if dtype == jnp.uint8 else symbols | jnp.asarray(self.end >> 30, dtype)


def _transpose_trees(trees: Block, lane_indices: PerLane, end: Array, symbols: Array) -> Array:
    """Write the trees at `lane_indices` into `symbols` as columns."""

    def copy_tile(tile_index: Array, symbols: Array) -> Array:
        tiles = (lane_indices * (trees.shape[1] // TILE_WIDTH) + tile_index).reshape(
            min(len(lane_indices), 4), -1
        )
        tile = transpose_by_interleaving(
            gather_rows(trees.reshape(-1, TILE_WIDTH), materialise_values(tiles))
        )
        return write_slice(symbols, tile_index * len(tile), tile)

    flat = lax.fori_loop(0, ceil_div(end, TILE_WIDTH), copy_tile, symbols.reshape(-1))
    return flat.reshape(symbols.shape)


def _pad_to_slices(trees: Block) -> Block:
    return pad_block(trees, round_up_to_multiple(trees.shape[1], SLICE_WIDTH))


def _map_column_blocks(kernel: Callable[..., Any], trees: Block, *others: Any) -> Any:
    if not is_cpu_layout():

        def apply_to_gpu_block(lanes: tuple) -> Any:
            return kernel(Columns(lanes[0].T, lanes[1].max()), *lanes[1:])

        return map_blocks(apply_to_gpu_block, (trees, count_nodes(trees), *others), GPU_BLOCK_SIZE)
    trees = _pad_to_slices(trees)
    sizes, block_size = count_nodes(trees), choose_cpu_block_size(trees)

    def apply_to_cpu_block(scratch: Array, lane_indices: PerLane) -> tuple[Array, Any]:
        lane_values = jax.tree.map(lambda x: gather_rows(x, lane_indices), (sizes, *others))
        end = lane_values[0].max()
        symbols = _transpose_trees(trees, lane_indices, end, scratch)
        return symbols, kernel(Columns(symbols, end), *lane_values)

    return map_length_sorted_blocks(
        apply_to_cpu_block,
        allocate_zeros((trees.shape[1] + 1, block_size), jnp.uint8),
        sizes,
        block_size,
    )


def map_columns(name: str, kernel: Callable[..., Any], trees: Array, *others: Any) -> Any:
    """Map `kernel(columns, sizes, *others)` over blocks of trees. `others` are per-tree arrays."""
    fused_kernel = fuse_cpu_kernel(lambda _, lanes: _map_column_blocks(kernel, *lanes))
    return merge_lanes(name, fused_kernel, (), (trees, *others), trees.shape[:-1])


def run_unrolled_loop[Carry](
    count: Array | int, step: Callable[[Array, Carry], Carry], carry: Carry, cpu_unroll: int = 1
) -> Carry:
    """Fold `step(index, carry)` over `range(count)`.

    `count` is rounded up to a multiple of the unroll factor (`cpu_unroll` on a CPU, 8 in lockstep),
    so `step` must be safe for indices of `count` and above.
    """
    if is_thread_layout() and isinstance(count, int):
        return lax.fori_loop(0, count, step, carry, unroll=_THREAD_UNROLL)
    unroll = get_unroll_factor(cpu_unroll)

    def run_steps(iteration: Array, carry: Carry) -> Carry:
        for offset in range(unroll):
            carry = step(iteration * unroll + offset, carry)
        return carry

    iteration_count = jnp.int32(count) if unroll == 1 else ceil_div(jnp.int32(count), unroll)
    return lax.fori_loop(jnp.int32(0), iteration_count, run_steps, carry)


def scan_symbols[Carry](
    trees: Columns,
    step: Callable[[Array, Array, Carry], Carry],
    carry: Carry,
    dtype: DTypeLike,
    cpu_unroll: int = 1,
    reverse: bool = False,
) -> Carry:
    """Fold `step(index, symbols, carry)` over the nodes of `trees`. `step` must accept `PAD`.

    A GPU thread reads 4 symbols with each load.
    """
    if not is_thread_layout() or len(trees.symbols) % _SYMBOLS_PER_LOAD:

        def visit_node(count: Array, carry: Carry) -> Carry:
            index = trees.end - 1 - count if reverse else count
            return step(index, trees.get_symbols(index, dtype), carry)

        return run_unrolled_loop(trees.end, visit_node, carry, cpu_unroll)

    words = trees.symbols.reshape(-1, _SYMBOLS_PER_LOAD, trees.lanes)
    word_count = ceil_div(jnp.int32(trees.end), _SYMBOLS_PER_LOAD)
    offsets = range(_SYMBOLS_PER_LOAD)

    def visit_word(count: Array, carry: Carry) -> Carry:
        word_index = word_count - 1 - count if reverse else count
        word = get_row(words, word_index).astype(dtype)
        for offset in reversed(offsets) if reverse else offsets:
            carry = step(word_index * _SYMBOLS_PER_LOAD + offset, word[offset], carry)
        return carry

    return lax.fori_loop(0, word_count, visit_word, carry)


def compute_stack_heights(language: Language, trees: Columns) -> PerLane:
    """Return the number of stack entries that evaluating each tree needs."""

    def update_height(_: Array, symbols: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        height = materialise_values(carry[0] + 1 - language.arity(symbols, jnp.int16))
        return height, jnp.maximum(carry[1], height)

    zeros = jnp.zeros(trees.lanes, jnp.int16)
    return jnp.int32(scan_symbols(trees, update_height, (zeros, zeros), jnp.int16, 2)[1])


def compute_node_values(
    language: Language, trees: Columns, combine: Callable[[PerLane, list[Array]], Array]
) -> Int32[Array, "nodes lanes"]:
    """Compute an int32 for every node of `trees` with `combine`, in postfix order.

    `combine(symbols, stack)` receives the values on top of the stack, last argument first. The
    stack is a linked list: each node stores the root of the subtree that precedes its own.
    """
    lane_count, link_offset = trees.lanes, len(trees.symbols) + GPU_UNROLL

    def visit_node(index: Array, carry: tuple) -> tuple:
        table, top, below_top = carry
        # Writing the last node before any read lets XLA update the table in place.
        last = jnp.maximum(index - 1, 0)
        table = set_row(set_row(table, last, top), link_offset + last, below_top)
        symbols = trees.get_symbols(index).astype(jnp.int32)
        arity = language.arity(symbols)
        stack, root, below_top = [top], below_top, jnp.where(arity == 0, last, below_top)
        for argument_count in range(2, language.max_arity + 1):
            value, root = materialise_values(
                gather_per_lane(table, root + np.array([[0], [link_offset]], np.int32), axis=0)
            )
            stack.append(value)
            below_top = jnp.where(arity == argument_count, root, below_top)
        top = jnp.where(symbols == PAD, 0, combine(symbols, stack))
        return table, top, below_top

    zero = jnp.zeros(lane_count, jnp.int32)
    return run_unrolled_loop(
        trees.end + 1,
        visit_node,
        (allocate_zeros((2 * link_offset, lane_count), jnp.int32), zero, zero),
    )[0]


class LevelTracker(NamedTuple):
    """Tracks the level of each node in a traversal from the root, last argument first.

    Level L is bit 31 - L of each word, so the deepest level is the lowest set bit. The root's level
    is always pending, so padding, like the last leaf, returns to it.

    Attributes:
        current: The level of the next node.
        one_pending: The levels that have at least one unvisited argument.
        two_pending: The levels that have two unvisited arguments.
    """

    current: Array
    one_pending: Array
    two_pending: Array

    @classmethod
    def create_at_root(cls, lane_count: int) -> "LevelTracker":
        root = jnp.full(lane_count, _ROOT_BIT)
        return cls(root, root, jnp.zeros_like(root))

    def visit_node(self, language: Language, symbols: PerLane) -> "LevelTracker":
        """Return the state after visiting a node with these `symbols`."""
        one_pending, two_pending = self.one_pending, self.two_pending
        is_leaf = symbols < language.get_first_symbol(1)
        is_unary = ~is_leaf & (symbols < language.get_first_symbol(2))
        current = materialise_values(
            jnp.where(is_leaf, one_pending & -one_pending, self.current >> 1)
        )
        if language.max_arity < 3:
            return LevelTracker(
                current, one_pending ^ jnp.where(is_unary, 0, current) | _ROOT_BIT, two_pending
            )
        is_ternary = symbols >= language.get_first_symbol(3)
        return LevelTracker(
            current,
            one_pending ^ jnp.where(is_unary, 0, current & ~two_pending) | _ROOT_BIT,
            jnp.where(
                is_ternary, two_pending | current, two_pending & ~jnp.where(is_leaf, current, 0)
            ),
        )


def get_deepest_level(level_mask: Array) -> PerLane:
    """Return the deepest level in a bit mask of `LevelTracker`, or -1 if the mask is empty."""
    return 31 - lax.population_count(~level_mask & (level_mask - 1)).astype(jnp.int32)


def compute_depths(language: Language, trees: Columns) -> PerLane:
    """Return the depths of trees that are no deeper than `MAX_TRACKED_LEVEL`."""

    def visit_node(
        _: Array, symbols: Array, carry: tuple[LevelTracker, Array]
    ) -> tuple[LevelTracker, Array]:
        levels, visited_levels = carry
        return levels.visit_node(language, symbols), visited_levels | levels.current

    root = LevelTracker.create_at_root(trees.lanes)
    return get_deepest_level(
        scan_symbols(trees, visit_node, (root, root.current), jnp.int32, reverse=True)[1]
    )
