"""Tests that the search without the prior is symmetric in the actions and in the food sensor."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgp
from jaxgp import rng
from jaxgp.ants.domain import DOMAIN
from jaxgp.ants.machine import NEXT_STATE, UnbiasedMachineSpace
from jaxgp.ants.splice_climbing import SpliceClimbing
from tests.ants.reference_programs import make_reference_ant
from tests.ants.reference_world import count_food_by_part
from tests.methods.toys import Toy
from tests.reference_checks import assert_distribution, make_keys

SPACE = UnbiasedMachineSpace(8, 4)


def test_new_states_copy_model_jumps_and_randomise_other_actions():
    key = rng.key(3)
    words = rng.bits(rng.fold(key, 0), jnp.arange(20)).tolist()
    actions = [word * 3 >> 32 for word in words]
    drawn = [[actions[2 + k], NEXT_STATE if words[k] < 2**31 else 0] for k in (0, 1)]
    for model in (None, [[1, NEXT_STATE], [0, 2]], [[2, 0], [1, NEXT_STATE]]):
        expected = [
            [
                [actions[4 + 2 * state + k] if target == NEXT_STATE else action, target]
                for k, (action, target) in enumerate(model or drawn)
            ]
            for state in range(8)
        ]
        assert SPACE.draw_states(key, model and jnp.array(model)).tolist() == expected


def test_random_state_is_uniform_over_36_values():
    states = np.asarray(jax.jit(jax.vmap(SPACE.draw))(make_keys(6000)))[:, 2].reshape(-1, 4)
    all_states = product(range(3), (NEXT_STATE, 0), repeat=2)
    assert_distribution(map(tuple, states.tolist()), dict.fromkeys(all_states, 1))


def test_search_on_size_only_fitness_has_no_action_or_sensor_bias():
    problem, method = Toy(SPACE, lambda genome: 9 - SPACE.size(genome)), SpliceClimbing(150, 0.5)

    def run_to_final_state(key):
        start = method.init(problem, key, jaxgp.Tally.start(problem, 999))
        steps = rng.split(rng.fold(key, 99), 200)
        (state, _), _ = jax.lax.scan(lambda x, k: (method.step(problem, k, *x), None), start, steps)
        return state.genome[0]

    states = np.asarray(jax.jit(jax.vmap(run_to_final_state))(make_keys(1500)))
    assert_distribution(map(tuple, states[..., 0].tolist()), dict.fromkeys(np.ndindex(3, 3), 1))
    jumps = states[..., 1] != NEXT_STATE
    assert_distribution(jumps[jumps.sum(axis=1) == 1, 0], {True: 1, False: 1})


@pytest.mark.slow
def test_unbiased_search_solves_trail_and_is_a_distinct_experiment(tmp_path):
    trail = jaxgp.load_trail("generated-1x2")
    result = jaxgp.ant(trail, runs=8, prior=False, out=tmp_path)
    for run in result.runs:
        assert sum(count_food_by_part(trail, make_reference_ant(run["best"]))) == trail.food
    assert not any("by design" in note for note in DOMAIN.get_notes(result.cells))
    with pytest.raises(jaxgp.InputError, match="prior"):
        jaxgp.ant(trail, runs=8, out=tmp_path)
    assert jaxgp.ant_cell(trail, prior=True).describe() == jaxgp.ant_cell(trail).describe()


def test_prior_setting_applies_only_to_machines():
    assert not jaxgp.ant_cell(None, "rgat", representation="machine", prior=False).task.space.prior
    with pytest.raises(jaxgp.InputError, match="no setting 'prior'"):
        jaxgp.ant_cell(None, "tree", prior=False)
