"""BLIF and Verilog, for synthesis and proof tools."""

import re
from collections.abc import Sequence

from jaxgp.circuits.export.formulas import (
    Notation,
    assign_names,
    format_assignments,
    format_heading,
    make_module_name,
    sanitise_name,
)
from jaxgp.circuits.export.verilog_keywords import KEYWORDS
from jaxgp.circuits.gates import Gate
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.truth_table import TruthTable

VERILOG = Notation("~{}", "1'b0", "1'b1")


def format_blif(netlist: Netlist, table: TruthTable) -> list[str]:
    """Format `netlist` as lines of BLIF, with the port names of `table`."""
    names = assign_names(netlist, table, lambda name: sanitise_name(name, r"[^!-~]|[#\\=]|^\."))
    lines = [
        f"# {format_heading(netlist, table)}",
        f".model {make_module_name(table)}",
        " ".join([".inputs", *names.inputs]),
        " ".join([".outputs", *names.outputs]),
    ]
    for signal, (gate, arguments) in enumerate(netlist.nodes, netlist.inputs):
        lines += _format_blif_gate(
            gate, [names.signals[a] for a in arguments], names.signals[signal]
        )
    for name, signal in names.copies:
        lines += [f".names {names.signals[signal]} {name}", "1 1"]
    return [*lines, ".end"]


def _format_blif_gate(gate: Gate, arguments: Sequence[str], output: str) -> list[str]:
    """Format `gate` as a `.names` block with distinct fanins, or none if it is constant."""
    distinct = list(dict.fromkeys(arguments))
    rows = range(1 << len(distinct))
    bit_indices = [distinct.index(argument) for argument in arguments]
    on_rows = [
        row
        for row in rows
        if sum((row >> bit & 1) << i for i, bit in enumerate(bit_indices)) in gate.on_rows
    ]
    if len(on_rows) in (0, len(rows)):
        return [f".names {output}", *(["1"] if on_rows else [])]
    if len(distinct) < gate.arity:
        gate = Gate(gate.name, len(distinct), sum(1 << row for row in on_rows))
    return [" ".join([".names", *distinct, output]), *(f"{cube} 1" for cube in gate.cubes)]


def format_verilog(netlist: Netlist, table: TruthTable) -> list[str]:
    """Format `netlist` as lines of a Verilog module, with the port names of `table`."""
    names = assign_names(netlist, table, _sanitise_verilog_name)
    inputs = [*map(_escape_identifier, names.inputs)]
    outputs = [*map(_escape_identifier, names.outputs)]
    signals = [*map(_escape_identifier, names.signals)]
    copies = [(_escape_identifier(name), signal) for name, signal in names.copies]
    module = make_module_name(table)
    return [
        f"// {format_heading(netlist, table)}",
        f"module {module}{'_' if module in KEYWORDS else ''}({', '.join(inputs + outputs)});",
        *(f"  input {name};" for name in inputs),
        *(f"  output {name};" for name in outputs),
        *(f"  wire {name};" for name in signals[netlist.inputs :] if name not in outputs),
        *(f"  assign {line};" for line in format_assignments(netlist, signals, copies, VERILOG)),
        "endmodule",
    ]


def _sanitise_verilog_name(name: str) -> str:
    """Sanitise `name` for ABC, which rejects most punctuation and `wire` even if escaped."""
    return "wire_" if name == "wire" else sanitise_name(name, r"[^A-Za-z0-9_$.+<>\[\]-]")


def _escape_identifier(name: str) -> str:
    is_simple = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name not in KEYWORDS
    return name if is_simple else f"\\{name} "
