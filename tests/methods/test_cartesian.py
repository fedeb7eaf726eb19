import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgp
from jaxgp import rng
from jaxgp.circuits.truth_table import TruthTable, convert_words_to_int, make_input_columns
from jaxgp.core.tally import Tally
from jaxgp.methods.cgp.active_nodes import ActiveNodeIndex
from jaxgp.methods.cgp.mutation import Mutant, compute_gap_thresholds, mutate_at_rate
from tests.methods import reference_cartesian as reference
from tests.pinned import Polynomial
from tests.reference_checks import make_keys
from tests.trees.languages import REFERENCE_INTEGER_FUNCTIONS

MIXED_GATES = "not,and,xor,if"


def make_sparse_table(inputs, outputs, row_fraction):
    """Return a random table with `row_fraction` of its rows, whose entries are 10% don't-cares."""
    generator = np.random.RandomState(inputs)
    is_present = generator.rand(1 << inputs) < row_fraction
    on, care_samples = generator.rand(2, outputs, 1 << inputs)
    return TruthTable.from_rows("sparse", on < 0.5, is_present & (care_samples < 0.9))


def compile_search(cell):
    """Return a function from a key and a budget to the initial state, final state and tally."""
    (problem,), method = cell.task.problems(), cell.method

    def run_search(key, budget):
        initial = method.init(problem, key, Tally.start(problem, budget))
        step = partial(method.step, problem, key)
        return initial[0], *jax.lax.while_loop(
            lambda x: ~x[1].finished, lambda x: step(*x), initial
        )

    return jax.jit(run_search)


def assert_matches_reference(cell, compute_errors, budgets):
    space, method = cell.task.problems()[0].space, cell.method
    run_search = compile_search(cell)
    layout = reference.GenomeLayout(space.leaf_count, space.arities, space.node_count)
    tallies = []
    thresholds = method.mutation_rate and compute_gap_thresholds(method.mutation_rate).tolist()
    for seed, budget in enumerate(budgets):
        initial, final, tally = jax.device_get(run_search(rng.key(seed), budget))
        arguments = (layout, initial.parent.genes.tolist(), tuple(map(int, initial.key)))
        score_genes = partial(compute_errors, layout, initial.parent.constants)
        expected = reference.run_cgp(
            *arguments, score_genes, method.mutation, method.offspring, budget, thresholds
        )
        genes = (tally.best.genes.tolist(), final.parent.genes.tolist())
        assert (tally.evaluations, tally.errors, *genes) == expected
        assert tally.size == layout.count_active_nodes(genes[0])
        tallies.append(tally)
    return tallies


def make_bit_error_function(cell):
    table, gates = cell.task.table, cell.task.logic.gates
    inputs, on, care = (
        list(map(convert_words_to_int, x))
        for x in (make_input_columns(table.inputs), table.on, table.care)
    )

    def compute_errors(layout, _, genes):
        values = layout.evaluate_outputs(
            genes, inputs.__getitem__, lambda k, *x: gates[k].apply_bitwise(*x)
        )
        return sum(((x ^ y) & z).bit_count() for x, y, z in zip(values, on, care, strict=True))

    return compute_errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "settings", "solves"),
    [
        ("adder-1", {"nodes": 300, "offspring": 3}, True),
        ("multiplier-2", {"nodes": 60, "mutation": "normal", "mutation_rate": 0.02}, False),
        (
            150,
            {"nodes": 700, "mutation": "skip", "mutation_rate": 0.0015, "gate_set": MIXED_GATES},
            True,
        ),
        (
            make_sparse_table(5, 19, 0.7),
            {"nodes": 40, "mutation": "accumulate", "mutation_rate": 0.01},
            False,
        ),
        # Covers multiple chunks of rows, and more draws than the mutation log's capacity.
        (
            make_sparse_table(12, 2, 0.6),
            {"nodes": 500, "mutation": "normal", "mutation_rate": 0.4},
            False,
        ),
    ],
    ids=["single", "normal", "skip", "accumulate", "large"],
)
def test_runs_match_the_reference_implementation_exactly(target, settings, solves):
    cell = jaxgp.circuit_cell(target, "cgp", **settings)
    max_budget = 30 if settings.get("mutation_rate") == 0.4 else 700
    tallies = assert_matches_reference(
        cell, make_bit_error_function(cell), [1, 2, 7, max_budget, max_budget + 1, max_budget + 2]
    )
    assert tallies[0].errors > tallies[-1].errors
    assert not solves or any(x.solved and x.evaluations < 700 for x in tallies)


@pytest.mark.parametrize("rate", [0.0005, 0.1, 1.0])
def test_each_gene_changes_at_the_mutation_rate(rate):
    space = jaxgp.circuit_cell(150, "cgp", nodes=500).task.problems()[0].space
    parent = space.draw(rng.key(0)).genes
    changed = np.asarray(generate_children(space, parent, rate) != parent)
    for part in np.array_split(changed, 7, axis=1):
        assert abs(part.mean() - rate) <= 4 * math.sqrt(rate * (1 - rate) / part.size)


