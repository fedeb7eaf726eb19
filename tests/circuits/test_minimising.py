import json
import re
import shutil
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgp
from jaxgp import InputError, rng
from jaxgp.base.errors import Stopped
from jaxgp.circuits import TruthTable, parse_gates
from jaxgp.circuits.graph.space import GraphSpace
from jaxgp.circuits.minimiser import cofactors, divisors, method, search, workers
from jaxgp.circuits.minimiser.annealing import PROBABILITY_SCALE, Epoch
from jaxgp.circuits.scoring import Logic
from jaxgp.circuits.truth_table import pack_rows, unpack_rows
from jaxgp.core.method import Solution
from jaxgp.core.space import OUTPUT_SEPARATOR
from jaxgp.engine import loop
from tests.backend.test_kernels import count_launches
from tests.circuits.test_goal_splitting import (
    KOZA_GATES,
    MIXED_GATES,
    make_random_table,
    parse_table,
    run_goal_splitting,
    verify_runs,
)

SHANNON = (cofactors.SHANNON,)
DAVIO = (cofactors.POSITIVE_DAVIO, cofactors.NEGATIVE_DAVIO, cofactors.SHANNON)


def build_initial_circuit(table, gate_set="all", expansions=SHANNON, effort=10**8):
    logic = Logic(table.inputs, parse_gates(gate_set))
    return cofactors.build_initial_circuit(table, logic, expansions, effort, "0", 32_000)


@pytest.mark.parametrize("gate_set", ["all", KOZA_GATES, MIXED_GATES, "nor", "maj,nand"])
@pytest.mark.parametrize("expansions", [SHANNON, DAVIO])
def test_an_initial_circuit_is_correct_and_uses_only_the_gate_set(gate_set, expansions):
    constants = TruthTable.from_rows("trivial", np.array([[0, 0], [1, 1], [1, 0], [0, 1]], bool))
    tables = [constants, make_random_table(0, 5, 3), make_random_table(1, 6, 2, care_fraction=0.5)]
    for table in tables:
        netlist = build_initial_circuit(table, gate_set, expansions, effort=10**6)
        assert netlist.wrong_rows(table) == 0
        assert {gate for gate, _ in netlist.nodes} <= set(parse_gates(gate_set))


def test_initial_circuit_optimises_variable_order_and_uses_xor():
    assert build_initial_circuit(jaxgp.table("even-parity-9")).gate_count == 8
    # If the variable order separates every pair, this needs over 100 gates.
    rows = np.arange(1 << 12)
    pairs = TruthTable.from_rows("pairs", (rows & rows >> 6 != 0)[None])
    assert build_initial_circuit(pairs, effort=0).gate_count > 25
    assert build_initial_circuit(pairs).gate_count <= 16
    products = TruthTable.from_rows("products", (np.bitwise_count(rows & rows >> 6) & 1 == 1)[None])
    assert build_initial_circuit(products, expansions=DAVIO).gate_count <= 16


@jax.jit
def generate_proposals(values, goal):
    signals, zero = jnp.arange(len(values), dtype=jnp.int32), jnp.int32(0)
    count, word = jnp.int32(len(values)), jnp.uint32(1 << 31)
    filter_block = divisors.select_filter_block(goal)
    empty = divisors.allocate_classes(len(values) + 1)
    classes = divisors.classify_divisors(values, signals, count, goal, filter_block, empty)
    proposals = divisors.Proposals(jnp.zeros((divisors.MAX_PROPOSALS + 1, 3), jnp.int32), zero)
    proposals = divisors.propose_wires(classes, word, proposals)
    sides = divisors.read_block(goal, 0, filter_block), divisors.read_block(goal, 1, filter_block)
    hash_table = jnp.zeros(1 << 14, jnp.int32)
    proposals, _ = divisors.propose_xors(
        signals, count, classes.digests, sides, word, hash_table, proposals
    )
    for side in (0, 1):
        proposals = divisors.propose_conjunctions(
            values, goal, classes, side, (zero, zero), word, proposals
        )
    is_verified = jax.lax.map(
        lambda x: divisors.verify_proposal(values, goal, x, jnp.bool_(True)), proposals.buffer
    )
    return classes.cell_masks[:-1], proposals, is_verified


