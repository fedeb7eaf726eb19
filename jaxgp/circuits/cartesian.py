"""A truth table as a problem for Cartesian GP, in which each node is a gate."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp.backend.array_ops import (
    allocate_scratch,
    ceil_div,
    gather_rows,
    get_row,
    make_dependent_zero,
    materialise_values,
    read_slice,
    round_up_to_power_of_two,
    set_row,
    write_slice,
)
from jaxgp.backend.layouts import is_cpu_layout
from jaxgp.circuits.gates import Gate
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.problem import CircuitTask
from jaxgp.circuits.scoring import Logic, count_bits
from jaxgp.circuits.truth_table import TruthTable, Words, make_input_columns, pack_rows, unpack_rows
from jaxgp.core.problem import Problem
from jaxgp.core.score import Count, Score
from jaxgp.methods.cgp.active_nodes import (
    EvaluationOrder,
    IncrementalProblem,
    get_capacity,
    get_entry,
)
from jaxgp.methods.cgp.genome import CartesianSpace, Genes, Graph

# Words per chunk of rows. The GPU value is lower because a thread has little local memory.
_CPU_CHUNK_WORDS, _GPU_CHUNK_WORDS = 64, 2
# Evaluations per step = _CHUNKS_PER_STEP / the number of CPU chunks in the table.
_CHUNKS_PER_STEP = 2048


@dataclass(frozen=True, kw_only=True)
class GateGraphSpace(CartesianSpace):
    """Cartesian genomes whose leaves are the table's inputs and whose functions are `gates`."""

    gates: tuple[Gate, ...]

    def to_text(self, genome: Graph) -> list[str]:
        """Format `genome` as one string per output."""
        rows = genome.genes[: self.output_offset].reshape(self.node_count, -1).tolist()
        nodes = [(self.gates[gate], tuple(fanins[: self.arities[gate]])) for gate, *fanins in rows]
        outputs = genome.genes[self.output_offset :].tolist()
        return Netlist(self.leaf_count, tuple(nodes), tuple(outputs)).to_texts()

    @property
    def anf_masks(self) -> Words:
        """Each gate's algebraic normal form, with coefficients as all-zero or all-one words.

        Term k is the product of the arguments whose bits are set in k.
        """
        term_count = 1 << max(self.arities)

        def compute_coefficient(gate: Gate, term: int) -> int:
            rows = (row % (1 << gate.arity) for row in range(term_count) if row & term == row)
            return sum(gate.table >> row for row in rows) % 2

        table = [[compute_coefficient(gate, k) for k in range(term_count)] for gate in self.gates]
        masks = np.array(table, np.uint32) * ~np.uint32(0)
        return np.pad(masks, ((0, round_up_to_power_of_two(len(masks)) - len(masks)), (0, 0)))


