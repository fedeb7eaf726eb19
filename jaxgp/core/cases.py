"""Bit-packed case errors, for problems whose cases are pass or fail."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.base.serialised_names import serialised_names

WORD_BITS = 32
_BIT_INDICES = np.arange(WORD_BITS, dtype=np.uint32)


def pack_bits(bits: Array) -> Array:
    """Pack Booleans along the last axis: element i becomes bit i % 32 of word i // 32."""
    padded = jnp.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % WORD_BITS)])
    by_word = padded.reshape(*bits.shape[:-1], -1, WORD_BITS).astype(jnp.uint32)
    return jnp.sum(by_word << _BIT_INDICES, axis=-1, dtype=jnp.uint32)


def unpack_bits(words: Array) -> Array:
    """Invert `pack_bits`. The result includes the padding bits."""
    return (words[..., None] >> _BIT_INDICES & 1 != 0).reshape(*words.shape[:-1], -1)


def gather_bits(words: ArrayLike, indices: ArrayLike) -> Array:
    """Return the bits at `indices` along the last axis of packed `words`."""
    indices = jnp.asarray(indices).astype(jnp.uint32)
    selected_words = jnp.take(jnp.asarray(words), indices // WORD_BITS, axis=-1, mode="clip")
    return selected_words >> indices % WORD_BITS & 1 != 0


@serialised_names("words", "count")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FailureMask:
    """A packed mask of the `count` cases, set where a program fails. Padding bits are 0."""

    words: Array
    count: int = field(metadata={"static": True})

    @classmethod
    def from_flags(cls, failed: Array) -> "FailureMask":
        return cls(pack_bits(failed), failed.shape[-1])


def unpack_cases(cases: Any) -> Any:
    """Return case errors as a plain array, unpacking a `FailureMask`."""
    if not isinstance(cases, FailureMask):
        return cases
    return unpack_bits(cases.words)[..., : cases.count].astype(jnp.int32)


def select_cases(cases: Any, indices: ArrayLike) -> Any:
    """Return the case errors at `indices`, in the same representation as `cases`."""
    if isinstance(cases, FailureMask):
        return FailureMask.from_flags(gather_bits(cases.words, indices))
    return jnp.take(cases, jnp.asarray(indices), axis=-1, mode="clip")
