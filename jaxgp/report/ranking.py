"""The ranking of the cells on each problem, its winner, and the command that confirms it."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgp import stats
from jaxgp.report.comparing import group_comparable_cells
from jaxgp.report.document import Block, Code, Text
from jaxgp.report.formatting import format_names
from jaxgp.report.metrics import get_scale, read_metric
from jaxgp.report.settings import group_by
from jaxgp.report.summaries import (
    build_cell_table,
    format_flag,
    get_cost_columns,
    get_final_columns,
    has_float_errors,
    wrap_p_value,
)
from jaxgp.stats.comparison import FITNESS, format_metric_name
from jaxgp.stats.summary import compute_bounded_mean
from jaxgp.storage.result import CellResult, Result

# The maximum number of cells per group, besides the first, that the confirmation command reruns.
_MAX_RUNNER_UP_COUNT = 5
_COST_METHOD = (
    "Cells are ranked by candidates per solution, then by final errors, then by size. A cell is "
    "tied with the first unless it costs significantly more (a test of the cost ratio) or, having "
    "solved nothing, ends with significantly more errors (Mann and Whitney's test)."
)
_METRIC_METHOD = (
    "Cells are ranked by the column {column}, where {direction} is better, in order of their "
    "runs' mean rank. A cell is tied with the first unless it is significantly worse in that "
    "column (Mann and Whitney's test)."
)
_CORRECTION_NOTE = (
    "The p-values have Holm's correction for every pair in the ranking, at 5%. A tie may only "
    "mean too few runs."
)
_GROUPS_NOTE = "Each group, which is the cells on one problem in one unit, is ranked on its own."
# The maximum number of groups for which a conclusion sentence follows the table.
_MAX_CONCLUSION_COUNT = 10


class RankingRow(NamedTuple):
    """A cell's position in the ranking of its group.

    Attributes:
        cell: The cell's index.
        label: The cell's label.
        group: The index of the group of comparable cells.
        rank: The 1-based rank within the group.
        tied: False if the cell is significantly worse than the group's first.
        p_value: The corrected p-value of the test against the first, which itself has None.
        metric: What `p_value` tests: "cost" or a column of the runs.
        winner: True for the first cell if every other in its group is significantly worse.
        ranked_by: The column that orders the group, or None if cost orders it.
        higher_is_better: Whether higher values of `ranked_by` are better.
    """

    cell: int
    label: str
    group: int
    rank: int
    tied: bool
    p_value: float | None
    metric: str
    winner: bool
    ranked_by: str | None
    higher_is_better: bool


def rank_cells(
    cells: Sequence[CellResult], metric: str | None = None, higher_is_better: bool = False
) -> list[RankingRow]:
    """Rank each group of two or more comparable cells.

    Args:
        cells: The cells to rank.
        metric: A column of the runs to rank by. By default, the test errors if a group's cells
            share test rows, and otherwise the cost.
        higher_is_better: Whether higher values of `metric` are better.

    Returns:
        The rows of each group in turn, best first.

    Raises:
        InputError: If a cell has no values in `metric`.
    """
    run_metric = read_metric({str(k): x for k, x in enumerate(cells)}, metric, higher_is_better)
    groups = group_comparable_cells(cells)
    if metric is not None:
        keys = [(cell.problem_key, get_scale(cell, metric)) for cell in cells]
        groups = group_by(range(len(cells)), keys.__getitem__)
    rows = []
    for group, indices in enumerate(x for x in groups if len(x) > 1):
        rows += _rank_group({str(k): cells[k] for k in indices}, group, run_metric)
    return rows


def _rank_group(
    cells: dict[str, CellResult], group: int, metric: stats.Metric | None
) -> list[RankingRow]:
    """Rank `cells` by `metric` if all of them have it on the same scale, or else by cost."""
    if metric and not _has_one_scale(metric, list(cells)):
        metric = None
    average: Callable = np.mean
    if has_float_errors(list(cells.values())):
        average = np.median
    group_ranking = stats.rank(
        {name: cell.data for name, cell in cells.items()},
        sizes={name: [cell.averages["mean_size"].value] for name, cell in cells.items()},
        average=average,
        metric=metric,
    )
    return [
        RankingRow(
            cell=int(row.name),
            label=cells[row.name].label,
            group=group,
            rank=row.rank,
            tied=row.tied,
            p_value=row.p_value,
            metric="errors" if row.metric == FITNESS and not metric else row.metric,
            winner=row.winner,
            ranked_by=metric.name if metric else None,
            higher_is_better=metric.higher_is_better if metric else False,
        )
        for row in group_ranking
    ]


def _has_one_scale(metric: stats.Metric, names: Sequence[str]) -> bool:
    is_complete = all(name in metric.values for name in names)
    return is_complete and len({metric.get_scale(name) for name in names}) == 1


def build_ranking_blocks(cells: Sequence[CellResult], ranking: Sequence[RankingRow]) -> list[Block]:
    """Return the table of `ranking`, each group's conclusion, and a description of the tests."""
    if not ranking:
        return []
    rows = {cells[x.cell]: x for x in ranking}
    groups = group_by(ranking, lambda x: x.group)

    def get_columns(cell: CellResult) -> dict[str, Any]:
        row = rows[cell]
        columns: dict[str, Any] = {"group": row.group} if len(groups) > 1 else {}
        columns["rank"] = row.rank
        if row.ranked_by:
            columns |= _average_column(cell, row.ranked_by)
        columns["candidates per solution"] = get_cost_columns(cell)["candidates per solution"]
        errors_name, errors = next(iter(get_final_columns(cell).items()))
        columns.setdefault(errors_name, errors)
        columns["tied with best"] = "best" if row.winner else format_flag(row.tied)
        columns["p"] = wrap_p_value(row.p_value)
        return columns

    table = build_cell_table("Ranking", "ranking", cells, get_columns, [x.cell for x in ranking])
    conclusions = [
        Text(_format_conclusion(x)) for x in groups if len(groups) <= _MAX_CONCLUSION_COUNT
    ]
    method = [*dict.fromkeys(map(_format_method, ranking)), _CORRECTION_NOTE]
    if len(groups) > 1:
        method.append(_GROUPS_NOTE)
    return [table, *conclusions, Text(" ".join(method))]


