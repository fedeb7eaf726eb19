"""Reads and validates an experiment's CSV tables, which a spreadsheet may have sorted and saved."""

import csv
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, repeat, zip_longest
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxgp.base.errors import InputError, require
from jaxgp.core.domain import get_problem_domain
from jaxgp.core.scoring import NO_SCORE
from jaxgp.storage.csv_tables import (
    CURVE_RUNS,
    REQUIRED_COLUMNS,
    RUNS_FILE,
    escape_cell,
    format_cell_names,
    format_varied_settings,
    get_detail_columns,
    get_history_filename,
    list_metric_columns,
)
from jaxgp.storage.details import FRONTS, PROGRAM
from jaxgp.storage.journal import (
    EVENT_COLUMNS,
    MAX_RUNS,
    MERGED_PART,
    RUN_COLUMNS,
    Journal,
    Rows,
    Schema,
    group_indices,
)
from jaxgp.storage.manifest import RunsManifest
from jaxgp.storage.result import CellResult, Result

_DELETE_ADVICE = "delete the file, and the experiment's command regenerates it"
_UNDO_ADVICE = "jaxgp rewrites this file, so save your version as a copy, and undo the change here"
_MAX_FIELD_SIZE = 2**31 - 1
_MAX_BATCH_ROWS = 1 << 14
_MAX_BATCH_BYTES = 1 << 24
# The number of rows from which the next batch's row size is estimated.
_SAMPLE_ROWS = 64
_BOOLEANS = {"false": 0, "true": 1, "0": 0, "1": 1}
# A spreadsheet may save fewer digits of a float.
_RELATIVE_TOLERANCE = 1e-5


class _Batch(NamedTuple):
    """Consecutive rows of the CSV file at `path`, as a sequence of strings for each column."""

    path: Path
    line_numbers: Sequence[int]
    columns: Mapping[str, Sequence[str]]

    def check_rows(self, is_valid: np.ndarray) -> None:
        location = self.format_location(is_valid.argmin())
        require(is_valid.all(), f"{location}: a value is missing or invalid; {_DELETE_ADVICE}")

    def format_location(self, row: Any) -> str:
        return f"{self.path}, line {self.line_numbers[row]}"

    def parse_integers(self, name: str, start: int, end: int) -> np.ndarray:
        texts = self.columns[name]
        try:
            values = np.fromiter(map(int, texts), np.int64, len(texts))
        except (ValueError, OverflowError):
            values = np.array(
                [int(text) if re.fullmatch(r"-?\d{1,18}", text) else start - 1 for text in texts]
            )
        self.check_rows((values >= start) & (values <= end - 1))
        return values

    def parse_floats(self, name: str) -> np.ndarray:
        values = []
        for row, text in enumerate(self.columns[name]):
            try:
                values.append(float(text))
            except ValueError:
                self.check_rows(np.arange(len(self.line_numbers)) != row)
        return np.array(values)

    def parse_booleans(self, name: str) -> np.ndarray:
        texts = map(str.lower, self.columns[name])
        values = np.fromiter(map(_BOOLEANS.get, texts, repeat(-1)), int)
        self.check_rows(values >= 0)
        return values

    def parse_table(self, schema: Schema, names: Sequence[str]) -> np.ndarray:
        def parse_column(name: str) -> np.ndarray:
            if name in schema.float_names:
                return self.parse_floats(name)
            if name == "solved":
                return self.parse_booleans(name)
            is_signed = name not in RUN_COLUMNS or (name == "errors" and "solved" in schema.names)
            start = -(2**62) if is_signed else 0
            return self.parse_integers(name, start, MAX_RUNS if name == "run" else 2**63)

        return schema.pack_columns({name: parse_column(name) for name in names}, names)

    def parse_programs(self, name: str, cell: CellResult) -> list[bytes]:
        texts = self.columns[name]
        # A user's space may produce any string.
        if "digest" not in cell.settings["problem"]:
            self.check_rows(np.fromiter(map(bool, texts), bool))
            self.check_rows(_count_occurrences(texts, "(") == _count_occurrences(texts, ")"))
        return list(map(str.encode, map(str.removeprefix, texts, repeat("'"))))

    def split_by_cell(self, cell_count: int) -> Iterator[tuple[int, "_Batch"]]:
        for index, rows in group_indices(self.parse_integers("cell", 0, cell_count)).items():
            if len(rows) == len(self.line_numbers):
                yield index, self
            else:
                columns = {name: [x[row] for row in rows] for name, x in self.columns.items()}
                yield index, _Batch(self.path, [self.line_numbers[row] for row in rows], columns)


