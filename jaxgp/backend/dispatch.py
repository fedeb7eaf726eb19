"""Dispatches the public batch functions to GPU kernels under a user's `jit` and `vmap`."""

import inspect
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp.backend.cuda.launcher import (
    bind_layout,
    can_use_thread_layout,
    select_verified_layout,
    wrap_gpu_kernel,
)
from jaxgp.backend.layouts import Layout, layout_context

# Returns an argument for one trial program, from the call's arguments and a uint32 seed.
type ExampleFactory = Callable[[Any, Array], Any]

KERNEL_PLATFORM = "cuda"
_TRIAL_SEEDS = np.arange(1, 129, dtype=np.uint32) * np.uint32(0x9E3779B9)
# The layout that passed the first-use check, by function, static arguments and example shapes.
verified_layouts: dict[Hashable, Layout] = {}


def define_batch_function[F: Callable](
    *, kernel_name: str | None = None, **examples: ExampleFactory
) -> Callable[[F], F]:
    """Decorate a function so that users' calls run as GPU kernels, after a check on first use.

    Calls on a CPU, and calls with `layout_context` already set by a search, are not dispatched.

    Args:
        kernel_name: If given, a call for a single program becomes one kernel of this name.
        **examples: A factory for each array parameter. The other parameters are static.

    Returns:
        The decorator.
    """

    def decorate_function(function: Any) -> Any:
        signature = inspect.signature(function)

        @partial(jax.jit, static_argnums=0)
        def dispatch_call(static_items: tuple, arrays: dict[str, Any]) -> Any:
            call = _Call(partial(function, **dict(static_items)), kernel_name, examples)
            return call.trace_for_platforms(
                SimpleNamespace(**dict(static_items), **arrays), (function, static_items)
            )

        @wraps(function)
        def call_with_dispatch(*arguments: Any, **keywords: Any) -> Any:
            if layout_context.value is not None or not can_use_thread_layout():
                return function(*arguments, **keywords)
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arrays = {name: bound.arguments.pop(name) for name in examples}
            static_items = tuple(bound.arguments.items())
            if not _is_hashable(static_items):
                return function(*arguments, **keywords)
            return dispatch_call(static_items, arrays)

        return call_with_dispatch

    return decorate_function


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


class _Call:
    """A batch function with its static arguments bound."""

    def __init__(
        self, function: Callable, kernel_name: str | None, examples: dict[str, ExampleFactory]
    ) -> None:
        self._function, self._kernel_name, self._examples = function, kernel_name, examples

    def trace_for_platforms(self, arguments: SimpleNamespace, cache_key: Hashable) -> Any:
        """Trace the call for the GPU, and for a CPU in case the arrays are placed there."""
        arrays = {name: getattr(arguments, name) for name in self._examples}
        # Factories see only the shapes of arrays, so that the check is independent of this trace.
        abstract_arrays = jax.eval_shape(lambda: arrays)
        draw = partial(self._draw_examples, SimpleNamespace(**vars(arguments) | abstract_arrays))
        example_shapes = jax.eval_shape(bind_layout(Layout.LOCKSTEP, draw), _TRIAL_SEEDS[0])
        leaves, structure = jax.tree.flatten(example_shapes)
        cache_key = (cache_key, structure, *leaves)
        if cache_key not in verified_layouts:
            verified_layouts[cache_key] = self._select_layout(draw)

        is_single = _count_axes(arrays) == _count_axes(example_shapes)
        on_gpu = bind_layout(verified_layouts[cache_key], partial(self._call_function, is_single))
        on_cpu = bind_layout(Layout.BLOCKS, partial(self._call_function, False))
        return lax.platform_dependent(arrays, default=on_cpu, **{KERNEL_PLATFORM: on_gpu})

    def _call_function(self, is_single: bool, arrays: dict[str, Any]) -> Any:
        def call_function(arrays: dict[str, Any]) -> Any:
            return self._function(**arrays)

        if is_single and self._kernel_name:
            return wrap_gpu_kernel(self._kernel_name, call_function)(
                jax.tree.map(_unwrap_key, arrays)
            )
        return call_function(arrays)

    def _draw_examples(self, arguments: SimpleNamespace, seed: Array) -> dict[str, Any]:
        factories = enumerate(self._examples.items())
        return {name: factory(arguments, seed + index) for index, (name, factory) in factories}

    def _select_layout(self, draw: Callable) -> Layout:
        """Return the fastest layout that matches XLA on 128 examples generated by `draw`."""
        trial = jax.vmap(lambda seed: self._call_function(True, draw(seed)))
        default_device = jax.config.values["jax_default_device"]

        def verify_layout() -> Layout:
            with jax.default_device(default_device), layout_context(Layout.LOCKSTEP):
                results = jax.tree.leaves(jax.eval_shape(trial, _TRIAL_SEEDS))
                has_floats = any(jnp.issubdtype(x.dtype, jnp.floating) for x in results)
                return select_verified_layout(trial, _TRIAL_SEEDS, rounding=has_floats)

        # Tracing is thread-local, so another thread can compute while the caller is being traced.
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(verify_layout).result()


def _unwrap_key(array: Array) -> Array:
    """Return the uint32 data of `array` if it is a typed PRNG key, and otherwise `array`."""
    is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array


def _count_axes(arguments: dict[str, Any]) -> dict[str, set[int]]:
    return {name: set(map(jnp.ndim, jax.tree.leaves(x))) for name, x in arguments.items()}
