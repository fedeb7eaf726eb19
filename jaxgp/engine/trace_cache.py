"""An on-disk cache of traced code, which removes most of a command's startup time.

JAX's compilation cache is keyed on traced code, so it does not avoid tracing. The key here covers
every input of tracing: the function and the values in its closure, the shapes of its arguments,
jaxgp's source files, the libraries' versions, and JAX's options and environment variables.
User code could change any other state, so the cache is disabled once a command has imported some.
A function that references a value of an unsupported type is traced without the cache.
"""

import hashlib
import json
import logging
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxgp
from jaxgp.backend.layouts import get_layout, is_cpu_layout
from jaxgp.core.serialiser import serialise_object
from jaxgp.core.settings import IMPORTED_MODULES
from jaxgp.engine.compilation_cache import get_cache_directory, is_compilation_cache_enabled
from jaxgp.storage.directory import open_atomic
from jaxgp.user_code.detection import get_package_name

# The metadata of a dataclass field that reaches traced code only as an argument, and is not keyed.
ARGUMENT = {"argument": True}
MAX_CACHE_BYTES = 1 << 27
_SOURCE_DIRECTORY = Path(jaxgp.__file__).parent
# The operating system reports a process's start time with an error of about a second.
_START_TIME_MARGIN_SECONDS = 2
_cache_directory: Path | None = None


def enable_trace_cache() -> None:
    """Enable the trace cache if jaxgp's compilation cache is enabled."""
    global _cache_directory
    # JAX serialises code with flatbuffers, which an offline host may lack.
    is_supported = is_compilation_cache_enabled() and find_spec("flatbuffers")
    _cache_directory = get_cache_directory("traced") if is_supported else None


