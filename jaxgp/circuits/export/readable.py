"""Human-readable export formats: Graphviz, S-expressions, infix formulas and Python."""

import html
import keyword
import unicodedata
from collections import Counter
from math import factorial

from jaxgp.circuits.export.formulas import (
    Notation,
    assign_names,
    format_assignments,
    format_gate,
    format_heading,
    make_module_name,
    sanitise_name,
)
from jaxgp.circuits.gates import GATES, format_gates
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.truth_table import TruthTable

INFIX = Notation("~{}", "0", "1")
# Negate with XOR, because ~1 is -2 and `not` raises on NumPy arrays.
PYTHON = Notation("({} ^ 1)", "0", "1")
MAX_INLINED_LENGTH = 60


def format_graphviz(netlist: Netlist, table: TruthTable) -> list[str]:
    """Format `netlist` as lines of Graphviz DOT, with the port names of `table`."""
    lines = [
        f"// {format_heading(netlist, table)}",
        f'digraph "{make_module_name(table)}" {{',
        "  rankdir=LR;",
    ]
    for signal, name in enumerate(table.input_names):
        lines.append(f"  s{signal} [label={_quote_label(name)}, shape=ellipse];")
    for signal, (gate, arguments) in enumerate(netlist.nodes, netlist.inputs):
        lines.append(f"  s{signal} [label={_quote_label(gate.name)}, shape=box];")
        ordered = len(gate.symmetries) < factorial(gate.arity)
        for position, argument in enumerate(arguments, 1):
            lines.append(f"  s{argument} -> s{signal}{f' [label={position}]' if ordered else ''};")
    for output, (name, signal) in enumerate(zip(table.output_names, netlist.outputs, strict=True)):
        lines.append(f"  out{output} [label={_quote_label(name)}, shape=ellipse, peripheries=2];")
        lines.append(f"  s{signal} -> out{output};")
    return [*lines, "}"]


def _quote_label(name: str) -> str:
    escaped = (
        html.escape(_replace_unprintable(name), quote=False)
        .replace("\\", "\\\\")
        .replace('"', '\\"')
    )
    return f'"{escaped}"'


def _replace_unprintable(name: str) -> str:
    return "".join(character if character.isprintable() else " " for character in name)


def format_s_expressions(netlist: Netlist, table: TruthTable) -> list[str]:
    """Format `netlist` as S-expressions, with the port names of `table` in comments."""
    lines = [f"; {format_heading(netlist, table)}"]
    gates = dict.fromkeys(gate for gate, _ in netlist.nodes)
    lines += [f"; gate {format_gates([gate])}" for gate in gates if gate not in GATES.values()]
    lines += [f"; x{i} is {_replace_unprintable(name)}" for i, name in enumerate(table.input_names)]
    for name, text in zip(table.output_names, netlist.to_texts(share=True), strict=True):
        lines += [f"; output {_replace_unprintable(name)}", text]
    return lines


def format_infix(netlist: Netlist, table: TruthTable) -> list[str]:
    """Format `netlist` as one equation per output and per gate that is not inlined."""
    names = assign_names(netlist, table, _make_python_identifier)
    fanout = Counter(argument for _, arguments in netlist.nodes for argument in arguments)
    texts = list(names.signals)
    lines = [f"# {format_heading(netlist, table)}"]
    for signal, (gate, arguments) in enumerate(netlist.nodes, netlist.inputs):
        text = format_gate(gate, [texts[argument] for argument in arguments], INFIX)
        if (
            fanout[signal] == 1
            and signal not in netlist.outputs
            and len(text) <= MAX_INLINED_LENGTH
        ):
            texts[signal] = f"({text})"
        else:
            lines.append(f"{names.signals[signal]} = {text}")
    return lines + [f"{name} = {names.signals[signal]}" for name, signal in names.copies]


def format_python(netlist: Netlist, table: TruthTable) -> list[str]:
    """Format `netlist` as lines of a Python module that defines the function `circuit`."""
    names = assign_names(netlist, table, _make_python_identifier)
    return [
        f"# {format_heading(netlist, table)}",
        "",
        f"INPUTS = {table.input_names!r}",
        f"OUTPUTS = {table.output_names!r}",
        "",
        "",
        f"def circuit({', '.join(names.inputs)}):",
        '    """The tuple of outputs, from inputs that are 0 or 1, or NumPy arrays of them."""',
        *(
            f"    {line}"
            for line in format_assignments(netlist, names.signals, names.copies, PYTHON)
        ),
        f"    return ({', '.join(names.outputs)}{',' if table.outputs == 1 else ''})",
    ]


def _make_python_identifier(name: str) -> str:
    # Python normalises identifiers to NFKC before it compares them.
    name = sanitise_name(unicodedata.normalize("NFKC", name), r"\W")
    if name[0].isdigit():
        name = f"_{name}"
    if not name.isidentifier():
        name = sanitise_name(name, r"[^A-Za-z0-9_]")
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name
