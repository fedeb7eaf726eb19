"""Scores genomes with any problem, and normalises the result to a `Score`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import round_up_to_power_of_two
from jaxgp.backend.batching import map_fixed_size_blocks
from jaxgp.backend.cuda.launcher import wrap_gpu_kernel
from jaxgp.backend.layouts import is_cpu_layout, use_engine_settings
from jaxgp.core.behaviour import summarise_behaviour
from jaxgp.core.cases import FailureMask, unpack_cases
from jaxgp.core.genomes import Genome
from jaxgp.core.problem import Problem
from jaxgp.core.score import Score
from jaxgp.core.validation import check_array

NO_SCORE = 2**31 - 1
MAX_ERRORS = NO_SCORE - 1


def is_float(value: Any) -> bool:
    """Return whether `value` has a floating-point dtype."""
    return jnp.issubdtype(value.dtype, jnp.floating)


def normalise_score(result: Any, source: str) -> Score:
    """Convert the `result` of the function `source` to a `Score` with int32 or float32 errors."""
    score = result if isinstance(result, Score) else Score(result)
    message = f"{source} must return a number, an array of errors by case or a jaxgp.Score"
    check_array(score.errors, message, None, bool, int, float)
    errors, work = jnp.asarray(score.errors), jnp.asarray(score.work)
    if not errors.shape:
        message = f"{source}: a test of success goes in jaxgp.Score(errors, solved=...)"
        check_array(errors, f"{message}; errors must be a number to minimise", (), int, float)
    check_array(work, f"{source}: `work` must be an integer scalar", (), int)
    if (solved := score.solved) is not None:
        check_array(solved, f"{source}: `solved` must be a Boolean scalar", (), bool)
        solved = jnp.asarray(solved)
    cases = score.cases if score.cases is not None or not errors.shape else errors
    errors = (
        sum_case_errors(normalise_errors(errors).ravel())
        if errors.shape
        else normalise_errors(errors)
    )
    if not isinstance(cases, FailureMask | None):
        cases = normalise_errors(jnp.ravel(jnp.asarray(cases)))
    return Score(errors, work.astype(jnp.int32), score.details, solved, cases, score.behaviour)


def sum_case_errors(cases: Any) -> Array:
    """Return the sum of `cases`, which is an array of case errors or a `FailureMask`."""
    if isinstance(cases, FailureMask):
        return lax.population_count(cases.words).sum(axis=-1, dtype=jnp.int32)
    return normalise_errors(sum_pairwise(cases)) if is_float(cases) else sum_saturating(cases)


def sum_saturating(values: Array) -> Array:
    """Sum integers exactly, and clamp the sum to the range of errors.

    Only int32 arithmetic is used, so a GPU kernel can include it. The high bits of the exact sum
    come from column addition, with digits so narrow that no column overflows.

    Args:
        values: A one-dimensional int32 array with fewer than 2**30 elements.

    Returns:
        The int32 sum, clamped to at most `MAX_ERRORS` in magnitude.
    """
    digit_bits = min(16, 31 - len(values).bit_length())
    *low_shifts, high_shift = range(0, 32, digit_bits)
    carry = jnp.int32(0)
    for shift in low_shifts:
        digits = (values >> shift) & ((1 << digit_bits) - 1)
        carry = (digits.sum(dtype=jnp.int32) + carry) >> digit_bits
    high_digit = (values >> high_shift).sum(dtype=jnp.int32) + carry
    high_limit = 1 << (31 - high_shift)
    total = jnp.clip(values.sum(dtype=jnp.int32), -MAX_ERRORS, MAX_ERRORS)
    total = jnp.where(high_digit >= high_limit, MAX_ERRORS, total)
    return jnp.where(high_digit < -high_limit, -MAX_ERRORS, total)


def sum_pairwise(cases: Array) -> Array:
    """Sum floats pairwise in a fixed order, since XLA's order varies between compilations."""
    cases = jnp.pad(cases, (0, round_up_to_power_of_two(len(cases)) - len(cases)))
    while len(cases) > 1:
        cases = jnp.add(*jnp.split(cases, 2))
    return cases[0]


