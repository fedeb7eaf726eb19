"""Launches functions of one program as GPU kernels, and verifies them against XLA."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgp.backend import jax_internals
from jaxgp.backend.cuda import nvrtc
from jaxgp.backend.cuda.code_builder import UnsupportedOperationError
from jaxgp.backend.cuda.translator import (
    EXCHANGE_PRIMITIVE,
    LAUNCH_PRIMITIVE,
    Body,
    Kernel,
    KernelOptions,
    LaunchSpec,
    translate_kernel,
)
from jaxgp.backend.layouts import (
    KERNELS_VARIABLE,
    Layout,
    get_layout,
    is_native_code_enabled,
    layout_context,
)

_LOG = logging.getLogger("jaxgp")
_MAX_MISMATCH_FRACTION = 0.1


def call_as_kernel(name: str, function: Callable, *arguments: Any, **options: Any) -> Any:
    """Call `function(*arguments)` as a GPU thread. Each enclosing `jax.vmap` adds a thread axis.

    Inside another kernel, the call becomes a loop. `options` are the fields of `KernelOptions`.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    operands = [*filter(jax_internals.is_traced, closed.consts), *jax.tree.leaves(arguments)]
    spec = LaunchSpec(
        name, Body.from_jaxpr(closed), KernelOptions(**options), (), ((),) * len(operands)
    )
    translate_kernel(spec)
    return jax.tree.unflatten(
        jax.tree.structure(shapes), _get_launch_primitive()(*operands, threads=spec)
    )


def wrap_gpu_kernel(name: str, function: Callable, **options: Any) -> Callable:
    """Wrap `function` to run as the GPU kernel `name`, or call it directly if untranslatable."""

    def call_kernel(*arguments: Any) -> Any:
        if get_layout() is Layout.THREADS:
            try:
                return call_as_kernel(name, function, *arguments, **options)
            except UnsupportedOperationError as reason:
                _LOG.debug("%s is not one kernel: %s", name, reason)
        return function(*arguments)

    return call_kernel


def reduce_across_group(combine: Callable, value: jax.Array, group_size: int) -> jax.Array:
    """Inside a kernel, combine the `value` of every thread in the group, in a fixed order.

    `combine` must be commutative. Every thread of the group must call this, and gets the result.
    """
    for bit in range(group_size.bit_length() - 1):
        (other,) = _get_exchange_primitive()(value, mask=1 << bit, result=jax.typeof(value))
        value = combine(value, other)
    return value


@cache
def _get_exchange_primitive() -> Callable:
    def reject_exchange(*_: Any, **__: Any) -> Any:
        raise UnsupportedOperationError("threads exchange values under vmap or outside a kernel")

    return jax_internals.define_primitive(
        EXCHANGE_PRIMITIVE, lambda mask, result: [result], reject_exchange, reject_exchange
    )


@cache
def _get_launch_primitive() -> Callable:
    def apply_batched(count: int, operands: Sequence, axes: Sequence, threads: LaunchSpec) -> Any:
        pairs = zip(operands, axes, strict=True)
        leading = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
        return _get_launch_primitive()(
            *leading, threads=threads.add_axis(count, [x is not None for x in axes])
        )

    def lower_to_launch(*operands: Any, threads: LaunchSpec) -> Any:
        count = math.prod(threads.grid_shape)
        kernel = translate_kernel(threads)
        results = threads.get_result_types()
        if not any(result.size for result in results):
            return [jnp.zeros_like(result) for result in results]
        return launch_kernel(kernel, count, [np.uint32(count), *operands, *kernel.tables], results)

    return jax_internals.define_primitive(
        LAUNCH_PRIMITIVE, lambda threads: threads.get_result_types(), apply_batched, lower_to_launch
    )


def launch_kernel(kernel: Kernel, count: int, operands: Sequence, results: Sequence) -> Sequence:
    """Compile `kernel` to PTX, and launch `count` threads of it."""
    ptx = nvrtc.compile_to_ptx(kernel.source, nvrtc.choose_architecture(), kernel.rounding)
    block_count = math.ceil(count / kernel.block_size)
    return jax_internals.launch_ptx(
        kernel.name, ptx, block_count, kernel.block_size, operands, results
    )


def bind_layout(layout: Layout, function: Callable) -> Callable:
    """Wrap `function` so that it is always traced in `layout`."""

    def call_in_layout(*arguments: Any) -> Any:
        with layout_context(layout):
            return function(*arguments)

    return call_in_layout


def can_use_thread_layout() -> bool:
    """Return whether the current layout targets a GPU and may be upgraded to `Layout.THREADS`."""
    return get_layout() is Layout.LOCKSTEP and is_native_code_enabled()


def _is_identical(actual: np.ndarray, expected: np.ndarray) -> bool:
    return np.array_equal(actual, expected, equal_nan=True)


def _is_within_tolerance(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether at most 10% of the nonzero elements of `actual` and `expected` differ."""
    # Ill-conditioned formulas amplify rounding errors, so 10% of the elements may mismatch.
    # Elements that are zero in both arrays may be padding, and are not counted.
    matches = actual == expected
    if actual.dtype.kind == "f":
        matches = np.isclose(actual, expected, rtol=1e-3, atol=1e-5, equal_nan=True)
    nonzero_count = np.count_nonzero((actual != 0) | (expected != 0))
    return bool(np.count_nonzero(~matches) <= _MAX_MISMATCH_FRACTION * nonzero_count)


def select_verified_layout(trial: Callable, *arguments: Any, rounding: bool = False) -> Layout:
    """Return the fastest layout in which `trial(*arguments)`, a small batch, matches XLA.

    With `rounding`, 90% of each array's nonzero elements must match: integers exactly, and floats
    within a tolerance.
    """
    default_layout = get_layout()
    is_match = _is_within_tolerance if rounding else _is_identical
    if not can_use_thread_layout():
        return default_layout

    def run_trial(layout: Layout) -> list[np.ndarray]:
        results = jax.jit(bind_layout(layout, trial))(*arguments)
        return jax.device_get(jax.tree.leaves(results))

    try:
        actual = run_trial(Layout.THREADS)
    # A compiler, a driver or a later JAX may raise any exception, and XLA still works.
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0][:200]
        report_fallback(f"they cannot be built or loaded ({type(error).__name__}: {first_line})")
        return default_layout
    if all(map(is_match, actual, run_trial(default_layout))):
        return Layout.THREADS
    report_fallback("their results differ from XLA's on a trial batch")
    return default_layout


@cache
def report_fallback(reason: str) -> None:
    """Warn, once for each `reason`, that XLA is used instead of GPU kernels."""
    _LOG.warning(
        "jaxgp: using ordinary XLA, which is slower, instead of GPU kernels: %s. %s=0 skips them.",
        reason,
        KERNELS_VARIABLE,
    )
