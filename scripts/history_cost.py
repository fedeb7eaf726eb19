"""Measure the overhead of statistics by generation, and print results/history-cost.md."""

import argparse
import tempfile
import time
from statistics import median

from provenance import format_provenance

import jaxgp
from jaxgp.engine.cell import Cell
from jaxgp.engine.execution import ExecutionOptions
from jaxgp.engine.runner import run_experiment
from jaxgp.report.document import Document, Table, Text
from jaxgp.report.terminal import markdown

REPEAT_COUNT = 3


def build_cells() -> dict[str, Cell]:
    """Return the 4 benchmark cells, keyed by their row labels in the report."""
    koza_settings = {"initialisation": "ramped", "selection": "tournament", "population": 1000}
    return {
        "Rule 150, population 50": jaxgp.circuit_cell(150, "gp", runs=4000),
        "Even parity 6, population 1,000": jaxgp.circuit_cell(
            "even-parity-6", "gp", runs=12, **koza_settings
        ),
        "Tree ants on foothills": jaxgp.ant_cell(
            "foothills", "tree", runs=6, population=500, generations=24
        ),
        "Regression on nguyen-7": jaxgp.regress_cell(
            "nguyen-7", runs=96, population=500, generations=24, tolerance=0.0
        ),
    }


def time_experiment(cell: Cell, history: bool, stored: bool) -> float:
    """Return the CPU seconds of running `cell`, with its results on disk if `stored`."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.process_time()
        run_experiment(
            [cell], 0, ExecutionOptions(directory if stored else None, "cpu", history=history)
        )
        return time.process_time() - start_time


def measure_overhead(name: str, cell: Cell) -> list[str]:
    """Return the table row with the times of `cell` with and without history."""
    plain_runs, logged_runs = (
        jaxgp.run_cells([cell], device="cpu", history=x).runs for x in (0, 1)
    )
    assert plain_runs == logged_runs, f"{name}: history changed the runs"
    variants = [(history, stored) for stored in (False, True) for history in (False, True)]
    samples = [
        [time_experiment(cell, *variant) for variant in variants] for _ in range(REPEAT_COUNT)
    ]
    times = list(map(median, zip(*samples, strict=True)))
    pairs = [(f"{x:.2f}", f"{y:.2f}", f"{y / x - 1:.0%}") for x, y in (times[:2], times[2:])]
    return [name, *pairs[0], *pairs[1]]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    method_text = (
        f"Times are CPU seconds of all threads once compiled, each the median of {REPEAT_COUNT}, "
        "alternately with and without --history. Storing includes the CSV files but no report. "
        "Each time includes some preparation, which is longer with --history."
    )
    header = ("search", "seconds", "with history", "overhead", "stored", "with history", "overhead")
    rows = [measure_overhead(name, cell) for name, cell in build_cells().items()]
    blocks = [Text(format_provenance()), Text(method_text), Table("", header, rows)]
    print(markdown(Document("The cost of statistics by generation", blocks)), end="")


if __name__ == "__main__":
    main()
