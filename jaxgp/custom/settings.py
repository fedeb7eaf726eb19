"""Application of flat settings to a user's problem and its space."""

import inspect
from collections.abc import Collection
from dataclasses import MISSING, field, fields, is_dataclass, make_dataclass, replace
from functools import cache
from typing import Any

from jaxgp.api.cells import CellSettings
from jaxgp.base.errors import InputError, require
from jaxgp.core.problem import Problem
from jaxgp.core.settings import Settings
from jaxgp.core.space import Space
from jaxgp.engine.execution import ExecutionOptions

# Problem and space fields named in `RESERVED_NAMES` are not exposed as settings.
RESERVED_NAMES = {"seed", "method", "problem", "cores", "json", "help"} | {
    field.name for field in (*fields(CellSettings), *fields(ExecutionOptions))
}


def list_init_fields(owner: Any) -> list[str]:
    """Return the constructor field names of `owner`, or an empty list if it is not a dataclass."""
    return [field.name for field in fields(owner) if field.init] if is_dataclass(owner) else []


def construct_problem(problem: Any, settings: Settings) -> Problem:
    """Build a `Problem` from the class or instance `problem`, with field values from `settings`."""
    problem_class = problem if isinstance(problem, type) else type(problem)
    name = problem_class.__name__
    require(
        issubclass(problem_class, Problem),
        "the problem must be a subclass of jaxgp.Problem, an instance of one, or module:name for "
        f"either, not {problem!r:.60}",
    )
    values = _consume_fields(problem, list_init_fields(problem_class), settings)
    if problem is problem_class:
        problem = _instantiate_problem(problem_class, values)
    elif values:
        problem = replace(problem, **values)
    require(
        inspect.getattr_static(problem, "space", None) is not None,
        f"{name} has no space: give it a jaxgp.Space, as a field or a property `space`",
    )
    space = problem.space
    require(not isinstance(space, type), f"{name}.space is a class: call it, to make a space")
    require(
        isinstance(space, Space),
        f"{name}.space must be a jaxgp.Space, such as a jaxgp.trees.PrimitiveSpace, "
        f"not {space!r:.60}",
    )
    for owner in (problem, space):
        _validate_attributes(owner, settings)
    return problem


def list_space_settings(problem: Problem) -> list[str]:
    """Return the settable field names of `problem.space`, excluding derived fields."""
    space: Any = problem.space
    is_derived = isinstance(inspect.getattr_static(problem, "space"), property)
    return [
        field.name
        for field in (fields(space) if is_dataclass(space) else ())
        if field.init
        and field.name not in list_init_fields(problem)
        and not (is_derived and field.default is MISSING)
    ]


def apply_space_settings(problem: Any, settings: Settings) -> Problem:
    """Return `problem` with the settings of its space applied."""
    space = problem.space
    if space_values := _consume_fields(space, list_space_settings(problem), settings):
        space = replace(space, **space_values)
        values = {name: getattr(problem, name) for name in list_init_fields(problem)}
        problem = _add_space_field(problem.__class__)(**values | {"space": space})
    settings.constructed.append(space)
    return problem


def _consume_fields(owner: Any, names: Collection[str], settings: Settings) -> dict[str, Any]:
    """Consume and return the values in `settings` of the fields `names` of `owner`."""
    values = {
        field.name: settings.consume_setting(field.name, None, field.type)
        for field in (fields(owner) if names else ())
        if field.name in names and field.name not in RESERVED_NAMES
    }
    return {name: value for name, value in values.items() if name in settings}


def _instantiate_problem(problem_class: type, values: dict[str, Any]) -> Problem:
    name = problem_class.__name__
    require(
        not inspect.isabstract(problem_class),
        f"{name} has no score: add `def score(self, genome)`, which returns the errors",
    )
    try:
        inspect.signature(problem_class).bind(**values)
    except TypeError as error:
        raise InputError(f"{name}: {error}; give it as a setting, or a default") from error
    return problem_class(**values)


def _validate_attributes(owner: Any, settings: Settings) -> None:
    """Raise `InputError` if `owner` has an attribute or setting that is not a dataclass field."""
    owner_class = type(owner)
    field_names = [field.name for field in fields(owner)] if is_dataclass(owner) else []
    annotations = inspect.get_annotations(owner_class)
    names = [name for name in annotations if name in settings and name not in RESERVED_NAMES]
    names += [name for name in getattr(owner, "__dict__", ()) if not hasattr(owner_class, name)]
    for name in names:
        require(
            name in field_names,
            f"{owner_class.__name__}.{name} is not a dataclass field: decorate the class with "
            "@dataclass(frozen=True), and make each derived value a property",
        )


@cache
def _add_space_field(problem_class: Any) -> type:
    """Return `problem_class` if `space` is a field of it, or else a subclass with that field."""
    if "space" in list_init_fields(problem_class):
        return problem_class
    parameters = getattr(problem_class, "__dataclass_params__", None)
    subclass = make_dataclass(
        problem_class.__name__,
        [("space", Space, field(default=None))],
        bases=(problem_class,),
        frozen=parameters is None or parameters.frozen,
    )
    subclass.__module__ = problem_class.__module__
    return subclass
