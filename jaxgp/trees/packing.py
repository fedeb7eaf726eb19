"""Concatenated trees without padding, which need about a tenth of the memory of padded ones."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, UInt8

from jaxgp.backend.array_ops import (
    ceil_div,
    fuse_cpu_kernel,
    gather_rows,
    get_row,
    materialise_values,
    read_slice,
    round_up_to_multiple,
    write_slice,
)
from jaxgp.trees.columns import SLICE_WIDTH, Block, PerLane
from jaxgp.trees.postfix import pad_trees

Symbols = UInt8[Array, " length"]


def pack_trees(symbols: Symbols, start: Array, trees: Block, sizes: PerLane) -> Symbols:
    """Write `trees` without padding into `symbols` at `start`.

    `symbols` must have capacity for `trees` including their padding.
    """
    rows = pad_trees(trees, round_up_to_multiple(trees.shape[1], SLICE_WIDTH)).reshape(-1)
    packed = fuse_cpu_kernel(_pack_rows)(rows, sizes)
    chunk_size = min(len(rows), 64 * SLICE_WIDTH)

    def copy_chunk(chunk_index: Array, symbols: Symbols) -> Symbols:
        offset = jnp.minimum(chunk_index * chunk_size, len(rows) - chunk_size)
        return write_slice(symbols, start + offset, read_slice(packed, offset, chunk_size))

    return lax.fori_loop(0, ceil_div(sizes.sum(), chunk_size), copy_chunk, symbols)


def _pack_rows(rows: Symbols, sizes: PerLane) -> Symbols:
    width = len(rows) // len(sizes)

    def append_tree(lane: Array, carry: tuple[Symbols, Array]) -> tuple[Symbols, Array]:
        packed, start = carry
        size = get_row(sizes, lane)

        def copy_slice(slice_index: Array, packed: Symbols) -> Symbols:
            symbols = read_slice(rows, lane * width + slice_index * SLICE_WIDTH, SLICE_WIDTH)
            return write_slice(packed, start + slice_index * SLICE_WIDTH, symbols)

        return lax.fori_loop(0, ceil_div(size, SLICE_WIDTH), copy_slice, packed), start + size

    return lax.fori_loop(0, len(sizes), append_tree, (jnp.zeros_like(rows), jnp.int32(0)))[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedTrees:
    """Trees packed into segments, which can be indexed like a padded array.

    Attributes:
        segments: The concatenated symbols. The last `SLICE_WIDTH` bytes of a segment are unused.
        addresses: The segment, offset and size of each tree.
        width: The padded length of the trees that indexing returns.
    """

    segments: UInt8[Array | np.ndarray, "segments length"]
    addresses: Int32[Array | np.ndarray, "trees 3"]
    width: int = field(metadata={"static": True})

    def __getitem__(self, indices: Array) -> Array:
        segment, starts, sizes = jnp.uint32(gather_rows(self.addresses, indices.reshape(-1))).T
        # Prefetch: this gather overlaps the cache misses of many trees, which the copy loop cannot.
        prefetch_offsets = starts + np.array(
            [[0], [SLICE_WIDTH // 2], [SLICE_WIDTH - 1]], np.uint32
        )
        prefetched = materialise_values(
            jnp.asarray(self.segments).at[segment, prefetch_offsets].get(mode="promise_in_bounds")
        )
        sizes *= prefetched.any(axis=0)
        padded_width = round_up_to_multiple(self.width, SLICE_WIDTH)
        trees = fuse_cpu_kernel(partial(_unpack_rows, padded_width))(
            self.segments, segment, starts, sizes
        )
        return trees.reshape(*indices.shape, padded_width)[..., : self.width]


def _unpack_rows(width: int, segments: Array, *addresses: Array) -> Symbols:
    lane_count = len(addresses[0])
    masks = jnp.asarray(np.repeat([0xFF, 0], SLICE_WIDTH).astype(np.uint8))

    def copy_tree(lane: Array, trees: Symbols) -> Symbols:
        segment, start, size = (get_row(x, lane) for x in addresses)

        def copy_slice(slice_index: Array, trees: Symbols) -> Symbols:
            offset = slice_index * SLICE_WIDTH
            symbols = lax.dynamic_slice(segments, (segment, start + offset), (1, SLICE_WIDTH))[0]
            mask = read_slice(
                masks, SLICE_WIDTH - jnp.minimum(size - offset, SLICE_WIDTH), SLICE_WIDTH
            )
            return write_slice(trees, jnp.uint32(lane * width) + offset, symbols & mask)

        return lax.fori_loop(jnp.uint32(0), ceil_div(size, SLICE_WIDTH), copy_slice, trees)

    return lax.fori_loop(0, lane_count, copy_tree, jnp.zeros(lane_count * width, jnp.uint8))
