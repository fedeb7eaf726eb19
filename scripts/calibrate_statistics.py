"""Measure the bias and coverage of jaxgp.stats on simulated runs with known true values.

python scripts/calibrate_statistics.py > results/statistics.md
"""

import argparse
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.stats

from jaxgp import stats

RUN_COUNTS = (20, 100, 1000)
MEAN_LENGTH = 10_000
# A distribution of run lengths, and the evaluations per generation.
DISTRIBUTIONS = {
    "exponential": (scipy.stats.expon(scale=MEAN_LENGTH), 1),
    "exponential, step 500": (scipy.stats.expon(scale=MEAN_LENGTH), 500),
    "peaked (gamma 3), step 50": (scipy.stats.gamma(3, scale=MEAN_LENGTH / 3), 50),
    "sharp (gamma 25)": (scipy.stats.gamma(25, scale=MEAN_LENGTH / 25), 1),
    "heavy (lognormal 1)": (scipy.stats.lognorm(1, scale=MEAN_LENGTH), 1),
    "very heavy (lognormal 2)": (scipy.stats.lognorm(2, scale=MEAN_LENGTH), 1),
}
DISTINCT_DISTRIBUTIONS = [name for name in DISTRIBUTIONS if name != "exponential, step 500"]
# Each run is stopped at one of these quantiles of its distribution, drawn at random.
BUDGETS = {"none": (1.0,), "50%": (0.5,), "25% or 75%": (0.25, 0.75), "10%": (0.1,)}
type Row = Sequence[object]


class SimulatedSearch(NamedTuple):
    """A simulated method: a distribution of run lengths, and the budgets that censor its runs."""

    distribution: Any
    step: int
    budgets: np.ndarray

    @classmethod
    def from_name(cls, name: str, quantiles: Sequence[float]) -> Self:
        distribution, step = DISTRIBUTIONS[name]
        return cls(distribution, step, np.ceil(distribution.ppf(quantiles) / step) * step)

    def simulate_studies(
        self, rng: np.random.Generator, study_count: int, run_count: int
    ) -> Iterator[stats.Runs]:
        run_lengths = np.ceil(self.distribution.rvs((study_count, run_count), random_state=rng))
        budgets = rng.choice(self.budgets, (study_count, run_count))
        return map(stats.Runs, np.minimum(run_lengths, budgets), run_lengths <= budgets)

    def compute_cost(self) -> float:
        if math.isinf(self.budgets[0]):
            return self.distribution.mean() + 0.5  # Lengths are rounded up.
        expected_evaluations = sum(
            self.distribution.sf(np.arange(budget)).sum() for budget in self.budgets
        )
        return expected_evaluations / self.distribution.cdf(self.budgets).sum()

    def compute_effort(self) -> float:
        lengths = np.arange(self.step, min(self.budgets.max(), 20 * MEAN_LENGTH) + 1, self.step)
        return (lengths * np.ceil(math.log(0.01) / self.distribution.logsf(lengths))).min()


def format_bias(values: Iterable[float], true_value: float) -> str:
    """Return the median of `values` divided by `true_value`, as a string."""
    return f"{np.median(list(values)) / true_value:.2f}"


def format_coverage(estimates: Iterable[Sequence[float]], true_value: float) -> str:
    """Return the percentage of the intervals in `estimates` that contain `true_value`."""
    return format_percentage(low <= true_value <= high for _, low, high in estimates)


def format_percentage(flags: Iterable[bool]) -> str:
    """Return the percentage of `flags` that are true, as a string."""
    return f"{100 * np.mean(list(flags)):.1f}"


def calibrate_single_groups(rng: np.random.Generator, study_count: int) -> Iterator[Row]:
    """Yield a header, then rows with the bias and interval coverage of single-group estimators.

    Each row simulates `study_count` studies with `rng`, for one distribution, budget and run count.
    """
    yield ("Distribution", "Budget", "Runs", "Koza's minimum: bias", "Effort: bias", "low", "high",
           "coverage", "Cost: bias", "coverage", "Curve: coverage")  # fmt: skip
    for name, budget in product(DISTRIBUTIONS, BUDGETS):
        search = SimulatedSearch.from_name(name, BUDGETS[budget])
        true_effort, true_cost = search.compute_effort(), search.compute_cost()
        probe_length = np.floor(search.distribution.ppf(0.8 * max(BUDGETS[budget])))
        for run_count in RUN_COUNTS:
            minima, efforts, costs, points = [], [], [], []
            for evaluations, solved, _ in search.simulate_studies(rng, study_count, run_count):
                minima.append(stats.koza_minimum(evaluations, solved, search.step).value)
                efforts.append(stats.effort(evaluations, solved, search.step))
                costs.append(stats.candidates_per_solution(evaluations, solved))
                lengths, *band = stats.success_curve(evaluations, solved, points=run_count + 1)
                point = max(np.searchsorted(lengths, probe_length, side="right") - 1, 0)
                points.append([column[point] for column in band])
            yield (
                name,
                budget,
                run_count,
                format_bias(minima, true_effort),
                *(format_bias(column, true_effort) for column in zip(*efforts, strict=True)),
                format_coverage(efforts, true_effort),
                format_bias((cost.value for cost in costs), true_cost),
                format_coverage(costs, true_cost),
                format_coverage(points, search.distribution.cdf(probe_length)),
            )


