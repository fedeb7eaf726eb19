"""The cases that `inspect_gpu.py` compiles, and the limits on their counts."""

import math
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import batch_cases
import jax
import numpy as np
from hlo_launches import Module
from jax.sharding import Mesh, NamedSharding
from machine_code import MachineCode, assemble_kernel

import jaxgp
from jaxgp.ants.trail import SANTA_FE_RULES, Trail
from jaxgp.backend import dispatch, jax_internals, layouts
from jaxgp.backend.cuda import launcher
from jaxgp.backend.layouts import Layout, layout_context
from jaxgp.circuits import sampling
from jaxgp.core.genomes import count_bytes
from jaxgp.engine import devices, planning, step_loop
from jaxgp.engine.cell import Cell
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.serial_stepping import count_kernel_steps, uses_serial_kernel
from jaxgp.report.document import Document, Table, Text
from jaxgp.report.terminal import markdown
from jaxgp.sampling.counter import MAX_SAMPLES, compile_counter, get_batch_size

# The device description that XLA's compiler requires, from NVIDIA's figures for the H100 SXM.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_core_limit": 1 << 16,
    "registers_per_block_limit": 1 << 16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 79 << 30,
    "memory_bandwidth": 3_350_000_000_000,
}
RUN_COUNT, TREE_COUNT = 10**6, 1 << 20
LINEAR = {"registers": 8, "pages": 32}
# As large as Santa Fe, with as many pellets.
TORUS = Trail(
    "torus", (np.isin(np.arange(1024), 1 + 11 * np.arange(89)).reshape(32, 32),), SANTA_FE_RULES
)
SERIAL_KERNEL_NAME = re.compile(r"\brun_[0-9a-f]{8}\b")
CONTROL_OPCODES = ("while", "conditional", "call")


class LoweredCase(NamedTuple):
    """One iteration of its main loop takes `step_count` steps of `candidate_count` candidates."""

    lowered: Any
    candidate_count: int
    step_count: int


class HotLoop(NamedTuple):
    """The innermost loop that scores nodes or moves an ant: the `index`th in its kernel."""

    kernel_prefix: str
    index: int
    max_instructions: int


class Case(NamedTuple):
    """A program, and the highest counts that it may have."""

    lower: Callable[[Mesh], LoweredCase]
    max_launches: float
    max_bytes: int
    hot_loop: HotLoop | None = None


class Counts(NamedTuple):
    """The counts of one step, with None for those that do not apply."""

    candidates: int
    loops: int
    launches: float
    bytes: int
    instructions: int | None
    refill_launches: int | None


