import jax
import numpy as np
import pytest

from jaxgp import InputError, ants, circuits, rng, trees

LANGUAGE = circuits.Logic().language
SPACE = trees.TreeSpace(LANGUAGE, gates=3, max_size=32)
FUNCTIONS = [
    rng.bits,
    lambda key: rng.split(key, 2),
    lambda key: trees.draw(LANGUAGE, key, 3),
    lambda key: trees.draw_ramped(LANGUAGE, key, (1, 2), 9),
    lambda key: SPACE.mutate_point(key, SPACE.draw(key)),
    lambda key: SPACE.crossover(key, SPACE.draw(rng.split(key, 2))),
    ants.LinearSpace().draw,
    ants.MachineSpace().draw,
]


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_a_jax_key_equals_the_jaxgp_key_of_the_same_seed(make_key):
    for function in FUNCTIONS:
        jax.tree.map(np.testing.assert_array_equal, function(make_key(7)), function(rng.key(7)))


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
def test_split_jax_keys_generate_distinct_trees(implementation):
    keys = jax.random.split(jax.random.key(0, impl=implementation), 200)
    assert len(np.unique(trees.draw(LANGUAGE, keys, 20), axis=0)) == 200


@pytest.mark.parametrize("key", [7, np.zeros(3, np.uint32), np.zeros(2)])
def test_non_key_values_raise_input_error(key):
    with pytest.raises(InputError, match=r"jaxgp\.rng\.key"):
        trees.draw(LANGUAGE, key, 3)
