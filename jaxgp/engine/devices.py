"""Selects and configures the devices, and compiles functions for them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxgp.backend import jax_internals
from jaxgp.backend.cuda.translator import MAX_LOCAL_BYTES
from jaxgp.backend.layouts import get_default_layout, is_cpu, layout_context
from jaxgp.base.errors import InputError, require_choice, require_range
from jaxgp.engine.compilation_cache import enable_compilation_cache
from jaxgp.engine.trace_cache import cache_trace

AXIS = "devices"
# An array is either sharded over the devices along its first axis, or replicated on each.
SHARDED = PartitionSpec(AXIS)
REPLICATED = PartitionSpec()
DEVICE_TYPES = ("auto", "cpu", "gpu")
MAX_CORES = 1024
# The assumed GPU memory, 3 GiB, if JAX's allocator reports no statistics.
_ASSUMED_GPU_BYTES = 3 << 30
# The compute capabilities with fewer than 2,048 resident threads on each multiprocessor.
_RESIDENT_THREADS = {"7.5": 1024} | dict.fromkeys(["8.6", "8.7", "8.9", "12.0", "12.1"], 1536)


def count_available_cores() -> int:
    """Return the number of cores that the CPU affinity and SLURM allow this process to use."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


def configure(cores: int | None = None, cache: bool = True) -> None:
    """Configure JAX as the command line does. Call it before JAX computes anything.

    It creates one CPU device per core, disables the preallocation of GPU memory, and caches
    compiled code on disk. JAX and XLA environment variables that are already set are respected.

    Args:
        cores: The number of CPU devices. By default, the cores that this process may use.
        cache: Whether to cache compiled code on disk.

    Raises:
        InputError: If `cores` is out of range, or JAX has already initialised its devices.
    """
    if cores is not None:
        require_range("cores", cores, 1, MAX_CORES)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if cores or "device_count" not in os.environ.get("XLA_FLAGS", ""):
        device_count = cores or int(os.environ.get("JAX_NUM_CPU_DEVICES", count_available_cores()))
        os.environ.setdefault(jax_internals.THREAD_COUNT_VARIABLE, str(device_count))
        try:
            jax.config.update("jax_num_cpu_devices", device_count)
        except RuntimeError as error:
            raise InputError("call jaxgp.configure() before JAX computes anything") from error
    if cache and not jax.config.values["jax_compilation_cache_dir"]:
        enable_compilation_cache()


def choose_devices(device_type: str = "auto") -> list[Any]:
    """Return this process's devices of `device_type`. "auto" selects its GPUs if it has any."""
    require_choice("device", device_type, DEVICE_TYPES)
    try:
        return jax.local_devices(backend=None if device_type == "auto" else device_type)
    except RuntimeError as error:
        raise InputError(
            "JAX finds no GPU here: use --device cpu, or install GPU support: "
            'pip install ".[cuda13]", or ".[cuda]" for CUDA 12'
        ) from error


def describe_devices(devices: list[Any]) -> str:
    """Return a description such as "CPU x 2" or "NVIDIA H100 x 1"."""
    name = "CPU" if devices[0].platform == "cpu" else devices[0].device_kind
    return f"{name} x {len(devices)}"


def parse_device_types(names: str) -> set[str]:
    """Return the device types, such as "CPU", in results of `describe_devices` joined by " + "."""
    return {name.rpartition(" x ")[0] for name in names.split(" + ") if name}


def get_free_bytes(devices: list[Any]) -> int:
    """Return the number of bytes that can still be allocated on each of `devices`."""
    if is_cpu(devices[0]):
        return psutil.virtual_memory().available // len(devices)
    return min(map(_get_free_gpu_bytes, devices))


def _get_free_gpu_bytes(device: Any) -> int:
    """Subtract the local memory that CUDA may reserve, outside JAX, for every resident thread."""
    statistics = device.memory_stats() or {}
    limit = statistics.get("bytes_limit", _ASSUMED_GPU_BYTES)
    capability = getattr(device, "compute_capability", "")
    thread_count = getattr(device, "core_count", 0) * _RESIDENT_THREADS.get(capability, 2048)
    reserved_bytes = min(thread_count * MAX_LOCAL_BYTES, limit * 2 // 3)
    return limit - reserved_bytes - statistics.get("bytes_in_use", 0)


def create_mesh(devices: list[Any]) -> Mesh:
    """Create a one-dimensional mesh of `devices`."""
    return Mesh(np.array(devices), (AXIS,))


@contextmanager
def use_devices(devices: list[Any]) -> Iterator[Mesh]:
    """Yield a mesh of `devices`, and temporarily fix the JAX settings that results depend on."""
    with (
        jax.default_device(devices[0]),
        layout_context(get_default_layout(devices[0])),
        jax.enable_x64(False),
    ):
        yield create_mesh(devices)


def compile_for_mesh(mesh: Mesh, function: Callable, **options: Any) -> Any:
    """Apply `jax.jit` to `function`, with the compiler options for the device type of `mesh`."""
    compiler_options = (
        jax_internals.get_cpu_compiler_options() if mesh.devices[0].platform == "cpu" else None
    )
    return jax.jit(function, compiler_options=compiler_options, **options)


def shard_function(
    mesh: Mesh, function: Callable, *specs: PartitionSpec, results: PartitionSpec = SHARDED
) -> Callable:
    """Apply `shard_map` to `function` on `mesh`, with one of `specs` for each argument."""
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=results, check_vma=False)


def compile_sharded(mesh: Mesh, function: Callable, *specs: PartitionSpec, **options: Any) -> Any:
    """Compile `shard_function(mesh, function, *specs)`, using the trace cache."""
    sharded = shard_function(mesh, function, *specs)
    cached = cache_trace(sharded, (function, mesh, specs), NamedSharding(mesh, SHARDED))
    return compile_for_mesh(mesh, cached, **options)
