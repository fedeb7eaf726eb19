"""Tests that each setting takes effect or is rejected."""

import json
from dataclasses import dataclass

import pytest

import jaxgp
from jaxgp import GeneticProgramming, InputError, trees
from jaxgp.ants.splice_climbing import SpliceClimbing
from jaxgp.api.cells import resolve_cell
from jaxgp.circuits import Logic
from jaxgp.core.domain import get_domain
from jaxgp.methods.hill_climbing import HillClimbing

CIRCUIT, ANT = (jaxgp.circuit_cell, 150), (jaxgp.ant_cell, None)


def make_cell(domain, method, **settings):
    cell_factory, problem = domain
    return cell_factory(problem, method, **settings)


@pytest.mark.parametrize(
    ("domain", "method", "inactive", "context"),
    [
        (CIRCUIT, "gp", {"tournament_size": 3}, {}),
        (CIRCUIT, GeneticProgramming, {"tournament_size": 3}, {}),
        (CIRCUIT, "gp", {"initial_depth": 3}, {}),
        (CIRCUIT, "hill-climb", {"gates": 3}, {"initialisation": "ramped"}),
        (CIRCUIT, "rgat", {"inner_rate": 0.5}, {}),
        (CIRCUIT, "rgat", {"max_depth": 30}, {}),
        (CIRCUIT, "gp", {"generations": 3}, {"budget": 999}),
        (CIRCUIT, "gp", {"mutation": "point"}, {"mutation_rate": 0}),
        (CIRCUIT, "gp", {"crossover": "subtree"}, {"crossover_rate": 0}),
        (CIRCUIT, "gp", {"inner_rate": 0.5}, {"crossover_rate": 0, "mutation": "point"}),
        (ANT, "tree", {"gates": 3}, {}),
        (ANT, "tree-adf", {"gates": 3}, {}),
        (ANT, "tree", {"tournament_size": 3}, {"selection": "proportional"}),
        (ANT, "linear", {"tournaments": 3}, {"budget": 999}),
        (ANT, "linear", {"patience": 3}, {"page_size": 1}),
        (ANT, "linear", {"bias": "crossover"}, {"crossover_rate": 0}),
        (ANT, "linear", {"bias_mutation": True}, {}),
    ],
)
def test_inactive_setting_is_rejected(domain, method, inactive, context):
    make_cell(domain, method, **context)
    with pytest.raises(InputError, match=f"^{next(iter(inactive))} has no effect here"):
        make_cell(domain, method, **inactive, **context)


def test_active_setting_is_accepted():
    @dataclass(frozen=True)
    class Deepening(HillClimbing):
        initial_depth: int = 1

    assert make_cell(CIRCUIT, Deepening, initial_depth=3).method.initial_depth == 3
    settings = {"crossover_rate": 0, "mutation": "subtree", "inner_rate": 0.5, "generations": 3}
    cell = make_cell(
        CIRCUIT, "gp", selection="tournament", tournament_size=3, budget=200, **settings
    )
    assert (cell.method.tournament_size, cell.task.space.inner_rate) == (3, 0.5)


def test_replay_and_sampling_reject_inactive_settings():
    with pytest.raises(InputError, match="registers has no effect"):
        jaxgp.replay("(progn2 move left)", registers=8)
    with pytest.raises(InputError, match="no setting 'pages'"):
        jaxgp.sample_ants(None, 4, 10, pages=2)
    with pytest.raises(InputError, match="batch has no effect"):
        jaxgp.sample_circuits(10, batch=2)


@pytest.mark.parametrize(
    ("domain", "method", "settings", "remedy"),
    [
        (CIRCUIT, "gp", {"max_depth": 2}, "gates 2, or initialisation ramped with initial_depth 2"),
        (CIRCUIT, "hill-climb", {"max_depth": 19}, "gates 19, or .* initial_depth 6"),
        (CIRCUIT, "gp", {"max_depth": 17, "gates": 21}, "gates 17"),
        (CIRCUIT, "gp", {"max_size": 40}, "raise max_size"),
        (ANT, "tree-adf", {"max_depth": 5}, "give initial_depth 5"),
        (ANT, "hill-climb", {"max_depth": 3, "initial_depth": 4}, "give initial_depth 3"),
    ],
)
def test_a_limit_that_initial_trees_could_exceed_is_rejected(domain, method, settings, remedy):
    with pytest.raises(InputError, match=remedy):
        make_cell(domain, method, **settings)


def test_explicit_default_max_depth_does_not_change_results():
    assert make_cell(CIRCUIT, "gp", max_depth=17).describe() == make_cell(CIRCUIT, "gp").describe()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("hill-climb", {"gates": 2}),
        ("gp", {"initialisation": "ramped", "initial_depth": 2, "mutation_rate": 0.5}),
    ],
)
def test_best_trees_satisfy_max_depth_and_max_size(method, settings):
    result = jaxgp.circuit(232, method, max_depth=2, max_size=5, runs=40, budget=200, **settings)
    language = Logic().language
    bests = [trees.from_text(language, run["best"][0], 64) for run in result.runs]
    assert max(trees.depth(language, tree) for tree in bests) == 2
    assert max(run["size"] for run in result.runs) == 5


