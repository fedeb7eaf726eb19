"""Tracks the active nodes of a Cartesian genome, and the subset that a mutation affects.

Each loop processes one genome. A value read from an array that the same iteration writes goes
through `materialise_values` first, because XLA would otherwise copy the array.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.backend.array_ops import (
    allocate_scratch,
    gather_rows,
    get_row,
    get_unroll_factor,
    materialise_values,
    read_slice,
    set_row,
    write_slice,
)
from jaxgp.backend.branching import map_programs
from jaxgp.backend.layouts import is_thread_layout
from jaxgp.core.problem import Problem
from jaxgp.core.score import Count, Score

if TYPE_CHECKING:
    from jaxgp.methods.cgp.genome import CartesianSpace, Genes, Graph

# The rank of a node that no output depends on.
INACTIVE = 0xFFFF
# An XLA loop iteration has the overhead of one node, so each handles `_UNROLL_FACTOR` nodes.
_UNROLL_FACTOR, _COPY_BLOCK_SIZE = 8, 128
_OUTPUT_MASK_BITS = 16


def get_capacity(space: CartesianSpace) -> int:
    """Return the length of arrays indexed by signal or by rank: a power of two, with padding."""
    return 1 << (space.signal_count + _UNROLL_FACTOR + _COPY_BLOCK_SIZE).bit_length()


def get_entry(array: Array, index: Count) -> Array:
    """Read `array[index % len(array)]` for a power-of-two length, avoiding XLA's slower clamp."""
    return get_row(array, index & len(array) - 1)


def set_entry(array: Array, index: Count, value: ArrayLike) -> Array:
    """Write `value` to `array[index % len(array)]` for a power-of-two length."""
    return set_row(array, index & len(array) - 1, value)


class EvaluationOrder(NamedTuple):
    """The nodes `nodes[start:end]` in topological order, with padding on both sides.

    Only `nodes[changed_start:changed_end]` can have other values than in the parent.
    """

    nodes: Array
    start: Count | int
    changed_start: Count
    changed_end: Count | int
    end: Count | int

    def fold_nodes[Carry](
        self, visit: Callable[[Count, Carry], Carry], carry: Carry, changed_only: bool
    ) -> Carry:
        """Fold `visit(node, carry)` over the nodes, and up to `_UNROLL_FACTOR - 1` past the end."""
        block_size = get_unroll_factor(_UNROLL_FACTOR)
        start = self.changed_start if changed_only else self.start
        end = self.changed_end if changed_only else self.end

        def visit_block(state: tuple[Count, Carry]) -> tuple[Count, Carry]:
            offset, carry = state
            for node in materialise_values(read_slice(self.nodes, offset, block_size)):
                carry = visit(node.astype(jnp.int32), carry)
            return offset + block_size, carry

        return lax.while_loop(lambda x: x[0] < end, visit_block, (jnp.int32(start), carry))[1]


