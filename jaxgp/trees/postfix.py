"""Batch functions on trees stored as padded postfix arrays.

A tree is a row of uint8 symbols, with arguments before their function, followed by zeros. Each
function accepts any leading axes and works inside `jax.jit` and `jax.vmap`. Given a `Tree`, it uses
only the symbols.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int32, UInt8

from jaxgp.backend.array_ops import fuse_cpu_kernel, gather_per_lane, run_while_loop
from jaxgp.backend.batching import map_lanes, merge_lanes
from jaxgp.backend.dispatch import define_batch_function
from jaxgp.trees.columns import (
    MAX_TRACKED_LEVEL,
    Block,
    Columns,
    PerLane,
    compute_depths,
    compute_node_values,
    count_nodes,
    map_columns,
    pad_block,
)
from jaxgp.trees.language import PAD, Language, get_symbols

Trees = UInt8[Array, "*batch width"]
PerTree = Int32[Array, "*batch"]


def _build_example_chain(call: Any, seed: Array) -> Trees:
    """Build a left-deep tree of `seed`-dependent depth, as an example for the first-use check."""
    arity, indices = call.language.max_arity, jnp.arange(get_symbols(call.trees).shape[-1])
    depth = seed % (min((len(indices) - 1) // arity, MAX_TRACKED_LEVEL) + 1)
    symbols = jnp.where(
        (indices > 0) & (indices % arity == 0), call.language.get_first_symbol(arity), 1
    )
    return jnp.where(indices <= arity * jnp.int32(depth), symbols, PAD).astype(jnp.uint8)


@jax.jit
def size(trees: Trees) -> PerTree:
    """Count the nodes of each tree.

    Args:
        trees: Padded postfix trees, with any leading axes.

    Returns:
        An int32 array with the leading axes of `trees`.
    """
    trees = get_symbols(trees)
    return merge_lanes(
        "size", fuse_cpu_kernel(lambda _, block: count_nodes(block)), (), trees, trees.shape[:-1]
    )


@partial(jax.jit, static_argnames=("language", "max_depth"))
@define_batch_function(trees=_build_example_chain)
def depth(language: Language, trees: Trees, max_depth: int | None = None) -> PerTree:
    """Compute the number of functions on each tree's longest path. A single leaf has depth 0.

    Args:
        language: The symbols of the trees.
        trees: Padded postfix trees, with any leading axes.
        max_depth: An upper bound on the depths, which may enable a faster algorithm.

    Returns:
        An int32 array with the leading axes of `trees`.
    """
    if max_depth is not None and max_depth <= MAX_TRACKED_LEVEL:
        return map_columns("depth", lambda x, _: compute_depths(language, x), get_symbols(trees))

    def compute_node_depth(symbols: PerLane, stack: list[Array]) -> Array:
        arity = language.arity(symbols)
        return reduce(
            jnp.maximum,
            [(arity > k) * (argument_depth + 1) for k, argument_depth in enumerate(stack)],
        )

    def compute_block_depths(columns: Columns, sizes: PerLane) -> PerLane:
        return gather_per_lane(
            compute_node_values(language, columns, compute_node_depth), sizes - 1, axis=0
        )

    return map_columns("depth", compute_block_depths, get_symbols(trees))


@partial(jax.jit, static_argnums=0)
@define_batch_function(trees=_build_example_chain, roots=lambda _, seed: jnp.int32(seed % 8))
def span(language: Language, trees: Trees, roots: ArrayLike) -> tuple[PerTree, PerTree]:
    """Find the index range of a subtree in each tree.

    Args:
        language: The symbols of the trees.
        trees: Padded postfix trees, with any leading axes.
        roots: The index of each subtree's root.

    Returns:
        The start index of each subtree, and its exclusive end, which is `roots + 1`.
    """

    def find_starts(_: None, lanes: tuple[Block, PerLane]) -> PerLane:
        block, ends = lanes

        def is_incomplete(carry: tuple[PerLane, PerLane]) -> Array:
            return (carry[0] > 0) & (carry[1] > 0)

        def extend_span(carry: tuple[PerLane, PerLane]) -> tuple[PerLane, PerLane]:
            start, pending_count = carry
            arity = language.arity(gather_per_lane(block, jnp.maximum(start - 1, 0)))
            return start - is_incomplete(carry), pending_count + is_incomplete(carry) * (arity - 1)

        return run_while_loop(is_incomplete, extend_span, (ends, jnp.ones_like(ends)), stride=4)[0]

    trees = get_symbols(trees)
    ends = jnp.broadcast_to(jnp.asarray(roots, jnp.int32) + 1, trees.shape[:-1])
    return map_lanes("span", find_starts, (), (trees, ends), ends.shape), ends


def pad_trees(trees: Trees, width: int) -> Trees:
    """Pad the last axis of `trees` to `width`."""
    if trees.shape[-1] == width:
        return trees
    return merge_lanes(
        "widen",
        fuse_cpu_kernel(lambda _, block: pad_block(block, width)),
        (),
        trees,
        trees.shape[:-1],
    )


@partial(jax.jit, static_argnums=0)
def is_valid(language: Language, trees: Trees) -> Bool[Array, "*batch"]:
    """Test whether each row is exactly one tree of known symbols, followed only by padding.

    Args:
        language: The symbols of the trees.
        trees: Rows of symbols, with any leading axes.

    Returns:
        A Boolean array with the leading axes of `trees`.
    """
    trees = get_symbols(trees)
    heights = jnp.cumsum(1 - language.arity(trees), axis=-1)
    padding = trees == PAD
    return (
        jnp.all((heights >= 1) & (trees.astype(jnp.int32) < len(language.names)), axis=-1)
        & jnp.all(padding[..., :-1] <= padding[..., 1:], axis=-1)
        & (heights[..., -1] == 1)
    )
