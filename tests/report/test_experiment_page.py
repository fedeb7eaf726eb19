import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import jaxgp
from jaxgp.ants.catalogue import load_trail
from jaxgp.ants.replay import load_stored_trail
from jaxgp.report.curves import compute_progress_line
from jaxgp.report.document import Picture
from jaxgp.report.experiment_page import summary_document, write_report
from jaxgp.report.figures import render_figure
from jaxgp.report.full_page import build_full_document
from jaxgp.report.settings import build_settings_tables
from jaxgp.report.terminal import markdown

HUGE_PROGRAM = "(and x0 " * 3000 + "x1" + ")" * 3000


def make_cell(target=150, method="hill-climb", runs=10, **settings):
    return jaxgp.circuit_cell(target, method, runs=runs, **settings)


def get_picture_blocks(document):
    return {block.name: block for block in document.blocks if isinstance(block, Picture)}


def test_the_summary_has_the_statistics_and_a_truncated_program(result_factory):
    result = result_factory([make_cell()], HUGE_PROGRAM)
    text = markdown(summary_document(result))
    cost = result.cells[0].column("evaluations").sum() / 5
    assert "seed 7. Device: CPU x 1" in text
    assert "| success rate | 50% (23.7 to 76.3%) |" in text
    assert f"| candidates per solution | {cost:,.0f} (" in text
    assert "| rejected as too deep | 30 |  |\n| rejected as too large | 40 |" in text
    assert text.count(") | whole circuits |") == 2
    assert "123,456,789,010" in text
    assert "(and x0 (and x0" in text
    assert len(text) < 2000


def test_the_summary_does_not_import_matplotlib_or_scipy_stats(pytestconfig):
    code = (
        "import sys, jaxgp.report.experiment_page, jaxgp.report.terminal\n"
        "assert not {'matplotlib', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=pytestconfig.rootpath)


def test_progress_is_the_mean_of_each_runs_best_so_far(result_factory):
    (runs,) = result_factory([make_cell(runs=30)]).cells
    lines = compute_progress_line(runs, "errors"), compute_progress_line(runs, "size")
    histories = [history.tolist() for _, history in runs.histories()]
    assert lines[0].x[[0, -1]].tolist() == [1, runs.column("evaluations").max()]
    for evaluations, errors, size in zip(
        lines[0].x, *(np.transpose(x[1:4]) for x in lines), strict=True
    ):
        best_rows = [[row for row in history if row[0] <= evaluations][-1] for history in histories]
        assert np.allclose([errors[0], size[0]], np.mean(best_rows, axis=0)[1:])
        assert errors[1] <= errors[0] <= errors[2]


def test_only_cells_of_one_problem_are_compared(result_factory):
    custom_cell = make_cell(fitness=lambda problem, genome: 0, label="own fitness")
    document = build_full_document(
        result_factory([make_cell(), make_cell(30), make_cell(method="gp"), custom_cell])
    )
    (pairs,) = (x for x in document.blocks if getattr(x, "name", "") == "comparisons")
    assert [row[:2] for row in pairs.rows] == [
        ["rule-150 hill-climb", "rule-150 gp"],
        ["rule-150 hill-climb", "own fitness"],
        ["rule-150 gp", "own fitness"],
    ]
    assert {"costs", "curves-2", "best-3"} <= set(get_picture_blocks(document))
    assert "method.population = 50" in markdown(document)
    assert "fitness = \\<lambda>" in markdown(document)


@pytest.mark.parametrize(
    ("cell_factory", "listed", "omitted"),
    [
        (lambda: make_cell(method="gp"), "gates generations", "initial_depth tournament_size"),
        (lambda: make_cell("adder-1", "gp"), "generations", "mutation"),
        (lambda: make_cell(method="gp", budget=99), "population", "generations"),
        (lambda: make_cell(method="rgat"), "gates", "inner_rate max_depth"),
        (lambda: jaxgp.ant_cell(None, "tree-adf"), "initial_depth tournament_size", "gates"),
    ],
)
def test_only_active_settings_are_listed(result_factory, cell_factory, listed, omitted):
    (table,) = build_settings_tables(result_factory([cell_factory()]))
    names = {name.rpartition(".")[2] for name, _ in table.rows}
    assert names >= set(listed.split())
    assert not names & set(omitted.split())


def test_report_of_one_unsolved_run_has_bounds_and_removes_stale_figures(result_factory, tmp_path):
    write_report(result_factory([make_cell()]), tmp_path)
    assert (tmp_path / "figures" / "best-0.pdf").exists()
    page = write_report(
        result_factory([make_cell(runs=1)], HUGE_PROGRAM, solve_interval=0), tmp_path
    ).read_text("utf-8")
    assert "No run found a solution" in page
    assert '<td class="number">&gt; ' in page
    assert "is not drawn" in page
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"curves-0"}


