"""The task for a truth table with tree methods, which has one problem per output."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from jaxtyping import Array

from jaxgp.backend.array_ops import gather_rows
from jaxgp.base.errors import require
from jaxgp.circuits.gates import format_gates, why_inexpressible
from jaxgp.circuits.scoring import Logic, find_wrong_rows, score_with_sizes
from jaxgp.circuits.truth_table import TruthTable, unpack_rows
from jaxgp.core.behaviour import BehaviourSummary, compute_digest
from jaxgp.core.genomes import Genome
from jaxgp.core.problem import Problem
from jaxgp.core.score import Score
from jaxgp.core.scoring import sum_case_errors
from jaxgp.core.space import Space
from jaxgp.trees.space import TreeSpace


@dataclass(frozen=True)
class CircuitProblem(Problem):
    """One output of a table. A tree's error is the number of care rows that it gets wrong.

    Each row is one case. If some rows are don't-cares for every output, `rows` lists the others.
    """

    logic: Logic
    space: TreeSpace
    on: np.ndarray
    care: np.ndarray
    rows: np.ndarray | None = None
    observed: bool = False
    has_integer_errors = True

    @property
    def cpu_lanes(self) -> int:
        return max(1, 1024 // len(self.on))

    def with_behaviour(self) -> "CircuitProblem":
        return replace(self, observed=True)

    def score(self, genome: Genome) -> Score:
        if self.observed:
            return self._score_rows(genome, None)._replace(cases=None)
        return Score(
            *score_with_sizes(self.logic, genome, self.on, self.care, self.space.depth_bound)
        )

    @property
    def declared_case_count(self) -> int:
        return 1 << self.logic.inputs if self.rows is None else len(self.rows)

    def score_cases(self, genome: Genome) -> Score:
        return self._score_rows(genome, self.rows)

    def score_sample(self, genome: Genome, chosen: Array) -> Score:
        return self._score_rows(
            genome, chosen if self.rows is None else gather_rows(self.rows, chosen)
        )

    def _score_rows(self, genome: Genome, rows: Any) -> Score:
        max_depth = self.space.depth_bound
        wrong, nodes, depth = find_wrong_rows(
            self.logic, genome, self.on, self.care, max_depth, rows, self.observed
        )
        behaviour = (
            BehaviourSummary(compute_digest(wrong.words), nodes, depth) if self.observed else None
        )
        return Score(sum_case_errors(wrong), nodes, cases=wrong, behaviour=behaviour)


@dataclass(frozen=True)
class CircuitTask:
    """A truth table, the gate set to implement it with, and the circuit representation.

    Attributes:
        table: The target.
        logic: The number of inputs and the gate set.
        space: The representation of the circuits.
    """

    table: TruthTable
    logic: Logic
    space: Space

    def __post_init__(self) -> None:
        reason = why_inexpressible(self.logic.gates, self.table)
        require(reason is None, str(reason))

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def checksum(self) -> int:
        return _compute_checksum(self.table)

    def problems(self) -> list[Problem]:
        table = self.table
        space = cast(TreeSpace, self.space)
        is_care_row = unpack_rows(np.bitwise_or.reduce(table.care), table.rows)
        rows = (
            np.flatnonzero(is_care_row).astype(np.int32)
            if is_care_row.any() and not is_care_row.all()
            else None
        )
        pairs = zip(table.on, table.care, strict=True)
        return [CircuitProblem(self.logic, space, on, care, rows) for on, care in pairs]

    def describe(self) -> dict[str, Any]:
        return describe_table(self.table, self.logic) | {"space": self.space}


def _compute_checksum(table: TruthTable) -> int:
    return zlib.crc32(np.stack([table.on, table.care]).astype("<u4").tobytes())


def describe_table(table: TruthTable, logic: Logic) -> dict[str, Any]:
    """Return the metadata that identifies `table` and the gate set in stored results."""
    return {
        "domain": "circuits",
        "name": table.name,
        "checksum": _compute_checksum(table),
        "input_names": list(table.input_names),
        "output_names": list(table.output_names),
        "gate_set": format_gates(logic.gates),
        "space": None,
        **({"notes": list(table.notes)} if table.notes else {}),
    }
