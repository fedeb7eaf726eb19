"""The SQLite database that holds an experiment's runs in columns, so that memory use is bounded.

A cell's runs are divided into pages by index, and a chunk is a subset of one page. It has either
one part of each run, such as the search for one output, or the merged run as in `runs.csv`.
Chunks have checksums and commits are atomic, so partial or corrupt runs are never read.
"""

import ctypes
import io
import os
import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxgp.base.errors import InputError
from jaxgp.storage.leases import LeaseLostError, check_lease

MAX_RUNS = 10_000_000
MERGED_PART = -1
PAGE_SIZE = 4096
# A run may have thousands of detail rows, so a page of those has fewer runs.
DETAIL_PAGE_SIZE = 256
COUNT_COLUMNS = ("evaluations", "errors", "size", "work", "too_deep", "too_large", "steps")
RUN_COLUMNS = ("run", *COUNT_COLUMNS)
EVENT_COLUMNS = ("run", "evaluations", "errors", "size")
# The SQL columns that hold the fields of `Rows`, in order.
BLOB_COLUMNS = ("numbers", "events", "best")
EMPTY_INDICES = np.zeros(0, np.intp)

# The directory's lock excludes other writers, and SQLite's locks fail on many cluster file systems.
_LOCKLESS_VFS = "win32-none" if os.name == "nt" else "unix-none"
_SQL_SCHEMA = """
    CREATE TABLE IF NOT EXISTS pieces (cell, page, part, is_text, numbers, events, best, extras);
    CREATE INDEX IF NOT EXISTS pages ON pieces (cell, page, part);
    CREATE TABLE IF NOT EXISTS checkpoints
        (cell, run, part, layout, state, PRIMARY KEY (cell, run, part));
    CREATE TABLE IF NOT EXISTS details (cell, name, page, part, width, numbers, texts);
    CREATE INDEX IF NOT EXISTS detail_pages ON details (cell, name, page);
    CREATE TABLE IF NOT EXISTS devices (name UNIQUE);
"""


