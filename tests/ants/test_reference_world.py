"""Tests the reference simulator against published results."""

from dataclasses import replace

import numpy as np
import pytest

from jaxgp.ants.catalogue import load_trail
from jaxgp.ants.trail import SAN_MATEO_RULES, Trail
from tests.ants.reference_world import LinearAnt, SearchingAnt, count_food_by_part, simulate_trail

KNOWN_ANSWERS = {
    "180 240 800": [0] * 9,
    "180 240 920": [4, 1, 4, 1, 4, 4, 4, 4, 5],
    "180 240 900 900 900 900 920": [12, 10, 4, 10, 11, 11, 4, 4, 5],
    "180 240 900 920 900 800 920 920 900 800 920 a40 920": [12, 10, 12, 10, 11, 11, 12, 4, 5],
    "180 240 900 920 920 900 800 920 920 920 920 900 800 920 920 a40 920": (
        [12, 10, 12, 10, 11, 11, 12, 9, 9]
    ),
}


@pytest.fixture
def load_published_trail(shared, monkeypatch):
    monkeypatch.setenv("JAXGP_TRAILS", str(shared / "trails"))
    return load_trail


def make_linear_ant(program, **options):
    return LinearAnt([int(word, 16) for word in program.split()], **options)


@pytest.mark.parametrize("program", KNOWN_ANSWERS)
def test_reference_matches_known_food_counts_on_san_mateo(load_published_trail, program):
    assert (
        count_food_by_part(load_published_trail("san-mateo"), make_linear_ant(program))
        == KNOWN_ANSWERS[program]
    )


def test_adjacent_search_solves_santa_fe_in_405_actions(load_published_trail):
    (walk,) = simulate_trail(load_published_trail("santa-fe"), SearchingAnt("RRRRM"))
    assert (len(walk.eating_steps), walk.eating_steps[-1] + 1) == (89, 405)


def test_load_instruction_performs_action_only_in_hyper_mode():
    assert count_food_by_part(load_trail(), make_linear_ant("180"))[0] == 0
    assert count_food_by_part(load_trail(), make_linear_ant("180", hyper=True))[0] == 10


@pytest.mark.parametrize(
    ("search", "changes", "actions"),
    [
        ("M", {}, 3),
        ("R", {}, 120),
        ("M", {"torus": True}, 80),
        ("RRM", {"max_actions": 7, "torus": True}, 7),
    ],
)
def test_part_ends_at_boundary_or_limit(search, changes, actions):
    part = np.zeros((3, 7), bool)
    part[1, 0] = True
    trail = Trail("aside", (part,), replace(SAN_MATEO_RULES, **changes))
    assert len(simulate_trail(trail, SearchingAnt(search))[0].actions) == actions
