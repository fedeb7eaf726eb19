"""The functions of symbolic regression, in float32, protected as Koza's and ECJ's are.

A quotient by zero is 1, the logarithm of zero is 0, and logarithms and roots ignore the sign.
`exp` may overflow, which makes a formula's error infinite.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from jaxgp import rng

# The fractional bits of 1 / (2 pi) in 32-bit words, after one word of zeros.
_INVERSE_TWO_PI_WORDS = np.array(
    [0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA], "u4"
)
_TO_RADIANS = np.float32(2 * np.pi / 2**32)
# Pi / 2 as a sum. All terms but the last have so few bits that their products with a number below
# _LARGE_ARGUMENT are exact.
_HALF_PI_PARTS = (
    1.57080078125,
    -4.453584551811218e-06,
    -8.706138032721356e-10,
    6.223371969669989e-14,
)
_LARGE_ARGUMENT = 4096
# The coefficients of the powers 9, 7, 5 and 3 in a polynomial approximation of the sine up to
# pi / 2, with a relative error below 1e-8.
_SINE_COEFFICIENTS = (2.6057805e-06, -0.00019809602, 0.0083330665, -0.1666666)


def _compute_turn_fraction(magnitude: Array) -> tuple[Array, Array]:
    """Return the first 64 fractional bits of `magnitude / (2 pi)` as two words, for floats >= 1.

    This is Payne-Hanek reduction: the exponent selects the only bits of 1 / (2 pi) that matter.
    """
    bits = lax.bitcast_convert_type(magnitude, jnp.uint32)
    mantissa, start = bits & 0x7FFFFF | 0x800000, (bits >> 23) - (150 - 32)
    words = list(_INVERSE_TWO_PI_WORDS[:4])
    for first in range(1, 5):
        window = _INVERSE_TWO_PI_WORDS[first:]
        words = [jnp.where(start >= 32 * first, window[k], x) for k, x in enumerate(words)]
    shift = start & 31
    top, middle, bottom = (a << shift | b >> 1 >> (31 - shift) for a, b in pairwise(words))
    low_bits = (mantissa >> 8) * (bottom >> 16) >> 8
    low = mantissa * middle + low_bits
    high = mantissa * top + jnp.uint32(rng.scale_word(middle, mantissa)) + (low < low_bits)
    return high, low


def _reduce_large_argument(magnitude: Array, quarter_turns: int) -> Array:
    high, low = _compute_turn_fraction(magnitude)
    high += (low >> 31) + (quarter_turns << 30)
    half_turn_remainder = jnp.int32(high << 1) >> 1
    turns = jnp.float32(half_turn_remainder) + jnp.float32(jnp.int32(low)) * 2.0**-32
    angle = turns * jnp.where(jnp.int32(high + (1 << 30)) < 0, -_TO_RADIANS, _TO_RADIANS)
    return jnp.where(magnitude < jnp.inf, angle, jnp.nan)


def _reduce_small_argument(magnitude: Array, quarter_turns: int) -> Array:
    half_turns = jnp.floor(magnitude * (1 / np.pi) + (1 + quarter_turns) / 2)
    for part in _HALF_PI_PARTS:
        magnitude -= (2 * half_turns - quarter_turns) * part
    return jnp.where(jnp.floor(half_turns / 2) * 2 == half_turns, magnitude, -magnitude)


@jax.jit(static_argnums=(0, 1), inline=True)
def _compute_sine(quarter_turns: int, allow_large: bool, a: Array) -> Array:
    """Return `sin(a + quarter_turns * pi / 2)`, reducing the angle to within pi / 2 of zero."""
    magnitude = jnp.abs(a)
    angle = _reduce_small_argument(magnitude, quarter_turns)
    if allow_large:
        is_large = magnitude >= _LARGE_ARGUMENT
        angle = jnp.where(is_large, _reduce_large_argument(magnitude, quarter_turns), angle)
    if not quarter_turns:
        angle = jnp.where(a < 0, -angle, angle)
    square = angle * angle
    series = reduce(lambda total, term: total * square + term, map(jnp.float32, _SINE_COEFFICIENTS))
    return jnp.clip(angle + angle * square * series, -1, 1)


def _create_sinusoid(quarter_turns: int) -> Callable[[Array], Array]:
    """Return a function for `sin(a + quarter_turns * pi / 2)` that is accurate to 3 ULP."""
    for_any_argument = partial(_compute_sine, quarter_turns, True)
    for_small_argument = partial(_compute_sine, quarter_turns, False)
    sinusoid = custom_vmap(lambda a: for_any_argument(a))

    @sinusoid.def_vmap
    def evaluate_batch(axis_size: int, batched: list, a: Array) -> tuple[Array, bool]:
        """Evaluate `a`, skipping large-argument reduction if no element needs it."""
        large_count = (jnp.abs(a) >= _LARGE_ARGUMENT).astype(jnp.int32).sum()
        return lax.cond(large_count > 0, for_any_argument, for_small_argument, a), True

    return sinusoid


@jax.custom_jvp
def sin(a: Array) -> Array:
    """Return the sine of `a`."""
    return _create_sinusoid(0)(a)


@jax.custom_jvp
def cos(a: Array) -> Array:
    """Return the cosine of `a`."""
    return _create_sinusoid(1)(a)


@jax.custom_jvp
def div(a: Array, b: Array) -> Array:
    """Return `a / b`, or 1 where `b` is 0."""
    return jnp.where(b == 0, 1, a / b)


@jax.custom_jvp
def log(a: Array) -> Array:
    """Return the natural logarithm of `abs(a)`, or 0 where `a` is 0."""
    return jnp.where(a == 0, 0, jnp.log(jnp.abs(a)))


def inv(a: Array) -> Array:
    """Return `1 / a`, or 1 where `a` is 0."""
    return div(jnp.ones_like(a), a)


@jax.custom_jvp
def sqrt(a: Array) -> Array:
    """Return the square root of `abs(a)`."""
    return jnp.sqrt(jnp.abs(a))


def _invert_nonzero(a: Array) -> Array:
    return jnp.where(a == 0, 0, 1 / a)


# Protected cases have derivative 0; automatic differentiation would give NaN.
sin.defjvps(lambda tangent, _, a: tangent * cos(a))
cos.defjvps(lambda tangent, _, a: tangent * -sin(a))
div.defjvps(
    lambda tangent, _, a, b: tangent * _invert_nonzero(b),
    lambda tangent, quotient, a, b: tangent * (-quotient * _invert_nonzero(b)),
)
log.defjvps(lambda tangent, _, a: tangent * _invert_nonzero(a))
sqrt.defjvps(lambda tangent, root, a: tangent * (0.5 * jnp.sign(a) * _invert_nonzero(root)))

FUNCTIONS: dict[str, Callable] = {
    "add": jnp.add,
    "sub": jnp.subtract,
    "mul": jnp.multiply,
    "div": div,
    "sin": sin,
    "cos": cos,
    "exp": jnp.exp,
    "log": log,
    "inv": inv,
    "neg": jnp.negative,
    "sqrt": sqrt,
}
