"""A mutation against bloat: a random subtree replaces the entire tree."""

from jax import Array

import jaxgp
from jaxgp import rng, trees


def hoist_subtree(key: rng.Key, space: trees.TreeSpace, genome: Array) -> Array:
    """Return a random subtree of `genome` as a new tree."""
    subtree = trees.span(space.language, genome, space.choose_point(key, genome))
    return trees.splice(genome, (0, trees.size(genome)), genome, subtree)


if __name__ == "__main__":
    print(jaxgp.check_operator(hoist_subtree))
    print(jaxgp.circuit(110, "gp", mutation=hoist_subtree, mutation_rate=0.05, runs=20).best)
