"""Batch formatting of genomes, compared with each space's `to_text`."""

from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import pytest

import jaxgp
from jaxgp import InputError, rng
from jaxgp.ants.linear import LinearSpace
from jaxgp.ants.machine import UNUSED_ENTRY, MachineSpace
from jaxgp.engine.cell import Cell
from jaxgp.trees import serialisation
from jaxgp.trees.language import Language
from jaxgp.trees.space import TreeSpace
from tests.engine import job

LANGUAGE = Language.of(["a", "bé"], [("not", 1), ("and", 2), ("if-then-else", 3)])


def draw_genomes(space, count=300):
    return np.array(jax.jit(jax.vmap(space.draw))(rng.split(rng.key(5), count)))


def assert_matches_to_text(space, genomes, monkeypatch):
    expected = [space.to_text(genome).encode() for genome in genomes]
    monkeypatch.setattr(serialisation, "_CHUNK_BYTES", 3000)
    monkeypatch.setattr(jaxgp.Space, "to_texts", None)
    assert space.to_texts(genomes) == expected


@pytest.mark.parametrize(
    "space",
    [
        TreeSpace(LANGUAGE, gates=12),
        TreeSpace(LANGUAGE, gates=0),
        TreeSpace(LANGUAGE, "ramped", initial_depth=4, max_size=64),
        LinearSpace(),
        jaxgp.ant_cell(method="tree-adf").task.space,
    ],
)
def test_formats_random_genomes(space, monkeypatch):
    assert_matches_to_text(space, draw_genomes(space), monkeypatch)


def test_formats_trees_of_maximum_stack_height_and_depth(monkeypatch):
    space = TreeSpace(LANGUAGE, max_size=1001)
    leaf, gate = LANGUAGE.names.index("a"), LANGUAGE.names.index("and")
    trees = [[leaf] * 501 + [gate] * 500, [leaf] + [leaf, gate] * 500, [leaf] + [0] * 1000]
    assert_matches_to_text(space, np.array(trees, np.uint8), monkeypatch)


def test_formats_machines_with_arbitrary_targets(monkeypatch):
    space, generator = MachineSpace(12, 12), np.random.default_rng(0)
    genomes = draw_genomes(space)
    genomes[..., 1] = generator.integers(-1, 30, genomes.shape[:-1])
    genomes[np.arange(12) >= generator.integers(1, 13, (len(genomes), 1))] = UNUSED_ENTRY
    assert_matches_to_text(space, genomes, monkeypatch)


@pytest.mark.parametrize(
    "tree", [[0, 0, 0], [1, 1, 0], [1, 4, 1], [1, 0, 3], [3, 0, 0], [9, 0, 0], [4, 1, 1]]
)
def test_an_invalid_tree_is_rejected(tree):
    with pytest.raises(InputError, match="not one tree"):
        TreeSpace(LANGUAGE).to_texts(np.array([[1, 2, 4], tree, [1, 0, 0]], np.uint8))


@pytest.mark.slow
def test_an_overridden_to_text_is_used_and_quoted(tmp_path):
    @dataclass(frozen=True)
    class QuotingSpace(TreeSpace):
        def to_text(self, genome):
            return f'100%, "{super().to_text(genome)}"'

    cell = job.make_cell(runs=4)
    task = type(cell.task)(cell.task.table, cell.task.logic, QuotingSpace(**vars(cell.task.space)))
    job.run_job(tmp_path, cells=[Cell("5% of, it", task, cell.method, "climb", 4, cell.budget)])
    expected = [f'100%, "{run["best"][0]}"' for run in job.run_job(runs=4).runs]
    rows = pd.read_csv(tmp_path / "runs.csv")
    assert (rows.best.tolist(), set(rows.label)) == (expected, {"5% of, it"})
