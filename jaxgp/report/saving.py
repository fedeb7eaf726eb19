"""Saving a document as a self-contained HTML page, CSV and LaTeX tables, and figure files."""

import base64
import os
from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import jinja2

from jaxgp.base.errors import InputError, require
from jaxgp.io.output_files import check_output
from jaxgp.report.columns import fit_to_column
from jaxgp.report.document import Document, Picture, Table, detect_numeric_columns
from jaxgp.report.figures import render_figure, use_report_style
from jaxgp.report.formatting import format_value
from jaxgp.report.latex import format_tabular, get_named_tables
from jaxgp.stats.estimate import Estimate, replace_nonfinite
from jaxgp.storage.csv_tables import escape_cell, write_csv
from jaxgp.storage.directory import open_atomic

PAGE_FILE = "report.html"
FIGURES_DIRECTORY = "figures"
TABLES_DIRECTORY = "tables"
PRINT_DPI = 400


def save(document: Document, directory: Path | str, columns: bool = True) -> Path:
    """Write `report.html`, `NAME.csv` for each named table, `tables/NAME.tex`, and `figures/`.

    Args:
        document: The document to save.
        directory: The output directory, which is created if it does not exist.
        columns: Whether to also save each panel of each chart at the width of a paper's column.

    Returns:
        The path of `report.html`.

    Raises:
        OSError: If a file cannot be written.
    """
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in get_named_tables(document).items():
        if table.name:
            write_csv(directory / f"{table.name}.csv", *_build_csv_table(table.stored or table))
        _write_bytes(directory / TABLES_DIRECTORY / f"{name}.tex", format_tabular(table).encode())
    images = {
        block.name: base64.b64encode(
            _write_figure_files(block, directory / FIGURES_DIRECTORY, columns)
        ).decode()
        for block in document.blocks
        if isinstance(block, Picture)
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxgp.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "format_value": format_value,
        "detect_numeric_columns": detect_numeric_columns,
        "get_type_name": lambda block: type(block).__name__,
    }
    page = templates.get_template("page.html").render(document=document, images=images)
    with open_atomic(directory / PAGE_FILE) as file:
        file.write(page)
    return directory / PAGE_FILE


def _write_figure_files(picture: Picture, directory: Path, columns: bool) -> bytes:
    """Render `picture` to `NAME.svg` and `NAME.pdf` in `directory`, and return the SVG bytes.

    If `columns` is true, also write each panel at column width to `NAME-column-INDEX.pdf`.
    """
    with use_report_style():
        figure = picture.draw()
        svg = render_figure(figure, "svg")
        _write_bytes(directory / f"{picture.name}.svg", svg)
        # Layout takes half of the rendering time, so the PDF reuses the SVG's.
        figure.set_layout_engine(None)
        _write_bytes(directory / f"{picture.name}.pdf", render_figure(figure, "pdf"))
        for panel in (k for k, axes in enumerate(figure.axes) if columns and axes.axison):
            column_pdf = render_figure(fit_to_column(picture.draw(), panel), "pdf", PRINT_DPI)
            _write_bytes(directory / f"{picture.name}-column-{panel}.pdf", column_pdf)
    return svg


def _write_bytes(path: Path, data: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with open_atomic(path, "wb") as file:
        file.write(data)


def validate_picture_path(path: Path | str, formats: Sequence[str] = ("pdf", "svg", "png")) -> Path:
    """Return `path` with `~` expanded, after checking that it is a valid output file path.

    Raise `InputError` if its extension is not in `formats`, it is a directory, or its parent
    directory does not exist.
    """
    path = Path(os.path.expanduser(path))
    check_output(path)
    suffixes = f".{', .'.join(formats[:-1])} or .{formats[-1]}"
    require(path.suffix.lower()[1:] in formats, f"{path}: end the name with {suffixes}")
    require(not os.path.isdir(path), f"{path}: this is a directory; name a file")
    require(os.path.isdir(path.parent), f"{path}: there is no directory {path.parent}")
    return path


def write_picture(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically, raising `InputError` on failure."""
    try:
        _write_bytes(path, data)
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror})") from error


def _build_csv_table(table: Table) -> tuple[list[str], list[list[Any]]]:
    """Return the CSV header and rows of `table`, expanding each `Estimate` to 3 columns."""
    header = []
    rows: list[list[Any]] = [[] for _ in table.rows]
    for column, name in enumerate(table.header):
        values = [row[column] for row in table.rows]
        has_estimate = any(isinstance(value, Estimate) for value in values)
        suffixes = ("", " low", " high") if has_estimate else ("",)
        header += [escape_cell(f"{name}{suffix}") for suffix in suffixes]
        for row, value in zip(rows, values, strict=True):
            fields = value if isinstance(value, Estimate) else (value, None, None)
            row.extend(map(_convert_csv_value, fields[: len(suffixes)]))
    return header, rows


def _convert_csv_value(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return replace_nonfinite(float(value))
    return escape_cell(str(value))
