"""Digests of traced code, in which each output is hashed from its operations and constants.

A call of a jaxgp function is opaque: only its name and arguments are hashed, because its kernels
differ between devices and releases while its results do not.
"""

import hashlib
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

import jax
import numpy as np

import jaxgp
from jaxgp import rng, trees
from jaxgp.backend.jax_internals import is_jaxpr, is_literal, is_traced
from jaxgp.backend.layouts import use_engine_settings
from jaxgp.base.serialised_names import get_serialised_name, serialise_leaf_paths
from jaxgp.core import partition
from jaxgp.core.domain import DOMAIN_PACKAGES
from jaxgp.core.serialiser import (
    is_dataclass_instance,
    list_field_values,
    serialise_object,
    unwrap_prng_key,
)
from jaxgp.core.tally import Tally
from jaxgp.methods.custom_fitness import RescoredProblem
from jaxgp.trees import size_fair
from jaxgp.user_code.bytecode import digest_bytecode
from jaxgp.user_code.detection import has_user_code, is_user_code

# A function whose results have changed is hashed under a new name.
_VERSIONED_NAMES = {"crossover_size_fair": f"crossover_size_fair {size_fair.VERSION}"}
_OPAQUE_CALL = re.compile(r"jaxgp_(?P<digest>[0-9a-f]+)_(?P<operand_count>[0-9]+)")
_INLINED_CALL = re.compile(r"jit|closed_call|remat2?|checkpoint|custom_(jvp|vjp|vmap)_call")
# Parameters of a primitive that only affect compilation, or that its operands determine.
_IGNORED_PARAMETER = re.compile(
    r".*sharding.*|weak_type|unroll|linear|num_consts|num_carry|ft_in|ft_out|_.*"
)
# Part of JAX's cache keys, so that a trace for a digest is never reused for a run.
_is_digesting = jax.make_user_context(False)
_patch_lock = threading.RLock()


def digest_data(*values: Any) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `ascii(values)`."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def digest_array(array: np.ndarray) -> str:
    """Digest the dtype, shape and contents of `array`."""
    return digest_data(array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest())


def digest_call(call: Callable, problem: Any, method: Any, is_base_opaque: bool = False) -> str:
    """Trace `call(problem, method, key, genome)` and digest its outputs.

    Args:
        call: The function to trace.
        problem: The problem, whose arrays and floats are traced.
        method: The search method, which is traced likewise, or None.
        is_base_opaque: Whether the code that `method` inherits from jaxgp is opaque too.
    """
    data: list[list[np.ndarray]] = [[], []]
    skeletons = list(map(partition.split_static, (problem, method), data))

    def trace_call(key: rng.Key, genome: Any, data: list[list[Any]]) -> Any:
        problem, method = map(partition.join_static, skeletons, map(iter, data))
        inner = problem.inner if isinstance(problem, RescoredProblem) else problem
        instances = [problem, inner, problem.space]
        with _patch_library_calls([*instances, method] if is_base_opaque else instances):
            return jax.tree.leaves(call(problem, method, key, genome))

    with jax.default_device("cpu"), use_engine_settings():
        arguments = rng.key(0), jax.eval_shape(problem.space.draw, rng.key(0)), data
        with _is_digesting(True):
            program = jax.make_jaxpr(trace_call)(*arguments)
    return digest_data(_digest_outputs(program, serialise_leaf_paths(arguments)))


@contextmanager
def _patch_library_calls(instances: list[Any]) -> Iterator[None]:
    """Make jaxgp's public functions, and the built-in methods of `instances`, opaque."""
    with _patch_lock, ExitStack() as stack:
        for (owner, attribute), name in _find_library_calls(instances).items():
            original = getattr(owner, attribute)
            stack.callback(setattr, owner, attribute, original)
            setattr(owner, attribute, _make_opaque_wrapper(original, name, instances))
        yield


def _find_library_calls(instances: list[Any]) -> dict[tuple[Any, str], str]:
    """Map each (module or class, attribute) to patch to the name under which it is hashed."""
    exports: list[tuple[Any, str]] = [(jaxgp, "first_population")]
    for package in filter(None, [trees, *map(sys.modules.get, DOMAIN_PACKAGES.values())]):
        exports += [(package, name) for name in vars(package).get("__all__", ())]
    exports += [(rng, name) for name in ("bits", "below", "chance", "uniform", "fold", "split")]
    names_by_id, calls = {}, {}
    for module, name in exports:
        function = getattr(module, name)
        if callable(function) and not isinstance(function, type):
            calls[module, name] = names_by_id[id(function)] = get_serialised_name(function, name)
    # `from jaxgp.rng import below` also binds the function in the user's module.
    for module in (rng, *filter(is_user_code, list(sys.modules.values()))):
        for attribute, value in list(getattr(module, "__dict__", {}).items()):
            if id(value) in names_by_id:
                calls[module, attribute] = names_by_id[id(value)]
    # A method is hashed by the attribute that user code calls, which a rename keeps as an alias.
    calls |= {(Tally, name): name for name in ("evaluate", "record")}
    bases = {base for item in instances for base in type(item).__mro__ if not is_user_code(base)}
    for base in bases:
        for name, member in vars(base).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                calls[base, name] = _VERSIONED_NAMES.get(name, name)
    return calls


