"""Counter-based random number generation with 32-bit integer operations only.

A key identifies a stream, and word i of that stream is a hash of the key and i. Nothing here
depends on a JAX setting or on the device, so a seed produces the same bits everywhere. Every
function broadcasts over keys and indices.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.backend.array_ops import fuse_cpu_kernel
from jaxgp.backend.batching import merge_lanes
from jaxgp.backend.dispatch import define_batch_function
from jaxgp.backend.layouts import is_thread_layout
from jaxgp.base.errors import require, require_range
from jaxgp.base.serialised_names import serialised_names

__all__ = ["Key", "below", "bits", "chance", "fold", "key", "split", "uniform"]

_GOLDEN_RATIO = np.uint32(0x9E3779B9)
_ROUND_TWEAK = np.uint32(0x243F6A89)
_ROUND_COUNT = 4
_LOW_HALF_MASK = np.uint32(0xFFFF)
# A float32 has a 24-bit significand, so scaling a probability by 2**24 is exact.
_FLOAT_BITS = 24


@serialised_names("low", "high")
class Key(NamedTuple):
    """The 64-bit identifier of a stream. Use each key for one purpose; `fold` derives others.

    Attributes:
        low: The low 32 bits, as a uint32 array.
        high: The high 32 bits, as a uint32 array of the same shape.
    """

    low: Array
    high: Array


def key(seed: int) -> Key:
    """Create a key from a seed.

    Args:
        seed: An integer from 0 to 2**64 - 1.

    Returns:
        The key with the bits of `seed`.

    Raises:
        InputError: If `seed` is not an integer in that range.
    """
    require_range("the seed", seed, 0, 2**64 - 1)
    seed = int(seed)
    return Key(np.uint32(seed & 0xFFFFFFFF), np.uint32(seed >> 32))  # type: ignore[arg-type]


def as_key(key: Any) -> Key:
    """Convert a key of `jax.random`, or an array of such keys, to a `Key`.

    Args:
        key: A `Key`, which is returned unchanged, or a typed or raw key of `jax.random`.

    Returns:
        The key with the same bits: `jax.random.key(seed)` becomes `key(seed)`.

    Raises:
        InputError: If `key` is not a key.
    """
    if isinstance(key, Key):
        return key
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    require(
        getattr(key, "dtype", None) == np.uint32 and key.shape[-1:] in ((2,), (4,)),
        "key must be created with jaxgp.rng.key(seed) or jax.random.key(seed)",
    )
    low, high = key[..., 1], key[..., 0]
    # Some of JAX's generators have keys of four words, which a second stream mixes in.
    if key.shape[-1] == 4:
        extra = Key(key[..., 3], key[..., 2])
        return Key(low ^ bits(extra, 0), high ^ bits(extra, 1))
    return Key(low, high)


def make_example_key(_: Any, seed: Array) -> Key:
    """Return `Key(seed, ~seed)`, an example for the first-use check of a batch function."""
    return Key(seed, ~seed)


def _cast_to_uint32(value: ArrayLike) -> Array:
    return jnp.asarray(value).astype(jnp.uint32)


@jax.jit(inline=True)
def bits(key: Key, index: ArrayLike = 0) -> Array:
    """Return one random word of a stream.

    The shifts and multipliers are those of Chris Wellons's triple32 hash.

    Args:
        key: The stream.
        index: The index of the word in the stream.

    Returns:
        A uniform uint32 array with the broadcast shape of `key` and `index`.

    Raises:
        InputError: If `key` is not a key.
    """
    key = as_key(key)
    word = key.low + _cast_to_uint32(index) * _GOLDEN_RATIO
    word = (word ^ word >> 17) * np.uint32(0xED5AD4BB) + key.high
    word = (word ^ word >> 11) * np.uint32(0xAC4C1B51)
    word = (word ^ word >> 15) * np.uint32(0x31848BAB)
    return word ^ word >> 14


@jax.jit
@define_batch_function(
    key=make_example_key, index=lambda _, seed: seed, upper_index=lambda _, seed: seed
)
def fold(key: Key, index: ArrayLike, upper_index: ArrayLike = 0) -> Key:
    """Derive a new key from a key and a 64-bit index.

    The derivation is a Feistel network, so distinct indices produce distinct keys.

    Args:
        key: The parent key.
        index: The low 32 bits of the index.
        upper_index: The high 32 bits of the index.

    Returns:
        Keys with the broadcast shape of the arguments.

    Raises:
        InputError: If `key` is not a key.
    """

    def fold_block(_: None, words: list[Array]) -> Key:
        low, high, left, right = words

        def apply_round(round_index: Array, halves: tuple[Array, Array]) -> tuple[Array, Array]:
            round_key = Key(high ^ (_cast_to_uint32(round_index) + 1) * _ROUND_TWEAK, low)
            return halves[1] ^ bits(round_key, halves[0]), halves[0]

        # A loop, which XLA cannot fuse: LLVM takes exponential time over a chain of hashes.
        return Key(*jax.lax.fori_loop(0, _ROUND_COUNT, apply_round, (left, right)))

    words = jnp.broadcast_arrays(*map(_cast_to_uint32, (*as_key(key), index, upper_index)))
    return merge_lanes("fold", fuse_cpu_kernel(fold_block), (), words, words[0].shape)


def split(key: Key, count: int) -> Key:
    """Derive several keys from each key.

    Args:
        key: The parent key, or an array of keys.
        count: The number of keys to derive from each.

    Returns:
        The keys `fold(key, 0)` to `fold(key, count - 1)`, along a new last axis.

    Raises:
        InputError: If `key` is not a key.
    """
    column = Key(*(jnp.asarray(word)[..., None] for word in as_key(key)))
    return fold(column, jnp.arange(count, dtype=jnp.uint32))


def _fits_16_bits(bound: ArrayLike) -> bool:
    """Return whether `bound` is known to fit in 16 bits, which halves the cost of scaling."""
    return bound <= 0xFFFF if isinstance(bound, int) else jnp.asarray(bound).itemsize <= 2


def scale_word(word: Array, bound: ArrayLike) -> Array:
    """Map a random `word` to `[0, bound)` by taking the high half of their 64-bit product."""
    if is_thread_layout():
        return jax.lax.mulhi(*jnp.broadcast_arrays(word, _cast_to_uint32(bound))).astype(jnp.int32)
    upper, lower = word >> 16, word & _LOW_HALF_MASK
    low_bound = _cast_to_uint32(bound) & _LOW_HALF_MASK
    middle = upper * low_bound + (lower * low_bound >> 16)
    if _fits_16_bits(bound):
        return (middle >> 16).astype(jnp.int32)
    high_bound = _cast_to_uint32(bound) >> 16
    carry = (lower * high_bound + (middle & _LOW_HALF_MASK)) >> 16
    return (upper * high_bound + (middle >> 16) + carry).astype(jnp.int32)


def below(key: Key, bound: ArrayLike, index: ArrayLike = 0) -> Array:
    """Draw a uniform integer from 0 to `bound` - 1.

    Args:
        key: The stream.
        bound: The exclusive upper bound.
        index: The index of the word of the stream to use.

    Returns:
        An int32 array with the broadcast shape of the arguments.

    Raises:
        InputError: If `key` is not a key.
    """
    return scale_word(bits(key, index), bound)


def chance(key: Key, probability: ArrayLike, index: ArrayLike = 0) -> Array:
    """Draw a Boolean from a Bernoulli distribution.

    Args:
        key: The stream.
        probability: The probability of True, with a resolution of 2**-24.
        index: The index of the word of the stream to use.

    Returns:
        A Boolean array with the broadcast shape of the arguments.

    Raises:
        InputError: If `key` is not a key.
    """
    threshold = _cast_to_uint32(jnp.asarray(probability, jnp.float32) * 2**_FLOAT_BITS)
    return bits(key, index) >> (32 - _FLOAT_BITS) < threshold


def uniform(key: Key, low: ArrayLike = 0.0, high: ArrayLike = 1.0, index: ArrayLike = 0) -> Array:
    """Draw a uniform float between `low` and `high`.

    Args:
        key: The stream.
        low: The lower bound.
        high: The upper bound. With the default bounds, the result is always less than 1.
        index: The index of the word of the stream to use.

    Returns:
        A float32 array with the broadcast shape of the arguments.

    Raises:
        InputError: If `key` is not a key.
    """
    fraction = (bits(key, index) >> (32 - _FLOAT_BITS)).astype(jnp.float32) * 2.0**-_FLOAT_BITS
    return jnp.float32(low) + fraction * (jnp.float32(high) - jnp.float32(low))
