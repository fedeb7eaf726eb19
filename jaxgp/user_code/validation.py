"""Traces user code once before a search, to report protocol violations as `InputError`."""

import random
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgp import rng
from jaxgp.backend.layouts import use_engine_settings
from jaxgp.base.errors import InputError, require
from jaxgp.core import genomes, partition
from jaxgp.core.method import Method
from jaxgp.core.problem import Problem
from jaxgp.core.scoring import score_genome
from jaxgp.core.tally import Tally
from jaxgp.core.validation import (
    check_array,
    check_structure,
    check_value,
    describe_shapes,
    enable_checks,
)
from jaxgp.user_code.detection import is_user_code

# A run has stalled once steps > _MAX_STEPS_PER_EVALUATION * (evaluations + _GRACE_EVALUATIONS).
_MAX_STEPS_PER_EVALUATION = 100
_GRACE_EVALUATIONS = 100
_HOST_RANDOMNESS_MESSAGE = (
    "random and numpy.random draw only once, while JAX compiles, so every step would get the "
    "same numbers: use jaxgp.rng with the key argument"
)
_USER_ERROR_TYPES = (TypeError, ValueError, IndexError, KeyError, AttributeError, NameError)


def validate_user_code(problem: Problem, method: Method) -> None:
    """Trace `problem` and `method`, and raise `InputError` if user code violates its protocol."""
    data: list[np.ndarray] = []
    with use_engine_settings(), translate_user_errors():
        for instance in (problem, problem.space, method):
            if is_user_code(type(instance)):
                _validate_fields(instance)
        skeletons = [partition.split_static(instance, data) for instance in (problem, method)]

        def trace_checks(key: rng.Key, data: list[Any]) -> None:
            arrays = iter(data)
            problem, method = (partition.join_static(skeleton, arrays) for skeleton in skeletons)
            _validate_problem(problem, key)
            _validate_method(problem, method, key)

        jax.eval_shape(trace_checks, rng.key(0), data)
        if is_user_code(type(problem.space)) or is_user_code(problem.results):
            _validate_host_code(problem)


def reject_stalled_search(steps: np.ndarray, evaluations: np.ndarray) -> None:
    """Raise `InputError` if any run has `steps` > 100 * (`evaluations` + 100)."""
    max_steps = _MAX_STEPS_PER_EVALUATION * (evaluations.astype(np.int64) + _GRACE_EVALUATIONS)
    require(
        not np.any(steps > max_steps),
        f"the method takes over {_MAX_STEPS_PER_EVALUATION} steps for each candidate that it "
        "scores, so its runs may never end: score candidates with tally.evaluate in each step",
    )


@contextmanager
def translate_user_errors() -> Iterator[None]:
    """Convert common exceptions in traced user code to `InputError`, with the source line."""
    initial_state = _get_host_random_state()
    try:
        with enable_checks():
            yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"{_find_user_line(error) or str(error).splitlines()[0]}: arrays and float settings "
            "have no value while JAX compiles; use jnp.where for if, lax.fori_loop for loops, and "
            "jax.numpy for math and NumPy"
        ) from error
    except InputError:
        raise
    except _USER_ERROR_TYPES as error:
        location = _find_user_line(error)
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        if "PRNG" in str(error) and "jaxgp.rng.Key" in str(error):
            cause = "this key is for jaxgp.rng (below, chance, uniform, fold), not for jax.random"
        elif not location:
            raise
        raise InputError(f"{location or 'your code'}: {cause}") from error
    require(_get_host_random_state() == initial_state, _HOST_RANDOMNESS_MESSAGE)


def _get_host_random_state() -> tuple:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


def _find_user_line(error: Exception) -> str:
    """Return the file and line of the innermost user frame in the traceback, or else ""."""
    locations = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_user_code(ModuleType(frame.f_globals.get("__name__", "")))
    ]
    return locations[-1] if locations else ""


