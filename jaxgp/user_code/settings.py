"""Converts a search's settings to the manifest's JSON data, with the digests of any user code."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgp.base.serialised_names import get_serialised_name, serialise_fields
from jaxgp.core.method import Method
from jaxgp.core.problem import Task
from jaxgp.core.serialiser import is_dataclass_instance, serialise_object
from jaxgp.core.validation import describe_shapes
from jaxgp.storage.migrations import DigestScheme
from jaxgp.trees import size_fair
from jaxgp.trees.language import Language
from jaxgp.user_code.bytecode import digest_bytecode
from jaxgp.user_code.detection import is_user_code
from jaxgp.user_code.digest import digest_search_code
from jaxgp.user_code.jaxpr_digest import digest_array

# The manifest has a digest in place of any larger array of a user's problem.
_MAX_INLINE_ARRAY_SIZE = 64


def serialise_search(task: Task, method: Method, scheme: DigestScheme) -> tuple[dict, dict]:
    """Return the settings of `task` and of `method` as JSON data, with digests of `scheme`."""
    digest_code = digest_bytecode if scheme is DigestScheme.BYTECODE else None
    digests = {} if digest_code else digest_search_code(task.problems()[0], method)
    method_settings = serialise_settings(method, digest_code)
    problem_settings = {
        key: serialise_settings(value, digest_code, "problem" in digests and key != "fitness")
        for key, value in task.describe().items()
    }
    entries = method_settings | {"method": method_settings, "problem": problem_settings}
    entries["fitness"] = problem_settings.get("fitness")
    for name, digest in digests.items():
        entries[name]["digest"] = digest
    if method_settings.get("crossover") == "size-fair":
        method_settings["size_fair_version"] = size_fair.VERSION
    if "name" in method_settings:
        method_settings["own name"] = method_settings.pop("name")
    return problem_settings, method_settings


def serialise_settings(
    settings: Any,
    digest_code: Callable[[Any], str] | None = None,
    digest_large_arrays: bool = False,
) -> Any:
    """Convert settings to JSON data, in which code is identified by its name.

    Args:
        settings: Numbers, strings, arrays, containers, dataclasses or code.
        digest_code: Computes a digest to store beside each name of code.
        digest_large_arrays: Whether to replace large arrays with their shapes and digests.
    """

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            if digest_large_arrays and value.size > _MAX_INLINE_ARRAY_SIZE:
                return f"{describe_shapes(value)} {digest_array(np.asarray(value))}"
            return serialise_settings(value.tolist(), digest_code)
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if value is None or isinstance(value, str | int | float | dict | list | tuple):
            return value
        if isinstance(value, Language):
            return " ".join(value.names[1:])
        record = serialise_fields(value) if is_dataclass_instance(value) else {}
        if not is_dataclass_instance(value) or callable(value) or is_user_code(type(value)):
            code = value if hasattr(value, "__name__") else type(value)
            record["code"] = get_serialised_name(code, code.__name__)
            if digest_code:
                record["digest"] = digest_code(value)
        return record

    return serialise_object(settings, encode_value)
