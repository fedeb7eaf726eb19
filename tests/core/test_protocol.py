"""Invariants of every method, checked on complete searches."""

from functools import cache

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp import GeneticProgramming, rng
from jaxgp.circuits import Logic
from jaxgp.methods.hill_climbing import HillClimbing
from jaxgp.methods.random_search import RandomSearch
from tests.ants.reference_programs import make_reference_ant
from tests.ants.reference_world import count_food_by_part
from tests.circuits.reference_circuits import count_wrong_rows
from tests.methods.toys import spy_on_init

RULE, TRAIL, BUDGET = 110, "generated-1x2", 333
SMALL_TREES = {"population": 30, "max_size": 60, "initial_depth": 3}
SEARCHES = {
    "rgat": (jaxgp.circuit, RULE, {}),
    "gp": (jaxgp.circuit, RULE, {"max_size": 60, "elites": 1, "mutation": "point"}),
    "hill-climb": (jaxgp.circuit, RULE, {}),
    "graph-climb": (jaxgp.circuit, RULE, {}),
    "splice-climb": (jaxgp.ant, TRAIL, {}),
    "linear": (jaxgp.ant, TRAIL, {"bias": "both", "population": 20}),
    "tree": (jaxgp.ant, TRAIL, SMALL_TREES),
    "tree-adf": (jaxgp.ant, TRAIL, SMALL_TREES),
}


def run_search(method, budget=BUDGET):
    function, problem, settings = SEARCHES[method]
    return function(problem, method, runs=24, batch=4, budget=budget, **settings).only_cell


run_cached_search = cache(run_search)


def compute_reference_errors(best):
    if isinstance(best, list):
        return count_wrong_rows(Logic(), best[0], RULE)
    trail = jaxgp.load_trail(TRAIL)
    return trail.food - sum(count_food_by_part(trail, make_reference_ant(best)))


@pytest.mark.slow
@pytest.mark.parametrize("method", SEARCHES)
def test_results_match_the_history_and_the_reference_errors(method):
    cell, truncated_runs = run_cached_search(method), run_search(method, 101).runs
    assert len({str(run["best"]) for run in cell.runs}) > 12
    for run, truncated, (_, history) in zip(
        cell.runs, truncated_runs, cell.histories(), strict=True
    ):
        assert run["errors"] == compute_reference_errors(run["best"])
        assert run["solved"] == (run["errors"] == 0)
        assert run["evaluations"] == (history[-1, 0] if run["solved"] else BUDGET)
        assert history[-1, 1:].tolist() == [run["errors"], run["size"]]
        assert (np.diff(history[:, 0]) > 0).all() and (np.diff(history[:, 1]) < 0).all()
        # A smaller budget truncates the same run.
        assert truncated["evaluations"] == min(run["evaluations"], 101)
        assert (truncated["best"] == run["best"]) == (history[-1, 0] <= 101)


def test_methods_with_one_seed_share_their_first_candidate():
    initial_genomes = [
        [run["best"] for run in run_search(x, 1).runs] for x in ("rgat", "gp", "hill-climb")
    ]
    assert initial_genomes[0] == initial_genomes[1] == initial_genomes[2]


def test_methods_with_the_same_key_share_their_initial_population():
    (problem,) = jaxgp.circuit_cell(RULE, "gp", gates=4, max_size=9).task.problems()
    methods = (GeneticProgramming(population=70), RandomSearch(), HillClimbing())
    populations = jax.jit(lambda key: [spy_on_init(x, problem, key)[2] for x in methods])(
        rng.key(0)
    )
    assert all(
        np.array_equal(population[:70], populations[0][: len(population)])
        for population in map(np.asarray, populations)
    )