def _make_opaque_wrapper(function: Callable, name: str, instances: list[Any]) -> Callable:
    """Wrap `function` in a jitted call whose name has a digest of its constant arguments."""

    def is_instance(value: Any) -> bool:
        return any(value is instance for instance in instances)

    @wraps(function)
    def call_as_opaque(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = jax.tree.flatten((arguments, keywords), is_instance)
        traced_indices = [index for index, leaf in enumerate(leaves) if is_traced(leaf)]
        if not _is_digesting.value or not traced_indices:
            return function(*arguments, **keywords)
        # The traced fields of a user's space or world are operands too.
        nested_tracers: list[Any] = []
        constants = [None if is_instance(leaf) else leaf for leaf in leaves]
        constants = serialise_constant(constants, nested_tracers)
        digest = digest_data(name, len(arguments), sorted(keywords), constants)

        def call_function(*operands: Any) -> Any:
            replacements = dict(zip(traced_indices, operands, strict=False))
            new_leaves = [replacements.get(index, leaf) for index, leaf in enumerate(leaves)]
            new_arguments, new_keywords = jax.tree.unflatten(structure, new_leaves)
            with _is_digesting(False):
                return function(*new_arguments, **new_keywords)

        operands = [*(leaves[index] for index in traced_indices), *nested_tracers]
        call_function.__name__ = f"jaxgp_{digest}_{len(operands)}"
        return jax.jit(call_function)(*operands)

    return call_as_opaque


def serialise_constant(constant: Any, tracers: list[Any]) -> Any:
    """Convert `constant` to nested lists of strings, and append its traced values to `tracers`."""

    def encode_value(value: Any) -> Any:
        if is_traced(value):
            tracers.append(value)
            return "traced"
        value = unwrap_prng_key(value)
        if is_jaxpr(value):
            input_count = len(getattr(value, "jaxpr", value).invars)
            return _digest_outputs(value, list(map(str, range(input_count))))
        if hasattr(value, "callback_func"):
            return digest_bytecode(value.callback_func, include_sparse=True)
        if callable(value) and not is_dataclass(value) and has_user_code(value):
            return digest_bytecode(value, include_sparse=True)
        if isinstance(value, frozenset):
            return sorted(map(str, value))
        if isinstance(value, list | tuple):
            return value
        if is_dataclass_instance(value):
            return list_field_values(value)
        if hasattr(value, "shape") and hasattr(value, "__array__") and not isinstance(value, type):
            return digest_array(np.asarray(value))
        return re.sub(r" at 0x[0-9a-f]+", "", str(value))

    return serialise_object(constant, encode_value)


def _digest_outputs(program: Any, input_digests: Sequence[str]) -> list[str]:
    """Return a digest for each output and effect of the jaxpr `program`, given `input_digests`."""
    jaxpr = getattr(program, "jaxpr", program)
    digests = dict(zip(jaxpr.invars, input_digests, strict=True))
    for variable, value in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
        digests[variable] = str(serialise_constant(value, []))

    def get_digest(atom: Any) -> str:
        if is_literal(atom):
            return digest_array(np.asarray(atom.val, atom.aval.dtype))
        return digests[atom]

    effects = []
    for equation in jaxpr.eqns:
        name, parameters = equation.primitive.name, equation.params
        operands = list(map(get_digest, equation.invars))
        outputs: list[str] = []
        if opaque := _OPAQUE_CALL.fullmatch(str(parameters.get("name"))):
            digest = digest_data(opaque["digest"], operands[-int(opaque["operand_count"]) :])
        elif _INLINED_CALL.fullmatch(name):
            outputs = _digest_outputs(next(filter(is_jaxpr, parameters.values())), operands)
            digest = digest_data(outputs)
        elif _is_identity_cast(equation):
            digest, outputs = "", operands
        else:
            relevant_parameters = sorted(
                (key, value)
                for key, value in parameters.items()
                if value is not None and not _IGNORED_PARAMETER.fullmatch(key)
            )
            digest = digest_data(name, serialise_constant(relevant_parameters, []), operands)
        outputs = outputs or [digest_data(digest, index) for index in range(len(equation.outvars))]
        digests |= zip(equation.outvars, outputs, strict=False)
        if equation.effects and not opaque and not name.startswith("debug"):
            effects.append(digest)
    return [*map(get_digest, jaxpr.outvars), *effects]


def _is_identity_cast(equation: Any) -> bool:
    is_cast = equation.primitive.name == "convert_element_type"
    return is_cast and equation.invars[0].aval.dtype == equation.params["new_dtype"]
