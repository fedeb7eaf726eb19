"""The genomes of Cartesian GP.

Signals are indexed with the leaves first, then the nodes. Genes are 16-bit integers:

    | function, signal, signal | function, signal, signal | ... | signal | signal | ...
              node 0                     node 1                  output 0 output 1
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, UInt16

from jaxgp import rng
from jaxgp.backend.array_ops import gather_rows, get_row, read_slice
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core.score import Count
from jaxgp.core.space import ACCEPTED, Space
from jaxgp.methods.cgp.active_nodes import count_active_nodes

Genes = UInt16[Array, " genes"]


@serialised_names("genes", "constants")
class Graph(NamedTuple):
    """A genome. If one leaf is an ephemeral random constant, `constants` has a value per gene."""

    genes: Genes
    constants: Any = ()


@dataclass(frozen=True, kw_only=True)
class CartesianSpace(Space):
    """A single row of nodes, each of which may read any leaf or earlier node.

    `arities` is indexed by function. A search step evaluates about `evaluations_per_step` children.
    """

    leaf_count: int
    arities: tuple[int, ...]
    output_count: int
    evaluations_per_step: int
    node_count: int

    @property
    def genes_per_node(self) -> int:
        return 1 + max(self.arities)

    @property
    def output_offset(self) -> int:
        """The index of the first output gene."""
        return self.node_count * self.genes_per_node

    @property
    def gene_count(self) -> int:
        return self.output_offset + self.output_count

    @property
    def signal_count(self) -> int:
        return self.leaf_count + self.node_count

    def draw(self, key: rng.Key) -> Graph:
        indices = jnp.arange(self.gene_count, dtype=jnp.int32)
        return Graph(rng.below(key, self.count_alleles(indices), indices).astype(jnp.uint16))

    def size(self, genome: Graph) -> Count:
        """Count the active nodes of `genome`."""
        return count_active_nodes(self, genome.genes)

    def verdict(self, genome: Graph) -> ArrayLike:
        """Return ACCEPTED, or the code of the limit that `genome` exceeds."""
        return ACCEPTED

    def locate_gene(self, index: Array) -> tuple[Count, Count]:
        """Return the signal of the node that contains gene `index`, and the gene's slot in it."""
        node = lax.div(index.astype(jnp.uint32), np.uint32(self.genes_per_node)).astype(jnp.int32)
        return self.leaf_count + node, index - node * self.genes_per_node

    def count_alleles(self, index: Array) -> UInt16[Array, "..."]:
        """Count the valid values of gene `index`."""
        signal, slot = self.locate_gene(index)
        # A CPU would compile a select to a branch here, and mispredict it.
        is_function = gather_rows(np.int32(np.arange(self.genes_per_node) == 0), slot)
        count = signal + is_function * (len(self.arities) - signal)
        return jnp.where(index < self.output_offset, count, self.signal_count).astype(jnp.uint16)

    def get_node(self, genes: Genes, signal: Count) -> list[Count]:
        """Return the function gene and all argument genes of the node `signal`."""
        offset = (signal - self.leaf_count) * self.genes_per_node
        return list(read_slice(genes, offset, self.genes_per_node).astype(jnp.int32))

    def get_output(self, genes: Genes, output: ArrayLike) -> Count:
        """Return the signal that drives the output with index `output`."""
        return get_row(genes, self.output_offset + output).astype(jnp.int32)

    def is_slot_used(self, genes: Genes, signal: Count, slot: ArrayLike) -> ArrayLike:
        """Return False if `slot` is an argument beyond the arity of the node `signal`."""
        if len(set(self.arities)) == 1:
            return True
        return slot <= get_row(jnp.array(self.arities, jnp.int32), self.get_node(genes, signal)[0])

    def get_arguments(self, genes: Genes, signal: Count) -> list[Count]:
        """Return the arguments of the node `signal`, with leaf 0 for each unused slot."""
        node = self.get_node(genes, signal)
        return [node[slot] * self.is_slot_used(genes, signal, slot) for slot in range(1, len(node))]
