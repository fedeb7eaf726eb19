"""Shape and dtype checks of user code, with one-line error messages.

The checks run only within `enable_checks`, so built-in searches never import chex.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgp.base.errors import InputError

_checks_enabled = ContextVar("checking", default=False)


@contextmanager
def enable_checks() -> Iterator[None]:
    """Enable the checks of this module in the current context."""
    token = _checks_enabled.set(True)
    try:
        yield
    finally:
        _checks_enabled.reset(token)


def describe_shapes(tree: Any) -> str:
    """Format the dtypes and shapes in a pytree for an error message."""

    def describe_leaf(x: Any) -> str:
        is_array = isinstance(x, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)
        return f"{x.dtype}{list(x.shape)}" if is_array else type(x).__name__

    return repr(jax.tree.map(describe_leaf, tree)).replace("'", "")


def check_value(value: Any, message: str, assertion: Callable[[Any, Any], object]) -> None:
    """Raise `InputError` if `assertion(chex, value)` fails, with the leaves as JAX arrays."""
    if not _checks_enabled.get():
        return
    import chex

    try:
        assertion(chex, jax.tree.map(jnp.asarray, value))
    except Exception:  # A value that is not an array can raise any exception type.
        raise InputError(f"{message}, not {describe_shapes(value):.200}") from None


def check_array(value: Any, message: str, shape: tuple | None, *types: type) -> None:
    """Check that `value` is one array of `shape` (if given) and of one of the Python `types`."""

    def assert_array(chex: Any, array: Any) -> None:
        chex.assert_shape(array, (...,) if shape is None else shape)
        element_type = {"b": bool, "i": int, "u": int, "f": float, "V": float}.get(array.dtype.kind)
        chex.assert_equal(element_type in types, True)

    check_value(value, message, assert_array)


def check_structure(value: Any, message: str, expected: Any, check_dtypes: bool = True) -> None:
    """Check that `value` has the structure, shapes and optionally dtypes of `expected`."""

    def assert_structure(chex: Any, tree: Any) -> None:
        chex.assert_trees_all_equal_structs(tree, expected)
        chex.assert_trees_all_equal_shapes(tree, expected)
        if check_dtypes:
            chex.assert_trees_all_equal_dtypes(tree, expected)

    check_value(value, f"{message} {describe_shapes(expected)}", assert_structure)