class Schema(NamedTuple):
    """The numeric columns of a table. Those in `float_names` are bit-cast to int64 for storage."""

    names: tuple[str, ...]
    float_names: frozenset[str]

    @classmethod
    def from_dtypes(cls, dtypes: Mapping[str, str]) -> "Schema":
        """Build a schema from `dtypes`, which maps each column name to its type name."""
        return cls(tuple(dtypes), frozenset(name for name in dtypes if dtypes[name] == "float"))

    @classmethod
    def from_cell(cls, cell: Mapping[str, Any]) -> "Schema":
        """Build the schema of a cell's runs. It omits `solved` if that equals `errors == 0`."""
        dtypes = dict.fromkeys(RUN_COLUMNS, "int")
        if cell.get("own_success") or "errors" in cell.get("columns", ()):
            dtypes["solved"] = "int"
        dtypes |= cell.get("columns", {})
        if cell.get("float_errors"):
            dtypes["errors"] = "float"
        return cls.from_dtypes(dtypes)

    def pack_columns(self, columns: Mapping[str, Any], names: Sequence[str] = ()) -> np.ndarray:
        """Pack the columns in `names`, by default all, into one int64 matrix."""
        dtypes = {
            name: "<f8" if name in self.float_names else "<i8" for name in names or self.names
        }
        return np.column_stack([np.asarray(columns[x], dtypes[x]).view("<i8") for x in dtypes])

    def unpack_columns(self, table: np.ndarray, names: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """Split a packed int64 matrix into the columns in `names`, by default all."""
        names = names or self.names
        pairs = zip(names, table.reshape(-1, len(names)).T, strict=True)
        return {name: x.view("<f8") if name in self.float_names else x for name, x in pairs}


class Rows(NamedTuple):
    """The numeric columns, improvement events and best programs of a set of runs.

    Attributes:
        numbers: A row for each run, packed by the cell's `Schema`.
        events: A row of (run, evaluations, errors, size) for each improvement.
        best: The bytes of each run's best program: text, or a genome without its trailing zeros.
    """

    numbers: np.ndarray
    events: np.ndarray
    best: np.ndarray

    @classmethod
    def from_arrays(cls, numbers: Any = (), events: Any = (), best: Sequence[bytes] = ()) -> "Rows":
        """Build `Rows` from array-likes: `numbers` and `events` as int64, and `best` as objects."""
        numbers = np.asarray(numbers, "<i8")
        return cls(
            numbers if numbers.ndim == 2 else numbers.reshape(-1, len(RUN_COLUMNS)),
            np.asarray(events, "<i8").reshape(-1, len(EVENT_COLUMNS)),
            np.array(best, object),
        )

    @property
    def runs(self) -> np.ndarray:
        """The run index of each row."""
        return self.numbers[:, 0]

    def select_runs(self, mask: np.ndarray) -> "Rows":
        """Return the runs for which `mask` is true, with their events."""
        events = self.events[np.isin(self.events[:, 0], self.runs[mask])]
        return Rows(self.numbers[mask], events, self.best[mask])


class Chunk(NamedTuple):
    """The `rows` of one page that have the same `part`. Unless `is_text`, they hold genomes."""

    part: int
    is_text: bool
    rows: Rows


def group_indices(keys: np.ndarray) -> dict[int, np.ndarray]:
    """Map each distinct value in `keys` to the indices at which it occurs, in ascending order."""
    order = np.argsort(keys, kind="stable")
    unique_keys, offsets = np.unique(keys[order], return_index=True)
    return dict(zip(unique_keys.tolist(), np.split(order, offsets)[1:], strict=True))


class Journal:
    """A SQLite database of runs at `path`, verified on opening. It is temporary without `path`."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        uri = f"{path.absolute().as_uri()}?vfs={_LOCKLESS_VFS}" if path else ""
        if path:
            check_lease(path)
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._finalizer = weakref.finalize(self, self._database.close)
        with self._translate_errors():
            if path:
                self._verify_file(path)
            self._database.executescript(_SQL_SCHEMA)
        for cell, page in self._list_all_pages():
            self.read_chunks(cell, page)
        for _ in self._iter_detail_chunks():
            pass

    def close(self) -> None:
        # Without an open transaction, closing writes nothing.
        if self._finalizer.alive and self._database.in_transaction:
            self._check_lease()
        self._finalizer()

    def _check_lease(self) -> None:
        """Raise `LeaseLostError` if the lease is lost, and prevent any pending rollback."""
        try:
            if self._path:
                check_lease(self._path)
        except LeaseLostError:
            # A rollback would write old pages over the new owner's, and delete its rollback
            # journal. SQLite cannot close without one, so the connection is leaked.
            if self._finalizer.alive and self._database.in_transaction:
                self._finalizer.detach()
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._database))
            raise

    def commit(self) -> None:
        with self._translate_errors():
            self._database.commit()

    def create_temporary_copy(self) -> "Journal":
        """Copy the committed data to a journal that remains valid after this file is deleted."""
        copy = Journal()
        with copy._translate_errors():
            self._database.backup(copy._database)
        return copy

    def add_rows(self, cell: int, part: int, rows: Rows, is_text: bool = True) -> None:
        """Insert `rows` for `cell` and `part`, as one checksummed chunk per page."""
        runs_by_page = group_indices(rows.runs // PAGE_SIZE)
        events_by_page = group_indices(rows.events[:, 0] // PAGE_SIZE)
        extra_count = rows.numbers.shape[1] - len(RUN_COLUMNS)
        for page in runs_by_page.keys() | events_by_page.keys():
            indices = runs_by_page.get(page, EMPTY_INDICES)
            key = (cell, page, part, int(is_text), extra_count or None)
            blobs = (
                rows.numbers[indices].tobytes(),
                rows.events[events_by_page.get(page, EMPTY_INDICES)].tobytes(),
                _pack_strings(rows.best[indices]),
            )
            checksummed = (blob + _compute_checksum(key, blob) for blob in blobs)
            query = "INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            self.execute_query(query, *key[:4], *checksummed, key[4])

    def add_details(
        self, cell: int, name: str, part: int, table: np.ndarray, texts: Sequence[bytes] = ()
    ) -> None:
        """Insert the int64 `table` into the detail table `name`, with no `texts` or one per row."""
        strings = np.array(texts, object)
        for page, indices in group_indices(table[:, 0] // DETAIL_PAGE_SIZE).items():
            key = (cell, name, page, part, table.shape[1])
            page_strings = strings[indices] if len(strings) else strings
            blobs = table[indices].tobytes(), _pack_strings(page_strings)
            checksummed = (blob + _compute_checksum(key, blob) for blob in blobs)
            query = "INSERT INTO details VALUES (?, ?, ?, ?, ?, ?, ?)"
            self.execute_query(query, *key, *checksummed)

    def iter_details(self, cell: int, name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each page's numbers and strings of the table `name`, in insertion order."""
        clause = "WHERE cell = ? AND name = ? ORDER BY page, rowid"
        chunks = self._iter_detail_chunks(clause, cell, name)
        for _, page_chunks in groupby(chunks, lambda chunk: chunk[0][2]):
            _, tables, texts = zip(*page_chunks, strict=True)
            yield np.concatenate(tables), np.concatenate(texts)

    def _iter_detail_chunks(self, clause: str = "", *parameters: Any) -> Iterator[tuple]:
        query = f"SELECT * FROM details {clause}"
        for *key, numbers, texts in self._iter_query(query, *parameters):
            numbers, texts = (self._verify_checksum(tuple(key), blob) for blob in (numbers, texts))
            table = np.frombuffer(numbers, "<i8").reshape(-1, key[-1])
            yield key, table, _unpack_strings(texts, len(table))

    def _list_all_pages(self) -> list[tuple[int, int]]:
        return self.execute_query("SELECT DISTINCT cell, page FROM pieces ORDER BY cell, page")

    def list_pages(self, cell: int) -> list[int]:
        """List the indices of the non-empty pages of `cell`, in ascending order."""
        query = "SELECT DISTINCT page FROM pieces WHERE cell = ? ORDER BY page"
        return [page for (page,) in self.execute_query(query, cell)]

    def read_chunks(
        self, cell: int, page: int, fields: Sequence[str] = BLOB_COLUMNS, part: int | None = None
    ) -> list[Chunk]:
        """Read a page's chunks in insertion order.

        Args:
            cell: The cell index.
            page: The page index.
            fields: A prefix of `BLOB_COLUMNS`. The other fields of the rows are left empty.
            part: If given, only this part and merged runs are read.
        """
        query = f"SELECT part, is_text, extras, {', '.join(fields)} FROM pieces"
        query += " WHERE cell = ? AND page = ?"
        parameters = [cell, page]
        if part is not None:
            query += " AND part IN (?, ?)"
            parameters += [part, MERGED_PART]
        chunks = []
        records = self.execute_query(f"{query} ORDER BY rowid", *parameters)
        for chunk_part, is_text, extra_count, *blobs in records:
            key = (cell, page, chunk_part, is_text, extra_count)
            payloads = (self._verify_checksum(key, blob) for blob in blobs)
            chunks.append(Chunk(chunk_part, is_text, _decode_rows(extra_count or 0, *payloads)))
        return chunks

    def list_stored_runs(
        self, cell: int, part: int, pages: Iterable[int] | None = None
    ) -> np.ndarray:
        """List the indices of the runs whose `part` is stored, in `pages` or in every page."""
        runs = [np.zeros(0, np.int32)]
        for page in self.list_pages(cell) if pages is None else pages:
            chunks = self.read_chunks(cell, page, ["numbers"], part)
            runs += (chunk.rows.runs.astype(np.int32) for chunk in chunks)
        return np.concatenate(runs)

    def replace_merged_runs(self, cell: int, pages: Iterable[Rows]) -> None:
        """Replace all merged runs of `cell` with `pages`."""
        self.execute_query("DELETE FROM pieces WHERE cell = ? AND part = ?", cell, MERGED_PART)
        for rows in pages:
            self.add_rows(cell, MERGED_PART, rows)

    def delete_merged_runs(self) -> None:
        """Delete the merged runs of every cell, and their details."""
        self.execute_query("DELETE FROM pieces WHERE part = ?", MERGED_PART)
        self.execute_query("DELETE FROM details WHERE part = ?", MERGED_PART)

    def merge_journal_file(self, path: Path, shard: tuple[int, int] = (0, 1)) -> None:
        """Call `merge_journal` with the journal at `path`, which must have the current format."""
        with closing(Journal(path)) as source:
            self.merge_journal(source, shard)

    def merge_journal(self, source: "Journal", shard: tuple[int, int] = (0, 1)) -> None:
        """Commit the checkpoints and new runs of `source` that are in `shard` = (index, count)."""
        shard_index, shard_count = shard
        list_stored_runs = cache(self.list_stored_runs)

        def mark_new_runs(runs: np.ndarray, stored_runs: np.ndarray) -> np.ndarray:
            return (runs % shard_count == shard_index) & ~np.isin(runs, stored_runs)

        for (cell, name, _, part, _), table, texts in source._iter_detail_chunks():
            is_new = mark_new_runs(table[:, 0], list_stored_runs(cell, part))
            self.add_details(cell, name, part, table[is_new], texts[is_new] if len(texts) else ())
        for cell, page in source._list_all_pages():
            chunks = source.read_chunks(cell, page)
            parts = {chunk.part for chunk in chunks}
            stored_runs = {part: self.list_stored_runs(cell, part, [page]) for part in parts}
            for part, is_text, rows in chunks:
                is_new = mark_new_runs(rows.runs, stored_runs[part])
                self.add_rows(cell, part, rows.select_runs(is_new), is_text)
        for row in source._iter_query("SELECT * FROM checkpoints WHERE ? = run % ?", *shard):
            self.execute_query("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?)", *row)
        self.record_devices(source.get_devices())
        self.commit()

    def is_empty(self) -> bool:
        """Return whether the journal has neither runs nor checkpoints."""
        query = "SELECT 1 FROM pieces UNION ALL SELECT 1 FROM checkpoints LIMIT 1"
        return not self.execute_query(query)

    def has_pending_work(self, run_counts: Sequence[int]) -> bool:
        """Return whether runs beyond `run_counts`, or a post-optimiser's state, are stored."""
        query = "SELECT cell, MAX(run), MIN(part) FROM checkpoints GROUP BY cell"
        for cell, max_run, min_part in self.execute_query(query):
            if max_run >= run_counts[cell] or min_part == MERGED_PART:
                return True
        last_pages = dict(self._list_all_pages())
        return any(
            (chunk.rows.runs >= run_counts[cell]).any()
            for cell, page in last_pages.items()
            for chunk in self.read_chunks(cell, page, ["numbers"])
        )

    def record_devices(self, names: str) -> None:
        """Record that the devices in `names`, separated by " + ", computed some of the runs."""
        for name in filter(None, names.split(" + ")):
            self.execute_query("INSERT OR IGNORE INTO devices VALUES (?)", name)

    def get_devices(self) -> str:
        """Return the names of the recorded devices, separated by " + "."""
        rows = self.execute_query("SELECT name FROM devices ORDER BY rowid")
        return " + ".join(name for (name,) in rows)

    def replace_checkpoints(self, members: list[tuple[int, int]], rows: Iterable[tuple]) -> None:
        """Delete the checkpoints of each (cell, part) in `members`, and insert `rows`."""
        with self._translate_errors():
            query = "DELETE FROM checkpoints WHERE cell = ? AND part = ?"
            self._database.executemany(query, members)
            self._database.executemany("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?)", rows)

    def read_checkpoints(self, cell: int, part: int, layout: str) -> Iterator[tuple[int, bytes]]:
        """Yield the run index and state of each checkpoint that was stored with `layout`."""
        query = "SELECT run, state FROM checkpoints WHERE cell = ? AND part = ? AND layout = ?"
        return self._iter_query(query, cell, part, layout)

    def make_corruption_error(self) -> InputError:
        """Return an `InputError` that names the journal's file as corrupt."""
        return InputError(
            f"{self._path or 'a temporary file'} is corrupt; delete it, and the same command "
            "recomputes its runs"
        )

    def _verify_file(self, path: Path) -> None:
        [(status,)] = self.execute_query("PRAGMA integrity_check(1)")
        [(page_bytes,)] = self.execute_query("PRAGMA page_size")
        # SQLite reads zeros past the end of a truncated page, so the size is checked too.
        if status != "ok" or path.stat().st_size % page_bytes:
            raise self.make_corruption_error()

    def _verify_checksum(self, key: tuple, blob: Any) -> bytes:
        """Verify the trailing checksum of `blob`, and return the payload."""
        if not isinstance(blob, bytes) or _compute_checksum(key, payload := blob[:-4]) != blob[-4:]:
            raise self.make_corruption_error()
        return payload

    def execute_query(self, query: str, *parameters: Any) -> list[tuple]:
        """Execute the SQL statement `query` with `parameters`, and return all result rows."""
        return list(self._iter_query(query, *parameters))

    def _iter_query(self, query: str, *parameters: Any) -> Iterator[tuple]:
        with self._translate_errors():
            cursor = self._database.execute(query, parameters)
            while row := cursor.fetchone():
                yield row

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert corruption and a full temporary directory to `InputError`."""
        # Even a query can write, when it evicts a modified page from SQLite's cache.
        self._check_lease()
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR")):
                raise self.make_corruption_error() from error
            # `lock_directory` translates other errors of a stored journal.
            if self._path:
                raise
            raise InputError(
                f"the temporary directory cannot hold the runs ({error}): free disk space, or set "
                "TMPDIR to another directory"
            ) from error


def _compute_checksum(key: tuple, payload: bytes) -> bytes:
    key = key[:-1] if key[-1] is None else key
    return zlib.crc32(payload, zlib.crc32(repr(key).encode())).to_bytes(4, "little")


def _decode_rows(extra_count: int, numbers: bytes, events: bytes = b"", best: bytes = b"") -> Rows:
    table = np.frombuffer(numbers, "<i8").reshape(-1, len(RUN_COLUMNS) + extra_count)
    rows = Rows.from_arrays(table, np.frombuffer(events, "<i8"))
    return rows._replace(best=_unpack_strings(best, len(table)))


def _pack_strings(strings: np.ndarray) -> bytes:
    """Concatenate the uint32 lengths of `strings`, followed by their bytes."""
    items = strings.tolist()
    return b"".join([np.fromiter(map(len, items), "<u4", len(items)).tobytes(), *items])


def _unpack_strings(blob: bytes, count: int) -> np.ndarray:
    file = io.BytesIO(blob)
    lengths = np.frombuffer(file.read(4 * count), "<u4").tolist()
    return np.array(list(map(file.read, lengths)), object)
