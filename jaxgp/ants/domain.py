"""The ant domain: building searches from flat settings, and interpreting their results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from jaxgp.ants.controllers import AntSpace
from jaxgp.ants.keywords import AntCellKeywords, AntKeywords
from jaxgp.ants.machine import MachineSpace, UnbiasedMachineSpace
from jaxgp.ants.notes import format_trail_notes
from jaxgp.ants.page_based import BIASES, PageBasedGP
from jaxgp.ants.problem import AntTask
from jaxgp.ants.settings import build_linear_space, load_trail_with_rules
from jaxgp.ants.splice_climbing import SpliceClimbing
from jaxgp.ants.trail import Rules, Trail
from jaxgp.ants.tree_programs import AdfSpace, AntTreeSpace, ant_language
from jaxgp.ants.world import ACTIONS
from jaxgp.api.cells import build_cell
from jaxgp.api.searches import run_search
from jaxgp.base.errors import require, require_choice
from jaxgp.core.domain import Domain, StoredSettings
from jaxgp.core.method import Method
from jaxgp.core.problem import Task
from jaxgp.core.settings import Settings
from jaxgp.engine.cell import Cell
from jaxgp.methods import registry
from jaxgp.methods.gp.generational import GeneticProgramming
from jaxgp.methods.hill_climbing import HillClimbing
from jaxgp.methods.inactive_settings import find_inactive_gp_settings
from jaxgp.report.document import Block
from jaxgp.report.formatting import format_count
from jaxgp.storage.result import CellResult, Result

type TrailSource = str | Path | Trail | None

_TREE_GP = registry.TOURNAMENT_GP.with_defaults(population=4000)
METHODS: registry.MethodRegistry = {
    "splice-climb": registry.MethodSpec(SpliceClimbing, "hill climbing on state machines."),
    "linear": registry.MethodSpec(PageBasedGP, "Wilson and Heywood's page-based linear GP."),
    "tree": _TREE_GP,
    "tree-adf": replace(_TREE_GP, summary="the same, with an automatically defined function."),
    "rgat": registry.RANDOM_SEARCH,
    "hill-climb": registry.HILL_CLIMBING,
}
TREE_DEFAULTS = {"initialisation": "ramped", "max_size": 2048}
TORUS_POPULATION = 500
# The representation that each built-in method supports, keyed by its `step` function.
_REPRESENTATION_BY_STEP: dict[Any, str] = {
    GeneticProgramming.step: "tree",
    HillClimbing.step: "tree",
    PageBasedGP.step: "linear",
    SpliceClimbing.step: "machine",
}
_PRIOR_NOTE = (
    "State machines, which splice-climb searches, step onto food ahead by design, unless with "
    "--no-prior. Tree and linear ants, like the published ones, have to learn that."
)


@overload
def ant(
    trail: TrailSource = None,
    method: str | None = None,
    *,
    seed: int = 0,
    **settings: Unpack[AntKeywords],
) -> Result: ...
@overload
def ant(
    trail: TrailSource, method: Method | type[Method], *, seed: int = 0, **settings: Any
) -> Result: ...
@overload
def ant(*, method: Method | type[Method], seed: int = 0, **settings: Any) -> Result: ...
def ant(trail: Any = None, method: Any = None, *, seed: int = 0, **settings: Any) -> Result:
    """Search for an ant that eats all the food on a trail.

    Args:
        trail: A trail's name, a file or a `Trail`. None selects the default trail.
        method: "splice-climb" (the default), "linear", "tree", "tree-adf", "rgat" or "hill-climb";
            or a subclass of `Method`, an instance of one, or the `module:name` of either.
        seed: The random seed.
        **settings: The options of `jaxgp ant --help`, and the fields of a `Method` subclass. None
            selects the default.

    Returns:
        The result of one cell.

    Raises:
        InputError: If the trail is invalid, or a setting is unknown, invalid or has no effect.
        Stopped: If `max_time` or a signal ends the search early.
    """
    return run_search(DOMAIN, trail, method, seed, settings)


@overload
def ant_cell(
    trail: TrailSource = None, method: str | None = None, **settings: Unpack[AntCellKeywords]
) -> Cell: ...
@overload
def ant_cell(trail: TrailSource, method: Method | type[Method], **settings: Any) -> Cell: ...
@overload
def ant_cell(*, method: Method | type[Method], **settings: Any) -> Cell: ...
def ant_cell(trail: Any = None, method: Any = None, **settings: Any) -> Cell:
    """Build the cell that `ant` would run, for `run_cells`.

    Args:
        trail: As in `ant`.
        method: As in `ant`.
        **settings: As in `ant`, without the execution options such as `out`.

    Returns:
        The cell.

    Raises:
        InputError: If the trail is invalid, or a setting is unknown, invalid or has no effect.
    """
    return build_cell(DOMAIN, trail, method, settings)


class AntDomain(Domain):
    """The domain of ant programs that are scored by the pellets that they eat on a trail."""

    problem_key = "trail"
    methods = METHODS
    work = "ant steps"
    hidden_keys = ("grid",)

    def build_search(self, problem: Any, method: Any, settings: Settings) -> tuple[Task, Method]:
        trail = load_trail_with_rules(problem, settings)
        if method == "splice-climb":
            task = AntTask(trail, _build_machine_space(settings))
            return task, METHODS[method].construct_instance(settings)
        if method == "linear":
            return _build_page_based_search(trail, settings)
        if method in ("tree", "tree-adf") and trail.rules.torus:
            instance = (
                METHODS[method]
                .with_defaults(population=TORUS_POPULATION)
                .construct_instance(settings)
            )
        else:
            instance = registry.construct_method(method, METHODS, settings)
        representation = "tree"
        if method == "rgat" or not isinstance(method, str):
            representation = settings.consume_setting("representation", representation)
        require_choice("representation", representation, ("tree", "linear", "machine"))
        _validate_representation(instance, representation)
        space: AntSpace
        if representation == "tree":
            space = _build_tree_space(trail, settings, has_adf=method == "tree-adf")
        elif representation == "linear":
            space = build_linear_space(settings)
        else:
            space = _build_machine_space(settings)
        return AntTask(trail, space), instance

    def find_inactive_settings(
        self, method_name: str, method: StoredSettings, space: StoredSettings, budget: int
    ) -> dict[str, str]:
        if method_name in ("tree", "tree-adf"):
            return find_inactive_gp_settings(method, budget)
        if method_name == "linear":
            return _find_inactive_linear_settings(method, space, budget)
        return {}

    def get_identity(self, problem: StoredSettings) -> Any:
        return problem.get("checksum"), problem.get("rules")

    def get_unit(self, cell: StoredSettings) -> str:
        return "whole ants"

    def derive_columns(
        self, problem: StoredSettings, counts: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        return {} if "fitness" in problem else {"food": problem["food"] - counts["errors"]}

    def is_complete_text(self, problem: StoredSettings, text: str, size: int) -> bool:
        return text.endswith(")") or text in ACTIONS or len(text) == 4 * size - 1

    def get_notes(self, cells: Sequence[CellResult]) -> list[str]:
        problems = [cell.settings["problem"] for cell in cells]
        notes = format_trail_notes(
            (problem["name"], Rules(**problem["rules"])) for problem in problems
        )
        for problem in problems:
            if "initial_states" in problem["space"] and problem["space"].get("prior", True):
                notes.append(_PRIOR_NOTE)
        return notes

    def describe_score(self, cell: CellResult) -> str | None:
        if "food" not in cell.best:
            return None
        pellets = format_count(cell.settings["problem"]["food"], "pellet")
        return f"eats {cell.best['food']:,} of {pellets}"

    def render_solution(self, cell: CellResult, cell_index: int) -> list[Block]:
        from jaxgp.ants.drawing import build_solution_blocks

        return build_solution_blocks(cell.settings["problem"], cell.best["best"], cell_index)


DOMAIN = AntDomain()


def _build_machine_space(settings: Settings) -> MachineSpace:
    has_prior = settings.consume_setting("prior", True)
    return settings.construct_instance(MachineSpace if has_prior else UnbiasedMachineSpace)


def _build_tree_space(trail: Trail, settings: Settings, has_adf: bool) -> AntSpace:
    # `progn3` is a default function on a torus, but not in Koza's San Mateo function set.
    has_progn3 = settings.consume_setting("progn3", trail.rules.torus, bool)
    space = settings.construct_instance(
        AntTreeSpace, ant_language(has_progn3, has_adf), **TREE_DEFAULTS
    )
    return AdfSpace(space, replace(space, language=ant_language(has_progn3))) if has_adf else space


def _build_page_based_search(trail: Trail, settings: Settings) -> tuple[Task, Method]:
    bias = settings.consume_setting("bias", "none")
    require_choice("bias", bias, BIASES)
    require(
        bias != "none" or "bias_mutation" not in settings,
        "bias_mutation has no effect here: give bias both",
    )
    task = AntTask(trail, build_linear_space(settings), credit=bias != "none")
    return task, METHODS["linear"].with_defaults(bias_mutation=bias == "both").construct_instance(
        settings
    )


def _validate_representation(method: Method, representation: str) -> None:
    """Raise `InputError` if `method` is built in and does not support `representation`."""
    required = _REPRESENTATION_BY_STEP.get(type(method).step, representation)
    remedy = ""
    if isinstance(method, GeneticProgramming):
        if not isinstance(method.crossover, str) and not isinstance(method.mutation, str):
            return
        remedy = "; for others, give it a crossover and any mutation of your own"
    require(
        required == representation,
        f"{type(method).__name__} varies {required} programs, not {representation} ones{remedy}",
    )


def _find_inactive_linear_settings(
    method: StoredSettings, space: StoredSettings, budget: int
) -> dict[str, str]:
    reasons = {}
    if budget != method["population"] + 2 * method["tournaments"]:
        reasons["tournaments"] = "the budget overrides it; give one of the two"
    if not method["crossover_rate"] or space["page_size"] == 1:
        reasons["patience"] = "it needs crossover, and a page_size above 1"
    if not method["crossover_rate"] and not (method["bias_mutation"] and method["mutation_rate"]):
        reasons["bias"] = "the operators that it biases have a rate of 0"
    return reasons
