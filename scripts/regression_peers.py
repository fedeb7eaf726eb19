"""Time complete symbolic regression searches in jaxgp, Operon or gplearn.

The output is a JSON list: the node count, the tree count, the wall time and the CPU time.
Operon has no build for Python 3.15, so it runs on Python 3.14 in .venv-operon, which is created on
first use.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

SCRIPT = Path(__file__).resolve()
OPERON_VENV = SCRIPT.parents[1] / ".venv-operon"
OPERON_PYTHON = OPERON_VENV / "bin" / "python"
OPERON_PYTHON_VERSION = "3.14"

POPULATION = 1000
GENERATIONS = 50
TOURNAMENT_SIZE = 5
MAX_SIZE = 64
MAX_DEPTH = 17
CROSSOVER_RATE = 0.9
MUTATION_RATE = 0.1
FUNCTIONS = ("add", "sub", "mul", "div", "sin", "cos", "exp", "log")

METHOD_PARAGRAPHS = (
    f"""Each system searches with {", ".join(FUNCTIONS)}, variables and random constants,
    for the minimum root-mean-square error, with no linear scaling and no fitting of constants. The
    population is {POPULATION:,}, with tournaments of {TOURNAMENT_SIZE}, {CROSSOVER_RATE:.0%}
    subtree crossover and {MUTATION_RATE:.0%} subtree mutation. jaxgp and Operon breed {GENERATIONS}
    generations of at most {MAX_SIZE} nodes, in float32. gplearn works in float64 and has no limit
    on size, so it starts from larger trees and breeds 5 generations.""",
    """A rate is the number of nodes in the scored trees, excluding padding, divided by the time of
    complete searches. For jaxgp that is a second call of jaxgp.regress, which reads the file and
    writes each run's formula but compiles nothing. A peer's rate by wall time is the better of one
    search on all cores and one process per core. The finer Pagie-1 is a grid of 100 by 100.""",
)

# A function that runs the searches, and one that counts their nodes and trees afterwards.
type Job = tuple[Callable[[], object], Callable[[], tuple[int, int]]]


class Problem(NamedTuple):
    """A workload of `row_count` rows. jaxgp does `run_count` runs, and Operon 1/8 as many."""

    row_count: int
    run_count: int


PROBLEMS = {
    "Koza-1": Problem(20, 64),
    "Pagie-1": Problem(676, 32),
    "Pagie-1, finer": Problem(10_000, 2),
}


def install_operon() -> str:
    """Install pyoperon in `OPERON_VENV` unless it is there, and return its name and version."""
    site_pattern = f"lib/python{OPERON_PYTHON_VERSION}/site-packages/pyoperon-*.dist-info"
    if not any(OPERON_VENV.glob(site_pattern)):
        print(f"Installing pyoperon in {OPERON_VENV}", file=sys.stderr)
        find_python = [SCRIPT.with_name("find-python"), OPERON_PYTHON_VERSION]
        base_python = subprocess.check_output(find_python, text=True).strip()
        subprocess.check_call([base_python, "-m", "venv", OPERON_VENV])
        install = [OPERON_PYTHON, "-m", "pip", "install", "--quiet", "pyoperon>=0.6.2"]
        subprocess.check_call(install, stdout=sys.stderr)
    name_and_version = next(OPERON_VENV.glob(site_pattern)).stem.replace("-", " ")
    return f"{name_and_version} (on Python {OPERON_PYTHON_VERSION})"


def generate_table(row_count: int) -> np.ndarray:
    """Return the inputs of the problem with `row_count` rows, with the targets as a last column."""
    if row_count == 20:
        x = np.random.default_rng(0).uniform(-1, 1, row_count)
        return np.column_stack([x, x**4 + x**3 + x**2 + x])
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-5, 5, round(row_count**0.5))] * 2))
    return np.column_stack([x, y, 1 / (1 + x**-4) + 1 / (1 + y**-4)])


def create_jaxgp_job(problem: Problem, core_count: int) -> Job:
    """Create the jaxgp `Job` for `problem`, which uses every core regardless of `core_count`."""
    import jaxgp

    jaxgp.configure()
    data = generate_table(problem.row_count)
    results = []

    def run_searches() -> None:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "rows.csv")
            names = ",".join("xyz"[-data.shape[1] :])
            np.savetxt(path, data, delimiter=",", header=names, comments="")
            result = jaxgp.regress(
                path,
                "gp",
                runs=problem.run_count,
                device="cpu",
                functions=",".join(FUNCTIONS),
                test_share=0.0,
                constants="uniform",
                initial_depth=6,
                elites=0,
                scaling=False,
                tolerance=0.0,
                population=POPULATION,
                generations=GENERATIONS,
                selection="tournament",
                tournament_size=TOURNAMENT_SIZE,
                crossover_rate=CROSSOVER_RATE,
                mutation_rate=MUTATION_RATE,
                max_size=MAX_SIZE,
                max_depth=MAX_DEPTH,
            )
        results.append(result)

    def count_nodes_and_trees() -> tuple[int, int]:
        runs = results[-1].runs
        return sum(run["work"] for run in runs), sum(run["evaluations"] for run in runs)

    # The first call compiles.
    run_searches()
    return run_searches, count_nodes_and_trees


def create_operon_job(problem: Problem, core_count: int) -> Job:
    """Create the Operon `Job` for `problem` on `core_count` threads, without linear scaling.

    It uses the low-level API, because the scikit-learn wrapper always applies linear scaling.
    """
    import pyoperon as op

    data = op.Dataset(np.asfortranarray(generate_table(problem.row_count)))
    *inputs, target = sorted(data.Variables, key=lambda variable: variable.Index)
    hashes = [variable.Hash for variable in inputs]
    task = op.Problem(data)
    task.TrainingRange, task.TestRange = op.Range(0, data.Rows), op.Range(0, 1)
    task.Target = target
    task.InputHashes = hashes
    names = (*FUNCTIONS, "constant", "variable")
    node_types = [getattr(op.NodeType, name.title().replace("Log", "Logabs")) for name in names]
    task.ConfigurePrimitiveSet(sum(int(node_type) for node_type in node_types))
    primitive_set = task.PrimitiveSet
    creator = op.BalancedTreeCreator(primitive_set, hashes, bias=0.0)
    tree_init = op.UniformLengthTreeInitializer(creator)
    constant_init = op.NormalCoefficientInitializer()
    tree_init.ParameterizeDistribution(2, MAX_SIZE // 2)
    tree_init.MaxDepth = MAX_DEPTH
    constant_init.ParameterizeDistribution(0, 1)
    dispatch = op.DispatchTable()
    comparison = op.SingleObjectiveComparison(0)
    evaluator = op.Evaluator(task, dispatch, op.RMSE(), False)
    evaluator.Budget = 2**40
    selector = op.TournamentSelector(comparison)
    selector.TournamentSize = TOURNAMENT_SIZE
    crossover = op.SubtreeCrossover(0.9, MAX_DEPTH, MAX_SIZE)
    mutation = op.ReplaceSubtreeMutation(creator, constant_init, MAX_DEPTH, MAX_SIZE)
    optimizer = op.LMOptimizer(dispatch, task, max_iter=0)
    tuner = op.CoefficientOptimizer(optimizer)
    breeder = op.BasicOffspringGenerator(evaluator, crossover, mutation, selector, selector, tuner)
    reinserter = op.ReplaceWorstReinserter(comparison)
    # Operon holds raw pointers to these objects, so the job must keep references to them.
    components = (
        data,
        primitive_set,
        comparison,
        dispatch,
        evaluator,
        selector,
        crossover,
        mutation,
    )
    components += (creator, optimizer, tuner)

    def run_searches(callback: Callable | None = None, _keep_alive: tuple = components) -> None:
        for seed in range(max(problem.run_count // 8, 1)):
            settings = op.GeneticAlgorithmConfig(
                generations=GENERATIONS,
                max_evaluations=2**40,
                local_iterations=0,
                population_size=POPULATION,
                pool_size=POPULATION,
                p_crossover=CROSSOVER_RATE,
                p_mutation=MUTATION_RATE,
                p_local=0.0,
                epsilon=0.0,
                seed=seed,
                max_time=3600,
            )
            algorithm = op.GeneticProgrammingAlgorithm(
                settings, task, tree_init, constant_init, breeder, reinserter
            )
            on_generation = partial(callback, algorithm) if callback else None
            algorithm.Run(op.RandomGenerator(seed), on_generation, core_count, False)

    def count_nodes_and_trees() -> tuple[int, int]:
        """Repeat the searches with the same seeds, since a callback would slow the timed ones."""
        sizes: list[int] = []

        def record_sizes(algorithm: op.GeneticProgrammingAlgorithm) -> None:
            sizes.extend(x.Genotype.Length for x in list(algorithm.Individuals)[:POPULATION])

        run_searches(record_sizes)
        return sum(sizes), len(sizes)

    return run_searches, count_nodes_and_trees


def create_gplearn_job(problem: Problem, core_count: int) -> Job:
    """Create the gplearn `Job` for `problem`, with `core_count` worker processes."""
    from gplearn.functions import make_function
    from gplearn.genetic import SymbolicRegressor

    data = generate_table(problem.row_count)
    exp = make_function(function=lambda x: np.exp(np.minimum(x, 80)), name="exp", arity=1)
    # gplearn has no size limit, so it starts at the others' mean size and runs few generations.
    model = SymbolicRegressor(
        population_size=POPULATION,
        generations=6,
        tournament_size=TOURNAMENT_SIZE,
        function_set=[exp if name == "exp" else name for name in FUNCTIONS],
        init_depth=(6, 8),
        init_method="full",
        metric="rmse",
        parsimony_coefficient=0.0,
        p_crossover=CROSSOVER_RATE,
        p_subtree_mutation=MUTATION_RATE,
        p_hoist_mutation=0.0,
        p_point_mutation=0.0,
        n_jobs=core_count,
        random_state=0,
    )

    def count_nodes_and_trees() -> tuple[int, int]:
        mean_sizes = model.run_details_["average_length"]
        return round(sum(mean_sizes) * POPULATION), len(mean_sizes) * POPULATION

    def run_searches() -> None:
        with np.errstate(all="ignore"):
            model.fit(data[:, :-1], data[:, -1])

    if core_count > 1:
        # The first call starts its workers.
        run_searches()
    return run_searches, count_nodes_and_trees


JOB_FACTORIES = {
    "jaxgp": create_jaxgp_job,
    "Operon": create_operon_job,
    "gplearn": create_gplearn_job,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=JOB_FACTORIES)
    parser.add_argument("problem", choices=PROBLEMS)
    parser.add_argument("core_count", type=int)
    options = parser.parse_args()
    if options.system == "Operon" and Path(sys.prefix).resolve() != OPERON_VENV.resolve():
        install_operon()
        os.execv(OPERON_PYTHON, [OPERON_PYTHON, SCRIPT, *sys.argv[1:]])
    run_searches, count_nodes_and_trees = JOB_FACTORIES[options.system](
        PROBLEMS[options.problem], options.core_count
    )
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    run_searches()
    seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    print(json.dumps([*count_nodes_and_trees(), *seconds]))


if __name__ == "__main__":
    main()
