"""The simulation loop, for a block of ants in lockstep or for a single ant."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp.ants.controllers import Controller, materialise_if_batched
from jaxgp.ants.world import MOVE, World
from jaxgp.backend.array_ops import call_without_inlining, gather_rows, run_while_loop
from jaxgp.backend.bitset import BitSets
from jaxgp.backend.layouts import is_cpu_layout

_STEPS_PER_TERMINATION_CHECK = 20


class Event(NamedTuple):
    """One step of each ant, as passed to an observer.

    `step` is the number of earlier steps. `pose` is the pose after the step, or 0 off the grid.
    `pellet` is the index of the pellet eaten, or 0.
    """

    step: Array
    is_walking: Array
    action: Array
    pose: Array
    program_counter: Array
    pellet: Array


class _AntState(NamedTuple):
    """An ant's state within a part. `entry` is prefetched to avoid dependent table lookups."""

    pose: Array
    steps: Array
    moves: Array
    eaten: BitSets
    entry: Any
    memory: Array


def _is_walking(ant: _AntState) -> Array:
    # AVX2 has only signed integer comparisons.
    return jnp.int32(ant.pose) >= 4


class _Simulator(NamedTuple):
    """The transition function. `start_entry` is each program's initial table entry."""

    world: World
    controller: Controller
    start_entry: Any

    def sense_food(self, ant: _AntState) -> tuple[Array, Array, Array]:
        """Return the pose after a move, the pellet index there, and whether it is uneaten."""
        ahead = materialise_if_batched(
            call_without_inlining(gather_rows, jnp.asarray(self.world.ahead), ant.pose)
        )
        bits = self.world.pellet_bits
        pellet = ahead & ((1 << bits) - 1)
        return (
            ahead >> bits,
            pellet,
            materialise_if_batched(ant.eaten.get_missing_bits(pellet)) != 0,
        )

    def apply_action(
        self, ant: _AntState, ahead: Array, food_ahead: Any
    ) -> tuple[_AntState, Event]:
        """Execute one step, except for the effects of eating."""
        max_moves, max_turns, max_actions = (self.world.rules[k] for k in range(3))
        action, program_counter, memory = self.controller.execute_entry(
            ant.entry, ant.memory, food_ahead
        )
        action = materialise_if_batched(action)
        is_walking = _is_walking(ant)
        turned_pose = ant.pose & ~np.uint32(3) | (ant.pose + 1 + 2 * action) & 3
        pose = jnp.where(action == MOVE, ahead, turned_pose)
        steps = materialise_if_batched(ant.steps + is_walking)
        moves = materialise_if_batched(ant.moves + (action == MOVE))
        at_limit = (moves >= max_moves) | (steps - moves >= max_turns) | (steps >= max_actions)
        entry = jax.tree.map(materialise_if_batched, self.controller.get_entry(program_counter))
        new_state = _AntState(jnp.where(at_limit, 0, pose), steps, moves, ant.eaten, entry, memory)
        no_pellet = jnp.zeros_like(program_counter)
        return new_state, Event(ant.steps, is_walking, action, pose, program_counter, no_pellet)

    def simulate_step(self, ant: _AntState) -> tuple[_AntState, Event]:
        ahead, pellet, food_ahead = self.sense_food(ant)
        entry = jax.tree.map(lambda x: jnp.where(_is_walking(ant), x, 0), ant.entry)
        new_state, event = self.apply_action(ant._replace(entry=entry), ahead, food_ahead)
        is_moving = event.action == MOVE
        restarting = jnp.uint32(self.world.rules[3])
        # If `restarting` is 0, no action equals MOVE + 1, which saves a vector `and`.
        restarts = food_ahead & (event.action == MOVE + 1 - restarting)

        def select_next_entry(first: Array, following: Array) -> Array:
            # OR with an opaque 0 stops LLVM from emitting a slow masked store.
            return jnp.where(restarts, first, following | restarting >> 1)

        new_state = new_state._replace(
            eaten=ant.eaten.add_values(pellet, is_moving),
            entry=jax.tree.map(select_next_entry, self.start_entry, new_state.entry),
        )
        return new_state, event._replace(pellet=jnp.where(is_moving & food_ahead, pellet, 0))

    def advance_until_food(self, ant: _AntState) -> _AntState:
        """Advance a single ant until it senses food or its part ends.

        The CPU predicts that the loop continues, so these steps do not wait for the food sensor.
        """
        return run_while_loop(
            lambda ant: _is_walking(ant) & ~self.sense_food(ant)[2],
            lambda ant: self.apply_action(ant, self.sense_food(ant)[0], np.zeros(1, bool))[0],
            ant,
        )


def simulate_trail(
    world: World,
    controller: Controller,
    observe: Callable[[Any, Event], Any] = lambda log, event: log,
    log: Any = (),
    every_step: bool = False,
) -> tuple[Array, Array, Any]:
    """Simulate a block of ants on every part of a trail.

    Args:
        world: The trail.
        controller: The compiled programs.
        observe: Updates the log with an `Event`. It is called at least for each step that eats.
        log: The initial log of each part.
        every_step: Whether `observe` must be called for every step.

    Returns:
        The bitsets of eaten pellets with shape (parts, words, lanes), each ant's number of steps,
        and the log of each part.
    """
    lanes = len(controller.memory)
    simulator = _Simulator(world, controller, controller.get_entry(jnp.zeros(lanes, jnp.uint32)))
    is_serial = is_cpu_layout() and lanes == 1
    zero = jnp.zeros(lanes, jnp.int32)

    def advance_state(state: tuple[_AntState, Any]) -> tuple[_AntState, Any]:
        ant, log = state
        if is_serial and not every_step:
            ant = simulator.advance_until_food(ant)
        ant, event = simulator.simulate_step(ant)
        return ant, observe(log, event)

    def simulate_part(carry: tuple, start: Any) -> tuple[tuple, tuple]:
        memory, steps = carry
        pose = jnp.where(controller.is_active, start, 0)
        eaten = BitSets.create_zero_sets(world.max_pellets, lanes)
        ant, part_log = run_while_loop(
            lambda state: _is_walking(state[0]),
            advance_state,
            (_AntState(pose, zero, zero, eaten, simulator.start_entry, memory), log),
            1 if is_serial else _STEPS_PER_TERMINATION_CHECK,
        )
        return (ant.memory, steps + ant.steps), (jnp.asarray(ant.eaten.words), part_log)

    (_, steps), (eaten, part_log) = lax.scan(simulate_part, (controller.memory, zero), world.starts)
    return eaten, steps, part_log
