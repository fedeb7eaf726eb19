import re
from functools import partial

import jax
import numpy as np
import pytest

from jaxgp import InputError, rng
from jaxgp.backend.cuda import launcher
from jaxgp.backend.layouts import Layout
from jaxgp.core import genomes
from jaxgp.regression.functions import FUNCTIONS
from jaxgp.regression.scoring import evaluate_fit, score
from jaxgp.trees import Primitives, PrimitiveSpace
from tests.backend import host
from tests.trees.languages import evaluate_reference

SPACE = PrimitiveSpace(
    Primitives(FUNCTIONS, inputs=["x", "y"], constant=lambda key: rng.below(key, 99) / 16),
    max_size=64,
)
NUMPY_FUNCTIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
NUMPY_FUNCTIONS |= {"sin": np.sin, "cos": np.cos, "exp": np.exp, "log": lambda a: np.log(abs(a))}
FORMULAS = [
    "x",
    "(add (mul x (sin y)) 0.25)",
    "(div (exp x) (add 2.5 (cos (mul y y))))",
    "(sub (log (sub x 3.0)) (sin (mul 4096.0 y)))",
]


def generate_rows(row_count):
    x, y = np.random.default_rng(0).uniform(-2, 2, (2, row_count)).astype(np.float32)
    return np.column_stack([x, y]), 100 + 3 * x * np.sin(y)


def evaluate_fits(formulas, inputs, targets, layout=Layout.BLOCKS, **settings):
    function = launcher.bind_layout(layout, partial(evaluate_fit, SPACE, **settings))
    trees = genomes.stack_genomes(*map(SPACE.from_text, formulas))
    return jax.device_get(jax.jit(jax.vmap(function, (0, None, None)))(trees, inputs, targets))


@pytest.mark.parametrize(
    ("layout", "row_count", "scaling"),
    [
        (Layout.BLOCKS, 20, False),
        (Layout.BLOCKS, 100_001, True),
        (Layout.LOCKSTEP, 676, True),
        (Layout.THREADS, 100_001, True),
        (Layout.THREADS, 1500, True),
        (Layout.THREADS, 21, False),
    ],
)
def test_errors_match_numpy(layout, row_count, scaling, monkeypatch, caplog):
    if layout is Layout.THREADS and not host.HAS_COMPILER:
        pytest.skip("needs g++")
    monkeypatch.setattr(launcher, "launch_kernel", host.launch_on_host)
    inputs, targets = generate_rows(row_count)
    fits = evaluate_fits(FORMULAS, inputs, targets, layout, scaling=scaling, cases=row_count < 1000)
    assert not caplog.messages
    x, y = np.float64(inputs.T)
    for index, text in enumerate(FORMULAS):
        values = evaluate_reference(text, NUMPY_FUNCTIONS, {"x": lambda: x, "y": lambda: y}, float)
        line = np.polyfit(values, np.float64(targets), 1) if scaling else [1, 0]
        residuals = abs(np.polyval(line, values) - targets)
        fit = genomes.take_genomes(fits, index)
        # A float32 near 100 is accurate to 1e-5, which also bounds the second formula's residuals.
        assert_close = partial(np.testing.assert_allclose, rtol=2e-6, atol=2e-5)
        assert_close([fit.errors, fit.max_error], [np.sqrt(np.mean(residuals**2)), residuals.max()])
        if row_count < 1000:
            assert_close(fit.cases, residuals)


@pytest.mark.parametrize("scaling", [False, True])
def test_non_finite_value_on_one_row_makes_errors_infinite(scaling):
    inputs, targets = generate_rows(700)
    inputs[600, 0] = 100
    fits = evaluate_fits(["(exp x)", "(sin (exp x))"], inputs, targets, scaling=scaling, cases=True)
    assert np.isposinf([fits.errors, fits.max_error, fits.cases[:, 600]]).all()


def test_rounding_noise_in_a_constant_has_zero_slope():
    inputs, targets = generate_rows(50)
    fits = evaluate_fits(["0.1", "(sub (add x 1.1) x)"], inputs, targets, scaling=True, cases=True)
    assert np.array_equal(*fits.cases)
    np.testing.assert_allclose(fits.errors, targets.std(), rtol=1e-5)


@pytest.mark.parametrize("scaling", [False, True])
def test_integer_weights_act_as_repeated_rows(scaling):
    inputs, targets = generate_rows(40)
    weights = np.arange(40) % 3
    trees = SPACE.from_texts(FORMULAS)
    repeated = np.repeat(inputs, weights, axis=0), np.repeat(targets, weights)
    np.testing.assert_allclose(
        score(SPACE, trees, inputs, targets, scaling=scaling, weights=weights),
        score(SPACE, trees, *repeated, scaling=scaling),
        rtol=1e-5,
        atol=1e-5,
    )


def test_targets_of_the_wrong_shape_are_rejected():
    inputs, targets = generate_rows(40)
    with pytest.raises(InputError, match=r"targets has the shape \(40, 1\)"):
        score(SPACE, SPACE.from_texts(["x"]), inputs, targets[:, None])


def test_a_gpu_interprets_each_row_once_with_scaling(monkeypatch):
    sources = []

    def record_launch(kernel, *arguments):
        sources.append(kernel.source)
        return host.launch_on_host(kernel, *arguments)

    monkeypatch.setattr(launcher, "launch_kernel", record_launch)
    evaluate_fits(FORMULAS, *generate_rows(1500), Layout.THREADS, scaling=True)
    (source,) = (source for source in sources if "summarise" in source)
    exp_function = re.search(r"(v\d+)\(float a\) { return \(float\)\(expf", source)[1]
    assert source.count(f"{exp_function}(") == 2, "one definition and one call"


@pytest.mark.slow
def test_errors_do_not_depend_on_the_batch():
    trees = jax.jit(SPACE.draw)(rng.split(rng.key(0), 300))
    data = generate_rows(676)
    errors = jax.jit(lambda batch: evaluate_fit(SPACE, batch, *data, scaling=True).errors)
    single_errors = [
        errors(genomes.take_genomes(jax.device_get(trees), index)) for index in range(300)
    ]
    np.testing.assert_array_equal(errors(trees), single_errors)


def test_memory_does_not_grow_with_trees_times_rows():
    trees = jax.eval_shape(SPACE.draw, rng.split(rng.key(0), 2000))
    data = generate_rows(50_000)
    compiled = jax.jit(partial(evaluate_fit, SPACE, scaling=True)).lower(trees, *data).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * data[1].nbytes
