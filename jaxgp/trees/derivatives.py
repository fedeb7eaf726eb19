"""Derivatives of trees' values with respect to their constants and inputs.

A reverse pass over a tree finds the derivative of each row's value with respect to every node. The
tangent is a linear function of those, which JAX can transpose, so reverse mode works too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from jaxgp.backend.array_ops import allocate_scratch, get_row, set_row, write_slice
from jaxgp.backend.branching import map_programs
from jaxgp.backend.layouts import is_thread_layout
from jaxgp.base.errors import InputError
from jaxgp.core.genomes import Genome
from jaxgp.trees import postfix
from jaxgp.trees.language import Tree, get_symbols
from jaxgp.trees.row_evaluation import RowEvaluator
from jaxgp.trees.stack_machine import MachineState, StackMachine, apply_to_rows
from jaxgp.trees.values import split_rows

# Derivatives are held for this many rows at a time, so memory does not grow with the row count.
_CHUNK_SIZE = 128


def compute_adjoints(evaluator: RowEvaluator, trees: Genome, seed: Array) -> Array:
    """Return the derivative of `sum(seed * value)` by tree, row and node."""

    def differentiate_tree(tree: Genome, size: Array, columns: Array) -> Array:
        machine = StackMachine(evaluator.language, tree, partial(get_row, columns))
        stack_type = evaluator.get_stack_type(columns.shape[1])
        tape = _record_arguments(machine, size, stack_type)
        return jnp.swapaxes(_propagate_adjoints(machine, size, stack_type, tape, seed), 0, 1)

    if is_thread_layout():
        return evaluator.map_thread_chunks(
            "differentiate", differentiate_tree, trees, max_chunk_size=1
        )

    def differentiate_lane(memory: Array, lane: tuple[Genome, Array]) -> tuple[Array, Array]:
        return memory, differentiate_tree(*lane, jnp.swapaxes(evaluator.inputs, 0, 1))

    lanes, shape = (trees, postfix.size(trees)), get_symbols(trees).shape[:-1]
    unused_memory = jax.ShapeDtypeStruct((1,), jnp.uint32)
    return map_programs("differentiate", differentiate_lane, unused_memory, lanes, shape)


def _record_arguments(machine: StackMachine, size: Array, stack_type: Any) -> Array:
    """Run `machine` for `size` nodes, and return the top `max_arity` entries before each node."""
    width, max_arity = get_symbols(machine.tree).shape[-1], machine.language.max_arity

    def record_node(index: Array, carry: tuple[MachineState, Array]) -> tuple[MachineState, Array]:
        state, tape = carry
        lower_entries = [
            get_row(state.stack, state.height - depth) for depth in range(max_arity - 1, 0, -1)
        ]
        return machine.execute_node(index, state), set_row(
            tape, index, jnp.stack([*lower_entries, state.top])
        )

    state = MachineState.create_empty(allocate_scratch(stack_type.shape, stack_type.dtype))
    tape = allocate_scratch((width, max_arity, *stack_type.shape[1:]), stack_type.dtype)
    return lax.fori_loop(0, size, record_node, (state, tape))[1]


def _propagate_adjoints(
    machine: StackMachine, size: Array, stack_type: Any, tape: Array, seed: Array
) -> Array:
    """Return each node's adjoint, by backpropagating `seed` from the root through `tape`."""
    language, symbols = machine.language, get_symbols(machine.tree)
    first_function, max_arity = language.get_first_symbol(1), language.max_arity
    entry_shape, dtype = stack_type.shape[1:], stack_type.dtype

    def compute_argument_adjoints(symbol: int, arguments: Array, adjoint: Array) -> Array:
        arity = language.arities[symbol]

        def apply_primitive(*values: Array) -> Array:
            return apply_to_rows(language, symbol, adjoint, None, *values)[1]

        adjoints = jax.vjp(apply_primitive, *arguments[max_arity - arity :])[1](adjoint)
        return jnp.stack([*adjoints, *[jnp.zeros_like(adjoint)] * (max_arity - arity)])

    branches: list[Callable] = [lambda arguments, _: jnp.zeros_like(arguments)]
    branches += [
        partial(compute_argument_adjoints, x) for x in range(first_function, len(language.names))
    ]

    def propagate_node(visited_count: Array, carry: tuple) -> tuple:
        pending, top_index, adjoints = carry
        index = size - 1 - visited_count
        symbol, adjoint = jnp.int32(get_row(symbols, index)), get_row(pending, top_index)
        pushed = lax.switch(symbol - first_function + 1, branches, get_row(tape, index), adjoint)
        new_top_index = top_index + language.arity(symbol) - 1
        return (
            write_slice(pending, top_index, pushed),
            new_top_index,
            set_row(adjoints, index, adjoint),
        )

    pending = allocate_scratch((stack_type.shape[0] + max_arity, *entry_shape), dtype)
    pending = set_row(pending, 0, jnp.broadcast_to(seed, entry_shape))
    adjoints = jnp.zeros((len(symbols), *entry_shape), dtype)
    return lax.fori_loop(0, size, propagate_node, (pending, jnp.int32(0), adjoints))[2]


