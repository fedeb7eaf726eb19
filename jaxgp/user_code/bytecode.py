"""Digests of Python code that JAX does not trace, such as callbacks and primitives.

A digest covers a function or class, and the functions, classes and values that it references,
excluding third-party libraries. Manifests store these digests, so the algorithm must not change.
"""

import dis
import hashlib
import importlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cached_property, partial
from logging import Logger
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from jaxgp.base.serialised_names import get_serialised_name
from jaxgp.core.serialiser import serialise_object, unwrap_prng_key
from jaxgp.user_code.detection import LIBRARIES, get_package_name, is_user_code

_DIGESTED_SPECIAL_METHODS = ("__init__", "__post_init__", "__call__", "__getitem__")


def digest_bytecode(value: Any, include_sparse: bool = False) -> str:
    """Digest a function, class or callable object, and everything that it references.

    Args:
        value: The code to digest.
        include_sparse: Whether to cover the entries of SciPy's sparse matrices. Format 1 did not.

    Returns:
        Sixteen hexadecimal digits.
    """
    origin = inspect.unwrap(value.func if isinstance(value, partial) else value)
    return _digest_tokens(_Tokeniser(get_package_name(origin), include_sparse).list_tokens(value))


def digest_members(instances: Sequence[Any], names: Sequence[str] | None = None) -> str:
    """Digest the members `names` of the classes of `instances`, and the members they reference.

    The names of local variables and the code of jaxgp's base classes are excluded.

    Args:
        instances: Objects that reference each other, such as a problem and its space.
        names: The members to start from, in whichever of the instances' classes define them.
            By default, all members.

    Returns:
        Sixteen hexadecimal digits.
    """
    members = [pair for instance in instances for pair in _list_user_members(instance)]
    tokens: list[str] = []
    reachable = sorted({name for name, _ in members}) if names is None else list(names)
    # The list grows during the iteration, until no member references a new name.
    for name in reachable:
        for member in (value for member_name, value in members if member_name == name):
            tokeniser = _MemberTokeniser(get_package_name(type(instances[0])))
            tokens += [name, *tokeniser.list_tokens(member)]
            reachable += [other for other in tokeniser.referenced_names if other not in reachable]
    return _digest_tokens(tokens)


def _digest_tokens(tokens: list[str]) -> str:
    return hashlib.sha256(ascii(tokens).encode()).hexdigest()[:16]


def _list_user_members(instance: Any) -> list[tuple[str, Any]]:
    """List user-defined class members, and the fields that the manifest may not describe fully."""
    declared_fields = fields(instance) if is_dataclass(instance) else ()
    excluded_names = {"space", *(field.name for field in declared_fields)}
    members = [
        (name, member)
        for base in filter(is_user_code, type(instance).__mro__)
        for name, member in vars(base).items()
        if name not in excluded_names and not name.startswith(("__", "_abc"))
    ]
    if is_user_code(type(instance)):
        for field in declared_fields:
            value = getattr(instance, field.name)
            if field.metadata.get("host_only") or callable(value):
                members.append((field.name, value))
    return members


class _Token(str):
    """A string that `_Tokeniser` has already encoded, and so passes through unchanged."""


