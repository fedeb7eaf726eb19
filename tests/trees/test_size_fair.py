"""Size-fair crossover, compared with a reference implementation of ECJ's length weights."""

from collections import Counter
from statistics import mean

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp import rng
from jaxgp.core.space import ACCEPTED
from jaxgp.trees import TreeSpace
from jaxgp.trees.language import Language
from jaxgp.trees.size_fair import choose_size_fair_points
from tests.reference_checks import assert_distribution, assert_same_bits, make_keys

BINARY = Language.of(["x", "y"], [("n", 1), ("f", 2)])
TERNARY = Language.of(["x", "y"], [("n", 1), ("f", 2), ("g", 3)])
PAIRS = {
    BINARY: [
        ("(f (f x (n y)) (f (f y y) x))", "(f (n (n x)) (f y (f x (f (f x y) (n x)))))"),
        ("(f (n x) (f x y))", "y"),
        ("(f (f (n x) y) (f x (f y y)))", "(f x (n y))"),
    ],
    # The second tree has no subtree of 5 to 11 nodes.
    TERNARY: [("(f (f x (f x y)) (n y))", "(g (g x y y) (g y x x) (g x x y))")],
}


def compute_subtree_sizes(language, tree):
    sizes, stack = [], []
    for symbol in tree:
        stack.append(1 + sum(stack.pop() for _ in range(language.arities[symbol])))
        sizes.append(stack[-1])
    return sizes


def compute_length_probabilities(removed, lengths):
    shorter = [length for length in lengths if length < removed]
    longer = [length for length in lengths if removed < length <= 1 + 2 * removed]
    if not (shorter and longer):
        return {removed: 1} if removed in lengths else {}
    loss, gain = (mean(abs(length - removed) for length in side) for side in (shorter, longer))
    probabilities = {removed: 1 / removed} if removed in lengths else {}
    remainder = 1 - sum(probabilities.values())
    probabilities |= dict.fromkeys(longer, remainder / len(longer) / (1 + gain / loss))
    probabilities |= dict.fromkeys(shorter, remainder / len(shorter) / (1 + loss / gain))
    return probabilities


def compute_point_probabilities(removed, sizes):
    by_length = compute_length_probabilities(removed, set(sizes))
    return {k: by_length[x] / sizes.count(x) for k, x in enumerate(sizes) if x in by_length}


def compute_child_probabilities(space, tree, donor):
    """Return the unnormalised probability of each child of `tree` and `donor`."""
    sizes, donor_sizes = (compute_subtree_sizes(space.language, x) for x in (tree, donor))
    probabilities, leaf_count = Counter(), sizes.count(1)
    for point, size in enumerate(sizes):
        point_probability = (
            space.inner_rate / (len(sizes) - leaf_count)
            if size > 1
            else (1 - space.inner_rate) / leaf_count
        )
        for donor_point, donor_probability in compute_point_probabilities(
            size, donor_sizes
        ).items():
            subtree = donor[donor_point + 1 - donor_sizes[donor_point] : donor_point + 1]
            probabilities[tree[: point + 1 - size] + subtree + tree[point + 1 :]] += (
                point_probability * donor_probability
            )
    return probabilities


def compile_crossover(space, count):
    return jax.jit(
        lambda pair: jax.vmap(space.crossover_size_fair, (0, None))(make_keys(count), pair)
    )


@pytest.mark.slow
@pytest.mark.parametrize("language", PAIRS, ids=["binary", "ternary"])
def test_children_follow_the_reference_distribution(language):
    space = TreeSpace(language, gates=3, max_size=40, inner_rate=0.8)
    cross = compile_crossover(space, 20_000)
    for texts in PAIRS[language]:
        pair = np.stack([space.from_text(text) for text in texts])
        children, verdicts = jax.device_get(cross(pair))
        assert (verdicts == ACCEPTED).all()
        parents = [x.tobytes().rstrip(b"\0") for x in pair]
        for k in (0, 1):
            actual = [x.tobytes().rstrip(b"\0") for x in children[:, k]]
            assert_distribution(
                actual, compute_child_probabilities(space, parents[k], parents[1 - k])
            )


