"""Cartesian GP on any tree problem, such as regression: a graph is scored as its expanded tree.

Shared nodes can make that tree exponentially large, so the tree space's limits apply to it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import (
    allocate_scratch,
    get_row,
    materialise_values,
    read_slice,
    set_row,
)
from jaxgp.base.errors import require
from jaxgp.core import genomes
from jaxgp.core.genomes import Genome
from jaxgp.core.method import Method
from jaxgp.core.problem import Problem, Task
from jaxgp.core.score import Count, Score
from jaxgp.core.scoring import count_cases, score_genome
from jaxgp.core.settings import Settings
from jaxgp.core.space import ACCEPTED, TOO_DEEP, TOO_LARGE
from jaxgp.methods.cgp.active_nodes import call_per_graph
from jaxgp.methods.cgp.genome import CartesianSpace, Graph
from jaxgp.methods.cgp.method import CartesianGP
from jaxgp.methods.custom_fitness import WrappedTask
from jaxgp.trees.language import Tree
from jaxgp.trees.primitives import Primitives
from jaxgp.trees.space import TreeSpace

NODES = 100


@dataclass(frozen=True)
class TreeCartesianGP(CartesianGP):
    """Cartesian GP with the default budget of tree-based GP."""

    @property
    def limit(self) -> int:
        """The evaluations of 51 generations with a population of 500."""
        return 25_500


@dataclass(frozen=True, kw_only=True)
class TreeGraphSpace(CartesianSpace):
    """Graphs over the leaves and functions of the tree space `trees`, in the same order."""

    trees: TreeSpace

    def draw(self, key: rng.Key) -> Graph:
        """Draw a random graph. If its tree exceeds a limit, connect the output to leaf 0."""
        graph = super().draw(key)
        language = self.trees.language
        if isinstance(language, Primitives) and language.constant:
            constants = jax.vmap(language.draw_constant)(rng.split(key, self.gene_count))
            graph = graph._replace(constants=constants)
        output = graph.genes[-1] * (self.verdict(graph) == ACCEPTED)
        return graph._replace(genes=set_row(graph.genes, self.output_offset, output))

    def verdict(self, genome: Graph) -> Count:
        return call_per_graph("expand", self._expand_graph, genome)[1]

    def to_tree(self, genome: Graph) -> Genome:
        """Expand `genome` into a tree, or return a single leaf if that exceeds a limit."""
        return call_per_graph("expand", self._expand_graph, genome)[0]

    def to_text(self, genome: Graph) -> str | list[str]:
        return self.trees.to_text(jax.device_get(self.to_tree(genome)))

    def _expand_graph(self, graph: Graph) -> tuple[tuple[Genome, Count], tuple]:
        """Traverse `graph` from the root, last argument first, which is reverse postfix order."""
        language = self.trees.language
        max_size, max_depth = self.trees.max_size, self.trees.max_depth

        def emit_node(state: tuple) -> tuple:
            height, size, _, gene_stack, depth_stack, tree = state
            top = get_row(gene_stack, height - 1), get_row(depth_stack, height - 1)
            gene_index, depth = materialise_values(top)
            signal = jnp.int32(get_row(graph.genes, gene_index))
            function = language.get_first_symbol(1) + self.get_node(graph.genes, signal)[0]
            symbol = jnp.where(signal < self.leaf_count, 1 + signal, function)
            for slot in range(1, self.genes_per_node):
                argument_index = (signal - self.leaf_count) * self.genes_per_node + slot
                gene_stack = set_row(gene_stack, height + slot - 2, argument_index)
                depth_stack = set_row(depth_stack, height + slot - 2, depth + 1)
            node = Tree(symbol, ())
            if isinstance(language, Primitives) and language.constant:
                value = get_row(graph.constants, gene_index)
                is_constant = symbol == language.constant_symbol
                node = Tree(symbol, jnp.where(is_constant, value, jnp.zeros_like(value)))
            tree = jax.tree.map(lambda x, new: set_row(x, max_size - 1 - size, new), tree, node)
            height = height - 1 + language.arity(symbol)
            return height, size + 1, depth, gene_stack, depth_stack, tree

        def should_continue(state: tuple) -> Array:
            height, size, depth, *_ = state
            return (height > 0) & (size < max_size) & (depth <= max_depth)

        shape = (language.compute_stack_height(3 * max_size, max_depth + 2) + self.genes_per_node,)
        gene_stack = set_row(allocate_scratch(shape, jnp.int32), 0, self.output_offset)
        depth_stack = set_row(allocate_scratch(shape, jnp.int32), 0, 0)
        template = Tree(jnp.zeros(1, jnp.uint8), graph.constants)
        tree = jax.tree.map(lambda x: jnp.zeros((2 * max_size, *x.shape[1:]), x.dtype), template)
        initial = (jnp.int32(1), jnp.int32(0), jnp.int32(0), gene_stack, depth_stack, tree)
        height, size, depth, _, _, tree = lax.while_loop(should_continue, emit_node, initial)
        verdict = jnp.where(height > 0, TOO_LARGE, ACCEPTED)
        verdict = jnp.where(depth > max_depth, TOO_DEEP, verdict).astype(jnp.int32)
        start = max_size - size * (verdict == ACCEPTED)
        tree = jax.tree.map(lambda x: read_slice(x, start, max_size), tree)
        tree = tree._replace(symbols=set_row(tree.symbols, 0, jnp.maximum(tree.symbols[0], 1)))
        return (tree if jax.tree.leaves(graph.constants) else tree.symbols, verdict), ()


@dataclass(frozen=True)
class TreeGraphProblem(Problem):
    """An adapter that presents the tree problem `inner` as a problem on graphs."""

    inner: Problem
    node_count: int

    @property
    def space(self) -> TreeGraphSpace:
        trees = self.inner.space
        assert isinstance(trees, TreeSpace)
        return TreeGraphSpace(
            leaf_count=trees.language.count(0),
            arities=trees.language.arities[trees.language.get_first_symbol(1) :],
            output_count=1,
            node_count=self.node_count,
            evaluations_per_step=min(self.inner.cpu_lanes, 1024),
            trees=trees,
        )

    @property
    def is_batch_invariant(self) -> bool:  # type: ignore[override]
        return self.inner.is_batch_invariant

    @property
    def cpu_lanes(self) -> int:
        return 1

    @property
    def declared_case_count(self) -> int | None:
        return count_cases(self.inner)

    def score(self, genome: Graph) -> Score:
        return score_genome(self.inner, self.space.to_tree(genome))

    def column_types(self) -> dict[str, type]:
        return self.inner.column_types()

    def results(self, best: Graph) -> tuple[Sequence[str | bytes], Mapping[str, Any]]:
        return self.inner.results(genomes.map_in_chunks(self.space.to_tree, best))


@dataclass(frozen=True)
class TreeGraphTask(WrappedTask):
    """A task whose problems are those of `inner`, wrapped in `TreeGraphProblem`."""

    node_count: int

    def problems(self) -> list[Problem]:
        return [TreeGraphProblem(problem, self.node_count) for problem in self.inner.problems()]

    def describe(self) -> dict[str, Any]:
        return self.inner.describe()


def create_tree_cgp(task: Task, settings: Settings) -> tuple[Task, Method]:
    """Return the graph task and the Cartesian GP method for the tree task `task`."""
    space = task.problems()[0].space
    require(
        isinstance(space, TreeSpace),
        f"cgp needs the functions of a tree space, but the space is a {type(space).__name__}: "
        "use a jaxgp.trees.PrimitiveSpace, or another method",
    )
    method = settings.construct_instance(TreeCartesianGP, nodes=NODES)
    return TreeGraphTask(task, method.nodes), method
