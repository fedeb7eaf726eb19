"""Executes the runs of an experiment that a journal does not yet hold.

A `Scheduler` creates a `_GroupJob` for each group with missing runs. The job advances a `Pool` one
chunk at a time, and passes the finished runs to a `ResultWriter`.
"""

import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from jaxgp.core.genomes import count_bytes
from jaxgp.engine.cell import Cell
from jaxgp.engine.checkpoints import load_checkpoints, save_checkpoints
from jaxgp.engine.device_selection import DeviceGroup, choose_device_group, list_device_groups
from jaxgp.engine.devices import parse_device_types, use_devices
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.large_population_pool import LargePopulationPool
from jaxgp.engine.loop import ProgressCallback, StopMonitor, run_job_to_completion, show_progress
from jaxgp.engine.planning import Group, plan_groups
from jaxgp.engine.pool import BlockPool, Pool
from jaxgp.engine.result_writer import ResultWriter
from jaxgp.engine.step_loop import Slots
from jaxgp.storage.csv_tables import CURVE_RUNS
from jaxgp.storage.journal import MAX_RUNS, Journal
from jaxgp.user_code.validation import reject_stalled_search

# Precompiling allocates a temporary pool, which must be small compared with the active one.
MAX_PRECOMPILE_BYTES = 32 << 20
PRECOMPILE_THREADS = 2


class Scheduler:
    """Executes this process's shard of an experiment.

    Attributes:
        cells: The experiment's cells.
        execution: The options, whose `shard` selects the runs.
        first_device: The name of the devices that the first group is expected to use.
        formatters: For each cell, a function from packed genomes to their text.

    Raises:
        InputError: If the runs do not fit in memory. Nothing has been stored at that point.
    """

    def __init__(self, cells: Sequence[Cell], seed: int, execution: ExecutionOptions) -> None:
        self.cells = cells
        self.execution = execution
        self._seed = seed
        self._choices = list_device_groups(execution)
        self._plans: dict[DeviceGroup, list[Group]] = {}
        self._groups = self._plan_groups(self._choices[0])
        chosen = [
            self._choose_devices(group, self._count_runs(group), self._choices)
            for group in self._groups
        ]
        self.first_device = _describe_device_group(chosen[0], execution)
        genome_shapes = {
            cell_index: group.shapes.status.tally.best
            for group in self._groups
            for cell_index, _ in group.members
        }
        self.formatters = [
            partial(cell.format_packed_genomes, genome_shapes[index])
            for index, cell in enumerate(cells)
        ]

    def complete_runs(self, journal: Journal, monitor: StopMonitor) -> None:
        """Add the missing runs to `journal`."""
        jobs, total = self._create_jobs(journal)
        # Compilation uses one core, so other cores compile the later groups in the meantime.
        compiler = ThreadPoolExecutor(PRECOMPILE_THREADS)
        compilations = {job: compiler.submit(job.precompile_kernel) for job in jobs[1:]}
        try:
            with (
                closing(ResultWriter(self.cells, journal, bool(self.execution.out))) as writer,
                show_progress("runs", total, self.execution.progress) as report_progress,
            ):
                writer.run_count = total - sum(job.run_count for job in jobs)
                for job in jobs:
                    if job in compilations and not compilations[job].cancel():
                        compilations[job].result()
                    job.complete_runs(writer, monitor, report_progress)
        finally:
            compiler.shutdown(cancel_futures=True)

    def list_shard_runs(self, cell_index: int) -> np.ndarray:
        """Return the indices of this shard's runs of the cell at `cell_index`."""
        shard_index, shard_count = self.execution.parse_shard()
        return np.arange(shard_index, self.cells[cell_index].runs, shard_count, dtype=np.int32)

    def _create_jobs(self, journal: Journal) -> tuple[list["_GroupJob"], int]:
        """Return a job for each group with missing runs, and the shard's total run count."""
        jobs = []
        total = 0
        other_types: set[str] = set()
        for index, group in enumerate(self._groups):
            missing_runs = []
            for cell_index, part in group.members:
                runs = self.list_shard_runs(cell_index)
                is_stored = np.isin(runs, journal.list_stored_runs(cell_index, part))
                missing_runs.append(runs[~is_stored])
                total += len(runs)
            if not (missing_count := sum(map(len, missing_runs))):
                continue
            # Runs that depend on rounding resume on the device type that computed the others.
            used = parse_device_types(journal.get_devices()) if group.is_device_dependent else set()
            matching = [x for x in self._choices if parse_device_types(x.name) <= used]
            chosen = self._choose_devices(group, missing_count, matching or self._choices)
            other_types |= used - parse_device_types(chosen.name)
            with use_devices(chosen.devices):
                planned = self._plan_groups(chosen)[index]
                adapted = planned.adapt_to_devices(self._count_runs(group), chosen.devices)
            jobs.append(_GroupJob(adapted, chosen, missing_runs, journal, self.execution))
        if other_types:
            logging.getLogger("jaxgp").warning(
                "jaxgp: some stored runs were computed on another device type (%s). Floats round "
                "differently here, so the remaining runs are equally valid but may differ.",
                ", ".join(sorted(other_types)),
            )
        return jobs, total

    def _plan_groups(self, choice: DeviceGroup) -> list[Group]:
        """Return the groups traced for the devices of `choice`. The result is cached."""
        if choice not in self._plans:
            with use_devices(choice.devices):
                self._plans[choice] = plan_groups(self.cells, self._seed, choice.devices)
        return self._plans[choice]

    def _count_runs(self, group: Group) -> int:
        total = sum(self.cells[cell_index].runs for cell_index, _ in group.members)
        return math.ceil(total / self.execution.parse_shard()[1])

    def _choose_devices(
        self, group: Group, run_count: int, choices: list[DeviceGroup]
    ) -> DeviceGroup:
        cells = [self.cells[index] for index in {index for index, _ in group.members}]
        max_budget = max(cell.split_budget(len(cell.task.problems())) for cell in cells)
        return choose_device_group(group, run_count, max_budget, choices, self.execution)


