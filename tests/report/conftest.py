import numpy as np
import pytest

from jaxgp.storage.directory import create_manifest
from jaxgp.storage.journal import MERGED_PART, Journal, Rows, Schema
from jaxgp.storage.result import Result


@pytest.fixture(scope="session")
def result_factory():
    """Return a factory of synthetic results, in which every `solve_interval`-th run is solved."""

    def build_result(cells, best="(and x0 (nor x1 x2))", solve_interval=2):
        settings, journal = [cell.describe() for cell in cells], Journal()
        generator = np.random.default_rng(0)
        for index, cell in enumerate(cells):
            for run, length in enumerate(generator.integers(20, 1000, cell.runs).tolist()):
                errors = 0 if solve_interval and run % solve_interval == 0 else 2
                history = [(run, 1, 6, 9), (run, 10, 4, 7), (run, length, errors, 5)]
                counts = (length, errors, 5, 12_345_678_901, 3, 4, length)
                journal.add_rows(
                    index, MERGED_PART, Rows.from_arrays([run, *counts], history, [best.encode()])
                )
        manifest = {"seed": 7, "shard": [0, 1], "history": True, "cells": settings}
        return Result(create_manifest("runs", manifest, "CPU x 1"), journal)

    return build_result


@pytest.fixture(scope="session")
def column_result_factory():
    """Return a `Result` factory for (cell, columns) pairs. Columns default to 1, `solved` to 0."""

    def build_result(*cells_and_columns):
        settings, journal = [], Journal()
        for index, (cell, columns) in enumerate(cells_and_columns):
            settings.append(cell.describe())
            schema = Schema.from_cell(settings[-1])
            values = dict.fromkeys(schema.names, 1) | {"run": np.arange(cell.runs), "solved": 0}
            values = {name: np.broadcast_to(x, cell.runs) for name, x in (values | columns).items()}
            journal.add_rows(
                index,
                MERGED_PART,
                Rows.from_arrays(schema.pack_columns(values), (), [b"x0"] * cell.runs),
            )
        manifest = {"seed": 7, "shard": [0, 1], "history": False, "cells": settings}
        return Result(create_manifest("runs", manifest, "CPU x 1"), journal)

    return build_result
