from random import Random

import jax
import numpy as np
import pytest

from jaxgp import InputError
from jaxgp.methods.gp import large_population
from jaxgp.methods.gp.large_population import TreeScores
from jaxgp.trees.packing import PackedTrees, pack_trees
from tests.trees import reference_trees as reference


def draw_sample(width):
    rows = reference.pack_trees(
        reference.draw_random_trees(reference.MIXED, Random(width), 90, width), width
    )
    return rows, rows[rows != 0], np.int32((rows != 0).sum(axis=1))


@pytest.mark.parametrize("width", [7, 256, 300])
def test_packing_preserves_the_prefix_and_drops_padding(width):
    rows, symbols, sizes = draw_sample(width)
    packed = jax.jit(pack_trees)(np.full(40_000, 99, np.uint8), 5, rows, sizes)
    assert packed[: 5 + len(symbols)].tolist() == [99] * 5 + symbols.tolist()


@pytest.mark.parametrize("width", [7, 256, 300])
def test_trees_in_several_segments_are_unpacked_with_padding(width, monkeypatch):
    monkeypatch.setattr(large_population, "SEGMENT_BYTES", 10 * width)
    rows, symbols, sizes = draw_sample(width)
    store = large_population.PackedPopulation(len(rows), width, 10**9)
    for part in np.split(np.arange(len(rows)), [1, 50]):
        store.append_trees(symbols[sizes[: part[0]].sum() :], TreeScores(sizes[part], part, 0, 0))
    assert store.addresses[-1, 0] > 1
    assert np.array_equal(store.concatenate_symbols(), symbols)
    assert store.scores.errors.tolist() == list(range(len(rows)))
    indices = np.random.default_rng(0).permutation(len(rows)).reshape(-1, 2)
    unpacked = jax.jit(PackedTrees.__getitem__)(
        PackedTrees(store.symbols, store.addresses, width), indices
    )
    assert np.array_equal(unpacked, rows[indices])


def test_trees_that_exceed_the_capacity_are_rejected():
    rows, symbols, sizes = draw_sample(300)
    with pytest.raises(InputError, match="outgrown"):
        large_population.PackedPopulation(len(rows), 300, len(symbols) - 1).append_trees(
            symbols, TreeScores(sizes, 0, 0, 0)
        )
