"""Tests that the tick labels of the cost chart are legible at every range and width."""

from itertools import pairwise

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import jaxgp
from jaxgp.report.curves import draw_costs

COST_RANGES = [(10, 12), (2400, 2500), (2.4e6, 2.5e6), (22_000, 52_000), (2e5, 4e6), (30, 5e8)]


@pytest.mark.parametrize("width", [2.0, 3.33, None])
@pytest.mark.parametrize("costs", COST_RANGES, ids=str)
def test_cost_labels_do_not_overlap(column_result_factory, costs, width):
    cells = []
    for index, cost in enumerate(costs):
        cell = jaxgp.circuit_cell(150, "gp", runs=1000, label=f"population={index}00")
        cells.append((cell, {"errors": 0, "evaluations": cost * np.linspace(0.8, 1.2, 1000)}))
    figure = draw_costs(column_result_factory(*cells).cells, width)
    FigureCanvasAgg(figure).draw()
    (axes,) = figure.axes
    low, high = axes.get_xlim()
    labels = [x for x in axes.get_xticklabels(which="both") if x.get_text()]
    labels = [x for x in labels if low <= x.get_position()[0] <= high]
    boxes = sorted((label.get_window_extent() for label in labels), key=lambda box: box.x0)
    assert len({label.get_text() for label in labels}) == len(labels) >= 2
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
