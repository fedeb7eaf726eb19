"""Charts of success, errors and size against evaluations, and of each cell's cost."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxgp import stats
from jaxgp.report.columns import COLUMN_FONT_SIZE, PAGE_FONT_SIZE, lay_out_chart, wrap_text
from jaxgp.report.figures import COLOURS, MARKERS, TEXT_COLOUR, limit_log_ticks, new_figure
from jaxgp.report.panels import Line, Panel, Section, draw_panels
from jaxgp.report.settings import group_by
from jaxgp.report.summaries import (
    format_units,
    get_cost_columns,
    get_legend_labels,
    has_float_errors,
)
from jaxgp.storage.csv_tables import CURVE_RUNS
from jaxgp.storage.result import CellResult

MAX_HISTORY_COUNT = 1_000
# With more cells than this, the chart of costs shows their indices instead of their labels.
_MAX_LABELLED_CELL_COUNT = 40
# A history has two buckets per power of two and stores one improvement in each, so it is exact
# at the last evaluation of each bucket.
_EXACT_EVALUATIONS = np.array([half * 2**k - 1 for k in range(30) for half in (2, 3)])


def _compute_success_line(cell: CellResult) -> Line:
    curve = stats.success_curve(cell.data.evaluations, cell.data.solved)
    # Before the first solution, the rate and its interval are those of zero successes.
    initial_point = (1, *stats.success_rate(0, cell.summary["runs"]))
    return Line(*np.column_stack([initial_point, curve]))._replace(steps=True)


def compute_progress_line(cell: CellResult, measure: str) -> Line | None:
    """Average the best-so-far `measure`, "errors" or "size", over the runs that have a history.

    A finished run keeps its last value. The result is None if no run has a history.
    """
    histories = [history for _, history in cell.histories(MAX_HISTORY_COUNT) if len(history)]
    if not histories:
        return None
    first = max(history[0, 0] for history in histories)
    last = np.asarray(cell.data.evaluations).max()
    grid = np.unique(np.clip(_EXACT_EVALUATIONS, first, max(first, last)))
    column = 2 if measure == "size" else 1
    values = np.array([x[np.searchsorted(x[:, 0], grid, "right") - 1, column] for x in histories])
    # Float errors can have extreme or infinite outliers, which would dominate a mean.
    average = stats.median if measure == "errors" and has_float_errors([cell]) else stats.mean
    return Line(grid, *np.array([*map(average, values.T)]).T)


PROGRESS_PANELS = [
    Panel("success", "Runs solved", _compute_success_line, is_fraction=True),
    Panel("errors", "Errors of the best so far", partial(compute_progress_line, measure="errors")),
    Panel("size", "Size of the best so far", partial(compute_progress_line, measure="size")),
]


def _format_progress_caption(cells: Sequence[CellResult]) -> str:
    average = (
        "The errors are medians and the sizes"
        if has_float_errors(cells)
        else "Errors and sizes are"
    )
    return (
        f"{average} means, over the first {CURVE_RUNS} runs or fewer ({MAX_HISTORY_COUNT:,} with "
        "--history). A run that has ended keeps its last values."
    )


PROGRESS_SECTION = Section(
    "curves", "Progress", _format_progress_caption, lambda cells: PROGRESS_PANELS
)


def draw_curves(cells: Sequence[CellResult], by: str | None = None) -> Figure:
    """Plot success rate, errors and size, with a line and a 95% confidence band per cell.

    Args:
        cells: The cells' results. Only the first 12 are drawn.
        by: The x axis: "evaluations" (the default), "generation" or "cases".

    Returns:
        A figure with three panels.

    Raises:
        InputError: If `by` is "cases" and a cell has no stored case count.
    """
    return draw_panels(cells[: len(MARKERS)], PROGRESS_PANELS, by)


def draw_costs(cells: Sequence[CellResult], width: float | None = None) -> Figure:
    """Plot the candidates per solution of `cells`, `width` inches wide (None: page width)."""
    is_labelled = len(cells) <= _MAX_LABELLED_CELL_COUNT
    height = width or 7
    if is_labelled:
        cells = [x for group in group_by(cells, lambda cell: cell.problem_key) for x in group]
        font_size = COLUMN_FONT_SIZE if width else PAGE_FONT_SIZE
        labels = [wrap_text(x, 0.55 * (width or 8), font_size) for x in get_legend_labels(cells)]
        line_count = 1 + max(label.count("\n") for label in labels)
        height = 0.7 + (0.06 + (0.11 if width else 0.16) * line_count) * len(cells)
    figure, axes = new_figure(size=(8, height))
    value, low, high = np.array(
        [get_cost_columns(cell)["candidates per solution"] for cell in cells]
    ).T
    rows = np.arange(len(cells))
    methods = [cell.settings["method"]["name"] for cell in cells]
    palette = dict(zip(dict.fromkeys(methods), cycle(COLOURS)))
    colours = np.array([palette[method] for method in methods])
    is_solved = np.isfinite(value)
    max_cost = np.max(np.where(np.isfinite(high), high, np.where(is_solved, value, low)))
    # The margin is a fraction of the logarithmic range, and wider if an interval is unbounded.
    min_margin = 1.05 if np.isfinite(high).all() else 1.5
    x_max = max_cost * max(min_margin, (max_cost / low.min()) ** 0.05)
    # A lower bound's line extends to `x_max`, so that an unsolved cell does not appear cheap.
    line_styles = np.where(is_solved, "-", ":").tolist()
    style = {"colors": colours, "linestyles": line_styles, "linewidth": 1}
    axes.hlines(rows, low, np.minimum(high, x_max), alpha=1 if is_labelled else 0.3, **style)
    for mask, x, marker in ((is_solved, value, "o"), (~is_solved, low, ">")):
        axes.scatter(x[mask], rows[mask], 22 if is_labelled else 9, colours[mask], marker=marker)
    axes.set(xscale="log", ylim=(len(cells) - 0.4, -0.6))
    axes.set_xlabel(f"{format_units(cells)} per solution")
    axes.set_xlim(right=x_max)
    handles = []
    if is_labelled:
        axes.set_yticks(rows, labels)
    else:
        axes.set_ylabel("cells, in the order of the tables")
        handles = [Line2D([], [], color=c, label=x) for x, c in palette.items()][: len(COLOURS)]
    if not is_solved.all():
        bound_style: dict = {"linestyle": ":", "marker": ">", "markersize": 4, "linewidth": 1}
        label = "no solution: at least this"
        handles.append(Line2D([], [], color=TEXT_COLOUR, label=label, **bound_style))
    if width:
        limit_log_ticks(axes, 3)
    return lay_out_chart(figure, handles, width, height)
