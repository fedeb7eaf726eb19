"""Counting of the outcomes of any number of random programs, in constant memory.

Sample n of a size has its own key, derived from the seed, the size and all 64 bits of n. Hence no
key repeats, the counts do not depend on the devices, and any sample can be regenerated. An
exhaustive stream uses n itself as the key, and so generates every program of a size once.
"""

import json
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import ceil_div, round_up_to_power_of_two
from jaxgp.backend.cuda.launcher import bind_layout, select_verified_layout, wrap_gpu_kernel
from jaxgp.backend.layouts import Layout, is_cpu_layout, is_thread_layout
from jaxgp.base.errors import InputError, require, require_range
from jaxgp.base.serialised_names import serialise_fields, serialised_names
from jaxgp.engine.devices import (
    REPLICATED,
    SHARDED,
    compile_sharded,
    describe_devices,
    use_devices,
)
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.loop import AdaptiveChunkSize, StopMonitor, run_job_to_completion, show_progress
from jaxgp.storage.directory import MANIFEST, create_manifest, lock_experiment, write_json

MAX_SAMPLES = 10**15
COUNTS_FILE = "counts.json"
_MAX_SAMPLES_PER_CALL = 1 << 30
_GPU_LANES_PER_CPU_LANE = 1 << 10
_LAYOUT_CHECK_SAMPLES = 256
# GPU threads would contend for a few counters, so each counter is replicated to reach this total.
_GPU_COUNTERS = 1 << 20


@serialised_names("size", "samples", "counts", "first")
@dataclass
class Counts:
    """The outcomes of the samples of one size.

    Attributes:
        size: The size of the programs.
        samples: The number of samples drawn so far.
        counts: The number of samples with each outcome.
        first: The index of the first sample with each outcome.
    """

    size: int
    samples: int
    counts: dict[int, int]
    first: dict[int, int]


@dataclass(frozen=True)
class SampleStream:
    """A source of programs and their outcomes.

    Attributes:
        compute_outcomes: Maps keys and a size to outcomes from 0 to `outcome_count` - 1.
        outcome_count: The number of possible outcomes.
        lanes: The number of keys that a CPU core processes at a time.
        settings: The JSON data that identifies the stream in the manifest.
        program_counts: The number of programs of each size, if the stream is exhaustive.
    """

    compute_outcomes: Callable[[rng.Key, Array], Array]
    outcome_count: int
    lanes: int
    settings: dict[str, Any]
    program_counts: Mapping[int, int] | None = None


def derive_sample_key(seed: int | None, size: int, index: Any) -> rng.Key:
    """Return the key of sample `index`, which may be an array. `seed` is None if exhaustive."""
    index = np.asarray(index, np.uint64)
    words: Any = index.astype(np.uint32), np.uint32(index >> np.uint64(32))
    return rng.Key(*words) if seed is None else rng.fold(rng.fold(rng.key(seed), size), *words)


def _compute_outcomes(
    stream: SampleStream, key: rng.Key, size: Array, low: Array, high: Array, offsets: Array
) -> Array:
    """Compute the outcomes of the samples at `offsets` from the 64-bit index (`low`, `high`)."""

    def compute_batch(offsets: Array) -> Array:
        words = low + offsets, high + (low + offsets < low)
        keys = rng.Key(*words) if stream.program_counts else rng.fold(key, *words)
        return stream.compute_outcomes(keys, size)

    if not is_thread_layout():
        return compute_batch(offsets)
    kernel = wrap_gpu_kernel("sample", lambda offset: compute_batch(offset[None])[0])
    return jax.vmap(kernel)(offsets)


def get_batch_size(stream: SampleStream, sample_count: int) -> int:
    """Return the samples per batch: `stream.lanes` on a CPU, or up to 1,024 times that."""
    if is_cpu_layout():
        return stream.lanes
    return min(stream.lanes * _GPU_LANES_PER_CPU_LANE, round_up_to_power_of_two(sample_count))


