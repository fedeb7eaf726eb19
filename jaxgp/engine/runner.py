"""Runs an experiment in one or several processes, or replays one run step by step."""

from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgp.base.errors import require, require_range
from jaxgp.core.domain import get_problem_domain
from jaxgp.core.genomes import pack_genomes, take_genomes
from jaxgp.core.tally import Tally
from jaxgp.engine.cell import Cell, attach_observers, describe_cells
from jaxgp.engine.devices import choose_devices, compile_for_mesh, use_devices
from jaxgp.engine.distributed import ProcessGroup
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.loop import StopMonitor
from jaxgp.engine.planning import plan_groups
from jaxgp.engine.post_optimisation import optimise_solutions
from jaxgp.engine.scheduler import Scheduler
from jaxgp.io.output_files import recheck_outputs
from jaxgp.storage import store
from jaxgp.storage.directory import create_manifest, lock_directory
from jaxgp.storage.journal import MAX_RUNS, Journal
from jaxgp.storage.result import CellResult, Result
from jaxgp.user_code.digest import digest_data


def run_experiment(
    cells: Sequence[Cell],
    seed: int,
    execution: ExecutionOptions,
    finish: store.Finish | None = None,
) -> Result:
    """Execute the runs of `cells`, resuming or extending the experiment in `execution.out`.

    Args:
        cells: The experiment's cells.
        seed: The seed from which every run's key is derived.
        execution: Where and how the runs are executed.
        finish: A callback that adds files to the output directory while it is still locked.

    Returns:
        The results of all cells.

    Raises:
        InputError: If the settings are invalid, or differ from those of the stored experiment.
        Stopped: If a signal, the time limit or another process stopped the experiment.
    """
    require_range("seed", seed, 0, 2**64 - 1)
    total = sum(cell.runs for cell in cells)
    require(total <= MAX_RUNS, f"an experiment has at most {MAX_RUNS:,} runs, not {total:,}")
    min_runs = min(cell.runs for cell in cells)
    shard_index, shard_count = execution.parse_shard()
    require(
        shard_count <= min_runs, f"{shard_count} shards need at least as many runs, not {min_runs}"
    )
    processes = execution.join_processes()
    with processes.propagate_errors() if processes else nullcontext():
        cells = attach_observers(cells, execution.history, execution.out)
        if processes:
            shard = f"{shard_index + shard_count * processes.index}/{shard_count * processes.count}"
            execution = replace(execution, shard=shard)
        scheduler = Scheduler(cells, seed, execution)
        settings = {
            "seed": int(seed),
            "shard": [shard_index, shard_count],
            "history": bool(execution.history),
            "cells": describe_cells(cells, execution.out),
        }
        # Describing the cells traces user code, which may read further files.
        recheck_outputs()
        manifest = create_manifest("runs", settings, scheduler.first_device)
        with StopMonitor(execution).catch_signals() as monitor:
            if not processes:
                return _run_local_experiment(scheduler, manifest, monitor, finish)
            digests = processes.wait_at_barrier(monitor.get_stop_reason, digest_data(settings))
            require(len(digests) == 1, "the processes have different settings: they must be equal")
            return _run_distributed_experiment(scheduler, manifest, monitor, finish, processes)


def _run_local_experiment(
    scheduler: Scheduler, manifest: Any, monitor: StopMonitor, finish: store.Finish | None
) -> Result:
    def fill_journal(journal: Journal) -> None:
        _complete_runs(scheduler, manifest, monitor, journal)
        _finalise_cells(scheduler, manifest, monitor, journal)

    if out := scheduler.execution.out:
        return store.run_stored_experiment(
            Path(out), manifest, fill_journal, finish, scheduler.formatters
        )
    journal = Journal()
    fill_journal(journal)
    return Result(manifest | {"device": journal.get_devices()}, journal, scheduler.formatters)


