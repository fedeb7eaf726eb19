"""One tree's values on all rows, and means over them in a fixed order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.backend.array_ops import ceil_div, get_row, materialise_values
from jaxgp.backend.cuda.code_builder import UnsupportedOperationError
from jaxgp.backend.cuda.launcher import reduce_across_group
from jaxgp.base.errors import require

VECTOR_ROWS = 16


@dataclass(frozen=True)
class Values:
    """One tree's values on all rows, as `PrimitiveSpace.summarise` passes them to a summary.

    Rows are processed in chunks. On a GPU, the chunks are distributed over a group of threads.

    Attributes:
        get_chunk: Returns the values of this thread's chunk with a given index.
        rows: The number of rows.
        chunk_size: The number of rows in a chunk.
        thread_index: This thread's index in its group.
        group_size: The number of threads that share the rows.
    """

    get_chunk: Callable[[Array], Array]
    rows: int
    chunk_size: int
    thread_index: Array | int = 0
    group_size: int = 1

    def by_row(self) -> Array:
        """Compute the value of every row.

        Returns:
            An array whose first axis has length `rows`.

        Raises:
            UnsupportedOperationError: If GPU threads share the rows. `summarise` catches this.
        """
        if self.group_size > 1:
            raise UnsupportedOperationError("it needs the value of every row")
        chunks = lax.map(self.get_chunk, jnp.arange(self._chunk_count, dtype=jnp.int32))
        return chunks.reshape(-1, *chunks.shape[2:])[: self.rows]

    def mean(self, function: Callable, *columns: ArrayLike) -> Any:
        """Return the mean of `function` over the rows.

        The order of the sum depends only on the number of rows and the type of device.

        Args:
            function: Maps a row's value and its cell of each column to a pytree of floats.
            *columns: Arrays with one entry for each row.

        Returns:
            The mean of each float.

        Raises:
            InputError: If a column's length is not `rows`.
        """
        return self.mean_and_max(lambda *cells: (function(*cells), ()), *columns)[0]

    def mean_and_max(
        self, function: Callable, *columns: ArrayLike, combine: Callable = jnp.maximum
    ) -> tuple[Any, Any]:
        """Return a mean and a maximum over the rows, from a single pass.

        Args:
            function: Maps a row's value and its cell of each column to a pair of pytrees.
            *columns: Arrays with one entry for each row.
            combine: A commutative replacement for the maximum. Padding repeats the last row.

        Returns:
            The mean of the pair's first element, and the maximum of its second.

        Raises:
            InputError: If a column's length is not `rows`.
        """
        require(
            all(np.shape(x)[:1] == (self.rows,) for x in columns),
            f"each column must have {self.rows} rows, as the inputs have",
        )
        chunked_columns = [split_rows(x, self.chunk_size, self.group_size) for x in columns]
        tree_map = jax.tree.map

        def compute_terms(index: Array) -> tuple[Any, Any]:
            global_index = index * self.group_size + self.thread_index
            cells = [get_row(column, global_index) for column in chunked_columns]
            terms, others = jax.vmap(function)(self.get_chunk(index), *cells)
            remaining_count = self.rows - global_index * self.chunk_size
            mask = jnp.arange(self.chunk_size, dtype=jnp.int32) < remaining_count

            def zero_padding(term: Array) -> Array:
                return jnp.where(append_broadcast_axes(mask, term), jnp.float32(term), 0)

            return tree_map(zero_padding, terms), others

        def accumulate_chunk(index: Array, carry: tuple) -> tuple:
            """Add one chunk by Kahan summation, whose error does not grow with the row count."""
            sums, compensations, maxima = carry
            terms, others = compute_terms(index)
            terms = tree_map(jnp.subtract, terms, compensations)
            new_sums = tree_map(jnp.add, sums, terms)
            compensations = tree_map(lambda new, old, x: (new - old) - x, new_sums, sums, terms)
            maxima = tree_map(
                lambda old, x: jnp.where(index > 0, combine(old, x), x), maxima, others
            )
            return new_sums, compensations, maxima

        if self._chunk_count == 1:
            sums, maxima = compute_terms(jnp.int32(0))
        else:
            sums, maxima = tree_map(jnp.zeros_like, jax.eval_shape(compute_terms, jnp.int32(0)))
            sums, _, maxima = lax.fori_loop(
                0, self._chunk_count, accumulate_chunk, (sums, sums, maxima)
            )
        means = tree_map(lambda x: self._reduce_in_order(jnp.add, x) / self.rows, sums)
        return means, tree_map(partial(self._reduce_in_order, combine), maxima)

    @property
    def _chunk_count(self) -> int:
        return ceil_div(self.rows, self.chunk_size * self.group_size)

    def _reduce_in_order(self, combine: Callable, terms: Array) -> Array:
        """Reduce `terms` with elementwise calls of `combine`, whose order XLA cannot change."""
        terms = materialise_values(terms)
        if len(terms) > VECTOR_ROWS:
            terms = materialise_values(reduce(combine, jnp.split(terms, len(terms) // VECTOR_ROWS)))
        while len(terms) > 1:
            terms = combine(*jnp.split(terms, 2))
        return reduce_across_group(combine, terms[0], self.group_size)


def append_broadcast_axes(array: Array, values: Array) -> Array:
    """Append axes of size 1 to `array`, so that it broadcasts against `values`."""
    return jnp.expand_dims(array, range(array.ndim, values.ndim))


def split_rows(rows: ArrayLike, chunk_size: int, group_size: int = 1) -> Array:
    """Reshape `rows` into a multiple of `group_size` chunks.

    The padding repeats the last row, so it is a valid input for every primitive.
    """
    rows = jnp.asarray(rows)
    padding = [(0, -len(rows) % (chunk_size * group_size))] + [(0, 0)] * (rows.ndim - 1)
    padded = jnp.pad(rows, padding, mode="edge")
    return padded.reshape(len(padded) // chunk_size, chunk_size, *rows.shape[1:])
