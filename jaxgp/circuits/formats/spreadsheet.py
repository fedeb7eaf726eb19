"""Classifies the columns of a spreadsheet as inputs, outputs or ignored."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxgp.base.errors import require
from jaxgp.base.suggestions import find_names
from jaxgp.circuits.formats.cubes import DASH, ONE, ZERO, Characters, Cubes, compute_coverage
from jaxgp.circuits.formats.sheet import BLANK, BitSheet
from jaxgp.circuits.truth_table import MAX_INPUTS, TruthTable, make_indexed_names, select_outputs
from jaxgp.io.delimited_table import COMMENT_COLUMN

ROW_NUMBERS = re.compile(r"#?|n[or]\.?|index|idx|row\b.*|minterm|dec(?:imal)?|unnamed: 0", re.I)
ROW_NUMBER = re.compile(r"m?[0-9][0-9.,e+]*", re.IGNORECASE)


def read_spreadsheet(
    path: Path, text: str, inputs: int | None, outputs: Sequence[str]
) -> TruthTable:
    """Parse a delimited table. If `inputs` is None, infer which columns are inputs."""
    sheet = BitSheet(path, text)
    location = sheet.header_location
    notes = sheet.notes
    ports = _find_port_columns(sheet)
    require(len(ports) > 1, f"{location}: a table needs a column of inputs and one of outputs")
    cells = sheet.cells[:, ports]
    names = [sheet.columns[port].name for port in ports]
    sheet.require_distinct_names(names)
    # Inputs and outputs split only between header cells. `gaps` are splits at an unnamed column.
    positions = [sheet.columns[port].position for port in ports]
    boundaries = [k for k in range(1, len(ports)) if positions[k - 1] != positions[k]]
    gaps = [k for k in boundaries if not sheet.columns[ports[k] - 1].name]
    require(boundaries or inputs, f"{location}: the table has only one bus; give --inputs")

    if not sheet.header.line:
        count = inputs or len(_infer_input_columns(cells, boundaries, gaps, [], location))
        count = len(ports) - 1 if any(name.lower().startswith("x") for name in outputs) else count
        names = [*make_indexed_names("x", count), *make_indexed_names("y", len(ports) - count)]
        notes.append("The file has no header, so the columns are named x0, x1, ... y0.")
    requested = find_names(outputs, names, f"{location}: no column is named")
    if inputs is None:
        input_indices = _infer_input_columns(cells, boundaries, gaps, requested, location)
    else:
        input_indices = [k for k in range(len(ports)) if k not in requested][: max(0, inputs)]
        max_inputs = len(ports) - max(1, len(requested))
        require(
            1 <= inputs <= max_inputs,
            f"{location}: --inputs must be from 1 to {max_inputs}, not {inputs}",
        )
    output_indices = sorted(set(range(len(ports))) - set(input_indices))
    selected = [
        output_indices[k]
        for k in select_outputs(
            outputs, [names[k] for k in output_indices], len(input_indices), location
        )
    ]
    if inputs is None and len(output_indices) > len(requested) and len(input_indices) not in gaps:
        notes.append(
            f"The last column, {names[-1]!r}, is the output; --outputs names others."
            if len(output_indices) == 1
            else f"The inputs are {', '.join(names[k] for k in input_indices)}, as they list every "
            "combination once; --inputs gives another number."
        )

    has_gap = len(input_indices) in gaps and not any("|" in cell for cell in sheet.header.cells)
    input_names, output_names = [names[k] for k in input_indices], [names[k] for k in selected]
    cubes = Cubes(
        path, input_names, output_names, sheet.row_lines, cells[:, input_indices + selected]
    )
    return cubes.build_on_off_table(notes, _infer_default_value(cells[:, output_indices], has_gap))


def _infer_default_value(values: Characters, has_gap: bool) -> int:
    """Return ZERO if `values` lists only on-set rows, ONE if only off-set rows, else DASH."""
    has_ones = (values == ONE).any()
    is_zero = values == ZERO
    if has_ones and (not is_zero.any() or (has_gap and not is_zero.all(axis=1).any())):
        return ZERO
    return ONE if is_zero.any() and not has_ones else DASH


def _find_port_columns(sheet: BitSheet) -> list[int]:
    """Find the input and output columns. Others must be empty, comments or row indices."""
    is_bit = (sheet.cells == ZERO) | (sheet.cells == ONE)
    is_value, is_filled = is_bit | (sheet.cells == DASH), sheet.cells != ord(BLANK)
    named = [k for k, column in enumerate(sheet.columns) if column.name]
    ignored = [
        k
        for k in named
        if COMMENT_COLUMN.fullmatch(sheet.columns[k].name)
        and not (is_value[:, k].all() and is_bit[:, k].any())
    ]
    first = min(named[0], int(is_filled.any(axis=0).argmax()))
    following = [k for k in named if k > first and k not in ignored]
    for k in {first, *named} - {*ignored}:
        may_be_port = bool(is_value[:, k].all()) and len(sheet.row_lines) > 2
        # A last column in decimal may be the table's only output.
        may_be_port |= k == named[-1] and sheet.columns[k].name.lower().startswith("dec")
        if not may_be_port and _is_index_column(sheet, k, following if k == first else []):
            ignored = sorted([k, *ignored])
    sheet.notes += [
        f"Column {sheet.columns[k].position + 1} holds comments or row numbers and is skipped."
        for k in ignored
    ]
    ports = sorted(set(named) - set(ignored))
    is_invalid = is_filled
    is_invalid[:, ports] = ~is_value[:, ports]
    is_invalid[:, ignored] = False
    # A comment in the last column may extend over several cells.
    is_invalid[:, named[-1] :] &= named[-1] not in ignored
    sheet.reject_first_invalid_cell(is_invalid)
    return ports


def _is_index_column(sheet: BitSheet, column: int, following: list[int]) -> bool:
    """Return whether `column` holds row indices, based on its name and on `following`."""
    name, position = sheet.columns[column]
    has_index_name = ROW_NUMBERS.fullmatch(name)
    if not has_index_name and not (following and sheet.columns[following[0]].position != position):
        return False
    cells = {row.get_cell(position) for row in sheet.iter_data_rows()}
    count = sum(bool(ROW_NUMBER.fullmatch(cell)) for cell in cells)
    if has_index_name:
        return count >= min(3, len(sheet.row_lines))
    return (
        count > 3
        and _count_exhaustive_columns(sheet.cells[:, following], range(1, len(following))) > 0
    )


def _infer_input_columns(
    cells: Characters, boundaries: list[int], gaps: list[int], requested: list[int], location: str
) -> list[int]:
    """Infer the input columns, given that the `requested` columns are outputs."""
    width = cells.shape[1]
    first_output = min(requested, default=width)
    # A last column of all 1s means that only the true rows are listed.
    exhaustive_count = (
        0
        if (cells[:, -1] == ONE).all()
        else _count_exhaustive_columns(cells, [k for k in boundaries if k <= first_output])
    )
    if gaps := [k for k in gaps if exhaustive_count <= k <= first_output]:
        return list(range(gaps[0] if exhaustive_count else gaps[-1]))
    if exhaustive_count or not requested:
        return list(range(exhaustive_count or boundaries[-1]))
    if exhaustive_count := _count_exhaustive_columns(
        cells[:, ::-1], range(1, width - max(requested))
    ):
        return list(range(width - exhaustive_count, width))
    others = [k for k in range(width) if k not in requested]
    if 0 < first_output < len(others) and _is_unique_prefix(cells, first_output):
        require(
            not _is_unique_prefix(cells, first_output - 1),
            f"{location}: rows are left out, so it is not clear which columns are inputs; "
            "give their number with --inputs",
        )
        return others[:first_output]
    return others


def _deduplicate_rows(cells: Characters) -> Characters:
    rows = dict.fromkeys(map(bytes, np.ascontiguousarray(cells)))
    return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), cells.shape[1])


def _is_unique_prefix(cells: Characters, count: int) -> bool:
    return len(_deduplicate_rows(cells[:, :count])) == len(_deduplicate_rows(cells))


def _count_exhaustive_columns(cells: Characters, counts: Sequence[int]) -> int:
    """Return the largest of `counts` whose leading columns list each combination once, or 0."""
    rows = _deduplicate_rows(cells)
    dashes = np.cumsum(rows[:, :MAX_INPUTS] == DASH, axis=1, dtype=np.int32)
    for count in reversed([count for count in counts if count <= MAX_INPUTS]):
        listed = np.sum(1 << dashes[:, count - 1], dtype=np.int64)
        if (
            listed == 1 << count
            and compute_coverage(rows[:, :count], np.ones((len(rows), 1), bool)).all()
        ):
            return count
    return 0
