"""Distinguishes user code from the code of jaxgp and its dependencies."""

import sys
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from jaxgp.core.method import Method
from jaxgp.core.problem import Problem
from jaxgp.core.serialiser import is_dataclass_instance, list_field_values, serialise_object
from jaxgp.core.space import Space

LIBRARIES = {*sys.stdlib_module_names, "jaxgp", "jax", "jaxlib", "jaxtyping", "numpy", "scipy"}


def get_package_name(value: Any) -> str:
    """Return the top-level package that defines a function, class or module, or else ""."""
    if isinstance(value, FunctionType):
        # A wrapper copies `__module__` from the wrapped function, but not its globals.
        name = value.__globals__.get("__name__")
    else:
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return (name or "").partition(".")[0]


def is_user_code(value: Any) -> bool:
    """Return whether a function, class or module is defined outside `LIBRARIES`."""
    return get_package_name(value) not in LIBRARIES


def has_user_code(*values: Any) -> bool:
    """Return whether any of `values`, or any nested field, is a user's class or function."""
    return bool(find_user_code(*values))


def find_user_code(*values: Any) -> list[Any]:
    """List the user-defined classes and functions in `values` and their fields, in pre-order."""
    user_code: list[Any] = []

    def visit_value(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return value
        if isinstance(value, Problem | Space | Method) or is_dataclass_instance(value):
            if is_user_code(type(value)):
                user_code.append(type(value))
        elif callable(value) and (is_user_code(value) or isinstance(value, partial)):
            user_code.append(value)
        return list_field_values(value) if is_dataclass_instance(value) else None

    serialise_object(values, visit_value)
    return user_code