def _make_abstract(mesh: Mesh, spec: Any, arrays: Any, *leading_axes: int) -> Any:
    def convert(array: Any) -> Any:
        shape = (*leading_axes, *array.shape)
        return jax.ShapeDtypeStruct(shape, array.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map(convert, arrays)


def _lower_sampler(mesh: Mesh) -> LoweredCase:
    with patch.object(sampling, "count_samples") as count_samples:
        jaxgp.sample_circuits()
    stream = count_samples.call_args.args[0]
    batch_size = get_batch_size(stream, MAX_SAMPLES)
    lowered = compile_counter(Layout.THREADS, stream, mesh, batch_size).lower(
        *_make_abstract(mesh, devices.REPLICATED, (jaxgp.rng.key(0), np.int32(0))),
        *_make_abstract(mesh, devices.SHARDED, [np.zeros(1, np.uint32)] * 3),
    )
    return LoweredCase(lowered, batch_size, 1)


def _lower_search(make_cell: Callable[[], Cell], mesh: Mesh) -> LoweredCase:
    cell = make_cell()
    (group,) = planning.plan_groups([cell], 0)
    available_bytes = H100["device_memory_size"] * 3 // 4
    with patch.object(ExecutionOptions, "get_available_bytes", return_value=available_bytes):
        slot_count = group.count_slots(RUN_COUNT, list(mesh.devices), ExecutionOptions())
    pending = np.zeros(2 * slot_count, np.int32)
    queue = step_loop.Queue(pending, pending, np.zeros(1, np.int32), np.zeros(1, bool))
    is_serial = uses_serial_kernel(group.example, slot_count)
    search = replace(group.search, is_serial=is_serial)
    lowered = step_loop.compile_step_loop_in_layout(Layout.THREADS, search, mesh).lower(
        _make_abstract(mesh, devices.REPLICATED, group.data),
        _make_abstract(mesh, devices.SHARDED, group.shapes, slot_count),
        _make_abstract(mesh, devices.SHARDED, queue),
        _make_abstract(mesh, devices.REPLICATED, np.int32(0)),
    )
    step_count = step_loop.THREADED_STEPS
    if SERIAL_KERNEL_NAME.search(lowered.as_text()):
        step_count = count_kernel_steps(count_bytes(group.shapes))
    return LoweredCase(lowered, slot_count * cell.method.batch, step_count)


def _lower_batch_program(name: str, mesh: Mesh) -> LoweredCase:
    """Lower the program as a user's `jax.jit` would on a GPU whose kernels pass their checks."""
    key_shapes = jax.eval_shape(partial(batch_cases.make_keys, TREE_COUNT))
    keys = _make_abstract(mesh, devices.REPLICATED, key_shapes)
    with (
        layout_context(None),
        patch.object(layouts, "CPU", "no platform"),
        patch.object(dispatch, "select_verified_layout", return_value=Layout.THREADS),
    ):
        return LoweredCase(jax.jit(batch_cases.PROGRAMS[name]).lower(keys), TREE_COUNT, 1)


def _bind_circuit(method: str, target: Any = 150) -> Callable:
    return partial(_lower_search, partial(jaxgp.circuit_cell, target, method))


def _bind_ant(method: str, trail: Any = "foothills", **settings: Any) -> Callable:
    return partial(_lower_search, partial(jaxgp.ant_cell, trail, method, **settings))


def _bind_regression(benchmark: str) -> Callable:
    settings = {"constants": "uniform", "mutation": "subtree"}
    return partial(_lower_search, partial(jaxgp.regress_cell, benchmark, "gp", **settings))


def _bind_batch(name: str) -> Callable:
    return partial(_lower_batch_program, name)


# The limits are the current counts, plus about 5% for other releases of the compilers.
CASES = {
    "sample": Case(_lower_sampler, 7, 36, HotLoop("sample", 0, 262)),
    "gp": Case(_bind_circuit("gp"), 22, 1200, HotLoop("breed", -1, 97)),
    "hill-climb": Case(_bind_circuit("hill-climb"), 1, 125),
    "cgp": Case(_bind_circuit("cgp", "multiplier-3"), 14, 325_000, HotLoop("breed", 8, 56)),
    "graph-climb": Case(_bind_circuit("graph-climb"), 0.5, 600),
    "rgat": Case(_bind_circuit("rgat"), 24, 1200, HotLoop("score", 0, 96)),
    "linear": Case(_bind_ant("linear", **LINEAR), 0.15, 280),
    "tree": Case(_bind_ant("tree"), 29, 6600, HotLoop("walk", 1, 42)),
    "tree-torus": Case(_bind_ant("tree", TORUS), 31, 6600, HotLoop("walk", 1, 46)),
    "tree-adf": Case(_bind_ant("tree-adf"), 31, 13_000, HotLoop("walk", 1, 67)),
    "regress": Case(_bind_regression("pagie-1"), 32, 9250, HotLoop("summarise", 0, 2340)),
    "splice-climb": Case(_bind_ant("splice-climb"), 1, 210),
    "batch-circuits": Case(_bind_batch("batch-circuits"), 10, 1080, HotLoop("score", 0, 96)),
    "batch-ants": Case(_bind_batch("batch-ants"), 10, 965, HotLoop("walk", 1, 42)),
    "batch-regress": Case(_bind_batch("batch-regress"), 10, 4700, HotLoop("summarise", 0, 2340)),
}


def _count_case(name: str, mesh: Mesh, directory: Path) -> tuple[Counts, dict[str, MachineCode]]:
    """Return the counts of a step, and the machine code of each kernel that the step launches."""
    case = CASES[name]
    with (
        layout_context(Layout.LOCKSTEP),
        patch.object(launcher, "launch_kernel", wraps=launcher.launch_kernel) as launch_kernel,
    ):
        lowered, candidate_count, step_count = case.lower(mesh)
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "kernels").mkdir(parents=True)
    module = Module(jax_internals.compile_without_device(lowered, directory).as_text())
    if name in batch_cases.PROGRAMS:
        launches, refill = module.list_entry_launches(), []
    else:
        launches, refill = module.list_loop_launches()
    launched_text = " ".join(launch.instruction.text for launch in launches)
    kernels = {call.args[0].name: call.args[0] for call in launch_kernel.call_args_list}
    machine_code = {
        kernel.name: assemble_kernel(kernel, directory / "kernels")
        for kernel in kernels.values()
        if kernel.name in launched_text
    }
    instruction_count = None
    if loop := case.hot_loop:
        code = next(x for key, x in machine_code.items() if key.startswith(loop.kernel_prefix))
        instruction_count = code.loop_lengths[loop.index]
    byte_count = sum(launch.byte_count for launch in launches)
    counts = Counts(
        candidates=candidate_count,
        loops=sum(launch.instruction.opcode in CONTROL_OPCODES for launch in launches + refill),
        launches=round(len(launches) / step_count, 2),
        bytes=math.ceil(byte_count / step_count / candidate_count),
        instructions=instruction_count,
        refill_launches=len(refill) or None,
    )
    return counts, machine_code


