"""The public batch functions under a user's own jit and vmap, on a simulated GPU."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgp
from jaxgp import ants, circuits, regression, rng, trees
from jaxgp.backend import dispatch
from jaxgp.backend.cuda import scalar_ops
from jaxgp.backend.layouts import KERNELS_VARIABLE
from tests.backend import host

pytestmark = pytest.mark.skipif(not host.HAS_COMPILER, reason="needs g++")

LOGIC = circuits.Logic()
CIRCUITS = trees.TreeSpace(LOGIC.language, gates=6, max_size=32)
FORMULAS = trees.PrimitiveSpace(
    trees.Primitives(
        {name: regression.FUNCTIONS[name] for name in ("add", "mul", "div", "sin")},
        inputs=["x", "y"],
        constant=rng.uniform,
    ),
    initial_depth=3,
    max_size=32,
)
ANTS = ants.LinearSpace(width=32, pages=8)
WORLD = ants.make_world(jaxgp.load_trail("foothills"))
INPUTS = np.random.default_rng(0).uniform(1, 2, (70, 2)).astype(np.float32)
KEYS = jax.random.split(jax.random.key(3), (24, 2))


def generate_children(space, keys):
    parents = jax.vmap(jax.vmap(space.draw))(keys)
    children = jax.vmap(space.crossover)(keys[:, 0], parents).genome
    return jax.vmap(jax.vmap(space.mutate))(keys, children).genome


def score_circuits(keys):
    return circuits.score(LOGIC, trees.draw(LOGIC.language, keys, 6), 150)


def score_formulas(keys):
    return regression.score(
        FORMULAS, generate_children(FORMULAS, keys), INPUTS, INPUTS[:, 0], scaling=True
    )


def differentiate_formulas(keys):
    population = FORMULAS.draw(keys)
    return jax.grad(lambda inputs: jnp.tanh(FORMULAS.evaluate(population, inputs)).sum())(INPUTS)


def run_on_simulated_gpu(run_program, *arguments):
    """Return the program's result and the names of the kernels that it launches."""
    with host.emulate_gpu():
        lowered = jax.jit(lambda *x: run_program(*x)).lower(*arguments)
        return lowered.compile()(*arguments), host.list_kernel_names(lowered.as_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run_program", "expected_kernels"),
    [
        (score_circuits, ["draw", "score"]),
        (partial(generate_children, CIRCUITS), ["crossover", "draw", "mutate"]),
        (lambda keys: ants.score(WORLD, ANTS, jax.vmap(ANTS.draw)(keys[:, 0])), ["walk"]),
        (score_formulas, ["crossover", "draw", "mutate", "summarise"]),
        (differentiate_formulas, ["differentiate", "draw", "evaluate", "fold", "size", "widen"]),
    ],
    ids=["circuits", "variation", "ants", "regression", "derivatives"],
)
def test_kernel_results_match_cpu_results(run_program, expected_kernels, caplog):
    expected = jax.jit(run_program)(KEYS)
    actual, kernel_names = run_on_simulated_gpu(run_program, KEYS)
    assert sorted(kernel_names) == expected_kernels
    assert not caplog.messages
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5), actual, expected)


@pytest.mark.slow
def test_a_kernel_with_mismatched_results_falls_back_to_xla(caplog, monkeypatch):
    expected = score_circuits(KEYS)
    monkeypatch.setitem(scalar_ops.EXPRESSIONS["u"], "xor", "a | b")
    actual, kernel_names = run_on_simulated_gpu(score_circuits, KEYS)
    assert not kernel_names
    assert ["differ" in message for message in caplog.messages] == [True]
    np.testing.assert_array_equal(actual, expected)


def test_the_environment_variable_disables_kernels(monkeypatch):
    monkeypatch.setenv(KERNELS_VARIABLE, "0")
    assert not run_on_simulated_gpu(score_circuits, KEYS)[1]


def test_cpu_arrays_launch_no_gpu_kernel(monkeypatch):
    expected = score_circuits(KEYS)
    with host.emulate_gpu():
        monkeypatch.setattr(dispatch, "KERNEL_PLATFORM", "cuda")
        lowered = jax.jit(lambda keys: score_circuits(keys)).lower(KEYS)
        assert not host.list_kernel_names(lowered.as_text())
        np.testing.assert_array_equal(lowered.compile()(KEYS), expected)


def test_layout_verification_is_cached_across_batch_sizes():
    with host.emulate_gpu():
        for keys in (KEYS, KEYS[:5, 0]):
            jax.eval_shape(CIRCUITS.draw, keys)
        assert len(dispatch.verified_layouts) == 1


@pytest.mark.slow
def test_a_summary_may_use_traced_values_and_every_row():
    def run_program(keys, targets):
        def summarise_values(values):
            return values.mean(jnp.multiply, targets), jnp.sort(values.by_row())[0]

        return FORMULAS.summarise(FORMULAS.draw(keys), INPUTS, summarise_values)

    expected = jax.jit(run_program)(KEYS, INPUTS[:, 1])
    actual, kernel_names = run_on_simulated_gpu(run_program, KEYS, INPUTS[:, 1])
    assert "evaluate" in kernel_names
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4), actual, expected)


def test_a_space_with_unhashable_fields_uses_xla():
    @dataclass(frozen=True)
    class WeightedSpace(trees.TreeSpace):
        weights: object = None

    space = WeightedSpace(LOGIC.language, gates=6, max_size=32, weights=np.ones(3))
    actual, _ = run_on_simulated_gpu(space.draw, KEYS)
    np.testing.assert_array_equal(actual, CIRCUITS.draw(KEYS))


@pytest.mark.slow
def test_a_search_skips_batch_function_verification():
    class Sum(jaxgp.Problem):
        space = FORMULAS

        def score(self, tree):
            return jnp.abs(self.space.evaluate(tree, INPUTS) - INPUTS.sum(axis=1))

        def columns(self, tree):
            return {"depth": self.space.depth_of(tree)}

    with host.emulate_gpu():
        settings = {"population": 16, "generations": 1, "runs": 2, "selection": "lexicase"}
        assert len(jaxgp.evolve(Sum, device="gpu", **settings).runs) == 2
        assert len(jaxgp.circuit(150, "gp", device="gpu", **settings).runs) == 2
        assert not dispatch.verified_layouts
