"""Tests of loading CSV tables that a user has sorted, extended or corrupted."""

import shutil

import pandas as pd
import pytest

import jaxgp
from jaxgp import InputError
from jaxgp.engine.loop import StopMonitor
from jaxgp.storage import csv_reader
from tests.engine import job
from tests.engine.test_refusals import assert_rejected


@pytest.fixture
def copied_directory(finished_directory, tmp_path):
    return shutil.copytree(finished_directory, tmp_path / "copy")


def edit_table(path, change):
    change(pd.read_csv(path)).to_csv(path, index=False)


def read_histories(directory):
    return {run: history.tolist() for run, history in jaxgp.load(directory).only_cell.histories()}


@pytest.mark.parametrize("column", ["evaluations", "errors", "size"])
def test_sorted_curves_load_completely_and_extend(
    column, copied_directory, finished_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(csv_reader, "_MAX_BATCH_ROWS", 5)
    edit_table(
        copied_directory / "curves.csv", lambda rows: rows.sort_values(column, ascending=False)
    )
    assert read_histories(copied_directory) == read_histories(finished_directory)
    job.run_job(copied_directory, runs=30)
    job.run_job(tmp_path / "fresh", runs=30)
    assert job.read_tables(copied_directory) == job.read_tables(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("runs.csv", lambda x: x.assign(notes="mine"), "the column 'notes' has been added"),
        ("runs.csv", lambda x: x.assign(**{"": 1}), "the column 15 has been added"),
        ("curves.csv", lambda x: x.assign(ratio=0.5), "the column 'ratio' has been added"),
        (
            "runs.csv",
            lambda x: x.assign(label=x.label.mask(x.run == 3, "mine")),
            "line 5: the label has been changed",
        ),
    ],
)
def test_edited_table_loads_and_is_never_overwritten(
    name, change, message, copied_directory, finished_directory
):
    edit_table(copied_directory / name, change)
    edited = job.read_tables(copied_directory)
    assert (
        job.run_job(copied_directory).runs
        == jaxgp.load(copied_directory).runs
        == jaxgp.load(finished_directory).runs
    )
    assert_rejected(copied_directory, message, runs=30)
    assert job.read_tables(copied_directory) == edited


def test_edit_during_an_extension_is_preserved(copied_directory, monkeypatch, completed_runs):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="was changed while"):
        patch.setattr(
            StopMonitor,
            "get_stop_reason",
            lambda _: edit_table(copied_directory / "runs.csv", lambda x: x.assign(n=1)),
        )
        job.run_job(copied_directory, runs=30)
    assert "n" in pd.read_csv(copied_directory / "runs.csv")
    edit_table(copied_directory / "runs.csv", lambda rows: rows.drop(columns="n"))
    assert len(job.run_job(copied_directory, runs=30).runs) == 30
    assert len(completed_runs) == 6


def test_blank_rows_blank_columns_and_missing_final_newline_are_accepted(
    copied_directory, tmp_path
):
    header, *lines = (copied_directory / "runs.csv").read_text().splitlines()
    (copied_directory / "runs.csv").write_text(",\r\n".join([header, "," * 13, *lines]), newline="")
    job.run_job(copied_directory, runs=30)
    job.run_job(tmp_path / "fresh", runs=30)
    assert job.read_tables(copied_directory) == job.read_tables(tmp_path / "fresh")


@pytest.mark.slow
def test_deleted_curves_are_detected_and_regenerated(
    copied_directory, finished_directory, completed_runs
):
    edit_table(copied_directory / "curves.csv", lambda rows: rows[rows.run != 7])
    with pytest.raises(InputError, match=r"curves\.csv: runs of .* are missing"):
        jaxgp.load(copied_directory)
    job.run_job(copied_directory)
    assert completed_runs == [(7, 0)]
    (copied_directory / "curves.csv").unlink()
    assert read_histories(copied_directory) == {}
    job.run_job(copied_directory)
    assert job.read_tables(copied_directory) == job.read_tables(finished_directory)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("curves.csv", lambda x: x[x.evaluations == 1], "do not end at its errors and size"),
        ("runs.csv", lambda x: pd.concat([x, x[5:6]]), "run 5 of .* has two rows"),
        ("runs.csv", lambda x: x.assign(solved=True), "a value is missing or invalid"),
        ("runs.csv", lambda x: x.assign(cell=1), "line 2: a value is missing or invalid"),
        ("runs.csv", lambda x: x.assign(work="1.2E+11"), "line 2: a value is missing or invalid"),
    ],
)
def test_corrupt_table_is_reported_and_not_modified(name, change, message, copied_directory):
    edit_table(copied_directory / name, change)
    with pytest.raises(InputError, match=message):
        jaxgp.load(copied_directory)
    assert_rejected(copied_directory, message, runs=30)


@pytest.mark.slow
def test_truncated_program_without_parentheses_is_detected(tmp_path):
    cells = [jaxgp.ant_cell(method="rgat", representation="linear", budget=5, runs=2)]
    runs, path = job.run_job(tmp_path, cells=cells).runs, tmp_path / "runs.csv"
    text = path.read_text()
    path.write_text(text[:-1])
    assert jaxgp.load(tmp_path).runs == runs
    path.write_text(text[:-5])
    with pytest.raises(InputError, match="line 3: the file is truncated"):
        jaxgp.load(tmp_path)
