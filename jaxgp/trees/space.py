"""The tree representation: initialisation, variation operators and size limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.dispatch import define_batch_function
from jaxgp.base.errors import require, require_choice, require_range
from jaxgp.core import genomes
from jaxgp.core.genomes import Genome, trim_padding
from jaxgp.core.score import Count
from jaxgp.core.settings import setting
from jaxgp.core.space import ACCEPTED, INVALID, TOO_DEEP, TOO_LARGE, Child, Space
from jaxgp.trees import generation, postfix, serialisation, variation
from jaxgp.trees.columns import MAX_TRACKED_LEVEL
from jaxgp.trees.encoding import encode_trees
from jaxgp.trees.language import Language, get_symbols
from jaxgp.trees.serialisation import format_in_chunks, format_trees
from jaxgp.trees.size_fair import choose_size_fair_points
from jaxgp.trees.variation import Cut, splice

MAX_SIZE = 16_000
RAMP_START = 2
MUTATION_DEPTHS = (1, 4)
# Shallow trees seldom amplify rounding errors, which would fail the first-use check.
_EXAMPLE_DEPTHS = (1, 3)


def draw_example_tree(call: Any, seed: Array) -> Genome:
    """Draw a tree of depth up to 3 from `seed`, for the first-use check of a `TreeSpace` method."""
    return call.self.draw_ramped(rng.Key(seed, seed), _EXAMPLE_DEPTHS)


def _draw_example_pair(call: Any, seed: Array) -> Genome:
    return draw_example_tree(call, jnp.stack([seed, ~seed]))


def _get_example_point(_: Any, seed: Array) -> Array:
    """Return the top bit of `seed` as a node index (0 or 1) for the first-use check of `graft`."""
    return jnp.int32(seed >> 31)


_mutation_function = partial(
    define_batch_function, key=rng.make_example_key, tree=draw_example_tree
)
_crossover_function = partial(
    define_batch_function, key=rng.make_example_key, parents=_draw_example_pair
)


@dataclass(frozen=True)
class TreeSpace(Space):
    """A space of postfix trees. A child that exceeds a limit is replaced by its parent.

    Attributes:
        language: The symbols of the trees.
        initialisation: "uniform" over trees with `gates` functions, or "ramped" half-and-half.
        gates: The number of functions in a tree drawn by uniform initialisation.
        initial_depth: The maximum depth of ramped initialisation, whose limits start at depth 2.
        max_depth: The maximum depth of a child.
        max_size: The maximum number of nodes, which is also the padded length of a genome.
        inner_rate: The probability that a crossover point is a function.
    """

    language: Language
    initialisation: str = setting(
        "uniform",
        "How random trees are drawn: uniformly among those of one size, or ramped half-and-half.",
        choices=("uniform", "ramped"),
    )
    gates: int = setting(20, "Functions in each random tree, with uniform initialisation.")
    initial_depth: int = setting(6, "Maximum tree depth for ramped initialisation.")
    max_depth: int = setting(17, "A deeper child is replaced by its parent.")
    max_size: int = setting(512, "A child with more nodes is replaced by its parent.")
    inner_rate: float = setting(
        0.9, "The probability that a crossover point is a function.", metavar="P"
    )

    def __post_init__(self) -> None:
        require_choice("initialisation", self.initialisation, ("uniform", "ramped"))
        require_range("gates", self.gates, 0, generation.MAX_UNIFORM_SIZE)
        require_range("initial_depth", self.initial_depth, 1, MAX_TRACKED_LEVEL)
        require_range("max_depth", self.max_depth, 1, MAX_SIZE)
        require_range("max_size", self.max_size, 1, MAX_SIZE)
        require_range("inner_rate", self.inner_rate, 0.0, 1.0)
        node_count = generation.UniformSampler(self.language, self.gates).width
        require(
            self.initialisation == "ramped" or node_count <= self.max_size,
            f"a tree of {self.gates} gates can have {node_count} nodes: "
            "raise max_size to that or more",
        )

    @property
    def depth_bound(self) -> int:
        """The maximum possible depth. Initial trees, unlike children, may exceed `max_depth`."""
        initial_bound = self.gates if self.initialisation == "uniform" else self.initial_depth
        return max(self.max_depth, initial_bound, MUTATION_DEPTHS[1])

    @define_batch_function(kernel_name="draw", key=rng.make_example_key)
    def draw(self, key: rng.Key) -> Genome:
        if self.initialisation == "uniform":
            symbols = generation.draw(self.language, key, self.gates, self.max_size)
            return self._build_genome(
                key, symbols, generation.UniformSampler(self.language, self.gates).width
            )
        return self.draw_ramped(key, (min(RAMP_START, self.initial_depth), self.initial_depth))

    def size(self, genome: Genome) -> Count:
        return postfix.size(genome)

    def depth_of(self, genome: Genome) -> Count:
        return postfix.depth(self.language, genome, self.depth_bound)

    def is_valid(self, genome: Genome) -> Array:
        return postfix.is_valid(self.language, genome)

    def to_text(self, genome: np.ndarray) -> str:
        return serialisation.to_text(self.language, genome)

    def to_texts(self, batch: np.ndarray) -> list[bytes]:
        return format_in_chunks(self, trim_padding(batch), partial(format_trees, self.language))

    def from_text(self, expression: str) -> np.ndarray:
        """Parse `expression` into one genome.

        Args:
            expression: An S-expression, or a tree as DEAP prints it.

        Returns:
            The genome in NumPy arrays, padded to `max_size`.

        Raises:
            InputError: If `expression` is not a tree of this space.
        """
        return serialisation.from_text(self.language, expression, self.max_size)

    def from_texts(self, texts: Iterable[Any]) -> Genome:
        """Parse `texts` into a batch of genomes.

        Args:
            texts: S-expressions such as `(add x 1)`, or DEAP's trees or their texts, `add(x, 1)`.

        Returns:
            The trees in NumPy arrays, stacked along the first axis.

        Raises:
            InputError: If a text is not a tree of this space. The message gives its index.
        """
        strings = serialisation.convert_to_strings(texts)
        trees = self._encode_texts(strings)
        return serialisation.parse_texts(self.from_text, strings) if trees is None else trees

    def _encode_texts(self, texts: list[str]) -> Genome | None:
        return encode_trees(self.language, texts, self.max_size)

    @_mutation_function(kernel_name="choose_point")
    def choose_point(self, key: rng.Key, tree: Genome) -> Count:
        """Choose a random node: a function with probability `inner_rate`, and otherwise a leaf.

        Args:
            key: The random key.
            tree: The tree.

        Returns:
            The index of the node.
        """
        return self._choose_cut(key, tree).end - 1

    @define_batch_function(
        kernel_name="graft",
        tree=draw_example_tree,
        point=_get_example_point,
        donor=draw_example_tree,
        donor_point=_get_example_point,
    )
    def graft(self, tree: Genome, point: ArrayLike, donor: Genome, donor_point: ArrayLike) -> Child:
        """Replace a subtree of `tree` by a subtree of `donor`.

        Args:
            tree: The parent.
            point: The index of the root of the subtree to remove.
            donor: The tree that provides the replacement.
            donor_point: The index of the root of the replacement.

        Returns:
            The child, or `tree` if the child exceeds a limit, with the verdict.
        """
        return self._replace_subtree(
            tree, self._get_cut(tree, point), donor, self._get_cut(donor, donor_point)
        )

    @_mutation_function(kernel_name="hybrid", donor=draw_example_tree)
    def hybrid(self, key: rng.Key, tree: Genome, donor: Genome) -> Child:
        """Replace a random subtree of `tree` by a random subtree of `donor`.

        Args:
            key: The random key.
            tree: The parent.
            donor: The tree that provides the replacement.

        Returns:
            The child, or `tree` if the child exceeds a limit, with the verdict.
        """
        cut, donor_cut = (
            self._choose_cut(rng.fold(key, k), x) for k, x in enumerate((tree, donor))
        )
        return self._replace_subtree(tree, cut, donor, donor_cut)

    @_crossover_function(kernel_name="crossover", wanted=lambda _, seed: seed % 8 > 0)
    def crossover(self, key: rng.Key, parents: Genome, wanted: ArrayLike = True) -> Child:
        """Swap random subtrees between two parents.

        Args:
            key: The random key.
            parents: Two trees, stacked along the first axis.
            wanted: If false, the children are accepted copies of the parents.

        Returns:
            Two stacked children, with their verdicts.
        """
        cuts = self._choose_cut(rng.split(key, 2), parents)
        return self._replace_subtree(parents, cuts, None, Cut(*(x[::-1] for x in cuts)), wanted)

    def crossover_if(self, key: rng.Key, parents: Genome, should_cross: ArrayLike) -> Child:
        return self.crossover(key, parents, should_cross)

    @_crossover_function(kernel_name="crossover")
    def crossover_size_fair(self, key: rng.Key, parents: Genome) -> Child:
        """Replace a subtree of each parent by one of similar size from the other parent.

        Args:
            key: The random key.
            parents: Two trees, stacked along the first axis.

        Returns:
            Two stacked children, with their verdicts.
        """
        trees = get_symbols(parents)
        trees_and_donors = trees, trees[::-1]
        points = choose_size_fair_points(
            self.language, rng.split(key, 2), *trees_and_donors, self.inner_rate
        )
        cuts = self._get_cut(jnp.stack(trees_and_donors), jnp.stack(points))
        return self._replace_subtree(
            parents, genomes.take_genomes(cuts, 0), None, genomes.take_genomes(cuts, 1)
        )

    def mutate(self, key: rng.Key, tree: Genome) -> Child:
        return self.mutate_subtree(key, tree)

    @_mutation_function(kernel_name="mutate")
    def mutate_subtree(self, key: rng.Key, tree: Genome) -> Child:
        """Replace a random subtree by a new one, drawn by ramped half-and-half of depth 1 to 4.

        Args:
            key: The random key.
            tree: The parent.

        Returns:
            The child, or `tree` if the child exceeds a limit, with the verdict.
        """
        subtree = self.draw_ramped(rng.fold(key, 0), MUTATION_DEPTHS)
        size, depth = self.size(subtree), postfix.depth(self.language, subtree, MUTATION_DEPTHS[1])
        donor_cut = Cut(0 * size, size, size, 0 * depth, depth, 0 * depth)
        return self._replace_subtree(
            tree, self._choose_cut(rng.fold(key, 1), tree), subtree, donor_cut
        )

    @_mutation_function(kernel_name="mutate")
    def mutate_point(self, key: rng.Key, tree: Genome) -> Child:
        """Replace one uniformly chosen node by another symbol of its arity, if there is one.

        Args:
            key: The random key.
            tree: The parent.

        Returns:
            The child, which is always accepted.
        """
        return Child(variation.mutate_point(self.language, key, tree), jnp.int32(ACCEPTED))

    def admit(self, child: Genome, parent: Genome) -> Child:
        """Return `child` if it is a valid tree within `max_depth`, and otherwise `parent`.

        Args:
            child: The genome that an operator returned.
            parent: The genome that replaces `child` if it is rejected.

        Returns:
            `child` or `parent`, with the verdict.
        """
        is_valid = self.is_valid(child)
        child = genomes.select_genomes(is_valid, child, parent)
        too_deep = postfix.depth(self.language, child) > self.max_depth
        verdict = jnp.where(is_valid, jnp.where(too_deep, TOO_DEEP, ACCEPTED), INVALID)
        return Child(genomes.select_genomes(too_deep, parent, child), verdict.astype(jnp.int32))

    def draw_ramped(self, key: rng.Key, depths: tuple[int, int]) -> Genome:
        """Draw a tree by ramped half-and-half.

        Args:
            key: The random key.
            depths: The inclusive range from which the depth limit is drawn.

        Returns:
            The genome.
        """
        symbols = generation.draw_ramped(self.language, key, depths, self.max_size)
        max_length = min(generation.get_max_tree_size(self.language, depths[1]), self.max_size)
        return self._build_genome(key, symbols, max_length)

    def _build_genome(self, key: rng.Key, symbols: Array, max_length: int) -> Genome:
        """Build a genome from newly drawn `symbols`, which have at most `max_length` nodes."""
        return symbols

    def _get_cut(self, trees: Genome, points: ArrayLike) -> Cut:
        trees = get_symbols(trees)
        return self._correct_cut_start(
            trees, variation.analyse_cut(self.language, trees, jnp.int32(points))
        )

    def _choose_cut(self, keys: rng.Key, trees: Genome) -> Cut:
        trees = get_symbols(trees)
        return self._correct_cut_start(
            trees, variation.choose_cut(self.language, keys, trees, self.inner_rate)
        )

    def _correct_cut_start(self, trees: Genome, cut: Cut) -> Cut:
        """Recompute `cut.start` if trees can be deeper than `MAX_TRACKED_LEVEL`."""
        if self.depth_bound <= MAX_TRACKED_LEVEL:
            return cut
        return cut._replace(start=postfix.span(self.language, trees, cut.end - 1)[0])

    def _replace_subtree(
        self,
        trees: Genome,
        cut: Cut,
        donors: Genome | None,
        donor_cut: Cut,
        is_enabled: ArrayLike = True,
    ) -> Child:
        """Replace `cut` by `donor_cut`, unless the child would exceed a limit."""
        too_large = (
            cut.tree_size - (cut.end - cut.start) + (donor_cut.end - donor_cut.start)
            > self.max_size
        )

        def splice_masked_trees(mask: Array) -> Genome:
            # Empty spans make a copy of the parent, with no second pass over the rows.
            removed = (cut.start, jnp.where(mask, cut.end, cut.start))
            inserted = (donor_cut.start, jnp.where(mask, donor_cut.end, donor_cut.start))
            return splice(trees, removed, donors, inserted, cut.tree_size)

        if self.depth_bound <= MAX_TRACKED_LEVEL:
            depth = jnp.maximum(cut.depth_outside, cut.level + donor_cut.height)
        else:
            depth = postfix.depth(self.language, splice_masked_trees(~too_large))
        verdict = jnp.where(too_large, TOO_LARGE, (depth > self.max_depth) * TOO_DEEP)
        verdict = jnp.where(is_enabled, verdict, ACCEPTED).astype(jnp.int32)
        return Child(splice_masked_trees((verdict == ACCEPTED) & is_enabled), verdict)
