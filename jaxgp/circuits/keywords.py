"""The types of the keyword arguments of `circuit` and `circuit_cell`."""

from collections.abc import Sequence
from pathlib import Path

from jaxgp.api.keywords import (
    CellKeywords,
    CgpKeywords,
    ExecutionKeywords,
    GpKeywords,
    TreeKeywords,
)
from jaxgp.circuits.gates import Gate


class CircuitCellKeywords(CellKeywords, TreeKeywords, GpKeywords, CgpKeywords, total=False):
    """The settings of a circuit search with any built-in method."""

    inputs: int | None
    outputs: str | Sequence[str] | None
    gate_set: str | Sequence[str | Gate] | None
    max_gates: int | None
    minimise: bool | None
    minimise_steps: int | None
    minimise_for: float | None
    start: Path | str | None
    output_rate: float | None
    rewire_rate: float | None
    reweigh_every: int | None


class CircuitKeywords(CircuitCellKeywords, ExecutionKeywords, total=False):
    """The settings of a circuit search, and its execution options."""
