"""Variation operators and their limits, compared with subtree replacement on nested tuples."""

from collections import Counter
from random import Random

import jax
import numpy as np
import pytest

from jaxgp import InputError
from jaxgp.core.space import ACCEPTED, INVALID, TOO_DEEP, TOO_LARGE
from jaxgp.trees import TreeSpace
from tests.reference_checks import assert_distribution, assert_same_bits, make_keys
from tests.trees import reference_trees as reference
from tests.trees.reference_trees import BINARY, MIXED

SMALL_SPACE = TreeSpace(MIXED, gates=3, max_depth=3, max_size=10)
PARENTS = np.stack(
    [SMALL_SPACE.from_text(x) for x in ("(f (not (g a b)) b)", "(if b (f b (not a)) a)")]
)
FIRST, SECOND = (reference.unpack_tree(MIXED, row) for row in PARENTS)
SAMPLE_COUNT = 20_000


def apply_limits(space, child, parent):
    if reference.count_nodes(child) > space.max_size:
        return parent, TOO_LARGE
    return (
        (parent, TOO_DEEP)
        if reference.compute_depth(child) > space.max_depth
        else (child, ACCEPTED)
    )


def unpack_children(space, child):
    genomes, verdicts = jax.device_get(child)
    rows = genomes.reshape(-1, space.max_size)
    return [
        (reference.unpack_tree(space.language, x), v)
        for x, v in zip(rows, verdicts.flat, strict=True)
    ]


def compute_reference_child(parent, point, donor, donor_point, space=SMALL_SPACE):
    return apply_limits(
        space,
        reference.replace_subtree(parent, point, reference.list_subtrees(donor)[donor_point]),
        parent,
    )


def compute_point_probabilities(tree, inner_rate=0.9):
    inner = [len(x) > 1 for x in reference.list_subtrees(tree)]
    return {n: (inner_rate if x else 1 - inner_rate) / inner.count(x) for n, x in enumerate(inner)}


def compute_outcome_probabilities(get_outcome):
    probabilities = Counter()
    for point, probability in compute_point_probabilities(FIRST).items():
        for donor_point, donor_probability in compute_point_probabilities(SECOND).items():
            probabilities[get_outcome(point, donor_point)] += probability * donor_probability
    return probabilities


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "max_parent_depth"),
    [
        (TreeSpace(MIXED, gates=5, max_depth=8, max_size=41), 8),
        (TreeSpace(BINARY, gates=20, max_depth=9, max_size=41), 20),
        (TreeSpace(MIXED, gates=5, max_depth=30, max_size=70), 30),
        (TreeSpace(MIXED, gates=5, max_depth=31, max_size=70), 31),
        (TreeSpace(BINARY, gates=40, max_depth=20, max_size=81), 40),
    ],
)
def test_subtree_replacement_matches_the_reference_implementation(space, max_parent_depth):
    random = Random(2)
    recipients, donors = (
        reference.draw_random_trees(space.language, random, 1500, space.max_size, max_parent_depth)
        for _ in range(2)
    )
    points = [
        np.int32([random.randrange(reference.count_nodes(x)) for x in xs])
        for xs in (recipients, donors)
    ]
    rows = [reference.pack_trees(xs, space.max_size) for xs in (recipients, donors)]
    children = jax.jit(jax.vmap(space.graft))(rows[0], points[0], rows[1], points[1])
    expected = [
        compute_reference_child(*x, space)
        for x in zip(recipients, points[0], donors, points[1], strict=True)
    ]
    assert unpack_children(space, children) == expected
    assert {verdict for _, verdict in expected} == {ACCEPTED, TOO_DEEP, TOO_LARGE}


@pytest.mark.parametrize("inner_rate", [0.0, 0.9])
def test_choose_point_selects_functions_with_probability_inner_rate(inner_rate):
    space = TreeSpace(MIXED, gates=3, max_size=10, inner_rate=inner_rate)
    choose = jax.jit(jax.vmap(space.choose_point, (0, None)))
    assert_distribution(
        choose(make_keys(SAMPLE_COUNT), PARENTS[1]), compute_point_probabilities(SECOND, inner_rate)
    )
    assert not choose(make_keys(SAMPLE_COUNT), space.from_text("b")).any()


