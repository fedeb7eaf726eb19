"""Replays an ant program and returns every step as NumPy arrays."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np

from jaxgp.ants import scoring
from jaxgp.ants.catalogue import GENERATED_TORUS_NAME, is_available, load_trail
from jaxgp.ants.controllers import AntSpace
from jaxgp.ants.linear import TEMPERAMENTS, LinearSpace
from jaxgp.ants.problem import compute_trail_checksum
from jaxgp.ants.programs import read_program
from jaxgp.ants.published_trails import SOURCES
from jaxgp.ants.settings import build_linear_space, load_trail_with_rules
from jaxgp.ants.trail import HEADINGS, SAN_MATEO_RULES, SANTA_FE_RULES, Rules, Trail
from jaxgp.ants.world import compute_max_steps, make_world
from jaxgp.api.results import load_result, select_cell_indices
from jaxgp.base.errors import InputError, require, require_range
from jaxgp.core.domain import StoredSettings
from jaxgp.core.settings import Settings, reject_inactive_settings
from jaxgp.io.text_file import read_text
from jaxgp.report.summaries import get_best_program_sort_key
from jaxgp.storage.result import Result

MAX_PROGRAM_BYTES = 1 << 20


@dataclass(frozen=True)
class PartWalk:
    """The steps of an ant on one part of a trail.

    Attributes:
        poses: (row, column, heading) at the start and after each step, except a step off the grid.
            A heading is an index into `HEADINGS`.
        actions: The action of each step.
        ate: Whether each step ate a pellet.
        actors: For a linear program, the instruction that performed each step.
    """

    poses: np.ndarray
    actions: np.ndarray
    ate: np.ndarray
    actors: np.ndarray


@dataclass(frozen=True)
class Replay:
    """The steps of an ant on a trail.

    Attributes:
        trail: The trail, with the rules that were applied.
        listing: The program, formatted for display.
        parts: The steps on each part.
        cell: The index of the cell, if the program came from stored results.
        run: The index of the run, if the program came from stored results.
    """

    trail: Trail
    listing: list[str]
    parts: list[PartWalk]
    cell: int | None = None
    run: int | None = None

    @property
    def food(self) -> list[int]:
        """The number of pellets eaten on each part."""
        return [int(part.ate.sum()) for part in self.parts]

    @property
    def last_pellet(self) -> list[int | None]:
        """For each part, the 1-based index of the last action that ate, or None if none did."""
        return [int(np.flatnonzero(x.ate)[-1]) + 1 if x.ate.any() else None for x in self.parts]


def replay_genomes(trail: Trail, space: AntSpace, genomes: np.ndarray) -> list[Replay]:
    """Replay each of `genomes`, which are stacked along the first axis, on `trail`."""
    world = make_world(trail)
    steps = compute_max_steps(trail)
    traces = jax.device_get(scoring.trace_steps(world, space, genomes, steps))
    first_squares = np.cumsum([1] + [part.size for part in trail.parts])

    def extract_part_walk(ant_index: int, part_index: int) -> PartWalk:
        part = trail.parts[part_index]
        is_step = traces.is_walking[ant_index, part_index] != 0
        trace: Any = scoring.Trace(*(column[ant_index, part_index, is_step] for column in traces))
        squares, headings = np.divmod(trace.pose[trace.pose >= 4], 4)
        poses = np.column_stack(
            [*np.divmod(squares - first_squares[part_index], part.shape[1]), headings]
        )
        start = [*trail.rules.get_start(part), HEADINGS.index(trail.rules.heading)]
        return PartWalk(
            np.vstack([start, poses]), trace.action, trace.pellet != 0, trace.program_counter - 1
        )

    return [
        Replay(
            trail,
            space.listing(genome),
            [extract_part_walk(ant_index, k) for k in range(len(trail.parts))],
        )
        for ant_index, genome in enumerate(genomes)
    ]


ProgramSource = str | Path | Result


@overload
def replay(program: ProgramSource, trail: list | tuple, **settings: Any) -> list[Replay]: ...
@overload
def replay(
    program: ProgramSource, trail: str | Path | Trail | None = None, **settings: Any
) -> Replay: ...
def replay(program: ProgramSource, trail: Any = None, **settings: Any) -> Replay | list[Replay]:
    """Simulate an ant program and record every step.

    Args:
        program: The program's text, a file that contains it, or a results directory or `Result`.
            Results default to their best program, and also supply the trail, its rules, and a
            linear program's `temperament` and `registers`.
        trail: A trail name, file or `Trail`, or a list of them.
        **settings: `cell` and `run` select a program from results. `temperament` and `registers`
            apply to a linear program. Other settings override the trail's `Rules`.

    Returns:
        One `Replay`, or a list of them if `trail` is a list.

    Raises:
        InputError: If the program, a trail or a setting is invalid.
    """
    is_list = isinstance(trail, list | tuple)
    require(not is_list or trail, "trail is an empty list")
    selection = {name: settings.pop(name, None) for name in ("cell", "run")}
    settings = {name: value for name, value in settings.items() if value is not None}
    problem = None
    name = "the program"
    if isinstance(program, Result) or os.path.isdir(program):
        problem, text, selection = _select_stored_program(load_result(program), **selection)
    else:
        reject_inactive_settings(
            {k: "it is for a results directory" for k, x in selection.items() if x is not None}
        )
        text = str(program)
        if isinstance(program, Path) or os.path.isfile(program):
            text, name = read_text(Path(program), MAX_PROGRAM_BYTES), str(program)

    linear_settings = {k: settings.pop(k) for k in ("temperament", "registers") if k in settings}
    stored_space = problem["space"] if problem else {}
    stored_settings = {
        "temperament": TEMPERAMENTS[stored_space.get("hyper", 0)],
        "registers": stored_space.get("registers"),
    }
    linear = build_linear_space(Settings(stored_settings | linear_settings), uses_pages=False)
    trails = [_resolve_trail(problem, x, settings) for x in (trail if is_list else [trail])]
    try:
        space, genome = read_program(text, linear.registers, linear.hyper)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if not isinstance(space, LinearSpace):
        reject_inactive_settings(dict.fromkeys(linear_settings, "it is for linear programs"))
    replays = [replace(replay_genomes(x, space, genome[None])[0], **selection) for x in trails]
    return replays if is_list else replays[0]


def _select_stored_program(
    result: Result, cell: Any, run: Any
) -> tuple[StoredSettings, str, dict[str, Any]]:
    """Return the problem, text and indices for `cell` and `run`; the default is the best run."""
    cells = result.cells
    selected = select_cell_indices([x.label for x in cells], cell)
    ant_cells = [k for k in selected if cells[k].settings["problem"].get("domain") == "ants"]
    require(ant_cells, f"{cells[selected[0]].label} is not a search for ants")
    require(
        run is None or len(ant_cells) == 1,
        f"{len(ant_cells)} cells have a run {run}: give a cell too",
    )
    cell_index = min(ant_cells, key=lambda k: get_best_program_sort_key(cells[k]))
    selected_cell = cells[cell_index]
    record = selected_cell.best
    if run is not None:
        require_range("run", run, 0, selected_cell.settings["runs"] - 1)
        require(run in selected_cell.column("run"), f"run {run} is in another shard")
        record = next(selected_cell.iter_runs(run, run + 1))
    selection = {"cell": cell_index, "run": record["run"]}
    return selected_cell.settings["problem"], record["best"], selection


def _resolve_trail(problem: StoredSettings | None, trail: Any, rules: dict[str, Any]) -> Trail:
    """Load `trail` with the stored rules of `problem`, overridden by `rules`."""
    if problem and trail in (None, problem["name"]):
        trail = load_stored_trail(problem)
    elif problem:
        rules = _get_inherited_rules(problem, trail) | rules
    settings = Settings(rules)
    trail = load_trail_with_rules(trail, settings)
    settings.reject_unused("replay")
    return trail


def _get_inherited_rules(problem: StoredSettings, trail: Any) -> dict[str, Any]:
    """Return all stored rules if `trail` is a file, and otherwise only the non-default ones."""
    name = problem["name"]
    stored = vars(Rules(**problem["rules"]))
    if not (isinstance(trail, str | Path) and os.path.isfile(os.path.expanduser(trail))):
        built_in_rules = SANTA_FE_RULES if GENERATED_TORUS_NAME.fullmatch(name) else SAN_MATEO_RULES
        defaults = vars(SOURCES[name].rules if name in SOURCES else built_in_rules)
        stored = {rule: x for rule, x in stored.items() if x != defaults[rule]}
    # An override of 0 removes a limit.
    return {rule: x or 0 if rule.startswith("max_") else x for rule, x in stored.items()}


def load_stored_trail(problem: StoredSettings) -> Trail:
    """Load the trail of a stored problem from its grid, or by name if it is published."""
    if problem["grid"] is None:
        name = problem["name"]
        require(
            name in SOURCES and is_available(name),
            f"the published trail {name} is not on this computer; `jaxgp trails download` gets it",
        )
        parts = load_trail(name).parts
    else:
        grids = (part.split() for part in problem["grid"].split("\n\n"))
        parts = tuple(np.array([list(row) for row in rows]) == "#" for rows in grids)
    trail = Trail(problem["name"], parts, Rules(**problem["rules"]))
    require(
        compute_trail_checksum(make_world(trail)) == problem["checksum"],
        f"the trail {trail.name} here differs from the one that the experiment ran on",
    )
    return trail
