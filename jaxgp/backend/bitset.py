"""A bitset of small integers for each lane."""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxgp.backend.array_ops import get_row, set_per_lane
from jaxgp.backend.layouts import is_thread_layout

_WORD_BITS = 32


class BitSets(NamedTuple):
    """The sets' `words`: a tuple for lanes in lockstep, or an array that a GPU thread indexes."""

    words: Any

    @classmethod
    def create_zero_sets(cls, max_value: int, lane_count: int) -> "BitSets":
        """Create sets that contain only 0, with capacity for values up to `max_value`."""
        words = tuple(
            jnp.full(lane_count, k == 0, jnp.uint32) for k in range(max_value // _WORD_BITS + 1)
        )
        return cls(jnp.stack(words) if is_thread_layout() else words)

    def _get_bit_masks(self, values: Array) -> list[tuple[Array, Array]]:
        """Return each word that may hold `values`, with the bit mask of the values in that word."""
        one = jnp.uint32(1)
        if is_thread_layout():
            return [(get_row(self.words, (values >> 5)[0]), one << (values & _WORD_BITS - 1))]
        # A shift by 32 or more yields 0, so each word gets only the bits in its range.
        return [(word, one << (values - _WORD_BITS * k)) for k, word in enumerate(self.words)]

    def get_missing_bits(self, values: Array) -> Array:
        """Return a uint32 for each lane, which is 0 if its set contains `values[lane]`."""
        return reduce(or_, [bit_mask & ~word for word, bit_mask in self._get_bit_masks(values)])

    def add_values(self, values: Array, is_enabled: Array) -> "BitSets":
        """Return the sets with `values[lane]` added in each lane where `is_enabled` is true."""
        words = tuple(
            word | jnp.where(is_enabled, bit_mask, 0)
            for word, bit_mask in self._get_bit_masks(values)
        )
        return BitSets(
            set_per_lane(self.words, values >> 5, *words) if is_thread_layout() else words
        )
