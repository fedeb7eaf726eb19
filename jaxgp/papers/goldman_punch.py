"""Goldman and Punch's four mutations for Cartesian GP, on four circuits.

B. Goldman and W. Punch, "Reducing Wasted Evaluations in Cartesian Genetic Programming" (2013).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxgp import stats
from jaxgp.circuits.domain import circuit_cell
from jaxgp.circuits.targets import load_target
from jaxgp.circuits.truth_table import TruthTable
from jaxgp.papers import verdicts
from jaxgp.papers.study import Findings, Request, Rounded, convert_to_records
from jaxgp.papers.verdicts import Verdict
from jaxgp.report.document import Block, Picture, Table, Text
from jaxgp.report.figures import COLOURS, TEXT_COLOUR, new_figure
from jaxgp.report.formatting import Count, format_count
from jaxgp.stats import Estimate, Runs


class Published(NamedTuple):
    """The mutation rate with the lowest median of 50 runs, and the medians at that rate."""

    rate: float | None
    evaluations: int
    active_nodes: int


# From the runs in the authors' repository, brianwgoldman/ReducingWastedEvaluationsCGP.
PUBLISHED = {
    ("parity", "normal"): Published(0.02, 1018, 83),
    ("parity", "skip"): Published(0.02, 958, 83),
    ("parity", "accumulate"): Published(0.01, 928, 87),
    ("parity", "single"): Published(None, 1358, 74),
    ("encode", "normal"): Published(0.004, 24_056, 156),
    ("encode", "skip"): Published(0.004, 19_732, 156),
    ("encode", "accumulate"): Published(0.008, 21_562, 165),
    ("encode", "single"): Published(None, 26_031, 168),
    ("decode", "normal"): Published(0.004, 73_351, 367),
    ("decode", "skip"): Published(0.002, 70_023, 337),
    ("decode", "accumulate"): Published(0.004, 65_346, 344),
    ("decode", "single"): Published(None, 69_564, 358),
    ("multiply", "normal"): Published(0.004, 503_424, 207),
    ("multiply", "skip"): Published(0.002, 398_354, 208),
    ("multiply", "accumulate"): Published(0.0008, 421_858, 226),
    ("multiply", "single"): Published(None, 340_165, 204),
}
QUICK_PROBLEM = "parity"
_MUTATIONS_NOTE = (
    "A node is active if an output depends on it. The normal mutation changes each gene at a rate. "
    "Skip does the same, but does not evaluate a child whose active genes are unchanged. "
    "Accumulate mutates such a child again, and single changes genes until one is active."
)
_SETTINGS_NOTE = (
    "A genome has 3,000 nodes of AND, OR, NAND and NOR, and a parent has four children. Parity is "
    "even parity of 3 inputs, and multiply takes two numbers of 3 bits. Encode gives the number of "
    "the one input of 16 that is set, and decode does the reverse. A run ends at 10,000,000 "
    "evaluations. Each rate is the one of sixteen at which their 50 runs had the lowest median, "
    "so those medians are a little lower than new runs at that rate would give."
)


def build_truth_table(problem: str) -> TruthTable:
    """Build the truth table of `problem`: "parity", "encode", "decode" or "multiply"."""
    if problem == "decode":
        return TruthTable.from_rows("decode", np.eye(16, dtype=bool))
    if problem == "encode":
        rows = np.arange(1 << 16)
        on = np.bitwise_count(rows - 1) >> np.arange(4)[:, None] & 1
        return TruthTable.from_rows("encode", on == 1, np.bitwise_count(rows) == 1)
    return load_target({"parity": "even-parity-3", "multiply": "multiplier-3"}[problem])


def run_study(request: Request) -> Findings:
    """Run the four mutations on each problem, or only on parity in a quick study."""
    keys = [key for key in PUBLISHED if key[0] == QUICK_PROBLEM or not request.quick]
    cells = [
        circuit_cell(
            build_truth_table(problem),
            "cgp",
            mutation=mutation,
            mutation_rate=PUBLISHED[problem, mutation].rate,
            runs=request.runs,
            label=f"{problem} {mutation}",
        )
        for problem, mutation in keys
    ]
    cell_results = request.run_cells(QUICK_PROBLEM if request.quick else "cells", cells)
    results = dict(zip(keys, cell_results, strict=True))
    medians = {key: _estimate_median(cell.data) for key, cell in results.items()}
    cell_verdicts = evaluate_claims({key: cell.data for key, cell in results.items()})
    rows = [
        [
            *(*key, PUBLISHED[key].rate, Count(request.runs), Count(cell.summary["solved"])),
            *(medians[key], Count(PUBLISHED[key].evaluations), verdict.outcome),
            *(Rounded(np.median(cell.column("size"))), PUBLISHED[key].active_nodes),
        ]
        for (key, cell), verdict in zip(results.items(), cell_verdicts, strict=True)
    ]
    header = ["problem", "mutation", "rate", "runs", "solved", "median", "published median"]
    header += ["verdict", "active nodes", "published nodes"]
    table = Table("Evaluations to a solution", header, rows, "table")
    caption = (
        "For each problem and mutation, our median evaluations and their 95% interval, as a "
        "multiple of the published median. The grey band is a factor of "
        f"{verdicts.AGREEMENT_FACTOR}."
    )
    blocks: list[Block] = [
        Text(_MUTATIONS_NOTE),
        table,
        Text(_SETTINGS_NOTE),
        Picture("medians", caption, lambda: _draw_median_evaluations(medians)),
    ]
    scope = f"{QUICK_PROBLEM} alone" if request.quick else "each problem"
    return Findings(
        "Goldman and Punch: Cartesian GP",
        f"Each mutation made {format_count(request.runs, 'run')} on "
        f"{scope}. A median is about "
        f"theirs if its interval is within a factor of {verdicts.AGREEMENT_FACTOR} of it.",
        cell_verdicts,
        blocks,
        {"table": convert_to_records(table)},
    )


def _estimate_median(runs: Runs) -> Estimate:
    """Estimate the median evaluations, counting an unsolved run as its budget as the paper does."""
    median = stats.median(np.asarray(runs.evaluations))
    return Estimate(median.value, max(median.low, 1), median.high)


def evaluate_claims(runs: Mapping[tuple[str, str], Runs]) -> list[Verdict]:
    """Test each (problem, mutation) group's median evaluations against the published median."""
    results = []
    for (problem, mutation), group in runs.items():
        median = _estimate_median(group)
        published = PUBLISHED[problem, mutation].evaluations
        verdict = Verdict(
            f"{problem}-{mutation}",
            f"On {problem}, the median of {mutation} is about {published:,} evaluations.",
            verdicts.evaluate_agreement_claim(median, published),
            f"Ours is {median}.",
        )
        results.append(verdict.apply_min_run_count(group))
    return results


