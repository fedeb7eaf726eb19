"""User code whose digests are stored in `checkpoints-2.zip`. An edit invalidates that archive."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxgp
from jaxgp import rng, trees
from jaxgp.rng import below
from jaxgp.trees import span

PRIMITIVES = trees.Primitives(
    {"add": jnp.add, "mul": jnp.multiply, "half": lambda a: a // 2},
    inputs=["n"],
    constant=lambda key: below(key, 4),
)


@dataclass(frozen=True)
class Cubic(jaxgp.Problem):
    cases: int = 6
    space = trees.PrimitiveSpace(PRIMITIVES, max_size=15, initial_depth=2)

    def score(self, genome):
        n = jnp.arange(self.cases)
        values = self.space.evaluate(genome, n[:, None])
        return jnp.minimum(jnp.abs(values - n**3 - 50), 999)


class Knapsack(NamedTuple):
    chosen: object
    spare: object


@dataclass(frozen=True)
class Knapsacks(jaxgp.Space):
    rate: float = 0.2

    def draw(self, key):
        return Knapsack(rng.chance(key, 0.5, jnp.arange(12)), rng.bits(rng.fold(key, 1)))

    def mutate(self, key, genome):
        return genome._replace(chosen=genome.chosen ^ rng.chance(key, self.rate, jnp.arange(12)))


@dataclass(frozen=True)
class Packing(jaxgp.Problem):
    space = Knapsacks()

    def score(self, genome):
        errors = jnp.abs(jnp.sum(genome.chosen * jnp.arange(12)) - 40.5)
        return jaxgp.Score(errors, solved=False)

    def column_types(self):
        return {"items": int}

    def results(self, best):
        return self.space.to_texts(best), {"items": np.sum(best.chosen, axis=1)}


@dataclass(frozen=True)
class Brood(jaxgp.Method):
    children: int = 4

    def init(self, problem, key, tally):
        first = jaxgp.first_population(problem, key, 1)
        return {"parent": first[0]}, tally.evaluate(problem, first)[1]

    def step(self, problem, key, state, tally):
        mutate = jax.vmap(problem.space.mutate_point, (0, None))
        brood = mutate(rng.split(key, self.children), state["parent"])
        scores, tally = tally.evaluate(problem, brood.genome, brood.verdict)
        best = brood.genome[jnp.argmin(scores.errors)]
        return {"parent": jnp.where(tally.solved, tally.best, best)}, tally


@dataclass(frozen=True)
class GraphSampling(jaxgp.Method):
    all_outputs = True

    def init(self, problem, key, tally):
        return (), tally

    def step(self, problem, key, state, tally):
        return state, tally.evaluate(problem, jaxgp.first_population(problem, key, 2))[1]


@dataclass(frozen=True)
class Reseeded(jaxgp.GeneticProgramming):
    def step(self, problem, key, state, tally):
        return super().step(problem, rng.fold(key, 5), state, tally)


def hoist(key, space, genome):
    subtree = span(space.language, genome, space.choose_point(key, genome))
    return trees.splice(genome, (0, trees.size(genome)), genome, subtree)


def swap_then_cross(key, space, parents):
    return space.crossover(key, parents[::-1])


def truncate(key, errors, count):
    ranked = jnp.argsort(errors, stable=True)
    return ranked[rng.below(key, len(errors) // 2, jnp.arange(count))]


def penalise_size(problem, genome):
    return 8 * problem.score(genome).errors + problem.space.size(genome)


def penalise_first_case(problem, genome):
    return problem.score(genome).errors + problem.errors_by_case(genome)[0]


def max_errors(problem, population):
    return population.errors.max()
