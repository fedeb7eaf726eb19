import io
import math
import re
import sys

import pytest

from jaxgp.report.document import Code, Document, Heading, Picture, Table, Text
from jaxgp.report.formatting import Count
from jaxgp.report.terminal import markdown, show
from jaxgp.stats import Estimate

WIDE_TABLE = Table(
    "Costs",
    ["cell", "candidates per solution", "effort", "work"],
    [
        [
            "a long name",
            Estimate(1234567, 1000001, 7654321),
            Estimate(math.inf, 4e6, math.inf),
            None,
        ],
        ["b", None, None, Count(10**15)],
    ],
)


def raise_draw_error():
    raise AssertionError("a picture was drawn")


@pytest.fixture
def terminal_width_setter(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    return lambda width: monkeypatch.setenv("COLUMNS", str(width))


def test_markup_and_control_characters_are_printed_literally(capsys):
    text = "[bold]x[/] :smile: \x1b[2J\r\u202e"
    blocks = [Heading(text), Text(text), Code(text), Table(text, [text], [[text]])]
    show(Document(text, [*blocks, Picture("p", "caption", raise_draw_error)]))
    printed = capsys.readouterr().out
    assert printed.count(r"[bold]x[/] :smile: \x1b[2J\r\u202e") == 7
    assert "caption" not in printed


def test_piped_output_is_not_wrapped(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    show(Document("t", [WIDE_TABLE, Text("word " * 40 + "end")]))
    printed = capsys.readouterr().out
    assert re.search(r"a long name +1,234,567 \(1,000,001 to 7,654,321\) +> 4,000,000", printed)
    assert "word " * 40 + "end" in printed


@pytest.mark.parametrize(("width", "fits"), [(10, False), (70, True), (200, True)])
def test_a_narrow_terminal_does_not_truncate_numbers(capsys, terminal_width_setter, width, fits):
    terminal_width_setter(width)
    show(Document("t", [WIDE_TABLE]))
    printed = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    for number in ("1,234,567", "1,000,001", "7,654,321", "4,000,000", f"{10**15:,}"):
        assert number in printed
    assert (max(map(len, printed.splitlines())) <= width) == fits


def test_non_ascii_characters_are_escaped_on_an_ascii_stream(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", stream)
    show(Document("caf\u00e9", [Table("", ["name"], [["\u56de"]])]))
    stream.flush()
    assert b"caf\\xe9" in stream.buffer.getvalue()
    assert b"\\u56de" in stream.buffer.getvalue()


def test_markdown_syntax_is_escaped():
    table = Table("", ["a|b", "n"], [["<b>*x*\ny", "> 5"], ["too_deep", None]])
    blocks = [Text("# [a](b)"), table, Code("```"), Picture("curve", "Caption.", raise_draw_error)]
    assert markdown(Document("T", blocks)).split("\n\n") == [
        "# T",
        r"\# \[a\](b)",
        "| a\\|b | n |\n|---|--:|\n| \\<b>\\*x\\* y | > 5 |\n| too_deep |  |",
        "````\n```\n````",
        "![curve](figures/curve.svg)",
        "Caption.\n",
    ]
