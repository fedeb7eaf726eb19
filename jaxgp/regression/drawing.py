"""The regression section of the report: the formula, its fit, and every run's errors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxgp.regression.fit_points import FitPoints
from jaxgp.regression.formula import Formula
from jaxgp.report.document import Block, Code, Picture, Text
from jaxgp.report.figures import COLOURS, TEXT_COLOUR, new_figure
from jaxgp.report.formatting import truncate_middle
from jaxgp.storage.result import CellResult

MAX_EXPRESSION_LENGTH = 4_000
MAX_LABEL_LENGTH = 40
# The lower limit of a logarithmic error axis, as a fraction of the range of the targets.
MIN_RELATIVE_ERROR = 1e-9
# Training markers are drawn above test markers, which are often more numerous.
_PART_STYLES: dict[str, dict[str, Any]] = {
    "training": {"marker": "o", "color": COLOURS[0], "markersize": 3.5, "alpha": 0.9, "zorder": 3},
    "test": {"marker": "x", "color": COLOURS[1], "markersize": 2.5, "alpha": 0.35, "zorder": 2},
}


def render_solution_blocks(
    cell: CellResult, formula: Formula, parts: Sequence[FitPoints], cell_index: int
) -> list[Block]:
    """Return the blocks that show `formula`, with a plot of its fit if `parts` has points."""
    expression: list[Block] = [
        Text("The formula as an S-expression:"),
        Code(truncate_middle(formula.format_s_expression(), MAX_EXPRESSION_LENGTH)),
    ]
    if not parts:
        return expression
    problem = cell.settings["problem"]
    counts = [
        f"{len(rows.targets):,} of {problem[f'{name}_rows']:,} {name} rows"
        for rows, name in zip(parts, _PART_STYLES, strict=True)
        if len(rows.targets)
    ]
    caption = f"The fit, on {' and '.join(counts)}."
    errors = [cell.column("errors"), cell.column("test_errors")] if problem["test_rows"] else []
    if errors:
        caption += (
            " On the right, each run's root-mean-square errors: a run far above the line has "
            "overfitted."
        )
    picture = Picture(f"fit-{cell_index}", caption, partial(draw_fit, formula, parts, errors))
    return [picture, *expression]


def draw_fit(formula: Formula, parts: Sequence[FitPoints], errors: Sequence[np.ndarray]) -> Figure:
    """Plot the targets against the predictions, or against the input if `parts` have one."""
    figure, panels = new_figure(1, 1 + bool(errors), squeeze=False)
    axes = panels[0, 0]
    is_curve = parts[0].inputs is not None
    for rows, (name, style) in zip(parts, _PART_STYLES.items(), strict=True):
        x_values = rows.predictions if rows.inputs is None else rows.inputs
        if len(x_values):
            axes.plot(x_values, rows.targets, linestyle="", label=name, **style)
    names = [truncate_middle(name, MAX_LABEL_LENGTH) for name in (formula.names[0], formula.target)]
    axes.set(xlabel=names[0] if is_curve else "the formula's value", ylabel=names[1])
    if is_curve:
        # Fix the axis limits to the data, since a pole of the formula would distort them.
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        inputs = np.concatenate([rows.inputs for rows in parts if rows.inputs is not None])
        line = np.union1d(inputs, np.linspace(inputs.min(), inputs.max(), 500))
        axes.plot(line, formula(line), color=TEXT_COLOUR, linewidth=1, label="formula", zorder=4)
    else:
        _draw_diagonal(axes, "a perfect fit")
    axes.legend()
    if errors:
        target_range = np.ptp(parts[0].targets) if len(parts[0].targets) else 0
        _draw_errors(panels[0, 1], errors[0], errors[1], MIN_RELATIVE_ERROR * (target_range or 1))
    return figure


def _draw_errors(axes: Axes, train: np.ndarray, test: np.ndarray, min_error: float) -> None:
    finite = np.isfinite(train) & np.isfinite(test)
    points = [
        np.clip(errors[finite], min_error, min(float(min_error) * 1e70, 1e300))
        for errors in (train, test)
    ]
    axes.set(xscale="log", yscale="log", xlabel="training error", ylabel="test error")
    axes.plot(*points, "o", markersize=3.5, alpha=0.6, color=COLOURS[2], label="a run")
    _draw_diagonal(axes, "equal errors")
    axes.legend()
    notes = []
    if not finite.all():
        notes.append(f"{np.sum(~finite):,} with infinite error omitted")
    if (train < min_error).any():
        notes.append(f"errors below {min_error:.0e} are clipped")
    axes.set_title("; ".join(notes), fontsize=8)


def _draw_diagonal(axes: Axes, label: str) -> None:
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.plot(
        axes.get_xlim(), axes.get_xlim(), color=TEXT_COLOUR, linewidth=0.8, zorder=1, label=label
    )
