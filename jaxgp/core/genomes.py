"""Operations on genomes and batches of genomes, which are arbitrary pytrees of arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxgp.backend.layouts import is_thread_layout
from jaxgp.core.validation import check_structure

Genome = Any
_CHUNK_SIZE = 64


def take_genomes(batch: Genome, indices: Any) -> Genome:
    """Index the leading axis of every array in `batch`."""
    return jax.tree.map(lambda x: x[indices], batch)


def stack_genomes(*genomes: Genome) -> Genome:
    """Stack `genomes` along a new leading axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *genomes)


def stack_pair(first: Genome, second: Genome) -> Genome:
    """Stack two genomes. Under `vmap` this copies them once, whereas `jnp.stack` copies twice."""
    if is_thread_layout():
        return stack_genomes(first, second)
    return select_genomes(
        np.array([True, False]), take_genomes(first, None), take_genomes(second, None)
    )


def count_genomes(batch: Genome) -> int:
    """Return the length of the leading axis of `batch`."""
    return len(jax.tree.leaves(batch)[0])


def count_bytes(tree: Any) -> int:
    """Return the total size in bytes of the arrays in a pytree."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def select_genomes(condition: ArrayLike, genome: Genome, other: Genome) -> Genome:
    """Return `genome` where `condition` is true, else `other`. `condition` may have batch axes."""
    condition_ndim = jnp.ndim(condition)

    def select_leaf(x: Any, y: Any) -> Any:
        mask = (
            jnp.expand_dims(condition, range(condition_ndim, jnp.ndim(x)))
            if condition_ndim
            else condition
        )
        return jnp.where(mask, x, y)

    return jax.tree.map(select_leaf, genome, other)


def map_in_chunks(function: Callable[[Genome], Any], batch: Genome) -> Any:
    """Map `function` over `batch` into NumPy arrays. Fixed-size chunks avoid recompilation."""
    count = count_genomes(batch)
    chunks = [
        np.arange(start, start + _CHUNK_SIZE) % count for start in range(0, count, _CHUNK_SIZE)
    ]
    results = [_map_chunk(function, take_genomes(batch, indices)) for indices in chunks]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


@partial(jax.jit, static_argnums=0)
def _map_chunk(function: Callable[[Genome], Any], batch: Genome) -> Any:
    return jax.vmap(function)(batch)


def cast_like_parents(
    parents: Genome, children: Any, operator: str, is_pair: bool = False
) -> Genome:
    """Validate the `children` from `operator`, and cast them to the dtypes of `parents`.

    If `is_pair` is true, `children` may be a sequence of two genomes, which is then stacked.
    """

    def get_shapes(tree: Any) -> Any:
        return jax.tree.structure(tree), [np.shape(x) for x in jax.tree.leaves(tree)]

    is_unstacked = (
        is_pair
        and isinstance(children, tuple | list)
        and get_shapes(children) != get_shapes(parents)
    )
    if is_unstacked and len(children) == 2 and get_shapes(children[0]) == get_shapes(children[1]):
        children = stack_genomes(*children)
    check_structure(
        children, f"the operator {operator} must return genomes like", parents, check_dtypes=False
    )
    return jax.tree.map(lambda x, parent: jnp.asarray(x).astype(parent.dtype), children, parents)


def pack_genomes(batch: Genome) -> list[bytes]:
    """Serialise each genome in `batch` to bytes, without trailing zeros."""
    leaves = [np.ascontiguousarray(x) for x in jax.tree.leaves(batch)]
    byte_arrays = [x.reshape(len(x), -1).view(np.uint8) for x in leaves]
    rows = byte_arrays[0] if len(byte_arrays) == 1 else np.concatenate(byte_arrays, axis=1)
    rows = np.ascontiguousarray(trim_padding(rows))
    return rows.view(f"S{rows.shape[1]}")[:, 0].tolist()


def unpack_genomes(rows: Any, shapes: Genome) -> Genome:
    """Invert `pack_genomes`, given the `shapes` and dtypes of one genome."""
    leaves, structure = jax.tree.flatten(shapes)
    ends = np.cumsum([x.size * x.dtype.itemsize for x in leaves])
    table = np.array(rows, f"S{ends[-1]}").view(np.uint8).reshape(len(rows), -1)
    parts = zip(leaves, np.split(table, ends[:-1], axis=1), strict=True)
    return jax.tree.unflatten(
        structure,
        [
            np.ascontiguousarray(part).view(x.dtype).reshape(len(rows), *x.shape)
            for x, part in parts
        ],
    )


def trim_padding(rows: np.ndarray) -> np.ndarray:
    """Remove the trailing columns of `rows` that contain only zeros."""
    return rows[:, : 1 + np.flatnonzero(rows.max(axis=0)).max(initial=0)]


def format_arrays(genome: Genome) -> str:
    """Format each array of `genome` as a list of numbers, prefixed by its name if it has one."""
    parts = []
    for path, leaf in jax.tree.leaves_with_path(genome):
        values = np.ravel(leaf).astype(np.uint8) if leaf.dtype == bool else np.ravel(leaf)
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        prefix = f"{name}=" if name else ""
        parts.append(f"{prefix}[{' '.join(map(str, values))}]")
    return " ".join(parts)
