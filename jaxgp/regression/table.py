"""The named columns of a data file, and their conversion to numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jaxgp.base.errors import InputError
from jaxgp.io.delimited_table import Row
from jaxgp.regression.number_formats import (
    COMMA,
    NUMBER_FORMATS,
    POINT,
    NumberFormat,
    is_missing,
    is_number,
)


@dataclass
class Table:
    """The cells of a data file.

    Attributes:
        path: The file.
        names: The name of each column, or an empty string where the header has none.
        rows: The data rows.
        header_line: The line number of the header, or 0 if there is none.
        separator: The character between cells.
        notes: Sentences for the user on how the file was read.
    """

    path: Path
    names: list[str]
    rows: list[Row]
    header_line: int
    separator: str = ","
    notes: list[str] = field(default_factory=list)

    @property
    def header_location(self) -> str:
        return f"{self.path}, line {self.header_line or self.rows[0].line}"

    def get_cells(self, column: int) -> list[str]:
        """Return the cell of each row at the index `column`."""
        return [row.get_cell(column) for row in self.rows]

    def locate_cell(self, row: Row, column: int) -> str:
        """Return the file, line and column of a cell, for an error message."""
        location = f"{self.path}, line {row.line}: column {column + 1}"
        if column < len(self.names) and self.names[column]:
            location += f" ({self.names[column]!r:.40})"
        return location

    def parse_columns(
        self, columns: Sequence[int], decimal: str | None, drop_missing: bool
    ) -> np.ndarray:
        """Convert columns to numbers.

        Args:
            columns: The indices of the columns.
            decimal: "point" or "comma", or None to infer the decimal mark.
            drop_missing: Whether missing values are allowed.

        Returns:
            A float64 array indexed `[column, row]`, with NaN for a missing value.

        Raises:
            InputError: For the first cell that is not a finite number or an allowed missing value.
        """
        number_format = NUMBER_FORMATS[decimal] if decimal else self._infer_format(columns)
        values = np.empty((len(columns), len(self.rows)))
        for index, column in enumerate(columns):
            values[index] = list(map(number_format.parse_cell, self.get_cells(column)))
        for row_index, index in np.argwhere(~np.isfinite(values.T)).tolist():
            row, column = self.rows[row_index], columns[index]
            if not (drop_missing and is_missing(row.get_cell(column))):
                cause = self._explain_invalid_cell(row.get_cell(column), column, number_format)
                raise InputError(f"{self.locate_cell(row, column)} {cause}")
        return values

    def _explain_invalid_cell(self, cell: str, column: int, number_format: NumberFormat) -> str:
        remedy = "fill it in, or give --drop-missing to omit such rows"
        if not cell:
            return f"is empty; {remedy}"
        if is_missing(cell):
            return f"holds {cell!r:.30}, a missing value; {remedy}"
        if number_format.matches(cell):
            return f"holds {cell:.30}, which overflows float64; use a larger unit"
        if is_number(cell):
            return f"holds {cell!r:.30}, but the file's decimal mark is a {number_format.name}"
        cause = f"holds {cell!r:.30}, which is not a number"
        if column == 0 and cell.startswith(("#", "%", "//")):
            return f"{cause}; to comment out a row, put a space after the comment marker"
        if not any(map(is_number, self.get_cells(column))):
            return f"{cause}; --target-column and --input-columns choose the columns to use"
        return cause

    def _infer_format(self, columns: Sequence[int]) -> NumberFormat:
        """Return the `NumberFormat` of the first unambiguous number in `columns`."""
        # Semicolons come from locales in which a point may group thousands.
        ambiguous_marks = ",." if self.separator == ";" else ","
        first_ambiguous = None
        for row in self.rows:
            for column in columns:
                cell = row.get_cell(column)
                if "," not in cell and "." not in cell:
                    continue
                is_point, is_comma = bool(POINT.matches(cell)), bool(COMMA.matches(cell))
                if is_point != is_comma:
                    return POINT if is_point else COMMA
                if is_point and not first_ambiguous and any(x in cell for x in ambiguous_marks):
                    first_ambiguous = f"{self.locate_cell(row, column)} holds {cell}"
        if first_ambiguous:
            raise InputError(
                f"{first_ambiguous}, which may have decimals or thousands; "
                "give the decimal mark as --decimal point or --decimal comma"
            )
        return POINT