def _run_distributed_experiment(
    scheduler: Scheduler,
    manifest: Any,
    monitor: StopMonitor,
    finish: store.Finish | None,
    processes: ProcessGroup,
) -> Result:
    """Run each process's shard in its own subdirectory, and merge them in process 0."""
    directory = Path(scheduler.execution.out or "")
    wait_at_barrier = partial(processes.wait_at_barrier, monitor.get_stop_reason)

    def run_shard() -> None:
        main_journal = directory / store.JOURNAL
        require(main_journal.exists(), f"{directory}: all processes must share this directory")
        subdirectory = directory / store.PROCESSES / str(processes.index)
        with (
            lock_directory(subdirectory),
            closing(Journal(subdirectory / store.JOURNAL)) as journal,
        ):
            journal.merge_journal_file(main_journal, scheduler.execution.parse_shard())
            _complete_runs(scheduler, manifest, monitor, journal)
        wait_at_barrier()

    def fill_journal(journal: Journal) -> None:
        wait_at_barrier("work")
        run_shard()
        store.merge_process_journals(directory, journal)
        _finalise_cells(scheduler, manifest, monitor, journal)

    if processes.index == 0:
        result = store.run_stored_experiment(
            directory, manifest, fill_journal, finish, scheduler.formatters
        )
        wait_at_barrier("done")
        return result
    if "work" in wait_at_barrier():
        run_shard()
        wait_at_barrier()
    return store.load(directory)


def _complete_runs(
    scheduler: Scheduler, manifest: Any, monitor: StopMonitor, journal: Journal
) -> None:
    """Execute the runs missing from `journal`, and repeat those that fail `VERIFIED_SOLVED`."""
    scheduler.complete_runs(journal, monitor)
    cells = list(scheduler.cells)
    has_missing_runs = False
    for index, cell in enumerate(scheduler.cells):
        domain = get_problem_domain(manifest["cells"][index]["problem"])
        if task := domain.with_verification(cell.task):
            expected_runs = scheduler.list_shard_runs(index)
            if not np.isin(expected_runs, journal.list_stored_runs(index, 0)).all():
                cells[index] = replace(cell, task=task)
                has_missing_runs = True
    if has_missing_runs:
        Scheduler(cells, manifest["seed"], scheduler.execution).complete_runs(journal, monitor)


def _finalise_cells(
    scheduler: Scheduler, manifest: Any, monitor: StopMonitor, journal: Journal
) -> None:
    for index, cell in enumerate(scheduler.cells):
        settings = manifest["cells"][index]
        result = CellResult(journal, index, settings, scheduler.formatters[index])
        optimise_solutions(cell, index, result, manifest["seed"], journal, monitor)
        domain = get_problem_domain(settings["problem"])
        settings["problem"] |= domain.describe_best(cell.task, result)


class RunSnapshot(NamedTuple):
    """A run between two steps.

    Attributes:
        step: The number of steps taken.
        state: The method's state.
        tally: The run's tally.
        best: The text of the best genome so far.
    """

    step: int
    state: Any
    tally: Tally
    best: str | list[str]


def follow(cell: Cell, seed: int = 0, run: int = 0, output: int = 0) -> Iterator[RunSnapshot]:
    """Replay one run of an experiment, from its start to its end.

    Args:
        cell: The cell that the run belongs to.
        seed: The experiment's seed.
        run: The index of the run.
        output: The index of the output, if a tree method searches for each output separately.

    Yields:
        A snapshot after `init`, and after each step.

    Raises:
        InputError: If `run` or `output` is out of range.
    """
    if verifying_task := get_problem_domain(cell.task.describe()).with_verification(cell.task):
        cell = replace(cell, task=verifying_task)
    problems = cell.task.problems()
    require_range("run", run, 0, MAX_RUNS - 1)
    require_range("output", output, 0, len(problems) - 1)
    devices = choose_devices()[:1]
    with use_devices(devices) as mesh:
        groups = plan_groups([cell], seed, devices)
        group = next(group for group in groups if (0, output) in group.members)
        data = jax.device_put(group.data)
        step = compile_for_mesh(mesh, group.search.step)
        variant = np.int32(group.members.index((0, output)))
        slot = compile_for_mesh(mesh, group.search.start_run)(data, variant, np.int32(run))
    previous_best: list[bytes] = []
    while True:
        status, state = jax.device_get(slot)
        best = pack_genomes(take_genomes(status.tally.best, None))
        if best != previous_best:
            previous_best = best
            best_text = problems[output].space.to_text(status.tally.best)
        yield RunSnapshot(int(status.steps), state, status.tally, best_text)
        if status.tally.finished:
            return
        with use_devices(devices):
            slot = step(data, slot)
