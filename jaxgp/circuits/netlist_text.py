"""Circuits as S-expressions over x0, x1, ...: plain trees, or `let*` to share gates.

    (and x0 (nor x1 x2))
    (let* ((g0 (nor x1 x2)) (g1 (and x0 g0))) g1)

Circuits can be thousands of gates deep, so all functions in this module are iterative.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from jaxgp.base.errors import InputError, require
from jaxgp.base.suggestions import format_suggestion
from jaxgp.circuits.gates import Gate
from jaxgp.circuits.truth_table import make_indexed_names
from jaxgp.io.sexpr import Expression, parse_expression

Node = tuple[Gate, tuple[int, ...]]

MAX_TREE_NODES = 20_000


def parse_outputs(
    texts: Sequence[str], gates: Sequence[Gate], inputs: int
) -> tuple[list[Node], list[int]]:
    """Parse one S-expression per output, and return all nodes and each output's signal."""
    gate_by_name = {gate.name: gate for gate in gates}
    nodes: list[Node] = []
    outputs = []
    for ordinal, text in enumerate(texts, 1):
        signal_by_name = {
            name: signal for signal, name in enumerate(make_indexed_names("x", inputs))
        }
        try:
            bindings, body = _split_let(parse_expression(text))
            for name, value in bindings:
                signal_by_name[name] = _add_tree(value, gate_by_name, signal_by_name, nodes, inputs)
            outputs.append(_add_tree(body, gate_by_name, signal_by_name, nodes, inputs))
        except InputError as error:
            raise InputError(f"circuit text {ordinal}: {error}") from error
    require(outputs, "a circuit needs at least one text")
    return nodes, outputs


def _split_let(expression: Expression) -> tuple[list[tuple[str, Expression]], Expression]:
    match expression:
        case ["let*", list(pairs), body]:
            bindings = []
            for pair in pairs:
                match pair:
                    case [str(name), value]:
                        bindings.append((name, value))
                    case _:
                        raise InputError("each binding of let* is a name and one expression")
            return bindings, body
        case ["let*", *_]:
            raise InputError("let* takes a list of bindings and one expression")
    return [], expression


def _add_tree(
    tree: Expression,
    gate_by_name: dict[str, Gate],
    signal_by_name: dict[str, int],
    nodes: list[Node],
    inputs: int,
) -> int:
    """Append the tree's gates to `nodes`, and return the signal of its root."""
    pending: list[Expression | Gate] = [tree]
    signals: list[int] = []
    while pending:
        item = pending.pop()
        if isinstance(item, Gate):
            nodes.append((item, tuple(signals[-item.arity :])))
            signals[-item.arity :] = [inputs + len(nodes) - 1]
        elif isinstance(item, list):
            pending += [_resolve_gate(item, gate_by_name), *reversed(item[1:])]
        elif item in signal_by_name:
            signals.append(signal_by_name[item])
        else:
            raise InputError(f"unknown signal {item!r}; the inputs are x0 to x{inputs - 1}")
    return signals[0]


def _resolve_gate(call: list[Expression], gate_by_name: dict[str, Gate]) -> Gate:
    if not call or not isinstance(name := call[0], str):
        raise InputError("a gate's name must follow each '('")
    if name not in gate_by_name:
        raise InputError(
            f"{name!r} is not in the gate set; {format_suggestion(name, gate_by_name)}"
        )
    gate = gate_by_name[name]
    require(
        len(call) - 1 == gate.arity,
        f"{name!r} takes {gate.arity} argument{'s' if gate.arity > 1 else ''}, not {len(call) - 1}",
    )
    return gate


def format_output(inputs: int, nodes: Sequence[Node], output: int, share: bool) -> str:
    """Format signal `output` as an S-expression. `nodes` must be exactly its fan-in cone."""
    tree_sizes = [1] * inputs
    for _, arguments in nodes:
        tree_sizes.append(min(MAX_TREE_NODES, sum(tree_sizes[a] for a in arguments)) + 1)
    named_signals: Iterable[int] = _find_shared_gates(inputs, nodes, [output]) if share else ()
    if tree_sizes[output] > MAX_TREE_NODES:
        named_signals = range(inputs, inputs + len(nodes))
    names = {signal: f"g{index}" for index, signal in enumerate(named_signals)}
    bindings = " ".join(f"({names[x]} {_format_subtree(inputs, nodes, x, names)})" for x in names)
    body = names.get(output) or _format_subtree(inputs, nodes, output, names)
    return f"(let* ({bindings}) {body})" if names else body


def format_listing(
    inputs: int, nodes: Sequence[Node], outputs: Sequence[int], output_names: Sequence[str]
) -> list[str]:
    """Format `name = expression` for each shared gate and output, so no gate appears twice."""
    reserved = set(output_names)
    unused = (name for index in count() if (name := f"g{index}") not in reserved)
    names = dict(zip(_find_shared_gates(inputs, nodes, outputs), unused, strict=False))
    return [f"{name} = {_format_subtree(inputs, nodes, x, names)}" for x, name in names.items()] + [
        f"{name} = {names.get(output) or _format_subtree(inputs, nodes, output, names)}"
        for name, output in zip(output_names, outputs, strict=True)
    ]


def _find_shared_gates(inputs: int, nodes: Sequence[Node], outputs: Sequence[int]) -> list[int]:
    """Return the signals of the gates with a fanout above 1, in ascending order."""
    fanout = Counter([*outputs, *(argument for _, arguments in nodes for argument in arguments)])
    return [signal for signal in range(inputs, inputs + len(nodes)) if fanout[signal] > 1]


def _format_subtree(inputs: int, nodes: Sequence[Node], root: int, names: Mapping[int, str]) -> str:
    """Format the tree under `root`, stopping at the inputs and the gates in `names`."""
    tokens = []
    pending: list[int | str] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            tokens.append(item)
        elif item < inputs:
            tokens.append(f" x{item}")
        elif item in names and item != root:
            tokens.append(f" {names[item]}")
        else:
            gate, arguments = nodes[item - inputs]
            tokens.append(f" ({gate.name}")
            pending += [")", *reversed(arguments)]
    return "".join(tokens).lstrip()
