"""Pairwise comparison of groups of runs by cost, fitness, size and any other metric."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxgp.base.errors import InputError, require
from jaxgp.stats.cost import Difference, compare_costs, fit_cost
from jaxgp.stats.estimate import CONFIDENCE, Estimate, compute_critical_z, format_number
from jaxgp.stats.metric import Metric
from jaxgp.stats.runs import Floats, Runs, validate_runs, validate_vector
from jaxgp.stats.small_samples import MAX_RANK_TEST_RUN_COUNT, compute_rank_p_value, is_enumerable

CANDIDATES = "candidates"
COST, FITNESS, SIZE = "cost", "fitness", "size"

# An estimate, its corrected p-value and whether that is significant; all None if not tested.
type TestResult = tuple[Estimate | None, float | None, bool | None]


class Comparison(NamedTuple):
    """The tests of one pair of groups.

    The p-values have Holm's correction over all pairs; the intervals have none. The three fields
    of a test are None if it was omitted, as it is for costs in different `units`.

    Attributes:
        first: The name of the first group.
        second: The name of the second group.
        ratio: The first group's candidates per solution divided by the second's.
        p_value: The p-value of `ratio`.
        significant: Whether the costs differ significantly.
        effect: The probability that a run of the first group has the higher final fitness.
        effect_p_value: The p-value of `effect`.
        effect_significant: Whether final fitness differs significantly.
        caveat: A description of any settings that make the groups less comparable.
        units: What each group's evaluations count.
        size_effect: The probability that a run of the first group has the smaller final size.
        size_p_value: The p-value of `size_effect`.
        size_significant: Whether final size differs significantly.
        metric: The name of the `Metric`, if the pair was tested in one.
        metric_effect: The probability that a run of the first group is better in the metric.
        metric_p_value: The p-value of `metric_effect`.
        metric_significant: Whether the metric differs significantly.
        fitness_name: The name that `winners` and `sentence` use for final fitness.
    """

    first: str
    second: str
    ratio: Estimate | None
    p_value: float | None
    significant: bool | None
    effect: Estimate | None = None
    effect_p_value: float | None = None
    effect_significant: bool | None = None
    caveat: str = ""
    units: tuple[str, str] = (CANDIDATES, CANDIDATES)
    size_effect: Estimate | None = None
    size_p_value: float | None = None
    size_significant: bool | None = None
    metric: str | None = None
    metric_effect: Estimate | None = None
    metric_p_value: float | None = None
    metric_significant: bool | None = None
    fitness_name: str = FITNESS

    @property
    def winners(self) -> dict[str, str]:
        """The better group in each measure whose difference is significant."""
        winners = {}
        if self.significant and self.ratio:
            winners[COST] = self.first if self.ratio.value < 1 else self.second
        for measure, (effect, _, significant) in self._get_rank_tests().items():
            if significant and effect:
                winners[measure] = self.first if effect.value > 0.5 else self.second
        return winners

    @property
    def sentence(self) -> str:
        """The test results formatted as text, starting with the test of `metric` if present."""
        tests = self._get_rank_tests().items()
        sentences = [_format_effect(self, measure, test) for measure, test in tests]
        sentences.insert(1 if self.metric else 0, _format_cost(self))
        return " ".join(filter(None, [*sentences, self.caveat]))

    @property
    def effects(self) -> dict[str, TestResult]:
        """The test results of final fitness and of size, keyed by "fitter" and "smaller"."""
        return {
            "fitter": (self.effect, self.effect_p_value, self.effect_significant),
            "smaller": (self.size_effect, self.size_p_value, self.size_significant),
        }

    @property
    def metric_test(self) -> TestResult:
        """The tuple (`metric_effect`, `metric_p_value`, `metric_significant`)."""
        return self.metric_effect, self.metric_p_value, self.metric_significant

    def _get_rank_tests(self) -> dict[str, TestResult]:
        """Return the Mann-Whitney results by measure name; `metric` overrides an equal name."""
        tests = {self.metric: self.metric_test} if self.metric else {}
        tests.setdefault(self.fitness_name, self.effects["fitter"])
        tests.setdefault(SIZE, self.effects["smaller"])
        return tests

    def as_dict(self) -> dict[str, Any]:
        """Convert the comparison to JSON data.

        Returns:
            The fields by name, with `winners` and `sentence`.
        """
        fields = self._asdict().items()
        serialised = {name: x.as_dict() if isinstance(x, Estimate) else x for name, x in fields}
        return serialised | {"winners": self.winners, "sentence": self.sentence}

    def __str__(self) -> str:
        return self.sentence


def compare(
    groups: Mapping[str, Runs],
    *,
    confidence: float = CONFIDENCE,
    pairs: Sequence[tuple[str, str]] | None = None,
    units: Mapping[str, str] | None = None,
    scales: Mapping[str, Any] | None = None,
    sizes: Mapping[str, tuple[Any, ArrayLike]] | None = None,
    metric: Metric | None = None,
) -> list[Comparison]:
    """Compare pairs of groups by cost, and by final fitness, size and `metric` where both have it.

    A test is omitted for a pair whose `units`, `scales`, size units or metric scales differ.

    Args:
        groups: The runs of each group, by name.
        confidence: The level of the intervals, and one minus the significance level.
        pairs: The pairs of names to compare. By default, all pairs.
        units: For each group, what its evaluations count.
        scales: For each group, what its fitness measures.
        sizes: For each group, what its sizes count and each run's final size.
        metric: A further value of each run, such as its test error.

    Returns:
        A `Comparison` for each pair.

    Raises:
        InputError: If there are fewer than two groups, or a group is invalid.
    """
    require(len(groups) >= 2, f"a comparison needs at least two groups of runs, not {len(groups)}")
    runs = {name: validate_group(name, group) for name, group in groups.items()}
    unit, scale = dict.fromkeys(runs, CANDIDATES) | dict(units or {}), scales or {}
    pairs = list(combinations(runs, 2)) if pairs is None else pairs
    # Fit each group once, regardless of how many pairs contain it.
    cost = {name: fit_cost(group.evaluations, group.solved) for name, group in runs.items()}
    ratios = {
        (a, b): compare_costs(cost[a], cost[b], confidence) for a, b in pairs if unit[a] == unit[b]
    }
    fitness = {k: (scale.get(k), x.fitness) for k, x in runs.items() if x.fitness is not None}
    negated_sizes = {
        name: (size_unit, -np.asarray(x)) for name, (size_unit, x) in (sizes or {}).items()
    }
    scores = {}
    if metric:
        scores = {x: (metric.get_scale(x), metric.compute_scores(x)) for x in metric.values}
    effects = [
        _compute_effects(values, pairs, confidence) for values in (fitness, negated_sizes, scores)
    ]
    by_cost, by_fitness, by_size, by_metric = (
        _correct_p_values(tests, 1 - confidence) for tests in (ratios, *effects)
    )
    untested: TestResult = (None, None, None)
    return [
        Comparison(
            a,
            b,
            *by_cost.get((a, b), untested),
            *by_fitness.get((a, b), untested),
            "",
            (unit[a], unit[b]),
            *by_size.get((a, b), untested),
            metric.name if metric and (a, b) in by_metric else None,
            *by_metric.get((a, b), untested),
        )
        for a, b in pairs
    ]


def _compute_effects(
    scaled_values: Mapping[str, tuple[Any, ArrayLike]],
    pairs: Sequence[tuple[str, str]],
    confidence: float,
) -> dict[tuple[str, str], Difference]:
    """Compute the Vargha-Delaney A for each of `pairs` with equal scales in `scaled_values`."""
    histograms = {name: build_histogram(values) for name, (_, values) in scaled_values.items()}
    return {
        (a, b): compute_effect(histograms[a], histograms[b], confidence)
        for a, b in pairs
        if a in scaled_values and b in scaled_values and scaled_values[a][0] == scaled_values[b][0]
    }


def _correct_p_values(
    tests: Mapping[tuple[str, str], Difference], alpha: float
) -> dict[tuple[str, str], tuple[Estimate, float, bool]]:
    p_values = apply_holm_correction([test.p_value for test in tests.values()]).tolist()
    return {
        pair: (test.estimate, p, p < alpha)
        for (pair, test), p in zip(tests.items(), p_values, strict=True)
    }


def apply_holm_correction(p_values: ArrayLike, tests: int = 0) -> Floats:
    """Apply Holm's correction, which controls the family-wise error rate.

    Args:
        p_values: The uncorrected p-values.
        tests: The size of the family, if `p_values` were selected from a larger one.

    Returns:
        The corrected p-values, in the same order.

    Raises:
        InputError: If `p_values` is not a vector of numbers from 0 to 1.
    """
    raw = validate_vector(p_values, "p-values")
    require(((raw >= 0) & (raw <= 1)).all(), "p-values must lie between 0 and 1")
    order = np.argsort(raw)
    corrected = np.empty_like(raw)
    corrected[order] = np.maximum.accumulate(
        raw[order] * (max(tests, raw.size) - np.arange(raw.size))
    )
    return np.minimum(corrected, 1)


def validate_group(name: str, group: Runs) -> Runs:
    """Return `group` as validated arrays, prefixing any error message with `name`."""
    evaluations, solved, fitness = Runs(*group)
    try:
        lengths, flags = validate_runs(evaluations, solved)
        if fitness is not None:
            fitness = validate_vector(fitness, "fitness", allow_infinity=True)
            require(
                fitness.size == flags.size,
                f"fitness has {fitness.size} entries for {flags.size} runs",
            )
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return Runs(lengths, flags, fitness)


def _format_cost(pair: Comparison) -> str:
    """Format the cost test of `pair`, naming a winner only if the difference is significant."""
    expensive, cheap, ratio = pair.first, pair.second, pair.ratio
    if ratio is None or pair.p_value is None:
        return (
            f"{pair.first} counts {pair.units[0]} and {pair.second} counts {pair.units[1]}, "
            "so their costs cannot be compared."
        )
    if math.isnan(ratio.value):
        return (
            f"Neither {pair.first} nor {pair.second} found a solution, so their costs cannot be "
            "compared."
        )
    if not pair.significant:
        return (
            f"{pair.first} and {pair.second} do not differ significantly in cost "
            f"({_format_p_clause(pair.p_value)})."
        )
    if ratio.value < 1:
        expensive, cheap, ratio = cheap, expensive, ratio.compute_reciprocal()
    if math.isinf(ratio.value):
        factor = f"found no solution and needs at least {format_number(ratio.low)}"
    else:
        factor = f"needs {ratio}"
    return (
        f"{cheap} did better in cost. {expensive} {factor} times as many {pair.units[0]} per "
        f"solution: the difference is significant ({_format_p_clause(pair.p_value)})."
    )


def _format_effect(pair: Comparison, measure: str, test: TestResult) -> str:
    """Format the rank `test` of `measure` for `pair`, naming a winner only if it is significant."""
    effect, p_value, significant = test
    if effect is None or p_value is None:
        return ""
    name = format_metric_name(measure)
    if not significant:
        return f"There is no significant difference in {name} ({_format_p_clause(p_value)})."
    winner, loser = pair.first, pair.second
    if effect.value < 0.5:
        winner, loser = loser, winner
        effect = Estimate(1 - effect.value, 1 - effect.high, 1 - effect.low)
    return (
        f"{winner} did better in {name}. One of its runs beats one of {loser} with probability "
        f"{effect}, where 0.5 is even: the difference is significant ({_format_p_clause(p_value)})."
    )


def format_metric_name(name: str) -> str:
    """Replace the underscores in `name` with spaces: "test_errors" becomes "test errors"."""
    return name.replace("_", " ")


def format_p_value(p_value: float) -> str:
    """Format `p_value` to two significant digits, or as "< 0.001"."""
    return "< 0.001" if p_value < 0.001 else f"{float(p_value):.2g}"


def _format_p_clause(p_value: float) -> str:
    return f"p = {format_p_value(p_value)}".replace("= <", "<")


class Histogram(NamedTuple):
    """The distinct values of a sample in ascending order, and the count of each."""

    values: Floats
    counts: Floats


def vargha_delaney(
    first: ArrayLike, second: ArrayLike, *, confidence: float = CONFIDENCE
) -> Difference:
    """Estimate Vargha and Delaney's effect size A, and test whether it is 0.5.

    A is the probability that a value of `first` exceeds one of `second`, with ties counting half.
    The interval inverts a score test, so it has nonzero width even at A = 0 or 1. The p-value is
    that of the Mann-Whitney test: exact for small groups, and otherwise a normal approximation
    that allows for ties and for unequal variances.

    Args:
        first: The final fitness of each run of the first group.
        second: The final fitness of each run of the second group.
        confidence: The level of the interval.

    Returns:
        A with its interval, and the two-sided p-value.

    Raises:
        InputError: If a group is empty or contains NaN.
    """
    return compute_effect(build_histogram(first), build_histogram(second), confidence)


def build_histogram(fitness: ArrayLike) -> Histogram:
    """Count the occurrences of each distinct value in `fitness`, which must not be empty."""
    values, counts = np.unique(
        validate_vector(fitness, "fitness", allow_infinity=True), return_counts=True
    )
    require(values.size, "an effect size needs at least one run in each group")
    return Histogram(values, counts.astype(float))


def compute_effect(first: Histogram, second: Histogram, confidence: float) -> Difference:
    """Return the Vargha-Delaney A of `first` over `second` at `confidence`, with its p-value."""
    from scipy import optimize  # Slow to import, and `summarise` does not need it.

    z = compute_critical_z(confidence)
    m, n = float(first.counts.sum()), float(second.counts.sum())
    wins, losses = (
        _compute_win_fractions(first.values, second),
        _compute_win_fractions(second.values, first),
    )
    value = float(np.average(wins, weights=first.counts))

    scale = _compute_tie_correction(first, second)
    if 0 < value < 1:
        observed = _compute_variance_of_mean(wins, first.counts) + _compute_variance_of_mean(
            losses, second.counts
        )
        scale = max(scale, observed / _compute_model_variance(value, m, n))

    def compute_standard_error(a: float) -> float:
        return math.sqrt(scale * _compute_model_variance(a, m, n))

    def find_limit(end: float) -> float:
        if value == end:
            return end
        # At A = 0 or 1 the value itself is a root, so offset the bracket by a relative 1e-12.
        start = value + (end - value) * 1e-12
        return float(
            optimize.brentq(lambda a: abs(a - value) - z * compute_standard_error(a), start, end)
        )

    if max(m, n) <= MAX_RANK_TEST_RUN_COUNT or is_enumerable(int(m), int(n)):
        samples = (np.repeat(x.values, x.counts.astype(int)) for x in (first, second))
        p_value = compute_rank_p_value(*samples)
    else:
        p_value = 2 * float(special.ndtr(-abs(value - 0.5) / compute_standard_error(0.5)))
    return Difference(Estimate(value, find_limit(0.0), find_limit(1.0)), p_value)


def _compute_win_fractions(fitness: Floats, others: Histogram) -> Floats:
    cumulative_counts = np.append(0, np.cumsum(others.counts))
    below = cumulative_counts[np.searchsorted(others.values, fitness, side="left")]
    not_above = cumulative_counts[np.searchsorted(others.values, fitness, side="right")]
    return (below + not_above) / (2 * cumulative_counts[-1])


def _compute_variance_of_mean(values: Floats, counts: Floats) -> float:
    return float(np.cov(values, aweights=counts, ddof=0) / max(counts.sum() - 1, 1))


def _compute_model_variance(a: float, m: float, n: float) -> float:
    """Return the variance of effect size `a` for sample sizes `m` and `n` (Newcombe, 2006)."""
    shape = (1 - a) / (2 - a) + a / (1 + a)
    return a * (1 - a) * (1 + ((m + n) / 2 - 1) * shape) / (m * n)


def _compute_tie_correction(first: Histogram, second: Histogram) -> float:
    values, counts = np.concatenate([first, second], axis=1)
    ties = np.bincount(np.unique(values, return_inverse=True)[1], counts)
    n = float(ties.sum())
    # If all runs tie, the variance would be 0, so use the correction for one differing run.
    return max(1 - float((ties**3 - ties).sum()) / (n**3 - n), 3 / (n + 1))
