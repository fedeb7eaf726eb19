"""Credit by instruction index: over the course of one run, and in the best ants of all runs."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from jaxgp import stats
from jaxgp.ants.analyses import Credit, credit_all, early_share
from jaxgp.ants.linear import LinearSpace
from jaxgp.engine.cell import Cell
from jaxgp.engine.runner import follow
from jaxgp.papers.study import Request
from jaxgp.papers.wilson_heywood.experiment import THOUGHTFUL, AntConfiguration
from jaxgp.report.document import Table
from jaxgp.report.figures import GRID_COLOUR, new_figure
from jaxgp.report.tick_labels import format_tick
from jaxgp.stats import Estimate
from jaxgp.storage.result import CellResult

FOLLOWED_CONFIGURATION = AntConfiguration(THOUGHTFUL, registers=4, pages=16)
MAX_ANALYSED_RUN_COUNT = 1000
# By measure, the lower bound of each of the three colour bins in the paper's figures.
_SHADE_THRESHOLDS = {"food": (1, 2, 11), "path": (1, 11, 51)}
_SHADES = ("#9ecae1", "#3182bd", "#08306b")


class BestSoFarInterval(NamedTuple):
    """The tournaments during which one ant was a run's best. Tournament 0 is initialisation."""

    first: int
    last: int
    credit: Credit


def find_median_run(result: CellResult) -> int:
    """Return the index of the run of median length, or of the shorter of two such runs."""
    order = np.argsort(result.column("evaluations"), kind="stable")
    return int(order[(len(order) - 1) // 2])


def _compute_credits(request: Request, cell: Cell, programs: Sequence[Any]) -> list[Credit]:
    return credit_all(request.trail, cast(LinearSpace, cell.task.problems()[0].space), programs)


def trace_best_individuals(request: Request, run: int) -> list[BestSoFarInterval]:
    """Repeat run `run` of `FOLLOWED_CONFIGURATION`, and return each best ant's interval."""
    cell = FOLLOWED_CONFIGURATION.make_cell(request)
    spans, programs = [], []
    for program, snapshots in groupby(
        follow(cell, request.seed, run), lambda snapshot: snapshot.best
    ):
        steps = [snapshot.step for snapshot in snapshots]
        spans.append((steps[0], steps[-1]))
        programs.append(program)
    credits = _compute_credits(request, cell, programs)
    return [BestSoFarInterval(*span, credit) for span, credit in zip(spans, credits, strict=True)]


def compute_final_credits(
    request: Request, results: Mapping[AntConfiguration, CellResult]
) -> list[Credit]:
    """Compute the instruction credit of each run's best ant in the `THOUGHTFUL` cells."""
    credits = []
    # Each batch of replays needs a compilation, and the page count does not affect execution.
    thoughtful = [configuration for configuration in results if configuration.variant == THOUGHTFUL]
    for _, group in groupby(thoughtful, lambda configuration: configuration.registers):
        configurations = list(group)
        run_count = min(request.runs, MAX_ANALYSED_RUN_COUNT)
        programs = [
            run["best"]
            for configuration in configurations
            for run in results[configuration].iter_runs(0, run_count)
        ]
        credits += _compute_credits(request, configurations[-1].make_cell(request), programs)
    return credits


def estimate_early_fraction(credits: Sequence[Credit], measure: str, portion: float) -> Estimate:
    """Estimate the mean fraction of `measure` credited to the first `portion` of a program."""
    fractions = (early_share(getattr(credit, measure), portion) for credit in credits)
    value, low, high = stats.mean([fraction for fraction in fractions if not math.isnan(fraction)])
    return Estimate(value, max(low, 0.0), min(high, 1.0))


def build_early_fraction_table(credits: Sequence[Credit]) -> Table:
    """Build the table of each measure's fraction in the first quarter and half of a program."""
    rows = [
        [name, *(estimate_early_fraction(credits, name, x) for x in (0.25, 0.5))]
        for name in Credit._fields
    ]
    title = f"Mean fraction by position in the program, in the best ants of {len(credits):,} runs"
    return Table(title, ["measure", "first quarter", "first half"], rows, "shares")


def build_history_table(history: Sequence[BestSoFarInterval]) -> Table:
    """Build the CSV table of each instruction's credit in each interval of `history`."""
    rows = [
        [interval.first, interval.last, index, *amounts]
        for interval in history
        for index, amounts in enumerate(np.transpose(interval.credit).tolist())
    ]
    header = ["first tournament", "last tournament", "instruction", *Credit._fields]
    return Table("", header, rows, "instructions")


def draw_credit_history(
    history: Sequence[BestSoFarInterval], measure: str, legend_title: str
) -> Any:
    """Draw the paper's Figure 1 or 2: `measure` by tournament and instruction index."""
    grid = np.full((max(len(interval.credit.food) for interval in history), len(history)), np.nan)
    for column, interval in enumerate(history):
        grid[: len(interval.credit.food), column] = getattr(interval.credit, measure)
    # A run ends at its first solution, so widen the last interval to make it visible.
    end = history[-1].last + 1 + history[-1].last / 50
    starts = [interval.first for interval in history]
    low, middle, high = _SHADE_THRESHOLDS[measure]
    figure, axes = new_figure(size=(8.0, 3.8))
    colours = [GRID_COLOUR, *_SHADES]
    axes.pcolormesh(
        [*starts, end],
        np.arange(len(grid) + 1) - 0.5,
        grid,
        cmap=ListedColormap(colours),
        norm=BoundaryNorm([0, low, middle, high, 2**31], len(colours)),
        # Draw edges in the face colour, to prevent antialiasing gaps between adjacent cells.
        edgecolors="face",
        linewidth=0.2,
    )
    lowest = f"{low}" if middle == low + 1 else f"{low} to {middle - 1}"
    labels = ["0", lowest, f"{middle} to {high - 1}", f"over {high - 1}"]
    handles = [Patch(color=colour, label=x) for colour, x in zip(colours, labels, strict=True)]
    handles.append(Patch(facecolor="white", edgecolor="grey", label="past its end"))
    figure.legend(handles=handles, title=legend_title, loc="outside right upper", frameon=False)
    axes.set(xlabel="Tournament", ylabel="Index of the instruction in the best ant")
    axes.xaxis.set_major_formatter(format_tick)
    axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10], integer=True))
    axes.grid(False)
    return figure
