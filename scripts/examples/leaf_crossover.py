"""A crossover: two trees keep their shapes, and exchange leaves at random."""

import jax.numpy as jnp
from jax import Array

import jaxgp
from jaxgp import rng
from jaxgp.trees import TreeSpace


def swap_leaves(key: rng.Key, space: TreeSpace, parents: Array) -> Array:
    """Swap the parents' nodes with probability 0.5 at each index where both are leaves."""
    is_leaf = space.language.arity(parents) == 0
    indices = jnp.arange(space.max_size)
    swap_mask = is_leaf[0] & is_leaf[1] & rng.chance(key, 0.5, indices)
    return jnp.where(swap_mask, parents[::-1], parents)


if __name__ == "__main__":
    print(jaxgp.check_operator(swap_leaves))
    print(jaxgp.circuit(110, "gp", crossover=swap_leaves, runs=20).best)
