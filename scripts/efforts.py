"""Measure the searches' efforts, and compare with published efforts that have the same unit.

python scripts/efforts.py [--runs N] [--seed S] [--out FILE]
"""

import time
from pathlib import Path
from typing import Any

import click
import numpy as np
from provenance import format_provenance

import jaxgp
from jaxgp import stats
from jaxgp.ants.catalogue import is_available
from jaxgp.papers import goldman_punch
from jaxgp.papers.lang.published import COSTS, HARDEST
from jaxgp.report.document import Document, Heading, Table, Text
from jaxgp.report.terminal import markdown

# By trail: the lowest published effort that we found, and its source.
ANT_EFFORTS = {
    "san-mateo": (28_500, "Wilson and Heywood's lowest, at 2 ants a tournament"),
    "santa-fe": (20_696, "Christensen and Oppacher 2007"),
}
# By target, with AND, OR, NAND and NOR: the lowest published effort that we found.
PARITY_EFFORTS = {"even-parity-3": 6_840, "even-parity-4": 45_900, "even-parity-5": 130_081}
MULTIPLIER = {"multiplier-3": goldman_punch.PUBLISHED["multiply", "single"].evaluations}
LANGS_HILL_CLIMBER = {rule: round(COSTS[rule][2]) for rule in reversed(HARDEST)}
# Koza's settings for the 11-multiplexer, as far as we recall them.
MULTIPLEXER = {
    "method": "gp",
    "gate_set": "and,or,not,if",
    "initialisation": "ramped",
    "population": 4000,
    "generations": 50,
    "selection": "tournament",
    "max_size": 2048,
}
PRIORS = {"without": False, "with": True}
METRICS = ("solved", "effort (95%)", "candidates a solution (95%)", "work a solution", "CPU s")
GRAPH_METRICS = (*METRICS, "median candidates (95%)", "median gates")


def measure_search(problem: Any, **settings: Any) -> list[Any]:
    """Run a search on `problem` with `settings`, and return a table value for each of `METRICS`."""
    search = jaxgp.ant if isinstance(problem, str) and is_available(problem) else jaxgp.circuit
    start_time = time.process_time()
    cell = search(problem, **settings).only_cell
    seconds = time.process_time() - start_time
    evaluations, solved, _ = cell.data
    metrics = [
        f"{solved.sum():,} of {len(solved):,}",
        stats.effort(evaluations, solved, cell.settings["generation"]),
        stats.candidates_per_solution(evaluations, solved),
        f"{cell.summary['work'] / solved.sum():,.0f}" if solved.any() else None,
        f"{seconds:.1f}",
    ]
    if settings.get("method") == "graph-climb":
        median = stats.median(np.where(solved, evaluations, np.inf))
        metrics.append(stats.Estimate(median.value, median.low, median.high))
        metrics.append(f"{np.median(cell.column('size')):.0f}")
    return metrics


