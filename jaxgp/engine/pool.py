"""The host side of the slots: a pool starts pending runs and collects finished ones."""

import math
import threading
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxgp.backend.array_ops import round_up_to_power_of_two
from jaxgp.backend.layouts import is_cpu_layout
from jaxgp.core.genomes import count_bytes
from jaxgp.engine.devices import REPLICATED, SHARDED, compile_sharded
from jaxgp.engine.loop import AdaptiveChunkSize
from jaxgp.engine.serial_stepping import get_max_serial_runs, uses_serial_kernel
from jaxgp.engine.step_loop import (
    EMPTY_SLOT,
    UNINITIALISED_SLOT,
    Queue,
    SearchKernel,
    Slots,
    Status,
    compile_step_loop,
)

QUEUE_BYTES = 8 << 20
MAX_QUEUE_ROUNDS = 256
# Rows are fetched from a GPU this many bytes at a time, so one compilation serves any number.
FETCH_BYTES = 4 << 20
# A pool shrinks after it has been `SHRINK_FACTOR` times too large for `COMPILE_SECONDS`.
SHRINK_FACTOR = 4
COMPILE_SECONDS = 3.0
# Runs are redistributed when the mean load is below this fraction of the busiest device's.
MIN_BALANCE = 0.8
# Tracing uses one core. Serialising it lets one step loop compile while the next is traced.
_TRACING_LOCK = threading.Lock()


def take_rows(tree: Any, rows: Any) -> Any:
    """Index every leaf of `tree` with `rows`, on the host."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[rows], tree)


def concatenate_rows(trees: list[Any]) -> Any:
    """Concatenate the corresponding leaves of `trees` along their first axis."""
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def fetch_rows(tree: Any, rows: np.ndarray, mesh: Mesh) -> Any:
    """Copy the ascending `rows` of each sharded array in `tree` to the host, as NumPy arrays."""
    if not len(rows):
        return jax.tree.map(lambda leaf: np.zeros((0, *leaf.shape[1:]), leaf.dtype), tree)
    row_count = len(jax.tree.leaves(tree)[0])
    shard_size = row_count // mesh.size
    local_rows = [rows[rows // shard_size == device] % shard_size for device in range(mesh.size)]
    batch_size = max(1, FETCH_BYTES * row_count // count_bytes(tree))
    # CPU arrays are read without a copy, and small arrays are not worth a compilation.
    if is_cpu_layout() or batch_size >= shard_size:
        shards = [(device, indices) for device, indices in enumerate(local_rows) if len(indices)]
        return concatenate_rows([take_rows(_get_shard(tree, d), indices) for d, indices in shards])
    fetched: list[list[Any]] = [[] for _ in local_rows]
    for start in range(0, max(map(len, local_rows)), batch_size):
        batches = [indices[start : start + batch_size] for indices in local_rows]
        padded = np.concatenate([np.resize(batch, batch_size) for batch in batches])
        gathered = jax.device_get(_compile_gather(mesh)(tree, padded.astype(np.int32)))
        for device, batch in enumerate(batches):
            offset = device * batch_size
            fetched[device].append(take_rows(gathered, slice(offset, offset + len(batch))))
    return concatenate_rows([batch for batches in fetched for batch in batches])


def _get_shard(tree: Any, device_index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf.addressable_data(device_index), tree)


@lru_cache(maxsize=8)
def _compile_gather(mesh: Mesh) -> Any:
    def gather_leaves(tree: Any, indices: jax.Array) -> Any:
        return jax.tree.map(lambda leaf: leaf[indices], tree)

    return compile_sharded(mesh, gather_leaves, SHARDED, SHARDED)


class SlotSummary(NamedTuple):
    """The part of every slot's status that is kept on the host."""

    variant: np.ndarray
    run: np.ndarray
    steps: np.ndarray
    evaluations: np.ndarray
    finished: np.ndarray

    @classmethod
    def from_status(cls, status: Any) -> "SlotSummary":
        variant, run, steps, tally, *_ = status
        return cls(variant, run, steps, tally.evaluations, tally.finished)


