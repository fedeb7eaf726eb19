"""Export of a report's tables as LaTeX, and of its panels as figures for a paper."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxgp.api.results import (
    CellSelection,
    ResultSource,
    load_cells,
    load_result,
    select_cell_indices,
)
from jaxgp.base.errors import require, require_choice, require_range
from jaxgp.core.settings import reject_inactive_settings
from jaxgp.report.columns import COLUMN_WIDTH, fit_to_column
from jaxgp.report.curves import draw_costs
from jaxgp.report.document import Document, Picture, Table
from jaxgp.report.figures import MARKERS, render_figure, use_report_style
from jaxgp.report.full_page import SECTIONS, build_result_blocks
from jaxgp.report.latex import format_tabular, get_named_tables
from jaxgp.report.panels import X_AXES, draw_column
from jaxgp.report.saving import PRINT_DPI, validate_picture_path, write_picture
from jaxgp.report.settings import build_settings_tables


def latex(
    table: str | Table,
    *sources: ResultSource | Document,
    columns: str | Sequence[str] | None = None,
    by: str | None = None,
) -> str:
    """Format a table as a booktabs `tabular`.

    Args:
        table: A `Table`, or the name of a table in the report of `sources`.
        *sources: Result directories or results, or one `Document`.
        columns: The headers of the columns to keep, as a sequence or separated by commas.
        by: The unit of cost: "evaluations", the default, or "cases".

    Returns:
        The LaTeX source.

    Raises:
        InputError: If there is no such table or column.
    """
    if not isinstance(table, Table):
        tables = get_named_tables(_build_document(sources, by))
        require_choice("the table", table, tables)
        table = tables[table]
    if isinstance(columns, str):
        columns = [name.strip() for name in columns.split(",")]
    return format_tabular(table if columns is None else _select_columns(table, columns))


def _select_columns(table: Table, names: Sequence[str]) -> Table:
    """Return `table` with only the columns in `names`, which may come from `table.stored`."""
    columns = {
        name: [row[index] for row in variant.rows]
        for variant in filter(None, [table.stored, table])
        for index, name in enumerate(variant.header)
    }
    for name in names or [""]:
        require_choice("a column", name, columns)
    rows = list(zip(*(columns[name] for name in names), strict=True))
    return replace(table, header=names, rows=rows)


def figure(
    panel: str,
    *sources: ResultSource | Document,
    by: str | None = None,
    cells: CellSelection = None,
    width: float = COLUMN_WIDTH,
    save: Path | str | None = None,
) -> Figure:
    """Draw one panel of a report as a figure for a paper.

    Args:
        panel: The name of a panel or a picture. "NAME:N" selects a picture's axes by index.
        *sources: Result directories or results, or one `Document`.
        by: The x axis: "evaluations", "generation" or "cases".
        cells: The cells to draw, by index or label. By default, all are drawn.
        width: The width in inches.
        save: A .pdf, .svg or .png file to write.

    Returns:
        The Matplotlib figure.

    Raises:
        InputError: If there is no such panel or cell, or `by` or `cells` does not apply to it.
    """
    path = None if save is None else validate_picture_path(save)
    require_range("width", width, 2.0, 20.0)
    require_choice("by", by or X_AXES[0], X_AXES)
    with use_report_style():
        drawing = _draw_panel(panel, sources, by, cells, width)
    if path:
        write_picture(path, render_figure(drawing, path.suffix.lower()[1:], PRINT_DPI))
    return drawing


def _draw_panel(
    name: str, sources: Sequence[Any], by: str | None, cells: CellSelection, width: float
) -> Figure:
    panel_names = []
    if not _is_document(sources):
        all_cells = load_cells(sources, by if name == "costs" and by == "cases" else None)
        indices = select_cell_indices([cell.label for cell in all_cells], cells)
        selected = [all_cells[index] for index in indices]
        panels = [panel for section in SECTIONS for panel in section.panels(selected)]
        panel_names = [*(panel.name for panel in panels), "costs"]
        if name == "costs":
            require(by != "generation", "costs are by evaluations or by cases")
            return draw_costs(selected, width)
        if name in panel_names:
            panel = panels[panel_names.index(name)]
            require(not by or panel.x_quantity in X_AXES, f"{name} is by {panel.x_quantity} only")
            require(
                len(selected) <= len(MARKERS),
                f"a panel can tell {len(MARKERS)} cells apart, not {len(selected):,}: pick some "
                "with cells",
            )
            return draw_column(selected, panel, by, width)
    blocks = _build_document(sources).blocks
    pictures = {block.name: block for block in blocks if isinstance(block, Picture)}
    picture_name, _, axes_index = name.partition(":")
    require_choice("the panel", picture_name, dict.fromkeys([*panel_names, *pictures]))
    given_names = [key for key, value in (("by", by), ("cells", cells)) if value is not None]
    reason = f"{picture_name} is drawn as on the page"
    reject_inactive_settings(dict.fromkeys(given_names, reason))
    drawing = pictures[picture_name].draw()
    valid_indices = [str(index) for index in range(len(drawing.axes))]
    require_choice(f"the number after {picture_name}:", axes_index or "0", valid_indices)
    return fit_to_column(drawing, int(axes_index or 0), width)


def _is_document(sources: Sequence[Any]) -> bool:
    return len(sources) == 1 and isinstance(sources[0], Document)


def _build_document(sources: Sequence[Any], by: str | None = None) -> Document:
    if _is_document(sources):
        require(by is None, "by has no effect here: a document is taken as it is")
        return sources[0]
    if len(sources) != 1:
        return Document("", build_result_blocks(load_cells(sources, by)))
    result = load_result(sources[0])
    blocks = build_result_blocks(load_cells([result], by))
    return Document("", [*blocks, *build_settings_tables(result)])
