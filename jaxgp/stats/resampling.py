"""The percentile of a published statistic among resampled studies of the same size."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from jaxgp.base.errors import require
from jaxgp.stats.runs import Flags, Floats, validate_solved_flags, validate_vector

type Statistic = Callable[[Floats, Flags], float]


def resample_studies(
    statistic: Statistic,
    evaluations: ArrayLike,
    solved: ArrayLike,
    *,
    runs: int = 20,
    studies: int = 2000,
    seed: int = 0,
) -> Floats:
    """Compute a statistic on bootstrap samples of the runs.

    Args:
        statistic: A function of a sample's `evaluations` and `solved`.
        evaluations: The number of candidates that each run evaluated.
        solved: Whether each run found a solution.
        runs: The number of runs in each sample, drawn with replacement.
        studies: The number of samples.
        seed: The seed of the sampling.

    Returns:
        The statistic of each sample.

    Raises:
        InputError: If the runs are invalid, `runs` or `studies` is not positive, or `seed` is
            negative.
    """
    lengths = validate_vector(evaluations, "evaluations")
    flags = validate_solved_flags(solved, lengths.size)
    require(runs > 0 and studies > 0, f"runs and studies must be positive, not {runs}, {studies}")
    require(seed >= 0, f"the seed must not be negative, not {seed}")
    generator = np.random.default_rng(seed)
    samples = (generator.integers(lengths.size, size=runs) for _ in range(studies))
    return np.fromiter(
        (statistic(lengths[indices], flags[indices]) for indices in samples), np.float64
    )


def published_percentile(
    published: float,
    statistic: Statistic,
    evaluations: ArrayLike,
    solved: ArrayLike,
    **options: int,
) -> float:
    """Compute the percentile of a published value among resampled studies.

    Args:
        published: The published value of the statistic.
        statistic: A function of a sample's `evaluations` and `solved`.
        evaluations: The number of candidates that each run evaluated.
        solved: Whether each run found a solution.
        **options: `runs`, `studies` and `seed`, as for `resample_studies`.

    Returns:
        The percentage of studies whose statistic is below `published`, with ties counting half.
        Studies whose statistic is NaN are excluded, and the result is NaN if all are.

    Raises:
        InputError: If `published` is NaN, or the runs or `options` are invalid.
    """
    return compute_percentile_rank(
        published, resample_studies(statistic, evaluations, solved, **options)
    )


def compute_percentile_rank(published: float, values: Floats) -> float:
    """Return the percentage of `values` below `published`, with ties counting half.

    NaN values are excluded, and the result is NaN if all are.
    """
    require(not math.isnan(published), "the published value must be a number, not NaN")
    values = values[~np.isnan(values)]
    if not values.size:
        return math.nan
    return 50 * float(np.mean(values < published) + np.mean(values <= published))
