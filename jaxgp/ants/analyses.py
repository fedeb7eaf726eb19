"""Wilson and Heywood's per-instruction analyses of a linear ant: food and path credit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgp.ants.linear import LinearSpace
from jaxgp.ants.replay import PartWalk, Replay, replay_genomes
from jaxgp.ants.trail import Trail
from jaxgp.ants.world import MOVE, compute_max_steps

# The approximate number of steps per replay batch, which bounds memory use.
_STEPS_PER_BATCH = 1 << 22


class Credit(NamedTuple):
    """Totals for each instruction of a program, summed over all parts of a trail.

    Attributes:
        food: The number of pellets that the instruction ate.
        path: The number of times that it extended the non-repeating path.
        actions: The number of actions that it performed.
    """

    food: np.ndarray
    path: np.ndarray
    actions: np.ndarray


def compute_path_lengths(part: PartWalk) -> np.ndarray:
    """Compute the length of the non-repeating path after each step.

    A move to an unvisited square, or a turn to an unvisited heading on the current square, adds 1.
    Any other action resets the length to 0. Eating keeps the length and clears the history, except
    for the current pose. A step off the grid changes nothing.
    """
    start, *poses = map(tuple, part.poses.tolist())
    visited_squares, visited_poses = {start[:2]}, {start}
    length = 0
    lengths = []
    for pose, action, ate in zip(poses, part.actions.tolist(), part.ate.tolist(), strict=False):
        is_repeat = pose[:2] in visited_squares if action == MOVE else pose in visited_poses
        length = 0 if is_repeat else length + 1
        if ate:
            visited_squares, visited_poses = set(), set()
        visited_squares.add(pose[:2])
        visited_poses.add(pose)
        lengths.append(length)
    return np.array(lengths + [length] * (len(part.actions) - len(lengths)), np.int64)


def compute_credit(replay: Replay, instruction_count: int) -> Credit:
    """Compute the credit of each instruction in `replay`. Only increases in path length count."""
    instructions = np.concatenate([part.actors for part in replay.parts])
    ate = np.concatenate([part.ate for part in replay.parts])
    extended_path = np.concatenate(
        [np.diff(compute_path_lengths(part), prepend=0) > 0 for part in replay.parts]
    )
    return Credit(
        *(
            np.bincount(indices, minlength=instruction_count)
            for indices in (instructions[ate], instructions[extended_path], instructions)
        )
    )


def credit_all(trail: Trail, space: LinearSpace, programs: Sequence[str]) -> list[Credit]:
    """Simulate linear programs and compute the credit of each instruction.

    Args:
        trail: The trail to simulate them on.
        space: The space that defines their registers and temperament.
        programs: The programs, each as a string of hexadecimal instructions.

    Returns:
        One `Credit` for each program.

    Raises:
        InputError: If a string is not a program of `space`.
    """
    genomes = np.stack([space.from_text(program) for program in programs])
    batch_size = max(1, _STEPS_PER_BATCH // (len(trail.parts) * compute_max_steps(trail)))
    return [
        compute_credit(replay, len(replay.listing))
        for offset in range(0, len(genomes), batch_size)
        for replay in replay_genomes(trail, space, genomes[offset : offset + batch_size])
    ]


def early_share(amounts: np.ndarray, portion: float = 0.5) -> float:
    """Compute the fraction of the sum of `amounts` that is in the leading `portion`.

    Args:
        amounts: One value for each instruction, such as a field of `Credit`.
        portion: The leading fraction of the program to sum over.

    Returns:
        The fraction, which equals `portion` for uniform `amounts` of any length. It is NaN if all
        `amounts` are 0.
    """
    weights = np.clip(portion * len(amounts) - np.arange(len(amounts)), 0, 1)
    return float(weights @ amounts / amounts.sum()) if amounts.any() else float("nan")
