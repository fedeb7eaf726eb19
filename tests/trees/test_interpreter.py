import math
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgp import InputError, rng
from jaxgp.backend.cuda import launcher
from jaxgp.backend.cuda.launcher import bind_layout
from jaxgp.backend.layouts import Layout
from jaxgp.core import genomes
from jaxgp.io.sexpr import TOKEN
from jaxgp.trees import Primitives, PrimitiveSpace, Tree, depth
from tests.backend import host
from tests.trees.languages import (
    INITIAL_MOWER_STATE,
    INTEGER_LANGUAGE,
    MOWER,
    evaluate_integer_reference,
    run_mower_reference,
)

TREE_COUNT = 60
KEYS = rng.split(rng.key(1), TREE_COUNT)


@pytest.fixture(autouse=True)
def host_launcher(request, monkeypatch):
    if "THREADS" in request.node.name and not host.HAS_COMPILER:
        pytest.skip("needs g++")
    monkeypatch.setattr(launcher, "launch_kernel", host.launch_on_host)


def format_trees(space, batch):
    batch = jax.device_get(batch)
    return [
        space.to_text(genomes.take_genomes(batch, n)) for n in range(genomes.count_genomes(batch))
    ]


def count_tokens(text):
    return Counter(token for token in TOKEN.findall(text) if token not in "()")


@pytest.mark.parametrize(
    ("layout", "rows", "initialisation"),
    [
        (Layout.BLOCKS, 1, "uniform"),
        (Layout.BLOCKS, 1100, "ramped"),
        (Layout.LOCKSTEP, 20, "ramped"),
        (Layout.THREADS, 21, "ramped"),
    ],
)
def test_values_match_the_reference_interpreter(layout, rows, initialisation):
    space = PrimitiveSpace(
        INTEGER_LANGUAGE, initialisation, initial_depth=4, max_depth=4, max_size=128
    )
    trees = jax.jit(space.draw)(KEYS)
    inputs = np.random.default_rng(0).integers(-9, 9, (rows, 2), np.int32)
    values = jax.jit(bind_layout(layout, space.evaluate))(trees, inputs)
    np.testing.assert_array_equal(
        values, [evaluate_integer_reference(x, inputs) for x in format_trees(space, trees)]
    )


@pytest.mark.parametrize("layout", Layout)
def test_actions_change_the_state_in_order(layout):
    space = PrimitiveSpace(MOWER, max_size=128)
    trees = jax.jit(space.draw)(KEYS)
    mow = jax.vmap(lambda tree: space.run(tree, INITIAL_MOWER_STATE))
    (lawns, positions, _), values = jax.device_get(jax.jit(bind_layout(layout, mow))(trees))
    for text, lawn, position, value in zip(
        format_trees(space, trees), lawns, positions, values, strict=True
    ):
        mown, end, expected = run_mower_reference(text)
        assert {tuple(x) for x in np.argwhere(lawn)} == mown
        assert (list(position), list(value)) == (list(end), list(expected))


def test_the_maximum_stack_height_does_not_overflow():
    space = PrimitiveSpace(INTEGER_LANGUAGE, initial_depth=2, max_depth=5, max_size=64)
    tree = space.from_text("(if 0 1 (if 0 2 (if 0 3 (if 0 4 (if x 5 6)))))")
    assert space.evaluate(tree, [[1, 0], [0, 0]]).tolist() == [5, 6]


def test_inputs_may_be_batched_under_vmap():
    space = PrimitiveSpace(INTEGER_LANGUAGE, max_size=16)
    tree, inputs = space.from_text("(mul x Y)"), np.array([[1, 2], [3, 4]])

    def compute_mean(shift):
        return space.summarise(tree, inputs + shift, lambda x: x.mean(lambda value: value + shift))

    assert jax.vmap(compute_mean)(jnp.arange(2)).tolist() == [7, 14]


@pytest.mark.parametrize(
    "update",
    [
        lambda counts, index: counts.at[index].add(2),
        lambda counts, index: jax.lax.cond(
            index > 0, lambda: counts.at[index].set(index), lambda: counts
        ),
        lambda counts, index: counts.at[jnp.stack([index, 2, index + 1])].add(jnp.arange(1, 4)),
        lambda counts, index: jnp.sort(counts.at[jnp.stack([index, 0])].add(1)),
    ],
)
def test_actions_may_index_and_sort(update):
    language = Primitives(
        actions={"mark": lambda x, index: (update(x, index), index - 3)}, inputs=["x"]
    )
    space, expected = PrimitiveSpace(language, max_size=8), jnp.zeros(4, jnp.int32)
    actual, _ = space.run(space.from_text("(mark (mark (mark x)))"), expected, [5])
    for index in (5, 2, -1):
        expected = update(expected, jnp.int32(index))
    assert actual.tolist() == expected.tolist()


