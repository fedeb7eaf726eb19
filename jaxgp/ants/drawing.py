"""Draws an ant's path on a trail, and builds the solution section of a report."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from jaxgp.ants.programs import read_program
from jaxgp.ants.replay import PartWalk, Replay, load_stored_trail, replay_genomes
from jaxgp.ants.trail import STEPS, Trail
from jaxgp.ants.tree_programs import AdfSpace, AntTreeSpace
from jaxgp.ants.world import MOVE
from jaxgp.base.errors import InputError
from jaxgp.core.domain import StoredSettings
from jaxgp.report.document import Block, Code, Picture, Text
from jaxgp.report.figures import GRID_COLOUR, TEXT_COLOUR, create_canvas, use_report_style
from jaxgp.report.formatting import format_count
from jaxgp.report.tree_drawing import count_nodes, draw_tree

# The limits on tree nodes and listing lines that keep a program legible in a report.
MAX_TREE_NODES, MAX_LINES = 150, 130
EATEN_COLOUR, UNEATEN_COLOUR, EARLY_COLOUR, LATE_COLOUR = "#a6dcc3", "#d55e00", "#56b4e9", "#0b2f6b"
_SHADE_COUNT = 12
# The page, square, title, gap and legend sizes are in inches.
_PAGE_SIZE, _MAX_SQUARE_SIZE = 7.5, 0.22
_TITLE_HEIGHT, _GAP, _LEGEND_HEIGHT = 0.3, 0.2, 0.4
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
# The (x, y) unit vector of each heading.
_DIRECTIONS = np.array(STEPS)[:, ::-1]


class Board(NamedTuple):
    """A drawn trail, in units of one square. `corners` is each part's top-left (x, y)."""

    figure: Figure
    axes: Axes
    corners: np.ndarray
    inches_per_square: float

    def compute_centres(self, part_index: int, squares: np.ndarray) -> np.ndarray:
        """Compute the (x, y) centres of `squares`, whose last axis starts with (row, column)."""
        return self.corners[part_index] + squares[..., 1::-1] + 0.5

    def compute_segments(self, part_index: int, walk: PartWalk) -> np.ndarray:
        """Compute two half-square line segments per step, so that a move can cross a torus edge."""
        before = walk.poses[: len(walk.actions)]
        half = _DIRECTIONS[before[:, 2]] / 2 * (walk.actions == MOVE)[:, None]
        start = self.compute_centres(part_index, before)
        end = self.compute_centres(part_index, walk.poses[1:])
        # A final step off the grid has no pose.
        end = np.vstack([end, (start + 2 * half)[len(end) :]])
        return np.stack([start, start + half, end - half, end], axis=1).reshape(-1, 2, 2, 2)

    def compute_marker(self, part_index: int, pose: np.ndarray) -> np.ndarray:
        """Compute the vertices of the triangle that marks the ant at `pose`."""
        ahead, right = _DIRECTIONS[pose[2]], _DIRECTIONS[(pose[2] + 1) % 4]
        size = max(0.42, 0.05 / self.inches_per_square)
        return self.compute_centres(part_index, pose) + size * np.array(
            [ahead, right - ahead, -right - ahead]
        )

    def fill_squares(self, centres: np.ndarray, colour: str) -> None:
        squares = PolyCollection(list(centres[:, None] + _SQUARE), facecolor=colour, linewidth=0)
        self.axes.add_collection(squares)


def draw_board(trail: Trail, titles: list[str]) -> Board:
    """Draw the empty parts of `trail` in rows, with `titles` above them and space for a legend."""
    count = len(trail.parts)
    height, width = (max(part.shape[axis] for part in trail.parts) for axis in (0, 1))
    column_count = min(count, math.ceil(math.sqrt(count * height / width)))
    row_count = math.ceil(count / column_count)
    page = max(_PAGE_SIZE, 1.7 * max(column_count, row_count))
    inches = min(
        _MAX_SQUARE_SIZE, (page / column_count - _GAP) / width, (page / row_count - _GAP) / height
    )
    pitch = np.array([max(width * inches, 1.5) + _GAP, height * inches + _TITLE_HEIGHT + _GAP / 2])
    used_width = pitch[0] * column_count - _GAP
    figure_size = np.array([max(used_width + 2 * _GAP, 5.6), pitch[1] * row_count + _LEGEND_HEIGHT])
    grid_positions = np.column_stack(np.divmod(np.arange(count), column_count)[::-1])
    corners = (grid_positions * pitch + ((figure_size[0] - used_width) / 2, _TITLE_HEIGHT)) / inches
    figure, axes = create_canvas(figure_size[0] / inches, figure_size[1] / inches, inches)

    lines, frames = [], []
    for (x, y), part, title in zip(corners, trail.parts, titles, strict=True):
        rows, columns = part.shape
        frames.append((x, y) + (_SQUARE + 0.5) * (columns, rows))
        lines += [((x + k, y), (x + k, y + rows)) for k in range(1, columns)]
        lines += [((x, y + k), (x + columns, y + k)) for k in range(1, rows)]
        axes.text(x, y - 0.07 / inches, title, size=8, color=TEXT_COLOUR)
    if inches > 0.05:
        _add_lines(axes, np.array(lines), edgecolor=GRID_COLOUR, linewidth=0.4, zorder=1.5)
    edge_style = "dashed" if trail.rules.torus else "solid"
    axes.add_collection(
        PolyCollection(
            frames, facecolor="none", edgecolor="#6b737d", linestyle=edge_style, zorder=1.6
        )
    )
    return Board(figure, axes, corners, inches)


