"""The symbol table of a tree language."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxgp.base.errors import require
from jaxgp.base.serialised_names import serialised_names

PAD = 0
MAX_ARITY = 3
MAX_SYMBOLS = 255
# The name of the leaf that represents every random constant. It is not a valid token.
CONSTANT = "(constant)"


@serialised_names("symbols", "constants")
class Tree(NamedTuple):
    """A postfix tree with constants.

    Attributes:
        symbols: The uint8 symbols, padded with `PAD`.
        constants: The value of the constant at each index, and zero for every other node.
    """

    symbols: Any
    constants: Any


def get_symbols(tree: Any) -> Any:
    """Return the symbols of a `Tree`, or the argument itself if it is an array."""
    return tree.symbols if isinstance(tree, Tree) else tree


@dataclass(frozen=True)
class Language:
    """A symbol table. Symbol 0 is padding, and the others are sorted by arity.

    Attributes:
        names: The name of each symbol.
        arities: The number of arguments of each symbol.
    """

    names: tuple[str, ...]
    arities: tuple[int, ...]

    @classmethod
    def of(cls, leaves: Sequence[str], functions: Sequence[tuple[str, int]]) -> "Language":
        """Create a language from its leaves and functions.

        Args:
            leaves: The names of the leaves.
            functions: A `(name, arity)` pair for each function.

        Returns:
            The language.

        Raises:
            InputError: If either sequence is empty, an arity is not from 1 to 3, or there are more
                than 255 symbols.
        """
        require(leaves and functions, "a language needs at least one leaf and one function")
        require(
            all(1 <= arity <= MAX_ARITY for _, arity in functions),
            f"a function takes 1 to {MAX_ARITY} arguments",
        )
        symbols = [(leaf, 0) for leaf in leaves] + sorted(functions, key=lambda pair: pair[1])
        require(len(symbols) <= MAX_SYMBOLS, f"a language has at most {MAX_SYMBOLS} symbols")
        names, arities = zip(("", 0), *symbols, strict=True)
        return cls(names, arities)

    @property
    def max_arity(self) -> int:
        """The largest arity of any function."""
        return self.arities[-1]

    @property
    def function_arities(self) -> list[int]:
        """The distinct arities of the functions, in ascending order."""
        return sorted(set(self.arities) - {0})

    def count(self, arity: int) -> int:
        """Count the symbols of one arity.

        Args:
            arity: The arity, which is 0 for leaves.

        Returns:
            The number of symbols, excluding padding.
        """
        return self.arities[1:].count(arity)

    def get_first_symbol(self, arity: int) -> int:
        """Find the first symbol with at least a given arity.

        Args:
            arity: The minimum arity.

        Returns:
            The lowest such symbol, or the number of symbols if there is none.
        """
        return 1 + sum(self.count(lower) for lower in range(arity))

    def arity(self, symbols: Array, dtype: DTypeLike = jnp.int32) -> Array:
        """Look up the arity of each symbol in JAX.

        Args:
            symbols: An array of symbols.
            dtype: The dtype of the result.

        Returns:
            The arities. Padding has arity 1, so that it leaves the stack height unchanged.
        """
        arity = (symbols == PAD).astype(dtype)
        for function_arity in self.function_arities:
            arity = jnp.where(
                symbols >= self.get_first_symbol(function_arity), function_arity, arity
            )
        return arity

    def get_symbol_range(self, arity: Array) -> tuple[Array, Array]:
        """Look up the range of symbols for each arity in JAX.

        Args:
            arity: An array of arities.

        Returns:
            The lowest symbol of each arity, and the number of symbols that have it.
        """
        first, count = jnp.ones_like(arity), jnp.full_like(arity, self.count(0))
        for function_arity in self.function_arities:
            first = jnp.where(arity == function_arity, self.get_first_symbol(function_arity), first)
            count = jnp.where(arity == function_arity, self.count(function_arity), count)
        return first, count

    def compute_stack_height(self, width: int, max_depth: int | None = None) -> int:
        """Compute the maximum stack height needed to evaluate a tree.

        Args:
            width: The maximum number of nodes.
            max_depth: The maximum depth, if there is one.

        Returns:
            The number of stack entries.
        """
        leaf_count = (width - 1) * (self.max_arity - 1) // self.max_arity + 1
        return (
            leaf_count
            if max_depth is None
            else min(leaf_count, (self.max_arity - 1) * max_depth + 1)
        )
