"""The circuit domain: building searches from flat settings, and interpreting their results."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import islice
from numbers import Integral
from pathlib import Path
from string import digits
from typing import Any, Unpack, overload

from jaxgp.api.cells import build_cell
from jaxgp.api.searches import run_search
from jaxgp.base.errors import InputError, require, require_type
from jaxgp.circuits.cartesian import CartesianTask
from jaxgp.circuits.gates import LANG_GATES, Gate, parse_gates
from jaxgp.circuits.goal_splitting.building import GoalSplitting
from jaxgp.circuits.graph.climbing import DEFAULT_GATES, MAX_CASES, GraphClimbing, PrunedGraphSpace
from jaxgp.circuits.graph.space import GraphSpace, GraphTask
from jaxgp.circuits.keywords import CircuitCellKeywords, CircuitKeywords
from jaxgp.circuits.minimiser.method import create_minimiser
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.problem import CircuitTask
from jaxgp.circuits.scoring import Logic
from jaxgp.circuits.targets import load_target
from jaxgp.circuits.truth_table import TruthTable, count_words
from jaxgp.core.domain import Domain, StoredSettings
from jaxgp.core.method import Method
from jaxgp.core.problem import Task
from jaxgp.core.settings import Settings
from jaxgp.core.space import OUTPUT_SEPARATOR
from jaxgp.engine.cell import Cell
from jaxgp.methods import registry
from jaxgp.report.document import Block
from jaxgp.report.formatting import format_names
from jaxgp.storage.result import CellResult, Result
from jaxgp.trees.space import TreeSpace

type TargetSource = int | str | Path | TruthTable

METHODS: registry.MethodRegistry = {
    "goal-split": registry.MethodSpec(
        GoalSplitting, "constructs a circuit directly from the table's rows."
    ),
    "graph-climb": registry.MethodSpec(
        GraphClimbing, "hill climbing on one graph, guided only by its incorrect rows."
    ),
    "rgat": registry.RANDOM_SEARCH,
    "gp": registry.GP,
    "hill-climb": registry.HILL_CLIMBING,
    "cgp": registry.CGP,
}
# By default, the signal values of a run take at most 128 MiB.
DEFAULT_VALUE_WORDS = 1 << 25
# A random truth table needs about one gate per _BITS_PER_GATE output bits.
_BITS_PER_GATE = 4
_MAX_DEFAULT_GATES = 16_384
_OUT_OF_GATES_ADVICE = (
    "raise max_gates, and the budget with it: a larger budget alone only starts over"
)
_MAX_HISTORIES_READ = 100


@overload
def circuit(
    target: TargetSource,
    method: str | None = None,
    *,
    seed: int = 0,
    **settings: Unpack[CircuitKeywords],
) -> Result: ...
@overload
def circuit(
    target: TargetSource, method: Method | type[Method], *, seed: int = 0, **settings: Any
) -> Result: ...
def circuit(target: Any, method: Any = None, *, seed: int = 0, **settings: Any) -> Result:
    """Search for a circuit that computes a truth table.

    Args:
        target: A rule number, a name such as "even-parity-5", a file or a `TruthTable`.
        method: "goal-split" (the default), "graph-climb", "rgat", "gp", "hill-climb" or "cgp"; or
            a subclass of `Method`, an instance of one, or the `module:name` of either.
        seed: The random seed.
        **settings: The options of `jaxgp circuit --help`, and the fields of a `Method` subclass.
            None selects the default.

    Returns:
        The result of one cell.

    Raises:
        InputError: If the target is invalid, or a setting is unknown, invalid or has no effect.
        Stopped: If `max_time` or a signal ends the search early.
    """
    return run_search(DOMAIN, target, method, seed, settings)


@overload
def circuit_cell(
    target: TargetSource, method: str | None = None, **settings: Unpack[CircuitCellKeywords]
) -> Cell: ...
@overload
def circuit_cell(target: TargetSource, method: Method | type[Method], **settings: Any) -> Cell: ...
def circuit_cell(target: Any, method: Any = None, **settings: Any) -> Cell:
    """Build the cell that `circuit` would run, for `run_cells`.

    Args:
        target: As in `circuit`.
        method: As in `circuit`.
        **settings: As in `circuit`, without the execution options such as `out`.

    Returns:
        The cell.

    Raises:
        InputError: If the target is invalid, or a setting is unknown, invalid or has no effect.
    """
    return build_cell(DOMAIN, target, method, settings)


class CircuitDomain(Domain):
    """Boolean circuits for truth tables."""

    problem_key = "target"
    methods = METHODS
    work = "nodes evaluated"
    path_settings = ("start",)
    effort_settings = ("minimise_steps", "minimise_for")

    def build_search(self, problem: Any, method: Any, settings: Settings) -> tuple[Task, Method]:
        table, logic = load_table_and_logic(problem, settings)
        if method == "goal-split":
            return _build_goal_splitting(table, logic, settings)
        if method == "graph-climb":
            return _build_graph_climbing(table, logic, settings)
        if method == "cgp":
            return _build_cgp_search(table, logic, settings)
        instance = registry.construct_method(method, METHODS, settings)
        if instance.all_outputs:
            return _build_graph_task(table, logic, settings, GraphSpace.max_gates), instance
        return CircuitTask(
            table, logic, settings.construct_instance(TreeSpace, logic.language)
        ), instance

    def get_unit(self, cell: StoredSettings) -> str:
        return "signal comparisons" if _is_goal_split(cell) else "whole circuits"

    def get_unit_note(self, cell: StoredSettings) -> str:
        if not _is_goal_split(cell):
            return ""
        return (
            "A candidate of goal-split is one comparison of a signal with a goal. Other methods "
            "and published efforts count whole circuits, so its figures cannot be set against "
            "theirs."
        )

    def count_outputs(self, problem: StoredSettings) -> int:
        return len(problem["output_names"])

    def is_complete_text(self, problem: StoredSettings, text: str, size: int) -> bool:
        return len(self.parse_best(text)) == self.count_outputs(problem) and text.endswith(
            (")", *digits)
        )

    def parse_best(self, text: str) -> list[str]:
        return text.split(OUTPUT_SEPARATOR)

    def get_notes(self, cells: Sequence[CellResult]) -> list[str]:
        notes = []
        if labels := [cell.label for cell in cells if _has_reached_gate_limit(cell)]:
            notes.append(
                f"{format_names(labels, 'cell')} ran out of gates; {_OUT_OF_GATES_ADVICE}."
            )
        for cell in cells:
            method = cell.settings["method"]
            if method.get("minimise_for") and cell.summary["solved"]:
                notes.append(
                    f"{cell.label}: --minimise-steps {method['minimise_steps']} --runs "
                    f"{cell.settings['runs']} in place of --minimise-for repeats this result on "
                    "any machine."
                )
        return notes

    def get_caveats(self, first: StoredSettings, second: StoredSettings) -> list[str]:
        first_gates, second_gates = first["gate_set"], second["gate_set"]
        if set(first_gates.split(",")) == set(second_gates.split(",")):
            return []
        return [
            f"Their gate sets differ ({first_gates} against {second_gates}), so this does not "
            "compare methods alone."
        ]

    def format_listing(self, cell: CellResult) -> list[str]:
        problem = cell.settings["problem"]
        names, texts = problem["output_names"], cell.best["best"]
        if "max_depth" not in problem["space"]:
            return ["\n".join(get_best_netlist(cell).listing(names))]
        if len(texts) == 1:
            return texts
        return [f"{name} = {text}" for name, text in zip(names, texts, strict=False)]

    def render_solution(self, cell: CellResult, cell_index: int) -> list[Block]:
        from jaxgp.circuits.drawing import build_solution_blocks

        problem = cell.settings["problem"]
        return build_solution_blocks(get_best_netlist(cell), problem, cell.best["best"], cell_index)


DOMAIN = CircuitDomain()


def _take_names_setting(settings: Settings, setting_name: str, default: Any = None) -> Any:
    """Consume a setting that is a string, or a collection of strings or gates."""
    value = settings.consume_setting(setting_name, default)
    if value is not None:
        is_collection = isinstance(value, Collection) and not isinstance(value, str | dict)
        for item in value if is_collection else [value]:
            require_type(setting_name, item, str | Gate, "names")
    return value


def take_gate_set(settings: Settings) -> tuple[Gate, ...]:
    """Consume and parse the setting `gate_set`, which defaults to Lang's gates."""
    return parse_gates(_take_names_setting(settings, "gate_set", LANG_GATES))


