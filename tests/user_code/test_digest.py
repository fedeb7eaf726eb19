import json
import os
import subprocess
import sys
from types import ModuleType

import pytest

import jaxgp
from jaxgp.engine.cell import describe_cells
from jaxgp.storage.directory import create_manifest
from jaxgp.storage.migrations import DigestScheme
from tests.engine.job import ROOT

SOURCE = '''
from dataclasses import dataclass
import jax, jax.numpy as jnp, numpy as np, scipy.sparse, jaxgp
from jax.experimental.sparse import BCOO
from jaxgp import rng
from jaxgp.trees import span

def make_sparse(entry):
    return scipy.sparse.csr_array(np.eye(16, dtype=np.int32) * entry)

DENSE = make_sparse(11)
ON_HOST = make_sparse(13)
ON_DEVICE = BCOO.from_scipy_sparse(make_sparse(17))
unused = 43

@jax.jit
def draw_index(key):
    return rng.below(key, 19)

def compute_weight(genome):
    return np.int32((ON_HOST @ genome).sum())

def fitness(problem, genome):
    """Weighs."""
    cost = (DENSE.toarray() @ genome).sum() + (ON_DEVICE @ jnp.int32(genome)).sum()  # sparse
    cost += jax.pure_callback(compute_weight, jnp.int32(0), genome, vmap_method="sequential")
    return jax.lax.fori_loop(0, 23, lambda _, x: x + 29, cost) + problem.score(genome).errors

def mutation(key, space, genome):
    start, end = span(space.language, genome, draw_index(key))
    return space.mutate_point(rng.fold(key, start), genome).genome

def crossover(key, space, parents):
    return space.crossover(key, parents[::-1], wanted=True)

def selection(key, errors, count):
    return jnp.argsort(errors)[jnp.arange(count) % 31]

@dataclass(frozen=True)
class Walk(jaxgp.Method):
    rate: float = 0.5
    def init(self, problem, key, tally):
        first = jaxgp.first_population(problem, key, 1)[0]
        return (first, first), tally
    def step(self, problem, key, state, tally):
        child = problem.space.mutate_subtree(key, state[0]).genome
        child = jnp.where(rng.chance(key, self.rate, 37), child, 0)
        return (child, child), tally.evaluate(problem, child[None])[1]

def make_cells():
    settings = dict(gates=2, max_size=16)
    operators = dict(fitness=fitness, mutation=mutation, crossover=crossover, selection=selection)
    gp_cell = jaxgp.circuit_cell(110, "gp", **operators, **settings)
    return [gp_cell, jaxgp.circuit_cell(110, Walk, **settings)]

def compute_digests():
    gp, walk = (cell.describe() for cell in make_cells())
    entries = gp["method"] | {"fitness": gp["problem"]["fitness"], "method": walk["method"]}
    return {name: x["digest"] for name, x in entries.items() if isinstance(x, dict)}
'''


@pytest.fixture
def load_module(monkeypatch):
    def execute_source(source=SOURCE):
        module = ModuleType("user_module")
        monkeypatch.setitem(sys.modules, "user_module", module)
        exec(source, vars(module))
        return module

    return execute_source


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        *((number, "7", "fitness") for number in ("13", "17", "23", "29")),
        ("make_sparse(11)", "make_sparse(7)", "fitness"),
        (".errors\n", ".work\n", "fitness"),
        ("@ genome).sum())", "@ genome).max())", "fitness"),
        ("19", "7", "mutation"),
        ("key, start", "key, end", "mutation"),
        ("mutate_point", "mutate_subtree", "mutation"),
        ("[::-1]", "", "crossover"),
        ("wanted=True", "wanted=False", "crossover"),
        ("% 31", "% 7", "selection"),
        ("37", "7", "method"),
        ("state[0]", "state[1]", "method"),
    ],
)
def test_changed_computation_changes_only_its_own_digest(load_module, old, new, changed):
    before, after = (
        load_module().compute_digests(),
        load_module(SOURCE.replace(old, new)).compute_digests(),
    )
    assert [name for name in before if before[name] != after[name]] == [changed]


def test_comments_names_and_dead_code_do_not_change_digests(load_module):
    source = SOURCE
    for old, new in [
        ("# sparse", "\n    jax.debug.print('{}', cost)"),
        ('"""Weighs."""', "unused_value = genome + 1"),
        ("cost", "price"),
        ("43", "44"),
        ("@jax.jit\n", ""),
        ("= span(", "= jaxgp.trees.span("),
    ]:
        assert old in source
        source = source.replace(old, new)
    assert load_module(source).compute_digests() == load_module().compute_digests()


@pytest.mark.slow
def test_digesting_restores_patched_functions_and_is_stable_after_a_run(load_module):
    module, below = load_module(), jaxgp.rng.below
    before = module.compute_digests()
    assert jaxgp.rng.below is below and module.span is jaxgp.trees.span
    jaxgp.circuit(110, "gp", mutation=module.mutation, gates=2, max_size=16, runs=1, budget=60)
    assert module.compute_digests() == before


@pytest.mark.slow
def test_digests_are_equal_across_processes(load_module):
    command = [sys.executable, "-c", SOURCE + "print(compute_digests())"]
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert output.strip() == str(load_module().compute_digests())


def test_stored_digests_stay_valid(load_module):
    """Compare with pinned digests. Changing one needs a migration for stored experiments."""
    digests = load_module().compute_digests()
    assert (digests["mutation"], digests["crossover"], digests["method"]) == (
        "traced-f942bf55f47fbf75",
        "traced-38eeefafc3ff8762",
        "traced-ea473c06b5b0abba",
    )


@pytest.mark.slow
def test_fitness_digest_is_independent_of_the_representation():
    def penalise_size(problem, genome):
        return problem.score(genome).errors + problem.space.size(genome)

    cells = [jaxgp.ant_cell(None, method, fitness=penalise_size) for method in ("tree", "linear")]
    first, second = (cell.describe()["problem"]["fitness"] for cell in cells)
    assert first == second


def test_cells_are_described_with_the_stored_digest_scheme(load_module, tmp_path):
    source = "LIMIT = 15\ndef fitness(problem, genome):\n"
    source += "    return problem.score(genome).errors + (problem.space.size(genome) > LIMIT)"
    cells = [jaxgp.circuit_cell(110, "gp", fitness=load_module(source).fitness)]
    old = [cell.describe(DigestScheme.BYTECODE) for cell in cells]
    released_digests = {(3, 11): "80c545cf359f5322", (3, 12): "9e8bd638078bbf15"}
    if stored := released_digests.get(sys.version_info[:2]):
        assert old[0]["problem"]["fitness"] == {"code": "fitness", "digest": stored}
    new = describe_cells(cells, tmp_path)
    assert new == [cells[0].describe()] != old
    for records in (old, new):
        settings = {"seed": 0, "shard": [0, 1], "history": False, "cells": records}
        (tmp_path / "experiment.json").write_text(
            json.dumps(create_manifest("runs", settings, "CPU"))
        )
        assert describe_cells(cells, tmp_path) == records


@pytest.mark.slow
def test_digests_are_independent_of_the_device_layout(load_module, gpu_schedule):
    cpu_digests = load_module().compute_digests()
    with gpu_schedule():
        assert load_module().compute_digests() == cpu_digests
