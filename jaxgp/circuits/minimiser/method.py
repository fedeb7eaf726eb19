"""Minimisation as a method: goal splitting or a start circuit, then multi-start annealing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxgp import rng
from jaxgp.base.errors import require, require_range
from jaxgp.circuits.goal_splitting.building import GoalSplitting, advance_attempt, record_step
from jaxgp.circuits.graph.space import GraphProblem, GraphTask
from jaxgp.circuits.minimiser import cofactors
from jaxgp.circuits.minimiser.search import INITIAL_EFFORT, INITIAL_TEMPERATURES, MultiStartAnnealer
from jaxgp.circuits.minimiser.start import read_start_circuit
from jaxgp.core import genomes
from jaxgp.core.method import Solution
from jaxgp.core.settings import Settings, setting
from jaxgp.core.tally import MAX_BUDGET, Tally

MAX_CHAINS = 100_000
# The default step count: steps per table bit, the maximum total, and the minimum per chain.
_STEPS_PER_BIT, _MAX_TOTAL_STEPS, _MIN_CHAIN_STEPS = 4_000, 1_000_000, 4_000
# With _LARGE_INPUT_COUNT inputs or more, goal splitting reads at most _MAX_SEARCH_WORDS words.
_LARGE_INPUT_COUNT, _MAX_SEARCH_WORDS = 13, 1 << 32


@dataclass(frozen=True)
class Minimising(GoalSplitting):
    """Goal splitting, followed by annealing of the solutions of all runs of a cell."""

    minimise_steps: int = setting(
        None, "Minimise each solution for this many steps.  [default: scaled to the table's size]"
    )
    minimise_for: float | None = setting(
        None, "Minimise for this many seconds instead of a step count.", metavar="SECONDS"
    )

    def __post_init__(self) -> None:
        require_range("minimise_steps", self.minimise_steps, 1, MAX_BUDGET)
        if self.minimise_for is not None:
            require_range("minimise_for", self.minimise_for, 0.001, 1e9)

    @property
    def default_run_count(self) -> int:
        cores = jax.config.values["jax_num_cpu_devices"] if self.minimise_for else 0
        return max(len(INITIAL_TEMPERATURES), cores)

    def step(
        self, problem: GraphProblem, key: rng.Key, state: Any, tally: Tally
    ) -> tuple[Any, Tally]:
        start, max_evaluations = problem.start, problem.max_search_evaluations
        # In a checkpoint of format 1, a solved run may not be marked as finished.
        tally = tally._replace(finished=tally.finished | tally.solved)
        if start is None or max_evaluations is None:
            return super().step(problem, key, state, tally)
        budget = jnp.minimum(tally.budget, max_evaluations) - tally.evaluations
        result = advance_attempt(problem, key, state, jnp.where(tally.finished, 0, budget))
        tally = record_step(problem, tally, result)
        # The start circuit is known to be correct, and counts as one more evaluation.
        evaluations = tally.evaluations + 1
        solved = tally.update_best(problem, start, jnp.int32(0), evaluations)
        solved = solved._replace(evaluations=evaluations, finished=jnp.bool_(True))
        use_start = ~tally.finished & (evaluations > max_evaluations)
        return result.attempt, genomes.select_genomes(use_start, solved, tally)

    def create_post_optimiser(
        self, task: GraphTask, seed: int, solutions: Mapping[int, Solution], saved: bytes | None
    ) -> MultiStartAnnealer:
        return MultiStartAnnealer(
            task, seed, solutions, saved, int(self.minimise_steps), self.minimise_for
        )


def create_minimiser(task: GraphTask, settings: Settings) -> tuple[GraphTask, Minimising]:
    """Return `task` with its start circuit, if any, and a `Minimising` built from `settings`."""
    run_count = settings.consume_setting("runs", 1, int)
    require_range("the runs to minimise", run_count, 1, MAX_CHAINS)
    total_steps = min(_STEPS_PER_BIT * task.table.outputs * task.table.rows, _MAX_TOTAL_STEPS)
    steps = max(total_steps // max(int(run_count), len(INITIAL_TEMPERATURES)), _MIN_CHAIN_STEPS)
    if "minimise_for" in settings:
        steps = MAX_BUDGET
    method = settings.construct_instance(Minimising, minimise_steps=steps)
    return _attach_start_circuit(task, settings), method


def _attach_start_circuit(task: GraphTask, settings: Settings) -> GraphTask:
    table, logic, space = task.table, task.logic, task.space
    limit = space.max_gates if "max_gates" in settings else space.gate_limit
    start = None
    max_evaluations = 0
    if (path := settings.consume_setting("start", annotation=Path | str | None)) is not None:
        start = read_start_circuit(Path(path), table, logic)
        require(
            start.gate_count <= limit,
            f"{path}: the circuit needs {start.gate_count:,} gates of this gate set, but max_gates "
            f"allows {limit:,}",
        )
    elif table.inputs >= _LARGE_INPUT_COUNT and (
        sets := cofactors.list_expansion_sets(table, logic)
    ):
        start = cofactors.build_initial_circuit(table, logic, sets[0], INITIAL_EFFORT, "", limit)
        max_evaluations = _MAX_SEARCH_WORDS // space.word_count
    if start is None:
        return task
    space = replace(space, max_gates=max(space.max_gates, start.gate_count))
    return replace(task, space=space, start=start, max_search_evaluations=max_evaluations)
