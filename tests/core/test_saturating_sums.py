"""Integer errors by case, whose sum must never wrap around."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgp
from jaxgp.core.scoring import MAX_ERRORS, normalise_score
from tests.backend import host
from tests.engine.own_problems import Bits

INT32_MIN = -(2**31)
sum_errors = jax.jit(lambda cases: normalise_score(cases, "test").errors)


def clamp_errors(total):
    return max(-MAX_ERRORS, min(total, MAX_ERRORS))


@pytest.mark.parametrize(
    ("cases", "dtype", "expected"),
    [
        ([2**30] * 4, np.int32, MAX_ERRORS),
        ([2**30] * 2, np.int32, MAX_ERRORS),
        ([2**30, 2**30 - 3], np.int32, MAX_ERRORS - 1),
        ([2**30, 2**30 - 1], np.int32, MAX_ERRORS),
        ([-(2**30)] * 4, np.int32, -MAX_ERRORS),
        ([2**30] * 3 + [-(2**30)] * 3 + [5], np.int32, 5),
        ([2**31] * 2, np.uint32, MAX_ERRORS),
        ([[2**30] * 2] * 2, np.int32, MAX_ERRORS),
        ([128] * 2, np.uint8, 256),
        ([2**16 - 1] * 2**17, np.int32, MAX_ERRORS),
        ([2**15] * 2**17, np.int32, MAX_ERRORS),
        ([-1] * 2**17, np.int32, -(2**17)),
        ([], np.int32, 0),
    ],
)
def test_sum_is_exact_or_saturated(cases, dtype, expected):
    assert sum_errors(np.array(cases, dtype)) == expected


@pytest.mark.parametrize("case_count", [1, 3, 2**15 - 1, 2**15, 2**16 + 1, 2**21])
def test_sum_matches_64_bit_arithmetic(case_count):
    generator = np.random.default_rng(case_count)
    for magnitude in (2**31, 2**32 // case_count, 2**31 // case_count, 2):
        for low, high in ((0, magnitude), (-magnitude, 1), (-magnitude, magnitude)):
            cases = np.clip(generator.integers(low, high, case_count), INT32_MIN, MAX_ERRORS)
            assert sum_errors(cases.astype(np.int32)) == clamp_errors(int(cases.sum()))


@dataclass(frozen=True)
class Unsolvable(jaxgp.Problem):
    """Eight cases with errors of 2**30: any four sum to 0 modulo 2**32."""

    space = Bits()

    def score(self, bits):
        return jnp.where(bits[:8] | ~bits[4:], 2**30, 2**30)


class SampledUnsolvable(Unsolvable):
    def score_sample(self, bits, chosen):
        return self.score(bits)[chosen]


def penalise_every_row(problem, genome):
    return jnp.where(problem.errors_by_case(genome) >= 0, 2**30, 0)


def assert_unsolved(result):
    assert {(run["solved"], run["errors"]) for run in result.runs} == {(False, MAX_ERRORS)}


@pytest.mark.slow
@pytest.mark.parametrize("problem", [Unsolvable, SampledUnsolvable])
def test_overflow_is_not_a_solution(problem):
    assert_unsolved(jaxgp.evolve(problem, runs=2, population=8, generations=2, down_sample=0.5))


@pytest.mark.slow
def test_overflow_in_a_fitness_function_is_not_a_solution():
    settings = {"runs": 2, "budget": 4, "gates": 2, "max_size": 16}
    assert_unsolved(jaxgp.circuit(110, "rgat", fitness=penalise_every_row, **settings))


@pytest.mark.slow
@pytest.mark.skipif(not host.HAS_COMPILER, reason="needs g++")
def test_sum_saturates_inside_a_gpu_kernel(caplog):
    kernel_names = set()

    def record_launch(kernel, *arguments):
        kernel_names.add(kernel.name.rpartition("_")[0])
        return host.launch_on_host(kernel, *arguments)

    with host.emulate_gpu(record_launch):
        assert_unsolved(jaxgp.evolve(Unsolvable, "hill-climb", runs=2, budget=4, device="gpu"))
    assert "score" in kernel_names
    assert not caplog.messages
