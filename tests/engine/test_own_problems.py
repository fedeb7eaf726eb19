"""Tests of user-defined problems and genomes: searching, storing and loading the results."""

import json
import pickle
import shutil
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxgp
from jaxgp import InputError, Score, Tally, rng
from jaxgp.engine import scheduler
from jaxgp.engine.device_selection import DeviceGroup
from jaxgp.methods.gp.selection import Proportional
from jaxgp.storage.store import merge_shards
from jaxgp.trees import Primitives, PrimitiveSpace
from tests.engine import job
from tests.engine.own_problems import Bits, Match, Points, make_bowl_cell
from tests.storage.make_sample import interrupt_job

pytestmark = pytest.mark.slow

SAMPLE = Path(__file__).parents[1] / "storage" / "format-2"


@pytest.fixture(scope="module")
def bowl_experiment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bowl")
    return directory, job.run_job(directory, cells=[make_bowl_cell()])


def create_problem(space=None, **methods):
    """Create a problem on bits, with `methods` overriding the defaults."""
    members = {"space": space or Bits(), "score": lambda _, bits: bits.sum()} | methods
    return type("Mine", (jaxgp.Problem,), members | {"__module__": __name__})()


def create_space(**methods):
    return type("MyBits", (Bits,), methods | {"__module__": __name__})()


def run_hill_climbing(problem, out=None, **settings):
    cell = jaxgp.evolve_cell(problem, "hill-climb", **{"runs": 4, "budget": 9} | settings)
    return job.run_job(out, cells=[cell])


def assert_runs_match_programs(runs):
    for run in runs:
        position, flags = (x.split("[")[1].split() for x in run["best"].split("]")[:2])
        position, flags = np.float32(position), list(map(int, flags))
        distances = np.abs(position - 0.25)
        assert run["solved"] == (distances.max() < 0.1)
        assert run["solved"] or run["evaluations"] == 64
        assert run["errors"] == (
            pytest.approx(distances.sum() - 1 - 5 * flags[1], abs=1e-6) if flags[0] else None
        )
        assert (run["first"], run["flags"]) == (position[0], sum(flags))
    assert len({run["solved"] for run in runs}) == 2


@pytest.mark.parametrize("method", ["rgat", "hill-climb"])
def test_run_columns_describe_its_best_genome(method):
    assert_runs_match_programs(job.run_job(cells=[make_bowl_cell(method, runs=40)]).runs)


def test_floats_success_and_columns_round_trip(bowl_experiment):
    directory, result = bowl_experiment
    assert_runs_match_programs(result.runs)
    loaded = jaxgp.load(directory)
    rows = pd.read_csv(directory / "runs.csv", converters={"errors": float})
    assert loaded.runs == result.runs == pickle.loads(pickle.dumps(loaded)).runs
    assert loaded.runs == json.loads(json.dumps(loaded.runs, allow_nan=False))
    assert rows.errors.tolist() == loaded.only_cell.column("errors").tolist()
    assert [log[-1, 1] for _, log in loaded.only_cell.histories()] == rows.errors.tolist()
    assert (rows["first"].dtype, rows["flags"].dtype) == (np.float64, np.int64)
    assert loaded.manifest["format"] == 2 and loaded.best["solved"]


def test_interrupting_extending_and_merging_preserve_run_results(
    bowl_experiment, tmp_path, monkeypatch, completed_runs
):
    job.commit_every_step(monkeypatch.setattr)
    job.run_job(tmp_path / "extended", cells=[make_bowl_cell(runs=4)])
    interrupt_job(tmp_path / "extended", 9, cells=[make_bowl_cell()])
    job.run_job(tmp_path / "extended", cells=[make_bowl_cell()])
    assert sorted(completed_runs) == [(run, 0) for run in range(12)]
    for shard in "01":
        job.run_job(tmp_path / shard, cells=[make_bowl_cell()], shard=f"{shard}/2")
    merge_shards([tmp_path / "0", tmp_path / "1"], tmp_path / "merged", lambda *_: None)
    assert (
        job.read_tables(tmp_path / "extended")
        == job.read_tables(tmp_path / "merged")
        == job.read_tables(bowl_experiment[0])
    )


def test_run_is_the_same_unbatched_and_with_follow(bowl_experiment):
    assert job.run_job(cells=[make_bowl_cell()], batch=1).runs == bowl_experiment[1].runs
    *_, last = jaxgp.follow(make_bowl_cell(), seed=1, run=3)
    assert (last.best, last.tally.solved) == (
        bowl_experiment[1].runs[3]["best"],
        bowl_experiment[1].runs[3]["solved"],
    )


def test_long_float_sums_round_identically_in_any_pool_and_sweep():
    rows = np.random.default_rng(0).normal(size=(203, 2))

    @dataclass(frozen=True)
    class Waves(jaxgp.Problem):
        level: float
        space = Points()

        def score(self, point):
            return (jnp.sin(rows @ point.place) - self.level) ** 2

    cells = [jaxgp.evolve_cell(Waves(x), "hill-climb", runs=40, budget=50) for x in (0.3, 0.5)]
    single = job.run_job(cells=cells[:1], batch=1)
    sweep = job.run_job(cells=cells, batch=40)
    assert single.runs == sweep.cells[0].runs != sweep.cells[1].runs


