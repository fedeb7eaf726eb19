"""Graph climbing: a (1+1) hill climber on one graph of all outputs.

It observes only the per-row errors of complete circuits, and never simulates a circuit or reads
the truth table itself. It increases the weights of rows that stay wrong, as in P. Morris, "The
Breakout Method for Escaping from Local Minima".
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import (
    gather_rows,
    get_row,
    materialise_values,
    set_row,
    update_carry_if,
)
from jaxgp.backend.cuda.launcher import wrap_gpu_kernel
from jaxgp.base.errors import require_range
from jaxgp.base.serialised_names import serialised_names
from jaxgp.circuits.graph.kernels import (
    IS_ARGUMENT,
    NODE_WIDTH,
    Circuit,
    call_per_run,
    get_arity,
    mark_live_gates,
    set_argument,
)
from jaxgp.circuits.graph.space import GraphSpace
from jaxgp.circuits.graph.subcircuits import (
    MAX_SUBCIRCUIT_GATES,
    OLD_SIGNAL,
    build_subcircuit_table,
)
from jaxgp.core import genomes
from jaxgp.core.genomes import Genome
from jaxgp.core.method import Method
from jaxgp.core.problem import Problem
from jaxgp.core.score import Count
from jaxgp.core.settings import setting
from jaxgp.core.tally import Tally

DEFAULT_GATES = 512
# The sum of MAX_CASES weights of MAX_WEIGHT fits in 32 bits.
MAX_CASES, MAX_WEIGHT = 1 << 22, 128
OUTPUT_REWIRE_RATE, BYPASS_RATE, INPUT_RATE = 0.0625, 0.25, 0.25


@dataclass(frozen=True)
class PrunedGraphSpace(GraphSpace):
    """Circuits without dead gates, whose size therefore needs no traversal."""

    def size(self, genome: Genome) -> Count:
        return self.unpack_genome(genome).signal_count - self.logic.inputs


@serialised_names("genome", "weights", failures="wrong", steps_since_reweigh="age")
class GraphClimbingState(NamedTuple):
    """The parent of one run. `failures` and `weights` are indexed by output and row."""

    genome: Genome
    failures: Array
    weights: Array
    steps_since_reweigh: Count


@dataclass(frozen=True)
class GraphClimbing(Method):
    """A hill climber whose mutation changes one wire in the fanin cone of a wrong output.

    The child replaces the parent if its weighted error is lower, or is equal with no more gates.
    """

    output_rate: float = setting(
        0.25, "Probability of mutating an output instead of a gate that feeds it.", metavar="P"
    )
    rewire_rate: float = setting(
        0.75, "Probability that mutating a gate moves a wire instead of adding gates.", metavar="P"
    )
    reweigh_every: int = setting(
        4,
        "Increase the weights of wrong rows after this many children per input and gate.",
        traced=True,
    )
    all_outputs = True

    def __post_init__(self) -> None:
        require_range("output_rate", self.output_rate, 0.0, 1.0)
        require_range("rewire_rate", self.rewire_rate, 0.0, 1.0)
        require_range("reweigh_every", self.reweigh_every, 1, 10_000)

    @property
    def limit(self) -> int:
        return 1_000_000

    def init(
        self, problem: Problem, key: rng.Key, tally: Tally
    ) -> tuple[GraphClimbingState, Tally]:
        space = cast(GraphSpace, problem.space)
        outputs = rng.below(key, space.logic.inputs, jnp.arange(space.outputs))
        genome = space.pack_circuit(space.make_empty_circuit()._replace(outputs=outputs))
        failures, tally = _evaluate_genome(problem, genome, tally)
        weights = jnp.ones(failures.shape, jnp.int32)
        return GraphClimbingState(genome, failures, weights, jnp.int32(0)), tally

    def step(
        self, problem: Problem, key: rng.Key, state: GraphClimbingState, tally: Tally
    ) -> tuple[GraphClimbingState, Tally]:
        space = cast(GraphSpace, problem.space)

        def make_child(key: rng.Key, genome: Genome, failures: Array, rates: tuple) -> Genome:
            run_data = (key, genome, failures.any(axis=1), rates)
            scratch_words = space.signal_capacity * NODE_WIDTH
            return call_per_run(lambda _, x: _mutate_wire(space, *x), (), run_data, scratch_words)

        rates = (self.output_rate, self.rewire_rate)
        # A finished run is still stepped, so give it an empty circuit to minimise the cost.
        parent = jnp.where(tally.finished, 0, state.genome)
        child = wrap_gpu_kernel("vary", make_child)(key, parent, state.failures, rates)
        failures, tally = _evaluate_genome(problem, child, tally)

        child_size, parent_size = (
            space.unpack_genome(x).signal_count for x in (child, state.genome)
        )
        increase = jnp.sum(state.weights * (jnp.int32(failures) - state.failures), dtype=jnp.int32)
        is_accepted = (increase < 0) | ((increase == 0) & (child_size <= parent_size))
        genome, failures, size = genomes.select_genomes(
            is_accepted, (child, failures, child_size), (state.genome, state.failures, parent_size)
        )
        should_reweigh = state.steps_since_reweigh + 1 >= self.reweigh_every * size
        weights = state.weights + (failures & should_reweigh)
        weights = jnp.where(weights.max() >= MAX_WEIGHT, (weights + 1) >> 1, weights)
        step_count = jnp.where(should_reweigh, 0, state.steps_since_reweigh + 1)
        return GraphClimbingState(genome, failures, weights, step_count), tally


def _evaluate_genome(problem: Problem, genome: Genome, tally: Tally) -> tuple[Array, Tally]:
    """Count one evaluation of `genome`, and return its failure mask by output and row."""
    scores, tally = tally.evaluate(problem, genome[None], cases=True)
    return scores.cases.reshape(cast(GraphSpace, problem.space).outputs, -1) != 0, tally


def _mutate_wire(
    space: GraphSpace, key: rng.Key, genome: Genome, is_wrong_output: Array, rates: tuple
) -> Genome:
    """Reconnect one wire in a wrong output's fanin cone to another signal or a new subcircuit."""
    logic = space.logic
    circuit = space.unpack_genome(genome)
    output_rate, rewire_rate = rates
    subcircuits = build_subcircuit_table(logic.gates)

    wrong_output_count = is_wrong_output.sum(dtype=jnp.int32)
    output = _find_nth_mark(is_wrong_output, 0, rng.below(key, wrong_output_count, 0))
    root = get_row(circuit.outputs, output)
    at_output = (root < logic.inputs) | rng.chance(key, output_rate, 1)
    cone = circuit._replace(outputs=root[None], signal_count=jnp.where(at_output, 0, root + 1))
    cone_marks, cone_size = mark_live_gates(logic, cone)
    # `sink` reads the wire. A subcircuit is inserted directly before it.
    sink = _find_nth_mark(cone_marks, logic.inputs, rng.below(key, cone_size, 2), ~at_output)
    sink = materialise_values(jnp.where(at_output, circuit.signal_count, sink))

    def draw_argument(signal: Count, word_index: int) -> tuple[Count, Count]:
        node = get_row(circuit.nodes, signal)
        slot = rng.below(key, get_arity(logic, node[0]), word_index)
        return slot, get_row(node, 1 + slot)

    def draw_other_signal(first: Count, second: Count, word_index: int) -> Count:
        """Draw a signal before `sink`, other than `first` and `second` if possible."""
        bound = jnp.where(rng.chance(key, INPUT_RATE, word_index), logic.inputs, sink)
        low, high = jnp.minimum(first, second), jnp.maximum(first, second)
        high = jnp.where(low == high, bound, high)
        choice_count = jnp.maximum(bound - (low < bound) - (high < bound), 0)
        signal = rng.below(key, choice_count, word_index + 1)
        signal += signal >= low
        return materialise_values(jnp.minimum(signal + (signal >= high), bound - 1))

    slot, old = draw_argument(sink, 3)
    old = materialise_values(jnp.where(at_output, root, old))
    a = draw_other_signal(old, old, 4)
    b = draw_other_signal(old, a, 6)
    is_bypass = (old >= logic.inputs) & rng.chance(key, BYPASS_RATE, 8)
    rewired = jnp.where(is_bypass, draw_argument(old, 9)[1], a)

    max_subcircuit_size = jnp.minimum(
        space.max_signals - circuit.signal_count, MAX_SUBCIRCUIT_GATES
    )
    total_weight = gather_rows(subcircuits.total_weights, max_subcircuit_size)
    is_rewire = rng.chance(key, jnp.where(at_output, OUTPUT_REWIRE_RATE, rewire_rate), 10)
    sample = materialise_values(rng.below(key, total_weight, 11))
    subcircuit = jnp.sum(subcircuits.cumulative_weights <= sample, dtype=jnp.int32)
    subcircuit = materialise_values(jnp.where(is_rewire | (total_weight == 0), 0, subcircuit))
    size, nodes = (
        gather_rows(subcircuits.sizes, subcircuit),
        gather_rows(subcircuits.nodes, subcircuit),
    )
    reads_old = ((nodes == OLD_SIGNAL) & IS_ARGUMENT).any()
    subcircuit_signals = [sink + offset for offset in range(MAX_SUBCIRCUIT_GATES)]
    signals = materialise_values(jnp.stack([0, old, a, b, *subcircuit_signals]))
    arguments = gather_rows(signals, nodes * IS_ARGUMENT)
    nodes = materialise_values(jnp.where(IS_ARGUMENT, arguments, nodes))
    new = materialise_values(jnp.where(size == 0, rewired, sink + size - 1))

    nodes, outputs, signal_count = _insert_gates(circuit, sink, nodes, size)
    # If the sink is an output, this writes to the padding after the last gate.
    nodes = set_row(
        nodes, sink + size, materialise_values(set_argument(get_row(nodes, sink + size), slot, new))
    )
    outputs = jnp.where(at_output & (jnp.arange(space.outputs) == output), new, outputs)
    child = Circuit(nodes, outputs, signal_count)
    # The parent has no dead gates, and a subcircuit that reads the old signal creates none.
    return space.pack_circuit(
        update_carry_if(~reads_old, partial(_remove_dead_gates, space), child)
    )