def _average_column(cell: CellResult, column: str) -> dict[str, stats.Estimate]:
    """Return {header: estimate} for `column` of `cell`: the median of floats, else the mean."""
    values, name = cell.column(column), format_metric_name(column)
    if values.dtype.kind == "f":
        return {f"median {name}": stats.median(values)}
    if column == "solved":
        return {"success rate": get_cost_columns(cell)["success rate"]}
    return {f"mean {name}": compute_bounded_mean(values)}


def _format_method(row: RankingRow) -> str:
    if row.ranked_by is None:
        return _COST_METHOD
    direction = "higher" if row.higher_is_better else "lower"
    return _METRIC_METHOD.format(column=row.ranked_by, direction=direction)


def _format_conclusion(group: Sequence[RankingRow]) -> str:
    """Return a sentence that names the winner of `group`, or the cells tied with the first."""
    first, *others = group
    if first.winner:
        measures = " or ".join(dict.fromkeys(format_metric_name(x.metric) for x in others))
        return f"{first.label} wins: every other cell is significantly worse in {measures}."
    tied = format_names([x.label for x in others if x.tied], "other cell")
    return (
        f"The ranking by {format_metric_name(first.metric)} is inconclusive: {first.label} is "
        f"listed first, but the tests do not separate it from {tied}."
    )


def build_confirmation_command(result: Result, ranking: Sequence[RankingRow]) -> str | None:
    """Return the command that reruns the top cells of `ranking` with the seed of `result` + 1.

    Return None if `ranking` is empty, or if one of those cells is not from a study file.
    """
    indices = _select_top_cells(ranking)
    studies = [result.cells[index].settings.get("study", {}) for index in indices]
    if not (studies and all(studies)):
        return None
    file = studies[0]["file"]
    arguments = ["jaxgp", "run", f"./{file}" if file.startswith("-") else file]
    arguments += ["--cells", ",".join(str(study["cell"]) for study in studies)]
    if run_count := studies[0]["runs"]:
        arguments += ["--runs", str(run_count)]
    return shlex.join([*arguments, "--seed", str(_get_next_seed(result))])


def build_confirmation_blocks(result: Result, ranking: Sequence[RankingRow]) -> list[Block]:
    """Build the instructions to rerun the top cells of `ranking` with the seed of `result` + 1."""
    if not ranking:
        return []
    reason = (
        "Selecting the best of many cells biases its statistics in its favour. To confirm the "
        "ranking, run its leading cells on a fresh seed, and report those statistics."
    )
    if command := build_confirmation_command(result, ranking):
        return [Text(f"{reason} In the directory where the sweep was started:"), Code(command)]
    indices = _select_top_cells(ranking)
    seed = _get_next_seed(result)
    instructions = (
        f"If this is a study file's sweep, give `jaxgp run` the options --cells "
        f"{','.join(map(str, indices))} --seed {seed}. If `cells` is the list that was run:"
    )
    call = f"jaxgp.rank(jaxgp.run_cells([cells[k] for k in {indices}], seed={seed}))"
    return [Text(f"{reason} {instructions}"), Code(call)]


def _select_top_cells(ranking: Sequence[RankingRow]) -> list[int]:
    """Return the indices of the top 2 cells per group of `ranking`, and up to 4 more tied cells."""
    rows = []
    for group in group_by(ranking, lambda row: row.group):
        tied_rows = [row for row in group[2:] if row.tied]
        rows += group[:2] + tied_rows[: _MAX_RUNNER_UP_COUNT - 1]
    return sorted(row.cell for row in rows)


def _get_next_seed(result: Result) -> int:
    return (result.manifest["seed"] + 1) % 2**64
