"""Digests of a cell's user-defined functions and classes, to detect changes before a resume."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxgp import rng
from jaxgp.core.genomes import stack_genomes
from jaxgp.core.method import Individuals, Method
from jaxgp.core.problem import Problem
from jaxgp.core.scoring import infer_case_shapes, infer_score_shapes
from jaxgp.core.tally import Tally
from jaxgp.methods.cgp.tree_problems import TreeGraphProblem
from jaxgp.methods.custom_fitness import RescoredProblem
from jaxgp.methods.gp.selection import get_requested_inputs
from jaxgp.storage.migrations import SUBCLASS_PREFIX, TRACED_PREFIX
from jaxgp.user_code.bytecode import digest_members
from jaxgp.user_code.detection import find_user_code, has_user_code, is_user_code
from jaxgp.user_code.jaxpr_digest import digest_call, digest_data, serialise_constant

# Members that determine a run's stored text and columns, and that no traced digest covers.
_OUTPUT_MEMBERS = ("results", "to_text", "to_texts", "depth_of", "with_behaviour", "individuals")


def digest_search_code(problem: Problem, method: Method) -> dict[str, str]:
    """Digest the user code that a search runs.

    Args:
        problem: The problem, with any custom fitness function.
        method: The search method, with any custom operators.

    Returns:
        A digest for each of "problem", "fitness", "method", "selection", "crossover" and
        "mutation" that is user code. The digest of a user's method covers its operators.
    """
    calls: dict[str, Callable] = {}
    if not is_user_code(type(method)):
        calls |= {
            name: call for name, call in _OPERATORS.items() if callable(vars(method).get(name))
        }
    elif not _extends_builtin_method(method):
        calls["method"] = _call_search
    if isinstance(problem, RescoredProblem):
        calls["fitness"] = _call_fitness
    digests = {
        name: TRACED_PREFIX + digest_call(call, problem, method) for name, call in calls.items()
    }
    if _extends_builtin_method(method):
        # Inherited code is opaque, so the hooks and operators that it calls are hashed as bytecode.
        traced_digest = digest_call(_call_search, problem, method, is_base_opaque=True)
        digests["method"] = SUBCLASS_PREFIX + digest_data(traced_digest, digest_members([method]))
    problem = _unwrap_problem(problem)
    if has_user_code(problem, problem.space):
        # Only jaxgp's interpreter calls a space's primitives, so no trace of the problem has them.
        primitives = [code for code in find_user_code(problem.space) if not isinstance(code, type)]
        traced_digest = digest_call(_call_problem_members, problem, None)
        digest = digest_data(traced_digest, serialise_constant(primitives, []))
        digests["problem"] = TRACED_PREFIX + digest
    return digests


def digest_output_code(problem: Problem, method: Method) -> str | None:
    """Digest the user code that converts a finished run to its stored text and columns.

    Args:
        problem: The problem, whose space is included.
        method: The search method.

    Returns:
        A digest of that code's bytecode, or None if none of the three classes is user-defined.
    """
    problem = _unwrap_problem(problem)
    instances = [item for item in (problem, problem.space, method) if is_user_code(type(item))]
    return digest_members(instances, _OUTPUT_MEMBERS) if instances else None


def digest_measure(measure: Callable, problem: Problem, method: Method) -> str:
    """Digest the statistic `measure`, traced on a population of `method.batch` genomes."""

    def call_measure(problem: Any, method: Any, key: rng.Key, genome: Any) -> Any:
        batch = jax.tree.map(lambda x: jnp.broadcast_to(x, (method.batch, *x.shape)), genome)
        errors = jnp.full(method.batch, key.low, infer_score_shapes(problem).errors.dtype)
        return measure(problem, Individuals(batch, errors))

    return TRACED_PREFIX + digest_call(call_measure, problem, method)


def _extends_builtin_method(method: Method) -> bool:
    bases = [base for base in type(method).__mro__ if issubclass(base, Method)]
    builtin_bases = [base for base in bases if not is_user_code(base) and base is not Method]
    return is_user_code(type(method)) and bool(builtin_bases)


def _unwrap_problem(problem: Problem) -> Problem:
    while isinstance(problem, RescoredProblem | TreeGraphProblem):
        problem = problem.inner
    return problem


def _call_search(problem: Any, method: Any, key: rng.Key, genome: Any) -> Any:
    initial = method.init(problem, key, Tally.start(problem, key.low))
    # The barrier gives distinct digests to leaves of the state that are initially equal.
    initial = jax.lax.optimization_barrier(initial)
    return initial, method.step(problem, rng.Key(key.high, key.low), *initial)


def _call_fitness(problem: Any, method: Any, key: rng.Key, genome: Any) -> Any:
    return problem.fitness(problem.inner, genome)


def _call_selection(problem: Any, method: Any, key: rng.Key, genome: Any) -> Any:
    errors = jnp.full(method.population, key.low, infer_score_shapes(problem).errors.dtype)
    inputs = {"sizes": jnp.full(method.population, key.high, jnp.int32)}
    requested_names = get_requested_inputs(method.selection)
    if "cases" in requested_names:
        cases = infer_case_shapes(problem)
        shape = method.population, method.cases_sampled or cases.size
        inputs["cases"] = jnp.full(shape, key.high, cases.dtype)
    count = (method.population - method.elites + 1) // 2 * 2
    return method.selection(key, errors, count, **{name: inputs[name] for name in requested_names})


def _call_crossover(problem: Any, method: Any, key: rng.Key, genome: Any) -> Any:
    return method.crossover(key, problem.space, stack_genomes(genome, genome))


def _call_mutation(problem: Any, method: Any, key: rng.Key, genome: Any) -> Any:
    return method.mutation(key, problem.space, genome)


_OPERATORS = {
    "selection": _call_selection,
    "crossover": _call_crossover,
    "mutation": _call_mutation,
}


def _call_problem_members(problem: Any, method: None, key: rng.Key, genome: Any) -> Any:
    """Call each user-defined method of `problem` and of its space."""
    space = problem.space
    other = jax.lax.optimization_barrier(genome)
    calls = [
        (problem.score, genome),
        (problem.columns, genome),
        (space.draw, key),
        (space.size, genome),
        (space.is_valid, genome),
        (space.admit, genome, other),
        (space.crossover, key, stack_genomes(genome, other)),
        (space.hybrid, key, genome, other),
        (space.mutate, key, genome),
        (space.mutate_point, key, genome),
        (space.crossover_size_fair, key, stack_genomes(genome, other)),
        (problem.score_cases, genome),
        (problem.score_sample, genome, key.low[None].astype(jnp.int32)),
    ]
    return [function(*arguments) for function, *arguments in calls if is_user_code(function)]
