from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import jaxgp
from jaxgp import rng
from jaxgp.circuits import Logic, Netlist, TruthTable, parse_gates
from jaxgp.circuits.graph.climbing import GraphClimbing
from jaxgp.circuits.graph.space import GraphSpace
from jaxgp.circuits.graph.subcircuits import build_subcircuit_table
from jaxgp.circuits.truth_table import unpack_rows
from tests.circuits import reference_graph_climbing as reference
from tests.reference_checks import make_keys


@dataclass(frozen=True)
class CallbackProblem(jaxgp.Problem):
    """A problem without a table, which calls `score_on_host` once per circuit for its errors."""

    space: GraphSpace
    score_on_host: Any

    def score(self, genome):
        cases = self.space.outputs << self.space.logic.inputs
        return io_callback(self.score_on_host, jax.ShapeDtypeStruct((cases,), jnp.int32), genome)


def convert_to_lists(space, genome):
    outputs, nodes = genome[: space.outputs].tolist(), genome[space.outputs :].reshape(-1, 4)
    nodes = nodes[: max(0, max(outputs) + 1 - space.logic.inputs)].tolist()
    return outputs, [tuple(node[: 1 + space.logic.gates[node[0]].arity]) for node in nodes]


def find_wrong_bits(table, gates, outputs, nodes):
    nodes = tuple((gates[gate], tuple(fanins)) for gate, *fanins in nodes)
    values = Netlist(table.inputs, nodes, tuple(outputs)).simulate()
    return unpack_rows((values ^ table.on) & table.care, table.rows)


def make_random_table(inputs, outputs):
    on, care = np.random.default_rng(inputs).random((2, outputs, 1 << inputs))
    return TruthTable.from_rows("random", on < 0.5, care < 0.8)


# In the second case, the circuit reaches `max_gates` and the weights grow until they are halved.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("gate_set", "max_gates", "reweigh_every"), [("and,or,nand,nor", 60, 4), ("not,if,and", 4, 1)]
)
def test_evaluated_circuits_match_the_reference_and_are_all_counted(
    gate_set, max_gates, reweigh_every
):
    table, gates = make_random_table(4, 3), parse_gates(gate_set)
    space = GraphSpace(Logic(4, gates), 3, max_gates)
    method = GraphClimbing(reweigh_every=reweigh_every)
    step_keys = make_keys(1500)
    evaluated = []

    def score_on_host(genome):
        evaluated.append(np.array(genome))
        return np.int32(
            find_wrong_bits(table, gates, *convert_to_lists(space, evaluated[-1])).ravel()
        )

    def run_search(key):
        start = method.init(problem, key, jaxgp.Tally.start(problem, 10**6))
        return jax.lax.scan(lambda x, key: (method.step(problem, key, *x), None), start, step_keys)[
            0
        ]

    def find_failures(circuit):
        return set(map(tuple, np.argwhere(find_wrong_bits(table, gates, *circuit)).tolist()))

    problem = CallbackProblem(space, score_on_host)
    _, tally = jax.block_until_ready(jax.jit(run_search)(rng.key(1)))
    words = jax.vmap(rng.bits, (0, None))(step_keys, jnp.arange(12)).tolist()
    expected = list(
        reference.run_reference_climber(
            space, convert_to_lists(space, evaluated[0]), words, find_failures, reweigh_every
        )
    )
    assert len(evaluated) == 1 + len(words) and tally.evaluations == len(expected) > 500
    assert [convert_to_lists(space, genome) for genome in evaluated[: len(expected)]] == expected
    assert tally.errors == min(len(find_failures(circuit)) for circuit in expected)
    assert jax.vmap(space.is_valid)(np.stack(evaluated)).all()


def test_case_errors_are_the_wrong_rows_in_output_major_order():
    table = make_random_table(6, 2)
    (problem,) = jaxgp.circuit_cell(table, "graph-climb", max_gates=20).task.problems()
    genome = np.asarray(problem.space.draw(rng.key(0)))
    wrong = find_wrong_bits(
        table, problem.space.logic.gates, *convert_to_lists(problem.space, genome)
    )
    score = jax.jit(problem.score)(genome)
    assert np.array_equal(score.cases, wrong.ravel()) and score.errors == wrong.sum()


@pytest.mark.parametrize("gate_set", ["and,or,nand,nor", "nand", "xor,not,if", "first"])
def test_subcircuits_are_distinct_functions_weighted_by_their_pass_through_count(gate_set):
    gates = parse_gates(gate_set)
    functions = [0xAA, 0xCC, 0xF0]
    subcircuits = build_subcircuit_table(gates)
    weights = np.diff(subcircuits.cumulative_weights)
    for nodes, size, weight in zip(
        subcircuits.nodes[1:], subcircuits.sizes[1:], weights, strict=True
    ):
        values = [None, 0xAA, 0xCC, 0xF0]
        for gate, *fanins in nodes[:size].tolist():
            values.append(gates[gate].apply_bitwise(*(values[k] for k in fanins if k)) & 0xFF)
        bits = f"{values[-1]:08b}"
        assert weight == 8 ** [bits[k : k + 2] for k in range(0, 8, 2)].count("10")
        functions.append(values[-1])
    assert len(set(functions)) == len(functions)
    assert (0xAA & 0xCC in functions) == (gate_set != "first")
    assert (
        subcircuits.total_weights[-1] == subcircuits.cumulative_weights[-1]
        and (np.diff(subcircuits.sizes) >= 0).all()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "gate_set"), [(make_random_table(4, 3), "nand"), (jaxgp.table(1, 1), "xor,not")]
)
def test_solutions_are_correct_and_stored(table, gate_set, tmp_path):
    jaxgp.circuit(table, "graph-climb", runs=6, gate_set=gate_set, max_gates=99, out=tmp_path)
    result = jaxgp.load(tmp_path)
    for run in result.runs:
        netlist = Netlist.from_texts(run["best"], parse_gates(gate_set), table.inputs)
        assert run["solved"] and netlist.wrong_rows(table) == 0
    assert jaxgp.best_netlist(result).wrong_rows(table) == 0


@pytest.mark.slow
def test_graph_climbing_needs_a_tenth_of_the_evaluations_of_hill_climbing():
    runs = jaxgp.circuit(107, "graph-climb", runs=100).runs
    assert all(run["solved"] for run in runs)
    assert np.mean([run["evaluations"] for run in runs]) < 567


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (110, {"fitness": lambda problem, genome: 1}, "cannot use a fitness function"),
        (110, {"output_rate": 1.5}, "output_rate"),
        (110, {"reweigh_every": 0}, "reweigh_every"),
        ("multiplier-10", {}, "weighs at most 4,194,304"),
    ],
)
def test_unsupported_settings_and_tables_are_rejected(table, settings, message):
    with pytest.raises(jaxgp.InputError, match=message):
        jaxgp.circuit(table, "graph-climb", **settings)
