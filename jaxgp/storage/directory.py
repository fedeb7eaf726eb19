"""An experiment's directory: its lock, its atomic writes and its manifest."""

import json
import platform
import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

import jaxgp
from jaxgp.base.errors import InputError, require
from jaxgp.core.domain import get_effort_limits, get_problem_domain
from jaxgp.io.atomic_file import open_replacement
from jaxgp.storage.leases import check_lease, hold_lease
from jaxgp.storage.manifest import CellRecord, ManifestHeader, RunsManifest, find_invalid_key
from jaxgp.storage.migrations import is_optional_digest, upgrade_digests, warn_unverified_digests

FORMAT_VERSION = 2
# Increment this if a seed's runs change, so that old and new runs are never mixed.
SEEDING_VERSION = 1
MANIFEST = "experiment.json"
# A writer on another host is presumed dead if it has not renewed its lease for this long.
LEASE_SECONDS = 20.0
_LOCK_FILE = ".jaxgp.lock"
_LEASE_FILE = ".jaxgp.lease"
_PARTIAL_SUFFIX = ".jaxgp-partial"
# File managers create these files in any directory that they display.
_IGNORED_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}
_IGNORED_KEY_PATH = re.compile(
    r"format|versions|device|complete"
    r"|(cells\.\d+\.)?(runs|samples|study|cases_each|(problem\.)?notes)"
)
_CELL_KEY_PATH = re.compile(r"cells\.\d+")


def open_atomic(path: Path, mode: str = "w") -> AbstractContextManager[IO[Any]]:
    """Open a file that atomically replaces `path`, unless the directory's lease is lost."""
    return open_replacement(path, path.with_name(path.name + _PARTIAL_SUFFIX), mode, check_lease)


def delete_file(path: Path) -> None:
    """Delete `path` if it exists. Raise `LeaseLostError` if the directory's lease is lost."""
    check_lease(path)
    path.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    """Write `data` to `path` atomically, as indented JSON."""
    with open_atomic(path) as file:
        json.dump(data, file, indent=1, allow_nan=False)
        file.write("\n")


def create_manifest(kind: str, settings: dict[str, Any], device: str) -> Any:
    """Return `settings` with the format, `kind`, versions and `device` added, as a manifest."""
    versions = {
        "jaxgp": jaxgp.__version__,
        "jax": version("jax"),
        "python": platform.python_version(),
    }
    provenance = {"streams": SEEDING_VERSION, "versions": versions, "device": device}
    return {"format": FORMAT_VERSION, "kind": kind, **settings, **provenance}


def read_manifest(directory: Path) -> Any:
    """Read and validate a directory's manifest.

    Args:
        directory: The experiment's directory.

    Returns:
        A `RunsManifest` if its `kind` is "runs", and otherwise an extended `ManifestHeader`.

    Raises:
        InputError: If the manifest is missing, invalid, or of a newer format.
    """
    path = directory / MANIFEST
    require(path.is_file(), f"{directory}: no experiment is stored here: it has no {MANIFEST}")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    require(find_invalid_key(manifest, ManifestHeader) is None, f"{path}: not written by jaxgp")
    require(
        manifest["format"] <= FORMAT_VERSION,
        f"{path}: format {manifest['format']} is newer than this jaxgp reads; upgrade jaxgp",
    )
    if manifest["kind"] == "runs":
        invalid_key = find_invalid_key(manifest, RunsManifest)
        require(invalid_key is None, f"{path}: {invalid_key} is missing or invalid")
    return manifest


