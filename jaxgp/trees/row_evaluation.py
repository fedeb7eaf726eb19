"""Evaluates a batch of trees on rows of inputs, with a row partitioning for each device type.

A CPU evaluates one tree at a time, in chunks of rows that fit its cache. On a GPU, the threads of a
warp share one tree and split its rows, so that they all take the same branches.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxgp.backend.array_ops import (
    allocate_scratch,
    ceil_div,
    get_row,
    round_up_to_multiple,
    round_up_to_power_of_two,
)
from jaxgp.backend.branching import map_programs
from jaxgp.backend.cuda.code_builder import UnsupportedOperationError
from jaxgp.backend.cuda.launcher import call_as_kernel, report_fallback
from jaxgp.backend.cuda.translator import WARP_SIZE, Nesting
from jaxgp.backend.layouts import Layout, is_cpu_layout, is_thread_layout, layout_context
from jaxgp.core.genomes import Genome
from jaxgp.trees import postfix
from jaxgp.trees.language import get_symbols
from jaxgp.trees.primitives import Primitives
from jaxgp.trees.stack_machine import StackMachine, infer_value_type
from jaxgp.trees.values import VECTOR_ROWS, Values, split_rows

_LOG = logging.getLogger("jaxgp")
# A CPU's stack stays in its L1 cache, and the top of a thread's stack stays in registers.
_MAX_CHUNK_SIZE, _MAX_THREAD_CHUNK_SIZE = 512, 8
# LLVM compiles a copy of fewer rows to scalar code, which is slower than vectors with unused rows.
_MIN_CPU_CHUNK_SIZE = 80
# A tree gets more than one warp once each thread would have more rows than this.
_TARGET_ROWS_PER_THREAD, _MAX_GROUP_SIZE = 64, 512
# Above this, a thread evaluates its rows again for each mean, and does not store their values.
_MAX_STORED_BYTES = 32 << 10


def choose_chunk_size(row_count: int) -> int:
    """Return the chunk size, at most 512, for evaluating `row_count` rows sequentially."""
    even_size = ceil_div(row_count, ceil_div(row_count, _MAX_CHUNK_SIZE))
    return max(
        round_up_to_multiple(even_size, VECTOR_ROWS), _MIN_CPU_CHUNK_SIZE if is_cpu_layout() else 0
    )


def vmap_over_trees(function: Callable, trees: Genome) -> Callable:
    """Map `function` over the leading axes that `trees` has."""
    for _ in get_symbols(trees).shape[:-1]:
        function = jax.vmap(function)
    return function


def summarise_values(summary: Callable, values: Array) -> Any:
    """Call `summary` on one tree's `values[row]`, which are already computed."""
    chunk_size = choose_chunk_size(len(values))
    return summary(
        Values(partial(get_row, split_rows(values, chunk_size)), len(values), chunk_size)
    )


