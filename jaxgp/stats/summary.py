"""The summary statistics of an experiment."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxgp.stats.cost import candidates_per_solution
from jaxgp.stats.estimate import Estimate, replace_nonfinite
from jaxgp.stats.koza import effort, koza_minimum
from jaxgp.stats.means import mean, median
from jaxgp.stats.runs import validate_runs
from jaxgp.stats.success import success_rate


def summarise(evaluations: ArrayLike, solved: ArrayLike, step: int = 1) -> dict[str, Any]:
    """Compute the main statistics of a group of runs.

    Args:
        evaluations: The number of candidates that each run evaluated.
        solved: Whether each run found a solution.
        step: The number of evaluations per generation.

    Returns:
        JSON data with the keys `runs`, `solved`, `success_rate`, `candidates_per_solution`,
        `effort` and `koza_minimum`. Intervals are 95%.

    Raises:
        InputError: If the runs are invalid, or `step` is less than 1.
    """
    lengths, flags = validate_runs(evaluations, solved)
    solution_count = int(flags.sum())
    return {
        "runs": flags.size,
        "solved": solution_count,
        "success_rate": success_rate(solution_count, flags.size).as_dict(),
        "candidates_per_solution": candidates_per_solution(lengths, flags).as_dict(),
        "effort": effort(lengths, flags, step).as_dict(),
        "koza_minimum": replace_nonfinite(koza_minimum(lengths, flags, step).value),
    }


def final_averages(errors: ArrayLike, sizes: ArrayLike) -> dict[str, Estimate]:
    """Average the errors and sizes of the runs' best programs.

    Args:
        errors: The errors of each run's best program.
        sizes: The size of each run's best program.

    Returns:
        Estimates with the keys `mean_errors`, `median_errors` and `mean_size`.

    Raises:
        InputError: If `errors` or `sizes` is not a vector.
    """
    return {
        "mean_errors": compute_bounded_mean(np.asarray(errors)),
        "median_errors": median(errors),
        "mean_size": compute_bounded_mean(np.asarray(sizes)),
    }


def compute_bounded_mean(values: np.ndarray) -> Estimate:
    """Return the mean of `values`, whose interval goes below 0 only if a value does.

    Args:
        values: One number per run.

    Returns:
        The mean with its interval, which is unknown if a value is not finite.
    """
    if not np.isfinite(values).all():
        return Estimate(math.nan, -math.inf, math.inf)
    estimate = mean(values)
    return estimate._replace(low=0.0) if -math.inf < estimate.low < 0 <= values.min() else estimate
