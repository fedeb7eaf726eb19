"""Interprets one tree of `Primitives` on a stack whose every entry is a vector of rows.

One pass over a tree evaluates a chunk of rows, with one branch per symbol for the whole chunk.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp.backend.array_ops import get_row, set_row, update_carry_if
from jaxgp.backend.layouts import is_thread_layout
from jaxgp.base.errors import require
from jaxgp.core.genomes import Genome
from jaxgp.trees.language import get_symbols
from jaxgp.trees.primitives import Primitives, narrow_dtype
from jaxgp.trees.values import append_broadcast_axes


class MachineState(NamedTuple):
    """The top of the stack is `top`. The entries below it are `stack[1:height]`."""

    stack: Array
    top: Array
    height: Array
    max_height: Array
    user_state: Any

    @classmethod
    def create_empty(cls, stack: Array, user_state: Any = None) -> "MachineState":
        """Return an empty machine that uses `stack` as its memory."""
        top = jnp.zeros(stack.shape[1:], stack.dtype)
        return cls(stack, top, jnp.int32(0), jnp.int32(0), user_state)

    def get_result(self) -> Array:
        """Return the top of the stack, or for floats NaN if the stack has overflowed."""
        if not jnp.issubdtype(self.top.dtype, jnp.floating):
            return self.top
        return jnp.where(self.max_height > len(self.stack), jnp.nan, self.top)


@dataclass(frozen=True)
class StackMachine:
    """Executes `tree`. `read_input(index)` returns an input's values on the chunk of rows."""

    language: Primitives
    tree: Genome
    read_input: Callable[[Array], Array]

    def execute_nodes(self, size: Array, stack: Array, user_state: Any = None) -> MachineState:
        """Execute the first `size` nodes."""
        return lax.fori_loop(
            0, size, self.execute_node, MachineState.create_empty(stack, user_state)
        )

    def execute_node(self, index: Array, state: MachineState) -> MachineState:
        """Execute the node at `index`."""
        language, symbol = self.language, jnp.int32(get_row(get_symbols(self.tree), index))

        def store_top(stack: Array) -> Array:
            return set_row(stack, state.height, state.top)

        if is_thread_layout():
            # A thread keeps the top in registers until a leaf is pushed over it.
            stack = update_carry_if(symbol < language.get_first_symbol(1), store_top, state.stack)
        else:
            stack = store_top(state.stack)
        branches: list[Callable] = [self._push_input] if language.inputs else []
        if language.constant:
            branches.append(self._push_constant)
        branches += [
            partial(self._apply_primitive, symbol) for symbol in language.operation_symbols
        ]
        branch_index = symbol - max(language.inputs, 1)
        top, height, user_state = lax.switch(
            branch_index, branches, index, state._replace(stack=stack)
        )
        return MachineState(stack, top, height, jnp.maximum(state.max_height, height), user_state)

    def _push_input(self, index: Array, state: MachineState) -> tuple:
        return _push_values(
            self.read_input(jnp.int32(get_row(get_symbols(self.tree), index)) - 1), state
        )

    def _push_constant(self, index: Array, state: MachineState) -> tuple:
        return _push_values(get_row(self.tree.constants, index)[None], state)

    def _apply_primitive(self, symbol: int, _: Array, state: MachineState) -> tuple:
        arity = self.language.arities[symbol]
        arguments = [get_row(state.stack, state.height - depth) for depth in reversed(range(arity))]
        if arity and is_thread_layout():
            arguments[-1] = state.top
        user_state, values = apply_to_rows(
            self.language, symbol, state.top, state.user_state, *arguments
        )
        return values, state.height + 1 - arity, user_state


def _push_values(values: Array, state: MachineState) -> tuple:
    values = append_broadcast_axes(values, state.top).astype(state.top.dtype)
    return jnp.broadcast_to(values, state.top.shape), state.height + 1, state.user_state


def apply_to_rows(
    language: Primitives, symbol: int, entry: Array, user_state: Any, *arguments: Array
) -> tuple[Any, Array]:
    """Apply a primitive to each row of `arguments`, and return the state and values like `entry`.

    A language with actions has a single row.
    """
    name, value_type = language.names[symbol], jax.ShapeDtypeStruct(entry.shape[1:], entry.dtype)

    def apply_to_row(*values: Array) -> tuple[Any, Array]:
        new_state, value = language.apply(symbol, user_state, values)
        require(
            len({jax.tree.structure(new_state), jax.tree.structure(user_state)}) == 1,
            f"the action {name} must return (state, value) and must preserve the state's structure",
        )
        new_state = jax.tree.map(partial(_convert_result, name), new_state, user_state)
        return new_state, _convert_result(name, value, value_type)

    if not language.actions:
        return user_state, jax.vmap(apply_to_row, axis_size=len(entry))(*arguments)[1]
    new_state, value = apply_to_row(*(argument[0] for argument in arguments))
    return new_state, value[None]


def _convert_result(name: str, value: Any, expected: Any) -> Array:
    value = jnp.asarray(value)
    require(
        value.shape in ((), expected.shape)
        and (np.can_cast(value.dtype, expected.dtype, "same_kind") or value.dtype.kind in "iu")
        and (expected.dtype != bool or value.dtype == bool),
        f"the primitive {name} returns {value.dtype}{list(value.shape)} instead of "
        f"{expected.dtype}{list(expected.shape)}: values must keep the leaves' type, and the "
        "state must keep its initial type",
    )
    return jnp.broadcast_to(value.astype(expected.dtype), expected.shape)


def infer_value_type(language: Primitives, inputs: Any, user_state: Any) -> jax.ShapeDtypeStruct:
    """Return the common shape and dtype of all leaf values, given `inputs[row, input]`."""
    leaves: list = [jax.ShapeDtypeStruct(inputs.shape[2:], inputs.dtype)] if language.inputs else []
    if language.constant:
        leaves.append(language.constant_type)
    for symbol in range(language.operation_symbols.start, language.get_first_symbol(1)):
        leaves.append(jax.eval_shape(partial(language.apply, symbol), user_state, ())[1])
    shapes = {leaf.shape for leaf in leaves} - {()}
    require(len(shapes) <= 1, f"the leaves' values must have one shape, not {sorted(shapes)}")
    return jax.ShapeDtypeStruct(max(shapes, default=()), narrow_dtype(jnp.result_type(*leaves)))
