"""A search method: subtree mutation of one tree, which sometimes accepts a worse child."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

import jaxgp
from jaxgp import Tally, rng


@dataclass(frozen=True)
class Annealing(jaxgp.Method):
    """Accept a child with one more error with a probability that decays from `heat` to 0."""

    heat: float = 0.05

    def init(self, problem: Any, key: rng.Key, tally: Tally) -> tuple[Any, Tally]:
        genomes = jaxgp.first_population(problem, key, 1)
        scores, tally = tally.evaluate(problem, genomes)
        return (genomes[0], scores.errors[0]), tally

    def step(self, problem: Any, key: rng.Key, state: Any, tally: Tally) -> tuple[Any, Tally]:
        parent, errors = state
        child = problem.space.mutate_subtree(rng.fold(key, 0), parent)
        scores, tally = tally.evaluate(problem, child.genome[None], child.verdict[None])
        is_early = rng.below(key, tally.budget, 0) >= tally.evaluations
        accepted = scores.errors[0] <= errors + (is_early & rng.chance(key, self.heat, 1))
        errors = jnp.where(accepted, scores.errors[0], errors)
        return (jnp.where(accepted, child.genome, parent), errors), tally


if __name__ == "__main__":
    print(jaxgp.circuit(110, Annealing, heat=0.1, runs=20).best)
