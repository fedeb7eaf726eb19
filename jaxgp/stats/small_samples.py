"""Exact tests for groups of runs that are too small for an asymptotic approximation.

`scipy.stats` is slow to import and a summary does not need it, so each function imports it.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from jaxgp.stats.runs import Flags, Floats

type Indices = NDArray[np.intp]

# The number of ways to partition 16 runs into two groups of 8.
MAX_PARTITION_COUNT = math.comb(16, 8)
# Rank tests are exact, or sampled from the exact distribution, up to this many runs per group.
MAX_RANK_TEST_RUN_COUNT = 20
# Bounds the memory of an enumeration when one group has only one or two runs.
_MAX_TOTAL_RUN_COUNT = 200


def is_enumerable(first_count: int, second_count: int) -> bool:
    """Return whether a permutation test can enumerate every partition into groups of these sizes.

    Args:
        first_count: The number of runs in the first group.
        second_count: The number of runs in the second group.

    Returns:
        True if there are at most `MAX_PARTITION_COUNT` partitions, of at most 200 runs.
    """
    total_count = first_count + second_count
    if total_count > _MAX_TOTAL_RUN_COUNT:
        return False
    return math.comb(total_count, first_count) <= MAX_PARTITION_COUNT


def compute_rank_p_value(first: Floats, second: Floats) -> float:
    """Return the two-sided p-value of the exact Mann-Whitney test.

    Args:
        first: One value for each run of the first group.
        second: One value for each run of the second group.

    Returns:
        The exact p-value. If values tie and the groups are not enumerable, it is estimated from
        `MAX_PARTITION_COUNT` seeded random partitions.
    """
    from scipy.stats import mannwhitneyu, rankdata

    # A canonical order makes a sampled p-value independent of the order of groups and runs.
    samples = sorted([sorted(first), sorted(second)])
    ranks = rankdata(np.concatenate(samples))
    # SciPy's exact distribution of U is valid only without ties.
    if np.unique(ranks).size == ranks.size:
        return float(mannwhitneyu(first, second, method="exact").pvalue)

    def sum_ranks(first_indices: Indices, _: Indices, axis: int) -> Floats:
        return ranks[first_indices].sum(axis)

    return _run_permutation_test(sum_ranks, len(samples[0]), len(samples[1]))


def compute_cost_p_value(first: tuple[Floats, Flags], second: tuple[Floats, Flags]) -> float:
    """Return the two-sided p-value of the exact permutation test of the ratio of two costs.

    Args:
        first: The evaluations and the solved flags of the first group's runs.
        second: The same for the second group. The two sizes must satisfy `is_enumerable`.

    Returns:
        The p-value, which is 1 if no run is solved.
    """
    evaluations = np.concatenate([first[0], second[0]])
    solved = np.concatenate([first[1], second[1]])
    if not solved.any():
        return 1.0

    def compute_rate_fraction(*groups: Indices, axis: int) -> Floats:
        # This is monotonic in the cost ratio, and finite when one group has no solution.
        rates = [solved[x].sum(axis) / evaluations[x].sum(axis) for x in groups]
        return rates[0] / (rates[0] + rates[1])

    return _run_permutation_test(compute_rate_fraction, first[1].size, second[1].size)


def _run_permutation_test(statistic: Callable, first_count: int, second_count: int) -> float:
    """Return the two-sided p-value of `statistic(first_indices, second_indices, axis)`."""
    from scipy.stats import permutation_test

    indices = np.arange(first_count + second_count)
    if min(first_count, second_count) > 1:
        groups = np.split(indices, [first_count])
        result = permutation_test(groups, statistic, n_resamples=MAX_PARTITION_COUNT, rng=0)
        return float(result.pvalue)
    # SciPy rejects a group of one run. Its partitions are the rotations, the observed one first.
    rotations = np.add.outer(indices, indices) % indices.size
    values = statistic(*np.split(rotations, [first_count], axis=1), axis=1)
    smaller_tail = min(np.mean(values <= values[0]), np.mean(values >= values[0]))
    return min(1.0, 2 * float(smaller_tail))
