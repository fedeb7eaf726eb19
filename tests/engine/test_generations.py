"""Tests of generation statistics and Pareto fronts against a Python reference."""

import pickle
import shutil
from contextlib import closing
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxgp
from jaxgp import InputError
from jaxgp.ants.replay import replay_genomes
from jaxgp.circuits import Logic, Netlist
from jaxgp.core.behaviour import compute_digest, mark_first_occurrences
from jaxgp.engine import generations
from jaxgp.report import populations
from jaxgp.storage import journal
from jaxgp.storage.store import merge_shards
from tests.backend import host
from tests.engine import job
from tests.engine.test_resuming import interrupt_experiment_when

pytestmark = pytest.mark.slow

GP = {"population": 30, "generations": 5, "max_size": 64}
ADDER = {"target": "adder-1", "method": "gp", "gates": 2, "elites": 1, **GP}


def count_first_inputs(problem, population):
    return (population.genomes == 1).sum(axis=1)


def get_max_errors(problem, population):
    return population.errors.max()


SETTINGS = ADDER | {
    "budget": None,
    "runs": 6,
    "batch": 2,
    "history": True,
    "measures": [count_first_inputs, f"{__name__}:get_max_errors"],
}


def compute_depth(text):
    return max(np.cumsum([(x == "(") - (x == ")") for x in text]))


def compute_reference_table(cell, populations, behaviour):
    rows = []
    space = cell.task.problems()[0].space
    for genomes, errors, *_ in populations:
        texts = [text.decode() for text in space.to_texts(genomes)]
        sizes = [len(x.split()) for x in texts]
        depths = list(map(compute_depth, texts))
        row = {"generation": len(rows), "distinct": len(set(map(behaviour, texts)))}
        for name, x in {"errors": errors, "size": sizes, "depth": depths}.items():
            row[f"mean_{name}"] = np.mean(np.array(x, float)[np.isfinite(x)])
            row[f"best_{name}"] = x[np.argmin(errors)]
        row["count_first_inputs"] = np.mean([x.count("x0") for x in texts])
        rows.append(row | {"get_max_errors": max(errors), "totals": len(set(errors.tolist()))})
    return pd.DataFrame(rows)


def assert_matches_reference(actual, expected, tolerance=1e-12):
    names = [name for name in expected if name in actual]
    assert len(names) >= 8
    np.testing.assert_allclose(actual[names], expected[names], rtol=tolerance)


def make_circuit_simulator(inputs):
    row_mask = 2 ** min(32, 2**inputs) - 1
    return lambda x: (
        Netlist.from_texts([x], Logic().gates, inputs).simulate() & row_mask
    ).tobytes()


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("generations")
    job.run_job(directory, **SETTINGS)
    return directory


def test_every_generation_matches_the_reference(stored_directory):
    table = pd.read_csv(stored_directory / "generations.csv")
    cell = jaxgp.circuit_cell(**ADDER)
    lengths = table.groupby(["run", "output"]).size()
    assert len(lengths) == 12 and lengths.min() < lengths.max() == 6
    run, output = map(int, lengths[lengths > 1].idxmin())
    expected = compute_reference_table(
        cell, (x.state for x in jaxgp.follow(cell, 1, run, output)), make_circuit_simulator(2)
    )
    assert_matches_reference(table[(table.run == run) & (table.output == output)], expected)
    assert (expected.distinct > expected.totals).any()
    ends = table.groupby(["run", "output"]).evaluations.last().groupby("run").sum()
    assert ends.tolist() == pd.read_csv(stored_directory / "runs.csv").evaluations.tolist()


def test_history_does_not_change_the_runs(stored_directory):
    result = job.run_job(**SETTINGS | {"history": False, "measures": None})
    assert result.runs == jaxgp.load(stored_directory).runs
    with pytest.raises(InputError, match="no statistics by generation"):
        result.only_cell.generations()


def check_against_reference(cell, behaviour, tolerance=1e-12):
    """Compare the statistics of one run of `cell` with the reference, within `tolerance`."""
    captured = []

    def capture_population(_, population):
        jax.debug.callback(lambda x: captured.append(jax.device_get(x)), population)
        return 0

    result = job.run_job(
        cells=[replace(cell, measures=(("none", capture_population),))], history=True
    )
    table = pd.DataFrame(result.only_cell.generations())
    expected = compute_reference_table(cell, captured[: len(table)], behaviour)
    assert_matches_reference(table, expected, tolerance)
    return expected


