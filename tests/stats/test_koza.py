import math
from fractions import Fraction
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgp.stats import e_measure, effort, koza_minimum

REQUIRED_HAZARD = math.log(100)
run_lists = st.lists(st.tuples(st.integers(1, 200), st.booleans()), min_size=1, max_size=40)


def compute_reference_minimum(lengths, budget, step):
    efforts = [math.inf]
    for length in range(step, budget + 1, step):
        failure = Fraction(sum(x > length for x in lengths), len(lengths))
        if failure < 1:
            efforts.append(length * next(r for r in count(1) if failure**r <= Fraction(1, 100)))
    return min(efforts)


@pytest.mark.slow
@given(st.lists(st.integers(1, 80), min_size=1, max_size=30), st.sampled_from([1, 5, 20]))
def test_minimum_matches_exact_arithmetic(lengths, step):
    actual = koza_minimum(np.minimum(lengths, 60), np.array(lengths) <= 60, step)
    assert actual.value == compute_reference_minimum(lengths, 60, step)


@pytest.mark.parametrize(("solved_count", "repeats"), [(900, 2), (899, 3), (990, 1), (989, 2)])
def test_minimum_reports_its_run_length_and_rounds_exactly(solved_count, repeats):
    solved = np.arange(1000) < solved_count
    actual = koza_minimum(np.where(solved, 64_001, 204_000), solved, step=4000)
    assert actual == pytest.approx((68_000 * repeats, 68_000, repeats, solved_count / 1000))


def test_a_censored_run_does_not_count_as_a_later_failure():
    assert koza_minimum([1, 1, 10, 10], [0, 0, 1, 0]).success == 0.5


@given(run_lists, st.sampled_from([1, 50]))
def test_effort_is_at_least_the_minimum_and_independent_of_run_order(runs, step):
    actual = effort(*zip(*runs, strict=True), step)
    assert 0 < actual.low <= actual.value <= actual.high
    assert actual.value >= koza_minimum(*zip(*runs, strict=True), step).value
    assert actual == effort(*zip(*reversed(runs), strict=True), step)


def test_effort_is_one_generation_when_the_first_always_solves():
    assert effort(np.arange(1, 21), np.ones(20), step=50)[:2] == (50, 50)


def test_effort_without_solutions_is_a_bound():
    bound = REQUIRED_HAZARD * 10**6 / -math.log(0.025)
    actual = effort([1000] * 1000, [0] * 1000)
    assert actual == pytest.approx((math.inf, bound, math.inf), rel=0.01)


def test_effort_is_unbiased_and_has_nominal_coverage():
    lengths = np.random.default_rng(0).exponential(1e4, (300, 100))
    studies = [(np.minimum(x, 1e4), x <= 1e4) for x in lengths]
    value, low, high = np.array([effort(*study) for study in studies]).T / (REQUIRED_HAZARD * 1e4)
    assert (
        np.median([koza_minimum(*study).value for study in studies]) < 0.6 * REQUIRED_HAZARD * 1e4
    )
    assert np.median(value) == pytest.approx(1, abs=0.08)
    assert np.mean((low <= 1) & (high >= 1)) > 0.94
    assert np.median(high) < 1.5 and np.median(low) > 0.3


def test_effort_does_not_correct_an_unbiased_minimum():
    lengths = np.random.default_rng(0).gamma(3, 1e4, (100, 100))
    studies = [(np.minimum(x, 2e4), x <= 2e4) for x in lengths]
    assert np.median([effort(*s).value / koza_minimum(*s).value for s in studies]) < 1.06


@pytest.mark.parametrize("distribution", ["gamma", "lognormal"])
def test_effort_converges_to_the_minimum_on_many_runs(distribution):
    lengths = 1000 * getattr(np.random.default_rng(0), distribution)(3, 1, 200_000)
    solved = np.ones(lengths.size)
    minimum = koza_minimum(lengths, solved, 50).value
    assert effort(lengths, solved, 50) == pytest.approx((minimum,) * 3, rel=0.03)


def test_effort_detects_a_small_fraction_of_short_runs():
    solved = np.arange(1000) < 500
    evaluations = np.where(np.arange(1000) < 8, 10, 100_000)
    assert effort(evaluations, solved).value == koza_minimum(evaluations, solved).value == 5740


def test_e_measure_follows_the_papers_formula():
    first, second = (
        4 * 10 * REQUIRED_HAZARD / math.log(3 / 2),
        4 * 20 * REQUIRED_HAZARD / math.log(3),
    )
    assert e_measure([20, 99, 10], [1, 0, 1]) == pytest.approx((second, (first + second) / 2))
    assert e_measure([20, 30, 10], [1, 1, 1]) == pytest.approx((120, (first + second + 120) / 3))
    assert e_measure([99], [0]) == (math.inf, math.inf)
    assert e_measure([0], [1]) == (0, 0)
