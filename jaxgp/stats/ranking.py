"""Ranking of groups of runs, with tests of the first group against the others."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxgp.base.errors import require
from jaxgp.stats.comparison import (
    COST,
    FITNESS,
    apply_holm_correction,
    build_histogram,
    compute_effect,
    validate_group,
)
from jaxgp.stats.cost import Cost, compare_costs, fit_cost
from jaxgp.stats.estimate import CONFIDENCE
from jaxgp.stats.metric import Metric
from jaxgp.stats.runs import Runs


class RankingEntry(NamedTuple):
    """A group's position in a ranking.

    Attributes:
        name: The group's name.
        rank: The 1-based rank. Groups with equal statistics share a rank.
        tied: False if the group is significantly worse than the first.
        p_value: The corrected p-value of the test against the first, which itself has None.
        metric: What `p_value` tests: "cost", "fitness" or a `Metric`'s name. For the first group,
            the primary sort key.
        winner: True for the first group if every other group is significantly worse.
    """

    name: str
    rank: int
    tied: bool
    p_value: float | None
    metric: str = COST
    winner: bool = False


class _Test(NamedTuple):
    name: str
    metric: str
    p_value: float


def rank(
    groups: Mapping[str, Runs],
    *,
    sizes: Mapping[str, ArrayLike] | None = None,
    average: Callable = np.mean,
    confidence: float = CONFIDENCE,
    metric: Metric | None = None,
) -> list[RankingEntry]:
    """Order groups by `metric`, then cost, then `average` final fitness, then mean final size.

    With a `metric`, each group is tested against the first in that metric alone. Otherwise it is
    tested in cost and, if it solved nothing, in fitness. The same data select the first group, so
    Holm's correction allows for every pair.

    Args:
        groups: The runs of each group, by name.
        sizes: The final sizes of each group's runs.
        average: The function that averages a group's final fitness.
        confidence: One minus the significance level.
        metric: Values for every group, on one scale. Groups are ordered by their mean rank in
            the pooled values, which is the statistic that the Mann-Whitney test uses.

    Returns:
        A `RankingEntry` for each group, best first.

    Raises:
        InputError: If there is no group, a group is invalid, or `metric` does not cover every
            group on one scale.
    """
    require(groups, "a ranking needs at least one group of runs")
    runs = {name: validate_group(name, group) for name, group in groups.items()}
    costs = {name: fit_cost(*group[:2]) for name, group in runs.items()}
    fitness = {name: x.fitness for name, x in runs.items() if x.fitness is not None}
    scores = {name: metric.compute_scores(name) for name in runs} if metric else {}
    mean_ranks = _compute_mean_ranks(scores) if scores else {}
    sort_keys = {
        name: (
            -mean_ranks.get(name, 0),
            costs[name].value,
            -average(fitness.get(name, -math.inf)),
            np.mean(np.asarray((sizes or {}).get(name, 0))),
        )
        for name in runs
    }
    first, *others = sorted(runs, key=sort_keys.__getitem__)
    if metric:
        require(
            all(metric.get_scale(name) == metric.get_scale(first) for name in others),
            f"the groups cannot be ranked by {metric.name}, because its scales differ",
        )
        primary_metric, family_size = metric.name, math.comb(len(runs), 2)
        tests = [_test_scores(scores, first, x, metric.name, confidence) for x in others]
    else:
        primary_metric = FITNESS if math.isinf(costs[first].value) and first in fitness else COST
        tests, family_size = _test_costs_and_fitness(costs, fitness, first, confidence)

    min_p_tests = {name: _Test(name, primary_metric, 1.0) for name in others}
    corrected = apply_holm_correction([test.p_value for test in tests], family_size).tolist()
    for test, p_value in zip(tests, corrected, strict=True):
        if p_value < min_p_tests[test.name].p_value:
            min_p_tests[test.name] = test._replace(p_value=p_value)

    alpha = 1 - confidence
    has_winner = bool(others) and all(test.p_value < alpha for test in min_p_tests.values())
    ranking = [RankingEntry(first, 1, True, None, primary_metric, has_winner)]
    for name, tested_metric, p_value in min_p_tests.values():
        is_equal = sort_keys[name] == sort_keys[ranking[-1].name]
        position = ranking[-1].rank if is_equal else len(ranking) + 1
        ranking.append(RankingEntry(name, position, p_value >= alpha, p_value, tested_metric))
    return ranking


def _compute_mean_ranks(scores: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return each group's mean rank in the concatenation of all `scores`."""
    from scipy.stats import rankdata  # Slow to import, and `summarise` does not need it.

    offsets = np.cumsum([x.size for x in scores.values()])[:-1]
    ranks = np.split(rankdata(np.concatenate(list(scores.values()))), offsets)
    return {name: float(x.mean()) for name, x in zip(scores, ranks, strict=True)}


def _test_scores(
    scores: Mapping[str, ArrayLike], first: str, name: str, metric: str, confidence: float
) -> _Test:
    """Test whether group `name` has lower scores than group `first`."""
    effect, p_value = compute_effect(
        build_histogram(scores[first]), build_histogram(scores[name]), confidence
    )
    return _Test(name, metric, p_value if effect.value > 0.5 else 1.0)


def _test_costs_and_fitness(
    costs: Mapping[str, Cost], fitness: Mapping[str, ArrayLike], first: str, confidence: float
) -> tuple[list[_Test], int]:
    """Return the tests against group `first`, and the number of tests over all pairs."""
    others = [name for name in costs if name != first]
    pair_count = math.comb(len(costs), 2)
    tests, family_size = [], 0
    if math.isfinite(costs[first].value):
        for name in others:
            tests.append(
                _Test(name, COST, compare_costs(costs[name], costs[first], confidence).p_value)
            )
        family_size += pair_count
    if first in fitness:
        unsolved = [name for name in fitness if math.isinf(costs[name].value)]
        tests += [
            _test_scores(fitness, first, x, FITNESS, confidence) for x in unsolved if x != first
        ]
        family_size += pair_count - math.comb(len(costs) - len(unsolved), 2)
    return tests, family_size
