"""The input and output types of a paper's study, and helpers that the studies share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxgp.engine.cell import Cell
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.runner import run_experiment
from jaxgp.papers.verdicts import Verdict
from jaxgp.report.document import Block, Table
from jaxgp.report.formatting import Count
from jaxgp.stats import Estimate, format_number
from jaxgp.stats.estimate import replace_nonfinite
from jaxgp.storage.result import CellResult

DATA_DIRECTORY = "data"
SAN_MATEO = "san-mateo"


@dataclass(frozen=True)
class Request:
    """The options of one paper's study.

    Attributes:
        runs: The number of runs per cell.
        samples: The number of random circuits, for Lang's study.
        trail: The ants' trail, or None if no requested study has ants.
        quick: Whether to run the reduced study.
        seed: The seed of every experiment.
        execution: The execution options, whose `out` is the paper's output directory.
        devices_used: The device of each experiment so far.
    """

    runs: int
    samples: int
    trail: Any
    quick: bool
    seed: int
    execution: ExecutionOptions
    devices_used: list[str] = field(default_factory=list)

    @property
    def device(self) -> str:
        """The distinct devices used so far, joined with " + "."""
        return " + ".join(dict.fromkeys(self.devices_used))

    @property
    def is_san_mateo(self) -> bool:
        """Whether the trail and its rules are the papers', so that results are comparable."""
        from jaxgp.ants.published_trails import SOURCES

        is_published_grid = self.trail.published and self.trail.name == SAN_MATEO
        return is_published_grid and self.trail.rules == SOURCES[SAN_MATEO].rules

    def get_execution_options(self, name: str) -> ExecutionOptions:
        """Return the execution options that store an experiment in `data/NAME`."""
        out = self.execution.out
        return replace(
            self.execution, out=None if out is None else Path(out) / DATA_DIRECTORY / name
        )

    def run_cells(self, name: str, cells: Sequence[Cell]) -> list[CellResult]:
        """Run `cells` as the experiment `name`, and record the devices that it used."""
        result = run_experiment(cells, self.seed, self.get_execution_options(name))
        self.devices_used.extend(result.device.split(" + "))
        return result.cells

    def run_ant_cells(self, cells: Sequence[Cell]) -> list[CellResult]:
        """Run `cells` as the experiment "cells", or as "short-cells" if `quick` is set."""
        return self.run_cells("short-cells" if self.quick else "cells", cells)


@dataclass(frozen=True)
class Findings:
    """The output of one paper's study.

    Attributes:
        title: The report's title.
        summary: The report's first paragraph.
        verdicts: The verdict on each claim.
        blocks: The report's body.
        statistics: The main results, for the JSON output.
        csv_tables: Tables that are too long to display, and are only saved.
    """

    title: str
    summary: str
    verdicts: Sequence[Verdict]
    blocks: Sequence[Block]
    statistics: dict[str, Any]
    csv_tables: Sequence[Table] = ()


class Rounded(float):
    """A float that is displayed to three significant digits, and written to CSV unrounded."""

    def __str__(self) -> str:
        return format_number(self) if np.isfinite(self) else "none"


def make_rounded_float(number: float | None) -> Rounded | None:
    """Return `number` as a `Rounded`, preserving None."""
    return None if number is None else Rounded(number)


def format_ant_title(subject: str, request: Request) -> str:
    """Format an ant study's title from `subject`, stating if `request` uses the paper's trail."""
    if request.is_san_mateo:
        return f"{subject}, on San Mateo"
    return f"{subject}, on {request.trail.name}: not San Mateo, so not compared with the paper"


def _sum_column(cells: Sequence[CellResult], column: str) -> Count:
    return Count(sum(cell.column(column).sum() for cell in cells))


def build_rejections_table(groups: dict[str, Sequence[CellResult]]) -> Table:
    """Build the table of the children that the depth and size limits rejected in each group."""
    rows = []
    for name, cells in groups.items():
        space = cells[0].settings["problem"]["space"]
        limits = space.get("main", space)
        candidates = _sum_column(cells, "evaluations")
        too_deep, too_large = _sum_column(cells, "too_deep"), _sum_column(cells, "too_large")
        rows.append(
            [name, candidates, limits["max_depth"], too_deep, limits["max_size"], too_large]
        )
    header = ["method", "candidates", "depth limit", "too deep", "size limit", "too large"]
    return Table("Children that a limit replaced by their parents", header, rows, "rejected")


def convert_to_json(value: Any) -> Any:
    """Convert `value` recursively to JSON data, with None for non-finite floats."""
    if isinstance(value, Estimate):
        return value.as_dict()
    if isinstance(value, dict):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if isinstance(value, float):
        return replace_nonfinite(value)
    return int(value) if isinstance(value, Count | np.integer) else value


def convert_to_records(table: Table) -> list[dict[str, Any]]:
    """Convert the rows of `table` to dictionaries with snake_case keys."""
    names = [name.lower().replace(",", "").replace(" ", "_") for name in table.header]
    return [dict(zip(names, row, strict=True)) for row in table.rows]