def test_the_constant_counts_as_one_leaf_and_is_drawn_independently():
    space = PrimitiveSpace(INTEGER_LANGUAGE, "uniform", max_size=64)
    trees = jax.device_get(jax.jit(space.draw)(KEYS))
    leaves = np.bincount(trees.symbols.ravel())[1:5]
    assert np.abs(leaves / leaves.sum() - 0.25).max() < 0.04
    is_constant = trees.symbols == INTEGER_LANGUAGE.constant_symbol
    assert len(set(trees.constants[is_constant])) > 0.75 * is_constant.sum()
    assert not trees.constants[~is_constant].any()


@pytest.mark.slow
@pytest.mark.parametrize("language", [INTEGER_LANGUAGE, MOWER])
def test_operators_move_constants_with_their_nodes(language):
    space = PrimitiveSpace(language, initial_depth=5, max_depth=6, max_size=200)

    @jax.jit
    @jax.vmap
    def apply_operators(key):
        parents = space.draw(rng.split(key, 2))
        first, second = genomes.take_genomes(parents, 0), genomes.take_genomes(parents, 1)
        pair = space.crossover(key, parents).genome
        others = [
            space.hybrid(key, first, second),
            space.mutate_subtree(key, first),
            space.mutate_point(key, first),
        ]
        return (
            first,
            second,
            genomes.take_genomes(pair, 0),
            genomes.take_genomes(pair, 1),
            *(x.genome for x in others),
        )

    batches = jax.device_get(apply_operators(KEYS))
    texts_by_batch = [format_trees(space, batch) for batch in batches]
    for batch, lines in zip(batches, texts_by_batch, strict=True):
        assert depth(language, batch.symbols).max() <= 6
        parsed = genomes.stack_genomes(*map(space.from_text, lines))
        jax.tree.map(np.testing.assert_array_equal, parsed, batch)
    changed = Counter()
    for first, second, *children in zip(
        *(map(count_tokens, x) for x in texts_by_batch), strict=True
    ):
        first_child, second_child, single_child, mutated, point = children
        assert (
            first_child + second_child == first + second
            or first == first_child
            or second == second_child
        )
        assert single_child <= first + second
        assert (point - first).total() == (first - point).total() <= 1
        changed.update(crossed=first_child != first, mutated=mutated != first, point=point != first)
    assert min(changed.values()) > TREE_COUNT / 2


def test_float_constants_round_trip_exactly():
    language = Primitives({"neg": jnp.negative}, constant=lambda key: jnp.zeros(500))
    space, symbols = PrimitiveSpace(language, max_size=1), np.array([1], np.uint8)
    values = np.random.default_rng(0).integers(0, 0x7F800000, (1, 500), np.uint32).view("f4")
    values[0, :3] = -0.0, -np.inf, np.uint32(0x15AE43FD).view("f4")
    parsed = space.from_text(space.to_text(Tree(symbols, values)))
    assert parsed.constants.tobytes() == values.tobytes()


@pytest.mark.parametrize("text", ["[1,2,3]", "[1.5,2]", "7", "[1,99999999999]"])
def test_a_constant_with_a_mismatched_shape_or_dtype_is_rejected(text):
    with pytest.raises(InputError, match=r"a constant is like \[1,1\]"):
        PrimitiveSpace(MOWER).from_text(f"(frog {text})")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"functions": [jnp.add]}, "must map names to functions"),
        ({"functions": {"a b": jnp.add}}, "one token"),
        ({"functions": {"2x": jnp.add}}, "one token"),
        ({"functions": {"X": jnp.add}}, "two primitives"),
        ({"functions": {"f": 1.0}}, "must be a function"),
        ({"functions": {"f": lambda *all: 0}}, "name each argument"),
        ({"functions": {"f": lambda a, b, c, d: a}}, "the maximum is 3"),
        ({"functions": {"f": lambda a: math.sin(a)}}, "primitive f needs its values in Python"),
        ({"functions": {"f": lambda a: a / 2}}, r"f returns float32\[\] instead of int32\[\]"),
        ({"functions": {"f": lambda a: [a, a]}}, r"f returns int32\[2\]"),
        ({"actions": {"f": lambda: 0}}, "take the state"),
        ({"actions": {"f": lambda state, a: a}}, r"must return \(state, value\)"),
        ({"actions": {"f": lambda state, a: ((state, a), a)}}, "must preserve"),
        ({"functions": {"f": jnp.add}, "inputs": ["x", "y"]}, "language's 2 inputs"),
    ],
)
def test_invalid_primitives_raise_specific_errors(settings, message):
    with pytest.raises(InputError, match=message):
        space = PrimitiveSpace(Primitives(**{"inputs": ["x"]} | settings), max_size=8)
        space.run(space.from_text("x"), 0, [1])
