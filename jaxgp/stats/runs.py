"""Run data as plain arrays, and the input validation that all statistics share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxgp.base.errors import InputError, require

type Floats = NDArray[np.float64]
type Flags = NDArray[np.bool_]


class Runs(NamedTuple):
    """The outcomes of a group of runs, with one element per run in each array.

    Attributes:
        evaluations: The number of candidates evaluated up to the first solution or the run's end.
        solved: Whether the run found a solution.
        fitness: The final fitness, where higher is better, or None.
    """

    evaluations: ArrayLike
    solved: ArrayLike
    fitness: ArrayLike | None = None


def _convert_to_floats(values: ArrayLike, name: str, allow_infinity: bool = False) -> Floats:
    """Convert `values` to float64, in which sums of 32-bit counts cannot overflow."""
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers") from None
    is_valid = np.isfinite(numbers) | (allow_infinity & np.isinf(numbers))
    expected = "numbers" if allow_infinity else "finite"
    require(is_valid.all(), f"{name} must be {expected}, with no missing values")
    return numbers


def validate_vector(values: ArrayLike, name: str, allow_infinity: bool = False) -> Floats:
    """Return `values` as a float64 vector without NaN; `name` identifies it in error messages."""
    numbers = _convert_to_floats(values, name, allow_infinity)
    require(numbers.ndim == 1, f"{name} must have one entry per run, not shape {numbers.shape}")
    return numbers


def validate_solved_flags(solved: ArrayLike, run_count: int) -> Flags:
    """Return `solved` as a Boolean vector of length `run_count`, which must be positive."""
    flags = validate_vector(solved, "solved")
    require(flags.size == run_count, f"solved has {flags.size} entries for {run_count} runs")
    require(run_count > 0, "statistics need at least one run")
    require(((flags == 0) | (flags == 1)).all(), "solved must hold only true and false, or 1 and 0")
    return flags == 1


def validate_runs(evaluations: ArrayLike, solved: ArrayLike) -> tuple[Floats, Flags]:
    """Return `evaluations` as positive floats and `solved` as Booleans, of equal length."""
    lengths = validate_vector(evaluations, "evaluations")
    flags = validate_solved_flags(solved, lengths.size)
    require(
        (lengths > 0).all(), "evaluations must be positive: a run's first candidate counts as 1"
    )
    return lengths, flags


def validate_counts(successes: ArrayLike, n: ArrayLike) -> tuple[Floats, Floats]:
    """Return the counts of `successes` and of trials `n` as floats, broadcast to one shape."""
    hits, trials = (
        _convert_to_floats(successes, "successes"),
        _convert_to_floats(n, "the number of trials"),
    )
    try:
        hits, trials = np.broadcast_arrays(hits, trials)
    except ValueError:
        raise InputError(f"successes have shape {hits.shape}, but trials {trials.shape}") from None
    require((trials > 0).all(), "the number of trials must be positive")
    require(
        ((hits >= 0) & (hits <= trials) & (hits == np.floor(hits))).all(),
        "successes must be integers from 0 to the number of trials",
    )
    return hits, trials
