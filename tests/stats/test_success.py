import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from jaxgp.stats import success_curve, success_rate, success_rates


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (1, 1), (0, 20), (7, 20), (20, 20), (3, 10**6)])
@pytest.mark.parametrize("confidence", [0.95, 0.8])
def test_rate_has_wilsons_interval(hits, n, confidence):
    expected = scipy.stats.binomtest(hits, n).proportion_ci(confidence, "wilson")
    assert success_rate(hits, n, confidence=confidence) == pytest.approx((hits / n, *expected))


def test_rates_preserve_precision_for_large_counts():
    n = 10**12
    value, low, high = success_rates(np.array([0, 1, n // 2, n], dtype=np.uint64), n)
    assert (low[0], high[3]) == (0, 1)
    assert high[0] * n == pytest.approx(3.841459)
    assert (low[1] * n, high[1] * n) == pytest.approx((0.176525, 5.664934), rel=1e-5)
    assert high[2] - value[2] == pytest.approx(1.959964 * 0.5e-6)


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=30))
def test_curve_is_kaplan_meier(runs):
    evaluations, solved = map(np.array, zip(*runs, strict=True))
    curve = success_curve(evaluations, solved)
    expected = scipy.stats.ecdf(scipy.stats.CensoredData.right_censored(evaluations, ~solved))
    assert curve.value == pytest.approx(expected.cdf.evaluate(curve.evaluations))
    assert set(curve.evaluations) == {*evaluations[solved], evaluations.max()}
    assert np.all((curve.low <= curve.value) & (curve.value <= curve.high))


def test_confidence_band_matches_the_wilson_interval_for_equal_budgets():
    curve = success_curve([3, 5, 5, 9, 9, 9], [1, 1, 1, 1, 0, 0])
    assert np.array(curve[1:]) == pytest.approx(np.array(success_rates([1, 3, 4], 6)))


def test_censored_runs_do_not_narrow_later_intervals():
    padded = success_curve([1] * 50 + [5, 9], [0] * 50 + [1, 0])
    assert np.array(padded) == pytest.approx(np.array(success_curve([5, 9], [1, 0])))


def test_curve_without_solutions_is_a_bound():
    curve = success_curve([7] * 10, [0] * 10)
    assert {name: x.tolist() for name, x in curve._asdict().items()} == {
        "evaluations": [7],
        "value": [0],
        "low": [0],
        "high": [pytest.approx(success_rate(0, 10).high)],
    }


@pytest.mark.parametrize("points", [2, 3, 50])
def test_subsampled_curve_matches_the_full_curve_and_keeps_its_endpoints(points):
    evaluations = np.arange(1, 10_001)
    curve = success_curve(evaluations, evaluations < 10_000, points)
    assert points / 2 < curve.evaluations.size <= points
    assert curve.evaluations[[0, -1]].tolist() == [1, 10_000]
    assert curve.value == pytest.approx(np.minimum(curve.evaluations, 9999) / 10_000)
