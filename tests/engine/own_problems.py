"""Small user-defined problems. Their names and fields appear in stored samples."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jaxgp
from jaxgp import Score, rng


class Point(NamedTuple):
    place: object
    flags: object


@dataclass(frozen=True)
class Points(jaxgp.Space):
    """Genomes of floats and Booleans."""

    reach: float = 0.3

    def draw(self, key):
        flags = rng.chance(rng.fold(key, 1), 0.5, jnp.arange(3))
        return Point(rng.uniform(key, -1.0, 1.0, jnp.arange(2)), flags)

    def mutate(self, key, point):
        step = self.draw(key)
        return Point(point.place + self.reach * step.place, step.flags)

    def crossover(self, key, parents):
        return Point(parents.place, parents.flags[::-1])


@dataclass(frozen=True)
class Bowl(jaxgp.Problem):
    """A problem with negative errors, NaN unless the first flag is set, and a success test."""

    near: float = 0.1
    space = Points()

    def score(self, point):
        cases = jnp.abs(point.place - 0.25)
        errors = jnp.where(point.flags[0], cases.sum() - 1 - 5 * point.flags[1], jnp.nan)
        return Score(errors, solved=cases.max() < self.near, cases=cases)

    def columns(self, point):
        return {"first": point.place[0], "flags": point.flags.sum()}


@dataclass(frozen=True)
class Bits(jaxgp.Space):
    def draw(self, key):
        return rng.chance(key, 0.5, jnp.arange(12))

    def mutate(self, key, bits):
        return bits ^ (jnp.arange(12) == rng.below(key, 12))


@dataclass(frozen=True)
class Match(jaxgp.Problem):
    """A problem with integer errors by case."""

    target: np.ndarray
    space = Bits()

    def score(self, bits):
        return bits != self.target[:12]


def make_bowl_cell(method="gp", **settings):
    method_settings = {"population": 8, "elites": 1} if method == "gp" else {}
    return jaxgp.evolve_cell(
        Bowl, method, **{"runs": 12, "budget": 64} | method_settings | settings
    )
