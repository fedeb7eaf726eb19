"""Lexicase, double tournaments and NSGA-II against reference implementations."""

import random
from collections import Counter
from functools import partial
from itertools import permutations, product
from math import inf
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxgp import rng
from jaxgp.core.cases import FailureMask
from jaxgp.methods.gp.lexicase import select_epsilon_lexicase, select_lexicase
from jaxgp.methods.gp.nsga2 import select_survivors
from jaxgp.methods.gp.selection import DoubleTournament
from tests.reference_checks import assert_distribution, assert_same_bits, make_keys

POPULATION = 70
CASES = 5
DRAWS = 20_000


def compute_lexicase_probabilities(cases):
    probabilities = Counter()
    orders = list(permutations(range(cases.shape[1])))
    for order in orders:
        pool = np.arange(len(cases))
        for case in order:
            pool = pool[cases[pool, case] == cases[pool, case].min()]
        probabilities.update(dict.fromkeys(pool.tolist(), 1 / len(pool)))
    return probabilities


@np.errstate(invalid="ignore")
def compute_reference_failures(cases):
    median = np.median(cases, axis=0)
    epsilon = np.median(np.where(cases == median, 0, abs(cases - median)), axis=0)
    return ~((cases <= cases.min(axis=0) + epsilon) & np.isfinite(cases))


def draw_cases(values, seed, count=POPULATION):
    """Draw case errors from `values` for a population with duplicate rows."""
    random = np.random.default_rng(seed)
    return random.choice(values, (25, CASES))[random.integers(25, size=count)]


FLOATS = np.stack(
    [draw_cases(np.float32([-2.5, -1e-30, 0, 0.75, 1, 1.0000001, 3e30, inf]), k) for k in range(4)]
)
FLOATS[1, :, 2] = inf
FLOATS[2, :35, 0] = inf
FLOATS[3, :50, 1] = inf
INTEGERS = np.stack(
    [draw_cases(np.int32([-(2**31), -1, 0, 1, 2, 2**31 - 2]), k, 65) for k in range(3)]
)
SMALL = np.stack([draw_cases(np.arange(-3, 9, dtype=np.int32) + 2**30, k, 65) for k in range(3)])
BITS = (
    np.stack([draw_cases([0, 1, 1], k) for k in range(3)] + [np.ones((POPULATION, CASES), int)])
    == 1
)


def run_selection(selection, runs, count=DRAWS):
    def select_indices(key, cases):
        packed = FailureMask.from_flags(cases) if cases.dtype == bool else cases
        return selection(key, np.zeros(len(cases)), count, packed)

    return jax.jit(jax.vmap(select_indices))(make_keys(len(runs)), runs)


@pytest.mark.parametrize("runs", [BITS, INTEGERS, FLOATS], ids=["bits", "integers", "floats"])
def test_lexicase_has_the_probabilities_of_its_definition(runs):
    for cases, selected in zip(runs, run_selection(select_lexicase, runs), strict=True):
        assert_distribution(selected, compute_lexicase_probabilities(cases))


@pytest.mark.parametrize("runs", [SMALL, FLOATS], ids=["integers", "floats"])
def test_epsilon_lexicase_equals_lexicase_thresholded_at_the_median_deviation(runs):
    for cases, selected in zip(runs, run_selection(select_epsilon_lexicase, runs), strict=True):
        assert_distribution(
            selected, compute_lexicase_probabilities(compute_reference_failures(cases))
        )


def test_first_lexicase_case_is_uniformly_distributed():
    # Individual k passes k + 1 cases, which no other does.
    owners = np.repeat(np.arange(36), 1 + np.arange(36))
    (selected,) = run_selection(select_lexicase, (owners != np.arange(36)[:, None])[None])
    assert_distribution(selected, Counter(owners.tolist()))


