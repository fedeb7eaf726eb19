"""The results of a finished experiment, whose runs are read lazily from a journal."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from jaxgp import stats
from jaxgp.base.errors import require
from jaxgp.core.domain import get_candidate_unit, get_cases_per_evaluation, get_problem_domain
from jaxgp.storage.details import FRONTS, GENERATIONS, PROGRAM, Details
from jaxgp.storage.journal import (
    BLOB_COLUMNS,
    EVENT_COLUMNS,
    MERGED_PART,
    PAGE_SIZE,
    Journal,
    Rows,
    Schema,
)
from jaxgp.storage.manifest import CellRecord, RunsManifest
from jaxgp.storage.run_parts import GenomeFormatter, merge_run_parts

_SUMMED_COLUMNS = ("work", "too_deep", "too_large")

# A cell's merged runs, and the columns of each of its detail tables.
type _CellState = tuple[Sequence[Rows], dict[str, dict[str, np.ndarray]]]


class CellResult:
    """The runs of one method on one problem.

    Attributes:
        label: The cell's name in tables and reports.
        settings: The cell's entry in `experiment.json`.
        schema: The numeric columns that are stored for each run.
        details: The tables with several rows for each run, by name.
    """

    def __init__(
        self, journal: Journal, index: int, settings: CellRecord, formatter: GenomeFormatter | None
    ) -> None:
        self._journal = journal
        self._index = index
        self._formatter = formatter
        self._domain = get_problem_domain(settings["problem"])
        self.settings = settings
        self.label = settings["label"]
        self.schema = Schema.from_cell(settings)
        self.details = Details.from_cell(journal, index, settings)

    @property
    def problem_key(self) -> str:
        """A string that identifies the problem, regardless of its name and representation."""
        problem = self.settings["problem"]
        return json.dumps(
            [problem["domain"], self._domain.get_identity(problem), problem.get("fitness")]
        )

    def column(self, name: str) -> np.ndarray:
        """Read one numeric column of `runs.csv`.

        Args:
            name: The column's name, such as "evaluations".

        Returns:
            A value for each run, in order of run index.

        Raises:
            InputError: If there is no numeric column `name`.
        """
        names = self.compute_columns(Rows.from_arrays())
        require(name in names, f"there is no column named {name!r}")
        return self._read_columns(name)[0]

    def _read_columns(self, *names: str) -> list[np.ndarray]:
        pages = map(self.compute_columns, self.iter_pages(fields=["numbers"]))
        slices = [[columns[name].copy() for name in names] for columns in pages]
        return [np.concatenate(column) for column in zip(*slices, strict=True)]

    def iter_pages(
        self, first: int = 0, end: int | None = None, fields: Sequence[str] = BLOB_COLUMNS
    ) -> Iterator[Rows]:
        """Iterate over the runs in order, one page of the journal at a time.

        Args:
            first: The first run index.
            end: The exclusive upper bound on the run index. By default, the run count.
            fields: A prefix of the fields of `Rows`. The others are left empty.

        Yields:
            The merged runs of each page.
        """
        end = self.settings["runs"] if end is None else min(end, self.settings["runs"])
        for page in self._journal.list_pages(self._index):
            if first // PAGE_SIZE <= page <= (end - 1) // PAGE_SIZE:
                chunks = self._journal.read_chunks(self._index, page, fields)
                yield merge_run_parts(chunks, first, end, self._formatter, self.schema)

    def compute_columns(self, rows: Rows) -> dict[str, np.ndarray]:
        """Compute the stored and derived numeric columns of `rows`.

        Args:
            rows: Merged runs of this cell.

        Returns:
            Each column, by name.
        """
        stored = self.schema.unpack_columns(rows.numbers)
        solved = stored.pop("solved") != 0 if "solved" in stored else stored["errors"] == 0
        columns = {"run": rows.runs, "solved": solved, **stored}
        for name, factor in self.settings["step_columns"].items():
            columns[name] = stored["steps"] * factor
        return columns | self._domain.derive_columns(self.settings["problem"], stored)

    @cached_property
    def data(self) -> stats.Runs:
        """The runs as input for `jaxgp.stats`, with the negated errors as fitness."""
        evaluations, solved, errors = self._read_columns("evaluations", "solved", "errors")
        return stats.Runs(evaluations, solved, -errors)

    @cached_property
    def averages(self) -> dict[str, stats.Estimate]:
        """The averages of the runs' final errors and sizes, with confidence intervals."""
        return stats.final_averages(*self._read_columns("errors", "size"))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The success rate, effort, averages and totals of the runs, as JSON data."""
        settings, data = self.settings, self.data
        summary = {
            "label": self.label,
            "unit": get_candidate_unit(settings),
            **stats.summarise(data.evaluations, data.solved, settings["generation"]),
            **{name: average.as_dict() for name, average in self.averages.items()},
            "evaluations": int(np.asarray(data.evaluations).sum()),
        }
        is_sampled = settings["method"].get("cases_sampled")
        if is_sampled and (case_count := get_cases_per_evaluation(settings)):
            summary["cases_evaluated"] = round(summary["evaluations"] * case_count)
        totals = [int(column.sum()) for column in self._read_columns(*_SUMMED_COLUMNS)]
        return summary | dict(zip(_SUMMED_COLUMNS, totals, strict=True))

    @property
    def runs(self) -> list[dict[str, Any]]:
        """A list with a dict of the columns of each run, as `iter_runs` yields them."""
        return list(self.iter_runs())

    def iter_runs(self, first: int = 0, end: int | None = None) -> Iterator[dict[str, Any]]:
        """Iterate over the runs in order, without loading all of them.

        Args:
            first: The first run index.
            end: The exclusive upper bound on the run index. By default, the run count.

        Yields:
            Each run's columns as JSON data, with None for NaN and infinity.
        """
        for rows in self.iter_pages(first, end):
            columns: dict[str, Any] = {
                name: _convert_to_json(column)
                for name, column in self.compute_columns(rows).items()
            }
            columns["best"] = map(self._domain.parse_best, map(bytes.decode, rows.best))
            for values in zip(*columns.values(), strict=True):
                yield dict(zip(columns, values, strict=True))

    @cached_property
    def best(self) -> dict[str, Any]:
        """The best run: solved if any is, then with the lowest errors, then the smallest size."""
        page_minima = []
        for columns in map(self.compute_columns, self.iter_pages(fields=["numbers"])):
            sort_keys = ~columns["solved"], columns["errors"], columns["size"], columns["run"]
            if len(order := np.lexsort(sort_keys[::-1])):
                page_minima.append([key[order[0]].item() for key in sort_keys])
        run = min(page_minima)[-1]
        return next(self.iter_runs(run, run + 1))

    def histories(self, end: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Iterate over the runs that have a stored history.

        Args:
            end: The exclusive upper bound on the run index. By default, the run count.

        Yields:
            The run index, and a row of (evaluations, errors, size) for each improvement.
        """
        for events in self.iter_events(end):
            runs, offsets = np.unique(events[:, 0].astype(np.int64), return_index=True)
            yield from zip(runs.tolist(), np.split(events[:, 1:], offsets[1:]), strict=True)

    def iter_events(self, end: int | None = None) -> Iterator[np.ndarray]:
        """Iterate over the stored improvements, one page of runs at a time.

        Args:
            end: The exclusive upper bound on the run index. By default, the run count.

        Yields:
            A matrix with a row of (run, evaluations, errors, size) for each improvement.
        """
        pages = self.iter_pages(0, end, ["numbers", "events"])
        # The runs with a history have the lowest indices.
        for events in takewhile(len, (rows.events for rows in pages)):
            yield np.column_stack(list(self.schema.unpack_columns(events, EVENT_COLUMNS).values()))

    def generations(self) -> dict[str, np.ndarray]:
        """Read the cell's rows of `generations.csv`.

        Returns:
            The columns by name, with a row for each run, output and generation.

        Raises:
            InputError: If the cell recorded no statistics by generation.
        """
        require(
            GENERATIONS in self.details,
            f"{self.label} has no statistics by generation: they need history, and a method that "
            "breeds a population in generations",
        )
        return self.details[GENERATIONS].read_columns()

    def fronts(self) -> dict[str, np.ndarray]:
        """Read the cell's rows of `fronts.csv`.

        Returns:
            The columns by name, with a row for each program on a run's Pareto front.

        Raises:
            InputError: If the cell's method records no fronts.
        """
        require(FRONTS in self.details, f"{self.label} has no fronts: they need selection nsga2")
        columns = self.details[FRONTS].read_columns()
        return columns | {PROGRAM: np.array([text.decode() for text in columns[PROGRAM]], object)}

    def _read_state(self) -> _CellState:
        tables = {name: details.read_columns() for name, details in self.details.items()}
        return list(self.iter_pages()), tables

    def __reduce__(self) -> tuple:
        return _restore_cell, (self.settings, self._read_state())


