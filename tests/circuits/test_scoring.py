"""Tests batched scoring against a reference implementation on Python integers."""

from random import Random

import jax
import numpy as np
import pytest

from jaxgp import circuits, rng, trees
from jaxgp.circuits import Logic, parse_gates, score
from jaxgp.circuits.gates import GATES, Gate
from jaxgp.circuits.truth_table import convert_int_to_words, convert_words_to_int
from jaxgp.io.sexpr import parse_expression
from tests.circuits.reference_circuits import count_wrong_rows, evaluate_nodes
from tests.reference_checks import assert_same_bits
from tests.trees import reference_trees

EVERY_GATE = parse_gates([*GATES.values(), "mine=00101101,same=10,one=11"])
KOZA = parse_gates("and,or,not,if")


def make_test_case(logic, count, width, max_depth=None):
    random = Random(logic.inputs)
    rows = reference_trees.pack_trees(
        reference_trees.draw_random_trees(logic.language, random, count, width, max_depth), width
    )
    return rows, random.getrandbits(1 << logic.inputs), random.getrandbits(1 << logic.inputs)


def assert_scores_match(logic, rows, on, care=None, max_depth=None):
    words = [x if x is None else convert_int_to_words(x, logic.inputs) for x in (on, care)]
    texts = [trees.to_text(logic.language, row) for row in rows]
    expected = [count_wrong_rows(logic, text, on, -1 if care is None else care) for text in texts]
    assert circuits.score(logic, rows, *words, max_depth).tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("logic", "count", "width", "max_depth"),
    [
        (Logic(1, parse_gates("not")), 2, 9, None),
        (Logic(2, EVERY_GATE), 150, 30, None),
        (Logic(3), 1, 41, None),
        (Logic(3), 333, 512, 20),
        (Logic(4, KOZA), 150, 200, 17),
        (Logic(5, EVERY_GATE), 150, 100, 15),
        (Logic(6, EVERY_GATE), 70, 60, None),
        (Logic(11, KOZA), 70, 120, 17),
        (Logic(13, parse_gates("xor,nimply")), 3, 41, None),
        (Logic(20, EVERY_GATE), 5, 40, None),
    ],
)
def test_score_counts_errors_on_care_rows(logic, count, width, max_depth):
    assert_scores_match(logic, *make_test_case(logic, count, width, max_depth), max_depth)


def test_named_gates_compute_expected_rules():
    logic = Logic(3, parse_gates("if,nimply,nand"))
    rules = {"(if x0 x1 x2)": 0b11011000, "(nimply x0 x1)": 0b00100010, "(nand x2 x1)": 0b00111111}
    rows = np.stack([trees.from_text(logic.language, text, 4) for text in rules])
    for index, rule in enumerate(rules.values()):
        assert circuits.score(logic, rows, rule)[index] == 0
        assert circuits.score(logic, rows, 255 - rule)[index] == 8


@pytest.mark.parametrize(
    ("gates", "depth", "max_depth"),
    [("xor,xnor", 31, 31), ("xor,xnor", 32, None), ("xor,xnor", 70, 70), ("p=10010110", 16, 16)],
)
def test_score_handles_maximum_stack_height(gates, depth, max_depth):
    logic, random, texts = Logic(3, parse_gates(gates)), Random(depth), []
    for _ in range(20):
        text = "x0"
        for gate in random.choices(logic.gates, k=depth):
            leaves = " ".join(random.choices(["x0", "x1", "x2"], k=gate.arity - 1))
            text = f"({gate.name} {leaves} {text})"
        texts.append(text)
    rows = np.stack([trees.from_text(logic.language, text) for text in texts])
    assert_scores_match(logic, rows, 150, max_depth=max_depth)


def test_a_five_input_rule_number_may_use_all_32_bits():
    logic = Logic(5, parse_gates("or"))
    row = trees.from_text(logic.language, "(or x4 x3)")
    assert circuits.score(logic, row, np.uint32(0xFFFFFF00)) == 0


@pytest.mark.parametrize("inputs", [3, 7])
def test_node_values_match_reference(inputs):
    logic = Logic(inputs, EVERY_GATE)
    rows = make_test_case(logic, 20, 30)[0]
    for row, values in zip(rows, np.asarray(circuits.node_values(logic, rows)), strict=True):
        expected = evaluate_nodes(logic, parse_expression(trees.to_text(logic.language, row)))
        assert [convert_words_to_int(x) for x in values] == expected + [0] * (30 - len(expected))


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [3, 7])
def test_score_is_identical_under_vmap_x64_and_gpu_schedule(inputs, gpu_schedule):
    logic = Logic(inputs, KOZA)
    rows, *targets = make_test_case(logic, 75, 30)
    texts = [trees.to_text(logic.language, row) for row in rows]
    expected = np.int32([[count_wrong_rows(logic, text, on) for text in texts] for on in targets])
    arguments = rows, np.stack([convert_int_to_words(on, inputs) for on in targets])
    each_row = jax.vmap(lambda row, on: circuits.score(logic, row, on), (0, None))
    each_pair = jax.jit(jax.vmap(each_row, (None, 0)))
    assert_same_bits(expected, each_pair(*arguments))
    with jax.enable_x64(True):
        assert_same_bits(expected, each_pair(*arguments))
    with gpu_schedule():
        assert_same_bits(expected, each_pair(*arguments))


@pytest.mark.slow
def test_symbols_above_127_have_correct_arity():
    gates = tuple(Gate(f"g{table}", 3, table) for table in range(200))
    logic, x0, x1 = Logic(3, gates), 0b10101010, 0b11001100
    texts = [f"(g150 x0 (g{table} x0 x1 x2) x1)" for table in range(200)]
    rows = np.stack([trees.from_text(logic.language, text, 7) for text in texts])
    # Gate 150 is the XOR of its arguments, and a gate on the three inputs gives its own table.
    expected = [(x0 ^ table ^ x1).bit_count() for table in range(200)]
    assert circuits.score(logic, rows, 0).tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [3, 7])
def test_stack_overflow_returns_sentinel_error_count(inputs):
    logic = Logic(inputs)
    population = trees.draw(logic.language, rng.split(rng.key(0), 300), 20)
    target = np.full(max(1, 2**inputs // 32), 150, np.uint32)
    expected = np.asarray(score(logic, population, target))
    actual = np.asarray(score(logic, population, target, max_depth=5))
    has_overflowed = actual == 2**31 - 1
    assert 0 < has_overflowed.sum() < 300
    assert (trees.depth(logic.language, population)[has_overflowed] > 5).all()
    np.testing.assert_array_equal(actual[~has_overflowed], expected[~has_overflowed])
