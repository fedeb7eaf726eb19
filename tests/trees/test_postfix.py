"""Compares the batch functions on postfix arrays with a recursive reference on nested tuples."""

from itertools import product
from random import Random

import jax
import numpy as np
import pytest

from jaxgp import InputError, trees
from tests.reference_checks import assert_same_bits
from tests.trees import reference_trees as reference
from tests.trees.reference_trees import BINARY, MIXED


def make_test_case(language, count, width):
    random = Random(count)
    tree_lists = [reference.draw_random_trees(language, random, count, width) for _ in range(2)]
    points = [
        np.int32([random.randrange(reference.count_nodes(x)) for x in tree_list])
        for tree_list in tree_lists
    ]
    return tree_lists, (
        reference.pack_trees(tree_lists[0], width),
        points[0],
        reference.pack_trees(tree_lists[1], width),
        points[1],
    )


def apply_batch_functions(language, rows, points, donors, donor_points):
    removed = trees.span(language, rows, points)
    children = trees.splice(rows, removed, donors, trees.span(language, donors, donor_points))
    valid = trees.is_valid(language, rows)
    return trees.size(rows), trees.depth(language, rows), removed, children, valid


apply_compiled_functions = jax.jit(apply_batch_functions, static_argnums=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "count", "width"),
    [
        (MIXED, 1, 1),
        (MIXED, 2, 16),
        (BINARY, 3, 33),
        (MIXED, 150, 40),
        (BINARY, 333, 301),
        (MIXED, 70, 512),
    ],
)
def test_size_depth_span_and_splice_match_the_recursive_reference(language, count, width):
    (parents, donors), arrays = make_test_case(language, count, width)
    sizes, depths, spans, children, valid = jax.device_get(
        apply_compiled_functions(language, *arrays)
    )
    assert valid.all()
    for index, (parent, donor) in enumerate(zip(parents, donors, strict=True)):
        point = arrays[1][index]
        assert (sizes[index], depths[index]) == (
            reference.count_nodes(parent),
            reference.compute_depth(parent),
        )
        removed = reference.count_nodes(reference.list_subtrees(parent)[point])
        assert (spans[0][index], spans[1][index]) == (point + 1 - removed, point + 1)
        child = reference.replace_subtree(
            parent, point, reference.list_subtrees(donor)[arrays[3][index]]
        )
        assert children[index].tolist() == (reference.to_postfix(child) + [0] * width)[:width]


@pytest.mark.slow
def test_results_are_independent_of_leading_axes_and_vmap():
    arrays = make_test_case(MIXED, 150, 40)[1]
    flat = apply_compiled_functions(MIXED, *arrays)
    nested = jax.jit(jax.vmap(jax.vmap(lambda *x: apply_batch_functions(MIXED, *x))))
    result = nested(*(x.reshape(3, 5, 5, 2, *x.shape[1:]) for x in arrays))
    assert_same_bits(flat, jax.tree.map(lambda x: x.reshape(150, *x.shape[4:]), result))


def test_an_invalid_span_does_not_corrupt_other_trees():
    rows = make_test_case(MIXED, 150, 40)[1][0]
    bounds = np.random.default_rng(0).integers(-50, 90, (4, 150))
    bounds[:, ::2] = 0
    children = trees.splice(rows, tuple(bounds[:2]), rows, tuple(bounds[2:]))
    assert np.array_equal(children[::2], rows[::2])


def test_span_supports_vmap_over_the_roots_of_one_tree():
    tree = reference.draw_random_tree(MIXED, Random(1), 30)
    row, points = reference.pack_trees([tree], 40)[0], np.arange(reference.count_nodes(tree))
    starts, ends = jax.vmap(lambda point: trees.span(MIXED, row, point))(points)
    assert (ends - starts).tolist() == [
        reference.count_nodes(x) for x in reference.list_subtrees(tree)
    ]


@pytest.mark.parametrize("width", [1, 5])
def test_is_valid_matches_the_reference_on_all_rows_of_a_width(width):
    rows = np.uint8(list(product([*range(len(MIXED.names) + 1), 255], repeat=width)))
    expected = [reference.unpack_tree(MIXED, row) is not None for row in rows]
    assert trees.is_valid(MIXED, rows).tolist() == expected


def test_text_round_trips():
    assert trees.from_text(MIXED, "(if a (not b) a)", 6).tolist() == [1, 2, 3, 1, 6, 0]
    for row in make_test_case(MIXED, 150, 40)[1][0]:
        assert np.array_equal(trees.from_text(MIXED, trees.to_text(MIXED, row), 40), row)
    deep = "(not " * 3000 + "a" + ")" * 3000
    assert trees.to_text(MIXED, trees.from_text(MIXED, deep)) == deep


@pytest.mark.parametrize(
    "text", ["", "()", "(f a)", "(f a b b)", "(h a b)", "((f a b))", "(f a b", "a b", "f", "(a b)"]
)
def test_invalid_text_is_rejected(text):
    with pytest.raises(InputError):
        trees.from_text(MIXED, text)


def test_a_text_that_exceeds_the_width_is_rejected():
    with pytest.raises(InputError, match="3 nodes"):
        trees.from_text(MIXED, "(f a b)", 2)


@pytest.mark.parametrize("row", [[0, 0], [1, 1], [1, 4], [3], [1, 0, 1, 4], [9], [[1], [1]]])
def test_to_text_rejects_an_invalid_array(row):
    with pytest.raises(InputError):
        trees.to_text(MIXED, np.uint8(row))


@pytest.mark.slow
def test_results_are_identical_with_x64_and_gpu_layouts(gpu_schedule):
    arrays = make_test_case(MIXED, 150, 40)[1]
    expected = apply_compiled_functions(MIXED, *arrays)
    with jax.enable_x64(True):
        assert_same_bits(expected, apply_compiled_functions(MIXED, *arrays))
    with gpu_schedule():
        assert_same_bits(expected, apply_compiled_functions(MIXED, *arrays))
