"""The report of a sampling study by size."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgp import stats
from jaxgp.report.document import Block, Code, Document, Heading, Picture, Table, Text

if TYPE_CHECKING:
    from jaxgp.sampling.api import SizeCounts

_MAX_LEGEND_ENTRIES = 10


def build_sizes_document(result: "SizeCounts") -> Document:
    """Build the report of `result`: counts by size and fitness, solutions, and examples."""
    examples = [
        f"{size['size']} {result.unit}, {result.measure} {size['best_fitness']}: {size['example']}"
        for size in result.sizes
        if size["samples"]
    ]
    bands = "" if result.exhaustive else ", with 95% bands"
    caption = (
        f"For each size, the fraction of programs at each fitness{bands}. A fitness that no "
        "program reached is omitted."
    )
    blocks: list[Block] = [
        Text(f"A solution has {result.measure} {result.perfect}. Device: {result.device}."),
        *map(Text, result.notes),
        _build_counts_table(result),
        Picture("counts", caption, lambda: _draw_counts(result)),
        _build_solutions_table(result),
        Heading("The first of the best programs of each size"),
        Code("\n".join(examples)),
    ]
    sample_count = result.found[0].samples
    subject = "every program" if result.exhaustive else f"{sample_count:,} random programs"
    return Document(f"{result.problem}: {subject} of each size", blocks)


def _build_counts_table(result: "SizeCounts") -> Table:
    def compute_fraction(count: int, sample_count: int) -> Any:
        if result.exhaustive:
            return float(f"{count / sample_count:.4g}")
        return stats.success_rate(count, sample_count)

    rows = [
        (histogram.size, fitness, count, compute_fraction(count, histogram.samples))
        for histogram in result.found
        for fitness, count in histogram.counts.items()
    ]
    header = (result.unit, result.measure, "count", "share" if result.exhaustive else "share (95%)")
    return Table("Counts", header, rows, "counts")


def _build_solutions_table(result: "SizeCounts") -> Table:
    rows = []
    for size, histogram in zip(result.sizes, result.found, strict=True):
        if not histogram.samples:
            continue
        cost = result.estimate_cost(histogram)
        costs: tuple = (size["solutions"], cost)
        if result.exhaustive:
            exact_cost = round(cost.value, 1) if cost.value < math.inf else None
            costs = (histogram.samples, size["solutions"], exact_cost)
        total_fitness = sum(fitness * count for fitness, count in histogram.counts.items())
        mean_fitness = round(total_fitness / histogram.samples, 3)
        rows.append((histogram.size, *costs, mean_fitness, size["best_fitness"]))
    cost_header = ["solutions", "programs a solution (95%)"]
    if result.exhaustive:
        cost_header = ["programs", "solutions", "programs a solution"]
    header = (result.unit, *cost_header, f"mean {result.measure}", "best")
    return Table("Solutions by size", header, rows, "solutions")


def _draw_counts(result: "SizeCounts") -> Any:
    from matplotlib import colormaps

    from jaxgp.report.figures import new_figure

    figure, axes = new_figure()
    histograms = [histogram for histogram in result.found if histogram.samples]
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(histograms)))
    labelled_indices = set(np.linspace(0, len(histograms) - 1, _MAX_LEGEND_ENTRIES).round())
    for index, (histogram, colour) in enumerate(zip(histograms, colours, strict=True)):
        fitnesses = list(histogram.counts)
        rates = stats.success_rates(list(histogram.counts.values()), histogram.samples)
        label = f"{histogram.size} {result.unit}" if index in labelled_indices else None
        axes.semilogy(fitnesses, rates.value, ".-", color=colour, linewidth=0.8, label=label)
        if not result.exhaustive:
            axes.fill_between(
                fitnesses, rates.low, rates.high, color=colour, alpha=0.2, linewidth=0
            )
    axes.set(xlabel=result.measure, ylabel="fraction of the programs")
    axes.legend()
    return figure
