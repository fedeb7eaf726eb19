import math

import numpy as np
import pytest
import scipy.stats

from jaxgp.stats import Estimate, Runs, cost_ratio, geometric_mean, mean, mean_of_ratios

AVERAGES = [mean_of_ratios, geometric_mean]


def test_mean_of_many_values_has_students_interval():
    values = np.random.default_rng(0).normal(size=20_000)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert mean(values) == pytest.approx((values.mean(), *expected), abs=3e-4)


def test_mean_has_nominal_coverage_on_small_skewed_samples():
    means = map(mean, np.random.default_rng(0).exponential(size=(2000, 20)))
    assert 0.94 < np.mean([low <= 1 <= high for _, low, high in means]) < 0.98


def test_mean_of_fewer_than_two_values_has_no_interval():
    assert [str(mean(values)) for values in ([], [3])] == ["unknown", "3 (no interval)"]


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("ratio", [(4, 1, 30), (math.inf, 5, math.inf), (0, 0, 3)])
def test_average_of_one_ratio_is_that_ratio(average, ratio):
    assert average([Estimate(*ratio)]) == pytest.approx(ratio)


def test_four_equal_ratios_halve_the_interval():
    assert geometric_mean([Estimate(8, 2, 32)] * 4) == pytest.approx((8, 4, 16))
    assert mean_of_ratios([Estimate(100, 98, 104)] * 4) == pytest.approx((100, 99, 102), abs=0.01)


def test_average_with_unsolved_cells_is_a_lower_bound():
    known, unsolved = Estimate(4, 4, 4), Estimate(math.inf, 16, math.inf)
    unknown = Estimate(math.nan, 0, math.inf)
    assert str(mean_of_ratios([known, unsolved])) == "> 10"
    assert str(geometric_mean([known, unsolved])) == "> 8"
    assert str(mean_of_ratios([known, unknown])) == "> 2"
    assert str(geometric_mean([known, unknown])) == "unknown"


@pytest.mark.parametrize("average", AVERAGES)
def test_average_has_nominal_coverage_with_few_solutions(average):
    always_solved = Runs(np.ones(200), np.ones(200))
    ratios = [
        cost_ratio(Runs(np.ones(200), np.arange(200) < k), always_solved)[0] for k in range(20)
    ]
    counts = np.random.default_rng(0).binomial(200, 1 / 50, (1000, 5))
    means = [average(ratios[k] for k in cells) for cells in counts]
    assert np.mean([low <= 50 <= high for _, low, high in means]) > 0.94