def calibrate_cost_ratios(rng: np.random.Generator, study_count: int) -> Iterator[Row]:
    """Yield a header, then rows with the coverage and false positive rate of `stats.cost_ratio`.

    Each row simulates `study_count` studies with `rng`, for one distribution, budget and run count.
    """
    yield ("Distribution", "Budget", "Runs", "Coverage against exponential",
           "False positives against itself")  # fmt: skip
    reference = SimulatedSearch.from_name("exponential", BUDGETS["50%"])
    for name, budget in product(DISTINCT_DISTRIBUTIONS, ("none", "10%")):
        search = SimulatedSearch.from_name(name, BUDGETS[budget])
        for run_count in RUN_COUNTS:
            studies, replicates, reference_studies = (
                list(method.simulate_studies(rng, study_count, run_count))
                for method in (search, search, reference)
            )
            ratios = (ratio.estimate for ratio in map(stats.cost_ratio, studies, reference_studies))
            false_positives = (
                ratio.p_value < 0.05 for ratio in map(stats.cost_ratio, studies, replicates)
            )
            yield (
                name,
                budget,
                run_count,
                format_coverage(ratios, search.compute_cost() / reference.compute_cost()),
                format_percentage(false_positives),
            )


def calibrate_means_of_ratios(rng: np.random.Generator, study_count: int) -> Iterator[Row]:
    """Yield a header, then rows with the coverage of `stats.mean_of_ratios` and `geometric_mean`.

    Each row simulates `study_count` studies with `rng`, each of 5 cost ratios of 100-run groups.
    """
    yield "Expected solutions in five numerators", "Mean: coverage", "Geometric mean: coverage"
    run_count = 100
    reference = SimulatedSearch.from_name("exponential", BUDGETS["50%"])
    for expected in ((0.5, 1, 2, 4, 8), (2,) * 5, (4,) * 5, (10,) * 5, (50,) * 5):
        cells = [
            SimulatedSearch.from_name("peaked (gamma 3), step 50", [k / run_count])
            for k in expected
        ]
        true_values = np.array([cell.compute_cost() / reference.compute_cost() for cell in cells])
        by_cell = []
        for cell in cells:
            groups = [x.simulate_studies(rng, study_count, run_count) for x in (cell, reference)]
            by_cell.append(map(stats.cost_ratio, *groups))
        studies = [[ratio.estimate for ratio in study] for study in zip(*by_cell, strict=True)]
        yield (
            ", ".join(map(str, expected)),
            format_coverage(map(stats.mean_of_ratios, studies), true_values.mean()),
            format_coverage(map(stats.geometric_mean, studies), scipy.stats.gmean(true_values)),
        )


def calibrate_means(rng: np.random.Generator, study_count: int) -> Iterator[Row]:
    """Yield a header, then a row per distribution with the 95% interval coverage of `stats.mean`.

    Each value is the percentage of `study_count` samples, generated with `rng`, whose interval
    contains the true mean. The columns are the sample sizes in `RUN_COUNTS`.
    """
    yield "Distribution", *(f"{run_count} runs" for run_count in RUN_COUNTS)
    for name in DISTINCT_DISTRIBUTIONS:
        distribution, _ = DISTRIBUTIONS[name]
        samples = (
            distribution.rvs((study_count, run_count), random_state=rng) for run_count in RUN_COUNTS
        )
        yield (
            name,
            *(format_coverage(map(stats.mean, sample), distribution.mean()) for sample in samples),
        )


