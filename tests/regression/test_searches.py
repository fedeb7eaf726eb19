"""End-to-end tests of searches through the API and the command line."""

import json
import math
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp import InputError, cli
from jaxgp.engine import devices
from jaxgp.regression import load_data
from jaxgp.regression.problem import Regression, build_primitives
from jaxgp.regression.units import build_leaves
from jaxgp.trees import PrimitiveSpace
from tests.regression.reference_formulas import (
    compute_rmse,
    evaluate_equation,
    evaluate_infix,
    evaluate_python_export,
    evaluate_s_expression,
)

# Most tests use `SETTINGS`, so that equal array shapes let them share compiled code.
SETTINGS = {"population": 60, "generations": 8, "runs": 6}
OPTIONS = [f"--{name}={value}" for name, value in SETTINGS.items()]
FUNCTION_NAMES = ["add", "sub", "mul", "div", "sin", "cos", "exp", "log"]


def write_csv(path, inputs, targets, header="a,b,y"):
    np.savetxt(path, np.column_stack([inputs, targets]), "%.17g", ",", header=header, comments="")
    return path


@pytest.fixture
def inputs():
    """Return integer inputs with zeros and duplicates, which trigger protected div and log."""
    return np.random.RandomState(0).randint(-3, 4, (40, 2)).astype(float)


