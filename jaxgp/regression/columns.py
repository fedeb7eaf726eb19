"""Decide which columns of a table are the inputs, the target and the weights."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jaxgp.base.errors import InputError, require
from jaxgp.base.suggestions import find_names
from jaxgp.io.delimited_table import COMMENT_COLUMN
from jaxgp.regression.data import MAX_VARIABLES
from jaxgp.regression.number_formats import is_missing, is_number
from jaxgp.regression.table import Table

_TARGET_NAME = re.compile(r"target|label", re.IGNORECASE)
# The names that pandas and R give to an index column.
_INDEX_NAME = re.compile(r"|unnamed: \d+(\.\d+)?|row[._ ]?names?|level_0|\.\.\.1", re.IGNORECASE)
_IDENTIFIER_NAME = re.compile(r"#|id|index|idx|label|row(?:[ _]?(?:n[or]\.?|number|id))?", re.I)
# Names of row counters that can also name an input, such as NO for nitric oxide.
_COUNTER_NAME = re.compile(r"n[or]\.?|obs|observation|case|sample|record", re.IGNORECASE)
_INTEGER = re.compile(r"(\d+)(?:[.,]0+)?")
_SUMMARY_LABEL = re.compile(r"(?:(?:grand )?totals?|sum|mean|average):?", re.IGNORECASE)


class Selection(NamedTuple):
    """The names of the selected input, target and weight columns."""

    inputs: list[str]
    target: str
    weights: str | None


def index_columns(table: Table) -> dict[str, int]:
    """Map the name of each non-empty column to its index.

    Args:
        table: The table. A column without a name is named by its position, from 1.

    Returns:
        The indices, in the order of the file.

    Raises:
        InputError: If two columns share a name, or a cell lies outside the header's columns.
    """
    width = len(table.names)
    columns = [k for k in range(width) if table.names[k] or any(table.get_cells(k))]
    named = [k for k in columns if table.names[k]]
    # Unquoted separators may spread a final comment over several cells.
    if named and _is_comment_column(table, named[-1]):
        columns = [k for k in columns if k <= named[-1]]
    else:
        _reject_extra_cells(table, [k for k in columns[1:] if named and not table.names[k]])
    names = [table.names[k] or str(k + 1) for k in columns]
    if table.header_line and not table.names[columns[0]]:
        names[0] = ""
    for name, count in Counter(names).items():
        require(count == 1, f"{table.header_location}: two columns are named {name!r}")
    return dict(zip(names, columns, strict=True))


def select_columns(
    table: Table,
    columns: dict[str, int],
    target_column: str | None,
    input_columns: Sequence[str],
    weight_column: str | None,
) -> Selection:
    """Choose the columns to use, and add a note to `table` for each that is ignored.

    Args:
        table: The table.
        columns: The result of `index_columns(table)`.
        target_column: The name of the target, or None to infer it.
        input_columns: The names of the inputs, or an empty sequence to infer them.
        weight_column: The name of the weights, or None.

    Returns:
        The names, as they are written in the file.

    Raises:
        InputError: If a name is unknown or has two roles, or the target is ambiguous.
    """
    location, names = table.header_location, list(columns)

    def resolve_names(requested: Sequence[str]) -> list[str]:
        return [names[k] for k in find_names(requested, names, f"{location}: no column is named")]

    inputs = resolve_names(input_columns)
    target = None if target_column is None else resolve_names([target_column])[0]
    weights = None if weight_column is None else resolve_names([weight_column])[0]
    require(target not in inputs, f"{location}: {target!r} cannot be both an input and the target")
    require(
        weights is None or weights not in (*inputs, target),
        f"{location}: {weights!r} cannot be both the weights and an input or the target",
    )

    unassigned = [name for name in names if name not in (*inputs, target, weights)]
    if not inputs or target is None:
        required_count = (not inputs) + (target is None)
        unassigned = _drop_comment_and_label_columns(table, columns, unassigned, required_count)
        require(
            len(unassigned) >= required_count,
            f"{location}: it needs a column of inputs and one of targets",
        )
    if target is None:
        target = _infer_target(table, unassigned)
    inputs = inputs or [name for name in unassigned if name != target]
    require(
        len(inputs) <= MAX_VARIABLES,
        f"{location}: {len(inputs):,} inputs exceed the limit of {MAX_VARIABLES}; "
        "choose some with --input-columns",
    )
    return Selection(inputs, target, weights)


def _reject_extra_cells(table: Table, unnamed: list[int]) -> None:
    """Raise `InputError` for a non-empty cell in an `unnamed` column or beyond the last column."""
    width = len(table.names)
    if table.header_line:
        cause = f"the header on line {table.header_line} has no name for it"
    else:
        cause = f"most rows have {width} columns"
    for row in table.rows:
        if not unnamed and len(row.cells) <= width:
            continue
        for column in (*unnamed, *range(width, len(row.cells))):
            if cell := row.get_cell(column):
                raise InputError(
                    f"{table.locate_cell(row, column)} holds {cell!r:.30}, but {cause}"
                )


def _drop_comment_and_label_columns(
    table: Table, columns: dict[str, int], names: list[str], required_count: int
) -> list[str]:
    """Return `names` without the columns of comments and of row labels."""
    kept = list(names)
    for name in names:
        column = columns[name]
        if _is_comment_column(table, column):
            content = "comments"
        elif len(kept) > required_count and _is_label_column(table, column):
            content = "row labels"
        elif name:
            continue
        else:
            raise InputError(
                f"{table.header_location}: column {column + 1} has no name; add one, or omit the "
                "column with --input-columns"
            )
        kept.remove(name)
        described = f"Column {column + 1} ({name!r})" if name else f"Column {column + 1}"
        table.notes.append(f"{described} holds {content}, and is ignored.")
    return kept


def _is_comment_column(table: Table, column: int) -> bool:
    if not COMMENT_COLUMN.fullmatch(table.names[column]):
        return False
    return not all(map(is_number, table.get_cells(column)))


def _is_label_column(table: Table, column: int) -> bool:
    name = table.names[column]
    patterns = (_INDEX_NAME, _IDENTIFIER_NAME, _COUNTER_NAME)
    if not table.header_line or not any(pattern.fullmatch(name) for pattern in patterns):
        return False
    cells = table.get_cells(column)
    for row, cell in zip(table.rows, cells, strict=True):
        if _SUMMARY_LABEL.fullmatch(cell):
            raise InputError(
                f"{table.locate_cell(row, column)} holds {cell!r}, which marks a summary row; "
                "delete the row, or comment it out with '# '"
            )
    if _TARGET_NAME.fullmatch(name):
        return not any(map(is_number, cells))
    if any(not is_number(cell) and not is_missing(cell) for cell in cells):
        return not _COUNTER_NAME.fullmatch(name) or not any(map(is_number, cells))
    integers = [int(match[1]) for match in map(_INTEGER.fullmatch, cells) if match]
    if len(integers) < len(cells):
        return False
    if _INDEX_NAME.fullmatch(name):
        return True
    if _IDENTIFIER_NAME.fullmatch(name):
        return len(set(integers)) == len(integers)
    return integers in (list(range(len(cells))), list(range(1, len(cells) + 1)))


def _infer_target(table: Table, names: list[str]) -> str:
    candidates = [name for name in names if _TARGET_NAME.fullmatch(name)]
    if not candidates:
        is_y_first = len(names) > 1 and names[0].lower() == "y"
        candidates = [names[0], names[-1]] if is_y_first else [names[-1]]
    if len(candidates) > 1:
        raise InputError(
            f"{table.header_location}: the target may be {candidates[0]!r} or {candidates[1]!r}; "
            "name it with --target-column"
        )
    table.notes.append("The target was inferred; --target-column names another.")
    return candidates[0]
