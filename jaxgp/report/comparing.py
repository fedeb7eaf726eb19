"""Selection of the cells to compare, and the caveats of each pair."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from jaxgp import stats
from jaxgp.core.domain import get_candidate_unit, get_problem_domain
from jaxgp.report.metrics import get_scale, has_test_errors, read_metric
from jaxgp.report.settings import group_by
from jaxgp.storage.result import CellResult

# Cells that share no problem are compared in every pair, up to this many cells.
MAX_UNRELATED_CELL_COUNT = 20


def group_comparable_cells(cells: Sequence[CellResult]) -> list[list[int]]:
    """Group the indices of `cells` by problem, fitness function and unit of cost."""
    problems = group_by(range(len(cells)), lambda k: cells[k].problem_key)
    return [x for group in problems for x in group_by(group, lambda k: cells[k].summary["unit"])]


def _get_problem_identity(cell: CellResult) -> str:
    """Return a key that identifies the problem of `cell`, ignoring its fitness function."""
    problem = cell.settings["problem"]
    return json.dumps([problem.get("domain"), get_problem_domain(problem).get_identity(problem)])


def _get_fitness_function(cell: CellResult) -> object:
    return cell.settings["problem"].get("fitness")


def count_pairs(cells: Iterable[CellResult]) -> int:
    """Count the pairs of `cells` that share a problem."""
    return sum(math.comb(len(group), 2) for group in group_by(cells, _get_problem_identity))


def compare_cells(
    cells: Sequence[CellResult], metric: str | None = None, higher_is_better: bool = False
) -> tuple[list[stats.Comparison], str]:
    """Run the significance tests on each pair of `cells` that share a problem.

    Args:
        cells: Cells with distinct labels.
        metric: A column of the runs to test too. By default, the test errors where they exist.
        higher_is_better: Whether higher values of `metric` are better.

    Returns:
        The comparisons, and a message that names any cells left out.

    Raises:
        InputError: If there are fewer than two cells, or a cell has no values in `metric`.
    """
    cells_by_label = {cell.label: cell for cell in cells}
    pairs, message = _select_pairs(cells_by_label)
    run_metric = read_metric(cells_by_label, metric, higher_is_better)
    comparisons = stats.compare(
        {label: cell.data for label, cell in cells_by_label.items()},
        pairs=pairs,
        units={label: cell.summary["unit"] for label, cell in cells_by_label.items()},
        scales={label: _get_fitness_function(cell) for label, cell in cells_by_label.items()},
        sizes={
            label: (get_scale(x, "size"), x.column("size")) for label, x in cells_by_label.items()
        },
        metric=run_metric,
    )
    annotated = []
    for pair in comparisons:
        first, second = cells_by_label[pair.first], cells_by_label[pair.second]
        caveat = _format_caveat(first, second)
        if run_metric and not pair.metric and {pair.first, pair.second} & set(run_metric.values):
            caveat += f" Their {run_metric.name} values are not on one scale, and are not compared."
        has_test = has_test_errors(first) or has_test_errors(second)
        fitness_name = "training_errors" if has_test and metric != "errors" else "errors"
        annotated.append(pair._replace(caveat=caveat.strip(), fitness_name=fitness_name))
    return annotated, message


def _select_pairs(cells: Mapping[str, CellResult]) -> tuple[list[tuple[str, str]], str]:
    """Return the pairs of keys of `cells` to compare, and a message about omitted pairs."""
    groups = group_by(cells, lambda label: _get_problem_identity(cells[label]))
    if pairs := [pair for group in groups for pair in combinations(group, 2)]:
        unpaired = "; ".join(group[0] for group in groups if len(group) == 1)
        message = f"Not compared, as no other cell has the same problem: {unpaired}."
        return pairs, message if unpaired else ""
    if len(cells) <= MAX_UNRELATED_CELL_COUNT:
        return list(combinations(cells, 2)), ""
    first, *others = cells
    message = f"No two of {len(cells):,} cells share a problem: each is compared with the first."
    return [(first, other) for other in others], message


def _format_caveat(first: CellResult, second: CellResult) -> str:
    """Describe how `first` and `second` differ in problem, fitness function and budget."""
    settings = first.settings, second.settings
    problems = [x["problem"] for x in settings]
    budgets = [f"{x['budget']:,}" for x in settings]
    units = [get_candidate_unit(x) for x in settings]
    notes = []
    if _get_problem_identity(first) != _get_problem_identity(second):
        notes.append("They ran on different problems, so this does not compare methods alone.")
    if _get_fitness_function(first) != _get_fitness_function(second):
        notes.append(
            "Their fitness functions differ, so a solution may not mean the same in both, and "
            "final fitness is not compared."
        )
    if (domain := get_problem_domain(problems[0])) is get_problem_domain(problems[1]):
        notes += domain.get_caveats(*problems)
    if units[0] != units[1]:
        notes.append(
            f"Their budgets are {budgets[0]} {units[0]} and {budgets[1]} {units[1]} a run."
        )
    elif budgets[0] != budgets[1]:
        notes.append(f"Their budgets differ: {budgets[0]} and {budgets[1]} evaluations a run.")
    return " ".join(notes)