class _Tokeniser:
    """Flattens an object graph to strings, skipping installed packages except `root_package`."""

    def __init__(self, root_package: str, include_sparse: bool = True) -> None:
        self._root_package = root_package
        self._include_sparse = include_sparse
        # Holding each visited object prevents the reuse of its id.
        self._visited: dict[int, Any] = {}

    def list_tokens(self, value: Any) -> list[str]:
        return jax.tree.leaves(serialise_object(value, self._encode_value))

    def _encode_value(self, value: Any) -> Any:
        if isinstance(value, _Token):
            return value
        value = unwrap_prng_key(value)
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            digest = hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
            return f"{value.dtype}{value.shape}{digest}"
        if isinstance(value, set | frozenset):
            return sorted(map(self._encode_set_item, value))
        if value is None or isinstance(value, str | bytes | int | float | np.generic):
            return repr(value)
        if id(value) in self._visited and not isinstance(value, tuple):
            return _get_code_name(value)
        self._visited[id(value)] = value
        return [_Token("(" + _get_code_name(value)), *self._list_references(value), _Token(")")]

    def _encode_set_item(self, item: Any) -> _Token:
        """Encode `item` with a new tokeniser, so that the set's iteration order has no effect."""
        return _Token(ascii(_Tokeniser(self._root_package, self._include_sparse).list_tokens(item)))

    def _is_in_scope(self, value: Any) -> bool:
        package = get_package_name(value)
        directories = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
        is_installed = "site-packages" in directories or "dist-packages" in directories
        return is_user_code(value) and (package == self._root_package or not is_installed)

    def _list_references(self, value: Any) -> list[Any]:
        match value:
            case list() | tuple() | np.ndarray():
                return list(value)
            case Mapping():
                return list(value.items())
            case partial():
                return [value.func, value.args, value.keywords]
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
            case Enum():
                return [value.value]
            case ModuleType() | Logger():
                return []
            case type():
                return self._list_class_members(value)
            case FunctionType() if self._is_in_scope(value):
                return self._list_function_references(value)
        is_sparse = get_package_name(type(value)) == "scipy" and hasattr(value, "tocoo")
        if is_sparse and self._include_sparse:
            return [value.shape, value.tocoo().coords, value.tocoo().data]
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if hasattr(value, "__wrapped__") and not self._is_in_scope(type(value)):
            return [value.__wrapped__]
        if isinstance(value, FunctionType):
            return list(filter(self._is_in_scope, filter(callable, _list_closure_values(value))))
        if is_dataclass(value):
            return [type(value), *(getattr(value, field.name, None) for field in fields(value))]
        if self._is_in_scope(type(value)):
            return [type(value), _list_attributes(value)]
        return [] if callable(value) or " at 0x" in repr(value) else [repr(value)]

    def _list_class_members(self, class_: type) -> list[Any]:
        return [
            (name, member)
            for base in filter(self._is_in_scope, class_.__mro__)
            for name, member in vars(base).items()
            if name in _DIGESTED_SPECIAL_METHODS or not name.startswith(("__", "_abc"))
        ]

    def _list_function_references(self, function: FunctionType) -> list[Any]:
        instructions = self._list_instructions(function.__code__)
        names = dict.fromkeys(name for _, name in instructions if isinstance(name, str))
        references = self._list_closure(function)
        for operation, name in instructions:
            if operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                references.append(function.__globals__.get(name))
            elif operation == "IMPORT_NAME":
                references += _resolve_import(name, function.__globals__.get("__package__"))
        # The list grows during the iteration, which resolves all of `package.module.name`.
        visited = set()
        for item in references:
            if isinstance(item, ModuleType) and self._is_in_scope(item) and item not in visited:
                visited.add(item)
                references += [vars(item)[name] for name in names if name in vars(item)]
        return [instructions, *references, function.__defaults__, function.__kwdefaults__]

    def _list_instructions(self, code: CodeType) -> list[tuple[str, Any]]:
        return list(_iter_instructions(code))

    def _list_closure(self, function: FunctionType) -> list[Any]:
        return _list_closure_values(function)


class _MemberTokeniser(_Tokeniser):
    """Flattens one class member, and collects the names that it uses in `referenced_names`."""

    def __init__(self, root_package: str) -> None:
        super().__init__(root_package)
        self.referenced_names: dict[str, None] = {}

    def _list_references(self, value: Any) -> list[Any]:
        if hasattr(type(value), "to_numpy"):
            # The repr of a pandas object omits most rows.
            return [value.to_numpy()]
        return super()._list_references(value)

    def _list_instructions(self, code: CodeType) -> list[tuple[str, Any]]:
        instructions = list(_iter_instructions(code, index_locals=True))
        self.referenced_names |= {name: None for _, name in instructions if isinstance(name, str)}
        return instructions

    def _list_closure(self, function: FunctionType) -> list[Any]:
        """List the closure values of `function` except `__class__`, which covers all members."""
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        class_ids = [id(cell.cell_contents) for name, cell in cells if name == "__class__"]
        return [value for value in _list_closure_values(function) if id(value) not in class_ids]


def _get_code_name(value: Any) -> str:
    is_named = isinstance(value, type | ModuleType) or callable(value)
    code = value if is_named else type(value)
    return get_serialised_name(code, str(getattr(code, "__name__", "")))


def _list_attributes(instance: Any) -> list[tuple[str, Any]]:
    """List instance attributes, except cached properties, which depend on earlier accesses."""
    slots = [name for name, _ in inspect.getmembers(type(instance), inspect.ismemberdescriptor)]
    return [
        (name, getattr(instance, name, None))
        for name in [*getattr(instance, "__dict__", ()), *slots]
        if not isinstance(getattr(type(instance), name, None), cached_property)
    ]


def _iter_instructions(code: CodeType, index_locals: bool = False) -> Iterator[tuple[str, Any]]:
    for instruction in dis.get_instructions(code):
        is_constant = instruction.opcode in dis.hasconst
        argument = code.co_consts[instruction.arg or 0] if is_constant else instruction.argval
        if isinstance(argument, CodeType):
            yield from _iter_instructions(argument, index_locals)
        elif index_locals and instruction.opcode in (*dis.haslocal, *dis.hasfree):
            yield instruction.opname, instruction.arg
        else:
            yield instruction.opname, argument


def _list_closure_values(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    return values


def _resolve_import(name: str, package: str | None) -> list[ModuleType]:
    """Import the user module `name`, absolute or relative to `package`, as a list of 0 or 1."""
    if name.partition(".")[0] not in LIBRARIES:
        for module_name in (name, f".{name}"):
            with suppress(ImportError, TypeError):
                return [importlib.import_module(module_name, package)]
    return []
