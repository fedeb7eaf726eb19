"""Lang's study: its entry point, tables and figures."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxgp import stats
from jaxgp.circuits.exact import smallest_formulas
from jaxgp.circuits.sampling import RuleCounts, count_circuits
from jaxgp.circuits.scoring import Logic
from jaxgp.papers.lang import claims
from jaxgp.papers.lang.experiment import GATE_COUNT, Evidence, run_searches
from jaxgp.papers.lang.published import (
    COST_BY_POPULATION,
    COSTS,
    FACTOR_ON_HARDEST,
    POPULATION_TARGET,
    RGAT_SAMPLES,
)
from jaxgp.papers.study import (
    Findings,
    Request,
    Rounded,
    build_rejections_table,
    convert_to_records,
    make_rounded_float,
)
from jaxgp.papers.verdicts import estimate_cost
from jaxgp.report.document import Block, Heading, Picture, Table, Text
from jaxgp.report.figures import COLOURS, TEXT_COLOUR, new_figure
from jaxgp.report.formatting import Count, format_count
from jaxgp.stats import Estimate, Runs

# By target, the costs of RGAT, GP and hill climbing.
type Costs = dict[int, tuple[Estimate, Estimate, Estimate]]
# The published cost of a target that RGAT never solved.
_UNSOLVED_COST = Estimate(math.inf, RGAT_SAMPLES, math.inf)
_INITIALISATION_NOTE = (
    "Lang quotes the figure for 1,000 circuits from Koza's study of population sizes, without its "
    'settings. So GP runs both ways: from uniform trees of 20 gates, as above, and ("ramped") from '
    "ramped half-and-half to depth 6, as Koza's usually did. The ramped reading is fitted: it was "
    "chosen for agreeing with that figure, and is not checked against Koza's book."
)


def run_study(request: Request) -> Findings:
    """Run RGAT, GP and hill climbing on Lang's 80 targets, and build the report."""
    rule_counts = count_circuits(
        request.samples, GATE_COUNT, request.seed, request.get_execution_options("rgat")
    )
    request.devices_used.append(rule_counts.device)
    searches = run_searches(request)
    evidence = searches.build_evidence(np.asarray(rule_counts.exact))
    minimal_formulas = smallest_formulas(Logic())
    costs = {
        rule: (
            stats.candidates_per_hit(rule_counts.samples, int(rule_counts.counts[rule])),
            estimate_cost(evidence.gp[rule]),
            estimate_cost(evidence.climbing[rule]),
        )
        for rule in evidence.rules_by_difficulty
    }
    exact = {rule: Estimate(*[1 / evidence.solution_probability[rule]] * 3) for rule in costs}
    main = _build_main_table(costs, evidence, minimal_formulas)
    hardest = _build_hardest_table(evidence)
    populations = _build_populations_table(evidence)
    agreement = _measure_agreement(costs, exact)
    rejected = build_rejections_table(
        {"GP": list(searches.gp.values()), "hill climbing": list(searches.climbing.values())}
        | {f"GP, population {size:,}": [cell] for size, cell in searches.populations.items()}
        | {f"Ramped GP, population {size:,}": [cell] for size, cell in searches.ramped.items()}
    )
    factor = claims.estimate_mean_factor(evidence)
    target = POPULATION_TARGET
    uniform, ramped = (
        {size: estimate_cost(runs) for size, runs in by_size.items()}
        for by_size in (evidence.populations, evidence.ramped)
    )
    blocks: list[Block] = [
        Picture(
            "against-gp",
            "The paper's Figure 1. Each target has a point for RGAT and one for hill climbing, "
            "and a point below the dotted line cost less than GP did. Our RGAT's costs are exact. "
            "Faint lines are 95% intervals. A triangle is a bound, which points to the cost.",
            lambda: _draw_cost_scatter([(exact[rule], *row[1:]) for rule, row in costs.items()]),
        ),
        main,
        Text(_describe_agreement(agreement, len(costs))),
        Heading("The five hardest targets"),
        hardest,
        Text(
            f"The mean factor is {factor}, and the paper's is {FACTOR_ON_HARDEST}. This table has "
            f"all of GP's trials on these targets, and the one above the first {request.runs:,}."
        ),
        Heading(f"Larger populations, on target {target}"),
        Text(_INITIALISATION_NOTE),
        populations,
        Picture(
            "populations",
            f"GP's cost on target {target} by population, beside hill climbing's. Bars and the "
            "band are 95% intervals. The ramped start was chosen for agreeing with the paper.",
            lambda: _draw_cost_by_population(uniform, ramped, costs[target][2]),
        ),
        Heading("Limits"),
        rejected,
    ]
    return Findings(
        "Lang: hill climbing against genetic search on circuits",
        f"GP and hill climbing made {format_count(request.runs, 'trial')} on each of {len(costs)} "
        "targets. A target is a function of three inputs, whose number is its truth table in "
        "binary. Random generate and test (RGAT) drew "
        f"{format_count(rule_counts.samples, 'circuit')} of {GATE_COUNT} gates. A cost is "
        "candidates per solution, with those of failed trials included.",
        claims.evaluate_claims(evidence),
        blocks,
        {"factor_on_hardest": factor, "agreement": agreement}
        | {str(x.name): convert_to_records(x) for x in (main, hardest, populations, rejected)},
        [_build_counts_table(evidence, rule_counts, minimal_formulas)],
    )


