"""Symbolic regression as a `Problem`: searched in float32, and reported in float64.

Float32 cannot decide success: a formula may fit only through its rounding, and an exact one may
miss through it. So the search stops at a tree that is within the tolerance plus a rounding margin,
and `Regression.results` checks that tree in float64. The engine discards a run that fails the
check, and repeats it on a `VerifiedRegression`, which checks each such tree during the search.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import gather_rows
from jaxgp.base.errors import require
from jaxgp.core.behaviour import BehaviourSummary
from jaxgp.core.fields import host_only
from jaxgp.core.genomes import Genome
from jaxgp.core.problem import VERIFIED_SOLVED, Problem
from jaxgp.core.score import Score
from jaxgp.regression.data import Data
from jaxgp.regression.evaluation import Evaluator
from jaxgp.regression.formula import Formula
from jaxgp.regression.functions import FUNCTIONS
from jaxgp.regression.scoring import evaluate_fit
from jaxgp.regression.units import (
    choose_origin_and_unit,
    compute_mean,
    compute_spread,
    floor_to_power_of_ten,
)
from jaxgp.trees import Primitives, PrimitiveSpace

_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
# The minimum target spread at which the error of a close fit does not underflow float32.
_MIN_TARGET_SPREAD = 1e-30
# The estimated rounding error of a short formula, in units of `_FLOAT32_EPSILON`.
_ARITHMETIC_ROUNDING = 8


def draw_uniform_constant(key: rng.Key) -> Array:
    """Draw a constant uniformly from -1 to 1."""
    return rng.uniform(key, -1.0, 1.0)


def draw_normal_constant(key: rng.Key) -> Array:
    """Draw a normal constant with Keijzer's standard deviation of 5, by the Box-Muller method."""
    radius = jnp.sqrt(-2 * jnp.log(1 - rng.uniform(key)))
    return 5 * radius * jnp.cos(rng.uniform(key, 0.0, 2 * math.pi, 1))


CONSTANTS = {"none": None, "uniform": draw_uniform_constant, "normal": draw_normal_constant}


def build_primitives(functions: Sequence[str], leaves: Iterable[str], constants: str) -> Primitives:
    """Build the primitives from names of `FUNCTIONS`, input `leaves` and a key of `CONSTANTS`."""
    return Primitives(
        {name: function for name, function in FUNCTIONS.items() if name in functions},
        inputs=list(leaves),
        constant=CONSTANTS[constants],
    )


def choose_error_unit(targets: np.ndarray) -> float:
    """Return 1, or a power of ten if the spread of `targets` is outside float32's usable range."""
    spread = compute_spread(targets)
    return 1.0 if _MIN_TARGET_SPREAD < spread < _FLOAT32_MAX else floor_to_power_of_ten(spread)