def test_format_2_sample_loads_and_resumes(tmp_path, completed_runs):
    finished = jaxgp.load(SAMPLE / "finished")
    assert_runs_match_programs(finished.runs)
    resumed = job.run_job(
        shutil.copytree(SAMPLE / "unfinished", tmp_path / "out"), cells=[make_bowl_cell()]
    )
    assert 0 < len(completed_runs) < 12
    for name in ("solved", "evaluations", "errors", "first"):
        np.testing.assert_allclose(*(x.only_cell.column(name) for x in (resumed, finished)), 1e-5)


def test_finished_and_unfinished_directories_have_the_current_format(finished_directory, tmp_path):
    interrupt_job(tmp_path, 0)
    formats = [
        json.loads((x / "experiment.json").read_text())["format"]
        for x in (finished_directory, tmp_path)
    ]
    assert formats == [2, 2]


def test_resume_on_another_device_type_logs_a_warning(
    bowl_experiment, tmp_path, monkeypatch, caplog
):
    device = jax.local_devices(backend="cpu")[:1]
    other, cpu = (DeviceGroup(device, f"{name} x 1") for name in ("Other", "CPU"))
    directory = shutil.copytree(bowl_experiment[0], tmp_path / "out")
    monkeypatch.setattr(scheduler, "list_device_groups", lambda _: [other, cpu])
    assert "Other" not in job.run_job(directory, cells=[make_bowl_cell(runs=16)]).device
    assert not caplog.records
    monkeypatch.setattr(scheduler, "list_device_groups", lambda _: [other])
    assert "Other" in job.run_job(directory, cells=[make_bowl_cell(runs=20)]).device
    assert "another device type (CPU)" in caplog.text


def test_errors_by_case_are_summed_and_returned_on_request():
    problem = Match(np.ones(12, bool))
    bits = jnp.arange(12) < jnp.array([[5], [12], [2]])
    scores, tally = Tally.start(problem, 9).evaluate(problem, bits, cases=True)
    chex.assert_trees_all_equal(scores.cases, (~bits).astype(jnp.int32))
    assert (scores.errors.tolist(), tally.evaluations, tally.solved) == ([7, 0, 10], 2, True)


def test_nan_and_infinities_rank_last():
    problem = create_problem(Points(), score=lambda _, point: point.place[0])
    values = jnp.array([jnp.nan, -jnp.inf, 3e38, jnp.inf])
    points = jax.vmap(Points().draw)(rng.split(rng.key(0), 4))
    points = points._replace(place=points.place.at[:, 0].set(values))
    tally = Tally.start(problem, 9).evaluate(problem, points)[1]
    assert tally.errors == values[2] == tally.best.place[0]


@pytest.mark.parametrize(
    ("errors", "weights"),
    [
        ([0.5, 2.0, np.inf], [2, 1, 0]),
        ([-3.0, -2.0, 0.0], [4, 2, 1]),
        ([-3, -2, 0], [4, 2, 1]),
        ([np.inf] * 3, [1, 1, 1]),
    ],
)
def test_proportional_selection_on_float_and_negative_errors(errors, weights):
    frequencies = (
        np.bincount(Proportional()(rng.key(0), jnp.array(errors), 20_000), minlength=3) / 20_000
    )
    np.testing.assert_allclose(frequencies, np.divide(weights, sum(weights)), atol=0.015)


def test_a_size_penalty_leaves_correct_circuits_solved(tmp_path):
    def penalise_size(problem, genome):
        error_count = problem.score(genome).errors
        return Score(error_count + problem.space.size(genome) / 64, solved=error_count == 0)

    job.run_job(tmp_path, target="adder-1", fitness=penalise_size, budget=600)
    cell = jaxgp.load(tmp_path).only_cell
    error_count = cell.column("errors") - cell.column("size") / 64
    assert cell.column("solved").tolist() == (error_count == 0).tolist()
    assert 0 < cell.summary["solved"] < job.RUNS
    assert [log[-1, 1] for _, log in cell.histories()] == cell.column("errors").tolist()


def test_negative_floats_are_rejected_only_if_a_run_stops_at_zero():
    assert run_hill_climbing(create_problem(score=lambda _, x: -0.5 - x.sum())).best["errors"] < -6
    with pytest.raises(InputError, match="solved=False"):
        run_hill_climbing(create_problem(score=lambda _, x: -1.0 * x[0]), runs=16)


def test_infinite_errors_can_be_compared():
    runs = [jaxgp.stats.Runs([9] * 6, [0] * 6, [x] * 6) for x in (-1.5, -np.inf)]
    assert jaxgp.stats.compare(dict(zip("ab", runs, strict=True)))[0].effect.value == 1


