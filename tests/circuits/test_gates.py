from itertools import product

import numpy as np
import pytest

from jaxgp.base.errors import InputError
from jaxgp.circuits.gates import (
    GATES,
    LANG_GATES,
    Gate,
    format_gates,
    parse_gates,
    why_inexpressible,
)
from jaxgp.circuits.targets import load_target
from jaxgp.circuits.truth_table import TruthTable, make_input_columns

REFERENCE_FUNCTIONS = {
    "false": lambda a, b: False,
    "true": lambda a, b: True,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
    "nand": lambda a, b: not (a and b),
    "nor": lambda a, b: not (a or b),
    "xor": lambda a, b: a != b,
    "xnor": lambda a, b: a == b,
    "imply": lambda a, b: a <= b,
    "nimply": lambda a, b: a > b,
    "cimply": lambda a, b: a >= b,
    "cnimply": lambda a, b: a < b,
    "first": lambda a, b: a,
    "second": lambda a, b: b,
    "not-first": lambda a, b: not a,
    "not-second": lambda a, b: not b,
    "not": lambda a: not a,
    "if": lambda c, a, b: a if c else b,
    "maj": lambda a, b, c: a + b + c >= 2,
}


def test_built_in_gates_match_reference_functions():
    assert set(GATES) == set(REFERENCE_FUNCTIONS)
    for name, gate in GATES.items():
        for row in range(1 << gate.arity):
            arguments = [row >> i & 1 for i in range(gate.arity)]
            assert gate.table >> row & 1 == REFERENCE_FUNCTIONS[name](*arguments), name


def test_apply_matches_truth_table():
    columns = make_input_columns(3)
    for table in range(256):
        assert Gate("mine", 3, table).apply_bitwise(*columns)[0] & 255 == table


def test_gate_sets_parse_and_round_trip():
    assert parse_gates(" AND, or;Nand  nor,and,") == parse_gates(["and,or", *LANG_GATES])
    assert format_gates(LANG_GATES) == "and,or,nand,nor"
    gates = parse_gates("Majority, xor3 = 10010110, low=0001")
    assert gates == (GATES["maj"], Gate("xor3", 3, 150), Gate("low", 2, 1))
    assert parse_gates(format_gates(gates)) == gates
    assert sorted(gate.table for gate in parse_gates("all")) == [1, 2, 4, 6, 7, 8, 9, 11, 13, 14]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("and,nnand", "did you mean 'nand'"),
        (" , ", "at least one"),
        ("mine=011", "2, 4 or 8 binary digits"),
        ("and=0110", "built-in"),
        ("x1=01", "cannot name"),
        ("m=01,m=10", "two different gates"),
    ],
)
def test_invalid_gate_sets_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        parse_gates(text)


def find_reachable_rules(gates):
    """Find every three-input function that `gates` can express, by brute force."""
    rules = make_input_columns(3)[:, 0].astype(np.uint8)
    while len(rules) < 256:
        outputs = [g.apply_bitwise(*np.meshgrid(*[rules] * g.arity)).ravel() for g in gates]
        extended = np.flatnonzero(np.bincount(np.concatenate([rules, *outputs]))).astype(np.uint8)
        if len(extended) == len(rules):
            break
        rules = extended
    return rules


@pytest.mark.parametrize(
    "text",
    [
        *("and", "or,true", "and,or", "xor", "xnor", "xor,not", "not", "imply", "nimply", "if"),
        *("maj", "maj,not", "maj,and", "maj,imply", "and,xor", "nand", "m=10010110"),
    ],
)
def test_inexpressible_agrees_with_brute_force(text):
    gates = parse_gates(text)
    reachable = find_reachable_rules(gates)
    cares = np.random.default_rng(0).integers(256, size=256)
    for rule, care in [*product(range(256), [255]), *enumerate(cares)]:
        table = TruthTable("t", ("a", "b", "c"), ("y",), np.uint32([[rule]]), np.uint32([[care]]))
        possible = ((reachable ^ rule) & care == 0).any()
        reason = why_inexpressible(gates, table)
        assert not (possible and reason), (rule, care)
        assert possible or reason or care != 255, rule


def test_inexpressibility_message_names_the_output_and_the_cause():
    reason = why_inexpressible(parse_gates("and,or,false"), load_target("multiplier-4"))
    assert "'p1'" in reason and "monotone" in reason
