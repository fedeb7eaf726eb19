import json

import numpy as np
import pytest
import scipy.stats

from jaxgp.stats import Runs, apply_holm_correction, compare, cost_ratio, vargha_delaney


def simulate_runs(mean_length, seed, fitness=False):
    lengths = np.random.default_rng(seed).geometric(1 / mean_length, 100)
    return Runs(np.minimum(lengths, 1000), lengths <= 1000, -lengths if fitness else None)


def test_holm_correction_matches_reference_values():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.005]) == pytest.approx(
        [0.06, 0.03, 0.06, 0.02]
    )
    assert apply_holm_correction([0.7, 0.6]).tolist() == [1, 1]


def test_effect_size_counts_pairs_and_agrees_with_mann_and_whitney():
    random = np.random.default_rng(0)
    first, second = random.binomial(4, 0.8, 200), random.binomial(4, 0.76, 200)
    effect, p_value = vargha_delaney(first, second)
    expected = scipy.stats.mannwhitneyu(first, second, use_continuity=False)
    assert effect.value == pytest.approx((np.sign(first[:, None] - second).mean() + 1) / 2)
    assert expected.pvalue * 0.999 < p_value < expected.pvalue * 1.3
    low, high = vargha_delaney(first, second, confidence=1 - p_value).estimate[1:]
    assert min(abs(low - 0.5), abs(high - 0.5)) < 1e-9


@pytest.mark.parametrize("n", [1, 20, 100_000])
def test_effect_size_interval_has_nonzero_width_at_zero_and_one(n):
    ones, zeros = np.ones(n), np.zeros(n)
    above, below = vargha_delaney(ones, zeros)[0], vargha_delaney(zeros, ones)[0]
    assert above.low < above.value == above.high == 1
    assert below == pytest.approx((0, 0, 1 - above.low))
    tied, p_value = vargha_delaney(ones, ones)
    assert tied.low < tied.value == 0.5 < tied.high and p_value == 1


def test_unequal_variances_do_not_inflate_the_false_positive_rate():
    random = np.random.default_rng(0)
    pairs = ((random.normal(0, 10, 15), random.normal(0, 1, 100)) for _ in range(300))
    assert np.mean([vargha_delaney(*pair).p_value < 0.05 for pair in pairs]) < 0.08


def test_compare_corrects_every_pair_and_reports_significance():
    groups = {
        "a": simulate_runs(200, 0, True),
        "b": simulate_runs(200, 1),
        "c": simulate_runs(800, 2, True),
    }
    similar, different, _ = pairs = compare(groups)
    assert [pair[:2] for pair in pairs] == [("a", "b"), ("a", "c"), ("b", "c")]
    assert [pair.significant for pair in pairs] == [False, True, True]
    raw = [cost_ratio(groups[pair.first], groups[pair.second]).p_value for pair in pairs]
    assert [pair.p_value for pair in pairs] == apply_holm_correction(raw).tolist()
    assert similar.effect is None and similar.winners == {}
    assert similar.sentence == "a and b do not differ significantly in cost (p = 0.6)."
    assert different.winners == {"cost": "a", "fitness": "a"}
    assert different.ratio.high < 1 and different.effect.low > 0.5 and different.effect_significant
    assert different.sentence.startswith(
        f"a did better in cost. c needs {cost_ratio(groups['c'], groups['a']).estimate} "
    )
    assert different.sentence.count("the difference is significant") == 2


def test_the_winner_is_named_first_in_either_order():
    groups = {"a": simulate_runs(200, 0, True), "c": simulate_runs(800, 2, True)}
    forwards, backwards = (compare(groups, pairs=[pair])[0] for pair in (("a", "c"), ("c", "a")))
    assert forwards.sentence == backwards.sentence
    assert forwards.effect.low > 0.5
    assert f"beats one of c with probability {forwards.effect}" in backwards.sentence
    assert forwards.winners == backwards.winners


def test_compare_formats_and_serialises_groups_without_solutions():
    failed = Runs([1000] * 100, [False] * 100, [3] * 100)
    pairs = compare({"good": simulate_runs(200, 0), "bad": failed, "worse": failed})
    assert pairs[0].sentence.startswith(
        "good did better in cost. bad found no solution and needs at least "
    )
    assert pairs[2].sentence.startswith("Neither bad nor worse found a solution")
    stored = json.loads(json.dumps([pair.as_dict() for pair in pairs], allow_nan=False))
    assert stored[2]["ratio"] == {"value": None, "low": 0, "high": None}
    assert (stored[2]["effect"]["value"], stored[2]["significant"]) == (0.5, False)
