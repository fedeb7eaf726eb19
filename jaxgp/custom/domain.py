"""The domain of users' `Problem` classes: building searches, and interpreting their results."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from jaxgp.api.cells import build_cell
from jaxgp.api.searches import run_search
from jaxgp.base.errors import require
from jaxgp.core.domain import Domain, StoredSettings
from jaxgp.core.method import Method
from jaxgp.core.problem import Problem, Task
from jaxgp.core.settings import Settings, import_references
from jaxgp.core.space import Space
from jaxgp.custom.settings import (
    RESERVED_NAMES,
    apply_space_settings,
    construct_problem,
    list_init_fields,
    list_space_settings,
)
from jaxgp.engine.cell import Cell
from jaxgp.methods import registry
from jaxgp.methods.cgp.tree_problems import create_tree_cgp
from jaxgp.report.document import Block, Picture
from jaxgp.report.summaries import compute_medians
from jaxgp.storage.result import CellResult, Result

type ProblemSource = Problem | type[Problem] | str

_CROSSOVER_GP = registry.TOURNAMENT_GP.with_defaults(crossover="own")
METHODS: registry.MethodRegistry = {
    "gp": _CROSSOVER_GP.with_defaults(mutation="own", mutation_rate=0.2),
    "rgat": registry.RANDOM_SEARCH,
    "hill-climb": registry.HILL_CLIMBING,
    "cgp": registry.TREE_CGP,
}
# The maximum node count of a tree that is drawn in a report.
_MAX_DRAWN_NODES = 150


# The keywords are listed, because a TypedDict would reject the fields of the user's problem.
@overload
def evolve(
    problem: ProblemSource,
    method: str | None = None,
    *,
    seed: int = 0,
    runs: int | None = None,
    budget: int | None = None,
    case_budget: int | None = None,
    fitness: Callable | str | None = None,
    measures: Any = None,
    label: Any = None,
    population: int | None = None,
    generations: int | None = None,
    selection: str | Callable | None = None,
    tournament_size: int | None = None,
    elites: int | None = None,
    crossover: str | Callable | None = None,
    crossover_rate: float | None = None,
    mutation: str | Callable | None = None,
    mutation_rate: float | None = None,
    parsimony_size: float | None = None,
    down_sample: float | None = None,
    nodes: int | None = None,
    offspring: int | None = None,
    out: Path | str | None = None,
    device: str | None = None,
    batch: int | None = None,
    memory: float | None = None,
    max_time: float | None = None,
    shard: str | None = None,
    history: bool | None = None,
    progress: bool | None = None,
    distributed: bool | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    **fields: Any,
) -> Result: ...
@overload
def evolve(
    problem: ProblemSource, method: Method | type[Method], *, seed: int = 0, **settings: Any
) -> Result: ...
def evolve(problem: Any, method: Any = None, *, seed: int = 0, **settings: Any) -> Result:
    """Search on a problem that you define.

    Args:
        problem: A subclass of `Problem`, an instance of one, or the `module:name` of either.
        method: "gp" (the default), "rgat", "hill-climb" or "cgp"; or a subclass of `Method`, an
            instance of one, or the `module:name` of either.
        seed: The random seed.
        **settings: The fields of the problem, of its space and of the method, and the options that
            every search has, such as `runs`, `budget` and `out`. None selects the default.

    Returns:
        The result of one cell.

    Raises:
        InputError: If the problem is malformed, or a setting is unknown, invalid, ambiguous or has
            no effect.
        Stopped: If `max_time` or a signal ends the search early.
    """
    problem = _import_problem(problem)
    if isinstance(problem, type):
        explicit_settings = Settings(settings | {"seed": seed or None, "progress": None})
        for name in RESERVED_NAMES.intersection(list_init_fields(problem)):
            _reject_ambiguous_setting(name, explicit_settings, problem, "jaxgp itself")
    return run_search(DOMAIN, problem, method, seed, settings)


@overload
def evolve_cell(
    problem: ProblemSource,
    method: str | None = None,
    *,
    runs: int | None = None,
    budget: int | None = None,
    case_budget: int | None = None,
    fitness: Callable | str | None = None,
    measures: Any = None,
    label: Any = None,
    population: int | None = None,
    generations: int | None = None,
    selection: str | Callable | None = None,
    tournament_size: int | None = None,
    elites: int | None = None,
    crossover: str | Callable | None = None,
    crossover_rate: float | None = None,
    mutation: str | Callable | None = None,
    mutation_rate: float | None = None,
    parsimony_size: float | None = None,
    down_sample: float | None = None,
    nodes: int | None = None,
    offspring: int | None = None,
    **fields: Any,
) -> Cell: ...
@overload
def evolve_cell(problem: ProblemSource, method: Method | type[Method], **settings: Any) -> Cell: ...
def evolve_cell(problem: Any, method: Any = None, **settings: Any) -> Cell:
    """Build the cell that `evolve` would run, for `run_cells`.

    Args:
        problem: As in `evolve`.
        method: As in `evolve`.
        **settings: As in `evolve`, without the execution options such as `out`.

    Returns:
        The cell.

    Raises:
        InputError: If the problem is malformed, or a setting is unknown, invalid, ambiguous or has
            no effect.
    """
    return build_cell(DOMAIN, problem, method, settings)


@dataclass(frozen=True)
class CustomTask:
    """The task that consists of one user-defined problem."""

    problem: Problem

    @property
    def name(self) -> str:
        return type(self.problem).__name__

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.name.encode())

    def problems(self) -> list[Problem]:
        return [self.problem]

    def describe(self) -> dict[str, Any]:
        names = [name for name in list_init_fields(self.problem) if name != "space"]
        return {
            "domain": "own",
            "name": self.name,
            "checksum": self.checksum,
            "settings": {name: getattr(self.problem, name) for name in names},
            "space": self.problem.space,
        }


class CustomDomain(Domain):
    """The domain of user-defined `Problem` subclasses."""

    problem_key = "problem"
    methods = METHODS

    def build_search(self, problem: Any, method: Any, settings: Settings) -> tuple[Task, Method]:
        problem = construct_problem(_import_problem(problem), settings)
        problem = apply_space_settings(problem, settings)
        task: Task = CustomTask(problem)
        if method == "cgp":
            task, instance = create_tree_cgp(task, settings)
        else:
            methods = METHODS | {"gp": _choose_gp_spec(problem.space, settings)}
            instance = registry.construct_method(method, methods, settings)
        if instance is not method:
            for name in list_init_fields(instance):
                if name in list_init_fields(problem):
                    owner = type(problem)
                elif name in list_space_settings(problem):
                    owner = type(problem.space)
                else:
                    continue
                _reject_ambiguous_setting(name, settings, owner, type(instance).__name__)
        return task, instance

    def get_identity(self, problem: StoredSettings) -> Any:
        return problem["name"], problem["settings"]

    def get_caveats(self, first: StoredSettings, second: StoredSettings) -> list[str]:
        is_same_problem = all(first[key] == second[key] for key in ("name", "settings", "space"))
        if is_same_problem and first.get("digest") != second.get("digest"):
            return ["Their problems' code differs, so this may not compare methods alone."]
        return []

    def get_extra_metrics(self, cell: CellResult) -> dict[str, Any]:
        return compute_medians(cell)

    def render_solution(self, cell: CellResult, cell_index: int) -> list[Block]:
        from jaxgp.report.tree_drawing import count_nodes, draw_tree

        text = cell.best["best"]
        is_tree = "language" in cell.settings["problem"]["space"]
        if not is_tree or count_nodes(text) > _MAX_DRAWN_NODES:
            return []
        return [Picture(f"best-{cell_index}", "The program as a tree.", lambda: draw_tree(text))]


DOMAIN = CustomDomain()


def _import_problem(problem: Any) -> Any:
    return import_references({"problem": problem})["problem"]


def _choose_gp_spec(space: Space, settings: Settings) -> registry.MethodSpec:
    """Return the GP `MethodSpec` with default rates for the operators in `space` or `settings`."""
    has_crossover = "crossover" in settings or type(space).crossover is not Space.crossover
    has_mutation = "mutation" in settings or type(space).mutate is not Space.mutate
    if not has_crossover and "crossover_rate" not in settings:
        return METHODS["gp"].with_defaults(crossover_rate=0.0, mutation_rate=1.0)
    return METHODS["gp"] if has_mutation else _CROSSOVER_GP


def _reject_ambiguous_setting(name: str, settings: Settings, owner: type, other: str) -> None:
    require(
        name not in settings,
        f"{name} is a setting of both {owner.__name__} and {other}: rename {owner.__name__}'s",
    )