def _find_nth_mark(marks: Array, start: int, n: Count, is_enabled: Array | bool = True) -> Count:
    """Return the index of the `n`th nonzero of `marks` from `start`, if `is_enabled`."""

    def advance_index(state: tuple[Count, Count]) -> tuple[Count, Count]:
        index, remaining = state
        return index + 1, remaining - get_row(marks, index + 1)

    def should_continue_scan(state: tuple[Count, Count]) -> Array:
        index, remaining = state
        return is_enabled & (remaining >= 0) & (index < len(marks) - 1)

    return lax.while_loop(should_continue_scan, advance_index, (jnp.int32(start - 1), n))[0]


def _insert_gates(circuit: Circuit, start: Count, new_nodes: Array, count: Count) -> Circuit:
    """Insert `new_nodes[:count]` at signal `start`, and renumber the later signals."""

    def shift_signals(signals: Array) -> Array:
        return jnp.where(signals >= start, signals + count, signals)

    def write_node(signal: Count, nodes: Array) -> Array:
        node = get_row(circuit.nodes, jnp.maximum(signal - count, 0))
        node = jnp.where(IS_ARGUMENT, shift_signals(node), node)
        node = jnp.where(signal < start + count, get_row(new_nodes, signal - start), node)
        return set_row(nodes, signal, node)

    nodes = lax.fori_loop(start, circuit.signal_count + count, write_node, circuit.nodes)
    return Circuit(nodes, shift_signals(circuit.outputs), circuit.signal_count + count)


def _remove_dead_gates(space: GraphSpace, circuit: Circuit) -> Circuit:
    input_count = space.logic.inputs
    is_live, live_count = mark_live_gates(space.logic, circuit)

    def move_node(signal: Count, carry: tuple) -> tuple:
        nodes, new_indices, index = carry
        new_indices = set_row(new_indices, signal, index)
        node = get_row(circuit.nodes, signal)
        node = jnp.where(IS_ARGUMENT, gather_rows(new_indices, node * IS_ARGUMENT), node)
        return set_row(nodes, index, node), new_indices, index + get_row(is_live, signal)

    indices = jnp.arange(space.signal_capacity, dtype=jnp.int32)
    initial = (circuit.nodes, indices, jnp.int32(input_count))
    nodes, new_indices, _ = lax.fori_loop(input_count, circuit.signal_count, move_node, initial)
    return Circuit(nodes, gather_rows(new_indices, circuit.outputs), input_count + live_count)
