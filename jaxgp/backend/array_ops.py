"""Array and loop operations from which XLA generates efficient kernels.

On a CPU a kernel is one compiled function. XLA otherwise launches each operation of each loop
iteration separately, which is up to a hundred times slower. JAX 0.11 cannot compile a scatter or a
sort into such a function, so kernels read with `gather_per_lane` and write with `set_row`.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array

from jaxgp.backend import jax_internals
from jaxgp.backend.layouts import (
    Layout,
    get_layout,
    is_cpu_layout,
    is_native_code_enabled,
    is_thread_layout,
)

IS_JAX_0_11 = jax.__version_info__ < (0, 12)
# In the lockstep layout each test of a loop's condition is expensive, so loops are unrolled.
GPU_UNROLL = 8
# 1/8 of XLA's 256 KiB limit, which applies to the total size of an operation's operands.
_MIN_UNINLINED_BYTES = 1 << 15


def ceil_div(count: Any, size: int) -> Any:
    """Return `count / size`, rounded up."""
    return (count + size - 1) // size


def round_up_to_multiple(count: Any, size: int) -> Any:
    """Round `count` up to a multiple of `size`."""
    return ceil_div(count, size) * size


def round_up_to_power_of_two(count: int) -> int:
    """Return the smallest power of two that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def fuse_cpu_kernel[Carry](function: Callable[..., Carry]) -> Callable[..., Carry]:
    """Wrap `function` so that a CPU compiles it, with its loops, into one native function."""

    # JAX 0.11 aborts if such a function has an unused argument. There, each argument is read once
    # more, and a barrier prevents constants from being moved into the function.
    def call_and_read_arguments(*arguments: Any) -> tuple[Carry, Any]:
        elements = [jnp.uint32(x.reshape(-1)[0]) for x in jax.tree.leaves(arguments) if x.size]
        return function(*arguments), sum(elements)

    def call_fused(*arguments: Any) -> Carry:
        if not is_cpu_layout() or not is_native_code_enabled():
            return function(*arguments)
        if IS_JAX_0_11:
            result, _ = jax.jit(call_and_read_arguments)(*lax.optimization_barrier(arguments))
        else:
            result = jax.jit(lambda *operands: function(*operands))(*arguments)
        return jax_internals.force_native_call(result)

    return call_fused


def materialise_values[Carry](values: Carry) -> Carry:
    """Force a CPU to compute `values` before any operation that uses them.

    XLA otherwise recomputes a value for each use, and copies arrays that a loop updates in place.
    """
    if not is_cpu_layout():
        return values
    if IS_JAX_0_11:
        # It removes barriers before fusing, but cannot fuse across a call.
        return jax.tree.map(_materialise_in_shape, values)
    return lax.optimization_barrier(values)


_jitted_identity = jax.jit(lambda value: value)


def _materialise_in_shape(array: Array) -> Array:
    """Materialise `array` in its current shape, so that not even a reshape is fused with it."""
    return (
        jax_internals.prevent_inlining(_jitted_identity(array))
        if is_native_code_enabled()
        else array
    )


