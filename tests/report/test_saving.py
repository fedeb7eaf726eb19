import math
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from jaxgp.report.document import Code, Document, Heading, Picture, Table, Text
from jaxgp.report.figures import new_figure, render_figure
from jaxgp.report.formatting import Count
from jaxgp.report.saving import save
from jaxgp.report.summaries import Percentage
from jaxgp.stats import Estimate

UNSAFE_NAME = "<b>& $\\frac{$ \x00\u56de"


def draw_labelled_figure():
    figure, axes = new_figure()
    axes.plot([1, 1e8], [0, 1], label=UNSAFE_NAME)
    axes.set(xscale="log", title=UNSAFE_NAME)
    axes.set_yticks([0, 1], [UNSAFE_NAME, "other"])
    axes.legend()
    return figure


def read_files(directory):
    return {x.relative_to(directory).as_posix(): x.read_bytes() for x in directory.rglob("*.*")}


@pytest.mark.slow
def test_a_saved_document_is_escaped_self_contained_and_deterministic(tmp_path):
    table = Table(UNSAFE_NAME, [UNSAFE_NAME], [[UNSAFE_NAME]], "table")
    blocks = [
        Heading(UNSAFE_NAME),
        Text(UNSAFE_NAME),
        Code(UNSAFE_NAME),
        table,
        Picture("p", UNSAFE_NAME, draw_labelled_figure),
    ]
    settings = matplotlib.rcParams.copy()
    page = save(Document(UNSAFE_NAME, blocks), tmp_path / "a").read_text(encoding="utf-8")
    save(Document(UNSAFE_NAME, blocks), tmp_path / "b")

    files = read_files(tmp_path / "a")
    figures = {"figures/p.svg", "figures/p.pdf", "figures/p-column-0.pdf"}
    assert set(files) == {"report.html", "table.csv", "tables/table.tex", *figures}
    assert files == read_files(tmp_path / "b")
    assert b"CreationDate" not in files["figures/p.pdf"]
    assert "<b>" not in page
    assert page.count("&lt;b&gt;&amp;") == 10
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"]
    texts = list(ElementTree.fromstring(files["figures/p.svg"]).itertext())
    assert texts.count(UNSAFE_NAME.replace("\x00", "\\x00")) == 3
    assert "10⁸" in texts
    assert matplotlib.rcParams.copy() == settings


def test_a_csv_has_plain_numbers_and_no_formulas(tmp_path):
    rows = [
        ["=1+1", Estimate(1500.5, 1000.0, math.inf), Percentage(0.5, 0.25, 0.75), Count(12345)],
        ["b", None, Percentage(0.0, 0.0, 0.1), np.int64(-3)],
    ]
    save(Document("t", [Table("", ["@cell", "cost", "rate", "n"], rows, "t")]), tmp_path)
    assert (tmp_path / "t.csv").read_text().splitlines() == [
        "'@cell,cost,cost low,cost high,rate,rate low,rate high,n",
        "'=1+1,1500.5,1000.0,,0.5,0.25,0.75,12345",
        "b,,,,0.0,0.0,0.1,-3",
    ]
    assert '50% <span class="interval">(25 to 75%)' in (tmp_path / "report.html").read_text()


def test_a_dense_layer_is_rasterised():
    figure, axes = new_figure()
    axes.scatter(np.arange(20_000), np.arange(20_000))
    svg = render_figure(figure, "svg")
    assert b"<image" in svg
    assert len(svg) < 200_000
