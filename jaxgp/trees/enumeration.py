"""Enumerates the trees of one size by rank: the lexicographic index of their postfix symbols."""

from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.backend.array_ops import (
    GPU_UNROLL,
    gather_rows,
    materialise_values,
    round_up_to_power_of_two,
    set_row,
)
from jaxgp.backend.batching import map_lanes
from jaxgp.trees.columns import Block, run_unrolled_loop
from jaxgp.trees.generation import UniformSampler, count_completions
from jaxgp.trees.language import PAD
from jaxgp.trees.postfix import Trees

_UNREACHABLE = 2**64 - 1


@lru_cache(maxsize=8)
def _tabulate_rank_offsets(sampler: UniformSampler) -> np.ndarray:
    """Tabulate the rank offset of each next symbol, by remaining size and stack height."""
    # An offset counts the completions that continue with a lower symbol. Symbols that lead to no
    # tree are unreachable, and the symbol axis is padded to a power of two for binary search.
    completions = count_completions(sampler)
    arities = sampler.language.arities
    shape = sampler.max_size + 1, sampler.width + 2, round_up_to_power_of_two(len(arities))
    table = np.full(shape, _UNREACHABLE, np.uint64)
    for remaining, height in zip(*np.nonzero(np.array(completions, object)), strict=True):
        successors = ((remaining - (k > 0 or sampler.count_leaves), k) for k in arities[1:])
        counts = [
            completions[next_remaining][height + 1 - k]
            if next_remaining >= 0 and k <= height
            else 0
            for next_remaining, k in successors
        ]
        offsets = [
            x if x < min(sum(counts), _UNREACHABLE) else _UNREACHABLE
            for x in accumulate([0, *counts])
        ]
        table[remaining, height, 1 : len(arities)] = offsets[:-1]
    return table


@partial(jax.jit, static_argnums=0)
def unrank_trees(sampler: UniformSampler, ranks: tuple[Array, Array], sizes: ArrayLike) -> Trees:
    """Return the trees with the given `sizes` and `ranks`, a pair of low and high words.

    Ranks start at 0. A rank that is out of range selects the last tree.
    """
    table = _tabulate_rank_offsets(sampler)
    language = sampler.language
    _, stride, symbol_count = table.shape
    low_offsets, high_offsets = (np.uint32(table.ravel() >> np.uint64(shift)) for shift in (0, 32))

    def append_symbol(index: Array, carry: tuple) -> tuple:
        columns, state, low, high = carry
        entry = state * symbol_count
        for power in reversed(range(symbol_count.bit_length() - 1)):
            probe = entry + (1 << power)
            probe_high, probe_low = (
                gather_rows(high_offsets, probe),
                gather_rows(low_offsets, probe),
            )
            entry = materialise_values(
                jnp.where(
                    jnp.where(probe_high == high, probe_low <= low, probe_high < high), probe, entry
                )
            )
        symbol, offset_low = entry & symbol_count - 1, gather_rows(low_offsets, entry)
        arity = language.arity(symbol)
        counts_towards_size = (symbol != PAD) & ((arity > 0) | sampler.count_leaves)
        remainder: Any = (
            low - offset_low,
            high - gather_rows(high_offsets, entry) - (low < offset_low),
        )
        remainder = tuple(jnp.where(symbol == PAD, 0, x) for x in remainder)
        return (
            set_row(columns, index, symbol),
            state + 1 - arity - stride * counts_towards_size,
            *remainder,
        )

    def unrank_block(_: None, lanes: tuple) -> Block:
        low, high, sizes = lanes
        empty = jnp.zeros((sampler.width + GPU_UNROLL, len(sizes)), jnp.uint8)
        columns = run_unrolled_loop(
            sampler.width, append_symbol, (empty, sizes * stride, low, high)
        )[0]
        return columns[: sampler.width].T

    shape = jnp.shape(ranks[0])
    return map_lanes(
        "unrank", unrank_block, (), (*ranks, jnp.broadcast_to(jnp.int32(sizes), shape)), shape
    )
