"""Loops over one circuit of shared gates, for use inside `call_per_run`.

Signals are indexed as in a `Netlist`: the inputs, then the gates. Arrays have one row per signal,
but loops stop at the last signal in use. A loop writes an array before it reads it, because XLA
would otherwise copy the whole array in every iteration.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Int32, UInt32

from jaxgp.backend import batching
from jaxgp.backend.array_ops import gather_rows, get_row, set_row
from jaxgp.backend.layouts import is_cpu_layout, is_thread_layout
from jaxgp.base.serialised_names import serialised_names
from jaxgp.circuits.gates import MAX_ARITY
from jaxgp.circuits.scoring import Logic, apply_table, count_bits
from jaxgp.core.score import Count

# A gate's index in the gate set, then its argument signals. Unused arguments are 0.
Node = Int32[Array, " 4"]
Values = UInt32[Array, "signals words"]

NODE_WIDTH = 1 + MAX_ARITY
IS_ARGUMENT = np.arange(NODE_WIDTH) > 0
NO_SIGNAL = -1
_GPU_SCRATCH_WORDS = 1 << 26


@serialised_names("nodes", "outputs", signal_count="signals")
class Circuit(NamedTuple):
    """An unpacked circuit. Only `nodes[input count:signal_count]` is defined."""

    nodes: Int32[Array, "rows 4"]
    outputs: Int32[Array, " outputs"]
    signal_count: Count


def call_per_run(function: Callable, shared: Any, run_data: Any, scratch_words: int) -> Any:
    """Call `function(shared, run_data)` as one native kernel.

    Under `vmap`, a CPU processes the runs serially. On a GPU, `scratch_words`, the working memory
    of one run, limits how many runs are processed together.
    """

    def run_block(shared: Any, block: Any) -> Any:
        if not is_cpu_layout() and not is_thread_layout():
            return jax.vmap(function, (None, 0))(shared, block)
        result = function(shared, jax.tree.map(lambda x: x[0], block))
        return jax.tree.map(lambda x: x[None], result)

    gpu_block_size = max(1, _GPU_SCRATCH_WORDS // scratch_words)
    return batching.map_lanes("run", run_block, shared, run_data, (), 1, gpu_block_size)


def get_arity(logic: Logic, gate_index: Array) -> Count:
    """Return the arity of `logic.gates[gate_index]`."""
    return gather_rows(np.array([gate.arity for gate in logic.gates], np.int32), gate_index)


def get_arguments(logic: Logic, node: Node) -> list[Count]:
    """Return the argument signals of `node`, up to the maximum arity of the gate set."""
    return [node[1 + slot] for slot in range(max(gate.arity for gate in logic.gates))]


def set_argument(node: Node, slot: ArrayLike, signal: ArrayLike) -> Node:
    """Return a copy of `node` whose argument `slot` is `signal`."""
    return jnp.where(np.arange(-1, MAX_ARITY, dtype=np.int32) == slot, signal, node)


def make_node(gate_index: Array) -> Node:
    """Return a node of the gate `gate_index` whose arguments are all 0."""
    return jnp.where(IS_ARGUMENT, 0, gate_index)


def evaluate_node(logic: Logic, node: Node, get_value: Callable[[Count], Array]) -> Array:
    """Compute the output of `node` on every row, reading signals through `get_value`."""
    # Repeating the truth table of a gate of lower arity makes it ignore the unused arguments.
    tables = [gate.table * (255 // ((1 << (1 << gate.arity)) - 1)) for gate in logic.gates]
    arguments = [get_value(signal) for signal in get_arguments(logic, node)]
    return apply_table(gather_rows(np.array(tables, np.uint32), node[0]), arguments)


def get_scan_width(word_count: int) -> int:
    """Return the signal count per `scan_signals` iteration for signals of `word_count` words."""
    if is_cpu_layout() or is_thread_layout():
        return max(1, min(32, 256 // word_count))
    return max(1, min(256, (1 << 18) // word_count))


def allocate_values(input_columns: Array, capacity: int) -> Values:
    """Allocate values for `capacity` signals, padded for `scan_signals`, and set the inputs."""
    word_count = input_columns.shape[1]
    zeros = jnp.zeros((capacity + get_scan_width(word_count), word_count), jnp.uint32)
    return lax.dynamic_update_slice(zeros, input_columns, (0, 0))


def simulate_circuit(logic: Logic, circuit: Circuit, values: Values) -> Values:
    """Write the value of every gate into `values`, which must already hold the inputs."""

    def evaluate_next_gate(signal: Count, carry: tuple[Values, Array]) -> tuple[Values, Array]:
        values, pending_value = carry
        values = set_row(values, signal, pending_value)
        next_node = get_row(circuit.nodes, signal + 1)
        return values, evaluate_node(logic, next_node, partial(get_row, values))

    last_input = logic.inputs - 1
    initial = values, values[last_input]
    return lax.fori_loop(last_input, circuit.signal_count, evaluate_next_gate, initial)[0]


def scan_signals[Carry](
    values: Values,
    start: ArrayLike,
    end: Count,
    visit: Callable[[Count, Array, Carry], Carry],
    carry: Carry,
) -> Carry:
    """Fold `visit(offset, signals, carry)` over groups of signals. The last may overrun `end`."""
    width = get_scan_width(values.shape[1])

    def visit_group(state: tuple[Count, Carry]) -> tuple[Count, Carry]:
        offset, carry = state
        return offset + width, visit(offset, offset + jnp.arange(width, dtype=jnp.int32), carry)

    return lax.while_loop(lambda state: state[0] < end, visit_group, (jnp.int32(start), carry))[1]


def count_rows(words: Array) -> Array:
    """Count the set bits of `words` along the last axis."""
    return count_bits(words).sum(axis=-1, dtype=jnp.int32)


def mark_live_gates(logic: Logic, circuit: Circuit) -> tuple[Array, Count]:
    """Return a 0/1 mask by signal of the gates that an output depends on, and their count."""

    def mark_output(output: Count, marks: Array) -> Array:
        return set_row(marks, get_row(circuit.outputs, output), 1)

    def mark_arguments(carry: tuple) -> tuple:
        signal, is_live, marks, live_count = carry
        # Multiply, because a CPU would compile a select to a branch and mispredict it.
        for argument in get_arguments(logic, get_row(circuit.nodes, signal)):
            marks = set_row(marks, argument * is_live, 1)
        return signal - 1, get_row(marks, signal - 1), marks, live_count + is_live

    marks = jnp.zeros(len(circuit.nodes), jnp.int32)
    marks = lax.fori_loop(0, len(circuit.outputs), mark_output, marks)
    initial = (circuit.signal_count, jnp.int32(0), marks, jnp.int32(0))
    return lax.while_loop(lambda carry: carry[0] >= logic.inputs, mark_arguments, initial)[2:]


def find_wrong_rows(goal: Array, value: Array) -> Array:
    """Return the bitset of the rows on which `value` violates `goal`, an off-set and an on-set."""
    return value & goal[..., 0, :] | ~value & goal[..., 1, :]