def read_tables(directory: Path, manifest: RunsManifest, reject_edits: bool = False) -> Result:
    """Read the runs in a directory's CSV tables into a temporary journal.

    Args:
        directory: The experiment's directory.
        manifest: Its manifest.
        reject_edits: Whether to reject edits that rewriting the tables would discard.

    Raises:
        InputError: If a table is invalid or truncated, or has a rejected edit.
    """
    journal = Journal()
    result = Result(manifest, journal)
    _read_runs(directory / RUNS_FILE, result, journal, reject_edits)

    def read_cell_batches(filename: str, header: Sequence[str]) -> Iterator[tuple[int, _Batch]]:
        if (path := directory / filename).exists():
            for batch in _read_batches(path, ("cell", *header), () if reject_edits else None):
                yield from batch.split_by_cell(len(result.cells))

    for index, batch in read_cell_batches(get_history_filename(manifest), EVENT_COLUMNS):
        events = batch.parse_table(result.cells[index].schema, EVENT_COLUMNS)
        journal.add_rows(index, MERGED_PART, Rows.from_arrays(events=events))
    for name, header in get_detail_columns(manifest).items():
        for index, batch in read_cell_batches(f"{name}.csv", header):
            _add_details(batch, result.cells[index], name)
    return result


def _read_runs(path: Path, result: Result, journal: Journal, reject_edits: bool) -> None:
    cells = result.cells
    varied_settings = format_varied_settings(result)
    metrics = map(escape_cell, list_metric_columns(cells))
    optional = [*format_cell_names(cells[0]), *metrics, *varied_settings[0]]
    required = [*REQUIRED_COLUMNS, *(name for cell in cells for name in cell.schema.names)]
    for batch in _read_batches(path, required, optional if reject_edits else None):
        for index, cell_batch in batch.split_by_cell(len(cells)):
            rows = _parse_runs(cell_batch, cells[index])
            if reject_edits:
                _reject_edited_values(cell_batch, cells[index], rows, varied_settings[index])
            journal.add_rows(index, MERGED_PART, rows)
    if not journal.is_empty():
        _reject_truncated_file(batch, result)
    for index, cell in enumerate(cells):
        duplicates = np.flatnonzero(np.bincount(journal.list_stored_runs(index, MERGED_PART)) > 1)
        if len(duplicates):
            raise InputError(
                f"{path}: run {duplicates[0]} of {cell.label!r} has two rows; delete one"
            )


def _add_details(batch: _Batch, cell: CellResult, name: str) -> None:
    batch.check_rows(np.full(len(batch.line_numbers), name in cell.details))
    columns: dict[str, Any] = {}
    for column, dtype in cell.details[name].column_dtypes.items():
        if dtype == "float":
            columns[column] = batch.parse_floats(column)
        else:
            columns[column] = batch.parse_integers(column, -(2**62), 2**63)
    batch.check_rows(columns["run"] >= 0)
    if name == FRONTS:
        columns[PROGRAM] = batch.parse_programs(PROGRAM, cell)
    cell.details[name].add_rows(MERGED_PART, columns)


def _parse_runs(batch: _Batch, cell: CellResult) -> Rows:
    best = batch.parse_programs("best", cell)
    rows = Rows.from_arrays(batch.parse_table(cell.schema, cell.schema.names), (), best)
    batch.check_rows(batch.parse_booleans("solved") == cell.compute_columns(rows)["solved"])
    return rows


