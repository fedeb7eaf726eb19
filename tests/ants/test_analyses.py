import math

import numpy as np
import pytest

from jaxgp.ants.analyses import compute_path_lengths, credit_all, early_share
from jaxgp.ants.catalogue import load_trail
from jaxgp.ants.linear import LinearSpace
from jaxgp.ants.replay import PartWalk
from jaxgp.ants.trail import SAN_MATEO_RULES, Trail
from tests.ants.reference_world import MOVE, RIGHT, LinearAnt, simulate_trail

NORTH, EAST, SOUTH, WEST = range(4)


def make_part_walk(actions, poses, eating_steps=()):
    codes = np.array(["RLM".index(letter) for letter in actions])
    steps = np.arange(len(codes))
    return PartWalk(np.array(poses), codes, np.isin(steps, eating_steps), steps)


def test_fourth_turn_on_a_square_resets_path_length():
    poses = [(0, 1, heading) for heading in (SOUTH, WEST, NORTH, EAST, SOUTH, WEST)]
    assert compute_path_lengths(make_part_walk("RRRRR", poses)).tolist() == [1, 2, 3, 0, 0]


ROUND_TRIP_POSES = [
    (0, 1, SOUTH),
    (1, 1, SOUTH),
    (1, 1, WEST),
    (1, 1, NORTH),
    (0, 1, NORTH),
    (0, 1, EAST),
    (0, 1, SOUTH),
    (1, 1, SOUTH),
]


def test_revisited_squares_and_headings_reset_path_length():
    lengths = compute_path_lengths(make_part_walk("MRRMRRM", ROUND_TRIP_POSES))
    assert lengths.tolist() == [1, 2, 3, 0, 1, 0, 0]


def test_eating_keeps_path_length_and_clears_history():
    lengths = compute_path_lengths(make_part_walk("MRRMRRM", ROUND_TRIP_POSES, eating_steps=[0]))
    assert lengths.tolist() == [1, 2, 3, 4, 5, 6, 0]


def test_step_off_the_grid_keeps_path_length():
    assert compute_path_lengths(make_part_walk("MM", ROUND_TRIP_POSES[:2])).tolist() == [1, 1]


def test_credit_matches_known_values_on_one_column_trail():
    corridor = Trail("corridor", (np.array([[0], [1], [0], [1], [0]]),), SAN_MATEO_RULES)
    # Load a move and execute it twice. Eating restarts the program; move 5 leaves the grid.
    moving_credit, inactive_credit = credit_all(
        corridor, LinearSpace(), ["180 920 920 000", "180 240"]
    )
    assert moving_credit.food.tolist() == [0, 1, 1, 0]
    assert moving_credit.path.tolist() == [0, 3, 1, 0]
    assert moving_credit.actions.tolist() == [0, 3, 2, 0]
    assert [amounts.tolist() for amounts in inactive_credit] == [[0, 0]] * 3


def compute_reference_credit(trail, words, registers, hyper):
    ant = LinearAnt(words, registers, hyper)
    walks = simulate_trail(trail, ant)
    instructions = iter(ant.executed)
    food, path, actions = np.zeros((3, len(words)), int)
    for part, walk in zip(trail.parts, walks, strict=True):
        heading, history = SOUTH, [(walk.squares[0], SOUTH)]
        for step, (action, square) in enumerate(zip(walk.actions, walk.squares[1:], strict=True)):
            instruction = next(instructions)
            if action == MOVE:
                inside = all(0 <= x < side for x, side in zip(square, part.shape, strict=True))
                path[instruction] += inside and all(square != seen for seen, _ in history)
            else:
                heading = (heading + (1 if action == RIGHT else -1)) % 4
                path[instruction] += (square, heading) not in history
            if step in walk.eating_steps:
                food[instruction] += 1
                history = []
            history.append((square, heading))
            actions[instruction] += 1
    return [food.tolist(), path.tolist(), actions.tolist()]


@pytest.mark.parametrize(("registers", "hyper"), [(4, False), (8, True)])
def test_credit_of_random_programs_matches_reference(registers, hyper):
    trail, random = load_trail(), np.random.default_rng(registers)
    programs = [random.integers(4096, size=random.integers(1, 65)) for _ in range(60)]
    texts = [" ".join(f"{word:03x}" for word in words) for words in programs]
    credits = credit_all(trail, LinearSpace(registers=registers, hyper=hyper), texts)
    assert sum(credit.food.sum() for credit in credits) > 100
    for words, credit in zip(programs, credits, strict=True):
        assert [x.tolist() for x in credit] == compute_reference_credit(
            trail, words, registers, hyper
        )


def test_early_share_returns_fraction_in_leading_instructions():
    assert early_share(np.array([6, 1, 0, 3])) == 0.7
    assert early_share(np.array([6, 1, 0, 3]), 0.25) == 0.6
    assert early_share(np.ones(5)) == 0.5
    assert math.isnan(early_share(np.zeros(4)))
