"""Checkpoints of active runs.

A checkpoint is the raw bytes of a slot, and only saves time. Its layout lists each leaf's
serialised name, dtype and shape. If that does not match, as on a device that packs populations
differently, the run restarts from its seed, with the same result.
"""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

import jax
import numpy as np

from jaxgp.base.serialised_names import serialise_leaf_paths
from jaxgp.engine.planning import Group
from jaxgp.engine.pool import Pool, concatenate_rows
from jaxgp.engine.step_loop import Slots
from jaxgp.storage.journal import Journal

# Only the runs with the most steps are saved, up to this count, to bound a checkpoint's duration.
MAX_SAVED_RUNS = 1024
# SQLite limits one value to 10**9 bytes.
MAX_SAVED_BYTES = 10**9 - (1 << 20)


def save_checkpoints(journal: Journal, group: Group, pool: Pool) -> None:
    """Replace the checkpoints of `group` with the longest active runs in `pool`."""
    layout = _format_layout(group.shapes)
    rows = []
    if len(pool.active_slots):
        slots = pool.fetch_slots(pool.find_longest_runs(MAX_SAVED_RUNS))
        for variant, run, *leaves in zip(*slots.status[:2], *jax.tree.leaves(slots), strict=True):
            cell_index, part = group.members[variant]
            state = zlib.compress(b"".join(leaf.tobytes() for leaf in leaves), level=1)
            if len(state) < MAX_SAVED_BYTES:
                rows.append((cell_index, int(run), part, layout, state))
    journal.replace_checkpoints(group.members, rows)


def load_checkpoints(
    journal: Journal, group: Group, missing_runs: list[np.ndarray], max_count: int
) -> Slots | None:
    """Load up to `max_count` slots of `missing_runs`, which has a sorted array for each variant."""
    slots = list(islice(_read_slots(journal, group, missing_runs), max_count))
    return concatenate_rows(slots) if slots else None


def decompress_checkpoint(journal: Journal, compressed: bytes) -> bytes:
    """Return the decompressed `compressed`, or raise the corruption error of `journal`."""
    try:
        return zlib.decompress(compressed)
    except zlib.error as error:
        raise journal.make_corruption_error() from error


def _format_layout(shapes: Slots) -> str:
    leaves = zip(serialise_leaf_paths(shapes), jax.tree.leaves(shapes), strict=True)
    return " ".join(f"{path}:{leaf.dtype}{list(leaf.shape)}" for path, leaf in leaves)


def _read_slots(journal: Journal, group: Group, missing_runs: list[np.ndarray]) -> Iterator[Slots]:
    layout = _format_layout(group.shapes)
    for variant, (cell_index, part) in enumerate(group.members):
        runs = missing_runs[variant]
        for run, compressed in journal.read_checkpoints(cell_index, part, layout):
            index = np.searchsorted(runs, np.int32(run))
            if index < len(runs) and runs[index] == run:
                slot = _deserialise_slot(group, decompress_checkpoint(journal, compressed))
                status = slot.status._replace(variant=np.array([variant], np.int32))
                yield slot._replace(status=status)


def _deserialise_slot(group: Group, data: bytes) -> Any:
    shapes, structure = jax.tree.flatten(group.shapes)
    leaves: list[np.ndarray] = []
    offset = 0
    for leaf in shapes:
        leaves.append(np.ndarray((1, *leaf.shape), leaf.dtype, data, offset))
        offset += leaves[-1].nbytes
    if group.is_large:
        # The last leaf of a large population has a variable length.
        leaves[-1] = np.frombuffer(data, np.uint8, offset=offset)[None]
    return jax.tree.unflatten(structure, leaves)
