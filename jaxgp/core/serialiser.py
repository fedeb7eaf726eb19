"""Recursive conversion of nested objects to lists, dictionaries and leaves.

The manifest's settings, the digests of user code and the trace cache's keys have different formats,
so each supplies an encoder. An encoder handles one level, like the `default` hook of `json.dumps`.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import jax


def serialise_object(value: Any, encode: Callable[[Any], Any]) -> Any:
    """Convert `value` to nested lists and dictionaries, in depth-first pre-order.

    Args:
        value: Any object that `encode` accepts.
        encode: Converts the outermost level of an object. If it returns a dictionary, a list or a
            tuple, each item of that is converted in turn. Any other result is a leaf.

    Returns:
        A leaf, a list, or a dictionary with string keys.
    """
    encoded = encode(value)
    if isinstance(encoded, dict):
        return {str(key): serialise_object(item, encode) for key, item in encoded.items()}
    if isinstance(encoded, list | tuple):
        return [serialise_object(item, encode) for item in encoded]
    return encoded


def is_dataclass_instance(value: Any) -> bool:
    """Return whether `value` is an instance of a dataclass, and not the class itself."""
    return is_dataclass(type(value))


def list_field_values(instance: Any) -> list[Any]:
    """List the values of a dataclass instance's fields, in declaration order."""
    return [getattr(instance, field.name) for field in fields(instance)]


def unwrap_prng_key(value: Any) -> Any:
    """Return the integer data of a typed JAX key, and any other value unchanged."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(value)
    return value
