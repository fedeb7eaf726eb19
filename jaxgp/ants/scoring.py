"""Batched simulation of ants of any representation, usable inside `jax.jit` and `jax.vmap`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.ants.controllers import AntSpace, Controller
from jaxgp.ants.generated_trails import generate_trail
from jaxgp.ants.walking import Event, simulate_trail
from jaxgp.ants.world import World, make_world
from jaxgp.backend.array_ops import (
    fuse_cpu_kernel,
    gather_rows,
    get_row,
    materialise_values,
    set_row,
)
from jaxgp.backend.batching import CPU_BLOCK_SIZE, map_length_sorted_blocks, merge_lanes
from jaxgp.backend.cuda.translator import Nesting
from jaxgp.backend.dispatch import define_batch_function
from jaxgp.backend.layouts import Layout, get_layout, is_cpu_layout
from jaxgp.core.cases import WORD_BITS, FailureMask, gather_bits
from jaxgp.core.genomes import Genome

_GPU_GENOME_WORDS = 1 << 27
# The maximum batch size that a CPU simulates serially, which avoids idle lockstep lanes.
MAX_SERIAL_ANTS = 32


class SimulationResult(NamedTuple):
    """The result of `score`, with the leading axes of the genomes.

    Attributes:
        food: The number of pellets eaten on each part.
        steps: The total number of actions.
        credit: The number of pellets that each instruction ate, if requested.
    """

    food: Array
    steps: Array
    credit: Array | None = None


class Trace(NamedTuple):
    """The fields of `Event` for every part and step."""

    is_walking: Array
    action: Array
    pose: Array
    program_counter: Array
    pellet: Array


def _choose_block_size(genomes: Array) -> int:
    """Return the lockstep block size for `genomes`: 1 on a CPU for at most 32 genomes."""
    if is_cpu_layout():
        return 1 if len(genomes) <= MAX_SERIAL_ANTS else CPU_BLOCK_SIZE
    return min(len(genomes), _GPU_GENOME_WORDS // max(genomes.shape[1:]))


def _map_ants(
    kernel: Callable[[World, Controller], Any], world: World, space: AntSpace, genomes: Genome
) -> Any:
    shape = jnp.shape(genomes)[: jnp.ndim(genomes) - space.axes]
    settings = [jnp.broadcast_to(setting, shape) for setting in space.settings]

    def simulate_blocks(world: World, lanes: tuple) -> Any:
        def simulate_block(tables: Any, indices: Array) -> tuple:
            controller = space.compile_controller(tables, *(gather_rows(x, indices) for x in lanes))
            return controller.tables, kernel(world, controller)

        block_size = _choose_block_size(lanes[0])
        return map_length_sorted_blocks(
            simulate_block, space.allocate_tables(block_size), space.size(lanes[0]), block_size
        )

    lanes = (genomes, *settings)
    return merge_lanes(
        "walk", fuse_cpu_kernel(simulate_blocks), world, lanes, shape, nesting=Nesting.SERIAL
    )


def _make_example_world(call: Any, _: Array) -> World:
    return make_world(generate_trail(0, parts=2))


@define_batch_function(
    world=_make_example_world,
    genomes=lambda call, seed: call.space.draw(rng.make_example_key(call, seed)),
)
def score(world: World, space: AntSpace, genomes: Genome, credit: bool = False) -> SimulationResult:
    """Simulate ants on a trail.

    Args:
        world: The trail, from `make_world`.
        space: The representation of the programs.
        genomes: Genomes of `space`, with any leading axes.
        credit: Whether to count the food that each instruction eats. Only for linear programs.

    Returns:
        A named tuple of `food` for each part, `steps`, and `credit` or None.
    """
    width = jnp.shape(genomes)[-1]

    def simulate_without_credit(world: World, controller: Controller) -> SimulationResult:
        eaten, steps, _ = simulate_trail(world, controller)
        return SimulationResult(_count_food_by_part(eaten), steps)

    def simulate_with_credit(world: World, controller: Controller) -> SimulationResult:
        def record_instruction(instruction_by_pellet: Array, event: Event) -> Array:
            if len(event.program_counter) == 1:
                return set_row(instruction_by_pellet, event.pellet[0], event.program_counter)
            # Each pellet is eaten once, so addition can replace a masked store, which is slow on
            # older Ryzen CPUs.
            pellets = jnp.arange(len(instruction_by_pellet), dtype=jnp.uint32)[:, None]
            return instruction_by_pellet + (pellets == event.pellet) * event.program_counter

        # Pellet 0 means no pellet, and program counter 0 means no instruction.
        empty_log = jnp.zeros((world.max_pellets + 1, len(controller.memory)), jnp.uint32)
        eaten, steps, instruction_by_pellet = simulate_trail(
            world, controller, record_instruction, empty_log
        )
        counts = _compute_histograms(
            instruction_by_pellet[:, 1:].reshape(-1, len(steps)), width + 1
        )
        return SimulationResult(_count_food_by_part(eaten), steps, counts[:, 1:])

    return _map_ants(
        simulate_with_credit if credit else simulate_without_credit, world, space, genomes
    )


def _count_food_by_part(eaten: Array) -> Array:
    return lax.population_count(eaten).sum(axis=1, dtype=jnp.int32).T - 1


def _compute_histograms(values: Array, bound: int) -> Array:
    """Count the occurrences of each integer below `bound` in each column of `values`."""
    lanes = values.shape[1]
    bin_indices = (values + bound * jnp.arange(lanes, dtype=jnp.uint32)).ravel()
    counts = jnp.zeros(lanes * bound, jnp.int32)
    if get_layout() is Layout.LOCKSTEP:
        return counts.at[bin_indices].add(1).reshape(lanes, bound)

    def increment_bin(counts: Array, bin_index: Array) -> tuple[Array, None]:
        return set_row(counts, bin_index, materialise_values(get_row(counts, bin_index)) + 1), None

    return lax.scan(increment_bin, counts, bin_indices)[0].reshape(lanes, bound)


def find_uneaten_pellets(
    world: World, space: AntSpace, genomes: Genome, pellets: Sequence[int]
) -> tuple[FailureMask, Array]:
    """Return each ant's mask of uneaten pellets, in order of part, and its step count.

    `pellets` is the number of pellets in each part.
    """

    def simulate_block(world: World, controller: Controller) -> tuple[Array, Array]:
        eaten, steps, _ = simulate_trail(world, controller)
        return jnp.moveaxis(eaten, -1, 0), steps

    eaten, steps = _map_ants(simulate_block, world, space, genomes)
    bits_per_part = eaten.shape[-1] * WORD_BITS
    bit_indices = np.concatenate(
        [k * bits_per_part + 1 + np.arange(count) for k, count in enumerate(pellets)]
    )
    return FailureMask.from_flags(~gather_bits(eaten.reshape(*steps.shape, -1), bit_indices)), steps


@partial(jax.jit, static_argnames=("space", "steps"))
def trace_steps(world: World, space: AntSpace, genomes: Genome, steps: int) -> Trace:
    """Record every step of each ant. `steps` must be at least the maximum steps on one part."""

    def trace_block(world: World, controller: Controller) -> Trace:
        def record_event(log: Trace, event: Event) -> Trace:
            step, *fields = event
            return Trace(
                *(set_row(column, step.max(), x) for column, x in zip(log, fields, strict=True))
            )

        # The extra row receives the writes made after every ant has finished.
        zeros = jnp.zeros((steps + 1, len(controller.memory)), jnp.int32)
        empty_log = Trace(*[zeros] * len(Trace._fields))
        _, _, log = simulate_trail(world, controller, record_event, empty_log, every_step=True)
        return jax.tree.map(lambda x: jnp.moveaxis(x[:, :steps], -1, 0), log)

    return _map_ants(trace_block, world, space, genomes)
