"""Loads trails by name or from a file. The names in `__all__` are a public import path."""

import os
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxgp.ants.generated_trails import generate_torus_trail, generate_trail
from jaxgp.ants.published_trails import SOURCES, download_trails, get_trail_directory
from jaxgp.ants.trail import Rules, Trail
from jaxgp.ants.trail_files import parse_parts, read_parts, to_grid_text
from jaxgp.base.errors import InputError, require

__all__ = [
    "DEFAULT_TRAIL",
    "TrailListing",
    "download_trails",
    "generate_torus_trail",
    "generate_trail",
    "is_available",
    "list_trails",
    "load_trail",
    "to_grid_text",
]

DEFAULT_TRAIL = "foothills"
FOOTHILLS_FILE = Path(__file__).with_name("foothills.txt")
GENERATED_NAME = re.compile(r"generated-([0-9]{1,30})(?:x([0-9]{1,9}))?")
GENERATED_TORUS_NAME = re.compile(r"generated-torus-([0-9]{1,30})")
BUILT_IN_TRAILS = {
    DEFAULT_TRAIL: "The default: nine fenced parts in San Mateo's style",
    "generated-SEED": "Nine fenced parts in San Mateo's style, from a seed",
    "generated-torus-SEED": "One long part in Santa Fe's style, from a seed",
}


class TrailListing(NamedTuple):
    """One entry of `list_trails`.

    Attributes:
        name: The name that `load_trail` accepts.
        description: A one-line summary.
        published: Whether the trail is third-party data that must be downloaded.
        available: Whether it can be loaded on this computer.
    """

    name: str
    description: str
    published: bool
    available: bool


def list_trails() -> list[TrailListing]:
    """List the built-in and published trails, with their availability.

    Returns:
        One entry for each built-in trail and each published trail.
    """
    return [TrailListing(name, text, False, True) for name, text in BUILT_IN_TRAILS.items()] + [
        TrailListing(name, source.description, True, is_available(name))
        for name, source in SOURCES.items()
    ]


def is_available(name: str) -> bool:
    """Check whether a trail can be loaded without a download.

    Args:
        name: A trail name or a file path.

    Returns:
        True for a built-in trail, a published trail that has been downloaded, or an existing file.
    """
    key = _normalise_name(name)
    if key in SOURCES:
        return SOURCES[key].find_file() is not None
    generated = GENERATED_NAME.fullmatch(key) or GENERATED_TORUS_NAME.fullmatch(key)
    return key == DEFAULT_TRAIL or bool(generated) or os.path.isfile(os.path.expanduser(name))


def load_trail(trail: str | Path | Trail = DEFAULT_TRAIL, **rule_overrides: Any) -> Trail:
    """Load a trail by name or from a file.

    Args:
        trail: A name, a file path or a `Trail`. A name takes precedence over a file of the same
            name, but a `Path` is always a file.
        **rule_overrides: Replacements for fields of the trail's `Rules`. None is ignored, and a
            limit of 0 removes that limit.

    Returns:
        The trail, with the overrides applied.

    Raises:
        InputError: If the trail is unknown, not downloaded or malformed, or an override is invalid.
    """
    named = _load_named_trail(_normalise_name(trail)) if isinstance(trail, str) else trail
    if isinstance(named, Trail):
        return replace(named, rules=_override_rules(named.rules, rule_overrides))
    path = Path(os.path.expanduser(str(trail)))
    require(
        os.path.isfile(path),
        f"{trail}: no such trail or file; the names are {', '.join([*BUILT_IN_TRAILS, *SOURCES])}",
    )
    parts, rules = read_parts(path)
    return Trail(str(trail), parts, _override_rules(rules, rule_overrides))


def _normalise_name(name: str) -> str:
    return re.sub("[ _]", "-", name.strip().lower())


def _load_named_trail(name: str) -> Trail | None:
    if name == DEFAULT_TRAIL:
        return Trail(name, *parse_parts(FOOTHILLS_FILE, FOOTHILLS_FILE.read_text("utf-8")))
    if match := GENERATED_NAME.fullmatch(name):
        return generate_trail(*(int(number) for number in match.groups() if number))
    if match := GENERATED_TORUS_NAME.fullmatch(name):
        return generate_torus_trail(int(match[1]))
    return _load_published_trail(name) if name in SOURCES else None


def _load_published_trail(name: str) -> Trail:
    source = SOURCES[name]
    path = source.find_file()
    if path is None:
        raise InputError(
            f"the trail {name} is not in {get_trail_directory()}; run `jaxgp trails download`, "
            f"or set JAXGP_TRAILS to a directory that contains {source.file_name}"
        )
    parts, _ = read_parts(path)
    trail = Trail(name, parts, source.rules, published=True)
    require(
        trail.food == source.food,
        f"{path}: {name} has {source.food} pellets, but this file has {trail.food}; "
        "remove it and run `jaxgp trails download`",
    )
    return trail


def _override_rules(rules: Rules, overrides: dict[str, Any]) -> Rules:
    rule_names = [field.name for field in fields(Rules)]
    changes: dict[str, Any] = {}
    for name, value in overrides.items():
        require(
            name in rule_names,
            f"{name} is not a rule of a trail; choose from {', '.join(rule_names)}",
        )
        if name.startswith("max_") and value == 0:
            changes[name] = None
        elif value is not None:
            changes[name] = value.lower() if isinstance(value, str) else value
    return replace(rules, **changes)
