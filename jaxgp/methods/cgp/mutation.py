"""Goldman and Punch's mutations, applied in place to a copy of the parent and undone afterwards."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import allocate_scratch, get_row, materialise_values, set_row
from jaxgp.core.score import Count
from jaxgp.methods.cgp.active_nodes import INACTIVE, ActiveNodeIndex, get_entry, set_entry
from jaxgp.methods.cgp.genome import CartesianSpace, Genes

_LOG_CAPACITY = 512
# One random word skips up to _MAX_GAP unmutated genes.
_GAP_BITS = 10
_MAX_GAP = (1 << _GAP_BITS) - 1


class Mutant(NamedTuple):
    """A child that is being mutated.

    Attributes:
        genes: The genes after `draw_count` random draws.
        log: The gene index of each draw, valid while `draw_count` is within its capacity.
        draw_count: The number of draws so far.
        previous_draw_count: The number of draws before the latest pass over the genome.
        min_rank: The lowest rank of a changed active gene, or INACTIVE if there is none.
        max_rank: The highest rank of a changed active gene.
    """

    genes: Genes
    log: Array
    draw_count: Count
    previous_draw_count: Count
    min_rank: Count
    max_rank: Count

    @classmethod
    def from_genes(cls, genes: Genes, log: Array | None = None) -> "Mutant":
        """Return an unmutated child with these `genes`, reusing the buffer `log` if given."""
        log = allocate_scratch((_LOG_CAPACITY,), jnp.int32) if log is None else log
        return cls(genes, log, *map(jnp.int32, (0, 0, INACTIVE, 0)))

    @property
    def has_active_change(self) -> Array:
        """Whether an active gene has changed."""
        return self.min_rank != INACTIVE

    def set_gene(self, index: Count, value: Count) -> "Mutant":
        """Set gene `index` to `value`, and log that as one draw."""
        log = set_entry(self.log, self.draw_count, index)
        genes = set_row(self.genes, index, value)
        return self._replace(genes=genes, log=log, draw_count=self.draw_count + 1)

    def copy_logged_genes(self, source: Genes, target: Genes) -> Genes:
        """Copy the logged genes from `source` to `target`, or all genes if the log overflowed."""
        is_log_complete = self.draw_count <= _LOG_CAPACITY

        def copy_gene(iteration: Count, target: Genes) -> Genes:
            index = jnp.where(is_log_complete, get_entry(self.log, iteration), iteration)
            return set_row(target, index, get_row(source, index))

        count = jnp.where(is_log_complete, self.draw_count, len(source))
        return lax.fori_loop(0, count, copy_gene, target)


def mutate_single_gene(
    space: CartesianSpace, key: rng.Key, parent: Genes, active: ActiveNodeIndex, child: Mutant
) -> Mutant:
    """Redraw uniformly chosen genes of `child` until an active gene differs from `parent`."""

    def redraw_gene(child: Mutant) -> Mutant:
        index = rng.below(key, space.gene_count, 2 * child.draw_count)
        value = rng.below(key, space.count_alleles(index), 2 * child.draw_count + 1)
        is_unchanged = value == get_row(parent, index)
        rank = jnp.where(is_unchanged, INACTIVE, active.get_gene_rank(space, parent, index))
        return child.set_gene(index, value)._replace(min_rank=rank, max_rank=rank)

    return lax.while_loop(lambda child: ~child.has_active_change, redraw_gene, child)


def compute_gap_thresholds(rate: ArrayLike) -> Array:
    """Tabulate `(1 - rate) ** (k + 1)`, the probability of a gap above k, in 32-bit fixed point."""
    base = -(2 * (jnp.float32(rate) * 2.0**31).astype(jnp.uint32))

    def compute_next_power(power: Array, _: None) -> tuple[Array, Array]:
        return rng.scale_word(power, base).astype(jnp.uint32), power

    return lax.scan(compute_next_power, base, length=_MAX_GAP)[1]


def mutate_at_rate(
    space: CartesianSpace,
    key: rng.Key,
    parent: Genes,
    active: ActiveNodeIndex,
    child: Mutant,
    gap_thresholds: Array,
    accumulate: bool,
    max_draws: ArrayLike,
) -> Mutant:
    """Change each gene of `child` independently, at the rate that `gap_thresholds` encodes.

    A draw samples the gap to the next mutated gene, so the time is proportional to the rate. If
    `accumulate` is true, passes over the genome are repeated until an active gene has changed.
    Mutation stops early after `max_draws` draws.
    """

    def mutate_next_gene(state: tuple[Count, Mutant]) -> tuple[Count, Mutant]:
        start, child = state
        random_word = materialise_values(rng.bits(key, 2 * child.draw_count))
        gap = jnp.int32(0)
        for bit in reversed(range(_GAP_BITS)):
            is_longer = random_word < get_row(gap_thresholds, gap + (1 << bit) - 1)
            gap = materialise_values(gap + is_longer * (1 << bit))
        is_past_end = start + gap >= space.gene_count
        is_hit = gap < _MAX_GAP
        index = jnp.minimum(start + gap, space.gene_count - 1)
        old_value = materialise_values(jnp.int32(get_row(child.genes, index)))
        alternative_count = space.count_alleles(index) - 1
        alternative = rng.below(key, alternative_count, 2 * child.draw_count + 1)
        is_changed = is_hit & ~is_past_end & (alternative_count > 0)
        value = jnp.where(is_changed, alternative + (alternative >= old_value), old_value)
        rank = jnp.where(is_changed, active.get_gene_rank(space, parent, index), INACTIVE)
        max_rank = jnp.maximum(child.max_rank, jnp.where(rank == INACTIVE, 0, rank))
        child = child.set_gene(index, value)
        child = child._replace(min_rank=jnp.minimum(child.min_rank, rank), max_rank=max_rank)
        repeats = is_past_end & ~child.has_active_change & accumulate
        previous_draw_count = jnp.where(repeats, child.draw_count, child.previous_draw_count)
        next_start = jnp.where(repeats, 0, jnp.where(is_past_end, -1, index + is_hit))
        return next_start, child._replace(previous_draw_count=previous_draw_count)

    def should_continue(state: tuple[Count, Mutant]) -> Array:
        start, child = state
        return (start >= 0) & (child.draw_count < max_draws)

    return lax.while_loop(should_continue, mutate_next_gene, (jnp.int32(0), child))[1]
