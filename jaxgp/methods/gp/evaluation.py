"""Evaluation of a generation, on all cases or on a new random sample of them.

Down-sampling follows Hernandez, Lalejini, Dolson and Ofria (2019).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgp import rng
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core.cases import select_cases, unpack_cases
from jaxgp.core.genomes import Genome, count_genomes
from jaxgp.core.problem import Problem
from jaxgp.core.score import Score
from jaxgp.core.scoring import count_cases, score_genomes, sum_case_errors
from jaxgp.core.space import ACCEPTED
from jaxgp.core.tally import Tally


@serialised_names("genomes", "errors", "behaviours", "cases", ranks="standings")
class Population(NamedTuple):
    """The state of generational GP.

    Attributes:
        genomes: A batch of genomes.
        errors: The errors that selection uses. With down-sampling, those on the sample.
        behaviours: The behaviour summaries, if the run is observed.
        cases: The errors by case, if the selection requests them.
        ranks: With NSGA-II, each individual's rank in the crowded comparison.
    """

    genomes: Genome
    errors: Array
    behaviours: Any = None
    cases: Any = None
    ranks: Array | None = None


class Candidates(NamedTuple):
    """Genomes that are scored, but not yet recorded in the tally."""

    genomes: Genome
    scores: Score
    verdicts: Array


class Evaluator(NamedTuple):
    """Scores the candidates of one generation, and records them in the tally.

    Attributes:
        problem: The problem.
        is_observed: Whether scores include behaviour summaries.
        keeps_cases: Whether the population keeps its errors by case.
        unpacks_cases: Whether those are unpacked from bits, as a user's selection requires.
        sample: With down-sampling, the indices of the cases that selection uses.
    """

    problem: Problem
    is_observed: bool
    keeps_cases: bool = False
    unpacks_cases: bool = False
    sample: Array | None = None

    def score_genomes(self, genomes: Genome) -> Score:
        """Score `genomes`, on only the cases in `sample` if the problem has `score_sample`."""
        case_indices = self.sample if can_score_sample(self.problem) else None
        needs_cases = self.keeps_cases or (self.sample is not None and case_indices is None)
        return score_genomes(self.problem, genomes, needs_cases, self.is_observed, case_indices)

    def create_candidates(self, genomes: Genome) -> Candidates:
        """Score `genomes`, which were not produced by crossover or mutation, as `Candidates`."""
        verdicts = jnp.full(count_genomes(genomes), ACCEPTED, jnp.int32)
        return Candidates(genomes, self.score_genomes(genomes), verdicts)

    def record_candidates(self, candidates: Candidates, tally: Tally) -> tuple[Population, Tally]:
        """Return the candidates as a population, and the tally that includes them."""
        genomes, scores, _ = candidates
        if self.sample is not None and can_score_sample(self.problem):
            tally = tally.record_sampled_scores(self.problem, *candidates)
            return self._build_population(genomes, scores), tally
        tally = tally.record(self.problem, *candidates)
        if self.sample is not None:
            cases = select_cases(scores.cases, self.sample)
            scores = scores._replace(errors=jax.vmap(sum_case_errors)(cases), cases=cases)
        return self._build_population(genomes, scores), tally

    def evaluate_genomes(self, genomes: Genome, tally: Tally) -> tuple[Population, Tally]:
        """Score the initial `genomes`, and return the `Population` and the updated `tally`."""
        if self.keeps_cases or self.sample is not None:
            return self.record_candidates(self.create_candidates(genomes), tally)
        scores, tally = tally.evaluate(self.problem, genomes)
        return self._build_population(genomes, scores), tally

    def _build_population(self, genomes: Genome, scores: Score) -> Population:
        cases = scores.cases if self.keeps_cases else None
        cases = unpack_cases(cases) if self.unpacks_cases else cases
        return Population(genomes, scores.errors, scores.behaviour, cases)


def can_score_sample(problem: Problem) -> bool:
    """Return whether `problem` can score a subset of its cases without the others."""
    return type(problem).score_sample is not Problem.score_sample


def draw_case_sample(key: rng.Key, problem: Problem, sample_size: int) -> Array:
    """Draw `sample_size` case indices without replacement."""
    indices = jnp.arange(count_cases(problem), dtype=jnp.int32)
    return jnp.argsort(rng.bits(key, indices), stable=True)[:sample_size].astype(jnp.int32)


def compute_sizes(problem: Problem, genomes: Genome) -> Array:
    """Return the size of each of `genomes` in `problem.space`."""
    return jax.vmap(problem.space.size)(genomes).astype(jnp.int32)
