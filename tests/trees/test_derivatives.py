"""Compares derivatives of `evaluate` with JAX autodiff of the same formulas in Python."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgp import InputError, regression, rng
from jaxgp.core import genomes
from jaxgp.trees import Primitives, PrimitiveSpace

FUNCTIONS = {
    "add": jnp.add,
    "mul": jnp.multiply,
    "tanh": jnp.tanh,
    "if": lambda a, b, c: jnp.where(a > 0, b, c),
    "half": lambda: 0.5,
}
LANGUAGE = Primitives(FUNCTIONS, inputs=["x", "y"], constant=lambda key: rng.uniform(key, -1, 1))
SPACE = PrimitiveSpace(LANGUAGE, initial_depth=3, max_size=32)
INPUTS = np.random.default_rng(0).uniform(-1, 1, (150, 2)).astype(np.float32)
assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)


def evaluate_reference(symbols, constants, inputs):
    stack = []
    for index, symbol in enumerate(np.trim_zeros(symbols)):
        name, arity = LANGUAGE.names[symbol], LANGUAGE.arities[symbol]
        arguments = [stack.pop() for _ in range(arity)][::-1]
        if name in FUNCTIONS:
            value = FUNCTIONS[name](*arguments)
        else:
            value = inputs[:, symbol - 1] if name in ("x", "y") else constants[index]
        stack.append(jnp.broadcast_to(value, len(inputs)))
    return stack[0]


@pytest.fixture(scope="module")
def population():
    return jax.device_get(SPACE.draw(rng.split(rng.key(2), 8)))


def compute_all_derivatives(evaluate, constants):
    def compute_loss(constants, inputs):
        return jnp.square(evaluate(constants, inputs) - INPUTS[:, 0]).mean(axis=-1).sum()

    tangents = (jnp.cos(constants), jnp.sin(INPUTS))
    return (
        jax.grad(compute_loss, (0, 1))(constants, INPUTS),
        jax.jvp(evaluate, (constants, INPUTS), tangents),
        jax.jacfwd(evaluate)(constants, INPUTS),
    )


@pytest.mark.slow
def test_derivatives_equal_the_reference(population):
    def evaluate_population(constants, inputs):
        return SPACE.evaluate(population._replace(constants=constants), inputs)

    def evaluate_reference_population(constants, inputs):
        pairs = zip(population.symbols, constants, strict=True)
        return jnp.stack([evaluate_reference(*pair, inputs) for pair in pairs])

    actual, expected = (
        jax.jit(partial(compute_all_derivatives, function))(population.constants)
        for function in (evaluate_population, evaluate_reference_population)
    )
    assert np.count_nonzero(expected[0][0]) > 4
    jax.tree.map(assert_close, actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("scaling", [False, True])
def test_score_gradient_matches_the_reference_under_vmap(population, scaling):
    targets = INPUTS.prod(axis=1)

    def score_tree(constants, tree):
        tree = tree._replace(constants=constants)
        return regression.score(SPACE, tree, INPUTS, targets, scaling=scaling)

    def score_reference(constants, symbols):
        values = evaluate_reference(symbols, constants, INPUTS)
        if scaling:
            values = jnp.polyval(jnp.polyfit(values, targets, 1), values)
        return jnp.sqrt(jnp.square(values - targets).mean())

    trees = SPACE.from_texts(["(add (mul x 0.3) (tanh (add y 0.2)))", "(mul (add x 0.7) y)"])
    actual = jax.vmap(jax.grad(score_tree))(trees.constants, trees)
    for index, gradient in enumerate(actual):
        tree = genomes.take_genomes(trees, index)
        assert_close(gradient, jax.grad(score_reference)(tree.constants, tree.symbols))


def test_jacfwd_uses_under_20_mib_of_temporary_memory():
    space = PrimitiveSpace(LANGUAGE)
    tree = space.from_text("(add (mul x 2.0) 3.0)")
    jacobian = jax.jit(jax.jacfwd(lambda c: space.evaluate(tree._replace(constants=c), INPUTS)))
    compiled = jacobian.lower(tree.constants).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 << 20
    assert_close(compiled(tree.constants)[:, [1, 3]], np.c_[INPUTS[:, 0], np.ones(len(INPUTS))])


def test_vector_values_have_derivatives():
    language = Primitives({"mul": jnp.multiply, "flip": lambda a: a[::-1]}, inputs=["v"])
    space, inputs = PrimitiveSpace(language, max_size=8), INPUTS[:3, None]
    actual = jax.jacrev(partial(space.evaluate, space.from_text("(mul v (flip (mul v v)))")))
    assert_close(actual(inputs), jax.jacrev(lambda x: x[:, 0] * x[:, 0, ::-1] ** 2)(inputs))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(div x (sub x x))", [0, 0, 0]),
        ("(log x)", [0, -0.5, 2e-4]),
        ("(sqrt x)", [0, -0.5 / 2**0.5, 0.5 / 5000**0.5]),
        ("(sin x)", np.cos([0, -2, 5000])),
        ("(cos x)", -np.sin([0, -2, 5000])),
        ("(inv x)", [0, -0.25, -(5000.0**-2)]),
    ],
)
def test_protected_functions_have_finite_derivatives(text, expected):
    space = PrimitiveSpace(Primitives(regression.FUNCTIONS, inputs=["x"]), max_size=8)
    gradient = jax.jit(jax.grad(lambda inputs, tree: space.evaluate(tree, inputs).sum()))
    assert_close(gradient(np.float32([[0], [-2], [5000]]), space.from_text(text))[:, 0], expected)


def test_a_second_derivative_is_rejected():
    tree = SPACE.from_text("(mul x x)")
    with pytest.raises(InputError, match="first derivatives only"):
        jax.hessian(lambda inputs: SPACE.evaluate(tree, inputs).sum())(INPUTS[:2])