@dataclass(frozen=True)
class GateGraphProblem(IncrementalProblem):
    """A problem whose errors are the wrong bits of all outputs. It stores only care rows."""

    space: GateGraphSpace
    anf_masks: Words
    inputs: Words
    on: Words
    care: Words
    has_integer_errors = True

    @property
    def declared_case_count(self) -> int:
        return self.space.output_count << self.space.leaf_count

    @property
    def _chunk_words(self) -> int:
        return min(self.on.shape[1], _CPU_CHUNK_WORDS if is_cpu_layout() else _GPU_CHUNK_WORDS)

    @property
    def _chunk_count(self) -> int:
        return self.on.shape[1] // self._chunk_words

    @property
    def _caches_parent(self) -> bool:
        """Whether the cache also stores the parent's node values: true if there is one chunk."""
        return self._chunk_count == 1

    def allocate_cache(self) -> Array:
        row_count = get_capacity(self.space) * (2 if self._caches_parent else 1)
        return allocate_scratch((row_count, self._chunk_words), jnp.uint32)

    def update_cache(self, cache: Array, genes: Genes, order: EvaluationOrder) -> Array:
        if not self._caches_parent:
            return cache
        cache = self._evaluate_nodes(cache, genes, order, 0)
        return self._copy_changed_rows(cache, order, 0, get_capacity(self.space))

    def score_nodes(
        self, cache: Array, genes: Genes, order: EvaluationOrder
    ) -> tuple[Array, Score]:
        def score_chunk(chunk: Count, carry: tuple[Array, Count]) -> tuple[Array, Count]:
            cache, errors = carry
            cache = self._evaluate_nodes(cache, genes, order, chunk)
            on, care = self._read_chunk(self.on, chunk), self._read_chunk(self.care, chunk)
            wrong_bits = (gather_rows(cache, genes[self.space.output_offset :]) ^ on) & care
            return cache, errors + count_bits(wrong_bits).sum(dtype=jnp.int32)

        cache, errors = lax.fori_loop(0, self._chunk_count, score_chunk, (cache, jnp.int32(0)))
        if self._caches_parent:
            order = order._replace(changed_start=order.changed_start + make_dependent_zero(errors))
            cache = self._copy_changed_rows(cache, order, get_capacity(self.space), 0)
        return cache, Score(errors, order.end - order.start)

    def _locate_row(self, signal: Count) -> Count:
        return signal & get_capacity(self.space) - 1

    def _read_chunk(self, words: Words, chunk: Count | int) -> Array:
        return read_slice(jnp.asarray(words), chunk * self._chunk_words, self._chunk_words, axis=1)

    def _evaluate_nodes(
        self, cache: Array, genes: Genes, order: EvaluationOrder, chunk: Count | int
    ) -> Array:
        def evaluate_node(node: Count, cache: Array) -> Array:
            gate, *arguments = self.space.get_node(genes, node)
            terms = list(get_entry(jnp.asarray(self.anf_masks), gate))
            for signal in arguments:
                value = get_row(cache, self._locate_row(signal))
                terms = [a ^ (b & value) for a, b in zip(terms[::2], terms[1::2], strict=True)]
            return set_row(cache, self._locate_row(node), materialise_values(terms[0]))

        cache = write_slice(cache, 0, self._read_chunk(self.inputs, chunk))
        return order.fold_nodes(evaluate_node, cache, changed_only=self._caches_parent)

    def _copy_changed_rows(
        self, cache: Array, order: EvaluationOrder, source: int, target: int
    ) -> Array:
        """Copy the changed nodes' values from row offset `source` to row offset `target`."""

        def copy_row(node: Count, cache: Array) -> Array:
            row = self._locate_row(node)
            return set_row(cache, row + target, materialise_values(get_row(cache, row + source)))

        return order.fold_nodes(copy_row, cache, changed_only=True)


def _pack_care_rows(table: TruthTable) -> list[Words]:
    """Pack the inputs, `on` and `care` on the care rows, padded to full chunks on any device."""
    is_care_row = unpack_rows(np.bitwise_or.reduce(table.care), table.rows)
    arrays = [
        np.stack([pack_rows(unpack_rows(column, table.rows)[is_care_row]) for column in columns])
        for columns in (make_input_columns(table.inputs), table.on, table.care)
    ]
    word_count = arrays[0].shape[1]
    chunk_words = min(_CPU_CHUNK_WORDS, round_up_to_power_of_two(word_count))
    padding = ceil_div(max(word_count, 1), chunk_words) * chunk_words - word_count
    return [np.pad(array, ((0, 0), (0, padding))) for array in arrays]


@dataclass(frozen=True)
class CartesianTask(CircuitTask):
    """A truth table for Cartesian GP. `columns` holds its packed inputs, `on` and `care`."""

    space: GateGraphSpace
    columns: list[Words]

    @classmethod
    def from_table(cls, table: TruthTable, logic: Logic, node_count: int) -> "CartesianTask":
        """Create the task of implementing `table` with `node_count` nodes of `logic`'s gates."""
        columns = _pack_care_rows(table)
        chunk_count = ceil_div(columns[0].shape[1], _CPU_CHUNK_WORDS)
        space = GateGraphSpace(
            leaf_count=table.inputs,
            arities=tuple(gate.arity for gate in logic.gates),
            output_count=table.outputs,
            evaluations_per_step=_CHUNKS_PER_STEP // chunk_count,
            node_count=node_count,
            gates=logic.gates,
        )
        return cls(table, logic, space, columns)

    def problems(self) -> list[Problem]:
        return [GateGraphProblem(self.space, self.space.anf_masks, *self.columns)]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"space": {}}
