"""The names under which fields, classes and functions appear in stored files and digests.

Those names never change, whatever the Python identifiers become. A field is stored under its
identifier unless `serialised_names` says otherwise, so after renaming `genome` to `parent`:

    @serialised_names("errors", parent="genome")
    class State(NamedTuple):
        parent: Array
        errors: Array
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import jax

# Digests of user code hold these names. A renamed object keeps its old name as an alias, since
# users import it, and is recognised by identity.
_PUBLIC_NAMES = {
    "jaxgp": "Child GeneticProgramming Individuals Method Problem Score Space Tally "
    "first_population",
    "jaxgp.rng": "Key below bits chance fold key split uniform",
    "jaxgp.trees": "Language PrimitiveSpace Primitives Tree TreeSpace Values depth draw "
    "draw_ramped from_text is_valid size span splice to_text",
    "jaxgp.circuits": "Gate Logic Netlist TruthTable exact_distribution node_values parse_gates "
    "score smallest_formulas",
    "jaxgp.ants": "AntTreeSpace LinearSpace MachineSpace Rules Trail ant_language make_world score",
    "jaxgp.regression": "Formula load_data",
}


def serialised_names[T: type](*unchanged: str, **renamed: str) -> Callable[[T], T]:
    """Declare the stored names of the fields of a named tuple or a dataclass.

    Args:
        unchanged: Fields whose stored name is their identifier.
        renamed: The stored name of each other field, by its identifier.

    Returns:
        A class decorator. It raises `TypeError` if a declared field does not exist, as after a
        rename, or if two fields have one stored name.
    """

    def declare_names(record_type: T) -> T:
        declared = {name: name for name in unchanged} | renamed
        if unknown := declared.keys() - _list_fields(record_type):
            raise TypeError(
                f"{record_type.__name__} has no field {min(unknown)!r}; if it was renamed, "
                f"declare new_name={declared[min(unknown)]!r}"
            )
        inherited = getattr(record_type, "__serialised_names__", {})
        record_type.__serialised_names__ = inherited | declared  # type: ignore[attr-defined]
        stored_names = get_stored_names(record_type)
        if len(set(stored_names.values())) < len(stored_names):
            raise TypeError(f"two fields of {record_type.__name__} have the same stored name")
        return record_type

    return declare_names


def get_stored_names(record_type: type) -> dict[str, str]:
    """Map the identifier of each field to its stored name.

    Args:
        record_type: Any class. Only named tuples and dataclasses have fields.

    Returns:
        The names, in the order of the fields.
    """
    declared = getattr(record_type, "__serialised_names__", {})
    return {name: declared.get(name, name) for name in _list_fields(record_type)}


def _list_fields(record_type: type) -> list[str]:
    if is_dataclass(record_type):
        return [field.name for field in fields(record_type)]
    return list(getattr(record_type, "_fields", ()))


def serialise_fields(record: Any) -> dict[str, Any]:
    """Convert `record` to a dictionary, without converting nested records.

    Args:
        record: An instance of a named tuple or a dataclass.

    Returns:
        The fields' values, by their stored names.
    """
    names = get_stored_names(type(record))
    return {stored_name: getattr(record, name) for name, stored_name in names.items()}


def deserialise_fields[Record](record_type: type[Record], data: Mapping[str, Any]) -> Record:
    """Construct a `record_type` from `data`, the output of `serialise_fields`.

    Args:
        record_type: A named tuple or a dataclass.
        data: The fields' values, by their stored names.

    Returns:
        The record.

    Raises:
        KeyError: If `data` lacks a field.
    """
    names = get_stored_names(record_type)
    return record_type(**{name: data[stored_name] for name, stored_name in names.items()})


def serialise_leaf_paths(tree: Any) -> list[str]:
    """Return the path of each leaf, as `jax.tree_util.keystr` would but with stored names.

    Args:
        tree: Any pytree.

    Returns:
        A path such as `.state.key.low` for each leaf, in the order of `jax.tree.leaves`.
    """
    stored_names = get_stored_names(type(tree))
    paths = []
    for keys, child in jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree):
        if not keys:
            return [""]
        prefix = jax.tree_util.keystr(keys)
        if isinstance(keys[0], jax.tree_util.GetAttrKey):
            prefix = "." + stored_names.get(keys[0].name, keys[0].name)
        paths += [prefix + path for path in serialise_leaf_paths(child)]
    return paths


def get_serialised_name(code: Any, default: str) -> str:
    """Return the name that identifies a function or a class in a digest.

    Args:
        code: Any function or class.
        default: The name to return if `code` is not in `_PUBLIC_NAMES`.

    Returns:
        The object's original public name, or `default`.
    """
    if not str(getattr(code, "__module__", "")).startswith("jaxgp."):
        return default
    for module_name, names in _PUBLIC_NAMES.items():
        # An object of a package that has not been imported cannot be `code`.
        if module := sys.modules.get(module_name):
            for name in names.split():
                if inspect.unwrap(getattr(module, name)) is inspect.unwrap(code):
                    return name
    return default
