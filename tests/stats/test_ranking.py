import numpy as np
import pytest

from jaxgp import stats
from jaxgp.base.errors import InputError


def simulate_runs(random, probability, errors=5.0, runs=40):
    lengths = random.geometric(probability, runs)
    solved = lengths <= 1000
    return stats.Runs(
        np.minimum(lengths, 1000), solved, -(1 + random.poisson(errors, runs)) * ~solved
    )


def test_cost_ranks_first_and_errors_rank_the_unsolved():
    random = np.random.default_rng(0)
    parameters = {"far": (1e-9, 20), "slow": (5e-4, 5), "near": (1e-9, 3), "a": (0.01, 5)}
    groups = {name: simulate_runs(random, *x) for name, x in parameters.items()}
    groups["b"] = groups["a"]._replace(evaluations=groups["a"].evaluations + 1)
    ranking = stats.rank(groups)
    assert [x[:3] for x in ranking] == [
        ("a", 1, True),
        ("b", 2, True),
        ("slow", 3, False),
        ("near", 4, False),
        ("far", 5, False),
    ]
    assert not any(x.winner for x in ranking)
    best, other = stats.rank({name: groups[name] for name in ("far", "near")})
    assert (best.name, other.tied) == ("near", False)
    assert (best.winner, other.winner, other.metric) == (True, False, "fitness")
    assert other.p_value == stats.vargha_delaney(groups["near"][2], groups["far"][2]).p_value


def test_size_breaks_ties_and_identical_groups_share_a_rank():
    same = simulate_runs(np.random.default_rng(1), 1e-9)
    ranking = stats.rank(dict.fromkeys("abc", same), sizes={"a": [9], "b": [4], "c": [9]})
    assert [x[:3] for x in ranking] == [("b", 1, True), ("a", 2, True), ("c", 2, True)]


@pytest.mark.parametrize("probability", [1e-9, 1e-3])
def test_twelve_equivalent_groups_rarely_differ_significantly(probability):
    random = np.random.default_rng(2)
    sweeps = [{str(k): simulate_runs(random, probability) for k in range(12)} for _ in range(40)]
    assert sum(not all(x.tied for x in stats.rank(sweep)) for sweep in sweeps) <= 4


def test_a_metric_ranks_in_the_direction_of_its_test():
    runs = stats.Runs([10] * 30, [True] * 30)
    # The outlier gives "a" the higher mean, although 29 of its 30 runs are lower.
    values = {"b": [10] * 30, "a": [5] * 29 + [1000], "missing": [np.nan] * 30}
    groups = dict.fromkeys(values, runs)
    ranking = stats.rank(groups, metric=stats.Metric("loss", values))
    assert [(x.name, x.winner, x.metric) for x in ranking] == [
        ("a", True, "loss"),
        ("b", False, "loss"),
        ("missing", False, "loss"),
    ]
    ranking = stats.rank(groups, metric=stats.Metric("gain", values, higher_is_better=True))
    assert [x.name for x in ranking] == ["b", "a", "missing"]


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (stats.Metric("loss", {"a": [1]}), "no values for b"),
        (stats.Metric("loss", {"a": [1], "b": ["x"]}), "b: loss must be numbers"),
        (stats.Metric("loss", {"a": [1], "b": [2]}, scales={"a": "m"}), "scales differ"),
    ],
)
def test_an_invalid_metric_is_rejected(metric, message):
    with pytest.raises(InputError, match=message):
        stats.rank(dict.fromkeys("ab", stats.Runs([1], [True])), metric=metric)


def test_holm_corrects_for_the_full_family_size():
    assert stats.apply_holm_correction([0.001, 0.02], tests=10).tolist() == pytest.approx(
        [0.01, 0.18]
    )


def test_sizes_are_compared_only_in_the_same_unit():
    same = simulate_runs(np.random.default_rng(3), 1e-9)
    sizes = {"a": ("nodes", range(40)), "b": ("nodes", range(40, 80)), "c": ("states", range(40))}
    ab, ac, _ = stats.compare(dict.fromkeys("abc", same), sizes=sizes)
    assert (ab.size_effect.value, ab.size_significant, ac.size_effect) == (1, True, None)
    assert "a did better in size." in ab.sentence and ab.winners == {"size": "a"}


def test_final_averages_have_non_negative_intervals():
    averages = stats.final_averages([0] * 9 + [10], [3] * 10)
    assert (averages["mean_errors"][:2], averages["mean_size"]) == ((1, 0), (3, 3, 3))
    assert stats.final_averages([1, 2, np.inf], [3] * 3)["mean_errors"].as_dict()["value"] is None
