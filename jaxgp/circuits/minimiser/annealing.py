"""Simulated annealing over correct circuits: each move resubstitutes one gate, using don't-cares.

During an epoch a gate keeps its *slot*, its row in every array, and `order` lists the slots in
topological order. A move's edits are applied at the start of the next move, because XLA copies an
array that a loop reads before it writes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import (
    fuse_cpu_kernel,
    get_row,
    get_row_without_inlining,
    materialise_values,
    set_row,
    update_carry_if,
    write_slice,
)
from jaxgp.circuits.goal_splitting.goals import Goal, make_goal
from jaxgp.circuits.graph.kernels import (
    IS_ARGUMENT,
    NODE_WIDTH,
    Circuit,
    Values,
    evaluate_node,
    get_arguments,
)
from jaxgp.circuits.minimiser.divisors import count_blocks
from jaxgp.circuits.minimiser.forms import FIRST, NOT_FIRST, get_gate_library
from jaxgp.circuits.minimiser.resubstitution import (
    Replacement,
    ResubstitutionTarget,
    ScratchBuffers,
    allocate_buffers,
    find_replacement,
    make_function_node,
)
from jaxgp.circuits.scoring import Logic
from jaxgp.core.score import Count

# Bit 31 of a cone mask is set if the signal depends on the target gate. The lower bits are
# described in `ResubstitutionTarget`.
_FANOUT_BIT = np.uint32(1 << 31)
_MAX_MFFC_BIT = 30
# The number of free slots that a chain needs in addition to its signals.
RESERVED_SLOTS = 4
# The temperature that represents a probability of 1.
PROBABILITY_SCALE = 1 << 12


class PackedRows(NamedTuple):
    """Bitsets over the rows of a table: each input's values, and each output's care set."""

    inputs: Any
    care: Any


class Epoch(NamedTuple):
    """The schedule of one kernel call, which ends when the work of its moves reaches `max_work`.

    `temperature / PROBABILITY_SCALE` is the probability that a move may add a gate. The temperature
    decreases by 1 after every `cooling_interval` units of work.
    """

    key: rng.Key
    max_work: Count
    temperature: Count
    cooling_interval: Count


class SlotCircuit(NamedTuple):
    """A circuit that occupies the slots `order[:signal_count]`. Some of its gates may be dead."""

    nodes: Array
    outputs: Array
    order: Array
    signal_count: Count


class _ConeAnalysis(NamedTuple):
    """The live signals, split into a gate with its transitive `fanout`, and the other `divisors`.

    `free_slots` is a stack. `mffc_size` counts the gate's maximum fanout-free cone, excluding the
    gate itself.
    """

    divisors: Array
    divisor_count: Count
    fanout: Array
    fanout_count: Count
    free_slots: Array
    free_count: Count
    cone_masks: Array
    mffc_size: Count


class _EpochState(NamedTuple):
    """The loop carry. The second half of `values` has each slot's value with the gate inverted."""

    circuit: SlotCircuit
    values: Values
    marks: Array
    cones: _ConeAnalysis
    buffers: ScratchBuffers
    replacement: Replacement
    move_count: Count
    work: Count
    best: SlotCircuit
    best_size: Count


def run_epoch(
    logic: Logic, rows: PackedRows, circuit: Circuit, epoch: Epoch
) -> tuple[SlotCircuit, SlotCircuit, Count]:
    """Anneal `circuit` for one `epoch`; return the final circuit, the smallest one and its size."""
    return fuse_cpu_kernel(partial(_run_moves, logic))(rows, circuit, epoch)


