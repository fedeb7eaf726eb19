"""Resubstitution: re-expresses a gate as a wire, one new gate, or an outer and an inner gate."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import (
    get_row,
    get_row_without_inlining,
    materialise_values,
    round_up_to_power_of_two,
    set_row,
)
from jaxgp.circuits.gates import MAX_ARITY
from jaxgp.circuits.goal_splitting.goals import Goal, make_goal
from jaxgp.circuits.graph.kernels import (
    IS_ARGUMENT,
    Node,
    Values,
    evaluate_node,
    find_wrong_rows,
    get_arguments,
    get_arity,
    make_node,
    set_argument,
)
from jaxgp.circuits.minimiser import divisors
from jaxgp.circuits.minimiser.divisors import MAX_PROPOSALS, DivisorClasses, Proposals
from jaxgp.circuits.minimiser.forms import (
    ALL_ONES,
    FIRST,
    NO_GATE,
    NOT_FIRST,
    OUTER_CHOICE_COUNT,
    SECOND,
    apply_gate,
    get_gate_library,
)
from jaxgp.circuits.scoring import Logic
from jaxgp.core.score import Count

# The number of outer gates that are tried if no wire or single gate is found.
_OUTER_GATE_TRIALS = 3
# An outer gate reads a nearby fanin of the target, or a unate divisor, or else any divisor.
_FANIN_PROBABILITY, _UNATE_PROBABILITY = 0.6, 0.28
_INFEASIBLE_COST = 1 << 10
_TIE_BREAK_BITS = 16


class ResubstitutionTarget(NamedTuple):
    """A gate to replace, and the constraints on its replacement.

    The gate's maximum fanout-free cone (MFFC) is the gate and all gates that only it needs.

    Attributes:
        gate: The gate's slot.
        goal: Its value on the rows where that affects an output.
        divisors: The signals that a replacement may read.
        divisor_count: The number of valid `divisors`.
        cone_masks: By signal, a bit for each gate of the MFFC that the signal depends on.
        mffc_size: The number of gates in the MFFC.
        max_cost: The limit on a replacement's new gates plus the MFFC gates that it keeps live.
        free_slot: The slot for an inner gate.
        is_output: Whether the gate drives an output.
    """

    gate: Count
    goal: Goal
    divisors: Array
    divisor_count: Count
    cone_masks: Array
    mffc_size: Count
    max_cost: Count
    free_slot: Count
    is_output: Array


class ScratchBuffers(NamedTuple):
    """Arrays that every move reuses. `shared` is the hash table and the proposal buffer."""

    target_classes: DivisorClasses
    inner_classes: DivisorClasses
    shared: tuple[Array, Array]


class Replacement(NamedTuple):
    """A replacement for `gate`, valid if `is_found`.

    `proposal` is a function and its two signals. If `has_outer`, it is the inner gate, which the
    node `outer` reads from `free_slot`.
    """

    is_found: Array
    cost: Count
    gate: Count
    free_slot: Count
    proposal: Array
    outer: Node
    has_outer: Array


def allocate_buffers(slot_count: int) -> ScratchBuffers:
    """Allocate the scratch buffers for a circuit of `slot_count` slots."""
    classes = divisors.allocate_classes(slot_count)
    proposals = jnp.zeros((MAX_PROPOSALS + 1, 3), jnp.int32)
    hash_table = jnp.zeros(min(4 * round_up_to_power_of_two(slot_count), 1 << 14), jnp.int32)
    return ScratchBuffers(classes, classes, (hash_table, proposals))


def make_function_node(logic: Logic, function: Count, first: Count, second: Count) -> Node:
    """Return a node that computes `function` of the signals `first` and `second`."""
    template = get_row(jnp.asarray(get_gate_library(logic.gates).nodes), function)
    arguments = jnp.where(template == 0, first, jnp.where(template == 1, second, 0))
    return jnp.where(IS_ARGUMENT, arguments, template)


def find_replacement(
    logic: Logic,
    nodes: Array,
    values: Values,
    target: ResubstitutionTarget,
    key: rng.Key,
    buffers: ScratchBuffers,
) -> tuple[Replacement, ScratchBuffers]:
    """Find a replacement for `target` within its `max_cost`, and return it with the `buffers`.

    A wire or single gate that shrinks the circuit is preferred, then a pair of gates, then any
    other wire or single gate.
    """
    old_node = materialise_values(get_row_without_inlining(nodes, target.gate))
    search = partial(_search_divisors, logic, values, target, old_node)
    single, classes, shared = search(
        target.goal, None, target.divisor_count, key, buffers.target_classes, buffers.shared
    )

    def try_outer_gate(carry: tuple) -> tuple:
        trial, _, inner_classes, shared = carry
        trial_key = rng.Key(key.low, key.high + jnp.uint32(trial))
        outer, is_valid = _draw_outer_gate(logic, nodes, target, classes, trial_key)
        goal = materialise_values(_derive_inner_goal(logic, values, target, outer))
        is_satisfiable = is_valid & ((goal[0] & goal[1]).max() == 0)
        divisor_count = jnp.where(is_satisfiable, target.divisor_count, 0)
        return trial - 1, *search(goal, outer, divisor_count, trial_key, inner_classes, shared)

    allows_outer = (target.max_cost > 1) | (logic.language.max_arity == MAX_ARITY)
    shrinks = single.is_found & (single.cost < target.mffc_size)
    trials = jnp.where(
        allows_outer & ~shrinks, jnp.where(single.is_found, 1, _OUTER_GATE_TRIALS), 0
    )
    initial = trials, single._replace(is_found=jnp.bool_(False)), buffers.inner_classes, shared
    _, pair, inner_classes, shared = lax.while_loop(
        lambda carry: (carry[0] > 0) & ~carry[1].is_found, try_outer_gate, initial
    )
    replacement = jax.tree.map(partial(jnp.where, pair.is_found), pair, single)
    return replacement, ScratchBuffers(classes, inner_classes, shared)


def _search_divisors(
    logic: Logic,
    values: Values,
    target: ResubstitutionTarget,
    old_node: Node,
    goal: Goal,
    outer: Node | None,
    divisor_count: Count,
    key: rng.Key,
    classes: DivisorClasses,
    shared: tuple[Array, Array],
) -> tuple[Replacement, DivisorClasses, tuple[Array, Array]]:
    """Find a wire or a gate for `goal`, which is the target's, or the inner goal of `outer`."""
    hash_table, buffer = shared
    block = divisors.select_filter_block(goal)
    signals = target.divisors
    classes = divisors.classify_divisors(values, signals, divisor_count, goal, block, classes)
    proposals = divisors.propose_wires(classes, rng.bits(key, 0), Proposals(buffer, jnp.int32(0)))
    if get_gate_library(logic.gates).has_xor:
        sides = divisors.read_block(goal, 0, block), divisors.read_block(goal, 1, block)
        proposals, hash_table = divisors.propose_xors(
            signals, divisor_count, classes.digests, sides, rng.bits(key, 1), hash_table, proposals
        )
    old_fanins = old_node[1], old_node[2]
    random_word = rng.bits(key, 2)
    for side in (0, 1):
        proposals = divisors.propose_conjunctions(
            values, goal, classes, side, old_fanins, random_word, proposals
        )
    cost, proposal = _select_proposal(logic, values, target, goal, outer, old_node, proposals, key)
    gates = proposal, old_node if outer is None else outer, jnp.bool_(outer is not None)
    replacement = Replacement(cost <= target.max_cost, cost, target.gate, target.free_slot, *gates)
    return replacement, classes, (hash_table, proposals.buffer)


