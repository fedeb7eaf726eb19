"""Tests the batched simulator against published results and the reference simulator."""

from dataclasses import replace
from functools import cache
from operator import itemgetter
from random import Random

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp import ants
from jaxgp.ants import AntTreeSpace, LinearSpace, MachineSpace, Rules, Trail, ant_language
from jaxgp.ants.replay import replay_genomes
from jaxgp.ants.scoring import MAX_SERIAL_ANTS
from jaxgp.ants.tree_programs import AdfSpace
from tests.ants.reference_programs import make_reference_ant
from tests.ants.reference_world import DIRECTIONS, simulate_trail
from tests.ants.test_reference_world import KNOWN_ANSWERS
from tests.reference_checks import assert_same_bits
from tests.trees import reference_trees

KOZAS_ANT = """(IF-FOOD-AHEAD MOVE (PROGN3 LEFT (PROGN2 (IF-FOOD-AHEAD MOVE RIGHT)
    (PROGN2 RIGHT (PROGN2 LEFT RIGHT))) (PROGN2 (IF-FOOD-AHEAD MOVE LEFT) MOVE)))"""


def make_tree_space(progn3, calls_adf=False):
    return AntTreeSpace(ant_language(progn3, calls_adf), "ramped", max_size=40)


SPACES = {
    "thoughtful": LinearSpace(24, pages=6, registers=4),
    "hyper": LinearSpace(24, pages=6, registers=8, hyper=True),
    "tree": make_tree_space(progn3=True),
    "adf": AdfSpace(make_tree_space(False, calls_adf=True), make_tree_space(False)),
    "machine": MachineSpace(12, 4),
}
score = jax.jit(ants.score, static_argnums=(1, 3))


def draw_program_text(space, random):
    def draw_tree_text(space):
        trees = reference_trees.draw_random_trees(space.language, random, 1, space.max_size)
        return space.to_text(reference_trees.pack_trees(trees, space.max_size)[0])

    def draw_transition(states):
        return f"{random.choice(['left', 'right', 'move', 'move'])} {random.randrange(states)}"

    if isinstance(space, LinearSpace):
        length = random.choice([1, 2, space.width, *random.choices(range(1, space.width), k=5)])
        return " ".join(f"{random.getrandbits(12):03x}" for _ in range(length))
    if isinstance(space, MachineSpace):
        count = random.randint(1, space.states)
        states = (f"({draw_transition(count)} {draw_transition(count)})" for _ in range(count))
        return f"(machine {' '.join(states)})"
    if isinstance(space, AdfSpace):
        return f"(with-adf {draw_tree_text(space.function)} {draw_tree_text(space.main)})"
    return draw_tree_text(space)


@cache
def draw_programs(representation):
    random = Random(representation)
    texts = [draw_program_text(SPACES[representation], random) for _ in range(75)]
    return texts, np.stack([SPACES[representation].from_text(text) for text in texts])


def draw_trail(seed):
    """Draw a trail with fixed part, square and pellet counts, so that compiled code is reused."""
    random, parts = Random(seed), []
    rules = Rules(
        torus=seed % 2 == 0,
        max_moves=random.choice([1, 9, 70, 70]) if seed % 3 else None,
        max_turns=random.choice([1, 13, 90, 90]) if seed % 3 else None,
        max_actions=random.choice([1, 25, 150, 150]) if seed % 3 != 1 else None,
        start=random.choice([None, (0, 0), (0, 2)]),
        heading=random.choice(list(DIRECTIONS)),
        restart_on_eating=seed % 4 < 2,
    )
    for shape, pellets in [(random.choice([(9, 10), (6, 15)]), 70), ((1, 5), 2), ((7, 4), 9)]:
        part = np.zeros(shape, bool)
        squares = [square for square in np.ndindex(shape) if square != rules.get_start(part)]
        part[*zip(*random.sample(squares, pellets), strict=True)] = True
        parts.append(part)
    return Trail("random", tuple(parts), rules)


def make_controller(space, text):
    linear = isinstance(space, LinearSpace)
    return make_reference_ant(
        text, **{"registers": space.registers, "hyper": space.hyper} if linear else {}
    )


@pytest.fixture
def load_published_world(shared, monkeypatch):
    monkeypatch.setenv("JAXGP_TRAILS", str(shared / "trails"))
    return lambda name, **rules: ants.make_world(jaxgp.load_trail(name, **rules))