@pytest.fixture
def data_file(tmp_path, inputs):
    a, b = inputs.T
    return write_csv(tmp_path / "table.csv", inputs, np.where(b, a / (b + (b == 0)), 1) + a * a / 3)


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs a command in this process, where JAX is already configured."""
    monkeypatch.setattr(devices, "configure", lambda cores: None)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxgp", *map(str, arguments)])
        status = 0
        try:
            cli.main()
        except SystemExit as system_exit:
            status = system_exit.code
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run_command


def build_problem(data, scaling, functions=FUNCTION_NAMES):
    primitives = build_primitives(functions, build_leaves(data, scaling), "uniform")
    return Regression.from_data(data, PrimitiveSpace(primitives, max_size=16), scaling, 0.01)


def evaluate_tree(problem, text):
    """Return the float32 score of the tree `text`, its reported formula and its float64 metrics."""
    genome = problem.space.from_text(text)
    texts, columns = problem.results(type(genome)(*(part[None] for part in genome)))
    return problem.score(genome), texts[0], {name: x[0] for name, x in columns.items()}


@pytest.mark.slow
@pytest.mark.parametrize("scaling", [False, True])
def test_every_format_reproduces_the_reported_errors(data_file, tmp_path, scaling):
    result = jaxgp.regress(data_file, scaling=scaling, **SETTINGS)
    data = load_data(data_file)
    assert any(run["protected_rows"] for run in result.runs)
    for run in result.runs:
        formula = jaxgp.best_formula(result, run["run"])
        formula.save(tmp_path / "f.py")
        for rows, name in ((data.train, "errors"), (data.test, "test_errors")):
            for values in (
                evaluate_s_expression(run["best"], rows.inputs),
                evaluate_equation(formula, rows.inputs),
                evaluate_python_export(tmp_path / "f.py", rows.inputs),
            ):
                assert compute_rmse(values, rows.targets) == pytest.approx(run[name], abs=1e-12)


@pytest.mark.slow
def test_search_is_independent_of_the_test_rows(data_file, tmp_path, inputs):
    tests = [write_csv(tmp_path / f"{k}.csv", inputs[:k], np.arange(k)) for k in (5, 9)]
    first, second = (jaxgp.regress(data_file, test=test, **SETTINGS).runs for test in tests)
    for run, other in zip(first, second, strict=True):
        assert run["test_errors"] != other["test_errors"]
        assert (run["best"], run["errors"]) == (other["best"], other["errors"])


@pytest.mark.parametrize(
    ("origin", "unit", "magnitude"),
    [
        (0, 1, 1e-6),
        (1.7e9, 1, 1),
        (0, 1e25, 1e28),
        (0, 1e-45, 1e-20),
        (0, 1, 4e-35),
        (0, 1e-250, 1e-200),
        (0, 1e300, 1e290),
    ],
)
def test_product_target_is_solved_at_any_data_scale(inputs, origin, unit, magnitude):
    a, b = inputs.T + 3
    data = (np.column_stack([origin + a * unit, b]), magnitude * (1e9 + 2 * a * b))
    best = jaxgp.regress(data, **SETTINGS).best
    assert best["solved"] and best["test_errors"] < 1e-5 * magnitude
    values = evaluate_s_expression(best["best"], data[0].T)
    assert compute_rmse(values / magnitude, data[1] / magnitude) < 1e-5


def test_input_with_large_spread_gets_a_rescaled_leaf(inputs):
    data = load_data((inputs * [1, 1000], inputs.sum(axis=1)), test_share=0)
    score, text, metrics = evaluate_tree(build_problem(data, True), "(add x0 (add z1 z1))")
    assert text == "(add x0 (add (mul 0.0005 x1) (mul 0.0005 x1)))"
    assert score.solved and metrics["errors"] < 1e-12


def test_solution_must_be_within_tolerance_on_every_row():
    data = load_data("koza-1")
    problem = build_problem(data, False)
    quartic = "(mul x0 (add 1.0 (mul x0 (add 1.0 (mul x0 (add {} x0))))))"
    assert evaluate_tree(problem, quartic.format(1.0))[0].solved
    score, _, metrics = evaluate_tree(problem, quartic.format(1.02))
    assert not score.solved and metrics["errors"] < 0.01
    assert score.errors == pytest.approx(metrics["errors"], rel=1e-4)


@pytest.mark.parametrize("scaling", [False, True])
def test_overflow_and_nan_make_errors_infinite(scaling):
    problem = build_problem(load_data("keijzer-8"), scaling)
    for text in ("(exp (exp x0))", "(sin (exp (exp x0)))"):
        score, _, metrics = evaluate_tree(problem, text)
        assert not score.solved
        assert score.errors == metrics["errors"] == metrics["test_errors"] == math.inf


def test_formula_includes_scaling_and_ignores_rounding_noise(inputs):
    data = load_data((inputs, 5 - 2 * inputs[:, 1]), test_share=0)
    problem = build_problem(data, True)
    assert evaluate_tree(problem, "x1")[1] == "(add 5.0 (mul -2.0 x1))"
    _, text, metrics = evaluate_tree(problem, "(sub (add x1 0.1) x1)")
    assert float(text) == pytest.approx(data.train.targets.mean())
    assert metrics["errors"] == pytest.approx(data.train.targets.std())


def test_keijzer_inverse_and_negation_are_formatted_as_div_and_sub():
    problem = build_problem(load_data("keijzer-8"), False, ["inv", "neg", "sqrt"])
    score, text, metrics = evaluate_tree(problem, "(inv (neg (sqrt (neg x0))))")
    assert text == "(div 1.0 (sub 0.0 (sqrt (sub 0.0 x0))))"
    assert score.errors == pytest.approx(metrics["errors"]) and metrics["protected_rows"] == 2


@pytest.mark.parametrize(("name", "deviation"), [("uniform", 3**-0.5), ("normal", 5)])
def test_constants_have_expected_mean_and_deviation(name, deviation):
    draw = build_primitives(["add"], ["x0"], name).draw_constant
    values = np.asarray(jax.vmap(draw)(jaxgp.rng.split(jaxgp.rng.key(0), 20_000)))
    assert (
        values.std() == pytest.approx(deviation, rel=0.03) and abs(values.mean()) < deviation / 30
    )


@pytest.mark.slow
def test_resumed_and_merged_runs_equal_uninterrupted_runs(data_file, tmp_path):
    expected_runs = jaxgp.regress(data_file, **SETTINGS).runs
    jaxgp.regress(data_file, out=tmp_path / "grown", **SETTINGS | {"runs": 2})
    assert jaxgp.regress(data_file, out=tmp_path / "grown", **SETTINGS).runs == expected_runs
    shards = [tmp_path / f"shard-{k}" for k in (0, 1)]
    for k, directory in enumerate(shards):
        jaxgp.regress(data_file, out=directory, shard=f"{k}/2", **SETTINGS)
    data_file.write_text(data_file.read_text() + "1,2,3\n")
    with pytest.raises(InputError, match="grown"):
        jaxgp.regress(data_file, out=tmp_path / "grown", **SETTINGS)
    data_file.unlink()
    jaxgp.merge(shards, tmp_path / "merged")
    assert jaxgp.load(tmp_path / "merged").runs == expected_runs
    assert (tmp_path / "merged" / "figures" / "fit-0.svg").exists()


@pytest.mark.slow
def test_a_study_compares_cells_on_the_same_rows(data_file, tmp_path):
    (tmp_path / "held.csv").write_text("a,b,y\n1,2,3\n")
    study = tmp_path / "study.toml"
    study.write_text(
        'runs = 6\n[[problems]]\ndata = "table.csv"\ntest = "held.csv"\n'
        "[[methods]]\npopulation = 60\ngenerations = [1, 8]\n"
    )
    result = jaxgp.run(study, out=tmp_path / "out")
    expected = jaxgp.regress(data_file, test=tmp_path / "held.csv", **SETTINGS)
    assert result.cells[1].runs == expected.runs
    (pair,) = jaxgp.compare(tmp_path / "out")
    assert pair.effect.value < 0.5


@pytest.mark.slow
def test_command_prints_json_and_writes_report_and_formula(run_cli, tmp_path, inputs):
    header = "<script>alert(1)</script>,$\\frac{$,=1+1"
    data_file = write_csv(tmp_path / "odd.csv", inputs, inputs[:, 0] * inputs[:, 1], header)
    out, export = tmp_path / "out", tmp_path / "f.txt"
    output = json.loads(
        run_cli("regress", data_file, *OPTIONS, "--json", "--out", out, "--export", export).out
    )
    assert output["summary"]["solved"] == 6 and output["exported"] == str(export)
    assert evaluate_infix(export.read_text(), inputs.T) == pytest.approx(inputs.prod(axis=1))
    report = (out / "report.html").read_text()
    assert "<script>" not in report and "&lt;script&gt;" in report and "test error" in report


def test_export_does_not_overwrite_the_data_file(run_cli, data_file):
    data = data_file.rename(data_file.with_suffix(".txt"))
    before = data.read_text()
    result = run_cli("regress", data, "--export", data)
    assert (result.status, data.read_text()) == (2, before) and "is read as an input" in result.err


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ("nguen-3", {}, "did you mean 'nguyen-3'"),
        ("missing.csv", {}, "missing.csv: No such file"),
        ("Koza1", {"functions": "add,sine"}, "did you mean 'sin'"),
        ("koza-1", {"test_share": 0.5}, "a benchmark has its own rows"),
        ("koza-1", {"tolerance": -1}, "tolerance must be"),
        (([1, 2, 3], [1, np.nan, 3]), {}, r"targets\[1\] is nan"),
        (([1, 2, 3], [1, 2]), {}, r"inputs\[row, variable\]"),
        (([1, 2, 3], [1e9, 1e9 + 1, 1e9 + 2]), {"scaling": False}, "switch scaling on"),
    ],
)
def test_invalid_arguments_are_rejected(data, settings, message):
    with pytest.raises(InputError, match=message):
        jaxgp.regress_cell(data, **settings)


@pytest.mark.slow
def test_weights_determine_the_fit_and_the_reported_errors(run_cli, tmp_path):
    x = np.arange(1.0, 41)
    is_outlier = x % 5 == 0
    weights = np.where(is_outlier, 1e-9, 50)
    path = write_csv(
        tmp_path / "w.csv", np.column_stack([x, weights]), 2 * x + 40 * is_outlier, "x,w,y"
    )
    output = json.loads(run_cli("regress", path, "--weights", "w", "--json", *OPTIONS).out)
    assert output["notes"][0].startswith("Target: 'y'. Inputs: 'x'. Read 40 rows")
    data = load_data(path, weights="w")
    for record in output["runs"]:
        assert evaluate_s_expression(record["best"], x[None]) == pytest.approx(2 * x, abs=0.01)
        residuals = evaluate_s_expression(record["best"], data.train.inputs) - data.train.targets
        expected = np.average(residuals**2, weights=data.train_weights) ** 0.5
        assert record["errors"] == pytest.approx(expected)


@pytest.mark.slow
def test_search_and_report_apply_the_same_weights(inputs):
    targets = inputs[:, 0] + inputs[:, 1] ** 2
    problem = build_problem(load_data((inputs, targets), weights=np.arange(40) ** 3), True)
    score, _, metrics = evaluate_tree(problem, "x0")
    assert score.errors == pytest.approx(metrics["errors"], rel=1e-5)
    all_rows = np.arange(len(problem.targets))
    sampled = problem.score_sample(problem.space.from_text("x0"), all_rows)
    assert sampled.errors == pytest.approx(metrics["errors"], rel=1e-5)


@pytest.mark.slow
def test_overlapping_test_rows_are_reported(run_cli, tmp_path):
    output = run_cli("regress", "keijzer-6", *OPTIONS, "--out", tmp_path / "out").out
    warning = "50 of the 120 test rows of keijzer-6 are also training rows"
    assert warning in " ".join(output.split())
    assert warning in (tmp_path / "out" / "report.html").read_text()
    compared = run_cli("compare", tmp_path / "out", tmp_path / "out", "--json").out
    assert warning in compared


@pytest.mark.parametrize("magnitude", [1e-250, 1e250])
def test_the_command_reports_extreme_targets(run_cli, tmp_path, inputs, magnitude):
    noise = np.random.RandomState(1).normal(size=len(inputs))
    path = write_csv(tmp_path / "extreme.csv", inputs, magnitude * (inputs.prod(axis=1) + noise))
    finished = run_cli("regress", path, *OPTIONS, "--out", tmp_path / "out")
    assert finished.status == 0 and f"in units of {magnitude:g}" in " ".join(finished.out.split())
    result = jaxgp.load(tmp_path / "out")
    mean = result.only_cell.averages["mean_errors"]
    assert 0 < mean.high - mean.low < 10 * magnitude
    assert 0.5 < result.best["errors"] / magnitude < 2
    assert json.loads(run_cli("regress", path, *OPTIONS, "--json").out)["runs"] == result.runs
