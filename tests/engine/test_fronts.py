"""Tests of stored Pareto fronts, including a user-defined method with `individuals`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import jaxgp
from jaxgp.engine.pareto import find_nondominated_indices
from jaxgp.report import populations
from tests.engine import job
from tests.engine.test_resuming import interrupt_experiment_when

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class RandomRestart(jaxgp.Method):
    batch = generation = 20
    keeps_front = True

    def init(self, problem, key, tally):
        genomes = jaxgp.first_population(problem, key, self.batch)
        scores, tally = tally.evaluate(problem, genomes)
        return (genomes, scores.errors), tally

    def step(self, problem, key, state, tally):
        return self.init(problem, key, tally)

    def individuals(self, state):
        return jaxgp.Individuals(*state)


CELL = jaxgp.circuit_cell(
    232, RandomRestart, runs=8, budget=65, initialisation="ramped", initial_depth=3, max_size=16
)
SETTINGS = {"cells": [CELL], "history": True, "batch": 1}


def compute_reference_front(points):
    points = set(points)
    return sorted(x for x in points if sum(y[0] <= x[0] and y[1] <= x[1] for y in points) == 1)


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fronts")
    job.run_job(directory, **SETTINGS)
    return directory


def test_only_nondominated_points_are_kept():
    runs, errors, sizes = np.random.default_rng(0).integers(12, size=(3, 150))
    indices = find_nondominated_indices(runs, errors / 4, sizes)
    for run_index in range(12):
        selected = runs == run_index
        front = indices[runs[indices] == run_index]
        expected = compute_reference_front(zip(sizes[selected], errors[selected], strict=True))
        assert list(zip(sizes[front], errors[front], strict=True)) == expected


def test_front_combines_the_last_population_and_the_best_genome(stored_directory):
    result = jaxgp.load(stored_directory)
    [problem] = CELL.task.problems()
    table = pd.DataFrame(result.only_cell.fronts())
    assert table.equals(pd.read_csv(stored_directory / "fronts.csv").drop(columns="cell"))
    run = max(result.runs, key=lambda x: x["steps"])
    *_, last = jaxgp.follow(CELL, 1, run["run"])
    points = zip((last.state[0] != 0).sum(axis=1), last.state[1], strict=True)
    eligible = [x for x in points if x[1] >= run["errors"]]
    selected = table[table.run == run["run"]]
    expected = compute_reference_front([*eligible, (run["size"], run["errors"])])
    assert list(zip(selected["size"], selected.errors, strict=True)) == expected
    programs = np.stack([problem.space.from_text(text) for text in table.program])
    assert [x.tolist() for x in problem.score(programs)[:2]] == [[*table.errors], [*table["size"]]]
    assert len(table) > 8 and result.only_cell.generations()["distinct"].max() > 10


def test_fronts_are_restored_after_an_interrupt_and_a_file_deletion(
    stored_directory, tmp_path, monkeypatch, completed_runs
):
    interrupt_experiment_when(monkeypatch, lambda: completed_runs, tmp_path, **SETTINGS)
    job.run_job(tmp_path, **SETTINGS)
    assert job.read_tables(tmp_path) == job.read_tables(stored_directory)
    (tmp_path / "fronts.csv").unlink()
    job.run_job(tmp_path, **SETTINGS)
    assert job.read_tables(tmp_path) == job.read_tables(stored_directory)


def test_report_has_each_front_and_their_median(stored_directory):
    cell = jaxgp.load(stored_directory).only_cell
    table = pd.read_csv(stored_directory / "fronts.csv")
    line = populations.compute_run_fronts(cell)
    assert line.value[~np.isnan(line.x)].tolist() == table.errors.tolist()
    assert np.isnan(line.x).sum() == 8
    by_size = table.pivot(index="size", columns="run", values="errors").ffill().fillna(np.inf)
    medians = by_size.median(axis=1)
    assert (
        populations.compute_median_front(cell).value.tolist() == medians[medians < np.inf].tolist()
    )
