"""The digests of code that calls each documented function, as commit 08c68ca stored them.

A failure means that users' experiments would no longer resume. A digest holds a call's name and
arguments, including the values of a dataclass's fields, and the order of its results.
"""

from functools import cache

import jax
import jax.numpy as jnp
import pytest

import jaxgp
from jaxgp import ants, circuits, rng, trees
from jaxgp.user_code.jaxpr_digest import digest_call

LOGIC = circuits.Logic(3, circuits.parse_gates("and,or"))
LANGUAGE = LOGIC.language
OTHER_SPACE = trees.TreeSpace(LANGUAGE, gates=2, max_size=16)
ANT_SPACE = ants.LinearSpace()


@cache
def get_world():
    return ants.make_world(jaxgp.load_trail("foothills"))


def stack_twice(tree):
    return jnp.stack([tree, tree])


def record_scores(problem, key, tree):
    scores = jax.vmap(problem.score)(tree[None])
    tally = jaxgp.Tally.start(problem, key.low).record(problem, tree[None], scores, 0)
    return tally.evaluations, tally.budget, tally.errors, tally.solved, tally.best


CALLS = {
    "rng": lambda problem, key, tree: (
        rng.bits(key),
        rng.below(rng.fold(key, 1), 5),
        rng.uniform(rng.split(key, 2), 0.0, 2.0),
        rng.chance(key, 0.5),
        rng.bits(rng.key(3), key.low),
    ),
    "trees": lambda problem, key, tree: (
        trees.draw(LANGUAGE, key, gates=2),
        trees.draw_ramped(LANGUAGE, key, (1, 2), 16),
        trees.depth(LANGUAGE, tree),
        trees.is_valid(LANGUAGE, tree),
    ),
    "arity": lambda problem, key, tree: LANGUAGE.arity(tree),
    "space": lambda problem, key, tree: (
        problem.space.graft(tree, 0, tree, 0),
        problem.space.hybrid(key, tree, tree),
        problem.space.admit(tree, tree),
        problem.space.judged(tree, tree, "name"),
        problem.space.crossover(key, stack_twice(tree)),
    ),
    "other space": lambda problem, key, tree: OTHER_SPACE.mutate_subtree(key, tree),
    "circuits": lambda problem, key, tree: (
        circuits.score(LOGIC, tree, 232),
        circuits.node_values(LOGIC, tree),
    ),
    "ants": lambda problem, key, tree: ants.score(get_world(), ANT_SPACE, ANT_SPACE.draw(key)),
    "tally": record_scores,
}
EXPECTED = {
    "rng": "6076e53466a3d576",
    "trees": "1588a1514e24f6af",
    "arity": "1f2a1e2ed64b194f",
    "space": "8c6d3aedcada850f",
    "other space": "3f92a1dd733d3df6",
    "circuits": "f4bf5946374d5cd9",
    "ants": "1821757eea201cdc",
    "tally": "fce4f2ea8ab6ea53",
}


def digest_sample(name):
    get_world()
    cell = jaxgp.circuit_cell(232, "rgat", gate_set="and,or", gates=2, max_size=16)

    def call_sample(problem, method, key, tree):
        return CALLS[name](problem, key, tree)

    return digest_call(call_sample, cell.task.problems()[0], cell.method)


@pytest.mark.parametrize("name", CALLS)
def test_digest_is_unchanged(name):
    assert digest_sample(name) == EXPECTED[name]
