"""A selection: parents are drawn uniformly from the best quarter of the population."""

import jax.numpy as jnp
from jax import Array

import jaxgp
from jaxgp import rng


def select_top_quartile(key: rng.Key, errors: Array, count: int) -> Array:
    """Return `count` random indices from the quarter of the population with the lowest errors."""
    ranked = jnp.argsort(errors, stable=True)
    return ranked[rng.below(key, max(1, len(errors) // 4), jnp.arange(count))]


if __name__ == "__main__":
    print(jaxgp.check_operator(select_top_quartile))
    print(jaxgp.circuit(110, "gp", selection=select_top_quartile, runs=20).best)
