"""Distribution of one flat set of settings among the objects that consume them."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from numbers import Integral
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np

from jaxgp.base.errors import InputError, require, require_type
from jaxgp.base.suggestions import format_suggestion

# The user modules that `import_object` has been asked to import.
IMPORTED_MODULES: set[str] = set()
# The settings whose value may be a `module:name` reference.
_CODE_SETTINGS = ("problem", "method", "selection", "crossover", "mutation", "fitness")


def setting(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    metavar: str | None = None,
    traced: bool = False,
) -> Any:
    """Declare a dataclass field that is also a command-line option.

    Args:
        default: The field's default value.
        help: The option's description in `--help`.
        choices: The strings that the option accepts. Empty means any value.
        metavar: The placeholder for the option's value in `--help`.
        traced: Whether the value is run-time data, so that changing it does not recompile.

    Returns:
        A dataclass field.
    """
    metadata: dict[str, Any] = {"help": help, "choices": tuple(choices), "metavar": metavar}
    if traced:
        metadata["traced"] = True
    return field(default=default, metadata=metadata)


class Settings:
    """A flat set of settings that records which of them are consumed. None means not given.

    Attributes:
        known_names: Every name passed to `consume_setting`, whether or not it was given.
        constructed: Every object that has been built from the settings.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {name: value for name, value in values.items() if value is not None}
        self.known_names: list[str] = []
        self.constructed: list[Any] = []

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def consume_setting(self, name: str, default: Any = None, annotation: Any = None) -> Any:
        """Consume and return the setting `name`, checked against `annotation`, or `default`."""
        self.known_names.append(name)
        if name not in self._values:
            return default
        value = self._values[name]
        if annotation in (bool, "bool") or isinstance(default, bool):
            is_boolean = isinstance(value, Integral | np.bool_) and value in (0, 1)
            require(is_boolean, f"{name} must be true or false, not {value!r:.60}")
            return bool(value)
        if annotation in (int, "int", int | None, float, "float"):
            require_type(name, value, SupportsFloat, "a number")
        if annotation == Path | str | None:
            require_type(name, value, os.PathLike | str, "a path")
        return value

    def construct_instance[T](
        self, factory: Callable[..., T], *arguments: Any, **defaults: Any
    ) -> T:
        """Call `factory(*arguments)`, with its other parameters from the settings or `defaults`."""
        parameters = list(inspect.signature(factory).parameters.values())[len(arguments) :]
        for parameter in parameters:
            value = self.consume_setting(parameter.name, annotation=parameter.annotation)
            if value is not None:
                defaults[parameter.name] = value
        instance = factory(*arguments, **defaults)
        self.constructed.append(instance)
        return instance

    def get_unused(self) -> dict[str, Any]:
        """Return the settings that were given and have not been consumed."""
        return {name: value for name, value in self._values.items() if name not in self.known_names}

    def reject_unused(self, subject: str) -> None:
        """Raise `InputError`, which names `subject`, if a setting has not been consumed."""
        if unused := list(self.get_unused()):
            suggestion = format_suggestion(unused[0], self.known_names)
            raise InputError(f"{subject} has no setting {unused[0]!r}; {suggestion}")


def reject_inactive_settings(reasons: Mapping[str, str]) -> None:
    """Raise `InputError` for the first of `reasons`, a map from inactive setting to reason."""
    if reasons:
        name, reason = next(iter(reasons.items()))
        raise InputError(f"{name} has no effect here: {reason}")


def import_object(reference: str, directory: Path) -> Any:
    """Import the object that `module:name` refers to, from `directory` or an installed module."""
    module_name, _, attribute = reference.partition(":")
    require(module_name and attribute, f"{reference}: name your own code as module:name")
    IMPORTED_MODULES.add(module_name)
    sys.path.insert(0, str(directory))
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError, TypeError) as error:
        raise InputError(f"{reference}: cannot import it: {error}") from error
    finally:
        sys.path.remove(str(directory))
    if not hasattr(module, attribute):
        public_names = [name for name in vars(module) if not name.startswith("_")]
        suggestion = format_suggestion(attribute, public_names)
        raise InputError(f"{reference}: {module_name} has no {attribute!r}; {suggestion}")
    return getattr(module, attribute)


def import_references(settings: Mapping[str, Any], directory: Path | None = None) -> dict[str, Any]:
    """Return a copy of `settings` with each `module:name` reference replaced by its object."""
    resolved = dict(settings)
    measures = settings.get("measures")
    if isinstance(measures, str):
        measures = measures.replace(",", " ").split()
    if isinstance(measures, list | tuple):
        resolved["measures"] = [
            import_object(measure, directory or Path.cwd()) if isinstance(measure, str) else measure
            for measure in measures
        ]
    for name, value in settings.items():
        if name in _CODE_SETTINGS and isinstance(value, str) and ":" in value:
            resolved[name] = import_object(value, directory or Path.cwd())
    return resolved