def test_score_matches_known_food_counts_on_san_mateo(load_published_world):
    space = SPACES["thoughtful"]
    programs = np.stack([space.from_text(text) for text in KNOWN_ANSWERS])
    result = score(load_published_world("san-mateo"), space, programs)
    assert result.food.tolist() == list(KNOWN_ANSWERS.values())


@pytest.mark.parametrize(("actions", "food"), [(400, 79), (544, 88), (545, 89)])
def test_koza_program_matches_known_food_counts_on_santa_fe(load_published_world, actions, food):
    space, world = SPACES["tree"], load_published_world("santa-fe", max_actions=actions)
    result = score(world, space, space.from_text(KOZAS_ANT))
    assert (result.food.tolist(), result.steps) == ([food], actions)


@pytest.mark.slow
@pytest.mark.parametrize("representation", SPACES)
def test_score_matches_reference_on_random_programs_and_trails(representation):
    space, (texts, genomes) = SPACES[representation], draw_programs(representation)
    credit = isinstance(space, LinearSpace)
    for trail in map(draw_trail, range(24)):
        result = jax.device_get(score(ants.make_world(trail), space, genomes, credit))
        for index, text in enumerate(texts):
            ant = make_controller(space, text)
            walks = simulate_trail(trail, ant)
            assert result.food[index].tolist() == [len(x.eating_steps) for x in walks], text
            assert result.steps[index] == sum(len(x.actions) for x in walks), text
            if credit:
                ate = [step in x.eating_steps for x in walks for step in range(len(x.actions))]
                expected = np.bincount(np.int32(ant.executed), ate, space.width)
                assert result.credit[index].tolist() == expected.tolist(), text


@pytest.mark.slow
@pytest.mark.parametrize(("representation", "seed"), [("thoughtful", 3), ("adf", 4)])
def test_replay_matches_reference_at_every_step(representation, seed):
    space = SPACES[representation]
    (texts, genomes) = draw_programs(representation)
    trail = draw_trail(seed)
    trail = replace(trail, rules=replace(trail.rules, heading="south"))
    for text, replay in zip(texts, replay_genomes(trail, space, genomes), strict=True):
        ant = make_controller(space, text)
        for grid, part, walk in zip(
            trail.parts, replay.parts, simulate_trail(trail, ant), strict=True
        ):
            inside = [x for x in walk.squares if all(x == np.mod(x, grid.shape))]
            assert [tuple(pose[:2]) for pose in part.poses] == inside
            assert part.actions.tolist() == walk.actions
            assert np.flatnonzero(part.ate).tolist() == walk.eating_steps
        if representation == "thoughtful":
            assert [actor for part in replay.parts for actor in part.actors] == ant.executed


@pytest.mark.parametrize("representation", SPACES)
def test_serial_and_lockstep_results_are_identical(representation):
    space = SPACES[representation]
    genomes = draw_programs(representation)[1]
    credit = representation in ("thoughtful", "hyper")
    assert 25 <= MAX_SERIAL_ANTS < len(genomes)
    for trail in map(draw_trail, range(24)):
        world = ants.make_world(trail)
        batched = jax.device_get(score(world, space, genomes, credit))
        for chunk in (slice(first, first + 25) for first in range(0, len(genomes), 25)):
            serial = score(world, space, genomes[chunk], credit)
            assert_same_bits(serial, jax.tree.map(itemgetter(chunk), batched))


@pytest.mark.parametrize("representation", SPACES)
def test_text_round_trips(representation):
    texts, genomes = draw_programs(representation)
    assert [SPACES[representation].to_text(genome) for genome in genomes] == texts


@pytest.mark.slow
def test_score_is_identical_under_vmap_x64_and_gpu_schedule(gpu_schedule):
    world, representations = ants.make_world(draw_trail(0)), ("thoughtful", "adf", "machine")

    def score_representations(walk):
        return [
            walk(world, SPACES[x], draw_programs(x)[1], x == "thoughtful") for x in representations
        ]

    def score_with_nested_vmap(world, space, genomes, credit):
        walk = jax.jit(jax.vmap(jax.vmap(lambda one: ants.score(world, space, one, credit))))
        result = walk(genomes.reshape(3, 25, *genomes.shape[1:]))
        return jax.tree.map(lambda x: x.reshape(75, *x.shape[2:]), result)

    expected = score_representations(score)
    with jax.enable_x64(True):
        assert_same_bits(expected, score_representations(score_with_nested_vmap))
    with gpu_schedule():
        assert_same_bits(expected, score_representations(score))
