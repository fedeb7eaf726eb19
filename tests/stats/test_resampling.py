import math

import numpy as np
import pytest
import scipy.stats

from jaxgp.stats import published_percentile, resample_studies


def test_percentile_of_a_count_matches_the_binomial_mid_p_value():
    distribution = scipy.stats.binom(20, 0.8)
    actual = published_percentile(15, lambda _, solved: solved.sum(), [1] * 5, [1, 1, 1, 1, 0])
    assert actual == pytest.approx(100 * (distribution.cdf(14) + distribution.pmf(15) / 2), abs=3)


def test_resampling_keeps_columns_paired_and_depends_only_on_the_seed():
    def sum_evaluations(evaluations, solved):
        assert evaluations.size == 7 and np.array_equal(solved, evaluations < 3)
        return evaluations.sum()

    first, repeated, other = (
        resample_studies(
            sum_evaluations, [1, 2, 3], [1, 1, 0], runs=7, studies=9, seed=seed
        ).tolist()
        for seed in (0, 0, 1)
    )
    assert first == repeated != other and len(first) == 9


def test_studies_with_a_nan_statistic_are_excluded():
    def get_first_solved_length(evaluations, solved):
        return evaluations[0] if solved[0] else math.nan

    assert published_percentile(5, get_first_solved_length, [1, 9], [1, 0], studies=50) == 100
    assert math.isnan(published_percentile(5, get_first_solved_length, [9], [0], studies=50))
