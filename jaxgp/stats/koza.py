"""Koza's computational effort: the evaluations needed to find a solution with probability 0.99.

Independent runs of t evaluations, each solved with probability P(t), need
R = ceil(ln 0.01 / ln(1 - P(t))) repeats. The effort is the minimum of t R over all t.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxgp.base.errors import require
from jaxgp.stats.cost import candidates_per_solution
from jaxgp.stats.estimate import CONFIDENCE, Estimate, compute_critical_z
from jaxgp.stats.runs import Floats, validate_runs, validate_solved_flags, validate_vector
from jaxgp.stats.success import Survival, tabulate_survival

REQUIRED_HAZARD = -math.log(0.01)
EVALUATIONS_PER_TOURNAMENT = 4
# Rounding error must not turn the exact R = 2 of P = 0.9 into 3.
ROUNDING_TOLERANCE = 1e-9
# These three are calibrated by simulation: see scripts/calibrate_statistics.py.
SELECTION_Z = 2.0  # the penalty, in standard errors, on each run length when selecting the best
MULTIPLICITY_Z = 0.55  # added to z for the upper limit, which is the minimum of many limits
EARLY_PENALTY = 3.0  # added to z squared each time the solution count falls by a factor of e


class KozaMinimum(NamedTuple):
    """The minimum observed effort, and the run length at which it occurs.

    Attributes:
        value: The effort, which is `repeats * evaluations`.
        evaluations: The run length.
        repeats: The number of independent runs needed at that length.
        success: The fraction of runs that are solved within that length.
    """

    value: float
    evaluations: float
    repeats: float
    success: float


class EMeasure(NamedTuple):
    """Wilson and Heywood's effort E, summarised over the solved runs.

    Attributes:
        minimum: The minimum of E.
        mean: The mean of E.
    """

    minimum: float
    mean: float


def koza_minimum(evaluations: ArrayLike, solved: ArrayLike, step: int = 1) -> KozaMinimum:
    """Compute Koza's uncorrected effort, the minimum of M (i + 1) R over generations i.

    As the minimum of many noisy estimates, it is biased low: prefer `effort`.

    Args:
        evaluations: The number of candidates that each run evaluated.
        solved: Whether each run found a solution.
        step: M, the number of evaluations per generation.

    Returns:
        The minimum and the run length at which it occurs. It is infinite if no run is solved.

    Raises:
        InputError: If the runs are invalid, or `step` is less than 1.
    """
    table = _tabulate_by_generation(evaluations, solved, step)
    if not table.solutions.size:
        return KozaMinimum(math.inf, math.nan, math.inf, 0.0)
    repeats = _count_repeats(_compute_observed_hazard(table))
    best_index = np.argmin(table.evaluations * repeats)
    length, count = float(table.evaluations[best_index]), float(repeats[best_index])
    return KozaMinimum(length * count, length, count, float(1 - table.unsolved[best_index]))


def effort(
    evaluations: ArrayLike, solved: ArrayLike, step: int = 1, *, confidence: float = CONFIDENCE
) -> Estimate:
    """Estimate Koza's effort, corrected for the selection bias of the minimum.

    The value averages the efforts of the run lengths that are statistically indistinguishable from
    the best. As runs are added, fewer lengths qualify, and it converges to the true minimum.

    Args:
        evaluations: The number of candidates that each run evaluated.
        solved: Whether each run found a solution.
        step: The number of evaluations per generation.
        confidence: The level of the interval.

    Returns:
        The effort and its interval. If no run is solved, only the lower limit is finite.

    Raises:
        InputError: If the runs are invalid, `step` is less than 1, or `confidence` is not between
            0 and 1.
    """
    z = compute_critical_z(confidence)
    table = _tabulate_by_generation(evaluations, solved, step)
    if not table.solutions.size:
        cost = candidates_per_solution(evaluations, solved, confidence=confidence)
        return Estimate(math.inf, REQUIRED_HAZARD * cost.low, math.inf)
    lengths = table.evaluations
    efforts = lengths * _count_repeats(_compute_observed_hazard(table))
    min_hazard = _compute_min_hazard(table, SELECTION_Z)
    best = int(np.argmax(min_hazard / table.hazard / efforts))
    value = _compute_weighted_effort(
        best, efforts, lengths, precision=table.hazard**2 / table.variance
    )

    high = float(np.min(lengths * _count_repeats(_compute_min_hazard(table, z + MULTIPLICITY_Z))))
    # A rare early success cannot be excluded, so skip the first sqrt(solution count) / 2 solutions.
    first = min(best, int(np.searchsorted(table.solutions, math.sqrt(table.solutions[-1]) / 2)))
    low = float(np.min((lengths * _count_repeats(_compute_max_hazard(table, z)))[first:]))
    return Estimate(value, min(low, value), max(high, value))


def e_measure(tournaments: ArrayLike, solved: ArrayLike) -> EMeasure:
    """Compute Wilson and Heywood's effort E over the solved runs.

    The k-th of n runs to be solved, at tournament i, has E = 4 i ln 0.01 / ln(1 - k/n). The n-th
    has E = 4 i.

    Args:
        tournaments: The number of tournaments in each run.
        solved: Whether each run found a solution.

    Returns:
        The minimum and the mean of E. Both are infinite if no run is solved.

    Raises:
        InputError: If the arrays are invalid, or a tournament count is negative.
    """
    tournament_counts = validate_vector(tournaments, "tournaments")
    flags = validate_solved_flags(solved, tournament_counts.size)
    require((tournament_counts >= 0).all(), "tournaments must not be negative")
    if not flags.any():
        return EMeasure(math.inf, math.inf)
    efforts = EVALUATIONS_PER_TOURNAMENT * np.sort(tournament_counts[flags])
    success = np.arange(1, min(efforts.size + 1, tournament_counts.size)) / tournament_counts.size
    efforts[: success.size] *= REQUIRED_HAZARD / -np.log1p(-success)
    return EMeasure(float(efforts.min()), float(efforts.mean()))


def _tabulate_by_generation(evaluations: ArrayLike, solved: ArrayLike, step: int) -> Survival:
    require(
        1 <= step < math.inf, f"step (evaluations per generation) must be at least 1, not {step}"
    )
    return tabulate_survival(*validate_runs(evaluations, solved), step)


def _compute_observed_hazard(table: Survival) -> Floats:
    with np.errstate(divide="ignore"):
        return -np.log(table.unsolved)


def _count_repeats(hazard: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.maximum(1, np.ceil(REQUIRED_HAZARD / hazard - ROUNDING_TOLERANCE))


def _compute_weighted_effort(
    best: int, efforts: Floats, lengths: Floats, precision: Floats
) -> float:
    """Return the geometric mean of `efforts`, weighted by precision and by proximity to `best`."""
    log_ratios = np.log(efforts / efforts[best])
    weights = precision * np.exp(-precision * log_ratios**2 / 2)
    # The part of the differences that a trend in run length explains is not selection bias.
    covariance = np.cov(log_ratios, np.log(lengths / lengths[best]), aweights=weights, ddof=0)
    variances = covariance[0, 0] * covariance[1, 1]
    trend_fraction = covariance[0, 1] ** 2 / variances if variances > 0 else 0
    selection_bias = np.average(log_ratios, weights=weights) * (1 - trend_fraction)
    return float(np.rint(efforts[best] * np.exp(selection_bias)))


def _compute_hazard_limit(mean: Floats, variance: Floats, z: float | Floats) -> Floats:
    """Return the Wilson-Hilferty quantile at `z` of a gamma with `mean` and `variance`."""
    cube_root_variance = variance / (9 * mean**2)
    return mean * np.maximum(0, 1 - cube_root_variance + z * np.sqrt(cube_root_variance)) ** 3


def _compute_min_hazard(table: Survival, z: float) -> Floats:
    """Return the lower limit at `z` of `table.hazard`, widened for rows with fewer solutions."""
    earliness = np.log(table.solutions[-1] / table.solutions)
    return _compute_hazard_limit(
        table.hazard, table.variance, -np.sqrt(z**2 + EARLY_PENALTY * earliness)
    )


def _compute_max_hazard(table: Survival, z: float) -> Floats:
    """Return the upper limit at `z` of `table.hazard`, or infinity where `table.unsolved` is 0."""
    increment = 1 / np.maximum(table.running, 1)
    limit = _compute_hazard_limit(table.hazard + increment, table.variance + increment**2, z)
    return np.where(table.unsolved > 0, limit, np.inf)
