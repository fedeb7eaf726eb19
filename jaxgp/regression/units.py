"""Shifts and scales that bring float64 columns of any magnitude within float32's range."""

import math
import sys

import numpy as np

from jaxgp.regression.data import Data

# Below this ratio of standard deviation to mean, float32 keeps under 3 digits of the variation.
MIN_RELATIVE_SPREAD = 1e-4
# Above this magnitude, or below its inverse, a product of three values leaves float32's range.
MAX_MAGNITUDE = 1e12
# An input whose standard deviation is not within this factor of 1 also gets a rescaled leaf.
MAX_SPREAD_FACTOR = 4


def compute_binary_scale(values: np.ndarray) -> float:
    """Return a power of two near the largest magnitude in `values`.

    Dividing by it is exact, and keeps sums and squares from overflowing or underflowing.

    Args:
        values: A non-empty array.

    Returns:
        A positive, finite power of two.
    """
    _, exponent = math.frexp(np.abs(values).max())
    return math.ldexp(1.0, exponent - 1)


def compute_mean(values: np.ndarray) -> float:
    """Return the mean of the non-empty array `values`, without overflow."""
    scale = compute_binary_scale(values)
    return float(np.mean(values / scale)) * scale


def compute_spread(values: np.ndarray) -> float:
    """Return the standard deviation of `values`, with a positive fallback if it is 0.

    Args:
        values: A non-empty array.

    Returns:
        The standard deviation. For equal values it is their magnitude, or 1 if they are 0.
    """
    if values.min() == values.max():
        return float(abs(values[0])) or 1.0
    scale = compute_binary_scale(values)
    return float(np.std(values / scale)) * scale or scale


def choose_origin_and_unit(values: np.ndarray) -> tuple[float, float]:
    """Choose the offset and scale with which to convert `values` to float32.

    Args:
        values: A non-empty array.

    Returns:
        `(origin, unit)` such that float32 represents `(values - origin) / unit` well. For most
        columns this is `(0, 1)`.
    """
    origin = 0.0
    is_constant = values.min() == values.max()
    if not is_constant and compute_spread(values) < MIN_RELATIVE_SPREAD * abs(compute_mean(values)):
        origin = float(values.min())
    magnitude = float(np.abs(values - origin).max()) or 1.0
    if 1 / MAX_MAGNITUDE < magnitude < MAX_MAGNITUDE:
        return origin, 1.0
    return origin, floor_to_power_of_ten(magnitude)


def floor_to_power_of_ten(value: float) -> float:
    """Return the largest power of ten that does not exceed `value`, but at least 1e-307."""
    exponent = max(math.floor(math.log10(value)), sys.float_info.min_10_exp)
    return float(f"1e{exponent}")


def build_leaves(data: Data, scaling: bool) -> dict[str, str]:
    """Define the input leaves of the search's trees.

    Random constants seldom bring inputs into proportion. So with `scaling`, a user's input `x3`
    whose spread is far from 1 is also offered as `z3`, with a spread near 1.

    Args:
        data: The data set. Only its training rows are used.
        scaling: Whether formulas are scored after linear scaling.

    Returns:
        For each leaf name, an S-expression of one input.
    """
    leaves = {}
    for index, column in enumerate(data.train.inputs):
        origin, unit = choose_origin_and_unit(column)
        shifted = f"(sub x{index} {origin!r})" if origin else f"x{index}"
        leaves[f"x{index}"] = shifted if unit == 1 else f"(div {shifted} {unit!r})"
        spread = compute_spread(column)
        is_near_one = 1 / MAX_SPREAD_FACTOR < spread / unit < MAX_SPREAD_FACTOR
        factor = float(f"{1 / spread:.1g}")
        if scaling and data.seed is None and not is_near_one and math.isfinite(factor):
            leaves[f"z{index}"] = f"(mul {factor!r} {shifted})"
    return leaves
