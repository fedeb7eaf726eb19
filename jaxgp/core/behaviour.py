"""Behaviour digests, with which generation statistics count the distinct programs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import fuse_cpu_kernel, get_row, materialise_values, set_row
from jaxgp.backend.batching import merge_lanes
from jaxgp.backend.layouts import is_cpu_layout
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core.cases import FailureMask
from jaxgp.core.genomes import Genome
from jaxgp.core.score import Count, Score
from jaxgp.core.space import Space

_SALTS = np.array([0x243F6A88, 0x13198A2E], np.uint32)

# A digest is two 32-bit words.
Digest = tuple[Array, Array]


@serialised_names("digest", "size", "depth")
class BehaviourSummary(NamedTuple):
    """A program's behaviour `digest`, size and depth. `Score.behaviour` may hold one directly."""

    digest: Digest
    size: Count
    depth: Count | None


def summarise_behaviour(space: Space, genome: Genome, score: Score) -> BehaviourSummary:
    """Summarise `genome` by the first available of its behaviour, case errors and total errors."""
    if isinstance(score.behaviour, BehaviourSummary):
        return score.behaviour
    cases = score.cases.words if isinstance(score.cases, FailureMask) else score.cases
    behaviour = next(x for x in (score.behaviour, cases, score.errors) if x is not None)
    return BehaviourSummary(compute_digest(behaviour), space.size(genome), space.depth_of(genome))


def _convert_to_words(values: Array) -> Array:
    """Convert `values` to uint32. Floats become float32 bits, with a canonical zero and NaN."""
    if jnp.issubdtype(values.dtype, jnp.floating):
        values = jnp.where(values == 0, 0, values.astype(jnp.float32))
        values = jnp.where(jnp.isnan(values), np.uint32(2**32 - 1), values.view(jnp.uint32))
    return values.astype(jnp.uint32)


def hash_elements(values: Array, indices: Array) -> Digest:
    """Hash each of `values` with its entry in `indices`. A digest is the sum of these hashes."""
    words = _convert_to_words(values)
    first, second = (rng.bits(rng.Key(words, indices ^ salt), indices) for salt in _SALTS)
    return first, second


def compute_digest(behaviour: Any) -> Digest:
    """Return a 64-bit digest of `behaviour`. Up to two values are stored without hashing."""
    words = _convert_to_words(jnp.ravel(jnp.asarray(behaviour)))
    indices = jnp.arange(len(words), dtype=jnp.uint32)
    if len(words) <= 2:
        return words[0], words[-1]
    return jax.tree.map(lambda x: x.sum(dtype=jnp.uint32), hash_elements(words, indices))


def mark_first_occurrences(digests: Digest) -> Array:
    """Return a mask of the programs whose digest no earlier program has."""
    if is_cpu_layout():
        return merge_lanes(
            "distinct", fuse_cpu_kernel(_mark_first_occurrences_by_hashing), (), digests, ()
        )
    first, second, indices = lax.sort((*digests, jnp.arange(len(digests[0]))), num_keys=2)
    is_first = jnp.append(True, (first[1:] != first[:-1]) | (second[1:] != second[:-1]))
    return is_first.at[indices].set(is_first, unique_indices=True)


def _mark_first_occurrences_by_hashing(_: None, digests: Digest) -> Array:
    """Mark first occurrences in each row of `digests`, with an open-addressing hash table."""
    # XLA's sort would double the time of a step. The table stores the index of each digest's
    # first occurrence, and entries from earlier populations are treated as empty.
    population_count, count = digests[0].shape
    capacity = 4 << count.bit_length()
    words = materialise_values(
        jnp.stack([*digests, rng.bits(rng.Key(*digests))], axis=-1).reshape(-1, 3)
    )

    def insert_digest(index: Array, carry: tuple) -> tuple:
        table, is_first = carry
        entry = materialise_values(get_row(words, index))

        def probe_slot(slot: Array) -> tuple:
            stored = get_row(table, slot & capacity - 1)
            owner = materialise_values(
                jnp.where(stored - (index - index % count) < count, stored, index)
            )
            other = get_row(words, owner)
            return slot, owner, (other[0] != entry[0]) | (other[1] != entry[1])

        slot, owner, _ = lax.while_loop(
            lambda probe: probe[2], lambda probe: probe_slot(probe[0] + 1), probe_slot(entry[2])
        )
        return set_row(table, slot & capacity - 1, owner), set_row(is_first, index, owner == index)

    initial = ~jnp.zeros(capacity, jnp.uint32), jnp.zeros(len(words), bool)
    _, is_first = lax.fori_loop(jnp.uint32(0), jnp.uint32(len(words)), insert_digest, initial)
    return is_first.reshape(population_count, count)