def _draw_median_evaluations(medians: Mapping[tuple[str, str], Estimate]) -> Any:
    figure, axes = new_figure(size=(6.4, 1.2 + 0.25 * len(medians)))
    problems = list(dict.fromkeys(problem for problem, _ in medians))
    rows = range(len(medians))
    colours = [COLOURS[problems.index(x)] for x, _ in medians]
    value, low, high = np.transpose(
        [np.divide(median, PUBLISHED[key].evaluations) for key, median in medians.items()]
    )
    limits = min(1 / 4, value.min() / 1.2), max(4, value.max() * 1.2)
    axes.hlines(rows, *np.clip([low, high], *limits), colors=colours)
    axes.scatter(value, rows, 16, colours)
    axes.axvline(1, color=TEXT_COLOUR, linewidth=0.8)
    axes.axvspan(
        1 / verdicts.AGREEMENT_FACTOR,
        verdicts.AGREEMENT_FACTOR,
        color=TEXT_COLOUR,
        alpha=0.07,
        linewidth=0,
    )
    axes.set(xlabel="Our median over the paper's", xscale="log", xlim=limits)
    axes.set_xticks([1 / 4, 1 / 2, 1, 2, 4], ["1/4", "1/2", "1", "2", "4"])
    axes.minorticks_off()
    axes.set_yticks(rows, [": ".join(key) for key in medians])
    axes.set_ylim(len(medians) - 0.4, -0.6)
    return figure
