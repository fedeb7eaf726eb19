"""Seeded runs of every method and sampler. No device, layout or tuning may change their digests.

`python -m tests.pinned` prints the digests in the format of `pinned.json`.
"""

import hashlib
import json
from pathlib import Path

import jax.numpy as jnp
from jax import lax

import jaxgp
from jaxgp import rng, trees
from tests.trees.languages import INITIAL_MOWER_STATE, INTEGER_LANGUAGE, MOWER

NUMERIC_COLUMNS = (
    "run",
    "solved",
    "evaluations",
    "errors",
    "size",
    "work",
    "too_deep",
    "too_large",
)
DIGESTS_PATH = Path(__file__).with_suffix(".json")


def hoist_subtree(key, space, genome):
    subtree = trees.span(space.language, genome, space.choose_point(key, genome))
    return trees.splice(genome, (0, trees.size(genome)), genome, subtree)


def select_from_best_half(key, errors, count):
    ranked = jnp.argsort(errors, stable=True)
    return ranked[rng.below(key, len(errors) // 2, jnp.arange(count))]


def score_with_loop(problem, genome):
    """Count the wrong rows, plus the halvings needed to bring the size below 32 nodes."""
    start = (problem.space.size(genome), problem.score(genome).errors)
    return lax.while_loop(lambda x: x[0] >= 32, lambda x: (x[0] // 2, x[1] + 1), start)[1]


def score_with_sort(problem, genome):
    return problem.score(genome).errors + (jnp.sort(genome)[-1] < 7)


class Lawn(jaxgp.Problem):
    space = trees.PrimitiveSpace(MOWER, max_size=100)

    def score(self, genome):
        (lawn, _, _), _ = self.space.run(genome, INITIAL_MOWER_STATE)
        return 64 - lawn.sum()


class Polynomial(jaxgp.Problem):
    """An integer problem, since floats may differ between processors and JAX versions."""

    space = trees.PrimitiveSpace(INTEGER_LANGUAGE, initial_depth=4, max_size=64)

    def score(self, genome):
        x, y = jnp.divmod(jnp.arange(30), 6)
        values = self.space.evaluate(genome, jnp.stack([x, y], axis=1))
        return jnp.minimum(jnp.uint32(abs(values - (x * x + 3 * y))), 99).sum(dtype="int32")


def make_search_case(function, problem, method, texts=True, **settings):
    def run_case(**execution):
        result = function(problem, method, seed=7, **settings, **execution)
        names = (*NUMERIC_COLUMNS, "steps", "best") if texts else (*NUMERIC_COLUMNS, "steps")
        histories = [events.tolist() for _, events in result.only_cell.histories()]
        return [[run[name] for name in names] for run in result.runs], histories

    return run_case


def make_circuit_case(target, method, runs=40, **settings):
    return make_search_case(jaxgp.circuit, target, method, runs=runs, **settings)


def make_ant_case(method, runs=12, **settings):
    return make_search_case(jaxgp.ant, "foothills", method, runs=runs, **settings)


def make_sampling_case(function, *arguments, **settings):
    def run_case(**execution):
        sample_counts = function(*arguments, seed=7, **settings, **execution).found
        return [
            vars(counts)
            for counts in (sample_counts if isinstance(sample_counts, list) else [sample_counts])
        ]

    return run_case


KOZA = {"gate_set": "and,or,not,if", "initialisation": "ramped", "selection": "tournament"}
CASES = {
    "sample": make_sampling_case(jaxgp.sample_circuits, 30_001),
    "gp": make_circuit_case(150, "gp"),
    "hill-climb": make_circuit_case(150, "hill-climb", budget=300),
    "linear": make_ant_case("linear", budget=500, registers=8, pages=32),
    "tree": make_ant_case("tree", population=40, generations=6),
    "splice-climb": make_ant_case("splice-climb", budget=400, patience=100),
    "splice-climb, no prior": make_ant_case("splice-climb", budget=400, patience=100, prior=False),
    "cgp": make_circuit_case("adder-2", "cgp", 6, budget=1500, nodes=60),
    "graph-climb": make_circuit_case("adder-2", "graph-climb", 6, budget=1500, max_gates=40),
    "rgat": make_circuit_case(110, "rgat", budget=500),
    "gp, wide table": make_circuit_case("multiplexer-11", "gp", 6, budget=400, **KOZA),
    "gp, two outputs": make_circuit_case(
        "adder-1", "gp", 6, budget=400, mutation="subtree", elites=3
    ),
    "gp, deep trees": make_circuit_case(
        "even-parity-5", "gp", 6, gates=60, max_depth=70, mutation="point"
    ),
    "gp, own operators": make_circuit_case(
        110, "gp", 6, mutation=hoist_subtree, fitness=score_with_loop
    ),
    "gp, own sorts": make_circuit_case(
        110, "gp", 6, selection=select_from_best_half, fitness=score_with_sort
    ),
    "gp, sampled lexicase": make_circuit_case(
        "multiplexer-6", "gp", 4, budget=400, selection="lexicase", down_sample=0.25, elites=1
    ),
    "gp, size-fair": make_circuit_case(
        150, "gp", 4, budget=400, selection="double-tournament", crossover="size-fair", max_size=64
    ),
    "tree, nsga2": make_ant_case(
        "tree", 4, population=20, generations=5, selection="nsga2", max_size=128
    ),
    "linear, biased": make_ant_case("linear", budget=400, bias="both", temperament="hyper"),
    "tree-adf": make_ant_case("tree-adf", 4, population=30, generations=5, mutation="subtree"),
    "tree, torus": make_ant_case("hill-climb", 6, budget=60, torus=True, max_actions=200),
    "own language": make_search_case(
        jaxgp.evolve, Polynomial(), "gp", runs=4, population=50, generations=6, mutation="point"
    ),
    "own language, actions": make_search_case(
        jaxgp.evolve, Lawn(), "gp", runs=4, population=50, generations=6
    ),
    "goal-split": make_circuit_case("adder-2", "goal-split", 6, texts=False),
    "goal-split, minimised": make_circuit_case(
        "even-parity-4", "goal-split", 3, texts=False, minimise=True, minimise_steps=300
    ),
    "sample, 120 gates": make_sampling_case(
        jaxgp.sample_circuits, 2001, 120, gate_set="and,not,if"
    ),
    "sample by size": make_sampling_case(jaxgp.sample_sizes, "multiplexer-6", "3,12", 3001),
    "sample linear ants": make_sampling_case(jaxgp.sample_ants, "foothills", "8,40", 1001),
    "sample tree ants": make_sampling_case(
        jaxgp.sample_ants, "foothills", "9,21", 1001, representation="tree"
    ),
}


def compute_digest(name, **execution):
    serialised = json.dumps(CASES[name](**execution), sort_keys=True)
    return hashlib.sha256(serialised.encode()).hexdigest()[:16]


def load_pinned_digest(name):
    return json.loads(DIGESTS_PATH.read_text())[name]


if __name__ == "__main__":
    print(json.dumps({name: compute_digest(name) for name in CASES}, indent=2))
