"""Random tree generation: uniform over one size, or Koza's ramped half-and-half."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import (
    GPU_UNROLL,
    gather_rows,
    materialise_values,
    round_up_to_power_of_two,
    run_while_loop,
    set_row,
)
from jaxgp.backend.batching import map_lanes
from jaxgp.backend.dispatch import define_batch_function
from jaxgp.backend.layouts import is_thread_layout
from jaxgp.base.errors import require
from jaxgp.trees.columns import (
    Block,
    Columns,
    LevelTracker,
    PerLane,
    get_deepest_level,
    run_unrolled_loop,
)
from jaxgp.trees.language import PAD, Language
from jaxgp.trees.postfix import Trees, pad_trees

MAX_UNIFORM_SIZE = 1000


class UniformSampler(NamedTuple):
    """Draws trees left to right, weighting each symbol by the number of trees that complete it.

    A tree's size is its number of functions, or of all nodes if `count_leaves` is true. Completions
    are counted exactly; only the probability of each choice is rounded, to 31 bits.
    """

    language: Language
    max_size: int
    count_leaves: bool = False

    @property
    def width(self) -> int:
        """The maximum number of nodes in a tree."""
        return self.max_size if self.count_leaves else self.max_size * self.language.max_arity + 1

    def count_trees(self, size: int) -> int:
        return count_completions(self)[size][0]

    def stream_symbols[Carry](
        self,
        keys: rng.Key,
        sizes: PerLane | int,
        consume: Callable[[Array, PerLane, Carry], Carry],
        carry: Carry,
    ) -> Carry:
        """Draw a tree in each lane, and fold `consume(index, symbols, carry)` over its symbols.

        `consume` receives `PAD` after a tree's last symbol. The sampler's state encodes the
        remaining size and the stack height as one index.
        """
        language, stride = self.language, self.width + 2
        # With one arity, every tree of the largest size fills the width, and none ends early.
        is_full = (
            is_thread_layout()
            and isinstance(sizes, int)
            and sizes == self.max_size
            and not self.count_leaves
        )
        is_full &= len(language.function_arities) == 1

        def draw_symbol(index: Array, loop_state: tuple[Carry, PerLane]) -> tuple[Carry, PerLane]:
            carry, state = loop_state
            draw, arity = jnp.int32(rng.bits(keys, 2 * index) >> 1), jnp.zeros_like(state)
            for higher_arity, thresholds in _tabulate_thresholds(self).items():
                # With the mask, LLVM need not clamp the index.
                arity = jnp.where(
                    draw > gather_rows(thresholds, state & len(thresholds) - 1), arity, higher_arity
                )
            arity, word = materialise_values((arity, rng.bits(keys, 2 * index + 1)))
            first, count = language.get_symbol_range(arity)
            symbol = first + rng.scale_word(word, count.astype(jnp.uint8))
            next_state = state + 1 - arity - stride * ((arity > 0) | self.count_leaves)
            finished = False if is_full else state == 1
            carry = consume(index, jnp.where(finished, PAD, symbol), carry)
            return carry, jnp.where(finished, state, next_state)

        return run_unrolled_loop(
            self.width, draw_symbol, (carry, jnp.full(keys.low.shape, sizes * stride, jnp.int32))
        )[0]

    def draw_columns(self, keys: rng.Key, sizes: PerLane) -> Columns:
        empty = jnp.zeros((self.width + GPU_UNROLL, len(sizes)), jnp.uint8)
        symbols = self.stream_symbols(
            keys, sizes, lambda index, row, rows: set_row(rows, index, row), empty
        )
        return Columns(symbols, self.width)


@lru_cache(maxsize=8)
def count_completions(sampler: UniformSampler) -> list[list[int]]:
    """Count the completions of a partial tree, indexed by `[remaining size][stack height]`."""
    language, height_count = sampler.language, sampler.width + 2
    require(
        0 <= sampler.max_size <= MAX_UNIFORM_SIZE,
        f"uniform trees have a size from 0 to {MAX_UNIFORM_SIZE}, not {sampler.max_size}",
    )
    functions = [(arity, language.count(arity)) for arity in language.function_arities]
    leaf_count = language.count(0)
    completions: list[list[int]] = []
    for remaining in range(sampler.max_size + 1):
        current = [0] * (height_count + 1)
        previous = completions[-1] if remaining else current.copy()
        after_leaf = previous if sampler.count_leaves else current
        for height in range(
            min(height_count - 1, remaining * (language.max_arity - 1) + 1), -1, -1
        ):
            current[height] = ((remaining, height) == (0, 1)) + leaf_count * after_leaf[height + 1]
            current[height] += sum(
                n * previous[height - k + 1] for k, n in functions if k <= height
            )
        completions.append(current)
    return completions


@lru_cache(maxsize=8)
def _tabulate_thresholds(sampler: UniformSampler) -> dict[int, np.ndarray]:
    """Tabulate by arity and state the largest 31-bit draw that selects at least that arity."""
    completions, arities = count_completions(sampler), sampler.language.function_arities
    counts = {arity: sampler.language.count(arity) for arity in arities}
    stride = sampler.width + 2
    state_count = round_up_to_power_of_two((sampler.max_size + 1) * stride)
    thresholds = {arity: np.full(state_count, -1, np.int32) for arity in arities}
    for remaining in range(1, sampler.max_size + 1):
        for height, total in enumerate(completions[remaining]):
            cumulative = 0
            for arity in reversed(arities):
                if total and arity <= height:
                    cumulative += counts[arity] * completions[remaining - 1][height - arity + 1]
                    thresholds[arity][remaining * stride + height] = (cumulative << 31) // total - 1
    return thresholds


def _get_example_size(call: Any, _: Array) -> Array:
    """Return the largest size up to `call.sampler.max_size` with a nonzero tree count."""
    sizes = range(call.sampler.max_size + 1)
    return jnp.int32(max(size for size in sizes if call.sampler.count_trees(size)))


@partial(jax.jit, static_argnames=("sampler", "width"))
@define_batch_function(keys=rng.make_example_key, sizes=_get_example_size)
def draw_uniform(sampler: UniformSampler, keys: rng.Key, sizes: ArrayLike, width: int) -> Trees:
    """Draw a uniform tree for each key. `sizes` may be traced, up to `sampler.max_size`."""
    require(sampler.width <= width, f"trees of up to {sampler.width} nodes exceed {width} nodes")

    def draw_block(_: None, lanes: tuple[rng.Key, PerLane]) -> Block:
        return sampler.draw_columns(*lanes).symbols[: sampler.width].T

    keys = rng.as_key(keys)
    shape = jnp.shape(keys.low)
    lanes = (keys, jnp.broadcast_to(jnp.int32(sizes), shape))
    return pad_trees(map_lanes("draw", draw_block, (), lanes, shape), width)


def draw(language: Language, keys: rng.Key, gates: int, width: int | None = None) -> Trees:
    """Draw a tree for each key, uniformly from all trees with `gates` functions.

    Args:
        language: The symbols of the trees.
        keys: Keys of any shape.
        gates: The number of functions in each tree, from 0 to 1,000.
        width: The padded length. The default is the largest possible number of nodes.

    Returns:
        A uint8 array with the shape of `keys` and a last axis of length `width`.

    Raises:
        InputError: If `gates` is out of range, or a tree could have more than `width` nodes.
    """
    sampler = UniformSampler(language, gates)
    return draw_uniform(sampler, keys, gates, width or sampler.width)


def get_max_tree_size(language: Language, depth: int) -> int:
    """Return the maximum number of nodes in a tree of the given `depth`."""
    return sum(language.max_arity**level for level in range(depth + 1))


@partial(jax.jit, static_argnames=("language", "depths", "width"))
@define_batch_function(keys=rng.make_example_key)
def draw_ramped(language: Language, keys: rng.Key, depths: tuple[int, int], width: int) -> Trees:
    """Draw a tree for each key by ramped half-and-half.

    Each tree uses "full" or "grow" with equal probability. The root is a function, and "grow" draws
    the other nodes uniformly from all symbols. A node is a leaf at the depth limit, and wherever a
    function might not fit in `width`.

    Args:
        language: The symbols of the trees.
        keys: Keys of any shape.
        depths: The inclusive range from which each tree's depth limit is drawn uniformly.
        width: The padded length.

    Returns:
        A uint8 array with the shape of `keys` and a last axis of length `width`.
    """
    max_size = min(width, get_max_tree_size(language, depths[1]))
    symbol_count, first_function = len(language.names), language.get_first_symbol(1)

    def draw_block(_: Any, keys: rng.Key) -> Block:
        depth_limit = depths[0] + rng.below(keys, depths[1] - depths[0] + 1, 0)
        is_full = rng.chance(keys, 0.5, 1)

        def draw_symbol(carry: tuple) -> tuple:
            index, columns, levels, size, pending_count = carry
            level = get_deepest_level(levels.current)
            is_leaf = (level >= depth_limit) | (
                size + pending_count + language.max_arity > max_size
            )
            first = jnp.where(~is_leaf & (is_full | (level == 0)), first_function, 1)
            choice_count = jnp.where(is_leaf, first_function, symbol_count) - first
            symbols = jnp.where(
                pending_count > 0, first + rng.below(keys, choice_count, index + 2), PAD
            )
            return (
                index + 1,
                set_row(columns, index, symbols),
                levels.visit_node(language, symbols),
                size + (pending_count > 0),
                pending_count + language.arity(symbols) - 1,
            )

        lane_count, zero = len(is_full), jnp.zeros_like(depth_limit)
        initial = (
            0,
            jnp.zeros((max_size + 1, lane_count), jnp.uint8),
            LevelTracker.create_at_root(lane_count),
            zero,
            zero + 1,
        )
        _, columns, _, size, _ = run_while_loop(lambda carry: carry[-1] > 0, draw_symbol, initial)
        # Nodes were drawn root first and last argument first, so the reverse order is postfix.
        source = size[:, None] - 1 - jnp.arange(max_size, dtype=jnp.int32)
        index = (
            jnp.maximum(source, 0) * lane_count + jnp.arange(lane_count, dtype=jnp.int32)[:, None]
        )
        return jnp.where(source >= 0, gather_rows(columns.reshape(-1), index), PAD)

    keys = rng.as_key(keys)
    return pad_trees(map_lanes("draw", draw_block, (), keys, jnp.shape(keys.low)), width)
