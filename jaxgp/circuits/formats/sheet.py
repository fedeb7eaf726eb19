"""Parses a delimited table of Booleans: finds its header and data, and normalises its cells."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxgp.base.errors import InputError
from jaxgp.circuits.formats.cubes import make_character_matrix
from jaxgp.circuits.formats.lines import DASHES, PROSE, format_title_note
from jaxgp.circuits.truth_table import Bits
from jaxgp.io.delimited_table import COMMENT, DelimitedTable, Row

BLANK, TEXT = " ", "?"
SYMBOLS = {
    **dict.fromkeys(["0", "false", "f", "no"], "0"),
    **dict.fromkeys(["1", "true", "t", "yes"], "1"),
    **dict.fromkeys(["-", "x", *DASHES], "-"),
    **dict.fromkeys(["", "|"], BLANK),
}
SEPARATORS = "\t;,| "
# Matches the suffix after the leading 0 or 1 in numbers such as 1.0, 1,00 and 1.0e+00.
NUMBER_TAIL = re.compile(r"(?<=^[01])(?:[.,]0+)?(?:e[+-]?0+)?$")
BUS = re.compile(r"(.+)\[([0-9]{1,3})(?:\.\.|:)([0-9]{1,3})\]")
EMPHASIS = re.compile(r"^(\*\*|`)(.+)\1$")


class Column(NamedTuple):
    """A column's name and the index of its header cell, which all bits of a bus share."""

    name: str
    position: int


@lru_cache(maxsize=1024)
def _parse_cell(cell: str) -> str:
    """Map `cell` to one character, ignoring Excel's leading ' and Markdown's ` and *."""
    word = cell.lower()
    return SYMBOLS.get(NUMBER_TAIL.sub("", word.strip("'`*") or word), TEXT)


def _find_filled_cells(row: Row) -> list[int]:
    return [position for position, cell in enumerate(row.cells) if _parse_cell(cell) != BLANK]


def _find_value_cells(row: Row) -> list[str]:
    return [x for x in row.cells if _parse_cell(x) in "01-" or re.fullmatch("[01xX-]+", x)]


def _is_data_row(row: Row) -> bool:
    return 2 * len(_find_value_cells(row)) > max(2, len(_find_filled_cells(row)))


