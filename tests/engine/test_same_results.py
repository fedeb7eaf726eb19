import json
import os

import pytest

import jaxgp
from tests.engine import job


def test_run_does_not_depend_on_the_run_count_or_on_storage(finished_directory):
    assert job.run_job(runs=7).runs == jaxgp.load(finished_directory).runs[:7]


@pytest.mark.slow
def test_run_does_not_depend_on_the_batch(finished_directory):
    assert (
        job.run_job(batch=1).runs
        == job.run_job(batch=None).runs
        == jaxgp.load(finished_directory).runs
    )


@pytest.mark.slow
def test_run_does_not_depend_on_other_cells(finished_directory):
    result = job.run_job(cells=[job.make_cell(target=150, runs=3), job.make_cell()])
    assert result.cells[1].runs == jaxgp.load(finished_directory).runs


def test_high_bits_of_the_seed_change_the_runs(finished_directory):
    assert job.run_job(seed=1 + 2**32).runs != jaxgp.load(finished_directory).runs


@pytest.mark.slow
def test_three_devices_and_other_jax_settings_produce_the_same_files(
    finished_directory, tmp_path, start_process
):
    settings = {"JAX_ENABLE_X64": "1", "JAX_THREEFRY_PARTITIONABLE": "0"}
    status, stderr = job.wait_for_exit(start_process(tmp_path, os.environ | settings, cores=3))
    assert status == 0, stderr
    assert json.loads((tmp_path / "experiment.json").read_text())["device"] == "CPU x 3"
    assert job.read_tables(tmp_path) == job.read_tables(finished_directory)
