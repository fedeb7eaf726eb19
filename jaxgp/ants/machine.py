"""Ants as finite-state machines.

A genome has shape (states, 2, 2). For each state it holds an (action, target) pair for no food
ahead, then one for food ahead. A target is a state index or NEXT_STATE, and is taken modulo the
number of states. Rows after the last state contain UNUSED_ENTRY.
"""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgp import rng
from jaxgp.ants.controllers import (
    AntSpace,
    Controller,
    follow_branch,
    gather_entries,
    pack_branches,
)
from jaxgp.ants.world import ACTIONS, MOVE
from jaxgp.backend.array_ops import materialise_values
from jaxgp.base.errors import require, require_range
from jaxgp.core.genomes import Genome
from jaxgp.core.score import Count
from jaxgp.core.settings import setting
from jaxgp.io.sexpr import parse_expression
from jaxgp.trees.serialisation import encode_tokens, format_in_chunks, join_tokens

UNUSED_ENTRY, NEXT_STATE = -2, -1
MACHINE_KEYWORD = "machine"
MAX_STATES = 4096


@dataclass(frozen=True)
class MachineSpace(AntSpace):
    """Ant programs as finite-state machines.

    Attributes:
        states: The maximum number of states.
        initial_states: The number of states in a random machine.
    """

    states: int = setting(48, "Maximum number of states in a machine.")
    initial_states: int = setting(16, "Number of states in the random initial machine.")
    axes = 3
    prior = True

    def __post_init__(self) -> None:
        require_range("states", self.states, 1, MAX_STATES)
        require_range("initial_states", self.initial_states, 1, self.states)

    def draw_states(self, key: rng.Key, model: Array | None = None) -> Genome:
        """Draw random states, with a prior for moving onto food.

        With food ahead, each state moves and goes to state 0. Otherwise it performs a random action
        and goes to the next state.

        Args:
            key: The random key.
            model: An existing state to imitate. Only `UnbiasedMachineSpace` uses it.

        Returns:
            A genome with the maximum number of states.
        """
        actions = rng.below(key, len(ACTIONS), jnp.arange(self.states))
        template = np.array([[0, NEXT_STATE], [MOVE, 0]])
        return (template + actions[:, None, None] * np.array([[1, 0], [0, 0]])).astype(jnp.int16)

    def truncate_states(self, states: Genome, count: Array | int) -> Genome:
        """Set every state at index `count` or above to `UNUSED_ENTRY`.

        Args:
            states: A genome.
            count: The number of states to keep.

        Returns:
            The truncated genome.
        """
        return jnp.where(jnp.arange(self.states)[:, None, None] < count, states, UNUSED_ENTRY)

    def draw(self, key: rng.Key) -> Genome:
        return self.truncate_states(self.draw_states(key), self.initial_states)

    def size(self, genome: Genome) -> Count:
        return jnp.sum(genome[..., 0, 0] != UNUSED_ENTRY, axis=-1, dtype=jnp.int32)

    def is_valid(self, genome: Genome) -> Array:
        used = (jnp.arange(self.states) < jnp.maximum(self.size(genome), 1)[..., None])[..., None]
        in_range = (genome[..., 0] >= 0) & (genome[..., 0] <= MOVE) & (genome[..., 1] >= NEXT_STATE)
        return jnp.all(jnp.where(used, in_range, genome[..., 0] == UNUSED_ENTRY), axis=(-2, -1))

    def _list_transitions(self, genome: np.ndarray) -> list[list[tuple[str, int]]]:
        """List each state's (action, next state) pairs: with food ahead, then without."""
        states = [state for state in np.asarray(genome).tolist() if state[0][0] != UNUSED_ENTRY]
        return [
            [
                (ACTIONS[action], (index + 1 if target == NEXT_STATE else target) % len(states))
                for action, target in state[::-1]
            ]
            for index, state in enumerate(states)
        ]

    def to_text(self, genome: np.ndarray) -> str:
        """Serialise a machine as `(machine (move 0 left 1) ...)`.

        Args:
            genome: One genome.

        Returns:
            A list for each state: the action and next state with food ahead, then without.
        """
        states = (
            " ".join(f"{action} {target}" for action, target in state)
            for state in self._list_transitions(genome)
        )
        return f"({MACHINE_KEYWORD} ({') ('.join(states)}))"

    def to_texts(self, batch: np.ndarray) -> list[bytes]:
        return format_in_chunks(self, batch, partial(_format_genomes, self))

    def from_text(self, text: str) -> np.ndarray:
        states: Any = parse_expression(text)[1:]
        require_range("the number of states", len(states), 1, self.states)
        state_names = [str(index) for index in range(len(states))]
        genome = np.full((self.states, 2, 2), UNUSED_ENTRY, np.int16)
        for index, state in enumerate(states):
            require(
                len(state) == 4
                and all(x in ACTIONS for x in state[::2])
                and all(x in state_names for x in state[1::2]),
                f"state {index} must be like (move 0 left 1), with states 0 to {state_names[-1]}",
            )
            genome[index] = [
                (ACTIONS.index(state[k]), state_names.index(state[k + 1])) for k in (2, 0)
            ]
        return genome

    def listing(self, genome: np.ndarray) -> list[str]:
        return [
            f"{index:4}  food ahead: {food[0]:5} then {food[1]:<3} "
            f"else: {no_food[0]:5} then {no_food[1]}"
            for index, (food, no_food) in enumerate(self._list_transitions(genome))
        ]

    def compile_controller(self, _: tuple, genomes: Array, *settings: Any) -> Controller:
        count = jnp.maximum(self.size(genomes), 1)[:, None, None]
        actions, targets = genomes[..., 0].astype(jnp.int32), genomes[..., 1].astype(jnp.int32)
        next_states = jnp.arange(1, self.states + 1, dtype=jnp.int32)[:, None]
        steps = 4 * (jnp.where(targets == NEXT_STATE, next_states, targets) % count) + (actions & 3)
        table = materialise_values(pack_branches(steps[..., 1], steps[..., 0]).T.ravel())
        no_memory = jnp.zeros(len(genomes), jnp.uint32)
        is_active = genomes[:, 0, 0, 0] != UNUSED_ENTRY
        return Controller(partial(gather_entries, table), follow_branch, no_memory, is_active)