@pytest.mark.slow
@pytest.mark.parametrize("problems", [1, 100])
def test_a_large_sweep_has_a_bounded_figure_count(result_factory, problems):
    bases = [make_cell(target) for target in range(1, problems + 1)]
    result = result_factory([replace(bases[k % problems], label=f"cell {k}") for k in range(200)])
    document = build_full_document(result)
    assert len(get_picture_blocks(document)) <= 13
    assert "| cell 199 | 10 | 5 |" in markdown(document)
    assert ("too many for a page" in markdown(document)) == (problems == 1)
    for name in ("costs", "curves-0"):
        assert len(render_figure(get_picture_blocks(document)[name].draw(), "svg")) < 300_000


def test_several_outputs_are_drawn_with_shared_gates(result_factory):
    result = result_factory([make_cell("adder-1")], "(nor (and x0 x1) (nor x0 x1)) | (and x0 x1)")
    labels = [
        x.get_text()
        for x in get_picture_blocks(build_full_document(result))["best-0"].draw().axes[0].texts
    ]
    assert sorted(labels) == ["a0", "and", "b0", "nor", "nor", "s0", "s1"]


def test_a_program_in_a_custom_notation_is_listed_but_not_drawn(result_factory):
    text = markdown(build_full_document(result_factory([make_cell()], "x0 AND x1")))
    assert "x0 AND x1" in text
    assert "This program is not drawn" in text


def test_an_ant_is_replayed_with_the_settings_of_its_cell(result_factory):
    settings = {"temperament": "hyper", "registers": 8, "max_moves": 3}
    result = result_factory([jaxgp.ant_cell(None, "linear", runs=2, **settings)], "080")
    walk = jaxgp.replay("080", **settings)
    document = build_full_document(result)
    titles = [
        text.get_text() for text in get_picture_blocks(document)["path-0"].draw().axes[0].texts
    ]
    assert [int(title.split()[3]) for title in titles] == walk.food
    assert 0 < max(walk.food) <= 3
    assert "\n".join(walk.listing) in markdown(document)


def test_a_published_trail_is_drawn_only_if_its_checksum_matches(
    result_factory, shared, monkeypatch, tmp_path
):
    monkeypatch.setenv("JAXGP_TRAILS", str(shared / "trails"))
    result = result_factory(
        [jaxgp.ant_cell("santa-fe", "tree", runs=2)], "(if-food-ahead move left)"
    )
    problem = result.cells[0].settings["problem"]
    assert np.array_equal(load_stored_trail(problem).parts, load_trail("santa-fe").parts)
    assert {"best-0", "path-0"} <= set(get_picture_blocks(build_full_document(result)))

    problem["checksum"] += 1
    assert "differs from the one" in markdown(build_full_document(result))
    monkeypatch.setenv("JAXGP_TRAILS", str(tmp_path))
    assert "not on this computer" in markdown(build_full_document(result))
    assert set(get_picture_blocks(build_full_document(result))) == {"curves-0", "best-0"}