@pytest.mark.parametrize("rows", [64, 2048])
def test_proposed_pairs_match_an_exhaustive_search(rows):
    def apply_function(function, a, b):
        return (function >> (a + 2 * b.astype(int))) & 1 == 1

    generator = np.random.default_rng(rows)
    for function in (0b1000, 0b0010, 0b1011, 0b1110, 0b0110, 0b1001, 0b1010, 0b0101):
        signals, care = generator.random((9, rows)) < 0.5, generator.random(rows) < 0.7
        expected = apply_function(function, signals[2], signals[7])
        signals[4] = np.where(care, ~signals[7], signals[4])
        goal = pack_rows(np.stack([care & ~expected, care & expected]))
        cell_masks, (buffer, count), is_verified = jax.device_get(
            generate_proposals(pack_rows(signals), goal)
        )
        cells = [set((x + 2 * expected)[care].tolist()) for x in signals]
        assert cell_masks.tolist() == [sum(1 << cell for cell in occupied) for occupied in cells]
        correct = {
            (f, a, b)
            for f, a, b in product(range(16), range(9), range(9))
            if (apply_function(f, signals[a], signals[b]) == expected)[care].all()
        }
        proposals = [tuple(x) for x in buffer[:count].tolist()]
        assert [x in correct for x in proposals] == is_verified[:count].tolist()
        pairs = {frozenset(x[1:]) for x in proposals if x in correct}
        if function in (0b1010, 0b0101):
            assert frozenset([2]) in pairs
        elif function in (0b0110, 0b1001):
            assert pairs and pairs <= {frozenset([2, 7]), frozenset([2, 4])}
        else:
            assert pairs == {frozenset(x[1:]) for x in correct}


def create_worker_pool(table, gate_set):
    space = GraphSpace(Logic(table.inputs, parse_gates(gate_set)), table.outputs)
    start = build_initial_circuit(table, gate_set, effort=0)
    capacity = workers.compute_gate_capacity(space, start.gate_count)
    return space, space.from_netlist(start), workers.WorkerPool(table, space, capacity, 1)


