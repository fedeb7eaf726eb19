"""Generational GP on a population of trees that is stored without padding and bred by all cores.

The host holds two generations. Selection, variation and scoring are the code that
`GeneticProgramming.step` uses, so the runs are identical.
"""

import math
from collections import deque
from collections.abc import Callable
from itertools import chain, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import ceil_div, read_slice, round_up_to_multiple, set_row
from jaxgp.base.errors import require
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core.behaviour import BehaviourSummary
from jaxgp.core.large_population import KernelExecutor, LargePopulation, StepInputs
from jaxgp.core.method import Individuals
from jaxgp.core.problem import Problem
from jaxgp.core.score import Score
from jaxgp.core.scoring import is_float
from jaxgp.core.tally import Tally
from jaxgp.methods.gp.breeding import Breeder, count_block_pairs, flatten_pairs
from jaxgp.methods.gp.evaluation import Candidates
from jaxgp.trees.columns import SLICE_WIDTH
from jaxgp.trees.packing import PackedTrees, pack_trees
from jaxgp.trees.space import TreeSpace

# An offset within a segment must fit in 32 bits.
SEGMENT_BYTES = 1 << 28
# Measured peak memory for trees of about 40 nodes. Larger trees are checked as they are stored.
BYTES_PER_TREE = 200
# The maximum number of blocks that a core breeds in one kernel call.
BLOCKS_PER_CHUNK = 16
# JAX shares an array with a CPU device without copying only if it has this alignment.
_ALIGNMENT = 64


class TreeScores(NamedTuple):
    """The per-tree values that a tally records, with behaviour summaries if the run is observed."""

    sizes: Any
    errors: Any
    work: Any
    verdicts: Any
    digest_low: Any = None
    digest_high: Any = None
    depths: Any = None


class WorkChunk(NamedTuple):
    """One core's work: `count` trees from position `start` on, and their parents' indices."""

    start: Any
    count: Any
    parents: Any


@serialised_names("errors", "sizes", "symbols")
class SavedPopulation(NamedTuple):
    """The state in a checkpoint. `symbols` is last because its length varies."""

    errors: Any
    sizes: Any
    symbols: Any


def can_pack_genomes(problem: Problem, tally: Tally) -> bool:
    """Return whether genomes are trees without constants, and scores are only integer errors."""
    has_plain_trees = isinstance(problem.space, TreeSpace) and hasattr(tally.best, "shape")
    return has_plain_trees and not is_float(tally.errors) and tally.passed is None


