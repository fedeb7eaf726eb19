"""Running one search, or a list of cells as one experiment."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from jaxgp.api.cells import build_cell
from jaxgp.api.keywords import ExecutionKeywords
from jaxgp.api.results import is_resuming, write_report_page
from jaxgp.base.errors import require
from jaxgp.core.domain import Domain
from jaxgp.core.settings import Settings
from jaxgp.engine.cell import Cell
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.runner import run_experiment
from jaxgp.io.output_files import recheck_outputs
from jaxgp.storage.result import Result


def parse_execution_options(values: Mapping[str, Any], subject: str) -> ExecutionOptions:
    """Build `ExecutionOptions` from `values`. The error for any other setting names `subject`."""
    settings = Settings(values)
    execution = settings.construct_instance(ExecutionOptions)
    settings.reject_unused(subject)
    return execution


def run_cells(
    cells: Sequence[Cell], seed: int = 0, **execution: Unpack[ExecutionKeywords]
) -> Result:
    """Run cells as one experiment.

    Args:
        cells: Cells from `circuit_cell`, `ant_cell`, `regress_cell` or `evolve_cell`.
        seed: The random seed.
        **execution: Execution options, such as `out`, `device` and `history`.

    Returns:
        The results of all the cells.

    Raises:
        InputError: If `cells` is empty, two cells have the same label, or an option is invalid.
        Stopped: If `max_time` or a signal ends the experiment early.
    """
    return execute_cells(cells, seed, parse_execution_options(execution, "an experiment"))


def execute_cells(cells: Sequence[Cell], seed: int, execution: ExecutionOptions) -> Result:
    """Validate `cells` and the command's output files, and run the experiment with `seed`."""
    labels = [cell.label for cell in cells]
    require(labels, "an experiment needs at least one cell")
    require(len(set(labels)) == len(labels), "two cells have one label: give each its own")
    # Validation traces the user's code, which may read further files.
    for cell in cells:
        cell.validate_definition()
    recheck_outputs()
    return run_experiment(cells, seed, execution, write_report_page)


def run_search(
    domain: Domain, problem: Any, method: Any, seed: int, values: Mapping[str, Any]
) -> Result:
    """Run `method` on `problem`. `values` holds the cell settings and the execution options."""
    settings = Settings(values)
    execution = settings.construct_instance(ExecutionOptions)
    cell = build_cell(domain, problem, method, settings.get_unused(), is_resuming(execution.out))
    return execute_cells([cell], seed, execution)
