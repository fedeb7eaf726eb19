"""A run's record: its evaluation count, best genome and end condition."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.base.serialised_names import serialised_names
from jaxgp.core import genomes as batches
from jaxgp.core.cases import unpack_cases
from jaxgp.core.genomes import Genome
from jaxgp.core.problem import Problem
from jaxgp.core.score import Count, Score
from jaxgp.core.scoring import (
    get_worst_errors,
    infer_genome_shapes,
    infer_score_shapes,
    is_float,
    normalise_errors,
    score_genomes,
)
from jaxgp.core.space import ACCEPTED, INVALID, TOO_DEEP, TOO_LARGE
from jaxgp.core.validation import check_structure, check_value

MAX_BUDGET = 2_000_000_000
# The history has two rows for each doubling of the evaluation count.
HISTORY_LENGTH = 64


@serialised_names("low", "high")
class Counter64(NamedTuple):
    """A 64-bit counter stored in two uint32 words."""

    low: Array
    high: Array

    def add_count(self, low: ArrayLike, high: ArrayLike = 0) -> "Counter64":
        total = self.low + jnp.uint32(low)
        return Counter64(total, self.high + jnp.uint32(high) + (total < self.low))


@serialised_names(
    "budget",
    "evaluations",
    "finished",
    "best",
    "errors",
    "size",
    "work",
    "too_deep",
    "too_large",
    "invalid",
    "history",
    "passed",
    "watcher",
)
class Tally(NamedTuple):
    """The record of one run.

    A finished tally ignores all further candidates, so a method need not test for termination.

    Attributes:
        budget: The maximum number of evaluations.
        evaluations: The number of candidates counted.
        finished: Whether the run has found a solution or exhausted its budget.
        best: The best genome so far.
        errors: The errors of `best`.
        size: The size of `best`.
        work: The sum of `Score.work` over the counted candidates.
        too_deep: The number of children rejected for their depth.
        too_large: The number of children rejected for their size.
        invalid: The number of children rejected as invalid.
        history: A row for each logged improvement: its evaluation number, errors (as bits, if
            floats) and size. Unused rows are zero.
        passed: The result of the problem's custom success test, or None if it has none.
        watcher: An empty tuple if the run is `observed`, and otherwise None.
    """

    budget: Count
    evaluations: Count
    finished: Array
    best: Genome
    errors: Array
    size: Count
    work: Counter64
    too_deep: Count
    too_large: Count
    invalid: Count
    history: Array
    passed: Array | None = None
    watcher: tuple | None = None

    @classmethod
    def start(cls, problem: Problem, budget: ArrayLike) -> "Tally":
        """Create the tally of a new run.

        Args:
            problem: The problem, which determines the shapes and dtypes.
            budget: The maximum number of evaluations.

        Returns:
            A tally with no candidates counted.
        """
        score = infer_score_shapes(problem)
        zero = jnp.int32(0)
        return cls(
            budget=jnp.int32(budget),
            evaluations=zero,
            finished=jnp.bool_(False),
            best=jax.tree.map(jnp.zeros_like, infer_genome_shapes(problem)),
            errors=get_worst_errors(score.errors),
            size=zero,
            work=Counter64(jnp.uint32(0), jnp.uint32(0)),
            too_deep=zero,
            too_large=zero,
            invalid=zero,
            history=jnp.zeros((HISTORY_LENGTH, 3), jnp.int32),
            passed=None if score.solved is None else jnp.bool_(False),
        )

    @property
    def solved(self) -> Array:
        """Whether the best genome passes the success test."""
        return self.errors == 0 if self.passed is None else self.passed

    @property
    def observed(self) -> bool:
        """Whether scores must include their behaviours, for generation statistics."""
        return self.watcher is not None

    def evaluate(
        self, problem: Problem, genomes: Genome, verdicts: ArrayLike = ACCEPTED, cases: bool = False
    ) -> tuple[Score, "Tally"]:
        """Score a batch of candidates, and count them in order up to a solution or the budget.

        Args:
            problem: The problem to score them on.
            genomes: The candidates, stacked along the first axis.
            verdicts: The `Child.verdict` of each candidate.
            cases: Whether the scores include their case errors.

        Returns:
            The scores of all candidates, and the updated tally.

        Raises:
            InputError: If checks are enabled and `genomes` is not a batch of the space's genomes.
        """
        message = "tally.evaluate takes a batch of genomes"
        check_value(genomes, message, lambda _, batch: batches.count_genomes(batch))
        count = batches.count_genomes(genomes)
        expected = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), self.best
        )
        check_structure(genomes, f"{message}, such as", expected)
        scores = score_genomes(problem, genomes, cases, self.observed)
        scores = scores._replace(cases=unpack_cases(scores.cases))
        return scores, self.record(problem, genomes, scores, verdicts)

    def record(self, problem: Problem, genomes: Any, scores: Score, verdicts: ArrayLike) -> "Tally":
        """Count candidates that are already scored, in order up to a solution or the budget.

        Args:
            problem: The problem that they were scored on.
            genomes: The candidates, stacked along the first axis.
            scores: The score of each candidate.
            verdicts: The `Child.verdict` of each candidate.

        Returns:
            The updated tally.
        """
        if not problem.has_integer_errors:
            scores = scores._replace(errors=normalise_errors(scores.errors))
        indices = jnp.arange(len(scores.errors), dtype=jnp.int32)
        remaining_budget = jnp.where(self.finished, 0, self.budget - self.evaluations)
        errors = jnp.where(indices < remaining_budget, scores.errors, get_worst_errors(self.errors))
        best_errors = errors.min()
        best_index = jnp.where(errors == best_errors, indices, len(indices)).min()
        if self.passed is not None:
            first_solved = jnp.where(
                scores.solved & (indices < remaining_budget), indices, len(indices)
            ).min()
            solved = is_final = first_solved < len(indices)
            best_index = jnp.where(solved, first_solved, best_index)
            best_errors = errors[best_index]
        elif is_float(errors):
            solved = is_final = (best_errors == 0) & (self.errors > 0)
        else:
            # Negative integer errors end the run, and the engine then reports them as an error.
            solved, is_final = best_errors == 0, best_errors <= 0
        count = jnp.where(solved, best_index + 1, jnp.minimum(remaining_budget, len(indices)))
        evaluation = self.evaluations + best_index + 1
        best = jax.tree.map(lambda _, batch: batch[best_index], self.best, genomes)
        tally = self.update_best(problem, best, best_errors, evaluation, solved)
        return tally._add_evaluations(
            count, scores, verdicts, is_final | (count == remaining_budget)
        )

    def record_sampled_scores(
        self, problem: Problem, genomes: Genome, scores: Score, verdicts: ArrayLike
    ) -> "Tally":
        """Count candidates that were scored on a sample of the cases.

        A sampled score cannot establish a solution, so the best candidate on the sample is scored
        on all cases, which counts as one more evaluation. The run ends if that candidate is a
        solution, or if the remaining budget does not cover another batch.

        Args:
            problem: The problem that they were scored on.
            genomes: The candidates, stacked along the first axis.
            scores: The score of each candidate on the sample.
            verdicts: The `Child.verdict` of each candidate.

        Returns:
            The updated tally.
        """
        sample_errors = scores.errors
        if scores.solved is not None:
            sample_errors = jnp.where(
                scores.solved | ~scores.solved.any(), sample_errors, get_worst_errors(sample_errors)
            )
        # Break ties by the last index, since the first would always be the same elite.
        best = batches.take_genomes(
            genomes, len(sample_errors) - 1 - jnp.argmin(sample_errors[::-1], keepdims=True)
        )
        full_score, best = batches.take_genomes((score_genomes(problem, best), best), 0)
        solved = full_score.errors == 0 if self.passed is None else full_score.solved
        evaluation = self.evaluations + len(sample_errors) + 1
        is_active = jnp.int32(~self.finished)
        is_final = solved | (self.budget - evaluation <= len(sample_errors))
        tally = self.update_best(problem, best, full_score.errors, evaluation, solved)
        tally = tally._add_evaluations(is_active * len(sample_errors), scores, verdicts, False)
        return tally._add_evaluations(
            is_active, batches.take_genomes(full_score, None), ACCEPTED, is_final
        )

    def _add_evaluations(
        self, count: Count, scores: Score, verdicts: Any, is_final: ArrayLike
    ) -> "Tally":
        """Return the tally with the first `count` candidates added to its counters."""
        indices = jnp.arange(len(scores.errors), dtype=jnp.int32)

        def sum_counted_values(values: Any) -> Array:
            return jnp.sum(jnp.where(indices < count, values, 0), dtype=jnp.uint32)

        # Summing the low byte and the high bits separately keeps each sum within 32 bits.
        high_work = sum_counted_values(scores.work >> 8)
        return self._replace(
            evaluations=self.evaluations + count,
            finished=self.finished | is_final,
            work=self.work.add_count(sum_counted_values(scores.work & 255)).add_count(
                high_work << 8, high_work >> 24
            ),
            too_deep=self.too_deep + jnp.int32(sum_counted_values(verdicts == TOO_DEEP)),
            too_large=self.too_large + jnp.int32(sum_counted_values(verdicts == TOO_LARGE)),
            invalid=self.invalid + jnp.int32(sum_counted_values(verdicts == INVALID)),
        )

    def update_best(
        self,
        problem: Problem,
        genome: Genome,
        errors: Array,
        evaluation: Count,
        solved: ArrayLike = False,
    ) -> "Tally":
        """Replace the best genome by `genome` if it has lower errors or is a solution.

        Args:
            problem: The problem that `genome` was scored on.
            genome: The candidate.
            errors: Its errors.
            evaluation: Its one-based evaluation number, for `history`.
            solved: Whether it passes the problem's custom success test.

        Returns:
            The updated tally. The evaluation count is unchanged.
        """
        is_better = errors < self.errors
        passed = self.passed
        error_bits = errors
        if is_float(errors):
            # Accept the first candidate, so that a run with only infinite errors has a best.
            is_better |= self.evaluations == 0
            error_bits = errors.view(jnp.int32)
        if passed is not None:
            is_better |= solved
            passed = passed | (solved & ~self.finished)
        is_better &= ~self.finished
        size = jnp.asarray(problem.space.size(genome)).astype(jnp.int32)
        exponent = 31 - lax.clz(evaluation)
        slot = 2 * exponent + (evaluation >> jnp.maximum(exponent - 1, 0) & 1)
        history_index = jnp.where(is_better, slot, HISTORY_LENGTH)
        return self._replace(
            best=batches.select_genomes(is_better, genome, self.best),
            errors=jnp.where(is_better, errors, self.errors),
            size=jnp.where(is_better, size, self.size),
            history=self.history.at[history_index].set(
                jnp.stack([evaluation, error_bits, size]), mode="drop"
            ),
            passed=passed,
        )
