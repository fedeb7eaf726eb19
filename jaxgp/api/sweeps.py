"""Studies written in TOML: the Cartesian product of problems, methods and settings."""

import math
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from jaxgp.api.cells import CellSettings, resolve_cell
from jaxgp.api.keywords import ExecutionKeywords
from jaxgp.api.results import CellSelection, is_resuming, select_cell_indices
from jaxgp.api.searches import execute_cells, parse_execution_options
from jaxgp.base.errors import InputError, require, require_range
from jaxgp.base.suggestions import format_suggestion
from jaxgp.core.domain import Domain, list_domains
from jaxgp.core.settings import import_references, reject_inactive_settings
from jaxgp.engine.cell import Cell, serialise_settings
from jaxgp.io.text_file import read_text
from jaxgp.report.settings import find_differing_keys, get_settings_by_option, group_by
from jaxgp.storage.directory import read_manifest
from jaxgp.storage.journal import MAX_RUNS
from jaxgp.storage.migrations import restore_label
from jaxgp.storage.result import Result

MAX_STUDY_BYTES = 1 << 20
MAX_CELLS = 10_000
_TOP_LEVEL_KEYS = ("seed", "runs", "budget", "case_budget", "problems", "methods")
# A list is one value of these settings, so only a list of lists is swept.
_LIST_VALUED_SETTINGS = ("start", "measures")


class _SweepPoint(NamedTuple):
    """One combination of a sweep: its `cell`, its setting `values`, and the `swept_keys`."""

    cell: Cell
    values: dict[str, Any]
    swept_keys: list[str]


def run(
    study: Path | str,
    *,
    runs: int | None = None,
    seed: int | None = None,
    cells: CellSelection = None,
    **execution: Unpack[ExecutionKeywords],
) -> Result:
    """Run the study in a TOML file.

    Args:
        study: The path of the file.
        runs: The number of runs of each cell, which overrides the file's.
        seed: The random seed, which overrides the file's.
        cells: The cells to run, by index or label. By default, all are run.
        **execution: Execution options, such as `out`, `device` and `history`.

    Returns:
        The results of the cells.

    Raises:
        InputError: If the file, a setting in it, or an argument is invalid.
        Stopped: If `max_time` or a signal ends the study early.
    """
    path = Path(study)
    options = parse_execution_options(execution, "a study")
    text = read_text(path, MAX_STUDY_BYTES)
    try:
        document = _parse_toml(text)
        points = _expand_study(document, path.parent, runs, is_resuming(options.out))
        all_cells = _label_cells(points, path, runs)
        indices = select_cell_indices([cell.label for cell in all_cells], cells)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    selected = _restore_stored_labels([all_cells[index] for index in indices], options.out)
    return execute_cells(selected, document.get("seed", 0) if seed is None else seed, options)


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(str(error)) from error


def _expand_study(
    document: dict[str, Any], directory: Path, runs: int | None, resuming: bool
) -> list[_SweepPoint]:
    for key in document:
        if key not in _TOP_LEVEL_KEYS:
            suggestion = format_suggestion(key, _TOP_LEVEL_KEYS)
            raise InputError(f"unknown key {key!r} at the top; {suggestion}")
    _validate_study_size(settings for _, settings in _iter_table_pairs(document, runs))
    points: list[_SweepPoint] = []
    for location, settings in _iter_table_pairs(document, runs):
        try:
            points.extend(_expand_settings(settings, directory, resuming))
        except InputError as error:
            raise InputError(f"{location}: {error}") from error
    return points


