"""Tests that a run's reported success matches the float64 evaluation of its formula."""

import numpy as np
import pytest

import jaxgp
from jaxgp.regression import load_data
from jaxgp.regression.domain import RegressionDomain
from tests.regression.reference_formulas import evaluate_s_expression

# Float32 rounds x + 1e-9 * x * x to x, so it accepts the formula x. Float64 needs a second term.
X = np.linspace(1, 2, 20)
NEAR_LINE = (X, X + 1e-9 * X**2)
SETTINGS = {"tolerance": 1e-13, "test_share": 0, "functions": "add,sub,mul", "runs": 4}
GP = {"population": 40, "generations": 4}


def assert_success_matches_formulas(result, data):
    tolerance = result.only_cell.settings["problem"]["tolerance"]
    for run in result.runs:
        residuals = evaluate_s_expression(run["best"], data.train.inputs) - data.train.targets
        assert run["solved"] == (np.abs(residuals).max() <= tolerance)
    assert result.summary["solved"] == sum(run["solved"] for run in result.runs)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hill-climb", "cgp"])
def test_runs_continue_after_a_false_positive(method):
    result = jaxgp.regress(NEAR_LINE, method, budget=200, **SETTINGS)
    assert [run["run"] for run in result.runs] == [0, 1, 2, 3]
    assert_success_matches_formulas(result, load_data(NEAR_LINE, test_share=0))
    for run in result.runs:
        assert run["solved"] or run["evaluations"] == result.only_cell.settings["budget"]


def test_unverified_float32_score_accepts_a_false_positive():
    cell = jaxgp.regress_cell(NEAR_LINE, **SETTINGS, **GP)
    (problem,) = cell.task.problems()
    tree = problem.space.from_text("x0")
    assert problem.score(tree).solved
    assert not problem.with_verification().score(tree).solved


@pytest.mark.slow
def test_repeated_runs_equal_runs_verified_from_the_start(monkeypatch, tmp_path):
    settings = SETTINGS | GP | {"history": True}
    repeated = jaxgp.regress(NEAR_LINE, out=tmp_path / "repeated", **settings)
    assert [run["evaluations"] for run in repeated.runs] == [200] * 4
    search = RegressionDomain.build_search

    def search_with_verification(domain, *arguments):
        task, method = search(domain, *arguments)
        return domain.with_verification(task), method

    monkeypatch.setattr(RegressionDomain, "build_search", search_with_verification)
    verified = jaxgp.regress(NEAR_LINE, out=tmp_path / "verified", **settings)
    assert repeated.runs == verified.runs == jaxgp.load(tmp_path / "repeated").runs


def test_step_function_from_float32_rounding_is_not_a_solution():
    x = np.arange(40.0)
    cell = jaxgp.regress_cell((x, x >= 36), test_share=0)
    (problem,) = cell.task.problems()
    # Adding 6e8, where float32's spacing is 64, rounds x - 3.5 to 0 or 64.
    tree = problem.space.from_text("(sub (add (sub x0 3.5) 6e8) 6e8)")
    score = problem.with_verification().score_cases(tree)
    assert problem.score(tree).solved
    assert not score.solved and score.errors > 0.1 and score.cases.min() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [None, 1e-9])
def test_linear_function_of_timestamps_is_solved_in_first_generation(tolerance):
    level = np.arange(30.0)
    data = (1.7e9 + 21_001 * level, level)
    result = jaxgp.regress(data, tolerance=tolerance, runs=20, population=200, generations=3)
    assert_success_matches_formulas(result, load_data(data))
    assert all(run["solved"] and run["evaluations"] <= 200 for run in result.runs)


@pytest.mark.slow
def test_custom_fitness_function_determines_success():
    def score_as_solved(problem, genome):
        return jaxgp.Score(problem.score(genome).errors, solved=True)

    result = jaxgp.regress(NEAR_LINE, fitness=score_as_solved, method="rgat", **SETTINGS)
    assert [run["solved"] for run in result.runs] == [True] * 4


@pytest.mark.slow
def test_follow_continues_after_a_false_positive():
    cell = jaxgp.regress_cell(NEAR_LINE, "rgat", budget=200, **SETTINGS)
    *_, last = jaxgp.follow(cell)
    assert not last.tally.solved and last.tally.evaluations == 200