def _describe_device_group(devices: DeviceGroup, execution: ExecutionOptions) -> str:
    if processes := execution.join_processes():
        return f"{devices.name}, in each of {processes.count} processes"
    return devices.name


class _GroupJob:
    """The `ResumableJob` of one group. `missing_runs` has a sorted array for each variant."""

    def __init__(
        self,
        group: Group,
        devices: DeviceGroup,
        missing_runs: list[np.ndarray],
        journal: Journal,
        execution: ExecutionOptions,
    ) -> None:
        self.run_count = sum(map(len, missing_runs))
        self._group = group
        self._devices: list[Any] = group.limit_devices(self.run_count, devices.devices)
        self._device_name = _describe_device_group(devices, execution)
        self._missing_runs = missing_runs
        self._journal = journal
        self._execution = execution

    def precompile_kernel(self) -> None:
        group, slot_count = self._group, self._count_slots()
        if not group.is_large and slot_count * count_bytes(group.shapes) <= MAX_PRECOMPILE_BYTES:
            with use_devices(self._devices) as mesh:
                BlockPool(group.search, mesh, group.shapes, slot_count).compile_kernel()

    def complete_runs(
        self, writer: ResultWriter, monitor: StopMonitor, report_progress: ProgressCallback
    ) -> None:
        self._writer = writer
        slot_count = self._count_slots()
        capacity = 1 if self._group.is_large else slot_count * len(self._devices)
        resumed = load_checkpoints(self._journal, self._group, self._missing_runs, capacity)
        self._pending = _list_pending_runs(self._missing_runs, resumed)
        writer.wait_for_write()
        self._journal.record_devices(self._device_name)
        self._pool = self._create_pool(slot_count, resumed)
        del resumed, self._missing_runs
        run_job_to_completion(self, monitor, report_progress)
        self.save_checkpoint()
        del self._pool

    @property
    def is_done(self) -> bool:
        return not len(self._pending) and not len(self._pool.active_slots)

    def run_chunk(self) -> tuple[int, str]:
        history_runs = MAX_RUNS if self._execution.history else CURVE_RUNS
        with use_devices(self._devices):
            finished, self._pending = self._pool.advance_runs(self._pending, history_runs)
            self._writer.add_runs(self._group, finished, self._devices[0])
            summary, active = self._pool.summary, self._pool.active_slots
            reject_stalled_search(summary.steps, summary.evaluations)
            slot_count = self._pool.propose_slot_count(len(self._pending))
            if slot_count and len(active):
                resumed = self._pool.fetch_slots(active)
                # Two pools might not fit in memory together.
                del self._pool
                self._pool = self._create_pool(slot_count, resumed)
        evaluation_count = self._writer.evaluation_count + summary.evaluations[active].sum()
        return self._writer.run_count, f"({evaluation_count:,} candidates)"

    def save_checkpoint(self) -> None:
        self._writer.wait_for_write()
        with use_devices(self._devices):
            save_checkpoints(self._journal, self._group, self._pool)
        self._journal.commit()

    def _count_slots(self) -> int:
        with use_devices(self._devices):
            return self._group.count_slots(self.run_count, self._devices, self._execution)

    def _create_pool(self, slot_count: int, resumed: Slots | None) -> Pool:
        group = self._group
        with use_devices(self._devices) as mesh:
            if not group.is_large:
                return BlockPool(group.search, mesh, group.shapes, slot_count, resumed)
            max_bytes = self._execution.get_available_bytes(self._devices) * mesh.size
            population = group.create_large_population()
            return LargePopulationPool(group.search, mesh, population, max_bytes, resumed)


def _list_pending_runs(missing_runs: list[np.ndarray], resumed: Slots | None) -> np.ndarray:
    """Return a row of (variant, run) for each missing run that is not in `resumed`."""
    if resumed:
        variants, active_runs = np.asarray(resumed.status.variant), np.asarray(resumed.status.run)
        missing_runs = [
            runs[~np.isin(runs, active_runs[variants == variant])]
            for variant, runs in enumerate(missing_runs)
        ]
    counts = [len(runs) for runs in missing_runs]
    variants = np.repeat(np.arange(len(missing_runs), dtype=np.int32), counts)
    return np.stack([variants, np.concatenate(missing_runs)], axis=1)
