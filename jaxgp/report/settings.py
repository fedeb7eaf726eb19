"""Presentation of cells' stored settings: those that are active, and those that vary."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxgp.core.domain import StoredSettings, get_problem_domain
from jaxgp.methods.inactive_settings import find_inactive_settings
from jaxgp.report.document import Table
from jaxgp.report.formatting import truncate_middle
from jaxgp.storage.result import CellResult, Result

# These keys are displayed elsewhere on the page, or are internal.
_HIDDEN_KEYS = {"label", "checksum", "domain", "generation", "step_columns", "notes", "study"}
_HIDDEN_KEYS |= {"columns", "float_errors", "own_success", "cases_each", "details"}
_MAX_VALUE_LENGTH = 200


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group `items` by `key`, preserving their order."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def find_differing_keys(records: Sequence[Mapping[str, Any]], or_absent: bool = False) -> list[str]:
    """Return the keys whose values differ among `records`; `or_absent` counts absence as None."""
    return [
        key
        for key in dict.fromkeys(key for record in records for key in record)
        if len({str(x.get(key)) for x in records if or_absent or key in x}) > 1
    ]


def get_varied_settings(cells: Sequence[CellResult]) -> list[dict[str, Any]]:
    """Return each cell's values of the settings that vary, with None for those that it lacks.

    A sweep records which settings vary. For other cells, they are the settings that differ among
    cells with the same problem and method.
    """
    studies = [cell.settings.get("study", {}) for cell in cells]
    records = [study.get("varied", {}) for study in studies]
    names = [name for record in records for name in record]
    if not all(studies):
        for index, cell in enumerate(cells):
            records[index] = get_settings_by_option(cell.settings) | records[index]
        for group in group_by(records, lambda record: (record["problem"], record["method"])):
            keys = find_differing_keys(group, or_absent=True)
            names += [key for key in keys if key not in ("runs", "language")]
    names = list(dict.fromkeys(names))
    return [{name: record.get(name) for name in names} for record in records]


def shorten_labels(cells: Sequence[CellResult]) -> list[str]:
    """Return the labels of `cells` without common words, if they stay distinct and non-empty."""
    words = [cell.label.split(" ") for cell in cells]
    common = set.intersection(*map(set, words))
    short = [" ".join(word for word in label if word not in common) for label in words]
    return short if all(short) and len(set(short)) == len(short) else [x.label for x in cells]


def build_settings_tables(result: Result) -> list[Table]:
    """Build a table of the settings common to all cells of `result`, and one of the differences.

    The second table is omitted if `result` has only one cell.
    """
    manifest = result.manifest
    cell_settings = [
        {k: _format_setting(x) for k, x in _get_active_settings(c.settings).items()}
        for c in result.cells
    ]
    shared = {
        k: x for k, x in cell_settings[0].items() if all(cell.get(k) == x for cell in cell_settings)
    }
    versions = ", ".join(f"{name} {version}" for name, version in manifest["versions"].items())
    rows = [("seed", str(manifest["seed"])), *shared.items(), ("versions", versions)]
    if len(cell_settings) == 1:
        return [Table("Settings", ("setting", "value"), rows)]
    cell_rows = [
        (index, cell.label, "; ".join(f"{k} = {x}" for k, x in settings.items() if k not in shared))
        for index, (cell, settings) in enumerate(zip(result.cells, cell_settings, strict=True))
    ]
    return [
        Table("Settings", ("in every cell", "value"), rows),
        Table("Settings by cell", ("cell", "label", "settings"), cell_rows),
    ]


def get_settings_by_option(settings: StoredSettings) -> dict[str, Any]:
    """Return the `settings` that affect the search, keyed by option name, such as "population"."""
    return {path.rpartition(".")[2]: x for path, x in _get_active_settings(settings).items()}


def _get_active_settings(settings: StoredSettings) -> dict[str, Any]:
    """Return the entries of `settings` that affect the search, keyed by dotted path."""
    method, problem = settings["method"], settings["problem"]
    domain = get_problem_domain(problem)
    space = dict(_iter_space_settings(problem.get("space") or {}))
    output_budget = settings["budget"] // domain.count_outputs(problem)
    inactive = find_inactive_settings(domain, method["name"], method, space, output_budget)
    visible_problem = {key: x for key, x in problem.items() if key not in domain.hidden_keys}
    flattened = _flatten_settings({**settings, "problem": visible_problem})
    return {path: x for path, x in flattened if path.rpartition(".")[2] not in inactive}


def _iter_space_settings(space: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the settings of `space` and of its nested spaces."""
    for name, value in space.items():
        yield from _iter_space_settings(value) if isinstance(value, dict) else [(name, value)]


def _flatten_settings(
    settings: dict[str, Any], path: tuple[str, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield (dotted path, value) for each leaf of `settings`, such as ("method.population", 50)."""
    for key, value in settings.items():
        # The name of a problem or a method is listed under the parent's path.
        key_path = path if key in ("name", "code") and path else (*path, key)
        if key in _HIDDEN_KEYS and path in ((), ("problem",)):
            continue
        if isinstance(value, dict):
            yield from _flatten_settings(value, key_path)
        elif key != "code" or "name" not in settings:
            yield (
                ".".join(key_path[1:] if key_path[0] == "problem" and key_path[1:] else key_path),
                value,
            )


def _format_setting(value: Any) -> str:
    if isinstance(value, list):
        return truncate_middle(", ".join(map(_format_setting, value)), _MAX_VALUE_LENGTH)
    text = str(value).lower() if isinstance(value, bool | None) else str(value)
    return truncate_middle(text, _MAX_VALUE_LENGTH)