def test_user_fitness_keeps_the_behaviours_on_a_wide_table():
    def score_by_size(problem, genome):
        return jaxgp.Score(problem.space.size(genome))

    cell = jaxgp.circuit_cell("even-parity-7", "gp", runs=1, gates=2, fitness=score_by_size, **GP)
    assert check_against_reference(cell, make_circuit_simulator(7)).distinct[0] > 10


def test_ant_behaviours_are_the_eaten_pellets():
    def list_eaten_pellets(text):
        [walk] = replay_genomes(cell.task.trail, space, space.from_text(text)[None])
        eaten = (x.poses[1:][x.ate[: len(x.poses) - 1], :2] for x in walk.parts)
        return tuple(frozenset(map(tuple, squares.tolist())) for squares in eaten)

    cell = jaxgp.ant_cell("foothills", "tree", runs=1, **GP | {"generations": 2})
    space = cell.task.space
    expected = check_against_reference(cell, list_eaten_pellets)
    assert (expected.distinct > expected.totals).any()


def test_formula_behaviours_are_their_values():
    def compute_values(text):
        return (evaluate(problem.space.from_text(text), problem.inputs) + 0).tobytes()

    cell = jaxgp.regress_cell("koza-1", runs=1, initial_depth=2, tolerance=0.0, **GP)
    [problem] = cell.task.problems()
    evaluate = jax.jit(problem.space.evaluate)
    assert check_against_reference(cell, compute_values, 1e-6).distinct.min() < 30


def test_gpu_layout_produces_the_same_table(stored_directory, tmp_path, caplog):
    if not host.HAS_COMPILER:
        pytest.skip("needs g++")
    with host.emulate_gpu(host.launch_on_host):
        job.run_job(tmp_path, **SETTINGS | {"device": "gpu"})
    assert job.read_tables(tmp_path) == job.read_tables(stored_directory)
    assert not caplog.messages


@pytest.mark.parametrize("count", [1, 2, 300])
def test_distinct_rows_are_counted(count):
    rows = np.random.default_rng(0).integers(2, size=(4, count, 7)).astype(np.float32)
    rows[0, ::2] = np.where(rows[0, ::2] == 0, -0.0, 1)
    counts = jax.jit(jax.vmap(lambda x: mark_first_occurrences(jax.vmap(compute_digest)(x)).sum()))(
        rows
    )
    assert counts.tolist() == [len(set(map(tuple, x.tolist()))) for x in rows]


def test_stops_shards_and_extensions_produce_the_same_files(
    stored_directory, tmp_path, monkeypatch, completed_runs
):
    monkeypatch.setattr(journal, "DETAIL_PAGE_SIZE", 2)
    job.run_job(tmp_path / "one", **SETTINGS | {"runs": 2})
    interrupt_experiment_when(
        monkeypatch, lambda: len(completed_runs) >= 7, tmp_path / "one", **SETTINGS
    )
    job.run_job(tmp_path / "one", **SETTINGS)
    assert len(completed_runs) == 12
    shards = [tmp_path / name for name in "ab"]
    for index, directory in enumerate(shards):
        job.run_job(directory, shard=f"{index}/2", **SETTINGS)
    merge_shards(shards, tmp_path / "merged", None)
    assert (
        job.read_tables(tmp_path / "one")
        == job.read_tables(tmp_path / "merged")
        == job.read_tables(stored_directory)
    )


def test_journals_of_several_processes_are_merged(
    stored_directory, tmp_path, monkeypatch, completed_runs
):
    interrupt_experiment_when(monkeypatch, lambda: len(completed_runs) >= 7, tmp_path, **SETTINGS)
    for index in range(2):
        (subdirectory := tmp_path / "processes" / str(index)).mkdir(parents=True)
        with closing(journal.Journal(subdirectory / "journal.sqlite")) as shard_journal:
            shard_journal.merge_journal_file(tmp_path / "journal.sqlite", (index, 2))
    (tmp_path / "journal.sqlite").unlink()
    job.run_job(tmp_path, **SETTINGS)
    assert len(completed_runs) == 12
    assert job.read_tables(tmp_path) == job.read_tables(stored_directory)


