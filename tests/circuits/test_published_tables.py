"""Tests published truth-table files against their known functions and against ABC's parser."""

import re
import shutil

import pytest

from jaxgp.circuits.targets import load_target
from jaxgp.circuits.truth_table import unpack_rows
from tests.circuits.abc_proof import check_equivalence_with_abc

# For the digits 0 to 9, the lit segments of a display.
SEGMENTS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def convert_bits_to_int(bits):
    """Convert `bits`, most significant first, to an integer."""
    return int("".join(map(str, bits)), 2)


def convert_int_to_bits(value, width):
    return [value >> bit & 1 for bit in reversed(range(width))]


REFERENCE_FUNCTIONS = {
    "xor5.pla": lambda x: [sum(x) % 2],
    "rd53.pla": lambda x: [sum(x) >> 2, sum(x) & 1, sum(x) >> 1 & 1],
    "squar5.pla": lambda x: convert_int_to_bits(convert_bits_to_int(x) ** 2 // 4, 8),
    "ex10.truth": lambda x: [sum(x) >= 3],
    "ex11.truth": lambda x: [sum(x) >= 4],
    "ex16.truth": lambda x: sorted(x),
    "ex41.truth": lambda x: [sum(x) & 1, sum(x) >> 2, sum(x) >> 1 & 1],
    "epar8.plu": lambda x: [sum(x) % 2 == 0],
    "add1c.plu": lambda x: convert_int_to_bits(sum(x), 2),
    "add2c.plu": lambda x: convert_int_to_bits(
        convert_bits_to_int(x[:2]) + convert_bits_to_int(x[2:4]) + x[4], 3
    ),
    "mul3.plu": lambda x: convert_int_to_bits(
        convert_bits_to_int(x[:3]) * convert_bits_to_int(x[3:]), 6
    ),
}


def read_published_table(shared, name):
    table = load_target(shared / "truth-tables" / name)
    rows = [[row >> i & 1 for i in range(table.inputs)] for row in range(table.rows)]
    return rows, unpack_rows(table.on, table.rows), unpack_rows(table.care, table.rows)


@pytest.mark.parametrize("name", REFERENCE_FUNCTIONS)
def test_published_tables_match_reference_functions(shared, name):
    rows, on, care = read_published_table(shared, name)
    assert on.T.tolist() == [REFERENCE_FUNCTIONS[name](row) for row in rows]
    assert care.all()


def test_seven_segment_decoder_matches_digit_segments(shared):
    rows, all_on, all_care = read_published_table(shared, "dekoder.pla")
    for row, on, care in zip(rows, all_on.T, all_care.T, strict=True):
        digit = convert_bits_to_int(row)
        assert care.tolist() == [digit < 10] * 7
        assert digit >= 10 or on.tolist() == [segment in SEGMENTS[digit] for segment in "abcdefg"]


@pytest.mark.parametrize(
    "name",
    [
        *("bw.pla", "con1.pla", "inc.pla", "misex1.pla", "rd73.pla", "wim.pla"),
        *("ex00.truth", "ex35.truth"),
    ],
)
def test_parsed_table_is_equivalent_to_abc_result(shared, tmp_path, name):
    _, on, care = read_published_table(shared, name)
    path = shutil.copyfile(shared / "truth-tables" / name, tmp_path / name)
    if name.endswith(".truth"):
        assert care.all()
        assert check_equivalence_with_abc(path, on, "read_truth -xf")
    else:
        # ABC does not accept 2 as a synonym of -.
        rows = re.sub(r"(?m)^[01].*", lambda row: row[0].replace("2", "-"), path.read_text())
        path.write_text(rows)
        assert check_equivalence_with_abc(path, on, "read_pla")
        assert check_equivalence_with_abc(path, on | ~care, "read_pla -d")