@pytest.mark.slow
def test_each_available_length_is_equally_likely():
    # For 3 nodes, the donor has lengths 1 (three subtrees), 2, 4 and 6 (one each). The mean loss
    # is 1.5 and the mean gain 2, so 4/7 of the replacements are shorter.
    space = TreeSpace(BINARY, gates=3, max_size=40, inner_rate=1.0)
    pair = np.stack([space.from_text(x) for x in ("(f x x)", "(f y (f (n y) y))")])
    sizes = space.size(compile_crossover(space, 20_000)(pair).genome[:, 0])
    assert_distribution(sizes.tolist(), {1: 2 / 7, 2: 2 / 7, 4: 3 / 14, 6: 3 / 14})


def test_lengths_spanning_multiple_bitset_words_match_the_reference():
    space = TreeSpace(BINARY, gates=3, max_size=256, max_depth=30, inner_rate=1.0)
    texts = ["x", "y"]
    for depth in range(24):
        texts[0] = f"(f {texts[0]} x)"
        texts[1] = f"(f {texts[1]} (n (n y)))" if depth % 3 else f"(f y {texts[1]})"
    pair = np.stack([space.from_text(text) for text in texts])
    sizes, donor = (compute_subtree_sizes(BINARY, x.tobytes().rstrip(b"\0")) for x in pair)
    assert max(donor) > 64
    expected = Counter()
    for removed in (size for size in sizes if size > 1):
        for length, probability in compute_length_probabilities(removed, set(donor)).items():
            expected[removed, length] += probability
    choose = jax.vmap(lambda key: choose_size_fair_points(BINARY, key, pair[0], pair[1], 1.0))
    points = zip(*jax.device_get(choose(make_keys(40_000))), strict=True)
    assert_distribution([(sizes[first], donor[second]) for first, second in points], expected)


@pytest.mark.slow
def test_gpu_layouts_choose_the_same_points(gpu_schedule):
    space = TreeSpace(TERNARY, gates=45, max_size=160)
    trees, donors = (jax.jit(jax.vmap(space.draw))(make_keys(64, seed)) for seed in (1, 2))

    def choose_points():
        # A new function for each layout, so that neither reuses the other's trace.
        choose = jax.jit(
            lambda *arguments: choose_size_fair_points.__wrapped__(TERNARY, *arguments, 0.9)
        )
        return choose(make_keys(64), trees, donors)

    expected = choose_points()
    with gpu_schedule():
        assert_same_bits(choose_points(), expected)


@pytest.mark.slow
def test_a_leaf_is_removed_if_no_function_has_a_match():
    space = TreeSpace(TERNARY, gates=3, max_size=40, inner_rate=1.0)
    pair = np.stack([space.from_text(x) for x in ("(g x x x)", "(g (f y y) (f y y) (f y y))")])
    children = compile_crossover(space, 40)(pair).genome
    assert set(space.to_texts(np.array(children[:, 0]))) == {
        b"(g y x x)",
        b"(g x y x)",
        b"(g x x y)",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "cell",
    [
        lambda: jaxgp.ant_cell("foothills", "tree-adf", max_size=256, initial_depth=4),
        lambda: jaxgp.regress_cell("keijzer-4", max_size=128, initial_depth=4),
    ],
    ids=["adf", "constants"],
)
def test_adf_and_constant_trees_stay_valid_and_preserve_mean_size(cell):
    space = cell().task.problems()[0].space

    def measure_size_change(key):
        pair = jax.vmap(space.draw)(rng.split(key, 2))
        children = space.crossover_size_fair(rng.fold(key, 2), pair).genome
        return space.is_valid(children), space.size(children) - space.size(pair)

    valid, size_changes = jax.device_get(jax.jit(jax.vmap(measure_size_change))(make_keys(3000)))
    assert valid.all() and size_changes.any()
    assert abs(size_changes.mean()) < 4 * size_changes.std() / np.sqrt(size_changes.size)
