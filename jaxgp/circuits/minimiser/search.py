"""Multi-start annealing: one chain per solved run, with restarts between rounds.

Chains advance in *epochs*. A *round* is a sequence of epochs over which the temperature falls to 0.
After a round, a chain that is unlikely to match the *leader*, the chain with the smallest circuit,
restarts from an untried circuit, the leader's circuit or a new one. Wall-clock time determines only
the number of epochs, and the number of cores has no effect on the result.
"""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxgp import rng
from jaxgp.base.serialised_names import deserialise_fields, serialise_fields, serialised_names
from jaxgp.circuits.graph.kernels import NODE_WIDTH
from jaxgp.circuits.graph.space import GraphTask
from jaxgp.circuits.minimiser import cofactors
from jaxgp.circuits.minimiser.annealing import PROBABILITY_SCALE, Epoch
from jaxgp.circuits.minimiser.workers import EpochResult, WorkerPool, compute_gate_capacity
from jaxgp.circuits.netlist import Netlist
from jaxgp.core.method import Solution
from jaxgp.core.space import OUTPUT_SEPARATOR

# A step takes about 10 microseconds on one core.
WORK_PER_STEP = 128
# Steps per epoch double up to _MAX_EPOCH_STEPS per chain, or _TOTAL_EPOCH_STEPS over all chains.
_MIN_EPOCH_STEPS, _MAX_EPOCH_STEPS, _TOTAL_EPOCH_STEPS = 1 << 10, 1 << 15, 1 << 19
# A round has min(epoch_count / 4, gate_count**2 / 1000) epochs, and at least one.
_EPOCH_COUNT_DIVISOR, _SQUARED_SIZE_DIVISOR = 4, 1000
# The best initial temperature depends on the function, so chains alternate between 1/8 and 7/8.
INITIAL_TEMPERATURES = (PROBABILITY_SCALE // 8, PROBABILITY_SCALE * 7 // 8)
# A chain restarts if, at its latest rate, it needs more rounds than this to match the leader.
_MAX_CATCH_UP_ROUNDS = 2
# A chain restarts after 3 rounds without improvement. The leader stops being copied after 3 such
# rounds, and restarts after 12.
_MAX_STALLED_ROUNDS, _MAX_LEADER_STALLED_ROUNDS = 3, 12
# An initial circuit is discarded if its size divided by the smallest size exceeds this ratio.
_MAX_START_SIZE_RATIO = 3
INITIAL_EFFORT, _RESTART_EFFORT = 150_000_000, 3_000_000
# A sweep is one move per gate. Shorter rounds start at a proportionally lower temperature.
_SWEEPS_FOR_FULL_TEMPERATURE = 200
_MIN_SWEEPS_BEFORE_RESTART = 4


@serialised_names(
    "run",
    "circuit",
    "best",
    best_size="size",
    min_size="low",
    previous_min_size="before",
    stalled_rounds="idle_rounds",
)
@dataclass
class AnnealingChain:
    """The state of one chain.

    Attributes:
        run: The index of the run whose result the chain improves.
        best_size: The gate count of the run's smallest circuit.
        circuit: The current genome.
        min_size: The minimum gate count since the last restart.
        previous_min_size: `min_size` at the start of the current round.
        stalled_rounds: The number of consecutive rounds in which `min_size` did not decrease.
        best: The run's smallest genome, or None while that is the solution of its search.
    """

    run: int
    best_size: int
    circuit: Any
    min_size: int
    previous_min_size: int
    stalled_rounds: int = 0
    best: Any = None


@serialised_names(
    "untried",
    "steps",
    "seconds",
    "round_start",
    "round_end",
    chains="walks",
    capacity="room",
    is_reproducible="repeatable",
    epoch_count="legs",
)
@dataclass
class AnnealerState:
    """A checkpoint after `epoch_count` complete epochs, which took `steps` and `seconds`.

    `is_reproducible` is false if it started from solutions that were already minimised.
    """

    chains: list[AnnealingChain]
    untried: list[Any]
    capacity: int
    is_reproducible: bool
    epoch_count: int = 0
    steps: int = 0
    seconds: float = 0.0
    round_start: int = 0
    round_end: int = 1


class MultiStartAnnealer:
    """A cell's `PostOptimiser`, which stops after `max_steps` per chain or `max_seconds` in all."""

    def __init__(
        self,
        task: GraphTask,
        seed: int,
        solutions: Mapping[int, Solution],
        checkpoint: bytes | None,
        max_steps: int,
        max_seconds: float | None,
    ) -> None:
        self._task, self._space = task, task.space
        self._seed = seed
        self._solutions = solutions
        self._max_steps, self._max_seconds = max_steps, max_seconds
        self.total = max_steps if max_seconds is None else int(np.ceil(max_seconds))
        self.unit = "steps" if max_seconds is None else "seconds"
        stored: Any = json.loads(checkpoint) if checkpoint else {"walks": []}
        if [chain["run"] for chain in stored["walks"]] == list(solutions):
            chains = [deserialise_fields(AnnealingChain, chain) for chain in stored["walks"]]
            self._state = deserialise_fields(AnnealerState, stored | {"walks": chains})
        else:
            self._state = self._create_state(is_reproducible=checkpoint is None)
        self._best_size = min(chain.best_size for chain in self._state.chains)
        self._epoch_results: list[EpochResult] = []
        # An epoch that `max_steps` truncates counts for the results, but not for the checkpoint.
        self._is_truncated = False

    @property
    def is_done(self) -> bool:
        if self._epoch_results:
            return self._is_truncated
        is_timed_out = self._max_seconds is not None and self._state.seconds >= self._max_seconds
        return is_timed_out or self._state.steps >= self._max_steps or self._best_size == 0

    def run_chunk(self) -> tuple[int, str]:
        """Run the current epoch of one chain per worker; return the progress and a status."""
        state, pool = self._state, self._pool
        start_time = time.monotonic()
        indices = range(len(self._epoch_results), len(state.chains))[: pool.worker_count]
        results = pool.run_epochs([(state.chains[i].circuit, self._plan_epoch(i)) for i in indices])
        self._epoch_results += results
        self._best_size = min(self._best_size, *(result.best_size for result in results))
        if len(self._epoch_results) == len(state.chains):
            self._is_truncated = state.steps + self._epoch_steps > self._max_steps
            if not self._is_truncated:
                self._commit_epoch()
        state.seconds += time.monotonic() - start_time
        progress = state.steps if self._max_seconds is None else int(state.seconds)
        return min(progress, self.total), f"({self._best_size:,} gates)"

    def serialise_state(self) -> bytes:
        """Serialise the state after the last complete epoch as JSON."""
        chains = [serialise_fields(chain) for chain in self._state.chains]
        state = serialise_fields(self._state) | {"walks": chains}
        return json.dumps(state, default=np.ndarray.tolist).encode()

    def get_settings(self) -> dict[str, Any]:
        """Return the settings to store, with the number of steps that were actually run."""
        steps = self._max_steps if self._is_truncated else max(self._state.steps, 1)
        if self._state.is_reproducible:
            return {"minimise_steps": steps}
        return {"minimise_steps": steps, "minimise_for": None}

    def get_results(self) -> dict[int, Solution]:
        """Return the improved solutions, by run index."""
        improved = {}
        for index, chain in enumerate(self._state.chains):
            best, size = chain.best, chain.best_size
            if self._is_truncated and self._epoch_results[index].best_size < size:
                _, best, size = self._epoch_results[index]
            if size < self._solutions[chain.run].size:
                text = OUTPUT_SEPARATOR.join(self._space.to_text(best))
                improved[chain.run] = Solution(text, size)
        return improved

    @cached_property
    def _pool(self) -> WorkerPool:
        state = self._state
        return WorkerPool(self._task.table, self._space, state.capacity, len(state.chains))

    @cached_property
    def _expansion_sets(self) -> list[tuple[int, ...]]:
        return cofactors.list_expansion_sets(self._task.table, self._space.logic)

    @property
    def _epoch_steps(self) -> int:
        limit = max(_MIN_EPOCH_STEPS, _TOTAL_EPOCH_STEPS // len(self._state.chains))
        return min(_MIN_EPOCH_STEPS << min(self._state.epoch_count, 16), _MAX_EPOCH_STEPS, limit)

    def _create_state(self, is_reproducible: bool) -> AnnealerState:
        """Create the chains from the best solution and initial circuits, then other solutions."""
        ranked = sorted(self._solutions.values(), key=lambda solution: solution.size)
        starts = [self._parse_solution(ranked[0])]
        if not self._task.user_start:
            max_gates = _MAX_START_SIZE_RATIO * ranked[0].size
            for expansions in self._expansion_sets:
                if (
                    start := self._build_start_genome(expansions, INITIAL_EFFORT, 0, max_gates)
                ) is not None:
                    starts.append(start)
        starts.sort(key=len)
        max_gates = _MAX_START_SIZE_RATIO * self._count_gates(starts[0])
        starts = [start for start in starts if self._count_gates(start) <= max_gates]
        for solution in ranked[1 : 1 + max(len(ranked) - len(starts), 0)]:
            starts.append(starts[0] if solution == ranked[0] else self._parse_solution(solution))
        sizes = [self._count_gates(start) for start in starts]
        chains = [
            AnnealingChain(run, solution.size, starts[index], sizes[index], sizes[index])
            for index, (run, solution) in enumerate(self._solutions.items())
        ]
        capacity = compute_gate_capacity(self._space, max(sizes))
        return AnnealerState(chains, starts[len(chains) :], capacity, is_reproducible)

    def _count_gates(self, genome: Any) -> int:
        return (len(genome) - self._space.outputs) // NODE_WIDTH

    def _parse_solution(self, solution: Solution) -> np.ndarray:
        logic = self._space.logic
        texts = solution.text.split(OUTPUT_SEPARATOR)
        return self._space.from_netlist(Netlist.from_texts(texts, logic.gates, logic.inputs))

    def _build_start_genome(
        self, expansions: Sequence[int], effort: int, salt: int, max_gates: int
    ) -> np.ndarray | None:
        """Build the genome of an initial circuit, or return None if it exceeds `max_gates`."""
        max_gates = min(max_gates, self._space.gate_limit)
        netlist = cofactors.build_initial_circuit(
            self._task.table,
            self._task.logic,
            expansions,
            effort,
            f"{self._seed} {salt}",
            max_gates,
        )
        return self._space.from_netlist(netlist) if netlist else None

    def _derive_epoch_key(self, chain_index: int) -> rng.Key:
        entropy = [self._seed, self._state.chains[chain_index].run, self._state.epoch_count]
        return rng.Key(*np.random.SeedSequence(entropy).generate_state(2))

    def _estimate_sweep_work(self, chain: AnnealingChain) -> int:
        size = chain.previous_min_size
        return max(size, 1) * self._pool.estimate_move_work(size)

    def _plan_epoch(self, chain_index: int) -> Epoch:
        state = self._state
        round_length = state.round_end - state.round_start
        round_work = round_length * self._epoch_steps * WORK_PER_STEP
        sweep_work = self._estimate_sweep_work(state.chains[chain_index])
        full_work = _SWEEPS_FOR_FULL_TEMPERATURE * sweep_work
        peak = INITIAL_TEMPERATURES[chain_index % len(INITIAL_TEMPERATURES)]
        peak = max(peak * min(round_work, full_work) // full_work, 1)
        max_work = min(self._epoch_steps, self._max_steps - state.steps) * WORK_PER_STEP
        temperature = peak * (state.round_end - state.epoch_count) // round_length
        cooling_interval = min(round_work // peak, 1 << 30)
        schedule = np.array([max_work, temperature, cooling_interval], np.int32)
        return Epoch(self._derive_epoch_key(chain_index), *schedule)

    def _commit_epoch(self) -> None:
        state, steps = self._state, self._epoch_steps
        state.steps += steps
        state.epoch_count += 1
        for chain, result in zip(state.chains, self._epoch_results, strict=True):
            chain.circuit = result.final
            chain.min_size = min(chain.min_size, result.best_size)
            if result.best_size < chain.best_size:
                chain.best, chain.best_size = result.best, result.best_size
        self._epoch_results = []
        if state.epoch_count == state.round_end:
            self._restart_lagging_chains(
                (state.round_end - state.round_start) * steps * WORK_PER_STEP
            )
            size_limit = self._best_size**2 // _SQUARED_SIZE_DIVISOR
            round_length = max(min(state.epoch_count // _EPOCH_COUNT_DIVISOR, size_limit), 1)
            state.round_start, state.round_end = state.round_end, state.round_end + round_length

    def _restart_lagging_chains(self, round_work: int) -> None:
        chains = self._state.chains
        for chain in chains:
            has_improved = chain.min_size < chain.previous_min_size
            chain.stalled_rounds = 0 if has_improved else chain.stalled_rounds + 1
        leader = min(chains, key=lambda chain: (chain.min_size, -chain.stalled_rounds))
        # The loop may restart the leader, so its values are read first.
        leader_circuit, leader_size = leader.circuit, leader.min_size
        is_leader_stalled = leader.stalled_rounds >= _MAX_STALLED_ROUNDS
        for index, chain in enumerate(chains):
            improvement = chain.previous_min_size - chain.min_size
            is_slow = chain.min_size - leader_size > _MAX_CATCH_UP_ROUNDS * improvement
            max_stalled = _MAX_LEADER_STALLED_ROUNDS if chain is leader else _MAX_STALLED_ROUNDS
            may_restart = round_work >= _MIN_SWEEPS_BEFORE_RESTART * self._estimate_sweep_work(
                chain
            )
            if may_restart and (is_slow or chain.stalled_rounds >= max_stalled):
                start = self._choose_restart_genome(index, is_leader_stalled)
                chain.circuit = leader_circuit if start is None else start
                chain.min_size = self._count_gates(chain.circuit)
                chain.stalled_rounds = 0
            chain.previous_min_size = chain.min_size

    def _choose_restart_genome(
        self, chain_index: int, is_leader_stalled: bool
    ) -> np.ndarray | None:
        """Return an untried genome, or a new one if `is_leader_stalled`, or else None."""
        if self._state.untried:
            return self._state.untried.pop(0)
        if not is_leader_stalled or not self._expansion_sets:
            return None
        salt = int(self._derive_epoch_key(chain_index).low)
        expansions = self._expansion_sets[salt % len(self._expansion_sets)]
        return self._build_start_genome(expansions, _RESTART_EFFORT, salt, self._state.capacity)
