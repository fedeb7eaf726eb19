"""The compiled step loop: every slot steps its run, and pending runs replace finished ones."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import ceil_div, update_carry_if
from jaxgp.backend.cuda.code_builder import UnsupportedOperationError
from jaxgp.backend.cuda.launcher import bind_layout, can_use_thread_layout, select_verified_layout
from jaxgp.backend.layouts import Layout, get_layout, is_thread_layout
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core import genomes, partition
from jaxgp.core.method import Individuals, Method
from jaxgp.core.problem import Problem
from jaxgp.core.tally import Tally
from jaxgp.engine.devices import REPLICATED, SHARDED, compile_sharded, shard_function
from jaxgp.engine.generations import Observer, create_observed_tally
from jaxgp.engine.pareto import ParetoCandidates
from jaxgp.engine.serial_stepping import (
    MAX_SERIAL_STEPS,
    count_kernel_steps,
    get_max_serial_runs,
    step_each_run,
    step_slots_in_threads,
)
from jaxgp.engine.trace_cache import ARGUMENT, cache_shapes
from jaxgp.user_code.detection import has_user_code

# The variant of a slot without a run. An uninitialised slot never had one, so its state is invalid.
EMPTY_SLOT = -1
UNINITIALISED_SLOT = -2
# One refill covers 1/16 of the slots, which bounds both idle slots and wasted initialisations.
REFILL_DIVISOR = 16
# A GPU kernel cannot overwrite the state that it reads. After two steps the state is back in its
# original buffer, which saves a copy and half of the synchronisations with the host.
THREADED_STEPS = 2
# GPU kernels are verified on `TRIAL_RUNS` runs, or on fewer to stay within `TRIAL_CANDIDATES`.
TRIAL_RUNS = 16
TRIAL_CANDIDATES = 1 << 16
TRIAL_STEPS = 3
# The verification of float errors tolerates a fraction of mismatches, so it needs a minimum sample.
MIN_FLOAT_TRIAL_CANDIDATES = 512


@serialised_names("variant", "run", "steps", "tally", "generations", "front")
class Status(NamedTuple):
    """The run in a slot and its progress, with its generation log and Pareto candidates if any."""

    variant: Array
    run: Array
    steps: Array
    tally: Tally
    generations: Array | None = None
    front: ParetoCandidates | None = None


@serialised_names("state", status="books")
class Slots(NamedTuple):
    """The status and the method's state of one run, or of a batch of runs."""

    status: Status
    state: Any


class Queue(NamedTuple):
    """One device's pending runs. If the host `has_more`, the loop ends once all have started."""

    variant: Array
    run: Array
    length: Array
    has_more: Array


class StepLoopResult(NamedTuple):
    """The carry and result of the step loop. `retired` has the status of each replaced run."""

    slots: Slots
    retired: Status
    started_count: Array
    steps: Array


@dataclass(frozen=True)
class Variant:
    """The settings that all runs of one problem and method share, including the base key."""

    problem: Problem
    method: Method
    budget: np.ndarray
    key_low: np.ndarray
    key_high: np.ndarray
    observer: Observer | None = None

    def create_tally(self) -> Tally:
        """Return the empty tally of a run."""
        if self.observer:
            return create_observed_tally(self.problem, self.method, self.budget)
        return Tally.start(self.problem, self.budget)

    def record_generation(self, status: Status, state: Any, is_active: Any = True) -> Status:
        """Update the generation log and the Pareto candidates from `state`, if `is_active`."""
        if not (self.observer or self.method.keeps_front):
            return status
        population: Any = (
            state if isinstance(state, Individuals) else self.method.individuals(state)
        )
        if self.observer:
            statistics = self.observer.compute_statistics(self.problem, population)
            log = self.observer.update_log(
                status.generations, status.steps, status.tally, statistics, is_active
            )
            status = status._replace(generations=log)
        if self.method.keeps_front:
            front = ParetoCandidates.from_population(self.problem, population)
            front = genomes.select_genomes(is_active, front, status.front or front)
            status = status._replace(front=front)
        return status


