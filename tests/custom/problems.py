"""Examples of user-defined problems, spaces and methods."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

import jaxgp
from jaxgp import rng, trees
from jaxgp.methods.hill_climbing import HillClimbing


@dataclass(frozen=True)
class BitStrings(jaxgp.Space):
    length: int
    flip_rate: float = jaxgp.setting(0.1, "The probability that a bit flips.")

    def draw(self, key):
        return rng.chance(key, 0.5, jnp.arange(self.length))

    def mutate(self, key, genome):
        return genome ^ rng.chance(key, self.flip_rate, jnp.arange(self.length))

    def to_text(self, genome):
        return "".join(str(int(bit)) for bit in genome)


@dataclass(frozen=True)
class OneMax(jaxgp.Problem):
    bits: int = 12
    invert: bool = False

    @property
    def space(self):
        return BitStrings(self.bits)

    def score(self, genome):
        return (genome == self.invert).sum()


five_bit_onemax = OneMax(5)


@dataclass(frozen=True)
class Points(jaxgp.Space):
    def draw(self, key):
        return {"at": rng.below(key, 2001, jnp.arange(2)) / 100 - 10}

    def mutate(self, key, genome):
        return {"at": genome["at"] + self.draw(key)["at"] * 0.5 ** rng.below(key, 12, 2)}


@dataclass(frozen=True)
class Bowl(jaxgp.Problem):
    """A paraboloid that is NaN on the left half of the plane."""

    centre: float = 3.0
    depth: float = 0.0
    space = Points()

    def score(self, genome):
        distance = jnp.square(genome["at"] - self.centre).sum()
        errors = jnp.where(genome["at"][0] < 0, jnp.nan, distance - self.depth)
        return jaxgp.Score(errors, solved=distance < 1e-3)

    def columns(self, genome):
        return {"height": genome["at"][1]}


class Cube(jaxgp.Problem):
    space = trees.PrimitiveSpace(
        trees.Primitives({"add": jnp.add, "mul": jnp.multiply}, inputs=["x"]), initial_depth=2
    )

    def score(self, genome):
        rows = np.arange(-2, 3)
        return self.space.evaluate(genome, rows[:, None]) != rows**3 + rows


@dataclass(frozen=True)
class LimitedClimbing(HillClimbing):
    max_count: int = 30
    # These names are also parameters of the command.
    target: float = 0.5
    history: int = 3

    @property
    def limit(self):
        return self.max_count
