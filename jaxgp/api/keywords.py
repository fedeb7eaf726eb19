"""The types of the keyword arguments that searches share, for editors and type checkers.

Each key is a setting that a dataclass declares, with its help text and default. None selects the
default. `tests/api/test_keywords.py` checks that the keys and types match those declarations.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict


class ExecutionKeywords(TypedDict, total=False):
    """The fields of `ExecutionOptions`, none of which changes the result of a run."""

    out: Path | str | None
    device: str | None
    batch: int | None
    memory: float | None
    max_time: float | None
    shard: str | None
    history: bool | None
    progress: bool | None
    distributed: bool | None
    coordinator: str | None
    processes: int | None
    process_id: int | None


class CellKeywords(TypedDict, total=False):
    """The fields of `CellSettings`."""

    runs: int | None
    budget: int | None
    case_budget: int | None
    fitness: Callable | str | None
    measures: Any
    label: Any


class TreeKeywords(TypedDict, total=False):
    """The fields of `TreeSpace`."""

    initialisation: str | None
    gates: int | None
    initial_depth: int | None
    max_depth: int | None
    max_size: int | None
    inner_rate: float | None


class GpKeywords(TypedDict, total=False):
    """The fields of `GeneticProgramming`."""

    population: int | None
    generations: int | None
    selection: str | Callable | None
    tournament_size: int | None
    elites: int | None
    crossover: str | Callable | None
    crossover_rate: float | None
    mutation: str | Callable | None
    mutation_rate: float | None
    parsimony_size: float | None
    down_sample: float | None


class CgpKeywords(TypedDict, total=False):
    """The fields of `CartesianGP` that `GpKeywords` lacks."""

    nodes: int | None
    offspring: int | None
