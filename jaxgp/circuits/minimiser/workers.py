"""Runs annealing epochs in parallel on CPU cores. Between epochs, circuits are unpadded genomes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jaxgp import rng
from jaxgp.backend.array_ops import round_up_to_power_of_two
from jaxgp.circuits.graph.kernels import Circuit
from jaxgp.circuits.graph.space import GraphSpace
from jaxgp.circuits.minimiser import annealing
from jaxgp.circuits.minimiser.annealing import RESERVED_SLOTS, Epoch, PackedRows, SlotCircuit
from jaxgp.circuits.minimiser.divisors import count_blocks
from jaxgp.circuits.scoring import Logic
from jaxgp.circuits.truth_table import WORD_BITS, TruthTable, pack_rows, unpack_rows
from jaxgp.engine.devices import REPLICATED, SHARDED, choose_devices, compile_sharded, use_devices

# Small circuits share one slot count, and therefore one compilation.
_MIN_SLOTS = 256


class EpochResult(NamedTuple):
    """The final genome of an epoch, and its smallest genome, which has `best_size` live gates."""

    final: np.ndarray
    best: np.ndarray
    best_size: int


def compute_gate_capacity(space: GraphSpace, gate_count: int) -> int:
    """Return the gate capacity for a circuit of `gate_count` gates, with 1/16 or more spare."""
    signal_count = space.logic.inputs + gate_count + gate_count // 16 + 2 * RESERVED_SLOTS
    slot_count = max(_MIN_SLOTS, min(1 << signal_count.bit_length(), (signal_count | 1023) + 1))
    return slot_count - space.logic.inputs - 2 * RESERVED_SLOTS


def shuffle_care_rows(table: TruthTable) -> PackedRows:
    """Pack row 0 and all care rows in a fixed random order, repeated up to a power of two."""
    care = unpack_rows(table.care, table.rows)
    rows = np.flatnonzero(care.any(axis=0) | (np.arange(table.rows) == 0)).astype(np.uint32)
    with use_devices(choose_devices("cpu")[:1]):
        sort_keys = np.asarray(rng.bits(rng.key(0), rows))
    rows = np.resize(
        rows[np.argsort(sort_keys)], max(WORD_BITS, round_up_to_power_of_two(len(rows)))
    )
    inputs = np.stack([pack_rows(rows >> bit & 1 == 1) for bit in range(table.inputs)])
    return PackedRows(inputs, pack_rows(care[:, rows]))


@lru_cache(16)
def _build_epoch_kernel(logic: Logic, mesh: Mesh) -> Any:
    def run_shard(rows: PackedRows, shard: tuple[Circuit, Epoch]) -> Any:
        result = annealing.run_epoch(logic, rows, *jax.tree.map(lambda x: x[0], shard))
        return jax.tree.map(lambda x: x[None], result)

    return compile_sharded(mesh, run_shard, REPLICATED, SHARDED)


class WorkerPool:
    """Runs up to `worker_count` epochs in parallel, on circuits of up to `capacity` gates."""

    def __init__(
        self, table: TruthTable, space: GraphSpace, capacity: int, max_workers: int
    ) -> None:
        self._space = space
        self._slot_count = space.logic.inputs + capacity + 2 * RESERVED_SLOTS
        self._rows = shuffle_care_rows(table)
        devices = choose_devices("cpu")[:max_workers]
        self.worker_count = len(devices)

        example = np.zeros(space.outputs), Epoch(rng.key(0), *np.zeros(3, np.int32))
        with use_devices(devices) as mesh:
            kernel = _build_epoch_kernel(space.logic, mesh)
            self.kernel = kernel.lower(*self.build_arguments([example])).compile()

    def estimate_move_work(self, gate_count: int) -> int:
        """Estimate the work of one move on a circuit of `gate_count` gates."""
        return annealing.estimate_move_work(gate_count, count_blocks(self._rows.inputs))

    def run_epochs(self, jobs: Sequence[tuple[np.ndarray, Epoch]]) -> list[EpochResult]:
        """Run each (genome, epoch) pair of `jobs` on a separate worker."""
        final, best, sizes = jax.device_get(self.kernel(*self.build_arguments(jobs)))
        return [
            EpochResult(self._pack_genome(final, i), self._pack_genome(best, i), int(sizes[i]))
            for i in range(len(jobs))
        ]

    def build_arguments(self, jobs: Sequence[tuple[np.ndarray, Epoch]]) -> tuple:
        """Stack `jobs` into the arguments of `kernel`. Unused workers repeat the first job."""
        shards = [(self._unpack_genome(genome), epoch) for genome, epoch in jobs]
        shards += [shards[0]] * (self.worker_count - len(shards))
        return self._rows, jax.tree.map(lambda *x: np.stack(x), *shards)

    def _unpack_genome(self, genome: np.ndarray) -> Circuit:
        outputs, nodes = self._space.split_genome(np.asarray(genome, np.int32))
        input_count = self._space.logic.inputs
        signal_count = input_count + len(nodes)
        padded = np.pad(nodes, ((input_count, self._slot_count - signal_count), (0, 0)))
        return Circuit(padded, outputs, np.int32(signal_count))  # type: ignore[arg-type]

    def _pack_genome(self, circuits: SlotCircuit, worker: int) -> np.ndarray:
        nodes, outputs, order, signal_count = (np.asarray(x[worker]) for x in circuits)
        signal_by_slot = np.zeros(self._slot_count, np.int32)
        signal_by_slot[order[:signal_count]] = np.arange(int(signal_count))
        nodes = nodes[order[self._space.logic.inputs : signal_count]]
        nodes[:, 1:] = signal_by_slot[nodes[:, 1:]]
        return np.concatenate([signal_by_slot[outputs], nodes.ravel()])
