"""The root-mean-square error of formulas in float32, with optional linear scaling."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.base.errors import require
from jaxgp.core.behaviour import Digest, hash_elements
from jaxgp.core.genomes import Genome
from jaxgp.trees.primitive_space import PrimitiveSpace
from jaxgp.trees.row_evaluation import summarise_values, vmap_over_trees
from jaxgp.trees.values import Values

# Values whose standard deviation is at most this fraction of their mean are treated as constant.
CONSTANT_SPREAD_THRESHOLD = 2.0**-18


class Fit(NamedTuple):
    """The errors of a formula after any scaling, with infinity instead of NaN.

    Attributes:
        errors: The root-mean-square residual.
        max_error: The largest absolute residual.
        cases: The absolute residual of each row, if requested.
        digest: A hash of the formula's values, if requested.
    """

    errors: Array
    max_error: Array
    cases: Array | None
    digest: Digest | None = None


def evaluate_fit(
    space: PrimitiveSpace,
    genome: Genome,
    inputs: ArrayLike,
    targets: ArrayLike,
    scaling: bool = False,
    cases: bool = False,
    observed: bool = False,
    weights: ArrayLike | None = None,
) -> Fit:
    """Compute the errors of formulas on rows of data.

    Args:
        space: The trees' space, whose values are scalars.
        genome: Formulas, with any leading axes.
        inputs: The inputs, indexed `[row, variable]`.
        targets: The expected value of each row.
        scaling: Whether to apply Keijzer's (2003) linear scaling to each formula.
        cases: Whether to return each row's error. Only this takes memory per row and formula.
        observed: Whether to return a digest of each formula's values.
        weights: The weights of the rows, with a mean of 1, or None for equal weights.

    Returns:
        The errors of each formula.
    """
    summary = partial(
        _summarise_fit, jnp.asarray(targets, jnp.float32), weights, scaling, cases, observed
    )
    return space.summarise(genome, jnp.asarray(inputs, jnp.float32), summary)


def score(
    space: PrimitiveSpace,
    trees: Genome,
    inputs: ArrayLike,
    targets: ArrayLike,
    *,
    scaling: bool = False,
    weights: ArrayLike | None = None,
) -> Array:
    """Compute the root-mean-square error of each formula, in float32.

    Memory does not grow with trees times rows. The errors have first derivatives.

    Args:
        space: The trees' space, whose values are scalars.
        trees: Formulas, with any leading axes.
        inputs: `inputs[row, input]`, in the order of the language's input names.
        targets: The expected value of each row.
        scaling: Whether to fit a slope and an intercept to each formula by least squares.
        weights: A non-negative weight for each row. By default, all are equal.

    Returns:
        Each tree's error. It is infinity if the tree's value is not finite on some row.

    Raises:
        InputError: If the shape of `inputs`, `targets` or `weights` does not fit.
    """
    inputs, targets = jnp.asarray(inputs, jnp.float32), jnp.asarray(targets, jnp.float32)
    columns = {"targets": targets}
    if weights is not None:
        weights = jnp.asarray(weights, jnp.float32)
        weights = columns["weights"] = weights / weights.mean()
    for name, column in columns.items():
        require(
            column.shape == inputs.shape[:1],
            f"{name} has the shape {column.shape}, but inputs[row, input] has {inputs.shape}",
        )
    return _score_jitted(space, scaling, trees, inputs, targets, weights)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _score_trees(space: PrimitiveSpace, scaling: bool, trees: Genome, *data: Any) -> Array:
    inputs, targets, weights = data
    return evaluate_fit(space, trees, inputs, targets, scaling, weights=weights).errors


_score_jitted = jax.jit(_score_trees, static_argnums=(0, 1))


@partial(_score_trees.defjvp, symbolic_zeros=True)
def _differentiate_score(
    space: PrimitiveSpace, scaling: bool, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    """Return the errors and their tangents, using the JVP rule of `space.evaluate`."""
    leaves, structure = jax.tree.flatten(primals)
    all_tangents = enumerate(jax.tree.leaves(tangents))
    nonzero = {index: x for index, x in all_tangents if not isinstance(x, SymbolicZero)}

    def compute_errors(varying: dict[int, Array]) -> Array:
        arguments = [varying.get(index, leaf) for index, leaf in enumerate(leaves)]
        trees, inputs, targets, weights = jax.tree.unflatten(structure, arguments)
        summary = partial(_summarise_fit, targets, weights, scaling, False, False)
        summarise = vmap_over_trees(partial(summarise_values, summary), trees)
        return summarise(space.evaluate(trees, inputs)).errors

    return jax.jvp(compute_errors, ({index: leaves[index] for index in nonzero},), (nonzero,))


def _summarise_fit(
    targets: Array, weights: Any, scaling: bool, cases: bool, observed: bool, values: Values
) -> Fit:
    weight_columns = [] if weights is None else [jnp.asarray(weights, jnp.float32)]
    if scaling:
        slope, value_mean, target_mean = _fit_line(values, targets, weight_columns)

    def compute_error(value: Array, target: Array) -> Array:
        if scaling:
            return jnp.abs(slope * (value - value_mean) - (target - target_mean))
        return jnp.abs(value - target)

    def compute_terms(value: Array, target: Array, index: Array, weight: Any = None) -> tuple:
        error = compute_error(value, target)
        if weight is not None:
            error = jnp.where(weight > 0, error, 0)
        digest_terms = hash_elements(value, index) if observed else None
        return _apply_weight(jnp.square(error), weight), (error, digest_terms)

    row_indices = jnp.arange(len(targets), dtype=jnp.uint32)
    mean_square, (max_error, digest) = values.mean_and_max(
        compute_terms, targets, row_indices, *weight_columns, combine=_combine_terms
    )
    errors = _replace_nan_with_infinity(jnp.sqrt(mean_square))
    by_row = _replace_nan_with_infinity(compute_error(values.by_row(), targets)) if cases else None
    return Fit(errors, jnp.where(jnp.isfinite(errors), max_error, jnp.inf), by_row, digest)


def _apply_weight(term: Array, weight: Array | None) -> Array:
    return term if weight is None else jnp.where(weight > 0, weight * term, 0)


def _combine_terms(first: Array, second: Array) -> Array:
    """Return the maximum of two residuals, or the sum of two digest terms."""
    return first + second if first.dtype == jnp.uint32 else jnp.maximum(first, second)


def _fit_line(values: Values, targets: Array, weight_columns: list) -> tuple[Array, Array, Array]:
    """Return the least-squares slope, and the means of the values and of the targets.

    Centring takes a second pass over the values, but raw sums of squares would lose a small error.
    """

    def apply_row_weight(value: Array, target: Array, weight: Any = None) -> tuple[Array, Array]:
        return _apply_weight(value, weight), _apply_weight(target, weight)

    value_mean, target_mean = values.mean(apply_row_weight, targets, *weight_columns)

    def compute_products(value: Array, target: Array, weight: Any = None) -> tuple[Array, Array]:
        deviation = value - value_mean
        return apply_row_weight(jnp.square(deviation), deviation * (target - target_mean), weight)

    variance, covariance = values.mean(compute_products, targets, *weight_columns)
    varies = jnp.sqrt(variance) > CONSTANT_SPREAD_THRESHOLD * jnp.abs(value_mean)
    slope = jnp.where(varies, covariance / jnp.where(varies, variance, 1), 0)
    return slope, value_mean, target_mean


def _replace_nan_with_infinity(errors: Array) -> Array:
    return jnp.where(jnp.isnan(errors), jnp.inf, errors)