def _add_lines(axes: Axes, lines: np.ndarray, **style: Any) -> None:
    """Add `lines` to `axes` as a single path, which reduces file size and write time."""
    path = Path(lines.reshape(-1, 2), [Path.MOVETO, Path.LINETO] * len(lines))
    axes.add_artist(PathPatch(path, fill=False, capstyle="round", **style))


def add_legend(figure: Figure, *entries: tuple[str, str, str]) -> None:
    """Add a legend of (label, colour, marker) entries. An empty marker draws a line."""
    handles = [
        Line2D([], [], label=label, color=colour, marker=marker, linestyle="" if marker else "-")
        for label, colour, marker in entries
    ]
    with use_report_style():
        spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.2}
        figure.legend(
            handles=handles, loc="lower center", ncols=6, frameon=False, fontsize=8, **spacing
        )


def draw_path(replay: Replay) -> Figure:
    """Draw the ant's path on each part, from light to dark, with the eaten and remaining food.

    Args:
        replay: The result of `jaxgp.replay`.

    Returns:
        The Matplotlib figure.
    """
    trail = replay.trail
    titles = [
        f"ate {food} of {total}" for food, total in zip(replay.food, trail.pellets, strict=True)
    ]
    if len(titles) > 1:
        titles = [f"part {ordinal}: {title}" for ordinal, title in enumerate(titles, 1)]
    board = draw_board(trail, titles)
    eaten, remaining, lines, shade_indices, starts, ends = [], [], [], [], [], []
    for part_index, (part, walk) in enumerate(zip(trail.parts, replay.parts, strict=True)):
        visited = np.zeros_like(part)
        visited[walk.poses[:, 0], walk.poses[:, 1]] = True
        eaten.append(board.compute_centres(part_index, np.argwhere(part & visited)))
        remaining.append(board.compute_centres(part_index, np.argwhere(part & ~visited)))
        segments = board.compute_segments(part_index, walk)[walk.actions == MOVE].reshape(-1, 2, 2)
        # Draw a repeated segment only once.
        first_indices = np.sort(np.unique(segments, axis=0, return_index=True)[1])
        lines.append(segments[first_indices])
        shade_indices.append(_SHADE_COUNT * first_indices // max(len(segments), 1))
        starts.append(board.compute_centres(part_index, walk.poses[0]))
        ends.append(board.compute_marker(part_index, walk.poses[-1]))
    board.fill_squares(np.vstack(eaten), EATEN_COLOUR)
    board.fill_squares(np.vstack(remaining), UNEATEN_COLOUR)
    shades = LinearSegmentedColormap.from_list("time", [EARLY_COLOUR, LATE_COLOUR], _SHADE_COUNT)
    thickness = np.clip(14 * board.inches_per_square, 0.5, 2)
    for shade_index in np.unique(np.hstack(shade_indices)):
        shade_lines = np.vstack(lines)[np.hstack(shade_indices) == shade_index]
        _add_lines(
            board.axes, shade_lines, edgecolor=shades(shade_index), linewidth=thickness, zorder=2
        )
    board.axes.plot(*np.transpose(starts), "o", color=TEXT_COLOUR, markersize=2 + 1.6 * thickness)
    board.axes.add_collection(PolyCollection(ends, facecolor=TEXT_COLOUR, linewidth=0, zorder=3))
    add_legend(
        board.figure,
        *[
            ("food eaten", EATEN_COLOUR, "s"),
            ("food left", UNEATEN_COLOUR, "s"),
            ("start", TEXT_COLOUR, "o"),
        ],
        *[
            ("early path", EARLY_COLOUR, ""),
            ("late path", LATE_COLOUR, ""),
            ("end", TEXT_COLOUR, "^"),
        ],
    )
    return board.figure


def build_solution_blocks(problem: StoredSettings, text: str, cell_index: int) -> list[Block]:
    """Build the report blocks that show the program `text` and its path on the trail."""
    stored_space = problem["space"]
    space, genome = read_program(
        text, stored_space.get("registers", 4), stored_space.get("hyper", False)
    )
    program: Block
    if not isinstance(space, AntTreeSpace | AdfSpace):
        lines = space.listing(genome)
        if len(lines) > MAX_LINES:
            lines[MAX_LINES:] = [f"... and {format_count(len(lines) - MAX_LINES, 'more line')}"]
        program = Code("\n".join(lines))
    elif count_nodes(text) <= MAX_TREE_NODES:
        program = Picture(f"best-{cell_index}", "The ant's program.", partial(draw_tree, text))
    else:
        program = Text(f"A tree of more than {MAX_TREE_NODES} nodes is not drawn.")
    try:
        trail = load_stored_trail(problem)
    except InputError as error:
        return [program, Text(f"The path is omitted: {error}.")]

    def draw_solution_path() -> Any:
        return draw_path(replay_genomes(trail, space, genome[None])[0])

    return [
        program,
        Picture(f"path-{cell_index}", f"The ant's path on {trail.name}.", draw_solution_path),
    ]