def measure_graph_climbing(runs: int, seed: int) -> list[Table]:
    """Run graph climbing with `seed` on parity, multiplier and 3-input targets; return 3 tables."""

    def measure_targets(subject: str, baseline_heading: str, published: dict, runs: int) -> Table:
        settings = {"method": "graph-climb", "runs": runs, "seed": seed}
        rows = [
            [x, f"{baseline:,}", *measure_search(x, **settings)]
            for x, baseline in published.items()
        ]
        title = f"Graph climbing on {subject}, in complete circuits"
        return Table(title, ("target", baseline_heading, *GRAPH_METRICS), rows)

    return [
        measure_targets("even parity", "published effort", PARITY_EFFORTS, runs),
        measure_targets("the multiplier", "Goldman and Punch's median", MULTIPLIER, runs // 5),
        measure_targets(
            "Lang's five hardest", "Lang's climber, a solution", LANGS_HILL_CLIMBER, runs
        ),
    ]


def build_report(runs: int, seed: int) -> Document:
    """Measure every search with `runs` runs from `seed`, and return the report."""
    settings = {"runs": runs, "seed": seed}
    ant_rows = [
        [name, label, f"{effort:,}", source, *measure_search(name, prior=prior, **settings)]
        for name, (effort, source) in ANT_EFFORTS.items()
        if is_available(name)
        for label, prior in PRIORS.items()
    ]
    graph_tables = measure_graph_climbing(runs, seed)
    goal_splitting_rows = [
        [target, *measure_search(target, **settings)]
        for target in (*PARITY_EFFORTS, *LANGS_HILL_CLIMBER)
    ]
    hill_climbing_rows = [
        [rule, f"{cost:,}", *measure_search(rule, method="hill-climb", **settings)]
        for rule, cost in LANGS_HILL_CLIMBER.items()
    ]
    held_out_rows = [
        [name, label, *measure_search(name, runs=runs // 10, seed=seed, prior=prior)]
        for name in ("los-altos", "generated-100", "generated-101", "generated-torus-100")
        if is_available(name)
        for label, prior in PRIORS.items()
    ]
    gp_row = measure_search("multiplexer-11", runs=runs // 10, seed=seed, **MULTIPLEXER)
    gates = MULTIPLEXER["gate_set"]
    metrics = measure_search("multiplexer-11", gate_set=gates, **settings)
    goal_splitting_rows.append([f"multiplexer-11 with {gates}", *metrics])
    blocks = [
        Text(format_provenance()),
        Text(
            "Effort is Koza's at 99%, by the sound estimate of docs/statistics.md. Work is nodes "
            "evaluated for trees and graphs, gates built for goal-split, and steps for ants. CPU "
            "seconds are for all of a row's runs, with any compilation."
        ),
        Heading("Ants"),
        Text(
            "A candidate is a complete ant. With its prior, splice climbing steps onto food by "
            "design. The published searches have to learn that, so compare them with the rows "
            "without it (--no-prior). Both were tuned on trails of our own that imitate these two."
        ),
        Table(
            "Splice climbing and published efforts, in complete ants",
            ("trail", "prior", "published", "by", *METRICS),
            ant_rows,
        ),
        Table(
            "Splice climbing on other trails that it was not tuned on, in complete ants",
            ("trail", "prior", *METRICS),
            held_out_rows,
        ),
        Heading("Circuits as graphs"),
        Text(
            "A candidate is a complete circuit of AND, OR, NAND and NOR, scored on every row. "
            "Graph climbing sees which rows of which outputs a candidate gets wrong, where the "
            "published searches see how many. Its defaults were tuned on other functions, "
            "which docs/methods.md lists."
        ),
        *graph_tables,
        Heading("Circuits as trees"),
        Table(
            "Hill climbing on Lang's five hardest, in complete circuits",
            ("rule", "Lang's climber, a solution", *METRICS),
            hill_climbing_rows,
        ),
        Table(
            "GP on the 11-multiplexer with AND, OR, NOT and IF, in complete circuits",
            METRICS,
            [gp_row],
        ),
        Text(
            "GP there has "
            + ", ".join(f"{name} {x}" for name, x in list(MULTIPLEXER.items())[2:])
            + "."
        ),
        Heading("Goal splitting"),
        Text(
            "Goal splitting is constructive, not evolutionary. Its candidate is one comparison of "
            "a signal with a goal, so these values are not comparable with those above, or with "
            "published efforts, which count complete circuits."
        ),
        Table("Goal splitting, in signal comparisons", ("target", *METRICS), goal_splitting_rows),
    ]
    return Document("Efforts", blocks)


@click.command(help=__doc__)
@click.option("--runs", default=1000, type=click.IntRange(10), help="Slow searches use a tenth.")
@click.option("--seed", default=2027)
@click.option("--out", type=Path)
def main(runs: int, seed: int, out: Path | None) -> None:
    jaxgp.configure()
    text = markdown(build_report(runs, seed))
    click.echo(text)
    if out:
        out.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
