"""Groups an experiment's runs by the compiled code that they need, and sizes each group's pool."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxgp.backend.jax_internals import is_literal
from jaxgp.backend.layouts import is_cpu
from jaxgp.base.errors import InputError
from jaxgp.core import partition
from jaxgp.core.genomes import count_bytes
from jaxgp.core.large_population import SupportsLargePopulation
from jaxgp.core.problem import Problem
from jaxgp.core.scoring import infer_genome_shapes, is_float, score_genome
from jaxgp.engine.cell import Cell
from jaxgp.engine.devices import create_mesh
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.step_loop import SearchKernel, Slots, Variant
from jaxgp.user_code.detection import has_user_code

GIB = 1 << 30
GPU_LANES = 1 << 20
# Every slot's summary is copied to the host after each chunk, so more slots are not faster.
MAX_SLOTS = 1 << 17
MAX_CPU_POOL_BYTES = 1 << 30
# Measured peak memory is up to this many times the size of a pool's state and candidates.
WORKING_COPIES = 6
# A state of this size uses a `LargePopulation`. The second limit applies if cores would be idle.
LARGE_STATE_BYTES = 1 << 27
IDLE_CORES_LARGE_STATE_BYTES = 1 << 25


@dataclass(frozen=True)
class Group:
    """Variants that share compiled code and one pool.

    Attributes:
        search: Their kernel.
        members: For each variant, the index of its cell and of its part of that cell's task.
        example: The first variant.
        shapes: The shapes of one slot.
        is_large: Whether runs use a `LargePopulation`, one at a time on all cores.
    """

    search: SearchKernel
    members: list[tuple[int, int]]
    example: Variant
    shapes: Slots
    is_large: bool = False

    @property
    def data(self) -> list[np.ndarray]:
        return self.search.data

    @property
    def is_device_dependent(self) -> bool:
        """Whether float rounding may make the runs differ between device types."""
        problem, method = self.example.problem, self.example.method
        has_floats = any(map(is_float, jax.tree.leaves(self.shapes.status)))
        return has_floats or has_user_code(problem, problem.space, method)

    def create_large_population(self) -> Any:
        """Return the method's `LargePopulation`, or None if these runs cannot use one."""
        method, observer = self.example.method, self.example.observer
        # Measures receive all genomes in one array, which a large population does not have.
        if not isinstance(method, SupportsLargePopulation) or (observer and observer.measures):
            return None
        return method.create_large_population(self.example.problem, self.shapes.status.tally)

    def adapt_to_devices(self, run_count: int, devices: list[Any]) -> "Group":
        """Return the group, with `is_large` set if its state on CPU `devices` exceeds the limit."""
        min_bytes = IDLE_CORES_LARGE_STATE_BYTES if run_count < len(devices) else LARGE_STATE_BYTES
        is_large = is_cpu(devices[0]) and count_bytes(self.shapes.state) >= min_bytes
        if is_large and (population := self.create_large_population()):
            shapes = self.shapes._replace(state=population.state_shapes)
            return replace(self, shapes=shapes, is_large=True)
        return self

    def limit_devices(self, run_count: int, devices: list[Any]) -> list[Any]:
        """Return the subset of `devices` that `run_count` runs can use concurrently."""
        return devices if self.is_large else devices[:run_count]

    def count_slots(self, run_count: int, devices: list[Any], execution: ExecutionOptions) -> int:
        """Return the slot count per device, or raise `InputError` if memory is insufficient."""
        available_bytes = execution.get_available_bytes(devices)
        if self.is_large:
            required_bytes = self.create_large_population().required_bytes
            _require_memory(1, required_bytes, available_bytes * len(devices))
            return 1
        is_cpu_device = is_cpu(devices[0])
        bytes_per_run = self._estimate_run_bytes(is_cpu_device)
        runs_per_device = math.ceil(run_count / len(devices))
        batch_size = min(execution.batch or 1, runs_per_device)
        _require_memory(batch_size, bytes_per_run, available_bytes)
        if execution.batch:
            return batch_size
        lane_count = GPU_LANES
        if is_cpu_device:
            lane_count = self.example.problem.cpu_lanes
            available_bytes = min(available_bytes, MAX_CPU_POOL_BYTES // len(devices))
        limits = lane_count // self.example.method.batch, available_bytes // bytes_per_run
        max_slots = max(1, min(*limits, MAX_SLOTS))
        return min(_round_count(runs_per_device, math.ceil), _round_count(max_slots, math.floor))

    def _estimate_run_bytes(self, is_cpu_device: bool) -> int:
        problem, batch = self.example.problem, self.example.method.batch
        candidate_bytes = batch * count_bytes(self.shapes.status.tally.best)
        if self.example.observer and not is_cpu_device:
            # A GPU holds the behaviours of all candidates at once, with one bit per case.
            candidate_bytes += batch * (problem.declared_case_count or 0) // 8
        if not is_cpu_device and has_user_code(problem):
            candidate_bytes += batch * _measure_largest_array(problem)
        return WORKING_COPIES * max(count_bytes(self.shapes), candidate_bytes)


def _require_memory(batch_size: int, bytes_per_run: int, available_bytes: int) -> None:
    required_bytes = batch_size * bytes_per_run
    if required_bytes > available_bytes:
        remedy = "reduce population or max_size, or increase memory"
        if bytes_per_run <= available_bytes:
            remedy = "reduce batch"
        raise InputError(
            f"batch={batch_size} requires about {required_bytes / GIB:.2f} GiB, "
            f"but {available_bytes / GIB:.2f} GiB is available; {remedy}"
        )


def _measure_largest_array(problem: Problem) -> int:
    """Return the bytes of the largest array that scoring computes from one genome."""
    jaxpr = jax.make_jaxpr(partial(score_genome, problem))(infer_genome_shapes(problem)).jaxpr
    dependent_variables = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if any(not is_literal(x) and x in dependent_variables for x in equation.invars):
            dependent_variables.update(equation.outvars)
    return max(count_bytes(variable.aval) for variable in dependent_variables)


def _round_count(count: int, round_function: Callable[[float], int]) -> int:
    """Round `count` to 3 significant bits, so that similar jobs share compiled code."""
    unit = 1 << max(0, count.bit_length() - 3)
    return round_function(count / unit) * unit


def plan_groups(cells: Sequence[Cell], seed: int, devices: list[Any] | None = None) -> list[Group]:
    """Group the variants of `cells` that differ only in scalars, such as a mutation rate."""
    variants_by_code: dict[Any, list] = {}
    for cell_index, cell in enumerate(cells):
        cell.validate_definition()
        problems, checksum = cell.task.problems(), cell.task.checksum
        budget = np.array(cell.split_budget(len(problems)))
        for part, problem in enumerate(problems):
            digest = hashlib.sha256(f"{seed} {checksum} {part}".encode()).digest()
            key_low, key_high = map(np.array, np.frombuffer(digest, "<u4", 2))
            variant = Variant(problem, cell.method, budget, key_low, key_high, cell.observer)
            data: list[np.ndarray] = []
            skeleton = partition.split_static(variant, data)
            arrays = tuple(array.tobytes() for array in data if array.size > 1)
            entries = variants_by_code.setdefault((skeleton, arrays), [])
            entries.append(((cell_index, part), variant, data))
    groups = []
    for (skeleton, _), entries in variants_by_code.items():
        members, variants, data_by_variant = zip(*entries, strict=True)
        search = _build_kernel(skeleton, data_by_variant)
        run_count = sum(cells[cell_index].runs for cell_index, _ in members)
        shapes = search.infer_slot_shapes(create_mesh((devices or jax.local_devices())[:run_count]))
        groups.append(Group(search, list(members), variants[0], shapes))
    return groups


def _build_kernel(skeleton: Any, data_by_variant: tuple) -> SearchKernel:
    varies, data = [], []
    for values in zip(*data_by_variant, strict=True):
        varies.append(values[0].size == 1 and any(value != values[0] for value in values))
        data.append(np.stack(values) if varies[-1] else values[0])
    return SearchKernel(skeleton, tuple(varies), data)
