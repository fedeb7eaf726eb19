"""Initial circuits, built like decision diagrams: by expanding on each input and sharing results.

The cofactors f0 and f1 of a function f are its restrictions to x = 0 and x = 1, for an input x.
The three expansions of f are:

    SHANNON           x ? f1 : f0
    POSITIVE_DAVIO    f0 xor x (f0 xor f1)
    NEGATIVE_DAVIO    f1 xor ~x (f0 xor f1)

A *plan* is an order of the inputs, with an expansion for each. Don't-cares are treated as 0.
"""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgp.circuits.minimiser.builder import NetlistBuilder, make_literal
from jaxgp.circuits.minimiser.forms import XOR, get_gate_library
from jaxgp.circuits.netlist import Netlist
from jaxgp.circuits.scoring import Logic
from jaxgp.circuits.truth_table import Bits, TruthTable, unpack_rows

SHANNON, POSITIVE_DAVIO, NEGATIVE_DAVIO = range(3)
# Effort is measured in bits of the expanded functions, plus these fixed overheads.
_EFFORT_PER_LEVEL, _EFFORT_PER_PLAN = 50_000, 4_000
_PLANS_PER_INPUT_PAIR = 8
_LARGE_TABLE_BITS, _MAX_TABLE_BITS = 1 << 18, 1 << 25

type Plan = list[tuple[int, int]]


class _Level(NamedTuple):
    """Functions expanded on one input. `first` and `second` are literals of `subfunctions`.

    The last two fields mark the functions that are positive or negative unate in that input.
    """

    subfunctions: Bits
    first: np.ndarray
    second: np.ndarray
    is_positive: Any
    is_negative: Any


def list_expansion_sets(table: TruthTable, logic: Logic) -> list[tuple[int, ...]]:
    """List the expansion sets to try for `table`; empty if it or `logic` is unsupported."""
    library = get_gate_library(logic.gates)
    if not library.is_complete or table.outputs * table.rows > _MAX_TABLE_BITS:
        return []
    if library.has_xor:
        return [(SHANNON,), (POSITIVE_DAVIO, NEGATIVE_DAVIO, SHANNON)]
    return [(SHANNON,)]


def build_initial_circuit(
    table: TruthTable,
    logic: Logic,
    expansions: Sequence[int],
    effort: int,
    seed: str,
    max_gates: int,
) -> Netlist | None:
    """Build a correct circuit from the best plan that a randomised search finds.

    Args:
        table: The truth table to implement.
        logic: The gate set, which must be complete.
        expansions: The expansions that a plan may use.
        effort: The budget of the search, in bits of expanded functions.
        seed: The seed of the search.
        max_gates: The maximum gate count.

    Returns:
        The circuit, or None if it would exceed `max_gates`.
    """
    functions, outputs = _deduplicate_functions(unpack_rows(table.on, table.rows))
    plan, size = _search_plan(functions, table.inputs, expansions, effort, random.Random(seed))
    if size > max_gates:
        return None
    levels = []
    remaining = list(range(table.inputs))
    for variable, expansion in plan:
        levels.append(_expand_functions(functions, remaining.index(variable), expansion))
        functions = levels[-1].subfunctions
        remaining.remove(variable)
    builder = NetlistBuilder(logic)
    literals = np.zeros(1, int)
    for (variable, expansion), level in zip(plan[::-1], levels[::-1], strict=True):
        operands = (literals[x >> 1] ^ x & 1 for x in (level.first, level.second))
        columns = [x.tolist() for x in (*operands, level.is_positive, level.is_negative)]
        added = [
            _add_expansion(builder, make_literal(variable), expansion, *row)
            for row in zip(*columns, strict=True)
        ]
        literals = np.array([0, *added])
    netlist = builder.build_netlist((literals[outputs >> 1] ^ outputs & 1).tolist())
    return netlist if netlist.gate_count <= max_gates else None


def _deduplicate_functions(functions: Bits) -> tuple[Bits, np.ndarray]:
    """Return the non-constant `functions`, unique up to complement, and each one's literal."""
    is_inverted = functions[:, 0]
    functions = functions ^ is_inverted[:, None]
    packed = np.pad(np.packbits(functions, axis=1), ((1, 0), (0, 0)))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_indices, unique_indices = np.unique(keys, return_index=True, return_inverse=True)
    return functions[first_indices[1:] - 1], 2 * unique_indices[1:] + is_inverted


