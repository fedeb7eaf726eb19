"""Time a generation of 1,000 trees on 64 rows with lexicase and with tournament selection.

python scripts/selection_cost.py >results/selection-cost.md
"""

import argparse
import time
from functools import partial
from typing import Any

import jax
import numpy as np
from provenance import format_provenance

import jaxgp
from jaxgp.engine.cell import Cell
from jaxgp.engine.devices import compile_for_mesh, use_devices
from jaxgp.engine.planning import plan_groups
from jaxgp.report.document import Document, Table, Text
from jaxgp.report.terminal import markdown

RUN_COUNT = 3
SEARCH_SETTINGS = {"method": "gp", "population": 1000, "generations": 50}
POINTS = np.random.default_rng(0).uniform(-1, 1, (64, 2))
TARGETS = np.sin(3 * POINTS[:, 0]) * POINTS[:, 1] ** 2 + np.exp(POINTS.prod(axis=1))
KOZA_SETTINGS = {"gate_set": "and,or,not,if", "initialisation": "ramped", "initial_depth": 4}
PROBLEMS: dict[str, tuple[Any, list[str]]] = {
    "even-parity-6": (partial(jaxgp.circuit_cell, "even-parity-6"), ["lexicase"]),
    "multiplexer-6": (partial(jaxgp.circuit_cell, "multiplexer-6", **KOZA_SETTINGS), ["lexicase"]),
    "regression": (
        partial(jaxgp.regress_cell, (POINTS, TARGETS), test_share=0),
        ["lexicase", "epsilon-lexicase"],
    ),
}


def measure_generation_cost(cell: Cell) -> tuple[float, float]:
    """Return the mean CPU milliseconds per generation of `cell`, and the mean tree size."""
    (group,) = plan_groups([cell], seed=0)
    seconds, sizes = [], []
    with use_devices(jax.devices("cpu")) as mesh:
        start, step = (
            compile_for_mesh(mesh, x) for x in (group.search.start_run, group.search.step)
        )
        for run in range(RUN_COUNT):
            slot = start(group.data, np.int32(0), np.int32(run))
            # The first call compiles.
            jax.block_until_ready(step(group.data, slot))
            while not slot.status.tally.finished:
                start_time = time.process_time()
                slot = jax.block_until_ready(step(group.data, slot))
                seconds.append(time.process_time() - start_time)
                sizes.append(np.count_nonzero(jax.tree.leaves(slot.state.genomes)[0]))
    return 1000 * float(np.mean(seconds)), float(np.mean(sizes)) / cell.method.batch


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    jaxgp.configure(cores=1)
    rows = []
    for name, (create_cell, selections) in PROBLEMS.items():
        costs = {
            x: measure_generation_cost(create_cell(selection=x, **SEARCH_SETTINGS))
            for x in ("tournament", *selections)
        }
        rows += [
            (name, selection, f"{size:.0f}", f"{cost:.2f}", f"{cost / costs['tournament'][0]:.2f}")
            for selection, (cost, size) in costs.items()
        ]
    method = (
        f"Each value is the mean over all generations of {RUN_COUNT} runs, to a solution or to "
        "generation 50, on one core. A generation selects, breeds and scores 1,000 trees on 64 "
        "rows. Its time also depends on how large the trees grow under each selection."
    )
    header = ("problem", "selection", "mean size", "ms a generation", "times tournament")
    blocks = [Text(format_provenance()), Text(method), Table("", header, rows)]
    print(markdown(Document("The cost of lexicase selection", blocks)), end="")


if __name__ == "__main__":
    main()