def _validate_fields(instance: Any) -> None:
    class_name = type(instance).__name__
    declared = {field.name: field for field in fields(instance)} if is_dataclass(instance) else {}
    for name, value in vars(instance).items():
        require(
            name in declared,
            f"{class_name}.{name} is not a dataclass field: decorate the class with "
            "@dataclass(frozen=True), and define derived values as properties",
        )
        if declared[name].metadata.get("host_only"):
            continue
        try:
            data: list[np.ndarray] = []
            hash(partition.split_static(value, data))
            jax.eval_shape(lambda *_: None, *data)
        except TypeError:
            raise InputError(
                f"{class_name}.{name} must be a number, a string, a tuple of those, one array of "
                "numbers or a function; declare it jaxgp.host_only() if no JAX code needs it"
            ) from None


def _validate_problem(problem: Problem, key: rng.Key) -> None:
    space = problem.space
    space_name = type(space).__name__
    genome = space.draw(key)
    check_value(
        genome,
        f"{space_name}.draw must return an array, or a tuple, list or dict of arrays",
        lambda chex, value: chex.assert_scalar_positive(genomes.count_bytes(value)),
    )
    genome = jax.tree.map(jnp.asarray, genome)
    check_array(space.size(genome), f"{space_name}.size must return one integer", (), int)
    check_array(space.is_valid(genome), f"{space_name}.is_valid must return one Boolean", (), bool)
    score_genome(problem, genome)
    columns = problem.columns(genome)
    member_name = f"{type(problem).__name__}.columns"
    require(isinstance(columns, Mapping), f"{member_name} must return a dict of numbers by name")
    for name, value in columns.items():
        check_array(value, f"{member_name}: {name} must be one number", (), bool, int, float)


def _validate_method(problem: Problem, method: Method, key: rng.Key) -> None:
    class_name = type(method).__name__

    def unpack_result(name: str, result: Any) -> tuple[Any, Tally]:
        require(
            isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Tally),
            f"{class_name}.{name} must return (state, tally)",
        )
        return jax.tree.map(jnp.asarray, result[0]), result[1]

    state, tally = unpack_result("init", method.init(problem, key, Tally.start(problem, key.low)))
    next_state, next_tally = unpack_result("step", method.step(problem, key, state, tally))
    require(
        next_tally.evaluations is not tally.evaluations,
        f"{class_name}.step counts no candidate, so its runs would never end: return the tally "
        "from tally.evaluate",
    )
    message = f"{class_name}.step must keep the shapes and types of init's state,"
    check_structure(next_state, message, state)


def _validate_host_code(problem: Problem) -> None:
    """Check that 8 genomes sampled from `problem.space` can be formatted on the host."""
    space = problem.space
    space_name = type(space).__name__
    keys = rng.split(rng.key(0), 8)

    def draw_batch() -> Any:
        # A new function object forces a new trace, which exposes host randomness.
        def draw_genome(key: rng.Key) -> Any:
            genome = jax.tree.map(jnp.asarray, space.draw(key))
            return genome, space.is_valid(genome)

        return jax.device_get(jax.jit(jax.vmap(draw_genome))(keys))

    batch, is_valid = draw_batch()
    require(is_valid.all(), f"{space_name}.draw returns genomes that {space_name}.is_valid rejects")
    is_repeatable = genomes.pack_genomes(batch) == genomes.pack_genomes(draw_batch()[0])
    require(is_repeatable, _HOST_RANDOMNESS_MESSAGE)
    text = space.to_text(genomes.take_genomes(batch, 0))
    is_text = isinstance(text, str | list) and all(isinstance(item, str) for item in text)
    require(is_text, f"{space_name}.to_text must return a str, not {describe_shapes(text)}")
    result = problem.results(batch)
    count = genomes.count_genomes(batch)
    require(
        isinstance(result, tuple)
        and len(result) == 2
        and [isinstance(text, str | bytes) for text in result[0]] == [True] * count
        and all(np.shape(result[1].get(name, ())) == (count,) for name in problem.column_types()),
        f"{type(problem).__name__}.results must return (texts, columns), with a string for each "
        "genome, and a number for each under every name in column_types()",
    )