def _build_main_table(
    costs: Costs, evidence: Evidence, minimal_formulas: dict[int, tuple[int, str]]
) -> Table:
    rows = []
    for rule, measured_costs in costs.items():
        published = (make_rounded_float(value) or _UNSOLVED_COST for value in COSTS[rule])
        pairs = (value for pair in zip(measured_costs, published, strict=True) for value in pair)
        rows.append(
            [
                rule,
                minimal_formulas[rule][0],
                Rounded(1 / evidence.solution_probability[rule]),
                *pairs,
            ]
        )
    header = ["target", "fewest gates", "RGAT exact", "RGAT", "RGAT paper", "GP", "GP paper"]
    header += ["hill climbing", "hill climbing paper"]
    return Table("Candidates per solution, easiest target first", header, rows, "table")


def _count_trials(runs: Runs) -> list[Count]:
    return [Count(np.size(runs.solved)), Count(np.count_nonzero(runs.solved))]


def _build_hardest_table(evidence: Evidence) -> Table:
    rows = []
    for rule, factor in claims.estimate_hardest_factors(evidence).items():
        gp = evidence.gp_on_hardest[rule]
        _, published_gp, published_climbing = COSTS[rule]
        measured_costs = [
            *_count_trials(gp),
            estimate_cost(gp),
            estimate_cost(evidence.climbing[rule]),
            factor,
        ]
        rows.append([rule, *measured_costs, Rounded(published_gp / published_climbing)])
    header = ["target", "GP trials", "GP solved", "GP", "hill climbing", "factor", "factor paper"]
    return Table("GP's cost over hill climbing's", header, rows, "hardest")


def _build_populations_table(evidence: Evidence) -> Table:
    def get_columns(runs: Runs | None) -> list[Any]:
        return [None] * 3 if runs is None else [*_count_trials(runs), estimate_cost(runs)]

    published, ramped = COST_BY_POPULATION, evidence.ramped
    rows = [
        [
            Count(size),
            *get_columns(runs),
            make_rounded_float(published.get(size)),
            *get_columns(ramped.get(size)),
        ]
        for size, runs in evidence.populations.items()
    ]
    header = ["population", "trials", "solved", "GP", "GP paper"]
    header += ["ramped trials", "ramped solved", "ramped GP"]
    return Table("Candidates per solution", header, rows, "populations")


def _build_counts_table(
    evidence: Evidence, rule_counts: RuleCounts, minimal_formulas: dict[int, tuple[int, str]]
) -> Table:
    def sum_runs(runs: Runs) -> list[int]:
        return [int(np.asarray(runs.evaluations).sum()), int(np.count_nonzero(runs.solved))]

    rows = [
        [
            rule,
            int(rule_counts.counts[rule]),
            *sum_runs(gp),
            *sum_runs(climbing),
            minimal_formulas[rule][1],
        ]
        for (rule, gp), climbing in zip(
            evidence.gp.items(), evidence.climbing.values(), strict=True
        )
    ]
    header = ["target", "RGAT hits", "GP candidates", "GP solutions", "hill climbing candidates"]
    return Table("", [*header, "hill climbing solutions", "smallest formula"], rows, "counts")


def _measure_agreement(costs: Costs, exact: dict[int, Estimate]) -> dict[str, Any]:
    def compare_with_paper(method: int) -> dict[str, Any]:
        ratios = [
            Estimate(*np.divide(row[method], COSTS[rule][method] or math.nan))
            for rule, row in costs.items()
            if math.isfinite(row[method].value)
        ]
        mean = stats.geometric_mean(ratios) if ratios else Estimate(math.nan, 0, math.inf)
        return {"targets": len(ratios), "over_paper": mean}

    covered = sum(row[0].low <= exact[rule].value <= row[0].high for rule, row in costs.items())
    return {
        "rgat_covered": covered,
        "gp": compare_with_paper(1),
        "hill_climbing": compare_with_paper(2),
    }


