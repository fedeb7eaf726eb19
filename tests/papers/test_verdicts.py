import math

import pytest

from jaxgp.papers import verdicts
from jaxgp.papers.verdicts import FAILS, HOLDS, UNDECIDED
from jaxgp.stats import Estimate

INF = math.inf


@pytest.mark.parametrize(
    ("estimate", "above", "below", "about"),
    [
        ((12, 11, 14), HOLDS, FAILS, HOLDS),
        ((8, 6, 9), FAILS, HOLDS, HOLDS),
        ((10, 4, 15), UNDECIDED, UNDECIDED, UNDECIDED),
        ((3, 2, 4), FAILS, HOLDS, FAILS),
        ((INF, 15, INF), HOLDS, FAILS, UNDECIDED),
        ((INF, 25, INF), HOLDS, FAILS, FAILS),
        ((math.nan, 0, INF), UNDECIDED, UNDECIDED, UNDECIDED),
    ],
)
def test_outcomes_depend_on_the_interval_relative_to_the_threshold(estimate, above, below, about):
    rules = (
        verdicts.evaluate_greater_than_claim,
        verdicts.evaluate_less_than_claim,
        verdicts.evaluate_agreement_claim,
    )
    assert [rule(Estimate(*estimate), 10) for rule in rules] == [above, below, about]


def test_a_majority_needs_more_than_half_of_the_outcomes():
    assert verdicts.evaluate_majority_claim([HOLDS, HOLDS, HOLDS, FAILS]) == HOLDS
    assert verdicts.evaluate_majority_claim([HOLDS, HOLDS, UNDECIDED, FAILS]) == UNDECIDED
    assert verdicts.evaluate_majority_claim([HOLDS, HOLDS, FAILS, FAILS]) == FAILS


def test_a_quotient_adds_the_errors_of_logarithms_in_quadrature():
    numerator, denominator = Estimate(6, 6 / 2**3, 6 * 2**3), Estimate(2, 2 / 2**4, 2 * 2**4)
    assert verdicts.divide_estimates(numerator, denominator) == pytest.approx(
        (3, 3 / 2**5, 3 * 2**5)
    )


def test_a_quotient_of_bounds_is_a_bound():
    bound, known = Estimate(INF, 100, INF), Estimate(10, 5, 20)
    assert verdicts.divide_estimates(bound, known) == pytest.approx((INF, 5, INF))
    assert verdicts.divide_estimates(known, bound) == pytest.approx((0, 0, 0.2))
    assert str(verdicts.divide_estimates(bound, bound)) == "unknown"