@dataclass(frozen=True)
class Regression(Problem):
    """Scores a tree by its root-mean-square residual on the training rows.

    Attributes:
        space: The space of trees.
        inputs: The value of each leaf on each training row, indexed `[row, leaf]`.
        targets: The training targets, standardised if `scaling` is on.
        unit: The factor that converts a residual of `targets` to an error.
        tolerance: The largest residual of `targets` at which the search stops.
        scaling: Whether a tree is scored after linear scaling.
        weights: The weights of the rows, with a mean of 1, or None for equal weights.
        evaluator: Evaluates trees in float64. Compiled code does not receive it.
        observed: Whether scores include behaviours.
    """

    space: PrimitiveSpace
    inputs: np.ndarray
    targets: np.ndarray
    unit: float
    tolerance: float
    scaling: bool
    weights: np.ndarray | None = None
    evaluator: Evaluator = host_only()  # noqa: RUF009
    observed: bool = False
    is_batch_invariant = True

    @classmethod
    def from_data(
        cls, data: Data, space: PrimitiveSpace, scaling: bool, tolerance: float
    ) -> "Regression":
        """Build the problem of fitting `data`.

        Args:
            data: The training and test rows.
            space: Trees whose inputs are the leaves of `build_leaves(data, scaling)`.
            scaling: Whether a tree is scored after linear scaling.
            tolerance: The largest absolute training residual of a solution.

        Returns:
            The problem, with its rows converted to float32.

        Raises:
            InputError: If `scaling` is off and float32 cannot represent the targets well.
        """
        columns, targets = data.train
        require(
            scaling or choose_origin_and_unit(targets) == (0, 1),
            f"{data.name}: float32 cannot hold {data.target!r} well as it is; switch scaling on",
        )
        origin, unit = (compute_mean(targets), compute_spread(targets)) if scaling else (0.0, 1.0)
        evaluator = Evaluator(data, space, scaling, tolerance)
        inputs = np.stack([Formula(leaf)(*columns) for leaf in evaluator.leaves.values()], 1)
        search_targets = targets / unit - origin / unit
        search_tolerance = tolerance / unit
        if tolerance > 0:
            search_tolerance += _estimate_rounding(inputs, search_targets)
        weights = data.train_weights
        return cls(
            space=space,
            inputs=inputs.astype(np.float32),
            targets=search_targets.astype(np.float32),
            unit=unit / choose_error_unit(targets),
            tolerance=min(search_tolerance, _FLOAT32_MAX),
            scaling=scaling,
            weights=None if weights is None else _normalise_weights(weights),
            evaluator=evaluator,
        )

    @property
    def data(self) -> Data:
        return self.evaluator.data

    @property
    def cpu_lanes(self) -> int:
        return min(1024, max(1, (1 << 18) // len(self.targets)))

    def with_behaviour(self) -> "Regression":
        return replace(self, observed=True)

    def with_verification(self) -> "VerifiedRegression":
        """Return this problem with each success checked in float64 during the search."""
        values = {field.name: getattr(self, field.name) for field in fields(Regression)}
        error_unit = choose_error_unit(self.data.train.targets)
        verifier = _Verifier(self.evaluator, error_unit)
        return VerifiedRegression(**values, verify=verifier)

    def score(self, genome: Genome) -> Score:
        return self._score_rows(genome, self.inputs, self.targets, self.weights, by_row=False)

    @property
    def declared_case_count(self) -> int:
        return len(self.targets)

    def score_cases(self, genome: Genome) -> Score:
        return self._score_rows(genome, self.inputs, self.targets, self.weights, by_row=True)

    def score_sample(self, genome: Genome, chosen: Array) -> Score:
        inputs = gather_rows(self.inputs, chosen)
        targets = gather_rows(self.targets, chosen)
        weights = None
        if self.weights is not None:
            weights = gather_rows(self.weights, chosen)
            weights = weights / weights.mean()
        return self._score_rows(genome, inputs, targets, weights, by_row=True)

    def _score_rows(
        self, genome: Genome, inputs: Any, targets: Any, weights: Any, *, by_row: bool
    ) -> Score:
        space = self.space
        fit = evaluate_fit(
            space, genome, inputs, targets, self.scaling, by_row, self.observed, weights
        )
        solved = fit.max_error <= self.tolerance
        cases = None if fit.cases is None else fit.cases * self.unit
        size = space.size(genome)
        behaviour = fit.digest and BehaviourSummary(fit.digest, size, space.depth_of(genome))
        return Score(fit.errors * self.unit, size, solved=solved, cases=cases, behaviour=behaviour)

    def column_types(self) -> dict[str, type]:
        return {"errors": float, "test_errors": float, "protected_rows": int}

    def results(self, best: Genome) -> tuple[Sequence[str], dict[str, Any]]:
        evaluations = self.evaluator.evaluate(best)
        columns = {
            name: np.array([getattr(evaluation, name) for evaluation in evaluations])
            for name in self.column_types()
        }
        columns[VERIFIED_SOLVED] = np.array([evaluation.solved for evaluation in evaluations])
        return [evaluation.text for evaluation in evaluations], columns


@dataclass(frozen=True, kw_only=True)
class VerifiedRegression(Regression):
    """A `Regression` that calls `verify` on the host before it reports a success.

    A tree that fails gets its float64 error, so that the search does not converge on it. Up to
    the first such tree, a run is identical to that of the plain problem.
    """

    verify: Callable[[Genome, np.ndarray], tuple[np.ndarray, np.ndarray]]

    def score(self, genome: Genome) -> Score:
        return self._verify_score(genome, super().score(genome))

    def score_cases(self, genome: Genome) -> Score:
        return self._verify_score(genome, super().score_cases(genome))

    def _verify_score(self, genome: Genome, score: Score) -> Score:
        shapes = jax.ShapeDtypeStruct((), jnp.bool_), jax.ShapeDtypeStruct((), jnp.float32)
        solved, host_errors = jax.pure_callback(
            self.verify, shapes, genome, score.solved, vmap_method="broadcast_all"
        )
        is_rejected = score.solved & ~solved
        cases = score.cases
        if cases is not None:
            cases = jnp.where(is_rejected, jnp.maximum(cases, host_errors), cases)
        errors = jnp.where(is_rejected, host_errors, score.errors)
        return score._replace(errors=errors, solved=solved, cases=cases)


class _Verifier:
    """Returns float64 successes and errors for the trees that `mask` selects, and 0 elsewhere."""

    def __init__(self, evaluator: Evaluator, error_unit: float) -> None:
        self._evaluator = evaluator
        self._error_unit = error_unit

    @np.errstate(over="ignore")
    def __call__(self, genomes: Genome, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mask = np.asarray(mask)
        solved = np.zeros(mask.shape, bool)
        errors = np.zeros(mask.shape, np.float32)
        if mask.any():
            selected = jax.tree.map(lambda leaf: np.asarray(leaf)[mask], genomes)
            evaluations = self._evaluator.evaluate(selected)
            solved[mask] = [evaluation.solved for evaluation in evaluations]
            errors[mask] = [evaluation.errors / self._error_unit for evaluation in evaluations]
        return solved, errors


def _estimate_rounding(inputs: np.ndarray, targets: np.ndarray) -> float:
    """Estimate the residual that float32 rounding gives an exact, well-conditioned formula."""
    input_rounding = max(np.abs(column).max() / compute_spread(column) for column in inputs.T)
    target_rounding = _ARITHMETIC_ROUNDING * np.abs(targets).max()
    return _FLOAT32_EPSILON * float(input_rounding * compute_spread(targets) + target_rounding)


def _normalise_weights(weights: np.ndarray) -> np.ndarray:
    """Convert `weights` to positive float32 values with a mean of 1."""
    normalised = (weights / compute_mean(weights)).astype(np.float32)
    return np.maximum(normalised, np.finfo(np.float32).smallest_normal)
