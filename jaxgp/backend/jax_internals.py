"""Every private or experimental JAX and XLA API that jaxgp uses.

Imports are deferred until use, so if a later JAX removes an API, only speed or the one feature that
depends on it is lost.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# XLA reads the size of its thread pool from this environment variable.
THREAD_COUNT_VARIABLE = "PJRT_NPROC"
# Each core is already a device, so parallelising an operation adds latency and prevents fusion.
_CPU_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def hide_gpus() -> None:
    """Prevent JAX from loading its CUDA plugins. Call this before importing JAX."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    modules: dict[str, Any] = sys.modules
    for cuda in ("cuda12", "cuda13"):
        modules.setdefault(f"jax_{cuda}_plugin", None)
        modules.setdefault(f"jax_plugins.xla_{cuda}", SimpleNamespace(initialize=lambda: None))


@cache
def get_cpu_compiler_options() -> dict[str, Any] | None:
    """Return the options for XLA's CPU compiler, or None if it rejects them."""
    import jax

    try:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            jax.jit(lambda: (), compiler_options=_CPU_COMPILER_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return _CPU_COMPILER_OPTIONS


def _set_xla_metadata(values: Any, **attributes: str) -> Any:
    try:
        from jax.experimental.xla_metadata import set_xla_metadata
    except ImportError:
        return values
    return set_xla_metadata(values, **attributes)


def prevent_inlining(results: Any) -> Any:
    """Mark the `results` of a jitted function, so that XLA does not inline the call."""
    return _set_xla_metadata(results, inlineable="false")


def force_native_call(results: Any) -> Any:
    """Mark a jitted call's `results`, so that XLA compiles it to one non-inlined CPU function."""
    return _set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")


def constrain_row_major(array: Any) -> Any:
    """Constrain `array` to a row-major memory layout."""
    try:
        from jax.experimental.layout import Layout, with_layout_constraint
    except ImportError:
        return array
    return with_layout_constraint(array, Layout(tuple(range(array.ndim))))


def get_cache_decompressor() -> Callable[[bytes], object] | None:
    """Return JAX's function that decompresses a compilation cache entry, if it exists."""
    try:
        from jax._src.compilation_cache import decompress_executable
    except ImportError:
        return None
    return decompress_executable


def get_cluster_state() -> tuple[Any, int, int]:
    """Return the cluster's key-value client, this process's index, and the process count."""
    from jax._src.distributed import global_state

    return global_state.client, global_state.process_id, global_state.num_processes


def define_primitive(
    name: str, get_result_types: Callable, apply_batched: Callable, lower: Callable
) -> Callable:
    """Define a JAX primitive with multiple results.

    Args:
        name: The name of the primitive.
        get_result_types: Maps `(**params)` to the shapes and dtypes of the results.
        apply_batched: The rule for `jax.vmap`, called with `(count, operands, axes, **params)`.
        lower: Implements the primitive in other operations, from `(*operands, **params)`.

    Returns:
        A function of `(*operands, **params)` that binds the primitive.
    """
    from jax.core import ShapedArray
    from jax.extend.core import Primitive
    from jax.interpreters import batching, mlir

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(
        lambda *_, **params: [
            ShapedArray(x.shape, x.dtype, weak_type=x.weak_type) for x in get_result_types(**params)
        ]
    )

    def apply_batching_rule(axis: Any, operands: Sequence, axes: Sequence, **params: Any) -> tuple:
        if all(x is None for x in axes):
            outputs = primitive.bind(*operands, **params)
            return outputs, [None] * len(outputs)
        outputs = apply_batched(axis.size, operands, axes, **params)
        return outputs, [0] * len(outputs)

    batching.fancy_primitive_batchers[primitive] = apply_batching_rule
    mlir.register_lowering(primitive, mlir.lower_fun(lower, multiple_results=True))
    return primitive.bind


def is_traced(value: Any) -> bool:
    """Return whether `value` is a JAX tracer."""
    from jax.core import Tracer

    return isinstance(value, Tracer)


def is_jaxpr(value: Any) -> bool:
    """Return whether `value` is an open or closed jaxpr."""
    return hasattr(value, "eqns")


def is_literal(atom: Any) -> bool:
    """Return whether an operand in a jaxpr is a constant rather than a variable."""
    return hasattr(atom, "val")


def evaluate_jaxpr(jaxpr: Any, constants: Sequence, *arguments: Any) -> list:
    """Evaluate `jaxpr` on its `constants` and `arguments`."""
    from jax.core import eval_jaxpr

    return eval_jaxpr(jaxpr, constants, *arguments)


def count_scan_operands(params: dict[str, Any]) -> tuple[int, int]:
    """Return the numbers of constant and of carried operands of a scan with these `params`."""
    constants, carried, _ = params["ft_in"].unpack()
    return len(constants), len(carried)


def launch_ptx(
    name: str, ptx: str, block_count: int, block_size: int, operands: Sequence, results: Sequence
) -> Sequence:
    """Launch a PTX kernel that takes a pointer to each operand and then to each result.

    The config fields are those that `KernelCall::Parse` reads in XLA's `kernel_call.cc`.
    """
    import jax

    text = ptx.translate({ord(x): f"\\{ord(x):02X}" for x in '\\"\n\t'})
    fields = {
        "name": f'"{name}"',
        "kernel_type": '"ptx"',
        "kernel_data": f'"{text}"',
        **{"grid_x": block_count, "grid_y": 1, "grid_z": 1},
        **{"block_x": block_size, "block_y": 1, "block_z": 1},
        "shared_mem_bytes": 0,
        "output_indices": [len(operands) + index for index in range(len(results))],
    }
    config = "{" + ", ".join(f"{field} = {value}" for field, value in fields.items()) + "}"
    return jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx", results, custom_call_api_version=1, legacy_backend_config=config
    )(*operands)


def create_compile_only_gpus(
    device_info: dict[str, Any], capability: tuple[int, int]
) -> Sequence[Any]:
    """Create a GPU compilation target from `device_info`, fields of XLA's `GpuDeviceInfoProto`."""
    import jax
    from jax.experimental import topologies

    fields = " ".join(f"{name}: {value}" for name, value in device_info.items())
    capability_field = "cuda_compute_capability {{ major: {} minor: {} }}".format(*capability)
    target = (
        f'gpu_device_info {{ {fields} {capability_field} }} platform_name: "CUDA" '
        "dnn_version_info { major: 9 } runtime_version { major: 13 }"
    )
    # Listing the devices makes JAX discover its plugins.
    jax.devices()
    return topologies.get_topology_desc("", "cuda", target_config=target, topology="1x1x1").devices


def compile_without_device(lowered: Any, dump_directory: Path) -> Any:
    """Compile `lowered` without autotuning, and write XLA's dumps to `dump_directory`."""
    return lowered.compile({"xla_gpu_autotune_level": "0", "xla_dump_to": str(dump_directory)})
