"""Maps a function that branches on a program's symbols, such as an interpreter.

A CPU runs the programs sequentially and a GPU runs each in a thread, so both execute only the
branches taken. In the lockstep layout, every program computes every branch.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgp.backend import jax_internals
from jaxgp.backend.array_ops import IS_JAX_0_11, allocate_scratch, fuse_cpu_kernel
from jaxgp.backend.batching import map_blocks, merge_lanes, scan_blocks
from jaxgp.backend.layouts import is_cpu_layout, is_thread_layout

_LOG = logging.getLogger("jaxgp")
# The total scratch memory of one block of programs in lockstep.
_LOCKSTEP_BYTES = 1 << 28
# XLA cannot compile these operations into a CPU kernel.
_UNFUSABLE = {"sort", "top_k", "fft", "pure_callback", "io_callback", "debug_callback"}
if IS_JAX_0_11:
    _UNFUSABLE |= {"scatter", *(f"scatter-{name}" for name in ("add", "sub", "mul", "min", "max"))}


def map_programs(
    name: str, function: Callable, memory: jax.ShapeDtypeStruct, lanes: Any, shape: tuple[int, ...]
) -> Any:
    """Map `function(memory, lane) -> (memory, result)` over the lanes, and return the results.

    `memory` describes a scratch array, which is reused between lanes without being cleared. The
    arrays `lanes` have the leading axes `shape`. A GPU thread may round floats differently from
    XLA.
    """
    lane = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[len(shape) :], x.dtype), lanes)
    closed, results = jax.make_jaxpr(function, return_shape=True)(memory, lane)
    unfusable = _UNFUSABLE.intersection(_iter_primitive_names(closed))
    if unfusable:
        _LOG.debug("%s is not one kernel: it uses %s", name, ", ".join(unfusable))

    def apply_to_lane(shared: list, memory: Array, lane: Any) -> Any:
        outputs = jax_internals.evaluate_jaxpr(closed.jaxpr, shared, memory, *jax.tree.leaves(lane))
        return jax.tree.unflatten(jax.tree.structure(results), outputs)

    def map_sequentially(shared: list, lanes: Any) -> Any:
        def apply_to_block(memory: Array, block: Any) -> tuple[Array, Any]:
            memory, result = apply_to_lane(shared, memory, jax.tree.map(lambda x: x[0], block))
            return memory, jax.tree.map(lambda x: x[None], result)

        return scan_blocks(apply_to_block, allocate_scratch(memory.shape, memory.dtype), lanes, 1)[
            1
        ]

    def map_kernel(shared: list, lanes: Any) -> Any:
        if is_thread_layout() or (is_cpu_layout() and not unfusable):
            return map_blocks(
                partial(fuse_cpu_kernel(map_sequentially), shared),
                lanes,
                _get_max_fusable_lanes(lanes),
            )
        vectorised = jax.vmap(lambda x: apply_to_lane(shared, jnp.zeros_like(memory), x)[1])
        block_size = max(_LOCKSTEP_BYTES // (memory.size * memory.dtype.itemsize), 1)
        return map_blocks(vectorised, lanes, block_size)

    return merge_lanes(name, map_kernel, closed.consts, lanes, shape, rounding=True)


def call_fused_if_possible(function: Callable, *arguments: Any) -> Any:
    """Call `function(*arguments)` as one CPU kernel, unless it uses an `_UNFUSABLE` operation."""
    closed, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    call: Callable = partial(jax_internals.evaluate_jaxpr, closed.jaxpr, closed.consts)
    call = fuse_cpu_kernel(call) if _UNFUSABLE.isdisjoint(_iter_primitive_names(closed)) else call
    return jax.tree.unflatten(jax.tree.structure(results), call(*jax.tree.leaves(arguments)))


def _get_max_fusable_lanes(lanes: Any) -> int:
    """Return the block size at which the second-largest array of `lanes` fits in 128 KiB.

    JAX 0.12 does not fuse a loop that reads two 256 KiB arrays.
    """
    sizes = sorted([1, *(x.nbytes // len(x) for x in jax.tree.leaves(lanes))])
    return max((1 << 17) // sizes[-2], 1)


def _iter_primitive_names(jaxpr: Any) -> Iterator[str]:
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in filter(jax_internals.is_jaxpr, jax.tree.leaves(equation.params)):
            yield from _iter_primitive_names(inner)
