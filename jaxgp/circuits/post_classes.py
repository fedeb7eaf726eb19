"""Post's closed classes: properties that every circuit inherits from its gates.

Post, The Two-Valued Iterative Systems of Mathematical Logic (1941). A set of rows is a Python
integer with bit r for row r, so a check of a million rows takes a few hundred operations.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import and_
from typing import NamedTuple

from jaxgp.circuits.truth_table import convert_words_to_int, make_input_columns


class PartialFunction(NamedTuple):
    """A function that must be 1 on the rows in `on` and 0 on the rows in `off`."""

    inputs: int
    on: int
    off: int

    @property
    def columns(self) -> tuple[int, ...]:
        return _make_integer_columns(self.inputs)

    @property
    def all_rows(self) -> int:
        return (1 << (1 << self.inputs)) - 1

    def matches_column(self, column: int) -> bool:
        return not (self.on & ~column or self.off & column)

    def invert_inputs(self, rows: int) -> int:
        """Map each of `rows` to the row with all inputs inverted."""
        for i, column in enumerate(self.columns):
            rows = (rows & column) >> (1 << i) | (rows & ~column) << (1 << i)
        return rows

    def compute_upward_closure(self, rows: int) -> int:
        """Extend `rows` with every row that results from changing inputs to 1."""
        for i, column in enumerate(self.columns):
            rows |= (rows & ~column) << (1 << i)
        return rows

    def make_dual(self) -> "PartialFunction":
        return PartialFunction(
            self.inputs, self.invert_inputs(self.off), self.invert_inputs(self.on)
        )


@cache
def _make_integer_columns(inputs: int) -> tuple[int, ...]:
    return tuple(map(convert_words_to_int, make_input_columns(inputs)))


def _preserves_zero(function: PartialFunction) -> bool:
    return not function.on & 1


def _is_monotone(function: PartialFunction) -> bool:
    return not function.compute_upward_closure(function.on) & function.off


def _is_self_dual(function: PartialFunction) -> bool:
    return not (
        function.on & function.invert_inputs(function.on)
        or function.off & function.invert_inputs(function.off)
    )


def _is_affine(function: PartialFunction) -> bool:
    """Test for an affine completion by Gaussian elimination over the care rows."""
    basis: list[int] = []

    def reduce_vector(vector: int) -> int:
        return reduce(lambda rest, pivot: min(rest, rest ^ pivot), basis, vector)

    for column in (function.all_rows, *function.columns):
        basis.append(reduce_vector(column & (function.on | function.off)))
    return reduce_vector(function.on) == 0


def _is_unary(function: PartialFunction) -> bool:
    return any(
        function.matches_column(column) or function.matches_column(~column)
        for column in (0, *function.columns)
    )


def _is_conjunction(function: PartialFunction) -> bool:
    factors = [column for column in function.columns if not function.on & ~column]
    return function.matches_column(0) or function.matches_column(
        reduce(and_, factors, function.all_rows)
    )


def _implies_an_input(function: PartialFunction) -> bool:
    return any(not function.on & ~column for column in function.columns)


def _is_pairwise_intersecting(function: PartialFunction) -> bool:
    return not function.compute_upward_closure(function.on) & function.invert_inputs(function.on)


# Each predicate tests whether some assignment of the don't-cares has the property.
PROPERTIES: dict[str, Callable[[PartialFunction], bool]] = {
    "gives 0 when all inputs are 0": _preserves_zero,
    "gives 1 when all inputs are 1": lambda function: _preserves_zero(function.make_dual()),
    "is monotone (raising an input never lowers the output)": _is_monotone,
    "is self-dual (inverting all inputs inverts the output)": _is_self_dual,
    "depends on one input at most": _is_unary,
    "is affine (an XOR of inputs, or its inverse)": _is_affine,
    "is a constant or an AND of inputs": _is_conjunction,
    "is a constant or an OR of inputs": lambda function: _is_conjunction(function.make_dual()),
    "has an input that forces the output to 0 by being 0": _implies_an_input,
    "has an input that forces the output to 1 by being 1": lambda function: _implies_an_input(
        function.make_dual()
    ),
    "gives 1 on two rows only if some input is 1 in both": _is_pairwise_intersecting,
    "gives 0 on two rows only if some input is 0 in both": lambda function: (
        _is_pairwise_intersecting(function.make_dual())
    ),
}


def find_missing_property(
    gates: Sequence[tuple[int, int]], inputs: int, on: int, off: int
) -> str | None:
    """Describe a property that all (arity, table) `gates` have and the target lacks, if any."""
    functions = [
        PartialFunction(arity, table, table ^ ((1 << (1 << arity)) - 1)) for arity, table in gates
    ]
    target = PartialFunction(inputs, on, off)
    for description, predicate in PROPERTIES.items():
        if all(map(predicate, functions)) and not predicate(target):
            return description
    return None