class ActiveNodeIndex(NamedTuple):
    """The parent's active nodes, and the buffers for finding those of a child.

        nodes:  | ... | active nodes, in topological order | padding |
        rank:          start_rank                           end rank

    Attributes:
        nodes: The nodes by rank. Padding is the dummy signal `signal_count`.
        ranks: By signal, its rank, or INACTIVE, or 0 for a leaf. Output k has the end rank + k.
        output_masks: By signal, a mask with bit k % 16 set if output k depends on the signal.
        start_rank: The rank of the first active node.
        child_nodes: The buffer for a child's evaluation order.
        stack: The buffer for the depth-first search of a child.
        visit_stamps: By signal, the stamp of the last search that visited it.
        stamp: The stamp of the latest search.
    """

    nodes: Array
    ranks: Array
    output_masks: Array
    start_rank: Count
    child_nodes: Array
    stack: Array
    visit_stamps: Array
    stamp: Array

    @classmethod
    def from_genes(cls, space: CartesianSpace, genes: Genes) -> ActiveNodeIndex:
        """Build the index of `genes`, as a child that changes all outputs of an empty parent."""
        capacity = get_capacity(space)
        end_rank = jnp.int32(_get_end_rank(space))
        nodes = jnp.full(capacity, space.signal_count, jnp.uint16)
        child_nodes = jnp.full(2 * capacity, space.signal_count, jnp.uint16)
        ranks = jnp.where(jnp.arange(capacity) < space.leaf_count, 0, INACTIVE).astype(jnp.uint16)
        zeros = jnp.zeros(capacity, jnp.uint16)
        stack = allocate_scratch((capacity,), jnp.uint16)
        empty = cls(nodes, ranks, zeros, end_rank, child_nodes, stack, zeros, jnp.uint16(0))
        last_rank = end_rank + space.output_count - 1
        index, order = empty.compute_child_order(space, genes, end_rank, last_rank)
        return index.update_active_nodes(space, genes, order, last_rank)

    def get_parent_order(self, space: CartesianSpace) -> EvaluationOrder:
        """Return the parent's evaluation order, with all of its nodes marked as changed."""
        end_rank = _get_end_rank(space)
        return EvaluationOrder(self.nodes, self.start_rank, self.start_rank, end_rank, end_rank)

    def get_gene_rank(self, space: CartesianSpace, genes: Genes, gene_index: Count) -> Count:
        """Return the rank of the node or output that has this gene of the parent, or INACTIVE."""
        signal, slot = space.locate_gene(gene_index)
        rank = jnp.where(space.is_slot_used(genes, signal, slot), self._get_rank(signal), INACTIVE)
        output = gene_index - space.output_offset
        return jnp.where(output < 0, rank, _get_end_rank(space) + output)

    def _get_rank(self, signal: Count) -> Count:
        return get_entry(self.ranks, signal).astype(jnp.int32)

    def is_stale(
        self, space: CartesianSpace, parent: Genes, child: Genes, min_rank: Count, max_rank: Count
    ) -> Array:
        """Return False if `child` changes only one active node's function, not its arguments."""
        node = jnp.int32(get_entry(self.nodes, min_rank))
        arguments = (jnp.stack(space.get_arguments(genes, node)) for genes in (parent, child))
        is_not_single_node = (min_rank != max_rank) | (max_rank >= _get_end_rank(space))
        return is_not_single_node | jnp.not_equal(*arguments).any()

    def compute_child_order(
        self, space: CartesianSpace, genes: Genes, min_rank: Count, max_rank: Count
    ) -> tuple[ActiveNodeIndex, EvaluationOrder]:
        """Order the nodes of a child whose changed active genes rank from `min_rank` to `max_rank`.

        The parent's order is kept outside that range. Within it, a depth-first search adds each
        node after its missing arguments. So the order may contain inactive nodes and duplicates.
        """
        stamp = self.stamp + 1
        end_rank = _get_end_rank(space)

        def is_missing(stamps: Array, signal: Count) -> Array:
            return (self._get_rank(signal) >= min_rank) & (get_entry(stamps, signal) != stamp)

        def find_missing_argument(stamps: Array, signal: Count) -> Count:
            missing = jnp.int32(0)
            for argument in space.get_arguments(genes, signal):
                missing = jnp.where(is_missing(stamps, argument), argument, missing)
            return missing

        def advance_search(state: tuple) -> tuple:
            depth, node, missing, end, nodes, stack, stamps = state
            is_ready = missing == 0
            nodes = set_entry(nodes, end, node)
            stack = set_entry(stack, depth, node)
            stamps = set_entry(stamps, node * is_ready, stamp)
            depth += jnp.where(is_ready, -1, 1)
            node = jnp.where(is_ready, jnp.int32(get_entry(stack, depth)), missing)
            missing = find_missing_argument(stamps, node)
            return depth, node, missing, end + is_ready, nodes, stack, stamps

        def append_rank(rank: Count, carry: tuple) -> tuple:
            output_mask, end, nodes, stack, stamps = carry
            node = jnp.int32(get_entry(self.nodes, rank))
            root = jnp.where(rank < end_rank, node, space.get_output(genes, rank - end_rank))
            depth = jnp.where(is_missing(stamps, root), 0, -1)
            initial = depth, root, find_missing_argument(stamps, root), end, nodes, stack, stamps
            final = lax.while_loop(lambda state: state[0] >= 0, advance_search, initial)
            return output_mask | get_entry(self.output_masks, node), *final[3:]

        prefix_end = jnp.minimum(min_rank, end_rank)
        suffix_start = jnp.minimum(max_rank + 1, end_rank)
        shift = _UNROLL_FACTOR - self.start_rank
        nodes = _copy_range(self.nodes, self.start_rank, prefix_end, self.child_nodes, shift)
        initial = (jnp.uint16(0), prefix_end + shift, nodes, self.stack, self.visit_stamps)
        output_mask, end, nodes, stack, stamps = lax.fori_loop(
            min_rank, max_rank + 1, append_rank, initial
        )
        padded_end = end_rank + _UNROLL_FACTOR
        nodes = _copy_range(self.nodes, suffix_start, padded_end, nodes, end - suffix_start)

        # Values can change only up to the last node that drives an affected output.
        bits = jnp.arange(space.output_count, dtype=jnp.uint16) % _OUTPUT_MASK_BITS
        root_ranks = gather_rows(self.ranks, genes[space.output_offset :]).astype(jnp.int32)
        changed_end_rank = jnp.max((root_ranks + 1) * (output_mask >> bits & 1))
        changed_end_rank = jnp.clip(changed_end_rank, suffix_start, end_rank)
        order = EvaluationOrder(
            nodes=nodes,
            start=_UNROLL_FACTOR,
            changed_start=prefix_end + shift,
            changed_end=end + changed_end_rank - suffix_start,
            end=end + end_rank - suffix_start,
        )
        index = self._replace(child_nodes=nodes, stack=stack, visit_stamps=stamps, stamp=stamp)
        return index, order

    def update_active_nodes(
        self, space: CartesianSpace, genes: Genes, order: EvaluationOrder, max_rank: Count
    ) -> ActiveNodeIndex:
        """Return the index of a child that becomes the parent, by a reverse pass over `order`."""
        end_rank = _get_end_rank(space)
        block_size = get_unroll_factor(_UNROLL_FACTOR)

        def remove_duplicate(position: Count, child_nodes: Array) -> Array:
            rank = materialise_values(self._get_rank(get_entry(child_nodes, position)))
            is_in_suffix = (rank > max_rank) & (rank < end_rank)
            duplicate = jnp.where(is_in_suffix, order.end + rank - end_rank, 0)
            return set_entry(child_nodes, duplicate, space.signal_count)

        def mark_output(output: Count, masks: Array) -> Array:
            root = space.get_output(genes, output)
            bit = jnp.uint16(1 << output % _OUTPUT_MASK_BITS)
            return set_entry(masks, root, materialise_values(get_entry(masks, root) | bit))

        def rank_block(state: tuple) -> tuple:
            offset, start_rank, nodes, ranks, masks = state
            block = list(materialise_values(read_slice(child_nodes, offset, block_size)))
            for node in map(jnp.int32, reversed(block)):
                mask = materialise_values(get_entry(masks, node))
                for argument in space.get_arguments(genes, node):
                    merged = materialise_values(get_entry(masks, argument) | mask)
                    masks = set_entry(masks, argument, merged)
                nodes = set_entry(nodes, start_rank - 1, node)
                start_rank = materialise_values(start_rank - (mask != 0))
                ranks = set_entry(ranks, node, jnp.where(mask != 0, start_rank, INACTIVE))
            return offset - block_size, start_rank, nodes, ranks, masks

        suffix = order.end - jnp.maximum(end_rank - max_rank - 1, 0)
        child_nodes = lax.fori_loop(order.changed_start, suffix, remove_duplicate, self.child_nodes)
        masks = lax.fori_loop(0, space.output_count, mark_output, jnp.zeros_like(self.output_masks))
        initial = (order.end - block_size, jnp.int32(end_rank), self.nodes, self.ranks, masks)
        _, start_rank, nodes, ranks, masks = lax.while_loop(
            lambda state: state[0] + block_size > order.start, rank_block, initial
        )
        return ActiveNodeIndex(
            nodes, ranks, masks, start_rank, child_nodes, self.stack, self.visit_stamps, self.stamp
        )


