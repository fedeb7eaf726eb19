import pytest

from jaxgp.base.errors import InputError
from jaxgp.io.sexpr import format_expression, parse_expression


def test_parser_returns_lower_case_atoms_and_lists():
    assert parse_expression(" X0\n") == "x0"
    assert parse_expression("(AND x0 ; why (not)\n\t(Nor x1 x2)())") == [
        "and",
        "x0",
        ["nor", "x1", "x2"],
        [],
    ]


def test_formatting_inverts_parsing():
    for text in ("x0", "(and x0 (nor x1 x2) ())", "(not " * 20_000 + "x0" + ")" * 20_000):
        assert format_expression(parse_expression(text)) == text


def test_parser_accepts_a_nesting_depth_of_20000():
    expression = parse_expression("(not " * 20_000 + "x0" + ")" * 20_000)
    for _ in range(20_000):
        _, expression = expression
    assert expression == "x0"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(and x0\n  (or x1 x2", r"line 2, column 3: this '\(' is never closed"),
        ("(not x0))", r"line 1, column 9: unmatched '\)'"),
        ("(not x0) x1", "line 1, column 10: text after the end"),
        (" ; nothing", "no expression"),
    ],
)
def test_errors_report_line_and_column(text, message):
    with pytest.raises(InputError, match=message):
        parse_expression(text)
