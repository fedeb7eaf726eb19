"""Circuits of shared gates as genomes, and a multi-output truth table as one problem.

A genome is an array of 16-bit integers: each output's signal, four per gate, then zero padding.

    | output 0 | output 1 | ... | gate, argument 0, argument 1, argument 2 | ... | 0 0 0 0 | ...
"""

import zlib
from dataclasses import dataclass
from itertools import chain
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import gather_rows
from jaxgp.base.errors import require_range
from jaxgp.circuits.gates import MAX_ARITY
from jaxgp.circuits.graph.kernels import (
    NODE_WIDTH,
    Circuit,
    allocate_values,
    call_per_run,
    count_rows,
    find_wrong_rows,
    get_arity,
    mark_live_gates,
    simulate_circuit,
)
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.problem import CircuitTask
from jaxgp.circuits.scoring import Logic
from jaxgp.circuits.truth_table import count_words, make_input_columns
from jaxgp.core.cases import FailureMask, unpack_cases
from jaxgp.core.genomes import Genome
from jaxgp.core.problem import Problem
from jaxgp.core.score import Count, Score
from jaxgp.core.settings import setting
from jaxgp.core.space import Space

MAX_GATES = 32_000
# The signal values of one run take at most 512 MiB.
MAX_VALUE_WORDS = 1 << 27
# Scratch rows after the last gate, for gates that are not yet part of the circuit.
_PADDING_ROWS = 3