def _get_end_rank(space: CartesianSpace) -> int:
    return space.node_count + 1


def _copy_range(source: Array, start: Count, end: ArrayLike, target: Array, shift: Count) -> Array:
    """Copy `source[start:end]`, rounded up to complete blocks, to `target[start + shift:]`."""
    size = 1 if is_thread_layout() else _COPY_BLOCK_SIZE

    def copy_block(state: tuple[Count, Array]) -> tuple[Count, Array]:
        offset, target = state
        return offset + size, write_slice(target, offset + shift, read_slice(source, offset, size))

    return lax.while_loop(lambda state: state[0] < end, copy_block, (start, target))[1]


def call_per_graph(name: str, function: Callable[[Any], tuple[Any, Any]], lane: Any) -> Any:
    """Run `result, buffers = function(lane)` as the kernel `name`, and return `result`.

    `buffers` must hold all the large arrays that `function` creates. A GPU thread has little local
    memory, so there they become kernel outputs, which are allocated in device memory.
    """

    def run_lane(unused: Array, lane: Any) -> tuple[Array, tuple]:
        result, buffers = function(lane)
        return unused, (result, buffers if is_thread_layout() else ())

    return map_programs(name, run_lane, jax.ShapeDtypeStruct((1,), jnp.uint32), lane, ())[0]


def count_active_nodes(space: CartesianSpace, genes: Genes) -> Count:
    """Count the nodes of `genes` that an output depends on."""

    def count_nodes(genes: Genes) -> tuple[Count, ActiveNodeIndex]:
        index = ActiveNodeIndex.from_genes(space, genes)
        return _get_end_rank(space) - index.start_rank, index

    return call_per_graph("size", count_nodes, genes)


class IncrementalProblem(Problem):
    """A problem that scores graphs node by node, so that a child can reuse its parent's values."""

    space: CartesianSpace

    @abstractmethod
    def allocate_cache(self) -> Array:
        """Allocate the cache of node values."""

    @abstractmethod
    def update_cache(self, cache: Array, genes: Genes, order: EvaluationOrder) -> Array:
        """Store the node values of `genes`, which becomes the parent, in `cache`."""

    @abstractmethod
    def score_nodes(
        self, cache: Array, genes: Genes, order: EvaluationOrder
    ) -> tuple[Array, Score]:
        """Score the child `genes` by evaluating `order`; return the cache and the score."""

    def score(self, genome: Graph) -> Score:
        def score_genes(genes: Genes) -> tuple[Score, tuple]:
            index = ActiveNodeIndex.from_genes(self.space, genes)
            order = index.get_parent_order(self.space)
            cache, score = self.score_nodes(self.allocate_cache(), genes, order)
            return score, (index, cache)

        return call_per_graph("score", score_genes, genome.genes)

    @property
    def cpu_lanes(self) -> int:
        return 1
