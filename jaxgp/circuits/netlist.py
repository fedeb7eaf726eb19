"""A circuit as a directed acyclic graph of gates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxgp.base.errors import require
from jaxgp.circuits.gates import Gate
from jaxgp.circuits.netlist_text import Node, format_listing, format_output, parse_outputs
from jaxgp.circuits.truth_table import TruthTable, Words, make_input_columns

# Bounds the memory of a simulation: 64 MB of signal values at a time.
MAX_LIVE_WORDS = 1 << 24


@dataclass(frozen=True)
class Netlist:
    """A circuit whose gates may be shared.

    Signals 0 to `inputs` - 1 are the inputs, and node k drives signal `inputs` + k. Construction
    removes dead and duplicate gates, and renumbers the others.

    Attributes:
        inputs: The number of inputs.
        nodes: In topological order, each gate and the signals that it reads.
        outputs: The signal of each output.
    """

    inputs: int
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def __post_init__(self) -> None:
        for signal, (gate, arguments) in enumerate(self.nodes, self.inputs):
            require(
                len(arguments) == gate.arity and all(0 <= a < signal for a in arguments),
                f"signal {signal}: {gate.name} must read {gate.arity} earlier signals",
            )
        require(
            all(0 <= output < self.inputs + len(self.nodes) for output in self.outputs),
            "an output of the netlist is not one of its signals",
        )
        merged = _merge_duplicate_gates(self.inputs, self.nodes, self.outputs)
        nodes, outputs = _remove_dead_gates(self.inputs, *merged)
        object.__setattr__(self, "nodes", tuple(nodes))
        object.__setattr__(self, "outputs", tuple(outputs))

    @classmethod
    def from_texts(cls, texts: Sequence[str], gates: Sequence[Gate], inputs: int) -> "Netlist":
        """Parse a circuit.

        Args:
            texts: One S-expression per output, such as `(and x0 (nor x1 x2))`.
            gates: The gates that the expressions may use.
            inputs: The number of inputs.

        Returns:
            The circuit, with duplicate gates merged.

        Raises:
            InputError: If an expression is malformed, or uses an unknown gate or signal.
        """
        nodes, outputs = parse_outputs([texts] if isinstance(texts, str) else texts, gates, inputs)
        return cls(inputs, tuple(nodes), tuple(outputs))

    def to_texts(self, share: bool = False) -> list[str]:
        """Serialise the circuit.

        Args:
            share: Whether to bind gates with several uses in a `let*`. An expression that would
                exceed 20,000 nodes as a tree always uses `let*`.

        Returns:
            One S-expression per output.
        """
        cones = (_remove_dead_gates(self.inputs, self.nodes, [output]) for output in self.outputs)
        return [format_output(self.inputs, nodes, output, share) for nodes, (output,) in cones]

    def listing(self, output_names: Sequence[str]) -> list[str]:
        """Format the circuit for display, with each gate appearing once.

        Args:
            output_names: One name for each output.

        Returns:
            A `name = expression` line for each shared gate and each output.
        """
        return format_listing(self.inputs, self.nodes, self.outputs, output_names)

    @property
    def gate_count(self) -> int:
        """The number of gates."""
        return len(self.nodes)

    @property
    def depth(self) -> int:
        """The maximum number of gates on a path from an input to an output."""
        depths = [0] * self.inputs
        for _, arguments in self.nodes:
            depths.append(1 + max(depths[argument] for argument in arguments))
        return max(depths)

    def simulate(self) -> Words:
        """Evaluate the circuit on every input combination.

        Returns:
            The packed columns, with shape (outputs, words). Bits after the last row are undefined.
        """
        columns = make_input_columns(self.inputs)
        block_size = max(1, MAX_LIVE_WORDS // (self.inputs + self.gate_count))
        results = []
        for start in range(0, columns.shape[1], block_size):
            values = list(columns[:, start : start + block_size])
            for gate, arguments in self.nodes:
                values.append(gate.apply_bitwise(*(values[argument] for argument in arguments)))
            results.append(np.stack([values[output] for output in self.outputs]))
        return np.concatenate(results, axis=1)

    def wrong_rows(self, table: TruthTable) -> int:
        """Count the rows on which the circuit differs from a truth table.

        Args:
            table: The target. Its don't-cares match either value.

        Returns:
            The number of rows on which at least one output is wrong.

        Raises:
            InputError: If `table` has a different number of inputs or outputs.
        """
        require(
            (self.inputs, len(self.outputs)) == (table.inputs, table.outputs),
            f"the circuit has {self.inputs} inputs and {len(self.outputs)} outputs, "
            f"but {table.name} has {table.inputs} and {table.outputs}",
        )
        wrong = (self.simulate() ^ table.on) & table.care
        return int(np.bitwise_count(np.bitwise_or.reduce(wrong, axis=0)).sum())


def _merge_duplicate_gates(
    inputs: int, nodes: Sequence[Node], outputs: Sequence[int]
) -> tuple[list[Node], list[int]]:
    renumbered = list(range(inputs))
    signal_by_key: dict[tuple[int, tuple[int, ...]], int] = {}
    kept: list[Node] = []
    for gate, old_arguments in nodes:
        # An argument that the gate ignores must not keep other gates alive.
        arguments = tuple(
            renumbered[old] if old < inputs or gate.depends_on(position) else 0
            for position, old in enumerate(old_arguments)
        )
        key = gate.table, min(tuple(arguments[i] for i in order) for order in gate.symmetries)
        if key not in signal_by_key:
            signal_by_key[key] = inputs + len(kept)
            kept.append((gate, arguments))
        renumbered.append(signal_by_key[key])
    return kept, [renumbered[output] for output in outputs]


def _remove_dead_gates(
    inputs: int, nodes: Sequence[Node], outputs: Sequence[int]
) -> tuple[list[Node], list[int]]:
    live = {*range(inputs), *outputs}
    for index in reversed(range(len(nodes))):
        if inputs + index in live:
            live.update(nodes[index][1])
    renumbered = {old: new for new, old in enumerate(sorted(live))}
    kept = [
        (gate, tuple(renumbered[argument] for argument in arguments))
        for signal, (gate, arguments) in enumerate(nodes, inputs)
        if signal in live
    ]
    return kept, [renumbered[output] for output in outputs]
