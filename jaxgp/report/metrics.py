"""The column of the runs by which cells are ranked and compared."""

import json
from collections.abc import Mapping

import numpy as np

from jaxgp import stats
from jaxgp.base.errors import require, require_choice
from jaxgp.core.domain import get_candidate_unit
from jaxgp.storage.journal import Rows
from jaxgp.storage.result import CellResult

TEST_ERRORS = "test_errors"
_HIGHER_IS_BETTER = {"solved", "food"}
# These columns count in the cell's unit of cost.
_COUNT_COLUMNS = {"evaluations", "work", "too_deep", "too_large"}


def has_test_errors(cell: CellResult) -> bool:
    """Return whether the runs of `cell` were scored on test rows."""
    has_column = TEST_ERRORS in cell.settings.get("columns", ())
    return has_column and cell.settings["problem"].get("test_rows") != 0


def get_scale(cell: CellResult, column: str) -> str:
    """Return a key that is equal for cells whose `column` measures the same quantity."""
    problem = cell.settings["problem"]
    scale: object = None
    unit = get_candidate_unit(cell.settings)
    if column == "size":
        # Nodes and instructions, for example, are different quantities.
        space = problem.get("space") or {}
        scale = unit, space.get("code"), sorted(space.get("main", space))
    elif column in ("errors", "solved"):
        scale = problem.get("fitness")
    elif column == TEST_ERRORS:
        scale = problem.get("test_checksum")
    elif column in _COUNT_COLUMNS:
        scale = cell.summary["unit"] if column == "evaluations" else unit
    return json.dumps(scale)


def read_metric(
    cells: Mapping[str, CellResult], column: str | None = None, higher_is_better: bool = False
) -> stats.Metric | None:
    """Read the per-run values of `column` from each of `cells` into a `stats.Metric`.

    Args:
        cells: The cells, by the names that the metric should use for them.
        column: A numeric column that every cell has. By default, the test errors of those cells
            that have them.
        higher_is_better: Whether higher values are better, as they always are for `solved` and
            `food`.

    Returns:
        The metric, or None if `column` is None and no cell has test errors.

    Raises:
        InputError: If a cell has no values in `column`, or `higher_is_better` has no `column`.
    """
    if column is None:
        require(not higher_is_better, "higher_is_better has no effect here: it needs a metric")
        column = TEST_ERRORS
        cells = {name: cell for name, cell in cells.items() if has_test_errors(cell)}
    else:
        for cell in cells.values():
            _check_column(cell, column)
    if not cells:
        return None
    return stats.Metric(
        column,
        {name: cell.column(column) for name, cell in cells.items()},
        higher_is_better or column in _HIGHER_IS_BETTER,
        {name: get_scale(cell, column) for name, cell in cells.items()},
    )


def _check_column(cell: CellResult, column: str) -> None:
    """Raise an InputError unless `cell` has values in `column`."""
    names = [name for name in cell.compute_columns(Rows.from_arrays()) if name != "run"]
    require_choice(f"for {cell.label}, metric", column, names)
    if column == TEST_ERRORS:
        require(has_test_errors(cell), f"{cell.label} has no test rows, so it has no {column}")
    require(not np.isnan(cell.column(column)).all(), f"{cell.label} has no values in {column}")
