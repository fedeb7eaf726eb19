"""A custom genome: Mitchell's royal road, where only complete blocks of 1s count."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

import jaxgp
from jaxgp import rng


@dataclass(frozen=True)
class Bits(jaxgp.Space):
    length: int

    def draw(self, key: rng.Key) -> Array:
        return rng.chance(key, 0.5, jnp.arange(self.length))

    def mutate(self, key: rng.Key, genome: Array) -> Array:
        return genome ^ rng.chance(key, 1 / self.length, jnp.arange(self.length))

    def crossover(self, key: rng.Key, parents: Array) -> Array:
        before_cut = jnp.arange(self.length) <= rng.below(key, self.length - 1)
        return jnp.where(before_cut, parents, parents[::-1])

    def to_text(self, genome: Array) -> str:
        return "".join("01"[int(bit)] for bit in genome)


@dataclass(frozen=True)
class RoyalRoad(jaxgp.Problem):
    blocks: int = 8
    width: int = 4

    @property
    def space(self) -> Bits:
        return Bits(self.blocks * self.width)

    def score(self, genome: Array) -> Array:
        """Return an error for each block: 0 if all of its bits are 1, and otherwise 1."""
        return 1 - genome.reshape(self.blocks, self.width).all(axis=1)


if __name__ == "__main__":
    print(jaxgp.evolve(RoyalRoad(), population=100, mutation_rate=0.5, runs=20).best)
