"""Candidates per solution, and the ratio of two such costs.

The uncertainty of a cost is modelled as `scale / Gamma(shape)`, with the shape fitted to the
variance of the runs. When solutions are rare this is the exact Poisson interval. Each limit adds
one pseudo-run (as Fay and Feuer, 1997, do for weighted rates): the lower limit a run that is solved
immediately, and the upper limit an unsolved run of the maximum observed length. This keeps the
coverage with no solutions, with no failures, and with a sparsely sampled tail.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxgp.base.errors import require
from jaxgp.stats.estimate import CONFIDENCE, Estimate, compute_tail_probability
from jaxgp.stats.runs import Flags, Floats, Runs, validate_counts, validate_runs
from jaxgp.stats.small_samples import compute_cost_p_value, is_enumerable


class Difference(NamedTuple):
    """The result of a test of two groups.

    Attributes:
        estimate: The effect size, with its confidence interval.
        p_value: The two-sided p-value of the hypothesis that the groups do not differ.
    """

    estimate: Estimate
    p_value: float


class _InverseGamma(NamedTuple):
    scale: float
    shape: float


class Cost(NamedTuple):
    """Candidates per solution, the fitted distributions of its confidence limits, and its runs."""

    value: float
    lower_model: _InverseGamma
    upper_model: _InverseGamma | None  # None if no run is solved: the cost has no upper limit
    runs: tuple[Floats, Flags]


def candidates_per_solution(
    evaluations: ArrayLike, solved: ArrayLike, *, confidence: float = CONFIDENCE
) -> Estimate:
    """Estimate the cost: all candidates, including those of unsolved runs, per solution.

    Args:
        evaluations: The number of candidates that each run evaluated.
        solved: Whether each run found a solution.
        confidence: The level of the interval.

    Returns:
        The cost and its interval. If no run is solved, only the lower limit is finite.

    Raises:
        InputError: If the runs are invalid, or `confidence` is not between 0 and 1.
    """
    tail = compute_tail_probability(confidence)
    value, lower_model, upper_model, _ = fit_cost(evaluations, solved)
    low = lower_model.scale / special.gammainccinv(lower_model.shape, tail)
    high = (
        upper_model.scale / special.gammaincinv(upper_model.shape, tail)
        if upper_model
        else math.inf
    )
    return Estimate(value, min(float(low), value), max(float(high), value))


def candidates_per_hit(samples: int, hits: int, *, confidence: float = CONFIDENCE) -> Estimate:
    """Estimate the cost of a solution among independent samples.

    Args:
        samples: The number of samples.
        hits: The number of samples that are solutions.
        confidence: The level of the interval.

    Returns:
        Samples per hit, with the Clopper-Pearson interval.

    Raises:
        InputError: If `hits` is not one integer from 0 to `samples`, or `samples` is not positive.
    """
    tail = compute_tail_probability(confidence)
    counts = validate_counts(hits, samples)
    require(counts[0].ndim == 0, "candidates_per_hit takes one count, not an array")
    hit_count, sample_count = map(float, counts)
    miss_count = sample_count - hit_count
    low = 1 + _compute_odds_quantile(miss_count, hit_count + 1, tail) if miss_count else 1.0
    if not hit_count:
        return Estimate(math.inf, low, math.inf)
    return Estimate(
        sample_count / hit_count,
        low,
        1 + 1 / _compute_odds_quantile(hit_count, miss_count + 1, tail),
    )


def cost_ratio(first: Runs, second: Runs, *, confidence: float = CONFIDENCE) -> Difference:
    """Estimate the ratio of two groups' costs, and test whether it is 1.

    Small groups get the p-value of an exact permutation test, which the interval need not match.

    Args:
        first: The runs whose cost is the numerator.
        second: The runs whose cost is the denominator.
        confidence: The level of the interval.

    Returns:
        The ratio and its p-value. The ratio is infinite if only `second` has a solved run, 0 if
        only `first` has one, and NaN if neither has.

    Raises:
        InputError: If the runs are invalid, or `confidence` is not between 0 and 1.
    """
    return compare_costs(fit_cost(*first[:2]), fit_cost(*second[:2]), confidence)


def compare_costs(numerator: Cost, denominator: Cost, confidence: float) -> Difference:
    """Return the ratio `numerator / denominator` of two fitted costs, and its p-value."""
    tail = compute_tail_probability(confidence)
    low, p_greater = _compute_lower_ratio_limit(numerator, denominator, tail)
    min_inverse, p_less = _compute_lower_ratio_limit(denominator, numerator, tail)
    high = 1 / min_inverse if min_inverse else math.inf
    if is_enumerable(numerator.runs[0].size, denominator.runs[0].size):
        p_value = compute_cost_p_value(numerator.runs, denominator.runs)
    else:
        p_value = min(1.0, 2 * p_greater, 2 * p_less)
    return Difference(Estimate(numerator.value / denominator.value, low, high), p_value)


def _compute_lower_ratio_limit(
    numerator: Cost, denominator: Cost, tail: float
) -> tuple[float, float]:
    """Return the lower confidence limit of `numerator / denominator` at tail probability `tail`.

    The second result is the p-value for the null hypothesis that the ratio is at most 1.
    """
    if denominator.upper_model is None:
        return 0.0, 1.0
    scale = numerator.lower_model.scale / denominator.upper_model.scale
    shapes = denominator.upper_model.shape, numerator.lower_model.shape
    return scale * _compute_odds_quantile(*shapes, tail), _compute_odds_cdf(*shapes, 1 / scale)


def _compute_odds_cdf(a: float, b: float, odds: float) -> float:
    """Return P(Gamma(a) / Gamma(b) <= `odds`), without loss of precision for large `odds`."""
    if odds < 1:
        return float(special.betainc(a, b, odds / (1 + odds)))
    return float(special.betaincc(b, a, 1 / (1 + odds)))


def _compute_odds_quantile(a: float, b: float, probability: float) -> float:
    # Use bisection: betaincinv(1000, 1e9, 0.025) is wrong by a factor of 2 in SciPy 1.17 and 1.18.
    low, high = 1e-50, 1e50
    while high > low * (1 + 1e-12):
        middle = math.sqrt(low * high)
        low, high = (
            (middle, high) if _compute_odds_cdf(a, b, middle) < probability else (low, middle)
        )
    return low


def fit_cost(evaluations: ArrayLike, solved: ArrayLike) -> Cost:
    """Validate `evaluations` and `solved`, and fit an inverse gamma model for each cost limit."""
    lengths, flags = validate_runs(evaluations, solved)
    lower_model = _fit_inverse_gamma(np.append(lengths, 0), np.append(flags, True))
    if not flags.any():
        return Cost(math.inf, lower_model, None, (lengths, flags))
    upper_model = _fit_inverse_gamma(np.append(lengths, lengths.max()), np.append(flags, False))
    return Cost(float(lengths.sum() / flags.sum()), lower_model, upper_model, (lengths, flags))


def _fit_inverse_gamma(lengths: Floats, solved: Flags) -> _InverseGamma:
    total, solutions = lengths.sum(), solved.sum()
    shape = 1 / np.square(lengths / total - solved / solutions).sum()
    return _InverseGamma(float(shape * total / solutions), float(shape))
