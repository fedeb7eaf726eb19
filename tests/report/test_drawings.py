import random
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from jaxgp.ants import animation
from jaxgp.ants.replay import PartWalk, Replay
from jaxgp.ants.trail import SAN_MATEO_RULES, SANTA_FE_RULES, Trail
from jaxgp.ants.world import MOVE, RIGHT
from jaxgp.base.errors import InputError
from jaxgp.circuits.gates import parse_gates
from jaxgp.circuits.netlist import Netlist
from jaxgp.report.drawings import draw_circuit, draw_path, draw_tree, save_walk


def generate_tree(generator, gates, names=("and", "nimply")):
    if not gates:
        return f"x{generator.randrange(4)}"
    left = generator.randrange(gates)
    branches = (generate_tree(generator, n, names) for n in (left, gates - 1 - left))
    return f"({generator.choice(names)} {' '.join(branches)})"


def assert_labels_fit(figure):
    """Assert that the labels are inside `figure` and do not overlap, and return their strings."""
    figure.draw_without_rendering()
    texts = figure.axes[0].texts
    extents = [text.get_window_extent() for text in texts]
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    assert all(figure.bbox.contains(*corner) for box in extents for corner in box.corners())
    return [text.get_text() for text in texts]


@pytest.mark.parametrize("gates", [0, 1, 12, 60])
def test_tree_figure_renders_every_node_without_overlap(gates):
    text = generate_tree(random.Random(gates), gates, ("or", "if-food-ahead"))
    assert assert_labels_fit(draw_tree(text)) == text.replace("(", "").replace(")", "").split()


def test_tree_figure_preserves_order_and_renders_in_a_notebook():
    figure = draw_tree(["(if a b c)", "d"])
    positions = {text.get_text(): text.get_position() for text in figure.axes[0].texts}
    assert positions["a"][0] < positions["b"][0] < positions["c"][0]
    assert positions["b"][0] == pytest.approx(positions["if"][0])
    assert positions["if"][0] < positions["d"][0]
    assert positions["d"][1] == positions["if"][1] < positions["a"][1]
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "text",
    ["", "(and x0", "()", "((a) b)", "(machine (move 0 left 0))", "(a" + " b" * 500 + ")", 3],
)
def test_an_invalid_or_oversized_tree_is_rejected(text):
    with pytest.raises(InputError):
        draw_tree(text)


def test_circuit_figure_renders_each_gate_once_with_edges_to_its_arguments():
    generator = random.Random(1)
    formulas = [generate_tree(generator, gates) for gates in (14, 9, 0)]
    netlist = Netlist.from_texts([*formulas, formulas[0]], parse_gates("and,nimply"), 5)
    figure = draw_circuit(netlist, ["<b>&", "$", "$$", "d", "unused"], "pqrs")
    gates = [gate.name for gate, _ in netlist.nodes]
    expected = ["<b>&", "$", "$$", "d", "unused", *gates, *"pqrs"]
    assert sorted(assert_labels_fit(figure)) == sorted(expected)

    boxes = {text.get_position(): text.get_text() for text in figure.axes[0].texts}
    wires = np.vstack([path.vertices for path in figure.axes[0].collections[0].get_paths()])
    ends = wires.reshape(-1, 6, 2)[:, [0, -1]]

    def trace_formula(x, y):
        """Reconstruct the formula of the box at (`x`, `y`) by following its wires."""
        arriving = ends[np.isclose(ends[:, 1, 0], x) & (abs(ends[:, 1, 1] - y) < 0.06)]
        arguments = [trace_formula(*start) for start, _ in sorted(arriving, key=lambda w: w[1, 1])]
        if boxes.get((x, y)) in gates:
            return f"({boxes[x, y]} {' '.join(arguments)})"
        return arguments[0] if arguments else f"x{expected.index(boxes[x, y])}"

    positions = {label: position for position, label in boxes.items()}
    drawn = Netlist.from_texts(
        [trace_formula(*positions[x]) for x in "pqrs"], parse_gates("and,nimply"), 5
    )
    assert np.array_equal(drawn.simulate(), netlist.simulate())


def make_eastward_replay(steps):
    """Build a `Replay` of `steps` moves along row 0 of a 3 x 5 torus with 2 pellets, 1 in row 0."""
    part = np.zeros((3, 5), bool)
    part[0, 2] = part[2, 1] = True
    poses = np.array([(0, step % 5, 1) for step in range(steps + 1)])
    walk = PartWalk(poses, np.full(steps, MOVE), np.arange(steps) == 1, np.zeros(steps))
    return Replay(Trail("t", (part,), SANTA_FE_RULES), [], [walk])


def test_path_figure_wraps_around_a_torus_and_renders_the_food():
    (axes,) = draw_path(make_eastward_replay(7)).axes
    assert [text.get_text() for text in axes.texts] == ["ate 1 of 2"]
    frame, eaten, uneaten, _ = (layer.get_paths()[0].vertices[:4] for layer in axes.collections)
    assert np.allclose(eaten.min(axis=0) - frame.min(axis=0), (2, 0))
    assert np.allclose(uneaten.min(axis=0) - frame.min(axis=0), (1, 2))
    path = [patch.get_path().vertices for patch in axes.patches if patch.get_zorder() == 2]
    lines = np.vstack(path).reshape(-1, 2, 2) - frame.min(axis=0)
    assert np.allclose(lines[:, 1] - lines[:, 0], (0.5, 0))
    assert np.allclose(np.sort(lines[:, 0, 0]), np.arange(0, 5, 0.5))


@pytest.mark.parametrize("name", ["w.png", "w.gif"])
def test_path_figure_renders_empty_turn_only_and_out_of_bounds_paths(tmp_path, name):
    def make_walk(poses, actions):
        return PartWalk(np.array(poses), np.array(actions, int), *np.zeros((2, len(actions)), bool))

    trail = Trail("t", (np.array([[True, False]]),) * 3, SAN_MATEO_RULES)
    motionless, turning = make_walk([(0, 1, 2)], []), make_walk([(0, 1, 2), (0, 1, 3)], [RIGHT])
    for walks in ([motionless] * 3, [motionless, turning, make_walk([(0, 1, 2)], [MOVE])]):
        save_walk(Replay(trail, [], walks), tmp_path / name)
        assert Image.open(tmp_path / name).width > 300


def test_file_extension_determines_the_output_format(tmp_path):
    for suffix, signature in {
        "PNG": b"PNG",
        "svg": b"<?xml",
        "pdf": b"%PDF",
        "gif": b"GIF",
    }.items():
        save_walk(make_eastward_replay(7), tmp_path / f"w.{suffix}")
        assert signature in (tmp_path / f"w.{suffix}").read_bytes()[:8]
    assert Image.open(tmp_path / "w.gif").n_frames == 8


def test_a_long_animation_has_a_bounded_frame_count(tmp_path):
    save_walk(make_eastward_replay(3000), tmp_path / "w.gif")
    assert 100 < Image.open(tmp_path / "w.gif").n_frames <= animation.MAX_FRAMES + 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [("w.mp4", "end the name"), ("no/w.png", "no directory"), ("d.gif", "a directory")],
)
def test_an_invalid_path_is_rejected(tmp_path, name, cause):
    (tmp_path / "d.gif").mkdir()
    with pytest.raises(InputError, match=cause):
        save_walk(make_eastward_replay(1), tmp_path / name)