def test_double_tournament_has_the_exact_probabilities():
    errors = np.int32([3, 0, 7, 3, 1])
    sizes = np.int32([2, 9, 1, 5, 9])
    winners = Counter(min(three, key=errors.__getitem__) for three in product(range(5), repeat=3))
    probabilities = Counter()
    for first, second in product(winners, repeat=2):
        probability = 0.5 + 0.3 * np.sign(sizes[second] - sizes[first])
        probabilities[first] += winners[first] * winners[second] * probability
        probabilities[second] += winners[first] * winners[second] * (1 - probability)
    select_indices = partial(DoubleTournament(3, 1.6), count=DRAWS)
    assert_distribution(jax.jit(select_indices)(rng.key(0), errors, sizes=sizes), probabilities)


def compute_crowded_order(points):
    """Return each point's front and negated crowding distance, as Deb et al. define them."""

    def is_dominating(p, q):
        if inf in (p[0], q[0]):
            return p[0] < q[0]
        return p != q and p[0] <= q[0] and p[1] <= q[1]

    order = {}
    remaining = list(range(len(points)))
    front_index = 0
    while remaining:
        front = [
            i for i in remaining if not any(is_dominating(points[j], points[i]) for j in remaining)
        ]
        remaining = [i for i in remaining if i not in front]
        front.sort(key=lambda i: points[i][0])
        distances = dict.fromkeys(front, 0.0) | {front[0]: inf, front[-1]: inf}
        for axis in (0, 1):
            values = [points[i][axis] if points[i][0] < inf else 0 for i in front]
            for i, before, after in zip(front[1:], values, values[2:], strict=False):
                distances[i] += abs(after - before) / (max(values) - min(values) or 1)
        order |= {i: (front_index, -round(distances[i], 9)) for i in front}
        front_index += 1
    return order


def draw_points(dtype, runs=20):
    random = np.random.default_rng(1)
    errors, sizes = random.integers(0, 2 + 3 * np.arange(runs)[:, None], (2, runs, 60))
    if dtype is np.float32:
        errors = np.where(
            random.random(errors.shape) < random.random((runs, 1)), inf, errors / 4 - 3
        )
    return errors.astype(dtype), sizes.astype(np.int32)


def run_nsga2(errors, sizes):
    return jax.jit(jax.vmap(partial(select_survivors, count=30)))(errors, sizes)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_nsga2_keeps_the_best_by_front_and_crowding(dtype):
    runs = draw_points(dtype)
    for errors, sizes, indices, ranks in zip(*runs, *jax.device_get(run_nsga2(*runs)), strict=True):
        order = compute_crowded_order(list(zip(errors.tolist(), sizes.tolist(), strict=True)))
        kept = [order[index] for index in indices]
        assert len(set(indices)) == 30 and kept == sorted(order.values())[:30]
        assert list(ranks - ranks[0]) == [sorted(set(kept)).index(x) for x in kept]


def test_lexicase_and_nsga2_match_deap():
    base, tools = (pytest.importorskip(f"deap.{name}") for name in ("base", "tools"))

    def create_individuals(rows):
        fitness = type("Fitness", (base.Fitness,), {"weights": (-1,) * len(rows[0])})
        return [SimpleNamespace(index=k, fitness=fitness(x)) for k, x in enumerate(rows)]

    random.seed(0)
    deap_selected = tools.selLexicase(create_individuals(INTEGERS[0].tolist()), 3000)
    assert_distribution(
        [x.index for x in deap_selected], compute_lexicase_probabilities(INTEGERS[0])
    )
    errors, sizes = (
        np.random.default_rng(0).random((20, 2, 60)).argsort().astype("i4").swapaxes(0, 1)
    )
    for *points, indices in zip(errors, sizes, run_nsga2(errors, sizes)[0].tolist(), strict=True):
        population = create_individuals(np.transpose(points).tolist())
        best = tools.selNSGA2(population, 30)
        # Individuals with equal crowding distances are interchangeable.
        actual, expected = (
            [x.fitness.crowding_dist for x in xs] for xs in ([population[k] for k in indices], best)
        )
        assert sorted(actual) == pytest.approx(sorted(expected))


@pytest.mark.slow
def test_gpu_layout_selects_the_same_indices(gpu_schedule):
    def run_selections():
        return run_selection(select_lexicase, INTEGERS, 50), run_selection(
            select_epsilon_lexicase, FLOATS, 50
        )

    expected = run_selections()
    with gpu_schedule():
        assert_same_bits(run_selections(), expected)