def load_table_and_logic(target: Any, settings: Settings) -> tuple[TruthTable, Logic]:
    """Load `target`, consuming the settings `inputs`, `outputs` and `gate_set`."""
    require_type("target", target, Integral | str | Path | TruthTable, "a rule, a name or a file")
    if (inputs := settings.consume_setting("inputs")) is not None:
        require_type("inputs", inputs, Integral, "an integer")
    table = load_target(target, inputs, _take_names_setting(settings, "outputs"))
    return table, Logic(table.inputs, take_gate_set(settings))


def _build_graph_task(
    table: TruthTable,
    logic: Logic,
    settings: Settings,
    default_gates: int,
    space_class: type[GraphSpace] = GraphSpace,
) -> GraphTask:
    max_gates = min(default_gates, DEFAULT_VALUE_WORDS // count_words(table.inputs))
    space = settings.construct_instance(space_class, logic, table.outputs, max_gates=max_gates)
    return GraphTask(table, logic, space)


def _reject_fitness(settings: Settings, reason: str) -> None:
    require(
        settings.consume_setting("fitness") is None,
        f"{reason} and cannot use a fitness function; choose a method such as hill-climb or gp",
    )


def _build_goal_splitting(
    table: TruthTable, logic: Logic, settings: Settings
) -> tuple[GraphTask, Method]:
    _reject_fitness(settings, "goal-split works from the table's rows")
    estimated_gates = table.outputs * table.rows // _BITS_PER_GATE
    default_gates = min(max(GraphSpace.max_gates, estimated_gates), _MAX_DEFAULT_GATES)
    task = _build_graph_task(table, logic, settings, default_gates)
    minimiser_settings = [
        name for name in ("start", "minimise_steps", "minimise_for") if name in settings
    ]
    if settings.consume_setting("minimise", bool(minimiser_settings)):
        return create_minimiser(task, settings)
    if minimiser_settings:
        raise InputError(f"{minimiser_settings[0]} needs minimise")
    return task, METHODS["goal-split"].construct_instance(settings)


def _build_graph_climbing(
    table: TruthTable, logic: Logic, settings: Settings
) -> tuple[GraphTask, Method]:
    _reject_fitness(settings, "graph-climb weighs errors by output and row")
    case_count = table.outputs * table.rows
    require(
        case_count <= MAX_CASES,
        f"{table.name} has {case_count:,} rows over all its outputs, but graph-climb weighs at "
        f"most {MAX_CASES:,}; --outputs picks some",
    )
    task = _build_graph_task(table, logic, settings, DEFAULT_GATES, PrunedGraphSpace)
    return task, METHODS["graph-climb"].construct_instance(settings)


def _build_cgp_search(table: TruthTable, logic: Logic, settings: Settings) -> tuple[Task, Method]:
    require(
        not settings.consume_setting("minimise", False),
        "minimise shrinks only the circuits of goal-split, and cgp stops at its first solution; "
        "leave out one of the two",
    )
    method = METHODS["cgp"].construct_instance(settings)
    return CartesianTask.from_table(table, logic, method.nodes), method


def get_best_netlist(cell: CellResult) -> Netlist:
    """Return the best run's circuit, without dead or duplicate gates."""
    problem = cell.settings["problem"]
    require(problem["domain"] == "circuits", "only a circuit search has a netlist")
    input_count = len(problem["input_names"])
    return _parse_netlist(tuple(cell.best["best"]), problem["gate_set"], input_count)


# The report, the terminal and an export all need the netlist, which may have thousands of gates.
@lru_cache(maxsize=1)
def _parse_netlist(texts: tuple[str, ...], gate_set: str, input_count: int) -> Netlist:
    return Netlist.from_texts(texts, parse_gates(gate_set), input_count)


def _is_goal_split(cell: StoredSettings) -> bool:
    return cell["method"]["name"] == "goal-split"


def get_unsolved_advice(cell: CellResult) -> str:
    """Return a message that names the settings to change if no run of `cell` is solved."""
    if _has_reached_gate_limit(cell):
        max_gates = cell.settings["problem"]["space"]["max_gates"]
        return f"the search ran out of gates at {max_gates:,}; {_OUT_OF_GATES_ADVICE}"
    return "raise the budget or the runs"


def _has_reached_gate_limit(cell: CellResult) -> bool:
    if not _is_goal_split(cell.settings) or cell.summary["solved"]:
        return False
    # A history entry before `budget` means that an attempt ended by reaching `max_gates`.
    histories = islice(cell.histories(), _MAX_HISTORIES_READ)
    return any(len(history) and history[0, 0] < cell.settings["budget"] for _, history in histories)
