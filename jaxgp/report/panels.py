"""Panels: charts of one measure, with a line and a confidence band for each cell."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxgp.base.errors import require
from jaxgp.core.domain import get_cases_per_evaluation
from jaxgp.report.columns import lay_out_chart
from jaxgp.report.figures import COLOURS, DASHES, MARKERS, limit_log_ticks, new_figure
from jaxgp.report.formatting import truncate_middle
from jaxgp.report.summaries import format_units, get_legend_labels, has_float_errors
from jaxgp.report.tick_labels import format_tick
from jaxgp.storage.result import CellResult

X_AXES = ("evaluations", "generation", "cases")
_PANELS_PER_ROW = 3
_PAGE_WIDTH = 10.0
_MARKERS_PER_LINE = 4


class Line(NamedTuple):
    """A data series with a confidence band from `low` to `high`; a step function if `steps`."""

    x: np.ndarray
    value: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    steps: bool = False


class Panel(NamedTuple):
    """The specification of one chart.

    Attributes:
        name: The name that selects the panel in `jaxgp.figure`.
        title: The chart's title.
        compute_line: Returns a cell's series, or None if the cell does not store the data.
        x_quantity: What the x axis shows. "evaluations" and "generation" can be converted to any
            of `X_AXES`; any other string is only a label.
        is_fraction: Whether the values are fractions, which are displayed as percentages.
    """

    name: str
    title: str
    compute_line: Callable[[CellResult], Line | None]
    x_quantity: str = "evaluations"
    is_fraction: bool = False


class Section(NamedTuple):
    """A report section that has one figure, `NAME-N`, for each group of comparable cells."""

    name: str
    heading: str
    caption: Callable[[Sequence[CellResult]], str]
    panels: Callable[[Sequence[CellResult]], Sequence[Panel]]


def draw_panels(
    cells: Sequence[CellResult], panels: Sequence[Panel], by: str | None = None
) -> Figure:
    """Plot `panels` for `cells`, 3 per row, with one legend. `by` selects one of `X_AXES`."""
    row_count = math.ceil(len(panels) / _PANELS_PER_ROW)
    column_count = min(len(panels), _PANELS_PER_ROW)
    size = (_PAGE_WIDTH * max(column_count, 2) / _PANELS_PER_ROW, 3.0 * row_count)
    figure, grid = new_figure(row_count, column_count, size, squeeze=False)
    figure.set_layout_engine("constrained", hspace=0.07)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    handles = _plot_panels(figure.axes, cells, panels, by)
    for axes, panel in zip(figure.axes, panels, strict=True):
        axes.set_title(panel.title, y=1)
    problem, *others = {cell.settings["problem"]["name"] for cell in cells}
    title = "" if others else f"On {truncate_middle(problem, 40)}"
    return lay_out_chart(figure, handles, width=None, title=title)


def draw_column(cells: Sequence[CellResult], panel: Panel, by: str | None, width: float) -> Figure:
    """Plot `panel` for `cells` in a figure `width` inches wide. `by` selects one of `X_AXES`."""
    figure, axes = new_figure()
    handles = _plot_panels([axes], cells, [panel], by)
    require(axes.lines, f"these cells have nothing stored for the panel {panel.name}")
    axes.set_ylabel(panel.title)
    return lay_out_chart(figure, handles, width)


def _plot_panels(
    grid: Sequence[Axes], cells: Sequence[CellResult], panels: Sequence[Panel], by: str | None
) -> list[Line2D]:
    """Plot each of `panels` on the matching axes in `grid`, and return the legend handles."""
    styles = [_get_line_style(index, len(cells)) for index in range(len(cells))]
    x_axes = [by if by and panel.x_quantity in X_AXES else panel.x_quantity for panel in panels]
    panel_lines = [_compute_lines(cells, *pair) for pair in zip(panels, x_axes, strict=True)]
    # Panels with the same quantity on the x axis get the same limits.
    lines_by_x_axis: dict[str, list[Line]] = {}
    for x_axis, lines in zip(x_axes, panel_lines, strict=True):
        lines_by_x_axis.setdefault(x_axis, []).extend(lines.values())
    x_labels = {
        "evaluations": f"candidates made ({format_units(cells)})",
        "cases": "cases evaluated",
    }
    for axes, panel, x_axis, lines in zip(grid, panels, x_axes, panel_lines, strict=True):
        for index, line in lines.items():
            # Overlapping bands would obscure the lines, so their opacity falls with their number.
            _plot_line(axes, line, styles[index], band_alpha=min(0.13, 0.45 / len(lines)))
        _scale_x_axis(axes, x_axis, lines_by_x_axis[x_axis])
        axes.set_xlabel(x_labels.get(x_axis, x_axis))
        _scale_y_axis(axes, has_float_errors(cells), panel.is_fraction)
        for index, line in lines.items():
            offset = (index + 0.5) / len(cells)
            points = _compute_marker_points(axes, line, offset) if x_axis in X_AXES else line[:2]
            needs_marker = len(line.x) == 1 or x_axis not in X_AXES
            marker = styles[index]["marker"] or ("o" if needs_marker else "")
            axes.plot(*points, scaley=False, **styles[index])[0].set(linestyle="", marker=marker)
    if len(cells) <= 1:
        return []
    labels = get_legend_labels(cells)
    plotted_indices = sorted({index for lines in panel_lines for index in lines})
    return [Line2D([], [], label=labels[index], **styles[index]) for index in plotted_indices]


def _compute_lines(cells: Sequence[CellResult], panel: Panel, x_axis: str) -> dict[int, Line]:
    """Return the `Line` of `panel` for each of `cells` that has its data, by cell index."""
    return {
        index: _convert_x_axis(line, cell, panel.x_quantity, x_axis)
        for index, cell in enumerate(cells)
        if (line := panel.compute_line(cell))
    }


def _get_line_style(index: int, line_count: int) -> dict[str, Any]:
    """Return the colour, dash pattern and marker options for line `index` of `line_count`."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": DASHES[index % len(DASHES)],
        "linewidth": 1.3,
        "marker": MARKERS[index] if line_count > 1 else "",
        "markersize": 4.5,
        "markeredgewidth": 0.9,
        "markerfacecolor": "white" if index % 2 else None,
    }