@dataclass(frozen=True)
class GraphSpace(Space):
    """Circuits of up to `max_gates` gates, each of which reads inputs and earlier gates."""

    logic: Logic
    outputs: int
    max_gates: int = setting(
        4096, "Maximum number of gates in a circuit. The default depends on the table's size."
    )

    def __post_init__(self) -> None:
        require_range("max_gates", self.max_gates, 1, self.gate_limit)

    @property
    def gate_limit(self) -> int:
        """The upper bound on `max_gates`."""
        return min(MAX_GATES, MAX_VALUE_WORDS // self.word_count)

    @property
    def word_count(self) -> int:
        """The number of words that hold one signal's values on all rows."""
        return count_words(self.logic.inputs)

    @property
    def max_signals(self) -> int:
        return self.logic.inputs + self.max_gates

    @property
    def signal_capacity(self) -> int:
        """The length of arrays that are indexed by signal."""
        return self.max_signals + _PADDING_ROWS

    @property
    def cpu_lanes(self) -> int:
        """The number of runs that a CPU core processes together."""
        return 1

    def make_empty_circuit(self) -> Circuit:
        """Return a circuit with no gates, in which every output is input 0."""
        nodes = jnp.zeros((self.signal_capacity, NODE_WIDTH), jnp.int32)
        return Circuit(nodes, jnp.zeros(self.outputs, jnp.int32), jnp.int32(self.logic.inputs))

    def pack_circuit(self, circuit: Circuit) -> Genome:
        """Encode `circuit` as a genome, zeroing the gates after the highest output signal."""
        is_used = self._list_gate_signals() <= circuit.outputs.max()
        nodes = jnp.where(is_used, circuit.nodes[self.logic.inputs : self.max_signals], 0)
        return jnp.concatenate([circuit.outputs, nodes.reshape(-1)]).astype(jnp.uint16)

    def unpack_genome(self, genome: Genome) -> Circuit:
        """Decode `genome` into a circuit."""
        outputs, nodes = self.split_genome(jnp.asarray(genome).astype(jnp.int32))
        nodes = jnp.pad(nodes, ((self.logic.inputs, _PADDING_ROWS), (0, 0)))
        return Circuit(nodes, outputs, jnp.maximum(outputs.max() + 1, self.logic.inputs))

    def draw(self, key: rng.Key) -> Genome:
        """Draw every gate, argument and output uniformly from its valid values."""
        indices = jnp.arange(self.outputs + self.max_gates * NODE_WIDTH, dtype=jnp.int32)
        gates = rng.below(key, len(self.logic.gates), self._get_gate_genes(indices))
        return rng.below(key, self._compute_bounds(gates), indices).astype(jnp.uint16)

    def mutate(self, key: rng.Key, genome: Genome) -> Genome:
        """Resample one uniformly chosen gate, argument or output of `genome`, live or dead."""
        is_chosen = jnp.arange(len(genome)) == rng.below(rng.fold(key, 0), len(genome))
        child = jnp.where(is_chosen, self.draw(rng.fold(key, 1)), genome)
        # If a gate's arity has decreased, clear its unused arguments.
        return jnp.where(child < self._compute_bounds(self._get_gate_genes(child)), child, 0)

    def size(self, genome: Genome) -> Count:
        """Count the live gates of `genome`: those that an output depends on."""

        def count_live_gates(_: tuple, circuit: Circuit) -> Count:
            return mark_live_gates(self.logic, circuit)[1]

        return call_per_run(count_live_gates, (), self.unpack_genome(genome), self.signal_capacity)

    def is_valid(self, genome: Genome) -> Array:
        gates = jnp.minimum(self._get_gate_genes(genome), len(self.logic.gates) - 1)
        return jnp.all(genome < self._compute_bounds(gates))

    def to_netlist(self, genome: np.ndarray) -> Netlist:
        """Convert `genome`, with or without its zero padding, to a netlist."""
        outputs, rows = self.split_genome(np.asarray(genome))
        gates = self.logic.gates
        rows = rows[: max(0, int(outputs.max()) + 1 - self.logic.inputs)].tolist()
        nodes = [(gates[index], tuple(fanins[: gates[index].arity])) for index, *fanins in rows]
        return Netlist(self.logic.inputs, tuple(nodes), tuple(outputs.tolist()))

    def from_netlist(self, netlist: Netlist) -> np.ndarray:
        """Convert `netlist` to a genome without zero padding."""
        indices = {gate: index for index, gate in enumerate(self.logic.gates)}
        nodes = ((indices[gate], *fanins, 0, 0)[:NODE_WIDTH] for gate, fanins in netlist.nodes)
        return np.array([*netlist.outputs, *chain.from_iterable(nodes)], np.int32)

    def to_text(self, genome: np.ndarray) -> list[str]:
        """Format `genome` as one string per output."""
        return self.to_netlist(genome).to_texts()

    def split_genome(self, genome: Any) -> tuple[Any, Any]:
        """Split `genome` into its output signals and a matrix with one node per row."""
        return genome[: self.outputs], genome[self.outputs :].reshape(-1, NODE_WIDTH)

    def _get_gate_genes(self, genome: Any) -> Array:
        return self.split_genome(genome)[1][:, 0]

    def _list_gate_signals(self) -> Array:
        return jnp.arange(self.logic.inputs, self.max_signals, dtype=jnp.int32)[:, None]

    def _compute_bounds(self, gates: Array) -> Array:
        """Return the exclusive upper bound of each element of a genome with these `gates`."""
        slots = np.arange(-1, MAX_ARITY)
        is_used = slots < get_arity(self.logic, gates)[:, None]
        argument_bounds = jnp.where(is_used, self._list_gate_signals(), 1)
        node_bounds = jnp.where(slots < 0, len(self.logic.gates), argument_bounds)
        return jnp.concatenate([jnp.full(self.outputs, self.max_signals), node_bounds.reshape(-1)])


@dataclass(frozen=True)
class GraphProblem(Problem):
    """A problem whose errors are the wrong care rows, summed over the outputs.

    `output_goals` has one `Goal` per output. The last two fields are `GraphTask`'s, as arrays.
    """

    space: GraphSpace
    inputs: np.ndarray
    output_goals: np.ndarray
    start: np.ndarray | None = None
    max_search_evaluations: np.ndarray | None = None
    has_integer_errors = True

    @property
    def cpu_lanes(self) -> int:
        return self.space.cpu_lanes

    @property
    def declared_case_count(self) -> int:
        """One case per output and row, in output-major order."""
        return self.space.outputs << self.space.logic.inputs

    def score(self, genome: Genome) -> Score:
        space = self.space
        circuit = space.unpack_genome(genome)

        def compare_outputs(table: tuple[Array, Array], circuit: Circuit) -> Array:
            input_columns, output_goals = table
            values = allocate_values(input_columns, space.signal_capacity)
            values = simulate_circuit(space.logic, circuit, values)
            return find_wrong_rows(output_goals, gather_rows(values, circuit.outputs))

        table = self.inputs, self.output_goals
        scratch_words = space.signal_capacity * space.word_count
        wrong_rows = call_per_run(compare_outputs, table, circuit, scratch_words)
        cases = unpack_cases(FailureMask(wrong_rows, 1 << space.logic.inputs)).ravel()
        errors = count_rows(wrong_rows).sum()
        return Score(errors, circuit.signal_count - space.logic.inputs, cases=cases)


@dataclass(frozen=True)
class GraphTask(CircuitTask):
    """A truth table whose outputs share their gates.

    `start` is a correct circuit. A run that is to be minimised adopts it if it is unsolved after
    `max_search_evaluations` evaluations, which is 0 if the user supplied the circuit.
    """

    space: GraphSpace
    start: Netlist | None = None
    max_search_evaluations: int = 0

    @property
    def user_start(self) -> Netlist | None:
        """`start` if the user supplied it, and otherwise None."""
        return None if self.max_search_evaluations else self.start

    def problems(self) -> list[Problem]:
        inputs = make_input_columns(self.table.inputs)
        output_goals = np.stack([self.table.care & ~self.table.on, self.table.on], axis=1)
        if self.start is None:
            return [GraphProblem(self.space, inputs, output_goals)]
        padding = NODE_WIDTH * (self.space.max_gates - self.start.gate_count)
        genome = np.pad(self.space.from_netlist(self.start), (0, padding)).astype(np.uint16)
        max_evaluations = np.array(self.max_search_evaluations, np.int32)
        return [GraphProblem(self.space, inputs, output_goals, genome, max_evaluations)]

    def describe(self) -> dict[str, Any]:
        description = super().describe() | {"space": {"max_gates": self.space.max_gates}}
        if start := self.user_start:
            checksum = zlib.crc32(self.space.from_netlist(start).astype("<i4").tobytes())
            description["start"] = {"gates": start.gate_count, "checksum": checksum}
        return description