@dataclass(frozen=True)
class SearchKernel:
    """The traceable functions of the variants that share compiled code.

    Kernels that differ only in `data` compare equal, and share a compilation.

    Attributes:
        skeleton: The static part of a `Variant`.
        varies: For each array in `data`, whether it has a row for each variant.
        data: The traced part of the variants.
        is_serial: Whether a GPU tries to take many steps of each run in one kernel.
    """

    skeleton: Any
    varies: tuple[bool, ...]
    data: list[np.ndarray] = field(compare=False, metadata=ARGUMENT)
    is_serial: bool = False

    @property
    def variants(self) -> Variant:
        """All variants in one object, whose differing fields have a row for each variant."""
        return partition.join_static(self.skeleton, iter(self.data))

    def resolve_variant(
        self, data: list[Array], variant: Array, run: Array
    ) -> tuple[Variant, rng.Key]:
        """Return the variant with index `variant`, and the key of its run with index `run`."""
        row = jnp.maximum(variant, 0)
        arrays = (x[row] if varies else x for x, varies in zip(data, self.varies, strict=True))
        settings = partition.join_static(self.skeleton, arrays)
        return settings, rng.fold(rng.Key(settings.key_low, settings.key_high), run)

    def start_run(self, data: list[Array], variant: Array, run: Array) -> Slots:
        """Return the initial slot of the run with index `run` of the variant at index `variant`."""
        settings, key = self.resolve_variant(data, variant, run)
        tally = settings.create_tally()._replace(finished=variant < 0)
        state, tally = settings.method.init(settings.problem, rng.fold(key, 0), tally)
        status = Status(variant, run, jnp.int32(0), tally)
        return Slots(settings.record_generation(status, state), state)

    @cached_property
    def cached_start(self) -> Callable:
        """`start_run`, traced once. User code is retraced, since its globals may have changed."""
        return (
            self.start_run if has_user_code(self.variants) else jax.jit(self.start_run, inline=True)
        )

    def infer_slot_shapes(self, mesh: Mesh) -> Slots:
        """Return the shapes of one slot, from a trace that the step loop on `mesh` reuses."""
        if has_user_code(self.variants):
            return _trace_slot_shapes.__wrapped__(self, mesh)
        return _trace_slot_shapes(self, mesh)

    def step(self, data: list[Array], slot: Slots) -> Slots:
        """Return `slot` after one call of its method's `step`."""
        variant, run, steps, tally, *_ = slot.status
        settings, key = self.resolve_variant(data, variant, run)
        state, new_tally = settings.method.step(
            settings.problem, rng.fold(key, steps + 1), slot.state, tally
        )
        status = slot.status._replace(steps=steps + ~tally.finished, tally=new_tally)
        return Slots(settings.record_generation(status, state, ~tally.finished), state)

    def step_slots_serially(
        self, data: list[Array], slots: Slots, step_count: Array
    ) -> Slots | None:
        """Take `step_count` steps of `slots` in one GPU kernel, or return None if unsupported."""
        if not (self.is_serial and is_thread_layout()):
            return None
        try:
            return step_slots_in_threads(self.step, data, slots, step_count)
        except UnsupportedOperationError as reason:
            logging.getLogger("jaxgp").debug("run is not one kernel: %s", reason)
            return None

    def start_trial_runs(self, data: list[Array], runs: Any) -> Slots:
        """Return the initial slots of variant 0 for the run indices `runs`."""
        return _map_slots(partial(self.start_run, data), jnp.zeros_like(runs), runs)

    def take_trial_steps(self, data: list[Array], slots: Slots, step_count: int) -> Slots:
        """Take `step_count` steps of `slots`, leaving finished runs unchanged."""

        def step_active_slots(_: Array, slots: Slots) -> Slots:
            stepped = _map_slots(partial(self.step, data), slots)
            return genomes.select_genomes(slots.status.tally.finished, slots, stepped)

        stepped = self.step_slots_serially(data, slots, jnp.int32(step_count))
        return stepped or lax.fori_loop(0, step_count, step_active_slots, slots)

    def run_exact_trial(self, data: list[Array], runs: Array) -> Slots:
        """Return the slots of `runs` of variant 0 after `TRIAL_STEPS` steps."""
        return self.take_trial_steps(data, self.start_trial_runs(data, runs), TRIAL_STEPS)

    def run_float_trial(self, data: list[Array], runs: Array, slots: Slots) -> list:
        """Start `runs`, and step `slots` once: more steps would amplify rounding errors."""
        results = self.start_trial_runs(data, runs), self.take_trial_steps(data, slots, 1)
        # The best genome is omitted, because rounding decides between near ties.
        return [(x.state, x.status.tally.errors, x.status.tally.work) for x in results]

    def advance_slots(
        self, data: list[Array], slots: Slots, queue: Queue, steps: Array
    ) -> StepLoopResult:
        """Take about `steps` steps on one device, refilling finished slots from `queue`."""
        slot_count = len(slots.status.run)
        queue_capacity = len(queue.run)
        refill_size = get_refill_size(slot_count)
        step_all = jax.jit(partial(_map_slots, partial(self.step, data)), inline=True)
        slot_bytes = genomes.count_bytes(slots) // slot_count
        max_serial_runs = get_max_serial_runs(self.variants, slot_bytes)

        def needs_refill(carry: StepLoopResult) -> Array:
            idle_count = carry.slots.status.tally.finished.sum()
            has_uninitialised = jnp.any(carry.slots.status.variant == UNINITIALISED_SLOT)
            can_refill = (idle_count >= refill_size) & (carry.started_count < queue.length[0])
            return has_uninitialised | can_refill

        def refill_slots(carry: StepLoopResult) -> StepLoopResult:
            status, started_count = carry.slots.status, carry.started_count
            is_uninitialised = status.variant == UNINITIALISED_SLOT
            is_free = jnp.where(is_uninitialised.any(), is_uninitialised, status.tally.finished)
            (indices,) = jnp.nonzero(is_free, size=refill_size)
            entries = started_count + jnp.arange(refill_size, dtype=jnp.int32)
            variant = jnp.where(entries < queue.length[0], queue.variant[entries], EMPTY_SLOT)
            retired = jax.tree.map(
                lambda log, x: lax.dynamic_update_slice_in_dim(log, x[indices], started_count, 0),
                carry.retired,
                status,
            )
            started = _map_slots(partial(self.cached_start, data), variant, queue.run[entries])
            slots = jax.tree.map(lambda old, new: old.at[indices].set(new), carry.slots, started)
            return StepLoopResult(slots, retired, started_count + refill_size, carry.steps)

        def should_continue(carry: StepLoopResult) -> Array:
            is_starved = queue.has_more[0] & (carry.started_count >= queue.length[0])
            is_busy = ~carry.slots.status.tally.finished.all() | needs_refill(carry)
            return (carry.steps < steps) & is_busy & ~is_starved

        def step_slots_batched(carry: StepLoopResult) -> StepLoopResult:
            step_count = jnp.minimum(steps - carry.steps, count_kernel_steps(slot_bytes))
            if stepped := self.step_slots_serially(data, carry.slots, step_count):
                return carry._replace(slots=stepped, steps=carry.steps + step_count)
            for _ in range(THREADED_STEPS if is_thread_layout() else 1):
                carry = carry._replace(slots=step_all(carry.slots), steps=carry.steps + 1)
            return carry

        def step_slots_individually(active_count: Array, carry: StepLoopResult) -> StepLoopResult:
            step_count = jnp.minimum(steps - carry.steps, MAX_SERIAL_STEPS)
            # Steps are weighted by their duration, so that all cores stop at the same time.
            weighted_steps = jnp.maximum(ceil_div(step_count * active_count, max_serial_runs), 1)
            carry = carry._replace(steps=carry.steps + weighted_steps)
            return carry._replace(slots=step_each_run(self.step, data, carry.slots, step_count))

        def run_iteration(carry: StepLoopResult) -> StepLoopResult:
            carry = lax.while_loop(needs_refill, refill_slots, carry)
            if not max_serial_runs:
                return step_slots_batched(carry)
            active_count = jnp.sum(~carry.slots.status.tally.finished, dtype=jnp.int32)
            if slot_count > max_serial_runs:
                carry = update_carry_if(active_count > max_serial_runs, step_slots_batched, carry)
            step_active_slots = partial(step_slots_individually, active_count)
            return update_carry_if(active_count <= max_serial_runs, step_active_slots, carry)

        retired = jax.tree.map(
            lambda leaf: jnp.zeros((queue_capacity, *leaf.shape[1:]), leaf.dtype), slots.status
        )
        retired = retired._replace(variant=jnp.full(queue_capacity, EMPTY_SLOT, jnp.int32))
        initial = StepLoopResult(slots, retired, jnp.int32(0), jnp.int32(0))
        result = lax.while_loop(should_continue, run_iteration, initial)
        return result._replace(started_count=result.started_count[None], steps=result.steps[None])