def compile_counter(layout: Layout, stream: SampleStream, mesh: Mesh, batch_size: int) -> Callable:
    """Compile the function that counts one chunk of samples on each device.

    Its arguments are the seed's key, the size, and for each device the low and high words of its
    first sample's index and its number of samples. For each device and outcome, it returns the
    count and the offset of the first such sample. One extra outcome collects the padding.
    """
    replicas = 1
    if not is_cpu_layout():
        replicas = max(1, min(_GPU_COUNTERS, batch_size) // stream.outcome_count)

    def count_chunk(seed: rng.Key, size: Array, low: Array, high: Array, total: Array) -> tuple:
        key = rng.fold(seed, size)

        def count_batch(batch_index: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
            old_counts, first_offsets = tables
            lanes = jnp.arange(batch_size, dtype=jnp.uint32)
            offsets = jnp.uint32(batch_index) * batch_size + lanes
            outcomes = _compute_outcomes(stream, key, size, low[0], high[0], offsets)
            outcomes = jnp.where(offsets < total, outcomes, stream.outcome_count)
            bins = outcomes * replicas + jnp.int32(lanes % replicas)
            counts = old_counts.at[bins].add(1, mode="promise_in_bounds")

            # On a GPU, `lax.cond` synchronises with the host, so seen outcomes are masked instead.
            if not is_cpu_layout():
                is_seen = old_counts.reshape(-1, replicas).any(axis=1)
                new_bins = jnp.where(is_seen[outcomes], len(zeros), bins)
                return counts, first_offsets.at[new_bins].min(offsets, mode="drop")

            def record_offsets(table: Array) -> Array:
                return table.at[bins].min(offsets, mode="promise_in_bounds")

            is_new = jnp.any((counts > 0) & (first_offsets == ~zeros))
            return counts, lax.cond(is_new, record_offsets, lambda table: table, first_offsets)

        zeros = jnp.zeros((stream.outcome_count + 1) * replicas, jnp.uint32)
        batch_count = ceil_div(jnp.int32(total[0]), batch_size)
        counts, first_offsets = lax.fori_loop(0, batch_count, count_batch, (zeros, ~zeros))
        shape = (1, -1, replicas)
        return counts.reshape(shape).sum(axis=2), first_offsets.reshape(shape).min(axis=2)

    return compile_sharded(
        mesh, bind_layout(layout, count_chunk), REPLICATED, REPLICATED, SHARDED, SHARDED, SHARDED
    )


class _CountingJob:
    """The resumable job that extends each of `histograms` to the requested samples of its size."""

    def __init__(
        self,
        stream: SampleStream,
        histograms: list[Counts],
        requested: Mapping[int, int],
        seed: int,
        mesh: Mesh,
        directory: Path,
    ) -> None:
        self._histograms = histograms
        self._requested = requested
        self._seed = seed
        self._directory = directory
        self._device_count = mesh.size
        self._batch_size = get_batch_size(stream, max(requested.values()))
        offsets = np.arange(min(self._batch_size, _LAYOUT_CHECK_SAMPLES), dtype=np.uint32)
        max_size = np.int32(max(size for size in requested if requested[size]))
        zero = np.uint32(0)
        layout = select_verified_layout(
            partial(_compute_outcomes, stream), rng.key(0), max_size, zero, zero, offsets
        )
        self._count_chunk = compile_counter(layout, stream, mesh, self._batch_size)
        self._chunk_size = AdaptiveChunkSize(_MAX_SAMPLES_PER_CALL // self._batch_size)

    @property
    def is_done(self) -> bool:
        return not self._list_unfinished_histograms()

    def _list_unfinished_histograms(self) -> list[Counts]:
        return [item for item in self._histograms if item.samples < self._requested[item.size]]

    def run_chunk(self) -> tuple[int, str]:
        histogram = self._list_unfinished_histograms()[0]
        samples_per_batch = self._batch_size * self._device_count
        remaining = self._requested[histogram.size] - histogram.samples
        sample_count = min(self._chunk_size.amount * samples_per_batch, remaining)
        bounds = [
            histogram.samples + sample_count * device // self._device_count
            for device in range(self._device_count + 1)
        ]
        starts = np.array(bounds[:-1], np.uint64)
        low, high, totals = (
            array.astype(np.uint32) for array in (starts, starts >> np.uint64(32), np.diff(bounds))
        )
        start_time = time.monotonic()
        tables = jax.device_get(
            self._count_chunk(rng.key(self._seed), np.int32(histogram.size), low, high, totals)
        )
        batch_count = ceil_div(sample_count, samples_per_batch)
        self._chunk_size.record_duration((time.monotonic() - start_time) / batch_count)
        for start, counts, first_offsets in zip(bounds, *tables, strict=False):
            for outcome in np.flatnonzero(counts[:-1]).tolist():
                histogram.counts[outcome] = histogram.counts.get(outcome, 0) + int(counts[outcome])
                histogram.first.setdefault(outcome, start + int(first_offsets[outcome]))
        histogram.samples += sample_count
        return sum(item.samples for item in self._histograms), ""

    def save_checkpoint(self) -> None:
        write_json(self._directory / COUNTS_FILE, list(map(serialise_fields, self._histograms)))


def _load_histograms(directory: Path, sample_count: int, sizes: Sequence[int]) -> list[Counts]:
    def parse_table(table: dict[str, int]) -> dict[int, int]:
        return {int(outcome): operator.index(value) for outcome, value in table.items()}

    path = directory / COUNTS_FILE
    if not path.exists():
        return []
    corrupt_message = f"{path} is corrupt; delete it, and the same command draws its samples again"
    try:
        histograms = [
            Counts(
                entry["size"],
                operator.index(entry["samples"]),
                parse_table(entry["counts"]),
                parse_table(entry["first"]),
            )
            for entry in json.loads(path.read_text(encoding="utf-8"))
        ]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(corrupt_message) from error
    require([histogram.size for histogram in histograms] == list(sizes), corrupt_message)
    stored_count = max(histogram.samples for histogram in histograms)
    require(
        stored_count <= sample_count,
        f"{directory} holds {stored_count:,} samples: ask for as many or more",
    )
    return histograms


def count_samples[T](
    stream: SampleStream,
    sizes: Sequence[int],
    samples: int,
    seed: int,
    execution: ExecutionOptions,
    build_result: Callable[[list[Counts], str], T],
) -> T:
    """Count the outcomes of `stream`, resuming from `execution.out` if it holds counts.

    Args:
        stream: The source of programs.
        sizes: The program sizes.
        samples: The number of samples of each size. If exhaustive, the maximum over the sizes.
        seed: The random seed.
        execution: The execution options.
        build_result: Called with the counts and the device's name, while any directory is locked.

    Returns:
        The value of `build_result`.
    """
    require_range("samples", samples, 1, MAX_SAMPLES)
    require_range("seed", seed, 0, 2**64 - 1)
    require(
        execution.shard is None and not execution.distributed,
        "samples are not shared among processes: give each job its own seed",
    )
    devices = execution.get_devices()
    settings = {"seed": int(seed), **stream.settings, "sizes": list(sizes), "samples": samples}
    if stream.program_counts:
        settings["exhaustive"] = True
    requested = stream.program_counts or dict.fromkeys(sizes, samples)
    manifest = create_manifest("sample", settings, describe_devices(devices))
    directory = Path(execution.out or "")
    histograms = [Counts(size, 0, {}, {}) for size in sizes]
    with ExitStack() as stack:
        if execution.out:
            stack.enter_context(lock_experiment(directory, manifest))
            histograms = _load_histograms(directory, samples, sizes) or histograms
        monitor = stack.enter_context(StopMonitor(execution).catch_signals())
        with (
            use_devices(devices) as mesh,
            show_progress("samples", sum(requested.values()), execution.progress) as on_progress,
        ):
            job = _CountingJob(stream, histograms, requested, seed, mesh, directory)
            run_job_to_completion(job, monitor, on_progress)
        for histogram in histograms:
            histogram.counts = dict(sorted(histogram.counts.items()))
            histogram.first = dict(sorted(histogram.first.items()))
        if execution.out:
            job.save_checkpoint()
            write_json(directory / MANIFEST, manifest)
        return build_result(histograms, manifest["device"])