def _list_excesses(name: str, counts: Counts) -> list[str]:
    case = CASES[name]
    limits = {"loops": 0, "launches": case.max_launches, "bytes": case.max_bytes}
    if case.hot_loop:
        limits["instructions"] = case.hot_loop.max_instructions
    return [
        f"{name}: {getattr(counts, field):,} {field}, above the limit of {limit:,}"
        for field, limit in limits.items()
        if getattr(counts, field) > limit
    ]


METHOD = (
    "These are counts in compiled code, not timings: no GPU ran it. Circuits are on rule 150. "
    "Cartesian GP is on the 3-bit multiplier, where a step evaluates up to 2,048 children, which "
    "count below as one candidate. Regression is on Pagie-1, with constants and mutation. "
    "Ants are on foothills, or on a torus with Santa Fe's size, rules and number of pellets.",
    "A step advances every run in a full batch, or is one iteration of the sampler. A serial "
    "method takes many steps in one kernel, so a step has a fraction of a launch. In the "
    "batch cases, a step is a whole jitted program that draws, crosses, mutates and scores "
    "trees with the public batch functions.",
    "Launches include the conditions of the two compiled loops, which step the runs and start "
    "new ones. The host waits for each condition. A refill starts a sixteenth of the batch.",
    "Bytes are the sum of the operands and results of every launch. Those of our kernels count in "
    "full, although a thread reads a tree only up to its last node. XLA's lookups and in-place "
    "updates count only their slices. A thread's local memory is in the last table.",
    "Instructions are those of one iteration of the machine code's loop that scores nodes or "
    "moves an ant, on all its branches. An iteration covers 4 nodes of a circuit, or one node of "
    "a formula on 8 rows. The sampler's loop also draws the nodes, and an ant with an ADF reads "
    "two tables for each move. A serial kernel has many loops, which the last table lists.",
)
STEP_HEADER = (
    "case",
    "candidates per step",
    "loops in a step",
    "launches per step",
    "bytes per candidate",
    "instructions in the hot loop",
    "launches per refill",
)
KERNEL_HEADER = ("case", "kernel", "registers", "local bytes", "instructions in each inner loop")


def inspect_cases(names: list[str], dump_directory: Path) -> tuple[str, list[str]]:
    """Return a Markdown page of counts, and a message for each count that is above its limit."""
    if unknown := set(names) - set(CASES):
        raise SystemExit(f"no case is named {unknown.pop()}: choose from {', '.join(CASES)}")
    mesh = Mesh(np.array(jax_internals.create_compile_only_gpus(H100, (9, 0))), (devices.AXIS,))
    step_rows, kernel_rows, excesses = [], [], []
    for name in names or CASES:
        counts, machine_code = _count_case(name, mesh, dump_directory / name)
        step_rows.append([name, *(None if count is None else f"{count:,}" for count in counts)])
        excesses += _list_excesses(name, counts)
        for kernel_name, code in machine_code.items():
            if code.loop_lengths:
                loops = ", ".join(map(str, code.loop_lengths))
                prefix = kernel_name.rpartition("_")[0]
                row = (name, prefix, code.register_count, f"{code.local_bytes:,}", loops)
                kernel_rows.append(row)
    provenance = (
        f'Made by "scripts/inspect_gpu.py" with JAX {version("jax")} and NVRTC '
        f"{version('nvidia-cuda-nvrtc')}."
    )
    blocks = [
        *map(Text, (provenance, *METHOD)),
        Table("A step", STEP_HEADER, step_rows),
        Table("Kernels with loops", KERNEL_HEADER, kernel_rows),
    ]
    return markdown(Document("Compiled for an H100", blocks)), excesses