def normalise_errors(errors: Array) -> Array:
    """Cast to int32 or float32, clamping integers and mapping non-finite floats to infinity."""
    if is_float(errors):
        errors = errors.astype(jnp.float32)
        return jnp.where(jnp.isfinite(errors), jnp.where(errors == 0, 0, errors), jnp.inf)
    if errors.dtype != jnp.uint32:
        errors = errors.astype(jnp.int32)
    return jnp.minimum(errors, MAX_ERRORS).astype(jnp.int32)


def score_genome(
    problem: Problem, genome: Genome, cases: bool = False, chosen: Array | None = None
) -> Score:
    """Score one genome on all cases, or on the case indices `chosen`.

    The result may omit case errors unless `cases` is true or `chosen` is given.
    """
    if chosen is None:
        name, result = "score", (problem.score_cases if cases else problem.score)(genome)
    else:
        name, result = "score_sample", problem.score_sample(genome, chosen)
    if problem.has_integer_errors:
        return result
    score = normalise_score(result, source := f"{type(problem).__name__}.{name}")
    if chosen is not None:
        check_array(
            score.cases,
            f"{source} must give an error for each chosen case",
            chosen.shape,
            int,
            float,
        )
    return score


def score_genomes(
    problem: Problem,
    genomes: Genome,
    cases: bool = False,
    observed: bool = False,
    chosen: Array | None = None,
) -> Score:
    """Score a batch of genomes.

    Args:
        problem: The problem to score them on.
        genomes: Genomes stacked along the first axis.
        cases: Whether to return case errors.
        observed: Whether to return a `BehaviourSummary` as each score's `behaviour`.
        chosen: The indices of the cases to score, or None for all.

    Returns:
        The scores, stacked along the first axis.
    """
    scoring_problem = problem.with_behaviour() if observed else problem
    # Case errors serve as the behaviour of a problem that defines none.
    needs_cases = cases or (observed and scoring_problem is problem)

    def score_lane(genome: Genome) -> Score:
        score = score_genome(scoring_problem, genome, needs_cases, chosen)
        summary = summarise_behaviour(problem.space, genome, score) if observed else None
        return score._replace(cases=score.cases if cases else None, behaviour=summary)

    if (
        is_cpu_layout()
        and not problem.is_batch_invariant
        and is_float(infer_score_shapes(problem).errors)
    ):
        return map_fixed_size_blocks(score_lane, genomes)
    return jax.vmap(wrap_gpu_kernel("score", score_lane))(genomes)


def infer_genome_shapes(problem: Problem) -> Genome:
    """Return the shapes and dtypes of one genome of `problem`."""
    return jax.eval_shape(problem.space.draw, rng.key(0))


def infer_score_shapes(problem: Problem) -> Score:
    """Return the shapes and dtypes of one genome's score."""
    if problem.has_integer_errors:
        return Score(jax.ShapeDtypeStruct((), jnp.int32))
    return jax.eval_shape(
        lambda genome: score_genome(problem, genome), infer_genome_shapes(problem)
    )


def count_cases(problem: Problem) -> int | None:
    """Return the number of cases, or None if `problem` does not return case errors."""
    if problem.declared_case_count or problem.has_integer_errors:
        return problem.declared_case_count
    with use_engine_settings():
        return getattr(infer_case_shapes(problem), "size", None)


def infer_case_shapes(problem: Problem) -> Any:
    """Return the shape and dtype of one genome's unpacked case errors."""
    return jax.eval_shape(
        lambda x: unpack_cases(score_genome(problem, x, True).cases), infer_genome_shapes(problem)
    )


def get_worst_errors(errors: Any) -> Array:
    """Return the worst possible error for the dtype of `errors`."""
    return jnp.float32(jnp.inf) if is_float(errors) else jnp.int32(NO_SCORE)