class BitSheet(DelimitedTable):
    """A table whose `cells` have one row per `row_lines` entry and one character per column.

    If there is no header, the columns are named by their 1-based indices.
    """

    RULE = re.compile(r"""[\s,;|"'`~=+:_-]*""")

    def __init__(self, path: Path, text: str) -> None:
        super().__init__(path, text)
        self.first, self.separator = self._find_first_data_row()
        self.header = self._find_header()
        self.columns, self._packed = self._name_columns()
        self.row_lines: list[int] = []
        rows = []
        for row in self.iter_data_rows():
            symbols = self._parse_cells(row.cells)
            if symbols.strip() == TEXT and self._is_sentence(row):
                self.note_skipped_comment(row)
            else:
                self.row_lines.append(row.line)
                rows.append(symbols)
        self.cells = make_character_matrix(rows, len(self.columns))

    def normalise_line(self, text: str, separator: str) -> str:
        return super().normalise_line(
            text.replace("|", " | ") if separator == " " else text, separator
        )

    def iter_data_rows(self) -> Iterator[Row]:
        """Yield the data rows, with inline comments removed."""
        for row in super().iter_data_rows():
            joined = " ".join(row.cells)
            cells = row.cells
            if COMMENT.match(joined):
                continue
            if "#" in joined:
                end = next((index for index, cell in enumerate(cells) if COMMENT.match(cell)), None)
                row = Row(row.line, [cell.partition(" #")[0].rstrip() for cell in cells[:end]])
            yield row

    def reject_first_invalid_cell(self, is_invalid: Bits) -> None:
        """Raise `InputError` for the first cell that is set in the mask `is_invalid`, if any."""
        if not is_invalid.any():
            return
        index, column = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        name, position = self.columns[column]
        row = next(row for row in self.iter_data_rows() if row.line == self.row_lines[index])
        header = f"the header on line {self.header.line}" if self.header.line else "the first row"
        if not name:
            reason = f"column {position + 1} has a value, but no name in {header}"
        else:
            cell = row.get_cell(position)
            reason = f"column {name!r} {f'holds {cell[:20]!r}' if cell else 'is empty'}; "
            reason += "write 0 or 1, true or false, or x for a don't-care"
        raise InputError(f"{self.path}, line {row.line}: {reason}")

    def _split_line(self, line: int, text: str, separator: str) -> Row:
        return next(self.parse_rows([(line, text)], separator), Row(line, []))

    def _infer_separator(self, line: int, text: str) -> tuple[Row, str]:
        """Return (row, separator) for the separator that splits `text` into the most values."""
        splits = [(self._split_line(line, text, x), x) for x in SEPARATORS]
        return max(splits, key=lambda split: len(_find_value_cells(split[0])))

    def _is_sentence(self, row: Row) -> bool:
        text = " ".join(row.cells).replace("\n", " ").strip()
        is_prose = " " in text and PROSE.search(text) is not None
        return is_prose and not _is_data_row(self._infer_separator(row.line, text)[0])

    def _find_first_data_row(self) -> tuple[Row, str]:
        above = (0, "")
        for line in (line for line in self.iter_lines() if self.has_cells(line[1])):
            row, separator = self._infer_separator(*line)
            values = _find_value_cells(row)
            # A row of only x, t and f is a header, unless the previous row has the same filled
            # columns.
            may_be_names = len({x for x in values if len(x) == 1 and x.isalpha()}) == len(values)
            is_header = may_be_names and _find_filled_cells(
                self._split_line(*above, separator)
            ) != _find_filled_cells(row)
            if _is_data_row(row) and not is_header:
                return row, separator
            above = line
        raise InputError(
            f"{self.path}: no row of 0s and 1s found; write a header of names, then a row a line, "
            "with a column for each input and output"
        )

    def _find_header(self) -> Row:
        """Find the last row of names above the data, or else a comment with matching columns."""
        filled = _find_filled_cells(self.first)
        above = list(self.parse_rows(self.iter_lines(end=self.first.line), self.separator))
        matching_comments = [
            row
            for row in self.iter_leading_comments()
            if _find_filled_cells(row) in (filled, filled[1:])
            and not any(" " in cell or cell.isdigit() for cell in row.cells)
            and len(_find_filled_cells(row)) > 1
        ]
        named = [row for row in above if len(_find_filled_cells(row)) > 1]
        # Treat a mistyped data row as data, so that it is rejected and not used as the header.
        while (
            len(named) > 1
            and any(cell.isdigit() for cell in named[-1].cells)
            and len(_find_filled_cells(named[-2])) >= len(filled) - 1
        ):
            self.first = named.pop()
        titles = [row for row in above if row.line < self.first.line and row not in named[-1:]]
        self.notes += [format_title_note(row.line) for row in titles]
        numbers = [
            str(position + 1) if position in filled else "" for position in range(filled[-1] + 1)
        ]
        return [Row(0, numbers), *matching_comments, *named][-1]

    def _name_columns(self) -> tuple[list[Column], dict[int, int]]:
        """Return the columns, plus one for overflow, and the width of each single-cell bus."""
        columns: list[Column] = []
        packed: dict[int, int] = {}
        filled, named = set(_find_filled_cells(self.first)), set(_find_filled_cells(self.header))
        cell_count = 0
        for position, cell in enumerate(self.header.cells):
            if position < cell_count and position not in named:
                continue
            names = [EMPHASIS.sub(r"\2", " ".join(cell.split())) if position in named else ""]
            if bus := BUS.fullmatch(names[0]):
                first, last = int(bus[2]), int(bus[3])
                step = 1 if first < last else -1
                names = [f"{bus[1]}[{bit}]" for bit in range(first, last + step, step)]
                # Logisim's CSV gives each bit a cell, and names only the first.
                if position + 1 in named or position + 1 not in filled:
                    packed[position] = len(names)
            cell_count += 1 if position in packed else len(names)
            columns += [Column(name, position) for name in names]
        return [*columns, Column("", cell_count)], packed

    def _parse_cells(self, cells: list[str]) -> str:
        width = self.columns[-1].position
        overflow = TEXT if "".join(cells[width:]).strip("|") else BLANK
        cells = cells[:width] + [""] * (width - len(cells))
        for position, bits in reversed(self._packed.items()):
            digits = cells[position]
            cells[position : position + 1] = digits if len(digits) == bits else TEXT * bits
        return "".join(map(_parse_cell, cells)) + overflow
