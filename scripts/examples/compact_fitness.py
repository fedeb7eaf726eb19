"""A fitness function: a solution must be correct, and have at most 15 nodes."""

from typing import Any

import jax.numpy as jnp
from jax import Array

import jaxgp

MAX_NODES = 15
PENALTY_PER_WRONG_ROW = 20


def score_errors_and_size(problem: Any, genome: Array) -> Array:
    """Return an integer to minimise, which is 0 for a solution."""
    excess = jnp.maximum(problem.space.size(genome) - MAX_NODES, 0)
    return PENALTY_PER_WRONG_ROW * problem.score(genome).errors + excess


if __name__ == "__main__":
    print(jaxgp.circuit(110, "gp", fitness=score_errors_and_size, budget=5000, runs=20).best)
