"""Case errors in each domain, compared with reference evaluations."""

import jax
import numpy as np
import pytest

import jaxgp
from jaxgp import circuits, rng
from jaxgp.ants import scoring
from jaxgp.ants.world import compute_max_steps
from jaxgp.circuits.truth_table import TruthTable, pack_rows, unpack_rows
from jaxgp.core.cases import unpack_cases
from jaxgp.core.scoring import count_cases, score_genomes


def score_random_genomes(problem, chosen=None, count=20):
    """Return random genomes and their scores: without cases, with all, and with `chosen` cases."""

    def draw_and_score_genomes(chosen):
        genomes = jaxgp.first_population(problem, rng.key(0), count)
        sample = None if chosen is None else score_genomes(problem, genomes, True, chosen=chosen)
        return (
            genomes,
            score_genomes(problem, genomes),
            score_genomes(problem, genomes, True),
            sample,
        )

    return jax.device_get(jax.jit(draw_and_score_genomes)(chosen))


def check_rows(input_count, care_rate, sample_size):
    random = np.random.default_rng(input_count)
    on, care = random.random((2, 2, 1 << input_count)) < np.array([0.5, care_rate])[:, None, None]
    names = tuple(f"x{k}" for k in range(input_count))
    table = TruthTable("t", names, ("a", "b"), pack_rows(on & care), pack_rows(care))
    problem = jaxgp.circuit_cell(table, "gp", max_size=64).task.problems()[1]
    rows = np.flatnonzero(care.any(axis=0))
    chosen = random.permutation(len(rows))[:sample_size].astype(np.int32)
    genomes, scores, case_scores, sample = score_random_genomes(problem, chosen)
    values = circuits.node_values(problem.logic, genomes)[np.arange(len(genomes)), scores.work - 1]
    wrong = ((unpack_rows(values, 1 << input_count) != on[1]) & care[1])[:, rows]
    assert count_cases(problem) == len(rows)
    assert np.array_equal(unpack_cases(case_scores.cases), wrong)
    assert np.array_equal(unpack_cases(sample.cases), wrong[:, chosen])
    assert np.array_equal([case_scores.errors, case_scores.work], [scores.errors, scores.work])
    assert np.array_equal(sample.errors, wrong[:, chosen].sum(axis=1))


@pytest.mark.parametrize("table", [(4, 0.5, 5), (13, 1, 4200)])
def test_circuit_cases_are_the_rows_in_any_care_set(table):
    check_rows(*table)


def test_circuit_case_errors_match_the_reference_in_gpu_layouts(gpu_schedule):
    with gpu_schedule():
        check_rows(9, 0.7, 170)


def test_ant_problem_has_one_case_per_pellet():
    task = jaxgp.ant_cell("foothills", "rgat", representation="machine").task
    (problem,), trail = task.problems(), task.trail
    genomes, scores, case_scores, _ = score_random_genomes(problem)
    eaten = np.array(
        scoring.trace_steps(task.world, task.space, genomes, compute_max_steps(trail)).pellet
    )
    uneaten = [
        [
            pellet + 1 not in ant[k]
            for k, part in enumerate(trail.parts)
            for pellet in range(part.sum())
        ]
        for ant in eaten
    ]
    assert len(trail.parts) > 1 and count_cases(problem) == trail.food
    assert np.array_equal(unpack_cases(case_scores.cases), uneaten)
    assert np.array_equal([case_scores.errors, case_scores.work], [scores.errors, scores.work])


def test_regression_problem_has_one_case_per_data_point():
    (problem,) = jaxgp.regress_cell("koza-1", functions="add,mul", max_size=32).task.problems()
    chosen = np.int32([7, 2, 19])
    genomes, scores, case_scores, sample = score_random_genomes(problem, chosen)
    residuals = abs(problem.space.evaluate(genomes, problem.inputs) - problem.targets)
    np.testing.assert_allclose(case_scores.cases, residuals, rtol=1e-5)
    np.testing.assert_allclose(sample.cases, residuals[:, chosen], rtol=1e-5)
    np.testing.assert_allclose(sample.errors**2, np.mean(sample.cases**2, axis=1), rtol=1e-5)
    assert np.array_equal(case_scores.errors, scores.errors)
