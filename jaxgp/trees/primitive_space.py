"""The space of trees of `Primitives`, with the batch functions that evaluate them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import get_row
from jaxgp.backend.branching import map_programs
from jaxgp.backend.dispatch import define_batch_function
from jaxgp.base.errors import require
from jaxgp.core.genomes import Genome
from jaxgp.core.settings import setting
from jaxgp.core.space import ACCEPTED, Child
from jaxgp.trees import postfix, serialisation, variation
from jaxgp.trees.derivatives import compute_adjoints, make_differentiable
from jaxgp.trees.encoding import encode_trees
from jaxgp.trees.language import Tree, get_symbols
from jaxgp.trees.primitives import Primitives, narrow_dtype
from jaxgp.trees.row_evaluation import RowEvaluator
from jaxgp.trees.space import TreeSpace, draw_example_tree
from jaxgp.trees.stack_machine import StackMachine, infer_value_type
from jaxgp.trees.values import Values, append_broadcast_axes

# Enough rows for the first-use check to need several warps for each tree.
_MAX_EXAMPLE_ROWS = 4500


def _make_example_inputs(call: Any, _: Array) -> np.ndarray:
    inputs = call.inputs
    shape = (min(inputs.shape[0], _MAX_EXAMPLE_ROWS), *inputs.shape[1:])
    return np.random.default_rng(0).uniform(0, 4, shape).astype(inputs.dtype)


def _compute_example_summary(values: Values) -> Any:
    return values.mean_and_max(lambda value: (abs(value), value))


@dataclass(frozen=True)
class PrimitiveSpace(TreeSpace):
    """A space of trees of `Primitives`.

    A genome is a `Tree` if the language has a `constant`, and otherwise an array of symbols. Each
    method accepts genomes with any leading axes, and works inside `jax.jit` and `jax.vmap`. The
    other attributes are those of `TreeSpace`.

    Attributes:
        language: The primitives.
        initialisation: "ramped" (the default) or "uniform".
    """

    language: Primitives
    initialisation: str = setting(
        "ramped",
        "How random trees are drawn: uniformly among those of one size, or ramped half-and-half.",
        choices=("uniform", "ramped"),
    )

    def __post_init__(self) -> None:
        require(isinstance(self.language, Primitives), "language must be a Primitives instance")
        super().__post_init__()

    def evaluate(self, genome: Genome, inputs: ArrayLike) -> Array:
        """Evaluate trees on rows of inputs.

        Float values have first derivatives with respect to `genome.constants` and `inputs`.

        Args:
            genome: Trees of this space, with any leading axes.
            inputs: `inputs[row, input]`, in the order of the language's input names.

        Returns:
            The value of each tree on each row. It is NaN if a tree that is deeper than
            `max_depth` overflows the stack.

        Raises:
            InputError: If `genome` or `inputs` mismatches the language, or it has actions.
        """
        genome, inputs = self._validate_genome(genome), self._validate_rows(inputs)
        if not jnp.issubdtype(infer_value_type(self.language, inputs, None).dtype, jnp.floating):
            return self._evaluate_trees(genome, inputs)
        evaluate = make_differentiable(self.language, self._evaluate_trees, self._compute_adjoints)
        return evaluate(genome, inputs)

    def summarise(self, genome: Genome, inputs: ArrayLike, summary: Callable) -> Any:
        """Reduce each tree's values over the rows, without storing those of all trees.

        Args:
            genome: Trees of this space, with any leading axes.
            inputs: `inputs[row, input]`, in the order of the language's input names.
            summary: Maps one tree's `Values` to a pytree of arrays.

        Returns:
            The result of `summary` for each tree.

        Raises:
            InputError: If `genome` or `inputs` mismatches the language, or it has actions.
        """
        genome, inputs = self._validate_genome(genome), self._validate_rows(inputs)
        return self._summarise_trees(genome, inputs, Partial(summary))

    def run(self, genome: Genome, state: Any, inputs: Any = ()) -> tuple[Any, Array]:
        """Execute the trees of `genome`, whose actions update `state`.

        Args:
            genome: Trees of this space, with any leading axes.
            state: The initial state, any pytree of arrays.
            inputs: One value for each of the language's input names.

        Returns:
            The final state and the value of each tree.

        Raises:
            InputError: If `genome` or `inputs` mismatches the language.
        """
        inputs = _validate_inputs(self.language, inputs, "inputs[input]", 0)
        state = jax.tree.map(lambda x: jnp.asarray(x, narrow_dtype(jnp.result_type(x))), state)
        return self._run_trees(self._validate_genome(genome), state, inputs)

    @define_batch_function(genome=draw_example_tree, inputs=_make_example_inputs)
    def _evaluate_trees(self, genome: Genome, inputs: Array) -> Array:
        return self._get_evaluator(inputs).evaluate_trees(genome)

    @define_batch_function(
        genome=draw_example_tree,
        inputs=_make_example_inputs,
        seed=lambda call, _: jnp.ones_like(call.seed),
    )
    def _compute_adjoints(self, genome: Genome, inputs: Array, seed: Array) -> Array:
        return compute_adjoints(self._get_evaluator(inputs), genome, seed)

    @define_batch_function(
        genome=draw_example_tree,
        inputs=_make_example_inputs,
        summary=lambda *_: Partial(_compute_example_summary),
    )
    def _summarise_trees(self, genome: Genome, inputs: Array, summary: Callable) -> Any:
        return self._get_evaluator(inputs).summarise_trees(genome, summary)

    @define_batch_function(
        genome=draw_example_tree,
        state=lambda call, _: jax.tree.map(jnp.zeros_like, call.state),
        inputs=_make_example_inputs,
    )
    def _run_trees(self, genome: Genome, state: Any, inputs: Array) -> tuple[Any, Array]:
        def run_tree(stack: Array, lane: tuple) -> tuple[Array, Any]:
            tree, size, state, inputs = lane
            machine = StackMachine(self.language, tree, partial(get_row, inputs[:, None]))
            final = machine.execute_nodes(size, stack, state)
            return final.stack, (final.user_state, final.get_result()[0])

        value_type = infer_value_type(self.language, inputs[None], state)
        stack_shape = (self._stack_height, 1, *value_type.shape)
        shape = get_symbols(genome).shape[:-1]
        others = jax.tree.map(lambda x: jnp.broadcast_to(x, shape + x.shape), (state, inputs))
        stack_type = jax.ShapeDtypeStruct(stack_shape, value_type.dtype)
        lanes = (genome, self.size(genome), *others)
        return map_programs("interpret", run_tree, stack_type, lanes, shape)

    @property
    def _stack_height(self) -> int:
        return self.language.compute_stack_height(self.max_size, self.depth_bound) + 1

    def _get_evaluator(self, inputs: Array) -> RowEvaluator:
        return RowEvaluator(self.language, self._stack_height, inputs)

    def _validate_rows(self, inputs: ArrayLike) -> Array:
        require(not self.language.actions, "a language with actions needs a state: use `run`")
        return _validate_inputs(self.language, inputs, "inputs[row, input]", 1)

    def _validate_genome(self, genome: Genome) -> Genome:
        require(
            isinstance(genome, Tree) == bool(self.language.constant),
            "genome does not belong to this space: create one with `draw` or `from_text`",
        )
        return jax.tree.map(jnp.asarray, genome)

    @define_batch_function(kernel_name="mutate", key=rng.make_example_key, tree=draw_example_tree)
    def mutate_point(self, key: rng.Key, tree: Genome) -> Child:
        """Replace one uniformly chosen node by another symbol of its arity, or another constant.

        Args:
            key: The random key.
            tree: The parent.

        Returns:
            The child, which is always accepted.
        """
        if not self.language.constant:
            return super().mutate_point(key, tree)
        symbols = variation.mutate_point(
            self.language, key, tree.symbols, self.language.constant_symbol
        )
        indices = variation.choose_mutation_index(key, tree.symbols)
        new_constants = self._draw_constants(
            rng.fold(key, 0), jnp.take_along_axis(symbols, indices, -1)
        )
        is_changed = append_broadcast_axes(jnp.arange(self.max_size) == indices, new_constants)
        return Child(
            Tree(symbols, jnp.where(is_changed, new_constants, tree.constants)), jnp.int32(ACCEPTED)
        )

    def to_text(self, genome: Genome) -> str:
        return serialisation.to_text(self.language, genome)

    def from_text(self, expression: str) -> Genome:
        tree = serialisation.from_text(
            self.language, expression, self.max_size, self.language.constant_type
        )
        height = serialisation.compute_stack_heights(self.language, get_symbols(tree))
        require(
            height <= self._stack_height,
            f"the tree is too deep to evaluate with max_depth={self.max_depth}: increase max_depth",
        )
        return tree

    def _encode_texts(self, texts: list[str]) -> Genome | None:
        trees = encode_trees(self.language, texts, self.max_size, self.language.constant_type)
        if trees is None:
            return None
        heights = serialisation.compute_stack_heights(self.language, get_symbols(trees))
        return trees if heights.max() <= self._stack_height else None

    def _build_genome(self, key: rng.Key, symbols: Array, max_length: int) -> Genome:
        if not self.language.constant:
            return symbols
        constants = self._draw_constants(rng.fold(key, 0), symbols[..., :max_length])
        flat = postfix.pad_trees(
            constants.reshape(*symbols.shape[:-1], -1),
            self.max_size * int(np.prod(constants.shape[symbols.ndim :])),
        )
        return Tree(symbols, flat.reshape(symbols.shape + constants.shape[symbols.ndim :]))

    def _draw_constants(self, key: rng.Key, symbols: Array) -> Array:
        """Draw a value for each constant in `symbols`, with zeros at the other indices."""
        draw = self.language.draw_constant
        for _ in symbols.shape:
            draw = jax.vmap(draw)
        values = draw(rng.split(key, symbols.shape[-1]))
        is_constant = append_broadcast_axes(symbols == self.language.constant_symbol, values)
        return jnp.where(is_constant, values, jnp.zeros_like(values))


def _validate_inputs(
    language: Primitives, inputs: ArrayLike, expected_form: str, axis: int
) -> Array:
    inputs = jnp.asarray(inputs)
    require(
        inputs.shape[axis : axis + 1] == (language.inputs,) and 0 not in inputs.shape[:axis],
        f"expected {expected_form} for the language's {language.inputs} inputs, "
        f"not the shape {inputs.shape}",
    )
    return inputs.astype(narrow_dtype(inputs.dtype))