@dataclass(frozen=True)
class UnbiasedMachineSpace(MachineSpace):
    """A `MachineSpace` whose random states are symmetric in the actions and the food sensor."""

    prior: bool = field(default=False, init=False)

    def draw_states(self, key: rng.Key, model: Array | None = None) -> Genome:
        """Draw states that copy the jumps of `model` and randomise its fall-through actions.

        If `model` is None, it is drawn too: each of its transitions has a random action, and a
        target of NEXT_STATE or 0.
        """
        key = rng.fold(key, 0)
        words = jnp.arange(2 * self.states + 4).reshape(-1, 2)
        actions = rng.below(key, len(ACTIONS), words[1:])
        if model is None:
            targets = jnp.where(rng.chance(key, 0.5, words[0]), NEXT_STATE, 0)
            model = jnp.stack([actions[0], targets], axis=-1)
        fall_through = jnp.stack([actions[1:], jnp.full_like(actions[1:], NEXT_STATE)], axis=-1)
        return jnp.where(model[:, 1:] == NEXT_STATE, fall_through, model).astype(jnp.int16)


@lru_cache(maxsize=8)
def _build_transition_vocabulary(states: int) -> np.ndarray:
    forms = (" ({} {}", " {} {})")
    return encode_tokens(
        [x.format(action, target) for x in forms for action in ACTIONS for target in range(states)]
    )


def _format_genomes(space: MachineSpace, genomes: np.ndarray) -> list[bytes] | None:
    used = genomes[:, :, 0, 0] != UNUSED_ENTRY
    sizes = np.count_nonzero(used, axis=1)
    states = genomes.reshape(-1, 4).compress(used.reshape(-1), axis=0)
    next_states = np.arange(1, len(states) + 1) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    counts = np.repeat(sizes, sizes)
    words = np.empty((len(states), 2), np.intp)
    # The text gives the transition with food ahead first.
    for form, (actions, targets) in enumerate((states.T[2:], states.T[:2])):
        if not sizes.all() or not 0 <= actions.min() <= actions.max() < len(ACTIONS):
            return None
        resolved_targets = np.where(targets == NEXT_STATE, next_states, targets) % counts
        words[:, form] = (
            actions.astype(np.intp) + form * len(ACTIONS)
        ) * space.states + resolved_targets
    strings = join_tokens(_build_transition_vocabulary(space.states), words.reshape(-1), 2 * sizes)
    return list(map(f"({MACHINE_KEYWORD} %b)".encode().__mod__, strings))