def transpose_by_interleaving(parts: Array) -> Array:
    """Transpose a matrix on a CPU, and return it flattened.

    The row count is a power of two, and the first axis of `parts` splits the rows into at most four
    groups. XLA's transpose copies single bytes, whereas LLVM compiles an interleaving of up to four
    rows to vector shuffles. Each further factor of four needs another pass.
    """
    row_count = parts.shape[1]
    while True:
        parts = _materialise_in_shape(jax_internals.constrain_row_major(jnp.moveaxis(parts, 0, -1)))
        if row_count == 1:
            return _materialise_in_shape(parts.reshape(-1))
        parts = _materialise_in_shape(parts.reshape(min(row_count, 4), -1))
        row_count = max(row_count // 4, 1)


def call_without_inlining[Carry](
    function: Callable[..., Carry], array: Array, *others: Any
) -> Carry:
    """Call `function(array, *others)` in a fused loop, not inlined if `array` has >= 32 KiB.

    JAX 0.12 does not fuse a loop with two independent operations on 256 KiB, unless they are calls.
    """
    is_large = array.nbytes >= _MIN_UNINLINED_BYTES
    if IS_JAX_0_11 or not (is_large and is_cpu_layout() and is_native_code_enabled()):
        return function(array, *others)
    return jax_internals.prevent_inlining(
        jax.jit(lambda *operands: function(*operands))(array, *others)
    )


def make_dependent_zero(value: Array) -> Array:
    """Return a zero that XLA cannot constant-fold, with a data dependency on `value`."""
    return lax.clz(value.astype(jnp.int32)) >> 6


def allocate_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate zeros as a flat array and reshape it, since XLA vectorises only a flat fill."""
    zeros = jnp.zeros(math.prod(shape), dtype)
    return (lax.optimization_barrier(zeros) if is_cpu_layout() else zeros).reshape(shape)


def allocate_scratch(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate an array of `shape` and `dtype`: uninitialised in a GPU thread, otherwise zeroed."""
    return lax.empty(shape, dtype) if is_thread_layout() else jnp.zeros(shape, dtype)


def _cast_to_uint32(index: ArrayLike) -> Array:
    """Cast `index` to uint32, which halves the instructions that XLA needs to clamp it."""
    return lax.convert_element_type(index, jnp.uint32)


def read_slice(array: Array, start: ArrayLike, count: int, axis: int = 0) -> Array:
    """Return `array[start : start + count]` along `axis`, with one `start` for all lanes."""
    return lax.dynamic_slice_in_dim(array, _cast_to_uint32(start), count, axis)


def write_slice(array: Array, start: ArrayLike, values: Array) -> Array:
    """Return `array` with `values` written at `start`, which is the same for all lanes."""
    return lax.dynamic_update_slice_in_dim(array, values, _cast_to_uint32(start), 0)


def get_row(array: Array, index: ArrayLike, axis: int = 0) -> Array:
    """Return `array[index]` along `axis`, with one `index` for all lanes."""
    return lax.squeeze(read_slice(array, index, 1, axis), (axis,))


def get_row_without_inlining(array: Array, index: ArrayLike) -> Array:
    """Return `array[index]`, read through `call_without_inlining`."""
    return call_without_inlining(get_row, array, index)


def set_row(array: Array, index: ArrayLike, value: ArrayLike) -> Array:
    """Return `array` with `value` written at `index`, which is the same for all lanes."""
    return write_slice(
        array, index, lax.expand_dims(lax.convert_element_type(value, array.dtype), (0,))
    )


def gather_rows(table: ArrayLike, indices: Array) -> Array:
    """Return `table[indices]`. The indices must be in range."""
    row_shape, index_ndim = np.shape(table)[1:], jnp.ndim(indices)
    dimension_numbers = lax.GatherDimensionNumbers(
        tuple(range(index_ndim, index_ndim + len(row_shape))), (0,), (0,)
    )
    starts = lax.expand_dims(_cast_to_uint32(indices), (index_ndim,))
    return lax.gather(table, starts, dimension_numbers, (1, *row_shape), mode="promise_in_bounds")


def gather_per_lane(array: Array, indices: Array, axis: int = 1) -> Array:
    """Return `array[lane, indices[lane]]` by lane, or `array[indices[lane], lane]` for `axis` 0."""
    lanes, indices = jnp.arange(indices.shape[-1], dtype=jnp.uint32), _cast_to_uint32(indices)
    width = array.shape[1]
    flat_indices = lanes * width + indices if axis == 1 else indices * width + lanes
    return gather_rows(array.reshape(-1), flat_indices)


def set_per_lane(array: Array, indices: Array, values: Array) -> Array:
    """Return `array` with `values[lane]` at `[indices[lane], lane]`. `indices` must be in range.

    Lanes in lockstep select over all rows, which is faster than a scatter. A thread indexes
    directly.
    """
    if is_thread_layout():
        return set_row(array, indices[0], values)
    return jnp.where(jnp.arange(len(array), dtype=indices.dtype)[:, None] == indices, values, array)


def get_unroll_factor(cpu_unroll: int) -> int:
    """Return the number of loop steps between tests of the condition in the current layout."""
    return {Layout.BLOCKS: cpu_unroll, Layout.THREADS: 1, Layout.LOCKSTEP: GPU_UNROLL}[get_layout()]


def update_carry_if[Carry](
    condition: ArrayLike, update: Callable[[Carry], Carry], carry: Carry
) -> Carry:
    """Apply `update` if `condition` holds, as a loop that, unlike `lax.cond`, updates in place."""
    return lax.fori_loop(0, jnp.int32(condition), lambda _, x: update(x), carry)


def run_while_loop[Carry](
    is_active: Callable[[Carry], Array],
    step: Callable[[Carry], Carry],
    carry: Carry,
    stride: int = 1,
) -> Carry:
    """Apply `step` while any lane `is_active`, testing every `stride` steps on a CPU.

    `step` must be safe to apply to inactive lanes.
    """

    def run_steps(carry: Carry) -> Carry:
        if is_cpu_layout():
            return lax.fori_loop(0, stride, lambda _, carry: step(carry), carry)
        for _ in range(get_unroll_factor(stride)):
            # If steps were fused, each output would recompute the gathers of all earlier steps.
            carry = lax.optimization_barrier(step(carry))
        return carry

    return lax.while_loop(lambda carry: jnp.any(is_active(carry)), run_steps, carry)
