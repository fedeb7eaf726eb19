"""Draws a netlist as a layered graph, from its inputs on the left to its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path

from jaxgp.base.errors import require
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.truth_table import make_indexed_names
from jaxgp.core.domain import StoredSettings
from jaxgp.report.boxes import (
    BOX_HEIGHT,
    INNER_COLOUR,
    LEAF_COLOUR,
    MARGIN,
    OUTPUT_COLOUR,
    Box,
    compute_box_width,
    draw_boxes,
)
from jaxgp.report.document import Block, Picture, Text
from jaxgp.report.figures import COLOURS, create_canvas
from jaxgp.report.formatting import format_count
from jaxgp.report.tree_drawing import count_nodes, draw_tree

# Size limits above which a drawing is not legible at page width.
MAX_TREE_NODES, MAX_PAGE_GATES, MAX_PAGE_DEPTH = 63, 100, 24
MAX_GATES = 300
# In inches: the vertical spacing of boxes and of wires, and the gap between columns.
_BOX_PITCH, _WIRE_PITCH, _COLUMN_GAP = 0.34, 0.09, 0.36
_SWEEP_COUNT = 6


@dataclass(eq=False)
class _Vertex:
    """A labelled box, or, if `label` is None, a dummy vertex where a wire crosses a column."""

    signal: int
    column: int
    sources: list["_Vertex"]
    label: str | None = None
    colour: str = INNER_COLOUR
    y: float = 0.0
    sinks: list["_Vertex"] = field(default_factory=list)


def draw_circuit(
    netlist: Netlist, input_names: Sequence[str] = (), output_names: Sequence[str] = ()
) -> Figure:
    """Draw a circuit's gates and wires. A gate's arguments enter it in order from the top.

    Args:
        netlist: The circuit.
        input_names: The input labels. By default, x0, x1 and so on.
        output_names: The output labels. By default, y0, y1 and so on.

    Returns:
        The Matplotlib figure.

    Raises:
        InputError: If the numbers of names are wrong, or the circuit has over 300 gates.
    """
    input_names = input_names or make_indexed_names("x", netlist.inputs)
    output_names = output_names or make_indexed_names("y", len(netlist.outputs))
    require(
        (len(input_names), len(output_names)) == (netlist.inputs, len(netlist.outputs)),
        f"the circuit needs {netlist.inputs} input names and {len(netlist.outputs)} output names",
    )
    require(
        netlist.gate_count <= MAX_GATES,
        f"a drawing has at most {MAX_GATES} gates, not {netlist.gate_count:,}",
    )
    columns = _assign_columns(netlist, input_names, output_names)
    _reduce_crossings(columns)
    vertices = [vertex for column in columns for vertex in column]
    top = min(vertex.y for vertex in vertices) - BOX_HEIGHT / 2 - MARGIN
    for vertex in vertices:
        vertex.y -= top
    widths = np.array(
        [max(compute_box_width(vertex.label or "") for vertex in column) for column in columns]
    )
    lefts = MARGIN + np.cumsum(widths + _COLUMN_GAP) - widths - _COLUMN_GAP
    centres, rights = lefts + widths / 2, lefts + widths
    bottom = max(vertex.y for vertex in vertices) + BOX_HEIGHT / 2
    figure, axes = create_canvas(rights[-1] + MARGIN, bottom + MARGIN)

    wires: dict[int, list[Path]] = {}
    symmetric = {gate.name for gate, _ in netlist.nodes if len(gate.symmetries) in (2, 6)}
    for vertex in vertices:
        # The wires of a commutative gate enter in the order that avoids a crossing.
        sources = vertex.sources
        if vertex.label in symmetric and len(sources) == 2:
            sources = sorted(sources, key=lambda source: source.y)
        ports = np.linspace(-0.55, 0.55, len(sources) + 2)[1:-1] * BOX_HEIGHT * 1.3
        for source, port in zip(sources, ports, strict=True):
            xs = centres[source.column], rights[source.column], lefts[vertex.column]
            wire = _make_wire_path(*xs, centres[vertex.column], source.y, vertex.y + port)
            wires.setdefault(source.signal % 6, []).append(wire)
    paths = [Path.make_compound_path(*group) for group in wires.values()]
    colours = [COLOURS[k] for k in wires]
    axes.add_collection(PathCollection(paths, facecolor="none", edgecolor=colours, linewidth=0.9))
    boxes = [
        Box(centres[x.column], x.y, x.label, x.colour) for x in vertices if x.label is not None
    ]
    draw_boxes(axes, boxes)
    return figure


def _make_wire_path(
    start: float, leave: float, arrive: float, end: float, y0: float, y1: float
) -> Path:
    """Make a wire's path from (`start`, `y0`) to (`end`, `y1`), curved between the columns."""
    half = (leave + arrive) / 2
    points = [(start, y0), (leave, y0), (half, y0), (half, y1), (arrive, y1), (end, y1)]
    return Path(points, [Path.MOVETO, Path.LINETO, *[Path.CURVE4] * 3, Path.LINETO])


