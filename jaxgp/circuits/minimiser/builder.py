"""Builds a netlist from arbitrary two-input functions, using only the gates of a gate set.

A *literal* is the constant 0 or 1, or 2 * (signal + 1), plus 1 if the signal is inverted.
"""

from collections.abc import Sequence
from functools import cache

from jaxgp.base.errors import require
from jaxgp.circuits.gates import Gate
from jaxgp.circuits.minimiser.forms import (
    ALL_ONES,
    AND,
    FIRST,
    NOT_FIRST,
    OR,
    SECOND,
    apply_gate,
    get_gate_library,
)
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.netlist_text import Node
from jaxgp.circuits.scoring import Logic

# The sentinel for an inexpressible function: its gate count, 15, exceeds that of any formula.
_NO_FORMULA = (15,)


def make_literal(signal: int) -> int:
    """Return the non-inverted literal of `signal`."""
    return 2 * signal + 2


class NetlistBuilder:
    """A netlist under construction. The `add_` methods take literals and return a literal."""

    def __init__(self, logic: Logic) -> None:
        self._input_count = logic.inputs
        self._library = get_gate_library(logic.gates)
        self._nodes: list[Node] = []

    @property
    def gate_count(self) -> int:
        return len(self._nodes)

    def add_gate(self, gate: Gate, literals: Sequence[int]) -> int:
        """Add `gate`, which must be in the gate set, without simplifying it."""
        return make_literal(self._append_node(gate, [self._resolve_literal(x) for x in literals]))

    def add_function(self, function: int, first: int, second: int) -> int:
        """Add `function` of two literals, building its complement if that takes fewer gates."""
        second_variable = FIRST if first >> 1 == second >> 1 else SECOND
        function = _compose_functions(
            function, _convert_literal(first, FIRST), _convert_literal(second, second_variable)
        )
        for trivial, literal in ((0, 0), (FIRST, first), (SECOND, second)):
            if function in (trivial, trivial ^ ALL_ONES):
                return literal & ~1 | (function != trivial)
        formulas = self._library.formulas
        chosen = min(function, function ^ ALL_ONES, key=lambda x: formulas.get(x, _NO_FORMULA)[0])
        signal = self._append_formula(chosen, (first >> 1) - 1, (second >> 1) - 1)
        return make_literal(signal) + (chosen != function)

    def add_conjunction(self, first: int, second: int) -> int:
        """Add `first` AND `second`, and return the literal of the result."""
        return self.add_function(AND, first, second)

    def add_disjunction(self, first: int, second: int) -> int:
        """Add `first` OR `second`, and return the literal of the result."""
        return self.add_function(OR, first, second)

    def add_negation(self, literal: int) -> int:
        """Add the complement of `literal` as a non-inverted signal."""
        return make_literal(self._resolve_literal(literal ^ 1))

    def build_netlist(self, outputs: Sequence[int]) -> Netlist:
        """Return the netlist whose outputs are the literals `outputs`."""
        signals = tuple(map(self._resolve_literal, outputs))
        return Netlist(self._input_count, tuple(self._nodes), signals)

    def _resolve_literal(self, literal: int) -> int:
        """Return a signal equal to `literal`, adding gates for a constant or an inversion."""
        signal = (literal >> 1) - 1
        if literal < 2:
            return self._append_formula(ALL_ONES if literal else 0, 0, 0)
        if not literal & 1:
            return signal
        if signal >= self._input_count:
            # Adding the complementary gate leaves the original dead, unless it has other fanout.
            gate, arguments = self._nodes[signal - self._input_count]
            complement = (gate.arity, gate.table ^ (1 << (1 << gate.arity)) - 1)
            for other in self._library.gates:
                if (other.arity, other.table) == complement:
                    return self._append_node(other, arguments)
        return self._append_formula(NOT_FIRST, signal, signal)

    def _append_formula(self, function: int, first: int, second: int) -> int:
        formulas = self._library.formulas
        require(function in formulas, "the gate set cannot express every gate of the circuit")
        _, gate, arguments = formulas[function]
        if gate is None:
            return first if function == FIRST else second
        return self._append_node(gate, [self._append_formula(x, first, second) for x in arguments])

    def _append_node(self, gate: Gate, arguments: Sequence[int]) -> int:
        self._nodes.append((gate, tuple(arguments)))
        return self._input_count + len(self._nodes) - 1


def _convert_literal(literal: int, variable: int) -> int:
    """Convert `literal` to a function, given that its signal is the function `variable`."""
    function = variable if literal > 1 else 0
    return function ^ ALL_ONES if literal & 1 else function


@cache
def _compose_functions(function: int, first: int, second: int) -> int:
    return apply_gate(Gate("", 2, function), (first, second))