@lru_cache(maxsize=32)
def _trace_slot_shapes(search: SearchKernel, mesh: Mesh) -> Slots:
    start = shard_function(mesh, search.cached_start, *[REPLICATED] * 3, results=REPLICATED)
    return cache_shapes(start, search.start_run, search.data, np.int32(0), np.int32(0))


def _map_slots(function: Callable, *slots: Any) -> Any:
    """Apply `jax.vmap(function)`, or for 1 slot call `function` directly to avoid gathers."""
    if len(jax.tree.leaves(slots)[0]) > 1:
        return jax.vmap(function)(*slots)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], slots)))


def get_refill_size(slot_count: int) -> int:
    """Return the number of slots that are refilled together, a divisor of `slot_count`."""
    max_size = max(1, slot_count // REFILL_DIVISOR)
    return max(size for size in range(1, max_size + 1) if slot_count % size == 0)


@lru_cache(maxsize=32)
def compile_step_loop(search: SearchKernel, mesh: Mesh) -> Any:
    """Compile `search.advance_slots` in the fastest layout that is verified on `mesh`."""
    return compile_step_loop_in_layout(_select_layout(search), search, mesh)


def _select_layout(search: SearchKernel) -> Layout:
    method, data = search.variants.method, search.data
    if not (method.prefers_gpu and can_use_thread_layout()):
        return get_layout()
    runs = np.arange(np.clip(TRIAL_CANDIDATES // method.batch, 1, TRIAL_RUNS), dtype=np.int32)
    if (
        jax.eval_shape(search.start_run, data, runs[0], runs[0]).status.tally.errors.dtype.kind
        != "f"
    ):
        return select_verified_layout(search.run_exact_trial, data, runs)
    runs = np.arange(max(len(runs), MIN_FLOAT_TRIAL_CANDIDATES // method.batch), dtype=np.int32)
    slots = jax.jit(lambda data: search.start_trial_runs(data, runs))(data)
    return select_verified_layout(search.run_float_trial, data, runs, slots, rounding=True)


def compile_step_loop_in_layout(layout: Layout, search: SearchKernel, mesh: Mesh) -> Any:
    """Compile `search.advance_slots` in `layout`, sharding the slots and the queue over `mesh`."""
    specs = REPLICATED, SHARDED, SHARDED, REPLICATED
    return compile_sharded(
        mesh, bind_layout(layout, search.advance_slots), *specs, donate_argnums=1
    )
