import jax
import numpy as np
import pytest

import jaxgp
from jaxgp import InputError, Tally, rng
from jaxgp.circuits import Netlist, TruthTable, parse_gates
from jaxgp.circuits.truth_table import unpack_rows

KOZA_GATES = "and,or,nand,nor"
MIXED_GATES = "xor,and,not,if,true"


def make_random_table(seed, inputs=4, outputs=2, care_fraction=1.0):
    draw_uniform = np.random.default_rng(seed).random
    shape = (outputs, 1 << inputs)
    return TruthTable.from_rows(
        f"random-{seed}", draw_uniform(shape) < 0.5, draw_uniform(shape) < care_fraction
    )


def parse_table(*texts):
    on = Netlist.from_texts(texts, parse_gates("all"), 4).simulate()
    return TruthTable.from_rows("from-texts", unpack_rows(on, 16))


def run_goal_splitting(table, runs=20, batch=1, **settings):
    return jaxgp.circuit(table, "goal-split", runs=runs, batch=batch, **settings).runs


def verify_runs(runs, table, gate_set=KOZA_GATES):
    """Assert that each run's errors, status and size match its circuit, and return `runs`."""
    for run in runs:
        netlist = Netlist.from_texts(run["best"], parse_gates(gate_set), table.inputs)
        errors = np.bitwise_count((netlist.simulate() ^ table.on) & table.care).sum()
        assert run["errors"] == errors
        assert run["solved"] == (netlist.wrong_rows(table) == 0)
        assert netlist.gate_count <= run["size"]
    return runs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inputs", "outputs", "gate_set"), [(4, 2, KOZA_GATES), (7, 3, MIXED_GATES), (5, 1, "maj,nand")]
)
def test_random_tables_are_solved(inputs, outputs, gate_set):
    for seed, care_fraction in enumerate([1.0, 1.0, 0.7, 0.2, 0.0]):
        table = make_random_table(seed, inputs, outputs, care_fraction)
        runs = verify_runs(run_goal_splitting(table, gate_set=gate_set), table, gate_set)
        assert all(run["solved"] for run in runs)


def test_every_comparison_counts_as_an_evaluation():
    # Output 0: two scans of 4 signals, one return and one completion. Output 1: 5 + 1.
    for run in run_goal_splitting(parse_table("(and x0 x1)", "x2")):
        assert (run["evaluations"], run["work"], run["size"]) == (16, 1, 1)


def test_outputs_share_gates():
    for run in run_goal_splitting(parse_table("(xor x0 (xor x1 x2))", "(xor x0 (xor x1 x2))")):
        first_output = Netlist.from_texts(run["best"][:1], parse_gates(KOZA_GATES), 4)
        assert run["size"] == first_output.gate_count


@pytest.mark.parametrize("table", [make_random_table(1), parse_table("(and x0 x1)", "x2")])
def test_a_budget_only_truncates_a_run(table):
    unlimited = run_goal_splitting(table)
    required = unlimited[0]["evaluations"]
    for budget in (1, 4, required // 2, required - 2, required - 1, required):
        for complete, truncated in zip(
            unlimited, verify_runs(run_goal_splitting(table, budget=budget), table), strict=True
        ):
            if complete["evaluations"] <= budget:
                assert truncated == complete
            else:
                assert (truncated["solved"], truncated["evaluations"]) == (False, budget)


@pytest.mark.slow
def test_a_search_restarts_when_it_reaches_max_gates():
    table = make_random_table(2)
    runs = verify_runs(run_goal_splitting(table, max_gates=12, budget=5000), table)
    assert all(run["size"] <= 12 for run in runs)
    assert max(run["work"] for run in runs) > 100
    small_table = parse_table("(xor x0 (xor x1 x2))", "(xor x0 (xor x1 x3))")
    runs = verify_runs(
        run_goal_splitting(small_table, runs=100, max_gates=12, budget=5000), small_table
    )
    assert any(run["solved"] and run["work"] > 12 for run in runs)
    assert max(run["size"] for run in runs) == 12


@pytest.mark.slow
def test_even_parity_evaluation_count_is_bounded():
    result = jaxgp.circuit("even-parity-3", "goal-split", runs=300)
    evaluations = result.only_cell.column("evaluations")
    assert result.only_cell.column("solved").all()
    assert 50 < evaluations.mean() < 60 and evaluations.max() < 150


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        (150, {"max_gates": 0}, "max_gates must be"),
        ("even-parity-20", {"max_gates": 5000}, "from 1 to 4,096"),
        (150, {"minimise": "yes"}, "true or false"),
        (150, {"minimise": True, "minimise_steps": 0}, "minimise_steps must be"),
        (150, {"minimise": False, "minimise_steps": 10}, "needs minimise"),
        (150, {"minimise_for": 0}, "minimise_for must be"),
        (150, {"minimise_for": float("nan")}, "minimise_for must be"),
        (150, {"minimise": True, "runs": 10**6}, "runs to minimise must be"),
        (150, {"fitness": len}, "cannot use a fitness function"),
        (150, {"gate_set": "and,or"}, "cannot express"),
    ],
)
def test_invalid_settings_are_rejected(target, settings, message):
    with pytest.raises(InputError, match=message):
        jaxgp.circuit_cell(target, "goal-split", **settings)


@pytest.mark.slow
def test_run_results_are_independent_of_batch_and_device(gpu_schedule):
    settings = {"max_gates": 60, "gate_set": "all"}
    cell = jaxgp.circuit_cell(make_random_table(4), "goal-split", **settings)
    (problem,), method = cell.task.problems(), cell.method

    def compute_tallies(run_indices):
        def run_search(run_index):
            def run_step(step_index, carry):
                return method.step(problem, rng.fold(rng.key(5), run_index, step_index), *carry)

            start = method.init(
                problem, rng.fold(rng.key(6), run_index), Tally.start(problem, 9999)
            )
            return jax.lax.fori_loop(0, 20, run_step, start)[1]

        return jax.jit(jax.vmap(run_search))(np.array(run_indices))

    serial = compute_tallies([0, 1, 2])
    with gpu_schedule():
        batched = compute_tallies([2, 1])
    assert batched.finished.all() and not batched.errors.any()
    for expected, actual in zip(*map(jax.tree.leaves, (serial, batched)), strict=True):
        np.testing.assert_array_equal(expected[:0:-1], actual)
