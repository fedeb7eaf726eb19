"""Merges the parts of each run, such as the searches for a circuit's outputs, into one row."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from jaxgp.core.space import OUTPUT_SEPARATOR
from jaxgp.storage.journal import EVENT_COLUMNS, MERGED_PART, RUN_COLUMNS, Chunk, Rows, Schema

# Other columns are summed. A run is solved if all of its parts are.
_REDUCTIONS = {"run": np.minimum, "solved": np.minimum}

# Converts genomes from the journal's binary format to text.
type GenomeFormatter = Callable[[Sequence[bytes]], Sequence[bytes]]


def merge_run_parts(
    chunks: list[Chunk], start: int, end: int, formatter: GenomeFormatter | None, schema: Schema
) -> Rows:
    """Merge the chunks of one page into a row for each run.

    A part that is stored twice, or in addition to its merged run, is counted once.

    Args:
        chunks: The chunks of the page.
        start: The first run index to include.
        end: The exclusive upper bound on the run index.
        formatter: Converts genomes to text. It is required if any chunk has genomes.
        schema: The cell's schema.

    Returns:
        The runs in ascending order. Their numbers are the sums over their parts.
    """
    numbers = np.concatenate(
        [chunk.rows.numbers.reshape(-1, len(schema.names)) for chunk in chunks]
    )
    events = np.concatenate([chunk.rows.events for chunk in chunks])
    best = np.concatenate([chunk.rows.best for chunk in chunks])
    chunk_parts = [chunk.part for chunk in chunks]
    row_parts = np.repeat(chunk_parts, [len(chunk.rows.numbers) for chunk in chunks])
    # The keys sort by run and then by part, with a merged run before its parts.
    stride = max(chunk_parts) + 2
    keys, indices = np.unique(numbers[:, 0] * stride + row_parts + 1, return_index=True)
    runs = numbers[indices, 0]
    is_merged = row_parts[indices] == MERGED_PART
    is_superseded = ~is_merged & is_merged[np.searchsorted(runs, runs)]
    mask = (runs >= start) & (runs < end) & ~is_superseded
    keys, indices, runs = keys[mask], indices[mask], runs[mask]
    numbers = numbers[indices]

    if len(events):
        event_parts = np.repeat(chunk_parts, [len(chunk.rows.events) for chunk in chunks])
        event_keys = events[:, 0] * stride + event_parts + 1
        event_mask = np.isin(event_keys, keys)
        row_indices = np.searchsorted(keys, event_keys[event_mask])
        events = _concatenate_histories(events[event_mask], row_indices, numbers, schema)
    if len(best):
        is_text = np.repeat([x.is_text for x in chunks], [len(x.rows.best) for x in chunks])
        best = best[indices]
        genome_indices = np.flatnonzero(is_text[indices] == 0)
        if len(genome_indices):
            assert formatter is not None
            best[genome_indices] = np.array(formatter(best[genome_indices].tolist()), object)
    offsets = np.flatnonzero(np.diff(runs, prepend=-1))
    if len(offsets) == len(runs):
        return Rows(numbers, events, best)
    totals = {
        name: _REDUCTIONS.get(name, np.add).reduceat(column, offsets)
        for name, column in schema.unpack_columns(numbers).items()
    }
    texts = best.tolist()
    separator = OUTPUT_SEPARATOR.encode()
    spans = pairwise([*offsets.tolist(), len(runs)] if texts else [])
    merged_texts = [separator.join(texts[first:stop]) for first, stop in spans]
    return Rows.from_arrays(schema.pack_columns(totals), events, merged_texts)


def _concatenate_histories(
    events: np.ndarray, row_indices: np.ndarray, numbers: np.ndarray, schema: Schema
) -> np.ndarray:
    """Combine the histories of each run's parts, as if the parts were searched sequentially."""
    # `row_indices` maps each event to its row of `numbers`, which is one part of a run.
    order = np.lexsort((-events[:, 2], events[:, 1], row_indices))
    events, row_indices = events[order], row_indices[order]
    is_first = np.diff(row_indices, prepend=-1) != 0
    is_unique = is_first | np.diff(events, axis=0, prepend=0).any(axis=1)
    events, row_indices, is_first = events[is_unique], row_indices[is_unique], is_first[is_unique]
    runs = numbers[:, 0]
    parts = np.arange(len(runs)) - np.searchsorted(runs, runs)
    if not parts.any():
        return events
    is_last = np.roll(is_first, -1)
    run_ranks = np.cumsum(parts == 0) - 1

    def sum_other_parts(values: np.ndarray, rows: np.ndarray, direction: int) -> np.ndarray:
        """Sum `values` over the parts before (`direction` 1) or after (-1) each event's part."""
        table = np.zeros((run_ranks[-1] + 1, parts.max() + 3), values.dtype)
        table[run_ranks[rows], parts[rows] + 1] = values
        sums = table[:, ::direction].cumsum(axis=1)[:, ::direction]
        return sums[run_ranks[row_indices], parts[row_indices] + 1 - direction]

    columns = schema.unpack_columns(events, EVENT_COLUMNS)
    # An earlier part contributes its final best, and a later part its initial best.
    for name in ("errors", "size"):
        column = columns[name]
        columns[name] = sum_other_parts(column[is_last], row_indices[is_last], 1) + column
        columns[name] += sum_other_parts(column[is_first], row_indices[is_first], -1)
    evaluations = numbers[:, RUN_COLUMNS.index("evaluations")]
    columns["evaluations"] += sum_other_parts(evaluations, np.arange(len(runs)), 1)
    return schema.pack_columns(columns, EVENT_COLUMNS)
