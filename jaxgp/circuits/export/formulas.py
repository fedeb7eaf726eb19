"""Helpers for the exporters: valid signal names, and gates as formulas in a given notation."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from jaxgp.circuits.gates import Gate
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.truth_table import TruthTable


class SignalNames(NamedTuple):
    """The names of a circuit's ports and signals.

    `signals` names the inputs and then the gates. A gate takes the name of the first output that it
    drives. `copies` pairs the name of each remaining output with its signal.
    """

    inputs: list[str]
    outputs: list[str]
    signals: list[str]
    copies: list[tuple[str, int]]


def sanitise_name(name: str, unsafe: str) -> str:
    """Replace each match of the regex `unsafe` with `_`, or its code point if alphanumeric."""
    safe = re.sub(unsafe, lambda m: f"u{ord(m[0]):04x}" if m[0].isalnum() else "_", name)
    return safe or "_"


def assign_names(
    netlist: Netlist, table: TruthTable, make_safe: Callable[[str], str]
) -> SignalNames:
    """Assign each signal a unique name: sanitise with `make_safe`, and suffix duplicates."""
    original_names = [*table.input_names, *table.output_names]
    ports = [make_safe(name) for name in original_names]
    used_names = set(ports)

    def make_unique_name(stem: str) -> str:
        name = next(f"{stem}_{n}" for n in count(2) if f"{stem}_{n}" not in used_names)
        used_names.add(name)
        return name

    # In a name collision, the name that needed no sanitising takes precedence.
    assigned = set()
    for port in sorted(range(len(ports)), key=lambda port: ports[port] != original_names[port]):
        if ports[port] in assigned:
            ports[port] = make_unique_name(ports[port])
        assigned.add(ports[port])

    inputs, outputs = ports[: table.inputs], ports[table.inputs :]
    wires = (f"g{k}" for k in range(netlist.gate_count))
    signals = inputs + [make_unique_name(wire) if wire in used_names else wire for wire in wires]
    copies = []
    for name, signal in zip(outputs, netlist.outputs, strict=True):
        if signals[signal] in assigned:
            copies.append((name, signal))
        else:
            signals[signal] = name
    return SignalNames(inputs, outputs, signals, copies)


def format_heading(netlist: Netlist, table: TruthTable) -> str:
    """Format a one-line ASCII summary of `netlist` and `table` for a file's header comment."""
    return (
        f"Circuit for {make_module_name(table)}; gates {netlist.gate_count}, depth {netlist.depth}"
    )


def make_module_name(table: TruthTable) -> str:
    """Convert `table.name` to an identifier of letters, digits and underscores."""
    name = sanitise_name(table.name, r"[^A-Za-z0-9_]")
    return f"_{name}" if name[0].isdigit() else name


class Notation(NamedTuple):
    """The syntax of negation, as a format string, and of the two constants."""

    negation: str
    false: str
    true: str


# Maps the tables of xor, xnor, nand and nor to (operator, whether the result is negated).
OPERATORS = {0b0110: ("^", False), 0b1001: ("^", True), 0b0111: ("&", True), 0b0001: ("|", True)}


def format_gate(gate: Gate, arguments: Sequence[str], notation: Notation) -> str:
    """Format `gate` applied to `arguments`, each of which is a name or is parenthesised."""
    if gate.arity == 2 and gate.table in OPERATORS:
        operator, negated = OPERATORS[gate.table]
        text = f"{arguments[0]} {operator} {arguments[1]}"
        return notation.negation.format(f"({text})") if negated else text
    products = []
    for cube in gate.cubes:
        literals = [
            name if sign == "1" else notation.negation.format(name)
            for sign, name in zip(cube, arguments, strict=True)
            if sign != "-"
        ]
        text = " & ".join(literals) or notation.true
        products.append(f"({text})" if len(literals) > 1 and len(gate.cubes) > 1 else text)
    return " | ".join(products) or notation.false


def format_assignments(
    netlist: Netlist, signals: Sequence[str], copies: Sequence[tuple[str, int]], notation: Notation
) -> Iterator[str]:
    """Yield `name = formula` for each gate, and then for each output in `copies`."""
    for signal, (gate, arguments) in enumerate(netlist.nodes, netlist.inputs):
        yield f"{signals[signal]} = {format_gate(gate, [signals[a] for a in arguments], notation)}"
    for name, signal in copies:
        yield f"{name} = {signals[signal]}"
