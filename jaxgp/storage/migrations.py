"""Migrations for earlier storage formats, and for earlier releases of the current format.

Only the current format is written. Format 1 is still loaded, resumed and extended.

| Stored by | Difference | Handled by |
|---|---|---|
| Format 1 | A journal has a row for each run | `open_journal` |
| Format 1 | A minimiser's checkpoint includes its annealing | `open_journal` |
| Format 1 | Only the manifest names the devices | `restore_devices` |
| Format 1 | User code has a digest of its bytecode | `get_digest_scheme` |
| Format 1 | History has no statistics by generation | `allows_generation_statistics` |
| Format 1 | A study's labels list other settings | `restore_label` |
| Early format 2 | The digest of a subclassed method includes jaxgp's code | `upgrade_digests` |
| Early format 2 | The code that computes stored columns has no digest | `is_optional_digest` |

A rename needs no migration: see `jaxgp.base.serialised_names`. Each domain reads the earlier
versions of its own keys in a cell's `problem`.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np

from jaxgp.core.serialiser import serialise_object
from jaxgp.storage.details import GENERATIONS
from jaxgp.storage.journal import MERGED_PART, PAGE_SIZE, RUN_COLUMNS, Journal, Rows
from jaxgp.storage.manifest import CellRecord, RunsManifest

# The prefixes of digests. A digest of bytecode alone has none.
TRACED_PREFIX = "traced-"
SUBCLASS_PREFIX = "traced-subclass-"

_LABEL_SUFFIX = re.compile(r" (\w+=.*|\(\d+\))$")
_OPTIONAL_DIGEST = re.compile(r"cells\.\d+\.results")


class DigestScheme(Enum):
    """The algorithm for digests of user code. A directory keeps the one it was stored with."""

    BYTECODE = auto()
    CURRENT = auto()


def get_digest_scheme(stored_cells: Sequence[CellRecord], cell_index: int) -> DigestScheme:
    """Return the scheme whose digests can be compared with those of a stored cell.

    Args:
        stored_cells: The cells of the output directory, or none if it is new.
        cell_index: The index of the cell that is being described.

    Returns:
        The stored cell's scheme, or the current one if there is no such cell.
    """
    digests = []

    def collect_digest(value: Any) -> Any:
        if isinstance(value, dict) and "code" in value and value.get("digest"):
            digests.append(str(value["digest"]))
        return value

    serialise_object(stored_cells[cell_index : cell_index + 1], collect_digest)
    is_traced = all(digest.startswith(TRACED_PREFIX) for digest in digests)
    return DigestScheme.CURRENT if is_traced else DigestScheme.BYTECODE


def upgrade_digests(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Replace the stored digests that this release cannot recompute.

    The earlier digest of a subclass of a built-in method covers the inherited code, which has
    changed since. It is accepted without verification.

    Args:
        stored: A stored manifest, which is modified in place.
        current: The manifest with the digests to adopt.

    Returns:
        The name of each method whose digest was replaced.
    """
    if not stored["kind"] == current["kind"] == "runs":
        return []
    method_names = []
    for stored_cell, cell in zip(stored["cells"], current["cells"], strict=False):
        if _has_subclass_digest(cell) and not _has_subclass_digest(stored_cell):
            stored_cell["method"]["digest"] = cell["method"]["digest"]
            method_names.append(cell["method"]["name"])
    return method_names


def _has_subclass_digest(cell: CellRecord) -> bool:
    return str(cell["method"].get("digest")).startswith(SUBCLASS_PREFIX)


def warn_unverified_digests(directory: Path, method_names: Sequence[str]) -> None:
    """Log a warning for each method name that `upgrade_digests` returned."""
    for name in dict.fromkeys(method_names):
        logging.getLogger("jaxgp").warning(
            "jaxgp: %s: the stored digest of %s could not be verified, because it covers code "
            "inherited from an earlier jaxgp. The class and its operators are assumed to be "
            "unchanged, and their current digest is stored.",
            directory,
            name,
        )


