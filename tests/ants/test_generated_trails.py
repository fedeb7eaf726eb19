import hashlib

import pytest

from jaxgp.ants.catalogue import generate_torus_trail, generate_trail, load_trail, to_grid_text
from jaxgp.ants.trail import SAN_MATEO_RULES, SANTA_FE_RULES
from jaxgp.base.errors import InputError
from tests.ants.reference_world import SearchingAnt, count_food_by_part

WIDE_SEARCH_ANT = SearchingAnt("RMMRRMMMMLLMMLM")
ADJACENT_SEARCH_ANT = SearchingAnt("RRRRM")


def find_solved_parts(trail, ant):
    eaten = count_food_by_part(trail, ant)
    return [food == part.sum() for food, part in zip(eaten, trail.parts, strict=True)]


def test_foothills_is_solvable_and_increases_in_difficulty():
    trail = load_trail("foothills")
    assert (trail.food, trail.rules, trail.published) == (98, SAN_MATEO_RULES, False)
    assert find_solved_parts(trail, SearchingAnt("M")) == [True] + [False] * 8
    assert find_solved_parts(trail, ADJACENT_SEARCH_ANT) == [True] * 5 + [False] * 4
    assert find_solved_parts(trail, WIDE_SEARCH_ANT) == [True] * 9


@pytest.mark.parametrize("seed", [*range(20), 2**64 - 1])
def test_generated_trails_are_solvable(seed):
    bounded, torus = generate_trail(seed), generate_torus_trail(seed)
    assert (bounded.rules, torus.rules) == (SAN_MATEO_RULES, SANTA_FE_RULES)
    assert count_food_by_part(bounded, WIDE_SEARCH_ANT) == [11] * 9
    assert count_food_by_part(torus, ADJACENT_SEARCH_ANT) == [90]


def test_generated_part_difficulty_increases_with_index():
    solved = [find_solved_parts(generate_trail(seed), ADJACENT_SEARCH_ANT) for seed in range(10)]
    assert all(all(parts[:5]) for parts in solved)
    assert sum(parts[-1] for parts in solved) <= 1


@pytest.mark.parametrize("parts", [1, 4, 256])
def test_any_part_count_is_solvable_and_loadable_by_name(parts):
    trail = generate_trail(3, parts)
    assert count_food_by_part(trail, WIDE_SEARCH_ANT) == [11] * parts
    assert to_grid_text(load_trail(trail.name)) == to_grid_text(trail)


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("generated-1", "dc1565fe2d81"),
        ("generated-2", "9c386f9c9937"),
        ("generated-torus-1", "776eb56cee28"),
    ],
)
def test_generated_trail_matches_pinned_digest(name, digest):
    assert hashlib.sha256(to_grid_text(load_trail(name)).encode()).hexdigest()[:12] == digest


@pytest.mark.parametrize(("seed", "parts"), [(-1, 9), (2**64, 9), (0, 0), (0, 257)])
def test_invalid_seed_or_part_count_is_rejected(seed, parts):
    with pytest.raises(InputError, match=r"seed is from 0|1 to 256 parts"):
        generate_trail(seed, parts)
