"""A pool for a `LargePopulation`: one run at a time, on all CPU cores."""

import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from jaxgp import rng
from jaxgp.core.large_population import LargePopulation, StepInputs
from jaxgp.engine.devices import REPLICATED, SHARDED, compile_for_mesh, compile_sharded
from jaxgp.engine.pool import FinishedRuns, Pool, SlotSummary, replace_history, take_rows
from jaxgp.engine.step_loop import SearchKernel, Slots, Status


class LargePopulationPool(Pool):
    """A pool that steps `population` and serves as its `KernelExecutor`.

    Args:
        search: The group's kernel.
        mesh: The CPU devices.
        population: The method's state, not yet allocated.
        max_bytes: The memory limit of `population`.
        resumed: A run to resume, or None.
    """

    def __init__(
        self,
        search: SearchKernel,
        mesh: Mesh,
        population: LargePopulation,
        max_bytes: int,
        resumed: Slots | None,
    ) -> None:
        self._search = search
        self._mesh = mesh
        self._population = population
        self._status: Any = None
        self.device_count = mesh.size
        self.summary = SlotSummary(*[np.zeros(0, bool)] * len(SlotSummary._fields))
        # Without a reference cycle, the memory is freed as soon as the pool is deleted.
        population.allocate_memory(weakref.proxy(self), max_bytes)
        if resumed:
            self._status, state = take_rows(resumed, 0)
            population.import_state(state)
            self.summary = SlotSummary.from_status(resumed.status)

    def fetch_slots(self, rows: np.ndarray) -> Slots:
        return take_rows(Slots(self._status, self._population.export_state()), None)

    def advance_runs(
        self, pending: np.ndarray, history_runs: int
    ) -> tuple[FinishedRuns, np.ndarray]:
        """Take one step of the active run, or start the first run in `pending`."""
        if len(self.active_slots):
            self._population.step()
        else:
            create_status = _compile_kernel(self._search, self._mesh, _create_status)
            self._status = create_status(self._search.data, *pending[0])
            pending = pending[1:]
            self._population.init()
        status = take_rows(self._status, None)
        self.summary = SlotSummary.from_status(status)
        status = take_rows(status, self.summary.finished)
        has_history = status.run < history_runs
        status = replace_history(status, status.tally.history[has_history])
        return FinishedRuns(status, has_history), pending

    def allocate_buffer(self, byte_count: int) -> Array:
        sharding = NamedSharding(self._mesh, SHARDED)
        return jnp.zeros(self.device_count * byte_count, jnp.uint8, device=sharding)

    def run_sharded_kernel(
        self, kernel: Callable, shared: Any, sharded: Any, buffer: Any = None
    ) -> Any:
        # CPU devices share aligned host arrays, so this does not copy the population.
        shared = jax.device_put(shared, NamedSharding(self._mesh, REPLICATED))
        compiled = _compile_sharded_kernel(self._search, self._mesh, kernel)
        return compiled(self._search.data, self._status, shared, sharded, buffer)

    def finish_step(self, kernel: Callable, shared: Any) -> None:
        compiled = _compile_kernel(self._search, self._mesh, _record_step, kernel)
        self._status = jax.device_get(compiled(self._search.data, self._status, shared))


@lru_cache(maxsize=64)
def _compile_kernel(search: SearchKernel, mesh: Mesh, function: Callable, *constants: Any) -> Any:
    return compile_for_mesh(mesh, partial(function, search, *constants))


@lru_cache(maxsize=96)
def _compile_sharded_kernel(search: SearchKernel, mesh: Mesh, kernel: Callable) -> Any:
    specs = REPLICATED, REPLICATED, REPLICATED, SHARDED, SHARDED
    return compile_sharded(mesh, partial(_call_kernel, search, kernel), *specs, donate_argnums=4)


def _create_status(search: SearchKernel, data: list[Array], variant: Array, run: Array) -> Status:
    """Return the status of a run before `init`, which raises `steps` from -1 to 0."""
    settings, _ = search.resolve_variant(data, variant, run)
    return Status(variant, run, jnp.int32(-1), settings.create_tally())


def _call_kernel(
    search: SearchKernel, kernel: Callable, data: list[Array], status: Status, *arguments: Any
) -> Any:
    settings, run_key = search.resolve_variant(data, status.variant, status.run)
    key = rng.fold(run_key, status.steps + 1)
    return kernel(StepInputs(settings.method, settings.problem, key, status.tally), *arguments)


def _record_step(
    search: SearchKernel, kernel: Callable, data: list[Array], status: Status, shared: Any
) -> Status:
    individuals, tally = _call_kernel(search, kernel, data, status, shared)
    settings, _ = search.resolve_variant(data, status.variant, status.run)
    status = status._replace(steps=status.steps + 1, tally=tally)
    return settings.record_generation(status, individuals)
