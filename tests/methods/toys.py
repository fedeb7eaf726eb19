"""A trivial problem, and a tally that records the candidates that a method scores."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from jaxgp import Problem, Score, Tally


@dataclass(frozen=True)
class Toy(Problem):
    space: Any
    compute_errors: Callable
    details: Any = None

    def score(self, genome):
        return Score(jnp.int32(self.compute_errors(genome)), jnp.int32(1), self.details)


class TallySpy:
    """A wrapper around a tally that keeps the last batch of candidates."""

    def __init__(self, tally):
        self.tally = tally

    def __getattr__(self, name):
        return getattr(self.tally, name)

    def evaluate(self, problem, genomes, *verdicts):
        self.candidates = genomes
        return self.tally.evaluate(problem, genomes, *verdicts)

    def record(self, problem, genomes, *scored):
        self.candidates = genomes
        return self.tally.record(problem, genomes, *scored)


def spy_on_init(method, problem, key):
    """Call `method.init`, and return the state, the tally and the candidates."""
    spy = TallySpy(Tally.start(problem, 10**9))
    return *method.init(problem, key, spy), spy.candidates


def spy_on_step(method, problem, key, state, tally):
    spy = TallySpy(tally)
    return *method.step(problem, key, state, spy), spy.candidates


def override_settings(method, **settings):
    """Return a copy of `method` with the given settings, which may be traced values."""
    method = copy(method)
    vars(method).update(settings)
    return method
