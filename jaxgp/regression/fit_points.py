"""Serialises the (target, prediction) pairs of the fit plot. User input rows are not stored."""

from typing import Any, NamedTuple

import numpy as np

from jaxgp.core.domain import StoredSettings
from jaxgp.regression.benchmarks import BENCHMARKS
from jaxgp.regression.data import Data, Rows
from jaxgp.regression.formula import Formula

PARTS = ("training", "test")
MAX_STORED_POINTS = 200
MAX_BENCHMARK_POINTS = 600


class FitPoints(NamedTuple):
    """Targets and the formula's predictions. Only a benchmark of one variable has `inputs`."""

    targets: np.ndarray
    predictions: np.ndarray
    inputs: np.ndarray | None = None


def serialise_fit_points(data: Data, formula: Formula, run: int) -> dict[str, Any]:
    """Sample the target and prediction pairs that the plot shows.

    Args:
        data: The user's data.
        formula: The best run's formula.
        run: The index of that run.

    Returns:
        JSON data with `run`, and for each of `PARTS` a list of `[target, prediction]`. The pairs
        are sorted, so they do not reveal the order of the rows.
    """
    serialised: dict[str, Any] = {"run": run}
    for part, rows in zip(PARTS, (data.train, data.test), strict=True):
        inputs, targets = _sample_rows(rows, MAX_STORED_POINTS)
        pairs = np.column_stack([targets, formula(*inputs)])
        serialised[part] = sorted(pairs[np.isfinite(pairs[:, 1])].tolist())
    return serialised


def load_fit_points(problem: StoredSettings, formula: Formula, run: int) -> list[FitPoints]:
    """Recover the points of the plot from a stored problem.

    Args:
        problem: The problem's entry in the manifest.
        formula: The best run's formula.
        run: The index of that run.

    Returns:
        The points of each of `PARTS`, or an empty list if none are stored for this run.
    """
    points = []
    if "data_seed" in problem:
        data = BENCHMARKS[problem["name"]].generate_data(problem["name"], problem["data_seed"])
        for rows in (data.train, data.test):
            inputs, targets = _sample_rows(rows, MAX_BENCHMARK_POINTS)
            only_input = inputs[0] if len(inputs) == 1 else None
            points.append(FitPoints(targets, formula(*inputs), only_input))
    elif "shown_rows" in problem:
        # Earlier versions stored whole rows.
        for text in problem["shown_rows"]:
            columns = np.array(text.split(), float).reshape(-1, len(formula.names) + 1).T
            points.append(FitPoints(columns[-1], formula(*columns[:-1])))
    elif problem.get("fit_points", {}).get("run") == run:
        for part in PARTS:
            targets, predictions = np.reshape(problem["fit_points"][part], (-1, 2)).T
            points.append(FitPoints(targets, predictions))
    return points


def _sample_rows(rows: Rows, max_count: int) -> Rows:
    indices = np.random.RandomState(0).permutation(len(rows.targets))[:max_count]
    return Rows(rows.inputs[:, indices], rows.targets[indices])
