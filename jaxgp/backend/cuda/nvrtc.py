"""Compiles CUDA source to PTX with the NVRTC library that JAX's GPU build installs."""

import ctypes
import re
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import jax

# The driver compiles PTX for any later architecture. This is the oldest that CUDA 13 supports.
_DEFAULT_ARCHITECTURE = 75
# A driver rejects PTX of a later version than its own. The kernels need only CUDA 12.0's.
_PTX_VERSION = ".version 8.0"
# NVRTC 13 adds this pragma to some wide loads, and PTX 8.0 does not support it.
_UNSUPPORTED_PRAGMA = re.compile(r'\.pragma "used_bytes_mask \w+";')


@cache
def _load_library() -> ctypes.CDLL:
    """Load the NVRTC that matches JAX's CUDA plugin, from its wheel or else from the system."""
    name = f"libnvrtc.so.{13 if find_spec('jax_cuda13_plugin') else 12}"
    wheels = find_spec("nvidia")
    directories = (wheels and wheels.submodule_search_locations) or []
    paths = (path for directory in directories for path in Path(directory).glob(f"*/lib/{name}"))
    return ctypes.CDLL(str(next(paths, name)))


def _read_output(program: ctypes.c_void_p, output_name: str) -> str:
    size = ctypes.c_size_t()
    getattr(_load_library(), f"nvrtcGet{output_name}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    getattr(_load_library(), f"nvrtcGet{output_name}")(program, text)
    return text.value.decode()


def choose_architecture() -> int:
    """Return the PTX target for the local GPUs, such as 70 for compute capability 7.0."""
    capabilities = [getattr(device, "compute_capability", None) for device in jax.local_devices()]
    architectures = [round(10 * float(capability)) for capability in capabilities if capability]
    return min([_DEFAULT_ARCHITECTURE, *architectures])


@lru_cache(maxsize=256)
def compile_to_ptx(source: str, architecture: int, rounding: bool) -> str:
    """Compile CUDA `source` for `architecture`, and raise RuntimeError if NVRTC rejects it.

    Fused multiply-adds change the last bit of a result, so they are used only with `rounding`.
    """
    flags = ["--std=c++17", "-w", f"--gpu-architecture=compute_{architecture}"]
    flags.append("--fmad=true" if rounding else "--fmad=false")
    library, program = _load_library(), ctypes.c_void_p()
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        options = (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
        if status := library.nvrtcCompileProgram(program, len(options), options):
            raise RuntimeError(f"NVRTC error {status}: {_read_output(program, 'ProgramLog')}")
        ptx = _UNSUPPORTED_PRAGMA.sub("", _read_output(program, "PTX"))
        return re.sub(r"^\.version .*", _PTX_VERSION, ptx, flags=re.MULTILINE)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