def make_differentiable(language: Any, evaluate: Callable, get_adjoints: Callable) -> Callable:
    """Wrap `evaluate(trees, inputs)` with a custom JVP rule for first derivatives.

    Args:
        language: The trees' `Primitives`, whose values are floats.
        evaluate: Returns the values by tree and row.
        get_adjoints: Maps `(trees, inputs, seed)` to the adjoints by tree, row and node.

    Returns:
        `evaluate` with a JVP rule.
    """
    differentiable = jax.custom_jvp(lambda trees, inputs: evaluate(trees, inputs))
    first_order_adjoints = jax.custom_jvp(lambda *arguments: get_adjoints(*arguments))

    @first_order_adjoints.defjvp
    def reject_second_derivative(*_: Any) -> Any:
        raise InputError("evaluate has first derivatives only; use them as Gauss-Newton does")

    def compute_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        (trees, inputs), (tree_tangents, input_tangents) = primals, tangents
        values, symbols = differentiable(trees, inputs), get_symbols(trees)
        row_axis = symbols.ndim - 1
        value_shape = values.shape[row_axis + 1 :]
        constant_tangents = tree_tangents.constants if isinstance(trees, Tree) else None
        constant_tangents, input_tangents = map(
            _drop_symbolic_zero, (constant_tangents, input_tangents)
        )

        def compute_component(chunk: Array, chunk_tangents: Array | None, seed: Array) -> Array:
            adjoints = first_order_adjoints(trees, chunk, seed.reshape(value_shape))
            adjoints = adjoints.reshape(*adjoints.shape[: row_axis + 2], -1)
            return _contract_adjoints(
                language, symbols, adjoints, constant_tangents, chunk_tangents
            )

        @jax.checkpoint
        def compute_chunk(chunks: tuple[Array, Array | None]) -> Array:
            seeds = jnp.eye(jnp.size(jnp.empty(value_shape)), dtype=values.dtype)
            return jnp.stack([compute_component(*chunks, seed) for seed in seeds], axis=-1)

        chunk_size = min(len(inputs), _CHUNK_SIZE)
        chunks = jax.tree.map(lambda x: split_rows(x, chunk_size), (inputs, input_tangents))
        by_chunk = jnp.moveaxis(lax.map(compute_chunk, chunks), 0, row_axis)
        by_row = lax.collapse(by_chunk, row_axis, row_axis + 2)[..., : len(inputs), :]
        return values, by_row.reshape(values.shape)

    differentiable.defjvp(compute_jvp, symbolic_zeros=True)
    return differentiable


def _drop_symbolic_zero(tangent: Any) -> Array | None:
    """Return `tangent`, or None for a `SymbolicZero`, to avoid NaN from 0 * inf."""
    return None if isinstance(tangent, SymbolicZero) else tangent


def _contract_adjoints(
    language: Any,
    symbols: Array,
    adjoints: Array,
    constant_tangents: Array | None,
    input_tangents: Array | None,
) -> Array:
    """Return the tangent by tree and row, from `adjoints[..., row, node, component]`."""
    einsum = partial(jnp.einsum, precision=lax.Precision.HIGHEST)

    def select_leaves(symbol: Any) -> Array:
        return jnp.where((symbols == symbol)[..., None, :, None], adjoints, 0)

    terms = []
    if constant_tangents is not None:
        tangents = constant_tangents.reshape(*symbols.shape, -1)
        terms.append(
            einsum("...rnc,...nc->...r", select_leaves(language.constant_symbol), tangents)
        )
    if input_tangents is not None:
        input_symbols = jnp.arange(1, language.inputs + 1, dtype=symbols.dtype)
        by_input = jax.vmap(lambda symbol: select_leaves(symbol).sum(axis=-2))(input_symbols)
        tangents = input_tangents.reshape(*input_tangents.shape[:2], -1)
        terms.append(einsum("i...rc,ric->...r", by_input, tangents))
    return sum(terms[1:], terms[0])
