import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from jaxgp.ants.trail import SAN_MATEO_RULES, SANTA_FE_RULES, Trail
from jaxgp.base.errors import InputError

PART = np.array([[0, 0, 0], [0, 1, 1]], bool)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_moves": 0}, "max_moves must be an integer from 1 to 30,000"),
        ({"max_turns": 30_001}, "max_turns must be"),
        ({"max_actions": 2.5}, "max_actions must be"),
        ({"max_turns": None}, "turn for ever"),
        ({"max_moves": None, "torus": True}, "move for ever"),
        ({"heading": "up"}, "north, east, south or west"),
        ({"start": (-1, 0)}, "start must be"),
        ({"start": (1,)}, "start must be"),
    ],
)
def test_invalid_rules_are_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        replace(SAN_MATEO_RULES, **changes)


def test_bounded_grid_needs_no_move_limit():
    assert replace(SAN_MATEO_RULES, max_moves=None).max_moves is None


def test_the_start_defaults_to_the_middle_of_the_top_row():
    assert SAN_MATEO_RULES.get_start(np.zeros((5, 13))) == (0, 6)
    assert SANTA_FE_RULES.get_start(np.zeros((5, 13))) == (0, 0)
    assert replace(SANTA_FE_RULES, start=[0, 0]) == SANTA_FE_RULES


def test_parts_may_differ_in_size_and_are_read_only_copies():
    other = np.eye(4, dtype=bool)
    trail = Trail("two", (PART, other), SAN_MATEO_RULES)
    other[:] = False
    assert trail.food == 6
    assert not trail.parts[1].flags.writeable


@pytest.mark.parametrize(
    ("parts", "start", "message"),
    [
        ((), None, "1 to 256 parts, not 0"),
        ((PART,) * 257, None, "1 to 256 parts, not 257"),
        ((np.ones((2, 1025), bool),), None, "1,024 rows and columns, but part 1 is 2 x 1025"),
        ((np.ones(3, bool),), None, "part 1 is 3"),
        ((np.eye(1024, dtype=bool), PART), None, "at most 1,048,576 squares"),
        ((PART, np.zeros((2, 2), bool)), None, "part 2: there is no food"),
        ((PART,), (1, 1), "part 1: there is food on the start square 1,1"),
        ((PART,), (2, 0), "the start 2,0 is outside"),
        ((PART,), (0, 3), "the start 0,3 is outside"),
    ],
)
def test_invalid_parts_are_rejected(parts, start, message):
    with pytest.raises(InputError, match=message):
        Trail("bad", parts, replace(SAN_MATEO_RULES, start=start))


def test_trails_load_without_jax_or_pooch():
    code = (
        "import sys; from jaxgp.ants.catalogue import *; load_trail(); list_trails();"
        "assert not {'jax', 'pooch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
