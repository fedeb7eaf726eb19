"""A fixed-capacity stack for each lane, for evaluating postfix trees."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxgp.backend.array_ops import (
    allocate_scratch,
    get_row,
    materialise_values,
    set_row,
    write_slice,
)
from jaxgp.backend.layouts import is_thread_layout

MAX_POP_COUNT = 3
# Above this height, lanes in lockstep are slower than sequential lanes.
MAX_SHIFTED_HEIGHT = 48


class ShiftedStack(NamedTuple):
    """A stack for lanes in lockstep. The top is row 0, so a step shifts rows without indexing.

    It is double-buffered: a step overwrites `back_buffer`, which XLA does in place if the loop is
    unrolled by two.
    """

    entries: Array
    back_buffer: Array

    def peek(self, depth: int) -> Array:
        return self.entries[depth]

    def pop_and_push(self, pop_masks: Mapping[int, Array], value: Array) -> "ShiftedStack":
        """Pop the largest count n for which `pop_masks[n]` is true, and then push `value`."""
        kept_count = len(self.entries) - MAX_POP_COUNT - 1
        remaining = self.entries[:kept_count]
        for count, mask in sorted(pop_masks.items()):
            remaining = jnp.where(mask, self.entries[count : count + kept_count], remaining)
        return ShiftedStack(
            materialise_values(write_slice(set_row(self.back_buffer, 0, value), 1, remaining)),
            self.entries,
        )


class IndexedStack(NamedTuple):
    """A stack with the interface of `ShiftedStack`, for the single lane of a GPU thread."""

    entries: Array
    height: Array
    top: Array

    def peek(self, depth: int) -> Array:
        return get_row(self.entries, self.height[0] - depth) if depth else self.top

    def pop_and_push(self, pop_masks: Mapping[int, Array], value: Array) -> "IndexedStack":
        height = self.height + 1
        for count, mask in sorted(pop_masks.items()):
            height = jnp.where(mask, self.height + 1 - count, height)
        return IndexedStack(set_row(self.entries, height[0], value), height, value)


Stack = ShiftedStack | IndexedStack


def create_stack(height: int, template: Array) -> Stack:
    """Create an empty stack for per-lane values like `template`.

    If more than `height` entries are pushed, only the top entry remains correct.
    """
    if is_thread_layout():
        entries = allocate_scratch((height + 1, len(template)), template.dtype)
        return IndexedStack(entries, jnp.zeros(len(template), jnp.uint32), template)
    # XLA copies a constant byte by byte, but vectorises a fill with a variable.
    return ShiftedStack(
        *(jnp.full((height + MAX_POP_COUNT, len(template)), x) for x in (template[0], ~template[0]))
    )
