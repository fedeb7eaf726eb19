"""Random tree generation, compared with enumerated trees and their exact probabilities."""

from collections import Counter
from itertools import product
from math import comb, prod

import jax
import numpy as np
import pytest

from jaxgp import InputError, rng, trees
from jaxgp.trees.generation import UniformSampler, draw_uniform
from tests.reference_checks import assert_distribution, assert_same_bits, make_keys
from tests.trees import reference_trees as reference
from tests.trees.reference_trees import BINARY, MIXED

SAMPLE_COUNT = 100_000


def assert_tree_distribution(rows, probabilities):
    packed = map(bytes, reference.pack_trees(probabilities, rows.shape[1]))
    assert_distribution(
        map(bytes, np.asarray(rows)), dict(zip(packed, probabilities.values(), strict=True))
    )


@pytest.mark.parametrize(("language", "gates"), [(BINARY, 0), (BINARY, 3), (MIXED, 3)])
def test_every_tree_of_a_size_is_equally_likely(language, gates):
    all_trees = reference.enumerate_trees(language, gates)
    assert UniformSampler(language, gates).count_trees(gates) == len(all_trees)
    assert_tree_distribution(
        trees.draw(language, make_keys(SAMPLE_COUNT), gates), dict.fromkeys(all_trees, 1)
    )


@pytest.mark.parametrize("node_count", [1, 2, 4, 6])
def test_sampling_is_uniform_with_count_leaves_and_traced_sizes(node_count):
    sampler, all_trees = (
        UniformSampler(MIXED, 6, count_leaves=True),
        reference.enumerate_trees(MIXED, node_count, True),
    )
    assert sampler.count_trees(node_count) == len(all_trees)
    assert_tree_distribution(
        draw_uniform(sampler, make_keys(SAMPLE_COUNT), node_count, 8), dict.fromkeys(all_trees, 1)
    )


def test_root_subtree_sizes_follow_the_catalan_distribution():
    def compute_catalan_number(n):
        return comb(2 * n, n) // (n + 1)

    rows = np.asarray(trees.draw(BINARY, make_keys(SAMPLE_COUNT), 20))
    first_gates = [
        reference.count_nodes(reference.unpack_tree(BINARY, row)[1]) // 2 for row in rows[:10_000]
    ]
    assert_distribution(
        first_gates,
        {k: compute_catalan_number(k) * compute_catalan_number(19 - k) for k in range(20)},
    )


def compute_ramped_probabilities(language, limit, is_full, is_root=True):
    choices = [
        symbol
        for symbol, arity in list(enumerate(language.arities))[1:]
        if (arity == 0 if limit == 0 else arity > 0 or not (is_full or is_root))
    ]
    subtrees = compute_ramped_probabilities(language, limit - 1, is_full, False) if limit else {}
    return {
        (symbol, *arguments): prod(subtrees[x] for x in arguments) / len(choices)
        for symbol in choices
        for arguments in product(subtrees, repeat=language.arities[symbol])
    }


def test_ramped_half_and_half_has_the_exact_distribution():
    language, probabilities = trees.Language.of(["a"], [("not", 1), ("f", 2), ("if", 3)]), Counter()
    for limit, full in product((1, 2), (True, False)):
        probabilities.update(compute_ramped_probabilities(language, limit, full))
    assert_tree_distribution(
        trees.draw_ramped(language, make_keys(SAMPLE_COUNT), (1, 2), 13), probabilities
    )


@pytest.mark.parametrize(("depths", "width"), [((2, 6), 1100), ((30, 30), 20), ((2, 6), 2)])
def test_ramped_trees_respect_depth_and_width_limits(depths, width):
    rows = np.asarray(trees.draw_ramped(MIXED, make_keys(150), depths, width))
    drawn = [reference.unpack_tree(MIXED, row) for row in rows]
    assert rows.shape == (150, width) and None not in drawn
    assert max(map(reference.compute_depth, drawn)) <= depths[1]
    if width > 1093:
        assert set(map(reference.compute_depth, drawn)) == {1, 2, 3, 4, 5, 6}


def test_invalid_sizes_are_rejected():
    with pytest.raises(InputError, match="exceed"):
        trees.draw(BINARY, rng.key(0), 20, width=40)
    with pytest.raises(InputError, match="size"):
        trees.draw(BINARY, rng.key(0), -1)


def draw_uniform_and_ramped_trees(keys):
    return trees.draw(MIXED, keys, 9, 32), trees.draw_ramped(MIXED, keys, (2, 4), 32)


def test_a_tree_depends_only_on_its_key(gpu_schedule):
    keys = make_keys(150)
    expected = jax.device_get(jax.jit(draw_uniform_and_ramped_trees)(keys))
    assert_same_bits(
        [x[7] for x in expected],
        list(draw_uniform_and_ramped_trees(rng.Key(*(x[7] for x in keys)))),
    )
    nested = jax.jit(jax.vmap(jax.vmap(draw_uniform_and_ramped_trees)))(
        rng.Key(*(x.reshape(3, 50) for x in keys))
    )
    assert_same_bits(expected, tuple(x.reshape(150, 32) for x in nested))
    with jax.enable_x64(True):
        assert_same_bits(expected, jax.jit(draw_uniform_and_ramped_trees)(keys))
    with gpu_schedule():
        assert_same_bits(expected, jax.jit(draw_uniform_and_ramped_trees)(keys))
