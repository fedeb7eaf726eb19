"""Layout of legends, and of figures for a paper's column. Lengths are in inches."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from jaxgp.base.errors import require
from jaxgp.report.figures import DASHES, limit_log_ticks, use_report_style

# A column of ACM's and IEEE's two-column pages is at least 3.33 inches wide.
COLUMN_WIDTH = 3.33
# Font sizes, in points.
_TITLE_FONT_SIZE = 8
COLUMN_FONT_SIZE = 7
PAGE_FONT_SIZE = 9
_MIN_FONT_SIZE = 6
# Per point of font size: the mean width of a character, and the height of a line.
_CHARACTER_WIDTH = 0.0083
_LINE_HEIGHT = 0.021
# The width of a legend entry's handle, in characters.
_HANDLE_LENGTH = 8


def wrap_text(text: str, width: float, font_size: float) -> str:
    """Wrap `text` to lines of about `width` inches at `font_size` points."""
    line_length = int(width / font_size / _CHARACTER_WIDTH)
    return textwrap.fill(text, line_length, break_on_hyphens=False)


def _add_legend(figure: Figure, handles: Sequence[Any], font_size: float, title: str = "") -> None:
    """Add a legend of `handles` below the axes, increasing the height of `figure` to fit it."""
    if not handles:
        return
    width, height = figure.get_size_inches()
    character_width = font_size * _CHARACTER_WIDTH
    label_width = width - _HANDLE_LENGTH * character_width
    labels = [wrap_text(handle.get_label(), label_width, font_size) for handle in handles]
    lines = [line for label in labels for line in label.split("\n")]
    entry_length = max(map(len, lines)) + _HANDLE_LENGTH
    max_column_count = max(1, int(width / character_width / entry_length))
    # Use the fewest columns that need no more rows than the maximum does.
    column_count = math.ceil(len(labels) / math.ceil(len(labels) / max_column_count))
    line_count = math.ceil(len(lines) / column_count) + (1 if title else 0)
    figure.set_size_inches(width, height + line_count * font_size * _LINE_HEIGHT)
    location: Any = "outside lower center" if figure.get_layout_engine() else "lower center"
    fonts = {"fontsize": font_size, "title_fontproperties": {"size": font_size, "weight": "bold"}}
    spacing = {"handlelength": 3, "columnspacing": 1, "labelspacing": 0.3, "borderpad": 0}
    layout = {"ncols": column_count, "frameon": False}
    with use_report_style():
        figure.legend(handles, labels, loc=location, title=title, **layout, **fonts, **spacing)


def _compute_default_height(width: float) -> float:
    return min(0.68 * width, 3.2)


def lay_out_chart(
    figure: Figure, handles: Sequence[Any], width: float | None, height: float = 0, title: str = ""
) -> Figure:
    """Add the legend to a chart and, if `width` is given, size the chart for a column.

    Args:
        figure: The chart, which is modified in place. With `width`, it must have one panel.
        handles: The entries of the legend.
        width: The column's width, or None to keep the size and fonts of the HTML page.
        height: The height in a column without the legend, or 0 to derive it from `width`.
        title: The title of the legend.

    Returns:
        `figure`.
    """
    if width:
        (axes,) = figure.axes
        height = height or _compute_default_height(width)
        figure.set_size_inches(width, height)
        axes.tick_params(which="both", labelsize=COLUMN_FONT_SIZE, labelleft=True, labelbottom=True)
        for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
            max_length = height - 0.3 if text is axes.yaxis.label else width - 0.7
            text.set_text(wrap_text(text.get_text(), max_length, _TITLE_FONT_SIZE))
            text.set_fontsize(_TITLE_FONT_SIZE)
    _add_legend(figure, handles, COLUMN_FONT_SIZE if width else PAGE_FONT_SIZE, title)
    return figure


def fit_to_column(figure: Figure, panel: int = 0, width: float = COLUMN_WIDTH) -> Figure:
    """Reduce `figure` in place to the panel at index `panel`, resized to `width`, and return it."""
    axes, first_axes = figure.axes[panel], figure.axes[0]
    legends = [*figure.legends, *filter(None, [axes.get_legend()])]
    if axes.get_shared_y_axes().joined(axes, first_axes):
        axes.set_ylabel(first_axes.get_ylabel())
        legends = legends or [*filter(None, [first_axes.get_legend()])]
    handles: Sequence[Any] = ()
    title = ""
    for legend in legends:
        handles, title = legend.legend_handles, legend.get_title().get_text()
        legend.remove()
    if not axes.axison:
        return _scale_drawing(figure, width, handles)
    # A tall panel keeps its aspect ratio, up to 1, so that its rows or its diagonal stay legible.
    old_width, old_height = figure.get_size_inches()
    grid = axes.get_gridspec()
    height = width * min(1, (old_height / grid.nrows) / (old_width / grid.ncols)) if grid else 0
    for other in figure.axes:
        if other is not axes:
            other.remove()
    axes.set_subplotspec(figure.add_gridspec()[0])
    _assign_dash_patterns(axes)
    if isinstance(axes.xaxis.get_major_locator(), LogLocator):
        limit_log_ticks(axes, 5)
    handles = axes.get_legend_handles_labels()[0] or handles
    return lay_out_chart(figure, handles, width, max(height, _compute_default_height(width)), title)


def _assign_dash_patterns(axes: Axes) -> None:
    """Assign a pattern from `DASHES` to each labelled solid line of `axes`, for greyscale."""
    solid = [x for x in axes.lines if x.get_linestyle() == "-" and str(x.get_label())[:1] != "_"]
    for index, line in enumerate(solid):
        line.set_linestyle(DASHES[index % len(DASHES)])


def _scale_drawing(figure: Figure, width: float, handles: Sequence[Any]) -> Figure:
    """Scale `figure` down to `width` inches; raise InputError for box labels under 6 points."""
    (axes,) = figure.axes
    old_width, old_height = figure.get_size_inches()
    scale = min(1, width / old_width)
    for text in axes.texts:
        font_size = float(text.get_fontsize())
        require(
            font_size * scale >= _MIN_FONT_SIZE or "monospace" not in text.get_fontfamily(),
            f"this drawing could not be read at {width:g} inches: give it a width of "
            f"{math.ceil(10 * old_width * _MIN_FONT_SIZE / font_size) / 10:g} or more",
        )
        text.set_fontsize(max(font_size * scale, _MIN_FONT_SIZE))
    artists: list[Any] = [*axes.lines, *axes.patches, *axes.collections]
    for artist in artists:
        artist.set(linewidth=np.multiply(artist.get_linewidth(), scale))
    for line in axes.lines:
        line.set_markersize(line.get_markersize() * scale)
    figure.set_size_inches(width, old_height * scale)
    _add_legend(figure, handles, COLUMN_FONT_SIZE)
    width_fraction, height_fraction = (
        np.array([old_width, old_height]) * scale / figure.get_size_inches()
    )
    axes.set_position(
        ((1 - width_fraction) / 2, 1 - height_fraction, width_fraction, height_fraction)
    )
    return figure