def _iter_table_pairs(
    document: dict[str, Any], runs: int | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the merged settings of each pair of a problem and a method table."""
    common = {key: document[key] for key in ("runs", "budget", "case_budget") if key in document}
    overrides = {} if runs is None else {"runs": runs}
    problems = enumerate(_read_tables(document, "problems", None), 1)
    methods = enumerate(_read_tables(document, "methods", [{}]), 1)
    for (problem_number, problem), (method_number, method) in product(problems, methods):
        location = f"[[problems]] {problem_number} with [[methods]] {method_number}"
        yield location, common | problem | method | overrides


def _validate_study_size(table_pairs: Iterable[dict[str, Any]]) -> None:
    """Raise `InputError` if `table_pairs` expand to over `MAX_CELLS` cells or `MAX_RUNS` runs."""
    cell_count = run_count = 0
    for settings in table_pairs:
        choices = _list_choices(settings)
        run_choices = choices.pop("runs", [CellSettings.runs])
        combination_count = math.prod(map(len, choices.values()))
        cell_count += combination_count * len(run_choices)
        require(cell_count <= MAX_CELLS, f"a study has at most {MAX_CELLS:,} cells; split this one")
        for runs in run_choices:
            require_range("runs", runs, 1, MAX_RUNS)
        run_count += combination_count * sum(run_choices)
        require(
            run_count <= MAX_RUNS, f"a study has at most {MAX_RUNS:,} runs in all; split this one"
        )


def _read_tables(document: dict[str, Any], name: str, default: Any) -> list[dict[str, Any]]:
    tables = document.get(name, default)
    if isinstance(tables, dict):
        tables = [tables]
    require(
        isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables),
        f"give at least one [[{name}]] table",
    )
    return [{key.replace("-", "_"): value for key, value in table.items()} for table in tables]


def _list_choices(settings: dict[str, Any]) -> dict[str, list]:
    """Map each name in `settings` to its swept values, or to a list of its single value."""
    choices = {}
    for name, value in settings.items():
        require(value != [], f"{name} is an empty list")
        is_swept = isinstance(value, list) and (
            name not in _LIST_VALUED_SETTINGS or isinstance(value[0], list)
        )
        choices[name] = value if is_swept else [value]
    return choices


def _infer_domain(settings: dict[str, Any]) -> Domain:
    """Return the one domain whose problem key is in `settings`."""
    domains = {domain.problem_key: domain for domain in list_domains()}
    matches = [domain for key, domain in domains.items() if key in settings]
    if not matches:
        for key in settings:
            if (suggestion := format_suggestion(key, domains)).startswith("did"):
                raise InputError(f"unknown key {key!r}; {suggestion}")
    require(len(matches) == 1, f"a problem needs just one of the keys {', '.join(domains)}")
    return matches[0]


def _expand_settings(
    settings: dict[str, Any], directory: Path, resuming: bool
) -> Iterator[_SweepPoint]:
    """Yield a point for each combination of the listed values in `settings`."""
    domain = _infer_domain(settings)
    choices = _list_choices(settings)
    label_keys = (domain.problem_key, "method", "label")
    swept_keys = [key for key in choices if len(choices[key]) > 1 and key not in label_keys]
    always_inactive = set(settings)
    for combination in product(*choices.values()):
        values = dict(zip(choices, combination, strict=True))
        resolved = import_references(values, directory)
        for name in (domain.problem_key, *domain.path_settings):
            if isinstance(resolved.get(name), str) and (directory / resolved[name]).is_file():
                resolved[name] = directory / resolved[name]
        problem = resolved.pop(domain.problem_key)
        label = resolved.pop("label", None)
        cell, inactive = resolve_cell(domain, problem, resolved, resuming)
        # A single value may apply to only some cells, but an inactive list would duplicate cells.
        reject_inactive_settings({key: inactive[key] for key in swept_keys if key in inactive})
        always_inactive &= inactive.keys()
        cell = replace(cell, label=f"{cell.task.name} {label or cell.method_name}")
        yield _SweepPoint(cell, values, swept_keys)
    reject_inactive_settings({key: inactive[key] for key in inactive if key in always_inactive})


def _label_cells(points: list[_SweepPoint], path: Path, runs: int | None) -> list[Cell]:
    """Return the cells of `points`, with study metadata and labels that list differing settings."""
    given_keys = [*dict.fromkeys(key for point in points for key in point.values if key != "label")]
    values = [_apply_defaults(point, given_keys) for point in points]
    groups = group_by(range(len(points)), lambda index: points[index].cell.label)
    keys_by_group = [
        find_differing_keys([values[index] for index in group], or_absent=True) for group in groups
    ]
    # Reports have separate columns for the method, the run count and the problem.
    fixed_columns = {"method", "runs", *(domain.problem_key for domain in list_domains())}
    varied_keys = set(find_differing_keys(values)).union(*keys_by_group) - fixed_columns
    cells = [point.cell for point in points]
    label_counts = Counter[str]()
    for group, differing_keys in zip(groups, keys_by_group, strict=True):
        for index in group:
            label = cells[index].label
            for key, value in values[index].items():
                if key in differing_keys or key in points[index].swept_keys:
                    label += f" {key}={value}"
            label_counts[label] += 1
            if label_counts[label] > 1:
                label += f" ({label_counts[label]})"
            varied = {key: value for key, value in values[index].items() if key in varied_keys}
            study = {"file": str(path), "runs": runs, "cell": index, "varied": varied}
            cells[index] = replace(cells[index], label=label, study=study)
    return cells


def _apply_defaults(point: _SweepPoint, keys: list[str]) -> dict[str, Any]:
    """Return the cell's value for each of `keys` that it has, whether given or default."""
    cell, values = point.cell, point.values
    if not values.keys() >= set(keys):
        output_count = len(cell.task.problems())
        settings = {
            "problem": serialise_settings(cell.task.describe(), digest_large_arrays=True),
            "method": serialise_settings(cell.method) | {"name": cell.method_name},
            "budget": cell.split_budget(output_count) * output_count,
            "runs": cell.runs,
        }
        values = get_settings_by_option(settings) | values
    return {key: values[key] for key in keys if key in values}


def _restore_stored_labels(cells: list[Cell], out: Path | str | None) -> list[Cell]:
    """Give `cells` the labels stored in `out`, where only the settings suffix differs."""
    stored_cells = read_manifest(Path(str(out))).get("cells", []) if is_resuming(out) else []
    if len(stored_cells) != len(cells):
        return cells
    return [
        replace(cell, label=restore_label(cell.label, stored["label"]))
        for cell, stored in zip(cells, stored_cells, strict=True)
    ]