def cache_trace(function: Callable, key_data: Any, output_sharding: NamedSharding) -> Callable:
    """Wrap `function` so that jitting it loads its trace from the cache.

    Args:
        function: The function to trace.
        key_data: Values that, with the shapes of the arguments, determine the trace completely.
        output_sharding: The sharding of every output.
    """

    def call_cached_trace(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        outputs = []

        def call_with_flat_arguments(*leaves: Any) -> list:
            outputs.append(function(*jax.tree.unflatten(structure, leaves)))
            return jax.tree.leaves(outputs[0])

        def export_trace() -> bytes:
            # Only this version of JAX reads the entry, so every custom call is safe.
            disabled_checks = [jax.export.DisabledSafetyCheck.custom_call("ALL")]
            export = jax.export.export(
                jax.jit(call_with_flat_arguments), disabled_checks=disabled_checks
            )
            code = export(*map(_get_shape, leaves)).serialize()
            return _serialise_shapes(outputs[0]) + b"\n" + code

        if not (entry := _get_or_create_entry(("code", key_data), arguments, export_trace)):
            return function(*arguments)
        shapes, _, code = entry.partition(b"\n")
        # A new entry is deserialised too, so that JAX's cache key is the same on the next hit.
        values = jax.export.deserialize(bytearray(code)).call(*leaves)
        values = jax.lax.with_sharding_constraint(values, output_sharding)
        return jax.tree.unflatten(jax.tree.structure(_deserialise_shapes(shapes)), values)

    return call_cached_trace


def cache_shapes(function: Callable, key_data: Any, *arguments: Any) -> Any:
    """Return `jax.eval_shape(function, *arguments)`, cached under `key_data`."""
    infer_shapes = partial(jax.eval_shape, function, *arguments)
    entry = _get_or_create_entry(
        ("shapes", key_data), arguments, lambda: _serialise_shapes(infer_shapes())
    )
    if entry:
        return _deserialise_shapes(entry)
    return jax.tree.map(lambda shape: shape.update(sharding=None), infer_shapes())


def _get_or_create_entry(key_data: Any, arguments: tuple, create: Callable) -> bytes | None:
    """Return the entry for `key_data`, calling `create` on a miss, or None if uncacheable."""
    if not _cache_directory or IMPORTED_MODULES or not is_cpu_layout() or _have_sources_changed():
        return None
    try:
        path = _cache_directory / build_cache_key(key_data, arguments)
        with suppress(OSError, zlib.error):
            # zlib verifies a checksum, so a corrupt entry is recreated.
            entry = zlib.decompress(path.read_bytes())
            with suppress(OSError):
                path.touch()
            return entry
        entry = create()
    # The caller falls back to ordinary tracing, which raises any error in the function itself.
    except Exception as error:
        logging.getLogger("jaxgp").debug("traced code is not cached: %r", error)
        return None
    # Tracing may have imported more source files.
    if not _have_sources_changed():
        with suppress(OSError):
            _write_entry(path, entry)
    return entry


def _write_entry(path: Path, entry: bytes) -> None:
    """Write `entry`, and evict the least recently used entries above `MAX_CACHE_BYTES`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(path, "wb") as file:
        file.write(zlib.compress(entry, level=1))
    total_bytes = 0
    for entry_path in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True):
        total_bytes += entry_path.stat().st_size
        if total_bytes > MAX_CACHE_BYTES:
            entry_path.unlink()


def _list_source_files() -> list[Path]:
    return sorted(_SOURCE_DIRECTORY.rglob("*.py"))


def _have_sources_changed() -> bool:
    """Return whether the source files may differ from the code that this process imported."""
    start_time = psutil.Process().create_time() - _START_TIME_MARGIN_SECONDS
    with suppress(OSError, ValueError):
        return max(path.stat().st_ctime for path in _list_source_files()) > start_time
    return True


@cache
def _compute_sources_digest() -> str:
    digest = hashlib.sha256()
    for path in _list_source_files():
        source = path.read_bytes()
        digest.update(b"%a %d %b" % (str(path.relative_to(_SOURCE_DIRECTORY)), len(source), source))
    return digest.hexdigest()


def build_cache_key(key_data: Any, arguments: tuple) -> str:
    """Hash `key_data`, `arguments` and the environment; raise `TypeError` for unsupported types."""
    inputs = [
        _compute_sources_digest(),
        [sys.version, jax.__version__, jaxlib.__version__, np.__version__],
        sorted(jax.config.values.items()),
        sorted(item for item in os.environ.items() if item[0].startswith(("JAX", "XLA"))),
        serialise_object((get_layout(), key_data), _encode_key_value),
        [jax.tree.structure(arguments), *map(_get_shape, jax.tree.leaves(arguments))],
    ]
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def _get_shape(array: Any) -> jax.ShapeDtypeStruct:
    array_type = jax.typeof(array)
    return jax.ShapeDtypeStruct(array_type.shape, array_type.dtype, weak_type=array_type.weak_type)


def _encode_key_value(value: Any) -> Any:
    """Encode `value` injectively, as a leaf with an exact `repr` or a list with a type tag."""
    if value is None or type(value) in (bool, int, float, str, bytes, PartitionSpec, Mesh):
        return value
    if getattr(jnp, name := getattr(value, "__name__", ""), None) is value:
        return [jnp.__name__, name]
    if isinstance(value, type) and _is_jaxgp_class(value):
        return ["class", value.__module__, value.__qualname__]
    return [repr(type(value)), *_list_components(value)]


def _list_components(value: Any) -> Any:
    value_type = type(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return repr(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if _is_record_type(value_type) and is_dataclass(value_type):
        return [getattr(value, field.name) for field in fields(value) if field.metadata != ARGUMENT]
    if _is_record_type(value_type):
        return value
    if value_type in (dict, frozenset):
        return value.items() if value_type is dict else sorted(value)
    if value_type is partial:
        return value.func, value.args, value.keywords
    if value_type is MethodType:
        return value.__func__, value.__self__
    if value_type is FunctionType and get_package_name(value) == jaxgp.__name__:
        code = value.__code__
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        # Two lambdas may share a name and a line, so the columns are included.
        location = value.__globals__["__name__"], code.co_qualname, list(code.co_positions())
        return location, code.co_code, closure, value.__defaults__, value.__kwdefaults__
    if _is_jaxgp_class(value_type) and isinstance(value, Enum):
        return [value.name]
    raise TypeError(f"cannot build a cache key from type {value_type.__qualname__}")


def _is_jaxgp_class(class_: type) -> bool:
    """Return whether `class_` is the class that a jaxgp module binds to its name."""
    module = sys.modules.get(class_.__module__)
    is_bound = getattr(module, class_.__qualname__, None) is class_
    return is_bound and get_package_name(class_) == jaxgp.__name__


def _is_record_type(class_: type) -> bool:
    is_record = issubclass(class_, tuple) or is_dataclass(class_)
    return class_ in (tuple, list) or (is_record and _is_jaxgp_class(class_))


def _serialise_shapes(tree: Any) -> bytes:
    """Convert the shapes of arrays in tuples, lists and jaxgp's records to one line of JSON."""

    def encode_node(value: Any) -> Any:
        value_type = type(value)
        if value is None or value_type in (int, str):
            return value
        if hasattr(value, "dtype"):
            return {"shape": value.shape, "dtype": value.dtype.name}
        if not _is_record_type(value_type):
            raise TypeError(f"cannot serialise the shapes of type {value_type.__qualname__}")
        children = dict(enumerate(_list_components(value)))
        return {"module": value_type.__module__, "class": value_type.__name__, **children}

    return json.dumps(serialise_object(tree, encode_node)).encode()


def _deserialise_shapes(text: bytes) -> Any:
    def decode_node(node: dict[str, Any]) -> Any:
        if "shape" in node:
            return jax.ShapeDtypeStruct(**node)
        record_type = getattr(import_module(node.pop("module")), node.pop("class"))
        assert _is_record_type(record_type)
        children = node.values()
        return record_type(children) if record_type in (tuple, list) else record_type(*children)

    return json.loads(text, object_hook=decode_node)
