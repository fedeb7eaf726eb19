"""The subcircuits of up to 3 gates that graph climbing inserts on a wire.

They depend only on the gate set. A subcircuit reads the wire's old signal and two other signals,
`a` and `b`. The arguments of its gates are encoded as:

    0 unused    1 the old signal    2 a    3 b    4, 5, 6 the subcircuit's gates
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from jaxgp.circuits.exact import find_smallest_trees
from jaxgp.circuits.gates import MAX_ARITY, Gate
from jaxgp.circuits.scoring import Logic

MAX_SUBCIRCUIT_GATES = 3
OLD_SIGNAL = 1
# A subcircuit's weight is multiplied by this for each (a, b) at which it equals the old signal.
_PASS_THROUGH_WEIGHT = 8
# 8-bit truth tables of the three arguments. In row r, old, a and b are bits 0, 1 and 2 of r.
_OLD, _A, _B = 0b10101010, 0b11001100, 0b11110000
_LEAF_CODES = {_OLD: OLD_SIGNAL, _A: 2, _B: 3}


class SubcircuitTable(NamedTuple):
    """Subcircuits in ascending order of size, with sampling weights. Entry 0 is empty (weight 0).

    `total_weights[n]` is the total weight of the subcircuits of at most n gates.
    """

    nodes: np.ndarray
    sizes: np.ndarray
    cumulative_weights: np.ndarray
    total_weights: np.ndarray


@cache
def build_subcircuit_table(gates: tuple[Gate, ...]) -> SubcircuitTable:
    """Tabulate a minimal subcircuit of `gates` for each 3-input function of at most 3 gates."""
    formulas = find_smallest_trees(Logic(len(_LEAF_CODES), gates), MAX_SUBCIRCUIT_GATES)

    def append_nodes(function: int, nodes: list[list[int]]) -> int:
        if function in _LEAF_CODES:
            return _LEAF_CODES[function]
        _, gate_index, arguments = formulas[function]
        nodes.append([gate_index, *(append_nodes(argument, nodes) for argument in arguments)])
        return len(_LEAF_CODES) + len(nodes)

    table = np.zeros((1 + len(formulas), MAX_SUBCIRCUIT_GATES, 1 + MAX_ARITY), np.int32)
    sizes, weights = np.zeros((2, len(table)), np.int32)
    for subcircuit, function in enumerate(formulas, 1):
        nodes: list[list[int]] = []
        append_nodes(function, nodes)
        for index, node in enumerate(nodes):
            table[subcircuit, index, : len(node)] = node
        sizes[subcircuit] = len(nodes)
        pass_through_count = sum(function >> 2 * ab & 3 == _OLD & 3 for ab in range(4))
        weights[subcircuit] = _PASS_THROUGH_WEIGHT**pass_through_count
    totals = [weights[sizes <= size].sum() for size in range(MAX_SUBCIRCUIT_GATES + 1)]
    return SubcircuitTable(
        table, sizes, np.cumsum(weights, dtype=np.int32), np.array(totals, np.int32)
    )
