"""The labelled boxes that represent nodes of trees and circuits. Lengths are in inches."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import FancyBboxPatch

from jaxgp.report.figures import TEXT_COLOUR
from jaxgp.report.formatting import escape_unprintable, truncate_middle

BOX_HEIGHT = 0.2
MARGIN = 0.12
INNER_COLOUR, LEAF_COLOUR, OUTPUT_COLOUR = "#dcebf7", "#fdf0d5", "#d9f0e5"
_CHARACTER_WIDTH = 0.068
_PADDING = 0.13
_MAX_LABEL_LENGTH = 24


class Box(NamedTuple):
    """A labelled box centred on (`x`, `y`)."""

    x: float
    y: float
    label: str
    colour: str


def _format_label(label: str) -> str:
    return truncate_middle(escape_unprintable(label).replace("\n", " "), _MAX_LABEL_LENGTH)


def compute_box_width(label: str) -> float:
    """Return the width of the box that fits `label`."""
    return _PADDING + _CHARACTER_WIDTH * len(_format_label(label))


def draw_boxes(axes: Axes, boxes: Sequence[Box]) -> None:
    """Draw `boxes` and their labels on `axes`."""
    shapes = []
    for x, y, label, _ in boxes:
        width = compute_box_width(label)
        corner = (x - width / 2, y - BOX_HEIGHT / 2)
        shapes.append(FancyBboxPatch(corner, width, BOX_HEIGHT, "round,pad=0,rounding_size=0.05"))
        # A monospaced font guarantees that the label fits the computed width.
        font = ["DejaVu Sans Mono", "monospace"]
        axes.text(
            x,
            y,
            _format_label(label),
            size=8,
            family=font,
            color=TEXT_COLOUR,
            ha="center",
            va="center",
        )
    colours = [box.colour for box in boxes]
    axes.add_collection(
        PatchCollection(shapes, facecolor=colours, edgecolor="#6b737d", linewidth=0.6, zorder=2.5)
    )
