import numpy as np
import pytest

from jaxgp.base.errors import InputError
from jaxgp.circuits.targets import load_target
from jaxgp.circuits.truth_table import TruthTable, make_input_columns, unpack_rows


def test_rows_are_packed_least_significant_bit_first():
    assert make_input_columns(3).tolist() == [[0xAA], [0xCC], [0xF0]]
    assert make_input_columns(6)[[0, 5]].tolist() == [[0xAAAAAAAA] * 2, [0, 0xFFFFFFFF]]


def test_unused_and_dont_care_bits_are_cleared():
    table = TruthTable("t", ("a", "b"), ("y",), np.uint32([[0xFF]]), np.uint32([[0xF6]]))
    assert (table.on.tolist(), table.care.tolist()) == ([[6]], [[6]])
    assert table.describe()["outputs"] == [
        {"name": "y", "on": "6", "care": "6", "ones": 2, "zeros": 0, "dont_cares": 2}
    ]


@pytest.mark.parametrize(
    "target", [150, np.int64(150), " 150", "0x96", "0b10010110", "Rule 150", "Odd_Parity 3"]
)
def test_equivalent_target_names_load_the_same_table(target):
    described = load_target(target).describe()
    assert described["inputs"] == 3
    assert [(output["on"], output["care"]) for output in described["outputs"]] == [("96", "ff")]


def test_large_rule_is_packed_into_multiple_words():
    assert load_target(2**40 + 5, inputs=6).on.tolist() == [[5, 256]]


@pytest.mark.parametrize(
    ("name", "shape", "value"),
    [
        ("even-parity-1", (1, 1), lambda r: r == 0),
        ("even-parity-6", (6, 1), lambda r: r.bit_count() in (0, 2, 4, 6)),
        ("odd-parity-4", (4, 1), lambda r: r.bit_count() in (1, 3)),
        ("majority-5", (5, 1), lambda r: r.bit_count() >= 3),
        ("majority-4", (4, 1), lambda r: r.bit_count() >= 3),
        ("multiplexer-11", (11, 1), lambda r: r >> (3 + r % 8) & 1),
        ("comparator-2", (4, 3), lambda r: 1 if r % 4 < r // 4 else 2 if r % 4 == r // 4 else 4),
        ("adder-3", (6, 4), lambda r: r % 8 + r // 8),
        ("multiplier-3", (6, 6), lambda r: (r % 8) * (r // 8)),
    ],
)
def test_benchmark_families_match_reference_functions(name, shape, value):
    table = load_target(name)
    assert (table.inputs, table.outputs) == shape
    numbers = 2 ** np.arange(table.outputs) @ unpack_rows(table.on, table.rows)
    assert numbers.tolist() == [value(row) for row in range(table.rows)]
    assert unpack_rows(table.care, table.rows).all()


def test_outputs_are_selected_by_name():
    table = load_target("adder-1", outputs=["S1", "s0"])
    assert (table.output_names, table.on.tolist()) == (("s1", "s0"), [[8], [6]])


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("256", {}, "from 0 to 255; --inputs"),
        ("-1", {}, "from 0 to 255"),
        (1, {"inputs": 21}, "21 inputs"),
        (1, {"inputs": 0}, "0 inputs"),
        ("multiplexor-11", {}, "did you mean 'multiplexer-11'"),
        ("majority", {}, "needs a size"),
        ("multiplexer-7", {}, "3, 6, 11 or 20"),
        ("even-parity-999999999", {}, "1 to 20"),
        ("adder-11", {}, "22 inputs"),
        ("majority-5", {"inputs": 3}, "has 5 inputs, not 3"),
        ("comparator-2", {"outputs": ["equals"]}, "did you mean 'equal'"),
        ("absent.pla", {}, "absent.pla: No such file"),
        ("book.xlsx", {}, "an Excel workbook; save the sheet as CSV"),
    ],
)
def test_invalid_targets_are_rejected(target, options, message):
    with pytest.raises(InputError, match=message):
        load_target(target, **options)
