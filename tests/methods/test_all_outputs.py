from dataclasses import dataclass

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp.methods.hill_climbing import HillClimbing
from tests.reference_checks import make_keys

SETTINGS = {"gate_set": "and,or,xor,not,if", "max_gates": 12}


@dataclass(frozen=True)
class MultiOutputClimbing(HillClimbing):
    all_outputs = True


@pytest.mark.slow
def test_one_search_solves_every_output():
    result = jaxgp.circuit("adder-1", MultiOutputClimbing, runs=4, budget=100_000, **SETTINGS)
    assert all(run["solved"] and len(run["best"]) == 2 for run in result.runs)
    assert jaxgp.best_netlist(result).wrong_rows(jaxgp.table("adder-1")) == 0


def test_graph_mutants_are_valid_and_differ_in_one_gate_or_output():
    (problem,) = jaxgp.circuit_cell("adder-1", MultiOutputClimbing, **SETTINGS).task.problems()
    space = problem.space
    parents = jax.vmap(space.draw)(make_keys(2000))
    children = jax.vmap(space.mutate)(make_keys(2000, 1), parents)
    assert children.dtype == parents.dtype and jax.vmap(space.is_valid)(children).all()
    changed = np.asarray(children != parents)
    changed_gates = changed[:, 2:].reshape(2000, 12, -1).any(axis=2)
    change_counts = changed[:, :2].sum(axis=1) + changed_gates.sum(axis=1)
    assert change_counts.max() == 1 and changed[:, :2].any() and change_counts.mean() > 0.4