def estimate_move_work(gate_count: Any, block_count: int) -> Any:
    """Estimate the work of one move on `gate_count` gates and `block_count` blocks of rows."""
    return (gate_count + 8) * (40 + block_count + block_count**2 // 1024) // 40


def _run_moves(
    logic: Logic, rows: PackedRows, circuit: Circuit, epoch: Epoch
) -> tuple[SlotCircuit, SlotCircuit, Count]:
    nodes, outputs, signal_count = circuit
    slot_count = len(nodes)
    zero, false = jnp.int32(0), jnp.bool_(False)
    slots = jnp.arange(slot_count, dtype=jnp.int32)
    slot_circuit = SlotCircuit(nodes, outputs, jnp.tile(slots, 2), signal_count)
    values = jnp.zeros((2 * slot_count, rows.inputs.shape[1]), jnp.uint32)
    values = write_slice(values, 0, rows.inputs)
    values = _simulate_gates(logic, nodes, slots, logic.inputs, signal_count, values)
    # Initialise the state as if a previous move had targeted the last signal without a replacement.
    last = signal_count - 1
    node = jnp.zeros(NODE_WIDTH, jnp.int32)
    cones = _ConeAnalysis(
        divisors=slots,
        divisor_count=last,
        fanout=slots + last,
        fanout_count=zero + 1,
        free_slots=slots[::-1],
        free_count=slot_count - signal_count,
        cone_masks=jnp.zeros(slot_count, jnp.uint32),
        mffc_size=zero,
    )
    initial = _EpochState(
        circuit=slot_circuit,
        values=values,
        marks=jnp.zeros(slot_count, jnp.int32),
        cones=cones,
        buffers=allocate_buffers(slot_count),
        replacement=Replacement(false, zero, last, zero + slot_count - 1, node[1:], node, false),
        move_count=zero,
        work=zero,
        best=slot_circuit,
        best_size=jnp.int32(slot_count),
    )
    final = lax.while_loop(
        lambda state: (state.work < epoch.max_work) & (state.best_size > 0),
        partial(_run_move, logic, rows, epoch),
        initial,
    )
    return final.circuit, final.best, final.best_size


def _simulate_gates(
    logic: Logic,
    nodes: Array,
    signals: Array,
    start: Any,
    end: Count,
    values: Values,
    locate_row: Callable[[Count], Count] = lambda signal: signal,
) -> Values:
    """Evaluate the gates `signals[start:end]`; `locate_row` maps a signal to a row of `values`."""

    def simulate_gate(index: Count, values: Values) -> Values:
        signal = get_row_without_inlining(signals, index)
        node = get_row_without_inlining(nodes, signal)
        value = evaluate_node(logic, node, lambda x: get_row(values, locate_row(x)))
        return set_row(values, locate_row(signal), materialise_values(value))

    return lax.fori_loop(start, end, simulate_gate, values)


def _run_move(logic: Logic, rows: PackedRows, epoch: Epoch, state: _EpochState) -> _EpochState:
    """Apply the replacement that the previous move found, then find one for a random gate."""
    key = rng.Key(
        rng.bits(epoch.key, 2 * state.move_count), rng.bits(epoch.key, 2 * state.move_count + 1)
    )
    circuit, values, cones = _apply_replacement(logic, state)
    index = logic.inputs + rng.below(key, circuit.signal_count - logic.inputs, -1)
    gate = materialise_values(get_row_without_inlining(circuit.order, index))
    stamp = 2 * state.move_count + 2
    marks = _mark_mffc(logic, circuit, gate, state.marks, stamp)
    cones = _analyse_cones(logic, circuit, gate, marks, stamp, cones)
    size = cones.divisor_count + cones.fanout_count - logic.inputs
    best = update_carry_if(size < state.best_size, lambda _: circuit, state.best)

    values, goal = _compute_gate_goal(logic, rows, circuit, cones, gate, values)
    temperature = epoch.temperature - lax.div(state.work, epoch.cooling_interval)
    may_grow = rng.below(key, PROBABILITY_SCALE, -2) < temperature
    may_grow &= cones.free_count > RESERVED_SLOTS
    target = ResubstitutionTarget(
        gate=gate,
        goal=goal,
        divisors=cones.divisors,
        # A dead gate is not in its own fanout list, and gets no replacement.
        divisor_count=jnp.where(cones.fanout_count > 0, cones.divisor_count, 0),
        cone_masks=cones.cone_masks,
        mffc_size=cones.mffc_size + 1,
        max_cost=cones.mffc_size + 1 + may_grow,
        free_slot=get_row_without_inlining(cones.free_slots, cones.free_count - 1),
        is_output=(circuit.outputs == gate).any(),
    )
    replacement, buffers = find_replacement(
        logic, circuit.nodes, values, target, key, state.buffers
    )
    work = state.work + estimate_move_work(size, count_blocks(values))
    best_size = jnp.minimum(size, state.best_size)
    move_count = state.move_count + 1
    return _EpochState(
        circuit, values, marks, cones, buffers, replacement, move_count, work, best, best_size
    )


def _apply_replacement(
    logic: Logic, state: _EpochState
) -> tuple[SlotCircuit, Values, _ConeAnalysis]:
    """Apply the pending replacement, if any, and move its gate and fanout to the end of `order`."""
    circuit, cones = state.circuit, state.cones
    is_found, _, gate, free_slot, proposal, outer, has_outer = state.replacement
    library = get_gate_library(logic.gates)
    function, first, second = proposal
    is_inverted = (function == NOT_FIRST) & library.has_free_inversion
    is_wire = (function == FIRST) | is_inverted
    has_inner = is_found & has_outer & ~is_wire
    proposed = make_function_node(logic, function, first, second)
    outer = jnp.where(is_wire & (outer == free_slot) & IS_ARGUMENT, first, outer)
    is_bypass = is_found & is_wire & ~has_outer
    destination = jnp.where(is_found & ~is_bypass, gate, free_slot)
    nodes = set_row(circuit.nodes, destination, jnp.where(has_outer, outer, proposed))
    nodes = set_row(nodes, free_slot, jnp.where(has_inner, proposed, 0))

    def rewire_fanout(index: Count, nodes: Array) -> Array:
        signal = get_row_without_inlining(cones.fanout, index)
        node = get_row_without_inlining(nodes, signal)
        gate_index = node[0]
        reads_gate = (node == gate) & IS_ARGUMENT
        if library.has_free_inversion:
            for slot in range(logic.language.max_arity):
                negated = get_row(jnp.asarray(library.negated_gates[:, slot]), gate_index)
                gate_index = jnp.where(is_inverted & reads_gate[1 + slot], negated, gate_index)
        node = jnp.where(IS_ARGUMENT, jnp.where(reads_gate, first, node), gate_index)
        return set_row(nodes, signal, materialise_values(node))

    nodes = lax.fori_loop(1, jnp.where(is_bypass, cones.fanout_count, 0), rewire_fanout, nodes)
    outputs = jnp.where(is_bypass & (circuit.outputs == gate), first, circuit.outputs)
    fanout_start = cones.divisor_count + has_inner
    order = set_row(write_slice(circuit.order, 0, cones.divisors), cones.divisor_count, free_slot)
    order = write_slice(order, fanout_start, cones.fanout)
    signal_count = fanout_start + cones.fanout_count

    # Most replacements reproduce the old gate's values exactly, so its fanout needs no simulation.
    end = jnp.where(is_found, fanout_start + 1, 0)
    values = _simulate_gates(logic, nodes, order, cones.divisor_count, end, state.values)
    old_value = ~get_row_without_inlining(values, gate + len(nodes))
    new_value = get_row_without_inlining(values, jnp.where(is_bypass, first, gate))
    new_value ^= jnp.uint32(-jnp.int32(is_inverted))
    is_changed = is_found & (new_value != old_value).any()
    values = _simulate_gates(
        logic, nodes, order, end, jnp.where(is_changed, signal_count, 0), values
    )
    cones = cones._replace(free_count=cones.free_count - has_inner)
    return SlotCircuit(nodes, outputs, order, signal_count), values, cones


def _mark_mffc(
    logic: Logic, circuit: SlotCircuit, gate: Count, marks: Array, stamp: Count
) -> Array:
    """Set `marks` to `stamp` on the MFFC of `gate`, and to `stamp + 1` on other live signals."""

    def mark_output(output: Count, marks: Array) -> Array:
        return set_row(marks, get_row(circuit.outputs, output), stamp + 1)

    def mark_arguments(carry: tuple) -> tuple[Count, Count, Count, Array]:
        index, signal, mark, marks = carry
        propagated = jnp.where(signal == gate, jnp.minimum(mark, stamp), mark)
        for argument in get_arguments(logic, get_row_without_inlining(circuit.nodes, signal)):
            new_mark = jnp.maximum(get_row_without_inlining(marks, argument), propagated)
            marks = set_row(marks, argument, materialise_values(new_mark))
        signal = get_row_without_inlining(circuit.order, index - 1)
        return index - 1, signal, get_row_without_inlining(marks, signal), marks

    marks = lax.fori_loop(0, len(circuit.outputs), mark_output, marks)
    initial = circuit.signal_count, jnp.int32(0), jnp.int32(0), marks
    return lax.while_loop(lambda carry: carry[0] >= logic.inputs, mark_arguments, initial)[-1]


def _analyse_cones(
    logic: Logic, circuit: SlotCircuit, gate: Count, marks: Array, stamp: Count, old: _ConeAnalysis
) -> _ConeAnalysis:
    """Split the signals into divisors, fanout of `gate` and dead slots, reusing `old`'s arrays."""

    def classify_signal(index: Count, cones: _ConeAnalysis) -> _ConeAnalysis:
        signal = get_row_without_inlining(circuit.order, index)
        mark = get_row_without_inlining(marks, signal)
        is_live, is_in_mffc = mark >= stamp, mark == stamp
        mask = jnp.uint32(is_in_mffc) << jnp.uint32(jnp.minimum(cones.mffc_size, _MAX_MFFC_BIT))
        mask |= jnp.where(signal == gate, _FANOUT_BIT, 0)
        for argument in get_arguments(logic, get_row_without_inlining(circuit.nodes, signal)):
            mask |= get_row_without_inlining(cones.cone_masks, argument)
        mask = materialise_values(mask)
        is_fanout = mask >= _FANOUT_BIT
        return _ConeAnalysis(
            set_row(cones.divisors, cones.divisor_count, signal),
            cones.divisor_count + (is_live & ~is_fanout),
            set_row(cones.fanout, cones.fanout_count, signal),
            cones.fanout_count + (is_live & is_fanout),
            set_row(cones.free_slots, cones.free_count, signal),
            cones.free_count + ~is_live,
            set_row(cones.cone_masks, signal, mask),
            cones.mffc_size + is_in_mffc,
        )

    zero = jnp.int32(0)
    initial = old._replace(divisor_count=zero + logic.inputs, fanout_count=zero, mffc_size=zero)
    return lax.fori_loop(logic.inputs, circuit.signal_count, classify_signal, initial)


def _compute_gate_goal(
    logic: Logic,
    rows: PackedRows,
    circuit: SlotCircuit,
    cones: _ConeAnalysis,
    gate: Count,
    values: Values,
) -> tuple[Values, Goal]:
    """Compute the goal of `gate`: its value on the rows where inverting it changes an output."""
    slot_count = len(circuit.nodes)

    def locate_inverted_row(signal: Count) -> Count:
        is_fanout = get_row_without_inlining(cones.cone_masks, signal) >= _FANOUT_BIT
        return jnp.where(is_fanout, signal + slot_count, signal)

    values = set_row(
        values, gate + slot_count, materialise_values(~get_row_without_inlining(values, gate))
    )
    values = _simulate_gates(
        logic, circuit.nodes, cones.fanout, 1, cones.fanout_count, values, locate_inverted_row
    )

    def add_care_rows(output: Count, care: Array) -> Array:
        signal = get_row(circuit.outputs, output)
        changed_rows = get_row_without_inlining(values, signal)
        changed_rows ^= get_row_without_inlining(values, locate_inverted_row(signal))
        return care | changed_rows & get_row_without_inlining(rows.care, output)

    value = get_row_without_inlining(values, gate)
    care = lax.fori_loop(0, len(rows.care), add_care_rows, jnp.zeros_like(value))
    return values, make_goal(care & ~value, care & value)