def _compute_function_costs(logic: Logic, is_output: Array, outer: Node | None) -> Array:
    """Return, by function, the number of new gates that a proposal needs, including `outer`."""
    library = get_gate_library(logic.gates)
    costs = jnp.asarray(np.where(library.nodes[:, 0] == NO_GATE, _INFEASIBLE_COST, 1), jnp.int32)
    wire_cost = jnp.int32(0)
    can_absorb_inverter = ~is_output
    if outer is not None:
        # A two-input outer gate that reads a wire is a single gate, which was already searched for.
        wire_cost = jnp.where(get_arity(logic, outer[0]) == MAX_ARITY, 0, _INFEASIBLE_COST)
        can_absorb_inverter = jnp.bool_(False)
    if library.has_free_inversion:
        costs = set_row(costs, NOT_FIRST, jnp.where(can_absorb_inverter, 0, _INFEASIBLE_COST))
    return materialise_values(set_row(costs, FIRST, wire_cost) + (outer is not None))


def _select_proposal(
    logic: Logic,
    values: Values,
    target: ResubstitutionTarget,
    goal: Goal,
    outer: Node | None,
    old_node: Node,
    proposals: Proposals,
    key: rng.Key,
) -> tuple[Array, Array]:
    """Return the minimum cost of a correct proposal, or `max_cost + 1`, and a random minimiser."""
    get_cone_mask = partial(get_row_without_inlining, target.cone_masks)
    function_costs = _compute_function_costs(logic, target.is_output, outer)
    outer_cone = jnp.uint32(0)
    if outer is not None:
        for signal in get_arguments(logic, outer):
            outer_cone |= jnp.where(signal == target.free_slot, 0, get_cone_mask(signal))

    def get_old_function(*arguments: int) -> Count:
        functions = [apply_gate(gate, arguments[: gate.arity]) for gate in logic.gates]
        return get_row(jnp.asarray(functions), old_node[0])

    old_function = get_old_function(FIRST, SECOND, 0)
    swapped_function = get_old_function(SECOND, FIRST, 0)

    def update_best(index: Count, best: tuple[Count, Count]) -> tuple[Count, Count]:
        best_rank, best_index = best
        function, first, second = proposal = get_row(proposals.buffer, index)
        cone = outer_cone | get_cone_mask(first) | get_cone_mask(second)
        cost = get_row(function_costs, function) + jnp.int32(lax.population_count(cone))
        rank = cost << _TIE_BREAK_BITS
        rank |= jnp.int32(rng.bits(key, 16 + index) >> 32 - _TIE_BREAK_BITS)
        is_old = (function == old_function) & (first == old_node[1]) & (second == old_node[2])
        is_old |= (function == swapped_function) & (first == old_node[2]) & (second == old_node[1])
        is_better = (rank < best_rank) & ~(is_old & (outer is None))
        is_better = divisors.verify_proposal(values, goal, proposal, is_better)
        return jnp.where(is_better, rank, best_rank), jnp.where(is_better, index, best_index)

    rank_bound = target.max_cost + 1 << _TIE_BREAK_BITS
    rank, index = lax.fori_loop(0, proposals.length, update_best, (rank_bound, jnp.int32(0)))
    return rank >> _TIE_BREAK_BITS, get_row(proposals.buffer, index)


