"""An experiment's statistics as tables and sentences."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Final

from jaxgp import stats
from jaxgp.core.domain import Domain, get_candidate_unit, get_problem_domain
from jaxgp.report.document import Block, Code, Table, Text
from jaxgp.report.formatting import Count, format_count, format_names, truncate_middle
from jaxgp.report.settings import get_varied_settings, shorten_labels
from jaxgp.stats import Comparison, Estimate
from jaxgp.stats.comparison import format_p_value
from jaxgp.storage.csv_tables import get_setting_column, list_metric_columns
from jaxgp.storage.result import CellResult, Result

# The maximum number of comparisons that are also formatted as sentences.
_MAX_SENTENCE_COUNT = 10
_MAX_LEGEND_LABEL_LENGTH = 150
_NAME_COLUMNS: Final = ("problem", "method")
_EFFECT_DESCRIPTIONS = {"fitter": "fewer errors", "smaller": "the smaller program"}
_STATISTICS_LEGEND = (
    "Brackets hold 95% intervals. Candidates per solution counts all that were tried, in failed "
    "runs too. Effort is the candidates needed for a 99% chance of a solution. Koza's minimum is "
    'his estimate of that, which is biased low. Where nothing was solved, "> N" is a lower '
    "bound. Errors and size are those of the best program of each run."
)
_STATISTICS_WITH_UNIT = ("candidates per solution", "effort", "Koza's minimum", "candidates made")

type ColumnGetter = Callable[[CellResult], dict[str, Any]]


class Percentage(Estimate):
    """A fraction that is displayed as a percentage, and written to CSV as a fraction."""

    def __str__(self) -> str:
        return str(Estimate(*(100 * x for x in self))).replace(" (", "% (").replace(")", "%)")


def compute_medians(cell: CellResult) -> dict[str, Any]:
    """Return the median over the runs of `cell` of `errors` and of each problem-specific column."""
    names = dict.fromkeys(["errors", *cell.settings.get("columns", ())])
    return {f"median {name}": stats.median(cell.column(name)) for name in names}


def has_float_errors(cells: Sequence[CellResult]) -> bool:
    """Return whether any of `cells` has floating-point errors."""
    return any(cell.settings.get("float_errors") for cell in cells)


def format_units(cells: Sequence[CellResult]) -> str:
    """Join the distinct units of cost of `cells` with "or"."""
    return " or ".join(dict.fromkeys(cell.summary["unit"] for cell in cells))


def get_legend_labels(cells: Sequence[CellResult]) -> list[str]:
    """Return a distinct short label for each of `cells`."""
    labels = shorten_labels(cells)
    truncated = [truncate_middle(label, _MAX_LEGEND_LABEL_LENGTH) for label in labels]
    return truncated if len(set(truncated)) == len(truncated) else labels


def _get_best_errors(cell: CellResult) -> float:
    return math.inf if cell.best["errors"] is None else cell.best["errors"]


def get_best_program_sort_key(cell: CellResult) -> tuple[bool, float, int]:
    """Return the sort key (unsolved, errors, size) of the best program of `cell`."""
    return not cell.best["solved"], _get_best_errors(cell), cell.best["size"]


def format_title(result: Result) -> str:
    """Return the title of `result`: the label of its only cell, or "METHODS on PROBLEMS"."""
    if len(result.cells) == 1:
        return result.cells[0].label
    problems, methods = (
        list(dict.fromkeys(cell.settings[part]["name"] for cell in result.cells))
        for part in _NAME_COLUMNS
    )
    return f"{format_names(methods, 'method')} on {format_names(problems, 'problem')}"


def build_provenance_text(result: Result) -> Text:
    """Build the paragraph that states the run count, shard, seed and device of `result`."""
    runs = format_count(sum(cell.summary["runs"] for cell in result.cells), "run")
    index, shard_count = result.manifest["shard"]
    shard = f" (shard {index}/{shard_count})" if shard_count > 1 else ""
    return Text(f"{runs}{shard} with seed {result.manifest['seed']}. Device: {result.device}.")


def collect_notes(result: Result) -> list[str]:
    """Return the notes of the problems in `result`, then of their domains, without duplicates."""
    problems = [cell.settings["problem"] for cell in result.cells]
    has_several_problems = len({problem["name"] for problem in problems}) > 1
    notes = []
    for problem in problems:
        prefix = f"{problem['name']}: " if has_several_problems else ""
        notes += [prefix + note for note in problem.get("notes", ())]
    for domain in dict.fromkeys(map(_get_domain, result.cells)):
        notes += domain.get_notes([cell for cell in result.cells if _get_domain(cell) is domain])
    return list(dict.fromkeys(notes))


def build_statistics_legend(cells: Sequence[CellResult]) -> Text:
    """Build the paragraph that defines the statistics and units in the tables of `cells`."""
    unit_notes = dict.fromkeys(_get_domain(cell).get_unit_note(cell.settings) for cell in cells)
    return Text(" ".join(filter(None, [_STATISTICS_LEGEND, *unit_notes])))


def _get_domain(cell: CellResult) -> Domain:
    return get_problem_domain(cell.settings["problem"])


def _deserialise_estimate(stored: dict[str, float | None]) -> Estimate:
    return Estimate(*(math.inf if x is None else x for x in stored.values()))


def get_cost_columns(cell: CellResult) -> dict[str, Any]:
    """Return the success and cost statistics of `cell`, by column name."""
    summary = cell.summary
    return {
        "runs": Count(summary["runs"]),
        "solved": Count(summary["solved"]),
        "success rate": Percentage(*_deserialise_estimate(summary["success_rate"])),
        "candidates per solution": _deserialise_estimate(summary["candidates_per_solution"]),
        "effort": _deserialise_estimate(summary["effort"]),
        "Koza's minimum": summary["koza_minimum"] and Count(round(summary["koza_minimum"])),
        "unit": summary["unit"],
    }


def _get_work_columns(cell: CellResult, unit: str) -> dict[str, Any]:
    summary = cell.summary
    cases = summary.get("cases_evaluated")
    return {
        "candidates made": Count(summary["evaluations"]),
        **({"cases evaluated": Count(cases)} if cases else {}),
        "rejected as too deep": Count(summary["too_deep"]),
        "rejected as too large": Count(summary["too_large"]),
        f"work ({unit})": Count(summary["work"]),
        "unit": get_candidate_unit(cell.settings),
    }


def get_final_columns(cell: CellResult) -> dict[str, Any]:
    """Return the final errors, the domain's metrics and the size, in that order, by column name.

    Integer errors are summarised by their mean, because their medians often tie.
    """
    metrics = _get_domain(cell).get_extra_metrics(cell)
    if has_float_errors([cell]):
        columns = metrics or compute_medians(cell)
    else:
        columns = {"mean errors": cell.averages["mean_errors"]} | metrics
    return columns | {"mean size": cell.averages["mean_size"]}


def build_cell_table(
    title: str,
    name: str,
    cells: Sequence[CellResult],
    get_columns: ColumnGetter,
    order: Sequence[int] | None = None,
) -> Table:
    """Build a table with each cell's index, label, varied settings and statistics.

    Args:
        title: The table's caption.
        name: The stem of the CSV file's name.
        cells: The cells' results.
        get_columns: Returns a cell's statistics by column name.
        order: The indices of the cells to list. By default, all cells.

    Returns:
        The table. Its labels omit the settings that have columns; the CSV file's are complete.
    """
    order = range(len(cells)) if order is None else order
    statistics = [get_columns(cells[index]) for index in order]
    varied = get_varied_settings(cells)
    names = list(dict.fromkeys(name for row in statistics for name in row))
    reserved_names = {*list_metric_columns(cells), *names}
    header = [*(get_setting_column(setting, reserved_names) for setting in varied[0]), *names]
    displayed_rows, csv_rows = [], []
    for index, row in zip(order, statistics, strict=True):
        cell = cells[index]
        values = [*varied[index].values(), *map(row.get, names)]
        label = f"{cell.label} "
        for setting, value in varied[index].items():
            label = label.replace(f" {setting}={value} ", " ")
        displayed_rows.append([index, label[:-1], *values])
        csv_rows.append(
            [index, cell.label, *(cell.settings[x]["name"] for x in _NAME_COLUMNS), *values]
        )
    csv_table = Table(title, ["cell", "label", *_NAME_COLUMNS, *header], csv_rows)
    return Table(title, ["cell", "label", *header], displayed_rows, name, csv_table)


def build_result_tables(cells: Sequence[CellResult]) -> list[Table]:
    """Build the 3 tables of `cells`: success and cost, final errors and size, and work.

    The first is saved as `summary.csv`, which also includes the columns of the second.
    """
    costs = build_cell_table("Success and cost", "summary", cells, get_cost_columns)
    combined = build_cell_table(
        "", "", cells, lambda cell: get_cost_columns(cell) | get_final_columns(cell)
    )
    unit = " or ".join(sorted({_get_domain(cell).work for cell in cells}))
    return [
        replace(costs, stored=combined.stored),
        build_cell_table("Final errors and size", "final", cells, get_final_columns),
        build_cell_table("Work", "work", cells, partial(_get_work_columns, unit=unit)),
    ]


def build_transposed_table(cell: CellResult) -> Table:
    """Build a table with a (name, value, unit) row for each statistic of `cell`."""
    costs = get_cost_columns(cell)
    work = _get_work_columns(cell, _get_domain(cell).work)
    rows = [
        (name, value, columns["unit"] if name in _STATISTICS_WITH_UNIT else None)
        for columns in (costs, get_final_columns(cell), work)
        for name, value in columns.items()
        if name != "unit" and value is not None
    ]
    return Table("", ("figure", "value", "unit"), rows)


def describe_best_program(cell: CellResult) -> str:
    """Describe the run, size and score of the best program of `cell`."""
    run = cell.best
    errors = _get_best_errors(cell)
    if isinstance(errors, int):
        default_score = f"has {format_count(errors, 'error')}"
    else:
        default_score = f"has an error of {errors:.6g}"
    score = _get_domain(cell).describe_score(cell) or default_score
    if not run["solved"]:
        return f"No run found a solution. Run {run['run']} came closest: its best {score}."
    description = f"solution is from run {run['run']}, and has size {run['size']:,}."
    if _get_domain(cell).solutions_differ or cell.settings.get("own_success"):
        return f"The best {description} It {score}."
    return f"The smallest {description}"


def build_program_listing(cell: CellResult, max_length: int) -> Code:
    """Return the best program of `cell` as `Code`, truncated to about `max_length` characters."""
    strings = _get_domain(cell).format_listing(cell)
    return Code(
        "\n".join(truncate_middle(text, max(80, max_length // len(strings))) for text in strings)
    )


def build_comparison_blocks(
    comparisons: Sequence[Comparison], labels: Sequence[str]
) -> list[Block]:
    """Build the table of `comparisons` and, if there are at most 10, a sentence for each."""
    header = ["first", "second", "cost ratio", "p", "significant"]
    rows: list[list[Any]] = [[*pair[:2], *_format_test_columns(*pair[2:5])] for pair in comparisons]
    legend = "The cost ratio is the first's candidates per solution over the second's."
    if any(pair.ratio is None for pair in comparisons):
        legend += " It is blank where the two count in different units."
    for word, meaning in _EFFECT_DESCRIPTIONS.items():
        if any(pair.effects[word][0] for pair in comparisons):
            header += [f"first {word}", f"{word} p", f"{word} significant"]
            for row, pair in zip(rows, comparisons, strict=True):
                row += _format_test_columns(*pair.effects[word])
            legend += f' "First {word}" is the chance that its run ends with {meaning}.'
    if metric := next((pair.metric for pair in comparisons if pair.metric), None):
        header += [f"first better in {metric}", f"{metric} p", f"{metric} significant"]
        for row, pair in zip(rows, comparisons, strict=True):
            row += _format_test_columns(*pair.metric_test)
        legend += (
            f' "First better in {metric}" is the chance that its run is better in that column.'
        )
    legend += (
        " Intervals are 95%, and p-values are corrected for the number of pairs (Holm). A "
        "difference is significant if its p is below 0.05."
    )
    described_pairs = comparisons if len(comparisons) <= _MAX_SENTENCE_COUNT else ()
    if not described_pairs and any(pair.caveat for pair in comparisons):
        header.append("caveat")
        rows = [[*row, pair.caveat] for row, pair in zip(rows, comparisons, strict=True)]
    cell_indices = {label: k for k, label in enumerate(labels)}
    csv_rows = [[*row, cell_indices[row[0]], cell_indices[row[1]]] for row in rows]
    csv_table = Table("Pairs", [*header, "first cell", "second cell"], csv_rows)
    table = Table("Pairs", header, rows, "comparisons", csv_table)
    return [*(Text(pair.sentence) for pair in described_pairs), table, Text(legend)]


def _format_test_columns(estimate: Any, p_value: Any, significant: Any) -> list[Any]:
    return [estimate, wrap_p_value(p_value), format_flag(significant)]


class _PValue(float):
    __str__ = format_p_value


def wrap_p_value(value: float | None) -> float | None:
    """Return `value` as a float that is displayed as a p-value, preserving None."""
    return None if value is None else _PValue(value)


def format_flag(flag: bool | None) -> str | None:
    """Return "yes" or "no" for `flag`, preserving None."""
    return None if flag is None else "yes" if flag else "no"
