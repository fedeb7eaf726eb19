"""Tests that packed large populations give the same runs as `GeneticProgramming.step`."""

import json

import jax.numpy as jnp
import pytest

import jaxgp
from jaxgp import InputError, rng
from jaxgp.engine import planning
from jaxgp.engine.large_population_pool import LargePopulationPool
from jaxgp.methods.gp import large_population
from tests.engine import job
from tests.engine.test_resuming import interrupt_experiment_when

pytestmark = pytest.mark.slow

SETTINGS = {
    **{"target": "even-parity-4", "method": "gp", "population": 2501, "elites": 2, "runs": 2},
    **{"gates": 6, "max_size": 600, "max_depth": 6, "budget": 14_000, "history": True},
}


def select_from_best_half(key, errors, count, sizes):
    return jnp.lexsort((sizes, errors))[rng.below(key, len(errors) // 2, jnp.arange(count))]


@pytest.fixture(scope="module")
def padded_tables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("padded")
    assert all(run["too_deep"] for run in job.run_job(directory, **SETTINGS).runs)
    return job.read_tables(directory)


@pytest.fixture
def generations(monkeypatch):
    """Force a multi-round `LargePopulation`, and return a list that gains one item per step."""
    steps = []
    advance_runs = LargePopulationPool.advance_runs

    def record_step(*arguments):
        steps.append(None)
        return advance_runs(*arguments)

    monkeypatch.setattr(planning, "LARGE_STATE_BYTES", 0)
    monkeypatch.setattr(large_population, "BLOCKS_PER_CHUNK", 1)
    monkeypatch.setattr(LargePopulationPool, "advance_runs", record_step)
    return steps


def test_stopped_run_resumes_from_its_checkpoint(padded_tables, generations, tmp_path, monkeypatch):
    interrupt_experiment_when(monkeypatch, lambda: len(generations) == 3, tmp_path, **SETTINGS)
    job.run_job(tmp_path, **SETTINGS)
    assert len(generations) == 2 * 6
    assert job.read_tables(tmp_path) == padded_tables


def test_three_cores_share_one_population(padded_tables, tmp_path, start_process):
    status, errors = job.wait_for_exit(
        start_process(tmp_path, cores=3, large_state_bytes=0, **SETTINGS)
    )
    assert status == 0, errors
    assert json.loads((tmp_path / "experiment.json").read_text())["device"] == "CPU x 3"
    assert job.read_tables(tmp_path) == padded_tables


def test_large_ant_population_supports_elites_mutation_and_user_selection(request):
    settings = {"population": 300, "elites": 3, "generations": 2, "runs": 1, "max_size": 2000}
    cells = [
        jaxgp.ant_cell(method="tree", selection=select_from_best_half, mutation="point", **settings)
    ]
    expected = job.run_job(cells=cells).runs
    generations = request.getfixturevalue("generations")
    assert job.run_job(cells=cells).runs == expected
    assert len(generations) == 3


def test_population_that_exceeds_memory_is_rejected_before_storing(tmp_path):
    with pytest.raises(InputError, match="reduce population"):
        job.run_job(tmp_path / "out", **SETTINGS | {"population": 10**7, "memory": 0.01})
    assert not (tmp_path / "out").exists()
