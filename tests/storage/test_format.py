import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxgp
from jaxgp import InputError
from jaxgp.storage.directory import FORMAT_VERSION
from jaxgp.storage.journal import COUNT_COLUMNS
from tests.engine import job

SAMPLE = Path(__file__).with_name("format-1")


def test_the_stored_sample_loads():
    result = jaxgp.load(SAMPLE / "finished")
    rows = pd.read_csv(SAMPLE / "finished" / "runs.csv")
    assert result.manifest["format"] == 1
    assert [run["evaluations"] for run in result.runs] == rows.evaluations.tolist()
    assert [run["best"] for run in result.runs] == [[text] for text in rows.best]
    assert [run for run, _ in result.only_cell.histories()] == list(range(8))


@pytest.mark.slow
def test_the_unfinished_sample_resumes(tmp_path, completed_runs):
    job.run_job(shutil.copytree(SAMPLE / "unfinished", tmp_path / "out"), runs=8)
    assert 0 < len(completed_runs) < 8
    assert job.read_tables(tmp_path / "out") == job.read_tables(SAMPLE / "finished")


def test_extended_sample_equals_a_new_experiment_with_its_seed(finished_directory, tmp_path):
    result = job.run_job(shutil.copytree(SAMPLE / "finished", tmp_path / "out"))
    assert result.manifest["format"] == FORMAT_VERSION
    message = "a seed's runs have changed: if that is intended, increment SEEDING_VERSION"
    assert job.read_tables(tmp_path / "out") == job.read_tables(finished_directory), message


def test_pandas_reads_the_runs_in_one_call(finished_directory):
    rows = pd.read_csv(finished_directory / "runs.csv")
    assert list(rows) == [
        "cell",
        "label",
        "problem",
        "method",
        "run",
        "solved",
        *COUNT_COLUMNS,
        "best",
    ]
    assert rows.solved.dtype == bool
    assert all(rows[name].dtype == np.int64 for name in ("cell", "run", *COUNT_COLUMNS))
    assert rows.run.tolist() == list(range(job.RUNS))
    assert rows.solved.equals(rows.errors == 0)


@pytest.mark.slow
def test_last_history_event_matches_each_runs_best_program(tmp_path):
    result = job.run_job(tmp_path, target="adder-1", runs=105, history=True)
    last = pd.read_csv(tmp_path / "history.csv").groupby("run").last()
    assert last.errors.tolist() == result.only_cell.column("errors").tolist()
    assert last["size"].tolist() == result.only_cell.column("size").tolist()
    assert all(len(run["best"]) == 2 for run in result.runs)


def test_labels_are_escaped_and_round_trip(tmp_path):
    labels = ["=1+1", " @SUM(A1)", '<b>&,"é"', "two\rlines\n", "\0\udcff"]
    job.run_job(tmp_path, cells=[job.make_cell(label=label, runs=1) for label in labels])
    written = pd.read_csv(tmp_path / "runs.csv").label.tolist()
    assert written == ["'=1+1", "' @SUM(A1)", '<b>&,"é"', r"two\rlines\n", r"\x00\udcff"]
    assert [cell.label for cell in jaxgp.load(tmp_path).cells] == labels


def test_runs_table_sorted_by_a_spreadsheet_can_be_extended(finished_directory, tmp_path):
    job.run_job(tmp_path, runs=10)
    text = (tmp_path / "runs.csv").read_text().replace("True", "TRUE").replace("False", "FALSE")
    header, *rows = csv.reader(text.splitlines())
    with open(tmp_path / "runs.csv", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([header, *reversed(rows)])
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:-3], "line 25: a value is missing or invalid"),
        (lambda text: text.replace(",60,", ",sixty,", 1), "a value is missing or invalid"),
        (lambda text: text.replace("errors", "faults"), "line 1: the column errors is missing"),
        (lambda text: "", "line 1"),
    ],
)
def test_corruption_is_reported_with_its_line_number(
    corrupt_text, message, finished_directory, tmp_path
):
    path = shutil.copytree(finished_directory, tmp_path / "copy") / "runs.csv"
    path.write_text(corrupt_text(path.read_text()))
    with pytest.raises(InputError, match=message):
        jaxgp.load(path.parent)
    path.unlink()
    job.run_job(path.parent)
    assert job.read_tables(path.parent) == job.read_tables(finished_directory)
