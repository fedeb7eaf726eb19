import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image

import jaxgp
from jaxgp.report.document import Document, Picture, Table
from jaxgp.report.figures import new_figure

SPECIAL_CHARACTERS = r"[1] a_b & 50% #1 $x$ {y} \relax ~ ^ <a|b> -- " + '"q"'


@pytest.fixture(scope="module")
def sweep_result(result_factory):
    """Return a result with 12 cells, whose long labels differ only in the middle."""
    labels = [
        f"a rather long name of a problem, gp rate={k} and a long tail too" for k in range(12)
    ]
    cells = [jaxgp.circuit_cell(150, "gp", runs=10, population=20, label=x) for x in labels]
    return result_factory(cells)


def test_special_characters_are_escaped_in_latex():
    assert jaxgp.latex(
        Table("two\nlines", ["*", "n"], [[SPECIAL_CHARACTERS, -1.5]])
    ).splitlines() == [
        "% two lines",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"{*} & n \\",
        r"\midrule",
        r"{[}1] a\_b \& 50\% \#1 \$x\$ \{y\} \textbackslash{}relax \textasciitilde{} "
        r"\textasciicircum{} \textless{}a\textbar{}b\textgreater{} -{}- "
        r"{\ttfamily\char34}q{\ttfamily\char34} & $-$1.5 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_tables_compile(sweep_result, tmp_path):
    names = ("summary", "final", "work", "ranking", "comparisons", "settings", "settings-by-cell")
    tables = [jaxgp.latex(name, sweep_result) for name in names]
    tables.append(
        jaxgp.latex(
            Table(SPECIAL_CHARACTERS, [SPECIAL_CHARACTERS], [[SPECIAL_CHARACTERS], ["* !` '' é"]])
        )
    )
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text("\n".join([start, *tables, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "t.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=100)


@pytest.mark.slow
def test_a_table_has_the_selected_columns(sweep_result):
    lines = jaxgp.latex(
        "summary", sweep_result, columns="method, Koza's minimum, mean errors"
    ).split("\n")
    koza = sweep_result.cells[0].summary["koza_minimum"]
    assert lines[5].startswith(f"gp & {koza:,.0f} & 1 (")
    with pytest.raises(jaxgp.InputError, match=r"a column must be one of .*effort"):
        jaxgp.latex("summary", sweep_result, columns=["efort"])
    with pytest.raises(jaxgp.InputError, match="one of summary, final, work, ranking"):
        jaxgp.latex("sumary", sweep_result)


@pytest.mark.parametrize("panel", ["errors", "costs"])
def test_twelve_cells_fit_a_column_with_distinct_labels(sweep_result, panel, tmp_path):
    figure = jaxgp.figure(panel, sweep_result, save=tmp_path / "f.png")
    assert Image.open(tmp_path / "f.png").width == 3.33 * 400
    texts = [x for x in figure.findobj(Text) if x.get_visible() and x.get_text()]
    assert {f"rate={k}" for k in range(12)} <= {x.get_text() for x in texts}
    assert min(x.get_fontsize() for x in texts) >= 7
    bounds = figure.get_tightbbox()
    assert bounds.x0 >= 0 and bounds.x1 <= 3.33 and bounds.y0 >= 0
    for legend in figure.legends:
        assert len({line.get_marker() for line in legend.legend_handles}) == 12


@pytest.mark.slow
def test_the_x_axis_converts_to_generations_and_to_cases(sweep_result, monkeypatch, tmp_path):
    cell = sweep_result.cells[3]
    solved_at = np.sort(cell.column("evaluations")[cell.column("solved")])
    figure = jaxgp.figure("success", sweep_result, by="generation", cells=3)
    assert figure.axes[0].lines[0].get_xdata()[1:6].tolist() == ((solved_at - 1) // 20).tolist()
    figure.savefig(tmp_path / "f.pdf")
    assert b"Type3" not in (tmp_path / "f.pdf").read_bytes()

    for index, other_cell in enumerate(sweep_result.cells):
        monkeypatch.setitem(other_cell.settings, "cases_each", 2.0 if index == 3 else 800.0)
    (axes,) = jaxgp.figure("success", sweep_result, by="cases", cells=cell.label).axes
    assert axes.lines[0].get_xdata()[1:6].tolist() == (2 * solved_at).tolist()
    assert jaxgp.rank(sweep_result, by="cases")[0].cell == 3
    row = jaxgp.latex("summary", sweep_result, columns="cell,Koza's minimum,unit", by="cases")
    assert f"\n3 & {2 * cell.summary['koza_minimum']:,.0f} & cases" in row


def test_a_panel_can_be_extracted_from_any_figure():
    def draw_panels():
        figure, (left, right) = new_figure(1, 2, sharey=True)
        left.set_ylabel("shared")
        right.plot([0, 1], label="one")
        right.plot([1, 0], label="other")
        return figure

    figure = jaxgp.figure("pair:1", Document("", [Picture("pair", "", draw_panels)]), width=3)
    (axes,) = figure.axes
    assert (figure.get_figwidth(), axes.get_ylabel()) == (3, "shared")
    assert [line.get_linestyle() for line in axes.lines] == ["-", "--"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["one", "other"]


@pytest.mark.parametrize(
    ("panel", "settings", "message"),
    [
        ("eror", {}, "one of success, errors, size, costs, curves-0"),
        ("size", {"cells": "3-12"}, "numbers from 0 to 11"),
        ("size", {"save": "f.jpg"}, "end the name with .pdf, .svg or .png"),
        ("size", {"width": 0}, "width must be"),
        ("costs", {"by": "generation"}, "by evaluations or by cases"),
        ("curves-0", {"by": "generation"}, "by has no effect"),
    ],
)
def test_invalid_figure_arguments_are_rejected(sweep_result, panel, settings, message):
    with pytest.raises(jaxgp.InputError, match=message):
        jaxgp.figure(panel, sweep_result, **settings)


@pytest.mark.parametrize(
    ("top", "labels"),
    [(2e5, ["1,000", "10,000", "100,000"]), (2e6, ["10³", "10⁴", "10⁵", "10⁶"])],
)
def test_a_logarithmic_axis_has_one_notation(top, labels):
    figure, axes = new_figure()
    axes.set(yscale="log", ylim=(500, top))
    figure.draw_without_rendering()
    assert [
        x.get_text() for x in axes.get_yticklabels() if 500 < x.get_position()[1] < top
    ] == labels


def test_costs_are_grouped_by_problem_and_lower_bounds_extend_to_the_axis_limit(result_factory):
    cells = [jaxgp.circuit_cell(x, method, runs=4) for method in ("gp", "rgat") for x in (30, 150)]
    figure = jaxgp.figure("costs", result_factory(cells, solve_interval=0))
    (axes,) = figure.axes
    assert [x.get_text() for x in axes.get_yticklabels()] == [cells[k].label for k in (0, 2, 1, 3)]
    assert [line[-1, 0] for line in axes.collections[0].get_segments()] == [axes.get_xlim()[1]] * 4
    assert "no solution" in figure.legends[0].get_texts()[0].get_text()
