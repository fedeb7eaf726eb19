"""Maps a kernel over many lanes, with a strategy for each device.

A lane is one program. A kernel takes arrays whose first axis indexes the lanes, and processes them
in lockstep. A CPU calls it on cache-sized blocks. A GPU calls it on one lane in each thread, or, as
a fallback, on all lanes at once. A block takes as long as its longest lane, so a CPU groups lanes
of similar length.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from jaxgp.backend import jax_internals
from jaxgp.backend.array_ops import (
    ceil_div,
    fuse_cpu_kernel,
    gather_rows,
    get_row,
    make_dependent_zero,
    materialise_values,
    read_slice,
    set_row,
    write_slice,
)
from jaxgp.backend.cuda.code_builder import UnsupportedOperationError
from jaxgp.backend.cuda.launcher import bind_layout, call_as_kernel, report_fallback
from jaxgp.backend.layouts import Layout, is_cpu_layout, is_thread_layout

type Kernel = Callable[[Any, Any], Any]

CPU_BLOCK_SIZE = 64
_FIXED_BLOCK_SIZE = 16
_MAX_BLOCK_BYTES = 1 << 17
GPU_BLOCK_SIZE = 1 << 18
_BUCKET_BITS = 6


def choose_cpu_block_size(lanes: Array) -> int:
    """Choose how many `lanes` a CPU processes together. The block may be larger than the batch.

    Blocks fill complete SIMD vectors. They are limited in bytes, because JAX 0.12 does not fuse a
    loop in which independent operations each read 256 KiB.
    """
    max_lane_count = max(_MAX_BLOCK_BYTES * len(lanes) // lanes.nbytes, 1)
    preferred_size = CPU_BLOCK_SIZE if len(lanes) > CPU_BLOCK_SIZE // 2 else CPU_BLOCK_SIZE // 2
    return min(preferred_size, 1 << (max_lane_count.bit_length() - 1))


def map_lanes(
    name: str,
    kernel: Kernel,
    shared: Any,
    lanes: Any,
    shape: tuple[int, ...],
    cpu_block: int = CPU_BLOCK_SIZE,
    gpu_block: int = GPU_BLOCK_SIZE,
    **options: Any,
) -> Any:
    """Call `merge_lanes` with `kernel` fused, in blocks of `cpu_block` or `gpu_block` lanes."""

    def map_kernel_blocks(shared: Any, lanes: Any) -> Any:
        return map_blocks(
            partial(kernel, shared), lanes, cpu_block if is_cpu_layout() else gpu_block
        )

    return merge_lanes(name, fuse_cpu_kernel(map_kernel_blocks), shared, lanes, shape, **options)


def merge_lanes(
    name: str, kernel: Kernel, shared: Any, lanes: Any, shape: tuple[int, ...], **options: Any
) -> Any:
    """Call `kernel(shared, lanes)` with the leading axes of `lanes` merged into one.

    Each `jax.vmap` around the call adds its axis to the lanes, so that one call processes
    the individuals of all runs.

    Args:
        name: The name of the GPU kernel.
        kernel: The function, whose results have the lanes as their first axis.
        shared: Arrays that all lanes share.
        lanes: Arrays with the leading axes `shape`.
        shape: The axes to merge.
        **options: Fields of `KernelOptions`.

    Returns:
        The results of `kernel`, with the leading axes `shape`.
    """
    shared, lanes = jax.tree.map(jnp.asarray, (shared, lanes))
    if not is_thread_layout():
        return _map_in_lockstep(kernel, shared, lanes, shape)

    def apply_to_lane(lane: Any) -> Any:
        return jax.tree.map(lambda x: x[0], kernel(shared, jax.tree.map(lambda x: x[None], lane)))

    apply_to_all: Callable = partial(call_as_kernel, name, apply_to_lane, **options)
    for _ in shape:
        apply_to_all = jax.vmap(apply_to_all)
    try:
        return apply_to_all(lanes)
    except UnsupportedOperationError as reason:
        report_fallback(f"{name} cannot be translated, because {reason}")
        return _map_in_lockstep(bind_layout(Layout.LOCKSTEP, kernel), shared, lanes, shape)


def _map_in_lockstep(kernel: Kernel, shared: Any, lanes: Any, shape: tuple[int, ...]) -> Any:
    call_kernel = custom_vmap(lambda shared, lanes: kernel(shared, lanes))

    @call_kernel.def_vmap
    def add_axis(count: int, batched: Any, shared: Any, lanes: Any) -> Any:
        def broadcast_axis(array: Array, has_axis: bool) -> Array:
            return array if has_axis else jnp.broadcast_to(array, (count, *array.shape))

        lanes = jax.tree.map(broadcast_axis, lanes, batched[1])
        if any(jax.tree.leaves(batched[0])):
            result = lax.map(
                lambda operands: call_kernel(*operands),
                (jax.tree.map(broadcast_axis, shared, batched[0]), lanes),
            )
        else:
            result = call_flattened(shared, lanes, jax.tree.leaves(lanes)[0].shape[:2])
        return result, jax.tree.map(lambda _: True, result)

    def call_flattened(shared: Any, lanes: Any, shape: tuple[int, ...]) -> Any:
        flat = jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), lanes)
        return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), call_kernel(shared, flat))

    return call_flattened(shared, lanes, shape)


def map_fixed_size_blocks(function: Callable[[Any], Any], lanes: Any) -> Any:
    """Compute `jax.vmap(function)(lanes)`, with float results that are independent of batch size.

    XLA chooses the order of a sum from the array's shape, so all blocks are padded to one shape.
    """
    count = len(jax.tree.leaves(lanes)[0])
    lane = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), lanes)
    closed, results = jax.make_jaxpr(function, return_shape=True)(lane)
    # Scalar constants may differ between runs, so each lane gets a copy.
    scalars = {k: jnp.full(count, x) for k, x in enumerate(closed.consts) if not jnp.ndim(x)}
    arrays = {k: x for k, x in enumerate(closed.consts) if k not in scalars}

    def apply_to_lane(arrays: dict, scalars: dict, lane: Any) -> list:
        constants = [(arrays | scalars)[k] for k in range(len(closed.consts))]
        return jax_internals.evaluate_jaxpr(closed.jaxpr, constants, *jax.tree.leaves(lane))

    def map_padded_blocks(arrays: dict, lanes: Any) -> list:
        lane_count = len(jax.tree.leaves(lanes)[0])
        block_count = ceil_div(lane_count, _FIXED_BLOCK_SIZE)
        # An extra block stops XLA from hoisting the computation of a single block out of the loop.
        capacity = (block_count + 1) * _FIXED_BLOCK_SIZE
        indices = jnp.minimum(jnp.arange(capacity, dtype=jnp.int32), lane_count - 1)
        padded = jax.tree.map(
            lambda x: gather_rows(x, indices.reshape(-1, _FIXED_BLOCK_SIZE)), lanes
        )

        def compute_block(block_index: Array, outputs: list) -> list:
            block_outputs = jax.vmap(partial(apply_to_lane, arrays))(
                *jax.tree.map(lambda x: get_row(x, block_index), padded)
            )
            return jax.tree.map(
                lambda output, x: set_row(output, block_index, x), outputs, block_outputs
            )

        # XLA would remove a loop of one iteration, which changes the rounding.
        zero = make_dependent_zero(jax.tree.leaves(lanes)[0].ravel()[0])
        empty = [
            jnp.zeros((block_count + 1, _FIXED_BLOCK_SIZE, *x.shape), x.dtype)
            for x in closed.out_avals
        ]
        filled = lax.fori_loop(0, block_count + zero, compute_block, empty)
        return [x.reshape(capacity, *x.shape[2:])[:lane_count] for x in filled]

    outputs = _map_in_lockstep(
        map_padded_blocks, jax.tree.map(jnp.asarray, arrays), (scalars, lanes), (count,)
    )
    return jax.tree.unflatten(jax.tree.structure(results), outputs)


def map_blocks(function: Callable[[Any], Any], lanes: Any, block_size: int) -> Any:
    """Compute `function(lanes)` in blocks of `block_size` lanes."""
    return scan_blocks(lambda _, block: ((), function(block)), (), lanes, block_size)[1]


def scan_blocks[Carry](
    function: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, lanes: Any, block_size: int
) -> tuple[Carry, Any]:
    """Map over blocks like `map_blocks`, with a `carry` such as reusable scratch memory."""
    count = len(jax.tree.leaves(lanes)[0])
    if count <= block_size:
        return function(carry, lanes)

    @jax.jit(inline=True)
    def compute_block(carry: Carry, start: Array) -> tuple[Carry, Any]:
        return function(carry, jax.tree.map(lambda x: read_slice(x, start, block_size), lanes))

    def store_block(block_index: Array, state: tuple[Carry, Any]) -> tuple[Carry, Any]:
        # The last block overlaps the one before it, which costs less than padding every array.
        start = jnp.int32(jnp.minimum(block_index * block_size, count - block_size))
        carry, block_outputs = compute_block(state[0], start)
        return carry, jax.tree.map(
            lambda output, block_output: write_slice(output, start, block_output),
            state[1],
            block_outputs,
        )

    shapes = jax.eval_shape(compute_block, carry, jnp.int32(0))[1]
    empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), shapes)
    return lax.fori_loop(0, ceil_div(count, block_size), store_block, (carry, empty))


def sort_by_length(lengths: Array) -> tuple[Array, Array]:
    """Sort the lanes by descending `lengths`, and return the permutation and its inverse.

    Lengths are compared to within 1/32 of the maximum. This is a counting sort, which can be part
    of a fused kernel and is much faster than XLA's sort.
    """
    count = len(lengths)
    buckets = materialise_values(
        lengths >> jnp.maximum(32 - _BUCKET_BITS - lax.clz(lengths.max()), 0)
    )

    def add_to_bucket(lane: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        bucket_sizes, ranks = carry
        bucket = get_row(buckets, lane)
        rank = materialise_values(get_row(bucket_sizes, bucket))
        return set_row(bucket_sizes, bucket, rank + 1), set_row(ranks, lane, rank)

    empty = (jnp.zeros(1 << _BUCKET_BITS, jnp.int32), jnp.zeros(count, jnp.int32))
    bucket_sizes, ranks = lax.fori_loop(0, count, add_to_bucket, empty)
    _, bucket_offsets = lax.scan(
        lambda total, size: (total + size, total), jnp.int32(0), bucket_sizes, reverse=True
    )
    sorted_indices = gather_rows(bucket_offsets, buckets) + ranks
    order = lax.fori_loop(
        0, count, lambda lane, order: set_row(order, get_row(sorted_indices, lane), lane), ranks
    )
    return order, sorted_indices


def map_length_sorted_blocks(
    function: Callable, scratch: Any, lengths: Array, block_size: int
) -> Any:
    """Run `scan_blocks` over the lane indices, and return the results in lane order.

    A CPU processes the lanes in descending order of `lengths`. If there are fewer than
    `block_size` lanes, the last index is repeated as padding.
    """
    count = len(lengths)
    if count <= block_size:
        indices = jnp.minimum(jnp.arange(block_size, dtype=jnp.int32), count - 1)
        return jax.tree.map(lambda x: x[:count], function(scratch, indices)[1])
    if block_size == 1 or not is_cpu_layout():
        return scan_blocks(function, scratch, jnp.arange(count, dtype=jnp.int32), block_size)[1]
    order, sorted_indices = sort_by_length(lengths)
    results = scan_blocks(function, scratch, order, block_size)[1]
    return jax.tree.map(lambda x: gather_rows(x, sorted_indices), results)
