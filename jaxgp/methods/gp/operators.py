"""Crossover and mutation operators. User-defined operators have the same signatures.

A crossover is `(key, space, parents)` and returns two children, stacked like the parents. A
mutation is `(key, space, genome)` and returns one child. An operator returns either plain genomes,
which the space then validates, or a `Child` that is already validated.
"""

from collections.abc import Callable
from typing import Any

from jaxgp import rng
from jaxgp.core.genomes import Genome
from jaxgp.core.space import Child, Space


def cross_size_fair(key: rng.Key, space: Space, parents: Genome) -> Child | Genome:
    """Apply the space's size-fair crossover."""
    return space.crossover_size_fair(key, parents)


def cross_default(key: rng.Key, space: Space, parents: Genome) -> Child | Genome:
    """Apply the space's default crossover."""
    return space.crossover(key, parents)


def mutate_default(key: rng.Key, space: Space, genome: Genome) -> Child | Genome:
    """Apply the space's default mutation."""
    return space.mutate(key, genome)


def mutate_point(key: rng.Key, space: Space, genome: Genome) -> Child | Genome:
    """Apply the space's point mutation."""
    return space.mutate_point(key, genome)


# "own" selects the space's default operator, which for trees is "subtree".
CROSSOVERS = {"subtree": cross_default, "size-fair": cross_size_fair, "own": cross_default}
MUTATIONS = {"subtree": mutate_default, "point": mutate_point, "own": mutate_default}


def get_operator_name(operator: Callable) -> str:
    """Return the name of `operator` if it is a function, and otherwise that of its class."""
    return getattr(operator, "__name__", type(operator).__name__)


def resolve_operator(operator: str | Callable, registry: dict) -> Callable:
    """Return `registry[operator]` if `operator` is a name, or a callable `operator` unchanged."""
    return registry[operator] if isinstance(operator, str) else operator


def apply_crossover(
    operator: Callable, key: rng.Key, space: Space, parents: Genome, mask: Any
) -> Child:
    """Return the validated children of `operator`, or the parents if `mask` is false."""
    if operator is cross_default:
        return space.crossover_if(key, parents, mask)
    name = get_operator_name(operator)
    children = space.judged(operator(key, space, parents), parents, name, pair=True)
    return children.apply_mask(mask, parents)


def apply_mutation(
    operator: Callable, key: rng.Key, space: Space, parent: Genome, mask: Any
) -> Child:
    """Return the validated child of `operator`, or the parent if `mask` is false."""
    is_default = operator is mutate_default
    name = f"{type(space).__name__}.mutate" if is_default else get_operator_name(operator)
    return space.judged(operator(key, space, parent), parent, name).apply_mask(mask, parent)
