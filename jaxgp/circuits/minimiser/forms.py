"""The two-input functions that a gate set can implement.

A *function* of two signals is a 4-bit truth table, whose bit `a + 2 * b` is its value.

A *cell mask* is a 4-bit summary of the confusion matrix of a signal against a goal: bit
`actual + 2 * expected` is set if some row has that pair of values.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np

from jaxgp.circuits.gates import MAX_ARITY, Gate

FIRST, NOT_FIRST, SECOND = 0b1010, 0b0101, 0b1100
AND, OR, XOR, XNOR, ALL_ONES = 0b1000, 0b1110, 0b0110, 0b1001, 0b1111
NO_GATE = -1
# Each row of `GateLibrary.outer_functions` repeats its functions to fill this many entries.
OUTER_CHOICE_COUNT = 12


def apply_gate(gate: Gate, functions: tuple[int, ...]) -> int:
    """Return the function that `gate` computes when its arguments are `functions`."""
    return int(gate.apply_bitwise(*functions)) & ALL_ONES  # type: ignore[arg-type]


def make_conjunction(output: Any, invert_first: Any, invert_second: Any) -> Any:
    """Return the function that equals `output` exactly where both literals are 1."""
    return (AND >> (invert_first + 2 * invert_second)) ^ ALL_ONES * (1 - output)


def is_unate(cell_mask: Any, side: Any, inverted: Any) -> Any:
    """Return whether a literal is 1 on all rows that expect `side`, and 0 on some other row.

    The literal is the signal with this `cell_mask`, complemented if `inverted` is 1.
    """
    is_zero_on_side = cell_mask >> (2 * side + inverted)
    is_zero_on_other_side = cell_mask >> (2 - 2 * side + inverted)
    return (is_zero_on_other_side & ~is_zero_on_side & 1) == 1


@dataclass(frozen=True)
class GateLibrary:
    """Lookup tables that map two-input functions to the `gates` of a gate set."""

    gates: tuple[Gate, ...]

    @cached_property
    def nodes(self) -> np.ndarray:
        """By function: the index of a gate for it or NO_GATE, then each argument (0 or 1)."""
        nodes = np.full((ALL_ONES + 1, 1 + MAX_ARITY), NO_GATE, np.int32)
        for index, gate in sorted(enumerate(self.gates), key=lambda pair: pair[1].arity):
            for arguments in product((0, 1), repeat=gate.arity):
                function = apply_gate(gate, tuple((FIRST, SECOND)[x] for x in arguments))
                if nodes[function, 0] == NO_GATE:
                    nodes[function, : 1 + gate.arity] = index, *arguments
        return nodes

    @cached_property
    def formulas(self) -> dict[int, tuple[int, Gate | None, tuple[int, ...]]]:
        """By expressible function: its gate count, its root gate and that gate's arguments.

        Unlike in a tree, an argument that a gate reads twice is counted once.
        """
        formulas: dict[int, Any] = {FIRST: (0, None, ()), SECOND: (0, None, ())}
        previous = None
        while formulas != previous:
            previous = dict(formulas)
            for gate in self.gates:
                for arguments in product(previous, repeat=gate.arity):
                    function = apply_gate(gate, arguments)
                    size = 1 + sum(formulas[x][0] for x in set(arguments))
                    if function not in formulas or size < formulas[function][0]:
                        formulas[function] = size, gate, arguments
        return formulas

    @property
    def is_complete(self) -> bool:
        """Whether the gate set can express all 16 functions."""
        return len(self.formulas) > ALL_ONES

    @property
    def has_xor(self) -> bool:
        """Whether a single gate computes XOR or XNOR."""
        return self.has_gate(XOR) or self.has_gate(XNOR)

    def has_gate(self, function: int) -> bool:
        """Return whether a single gate computes `function`."""
        return bool(self.nodes[function, 0] != NO_GATE)

    @cached_property
    def negated_gates(self) -> np.ndarray:
        """By gate and slot: the index of the gate that complements that argument, or NO_GATE."""
        indices = {(gate.arity, gate.table): index for index, gate in enumerate(self.gates)}
        negated = np.zeros((len(self.gates), MAX_ARITY), np.int32)
        for index, gate in enumerate(self.gates):
            negated[index] = index
            for slot in range(gate.arity):
                table = sum(1 << (row ^ 1 << slot) for row in gate.on_rows)
                negated[index, slot] = indices.get((gate.arity, table), NO_GATE)
        return negated

    @cached_property
    def has_free_inversion(self) -> bool:
        """Whether the gate set is closed under complementing any argument."""
        return bool((self.negated_gates != NO_GATE).all())

    @cached_property
    def outer_functions(self) -> np.ndarray:
        """By cell mask of the first signal: single-gate conjunctions in which it is unate.

        If there is none, the row holds XOR or XNOR, or 0 if the gate set lacks those too.
        """
        table = np.zeros((ALL_ONES + 1, OUTER_CHOICE_COUNT), np.int32)
        for cell_mask in range(ALL_ONES + 1):
            conjunctions = [
                make_conjunction(side, invert_first, invert_second)
                for side, invert_first, invert_second in product((0, 1), repeat=3)
                if is_unate(cell_mask, side, invert_first)
            ]
            choices = [*filter(self.has_gate, conjunctions)]
            choices = choices or [*filter(self.has_gate, (XOR, XNOR))] or [0]
            table[cell_mask] = np.resize(choices, OUTER_CHOICE_COUNT)
        return table


@cache
def get_gate_library(gates: tuple[Gate, ...]) -> GateLibrary:
    """Return the cached lookup tables of `gates`."""
    return GateLibrary(gates)
