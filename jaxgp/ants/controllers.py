"""The compiled form of every ant representation: a transition table with one action per step."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgp.backend.array_ops import gather_rows, materialise_values
from jaxgp.core.space import Space
from jaxgp.trees.serialisation import convert_to_strings, parse_texts

HALF_WORD_BITS, LOW_HALF_MASK = 16, 0xFFFF


class Controller(NamedTuple):
    """The compiled programs of a block of ants.

    Attributes:
        get_entry: Maps each ant's program counter, initially 0, to its table entry.
        execute_entry: Maps (entry, memory, food_ahead) to (action, next program counter, memory).
            An ant that has finished a part gets an entry of 0, which must leave its memory
            unchanged.
        memory: The initial memory. Memory persists across the parts of a trail.
        is_active: False for a program that never performs an action.
        tables: Scratch buffers that the next block may overwrite; they are too large to clear for
            each block.
    """

    get_entry: Callable[[Array], Any]
    execute_entry: Callable[[Any, Array, Array], tuple[Array, Array, Array]]
    memory: Array
    is_active: Array
    tables: Any = ()


def gather_entries(table: Array, row_indices: Array) -> Array:
    """Return `table[row_indices[lane], lane]` for each lane; `table` is stored flattened."""
    lanes = len(row_indices)
    return gather_rows(
        table,
        materialise_if_batched(row_indices * lanes + jnp.arange(lanes, dtype=row_indices.dtype)),
    )


def pack_branches(with_food: Array, without_food: Array) -> Array:
    """Pack `with_food` and `without_food`, each 4 * next counter + action, into 16 bits each."""
    return (with_food << HALF_WORD_BITS | without_food).astype(jnp.uint32)


def select_branch(entry: Array, food_ahead: Array) -> Array:
    """Select the transition of a `pack_branches` entry that matches `food_ahead`."""
    return jnp.where(food_ahead, entry >> HALF_WORD_BITS, entry & LOW_HALF_MASK)


def follow_branch(entry: Array, memory: Array, food_ahead: Array) -> tuple[Array, Array, Array]:
    """Implement `Controller.execute_entry` for a `pack_branches` entry."""
    step = select_branch(entry, food_ahead)
    return step & 3, step >> 2, memory


def materialise_if_batched(values: Array) -> Array:
    """Materialise `values` to prevent recomputation, or return them unchanged for one lane."""
    return materialise_values(values) if len(values) > 1 else values


class AntSpace(Space):
    """A representation of ant programs.

    Attributes:
        axes: The number of axes of one genome, which is a single array.
    """

    axes: ClassVar[int] = 1

    @property
    def settings(self) -> tuple:
        """The extra arguments of `compile_controller`. Each may differ between ants."""
        return ()

    def allocate_tables(self, lanes: int) -> Any:
        """Allocate the scratch buffers for `compile_controller`.

        Args:
            lanes: The number of programs in a block.

        Returns:
            The buffers, or an empty tuple if the representation needs none.
        """
        return ()

    @abstractmethod
    def compile_controller(self, tables: Any, genomes: Array, /, *settings: Any) -> Controller:
        """Compile a block of programs.

        Args:
            tables: Scratch buffers from `allocate_tables` or from the previous block.
            genomes: The programs, stacked along the first axis.
            *settings: The values of `settings`, each with one element per program.

        Returns:
            The controller of the block.
        """

    @abstractmethod
    def to_text(self, genome: np.ndarray) -> str:
        """Serialise a program.

        Args:
            genome: One genome.

        Returns:
            The string that `from_text` parses.
        """

    @abstractmethod
    def from_text(self, text: str, /) -> np.ndarray:
        """Parse a program.

        Args:
            text: The program, in the form that `to_text` returns.

        Returns:
            Its genome.

        Raises:
            InputError: If `text` is not a program of this space.
        """

    def from_texts(self, texts: Iterable[Any]) -> np.ndarray:
        """Parse each program in `texts` and stack the genomes.

        Args:
            texts: One text for each program, as `from_text` takes them.

        Returns:
            The genomes, stacked along the first axis.

        Raises:
            InputError: If a text is not a program of this space. The message gives its index.
        """
        return parse_texts(self.from_text, convert_to_strings(texts))

    @abstractmethod
    def listing(self, genome: np.ndarray) -> list[str]:
        """Format a program for display.

        Args:
            genome: One genome.

        Returns:
            The lines of the listing.
        """
