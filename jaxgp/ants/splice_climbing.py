"""A (1+1) hill climber for state-machine ants that replaces contiguous ranges of states."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax.numpy as jnp

from jaxgp import rng
from jaxgp.ants.machine import NEXT_STATE, MachineSpace
from jaxgp.ants.world import ACTIONS
from jaxgp.base.errors import require_range
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core.genomes import Genome
from jaxgp.core.method import Method, first_population
from jaxgp.core.problem import Problem
from jaxgp.core.score import Count
from jaxgp.core.settings import setting
from jaxgp.core.tally import MAX_BUDGET, Tally

MAX_REMOVED_STATES, MAX_INSERTED_STATES = 6, 12
# The number of random initial machines evaluated for an `UnbiasedMachineSpace`.
UNBIASED_INITIAL_SAMPLES = 64


@serialised_names("genome", "errors", stalled_steps="stale")
class SpliceClimbingState(NamedTuple):
    """The current parent and its error.

    `stalled_steps` counts the offspring since the last improvement. A negative value is minus the
    number of random initial machines still to be drawn.
    """

    genome: Genome
    errors: Count
    stalled_steps: Count


@dataclass(frozen=True)
class SpliceClimbing(Method):
    """Hill climbing by one or two splices, and one new transition with probability `rewire_rate`.

    The offspring replaces the parent unless it eats less, or eats the same with more states. After
    `patience` offspring without an improvement, the search restarts from a random machine.
    """

    patience: int = setting(
        500, "Number of offspring without an improvement before a restart.", traced=True
    )
    rewire_rate: float = setting(
        0.0625, "Probability of also redrawing one transition of an offspring.", metavar="P"
    )

    def __post_init__(self) -> None:
        require_range("patience", self.patience, 1, MAX_BUDGET)
        require_range("rewire_rate", self.rewire_rate, 0.0, 1.0)

    @property
    def limit(self) -> int:
        return 100_000

    def init(
        self, problem: Problem, key: rng.Key, tally: Tally
    ) -> tuple[SpliceClimbingState, Tally]:
        genomes = first_population(problem, key, 1)
        scores, tally = tally.evaluate(problem, genomes)
        parent = genomes[0], scores.errors[0]
        return SpliceClimbingState(*parent, jnp.int32(_get_initial_stalled_steps(problem))), tally

    def step(
        self, problem: Problem, key: rng.Key, state: SpliceClimbingState, tally: Tally
    ) -> tuple[SpliceClimbingState, Tally]:
        space = cast(MachineSpace, problem.space)
        first_key, second_key, rewire_key, restart_key = map(rng.Key, *rng.split(key, 4))
        child = _splice_states(space, first_key, state.genome)
        child = jnp.where(rng.chance(key, 0.5, 0), _splice_states(space, second_key, child), child)
        child = jnp.where(
            rng.chance(key, self.rewire_rate, 1),
            _redraw_transition(space, rewire_key, child),
            child,
        )
        restart = state.stalled_steps >= self.patience
        is_initialising = state.stalled_steps < 0
        child = jnp.where(restart | is_initialising, space.draw(restart_key), child)

        scores, tally = tally.evaluate(problem, child[None])
        errors = scores.errors[0]
        is_improvement = restart | (errors < state.errors)
        is_accepted = is_improvement | (
            (errors == state.errors) & (space.size(child) <= space.size(state.genome))
        )
        genome = jnp.where(is_accepted, child, state.genome)
        errors = jnp.where(is_accepted, errors, state.errors)
        stalled_steps = jnp.where(is_improvement & ~is_initialising, 0, state.stalled_steps + 1)
        stalled_steps = jnp.where(restart, _get_initial_stalled_steps(problem), stalled_steps)
        return SpliceClimbingState(genome, errors, stalled_steps), tally


def _get_initial_stalled_steps(problem: Problem) -> int:
    return 0 if cast(MachineSpace, problem.space).prior else 1 - UNBIASED_INITIAL_SAMPLES


def _splice_states(space: MachineSpace, key: rng.Key, machine: Genome) -> Genome:
    """Replace a random range of states in `machine` with new states, favouring short ranges."""

    def draw_length(max_length: int, word: int) -> Any:
        return jnp.minimum(
            *(rng.below(key, max_length + 1, space.states + word + k) for k in (0, 1))
        )

    count = space.size(machine)
    indices = jnp.arange(space.states, dtype=jnp.int32)
    start = rng.below(key, count + 1, space.states)
    removed = jnp.minimum(draw_length(MAX_REMOVED_STATES, 1), count - start)
    inserted = draw_length(MAX_INSERTED_STATES, 3)
    old = jnp.take(
        machine, jnp.where(indices < start, indices, indices - inserted + removed), 0, mode="clip"
    )
    is_new = ((indices >= start) & (indices < start + inserted))[:, None, None]
    new = space.draw_states(key, machine[rng.below(key, count, space.states + 5)])
    spliced = space.truncate_states(jnp.where(is_new, new, old), count - removed + inserted)
    return jnp.where(count - removed + inserted > 0, spliced, machine)


def _redraw_transition(space: MachineSpace, key: rng.Key, machine: Genome) -> Genome:
    count = space.size(machine)
    target = jnp.where(rng.chance(key, 0.5, 0), NEXT_STATE, rng.below(key, count, 1))
    transition = jnp.stack([rng.below(key, len(ACTIONS), 2), target]).astype(machine.dtype)
    mask = jnp.arange(2 * space.states).reshape(-1, 2, 1) == rng.below(key, 2 * count, 3)
    return jnp.where(mask, transition, machine)