def is_optional_digest(path: str) -> bool:
    """Return whether the digest at `path` may be absent from a compatible manifest.

    Earlier releases stored none for `results`. It is added when the manifest is next written.

    Args:
        path: A dotted path in the manifest, such as `cells.0.results`.
    """
    return bool(_OPTIONAL_DIGEST.fullmatch(path))


def allows_generation_statistics(stored_cells: Sequence[CellRecord]) -> bool:
    """Return whether a directory is new, or was started with statistics by generation.

    Args:
        stored_cells: The cells of the output directory, or none if it is new.
    """
    return not stored_cells or any(GENERATIONS in cell.get("details", ()) for cell in stored_cells)


def restore_label(label: str, stored_label: str) -> str:
    """Choose the label of a study's cell that is being resumed.

    Args:
        label: The label that this release gives the cell.
        stored_label: The label in the manifest.

    Returns:
        `stored_label` if the two differ only in the settings that they list, and else `label`.
    """
    is_same_cell = _LABEL_SUFFIX.sub("", label) == _LABEL_SUFFIX.sub("", stored_label)
    return stored_label if is_same_cell else label


def restore_devices(journal: Journal, stored_manifest: RunsManifest) -> None:
    """Copy the manifest's devices to a journal that holds runs but names no device.

    Args:
        journal: The journal, with any finished runs added.
        stored_manifest: The manifest that was stored with those runs.
    """
    if not journal.is_empty() and not journal.get_devices():
        journal.record_devices(stored_manifest["device"])


def open_journal(path: Path) -> Journal:
    """Open a journal of any format, and convert its tables and checkpoints to the current one.

    Args:
        path: The journal's file, which is created if it does not exist.

    Returns:
        The open journal.

    Raises:
        InputError: If the journal is corrupt.
    """
    journal = Journal(path)
    _drop_annealing_state(journal)
    if journal.execute_query("SELECT 1 FROM sqlite_master WHERE name = 'runs'"):
        _convert_rows_to_chunks(journal)
    return journal


def _drop_annealing_state(journal: Journal) -> None:
    """Remove the trailing annealing fields from each checkpoint layout in `journal`."""
    for (layout,) in journal.execute_query("SELECT DISTINCT layout FROM checkpoints"):
        search_layout, has_annealing, _ = str(layout).partition(" .state.walk.low:")
        if has_annealing and ".attempt." in layout:
            new_layout = search_layout.replace(".state.attempt.", ".state.")
            query = "UPDATE checkpoints SET layout = ? WHERE layout = ?"
            journal.execute_query(query, new_layout, layout)


def _convert_rows_to_chunks(journal: Journal) -> None:
    """Convert the `runs` table of format 1, which has a row for each part of a run."""
    pages = journal.execute_query("SELECT DISTINCT cell, run / ?, part FROM runs", PAGE_SIZE)
    query = f"SELECT solved, history, best, {', '.join(RUN_COLUMNS)} FROM runs "
    query += "WHERE cell = ? AND part = ? AND run >= ? AND run < ?"
    for cell, page, part in pages:
        is_merged = part == MERGED_PART
        numbers, events, texts = [], [], []
        rows = journal.execute_query(query, cell, part, page * PAGE_SIZE, (page + 1) * PAGE_SIZE)
        for solved, history, best, *row in rows:
            if solved != (row[RUN_COLUMNS.index("errors")] == 0):
                raise journal.make_corruption_error()
            improvements = np.frombuffer(history or b"", "<i8" if is_merged else "<i4")
            events += [(row[0], *event) for event in improvements.reshape(-1, 3).tolist()]
            numbers.append(row)
            texts.append(best.encode() if is_merged else best)
        journal.add_rows(cell, part, Rows.from_arrays(numbers, events, texts), is_text=is_merged)
    journal.execute_query("DROP TABLE runs")
    journal.commit()