class LargeTreePopulation(LargePopulation):
    """The state of a run of `method`, a `GeneticProgramming`, on trees padded to `width`."""

    def __init__(self, method: Any, width: int) -> None:
        self._method = method
        self._width = width

    @property
    def state_shapes(self) -> SavedPopulation:
        per_tree = jax.ShapeDtypeStruct((self._method.population,), np.int32)
        return SavedPopulation(per_tree, per_tree, jax.ShapeDtypeStruct((0,), np.uint8))

    @property
    def required_bytes(self) -> int:
        return self._method.population * BYTES_PER_TREE

    def allocate_memory(self, executor: KernelExecutor, max_bytes: int) -> None:
        self._executor = executor
        tree_count = self._method.population
        self._parents = PackedPopulation(tree_count, self._width, max_bytes // 3)
        self._offspring = PackedPopulation(tree_count, self._width, max_bytes // 3)
        self._block_size = _get_block_size(self._width)
        self._blocks_per_core = ceil_div(tree_count, self._block_size * executor.device_count)
        self._chunk_size = self._block_size * min(BLOCKS_PER_CHUNK, self._blocks_per_core)
        buffer_bytes = self._chunk_size * round_up_to_multiple(self._width, SLICE_WIDTH)
        self._buffers = deque(executor.allocate_buffer(buffer_bytes) for _ in range(2))

    def init(self) -> None:
        self._append_trees(_draw_chunk, 0, self._method.population, np.zeros(0, np.int32))
        self._finish_generation()

    def step(self) -> None:
        method, scores = self._method, self._parents.scores
        if method.elites:
            # Trees at negative positions are only copied. The first position must be even.
            elites = method.survival.select_elites(scores.errors)
            self._append_trees(_breed_chunk, -2 * method.elites, method.elites, elites)
        block_count = self._blocks_per_core * self._executor.device_count
        block_starts = np.arange(block_count, dtype=np.int32) * np.int32(self._block_size)
        selected = self._executor.run_sharded_kernel(
            _select_parents, (scores.errors, scores.sizes), block_starts
        )
        child_count = method.population - method.elites
        self._append_trees(_breed_chunk, 0, child_count, np.asarray(selected).reshape(-1))
        self._finish_generation()

    def export_state(self) -> SavedPopulation:
        scores = self._parents.scores
        return SavedPopulation(scores.errors, scores.sizes, self._parents.concatenate_symbols())

    def import_state(self, state: SavedPopulation) -> None:
        self._parents.append_trees(state.symbols, TreeScores(state.sizes, state.errors, 0, 0))

    def _finish_generation(self) -> None:
        self._parents, self._offspring = self._offspring, self._parents
        self._offspring.clear_trees()
        self._executor.finish_step(_record_generation, (self._parents.trees, self._parents.scores))

    def _append_trees(self, kernel: Callable, start: int, count: int, parents: np.ndarray) -> None:
        """Run `kernel` for `count` positions from `start` on, in rounds of one chunk per core."""
        round_size = self._executor.device_count * self._chunk_size

        def start_round(offset: int) -> tuple[np.ndarray, Any]:
            offsets = np.arange(offset, offset + round_size, self._chunk_size, dtype=np.int32)
            chunks = WorkChunk(
                offsets + start,
                np.clip(count - offsets, 0, self._chunk_size),
                np.resize(parents[offset : offset + round_size].astype(np.int32), round_size),
            )
            buffer = self._buffers.popleft()
            outputs = self._executor.run_sharded_kernel(kernel, self._parents.trees, chunks, buffer)
            self._buffers.append(outputs[0])
            return chunks.count, outputs

        # `pairwise` starts each round before the previous one is read, so no core waits.
        rounds: Any = chain(map(start_round, range(0, count, round_size)), [None])
        for (counts, outputs), _ in pairwise(rounds):
            for core, tree_count in enumerate(counts):
                self._append_chunk(outputs, core, tree_count)

    def _append_chunk(self, outputs: Any, core: int, tree_count: int) -> None:
        # No view of `outputs` may outlive this call, or JAX would copy the donated buffer.
        symbols, *columns = (np.asarray(x.addressable_data(core)) for x in jax.tree.leaves(outputs))
        scores = TreeScores(*(column.reshape(-1)[:tree_count] for column in columns))
        self._offspring.append_trees(symbols, scores)


def _get_block_size(width: int) -> int:
    return 2 * count_block_pairs(width)


def _select_parents(inputs: StepInputs, scores: tuple, block_starts: Array, _: None) -> Array:
    """Return a row of parent indices for each position in `block_starts`."""
    errors, sizes = scores
    select_parents = inputs.method.create_selector(inputs.key, errors, sizes=sizes)
    offsets = jnp.arange(_get_block_size(len(inputs.tally.best)), dtype=jnp.int32)
    return lax.map(lambda start: select_parents(start + offsets), block_starts)


def _draw_chunk(inputs: StepInputs, _: PackedTrees, chunk: WorkChunk, buffer: Array) -> tuple:
    method, problem, key, tally = inputs
    evaluator = method.create_evaluator(problem, key, tally)

    def draw_block(positions: Array, _: Array) -> Candidates:
        return evaluator.create_candidates(jax.vmap(problem.space.draw)(rng.fold(key, positions)))

    return _fill_chunk(inputs, draw_block, chunk, buffer)


def _breed_chunk(inputs: StepInputs, trees: PackedTrees, chunk: WorkChunk, buffer: Array) -> tuple:
    method, problem, key, tally = inputs
    evaluator = method.create_evaluator(problem, key, tally)
    breeder = Breeder(method.vary_pair, evaluator, key, method.population)

    def breed_block(positions: Array, parents: Array) -> Candidates:
        children = breeder.breed_pairs(positions[::2] // 2, parents, trees.__getitem__)
        return flatten_pairs(children, len(positions))

    return _fill_chunk(inputs, breed_block, chunk, buffer)


def _fill_chunk(
    inputs: StepInputs, create_block: Callable, chunk: WorkChunk, buffer: Array
) -> tuple[Array, TreeScores]:
    """Pack a chunk's new trees into `buffer`, which is reused to avoid an allocation."""
    block_size = _get_block_size(len(inputs.tally.best))

    def append_block(index: Array, carry: tuple) -> tuple:
        buffer, used_bytes, table = carry
        offset = index * block_size
        positions = chunk.start[0] + offset + jnp.arange(block_size, dtype=jnp.int32)
        parents = read_slice(chunk.parents, offset, block_size)
        trees, scores, verdicts = create_block(positions, parents)
        sizes = inputs.problem.space.size(trees)
        columns = [sizes, scores.errors, scores.work, verdicts]
        if behaviours := scores.behaviour:
            columns += [*behaviours.digest, behaviours.depth]
        table = jax.tree.map(
            lambda row, rows: set_row(rows, index, jnp.broadcast_to(row, block_size)),
            TreeScores(*columns),
            table,
        )
        return pack_trees(buffer, used_bytes, trees, sizes), used_bytes + sizes.sum(), table

    column_count = len(TreeScores._fields)
    if not inputs.tally.observed:
        column_count -= len(TreeScores._field_defaults)
    zeros = jnp.zeros((len(chunk.parents) // block_size, block_size), jnp.int32)
    initial = buffer, jnp.int32(0), TreeScores(*[zeros] * column_count)
    buffer, _, table = lax.fori_loop(0, ceil_div(chunk.count[0], block_size), append_block, initial)
    return buffer, table


def _record_generation(inputs: StepInputs, generation: tuple) -> tuple[Individuals, Tally]:
    trees, (sizes, errors, work, verdicts, *digest, depths) = generation
    tally = inputs.tally.record(inputs.problem, trees, Score(errors, work), verdicts)
    behaviours = BehaviourSummary(jax.tree.map(jnp.uint32, tuple(digest)), sizes, depths)
    return Individuals(None, errors, behaviours), tally


class PackedPopulation:
    """Storage for `count` trees of at most `width` nodes, which every core reads without copying.

    The trees are contiguous within segments, which total at most `max_bytes`. Only the pages that
    are written use physical memory.
    """

    def __init__(self, count: int, width: int, max_bytes: int) -> None:
        length = max(min(count * width, SEGMENT_BYTES, max_bytes), width)
        segment_count = min(ceil_div(count, length // width), max(max_bytes // length, 1))
        self.symbols = _allocate_aligned_array((segment_count, length + SLICE_WIDTH), np.uint8)
        self.addresses = _allocate_aligned_array((count, 3), np.int32)
        self.trees = PackedTrees(self.symbols, self.addresses, width)
        self.scores = TreeScores(
            *(_allocate_aligned_array((count,), np.int32) for _ in TreeScores._fields)
        )
        self.clear_trees()

    def clear_trees(self) -> None:
        """Remove all trees."""
        self._tree_count = 0
        self._segment_lengths = [0]

    def append_trees(self, symbols: np.ndarray, scores: TreeScores) -> None:
        """Append the trees packed contiguously at the start of `symbols`, with their `scores`."""
        sizes = scores.sizes
        for column, values in zip(self.scores, scores, strict=True):
            if values is not None:
                column[self._tree_count : self._tree_count + len(sizes)] = values
        while len(sizes):
            segment = len(self._segment_lengths) - 1
            start = self._segment_lengths[segment]
            require(
                segment < len(self.symbols),
                f"the population has outgrown {self.symbols.nbytes / 2**30:.2f} GiB: reduce "
                "population or max_size, or increase memory",
            )
            ends = np.cumsum(sizes, dtype=np.int64)
            count = int(np.searchsorted(ends, self.symbols.shape[1] - SLICE_WIDTH - start, "right"))
            length = int(ends[count - 1]) if count else 0
            self.symbols[segment, start : start + length] = symbols[:length]
            addresses = self.addresses[self._tree_count : self._tree_count + count]
            addresses[:, 0] = segment
            addresses[:, 1] = start + ends[:count] - sizes[:count]
            addresses[:, 2] = sizes[:count]
            self._tree_count += count
            self._segment_lengths[segment] += length
            symbols, sizes = symbols[length:], sizes[count:]
            if len(sizes):
                self._segment_lengths.append(0)

    def concatenate_symbols(self) -> np.ndarray:
        """Return the symbols of all trees in one array."""
        segments = zip(self.symbols, self._segment_lengths, strict=False)
        return np.concatenate([segment[:length] for segment, length in segments])


def _allocate_aligned_array(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _ALIGNMENT, np.uint8)
    return buffer[-buffer.ctypes.data % _ALIGNMENT :][:byte_count].view(dtype).reshape(shape)
