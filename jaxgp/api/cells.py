"""Construction of a cell from a problem of any domain, a method and flat settings."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, fields, is_dataclass
from numbers import Real
from typing import Any, NamedTuple

from jaxgp.base.errors import InputError, require, require_range
from jaxgp.base.suggestions import format_suggestion
from jaxgp.core.domain import Domain
from jaxgp.core.method import Method
from jaxgp.core.problem import Task
from jaxgp.core.settings import Settings, import_references, reject_inactive_settings, setting
from jaxgp.core.tally import MAX_BUDGET
from jaxgp.engine.cell import Cell
from jaxgp.engine.generations import Measure
from jaxgp.methods.custom_fitness import RescoredTask
from jaxgp.methods.inactive_settings import find_inactive_settings
from jaxgp.trees.space import TreeSpace
from jaxgp.user_code.detection import has_user_code
from jaxgp.user_code.validation import translate_user_errors


@dataclass(frozen=True)
class CellSettings:
    """The settings of every search, whatever its domain and method."""

    runs: int = setting(100, "Independent runs of the search.")
    budget: int | None = setting(
        None, "The maximum number of programs that a run evaluates.  [default: the method's limit]"
    )
    case_budget: int | None = setting(
        None, "The budget in cases, such as rows or pellets, instead of programs."
    )
    fitness: Callable | None = setting(
        None,
        "Your function that counts a program's errors, instead of the problem's.",
        metavar="MODULE:NAME",
    )
    measures: Any = setting(
        None,
        "Your functions that measure a population, as additional columns of generations.csv.",
        metavar="MODULE:NAME,...",
    )
    label: Any = None


class ResolvedCell(NamedTuple):
    """A cell, and the reason for each setting that was given but has no effect on it."""

    cell: Cell
    inactive_settings: dict[str, str]


def build_cell(
    domain: Domain, problem: Any, method: Any, settings: Mapping[str, Any], resuming: bool = False
) -> Cell:
    """Return the cell of `resolve_cell`, or raise `InputError` if a setting has no effect."""
    cell, inactive_settings = resolve_cell(
        domain, problem, {**settings, "method": method}, resuming
    )
    reject_inactive_settings(inactive_settings)
    return cell


def resolve_cell(
    domain: Domain, problem: Any, values: Mapping[str, Any], resuming: bool = False
) -> ResolvedCell:
    """Build the cell for `problem`, and find the given settings that have no effect on it.

    Args:
        domain: The problem's domain.
        problem: The problem as the user gave it.
        values: The settings, including "method".
        resuming: Whether to skip the checks that a stored experiment may predate.
    """
    values = import_references(values)
    requested_method = values.pop("method", None) or next(iter(domain.methods))
    if isinstance(requested_method, str) and requested_method not in domain.methods:
        suggestion = format_suggestion(requested_method, domain.methods)
        raise InputError(f"no method is named {requested_method!r}; {suggestion}")
    settings = Settings(values)
    task, method = domain.build_search(problem, requested_method, settings)
    name = requested_method if isinstance(requested_method, str) else type(method).__name__
    spaces = [item for item in settings.constructed if item is not method and is_dataclass(item)]
    common = settings.construct_instance(
        CellSettings, runs=method.default_run_count or CellSettings.runs
    )
    if common.fitness is not None:
        message = f"fitness must be a function or module:name, not {common.fitness!r}"
        require(callable(common.fitness), message)
        task = RescoredTask(task, common.fitness)
    settings.reject_unused(f"the method {name}")
    method, budget = _bind_method(method, task, common)
    _validate_counts(method, name, budget)
    label = f"{task.name} {name}" if common.label is None else str(common.label)
    measures = _normalise_measures(common.measures)
    cell = Cell(label, task, method, name, common.runs, budget, measures=measures)
    if resuming:
        return ResolvedCell(cell, {})

    output_budget = cell.split_budget(len(task.problems()))
    require(
        output_budget >= method.generation or not method.samples_cases,
        f"with down_sample, the budget must hold a whole generation: {method.generation:,} "
        f"evaluations, not {output_budget:,}",
    )
    space_fields = {
        field.name: getattr(space, field.name) for space in spaces for field in fields(space)
    }
    inactive = find_inactive_settings(domain, name, vars(method), space_fields, output_budget)
    if "max_depth" in settings and "max_depth" not in inactive and name != "cgp":
        for space in spaces:
            if isinstance(space, TreeSpace):
                _validate_initial_depth(space)
    return ResolvedCell(cell, {key: reason for key, reason in inactive.items() if key in settings})


def _bind_method(method: Method, task: Task, common: CellSettings) -> tuple[Method, int | None]:
    """Return the method bound to the task's problem, and the budget in evaluations."""
    problem = task.problems()[0]
    # A user's problem may be traced here, before it has been validated.
    with translate_user_errors() if has_user_code(problem) else nullcontext():
        method = method.bind_problem(problem)
        if common.case_budget is None:
            return method, common.budget
        case_count = method.count_cases_per_evaluation(problem)
    require(common.budget is None, "give budget or case_budget, not both")
    if not case_count:
        raise InputError("case_budget needs a search that scores cases, such as rows or pellets")
    max_case_budget = int(MAX_BUDGET * case_count)
    require_range("case_budget", common.case_budget, math.ceil(case_count), max_case_budget)
    return method, int(common.case_budget) // case_count


def _normalise_measures(measures: Any) -> tuple[tuple[str, Measure], ...]:
    """Convert a mapping, a sequence or a single function to (name, function) pairs."""
    if not measures:
        return ()
    if isinstance(measures, Mapping):
        pairs = [(str(name), measure) for name, measure in measures.items()]
    else:
        functions = measures if isinstance(measures, list | tuple) else [measures]
        pairs = [(getattr(measure, "__name__", ""), measure) for measure in functions]
    for _, measure in pairs:
        require(callable(measure), f"a measure must be a function, not {measure!r}")
    return tuple(pairs)


def _validate_counts(method: Any, method_name: str, budget: int | None) -> None:
    """Raise `InputError` if a count or traced integer field of `method` is outside its range."""
    attributes = ("batch", "generation", "limit") if budget is None else ("batch", "generation")
    for attribute in attributes:
        count = getattr(method, attribute)
        require(
            isinstance(count, Real) and 1 <= float(count) <= MAX_BUDGET,
            f"{method_name}.{attribute} must be from 1 to {MAX_BUDGET:,}, not {count!r}",
        )
    for field in fields(method) if is_dataclass(method) else ():
        value = getattr(method, field.name)
        if field.metadata.get("traced", field.type is float) and type(value) is int:
            require_range(field.name, value, -(2**31), 2**31 - 1)


def _validate_initial_depth(space: TreeSpace) -> None:
    """Raise `InputError` if the initial trees of `space` could exceed `space.max_depth`."""
    max_depth = space.max_depth
    remedy = f"initial_depth {min(max_depth, TreeSpace.initial_depth)}"
    initial_depth = space.initial_depth
    if space.initialisation == "uniform":
        # The default `max_depth`, from Lang's experiment, applies only to children.
        if (space.gates, max_depth) == (TreeSpace.gates, TreeSpace.max_depth):
            return
        remedy = f"gates {max_depth}, or initialisation ramped with {remedy}"
        initial_depth = space.gates
    require(
        initial_depth <= max_depth,
        f"max_depth is {max_depth}, but random trees are drawn up to depth {initial_depth}: "
        f"give {remedy}",
    )
