"""Exception types, and validators for user input."""

from collections.abc import Collection
from numbers import Integral, Real
from types import UnionType


class InputError(ValueError):
    """An invalid option or file. The one-line message gives the location, cause and remedy."""


class Stopped(Exception):  # noqa: N818 (a documented name)
    """A command stopped before completion. The results completed so far are stored.

    Attributes:
        status: The exit status of the command.
    """

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple:
        return type(self), (str(self), self.status)


def require(condition: object, message: str) -> None:
    """Raise `InputError` with `message` if `condition` is false."""
    if not condition:
        raise InputError(message)


def require_range(name: str, value: object, low: float, high: float) -> None:
    """Reject a `value` outside `[low, high]`. If `low` is an int, `value` must be an integer."""
    expected_type, description = (
        (Integral, "an integer") if isinstance(low, int) else (Real, "a number")
    )
    has_expected_type = isinstance(value, expected_type) and not isinstance(value, bool)
    require(
        has_expected_type and low <= value <= high,  # type: ignore[operator]
        f"{name} must be {description} from {low:,} to {high:,}, not {value!r}",
    )


def require_type(
    name: str, value: object, expected_type: type | UnionType, description: str
) -> None:
    """Reject a `value` that is a Boolean or is not an instance of `expected_type`."""
    require(
        isinstance(value, expected_type) and not isinstance(value, bool),
        f"{name} must be {description}, not {value!r:.60}",
    )


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Reject a `value` that is not one of `choices`."""
    require(
        isinstance(value, str) and value in choices,
        f"{name} must be one of {', '.join(choices)}, not {value!r}",
    )
