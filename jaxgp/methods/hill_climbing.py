"""Lang's hill climber.

K. Lang, "Hill Climbing Beats Genetic Search on a Boolean Circuit Synthesis Problem of Koza's".
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.cuda.launcher import wrap_gpu_kernel
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core import genomes
from jaxgp.core.genomes import Genome
from jaxgp.core.method import Method, first_population
from jaxgp.core.problem import Problem
from jaxgp.core.space import ACCEPTED, Child
from jaxgp.core.tally import Tally


@serialised_names("genome", "errors")
class HillClimbingState(NamedTuple):
    """The current genome and its errors."""

    genome: Genome
    errors: Array


@dataclass(frozen=True)
class HillClimbing(Method):
    """Hill climbing that alternates between a crossover child and a random genome.

    The child is `space.hybrid(key, genome, donor)`: the current genome with a subtree of a random
    donor, or by default a mutant. A candidate replaces the current genome unless it has more
    errors.
    """

    @property
    def batch(self) -> int:
        return 2

    def init(self, problem: Problem, key: rng.Key, tally: Tally) -> tuple[HillClimbingState, Tally]:
        initial = first_population(problem, key, 1)
        scores, tally = tally.evaluate(problem, initial)
        return HillClimbingState(genomes.take_genomes(initial, 0), scores.errors[0]), tally

    def step(
        self, problem: Problem, key: rng.Key, state: HillClimbingState, tally: Tally
    ) -> tuple[HillClimbingState, Tally]:
        def create_crossover_child(key: rng.Key, genome: Genome, donor: Genome) -> Child:
            name = f"{type(problem.space).__name__}.mutate"
            return problem.space.judged(problem.space.hybrid(key, genome, donor), genome, name)

        random_genomes = first_population(problem, key, 2)
        donor = genomes.take_genomes(random_genomes, 0)
        random_candidate = genomes.take_genomes(random_genomes, 1)
        hybrid = wrap_gpu_kernel("hybrid", create_crossover_child)(
            rng.fold(key, 2), state.genome, donor
        )
        candidates = genomes.stack_pair(hybrid.genome, random_candidate)
        scores, tally = tally.evaluate(problem, candidates, jnp.stack([hybrid.verdict, ACCEPTED]))
        for genome, errors in zip((hybrid.genome, random_candidate), scores.errors, strict=True):
            accepted = genomes.select_genomes(errors <= state.errors, genome, state.genome)
            state = HillClimbingState(accepted, jnp.minimum(errors, state.errors))
        return state, tally