@pytest.mark.slow
def test_one_child_crossover_inserts_a_random_donor_subtree():
    children = jax.jit(jax.vmap(SMALL_SPACE.hybrid, (0, None, None)))(
        make_keys(SAMPLE_COUNT), *PARENTS
    )
    assert_distribution(
        unpack_children(SMALL_SPACE, children),
        compute_outcome_probabilities(lambda p, q: compute_reference_child(FIRST, p, SECOND, q)),
    )


@pytest.mark.slow
def test_crossover_swaps_random_subtrees_where_enabled():
    cross = jax.jit(jax.vmap(SMALL_SPACE.crossover, (0, None, 0)))
    actual = unpack_children(
        SMALL_SPACE, cross(make_keys(SAMPLE_COUNT), PARENTS, np.arange(SAMPLE_COUNT) >= 100)
    )
    pairs = list(zip(actual[::2], actual[1::2], strict=True))
    assert set(pairs[:100]) == {((FIRST, ACCEPTED), (SECOND, ACCEPTED))}
    assert_distribution(
        pairs[100:],
        compute_outcome_probabilities(
            lambda p, q: (
                compute_reference_child(FIRST, p, SECOND, q),
                compute_reference_child(SECOND, q, FIRST, p),
            )
        ),
    )


def test_point_mutation_changes_one_uniform_node_within_its_arity():
    children = jax.jit(jax.vmap(SMALL_SPACE.mutate_point, (0, None)))(
        make_keys(SAMPLE_COUNT), PARENTS[1]
    )
    probabilities = Counter()
    for point, (old, *arguments) in enumerate(reference.list_subtrees(SECOND)):
        others = set(reference.list_symbols(MIXED, len(arguments))) - {old} or {old}
        for new in others:
            probabilities[
                reference.replace_subtree(SECOND, point, (new, *arguments)), ACCEPTED
            ] += 1 / len(others)
    assert_distribution(unpack_children(SMALL_SPACE, children), probabilities)


@pytest.mark.slow
def test_subtree_mutation_enforces_max_depth_and_max_size():
    children = jax.jit(jax.vmap(SMALL_SPACE.mutate_subtree, (0, None)))(make_keys(2000), PARENTS[0])
    actual = unpack_children(SMALL_SPACE, children)
    assert {verdict for _, verdict in actual} == {ACCEPTED, TOO_DEEP, TOO_LARGE}
    assert all(x == FIRST if verdict else reference.compute_depth(x) <= 3 for x, verdict in actual)
    assert len(set(actual)) > 200
    assert any(x[2] == FIRST[2] and x[1] != FIRST[1] for x, _ in actual if x[0] == FIRST[0])


def test_an_invalid_or_too_deep_child_is_replaced_by_its_parent():
    deep = SMALL_SPACE.from_text("(not (not (not (not a))))")
    children = np.stack([PARENTS[1], deep, PARENTS[1][::-1], np.zeros(10, np.uint8)])
    verdicts = unpack_children(
        SMALL_SPACE, jax.jit(jax.vmap(SMALL_SPACE.admit, (0, None)))(children, PARENTS[0])
    )
    assert verdicts == [(SECOND, ACCEPTED), (FIRST, TOO_DEEP), (FIRST, INVALID), (FIRST, INVALID)]


@pytest.mark.parametrize(
    "settings",
    [{"max_size": 40}, {"gates": -1}, {"max_depth": 0}, {"inner_rate": 2}, {"initialisation": ""}],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        TreeSpace(BINARY, **settings)


@pytest.mark.slow
def test_results_are_identical_across_batches_x64_and_gpu_layouts(gpu_schedule):
    space, random = TreeSpace(MIXED, gates=5, max_depth=8, max_size=41), Random(3)
    parents = reference.pack_trees(
        reference.draw_random_trees(MIXED, random, 300, 41, 8), 41
    ).reshape(150, 2, 41)

    def apply_operators(key, pair):
        return space.crossover(key, pair), space.mutate_point(key, pair[0])

    keys, apply_batched = make_keys(150), jax.jit(jax.vmap(apply_operators))
    expected = jax.device_get(apply_batched(keys, parents))
    single = jax.jit(apply_operators)(*jax.tree.map(lambda x: x[77], (keys, parents)))
    assert_same_bits(jax.tree.map(lambda x: x[77], expected), single)
    with jax.enable_x64(True):
        assert_same_bits(expected, apply_batched(keys, parents))
    with gpu_schedule():
        assert_same_bits(expected, apply_batched(keys, parents))