def _draw_divisor(
    logic: Logic,
    nodes: Array,
    target: ResubstitutionTarget,
    classes: DivisorClasses,
    key: rng.Key,
    word_index: int,
) -> Count:
    """Draw an argument for an outer gate, using three random words from `word_index` on."""
    # One byte per level: the low nibble selects a fanin, the high nibble whether to descend to it.
    path = rng.bits(key, word_index)
    nearby = target.gate
    for depth in range(4):
        slot = (path >> 8 * depth & 15) % logic.language.max_arity
        descends = path >> 8 * depth + 4 & 15 < 10
        fanin = get_row(get_row_without_inlining(nodes, nearby), 1 + slot)
        descends = (depth == 0) | descends & (nearby >= logic.inputs)
        nearby = materialise_values(jnp.where(descends, fanin, nearby))
    off_count, on_count = classes.counts[:2]
    random_word = rng.bits(key, word_index + 1)
    index = rng.scale_word(random_word, off_count + on_count)
    unate = jnp.where(
        index < off_count,
        get_row_without_inlining(classes.lists[0], index),
        get_row_without_inlining(classes.lists[1], index - off_count),
    )
    use_unate = rng.chance(key, _FANIN_PROBABILITY + _UNATE_PROBABILITY, word_index + 2)
    use_unate &= off_count + on_count > 0
    uniform_index = rng.scale_word(random_word, target.divisor_count)
    distant = jnp.where(use_unate, unate, get_row_without_inlining(target.divisors, uniform_index))
    use_nearby = rng.chance(key, _FANIN_PROBABILITY, word_index + 2)
    return materialise_values(jnp.where(use_nearby, nearby, distant))


def _draw_outer_gate(
    logic: Logic, nodes: Array, target: ResubstitutionTarget, classes: DivisorClasses, key: rng.Key
) -> tuple[Node, Array]:
    """Draw a node that reads the free slot and divisors, and return it with whether it is valid."""
    signal = _draw_divisor(logic, nodes, target, classes, key, 4)
    random_bits = rng.bits(key, 7)
    # With probability 1/8, a unate divisor is treated as binate, which selects an XOR.
    cell_mask = jnp.where(
        random_bits & 7 == 0, ALL_ONES, get_row_without_inlining(classes.cell_masks, signal)
    )
    functions = jnp.asarray(get_gate_library(logic.gates).outer_functions).reshape(-1)
    index = cell_mask * OUTER_CHOICE_COUNT + rng.scale_word(random_bits, OUTER_CHOICE_COUNT)
    function = get_row(functions, index)
    node = make_function_node(logic, function, signal, target.free_slot)
    is_valid = function != 0
    if ternary_gates := [i for i, gate in enumerate(logic.gates) if gate.arity == MAX_ARITY]:
        other = _draw_divisor(logic, nodes, target, classes, key, 8)
        rotation = rng.below(key, MAX_ARITY, 11)
        gate = get_row(jnp.asarray(ternary_gates), rng.below(key, len(ternary_gates), 12))
        ternary = make_node(gate)
        for slot, argument in enumerate((target.free_slot, signal, other)):
            ternary = set_argument(ternary, (rotation + slot) % MAX_ARITY, argument)
        use_ternary = ~is_valid | (random_bits & 8 == 0) | (target.max_cost < 2)
        node = jnp.where(use_ternary, ternary, node)
        is_valid |= use_ternary
    return materialise_values(jnp.where(is_valid, node, 0)), is_valid


def _derive_inner_goal(
    logic: Logic, values: Values, target: ResubstitutionTarget, outer: Node
) -> Goal:
    """Return the goal that `outer` imposes on the free slot; infeasible rows are in both sets."""

    def find_errors(inner_value: int) -> Array:
        def get_value(signal: Count) -> Array:
            is_inner = signal == target.free_slot
            value = get_row_without_inlining(values, signal)
            return jnp.where(is_inner, np.uint32(inner_value), value)

        return find_wrong_rows(target.goal, evaluate_node(logic, outer, get_value))

    return make_goal(find_errors(0xFFFFFFFF), find_errors(0))
