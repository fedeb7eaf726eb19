"""Survival strategies, which select the next generation from parents and offspring."""

from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgp.backend.array_ops import gather_rows
from jaxgp.core.problem import Problem
from jaxgp.core.scoring import get_worst_errors
from jaxgp.core.tally import Tally
from jaxgp.methods.gp import nsga2
from jaxgp.methods.gp.evaluation import Candidates, Evaluator, Population, compute_sizes


class Survival(Protocol):
    """The survivor selection of a generation, implemented by `Elitism` and `Nsga2Survival`."""

    def count_candidates(self, is_sampled: bool) -> int:
        """Return the number of genomes that a generation scores, with or without down-sampling."""

    def get_fitness(self, population: Population) -> Array:
        """Return the values that parent selection minimises."""

    def select_elites(self, errors: Any) -> Any:
        """Return the indices of the individuals that are copied unchanged, or None."""

    def select_initial_population(self, problem: Problem, population: Population) -> Population:
        """Return the first generation, given the randomly initialised `population`."""

    def select_survivors(
        self, evaluator: Evaluator, parents: Population, offspring: Candidates, tally: Tally
    ) -> tuple[Population, Tally]:
        """Return the next generation, and `tally` with `offspring` recorded."""


@dataclass(frozen=True)
class Elitism(Survival):
    """Replaces all parents by the offspring, which begin with copies of the `elite_count` best."""

    population_size: int
    elite_count: int

    def count_candidates(self, is_sampled: bool) -> int:
        return self.population_size

    def get_fitness(self, population: Population) -> Array:
        return population.errors

    def select_elites(self, errors: Any) -> Any:
        return errors.argsort(stable=True)[: self.elite_count] if self.elite_count else None

    def select_initial_population(self, problem: Problem, population: Population) -> Population:
        return population

    def select_survivors(
        self, evaluator: Evaluator, parents: Population, offspring: Candidates, tally: Tally
    ) -> tuple[Population, Tally]:
        return evaluator.record_candidates(offspring, tally)


@dataclass(frozen=True)
class Nsga2Survival(Survival):
    """Parents and offspring compete by Pareto front and crowding distance, on errors and size."""

    population_size: int

    def count_candidates(self, is_sampled: bool) -> int:
        # The parents are rescored on each new sample.
        return 2 * self.population_size if is_sampled else self.population_size

    def get_fitness(self, population: Population) -> Any:
        return population.ranks

    def select_elites(self, errors: Any) -> None:
        return None

    def select_initial_population(self, problem: Problem, population: Population) -> Population:
        return self._truncate_population(problem, population)

    def select_survivors(
        self, evaluator: Evaluator, parents: Population, offspring: Candidates, tally: Tally
    ) -> tuple[Population, Tally]:
        if evaluator.sample is not None:
            candidates = _concatenate_rows(offspring, evaluator.create_candidates(parents.genomes))
            combined, tally = evaluator.record_candidates(candidates, tally)
            return self._truncate_population(evaluator.problem, combined), tally
        children, new_tally = evaluator.record_candidates(offspring, tally)
        # Children after the end of the run were not counted, and must not displace a parent.
        is_counted = jnp.arange(self.population_size) < new_tally.evaluations - tally.evaluations
        combined = _concatenate_rows(children, parents._replace(ranks=None))
        is_excluded = jnp.pad(~is_counted, (0, self.population_size))
        return self._truncate_population(evaluator.problem, combined, is_excluded), new_tally

    def _truncate_population(
        self, problem: Problem, population: Population, is_excluded: Any = False
    ) -> Population:
        errors = jnp.where(is_excluded, get_worst_errors(population.errors), population.errors)
        sizes = compute_sizes(problem, population.genomes)
        indices, ranks = nsga2.select_survivors(errors, sizes, self.population_size)
        survivors = jax.tree.map(lambda leaf: gather_rows(leaf, indices), population)
        return survivors._replace(ranks=ranks)


def _concatenate_rows[Tree](first: Tree, second: Tree) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), first, second)
