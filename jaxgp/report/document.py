"""The content of a report, independent of its output format: terminal, HTML or files."""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from jaxgp.report.formatting import format_value

_NUMBER = re.compile(r"[<>~ ]*[-+]?\.?\d[\d,.e+%-]*( \(.*\))?|unknown")


@dataclass(frozen=True)
class Heading:
    """A section heading.

    Attributes:
        text: The heading, as plain text.
    """

    text: str


@dataclass(frozen=True)
class Text:
    """A paragraph.

    Attributes:
        text: The paragraph, as plain text. Markup is escaped on output.
    """

    text: str


@dataclass(frozen=True)
class Code:
    """A preformatted block, such as a program or a command.

    Attributes:
        text: The content, whose line breaks are preserved.
    """

    text: str


@dataclass(frozen=True)
class Table:
    """A table, whose values are formatted with `str`, and None as a blank.

    Attributes:
        title: The caption, which may be empty.
        header: The column names.
        rows: The values of each row.
        name: If given, the table is also saved as `NAME.csv`. There, a column of
            `stats.Estimate`s becomes three columns: value, low and high.
        stored: The table to write to the CSV file, if that has more columns than are displayed.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    name: str | None = None
    stored: "Table | None" = None


@dataclass(frozen=True)
class Picture:
    """A figure that is drawn lazily, only by output formats that can display it.

    Attributes:
        name: The stem of the figure's file names.
        caption: The text below the figure.
        draw: A function without arguments that returns a Matplotlib figure.
    """

    name: str
    caption: str
    draw: Callable[[], Any]

    def __reduce__(self) -> tuple:
        """Pickle the drawn figure, because `draw` is often a closure."""
        from jaxgp.report.figures import use_report_style

        with use_report_style():
            return Picture, (self.name, self.caption, partial(deepcopy, self.draw()))


Block = Heading | Text | Code | Table | Picture


@dataclass(frozen=True)
class Document:
    """A report.

    Attributes:
        title: The top-level heading.
        blocks: The `Heading`, `Text`, `Code`, `Table` and `Picture` blocks, in order.
    """

    title: str
    blocks: Sequence[Block]


def format_rows(table: Table) -> list[list[str]]:
    """Return the rows of `table` as printable strings."""
    return [[format_value(value) for value in row] for row in table.rows]


def detect_numeric_columns(table: Table) -> list[bool]:
    """Return for each column of `table` whether all of its non-empty values are numeric."""
    rows = format_rows(table)
    return [
        all(_NUMBER.fullmatch(row[column]) for row in rows if row[column])
        for column in range(len(table.header))
    ]
