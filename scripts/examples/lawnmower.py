"""A tree language with constants and side effects: Koza's lawnmower, on a torus of 8 by 8."""

import jax.numpy as jnp
from jax import Array

import jaxgp
from jaxgp import rng, trees


def turn_left(state: tuple) -> tuple:
    """Turn the mower 90 degrees to the left, and return the new state and the value 0."""
    lawn, position, (x, y), action_counts = state
    return (lawn, position, jnp.array([-y, x]), action_counts.at[0].add(1)), 0


def jump_and_mow(state: tuple, offset: Array) -> tuple:
    """Move by `offset` (forward, left), and mow there unless 100 turns or 100 moves are used."""
    lawn, position, (x, y), action_counts = state
    position = (position + offset[0] * jnp.array([x, y]) + offset[1] * jnp.array([-y, x])) % 8
    lawn = lawn.at[position[0], position[1]].max(action_counts.max() < 100)
    return (lawn, position, state[2], action_counts.at[1].add(1)), offset


class Lawnmower(jaxgp.Problem):
    space = trees.PrimitiveSpace(
        trees.Primitives(
            {"v8a": lambda a, b: (a + b) % 8, "progn": lambda a, b: b},
            actions={
                "left": turn_left,
                "frog": jump_and_mow,
                "mow": lambda state: (jump_and_mow(state, (1, 0))[0], 0),
            },
            constant=lambda key: rng.below(key, 8, jnp.arange(2)),
        )
    )

    def score(self, genome: trees.Tree) -> Array:
        lawn = jnp.zeros((8, 8), bool)
        initial_state = (lawn, jnp.array([4, 4]), jnp.array([0, 1]), jnp.zeros(2, int))
        (lawn, *_), _ = self.space.run(genome, initial_state)
        return 64 - lawn.sum()


if __name__ == "__main__":
    print(jaxgp.evolve(Lawnmower, population=1000, generations=100, mutation_rate=0, runs=4).best)
