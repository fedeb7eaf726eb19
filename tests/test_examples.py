"""Tests of the examples of user code, run as scripts and from study.toml."""

import json
import os
import runpy
import subprocess
import sys
from ast import literal_eval
from pathlib import Path

import pytest

import jaxgp
from jaxgp.circuits import Logic
from jaxgp.io.sexpr import parse_expression
from tests.circuits.reference_circuits import count_wrong_rows

pytestmark = pytest.mark.slow

EXAMPLES_DIR = Path(__file__).parents[1] / "scripts" / "examples"
CUSTOM_PROBLEMS = {"lawnmower", "royal_road"}
CIRCUIT_SCRIPTS = sorted(
    path for path in EXAMPLES_DIR.glob("*.py") if path.stem not in CUSTOM_PROBLEMS
)


@pytest.mark.parametrize("script", CIRCUIT_SCRIPTS, ids=lambda path: path.stem)
def test_circuit_script_prints_a_solution(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    best = literal_eval(capsys.readouterr().out.splitlines()[-1])
    assert best["solved"] and count_wrong_rows(Logic(), best["best"][0], 110) == 0


def test_study_runs_every_problem_and_method_combination():
    result = jaxgp.run(EXAMPLES_DIR / "study.toml", runs=3)
    assert len(result.cells) == 8
    for index, cell in enumerate(result.cells):
        for run in cell.runs:
            wrong_row_count = count_wrong_rows(Logic(), run["best"][0], (110, 232)[index // 2 % 2])
            assert run["errors"] == 20 * wrong_row_count + max(len(run["best"][0].split()) - 15, 0)


def count_unmown_squares(text):
    """Simulate Koza's lawnmower in Python, with positions and headings as complex numbers."""
    mown = set()
    action_counts = [0, 0]
    mower = {"position": 4 + 4j, "heading": 1j}

    def wrap_position(z):
        return complex(z.real % 8, z.imag % 8)

    def move_mower(offset):
        mower["position"] = wrap_position(mower["position"] + offset * mower["heading"])
        if max(action_counts) < 100:
            mown.add(mower["position"])
        action_counts[0] += 1
        return offset

    def evaluate_node(node):
        match node:
            case "left":
                mower["heading"] *= 1j
                action_counts[1] += 1
                return 0
            case "mow":
                move_mower(1)
                return 0
            case ["frog", a]:
                return move_mower(evaluate_node(a))
            case ["v8a", a, b]:
                return wrap_position(evaluate_node(a) + evaluate_node(b))
            case ["progn", a, b]:
                evaluate_node(a)
                return evaluate_node(b)
        return complex(*json.loads(node))

    evaluate_node(parse_expression(text))
    return 64 - len(mown)


def run_evolve_command(*arguments):
    command = [sys.executable, "-m", "jaxgp", "evolve", *arguments, "--runs", "4", "--json"]
    environment = os.environ | {"PYTHONPATH": str(EXAMPLES_DIR.parents[1])}
    process = subprocess.run(
        command, cwd=EXAMPLES_DIR, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)["runs"]


def run_example(name, capsys):
    runpy.run_path(str(EXAMPLES_DIR / name), run_name="__main__")
    return literal_eval(capsys.readouterr().out)


def test_lawnmower_errors_match_the_reference_implementation(capsys):
    best = run_example("lawnmower.py", capsys)
    assert best["solved"] and count_unmown_squares(best["best"]) == 0
    for run in run_evolve_command("lawnmower:Lawnmower", "--generations", "3", "--max-size", "99"):
        assert run["errors"] == count_unmown_squares(run["best"]) and run["size"] <= 99


def test_royal_road_errors_count_incomplete_blocks(capsys):
    assert run_example("royal_road.py", capsys)["best"] == "1" * 32
    for run in run_evolve_command(
        "royal_road:RoyalRoad", "--blocks", "3", "--width", "9", "--budget", "600"
    ):
        blocks = [run["best"][start : start + 9] for start in (0, 9, 18)]
        assert len(run["best"]) == 27 and run["errors"] == 3 - blocks.count("1" * 9)
