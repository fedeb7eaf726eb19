"""Saves a replay as an image or a GIF. Matplotlib draws the trail and Pillow adds each step."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from jaxgp.ants.drawing import EATEN_COLOUR, UNEATEN_COLOUR, add_legend, draw_board, draw_path
from jaxgp.ants.replay import Replay
from jaxgp.report.figures import COLOURS, TEXT_COLOUR, render_figure
from jaxgp.report.saving import validate_picture_path, write_picture

WALK_FILE_SUFFIXES = ("png", "svg", "pdf", "gif")
# A replay with more than `MAX_FRAMES` steps advances multiple steps per frame.
MAX_FRAMES = 240
_DPI = 90
_FRAME_MS, _LAST_FRAME_MS = 70, 2500
_PATH_COLOUR = COLOURS[0]


def save_walk(replay: Replay, path: Path | str) -> None:
    """Save a replay as an image or an animation.

    Args:
        replay: The result of `jaxgp.replay`.
        path: The output file. Its suffix selects the format: .png, .svg, .pdf or .gif.

    Raises:
        InputError: If the suffix is not supported or the file cannot be written.
    """
    path = validate_picture_path(path, WALK_FILE_SUFFIXES)
    file_format = path.suffix.lower()[1:]
    write_picture(
        path,
        render_gif(replay)
        if file_format == "gif"
        else render_figure(draw_path(replay), file_format),
    )


def render_gif(replay: Replay) -> bytes:
    """Render the parts of `replay` in sequence as a GIF."""
    first, *others = _render_frames(replay)
    file = io.BytesIO()
    durations = [_FRAME_MS] * len(others) + [_LAST_FRAME_MS]
    first.save(
        file, "GIF", save_all=True, append_images=others, duration=durations, loop=0, optimize=False
    )
    return file.getvalue()


def _render_frames(replay: Replay) -> Iterator[Image.Image]:
    parts = replay.trail.parts
    board = draw_board(
        replay.trail, [f"part {k + 1}" for k in range(len(parts))] if len(parts) > 1 else [""]
    )
    board.fill_squares(
        np.vstack([board.compute_centres(k, np.argwhere(x)) for k, x in enumerate(parts)]),
        UNEATEN_COLOUR,
    )
    legend = (
        ("food", UNEATEN_COLOUR, "s"),
        ("eaten", EATEN_COLOUR, "s"),
        ("path", _PATH_COLOUR, ""),
        ("ant", TEXT_COLOUR, "^"),
    )
    add_legend(board.figure, *legend)
    dpi = min(_DPI, int(1200 / max(board.figure.get_size_inches())))
    background = Image.open(io.BytesIO(render_figure(board.figure, "png", dpi)))
    image = background.convert("RGB").quantize(128)
    canvas = ImageDraw.Draw(image)
    scale = board.inches_per_square * dpi

    def convert_to_pixels(points: np.ndarray) -> list[int]:
        return np.round(points * scale).astype(int).ravel().tolist()

    def render_frame(part_index: int, pose: np.ndarray) -> Image.Image:
        frame = image.copy()
        ImageDraw.Draw(frame).polygon(
            convert_to_pixels(board.compute_marker(part_index, pose)), fill=TEXT_COLOUR
        )
        return frame

    stride = math.ceil(sum(len(walk.actions) for walk in replay.parts) / MAX_FRAMES)
    step_count = 0
    yield render_frame(0, replay.parts[0].poses[0])
    for part_index, walk in enumerate(replay.parts):
        for step, segments in enumerate(board.compute_segments(part_index, walk)):
            pose = walk.poses[min(step + 1, len(walk.poses) - 1)]
            if walk.ate[step]:
                centre = board.compute_centres(part_index, pose)
                canvas.rectangle(
                    convert_to_pixels(np.array([centre - 0.5, centre + 0.5])), fill=EATEN_COLOUR
                )
            for segment in segments:
                canvas.line(
                    convert_to_pixels(segment), fill=_PATH_COLOUR, width=3 if scale > 12 else 1
                )
            step_count += 1
            if step_count % stride == 0:
                yield render_frame(part_index, pose)
    yield render_frame(len(parts) - 1, replay.parts[-1].poses[-1])
