import pytest

from jaxgp.base.errors import InputError
from jaxgp.circuits import netlist as netlist_module
from jaxgp.circuits.domain import DOMAIN
from jaxgp.circuits.gates import GATES
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.targets import load_target

EVERY_GATE = tuple(GATES.values())


def parse_netlist(*texts, inputs=3):
    return Netlist.from_texts(texts, EVERY_GATE, inputs)


def test_texts_round_trip():
    texts = ["(and x0 (nor x1 x2))", "x2", "(if x0 (not x1) (nor x1 x2))"]
    netlist = parse_netlist(*texts)
    assert netlist.to_texts() == texts
    assert (netlist.gate_count, netlist.depth) == (4, 2)


@pytest.mark.parametrize(
    ("text", "gates"),
    [
        ("(or (and x0 x1) (and x1 x0))", 2),
        ("(or (maj x0 x1 x2) (maj x2 x0 x1))", 2),
        ("(or (imply x0 x1) (imply x1 x0))", 3),
        ("(or (if x0 x1 x2) (if x0 x2 x1))", 3),
        ("(let* ((dead (or x0 x1)) (g (not x2))) g)", 1),
        ("(first x1 (and x0 (not x2)))", 1),
    ],
)
def test_dead_and_duplicate_gates_are_removed(text, gates):
    assert parse_netlist(text).gate_count == gates


def test_wrong_rows_counts_a_row_with_multiple_wrong_outputs_once():
    half_adder = load_target("adder-1")
    assert parse_netlist("(xor x0 x1)", "(and x0 x1)", inputs=2).wrong_rows(half_adder) == 0
    assert parse_netlist("(or x0 x1)", "(nimply x0 x1)", inputs=2).wrong_rows(half_adder) == 2
    with pytest.raises(InputError, match="2 inputs and 1 outputs"):
        parse_netlist("x0", inputs=2).wrong_rows(half_adder)


def test_every_block_of_rows_is_checked(monkeypatch):
    monkeypatch.setattr(netlist_module, "MAX_LIVE_WORDS", 30)
    last_row_only = load_target(1 << 255, inputs=8)
    assert parse_netlist("(false x0 x0)", inputs=8).wrong_rows(last_row_only) == 1
    assert parse_netlist("(and x6 x7)", inputs=8).wrong_rows(last_row_only) == 63


def test_deep_tree_round_trips_without_let():
    text = "(not " * 5000 + "x0" + ")" * 5000
    netlist = parse_netlist(text)
    assert (netlist.depth, netlist.to_texts()) == (5000, [text])
    assert netlist.wrong_rows(load_target(0xAA)) == 0


def test_shared_gates_are_printed_once():
    carry = "(and x0 x1)"
    either = f"(nor {carry} (nor x0 x1))"
    netlist = parse_netlist(f"(nor (and {either} x2) (nor {either} x2))", carry, "x1")
    assert netlist.listing(["sum", "g1", "copy"]) == [
        "g0 = (and x0 x1)",
        "g2 = (nor g0 (nor x0 x1))",
        "sum = (nor (and g2 x2) (nor g2 x2))",
        "g1 = g0",
        "copy = x1",
    ]
    texts = netlist.to_texts(share=True)
    assert texts == [f"(let* ((g0 {either})) (nor (and g0 x2) (nor g0 x2)))", carry, "x1"]
    assert parse_netlist(*texts) == netlist


def test_shared_circuit_is_written_with_let():
    nodes = [(GATES["nand"], (signal, signal)) for signal in range(2, 3002)]
    netlist = Netlist(3, nodes, (3002, 3))
    texts = netlist.to_texts()
    assert texts[0].startswith("(let* ((g0 (nand x2 x2)) (g1 (nand g0 g0)) ")
    assert texts[1] == "(nand x2 x2)"
    assert parse_netlist(*texts) == netlist


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(and x0 x3)", "text 1: unknown signal 'x3'"),
        ("(and x0)", "takes 2 arguments, not 1"),
        ("(andd x0 x1)", "did you mean 'and'"),
        ("(not ())", "name must follow"),
        ("(let* ((g0 (not g1)) (g1 x0)) g0)", "unknown signal 'g1'"),
        ("(let* (g0) g0)", "each binding"),
        ("(let* x0)", "list of bindings"),
    ],
)
def test_invalid_expressions_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        parse_netlist(text)


def test_nodes_must_be_in_topological_order():
    with pytest.raises(InputError, match="earlier signals"):
        Netlist(1, ((GATES["not"], (1,)),), (1,))


@pytest.mark.parametrize(
    ("text", "is_complete"), [("(and x0 x1)", 1), ("x0", 1), ("(and x", 0), ("", 0)]
)
def test_truncated_stored_expression_is_detected(text, is_complete):
    assert DOMAIN.is_complete_text({"output_names": ["y"]}, text, 1) == is_complete
