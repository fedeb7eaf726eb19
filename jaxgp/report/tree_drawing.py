"""Drawing of a program's syntax tree."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from jaxgp.base.errors import InputError, require
from jaxgp.io.sexpr import parse_expression
from jaxgp.report.boxes import (
    BOX_HEIGHT,
    INNER_COLOUR,
    LEAF_COLOUR,
    MARGIN,
    Box,
    compute_box_width,
    draw_boxes,
)
from jaxgp.report.figures import create_canvas

MAX_NODES = 500
# In inches. A tree that is wider than the page is drawn from left to right.
_PAGE_WIDTH = 10.0
_SIBLING_GAP = 0.06
_LEVEL_GAP = 0.22


def draw_tree(text: str | Sequence[str]) -> Figure:
    """Draw the tree of an S-expression, or several trees side by side.

    Arguments are ordered from left to right. A tree that is wider than a page is rotated, and its
    arguments are ordered from top to bottom.

    Args:
        text: An S-expression, or a list of them, such as a circuit's `best`.

    Returns:
        A Matplotlib figure.

    Raises:
        InputError: If `text` is not a tree or a list of trees, or has more than 500 nodes.
    """
    labels, parents, depths = _parse_nodes([text] if isinstance(text, str) else text)
    widths = np.array([compute_box_width(x) for x in labels])
    heights = np.full(len(labels), BOX_HEIGHT)
    centres = _compute_centres(parents, depths, widths, heights)
    depth_direction = np.array([0, 1])
    if np.ptp(centres[:, 0]) > _PAGE_WIDTH:
        centres = _compute_centres(parents, depths, heights, widths)[:, ::-1]
        depth_direction = depth_direction[::-1]
    half_sizes = np.column_stack([widths, heights]) / 2
    centres += MARGIN - (centres - half_sizes).min(axis=0)
    figure, axes = create_canvas(*(centres + half_sizes).max(axis=0) + MARGIN)
    tops, bottoms = centres - half_sizes * depth_direction, centres + half_sizes * depth_direction
    edges = [(bottoms[parent], tops[node]) for node, parent in enumerate(parents) if parent >= 0]
    axes.add_collection(LineCollection(edges, color="#6b737d", linewidth=0.8))
    colours = [INNER_COLOUR if node in parents else LEAF_COLOUR for node in range(len(labels))]
    draw_boxes(axes, [Box(*x) for x in zip(*centres.T, labels, colours, strict=True)])
    return figure


def count_nodes(text: str) -> int:
    """Count the atoms in the S-expression `text`."""
    return len(text.replace("(", " ").replace(")", " ").split())


def _parse_nodes(strings: Sequence[str]) -> tuple[list[str], list[int], list[int]]:
    """Parse `strings` into preorder lists of labels, parent indices (-1 for a root) and depths."""
    require(
        isinstance(strings, Sequence)
        and strings
        and all(isinstance(text, str) for text in strings),
        "draw_tree takes a program's text, such as (and x0 x1), or a list of them",
    )
    labels: list[str] = []
    parents, depths = [], []
    pending = [(parse_expression(text), -1, 0) for text in reversed(strings)]
    while pending:
        expression, parent, depth = pending.pop()
        match [expression] if isinstance(expression, str) else expression:
            case [str(label), *arguments] if label not in ("let*", "machine"):
                pending += [(x, len(labels), depth + 1) for x in reversed(arguments)]
            case _:
                raise InputError("this text is not a tree, such as (and x0 x1)")
        labels.append(label)
        parents.append(parent)
        depths.append(depth)
    require(
        len(labels) <= MAX_NODES, f"a drawing has at most {MAX_NODES} nodes, not {len(labels):,}"
    )
    return labels, parents, depths


def _compute_centres(
    parents: list[int], depths: list[int], breadths: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return the node centres of a Reingold-Tilford layout, in which subtree contours abut.

    `breadths` and `lengths` are the nodes' extents within a level and in the direction of depth.
    """
    node_count, level_count = len(parents), max(depths) + 1
    # The contours of each node's subtree by level. The last row is a virtual parent of the roots.
    left = np.full((node_count + 1, level_count), np.inf)
    right = np.full((node_count + 1, level_count), -np.inf)
    offsets = np.zeros(node_count + 1)
    for node in range(node_count - 1, -2, -1):
        children = [child for child, parent in enumerate(parents) if parent == node]
        for child in children:
            if child != children[0]:
                offsets[child] = np.max(right[node] - left[child]) + _SIBLING_GAP
            left[node] = np.minimum(left[node], left[child] + offsets[child])
            right[node] = np.maximum(right[node], right[child] + offsets[child])
        if node >= 0:
            middle = offsets[children[-1]] / 2 if children else 0
            offsets[children] -= middle
            left[node], right[node] = left[node] - middle, right[node] - middle
            left[node, depths[node]], right[node, depths[node]] = breadths[node] * np.r_[-0.5, 0.5]
    for node, parent in enumerate(parents):
        offsets[node] += offsets[parent]
    thickness = np.zeros(level_count)
    np.maximum.at(thickness, depths, lengths + _LEVEL_GAP)
    return np.column_stack([offsets[:-1], (np.cumsum(thickness) - thickness)[depths] + lengths / 2])