def _assign_columns(
    netlist: Netlist, inputs: Sequence[str], outputs: Sequence[str]
) -> list[list[_Vertex]]:
    """Assign boxes to columns by depth, with a dummy vertex in each column that a wire crosses."""
    columns: list[list[_Vertex]] = [[] for _ in range(netlist.depth + 2)]
    routes: list[list[_Vertex]] = []

    def add_vertex(vertex: _Vertex) -> _Vertex:
        columns[vertex.column].append(vertex)
        for source in vertex.sources:
            source.sinks.append(vertex)
        return vertex

    def extend_route(signal: int, column: int) -> _Vertex:
        route = routes[signal]
        while route[-1].column < column:
            route.append(add_vertex(_Vertex(signal, route[-1].column + 1, [route[-1]])))
        return route[column - route[0].column]

    routes += (
        [add_vertex(_Vertex(signal, 0, [], name, LEAF_COLOUR))]
        for signal, name in enumerate(inputs)
    )
    for gate, arguments in netlist.nodes:
        max_column = max(routes[argument][0].column for argument in arguments)
        sources = [extend_route(argument, max_column) for argument in arguments]
        routes.append([add_vertex(_Vertex(len(routes), max_column + 1, sources, gate.name))])
    for name, signal in zip(outputs, netlist.outputs, strict=True):
        add_vertex(
            _Vertex(
                signal,
                netlist.depth + 1,
                [extend_route(signal, netlist.depth)],
                name,
                OUTPUT_COLOUR,
            )
        )
    return columns


def _reduce_crossings(columns: list[list[_Vertex]]) -> None:
    """Reorder `columns` to reduce edge crossings, with Sugiyama's barycentre heuristic."""
    for sweep in range(2 * _SWEEP_COUNT + 1):
        backwards = sweep % 2
        for column in columns[::-1] if backwards else columns:
            for vertex in column:
                if neighbours := vertex.sinks if backwards else vertex.sources:
                    vertex.y = sum(other.y for other in neighbours) / len(neighbours)
            column.sort(key=lambda vertex: vertex.y)
            pitches = np.array(
                [_WIRE_PITCH if vertex.label is None else _BOX_PITCH for vertex in column]
            )
            packed = np.cumsum(pitches) - pitches / 2
            # Resolve overlaps by averaging a downward and an upward displacement.
            slack = np.array([vertex.y for vertex in column]) - packed
            down, up = np.maximum.accumulate(slack), np.minimum.accumulate(slack[::-1])[::-1]
            for vertex, y in zip(column, (packed + (down + up) / 2).tolist(), strict=True):
                vertex.y = y


def build_solution_blocks(
    netlist: Netlist, problem: StoredSettings, texts: list[str], cell_index: int
) -> list[Block]:
    """Build the report blocks that summarise and draw `netlist`, parsed from `texts`."""
    inputs, outputs = problem["input_names"], problem["output_names"]
    summary = (
        f"With dead and repeated gates removed, it has {format_count(netlist.gate_count, 'gate')} "
        f"and depth {netlist.depth:,}."
    )
    if renamed := [f"x{k} is {name}" for k, name in enumerate(inputs) if name != f"x{k}"]:
        summary += f" In the text, {', '.join(renamed)}."
    drawing: Block
    if len(texts) == 1 and "(let*" not in texts[0] and count_nodes(texts[0]) <= MAX_TREE_NODES:
        drawing = Picture(f"best-{cell_index}", "The circuit as a tree.", partial(draw_tree, texts))
    elif netlist.gate_count <= MAX_PAGE_GATES and netlist.depth <= MAX_PAGE_DEPTH:
        caption = "The circuit with shared gates, from its inputs on the left to its outputs."
        drawing = Picture(
            f"best-{cell_index}", caption, partial(draw_circuit, netlist, inputs, outputs)
        )
    else:
        limits = f"{MAX_PAGE_GATES} gates or depth {MAX_PAGE_DEPTH}"
        drawing = Text(f"A circuit past {limits} is not drawn.")
    return [Text(summary), drawing]
