"""The schema of `experiment.json`. Its keys are the storage format, and are never renamed."""

from functools import cache
from typing import (
    Any,
    NotRequired,
    TypedDict,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)


class CodeDigest(TypedDict):
    """A manifest entry that holds the `digest` of user code."""

    digest: str


class CellRecord(TypedDict):
    """A cell's manifest entry. `problem` and `method` hold settings by serialised name."""

    label: str
    problem: dict[str, Any]
    method: dict[str, Any]
    budget: int
    generation: int
    cases_each: NotRequired[float]
    step_columns: dict[str, float]
    float_errors: NotRequired[bool]
    own_success: NotRequired[bool]
    columns: NotRequired[dict[str, str]]
    details: NotRequired[dict[str, dict[str, str]]]
    measures: NotRequired[dict[str, CodeDigest]]
    results: NotRequired[CodeDigest]
    runs: int
    study: NotRequired[dict[str, Any]]


class ManifestHeader(TypedDict):
    """The keys of every manifest, whether its `kind` is "runs", "study" or "sample"."""

    format: int
    kind: str


class RunsManifest(ManifestHeader):
    """The manifest of an experiment whose `kind` is "runs"."""

    seed: int
    shard: list[int]
    history: bool
    cells: list[CellRecord]
    streams: int
    versions: dict[str, str]
    device: str


def find_invalid_key(value: Any, schema: Any, path: str = "") -> str | None:
    """Find the first path in `value` that does not match `schema`. Extra keys are allowed.

    Args:
        value: The parsed JSON.
        schema: One of this module's classes, or the annotation of one of their keys.
        path: The dotted path of `value` in the manifest.

    Returns:
        The dotted path of a missing or invalid value, or None if `value` matches.
    """
    if schema is Any:
        return None
    expected_type = dict if is_typeddict(schema) else get_origin(schema) or schema
    if not isinstance(value, int | float if expected_type is float else expected_type):
        return path
    for key, item, item_schema in _list_children(value, schema):
        invalid_path = find_invalid_key(item, item_schema, f"{path}.{key}".lstrip("."))
        if invalid_path is not None:
            return invalid_path
    return None


def _list_children(value: Any, schema: Any) -> list[tuple[Any, Any, Any]]:
    """List the key, value and schema of each child, with None for a missing required value."""
    if is_typeddict(schema):
        return [
            (key, value.get(key), annotation)
            for key, annotation in _get_annotations(schema).items()
            if key in value or key in schema.__required_keys__
        ]
    if get_origin(schema) in (list, dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [(key, item, get_args(schema)[-1]) for key, item in items]
    return []


_get_annotations = cache(get_type_hints)
