"""Parses delimited tables, such as CSV files from editors, spreadsheets and scripts."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple

from jaxgp.base.errors import InputError, require

# Spreadsheet error values, such as #N/A, #REF! and a cell of ####, are not comments.
COMMENT = re.compile(r'[ "]*(?!#N/A|#[A-Z/0]+[!?]|##+"?[,;|\t].*\w)(?:#|//|%)+ *')
COMMENT_COLUMN = re.compile(r"(?:note|remark|comment|description)s?", re.IGNORECASE)

type Line = tuple[int, str]


class Row(NamedTuple):
    """The stripped `cells` of a row, without trailing empty ones, and its first `line` number."""

    line: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class DelimitedTable:
    """A file's lines as rows of cells, with `notes` that tell the user how it was parsed.

    Distinguishing values from names and titles depends on the domain, so a subclass sets the
    `separator`, the `first` data row and the `header`, whose line number is 0 if it is absent.
    """

    # Matches a line without data: an empty line, or a horizontal rule such as |---|:-:|.
    RULE: ClassVar[re.Pattern[str]]
    separator: str
    first: Row
    header: Row

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text.split("\n")
        self.notes: list[str] = []

    @property
    def header_location(self) -> str:
        return f"{self.path}, line {self.header.line or self.first.line}"

    def has_cells(self, text: str) -> bool:
        return not (self.RULE.fullmatch(text) or COMMENT.match(text))

    def normalise_line(self, text: str, separator: str) -> str:
        """Collapse the whitespace in `text` if `separator` is a space."""
        return " ".join(text.split()) if separator == " " else text

    def iter_lines(self, start: int = 1, end: int | None = None) -> Iterator[Line]:
        """Return the numbered lines from `start` to `end`, exclusive."""
        return enumerate(self.text[start - 1 : end and end - 1], start)

    def parse_rows(self, lines: Iterable[Line], separator: str) -> Iterator[Row]:
        """Parse `lines` into rows, skipping rules and comments. Quoted cells may span lines."""
        first_line = 0

        def iter_line_texts() -> Iterator[str]:
            nonlocal first_line
            for line_number, text in lines:
                if first_line or self.has_cells(text):
                    first_line = first_line or line_number
                    yield self.normalise_line(text, separator) + "\n"

        try:
            for cells in csv.reader(iter_line_texts(), delimiter=separator, skipinitialspace=True):
                row = Row(first_line, [cell.strip() for cell in cells])
                first_line = 0
                while row.cells and not row.cells[-1]:
                    row.cells.pop()
                if row.cells:
                    yield row
        except csv.Error as error:
            raise InputError(f"{self.path}, line {first_line}: {error}") from error

    def iter_leading_comments(self) -> Iterator[Row]:
        """Parse the comments before `self.first` as rows, since NumPy writes a header comment."""
        comments = (
            (n, text) for n, text in self.iter_lines(end=self.first.line) if COMMENT.match(text)
        )
        uncommented = ((n, COMMENT.sub("", text, 1).replace('"', "")) for n, text in comments)
        return self.parse_rows(uncommented, self.separator)

    def iter_data_rows(self) -> Iterator[Row]:
        """Return the data rows, skipping the repeated headers of concatenated files."""
        rows = self.parse_rows(self.iter_lines(self.first.line), self.separator)
        return (row for row in rows if row.cells != self.header.cells)

    def note_skipped_comment(self, row: Row) -> None:
        self.notes.append(f"Line {row.line} is taken for a remark and skipped.")

    def require_distinct_names(self, names: Iterable[str]) -> None:
        for name, count in Counter(names).items():
            require(count == 1, f"{self.header_location}: two columns are named {name!r}")
