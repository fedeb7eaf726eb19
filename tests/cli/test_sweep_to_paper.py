"""End-to-end tests of a sweep: its files, its ranking, and its confirmation command."""

import json
from pathlib import Path

import pandas
import pytest

from tests.cli.test_commands import jaxgp, parse_json_output  # noqa: F401

pytestmark = pytest.mark.slow

STUDY = """
seed = 4
runs = 12
[[problems]]
target = "even-parity-4"
gates = 4
max_size = 32
[[methods]]
method = "gp"
population = 8
generations = [1, 30]
[[methods]]
method = "gp"
population = 8
generations = 1
crossover_rate = 1e-5
"""
STUDY_FILE = "it's a $(study).toml"
RUN_COMMAND = f'run "{STUDY_FILE}" --out out'


@pytest.fixture
def command(jaxgp):  # noqa: F811
    Path(STUDY_FILE).write_text(STUDY)
    return jaxgp


def test_csv_files_join_on_cell_and_the_confirmation_command_runs(command):
    data = parse_json_output(command(f"{RUN_COMMAND} --json"))
    suffixes = ["1 crossover_rate=0.9", "30 crossover_rate=0.9", "1 crossover_rate=1e-05"]
    labels = [f"even-parity-4 gp generations={x}" for x in suffixes]
    assert [cell["summary"]["label"] for cell in data["cells"]] == labels
    assert data["cells"][1]["varied"] == {"generations": 30, "crossover_rate": 0.9}

    runs, summary = (pandas.read_csv(f"out/{name}.csv") for name in ("runs", "summary"))
    assert not runs.solved.any()
    for name in ("summary", "final", "work", "ranking"):
        joined = runs.merge(pandas.read_csv(f"out/{name}.csv"), on="cell")
        assert len(joined) == 36
        for column in ("label", "generations_setting", "crossover_rate"):
            assert joined[f"{column}_x"].equals(joined[f"{column}_y"])
    means = runs.groupby("cell")[["errors", "size"]].mean()
    assert summary[["mean errors", "mean size"]].values == pytest.approx(means.values)
    order = means.sort_values(["errors", "size"]).index.tolist()
    assert [x["cell"] for x in data["ranking"]] == order
    assert pandas.read_csv("out/comparisons.csv")["second cell"].tolist() == [1, 2, 2]

    confirmation = parse_json_output(command(data["confirm"].removeprefix("jaxgp") + " --json"))
    assert confirmation["seed"] == 5
    assert {labels[k] for k in order[:2]} <= {x["summary"]["label"] for x in confirmation["cells"]}
    assert "--seed 5" in Path("out/report.html").read_text("utf-8")
    subset = parse_json_output(command(f'run "{STUDY_FILE}" --cells 1,2 --json'))
    assert [x["summary"] for x in subset["cells"]] == [x["summary"] for x in data["cells"][1:]]
    assert subset["confirm"].endswith("--cells 1,2 --seed 5")

    final = Path("out/tables/final.tex").read_text()
    assert command("latex final out")[1] == final and final in command("compare out --latex")[1]
    assert command("compare out --latex --json")[0] == 2
    assert command("figure size out --by generation --save size.svg")[0] == 0
    assert "crossover_rate=1e-05" in Path("size.svg").read_text("utf-8")

    # Reformatting a number, as a spreadsheet does, is accepted, but changing it is not.
    text = Path("out/runs.csv").read_text()
    Path("out/runs.csv").write_text(text.replace(",1e-05,", ",0.5,"))
    assert "crossover_rate has been changed" in command(f"{RUN_COMMAND} --runs 13")[2]
    Path("out/runs.csv").write_text(text.replace(",1e-05,", ",1.00E-05,"))
    assert (
        "--runs 13 --seed 5"
        in parse_json_output(command(f"{RUN_COMMAND} --runs 13 --json"))["confirm"]
    )


def test_a_sweep_stored_without_varied_settings_keeps_its_labels_on_resume(command):
    import jaxgp as api

    settings = {"runs": 12, "gates": 4, "max_size": 32, "population": 8, "generations": 1}
    overrides_by_suffix = {
        " generations=1": {},
        " generations=30": {"generations": 30},
        "": {"crossover_rate": 1e-5},
    }
    cells = [
        api.circuit_cell(
            "even-parity-4", "gp", label=f"even-parity-4 gp{suffix}", **settings | overrides
        )
        for suffix, overrides in overrides_by_suffix.items()
    ]
    api.run_cells(cells, seed=4, out="out")
    assert pandas.read_csv("out/summary.csv").generations_setting.tolist() == [1, 30, 1]
    (call,) = (x for x in command("report out")[1].splitlines() if x.startswith("jaxgp.rank"))
    assert {x.label for x in eval(call, {"jaxgp": api, "cells": cells})} <= {x.label for x in cells}

    assert command(f"{RUN_COMMAND} --runs 13")[0] == 0
    stored = json.loads(Path("out/experiment.json").read_text())["cells"]
    assert [(x["label"], x["runs"]) for x in stored] == [(x.label, 13) for x in cells]