def _expand_functions(functions: Bits, position: int, expansion: int) -> _Level:
    shape = len(functions), functions.shape[1] // 2
    halves = functions.reshape(shape[0], shape[1] >> position, 2, 1 << position)
    low, high = (halves[:, :, value].reshape(shape) for value in (0, 1))
    first = high if expansion == NEGATIVE_DAVIO else low
    second = high if expansion == SHANNON else low ^ high
    subfunctions, literals = _deduplicate_functions(np.concatenate([first, second]))
    first, second = np.split(literals, 2)
    return _Level(subfunctions, first, second, ~(low > high).any(1), ~(high > low).any(1))


def _add_expansion(
    builder: NetlistBuilder,
    variable: int,
    expansion: int,
    first: int,
    second: int,
    is_positive: bool,
    is_negative: bool,
) -> int:
    """Add the gates that combine the literals `first` and `second` by `expansion`."""
    if expansion != SHANNON:
        term = builder.add_conjunction(variable ^ (expansion == NEGATIVE_DAVIO), second)
        return builder.add_function(XOR, first, term)
    if first == second:
        return first
    if first == second ^ 1:
        return builder.add_function(XOR, variable, first)
    if is_positive:
        return builder.add_disjunction(first, builder.add_conjunction(variable, second))
    low = builder.add_conjunction(variable ^ 1, first)
    return builder.add_disjunction(
        low, second if is_negative else builder.add_conjunction(variable, second)
    )


def _estimate_gate_count(level: _Level, expansion: int) -> int:
    """Count the gates that `_add_expansion` adds for `level` if all two-input gates are allowed."""
    first, second = level.first, level.second
    constant_count = (first < 2).astype(int) + (second < 2)
    if expansion != SHANNON:
        return int(((2 - constant_count) * (second != 0)).sum())
    needs_no_gate = (first == second) | (constant_count == 2)
    needs_one_gate = (constant_count == 1) | (first == second ^ 1)
    is_unate = level.is_positive | level.is_negative
    return int(np.select([needs_no_gate, needs_one_gate, is_unate], [0, 1, 2], 3).sum())


def _search_plan(
    functions: Bits,
    input_count: int,
    expansions: Sequence[int],
    effort: int,
    generator: random.Random,
) -> tuple[Plan, float]:
    """Hill-climb by moving one input at a time; return the best plan and its estimated size."""
    subfunction_cache: dict[frozenset, Bits] = {frozenset(): functions}
    size_cache: dict[tuple, int] = {}

    def estimate_size(plan: Plan, bound: float) -> float:
        nonlocal effort
        effort -= _EFFORT_PER_PLAN
        prefix: frozenset = frozenset()
        remaining = list(range(input_count))
        total = 0
        for step in plan:
            variable, expansion = step
            if (prefix, step) not in size_cache:
                current = subfunction_cache[prefix]
                level = _expand_functions(current, remaining.index(variable), expansion)
                effort -= current.size + _EFFORT_PER_LEVEL
                subfunction_cache.setdefault(prefix | {step}, level.subfunctions)
                size_cache[prefix, step] = _estimate_gate_count(level, expansion)
            total += size_cache[prefix, step]
            prefix |= {step}
            remaining.remove(variable)
            if total > bound:
                break
        return total

    def draw_index(count: int) -> int:
        # Python guarantees the same sequence across versions only for `random()`.
        return int(generator.random() * count)

    orders = [sorted(range(input_count), key=lambda _: generator.random())]
    if functions.size >= _LARGE_TABLE_BITS:
        # `effort` allows few plans, so try interleaved orders, which suit two-operand tables.
        interleaved = sorted(range(input_count), key=lambda x: x % ((input_count + 1) // 2))
        orders = [interleaved[::-1], interleaved, list(range(input_count)), *orders]
    best_plan, best_size = [], math.inf
    for order in orders:
        plan = [(variable, expansions[0]) for variable in order]
        if (size := estimate_size(plan, best_size)) < best_size:
            best_plan, best_size = plan, size
    for _ in range(_PLANS_PER_INPUT_PAIR * len(expansions) * input_count**2):
        if effort < 0:
            break
        plan = list(best_plan)
        variable, expansion = plan.pop(draw_index(input_count))
        position = draw_index(input_count)
        if draw_index(3) == 0:
            expansion = expansions[draw_index(len(expansions))]
        plan.insert(position, (variable, expansion))
        if draw_index(20) == 0:
            plan.reverse()
        if (size := estimate_size(plan, best_size)) <= best_size:
            best_plan, best_size = plan, size
    return best_plan, best_size
