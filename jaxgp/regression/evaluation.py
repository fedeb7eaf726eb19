"""Evaluate trees on the host in float64, which determines all reported errors and successes."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from jaxgp.core.genomes import Genome
from jaxgp.regression.data import Data, Rows
from jaxgp.regression.formula import Formula
from jaxgp.regression.scoring import CONSTANT_SPREAD_THRESHOLD
from jaxgp.regression.units import build_leaves, compute_binary_scale, compute_spread
from jaxgp.trees import PrimitiveSpace

_CACHE_SIZE = 1 << 14


class Evaluation(NamedTuple):
    """A formula in the data's units, with its float64 errors and success."""

    text: str
    solved: bool
    errors: float
    test_errors: float
    protected_rows: int


class _Residuals(NamedTuple):
    rms: float
    max: float
    protected_rows: int


class Evaluator:
    """Converts trees of the search to formulas, and evaluates those in float64.

    Args:
        data: The training and test rows.
        space: The space of the trees.
        scaling: Whether to wrap each tree in its least-squares line.
        tolerance: The largest absolute training residual of a solution.
    """

    def __init__(self, data: Data, space: PrimitiveSpace, scaling: bool, tolerance: float) -> None:
        self.data = data
        self.leaves = build_leaves(data, scaling)
        self.tolerance = tolerance
        self._space = space
        self._scaling = scaling
        self._evaluate_cached = lru_cache(_CACHE_SIZE)(self._evaluate_tree)

    def __reduce__(self) -> tuple:
        return Evaluator, (self.data, self._space, self._scaling, self.tolerance)

    def evaluate(self, genomes: Genome) -> list[Evaluation]:
        """Evaluate a batch of trees.

        Args:
            genomes: Trees with one leading batch axis.

        Returns:
            One `Evaluation` for each tree.
        """
        trees = self._space.to_texts(jax.device_get(genomes))
        return [self._evaluate_cached(tree.decode()) for tree in trees]

    @np.errstate(all="ignore")
    def _evaluate_tree(self, tree: str) -> Evaluation:
        data = self.data
        text = re.sub(r"[xz]\d+", lambda leaf: self.leaves[leaf[0]], tree)
        text = text.replace("(inv ", "(div 1.0 ").replace("(neg ", "(sub 0.0 ")
        if self._scaling:
            text = _apply_linear_scaling(text, data.train, data.train_weights)
        formula = Formula(text)
        train = _measure_residuals(formula, data.train, data.train_weights)
        test = _measure_residuals(formula, data.test, data.test_weights)
        return Evaluation(
            text=text,
            solved=train.max <= self.tolerance,
            errors=train.rms,
            test_errors=test.rms,
            protected_rows=train.protected_rows + test.protected_rows,
        )


def _compute_average(values: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is None:
        return float(np.mean(values))
    return float(np.average(values, weights=weights / compute_binary_scale(weights)))


def _apply_linear_scaling(text: str, rows: Rows, weights: np.ndarray | None) -> str:
    """Wrap `text` in its least-squares line, with coefficients rounded to 12 digits."""
    values = Formula(text)(*rows.inputs)
    if not np.isfinite(values).all():
        return text
    value_scale = compute_binary_scale(values)
    target_scale = compute_binary_scale(rows.targets)
    values = values / value_scale
    targets = rows.targets / target_scale
    value_mean = _compute_average(values, weights)
    target_mean = _compute_average(targets, weights)
    variance = _compute_average((values - value_mean) ** 2, weights)

    slope = 0.0
    if math.sqrt(variance) > CONSTANT_SPREAD_THRESHOLD * abs(value_mean):
        covariance = _compute_average((values - value_mean) * (targets - target_mean), weights)
        slope = float(f"{covariance / variance * (target_scale / value_scale):.12g}")
    intercept = target_mean * target_scale - slope * (value_mean * value_scale)
    if not math.isfinite(intercept):
        return text
    intercept = round(intercept, 11 - math.floor(math.log10(compute_spread(rows.targets))))

    if slope == 0:
        return repr(intercept)
    if slope != 1:
        text = f"(mul {slope!r} {text})"
    return f"(add {intercept!r} {text})" if intercept else text


def _measure_residuals(formula: Formula, rows: Rows, weights: np.ndarray | None) -> _Residuals:
    """Summarise the residuals of `formula`: NaN for empty `rows`, infinity if not finite."""
    if not len(rows.targets):
        return _Residuals(math.nan, math.nan, 0)
    values, is_protected = formula.evaluate(rows.inputs)
    protected_rows = int(is_protected.sum())
    residuals = np.abs(values - rows.targets)
    if not np.isfinite(residuals).all():
        return _Residuals(math.inf, math.inf, protected_rows)
    scale = compute_binary_scale(residuals)
    rms = math.sqrt(_compute_average((residuals / scale) ** 2, weights)) * scale
    return _Residuals(rms, float(residuals.max()), protected_rows)
