"""Reports, comparisons and merges of finished experiments."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxgp import stats
from jaxgp.base.errors import InputError, require, require_choice
from jaxgp.core.domain import get_cases_per_evaluation
from jaxgp.io.ranges import parse_range
from jaxgp.report.comparing import compare_cells
from jaxgp.report.ranking import RankingRow, rank_cells
from jaxgp.storage.directory import MANIFEST, lock_directory
from jaxgp.storage.result import CellResult, Result
from jaxgp.storage.store import load, merge_shards, read_finished_manifest

type ResultSource = Path | str | Result
# An index, a label, a string such as "0,3-5", a sequence of those, or None for all cells.
type CellSelection = int | str | Sequence[int | str] | None


def is_resuming(out: Path | str | None) -> bool:
    """Return whether the directory `out` already holds an experiment.

    A resume must use the stored settings. In format 1, those may be invalid for a new experiment.
    """
    return bool(out) and Path(str(out), MANIFEST).is_file()


def write_report(folder: Path | str) -> Result:
    """Regenerate the report and figures of a stored experiment.

    Args:
        folder: The result directory.

    Returns:
        The stored result.

    Raises:
        InputError: If `folder` holds no finished experiment, or another process is writing to it.
    """
    directory = Path(folder)
    read_finished_manifest(directory)
    with lock_directory(directory):
        result = load(directory)
        write_report_page(result, directory)
    return result


def write_report_page(result: Result, directory: Path) -> None:
    """Write `report.html` and its figures. The caller holds the lock on `directory`."""
    # Importing Matplotlib takes a second, so it is deferred until a report is needed.
    from jaxgp.report import experiment_page

    experiment_page.write_report(result, directory)


def merge(folders: Iterable[Path | str], out: Path | str) -> Result:
    """Merge the shards of an experiment, as if one job had executed all the runs.

    Args:
        folders: The directories of the finished shards 0 to n - 1, in any order.
        out: The directory for the merged experiment.

    Returns:
        The merged result.

    Raises:
        InputError: If a shard is missing, repeated, unfinished or from another experiment.
    """
    directories = [folders] if isinstance(folders, str | Path) else folders
    return merge_shards(list(map(Path, directories)), Path(out), write_report_page)


def compare(
    *folders_or_results: ResultSource,
    by: str | None = None,
    metric: str | None = None,
    higher_is_better: bool = False,
) -> list[stats.Comparison]:
    """Compare the cells on each problem in pairs. A warning names any that are in no pair.

    Args:
        *folders_or_results: Result directories or results.
        by: The unit of cost: "evaluations", the default, or "cases".
        metric: A numeric column of the runs, which is tested besides cost, errors and size. By
            default, "test_errors" where there are test rows.
        higher_is_better: Whether higher values of `metric` are better.

    Returns:
        A `Comparison` for each pair, whose `winners` holds only significant differences.

    Raises:
        InputError: If there are fewer than two cells, or a cell has no values in `metric`.
    """
    cells = load_cells(folders_or_results, by)
    comparisons, warning = compare_cells(cells, metric, higher_is_better)
    if warning:
        warnings.warn(warning, stacklevel=2)
    return comparisons


def rank(
    *folders_or_results: ResultSource,
    by: str | None = None,
    metric: str | None = None,
    higher_is_better: bool = False,
) -> list[RankingRow]:
    """Rank the cells on each problem, and test each against the first.

    Args:
        *folders_or_results: Result directories or results.
        by: The unit of cost: "evaluations", the default, or "cases".
        metric: A numeric column of the runs to rank by. By default, "test_errors" where the cells
            share test rows, and otherwise the cost.
        higher_is_better: Whether higher values of `metric` are better.

    Returns:
        A row for each cell that has a comparable cell, best first on each problem. The first has
        `winner` set only if all the others are significantly worse.

    Raises:
        InputError: If a cell has no values in `metric`.
    """
    return rank_cells(load_cells(folders_or_results, by), metric, higher_is_better)


def load_result(source: ResultSource) -> Result:
    """Load the result in the directory `source`, or return `source` if it is a `Result`."""
    return source if isinstance(source, Result) else load(source)


def load_cells(sources: Sequence[ResultSource], by: str | None = None) -> list[CellResult]:
    """Return the cells of all `sources`, with costs counted `by` "evaluations" or "cases".

    A repeated label gets its directory, or the position of its result, as a suffix.
    """
    require(sources, "name at least one directory or result")
    require_choice("by", by or "evaluations", ("evaluations", "cases"))
    cells = [
        (cell, f"result {position}" if isinstance(source, Result) else str(source))
        for position, source in enumerate(sources, 1)
        for cell in load_result(source).cells
    ]
    label_counts = Counter(cell.label for cell, _ in cells)
    cells_by_label: dict[str, CellResult] = {}
    for cell, source_name in cells:
        label = cell.label if label_counts[cell.label] == 1 else f"{cell.label} ({source_name})"
        while label in cells_by_label:
            label += " again"
        # `copy.copy` would call `__getstate__`, which reads every run.
        cell_copy = CellResult.__new__(CellResult)
        vars(cell_copy).update(vars(cell), label=label)
        if by == "cases":
            vars(cell_copy).update(_convert_costs_to_cases(cell))
        cells_by_label[label] = cell_copy
    return list(cells_by_label.values())


def _convert_costs_to_cases(cell: CellResult) -> dict[str, Any]:
    """Return the cell's `data` and `summary` with costs counted in cases."""
    case_count = get_cases_per_evaluation(cell.settings)
    if not case_count:
        raise InputError(f"{cell.label}: no count of its cases is stored")
    data = cell.data._replace(evaluations=cell.column("evaluations") * float(case_count))
    summary = stats.summarise(*data[:2], round(cell.settings["generation"] * case_count))
    return {"data": data, "summary": cell.summary | summary | {"unit": "cases"}}


def select_cell_indices(labels: Sequence[str], cells: CellSelection) -> list[int]:
    """Return the distinct indices that `cells` selects among the cells with these `labels`."""
    if cells is None:
        return list(range(len(labels)))
    indices: list[int] = []
    for cell in cells if isinstance(cells, list | tuple | range) else [cells]:
        if isinstance(cell, str) and cell in labels:
            indices.append(labels.index(cell))
            continue
        for token in str(cell).replace(" ", "").split(","):
            index_range = parse_range(token)
            require(
                index_range and index_range.stop <= len(labels),
                f"there is no cell {cell!r}: give a label, or numbers from 0 to {len(labels) - 1}",
            )
            indices += index_range
    require(indices, "cells is an empty list")
    return list(dict.fromkeys(indices))
