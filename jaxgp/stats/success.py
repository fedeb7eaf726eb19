"""Success rates, overall and as a function of evaluations with right-censored runs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxgp.base.errors import require
from jaxgp.stats.estimate import CONFIDENCE, Estimate, compute_critical_z
from jaxgp.stats.runs import Flags, Floats, validate_counts, validate_runs


class Survival(NamedTuple):
    """A life table with a row for each evaluation count at which a run is solved, ascending."""

    evaluations: Floats
    solutions: NDArray[np.int64]  # cumulative
    unsolved: Floats  # the Kaplan-Meier estimate of the probability of no solution so far
    hazard: Floats  # the Nelson-Aalen estimate of -log(unsolved)
    variance: Floats  # of `hazard`
    running: Floats  # the number of runs at risk after the row's last solution


def tabulate_survival(evaluations: Floats, solved: Flags, step: float | None = None) -> Survival:
    """Build the life table, rounding `evaluations` up to a multiple of `step` if it is given."""
    successes, failures = np.sort(evaluations[solved]), np.sort(evaluations[~solved])
    solutions = np.arange(1, successes.size + 1)
    # A run that is censored at some count is still at risk at that count.
    at_risk = evaluations.size + 1.0 - solutions - np.searchsorted(failures, successes)
    if step is not None:
        successes = np.ceil(successes / step) * step
    last_of_ties = np.diff(successes, append=np.inf) > 0
    return Survival(
        successes[last_of_ties],
        solutions[last_of_ties],
        np.cumprod(1 - 1 / at_risk, dtype=np.float64)[last_of_ties],
        np.cumsum(1 / at_risk)[last_of_ties],
        np.cumsum(1 / at_risk**2)[last_of_ties],
        at_risk[last_of_ties] - 1,
    )


class Rates(NamedTuple):
    """Arrays of rates with their confidence intervals.

    Attributes:
        value: The observed rates.
        low: The lower limits.
        high: The upper limits.
    """

    value: Floats
    low: Floats
    high: Floats


class SuccessCurve(NamedTuple):
    """The success rate as a function of evaluations, with pointwise confidence intervals.

    Attributes:
        evaluations: The evaluation counts, in ascending order.
        value: The fraction of runs that are solved within each count.
        low: The lower limits.
        high: The upper limits.
    """

    evaluations: Floats
    value: Floats
    low: Floats
    high: Floats


def success_rate(successes: int, n: int, *, confidence: float = CONFIDENCE) -> Estimate:
    """Estimate the probability of success from one count.

    Args:
        successes: The number of successful trials.
        n: The number of trials.
        confidence: The level of the interval.

    Returns:
        The rate, with Wilson's interval.

    Raises:
        InputError: If `successes` is not one integer from 0 to `n`, or `n` is not positive.
    """
    rates = success_rates(successes, n, confidence=confidence)
    require(rates.value.ndim == 0, "success_rate takes one count: use success_rates for arrays")
    return Estimate(*map(float, rates))


def success_rates(successes: ArrayLike, n: ArrayLike, *, confidence: float = CONFIDENCE) -> Rates:
    """Estimate probabilities of success from arrays of counts.

    Args:
        successes: The numbers of successful trials.
        n: The numbers of trials, which broadcast against `successes`.
        confidence: The level of the intervals.

    Returns:
        The rates, with Wilson's intervals.

    Raises:
        InputError: If the shapes do not broadcast, or a count is out of range.
    """
    hits, trials = validate_counts(successes, n)
    return _compute_wilson_interval(hits / trials, trials, confidence)


def success_curve(
    evaluations: ArrayLike, solved: ArrayLike, points: int = 200, *, confidence: float = CONFIDENCE
) -> SuccessCurve:
    """Compute the Kaplan-Meier estimate of the success rate against evaluations.

    An unsolved run is censored at its last evaluation. The curve ends with the longest run.

    Args:
        evaluations: The number of candidates that each run evaluated.
        solved: Whether each run found a solution.
        points: The maximum number of points on the curve.
        confidence: The level of the intervals.

    Returns:
        The curve, with Wilson's interval at each point.

    Raises:
        InputError: If the runs are invalid, or `points` is less than 2.
    """
    require(points >= 2, f"a curve needs at least 2 points, not {points}")
    lengths, flags = validate_runs(evaluations, solved)
    table = tabulate_survival(lengths, flags)
    grid = np.union1d(_subsample_points(table.evaluations, points - 1), lengths.max())
    rows = np.searchsorted(table.evaluations, grid, side="right")
    rate = np.append(0.0, 1 - table.unsolved)[rows]
    solutions = np.append(0, table.solutions)[rows]
    unfinished = lengths.size - np.searchsorted(np.sort(lengths[~flags]), grid) - solutions
    # Runs that are censored before a point reduce its effective sample size (Peto).
    effective_size = np.divide(unfinished, 1 - rate, out=solutions.astype(float), where=rate < 1)
    return SuccessCurve(grid, *_compute_wilson_interval(rate, effective_size, confidence))


def _subsample_points(increasing: Floats, max_count: int) -> Floats:
    """Select up to `max_count` values of `increasing`: half spaced by index, half geometrically."""
    if increasing.size <= max_count:
        return increasing
    by_rank = np.linspace(0, increasing.size - 1, max_count - max_count // 2).round().astype(int)
    log_grid = np.geomspace(increasing[0], increasing[-1], max_count // 2, endpoint=False)
    return increasing[np.union1d(by_rank, np.searchsorted(increasing, log_grid))]


def _compute_wilson_interval(rate: Floats, n: Floats, confidence: float) -> Rates:
    shrinkage = compute_critical_z(confidence) ** 2 / n
    upper_sum = rate + shrinkage / 2 + np.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4)
    # The product of the two roots gives the lower one without cancellation, and exactly 0 at 0.
    return Rates(rate, rate**2 / upper_sum, np.where(rate == 1, 1.0, upper_sum / (1 + shrinkage)))
