"""Dataclass fields that override whether a value is data or a compile-time constant."""

from dataclasses import field
from typing import Any


def traced(default: Any) -> Any:
    """Declare an integer or Boolean dataclass field as data, not a compile-time constant.

    Args:
        default: The default value of the field.

    Returns:
        A dataclass field whose value can change without recompilation.
    """
    return field(default=default, metadata={"traced": True})


def host_only(default: Any = None) -> Any:
    """Declare a dataclass field that is not passed to compiled code, such as held-out rows.

    Args:
        default: The default value of the field.

    Returns:
        A dataclass field that is also excluded from comparisons.
    """
    return field(default=default, compare=False, metadata={"host_only": True})
