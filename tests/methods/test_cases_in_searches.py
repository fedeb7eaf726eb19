"""The inputs that selections receive in a search, and how down-sampling scores and counts."""

import json
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgp
from jaxgp import InputError, Tally, rng
from jaxgp.core.cases import unpack_cases
from jaxgp.methods.gp.selection import get_requested_inputs
from tests.reference_checks import assert_distribution

BITS = 12


class Bits(jaxgp.Space):
    def draw(self, key):
        return rng.chance(key, 0.3, jnp.arange(BITS))

    def mutate(self, key, genome):
        return genome ^ (jnp.arange(BITS) == rng.below(key, BITS))

    def size(self, genome):
        return genome.sum()


@dataclass(frozen=True)
class Ones(jaxgp.Problem):
    """A problem whose case k costs 2**k, so that a total identifies the failed cases."""

    space = Bits()

    def score(self, genome):
        return ~genome * 2 ** jnp.arange(BITS)


class SampledOnes(Ones):
    def score_sample(self, genome, chosen):
        return ~genome[chosen] * 2**chosen


class OnlyTotals(Ones):
    def score(self, genome):
        return jnp.sum(~genome)


class SampledTotals(Ones):
    def score_sample(self, genome, chosen):
        return jnp.sum(~genome[chosen])


def compute_errors(genomes):
    return ~np.asarray(genomes) @ 2 ** np.arange(BITS)


def run_generations(problem, count=30, **settings):
    """Return the state and tally of one run on `problem` after each generation."""
    method = jaxgp.evolve_cell(problem, population=20, **settings).method

    def run_search(key):
        def take_step(carry, index):
            return (method.step(problem, rng.fold(key, index), *carry),) * 2

        first = method.init(problem, key, Tally.start(problem, 10**6))
        later = jax.lax.scan(take_step, first, 100 + jnp.arange(count - 1))[1]
        return jax.tree.map(lambda x, y: jnp.concatenate([x[None], y]), first, later)

    return jax.device_get(jax.jit(run_search)(rng.key(0)))


@pytest.mark.slow
@pytest.mark.parametrize("problem", [Ones(), SampledOnes()], ids=["all_cases", "sampled"])
def test_selection_uses_a_new_sample_and_the_tally_all_cases(problem):
    states, tallies = run_generations(
        problem, 300, selection="lexicase", down_sample=0.25, elites=1
    )
    samples = np.bitwise_or.reduce(states.errors, axis=1)
    assert states.cases.shape == (300, 20, 3)
    assert np.array_equal(states.errors, compute_errors(states.genomes) & samples[:, None])
    assert np.array_equal(states.errors, states.cases.sum(axis=-1))
    sampled = states.cases.max(axis=1)
    assert all(len(set(row[row > 0])) == sum(row > 0) for row in sampled)
    assert_distribution(sampled[sampled > 0], dict.fromkeys(2 ** np.arange(BITS), 1))
    assert np.array_equal(tallies.errors, compute_errors(tallies.best))
    assert np.array_equal(tallies.finished, tallies.errors == 0) and tallies.finished[-1]
    # Many programs pass their sample before one is a solution.
    active = np.flatnonzero(~tallies.finished)
    assert (states.errors[active] == 0).sum() > 10
    evaluations_per_generation = 21 if isinstance(problem, SampledOnes) else 20
    assert np.array_equal(tallies.evaluations[active], evaluations_per_generation * (active + 1))


@pytest.mark.slow
def test_nsga2_keeps_the_boundary_points_of_its_front():
    states, tallies = run_generations(Ones(), selection="nsga2")
    assert np.array_equal(states.errors, compute_errors(states.genomes))
    assert np.array_equal(states.errors.min(axis=1), tallies.errors)
    smallest = states.genomes.sum(axis=-1).min(axis=1)
    assert (np.diff(smallest) <= 0).all() and smallest[-1] == 0


