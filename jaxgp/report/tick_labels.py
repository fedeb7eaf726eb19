"""Tick label formatting, and selection of non-overlapping labels on a logarithmic axis."""

import math
from typing import Any

from matplotlib.axis import Axis
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# Between powers of ten, ticks at these multiples are labelled, in this order of priority.
_PREFERRED_MULTIPLES = (2, 5, 3)
_MIN_GAP_POINTS = 5
_POINTS_PER_INCH = 72


def format_tick(value: float, _: Any = None) -> str:
    """Format `value` in fixed-point notation if 0 or 0.001 <= abs(value) < 1e6, else scientific."""
    return f"{value:,.6g}" if _is_in_fixed_point_range(value) else _format_scientific(value)


def _is_in_fixed_point_range(value: float) -> bool:
    return value == 0 or 0.001 <= abs(value) < 1e6


def _format_scientific(value: float) -> str:
    digits, power = f"{value:.2e}".split("e")
    factor = "" if digits == "1.00" else f"{float(digits):g}\N{MULTIPLICATION SIGN}"
    return f"{factor}10{str(int(power)).translate(_SUPERSCRIPTS)}"


class LogLabelFormatter(Formatter):
    """Plain-text labels for the major or minor ticks of a logarithmic axis, which never overlap."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        """Return a label for each of `values`, or "" if it would overlap another label."""
        labels = _choose_labels(self._axis)
        return [labels.get(value, "") for value in values]


def _choose_labels(axis: Axis) -> dict[float, str]:
    """Map tick values of `axis` to labels, omitting any that overlap a higher-priority label."""
    low, high = sorted(axis.get_view_interval())
    major_ticks = _filter_visible_ticks(axis.get_majorticklocs(), low, high)
    # If any major label needs scientific notation, all labels use it.
    is_fixed_point = all(map(_is_in_fixed_point_range, major_ticks))
    labels: dict[float, str] = {}
    extents: list[tuple[float, float]] = []
    for value in major_ticks + _get_minor_candidates(axis, len(major_ticks)):
        text = format_tick(value) if is_fixed_point or value == 0 else _format_scientific(value)
        start, end = _measure_extent(axis, value, text)
        if all(end <= other_start or other_end <= start for other_start, other_end in extents):
            labels[value] = text
            extents.append((start, end))
    return labels


def _filter_visible_ticks(ticks: Any, low: float, high: float) -> list[float]:
    return [x for x in ticks if low <= x <= high or math.isclose(x, low) or math.isclose(x, high)]


def _get_minor_candidates(axis: Axis, major_count: int) -> list[float]:
    """Return the minor tick values of `axis` that may be labelled, in order of priority."""
    low, high = sorted(axis.get_view_interval())
    is_wide = low <= 0 or math.floor(math.log10(high)) > math.ceil(math.log10(low))
    if is_wide or not isinstance(axis.get_minor_formatter(), LogLabelFormatter):
        return []
    ticks = _filter_visible_ticks(axis.get_minorticklocs(), low, high)
    preferred = []
    for multiple in _PREFERRED_MULTIPLES:
        preferred += [
            x for x in ticks if math.isclose(x / 10 ** math.floor(math.log10(x)), multiple)
        ]
    if major_count + len(preferred) > 2:
        return preferred
    return preferred + [x for x in ticks if x not in preferred]


def _measure_extent(axis: Axis, value: float, text: str) -> tuple[float, float]:
    """Return the (start, end) in points along `axis` of the padded label `text` at `value`."""
    font = axis.get_major_ticks(1)[0].label1.get_fontproperties()
    width, height, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
    dimension = 0 if axis is axis.axes.xaxis else 1
    pixels = axis.axes.transData.transform((value, value))[dimension]
    centre = pixels * _POINTS_PER_INCH / axis.axes.figure.dpi
    half_length = ((width, height)[dimension] + _MIN_GAP_POINTS) / 2
    return centre - half_length, centre + half_length
