"""Runs selection, variation and scoring together, in a device-specific memory layout.

Offspring are numbered by position, and positions 2k and 2k + 1 form pair k. Elites have negative
positions and are only copied, so that scoring is compiled once for elites and children.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import ceil_div, gather_rows
from jaxgp.backend.batching import CPU_BLOCK_SIZE, map_blocks
from jaxgp.backend.cuda.launcher import wrap_gpu_kernel
from jaxgp.backend.layouts import Layout, get_layout
from jaxgp.core.genomes import Genome, count_bytes, take_genomes
from jaxgp.core.space import INVALID, Child, Space
from jaxgp.methods.gp.evaluation import Candidates, Evaluator

_CPU_CACHE_BYTES = 1 << 19


class Breeder(NamedTuple):
    """Produces the scored offspring of one generation.

    Attributes:
        vary_pair: Maps a space, a key, two parents and whether they may vary to two children.
        evaluator: Scores the children.
        key: The key of the step.
        population_size: The number of parents, and of offspring.
    """

    vary_pair: Callable[[Space, rng.Key, Genome, Array], Child]
    evaluator: Evaluator
    key: rng.Key
    population_size: int

    def breed_generation(
        self, genomes: Genome, select_parents: Callable[[Array], Array], elites: Array | None
    ) -> Candidates:
        """Return copies of the `elites`, followed by the children of the selected parents.

        Args:
            genomes: The current generation.
            select_parents: Maps positions of children to indices into `genomes`.
            elites: Indices into `genomes`, or None.

        Returns:
            `population_size` scored genomes.
        """
        elite_count = 0 if elites is None else len(elites)
        layout = get_layout()
        uses_threads = layout is Layout.THREADS

        def get_genomes(indices: Array) -> Genome:
            return jax.tree.map(lambda leaf: gather_rows(leaf, indices), genomes)

        def breed_block(pairs: Array) -> Candidates:
            positions = (2 * pairs[:, None] + jnp.arange(2, dtype=jnp.int32)).reshape(-1)
            parents = select_parents(jnp.maximum(positions, 0))
            if elites is not None:
                copied = gather_rows(elites, jnp.clip(positions + elite_count, 0, elite_count - 1))
                parents = jnp.where(positions < 0, copied, parents)
            return self.breed_pairs(pairs, parents, get_genomes, uses_threads)

        def breed_pair(pair: Array) -> Candidates:
            return jax.tree.map(lambda leaf: leaf[0], breed_block(pair[None]))

        child_pair_count = ceil_div(self.population_size - elite_count, 2)
        pairs = jnp.arange(-ceil_div(elite_count, 2), child_pair_count, dtype=jnp.int32)
        if uses_threads:
            offspring = jax.vmap(wrap_gpu_kernel("breed", breed_pair))(pairs)
        elif layout is Layout.BLOCKS:
            genome_bytes = count_bytes(genomes) // self.population_size
            offspring = map_blocks(breed_block, pairs, count_block_pairs(genome_bytes))
        else:
            offspring = breed_block(pairs)
        padding = elite_count % 2
        offspring = flatten_pairs(offspring, padding + self.population_size)
        return take_genomes(offspring, slice(padding, None))

    def breed_pairs(
        self, pairs: Array, parents: Array, get_genomes: Callable, uses_threads: bool = False
    ) -> Candidates:
        """Vary and score pairs of parents.

        Args:
            pairs: The index of each pair. A pair with a negative index is only copied.
            parents: Two indices into the current generation for each pair.
            get_genomes: Maps an array of such indices to genomes.
            uses_threads: Whether each pair is read and varied by one GPU thread.

        Returns:
            The children, in rows of two. A child of an out-of-range index is marked invalid.
        """
        parents = parents.reshape(-1, 2)
        keys = rng.fold(rng.fold(self.key, 1), pairs)
        clipped = jnp.clip(parents, 0, self.population_size - 1)
        vary_pair = partial(self.vary_pair, self.evaluator.problem.space)

        def read_and_vary_pair(key: rng.Key, indices: Array, may_vary: Array) -> Child:
            return vary_pair(key, get_genomes(indices), may_vary)

        if uses_threads:
            children = jax.vmap(wrap_gpu_kernel("vary", read_and_vary_pair))(
                keys, clipped, pairs >= 0
            )
        else:
            children = jax.vmap(vary_pair)(keys, get_genomes(clipped), pairs >= 0)
        scores = jax.vmap(lambda genomes: self.evaluator.score_genomes(genomes))(children.genome)
        verdicts = jnp.where(parents == clipped, children.verdict, INVALID)
        return Candidates(children.genome, scores, verdicts)


def count_block_pairs(genome_bytes: int) -> int:
    """Return the pairs per block that fit a CPU core's cache, for genomes of `genome_bytes`."""
    return max(CPU_BLOCK_SIZE, _CPU_CACHE_BYTES // (2 * genome_bytes))


def flatten_pairs(pairs: Any, count: int) -> Any:
    """Merge the first two axes of every leaf of `pairs`, and keep the first `count` elements."""
    return jax.tree.map(
        lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:])[:count], pairs
    )