def test_reordered_table_loads_and_truncated_table_is_repaired(
    stored_directory, tmp_path, completed_runs
):
    directory = shutil.copytree(stored_directory, tmp_path / "copy")
    path = tmp_path / "copy/generations.csv"
    table = pd.read_csv(path)
    table[::-1].to_csv(path, index=False)
    for cell in (
        jaxgp.load(directory).only_cell,
        pickle.loads(pickle.dumps(jaxgp.load(directory).only_cell)),
    ):
        pd.testing.assert_frame_equal(pd.DataFrame(cell.generations()), table.drop(columns="cell"))
    table[:-1].to_csv(path, index=False)
    with pytest.raises(InputError, match=r"generations\.csv: rows of .* are missing"):
        jaxgp.load(directory)
    job.run_job(directory, **SETTINGS)
    assert {run for run, _ in completed_runs} == {5}
    assert job.read_tables(directory) == job.read_tables(stored_directory)


def test_experiment_started_without_statistics_resumes_without_them(tmp_path, monkeypatch):
    settings = SETTINGS | {"measures": None}
    with monkeypatch.context() as patch:
        patch.delattr(jaxgp.GeneticProgramming, "individuals")
        job.run_job(tmp_path, **settings | {"runs": 4})
    assert len(job.run_job(tmp_path, **settings).runs) == 6
    assert job.read_tables(tmp_path).keys() == {"runs.csv", "history.csv"}


def test_long_run_logs_its_first_generations_and_its_last():
    def log_step(log, generation):
        return observer.update_log(log, generation, tally, {"x": 2 * generation}), None

    observer = generations.Observer.from_generation_count(10_000, ())
    tally = jaxgp.Tally.start(job.make_cell().task.problems()[0], 1)
    log, _ = jax.lax.scan(log_step, log_step(None, jnp.int32(0))[0], jnp.arange(10_001))
    columns = generations.decode_logs(np.asarray(log)[None], {"x": jnp.int32(0)})[1]
    thinned = [range(2**k + 2 ** (k - 9) - 1, 2 ** (k + 1), 2 ** (k - 9)) for k in range(10, 14)]
    later = [x for doubling in thinned for x in doubling if x < 10_000]
    assert columns["generation"].tolist() == [*range(1024), *later, 10_000]
    assert np.array_equal(columns["x"], 2 * columns["generation"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"history": False}, "it needs history"),
        ({"measures": [lambda problem, population: 1]}, "cannot be named '<lambda>'"),
        ({"measures": {"distinct": get_max_errors}}, "cannot be named 'distinct'"),
        ({"measures": {"all": lambda _, x: x.genomes}}, "one for each individual"),
        (
            {
                "measures": {
                    "count_first_inputs": count_first_inputs,
                    "get_max_errors": lambda _, x: x.errors.min(),
                }
            },
            "code of the get_max_errors has changed",
        ),
    ],
)
def test_invalid_measures_are_rejected(changes, message, stored_directory):
    with pytest.raises(InputError, match=message):
        job.run_job(stored_directory, **SETTINGS | changes)


def test_method_without_generations_logs_a_warning(tmp_path, caplog):
    with pytest.raises(InputError, match="hill-climb breeds no population"):
        job.run_job(history=True, measures=get_max_errors)
    job.run_job(tmp_path, history=True)
    assert "only improvements are kept for hill-climb" in caplog.text
    assert job.read_tables(tmp_path).keys() == {"runs.csv", "history.csv"}


def test_report_carries_forward_the_statistics_of_finished_runs(stored_directory):
    table = pd.read_csv(stored_directory / "generations.csv")
    wide = table.pivot(index="generation", columns=["run", "output"], values="mean_size").ffill()
    line = populations.compute_generation_line(jaxgp.load(stored_directory).only_cell, "mean_size")
    np.testing.assert_allclose(line.value, wide.mean(axis=1))
    assert line.low[-1] < line.value[-1] < line.high[-1]