class FinishedRuns(NamedTuple):
    """Finished runs. `status.tally.history` has rows only for those in `has_history`."""

    status: Any
    has_history: np.ndarray


def replace_history(status: Status, history: Any) -> Status:
    """Return `status` with `history` in its tally."""
    return status._replace(tally=status.tally._replace(history=history))


class Pool(ABC):
    """The active runs of one group."""

    summary: SlotSummary

    @property
    def active_slots(self) -> np.ndarray:
        """The indices of the slots whose runs are active."""
        return np.flatnonzero(~self.summary.finished)

    def find_longest_runs(self, max_count: int) -> np.ndarray:
        """Return the slot indices of up to `max_count` active runs, by descending step count."""
        return self.active_slots[
            np.argsort(-self.summary.steps[self.active_slots], kind="stable")[:max_count]
        ]

    def propose_slot_count(self, pending_count: int) -> int | None:
        """Return the slots per device of a pool that should replace this one, or None."""
        return None

    @abstractmethod
    def fetch_slots(self, rows: np.ndarray) -> Slots:
        """Return copies of the slots at `rows`, from which another pool can resume."""

    @abstractmethod
    def advance_runs(
        self, pending: np.ndarray, history_runs: int
    ) -> tuple[FinishedRuns, np.ndarray]:
        """Run one chunk of steps.

        Args:
            pending: A row of (variant, run) for each run that has not started.
            history_runs: Runs with a lower index keep their history.

        Returns:
            The runs that finished, and the rows of `pending` that did not start.
        """


