"""Validates finished runs, and writes them to a journal on a background thread."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from jaxgp.base.errors import InputError
from jaxgp.base.serialised_names import serialise_fields
from jaxgp.core.genomes import pack_genomes, take_genomes
from jaxgp.core.problem import VERIFIED_SOLVED
from jaxgp.core.scoring import is_float
from jaxgp.engine.cell import Cell, encode_strings
from jaxgp.engine.devices import use_devices
from jaxgp.engine.generations import decode_logs
from jaxgp.engine.pareto import compute_fronts, rescore_on_all_cases
from jaxgp.engine.planning import Group
from jaxgp.engine.pool import FinishedRuns, replace_history
from jaxgp.storage.details import GENERATIONS, PROGRAM, Details
from jaxgp.storage.journal import EMPTY_INDICES, EVENT_COLUMNS, Journal, Rows, Schema, group_indices


class ResultWriter:
    """Writes finished runs to a journal, which it uses from `add_runs` until `wait_for_write`.

    With `as_text`, programs are stored as text and not as packed genomes. A stored experiment needs
    the text eventually, and formatting it here overlaps with the search.
    """

    def __init__(self, cells: Sequence[Cell], journal: Journal, as_text: bool) -> None:
        self._cells = cells
        self._journal = journal
        self._as_text = as_text
        self._get_problems = cache(lambda cell_index: cells[cell_index].task.problems())
        self._cells_below_zero: set[int] = set()
        self._cells_at_zero: set[int] = set()
        self._thread = ThreadPoolExecutor(1)
        self._pending_write: Future | None = None
        self.run_count = 0
        self.evaluation_count = 0

    def add_runs(self, group: Group, finished: FinishedRuns, device: Any) -> None:
        """Validate the `finished` runs and start writing them, with any JAX work on `device`."""
        variants, tally = finished.status.variant, finished.status.tally
        if tally.invalid.any():
            cell_index, _ = group.members[variants[tally.invalid.argmax()]]
            raise InputError(
                f"{self._cells[cell_index].label}: an operator returned a program or index that is "
                "not valid; jaxgp.check_operator shows an example"
            )
        if tally.passed is None:
            self._reject_negative_errors(np.array(group.members)[variants, 0], tally.errors)
        self.run_count += len(variants)
        self.evaluation_count += int(tally.evaluations.sum())
        if len(variants):
            self.wait_for_write()
            self._pending_write = self._thread.submit(self._write_runs, group, finished, device)

    def wait_for_write(self) -> None:
        """Wait for the pending write, and raise its exception if it failed."""
        if self._pending_write:
            self._pending_write.result()

    def close(self) -> None:
        """Stop the background thread."""
        self._thread.shutdown()

    def _reject_negative_errors(self, cell_indices: np.ndarray, errors: np.ndarray) -> None:
        """Raise `InputError` for negative `errors`, except floats if no run has stopped at 0."""
        invalid_cells = set(cell_indices[errors < 0].tolist())
        if is_float(errors):
            self._cells_at_zero.update(cell_indices[errors == 0].tolist())
            self._cells_below_zero |= invalid_cells
            invalid_cells = self._cells_below_zero & self._cells_at_zero
        if invalid_cells:
            raise InputError(
                f"{self._cells[min(invalid_cells)].label}: some errors are below 0, so 0 cannot "
                "mean a solution: return non-negative errors, or define success explicitly, as in "
                "jaxgp.Score(errors, solved=False)"
            )

    def _write_runs(self, group: Group, finished: FinishedRuns, device: Any) -> None:
        status, has_history = finished
        tally = status.tally
        work = tally.work.high.astype(np.int64) << 32 | tally.work.low
        values = serialise_fields(tally)
        values |= {"run": status.run, "steps": status.steps, "work": work, "solved": tally.solved}
        # An event is a used row of a run's history: one improvement of its best genome.
        histories, history_rows = np.nonzero(tally.history[:, :, 0] > 0)
        evaluations, error_bits, sizes = tally.history[histories, history_rows].T
        event_runs = status.run[has_history][histories]
        event_columns = event_runs, evaluations, error_bits.view(tally.errors.dtype), sizes
        events_by_variant = group_indices(status.variant[has_history][histories])
        for variant, indices in group_indices(status.variant).items():
            cell_index, part = group.members[variant]
            options = self._cells[cell_index].schema_options
            schema = Schema.from_cell(options)
            as_text = self._as_text or "columns" in options
            has_all_runs = len(indices) == len(status.run)
            best = tally.best if has_all_runs else take_genomes(tally.best, indices)
            with use_devices([device]):
                if as_text:
                    programs, problem_columns = self._get_problems(cell_index)[part].results(best)
                else:
                    programs, problem_columns = pack_genomes(best), {}
            columns = dict(problem_columns)
            for name in schema.names:
                if name not in options.get("columns", ()):
                    columns[name] = values[name][indices]
            columns["errors"] = np.where(np.isnan(columns["errors"]), np.inf, columns["errors"])
            is_valid = np.ones(len(indices), bool)
            if VERIFIED_SOLVED in problem_columns:
                # A run whose solution fails `VERIFIED_SOLVED` is not stored: the runner repeats it.
                is_valid = problem_columns[VERIFIED_SOLVED] | ~columns["solved"]
                columns["solved"] = problem_columns[VERIFIED_SOLVED]
            event_rows = events_by_variant.get(variant, EMPTY_INDICES)
            events = dict(
                zip(EVENT_COLUMNS, (column[event_rows] for column in event_columns), strict=True)
            )
            rows = Rows.from_arrays(
                schema.pack_columns(columns),
                schema.pack_columns(events, EVENT_COLUMNS),
                encode_strings(programs),
            )
            if not is_valid.all():
                rows, indices = rows.select_runs(is_valid), indices[is_valid]
            self._journal.add_rows(cell_index, part, rows, as_text)
            if self._cells[cell_index].details and len(indices):
                with use_devices([device]):
                    selected = take_genomes(replace_history(status, None), indices)
                    self._write_details(cell_index, part, selected)

    def _write_details(self, cell_index: int, part: int, status: Any) -> None:
        cell = self._cells[cell_index]
        tables = Details.from_cell(
            self._journal, cell_index, {"details": cell.details, "runs": cell.runs}
        )
        for name, table in tables.items():
            if name == GENERATIONS:
                indices, columns = decode_logs(status.generations, cell.statistic_shapes)
            else:
                problem, candidates = self._get_problems(cell_index)[part], status.front
                if cell.method.samples_cases:
                    candidates = rescore_on_all_cases(problem, candidates)
                indices, columns, programs = compute_fronts(problem, candidates, status.tally)
                columns[PROGRAM] = np.array(encode_strings(programs), object)
            keys = {"run": status.run[indices], "output": np.full_like(indices, part)}
            table.add_rows(part, columns | keys)
