"""Panels of population statistics by generation, and of the final Pareto fronts."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np

from jaxgp import stats
from jaxgp.core.domain import get_problem_domain
from jaxgp.report.curves import MAX_HISTORY_COUNT
from jaxgp.report.panels import Line, Panel, Section
from jaxgp.report.summaries import has_float_errors
from jaxgp.storage.details import FRONTS, GENERATIONS
from jaxgp.storage.result import CellResult

_MAX_POINT_COUNT = 100
_MAX_FRONT_COUNT = 20
_TITLES = {
    "mean_errors": "Mean errors",
    "best_errors": "Errors of the generation's best",
    "distinct": "Distinct behaviours",
    "mean_size": "Mean size",
    "best_size": "Size of the generation's best",
    "mean_depth": "Mean depth",
}


def _iter_searches(cell: CellResult, table: str) -> Iterator[dict[str, np.ndarray]]:
    """Yield the rows of `table` per (run, output) pair, for up to `MAX_HISTORY_COUNT` pairs."""
    remaining_count = MAX_HISTORY_COUNT
    for page in cell.details[table].iter_pages() if table in cell.details else ():
        is_boundary = (np.diff(page["run"]) != 0) | (np.diff(page["output"]) != 0)
        for rows in np.split(np.arange(len(is_boundary) + 1), np.flatnonzero(is_boundary) + 1)[
            :remaining_count
        ]:
            yield {name: x[rows] for name, x in page.items()}
            remaining_count -= 1
        if not remaining_count:
            return


@lru_cache(maxsize=16)
def _align_searches(
    cell: CellResult, table: str, x_column: str
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return up to 100 values of `x_column`, and the columns of `table` forward-filled to them."""
    x_values = np.zeros(0, int)
    for search in _iter_searches(cell, table):
        x_values = np.union1d(x_values, search[x_column])
    indices = np.linspace(0, len(x_values) - 1, min(len(x_values), _MAX_POINT_COUNT))
    grid = x_values[np.unique(indices.astype(int))]
    columns: dict[str, list] = {}
    for search in _iter_searches(cell, table):
        rows = np.searchsorted(search[x_column], grid, "right") - 1
        for name in cell.details[table].column_dtypes:
            columns.setdefault(name, []).append(np.where(rows < 0, np.inf, search[name][rows]))
    return grid, {name: np.array(x) for name, x in columns.items()}


def compute_generation_line(cell: CellResult, column: str) -> Line | None:
    """Average `column` over the runs by generation, or return None if it is not stored."""
    generations, columns = _align_searches(cell, GENERATIONS, "generation")
    if (values := columns.get(column)) is None:
        return None
    # Float errors can have extreme or infinite outliers, which would dominate a mean.
    is_float_error = column.endswith("_errors") and has_float_errors([cell])
    average = stats.median if is_float_error or not np.isfinite(values).all() else stats.mean
    return Line(generations, *np.array([*map(average, values.T)]).T)


def compute_median_front(cell: CellResult) -> Line | None:
    """Return the per-size median of the Pareto fronts of `cell`, or None if none is stored."""
    sizes, columns = _align_searches(cell, FRONTS, "size")
    if not columns:
        return None
    line = np.array([*map(stats.median, columns["errors"].T)])
    is_finite = np.isfinite(line[:, 0])
    return (
        Line(sizes[is_finite], *line[is_finite].T)._replace(steps=True) if is_finite.any() else None
    )


def compute_run_fronts(cell: CellResult) -> Line | None:
    """Return the first 20 Pareto fronts of `cell` as one NaN-separated `Line`, or None."""
    fronts = list(islice(_iter_searches(cell, FRONTS), _MAX_FRONT_COUNT))
    if not fronts:
        return None
    size, errors = (np.hstack([[*x[name], np.nan] for x in fronts]) for name in ("size", "errors"))
    return Line(size, errors, steps=True)


def _get_generation_panels(cells: Sequence[CellResult]) -> list[Panel]:
    stored = {x for cell in cells for x in cell.settings.get("details", {}).get(GENERATIONS, ())}
    titles = _TITLES | {x: x for cell in cells for x in cell.settings.get("measures", ())}
    return [
        Panel(name, title, partial(compute_generation_line, column=name), "generation")
        for name, title in titles.items()
        if name in stored
    ]


def _get_front_panels(cells: Sequence[CellResult]) -> list[Panel]:
    panels = [
        Panel("fronts", "Errors on each run's front", compute_run_fronts, "size"),
        Panel("median_front", "Errors on the median front", compute_median_front, "size"),
    ]
    return panels if any(FRONTS in cell.details for cell in cells) else []


def _format_output_note(cells: Sequence[CellResult]) -> str:
    problem = cells[0].settings["problem"]
    output_count = get_problem_domain(problem).count_outputs(problem)
    return " The search for each output counts as a run." if output_count > 1 else ""


def _format_generations_caption(cells: Sequence[CellResult]) -> str:
    median_note = ", and for errors a median" if has_float_errors(cells) else ""
    return (
        f"Each line is a mean over the first {MAX_HISTORY_COUNT:,} runs or fewer{median_note}. A "
        "run that has ended keeps the statistics of its last "
        f"generation.{_format_output_note(cells)}"
    )


def _format_fronts_caption(cells: Sequence[CellResult]) -> str:
    return (
        "A run's front is the programs of its last population that are non-dominated in errors and "
        f"size. On the left are those of the first {_MAX_FRONT_COUNT} runs or fewer. On the right "
        "is the median, over runs, of the minimum errors at each size or less."
        f"{_format_output_note(cells)}"
    )


GENERATIONS_SECTION = Section(
    "generations", "Populations by generation", _format_generations_caption, _get_generation_panels
)
FRONTS_SECTION = Section("fronts", "Fronts", _format_fronts_caption, _get_front_panels)