def find_first_difference(stored: Any, requested: Any, path: str = "") -> str | None:
    """Describe the first difference between two manifests that prevents a resume.

    Run counts, effort limits, versions and devices may differ.

    Args:
        stored: The stored manifest, or a value within it.
        requested: The corresponding value for the requested experiment.
        path: The dotted path of both values in the manifest.

    Returns:
        A phrase for an error message, or None if the two are compatible.
    """
    if stored == requested or _IGNORED_KEY_PATH.fullmatch(path):
        return None
    if None in (stored, requested) and is_optional_digest(path):
        return None
    if _CELL_KEY_PATH.fullmatch(path) and _is_cell_record(stored) and _is_cell_record(requested):
        stored, requested = _clear_descriptions(stored), _clear_descriptions(requested)
        if get_effort_limits(stored) and get_effort_limits(requested):
            stored, requested = _clear_effort_limits(stored), _clear_effort_limits(requested)
    if isinstance(stored, list) and isinstance(requested, list):
        if path == "cells" and len(stored) != len(requested):
            return f"the number of cells is {len(stored)} there, and {len(requested)} now"
        if len(stored) == len(requested) and path != "shard":
            stored, requested = dict(enumerate(stored)), dict(enumerate(requested))
    if isinstance(stored, dict) and isinstance(requested, dict):
        differences = (
            find_first_difference(stored.get(key), requested.get(key), f"{path}.{key}".lstrip("."))
            for key in requested | stored
        )
        return next(filter(None, differences), None)
    if path.endswith(".digest"):
        return f"the code of the {path.split('.')[-2]} has changed"
    if path.endswith(".size_fair_version"):
        return "it was created with another version of size-fair crossover"
    if path == "streams":
        return "it was created by another version of jaxgp, with different random streams"
    return f"{path} is {stored!r:.60} there, and {requested!r:.60} now"


def _is_cell_record(value: Any) -> bool:
    return find_invalid_key(value, CellRecord) is None


def _clear_descriptions(cell: dict[str, Any]) -> dict[str, Any]:
    problem = cell["problem"]
    return cell | {"problem": problem | dict.fromkeys(get_problem_domain(problem).descriptive_keys)}


def _clear_effort_limits(cell: dict[str, Any]) -> dict[str, Any]:
    return cell | {"method": cell["method"] | dict.fromkeys(get_effort_limits(cell))}


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Acquire exclusive write access to `directory`, and convert write errors to `InputError`.

    The lease works on any file system. The operating system's lock, where it is supported, rejects
    a second writer immediately, and remains held by a suspended process.
    """
    with _translate_write_errors(directory), ExitStack() as stack:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(directory / _LOCK_FILE, timeout=0, fallback_to_soft=False))
        except Timeout:
            raise
        except OSError:
            pass
        with hold_lease(directory / _LEASE_FILE, LEASE_SECONDS):
            yield


@contextmanager
def lock_experiment(directory: Path, manifest: Mapping[str, Any]) -> Iterator[Any]:
    """Lock a directory that is new or contains the experiment that `manifest` describes.

    Args:
        directory: The output directory. A new one receives `manifest`.
        manifest: The manifest of the requested experiment.

    Yields:
        The stored manifest, or None if the directory was new.

    Raises:
        InputError: If the directory is locked, unwritable, or contains anything else.
    """
    # The first check precedes the creation of the lock file, so that a rejection changes nothing.
    with _translate_write_errors(directory):
        _read_compatible_manifest(directory, manifest)
    with lock_directory(directory):
        stored, unverified_methods = _read_compatible_manifest(directory, manifest)
        if stored is None or unverified_methods:
            write_json(directory / MANIFEST, stored or manifest)
        warn_unverified_digests(directory, unverified_methods)
        yield stored


def _read_compatible_manifest(directory: Path, manifest: Mapping) -> tuple[Any, list[str]]:
    """Return the stored manifest or None, and the methods whose digests were upgraded in it."""
    if (directory / MANIFEST).exists():
        stored = read_manifest(directory)
        unverified_methods = upgrade_digests(stored, manifest)
        difference = find_first_difference(stored, json.loads(json.dumps(manifest)))
        require(
            not difference,
            f"{directory} holds another experiment ({difference}); choose another directory",
        )
        return stored, unverified_methods
    if directory.exists():
        advice = "choose a new or empty directory"
        require(directory.is_dir(), f"{directory} is a file; {advice}")
        prefixes = (_LOCK_FILE, _LEASE_FILE, MANIFEST + _PARTIAL_SUFFIX)
        names = {path.name for path in directory.iterdir() if not path.name.startswith(prefixes)}
        if names := names - _IGNORED_FILES:
            raise InputError(f"{directory} holds other files, such as {min(names)!r}; {advice}")
    return None, []


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except Timeout as error:
        raise InputError(
            f"{directory}: another process is writing here; wait for it to exit"
        ) from error
    except (OSError, sqlite3.DatabaseError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{directory}: cannot store the work ({cause}); committed work is intact, and the "
            "same command resumes it once this is fixed"
        ) from error