def calibrate_effect_sizes(rng: np.random.Generator, study_count: int) -> Iterator[Row]:
    """Yield a header, then rows with the 95% interval coverage of `stats.vargha_delaney`.

    Each row samples `study_count` pairs of groups with `rng`, for each size in `RUN_COUNTS`.
    """
    yield "Fitness of the two groups", "True A", *(f"{run_count} runs" for run_count in RUN_COUNTS)
    normal, binomial = scipy.stats.norm, scipy.stats.binom
    levels = np.arange(97)
    for name, first, second in (
        ("normal, equal", normal(), normal()),
        ("normal, one 4 times as wide", normal(0, 4), normal()),
        ("normal, 2 deviations apart", normal(2), normal()),
        ("mostly at the maximum, equal", binomial(96, 0.998), binomial(96, 0.998)),
        ("mostly at the maximum, different", binomial(96, 0.999), binomial(96, 0.99)),
    ):
        if name.startswith("normal"):
            true_value = normal.cdf(
                (first.mean() - second.mean()) / np.hypot(first.std(), second.std())
            )
        else:
            true_value = first.pmf(levels) @ (second.cdf(levels) - second.pmf(levels) / 2)
        cells = []
        for run_count in RUN_COUNTS:
            samples = (
                distribution.rvs((study_count, run_count), random_state=rng)
                for distribution in (first, second)
            )
            estimates = (effect.estimate for effect in map(stats.vargha_delaney, *samples))
            cells.append(format_coverage(estimates, true_value))
        yield name, f"{true_value:.2f}", *cells


def measure_false_positives(rng: np.random.Generator, study_count: int) -> Iterator[Row]:
    """Yield a header, then rows with the percentage of p < 0.05 between equivalent groups.

    Each row simulates `study_count` pairs of groups with `rng`, of 3, 5, 8, 10 or 20 runs each.
    """
    yield "Runs a group", "Cost", "Ranks, no ties", "Ranks, 80% tied"
    search = SimulatedSearch.from_name("exponential", BUDGETS["50%"])
    for run_count in (3, 5, 8, 10, 20):
        groups = [list(search.simulate_studies(rng, study_count, run_count)) for _ in range(2)]
        distinct = rng.random((2, study_count, run_count))
        tests = [
            map(stats.cost_ratio, *groups),
            map(stats.vargha_delaney, *distinct),
            map(stats.vargha_delaney, *np.maximum(distinct, 0.8)),
        ]
        percentages = (format_percentage(x.p_value < 0.05 for x in results) for results in tests)
        yield run_count, *percentages


def calibrate_counts(rng: np.random.Generator, study_count: int) -> Iterator[Row]:
    """Yield a header, then rows with the coverage of `success_rates` and `candidates_per_hit`.

    Each row samples `study_count` binomial counts with `rng`.
    """
    yield "Trials", "Expected successes", "Success rate", "Candidates per hit"
    cases = [*product(RUN_COUNTS, (2, 10, 19)), *product([10**12], (0.17, 2, 1000))]
    for trials, expected in cases:
        probability = expected / trials
        hits = rng.binomial(trials, probability, study_count)
        rates = zip(*stats.success_rates(hits, trials), strict=True)
        costs = (stats.candidates_per_hit(trials, hit_count) for hit_count in hits)
        yield (
            f"{trials:,}",
            expected,
            format_coverage(rates, probability),
            format_coverage(costs, 1 / probability),
        )


TABLES = {
    "Effort, candidates per solution (cost) and the success curve": calibrate_single_groups,
    "Ratio of two costs": calibrate_cost_ratios,
    "Means of ratios, 100 runs a cell": calibrate_means_of_ratios,
    "Mean: coverage": calibrate_means,
    "Effect size: coverage": calibrate_effect_sizes,
    "Small groups that do not differ: percentage with p below 0.05": measure_false_positives,
    "Counts: coverage": calibrate_counts,
}
PREFACE = """# Calibration of the statistics

`python scripts/calibrate_statistics.py --studies {studies} --seed {seed}`

Each value comes from {studies:,} simulated studies. **Bias** is the median estimate over the true
value, so 1.00 is none; **low** and **high** are the same for the interval's ends. **Coverage** is
the percentage of 95% intervals that contain the true value, with a standard error of {error:.1f}.
**Budget** is the fraction of runs that solve before they are censored; with two fractions, each run
has one or the other. The curve is read where four fifths of the larger fraction have solved."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000, help="simulated studies per value")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.studies < 1 or options.seed < 0:
        parser.error("--studies must be positive, and --seed non-negative")
    print(PREFACE.format(**vars(options), error=math.sqrt(95 * 5 / options.studies)))
    for title, generate_rows in TABLES.items():
        header, *rows = generate_rows(np.random.default_rng(options.seed), options.studies)
        print(f"\n## {title}\n")
        for row in (header, ["---"] * len(header), *rows):
            print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    main()
