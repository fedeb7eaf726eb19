"""Tables with several rows for each run: `generations.csv` and `fronts.csv`.

A cell's entry in the manifest lists their columns under `details`. The first three columns are the
primary key: the run, the output, and the generation or the size.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxgp.storage.journal import MERGED_PART, Journal, Schema

GENERATIONS = "generations"
FRONTS = "fronts"
PROGRAM = "program"
_KEY_COLUMN_COUNT = 3


class Details(NamedTuple):
    """One cell's rows of the table `name`. The fronts table also has the text column `PROGRAM`."""

    journal: Journal
    cell_index: int
    name: str
    column_dtypes: Mapping[str, str]
    run_count: int

    @classmethod
    def from_cell(
        cls, journal: Journal, cell_index: int, settings: Mapping[str, Any]
    ) -> dict[str, "Details"]:
        """Create each table that the cell's `settings` declare, by name."""
        return {
            name: cls(journal, cell_index, name, dtypes, settings["runs"])
            for name, dtypes in settings.get("details", {}).items()
        }

    def add_rows(self, part: int, columns: Mapping[str, Any]) -> None:
        """Insert the rows in `columns` into the journal, under the part index `part`."""
        table = Schema.from_dtypes(self.column_dtypes).pack_columns(columns)
        self.journal.add_details(self.cell_index, self.name, part, table, columns.get(PROGRAM, ()))

    def iter_pages(self) -> Iterator[dict[str, np.ndarray]]:
        """Yield the columns of each page, sorted by key and without duplicate rows."""
        for table, texts in self.journal.iter_details(self.cell_index, self.name):
            order = np.lexsort(table[:, _KEY_COLUMN_COUNT - 1 :: -1].T)
            keys = table[order, :_KEY_COLUMN_COUNT]
            is_last_duplicate = np.diff(keys, axis=0, append=-1).any(axis=1)
            order = order[is_last_duplicate & (keys[:, 0] < self.run_count)]
            if len(order):
                yield self._unpack_columns(table[order], texts[order] if len(texts) else texts)

    def read_columns(self) -> dict[str, np.ndarray]:
        """Return each column by name, concatenated over all pages."""
        empty_page = self._unpack_columns(np.zeros(0, "<i8"), np.zeros(0, object))
        pages = [empty_page, *self.iter_pages()]
        return {name: np.concatenate([page[name] for page in pages]) for name in empty_page}

    def find_incomplete_runs(self, runs: np.ndarray, evaluations: np.ndarray) -> np.ndarray:
        """Select the `runs` that have no rows, or whose generations do not reach `evaluations`."""
        totals = np.full(self.run_count, -1)
        for page in self.iter_pages():
            totals[page["run"]] = 0
            if self.name == GENERATIONS:
                is_last = np.diff(page["run"], append=-1) != 0
                is_last |= np.diff(page["output"], append=-1) != 0
                np.add.at(totals, page["run"][is_last], page["evaluations"][is_last])
        return runs[totals[runs] != (evaluations if self.name == GENERATIONS else 0)]

    def copy_to_journal(self, journal: Journal) -> None:
        """Insert every row into `journal`, as the details of merged runs."""
        for page in self.iter_pages():
            self._replace(journal=journal).add_rows(MERGED_PART, page)

    def _unpack_columns(self, table: np.ndarray, texts: np.ndarray) -> dict[str, np.ndarray]:
        columns = Schema.from_dtypes(self.column_dtypes).unpack_columns(table)
        return columns | {PROGRAM: texts} if self.name == FRONTS else columns
