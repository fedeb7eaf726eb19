"""The style of figures. It does not use pyplot or change Matplotlib's global settings."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter, LogLocator, NullLocator

from jaxgp.report.formatting import escape_unprintable
from jaxgp.report.tick_labels import LogLabelFormatter

# The Okabe-Ito palette, which is distinguishable with colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c")
DASHES: tuple[Any, ...] = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1, 1.2)), (0, (2, 2.5)))
# The number of markers is the maximum number of cells in a panel.
MARKERS = "os^vDp*<>hXd"
TEXT_COLOUR, GRID_COLOUR = "#22272e", "#e3e6ea"
# A layer with more marks than this is rasterised.
_MAX_VECTOR_MARK_COUNT = 3_000

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#6b737d",
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": GRID_COLOUR,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxgp",
    "pdf.fonttype": 42,
}
_UNDATED_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's Matplotlib settings, and suppress missing-glyph warnings, in a context."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class PlainFigure(Figure):
    """A figure that never parses text as mathtext, and that displays itself in a notebook."""

    def draw(self, renderer: Any) -> None:
        with use_report_style():
            self._disable_mathtext()
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        # Publishers reject the Type 3 fonts that Matplotlib embeds by default.
        with use_report_style():
            super().savefig(*arguments, **options)

    def _disable_mathtext(self) -> None:
        for axis in (axis for axes in self.axes for axis in (axes.xaxis, axes.yaxis)):
            # Matplotlib's own labels for a logarithmic axis are mathtext.
            if isinstance(axis.get_major_formatter(), LogFormatter):
                axis.set_major_formatter(LogLabelFormatter(axis))
            if isinstance(axis.get_minor_formatter(), LogFormatter):
                axis.set_minor_formatter(LogLabelFormatter(axis))
        for text in self.findobj(Text):
            text.set_parse_math(False)
            text.set_text(escape_unprintable(text.get_text()))

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png", dpi=110)


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **subplots: Any
) -> tuple[Figure, Any]:
    """Create a figure and a grid of axes in the report's style.

    Args:
        rows: The number of rows of axes.
        columns: The number of columns of axes.
        size: The width and height in inches. By default, they depend on the grid.
        **subplots: Keywords for `Figure.subplots`.

    Returns:
        The figure, and the axes that `Figure.subplots` returns.
    """
    size = size or (min(10.0, 3.2 + 3.2 * columns), 1.0 + 2.8 * rows)
    with use_report_style():
        figure = PlainFigure(figsize=size, layout="constrained")
        return figure, figure.subplots(rows, columns, **subplots)


def create_canvas(width: float, height: float, inches_per_unit: float = 1.0) -> tuple[Figure, Axes]:
    """Create a figure with hidden axes of `width` by `height` units and a top-left origin."""
    with use_report_style():
        figure = PlainFigure(figsize=(width * inches_per_unit, height * inches_per_unit))
        axes = figure.add_axes(
            (0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[]
        )
    axes.set_axis_off()
    return figure, axes


def limit_log_ticks(axes: Axes, max_count: int) -> None:
    """Limit the logarithmic x axis of `axes` to `max_count` major ticks.

    If the axis spans less than a factor of 100, add minor ticks at 2 and 5 times each power of 10.
    """
    low, high = axes.get_xlim()
    minor_locator = LogLocator(subs=(2, 5)) if high < 100 * low else NullLocator()
    axes.xaxis.set(major_locator=LogLocator(numticks=max_count), minor_locator=minor_locator)
    axes.tick_params("x", which="both", length=3.5, pad=3.5)


def render_figure(figure: Figure, file_format: str, dpi: int = 150) -> bytes:
    """Render `figure` deterministically in `file_format`, which is "svg", "pdf" or "png"."""
    for axes in figure.axes:
        layers: list[Collection | Line2D] = [*axes.collections, *axes.lines]
        for layer in layers:
            if _count_marks(layer) > _MAX_VECTOR_MARK_COUNT:
                layer.set_rasterized(True)
    file = io.BytesIO()
    metadata = _UNDATED_METADATA.get(file_format)
    with use_report_style():
        figure.savefig(file, format=file_format, dpi=dpi, metadata=metadata)
    data = file.getvalue()
    # Tick labels are regenerated during drawing, and a control character would invalidate the XML.
    return escape_unprintable(data.decode()).encode() if file_format == "svg" else data


def _count_marks(layer: Collection | Line2D) -> int:
    if isinstance(layer, Line2D):
        return len(layer.get_xydata())  # type: ignore[arg-type]
    return max(len(layer.get_offsets()), len(layer.get_paths()))  # type: ignore[arg-type]