def test_any_genome_text_round_trips_through_csv(tmp_path):
    texts = ["=1+1", "-1.5", "'(", "", '-x, "y"\nz']
    problem = create_problem(results=lambda _, best: ([texts[x.sum() % 5] for x in best], {}))
    runs = run_hill_climbing(problem, tmp_path, runs=40, budget=1).runs
    assert jaxgp.load(tmp_path).runs == runs
    written = pd.read_csv(tmp_path / "runs.csv", keep_default_na=False).best
    assert set(written) == {"'=1+1", "-1.5", "''(", "", "'" + texts[4]}


def test_a_sweep_over_a_float_setting_is_traced_once():
    @dataclass(frozen=True)
    class Counted(jaxgp.Problem):
        weight: float
        space = Bits()

        def score(self, bits):
            return self.weight * (1 + bits.sum())

    groups = scheduler.plan_groups([jaxgp.evolve_cell(Counted(x), "rgat") for x in (0.5, 2.0)], 0)
    chex.clear_trace_counter()
    start = jax.jit(chex.assert_max_traces(groups[0].search.start_run, n=1))
    light, heavy = (start(groups[0].data, np.int32(k), np.int32(0)).status.tally for k in (0, 1))
    assert (len(groups), heavy.errors) == (1, 4 * light.errors)


def test_check_operator_accepts_any_genome():
    def flip_flags(key, space, genome):
        return genome._replace(flags=~genome.flags)

    assert jaxgp.check_operator(flip_flags, make_bowl_cell(), trials=10)["changed"] == 1


def describe_problem(problem):
    return jaxgp.evolve_cell(problem, "rgat").describe()["problem"]


def create_tree_problem(function):
    space = PrimitiveSpace(Primitives({"f": function}, inputs=["x"]), max_size=8, initial_depth=2)
    return create_problem(space, score=lambda _, tree: space.evaluate(tree, np.ones((3, 1))))


@pytest.mark.parametrize(
    "make_problem",
    [
        lambda k: create_problem(score=lambda _, bits: k + bits.sum()),
        lambda k: create_problem(columns=lambda _, bits: {"bit": bits[k]}),
        lambda k: create_problem(create_space(mutate=lambda _, key, bits: jnp.roll(bits, k))),
        lambda k: create_tree_problem(lambda a: a + k),
        lambda k: Match(np.arange(1000) != 500 + k),
    ],
)
def test_digest_changes_with_the_problem_space_or_primitive(make_problem):
    assert (
        describe_problem(make_problem(1))
        == describe_problem(make_problem(1))
        != describe_problem(make_problem(2))
    )
    assert len(json.dumps(describe_problem(make_problem(1)))) < 600


GENERATOR = np.random.default_rng(0)
WithTable = make_dataclass("WithTable", ["table"], bases=(type(create_problem()),), frozen=True)
WithTable.__module__ = __name__


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (
            create_problem(score=lambda _, x: 1 if x[0] else 0),
            r"problems.py, line \d+: .*jnp.where",
        ),
        (create_problem(score=lambda _, x: None), "Mine.score must return a number"),
        (create_problem(score=lambda _, x: (x.sum(), x.all())), "Mine.score must return a number"),
        (create_problem(score=lambda _, x: x.all()), r"Score\(errors, solved=...\)"),
        (
            create_problem(score=lambda _, x: Score(1, solved=x)),
            r"a Boolean scalar, not bool\[12\]",
        ),
        (create_problem(score=lambda _, x: x + jnp.ones(5)), r"line \d+: \w+Error: .*shapes"),
        (create_problem(score=lambda _, x: -x.sum()), "below 0"),
        (create_problem(columns=lambda _, x: {"size": x.sum()}), "column named 'size'"),
        (create_problem(columns=lambda _, x: {"bits": x}), "bits must be one number"),
        (create_problem(results=lambda _, x: ["a"] * len(x)), r"return \(texts, columns\)"),
        (
            create_problem(create_space(draw=lambda _, key: "0101")),
            "MyBits.draw must return an array",
        ),
        (create_problem(create_space(draw=lambda *_: np.random.rand(12) > 0.5)), "draw only once"),
        (
            create_problem(create_space(draw=lambda *_: GENERATOR.random(12) > 0.5)),
            "draw only once",
        ),
        (create_problem(create_space(mutate=jaxgp.Space.mutate)), "requires MyBits.mutate"),
        (create_problem(create_space(mutate=lambda _, k, x: x[1:])), r"bool\[12\], not bool\[11\]"),
        (create_problem(create_space(size=lambda _, x: x)), "size must return one integer"),
        (create_problem(create_space(is_valid=lambda _, x: x.all())), "is_valid rejects"),
        (create_problem(create_space(to_text=lambda _, x: x)), "to_text must return a str"),
        (WithTable({"a": 1}), "WithTable.table must be"),
    ],
)
def test_invalid_user_code_raises_input_error_and_stores_nothing(problem, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_hill_climbing(problem, tmp_path)
    assert not list(tmp_path.glob("[!.]*"))