@dataclass(frozen=True)
class RowEvaluator:
    """Evaluates trees that need at most `stack_height` stack entries on `inputs[row, input]`."""

    language: Primitives
    stack_height: int
    inputs: Array

    def evaluate_trees(self, trees: Genome) -> Array:
        """Return each tree's value on each row."""
        if not is_thread_layout():
            return self._summarise_in_sequence(trees, Values.by_row)
        try:
            return self.map_thread_chunks("evaluate", self._evaluate_thread_chunk, trees)
        except UnsupportedOperationError as reason:
            report_fallback(f"evaluate cannot be translated, because {reason}")
            with layout_context(Layout.LOCKSTEP):
                return self.evaluate_trees(trees)

    def summarise_trees(self, trees: Genome, summary: Callable) -> Any:
        """Return `summary(values)` for each tree's `Values`."""
        if not is_thread_layout():
            return self._summarise_in_sequence(trees, summary)
        try:
            return self._summarise_in_groups(trees, summary)
        except UnsupportedOperationError as reason:
            _LOG.debug("summarise is not one kernel: %s", reason)
        return vmap_over_trees(partial(summarise_values, summary), trees)(
            self.evaluate_trees(trees)
        )

    def map_thread_chunks(
        self, name: str, function: Callable, trees: Genome, max_chunk_size: int | None = None
    ) -> Any:
        """Run `function(tree, size, columns[input, row])` in a thread for each tree and chunk.

        The first axis of each result indexes the chunk's rows. Chunks are concatenated along it.
        """
        columns = self._split_columns(max_chunk_size or self._thread_chunk_size, WARP_SIZE)
        kernel = partial(call_as_kernel, name, function, nesting=Nesting.NONE, rounding=True)

        def map_chunks(tree: Genome, size: Array) -> Any:
            results = jax.vmap(kernel, (None, None, 0))(tree, size, columns)
            return jax.tree.map(lambda x: lax.collapse(x, 0, 2)[: len(self.inputs)], results)

        return vmap_over_trees(map_chunks, trees)(trees, postfix.size(trees))

    def get_stack_type(self, chunk_size: int) -> jax.ShapeDtypeStruct:
        """Return the shape and dtype of the stack for chunks of `chunk_size` rows."""
        value_type = self._value_type
        shape = (self.stack_height, chunk_size, *value_type.shape)
        return jax.ShapeDtypeStruct(shape, value_type.dtype)

    @cached_property
    def _value_type(self) -> jax.ShapeDtypeStruct:
        return infer_value_type(self.language, self.inputs, None)

    @property
    def _thread_chunk_size(self) -> int:
        return min(
            _MAX_THREAD_CHUNK_SIZE, round_up_to_power_of_two(ceil_div(len(self.inputs), WARP_SIZE))
        )

    def _split_columns(self, chunk_size: int, group_size: int = 1) -> Array:
        """Return the inputs indexed by chunk, input and row."""
        return jnp.swapaxes(split_rows(self.inputs, chunk_size, group_size), 1, 2)

    def _evaluate_thread_chunk(self, tree: Genome, size: Array, columns: Array) -> Array:
        stack_type = self.get_stack_type(columns.shape[1])
        machine = StackMachine(self.language, tree, partial(get_row, columns))
        return machine.execute_nodes(
            size, allocate_scratch(stack_type.shape, stack_type.dtype)
        ).get_result()

    def _summarise_in_groups(self, trees: Genome, summary: Callable) -> Any:
        """Compute `summary` for each of `trees` with a group of 32 to 512 GPU threads."""
        row_count, chunk_size = len(self.inputs), self._thread_chunk_size
        group_size = round_up_to_power_of_two(row_count // _TARGET_ROWS_PER_THREAD)
        group_size = min(max(group_size, WARP_SIZE), _MAX_GROUP_SIZE)
        columns = self._split_columns(chunk_size, group_size)
        chunk_count = len(columns) // group_size
        stored_bytes = chunk_count * chunk_size * self._value_type.size * 4

        def summarise_in_thread(tree: Genome, thread_index: Array) -> Any:
            size = postfix.size(tree)

            def get_chunk(index: Array) -> Array:
                thread_columns = get_row(columns, index * group_size + thread_index)
                return self._evaluate_thread_chunk(tree, size, thread_columns)

            source: Callable = get_chunk
            if stored_bytes <= _MAX_STORED_BYTES:
                source = partial(
                    get_row, lax.map(get_chunk, jnp.arange(chunk_count, dtype=jnp.int32))
                )
            return summary(Values(source, row_count, chunk_size, thread_index, group_size))

        options = {"nesting": Nesting.NONE, "rounding": True, "group_size": group_size}
        kernel = partial(call_as_kernel, "summarise", summarise_in_thread, **options)

        def summarise_tree(tree: Genome) -> Any:
            thread_indices = jnp.arange(group_size, dtype=jnp.int32)
            results = jax.vmap(kernel, (None, 0))(tree, thread_indices)
            return jax.tree.map(lambda copies: copies[0], results)

        return vmap_over_trees(summarise_tree, trees)(trees)

    def _summarise_in_sequence(self, trees: Genome, summary: Callable) -> Any:
        row_count, input_count = len(self.inputs), self.language.inputs
        chunk_size = choose_chunk_size(row_count)
        columns = self._split_columns(chunk_size)

        def summarise_tree(stack: Array, lane: tuple[Genome, Array]) -> tuple[Array, Any]:
            tree, size = lane

            def evaluate_chunk(stack: Array, chunk_index: Array) -> tuple[Array, Array]:
                def read_input(index: Array) -> Array:
                    return get_row(lax.collapse(columns, 0, 2), chunk_index * input_count + index)

                state = StackMachine(self.language, tree, read_input).execute_nodes(size, stack)
                return state.stack, state.get_result()

            chunk_indices = jnp.arange(len(columns), dtype=jnp.int32)
            stack, values = lax.scan(evaluate_chunk, stack, chunk_indices)
            return stack, summary(Values(partial(get_row, values), row_count, chunk_size))

        lanes, shape = (trees, postfix.size(trees)), get_symbols(trees).shape[:-1]
        stack_type = self.get_stack_type(chunk_size)
        return map_programs("interpret", summarise_tree, stack_type, lanes, shape)
