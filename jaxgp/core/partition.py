"""Splits problems and methods into a static skeleton, which is compiled in, and traced arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgp.core.serialiser import is_dataclass_instance

_NARROW_DTYPES = {"float64": "float32", "int64": "int32"}


@dataclass(frozen=True)
class _ArrayPlaceholder:
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class _DataclassSkeleton:
    dataclass_type: type
    children: tuple[tuple[str, Any], ...]


def split_static(value: Any, data: list[np.ndarray], is_traced: bool = False) -> Any:
    """Return a hashable skeleton of `value`, without its arrays, floats and host-only fields.

    Args:
        value: A dataclass instance, or the value of a field.
        data: The list to which the arrays and floats are appended, narrowed to 32 bits.
        is_traced: Whether to treat `value` as an array even if it is an integer or a tuple.
    """
    if is_dataclass_instance(value):
        return _split_dataclass(value, data)
    if is_traced or isinstance(value, float | np.ndarray | jax.Array):
        array = np.asarray(value)
        data.append(array.astype(_NARROW_DTYPES.get(array.dtype.name, array.dtype)))
        return _ArrayPlaceholder(array.shape, data[-1].dtype.name)
    return tuple(value) if isinstance(value, list) else value


def _split_dataclass(instance: Any, data: list[np.ndarray]) -> Any:
    initial_count = len(data)
    is_static = type(instance).__hash__ is not None
    children: dict[str, Any] = {}
    for field in fields(instance):
        if field.metadata.get("host_only"):
            children[field.name] = None
            is_static = False
        else:
            is_traced = field.metadata.get("traced", field.type is float)
            children[field.name] = split_static(getattr(instance, field.name), data, is_traced)
    if is_static and len(data) == initial_count:
        return instance
    return _DataclassSkeleton(type(instance), tuple(children.items()))


def join_static(skeleton: Any, data: Iterator[Any]) -> Any:
    """Invert `split_static`. `__post_init__` is skipped, because `data` may be traced."""
    return _fill_skeleton(skeleton, lambda _: next(data))


def fill_with_zeros(skeleton: Any) -> Any:
    """Build a value of `skeleton` whose arrays are all zero, for shape inference."""
    return _fill_skeleton(skeleton, lambda array: jnp.zeros(array.shape, array.dtype))


def _fill_skeleton(skeleton: Any, get_array: Callable[[_ArrayPlaceholder], Any]) -> Any:
    if isinstance(skeleton, _ArrayPlaceholder):
        return get_array(skeleton)
    if not isinstance(skeleton, _DataclassSkeleton):
        return skeleton
    instance: Any = object.__new__(skeleton.dataclass_type)
    for name, child in skeleton.children:
        object.__setattr__(instance, name, _fill_skeleton(child, get_array))
    return instance
