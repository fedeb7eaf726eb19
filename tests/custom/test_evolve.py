import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import chex
import numpy as np
import pytest

import jaxgp
from jaxgp import InputError
from jaxgp.report.curves import draw_curves
from jaxgp.report.experiment_page import summary_document
from jaxgp.report.terminal import markdown
from jaxgp.stats import median
from tests.cli.test_commands import jaxgp as command  # noqa: F401
from tests.cli.test_commands import parse_json_output
from tests.custom.problems import BitStrings, Bowl, Cube, OneMax, five_bit_onemax

MODULE = "tests.custom.problems"


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "rgat", "hill-climb"])
def test_each_method_solves_a_problem_with_mutation_only_space(method):
    runs = jaxgp.evolve(five_bit_onemax, method, runs=4, budget=600).runs
    assert [(run["solved"], run["best"]) for run in runs] == [(True, "11111")] * 4


def test_settings_are_applied_to_problem_space_and_method():
    cell = jaxgp.evolve_cell(OneMax, bits=7, flip_rate=0.25, population=9)
    (problem,) = cell.task.problems()
    assert (problem.bits, problem.space, cell.method.population) == (7, BitStrings(7, 0.25), 9)
    assert jaxgp.evolve_cell(five_bit_onemax, invert=True).task.problems() == [OneMax(5, True)]
    assert jaxgp.evolve_cell(Cube, max_depth=4).task.problems()[0].space.max_depth == 4
    assert Cube.space.max_depth == 17
    explicit, default = (jaxgp.evolve_cell(Cube, **x).describe() for x in ({"max_depth": 17}, {}))
    assert explicit == default


@pytest.mark.slow
def test_the_command_line_accepts_and_lists_user_settings(command):  # noqa: F811
    line = f"evolve --bits 40 {MODULE}:OneMax --invert --method {MODULE}:LimitedClimbing"
    data = parse_json_output(command(f"{line} --max-count 11 --flip-rate 0.5 --runs 2 --json"))
    assert data["settings"]["problem"]["space"]["flip_rate"] == 0.5
    for run in data["runs"]:
        assert (run["evaluations"], len(run["best"])) == (11, 40)
        assert run["errors"] == run["best"].count("1")
    help_text = " ".join(command(f"{line} --help")[1].split())
    for fragment in ("--bits N [default: 12]", "--max-count N", "a bit flips. [default: 0.1]"):
        assert fragment in help_text
    assert "--length" not in help_text
    data = parse_json_output(
        command(f"circuit 150 --method {MODULE}:LimitedClimbing --max-count 5 --runs 1 --json")
    )
    assert data["runs"][0]["evaluations"] == 5
    status, _, errors = command(f"evolve {MODULE}:OneMax --zigzag 3")
    assert status == 2 and "@dataclass" in errors


@pytest.mark.slow
def test_study_sweeps_problem_settings_and_loads_without_user_code(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("problems.py"), tmp_path / "swept_problems.py")
    (tmp_path / "study.toml").write_text(
        "runs = 6\nbudget = 300\n[[problems]]\nproblem = 'swept_problems:OneMax'\nbits = [4, 6]\n"
        "[[methods]]\nmethod = ['rgat', 'hill-climb']"
    )
    result = jaxgp.run(tmp_path / "study.toml", out=tmp_path / "out")
    monkeypatch.setitem(sys.modules, "swept_problems", None)
    assert [(pair.first, pair.second) for pair in jaxgp.compare(tmp_path / "out")] == [
        (f"OneMax rgat bits={bits}", f"OneMax hill-climb bits={bits}") for bits in (4, 6)
    ]
    regenerated = jaxgp.write_report(tmp_path / "out")
    assert [cell.runs for cell in regenerated.cells] == [cell.runs for cell in result.cells]


@pytest.mark.slow
def test_a_comparison_reports_changed_problem_code():
    def make_weighted_problem(weight):
        class Edited(OneMax):
            def score(self, genome):
                return weight * super().score(genome)

        return Edited(4)

    cells = [(1, "gp"), (1, "rgat"), (2, "rgat")]
    results = [
        jaxgp.evolve(make_weighted_problem(x), method, runs=2, budget=50) for x, method in cells
    ]
    assert ["code differs" in pair.caveat for pair in jaxgp.compare(*results)] == [0, 1, 1]