class BlockPool(Pool):
    """A pool that passes pending runs to the compiled step loop and collects finished ones.

    Args:
        search: The group's kernel.
        mesh: The devices.
        shapes: The shapes of one slot.
        slot_count: The number of slots on each device.
        resumed: Active runs to resume, or None.
    """

    def __init__(
        self,
        search: SearchKernel,
        mesh: Mesh,
        shapes: Slots,
        slot_count: int,
        resumed: Slots | None = None,
    ) -> None:
        self._mesh = mesh
        self._slot_count = slot_count
        is_serial = uses_serial_kernel(search.variants, slot_count)
        self._step_loop = compile_step_loop(replace(search, is_serial=is_serial), mesh)
        self._is_traced = False
        self._sharding = NamedSharding(mesh, SHARDED)
        self._data = jax.device_put(search.data, NamedSharding(mesh, REPLICATED))
        rounds = QUEUE_BYTES // (slot_count * count_bytes(shapes.status))
        self._queue_length = slot_count * min(max(rounds, 2), MAX_QUEUE_ROUNDS)
        self._chunk_size = AdaptiveChunkSize(1 << 24)
        self._max_serial_runs = get_max_serial_runs(search.variants, count_bytes(shapes))
        slots = self._create_slots(shapes, resumed)
        self._slots = jax.device_put(slots, self._sharding)
        self.summary = SlotSummary.from_status(slots.status)
        self._last_busy_time = time.monotonic()

    def _create_slots(self, shapes: Slots, resumed: Slots | None) -> Slots:
        device_count = self._mesh.size
        total = device_count * self._slot_count
        slots = jax.tree.map(lambda leaf: np.zeros((total, *leaf.shape), leaf.dtype), shapes)

        def write_rows(rows: Any, source: Slots) -> None:
            for leaf, values in zip(jax.tree.leaves(slots), jax.tree.leaves(source), strict=True):
                leaf[rows] = values

        if resumed:
            # Idle slots take steps too, so they need a valid state.
            write_rows(slice(None), take_rows(resumed, 0))
        slots.status.variant[:] = EMPTY_SLOT if resumed else UNINITIALISED_SLOT
        slots.status.tally.finished[:] = True
        if resumed:
            indices = np.arange(len(resumed.status.run))
            write_rows(indices % device_count * self._slot_count + indices // device_count, resumed)
        return slots

    def fetch_slots(self, rows: np.ndarray) -> Slots:
        return fetch_rows(self._slots, np.sort(rows), self._mesh)

    def compile_kernel(self) -> None:
        """Compile the step loop for every pool of this shape, by running it for zero steps."""
        self._chunk_size.amount = 0
        self.advance_runs(np.zeros((0, 2), np.int32), 0)

    def propose_slot_count(self, pending_count: int) -> int | None:
        """Return the slots per device of a smaller or rebalanced pool if it is faster, or None."""
        now = time.monotonic()
        mean_load = math.ceil(len(self.active_slots) / self._mesh.size)
        if not pending_count and mean_load <= self._max_serial_runs:
            # Runs now step serially, so idle slots cost nothing and only the balance matters.
            max_load = np.bincount(self.active_slots // self._slot_count, minlength=1).max()
            return self._slot_count if mean_load < MIN_BALANCE * max_load else None
        reduced_count = round_up_to_power_of_two(mean_load)
        if pending_count or reduced_count * SHRINK_FACTOR > self._slot_count:
            self._last_busy_time = now
        return reduced_count if now - self._last_busy_time > COMPILE_SECONDS else None

    def advance_runs(
        self, pending: np.ndarray, history_runs: int
    ) -> tuple[FinishedRuns, np.ndarray]:
        device_count = self._mesh.size
        # The last refill may read past the queued runs, so one round of the queue is padding.
        queued_count = min(len(pending), device_count * (self._queue_length - self._slot_count))
        queue_index, device = np.divmod(np.arange(queued_count), device_count)
        entries = np.zeros((2, device_count, self._queue_length), np.int32)
        entries[:, device, queue_index] = pending[:queued_count].T
        lengths = np.bincount(device, minlength=device_count).astype(np.int32)
        has_more = np.full(device_count, queued_count < len(pending))
        queue = Queue._make([*entries.reshape(2, -1), lengths, has_more])
        queue = jax.device_put(queue, self._sharding)

        arguments = (self._data, self._slots, queue, np.int32(self._chunk_size.amount))
        if not self._is_traced:
            with _TRACING_LOCK:
                self._is_traced = bool(self._step_loop.lower(*arguments))
        start_time = time.monotonic()
        result = self._step_loop(*arguments)
        started_counts, steps = jax.device_get((result.started_count, result.steps))
        self._chunk_size.record_duration((time.monotonic() - start_time) / max(int(steps.max()), 1))

        status, retired = result.slots.status, result.retired
        self.summary, retired_variants = jax.device_get(
            (SlotSummary.from_status(status), retired.variant)
        )
        has_ended = self.summary.finished & (self.summary.variant >= 0)
        finished = concatenate_rows(
            [
                self._fetch_finished_runs(retired, retired_variants >= 0, history_runs),
                self._fetch_finished_runs(status, has_ended, history_runs),
            ]
        )
        variant = np.where(has_ended, EMPTY_SLOT, self.summary.variant)
        status = status._replace(variant=jax.device_put(variant, self._sharding))
        self._slots = result.slots._replace(status=status)
        unstarted = pending[:queued_count][queue_index >= started_counts[device]]
        remaining = pending[queued_count - len(unstarted) :]
        remaining[: len(unstarted)] = unstarted
        return finished, remaining

    def _fetch_finished_runs(
        self, status: Status, mask: np.ndarray, history_runs: int
    ) -> FinishedRuns:
        rows = np.flatnonzero(mask)
        fetched = fetch_rows(replace_history(status, None), rows, self._mesh)
        has_history = fetched.run < history_runs
        history = fetch_rows(status.tally.history, rows[has_history], self._mesh)
        return FinishedRuns(replace_history(fetched, history), has_history)