def _convert_x_axis(line: Line, cell: CellResult, source: str, target: str) -> Line:
    """Convert `line.x` from `source` to `target`. Generation 0 ends with the initial population."""
    if source == target:
        return line
    generation_size = cell.settings["generation"]
    x = (np.asarray(line.x) + 1) * generation_size if source == "generation" else np.asarray(line.x)
    if target == "generation":
        x = np.maximum(0, (np.ceil(x / generation_size) if line.steps else x / generation_size) - 1)
    elif target == "cases":
        case_count = get_cases_per_evaluation(cell.settings)
        require(case_count, f"{cell.label}: no count of its cases is stored")
        x = x * float(case_count or 0)
    return line._replace(x=x)


def _plot_line(axes: Axes, line: Line, style: dict[str, Any], band_alpha: float) -> None:
    x, value, low, high, steps = line
    axes.plot(x, value, **style)[0].set(marker="", drawstyle="steps-post" if steps else "default")
    if low is not None and high is not None:
        floor = 0 if (value >= 0).all() else -np.inf
        step = "post" if steps else None
        band = {"step": step, "color": style["color"], "alpha": band_alpha, "linewidth": 0}
        axes.fill_between(x, np.maximum(low, floor), high, **band)


def _compute_marker_points(axes: Axes, line: Line, offset: float) -> tuple[np.ndarray, np.ndarray]:
    """Return 4 evenly spaced points on `line`, shifted by the fraction `offset` of a spacing."""
    x_transform, y_transform = axes.xaxis.get_transform(), axes.yaxis.get_transform()
    x = x_transform.transform(np.asarray(line.x, float))
    start = max(x[0], x_transform.transform(np.array(axes.get_xlim()))[0])
    positions = (
        start + (x[-1] - start) * (np.arange(_MARKERS_PER_LINE) + offset) / _MARKERS_PER_LINE
    )
    if line.steps:
        return x_transform.inverted().transform(positions), line.value[
            np.searchsorted(x, positions, "right") - 1
        ]
    with np.errstate(all="ignore"):
        y = np.interp(positions, x, y_transform.transform(np.asarray(line.value, float)))
        return x_transform.inverted().transform(positions), y_transform.inverted().transform(y)


def _scale_x_axis(axes: Axes, x_axis: str, lines: Sequence[Line]) -> None:
    if x_axis in ("evaluations", "cases") and lines:
        # The first point of a step function is its initial value, which does not set the limit.
        first = min(line.x[min(int(line.steps), len(line.x) - 1)] for line in lines)
        last = max(line.x[-1] for line in lines)
        axes.set(xscale="log", xlim=(min(first / 1.1, last / 10), last * 1.1))
        limit_log_ticks(axes, 6)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(format_tick)


def _scale_y_axis(axes: Axes, has_floats: bool, is_fraction: bool) -> None:
    """Set the y scale of `axes`: logarithmic if `has_floats` and max / min exceeds 30."""
    values = np.concatenate([[], *(np.asarray(line.get_ydata()) for line in axes.lines)])
    positive = values[(values > 0) & np.isfinite(values)]
    if is_fraction:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif (values < 0).any():
        return
    elif has_floats and len(positive) and positive.max() > 30 * positive.min():
        if (values == 0).any():
            axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
            axes.set_ylim(bottom=0)
        else:
            axes.set_yscale("log")
    else:
        top = max(0 if has_floats else 1, 1.02 * axes.get_ylim()[1])
        axes.set_ylim(-0.02 * top, top)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not has_floats))