class Result:
    """A finished experiment. Index it with a label to get that cell.

    Attributes:
        manifest: The contents of `experiment.json`.
        device: The names of the devices that computed the runs.
        cells: The result of each cell, in order.
    """

    def __init__(
        self, manifest: RunsManifest, journal: Journal, formatters: Sequence[GenomeFormatter] = ()
    ) -> None:
        self.manifest = manifest
        self.device = manifest["device"]
        self.cells = [
            CellResult(journal, index, settings, formatters[index] if formatters else None)
            for index, settings in enumerate(manifest["cells"])
        ]

    def __reduce__(self) -> tuple:
        """Pickle the runs with their programs as text, so that no file or user code is needed."""
        return _restore_result, (self.manifest, [cell._read_state() for cell in self.cells])

    def __getitem__(self, label: str) -> CellResult:
        return {cell.label: cell for cell in self.cells}[label]

    @property
    def only_cell(self) -> CellResult:
        """The single cell. Access raises `InputError` if there are several."""
        require(len(self.cells) == 1, f"this result has {len(self.cells)} cells: pick from .cells")
        return self.cells[0]

    @property
    def summary(self) -> dict[str, Any]:
        """The summary statistics of `only_cell`."""
        return self.only_cell.summary

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The runs of `only_cell`."""
        return self.only_cell.runs

    @property
    def best(self) -> dict[str, Any]:
        """The best run of `only_cell`."""
        return self.only_cell.best


def _convert_to_json(column: np.ndarray) -> list[Any]:
    if column.dtype.kind == "f":
        column = np.where(np.isfinite(column), column, np.array(None))
    return column.tolist()


def _restore_result(manifest: RunsManifest, states: Sequence[_CellState]) -> Result:
    return Result(manifest, _restore_journal(manifest["cells"], states))


def _restore_cell(settings: CellRecord, state: _CellState) -> CellResult:
    return CellResult(_restore_journal([settings], [state]), 0, settings, None)


def _restore_journal(cells: Sequence[CellRecord], states: Sequence[_CellState]) -> Journal:
    journal = Journal()
    for index, (pages, tables) in enumerate(states):
        for rows in pages:
            journal.add_rows(index, MERGED_PART, rows)
        for name, details in Details.from_cell(journal, index, cells[index]).items():
            details.add_rows(MERGED_PART, tables[name])
    return journal