@pytest.mark.slow
def test_case_budget_rounds_down_to_generations_and_fronts_use_all_cases(tmp_path):
    settings = {"selection": "nsga2", "population": 10, "down_sample": 0.25, "runs": 6}
    result = jaxgp.evolve(SampledOnes, case_budget=300, history=True, out=tmp_path, **settings)
    # Children and parents are scored on 3 cases, and the best of them on all 12.
    cases = 20 * 3 + 12
    cell = json.loads((tmp_path / "experiment.json").read_text())["cells"][0]
    assert cell["generation"] == 21 and cell["cases_each"] == pytest.approx(cases / 21)
    assert {run["evaluations"] for run in result.runs} == {300 // cases * 21}
    assert result.summary["cases_evaluated"] == 6 * (300 // cases) * cases
    fronts = result.only_cell.fronts()
    genomes = [np.array(text.strip("[]").split(), int) == 1 for text in fronts["program"]]
    assert len(genomes) > 6 and np.array_equal(fronts["errors"], compute_errors(genomes))


@pytest.mark.slow
def test_any_method_accepts_a_case_budget_and_a_full_sample_has_no_effect():
    assert jaxgp.circuit_cell("multiplexer-6", "hill-climb", case_budget=6400 + 63).budget == 100
    assert jaxgp.ant_cell("foothills", "tree", down_sample=0.1).method.generation == 4000
    unsampled, fully_sampled = (
        run_generations(SampledOnes(), 5, **x) for x in ({}, {"down_sample": 1})
    )
    assert np.array_equal(unsampled[0].genomes, fully_sampled[0].genomes)
    assert np.array_equal(unsampled[1].evaluations, fully_sampled[1].evaluations)


def select_by_case_then_size(key, errors, count, cases, sizes):
    return jnp.full(count, jnp.lexsort((sizes, cases[:, 5]))[0])


@pytest.mark.slow
def test_user_selection_receives_the_cases_and_sizes_it_requests():
    settings = {
        "selection": select_by_case_then_size,
        "crossover_rate": 0,
        "initialisation": "ramped",
    }
    cell = jaxgp.circuit_cell(150, "gp", max_size=64, **settings)
    (problem,) = cell.task.problems()
    key = rng.key(1)

    def run_two_generations(key):
        first, tally = cell.method.init(problem, key, Tally.start(problem, 999))
        return first, cell.method.step(problem, key, first, tally)[0]

    first, second = jax.device_get(jax.jit(run_two_generations)(key))
    assert np.array_equal(first.cases, unpack_cases(problem.score_cases(first.genomes).cases))
    sizes = np.count_nonzero(first.genomes, axis=1)
    assert (second.genomes == first.genomes[np.lexsort((sizes, first.cases[:, 5]))[0]]).all()
    assert cell.describe()["method"]["selection"]["digest"]
    assert jaxgp.check_operator(select_by_case_then_size, trials=10)["chosen"] == 1 / 50
    assert get_requested_inputs(lambda key, errors, count, sizes=(2, 3), *, cases=None: 0) == [
        "cases"
    ]


def test_changing_score_sample_changes_the_digest():
    def compute_digest(factor):
        class Changing(Ones):
            def score_sample(self, genome, chosen):
                return ~genome[chosen] * factor

        return jaxgp.evolve_cell(Changing, down_sample=0.5).describe()["problem"]["digest"]

    assert compute_digest(1) == compute_digest(1) != compute_digest(2)


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        (OnlyTotals, {"selection": "lexicase"}, "needs errors by case"),
        (OnlyTotals, {"down_sample": 0.5}, "down_sample needs errors by case"),
        (OnlyTotals, {"case_budget": 999}, "case_budget needs"),
        (Ones, {"case_budget": 999, "budget": 999}, "not both"),
        (Ones, {"case_budget": 11}, "case_budget must be"),
        (SampledTotals, {"down_sample": 0.5}, "an error for each chosen case"),
        (Ones, {"down_sample": 0}, "above 0"),
        (Ones, {"down_sample": 25}, "down_sample must be"),
        (SampledOnes, {"down_sample": 0.5, "budget": 500}, "a whole generation: 501"),
        (Ones, {"selection": "lexicase", "population": 100_001}, "at most 100,000"),
        (Ones, {"selection": "lexicase", "tournament_size": 3}, "no effect"),
        (Ones, {"selection": "nsga2", "elites": 1}, "no effect"),
        (Ones, {"parsimony_size": 1.2}, "no effect"),
        (Ones, {"selection": "double-tournament", "parsimony_size": 3}, "from 1.0 to 2.0"),
        (Ones, {"crossover": "size-fair"}, "a space of trees"),
    ],
)
def test_invalid_settings_are_rejected(problem, settings, message):
    with pytest.raises(InputError, match=message):
        jaxgp.evolve_cell(problem, **settings).validate_definition()


def test_goal_splitting_rejects_a_case_budget():
    with pytest.raises(InputError, match="case_budget needs"):
        jaxgp.circuit_cell(150, "goal-split", case_budget=999)


def test_memory_estimate_includes_case_errors():
    with pytest.raises(InputError, match="GiB"):
        jaxgp.circuit("even-parity-16", "gp", selection="lexicase", population=50_000, memory=1)


def test_large_population_supports_only_selection_by_errors_and_size():
    def is_supported(method="gp", **settings):
        cell = jaxgp.circuit_cell(150, method, **settings)
        (problem,) = cell.task.problems()
        return cell.method.create_large_population(problem, Tally.start(problem, 1)) is not None

    @dataclass(frozen=True)
    class Subclass(jaxgp.GeneticProgramming):
        pass

    assert is_supported(selection="double-tournament")
    assert not is_supported(selection="lexicase")
    assert not is_supported(selection="nsga2")
    assert not is_supported(down_sample=0.5)
    assert not is_supported(Subclass)
