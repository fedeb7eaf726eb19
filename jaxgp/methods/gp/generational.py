"""Koza's generational genetic programming (*Genetic Programming*, 1992)."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgp import rng
from jaxgp.base.errors import require, require_choice, require_range
from jaxgp.core.genomes import Genome
from jaxgp.core.large_population import LargePopulation
from jaxgp.core.method import MAX_POPULATION, Individuals, Method, first_population
from jaxgp.core.problem import Problem
from jaxgp.core.scoring import count_cases
from jaxgp.core.settings import setting
from jaxgp.core.space import ACCEPTED, Child, Space
from jaxgp.core.tally import MAX_BUDGET, Tally
from jaxgp.methods.gp import lexicase, operators
from jaxgp.methods.gp.breeding import Breeder
from jaxgp.methods.gp.evaluation import (
    Evaluator,
    Population,
    can_score_sample,
    compute_sizes,
    draw_case_sample,
)
from jaxgp.methods.gp.large_population import LargeTreePopulation, can_pack_genomes
from jaxgp.methods.gp.selection import (
    DoubleTournament,
    Proportional,
    Tournament,
    create_lazy_selector,
    get_requested_inputs,
)
from jaxgp.methods.gp.survival import Elitism, Nsga2Survival, Survival

LEXICASES = {
    "lexicase": lexicase.select_lexicase,
    "epsilon-lexicase": lexicase.select_epsilon_lexicase,
}
SELECTIONS = ("proportional", "tournament", *LEXICASES, "double-tournament", "nsga2")


@dataclass(frozen=True)
class GeneticProgramming(Method):
    """Generational GP, with the defaults of Lang's comparison.

    Each pair of parents is crossed over with probability `crossover_rate`, and copied otherwise.
    Each child is then mutated with probability `mutation_rate`.

    Attributes:
        population: The number of individuals in each generation.
        generations: The number of generations after the initial one.
        selection: A name, or a function `(key, errors, count) -> indices`. With "nsga2", parents
            and children compete for survival, and `elites` is 0.
        tournament_size: The number of individuals in a tournament.
        elites: The number of best individuals that are copied to the start of the next generation.
        crossover: A name, or a function `(key, space, parents) -> children`.
        crossover_rate: The probability that a pair of parents is crossed over.
        mutation: A name, a function `(key, space, genome) -> child`, or None.
        mutation_rate: The probability that a child is mutated.
        parsimony_size: In a double tournament, twice the probability that the smaller wins.
        down_sample: The fraction of the cases on which each generation is evaluated.
        cases_sampled: The number of cases in each sample, which `bind_problem` sets.
        scored_a_generation: The evaluations per generation, which `bind_problem` sets if the
            sample is a proper subset of the cases.

    Raises:
        InputError: If a setting is out of range, or names an unknown operator.
    """

    population: int = setting(50, "Individuals in each generation.")
    generations: int = setting(24, "Generations after the initial one.")
    selection: str | Callable = setting(
        "proportional",
        "Parent selection: proportional, tournament, lexicase, epsilon-lexicase, "
        "double-tournament, nsga2 or MODULE:NAME.",
        metavar="NAME",
    )
    tournament_size: int = setting(
        7, "Individuals in a tournament, with the selection tournament or double-tournament."
    )
    elites: int = setting(0, "Number of best individuals copied unchanged to the next generation.")
    crossover: str | Callable | None = setting(
        "subtree",
        "Crossover operator: subtree, size-fair, own (the space's default) or MODULE:NAME.",
        metavar="NAME",
    )
    crossover_rate: float = setting(
        0.9, "Probability that a pair of parents is crossed over, and not copied.", metavar="P"
    )
    mutation: str | Callable | None = setting(
        None,
        "Mutation operator: subtree, point, own (the space's default) or MODULE:NAME. "
        "It is subtree if only a rate is given.",
        metavar="NAME",
    )
    mutation_rate: float | None = setting(
        None,
        "Probability that a child is mutated. It is 0.1 if only an operator is given, and 0 if "
        "neither is.",
        metavar="P",
    )
    parsimony_size: float | None = setting(
        None,
        "With double-tournament, from 1 to 2: twice the probability that the smaller program "
        "wins.  [default: 1.4]",
        metavar="D",
    )
    down_sample: float | None = setting(
        None,
        "Evaluate each generation on a random fraction of the cases, such as 0.1.  [default: all]",
        metavar="FRACTION",
    )
    cases_sampled: int | None = field(default=None, init=False)
    scored_a_generation: int | None = field(default=None, init=False)

    def init(self, problem: Problem, key: rng.Key, tally: Tally) -> tuple[Population, Tally]:
        count = self.survival.count_candidates(self.samples_cases)
        genomes = first_population(problem, key, count)
        evaluator = self.create_evaluator(problem, key, tally)
        population, tally = evaluator.evaluate_genomes(genomes, tally)
        return self.survival.select_initial_population(problem, population), tally

    def step(
        self, problem: Problem, key: rng.Key, state: Population, tally: Tally
    ) -> tuple[Population, Tally]:
        evaluator = self.create_evaluator(problem, key, tally)
        # Select parents, and the elites that are copied unchanged.
        sizes = compute_sizes(problem, state.genomes) if self._needs_input("sizes") else None
        fitness = self.survival.get_fitness(state)
        select_parents = self.create_selector(key, fitness, cases=state.cases, sizes=sizes)
        elites = self.survival.select_elites(state.errors)
        # Apply crossover and mutation, and score the offspring.
        breeder = Breeder(self.vary_pair, evaluator, key, self.population)
        offspring = breeder.breed_generation(state.genomes, select_parents, elites)
        # Form the next generation.
        return self.survival.select_survivors(evaluator, state, offspring, tally)

    def vary_pair(self, space: Space, key: rng.Key, parents: Genome, may_vary: Array) -> Child:
        """Apply crossover and then mutation, each with its probability.

        Args:
            space: The space of the genomes.
            key: The random key of this pair.
            parents: Two stacked genomes.
            may_vary: False to copy the parents, as for elites.

        Returns:
            Two stacked children, with their verdicts.
        """
        children = Child(parents, jnp.full(2, ACCEPTED, jnp.int32))
        if self.crossover is not None:
            crossover = operators.resolve_operator(self.crossover, operators.CROSSOVERS)
            mask = may_vary & rng.chance(key, self.crossover_rate)
            children = operators.apply_crossover(crossover, rng.fold(key, 0), space, parents, mask)
        if self.mutation is None:
            return children
        mutation = operators.resolve_operator(self.mutation, operators.MUTATIONS)
        mutate_each = jax.vmap(partial(operators.apply_mutation, mutation), (0, None, 0, 0))
        keys = rng.fold(key, jnp.arange(1, 3))
        mask = may_vary & rng.chance(key, jnp.asarray(self.mutation_rate), jnp.arange(1, 3))
        mutants = mutate_each(keys, space, children.genome, mask)
        return Child(mutants.genome, jnp.maximum(children.verdict, mutants.verdict))

    @property
    def survival(self) -> Survival:
        """The strategy that forms each generation from the parents and their offspring."""
        if self.selection == "nsga2":
            return Nsga2Survival(self.population)
        return Elitism(self.population, self.elites)

    def create_selector(self, key: rng.Key, fitness: Any, **inputs: Any) -> Callable:
        """Prepare the parent selection of one generation.

        Args:
            key: The key of the step.
            fitness: The values to minimise, one for each individual.
            **inputs: `cases` and `sizes`, for a selection that requests them.

        Returns:
            A function from the positions of children to the indices of their parents.
        """
        parent_count = (self.population - self.elites + 1) // 2 * 2
        return create_lazy_selector(
            self._resolve_selection(), rng.fold(key, 0), fitness, parent_count, **inputs
        )

    def create_evaluator(self, problem: Problem, key: rng.Key, tally: Tally) -> Evaluator:
        """Prepare the evaluation of one generation, drawing its sample of cases if there is one.

        Args:
            problem: The problem to solve.
            key: The key of the step.
            tally: The run's tally.

        Returns:
            The evaluator.

        Raises:
            InputError: If `down_sample` is set and `bind_problem` has not been called.
        """
        is_bound = (self.down_sample is None) == (self.cases_sampled is None)
        require(is_bound, "a GP with down_sample requires a call of `bind_problem` before it runs")
        sample = None
        if self.cases_sampled and self.samples_cases:
            sample = draw_case_sample(rng.fold(key, 0, 1), problem, self.cases_sampled)
        keeps_cases = self._needs_input("cases")
        return Evaluator(problem, tally.observed, keeps_cases, callable(self.selection), sample)

    def create_large_population(self, problem: Problem, tally: Tally) -> LargePopulation | None:
        """Create the packed state that all CPU cores share, if the settings allow it.

        Args:
            problem: The problem to solve.
            tally: The shapes of a run's tally.

        Returns:
            The state, or None if a step needs more than each tree's integer errors and size. It is
            also None for a subclass, which may have changed the step.
        """
        needs_more = self.keeps_front or self.samples_cases or self._needs_input("cases")
        if needs_more or type(self) is not GeneticProgramming:
            return None
        if not can_pack_genomes(problem, tally):
            return None
        return LargeTreePopulation(self, width=tally.best.shape[0])

    def _resolve_selection(self) -> Callable:
        size = self.tournament_size
        registry = {
            "proportional": Proportional(),
            "tournament": Tournament(size),
            "double-tournament": DoubleTournament(size, cast(float, self.parsimony_size)),
            "nsga2": Tournament(2),
        }
        return operators.resolve_operator(self.selection, registry | LEXICASES)

    def _needs_input(self, name: str) -> bool:
        return name in get_requested_inputs(self._resolve_selection())

    def __post_init__(self) -> None:
        require_range("population", self.population, 2, MAX_POPULATION)
        require_range("generations", self.generations, 0, MAX_BUDGET // self.population - 1)
        require_range("tournament_size", self.tournament_size, 1, 1000)
        require_range("elites", self.elites, 0, self.population - 1)
        require_range("crossover_rate", self.crossover_rate, 0.0, 1.0)
        # A space need not implement a crossover that is never used.
        if self.crossover in ("own", None):
            object.__setattr__(self, "crossover", "own" if self.crossover_rate else None)
        # Either of the two mutation settings enables mutation.
        if self.mutation_rate is None:
            object.__setattr__(self, "mutation_rate", 0.1 if self.mutation else 0.0)
        require_range("mutation_rate", self.mutation_rate, 0.0, 1.0)
        if self.mutation is None and self.mutation_rate:
            object.__setattr__(self, "mutation", "subtree")
        for name, choices in (
            ("selection", SELECTIONS),
            ("crossover", operators.CROSSOVERS),
            ("mutation", operators.MUTATIONS),
        ):
            if (operator := getattr(self, name)) is not None and not callable(operator):
                require_choice(name, operator, choices)
        self._validate_selection()

    def _validate_selection(self) -> None:
        require(
            self.selection not in list(LEXICASES) or self.population <= lexicase.MAX_POPULATION,
            f"{self.selection} requires a population of at most {lexicase.MAX_POPULATION:,}, not "
            f"{self.population:,}: its time is quadratic in the population",
        )
        if self.keeps_front:
            object.__setattr__(self, "elites", 0)
        if self.parsimony_size is None and self.selection == "double-tournament":
            object.__setattr__(self, "parsimony_size", DoubleTournament.parsimony_size)
        if self.parsimony_size is not None:
            require_range("parsimony_size", self.parsimony_size, 1.0, 2.0)
        if self.down_sample is not None:
            require_range("down_sample", self.down_sample, 0.0, 1.0)
            require(self.down_sample, "down_sample must be above 0")

    def bind_problem(self, problem: Problem) -> "GeneticProgramming":
        if not (self.down_sample or self._needs_input("cases")):
            return self
        case_count = count_cases(problem) or 0
        require(
            case_count,
            f"{'down_sample' if self.down_sample else 'this selection'} needs errors by case: "
            "return an array of them, or a jaxgp.Score with `cases`, from score or fitness",
        )
        if not self.down_sample:
            return self
        sample_size = max(1, int(self.down_sample * case_count + 0.5))
        evaluation_count = self.survival.count_candidates(is_sampled=True)
        if can_score_sample(problem):
            # The best candidate on the sample is also scored on all cases.
            evaluation_count += 1
        bound = copy(self)
        vars(bound).update(
            cases_sampled=sample_size,
            scored_a_generation=evaluation_count if sample_size < case_count else None,
        )
        require_range("generations", self.generations, 0, MAX_BUDGET // bound.generation - 1)
        return bound

    def count_cases_per_evaluation(self, problem: Problem) -> Fraction | None:
        total = super().count_cases_per_evaluation(problem)
        if not (total and self.cases_sampled and self.samples_cases and can_score_sample(problem)):
            return total
        return (total + (self.generation - 1) * self.cases_sampled) / self.generation

    @property
    def samples_cases(self) -> bool:
        return self.scored_a_generation is not None

    @property
    def keeps_front(self) -> bool:
        return self.selection == "nsga2"

    @property
    def keeps_behaviours(self) -> bool:
        """Whether `individuals` includes behaviours. A subclass may alter the scored genomes."""
        return type(self) is GeneticProgramming

    @property
    def limit(self) -> int:
        return (self.scored_a_generation or self.population) * (self.generations + 1)

    @property
    def batch(self) -> int:
        return self.population

    @property
    def generation(self) -> int:
        return self.scored_a_generation or self.population

    def get_step_columns(self) -> dict[str, int]:
        return {"generations": 1}

    def individuals(self, state: Any) -> Individuals | None:
        if not isinstance(state, Population):
            return None
        return Individuals(state.genomes, state.errors, state.behaviours)