@pytest.mark.slow
def test_cells_that_differ_in_a_float_field_use_separate_values():
    centres = np.array([1.0, 3.0, 5.0])
    cells = [jaxgp.evolve_cell(Bowl, "rgat", centre=x, runs=2, label=x) for x in centres]
    heights = [cell.best["height"] for cell in jaxgp.run_cells(cells).cells]
    chex.assert_trees_all_close(np.array(heights), centres, atol=0.5)


@pytest.mark.slow
def test_float_errors_are_stored_resumed_and_reported(tmp_path):
    settings = {"budget": 400, "out": tmp_path}
    first = jaxgp.evolve(Bowl, "hill-climb", runs=4, **settings).runs
    result = jaxgp.evolve(Bowl, "hill-climb", runs=8, **settings)
    assert result.runs[:4] == first
    errors = result.only_cell.column("errors")
    assert [run["solved"] for run in result.runs] == list(errors < 1e-3)
    summary = markdown(summary_document(result))
    assert f"| median errors | {np.median(errors):.4g} (" in summary
    assert f"has an error of {errors.min():.6g}" in summary and "median height" in summary
    assert draw_curves(result.cells).axes[1].get_yscale() == "log"
    with pytest.raises(InputError, match="centre"):
        jaxgp.evolve(Bowl, "hill-climb", centre=4.0, runs=8, **settings)


@pytest.mark.slow
def test_negative_and_nan_errors_are_reported(command, tmp_path):  # noqa: F811
    result = jaxgp.evolve(Bowl, "hill-climb", depth=50.0, runs=8, budget=100)
    assert draw_curves(result.cells).axes[1].get_ylim()[0] < -45
    line = f"evolve {MODULE}:Bowl --method hill-climb --budget 1 --runs 8 --out out --json"
    status, output, _ = command(line)
    runs = json.loads(output, parse_constant=pytest.fail)["runs"]
    assert status == 0 and None in [run["errors"] for run in runs]


@pytest.mark.slow
def test_a_tree_is_drawn_in_the_report(tmp_path):
    result = jaxgp.evolve(Cube, population=50, max_size=32, runs=2, out=tmp_path)
    assert result.best["solved"]
    assert (tmp_path / "figures" / "best-0.svg").exists()


def test_median_confidence_interval_matches_sign_test():
    assert median(np.arange(1.0, 21)) == (10.5, 6, 15)
    assert median(np.array([1, 2, 3, 4, 5, np.nan])) == (3.5, 1, np.inf)
    assert str(median(np.array([3e-9, 1e30, 2e-9]))) == "3e-09"


class NoScore(jaxgp.Problem):
    space = BitStrings(3)


class NoSpace(jaxgp.Problem):
    def score(self, genome):
        return 0


class SpaceIsAClass(NoSpace):
    space = BitStrings


class Undecorated(NoSpace):
    space = BitStrings(3)
    width: int = 3


class HasInstanceAttribute(Undecorated):
    def __init__(self):
        self.weight = 2


@dataclass(frozen=True)
class ConflictingNames(NoSpace):
    size: int
    budget: int = 5
    population: int = 5
    space = BitStrings(3)


@pytest.mark.parametrize(
    ("problem", "settings", "remedy"),
    [
        (len, {}, "must be a subclass of jaxgp.Problem"),
        (f"{MODULE}:OneMix", {}, "did you mean 'OneMax'"),
        (NoScore, {}, "add `def score"),
        (NoSpace, {}, "NoSpace has no space"),
        (SpaceIsAClass, {}, "is a class: call it"),
        (Undecorated, {"width": 4}, r"width is not a dataclass field"),
        (HasInstanceAttribute, {}, r"weight is not a dataclass field"),
        (ConflictingNames, {}, "'size'; give it as a setting"),
        (ConflictingNames, {"size": 1, "budget": 9}, "budget is a setting of both"),
        (ConflictingNames, {"size": 1, "population": 9}, "population is a setting of both"),
        (OneMax, {"bit": 3}, "did you mean 'bits'"),
        (OneMax, {"bits": "3"}, "bits must be a number"),
        (OneMax, {"length": 3}, "no setting 'length'"),
        (Cube, {"gates": 3}, "gates has no effect"),
    ],
)
def test_invalid_problem_or_setting_raises_error_with_suggested_fix(problem, settings, remedy):
    with pytest.raises(InputError, match=remedy):
        jaxgp.evolve(problem, **settings)
