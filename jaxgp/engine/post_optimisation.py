"""Runs a method's `PostOptimiser` on a cell's solutions, with checkpoints."""

import zlib

import numpy as np

from jaxgp.core.method import PostOptimiser, Solution, SupportsPostOptimisation
from jaxgp.engine.cell import Cell
from jaxgp.engine.checkpoints import decompress_checkpoint
from jaxgp.engine.loop import StopMonitor, run_job_to_completion, show_progress
from jaxgp.storage.journal import MERGED_PART, RUN_COLUMNS, Journal, Rows
from jaxgp.storage.result import CellResult

_SIZE_COLUMN = RUN_COLUMNS.index("size")
_CHECKPOINT_LAYOUT = "polish 1"


class _OptimiserJob:
    """An optimiser as a `ResumableJob`, whose state is the checkpoint of the cell's merged part."""

    def __init__(self, optimiser: PostOptimiser, cell_index: int, journal: Journal) -> None:
        self._optimiser = optimiser
        self._cell_index = cell_index
        self._journal = journal
        self.run_chunk = optimiser.run_chunk

    @property
    def is_done(self) -> bool:
        return self._optimiser.is_done

    def save_checkpoint(self) -> None:
        state = zlib.compress(self._optimiser.serialise_state(), level=1)
        row = self._cell_index, 0, MERGED_PART, _CHECKPOINT_LAYOUT, state
        self._journal.replace_checkpoints([(self._cell_index, MERGED_PART)], [row])
        self._journal.commit()


def optimise_solutions(
    cell: Cell, index: int, result: CellResult, seed: int, journal: Journal, monitor: StopMonitor
) -> None:
    """Store smaller solutions for the cell at `index`, if its method has a post-optimiser.

    The amount of work that was done is recorded in `result.settings`.
    """
    if not isinstance(cell.method, SupportsPostOptimisation):
        return
    pages = list(result.iter_pages())
    solutions = {}
    for rows in pages:
        solved = rows.select_runs(result.compute_columns(rows)["solved"])
        sizes = solved.numbers[:, _SIZE_COLUMN]
        for run, program, size in zip(solved.runs, solved.best, sizes, strict=True):
            solutions[int(run)] = Solution(program.decode(), int(size))
    if not solutions:
        return
    saved_state = _load_state(journal, index)
    optimiser = cell.method.create_post_optimiser(cell.task, seed, solutions, saved_state)
    job = _OptimiserJob(optimiser, index, journal)
    is_shown = monitor.execution.progress
    with show_progress(optimiser.unit, optimiser.total, is_shown, eager=True) as report_progress:
        run_job_to_completion(job, monitor, report_progress)
    job.save_checkpoint()
    improved = optimiser.get_results()
    journal.replace_merged_runs(index, (_replace_solutions(rows, improved) for rows in pages))
    result.settings["method"] |= optimiser.get_settings()


def _load_state(journal: Journal, cell_index: int) -> bytes | None:
    if rows := list(journal.read_checkpoints(cell_index, MERGED_PART, _CHECKPOINT_LAYOUT)):
        return decompress_checkpoint(journal, rows[0][1])
    was_optimised = len(journal.list_stored_runs(cell_index, MERGED_PART)) > 0
    return b"" if was_optimised else None


def _replace_solutions(rows: Rows, solutions: dict[int, Solution]) -> Rows:
    numbers, programs = np.array(rows.numbers), np.array(rows.best)
    for index in np.flatnonzero(np.isin(rows.runs, list(solutions))):
        solution = solutions[rows.runs[index]]
        numbers[index, _SIZE_COLUMN] = solution.size
        programs[index] = solution.text.encode()
    return rows._replace(numbers=numbers, best=programs)
