"""Tests of small-sample p-values against exhaustive enumeration and Fisher's exact test."""

import math
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import fisher_exact

from jaxgp import stats


def enumerate_p_value(first, second, statistic):
    pooled = [*first, *second]
    values = []
    for indices in combinations(range(len(pooled)), len(first)):
        others = [x for index, x in enumerate(pooled) if index not in indices]
        values.append(statistic([pooled[index] for index in indices], others))
    observed = statistic(first, second)
    tail_count = min(sum(x <= observed for x in values), sum(x >= observed for x in values))
    return min(1, 2 * tail_count / len(values))


def count_wins(first, second):
    return sum((a > b) + (a == b) / 2 for a in first for b in second)


def compute_cost_ratio(*groups):
    rates = [Fraction(sum(x[1] for x in runs), sum(x[0] for x in runs)) for runs in groups]
    return rates[1] / rates[0] if rates[0] else math.inf


@pytest.mark.parametrize(
    "worse",
    [
        stats.Runs([9000, 9100, 9200], [True] * 3, [1, 2, 3]),
        stats.Runs([9000] * 3, [False] * 3, [-np.inf] * 3),
    ],
    ids=["distinct", "tied"],
)
def test_disjoint_samples_of_size_three_have_a_p_value_of_one_tenth(worse):
    groups = {"a": stats.Runs([10, 11, 12], [True] * 3, [7, 8, 9]), "b": worse}
    sizes = {"a": ("nodes", [3, 3, 3]), "b": ("nodes", [50, 50, 50])}
    (pair,) = stats.compare(groups, sizes=sizes)
    assert [pair.p_value, pair.effect_p_value, pair.size_p_value] == pytest.approx([0.1] * 3)
    assert not (pair.significant or pair.effect_significant or pair.size_significant)
    assert all(row.tied for row in stats.rank(groups))


@pytest.mark.parametrize("level_count", [2, 4, 10**9])
@pytest.mark.parametrize("run_counts", [(1, 1), (1, 30), (3, 3), (4, 7), (6, 6)])
def test_rank_p_value_matches_enumeration(run_counts, level_count):
    generator = np.random.default_rng(0)
    for _ in range(3):
        first, second = (generator.integers(level_count, size=n).tolist() for n in run_counts)
        expected = enumerate_p_value(first, second, count_wins)
        assert stats.vargha_delaney(first, second).p_value == pytest.approx(expected)


@pytest.mark.parametrize("run_counts", [(1, 1), (1, 30), (3, 3), (4, 7), (6, 6)])
def test_cost_p_value_matches_enumeration(run_counts):
    generator = np.random.default_rng(0)
    for _ in range(3):
        lengths = [generator.geometric(0.05, n).tolist() for n in run_counts]
        groups = [[(min(x, 25), x <= 25) for x in group] for group in lengths]
        runs = [stats.Runs(*zip(*group, strict=True)) for group in groups]
        expected = enumerate_p_value(*groups, compute_cost_ratio)
        assert stats.cost_ratio(*runs).p_value == pytest.approx(expected)


def test_p_value_is_exact_for_samples_of_size_twenty_without_ties():
    p_value = stats.vargha_delaney(np.arange(20), np.arange(20, 40)).p_value
    assert p_value == pytest.approx(2 / math.comb(40, 20))


@pytest.mark.parametrize(("run_count", "tolerance"), [(8, 1e-9), (10, 0.015), (20, 0.015)])
def test_two_tied_levels_match_fishers_test(run_count, tolerance):
    first, second = np.arange(run_count) < 4, np.zeros(run_count)
    expected = fisher_exact([[4, run_count - 4], [0, run_count]]).pvalue
    p_value = stats.vargha_delaney(first, second).p_value
    assert p_value == pytest.approx(expected, abs=tolerance)
    assert p_value == stats.vargha_delaney(second, first[::-1]).p_value
