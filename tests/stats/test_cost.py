import math

import numpy as np
import pytest
import scipy.stats

from jaxgp.stats import Runs, candidates_per_hit, candidates_per_solution, cost_ratio


def make_rarely_solved_runs(solutions, runs=5000, budget=1000):
    return Runs(np.full(runs, budget), np.arange(runs) < solutions)


def test_cost_counts_failed_runs_without_overflow():
    evaluations = np.array([2**31 - 1] * 3, dtype=np.int32)
    assert candidates_per_solution(evaluations, [1, 0, 1]).value == 1.5 * (2**31 - 1)


@pytest.mark.parametrize("solutions", [0, 1, 4])
def test_cost_interval_for_rare_solutions_matches_candidates_per_hit(solutions):
    expected = candidates_per_hit(5_000_000, solutions)
    assert candidates_per_solution(*make_rarely_solved_runs(solutions)[:2]) == pytest.approx(
        expected, rel=0.005
    )


@pytest.mark.parametrize(("samples", "hits"), [(10, 1), (10, 10), (1000, 37)])
def test_candidates_per_hit_inverts_the_clopper_pearson_interval(samples, hits):
    low, high = scipy.stats.binomtest(hits, samples).proportion_ci()
    assert candidates_per_hit(samples, hits) == pytest.approx((samples / hits, 1 / high, 1 / low))


@pytest.mark.parametrize("samples", [10**9, 10**12])
@pytest.mark.parametrize("hits", [1, 999, 1000])
def test_candidates_per_hit_matches_the_poisson_interval_for_large_samples(samples, hits):
    limits = samples / scipy.stats.gamma.ppf([0.975, 0.025], [hits + 1, hits])
    assert candidates_per_hit(samples, hits)[1:] == pytest.approx(limits, rel=1e-5)


def test_candidates_per_hit_returns_a_lower_bound_for_zero_hits():
    bound = 10**12 / -math.log(0.025)
    assert candidates_per_hit(10**12, 0) == pytest.approx((math.inf, bound, math.inf))


@pytest.mark.parametrize(
    "distribution",
    [scipy.stats.expon(), scipy.stats.gamma(25), scipy.stats.lognorm(1)],
    ids=range(3),
)
@pytest.mark.parametrize("success_probability", [0.03, 0.5, 0.9999])
def test_cost_interval_has_nominal_coverage(distribution, success_probability):
    budget = distribution.ppf(success_probability)
    true_cost = (
        distribution.sf(np.linspace(0, budget, 10_000)).mean() * budget / success_probability
    )
    studies = distribution.rvs((300, 30), random_state=1)
    costs = [candidates_per_solution(np.minimum(x, budget), x <= budget) for x in studies]
    assert np.mean([low <= true_cost <= high for _, low, high in costs]) > 0.93


def test_interval_width_matches_the_standard_error():
    lengths = np.random.default_rng(0).gamma(25, size=2000)
    _, low, high = candidates_per_solution(lengths, np.ones(2000))
    assert high - low == pytest.approx(2 * 1.96 * scipy.stats.sem(lengths), rel=0.1)


@pytest.mark.parametrize(("first", "second"), [(2, 12), (4, 3), (0, 6)])
def test_ratio_of_rare_solutions_is_the_exact_conditional_test(first, second):
    exact = scipy.stats.binomtest(second, first + second)
    odds = [p / (1 - p) if p < 1 else math.inf for p in (exact.statistic, *exact.proportion_ci())]
    ratio, p_value = cost_ratio(make_rarely_solved_runs(first), make_rarely_solved_runs(second))
    assert ratio == pytest.approx(odds, rel=0.01)
    assert p_value == pytest.approx(exact.pvalue, rel=0.02)


def test_swapping_groups_inverts_the_ratio_and_the_p_value_matches_the_interval():
    first, second = Runs([5, 9, 30, 30] * 2, [1, 1, 0, 1] * 2), Runs([1, 2, 2, 8, 3] * 2, [1] * 10)
    (value, low, high), p_value = cost_ratio(first, second)
    inverse, same_p_value = cost_ratio(second, first)
    assert (*inverse, same_p_value) == pytest.approx((1 / value, 1 / high, 1 / low, p_value))
    assert cost_ratio(first, second, confidence=1 - p_value).estimate.low == pytest.approx(1)


def test_ratio_without_any_solution_is_unknown():
    ratio, p_value = cost_ratio(make_rarely_solved_runs(0), make_rarely_solved_runs(0))
    assert (str(ratio), ratio.low, ratio.high, p_value) == ("unknown", 0, math.inf, 1)
