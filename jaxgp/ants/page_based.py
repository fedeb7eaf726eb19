"""Page-based linear GP with steady-state tournaments.

G. Wilson and M. Heywood, "Crossover Context in Page-Based Linear Genetic Programming", 2002.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgp import rng
from jaxgp.ants.linear import INSTRUCTION_BITS, LinearSpace
from jaxgp.backend.array_ops import gather_rows, materialise_values
from jaxgp.base.errors import require_range
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core.fields import traced
from jaxgp.core.genomes import Genome
from jaxgp.core.method import MAX_POPULATION, Method, first_population
from jaxgp.core.problem import Problem
from jaxgp.core.score import Count
from jaxgp.core.settings import setting
from jaxgp.core.tally import MAX_BUDGET, Tally

BIASES = ("none", "crossover", "both")


@serialised_names("programs", "errors", "credit")
class Population(NamedTuple):
    """The linear programs of a run. `credit` is the food eaten per instruction, or None."""

    programs: Genome
    errors: Array
    credit: Any


@serialised_names("page_size", population="ants", stalled_steps="stale")
class PageBasedState(NamedTuple):
    """The state of a run. `stalled_steps` counts tournaments since the last improvement."""

    population: Population
    page_size: Count
    stalled_steps: Count


@dataclass(frozen=True)
class PageBasedGP(Method):
    """Steady-state GP that replaces a tournament's worst two with offspring of its best two.

    After `patience` tournaments without a new best, the page size doubles, or wraps from its
    maximum to 1. If the problem reports credit, it biases the crossover points, and also the
    mutation points if `bias_mutation` is set.
    """

    population: int = setting(125, "Population size for linear ants.")
    tournaments: int = setting(
        50_000, "Maximum number of tournaments in a run. Each produces two offspring."
    )
    tournament_size: int = setting(4, "Tournament size for linear ants.")
    crossover_rate: float = setting(
        0.9, "Probability of crossover for a pair of parents.", metavar="P"
    )
    mutation_rate: float = setting(
        0.5, "Probability of mutating one instruction of an offspring.", metavar="P"
    )
    swap_rate: float = setting(
        0.9, "Probability of swapping two instructions of an offspring.", metavar="P"
    )
    patience: int = setting(
        10, "Number of tournaments without a new best before the page size changes.", traced=True
    )
    bias_mutation: bool = traced(False)

    def __post_init__(self) -> None:
        require_range("tournament_size", self.tournament_size, 4, 16)
        require_range("population", self.population, self.tournament_size, MAX_POPULATION)
        require_range("tournaments", self.tournaments, 0, (MAX_BUDGET - self.population) // 2)
        require_range("patience", self.patience, 1, MAX_BUDGET)
        for rate in ("crossover_rate", "mutation_rate", "swap_rate"):
            require_range(rate, getattr(self, rate), 0.0, 1.0)

    @property
    def limit(self) -> int:
        return self.population + 2 * self.tournaments

    @property
    def batch(self) -> int:
        return 2

    def get_step_columns(self) -> dict[str, int]:
        # The paper counts an evaluation for every participant, although only two are new.
        return {"tournaments": 1, "paper_evaluations": self.tournament_size}

    def init(self, problem: Problem, key: rng.Key, tally: Tally) -> tuple[PageBasedState, Tally]:
        programs = first_population(problem, key, self.population)
        scores, tally = tally.evaluate(problem, programs)
        population = Population(programs, scores.errors, scores.details)
        page_size = jnp.int32(_get_max_page_size(problem))
        return PageBasedState(population, page_size, jnp.int32(0)), tally

    def step(
        self, problem: Problem, key: rng.Key, state: PageBasedState, tally: Tally
    ) -> tuple[PageBasedState, Tally]:
        ranked = self._run_tournament(key, state.population.errors)
        parents = jax.tree.map(lambda x: x[ranked[:2]], state.population)
        children = self._apply_variation(problem, rng.split(key, 2), parents, state.page_size)
        scores, new_tally = tally.evaluate(problem, children)
        offspring = Population(children, scores.errors, scores.details)
        population = jax.tree.map(
            lambda old, new: old.at[ranked[-2:]].set(new), state.population, offspring
        )

        stalled_steps = jnp.where(new_tally.errors < tally.errors, 0, state.stalled_steps + 1)
        is_stalled = stalled_steps == self.patience
        is_max_size = state.page_size == _get_max_page_size(problem)
        next_size = jnp.where(is_max_size, 1, 2 * state.page_size)
        page_size = jnp.where(is_stalled, next_size, state.page_size)
        return PageBasedState(population, page_size, stalled_steps * ~is_stalled), new_tally

    def _run_tournament(self, key: rng.Key, errors: Array) -> Array:
        """Return distinct random indices sorted by `errors`; ties keep the draw order."""
        order = jnp.arange(self.tournament_size, dtype=jnp.int32)
        drawn = rng.below(key, self.population - order, order)
        # Each draw indexes the ants not yet drawn; convert to population indices in reverse order.
        for earlier in reversed(range(self.tournament_size - 1)):
            drawn += (order > earlier) & (drawn >= drawn[earlier])
        errors_i, errors_j = errors[drawn][:, None], errors[drawn]
        precedes = (errors_j < errors_i) | ((errors_j == errors_i) & (order < order[:, None]))
        ranks = jnp.sum(precedes, axis=1)
        return jnp.sum(jnp.where(ranks == order[:, None], drawn, 0), axis=1)

    def _apply_variation(
        self, problem: Problem, keys: rng.Key, parents: Population, page_size: Count
    ) -> Genome:
        programs = parents.programs
        lengths = problem.space.size(parents.programs)
        indices = jnp.arange(programs.shape[1], dtype=jnp.int32)
        crossover_point, mutation_point, first_index, second_index = (
            rng.below(keys, lengths, word) for word in range(4)
        )
        if parents.credit is not None:
            crossover_point = _draw_instruction_by_credit(keys, 0, parents.credit, crossover_point)
            crossover_point = _find_last_tied_page(
                parents.credit, crossover_point, lengths, page_size
            )
            biased_point = _draw_instruction_by_credit(keys, 1, parents.credit, mutation_point)
            mutation_point = jnp.where(self.bias_mutation, biased_point, mutation_point)

        start = (crossover_point & -page_size)[:, None]
        crossed = (indices & -page_size == start) & rng.chance(keys, self.crossover_rate, 4)[0]
        other_row = jnp.array([[len(indices)], [0]], jnp.int32)
        source = other_row + jnp.where(crossed, indices - start + start[::-1], 0)
        exchanged = gather_rows(programs.reshape(-1), materialise_values(source))
        programs = materialise_values(jnp.where(crossed, exchanged, programs))

        noise = rng.bits(keys, 5) >> (32 - INSTRUCTION_BITS)
        noise = (noise * rng.chance(keys, self.mutation_rate, 6)).astype(programs.dtype)
        programs ^= jnp.where(indices == mutation_point[:, None], noise[:, None], 0)

        is_swapped = rng.chance(keys, self.swap_rate, 7)
        second_index = jnp.where(is_swapped, second_index, first_index)[:, None]
        first_index = first_index[:, None]
        first, second = (
            jnp.take_along_axis(programs, x, 1, mode="clip") for x in (first_index, second_index)
        )
        return jnp.where(
            indices == first_index, second, jnp.where(indices == second_index, first, programs)
        )


def _get_max_page_size(problem: Problem) -> int:
    return cast(LinearSpace, problem.space).page_size


def _draw_instruction_by_credit(keys: rng.Key, word: int, credit: Array, uniform: Array) -> Array:
    """Draw an instruction in proportion to `credit`, or return `uniform` if all credit is 0."""
    cumulative = jnp.cumsum(credit, axis=1)
    point = rng.below(keys, cumulative[:, -1], word)
    return jnp.where(cumulative[:, -1] > 0, jnp.sum(cumulative <= point[:, None], axis=1), uniform)


def _find_last_tied_page(credit: Array, drawn: Array, lengths: Array, page_size: Count) -> Array:
    """Return the offset of the last page with the same cumulative `credit` as that of `drawn`."""
    indices = jnp.arange(credit.shape[1], dtype=jnp.int32)
    later = (credit > 0) & (indices > (drawn | page_size - 1)[:, None])
    next_page = jnp.where(later, indices, lengths[:, None]).min(axis=1) & -page_size
    return jnp.where(credit.any(axis=1), next_page - page_size, drawn)
