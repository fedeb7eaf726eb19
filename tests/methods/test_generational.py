"""Tests of selection probabilities, and of the elites and children in a generation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgp import GeneticProgramming, InputError, rng
from jaxgp.ants import LinearSpace
from jaxgp.core.space import ACCEPTED, Child
from jaxgp.methods.gp.selection import Proportional, Tournament
from tests.methods.toys import Toy, spy_on_init, spy_on_step
from tests.reference_checks import assert_distribution, assert_rate, assert_same_bits, make_keys

ERRORS = np.int32([3, 0, 7, 3, 1, 40])
select_proportionally = jax.jit(jax.vmap(lambda key, errors: Proportional()(key, errors, 20_000)))


def test_proportional_selection_weights_each_run_by_its_errors():
    runs = np.stack([ERRORS, ERRORS[::-1] + 2, (ERRORS + 1) * 50_000_000])
    for errors, selected in zip(runs, select_proportionally(make_keys(3), runs), strict=True):
        assert_distribution(selected, dict(enumerate(1 / (1.0 + errors))))


@pytest.mark.parametrize("size", [1, 3])
def test_tournament_selection_has_the_exact_probabilities(size):
    def compute_probability(errors):
        wins = np.mean(errors <= ERRORS) ** size - np.mean(errors < ERRORS) ** size
        return wins / np.sum(errors == ERRORS)

    selected = jax.jit(lambda key, errors: Tournament(size)(key, errors, 20_000))(
        rng.key(0), ERRORS
    )
    assert_distribution(selected, dict(enumerate(map(compute_probability, ERRORS))))


def make_marking_operator(index):
    def mark_genomes(key, space, parents):
        verdicts = jnp.full(parents.shape[:-1], ACCEPTED, jnp.int32)
        return Child(parents.at[..., index].set(5000), verdicts)

    return mark_genomes


def test_generation_contains_elites_then_children_varied_at_the_configured_rates():
    problem = Toy(LinearSpace(4, pages=1), lambda genome: 1 + genome[0] % 50)
    method = GeneticProgramming(
        population=10_003,
        elites=20,
        selection=lambda key, errors, count: jnp.arange(count)[::-1],
        crossover=make_marking_operator(2),
        crossover_rate=0.7,
        mutation=make_marking_operator(3),
        mutation_rate=0.2,
    )

    def run_two_generations(key):
        state, tally, first = spy_on_init(method, problem, key)
        return first, spy_on_step(method, problem, rng.fold(key, 1), state, tally)[2]

    first, second = jax.device_get(jax.jit(run_two_generations)(rng.key(0)))
    assert len(first) == len(second) == 10_003
    assert np.array_equal(second[:20], first[np.argsort(first[:, 0] % 50, kind="stable")[:20]])
    assert np.array_equal(second[20:, :2], first[9983:0:-1, :2])
    crossed, mutated = (second[20:-1, 2:] == 5000).T
    assert np.array_equal(crossed[::2], crossed[1::2])
    assert_rate(crossed[::2], 0.7)
    assert_rate(mutated[crossed], 0.2)
    assert_rate(mutated[~crossed], 0.2)


@pytest.mark.parametrize(
    "settings", [{"population": 1}, {"elites": 50}, {"selection": "best"}, {"mutation_rate": 1.5}]
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        GeneticProgramming(**settings)


def test_selection_is_the_same_in_the_gpu_layout(gpu_schedule):
    arguments = make_keys(3), np.stack([ERRORS, ERRORS + 5, ERRORS * 9])
    expected = select_proportionally(*arguments)
    with gpu_schedule():
        assert_same_bits(expected, select_proportionally(*arguments))
