"""Tests of `check_operator` on valid and invalid operators."""

import jax.numpy as jnp
import pytest

import jaxgp
from jaxgp import InputError, check_operator, rng

LINEAR_CELL = jaxgp.ant_cell(method="linear")
SMALL_CELL = jaxgp.circuit_cell(150, "gp", gates=3, max_depth=4, max_size=13)


@pytest.mark.slow
def test_a_valid_crossover_returns_its_fractions():
    summary = check_operator("jaxgp.methods.gp.operators:cross_default", SMALL_CELL)
    assert summary["kind"] == "crossover"
    assert summary["too_deep"] > 0 and summary["too_large"] > 0
    assert 0.5 < summary["changed"] <= 1 - summary["too_deep"] - summary["too_large"]


def test_a_valid_mutation_of_linear_programs_is_accepted():
    def flip_first_bit(key, space, genome):
        return genome.at[0].set(genome[0] ^ rng.chance(key, 0.25))

    assert check_operator(flip_first_bit, LINEAR_CELL)["changed"] == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("returns_verdict", [False, True])
def test_invalid_child_error_includes_the_parents(returns_verdict):
    def remove_root(key, space, parents):
        children = parents.at[1, 6].set(0)
        return (
            jaxgp.Child(children, jnp.zeros(2, jnp.int32)) if returns_verdict else tuple(children)
        )

    pattern = r"remove_root .* not valid, \[(\d, ){5}\d\], from \(.*\) and \(.*\)$"
    with pytest.raises(InputError, match=pattern):
        check_operator(remove_root, SMALL_CELL)


def test_selected_indices_must_be_within_the_population():
    def select_first_ten(key, errors, count):
        return jnp.arange(count) % 10

    assert check_operator(select_first_ten)["chosen"] == 0.2
    with pytest.raises(InputError, match="index 50 for these 50 errors"):
        check_operator(lambda key, errors, count: jnp.arange(count) + 1)


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        (lambda key, space, parents: parents[0], {}, r"like uint8\[2, 13\], not uint8\[13\]"),
        (lambda key, space, genome: None, {}, "not None"),
        (
            lambda key, space, genome: genome if genome[0] else 0,
            {},
            r"test_operator_check.py, line \d+",
        ),
        (lambda key, errors, count: errors / 2, {}, "not float32"),
        (lambda a, b, c: c, {}, "kind="),
        (lambda a, b, c: c, {"kind": "mutant"}, "kind must be"),
        (lambda a, b, c: c, {"kind": "mutation", "trials": 0}, "trials"),
        (7, {}, "function"),
    ],
)
def test_other_operator_errors_have_specific_messages(operator, options, message):
    with pytest.raises(InputError, match=message):
        check_operator(operator, SMALL_CELL, **options)
