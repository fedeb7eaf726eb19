"""Rendering of a document as plain text for a terminal or a pipe, or as Markdown."""

import re
import sys

from rich import box
from rich import table as rich_table
from rich import text as rich_text
from rich.cells import cell_len
from rich.console import Console

from jaxgp.report.document import (
    Block,
    Code,
    Document,
    Heading,
    Picture,
    Table,
    Text,
    detect_numeric_columns,
    format_rows,
)
from jaxgp.report.formatting import escape_unprintable, format_value

_COLUMN_GAP = 3
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$&<]|(?<!\w)_|_(?!\w)|^[#>+=-]", re.MULTILINE)


def show(document: Document) -> None:
    """Print a document to standard output, without its pictures.

    Lines are wrapped only if the output is a terminal.

    Args:
        document: The document to print.
    """
    console = Console(file=sys.stdout, highlight=False)
    is_terminal = console.is_terminal

    def print_text(text: str, style: str = "", wrap: bool = is_terminal) -> None:
        console.print(_make_literal_text(text, console, style), soft_wrap=not wrap)

    print_text(document.title, "bold")
    for block in document.blocks:
        if not isinstance(block, Picture):
            console.print()
        match block:
            case Heading(text):
                print_text(text, "bold underline")
            case Text(text):
                print_text(text)
            case Code(text):
                print_text(text, wrap=False)
            case Table():
                if block.title:
                    print_text(block.title, "bold")
                _print_table(block, console)


def _make_literal_text(text: str, console: Console, style: str = "") -> rich_text.Text:
    encodable = escape_unprintable(text).encode(console.encoding, "backslashreplace")
    return rich_text.Text(encodable.decode(console.encoding), style)


def _print_table(table: Table, console: Console) -> None:
    rows = [
        [_make_literal_text(format_value(x), console) for x in row]
        for row in [table.header, *table.rows]
    ]
    columns = [[cell.plain for cell in column] for column in zip(*rows, strict=True)]
    gaps = _COLUMN_GAP * (len(columns) - 1)
    widths = _compute_column_widths(
        columns, console.width - gaps if console.is_terminal else sys.maxsize
    )
    grid = rich_table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, width, numeric in zip(rows[0], widths, detect_numeric_columns(table), strict=True):
        grid.add_column(name, width=width, justify="right" if numeric else "left", overflow="fold")
    for row in rows[1:]:
        grid.add_row(*row)
    # A table that cannot fit overflows the terminal, because a truncated number would mislead.
    Console(file=console.file, width=sum(widths) + gaps + 2).print(grid)


def _compute_column_widths(columns: list[list[str]], available_width: int) -> list[int]:
    """Shrink the widths of `columns` towards `available_width`, without splitting words."""

    def measure_max_width(column: list[str], separator: str | None) -> int:
        return max([1, *(cell_len(piece) for cell in column for piece in cell.split(separator))])

    widths = [measure_max_width(column, "\n") for column in columns]
    # Headers wrap first, which keeps each row on one line for as long as possible.
    for body_separator in ("\n", None):
        min_widths = [
            max(measure_max_width(c[:1], None), measure_max_width(c[1:], body_separator))
            for c in columns
        ]
        while sum(widths) > available_width and widths != min_widths:
            widths[max(range(len(widths)), key=lambda k: widths[k] - min_widths[k])] -= 1
    return widths


def markdown(document: Document) -> str:
    """Format a document as Markdown.

    Args:
        document: The document to format.

    Returns:
        The Markdown source. Its pictures link to the files that `saving.save` writes.
    """
    blocks = [
        f"# {_escape_markdown(document.title)}",
        *map(_format_markdown_block, document.blocks),
    ]
    return "\n\n".join(blocks) + "\n"


def _format_markdown_block(block: Block) -> str:
    match block:
        case Heading(text):
            return f"## {_escape_markdown(text)}"
        case Text(text):
            return _escape_markdown(text)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}\n{escape_unprintable(text)}\n{fence}"
        case Picture(name, caption):
            return f"![{_escape_markdown(name)}](figures/{name}.svg)\n\n{_escape_markdown(caption)}"
        case Table():
            rows = [[format_value(name) for name in block.header], *format_rows(block)]
            # A table cell has only inline syntax; the leading space leaves "> 100" unescaped.
            cells = [
                [_escape_markdown(" " + " ".join(x.split("\n"))) + " " for x in row] for row in rows
            ]
            cells.insert(
                1, ["--:" if numeric else "---" for numeric in detect_numeric_columns(block)]
            )
            title = f"**{_escape_markdown(block.title)}**\n\n" if block.title else ""
            return title + "\n".join(f"|{'|'.join(row)}|" for row in cells)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_unprintable(text))