def mark_missing_histories(
    directory: Path, manifest: RunsManifest, cell: CellResult, rows: Rows
) -> np.ndarray:
    """Return a mask of the `rows` that lack a required history. Raise if one is truncated."""
    columns = cell.schema.unpack_columns(rows.numbers)
    is_last = np.diff(rows.events[:, 0], append=-1) != 0
    last_events = cell.schema.unpack_columns(rows.events[is_last], EVENT_COLUMNS)
    has_history = np.isin(rows.runs, last_events["run"])
    has_float_errors = "errors" in cell.schema.float_names
    # Minimisation may shrink a solution after its last improvement.
    is_mismatch = last_events["size"] < columns["size"][has_history]
    if "errors" not in cell.settings.get("columns", ()):
        tolerance = _RELATIVE_TOLERANCE if has_float_errors else 0
        final_errors = columns["errors"][has_history]
        is_mismatch |= ~np.isclose(last_events["errors"], final_errors, tolerance, 0)
    if is_mismatch.any():
        raise InputError(
            f"{directory / get_history_filename(manifest)}: the rows of run "
            f"{last_events['run'][is_mismatch][0]} of {cell.label!r} do not end at its errors and "
            f"size in {RUNS_FILE}; undo the change, or {_DELETE_ADVICE}"
        )
    is_scored = (columns["evaluations"] > 0) & (has_float_errors | (columns["errors"] < NO_SCORE))
    return ~has_history & is_scored & (manifest["history"] | (rows.runs < CURVE_RUNS))


def _read_batches(
    path: Path, required: Sequence[str], optional: Sequence[str] | None
) -> Iterator[_Batch]:
    """Yield the rows of `path` in batches. Unless `optional` is None, reject unlisted columns."""
    csv.field_size_limit(_MAX_FIELD_SIZE)
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.reader(file)
        header = next(reader, [])
        for name in required:
            message = f"{path}, line 1: the column {name} is missing; {_DELETE_ADVICE}"
            require(name in header, message)
        names = {header.index(x): x for x in (*required, *(optional or ())) if x in header}
        numbered_rows = zip(reader, map(attrgetter("line_num"), repeat(reader)), strict=False)
        batch_size = _SAMPLE_ROWS
        while pairs := list(islice(numbered_rows, batch_size)):
            pairs = [pair for pair in pairs if any(pair[0])]
            if not pairs:
                continue
            rows, line_numbers = zip(*pairs, strict=True)
            columns = list(zip_longest(header, *rows, fillvalue=""))
            for index, column in enumerate(columns):
                require(
                    optional is None or index in names or not any(column),
                    f"{path}: the column {column[0] or index + 1!r} has been added; {_UNDO_ADVICE}",
                )
            yield _Batch(path, line_numbers, {x: columns[index][1:] for index, x in names.items()})
            row_bytes = max(len("".join(row)) for row in rows[:_SAMPLE_ROWS])
            batch_size = min(_MAX_BATCH_ROWS, 1 + _MAX_BATCH_BYTES // row_bytes)


def _count_occurrences(texts: Sequence[str], substring: str) -> np.ndarray:
    return np.fromiter(map(str.count, texts, repeat(substring)), int, len(texts))


def _reject_truncated_file(last_batch: _Batch, result: Result) -> None:
    with open(last_batch.path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        if file.read() in b"\r\n":
            return
    # Some spreadsheets omit the final newline, so the last program is checked instead.
    cell, size, text = (last_batch.columns[name][-1] for name in ("cell", "size", "best"))
    problem = result.cells[int(cell)].settings["problem"]
    require(
        get_problem_domain(problem).is_complete_text(problem, text, int(size)),
        f"{last_batch.format_location(-1)}: the file is truncated; {_DELETE_ADVICE}",
    )


def _reject_edited_values(
    batch: _Batch, cell: CellResult, rows: Rows, varied_settings: dict[str, str]
) -> None:
    """Raise `InputError` if a derived column of `batch` differs from its recomputed values."""
    metrics = {escape_cell(name): column for name, column in cell.compute_columns(rows).items()}
    for name, texts in batch.columns.items():
        if name in (*REQUIRED_COLUMNS, *cell.schema.names):
            continue
        if name in varied_settings:
            setting = _normalise_value(varied_settings[name])
            is_edited = np.isin(texts, [x for x in set(texts) if _normalise_value(x) != setting])
        elif name in metrics:
            is_edited = np.array(texts, object) != metrics[name].astype(str)
        else:
            is_edited = np.array(texts, object) != format_cell_names(cell).get(name, "")
        if is_edited.any():
            location = batch.format_location(is_edited.argmax())
            raise InputError(f"{location}: the {name} has been changed; {_UNDO_ADVICE}")


def _normalise_value(text: str) -> str:
    """Return a canonical form of `text`, so that 1.00E-05 equals 1e-05 and TRUE equals True."""
    try:
        return f"{float(text):.3g}"
    except ValueError:
        return text.lower()
