"""Means and medians of samples, and means of estimates that already have intervals."""

import math
from bisect import bisect_right
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxgp.base.errors import require
from jaxgp.stats.estimate import CONFIDENCE, Estimate, compute_critical_z, compute_tail_probability
from jaxgp.stats.runs import Floats, validate_vector


def mean(values: ArrayLike, *, confidence: float = CONFIDENCE) -> Estimate:
    """Estimate the mean, with Student's interval widened for skew.

    Run lengths are skewed, so each limit is computed with the sample's extreme value on that side
    counted twice.

    Args:
        values: A vector of finite numbers.
        confidence: The level of the interval.

    Returns:
        The mean, which is NaN for no values. With fewer than two, the interval is unbounded.

    Raises:
        InputError: If `values` is not a finite vector, or `confidence` is not between 0 and 1.
    """
    tail = compute_tail_probability(confidence)
    numbers = validate_vector(values, "values")
    n = numbers.size
    if n < 2:
        return Estimate(float(numbers[0]) if n else math.nan, -math.inf, math.inf)
    half_width_factor = -special.stdtrit(n - 1, tail) / math.sqrt(n)
    # Dividing by a power of two is exact, and keeps the squares within float64's range.
    scale = math.ldexp(1.0, math.frexp(np.abs(numbers).max())[1] - 1)
    numbers = numbers / scale
    lower, higher = np.append(numbers, numbers.min()), np.append(numbers, numbers.max())
    return Estimate(
        float(numbers.mean()) * scale,
        float(lower.mean() - half_width_factor * lower.std(ddof=1)) * scale,
        float(higher.mean() + half_width_factor * higher.std(ddof=1)) * scale,
    )


class Median(Estimate):
    """A median estimate, formatted to 4 significant digits regardless of its magnitude."""

    def __str__(self) -> str:
        interval = f" ({self.low:.4g} to {self.high:.4g})" if self.low > -math.inf else ""
        return f"{self.value:.4g}{interval}"


def median(values: ArrayLike, *, confidence: float = CONFIDENCE) -> Estimate:
    """Estimate the median, with a distribution-free interval from the order statistics.

    Args:
        values: A vector of numbers. NaN counts as the largest value.
        confidence: The level of the interval.

    Returns:
        The median and its interval, which at 95% is unbounded for fewer than six values.

    Raises:
        InputError: If `values` is not a vector, or `confidence` is not between 0 and 1.
    """
    numbers = np.asarray(values)
    ordered = np.sort(
        validate_vector(np.where(np.isnan(numbers), np.inf, numbers), "values", allow_infinity=True)
    )
    n, tail = ordered.size, compute_tail_probability(confidence)
    limit_rank = bisect_right(range(n), tail, key=lambda k: special.bdtr(k, n, 0.5))
    low, high = (ordered[limit_rank - 1], ordered[-limit_rank]) if limit_rank else (-np.inf, np.inf)
    return Median(float(np.median(ordered)), float(low), float(high))


def mean_of_ratios(ratios: Iterable[Estimate], *, confidence: float = CONFIDENCE) -> Estimate:
    """Estimate the arithmetic mean of independent ratios.

    Args:
        ratios: The non-negative estimates to average.
        confidence: The level of their intervals, and of the result's.

    Returns:
        The mean, with an interval that combines those of `ratios`.

    Raises:
        InputError: If `ratios` is empty, or an element is negative or not an `Estimate`.
    """
    value, low, high = _stack_estimates(ratios)
    # A ratio estimated from few solutions is biased high, by about its relative variance.
    with np.errstate(divide="ignore", invalid="ignore"):
        relative_bias = (np.log(value / low) / compute_critical_z(confidence)) ** 2
        debiased = np.fmax(value / (1 + relative_bias), low)
    return Estimate(
        float(value.mean()), _combine_limits(debiased, low, -1), _combine_limits(value, high, +1)
    )


def geometric_mean(ratios: Iterable[Estimate]) -> Estimate:
    """Estimate the geometric mean of independent positive estimates.

    Args:
        ratios: The estimates to average, whose intervals have one confidence level.

    Returns:
        The geometric mean, with an interval at that level.

    Raises:
        InputError: If `ratios` is empty, or an element is negative or not an `Estimate`.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        value, low, high = np.log(_stack_estimates(ratios))
        logarithms = value.mean(), _combine_limits(value, low, -1), _combine_limits(value, high, +1)
    return Estimate(*map(math.exp, logarithms))


def _stack_estimates(ratios: Iterable[Estimate]) -> Floats:
    table = np.array(list(ratios), dtype=np.float64)
    require(table.size, "a mean needs at least one ratio")
    require(table.shape[1:] == (3,), "each ratio must be an Estimate: value, low, high")
    require(not (table < 0).any(), "ratios and their limits must not be negative")
    return table.T


def _combine_limits(value: Floats, limit: Floats, side: int) -> float:
    """Return the lower (`side` -1) or upper (+1) confidence limit of the mean of `value`.

    The distances `limit - value` are added in quadrature (Zou and Donner, 2008).
    """
    if np.isinf(limit).any():
        return side * math.inf
    # An estimate that has only a bound contributes that bound.
    centre = np.where(np.isfinite(value), value, limit)
    return float(centre.mean() + side * np.linalg.norm(limit - centre) / centre.size)
