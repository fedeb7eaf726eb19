"""Programs that use the public batch functions as a user would, to be counted and timed."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxgp
from jaxgp import ants, circuits, regression, trees
from jaxgp.regression.benchmarks import KOZA_FUNCTIONS

LOGIC = circuits.Logic()
CIRCUITS = trees.TreeSpace(LOGIC.language, max_size=128)
TREE_ANTS = ants.AntTreeSpace(ants.ant_language(False), "ramped", max_size=128)
WORLD = ants.make_world(jaxgp.load_trail("foothills"))
FORMULAS = trees.PrimitiveSpace(
    trees.Primitives(
        {name: regression.FUNCTIONS[name] for name in KOZA_FUNCTIONS},
        inputs=["x", "y"],
        constant=lambda key: jaxgp.rng.uniform(key, -1.0, 1.0),
    ),
    "uniform",
    gates=25,
    max_size=128,
)


def make_rows(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `row_count` uniform inputs in [-5, 5) x [-5, 5), and their Pagie-1 targets."""
    inputs = np.random.default_rng(0).uniform(-5, 5, (row_count, 2)).astype(np.float32)
    return inputs, (inputs**4 / (1 + inputs**4)).sum(axis=1)


def make_program(space: trees.TreeSpace, score: Callable) -> Callable:
    """Return a function that samples, crosses, mutates and scores 2 trees per row of `keys`."""

    def breed_and_score_trees(keys: Any) -> Any:
        parents = jax.vmap(jax.vmap(space.draw))(keys[:, :2])
        children = jax.vmap(space.crossover)(keys[:, 2], parents).genome
        return score(jax.vmap(jax.vmap(space.mutate))(keys[:, 3:], children).genome)

    return breed_and_score_trees


def make_keys(tree_count: int) -> Any:
    return jax.random.split(jax.random.key(0), (tree_count // 2, 5))


PROGRAMS = {
    "batch-circuits": make_program(
        CIRCUITS, lambda batch: circuits.score(LOGIC, batch, 150, max_depth=CIRCUITS.depth_bound)
    ),
    "batch-ants": make_program(TREE_ANTS, lambda batch: ants.score(WORLD, TREE_ANTS, batch).food),
    "batch-regress": make_program(
        FORMULAS, lambda batch: regression.score(FORMULAS, batch, *make_rows(676), scaling=True)
    ),
}
