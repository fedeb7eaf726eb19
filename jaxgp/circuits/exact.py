"""Exact results for circuits of up to three inputs, where all functions can be enumerated."""

import math
from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from jaxgp.base.errors import require
from jaxgp.circuits.gates import Gate
from jaxgp.circuits.scoring import Logic
from jaxgp.circuits.truth_table import make_input_columns


def _list_rules(logic: Logic) -> np.ndarray:
    require(logic.inputs <= 3, "exact results are for at most 3 inputs")
    return np.arange(1 << (1 << logic.inputs)).astype(np.uint8)


def _list_input_rules(logic: Logic) -> np.ndarray:
    return make_input_columns(logic.inputs)[:, 0].astype(np.uint8)


def _apply_to_all_combinations(gate: Gate, arguments: list[np.ndarray], logic: Logic) -> np.ndarray:
    """Apply `gate` to every combination of one rule from each array in `arguments`."""
    return gate.apply_bitwise(*np.broadcast_arrays(*np.ix_(*arguments))) & _list_rules(logic)[-1]  # type: ignore[arg-type]


def exact_distribution(logic: Logic, gates: int) -> np.ndarray:
    """Compute the probability that a uniform random tree implements each rule.

    The distribution for each size is computed from those of smaller sizes, with exact integer tree
    counts and double-precision probabilities.

    Args:
        logic: The gate set and the number of inputs, at most 3.
        gates: The number of gates in the tree.

    Returns:
        The probabilities, indexed by rule number.

    Raises:
        InputError: If `logic` has more than 3 inputs.
    """
    rules = _list_rules(logic)
    results = [
        (gate.arity, _apply_to_all_combinations(gate, [rules] * gate.arity, logic).ravel())
        for gate in logic.gates
    ]
    leaves = np.bincount(_list_input_rules(logic), minlength=len(rules)) / logic.inputs
    # Indexed by arity and gate count: the number of argument tuples, and the joint distribution of
    # their rules.
    tuple_counts: dict[int, list[int]] = {1: [logic.inputs], 2: [], 3: []}
    distributions: dict[int, list[np.ndarray]] = {1: [leaves], 2: [], 3: []}
    max_arity = logic.language.max_arity
    for argument_gates in range(gates):
        joint = {1: distributions[1][argument_gates]}
        for arity in range(2, max_arity + 1):
            splits = [
                tuple_counts[arity - 1][k] * tuple_counts[1][argument_gates - k]
                for k in range(argument_gates + 1)
            ]
            tuple_counts[arity].append(total := sum(splits))
            weighted_last = np.array(distributions[1][::-1]) * [[split / total] for split in splits]
            joint[arity] = (np.array(distributions[arity - 1]).T @ weighted_last).ravel()
            if arity < max_arity:
                distributions[arity].append(joint[arity])
        tuple_counts[1].append(
            tree_count := sum(tuple_counts[arity][argument_gates] for arity, _ in results)
        )
        contributions = (
            np.bincount(x, joint[k], len(rules)) * (tuple_counts[k][argument_gates] / tree_count)
            for k, x in results
        )
        distributions[1].append(reduce(np.add, contributions))
    return distributions[1][gates]


class Formula(NamedTuple):
    """A tree of `size` gates: the index of its root in the gate set, and its arguments' rules."""

    size: int
    gate: int
    arguments: tuple[int, ...]


def find_smallest_trees(logic: Logic, max_gates: float = math.inf) -> dict[int, Formula]:
    """Find a smallest tree for each expressible rule other than an input, in order of size.

    Graph climbing samples subcircuits from the result, so the order affects seeded runs.
    """
    formulas: dict[int, Formula] = {}
    by_size = [_list_input_rules(logic)]
    largest = 0
    # No new rule can appear once `size` exceeds one gate with all arguments of the largest size.
    while (size := len(by_size)) <= min(max_gates, 1 + logic.language.max_arity * largest):
        for gate_index, gate in enumerate(logic.gates):
            for sizes in (x for x in product(range(size), repeat=gate.arity) if sum(x) == size - 1):
                argument_rules = [by_size[k] for k in sizes]
                results = _apply_to_all_combinations(gate, argument_rules, logic)
                for first in np.sort(np.unique(results, return_index=True)[1]):
                    indices = np.unravel_index(first, results.shape)
                    if (rule := int(results[indices])) not in formulas and rule not in by_size[0]:
                        arguments = tuple(
                            int(x[k]) for x, k in zip(argument_rules, indices, strict=True)
                        )
                        formulas[rule] = Formula(size, gate_index, arguments)
                        largest = size
        by_size.append(np.array([rule for rule, x in formulas.items() if x.size == size], np.uint8))
    return formulas


@cache
def smallest_formulas(logic: Logic) -> dict[int, tuple[int, str]]:
    """Find a tree with the minimum number of gates for each expressible rule.

    Args:
        logic: The gate set and the number of inputs, at most 3.

    Returns:
        A mapping from rule number to (gate count, S-expression).

    Raises:
        InputError: If `logic` has more than 3 inputs.
    """
    formulas = {int(rule): (0, f"x{k}") for k, rule in enumerate(_list_input_rules(logic))}
    for rule, (size, gate, arguments) in find_smallest_trees(logic).items():
        argument_text = " ".join(formulas[argument][1] for argument in arguments)
        formulas[rule] = size, f"({logic.gates[gate].name} {argument_text})"
    return dict(sorted(formulas.items()))