@partial(jax.jit, static_argnums=0)
def generate_children(space, parent, rate):
    def generate_child(active, thresholds, key):
        return mutate_at_rate(
            space, key, parent, active, Mutant.from_genes(parent), thresholds, False, 10**9
        ).genes

    return jax.lax.map(
        partial(
            generate_child, ActiveNodeIndex.from_genes(space, parent), compute_gap_thresholds(rate)
        ),
        make_keys(2000),
    )


@pytest.mark.slow
def test_runs_on_a_tree_problem_match_the_reference_within_the_tree_limits():
    limits = {"max_size": 15, "max_depth": 4}
    cell = jaxgp.evolve_cell(Polynomial(), "cgp", nodes=30, **limits)
    language = cell.task.problems()[0].space.trees.language
    x, y = np.divmod(np.arange(30, dtype=np.int32), 6)

    def compute_errors(layout, constants, genes):
        def evaluate_subtree(index):
            """Return the value, size and depth of the tree that gene `index` points to."""
            if (signal := genes[index]) < layout.leaf_count:
                return (x, y, constants[index], np.int32(1))[signal], 1, 0
            function_index, *argument_indices = layout.get_gene_indices(genes, signal)
            values, sizes, depths = zip(*map(evaluate_subtree, argument_indices), strict=True)
            name = language.names[1 + layout.leaf_count + genes[function_index]]
            value = REFERENCE_INTEGER_FUNCTIONS[name](*values)
            return np.asarray(value), 1 + sum(sizes), 1 + max(depths)

        value, size, depth = evaluate_subtree(len(genes) - 1)
        fits = size <= limits["max_size"] and depth <= limits["max_depth"]
        return np.minimum(np.uint32(abs(value - (x * x + 3 * y))), 99).sum() if fits else math.inf

    tallies = assert_matches_reference(cell, compute_errors, [1, 200, 201, 202])
    assert sum(x.too_deep for x in tallies) and sum(x.too_large for x in tallies)


@pytest.mark.slow
def test_an_expanded_formula_respects_max_size_and_reproduces_its_errors():
    settings = {"functions": "add,sub,mul", "constants": "uniform", "max_size": 61}
    result = jaxgp.regress("koza-1", "cgp", nodes=1000, runs=4, budget=2000, **settings)
    rows = jaxgp.regression.load_data("koza-1").train
    for run in result.runs:
        assert run["too_large"] and run["size"] <= run["best"].count("(") <= 30
        residuals = jaxgp.best_formula(result, run["run"])(*rows.inputs) - rows.targets
        assert (
            run["errors"] == pytest.approx(np.sqrt(np.mean(residuals**2))) and run["errors"] < 0.3
        )


@pytest.mark.slow
def test_a_solution_is_stored_and_exported(tmp_path):
    settings = {"nodes": 50, "runs": 3, "mutation": "skip", "mutation_rate": 0.02}
    jaxgp.circuit("adder-1", "cgp", out=tmp_path / "out", **settings)
    stored = jaxgp.load(tmp_path / "out")
    jaxgp.export_best(stored, "adder-1", tmp_path / "adder.blif")
    assert stored.summary["solved"] == 3
    assert ".outputs s0 s1" in (tmp_path / "adder.blif").read_text()
    assert jaxgp.best_netlist(stored).wrong_rows(jaxgp.table("adder-1")) == 0


@pytest.mark.slow
def test_search_minimises_a_custom_fitness_function():
    def score_errors_and_size(problem, genome):
        wrong = problem.score(genome).errors
        return jaxgp.Score(100 * wrong + problem.space.size(genome), solved=jnp.bool_(False))

    result = jaxgp.circuit(
        6, "cgp", inputs=2, nodes=20, fitness=score_errors_and_size, runs=3, budget=5000
    )
    assert [(run["errors"], run["size"]) for run in result.runs] == [(3, 3)] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mutation": "subtree"}, "mutation of cgp"),
        ({"mutation_rate": 0.1}, "single has no rate"),
        ({"mutation": "skip", "mutation_rate": 0}, "mutation_rate"),
        ({"minimise": True}, "minimise shrinks only"),
        ({"nodes": 0}, "nodes"),
        ({"offspring": 0}, "offspring"),
        ({"population": 10}, "no setting 'population'"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(jaxgp.InputError, match=message):
        jaxgp.circuit_cell(150, "cgp", **settings)


def test_tree_initialisation_settings_are_rejected():
    with pytest.raises(jaxgp.InputError, match="cgp draws and varies graphs"):
        jaxgp.regress_cell("koza-1", "cgp", initial_depth=3)
