"""Common errors in user code raise `InputError`, and never cause a hang or a wrong result."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgp
from jaxgp import InputError, Method, first_population


@dataclass(frozen=True)
class FaultyMethod(Method):
    """Score the state in each step, and return `fault(self, key, state, before, after)`."""

    fault: Callable
    rate: float = 0.5
    extra: Any = None

    def init(self, problem, key, tally):
        return first_population(problem, key, 1), tally

    def step(self, problem, key, state, tally):
        self.__dict__["problem"] = problem
        return self.fault(self, key, state, tally, tally.evaluate(problem, state)[1])


class PlainClass(Method):
    init = FaultyMethod.init

    def step(self, problem, key, state, tally):
        return state, tally.evaluate(problem, state)[1]


def run_search(method, **settings):
    return jaxgp.circuit(150, method, runs=1, gates=1, max_size=3, budget=20, **settings)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            lambda m, k, s, old, new: (s if m.rate > 0 else ~s, new),
            r"test_validation.py, line \d+: .*where",
        ),
        (lambda m, k, s, old, new: (s[s > 0], new), r"test_validation.py, line \d+"),
        (lambda m, k, s, old, new: (np.roll(np.asarray(s), 1), new), "jax.numpy"),
        (lambda m, k, s, old, new: (s[0], new), r"uint8\[1, 3\], not uint8\[3\]"),
        (lambda m, k, s, old, new: (s * 1.0, new), r"not float32\[1, 3\]"),
        (lambda m, k, s, old, new: ((s, s), new), "must keep the shapes"),
        (lambda m, k, s, old, new: (new, s), r"return \(state, tally\)"),
        (lambda m, k, s, old, new: (s, old), "counts no candidate"),
        (lambda m, k, s, old, new: old.evaluate(m.problem, s[0]), "a batch of genomes"),
        (lambda m, k, s, old, new: (jax.random.permutation(k, s), new), "line .*jaxgp.rng"),
        (lambda m, k, s, old, new: (s + random.randrange(2), new), "draw only once"),
        (lambda m, k, s, old, new: (s + np.random.randint(2), new), "draw only once"),
    ],
)
def test_invalid_method_is_rejected_before_anything_is_stored(fault, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_search(FaultyMethod(fault), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_method_that_stops_scoring_is_aborted():
    def stop_scoring(method, key, state, old, new):
        return state, jax.lax.cond(old.evaluations < 3, lambda: new, lambda: old)

    with pytest.raises(InputError, match="may never end"):
        run_search(FaultyMethod(stop_scoring))


def test_attributes_must_be_hashable_dataclass_fields():
    method = PlainClass()
    assert run_search(method).runs[0]["evaluations"] == 20
    method.rate = 0.5
    with pytest.raises(InputError, match=r"PlainClass.rate .*@dataclass\(frozen=True\)"):
        run_search(method)
    with pytest.raises(InputError, match="extra must be"):
        run_search(FaultyMethod(print, extra={}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fitness": lambda problem, genome: "few"}, "must return a number"),
        ({"fitness": lambda problem, genome: genome[0] == 1}, "solved="),
        ({"fitness": lambda problem, genome: -problem.score(genome).errors}, "below 0"),
        ({"selection": lambda key, errors, count: jnp.arange(count) + 1}, "check_operator"),
        ({"selection": lambda key, errors, count: errors.argmin()}, r"int32\[4\], not int32\[\]"),
        ({"crossover": lambda key, space, parents: parents[:, ::-1]}, "check_operator"),
        (
            {"crossover": lambda key, space, parents: space.hybrid(key, *parents)},
            r"uint8\[2, 3\], not",
        ),
    ],
)
def test_invalid_operator_or_fitness_function_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        run_search("gp", population=4, **settings)
