"""Load a regression data set from a file."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from jaxgp.base.errors import InputError, require
from jaxgp.base.suggestions import find_names
from jaxgp.core.settings import reject_inactive_settings
from jaxgp.io.text_file import read_text, strip_gzip_suffix
from jaxgp.regression.arff import parse_arff
from jaxgp.regression.columns import Selection, index_columns, select_columns
from jaxgp.regression.data import MAX_ROWS, Data
from jaxgp.regression.delimited import parse_delimited
from jaxgp.regression.split import Samples, Source, split_samples
from jaxgp.regression.table import Table

MAX_BYTES = 64_000_000
# The number of non-data lines with digits allowed when `MAX_ROWS` is checked before parsing.
_MAX_OTHER_LINES = 10_000
_LINE_WITH_DIGIT = re.compile(r"[0-9][^\n]*")


def read_data(
    path: Path,
    test: Path | None = None,
    test_share: float = 0.25,
    seed: int = 0,
    target_column: str | None = None,
    input_columns: Sequence[str] = (),
    decimal: str | None = None,
    *,
    weights: str | None = None,
    skip_lines: int = 0,
    header: bool | None = None,
    drop_missing: bool = False,
) -> Data:
    """Read a delimited or ARFF file, which may be compressed with gzip.

    Args:
        path: The file.
        test: A file of test rows, which is read with the same options.
        test_share: The fraction of rows to hold out if there is no `test`.
        seed: The seed that chooses those rows.
        target_column: The name of the target, or None to infer it.
        input_columns: The names of the inputs, or an empty sequence for all other data columns.
        decimal: "point" or "comma", or None to infer the decimal mark.
        weights: The name of a column of row weights.
        skip_lines: The number of leading lines to ignore.
        header: Whether the first row names the columns, or None to infer that.
        drop_missing: Whether to drop rows with a missing value, which are otherwise an error.

    Returns:
        The data set, with notes on how it was read.

    Raises:
        InputError: If a file is unreadable, invalid, ambiguous or too large.
    """
    table = _read_table(path, skip_lines, header)
    columns = index_columns(table)
    selection = select_columns(table, columns, target_column, input_columns, weights)
    samples = _parse_samples(table, columns, selection, decimal, drop_missing)
    notes = table.notes
    if not table.header_line:
        notes.append("The file has no header, so its columns are named 1, 2, ...")
    if selection.weights is not None:
        notes.append(f"Rows are weighted by {selection.weights!r}.")

    test_samples = None
    if test is not None:
        test_table = _read_table(test, skip_lines, header)
        test_columns = _match_columns(test_table, table, list(columns), selection)
        if selection.weights is not None and selection.weights not in test_columns:
            test_table.notes.append(f"It has no {selection.weights!r}, so its weights are equal.")
            selection = selection._replace(weights=None)
        test_samples = _parse_samples(test_table, test_columns, selection, decimal, drop_missing)
        notes += [f"{test.name}: {note}" for note in test_table.notes]
    name = strip_gzip_suffix(path).stem
    source = Source(str(path), name, selection.inputs, selection.target, notes)
    return split_samples(source, samples, test_samples, test_share, seed)


def _read_table(path: Path, skip_lines: int, header: bool | None) -> Table:
    text = read_text(path, MAX_BYTES)
    too_many_rows = f"{path}: the file has more than the limit of {MAX_ROWS:,} rows; use a sample"
    max_lines = MAX_ROWS + _MAX_OTHER_LINES + skip_lines
    require(not any(islice(_LINE_WITH_DIGIT.finditer(text), max_lines, None)), too_many_rows)
    if strip_gzip_suffix(path).suffix.lower() == ".arff":
        if skip_lines or header is not None:
            reject_inactive_settings(
                {"skip_lines" if skip_lines else "header": "ARFF declares its columns"}
            )
        table = parse_arff(path, text)
    else:
        table = parse_delimited(path, text, skip_lines, header)
    require(len(table.rows) <= MAX_ROWS, too_many_rows)
    return table


def _parse_samples(
    table: Table,
    columns: dict[str, int],
    selection: Selection,
    decimal: str | None,
    drop_missing: bool,
) -> Samples:
    indices = [columns[name] for name in (*selection.inputs, selection.target)]
    if selection.weights is None:
        values = table.parse_columns(indices, decimal, drop_missing)
        return Samples(values[:-1], values[-1])
    weight_index = columns[selection.weights]
    values = table.parse_columns([*indices, weight_index], decimal, drop_missing)
    is_negative = values[-1] < 0
    if is_negative.any():
        row = table.rows[is_negative.argmax()]
        location = table.locate_cell(row, weight_index)
        raise InputError(
            f"{location} holds {row.get_cell(weight_index)}, but a weight must be >= 0"
        )
    return Samples(values[:-2], values[-2], values[-1])


def _match_columns(
    test: Table, train: Table, train_names: list[str], selection: Selection
) -> dict[str, int]:
    """Map training columns to indices in `test`: by name, or by position without a header."""
    columns = index_columns(test)
    names, indices = list(columns), list(columns.values())
    if not (test.header_line and train.header_line):
        if len(names) != len(train_names):
            # Only one of the files may have a column of row labels.
            used = (*selection.inputs, selection.target, selection.weights)
            used_names = [name for name in train_names if name in used]
            require(
                len(names) == len(used_names),
                f"{test.path} has {len(names)} columns, but {train.path} has {len(train_names)}",
            )
            train_names = used_names
        test.notes.append("Its columns are matched by position.")
        return dict(zip(train_names, indices, strict=True))
    required = [*selection.inputs, selection.target]
    if selection.weights is not None and selection.weights.casefold() in map(str.casefold, names):
        required.append(selection.weights)
    error_prefix = f"{test.header_location}: no column is named"
    return {name: indices[find_names([name], names, error_prefix)[0]] for name in required}
