"""One cell of an experiment: a task, a method and a run count."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from jaxgp.backend.layouts import use_engine_settings
from jaxgp.base.errors import InputError, require, require_range
from jaxgp.core.genomes import count_bytes, unpack_genomes
from jaxgp.core.method import Method
from jaxgp.core.problem import Task
from jaxgp.core.scoring import infer_score_shapes, is_float
from jaxgp.core.tally import MAX_BUDGET
from jaxgp.engine.generations import Measure, Observer, get_column_types, trace_statistic_shapes
from jaxgp.storage.details import FRONTS, GENERATIONS
from jaxgp.storage.directory import read_manifest
from jaxgp.storage.journal import MAX_RUNS, RUN_COLUMNS
from jaxgp.storage.manifest import CellRecord
from jaxgp.storage.migrations import DigestScheme, allows_generation_statistics, get_digest_scheme
from jaxgp.user_code.detection import has_user_code
from jaxgp.user_code.digest import digest_measure, digest_output_code
from jaxgp.user_code.settings import serialise_search, serialise_settings
from jaxgp.user_code.validation import translate_user_errors, validate_user_code

_UNPACK_CHUNK_BYTES = 1 << 22
_RESERVED_COLUMNS = {"cell", "label", "problem", "method", "solved", "best", *RUN_COLUMNS}


@dataclass(frozen=True)
class Cell:
    """Independent runs of one method on one task.

    Attributes:
        label: The cell's name in tables and reports.
        task: The problem, or one problem for each output.
        method: The search method, with its settings.
        method_name: The method's name in the manifest.
        runs: The number of runs.
        budget: The maximum evaluations of a run, divided equally among the task's problems.
            None uses the method's limit for each problem.
        measures: The name and function of each custom per-generation statistic.
        observer: Records per-generation statistics. `attach_observers` sets it.
        study: In a sweep, its `file`, any `runs` that override the file's, the index of this
            `cell`, and the `varied` settings.
    """

    label: str
    task: Task
    method: Method
    method_name: str
    runs: int
    budget: int | None = None
    measures: tuple[tuple[str, Measure], ...] = ()
    observer: Observer | None = None
    study: dict[str, Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        require_range("runs", self.runs, 1, MAX_RUNS)
        if self.budget is not None:
            require_range("budget", self.budget, 1, MAX_BUDGET)
            part_count = len(self.task.problems())
            require(
                self.budget >= part_count,
                f"the budget must be at least {part_count}, one evaluation for each output, "
                f"not {self.budget}",
            )

    @cached_property
    def has_user_code(self) -> bool:
        """Whether the problem, its space or the method contains user code."""
        problem = self.task.problems()[0]
        return has_user_code(problem, problem.space, self.method)

    def split_budget(self, part_count: int) -> int:
        """Compute the evaluation budget of each of a run's searches.

        Args:
            part_count: The number of problems in the task.

        Returns:
            An equal fraction of `budget`, or the method's limit if `budget` is None.
        """
        return self.method.limit if self.budget is None else self.budget // part_count

    def validate_definition(self) -> None:
        """Validate the cell's user code and column names. A successful result is cached.

        Raises:
            InputError: If user code breaks the protocol, or a column name is invalid.
        """
        _ = self.schema_options

    @cached_property
    def schema_options(self) -> dict[str, Any]:
        """The manifest's keys that `Schema.from_cell` reads, omitting those with default values."""
        problem = self.task.problems()[0]
        if self.has_user_code:
            validate_user_code(problem, self.method)
        with use_engine_settings():
            score = infer_score_shapes(problem)
            columns = problem.column_types()
        reserved_names = {*_RESERVED_COLUMNS, *self.method.get_step_columns()}
        if is_float(score.errors):
            reserved_names.remove("errors")
        for name in columns:
            require(
                str(name).isidentifier() and name not in reserved_names,
                f"{self.task.name} cannot have a column named {name!r}: choose an identifier "
                "that is not a built-in column",
            )
        options = {
            "float_errors": is_float(score.errors),
            "own_success": score.solved is not None,
            "columns": {name: column_type.__name__ for name, column_type in columns.items()},
        }
        return {key: value for key, value in options.items() if value}

    @cached_property
    def statistic_shapes(self) -> Any:
        """The shapes of the per-generation statistics, or None if there are none."""
        if not self.observer:
            return None
        self.validate_definition()
        with use_engine_settings(), translate_user_errors() if self.measures else nullcontext():
            return trace_statistic_shapes(self.observer, self.task.problems()[0], self.method)

    @cached_property
    def details(self) -> dict[str, dict[str, str]]:
        """The column names and types of each of the cell's `Details` tables."""
        tables = {GENERATIONS: get_column_types(self.statistic_shapes)} if self.observer else {}
        if self.method.keeps_front:
            dtypes = dict.fromkeys(("run", "output", "size"), "int")
            dtypes["errors"] = "float" if self.schema_options.get("float_errors") else "int"
            tables[FRONTS] = dtypes | self.schema_options.get("columns", {})
        return tables

    def format_packed_genomes(self, shapes: Any, packed: Sequence[bytes]) -> list[bytes]:
        """Convert genomes from the journal's binary format to text.

        Args:
            shapes: The shapes and dtypes of one genome.
            packed: The packed genomes.

        Returns:
            Each genome's text in UTF-8.
        """
        problem = self.task.problems()[0]
        chunk_size = max(1, _UNPACK_CHUNK_BYTES // count_bytes(shapes))
        texts: list[bytes] = []
        for start in range(0, len(packed), chunk_size):
            genomes = unpack_genomes(packed[start : start + chunk_size], shapes)
            texts += encode_strings(problem.results(genomes)[0])
        return texts

    def describe(self, scheme: DigestScheme = DigestScheme.CURRENT) -> CellRecord:
        """Build the cell's entry in the manifest, which a resume compares with the stored one.

        Args:
            scheme: The algorithm for the digests of user code.

        Returns:
            JSON data.

        Raises:
            InputError: If user code breaks the protocol.
        """
        self.validate_definition()
        problems = self.task.problems()
        with translate_user_errors() if self.has_user_code else nullcontext():
            problem_settings, method_settings = serialise_search(self.task, self.method, scheme)
        record: dict[str, Any] = {
            "label": self.label,
            "problem": problem_settings,
            "method": {"name": self.method_name, **method_settings},
            "budget": int(self.split_budget(len(problems))) * len(problems),
            "generation": int(self.method.generation),
        }
        if case_count := self.method.count_cases_per_evaluation(problems[0]):
            record["cases_each"] = float(case_count)
        record["step_columns"] = serialise_settings(self.method.get_step_columns())
        record |= self.schema_options
        if self.details:
            record["details"] = self.details
        if self.measures:
            with translate_user_errors():
                record["measures"] = {
                    name: {"digest": digest_measure(measure, problems[0], self.method)}
                    for name, measure in self.measures
                }
        is_current = scheme is DigestScheme.CURRENT
        if is_current and (digest := digest_output_code(problems[0], self.method)):
            record["results"] = {"digest": digest}
        record["runs"] = int(self.runs)
        if self.study:
            record["study"] = serialise_settings(self.study)
        return cast(CellRecord, record)


def encode_strings(texts: Sequence[Any]) -> Sequence[bytes]:
    """Encode `texts` in UTF-8, unless they are bytes already."""
    return texts if isinstance(texts[0], bytes) else [text.encode() for text in texts]


def _read_stored_cells(out: Path | str | None) -> list[CellRecord]:
    with suppress(InputError, OSError):
        return read_manifest(Path(out)).get("cells", []) if out else []
    return []


def attach_observers(cells: Sequence[Cell], history: bool, out: Path | str | None) -> list[Cell]:
    """Add an observer to each cell that records per-generation statistics.

    Args:
        cells: The experiment's cells.
        history: Whether the experiment records history.
        out: The output directory, or None. One that was started without statistics gains none.

    Returns:
        The cells, in the same order.

    Raises:
        InputError: If a cell has measures, but no history or no generations.
    """
    is_enabled = history and allows_generation_statistics(_read_stored_cells(out))
    new_cells = []
    for cell in cells:
        require(history or not cell.measures, "measures has no effect here: it needs history")
        hook = getattr(cell.method.individuals, "__func__", Method.individuals)
        if (is_enabled or cell.measures) and hook is not Method.individuals:
            generations = cell.split_budget(len(cell.task.problems())) // cell.method.generation
            observer = Observer.from_generation_count(int(generations), cell.measures)
            observed_cell = replace(cell, observer=observer)
            if observed_cell.statistic_shapes:
                cell = observed_cell
        require(
            cell.observer or not cell.measures,
            f"measures has no effect here: {cell.method_name} breeds no population in generations",
        )
        new_cells.append(cell)
    unobserved_methods = dict.fromkeys(cell.method_name for cell in new_cells if not cell.observer)
    if is_enabled and unobserved_methods:
        logging.getLogger("jaxgp").warning(
            "jaxgp: only improvements are kept for %s: statistics by generation need a method "
            "that breeds a population in generations.",
            ", ".join(unobserved_methods),
        )
    return new_cells


def describe_cells(cells: Sequence[Cell], out: Path | str | None) -> list[CellRecord]:
    """Build the manifest's cells, with the digest scheme of any cells stored in `out`."""
    stored_cells = _read_stored_cells(out)
    return [cell.describe(get_digest_scheme(stored_cells, i)) for i, cell in enumerate(cells)]
