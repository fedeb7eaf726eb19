"""Runs GPU kernels on the host, by compiling the CUDA source that NVRTC receives with g++."""

import ctypes
import itertools
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np

from jaxgp.backend import dispatch, layouts
from jaxgp.backend.cuda import launcher
from jaxgp.engine import step_loop
from jaxgp.sampling import counter

HAS_COMPILER = bool(shutil.which("g++"))
_KERNEL_NAMES = {}
_emulation_context = jax.make_user_context(None)
_EMULATION_IDS = itertools.count()

CUDA_SHIM = """
#include <math.h>
#include <string.h>
#include <ucontext.h>
#define __shared__ static thread_local
#define __device__
#define __global__
#define __launch_bounds__(threads)
static thread_local struct { unsigned x; } blockIdx, threadIdx;
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline float __uint_as_float(unsigned x) { float y; memcpy(&y, &x, 4); return y; }
inline unsigned __float_as_uint(float x) { unsigned y; memcpy(&y, &x, 4); return y; }
struct Pointer { void* to; template <class T> operator T*() { return (T*)to; } };
// Threads that exchange values are coroutines. At a barrier, each yields to the scheduler.
static thread_local ucontext_t scheduler, *contexts;
inline void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }
template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
  static thread_local T values[1024];
  values[threadIdx.x] = value;
  __syncthreads();
  value = values[threadIdx.x ^ mask];
  __syncthreads();
  return value;
}
inline void run_coroutines(void (*run_thread)(), unsigned count) {
  const unsigned stack_bytes = 1 << 17;
  char* stacks = new char[count * stack_bytes];
  contexts = new ucontext_t[count];
  static thread_local unsigned finished_count;
  static thread_local void (*body)();
  finished_count = 0, body = run_thread;
  bool is_finished[1024] = {};
  for (unsigned k = 0; k < count; k++) {
    getcontext(&contexts[k]);
    contexts[k].uc_stack = {stacks + k * stack_bytes, 0, stack_bytes};
    contexts[k].uc_link = &scheduler;
    makecontext(&contexts[k], +[] { body(), finished_count++; }, 0);
  }
  while (finished_count < count)
    for (threadIdx.x = 0; threadIdx.x < count; threadIdx.x++) {
      unsigned previous_count = finished_count;
      if (!is_finished[threadIdx.x]) swapcontext(&scheduler, &contexts[threadIdx.x]);
      is_finished[threadIdx.x] |= finished_count > previous_count;
    }
  delete[] contexts, delete[] stacks;
}
"""
_HANDLER = """
#include "xla/ffi/api/ffi.h"
namespace ffi = xla::ffi;
static ffi::Error call(int64_t address, ffi::RemainingArgs operands, ffi::RemainingRets results) {
  std::vector<void*> all;
  for (size_t k = 0; k < operands.size(); k++)
    all.push_back(operands.get<ffi::AnyBuffer>(k)->untyped_data());
  for (size_t k = 0; k < results.size(); k++)
    all.push_back((*results.get<ffi::AnyBuffer>(k))->untyped_data());
  ((void (*)(void**))address)(all.data());
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    handler, call, ffi::Ffi::Bind().Attr<int64_t>("address").RemainingArgs().RemainingRets());
"""
COMPILER = ["g++", "-std=c++17", "-w", "-ffp-contract=off", "-x", "c++", "-"]


def generate_grid_source(kernel, pointer_count):
    """Generate a C function that takes an array of pointers and runs every thread of `kernel`."""
    arguments = ", ".join(f"Pointer{{all[{k}]}}" for k in range(pointer_count))
    run_block = f"for (threadIdx.x = 0; threadIdx.x < {kernel.block_size}; threadIdx.x++) thread();"
    if "__shfl_xor_sync" in kernel.source:
        run_block = f"run_coroutines(thread, {kernel.block_size});"
    return f"""{kernel.source}
extern "C" void run_{kernel.name}(void** pointers) {{
  static thread_local void** all;
  all = pointers;
  auto thread = [] {{ {kernel.name}({arguments}); }};
  for (blockIdx.x = 0; blockIdx.x * {kernel.block_size} < *(unsigned*)all[0]; blockIdx.x++)
    {run_block}
}}
"""


@cache
def _compile_library(source, *options):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "kernel.so")
        command = [*COMPILER, "-shared", "-fPIC", *options, "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(path))


@cache
def _register_ffi_target():
    handler = _compile_library(_HANDLER, f"-I{jax.ffi.include_dir()}").handler
    jax.ffi.register_ffi_target("host_kernel", jax.ffi.pycapsule(handler), platform="cpu")
    return "host_kernel"


def launch_on_host(kernel, count, operands, results):
    library = _compile_library(
        CUDA_SHIM + generate_grid_source(kernel, len(operands) + len(results)), "-O1"
    )
    address = ctypes.cast(getattr(library, f"run_{kernel.name}"), ctypes.c_void_p).value
    _KERNEL_NAMES[address] = kernel.name.rpartition("_")[0]
    return jax.ffi.ffi_call(_register_ffi_target(), results)(*operands, address=np.int64(address))


def list_kernel_names(module_text):
    """Return the names of the kernels that a lowered module launches."""
    return {_KERNEL_NAMES[int(address)] for address in re.findall(r"address = (\d+)", module_text)}


@contextmanager
def emulate_gpu(launch=launch_on_host):
    """Treat every device as a GPU, and run its kernels on the host with `launch`."""
    cpus = jax.local_devices(backend="cpu")
    with ExitStack() as stack:
        for owner, name, value in (
            (layouts, "CPU", "no platform"),
            (launcher, "launch_kernel", launch),
            (dispatch, "KERNEL_PLATFORM", "cpu"),
            (dispatch, "verified_layouts", {}),
            # The GPU batch size of four million samples would take minutes on the host.
            (counter, "_GPU_LANES_PER_CPU_LANE", 2),
            (jax, "local_devices", lambda backend=None: cpus),
        ):
            stack.enter_context(patch.object(owner, name, value))
        for clear_cache in (
            step_loop.compile_step_loop.cache_clear,
            launcher.report_fallback.cache_clear,
        ):
            clear_cache()
            stack.callback(clear_cache)
        # A unique context value prevents JAX from reusing traces across the emulation boundary.
        stack.enter_context(_emulation_context(next(_EMULATION_IDS)))
        yield