def _describe_agreement(agreement: dict[str, Any], target_count: int) -> str:
    gp, climbing = agreement["gp"], agreement["hill_climbing"]
    return (
        f"As a geometric mean, our costs are {gp['over_paper']} times the paper's for GP, over the "
        f"{gp['targets']} targets that it solved, and {climbing['over_paper']} times for hill "
        f"climbing, over {climbing['targets']}. The interval of sampled RGAT holds the exact cost "
        f"on {agreement['rgat_covered']} of {target_count} targets."
    )


_LIMITS = (3, 1e8)
_SERIES = (("RGAT", "+", COLOURS[1]), ("hill climbing", "D", COLOURS[0]))


def _draw_cost_scatter(costs: list[tuple[Estimate, Estimate, Estimate]]) -> Any:
    """Draw the paper's Figure 1 twice: from the measured `costs`, and from the published ones."""
    published = [
        [Estimate(x, x, x) if x else _UNSOLVED_COST for x in row] for row in COSTS.values()
    ]
    sides: dict[str, Any] = {"Ours": costs, "The paper's": published}
    figure, panels = new_figure(1, 2, (9.6, 4.9), sharex=True, sharey=True)
    for axes, (title, rows) in zip(panels, sides.items(), strict=True):
        rgat, gp, climbing = zip(*rows, strict=True)
        axes.plot(_LIMITS, _LIMITS, ":", color=TEXT_COLOUR, linewidth=1, label="as costly as GP")
        for other, style in zip((rgat, climbing), _SERIES, strict=True):
            _plot_estimates(axes, np.array(gp), np.array(other), *style)
        axes.plot([], [], ">", color=TEXT_COLOUR, markerfacecolor="none", label="no solution found")
        axes.set(xscale="log", yscale="log", xlim=_LIMITS, ylim=_LIMITS, title=title)
        axes.set_xlabel("GP: candidates per solution")
    panels[0].set_ylabel("The same for RGAT or hill climbing")
    panels[0].legend(loc="upper left")
    return figure


def _plot_estimates(
    axes: Any, xs: np.ndarray, ys: np.ndarray, name: str, marker: str, colour: str
) -> None:
    """Plot the estimates `xs` against `ys` on `axes`, with triangle markers for lower bounds."""
    x_bound, y_bound = np.isinf(xs[:, 0]), np.isinf(ys[:, 0])
    x, y = np.where(x_bound, xs[:, 1], xs[:, 0]), np.where(y_bound, ys[:, 1], ys[:, 0])
    is_finite = ~x_bound & ~y_bound
    axes.hlines(y[is_finite], *xs[is_finite, 1:].T, colour, linewidth=0.6, alpha=0.35)
    axes.vlines(x[is_finite], *ys[is_finite, 1:].T, colour, linewidth=0.6, alpha=0.35)
    style = {"color": colour, "markerfacecolor": "none", "markersize": 6 if marker == "+" else 4}
    axes.plot(x[is_finite], y[is_finite], marker, label=name, **style)
    for bound, triangle in ((x_bound, ">"), (y_bound, "^")):
        axes.plot(x[bound], y[bound], triangle, **style | {"markersize": 6})


def _draw_cost_by_population(
    uniform: Mapping[int, Estimate], ramped: Mapping[int, Estimate], climbing: Estimate
) -> Any:
    figure, axes = new_figure(size=(6.4, 4.2))
    starts = {"GP, uniform start": (uniform, COLOURS[2]), "GP, ramped start": (ramped, COLOURS[1])}
    has_bound = False
    for name, (costs, colour) in starts.items():
        sizes, (value, low, high) = np.array(list(costs)), np.array(list(costs.values())).T
        is_finite = np.isfinite(value)
        axes.plot(sizes[is_finite], value[is_finite], "o-", color=colour, label=name)
        axes.vlines(sizes[is_finite], low[is_finite], high[is_finite], colour)
        axes.plot(sizes[~is_finite], low[~is_finite], "^", color=colour)
        has_bound |= not is_finite.all()
    axes.plot(
        *zip(*COST_BY_POPULATION.items(), strict=True), "x", color=TEXT_COLOUR, label="paper's GP"
    )
    if math.isfinite(climbing.value):
        axes.axhline(climbing.value, color=COLOURS[0], label="hill climbing")
        axes.axhspan(climbing.low, climbing.high, color=COLOURS[0], alpha=0.12, linewidth=0)
    published_cost = COSTS[POPULATION_TARGET][2]
    axes.axhline(
        published_cost, color=TEXT_COLOUR, linestyle=":", linewidth=1, label="paper's hill climbing"
    )
    if has_bound:
        axes.plot([], [], "^", color=TEXT_COLOUR, label="no solution: at least this")
    axes.set(xscale="log", yscale="log", xlabel="Population", ylabel="Candidates per solution")
    axes.set_xticks(list(uniform))
    axes.set_xticks([], minor=True)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