@pytest.mark.slow
def test_resume_accepts_settings_that_are_invalid_for_a_new_experiment(tmp_path):
    settings = {"gates": 4, "max_depth": 2, "initial_depth": 3, "max_size": 32, "budget": 60}
    resolved = resolve_cell(
        get_domain("circuits"), 232, settings | {"method": "hill-climb", "runs": 4}, resuming=True
    )
    first = jaxgp.run_cells([resolved.cell], out=tmp_path / "old").runs
    extended = jaxgp.circuit(232, "hill-climb", runs=8, out=tmp_path / "old", **settings)
    assert (len(extended.runs), extended.runs[:4]) == (8, first)
    with pytest.raises(InputError, match="max_depth is 2"):
        jaxgp.circuit(232, "hill-climb", runs=8, out=tmp_path / "new", **settings)


@pytest.mark.parametrize(
    ("method", "name"),
    [("tree", "progn3"), (None, "torus"), (None, "restart_on_eating"), (None, "history")],
)
def test_a_string_is_rejected_for_a_boolean_setting(method, name):
    with pytest.raises(InputError, match=f"{name} must be true or false, not 'false'"):
        jaxgp.ant(None, method, **{name: "false"})


SETTINGS_BY_METHOD = [
    (CIRCUIT, "goal-split", "runs budget inputs outputs gate_set max_gates minimise"),
    (CIRCUIT, "graph-climb", "max_gates output_rate rewire_rate reweigh_every"),
    (CIRCUIT, "gp", "gates max_depth max_size inner_rate population generations elites"),
    (ANT, "tree", "initial_depth tournament_size crossover_rate mutation_rate selection"),
    (ANT, "linear", "registers pages page_size population tournaments swap_rate patience"),
    (ANT, None, "states initial_states patience rewire_rate max_moves max_actions start heading"),
]


@pytest.mark.parametrize(("domain", "method", "names"), SETTINGS_BY_METHOD)
@pytest.mark.parametrize("value", [2**31, 10**30, 4.0, float("nan"), {"a": 1}, [[1]]])
def test_a_value_of_the_wrong_type_or_range_is_rejected_by_name(domain, method, names, value):
    for name in names.split():
        with pytest.raises(InputError, match=name):
            make_cell(domain, method, **{name: value})


@pytest.mark.parametrize("problem", [{"a": 1}, 1.5, True, [150]])
def test_a_problem_of_the_wrong_type_is_rejected(problem):
    for cell_factory, name in ((jaxgp.circuit_cell, "target"), (jaxgp.ant_cell, "trail")):
        with pytest.raises(InputError, match=f"{name} must be a"):
            cell_factory(problem)


def test_a_user_method_cannot_overflow_the_32_bit_counters():
    @dataclass(frozen=True)
    class LimitedClimbing(HillClimbing):
        max_count: int = 100
        patience: int = jaxgp.traced(1)

        @property
        def limit(self):
            return self.max_count

    with pytest.raises(InputError, match=r"LimitedClimbing\.limit must be from 1 to 2,000,000,000"):
        make_cell(CIRCUIT, LimitedClimbing, max_count=2**31)
    with pytest.raises(InputError, match="patience must be an integer from"):
        make_cell(CIRCUIT, LimitedClimbing, patience=2**31)
    with pytest.raises(InputError, match="max_count must be a number"):
        make_cell(CIRCUIT, LimitedClimbing, max_count="9")
    described = make_cell(CIRCUIT, LimitedClimbing, max_count=2**31, budget=50).describe()
    assert json.loads(json.dumps(described))["budget"] == 50


@pytest.mark.parametrize(
    ("method", "representation", "settings"),
    [
        (GeneticProgramming, "linear", {}),
        (GeneticProgramming, "machine", {"crossover": lambda *x: x[2], "mutation_rate": 0.1}),
        (HillClimbing, "linear", {}),
        (SpliceClimbing, "tree", {}),
    ],
)
def test_method_rejects_an_unsupported_representation(method, representation, settings):
    with pytest.raises(InputError, match=f"programs, not {representation} ones"):
        make_cell(ANT, method, representation=representation, **settings)


@pytest.mark.slow
def test_gp_accepts_linear_ants_with_a_user_crossover():
    def swap_parents(key, space, parents):
        return parents[::-1]

    settings = {"representation": "linear", "population": 4, "generations": 2, "runs": 1}
    result = jaxgp.ant("generated-1x1", GeneticProgramming, crossover=swap_parents, **settings)
    assert result.runs[0]["evaluations"] == 12
