import json
import shutil
from dataclasses import dataclass

import pytest

import jaxgp
from jaxgp import InputError
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.methods.hill_climbing import HillClimbing
from jaxgp.storage.directory import find_first_difference
from jaxgp.storage.migrations import DigestScheme
from tests.engine import job

SHIFT = 0


def compute_shifted_errors(problem, genome):
    return problem.score(genome).errors + SHIFT


def assert_rejected(directory, message, **settings):
    before = job.read_files(directory)
    with pytest.raises(InputError, match=message):
        job.run_job(directory, **settings)
    assert job.read_files(directory) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": 2}, "seed is 1 there, and 2 now"),
        ({"budget": 61}, "budget is 60 there, and 61 now"),
        ({"inner_rate": 0.5}, "inner_rate is 0.9 there"),
        ({"target": 150}, "another experiment"),
        ({"shard": "0/2"}, "shard is"),
        ({"history": True}, "history is False there"),
        ({"runs": 5}, "holds 24 runs: ask for as many or more"),
    ],
)
def test_changed_settings_are_rejected(settings, message, finished_directory):
    assert_rejected(finished_directory, message, **settings)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("thesis.tex", "mine", "other files, such as 'thesis.tex'"),
        ("runs.csv", "a,b\n", "other files"),
        ("experiment.json", '{"mine": 1}', "not written by jaxgp"),
        ("experiment.json", "{", "not valid JSON"),
        ("experiment.json", '{"format": 3, "kind": "runs"}', "upgrade jaxgp"),
        ("experiment.json", '{"format": 1, "kind": "runs"}', "missing or invalid"),
    ],
)
def test_directory_with_unrelated_files_is_rejected(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    assert_rejected(tmp_path, message)


def test_output_path_that_is_a_file_is_rejected(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        job.run_job(tmp_path / "file")


def test_runs_of_other_random_streams_load_but_are_not_extended(finished_directory, tmp_path):
    path = shutil.copytree(finished_directory, tmp_path / "old") / "experiment.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"streams": 0}))
    assert_rejected(path.parent, "another version of jaxgp", runs=30)
    assert len(jaxgp.load(path.parent).runs) == job.RUNS


@pytest.mark.slow
def test_changed_code_is_rejected(tmp_path, monkeypatch):
    job.run_job(tmp_path, fitness=compute_shifted_errors, runs=4)
    job.run_job(tmp_path, fitness=compute_shifted_errors, runs=8)
    monkeypatch.setitem(globals(), "SHIFT", 1)
    assert_rejected(
        tmp_path, "the code of the fitness has changed", fitness=compute_shifted_errors, runs=12
    )


def test_experiment_with_a_bytecode_digest_resumes_if_unchanged(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("jaxgp.engine.cell.get_digest_scheme", lambda *_: DigestScheme.BYTECODE)
        job.run_job(tmp_path, fitness=compute_shifted_errors, runs=4)
    assert len(job.run_job(tmp_path, fitness=compute_shifted_errors, runs=8).runs) == 8
    monkeypatch.setitem(globals(), "SHIFT", 1)
    assert_rejected(
        tmp_path, "the code of the fitness has changed", fitness=compute_shifted_errors, runs=12
    )


def test_failure_before_any_run_leaves_the_directory_usable(finished_directory, tmp_path):
    @dataclass(frozen=True)
    class Broken(HillClimbing):
        def step(self, problem, key, state, tally):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        job.run_job(tmp_path, method=Broken)
    job.run_job(tmp_path)
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)


def test_user_setting_is_compared_regardless_of_its_name():
    @dataclass(frozen=True)
    class Restarting(HillClimbing):
        runs: int = 1
        name: str = "mine"

    first, second = ({"cells": [job.make_cell(method=Restarting(n)).describe()]} for n in (1, 2))
    assert first["cells"][0]["method"]["name"] == "Restarting"
    assert "method.runs is 1 there" in find_first_difference(first, second)


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("tree", {"progn3": True}),
        ("tree-adf", {"progn3": True}),
        ("tree", {"tournament_size": 3}),
        ("tree", {"max_moves": 7}),
        ("tree", {"heading": "west"}),
        ("linear", {"temperament": "hyper"}),
        ("linear", {"registers": 8}),
        ("linear", {"bias": "crossover"}),
        ("rgat", {"representation": "linear"}),
    ],
)
def test_ant_settings_are_stored(method, change):
    assert find_first_difference(
        *(jaxgp.ant_cell(None, method, **x).describe() for x in ({}, change))
    )


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"method": "gp", "population": 100_000, "memory": 0.001}, "reduce population"),
        ({"batch": 100_000, "runs": 1_000_000, "memory": 0.01}, "reduce batch"),
        ({"runs": 10**8}, "runs must be"),
        ({"runs": 3, "shard": "0/4"}, "at least as many runs"),
    ],
)
def test_oversized_job_is_rejected_before_anything_is_stored(settings, advice, tmp_path):
    with pytest.raises(InputError, match=advice):
        job.run_job(tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


DISTRIBUTED = {"out": "x", "distributed": True, "coordinator": "127.0.0.1:9", "processes": 2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_time": 5}, "needs out"),
        ({"shard": "2/2"}, "count from 0"),
        ({"shard": "1"}, "like 0/8"),
        ({"distributed": True}, "needs out"),
        (DISTRIBUTED, "go together"),
        (DISTRIBUTED | {"process_id": 0, "distributed": False}, "with distributed"),
        (DISTRIBUTED | {"process_id": 2}, "from 0 to 1"),
        (DISTRIBUTED | {"process_id": 0, "coordinator": "127.0.0.1"}, "HOST:PORT"),
        (DISTRIBUTED | {"process_id": 0, "coordinator": "127.0.0.1:70000"}, "port must be"),
    ],
)
def test_invalid_execution_options_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        ExecutionOptions(**settings)
