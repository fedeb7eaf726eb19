import operator
import random

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgp import InputError, ants, circuits, regression, rng
from jaxgp.trees import Primitives, PrimitiveSpace, TreeSpace
from jaxgp.trees.encoding import encode_trees
from tests.trees.languages import INTEGER_LANGUAGE, MOWER

LANGUAGE = Primitives(regression.FUNCTIONS, inputs=["x", "y"], constant=rng.uniform)
SPACE = PrimitiveSpace(LANGUAGE, max_size=64)


def assert_same_trees(actual, expected):
    jax.tree.map(lambda *pair: np.testing.assert_array_equal(*pair, strict=True), actual, expected)


@pytest.mark.parametrize(
    "space",
    [
        SPACE,
        PrimitiveSpace(INTEGER_LANGUAGE, max_size=64),
        PrimitiveSpace(MOWER, max_size=64),
        TreeSpace(circuits.Logic().language),
        ants.AntTreeSpace(ants.ant_language(True), "ramped"),
        ants.LinearSpace(),
    ],
    ids=["floats", "integers", "vectors", "circuits", "tree-ants", "linear-ants"],
)
def test_texts_round_trip(space):
    population = jax.device_get(jax.vmap(space.draw)(rng.split(rng.key(0), 50)))
    assert_same_trees(space.from_texts(space.to_texts(population)), population)


@pytest.mark.slow
@given(
    st.lists(st.sampled_from(["(add", "(neg", "add(", "(", ")", ")", "x", "0.5", ","]), max_size=9)
)
def test_encode_trees_matches_the_parser_on_accepted_texts(tokens):
    for text in (" ".join(tokens), f"(add {' '.join(tokens)})", f"add({' '.join(tokens)})"):
        actual = encode_trees(LANGUAGE, [text], 64, LANGUAGE.constant_type)
        if actual is not None:
            assert_same_trees(jax.tree.map(lambda x: x[0], actual), SPACE.from_text(text))


def test_deap_trees_evaluate_as_in_deap():
    gp = pytest.importorskip("deap.gp")
    primitives = gp.PrimitiveSet("main", 2)
    for function, arity in ((operator.add, 2), (operator.mul, 2), (operator.neg, 1)):
        primitives.addPrimitive(function, arity)
    primitives.addEphemeralConstant("uniform", random.random)
    primitives.addTerminal(-1)
    random.seed(0)
    population = [gp.PrimitiveTree(gp.genHalfAndHalf(primitives, 0, 4)) for _ in range(50)]
    assert encode_trees(LANGUAGE, list(map(str, population)), 64, LANGUAGE.constant_type)
    expected = [[gp.compile(tree, primitives)(0.5, -2.0)] for tree in population]
    actual = SPACE.evaluate(SPACE.from_texts(population), [[0.5, -2.0]])
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_extra_whitespace_and_comments_are_ignored():
    texts = ["( ADD x\n 1 ) ; a comment", " add (x, 1)"]
    assert_same_trees(SPACE.from_texts(texts), SPACE.from_texts(["(add x 1)"] * 2))


def test_deap_vector_constants_are_parsed():
    space = PrimitiveSpace(MOWER)
    assert_same_trees(space.from_texts(["frog([1, 2])"]), space.from_texts(["(frog [1,2])"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(add (neg x y))", "add takes 2 arguments, not 1"),
        ("(add x z)", "unknown symbol 'z'"),
        ("(add x y", "never closed"),
        ("x y", "text after the end"),
        ("", "no expression"),
        ("1e99", "unknown symbol"),
        ("(neg " * 64 + "x" + ")" * 64, "65 nodes"),
        ("(add x " * 25 + "x" + ")" * 25, "max_depth=17"),
    ],
)
def test_parse_error_reports_the_text_index(text, message):
    with pytest.raises(InputError, match=rf"texts\[1\]: .*{message}"):
        SPACE.from_texts(["x", text])


@pytest.mark.parametrize("texts", ["(add x y)", []])
def test_from_texts_rejects_a_string_or_an_empty_list(texts):
    with pytest.raises(InputError, match="from_texts"):
        SPACE.from_texts(texts)


def test_a_tree_that_overflows_the_stack_evaluates_to_nan():
    tree = PrimitiveSpace(LANGUAGE, max_depth=40, max_size=64).from_text(
        "(add x " * 25 + "x" + ")" * 25
    )
    assert np.isnan(SPACE.evaluate(tree, [[1.0, 1.0]])).all()