def make_high_temperature_epoch(seed, work):
    return Epoch(rng.key(seed), np.int32(work), np.int32(PROBABILITY_SCALE // 2), np.int32(1 << 30))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "gate_set"),
    [
        (make_random_table(0, 5, 4, care_fraction=0.8), "all"),
        (make_random_table(1, 4, 3), MIXED_GATES),
        (make_random_table(2, 5, 1), "maj,nand"),
        (jaxgp.table("adder-7"), KOZA_GATES),
    ],
)
def test_every_move_preserves_correctness_and_counts_the_live_gates(table, gate_set):
    space, genome, pool = create_worker_pool(table, gate_set)
    sizes = []
    for seed, work in enumerate([1, 200, 1000, 10_000] * 10 + [500_000]):
        epoch = make_high_temperature_epoch(seed, work)
        ((genome, best, size),) = pool.run_epochs([(genome, epoch)])
        assert space.to_netlist(genome).wrong_rows(table) == 0
        assert space.to_netlist(best).wrong_rows(table) == 0
        outputs, nodes = space.split_genome(best)
        live = set(outputs.tolist())
        for signal, node in reversed([*enumerate(nodes.tolist(), table.inputs)]):
            live.update(node[1:] if signal in live else ())
        assert size == sum(signal >= table.inputs for signal in live)
        sizes.append(size)
    assert sizes[-1] < 0.8 * sizes[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:builtin type event_stats")
def test_an_epoch_on_a_large_table_is_fused_into_few_launches(tmp_path):
    space = GraphSpace(Logic(13, parse_gates("all")), 1)
    table = jaxgp.table("majority-13")
    pool = workers.WorkerPool(table, space, workers.compute_gate_capacity(space, 4_000), 1)
    genome = space.from_netlist(build_initial_circuit(table))
    arguments = pool.build_arguments([(genome, make_high_temperature_epoch(0, 100_000))])
    assert count_launches(pool.kernel, arguments, tmp_path) < 100


@pytest.mark.slow
def test_minimising_preserves_search_counts_and_reduces_circuit_sizes():
    for seed, care_fraction in enumerate([1.0, 0.7, 0.0]):
        table = make_random_table(seed, care_fraction=care_fraction)
        unminimised = run_goal_splitting(table, runs=5)
        minimised = run_goal_splitting(table, runs=5, minimise=True, minimise_steps=1500)
        for before, after in zip(unminimised, verify_runs(minimised, table), strict=True):
            assert after["solved"] and after["size"] <= before["size"] - (care_fraction == 1)
            assert (after["evaluations"], after["work"]) == (before["evaluations"], before["work"])
    assert run_goal_splitting(parse_table("x1", "x2"), minimise=True)[0]["size"] == 0
    table = make_random_table(1)
    unsolved = run_goal_splitting(table, budget=40)
    assert run_goal_splitting(table, budget=40, minimise=True) == unsolved


@pytest.mark.slow
def test_minimiser_reaches_proven_minimum_gate_counts():
    # Knuth, TAOCP 7.1.2: the one class of five inputs that needs 12 gates.
    hardest = jaxgp.circuit(0x169AE443, inputs=5, gate_set="all", minimise=True)
    assert (len(hardest.runs), hardest.best["size"]) == (2, 12)
    half_adder = parse_table("(xor x0 x1)", "(and x0 x1)")
    assert run_goal_splitting(half_adder, runs=2, minimise=True)[0]["size"] == 3


@pytest.mark.slow
def test_search_falls_back_to_an_initial_circuit_at_its_evaluation_limit(monkeypatch):
    table = jaxgp.table("adder-7")
    monkeypatch.setattr(method, "_MAX_SEARCH_WORDS", 100 * table.on.shape[1])
    runs = run_goal_splitting(table, runs=2, gate_set="all", minimise_steps=5000)
    verify_runs(runs, table, "all")
    assert [(run["solved"], run["evaluations"]) for run in runs] == [(True, 101)] * 2
    # A 7-bit ripple-carry adder has 32 gates.
    assert min(run["size"] for run in runs) < 2 * 32
    (truncated,) = run_goal_splitting(table, runs=1, gate_set="all", minimise=True, budget=100)
    assert not truncated["solved"]


TABLE = make_random_table(7, 5, 4)


def minimise_table(**settings):
    return jaxgp.circuit(TABLE, gate_set="all", **{"runs": 3} | settings)


@pytest.mark.slow
def test_the_reported_steps_reproduce_a_timed_result_with_another_core_count(monkeypatch):
    from jaxgp.report.summaries import collect_notes

    timed = minimise_table(minimise_for=0.3)
    steps = int(re.search(r"--minimise-steps (\d+) --runs 3", " ".join(collect_notes(timed)))[1])
    monkeypatch.setattr(workers, "choose_devices", lambda kind: jax.devices(kind)[:1])
    assert minimise_table(minimise_steps=steps).runs == verify_runs(timed.runs, TABLE, "all")


@pytest.mark.slow
def test_a_call_with_more_steps_resumes_from_the_output_directory(tmp_path, monkeypatch):
    uninterrupted = minimise_table(minimise_steps=20_000)
    short = minimise_table(minimise_steps=1_500, out=tmp_path)
    assert short.best["size"] > uninterrupted.best["size"]
    step_counts = []
    run_epochs = workers.WorkerPool.run_epochs

    def record_epoch_steps(self, jobs):
        step_counts.extend(int(epoch.max_work) // search.WORK_PER_STEP for _, epoch in jobs)
        return run_epochs(self, jobs)

    monkeypatch.setattr(workers.WorkerPool, "run_epochs", record_epoch_steps)
    assert minimise_table(minimise_steps=20_000, out=tmp_path).runs == uninterrupted.runs
    assert sum(step_counts) == 3 * (20_000 - 1024)
    shorter = minimise_table(minimise_steps=10, out=tmp_path)
    assert shorter.runs == jaxgp.load(tmp_path).runs == uninterrupted.runs
    with pytest.raises(InputError, match="another experiment"):
        minimise_table(out=tmp_path)
    extended = minimise_table(minimise_for=0.01, runs=4, out=tmp_path)
    assert extended.best["size"] <= uninterrupted.best["size"]
    assert extended.only_cell.settings["method"]["minimise_for"] is None


@pytest.mark.slow
def test_a_checkpoint_of_format_1_keeps_its_smallest_circuit(tmp_path):
    # Run 0 had finished, run 1 was being minimised, and run 2 had not started.
    shutil.copytree(Path(__file__).parents[1] / "storage/minimising-1", tmp_path / "out")
    resumed = jaxgp.circuit("adder-2", runs=3, minimise_steps=1, out=tmp_path / "out").runs
    fresh = jaxgp.circuit("adder-2", runs=3, minimise_steps=1).runs
    verify_runs(resumed, jaxgp.table("adder-2"))
    assert [run["evaluations"] for run in resumed] == [run["evaluations"] for run in fresh]
    assert resumed[1]["size"] == 10 < fresh[1]["size"]
    assert resumed[1]["steps"] > 100 * fresh[1]["steps"]


@pytest.mark.slow
def test_an_interrupted_annealer_resumes_to_the_same_result(tmp_path, monkeypatch):
    poll_counter = iter(range(10**6))
    with monkeypatch.context() as patch:
        patch.setattr(
            loop.StopMonitor,
            "get_stop_reason",
            lambda _: Stopped("stop", 3) if next(poll_counter) == 6 else None,
        )
        with pytest.raises(Stopped):
            minimise_table(minimise_steps=40_000, out=tmp_path)
    resumed = minimise_table(minimise_steps=40_000, out=tmp_path)
    assert resumed.runs == minimise_table(minimise_steps=40_000).runs


@pytest.mark.slow
def test_a_non_improving_chain_restarts_from_the_best_chains_circuit():
    cell = jaxgp.circuit_cell(TABLE, gate_set="all", minimise=True)
    runs = minimise_table().runs
    solutions = {x["run"]: Solution(OUTPUT_SEPARATOR.join(x["best"]), x["size"]) for x in runs}
    state = json.loads(
        cell.method.create_post_optimiser(cell.task, 0, solutions, None).serialise_state()
    )
    assert state["untried"] == []
    for chain, min_size, previous_min_size in zip(
        state["walks"], (5, 20, 20), (6, 21, 30), strict=True
    ):
        chain |= {"low": min_size, "before": previous_min_size}
    annealer = cell.method.create_post_optimiser(
        cell.task, 0, solutions, json.dumps(state).encode()
    )
    annealer._restart_lagging_chains(round_work=10**6)
    after = [chain["circuit"] for chain in json.loads(annealer.serialise_state())["walks"]]
    assert after == [state["walks"][x]["circuit"] for x in (0, 0, 2)]
    assert after[0] != state["walks"][1]["circuit"]


def test_rows_that_are_dont_cares_of_all_outputs_are_omitted():
    table = make_random_table(3, inputs=11, care_fraction=0.02)
    input_bits, care_bits = workers.shuffle_care_rows(table)
    row_indices = (unpack_rows(input_bits, 128) << np.arange(11)[:, None]).sum(axis=0)
    care = unpack_rows(table.care, table.rows)
    assert set(row_indices) == {0, *np.flatnonzero(care.any(axis=0))}
    assert (unpack_rows(care_bits, 128) == care[:, row_indices]).all()
