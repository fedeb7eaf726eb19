"""Writes an experiment's CSV tables: the runs, the histories and the details."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxgp.storage.details import FRONTS, PROGRAM
from jaxgp.storage.directory import open_atomic
from jaxgp.storage.journal import EVENT_COLUMNS, RUN_COLUMNS, Rows
from jaxgp.storage.manifest import RunsManifest
from jaxgp.storage.result import CellResult, Result

RUNS_FILE = "runs.csv"
# Without `history`, this many runs of each cell store their improvements, for a report's curves.
CURVE_RUNS = 100
REQUIRED_COLUMNS = ("cell", *RUN_COLUMNS, "solved", "best")
# Matches strings that a spreadsheet would evaluate as a formula, and those that look escaped.
_NEEDS_APOSTROPHE = re.compile(r"(?![-+][\d.]+(e[-+]?\d+)?\Z)('|\s*[-+=@])")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_cell(text: str) -> str:
    """Escape non-printable characters in `text`, and prefix an apostrophe if it is a formula."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    return "'" + text if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write `header` and `rows` to the CSV file at `path` atomically."""
    with open_atomic(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def get_history_filename(manifest: RunsManifest) -> str:
    """Return "history.csv" if `manifest["history"]` is true, and otherwise "curves.csv"."""
    return "history.csv" if manifest["history"] else "curves.csv"


def get_detail_columns(manifest: RunsManifest) -> dict[str, list[str]]:
    """Map each detail table in `manifest` to the names of its columns after `cell`."""
    tables: dict[str, dict] = {}
    for cell in manifest["cells"]:
        for name, dtypes in cell.get("details", {}).items():
            tables.setdefault(name, {}).update(dtypes)
    return {name: [*x, PROGRAM] if name == FRONTS else list(x) for name, x in tables.items()}


def list_table_filenames(manifest: RunsManifest) -> list[str]:
    """List the names of the runs, history and detail CSV files that `manifest` declares."""
    detail_filenames = (f"{name}.csv" for name in get_detail_columns(manifest))
    return [RUNS_FILE, get_history_filename(manifest), *detail_filenames]


def format_cell_names(cell: CellResult) -> dict[str, str]:
    """Format the cell's values in the columns `label`, `problem` and `method` of `runs.csv`."""
    return {
        "label": escape_cell(cell.label),
        "problem": escape_cell(cell.settings["problem"]["name"]),
        "method": escape_cell(cell.settings["method"]["name"]),
    }


def list_metric_columns(cells: Sequence[CellResult]) -> list[str]:
    """List the numeric columns of `runs.csv` that any of `cells` has."""
    names = (name for cell in cells for name in cell.compute_columns(Rows.from_arrays()))
    return [name for name in dict.fromkeys(names) if name != "best"]


def get_setting_column(name: str, metric_columns: Collection[str]) -> str:
    """Return the column name for the setting `name`, plus "_setting" if that name is taken."""
    return f"{name}_setting" if name in (*REQUIRED_COLUMNS, "label", *metric_columns) else name


def format_varied_settings(result: Result) -> list[dict[str, str]]:
    """Format each cell's values of the settings that a sweep varies, by column name."""
    settings = [cell.settings.get("study", {}).get("varied", {}) for cell in result.cells]
    metric_columns = list_metric_columns(result.cells)
    columns = {
        name: escape_cell(get_setting_column(name, metric_columns))
        for values in settings
        for name in values
    }
    return [
        {column: _format_setting(values.get(name, "")) for name, column in columns.items()}
        for values in settings
    ]


def _format_setting(value: Any) -> str:
    return str(value) if isinstance(value, int | float) else escape_cell(str(value))


def write_tables(directory: Path, result: Result) -> None:
    """Write the CSV tables of `result` to `directory`, with `runs.csv` last to mark completion."""
    for name, header in get_detail_columns(result.manifest).items():
        with open_atomic(directory / f"{name}.csv", "wb") as file:
            file.write(_format_line(["cell", *header]))
            for index, cell in enumerate(result.cells):
                if name in cell.details:
                    for page in cell.details[name].iter_pages():
                        file.write(_format_detail_page(index, header, page))
    with open_atomic(directory / get_history_filename(result.manifest), "wb") as file:
        _write_histories(file, result)
    with open_atomic(directory / RUNS_FILE, "wb") as file:
        _write_runs(file, result)


def _write_histories(file: IO[bytes], result: Result) -> None:
    file.write(_format_line(["cell", *EVENT_COLUMNS]))
    for index, cell in enumerate(result.cells):
        specifiers = ["%a" if name in cell.schema.float_names else "%d" for name in EVENT_COLUMNS]
        template = _format_line([index, *specifiers])
        for events in cell.iter_events():
            file.write((template * len(events)) % tuple(events.reshape(-1).tolist()))


def _write_runs(file: IO[bytes], result: Result) -> None:
    metrics = list_metric_columns(result.cells)
    varied_settings = format_varied_settings(result)
    header = [*format_cell_names(result.cells[0]), *map(escape_cell, metrics), *varied_settings[0]]
    file.write(_format_line(["cell", *header, "best"]))
    for index, cell in enumerate(result.cells):
        prefix = [index, *(name.replace("%", "%%") for name in format_cell_names(cell).values())]
        suffix = [*(text.replace("%", "%%") for text in varied_settings[index].values()), "%b"]
        for rows in cell.iter_pages():
            columns = cell.compute_columns(rows)
            columns = {name: columns[name] for name in metrics if name in columns}
            specifiers = {
                name: "%d" if x.dtype.kind == "i" else "%a" for name, x in columns.items()
            }
            template = _format_line([*prefix, *(specifiers.get(x, "") for x in metrics), *suffix])
            values = [column.tolist() for column in columns.values()]
            values.append(_quote_programs(rows.best.tolist()))
            file.write(b"".join(map(template.__mod__, zip(*values, strict=True))))


def _format_detail_page(
    cell_index: int, header: Sequence[str], page: Mapping[str, np.ndarray]
) -> bytes:
    row_count = len(page["run"])
    fields = [np.full(row_count, b"%d" % cell_index)]
    for name in header:
        if name != PROGRAM:
            # Format each distinct value once: formatting every field is as slow as the search.
            values, indices = np.unique(page.get(name, np.zeros(row_count)), return_inverse=True)
            texts = [b",%a" % value if name in page else b"," for value in values.tolist()]
            fields.append(np.array(texts)[indices])
    fields.append(np.full(row_count, b"\n"))
    padded_lines = np.hstack([field.view(np.uint8).reshape(row_count, -1) for field in fields])
    lines = padded_lines[padded_lines != 0].tobytes()
    if PROGRAM not in header:
        return lines
    rows = zip(lines.splitlines(), _quote_programs(page[PROGRAM].tolist()), strict=True)
    return b"".join(map(b"%b,%b\n".__mod__, rows))


def _format_line(fields: Sequence[Any]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(fields)
    return buffer.getvalue().encode()


def _quote_programs(texts: list[bytes]) -> list[bytes]:
    """Convert `texts` to CSV fields. Only a user's space can require quotes or an apostrophe."""
    first_bytes = np.array(texts, "S1")
    for index in np.flatnonzero(np.isin(first_bytes, list(map(str.encode, "=+-@' \t")))):
        if _NEEDS_APOSTROPHE.match(texts[index].decode()):
            texts[index] = b"'" + texts[index]
    all_bytes = b"".join(texts)
    if any(byte in all_bytes for byte in b',"\r\n'):
        return [_format_line(["", text.decode()])[1:-1] for text in texts]
    return texts
