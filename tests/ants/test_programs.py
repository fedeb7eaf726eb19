"""Tests the generation, variation and parsing of ant programs."""

import jax
import numpy as np
import pytest

from jaxgp import InputError
from jaxgp.ants import AntTreeSpace, LinearSpace, MachineSpace, ant_language
from jaxgp.ants.programs import read_program
from jaxgp.ants.tree_programs import AdfSpace
from jaxgp.core.space import ACCEPTED, INVALID, TOO_DEEP
from jaxgp.io.sexpr import parse_expression
from tests.reference_checks import assert_distribution, assert_rate, make_keys

ADF = AdfSpace(
    *(AntTreeSpace(ant_language(False, calls), "ramped", 0, 2, 3, 15) for calls in (True, False))
)
FIRST_PARENT = "(with-adf (progn2 left left) (progn2 adf (progn2 adf adf)))"
SECOND_PARENT = "(with-adf (if-food-ahead move move) (if-food-ahead right right))"


def test_linear_programs_are_complete_pages_of_random_bits():
    programs = np.asarray(jax.jit(jax.vmap(LinearSpace(24, pages=5).draw))(make_keys(20_000)))
    assert_distribution((programs >= 0).sum(axis=1), dict.fromkeys([4, 8, 12, 16, 20], 1))
    assert_distribution(programs[programs >= 0], dict.fromkeys(range(4096), 1))


def test_is_valid_detects_malformed_linear_programs_and_machines():
    programs = np.int16([[1, 4095, -1], [-1, -1, -1], [1, -1, 1], [4096, 1, 1], [-2, 1, 1]])
    assert LinearSpace(3, 1, 1).is_valid(programs).tolist() == [True, False, False, False, False]
    space = MachineSpace(2, 1)
    valid = space.from_text("(machine (move 0 left 0))")
    machines = np.stack([valid, valid[::-1], valid[[1, 1]], np.where(valid == 2, 3, valid)])
    assert space.is_valid(machines).tolist() == [True, False, False, False]


def test_adf_crossover_stays_within_a_branch_chosen_by_size():
    parents = np.stack([ADF.from_text(FIRST_PARENT), ADF.from_text(SECOND_PARENT)])
    children = np.asarray(
        jax.jit(jax.vmap(ADF.crossover, (0, None)))(make_keys(2000), parents).genome
    )
    changed = (children != parents).any(axis=(1, 3))
    assert not changed.all(axis=1).any()
    assert_rate(changed[:, 1], 3 / 8)
    for child in children[:200].reshape(-1, 2, 15):
        _, body, main = map(str, parse_expression(ADF.to_text(child)))
        assert "adf" not in body and "right" not in body and "left" not in main


@pytest.mark.slow
def test_mutation_never_makes_adf_recursive():
    def draw_and_mutate(key):
        drawn = ADF.draw(key)
        return drawn, ADF.mutate_point(key, drawn).genome, ADF.mutate_subtree(key, drawn).genome

    drawn, *mutants = jax.device_get(jax.jit(jax.vmap(draw_and_mutate))(make_keys(300)))
    for genome in np.concatenate([drawn, *mutants]):
        assert np.array_equal(ADF.from_text(ADF.to_text(genome)), genome)
    for mutant in mutants:
        changed = (mutant != drawn).any(axis=2)
        assert changed.any(axis=0).all() and not changed.all(axis=1).any()


def test_admit_validates_both_adf_branches():
    parent, valid = ADF.from_text(SECOND_PARENT), ADF.from_text(FIRST_PARENT)
    deep = ADF.from_text("(with-adf " + "(progn left " * 4 + "move" + ")" * 4 + " adf)")
    child = jax.jit(jax.vmap(ADF.admit, (0, None)))(np.stack([valid, valid[::-1], deep]), parent)
    assert child.verdict.tolist() == [ACCEPTED, INVALID, TOO_DEEP]
    assert np.array_equal(child.genome, [valid, parent, parent])


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("0x180, 240\n0920", "180 240 920"),
        ("MOVE", "move"),
        ("(PROGN left (progn move move move))", "(progn2 left (progn3 move move move))"),
        (FIRST_PARENT.upper(), FIRST_PARENT),
        ("turn_left", "left"),
        (
            "# best\nprog3(turn_left, if_food_ahead(move_forward,turn_right),\n move_forward())",
            "(progn3 left (if-food-ahead move right) move)",
        ),
        ("Evaluated: T\nFitness: Hits=3\nTree 0:\n (progn2 (left) move)", "(progn2 left move)"),
        ("Tree 0:\n move", "move"),
        ("(progn4 left move right move)", "(progn2 (progn2 left move) (progn2 right move))"),
        ("(progn left (progn (progn move)) right)", "(progn3 left move right)"),
        (
            "(PROGN (LEFT) (MOVE) (MOVE) (RIGHT) (MOVE))",
            "(progn2 (progn2 left move) (progn3 move right move))",
        ),
        ("(machine (move 0 left 1)\n(move 0 move 0))", "(machine (move 0 left 1) (move 0 move 0))"),
    ],
)
def test_read_program_accepts_alternative_syntax(typed, text):
    space, genome = read_program(typed)
    assert space.to_text(genome) == text and space.listing(genome)


@pytest.mark.parametrize(
    "text",
    [
        *("", "1000", "18g", "-1", "180 " * 1021, "()", "(())", "(progn)", "(progn2 move)"),
        *("(progn2 move jump)", "(progn2 adf move)", "(with-adf move)", "(with-adf adf adf)"),
        *("(machine)", "(machine move)", "(machine (move 0 left 1))", "(machine (hop 0 left 0))"),
        *("(machine ((move) 0 left 0))", "(machine (move 0 left))", "(progn2 move move"),
        *("(progn4 move move move)", "prog2(move_forward)", "Tree 0:\n(left)\nTree 1:\n(move)"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_programs_are_rejected(text):
    with pytest.raises(InputError):
        read_program(text)
