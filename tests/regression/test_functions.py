import jax
import numpy as np
import pytest

from jaxgp.regression.functions import FUNCTIONS

# Floats of every magnitude, those adjacent to multiples of pi / 2, and the closest to a multiple.
MAGNITUDES = np.concatenate(
    [
        np.arange(0x00800000, 0x7F800000, 9973, np.uint32).view(np.float32),
        np.float32(np.arange(1, 20_000) * np.pi / 2),
        np.float32([16367173 * 2.0**72]),
    ]
)


def evaluate_batched(name, *arguments):
    return np.asarray(jax.jit(jax.vmap(FUNCTIONS[name]))(*map(np.float32, arguments)))


@pytest.mark.parametrize(
    ("name", "max_magnitude"),
    [
        *((name, max_magnitude) for name in ("sin", "cos") for max_magnitude in (4095, np.inf)),
        *(("exp", 87), ("log", np.inf), ("sqrt", np.inf)),
    ],
)
def test_function_is_accurate_to_three_ulp(name, max_magnitude):
    x = np.outer([1, -1], MAGNITUDES[np.less_equal(MAGNITUDES, max_magnitude)]).ravel()
    expected = getattr(np, name)(abs(x) if name in ("log", "sqrt") else x)
    ulp = np.spacing(np.float32(abs(expected)))
    assert np.max(abs(evaluate_batched(name, x) - expected) / ulp) <= 3


def test_protected_functions_match_koza_definitions():
    assert evaluate_batched("div", [3, 0, 3, 3], [0, 0, -0.0, 2]).tolist() == [1, 1, 1, 1.5]
    assert evaluate_batched("inv", [0, -4]).tolist() == [1, -0.25]
    assert evaluate_batched("log", [0, -1]).tolist() == [0, 0]
    assert evaluate_batched("exp", [89]).tolist() == [np.inf]


@pytest.mark.parametrize(("name", "value_at_zero"), [("sin", 0), ("cos", 1)])
def test_sin_and_cos_of_non_finite_input_are_nan(name, value_at_zero):
    for x in (np.nan, np.inf, -np.inf):
        np.testing.assert_array_equal(evaluate_batched(name, [x, 0]), [np.nan, value_at_zero])
