"""Goal splitting: constructs a circuit top-down from the outputs, reusing all earlier gates.

It is a randomised construction, not an evolutionary method. An evaluation is one comparison of one
signal with one goal. A *pass* performs the comparisons for the goal on top of a stack.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int32

from jaxgp import rng
from jaxgp.backend.array_ops import get_row, set_row
from jaxgp.base.serialised_names import serialised_names
from jaxgp.circuits.goal_splitting.choices import (
    INFEASIBLE_RANK,
    choose_gate,
    choose_signal,
    find_closest_signal,
    make_input_priorities,
)
from jaxgp.circuits.goal_splitting.goals import Goal, derive_preferred_goal
from jaxgp.circuits.graph.kernels import (
    NO_SIGNAL,
    NODE_WIDTH,
    Circuit,
    Node,
    Values,
    allocate_values,
    call_per_run,
    evaluate_node,
    get_arity,
    make_node,
    set_argument,
    simulate_circuit,
)
from jaxgp.circuits.graph.space import GraphProblem, GraphSpace
from jaxgp.core import genomes
from jaxgp.core.method import Method
from jaxgp.core.score import Count
from jaxgp.core.scoring import NO_SCORE
from jaxgp.core.tally import Tally

MAX_DEPTH, PASSES_PER_STEP = 128, 256
# If a guide satisfies no row, prefer a ternary gate with probability 7/8.
_TERNARY_SKIP_PERIOD = 8


@serialised_names(
    "circuit",
    "depth",
    "open_nodes",
    solved_count="done",
    argument_counts="known",
    guide_literals="halves",
    returned_signal="offered",
    input_priorities="input_order",
    has_stalled="stalled",
    is_full="full",
)
class Attempt(NamedTuple):
    """A circuit under construction, whose first `solved_count` outputs are correct.

    The stack has a frame for each of the `depth` open gates: a node, the number of its arguments
    that are set, and a literal (2 * guide + value) that selects the rows with a preferred value.
    `returned_signal` satisfies the goal of the frame that was just popped, or is NO_SIGNAL.
    """

    circuit: Circuit
    solved_count: Count
    depth: Count
    open_nodes: Int32[Array, "depth 4"]
    argument_counts: Int32[Array, " depth"]
    guide_literals: Int32[Array, " depth"]
    returned_signal: Count
    input_priorities: Int32[Array, " inputs"]
    has_stalled: Array
    is_full: Array


class StepResult(NamedTuple):
    """The result of one step's passes. `errors` is NO_SCORE until the attempt ends."""

    attempt: Attempt
    errors: Count
    pass_count: Count
    evaluations: Count


class _PassState(NamedTuple):
    """The loop carry. The next pass pushes `goal`, and stores the value of `pending_signal`."""

    attempt: Attempt
    values: Values
    goal_stack: Array
    goal: Goal
    pending_signal: Count
    pending_value: Array
    pass_count: Count
    evaluations: Count


@dataclass(frozen=True)
class GoalSplitting(Method):
    """Goal splitting as a method. An attempt that exceeds `max_gates` is followed by a new one."""

    prefers_gpu = False

    @property
    def limit(self) -> int:
        return 50_000_000

    def count_cases_per_evaluation(self, problem: object) -> None:
        """Return None, because an evaluation compares two bitsets and scores no test cases."""

    def init(self, problem: GraphProblem, key: rng.Key, tally: Tally) -> tuple[Any, Tally]:
        return _create_attempt(problem.space, key, jnp.bool_(False)), tally

    def step(
        self, problem: GraphProblem, key: rng.Key, state: Any, tally: Tally
    ) -> tuple[Any, Tally]:
        budget = jnp.where(tally.finished, 0, tally.budget - tally.evaluations)
        result = advance_attempt(problem, key, state, budget)
        return result.attempt, record_step(problem, tally, result)


def advance_attempt(
    problem: GraphProblem, key: rng.Key, attempt: Attempt, budget: Count
) -> StepResult:
    """Run up to PASSES_PER_STEP passes, stopping after `budget` evaluations."""
    space = problem.space
    new_attempt = _create_attempt(space, key, attempt.is_full)
    attempt = genomes.select_genomes(attempt.is_full, new_attempt, attempt)
    table = problem.inputs, problem.output_goals
    scratch_words = (space.signal_capacity + 2 * MAX_DEPTH) * space.word_count
    return call_per_run(partial(_run_passes, space), table, (key, attempt, budget), scratch_words)


def record_step(problem: GraphProblem, tally: Tally, result: StepResult) -> Tally:
    """Add the evaluations, work and circuit of `result` to `tally`."""
    circuit = result.attempt.circuit
    evaluations = tally.evaluations + jnp.where(tally.finished, 0, result.evaluations)
    # A step evaluates every gate once: existing gates when it starts, new gates as it builds them.
    work = jnp.where(tally.finished, 0, circuit.signal_count - problem.space.logic.inputs)
    updated = tally.update_best(
        problem, problem.space.pack_circuit(circuit), result.errors, evaluations
    )
    return updated._replace(
        evaluations=evaluations,
        finished=tally.finished | (updated.errors == 0) | (evaluations == tally.budget),
        work=tally.work.add_count(work),
    )


def _create_attempt(space: GraphSpace, key: rng.Key, has_stalled: Array) -> Attempt:
    # Use negative word indices of `key`, because passes use the non-negative ones.
    random_words = rng.bits(key, -1 - jnp.arange(space.logic.inputs, dtype=jnp.int32))
    zero = jnp.int32(0)
    empty_stack = jnp.zeros(MAX_DEPTH, jnp.int32)
    return Attempt(
        circuit=space.make_empty_circuit(),
        solved_count=zero,
        depth=zero,
        open_nodes=jnp.zeros((MAX_DEPTH, NODE_WIDTH), jnp.int32),
        argument_counts=empty_stack,
        guide_literals=empty_stack,
        returned_signal=jnp.int32(NO_SIGNAL),
        input_priorities=make_input_priorities(random_words),
        has_stalled=has_stalled,
        is_full=jnp.bool_(False),
    )


def _run_passes(space: GraphSpace, table: tuple[Array, Array], run_data: tuple) -> StepResult:
    input_columns, output_goals = table
    key, attempt, budget = run_data

    def is_active(state: _PassState) -> Array:
        is_unsolved = state.attempt.solved_count < space.outputs
        return is_unsolved & ~state.attempt.is_full & (state.evaluations < budget)

    state = lax.while_loop(
        lambda state: is_active(state) & (state.pass_count < PASSES_PER_STEP),
        partial(_run_pass, space, output_goals, key, budget),
        _restore_state(space, input_columns, output_goals, attempt),
    )
    attempt, circuit = state.attempt, state.attempt.circuit
    values = set_row(state.values, state.pending_signal, state.pending_value)
    has_ended = ~is_active(state) & (state.pass_count > 0)

    def approximate_output(output: Count, carry: tuple[Array, Count]) -> tuple[Array, Count]:
        outputs, total_errors = carry
        # These comparisons are not counted as evaluations, so they must not solve this output.
        allow_exact = output > attempt.solved_count
        goal = get_row(output_goals, output)
        signal, errors = find_closest_signal(values, circuit.signal_count, goal, allow_exact)
        return set_row(outputs, output, signal), total_errors + errors

    initial = (circuit.outputs, jnp.where(has_ended, 0, jnp.int32(NO_SCORE)))
    end = jnp.where(has_ended, space.outputs, 0)
    outputs, errors = lax.fori_loop(attempt.solved_count, end, approximate_output, initial)
    attempt = attempt._replace(circuit=circuit._replace(outputs=outputs))
    return StepResult(attempt, errors, state.pass_count, jnp.minimum(state.evaluations, budget))


def _restore_state(
    space: GraphSpace, input_columns: Array, output_goals: Array, attempt: Attempt
) -> _PassState:
    """Recompute the signal values and the goal stack, which are not stored with `attempt`."""
    values = allocate_values(input_columns, space.signal_capacity)
    values = simulate_circuit(space.logic, attempt.circuit, values)
    stacks = attempt.open_nodes, attempt.argument_counts, attempt.guide_literals

    def push_goal(depth: Count, carry: tuple[Array, Goal]) -> tuple[Array, Goal]:
        goal_stack, goal = carry
        frame = (get_row(stack, depth) for stack in stacks)
        return set_row(goal_stack, depth, goal), _derive_subgoal(space, values, goal, *frame)

    goal_stack = jnp.zeros((MAX_DEPTH, *output_goals.shape[1:]), jnp.uint32)
    goal = get_row(output_goals, attempt.solved_count)
    goal_stack, goal = lax.fori_loop(0, attempt.depth, push_goal, (goal_stack, goal))
    zero = jnp.int32(0)
    return _PassState(attempt, values, goal_stack, goal, zero, input_columns[0], zero, zero)


def _derive_subgoal(
    space: GraphSpace, values: Values, goal: Goal, node: Node, slot: Count, guide_literal: Count
) -> Goal:
    guide = get_row(values, guide_literal >> 1)
    row_mask = jnp.where(guide_literal & 1, guide, ~guide)
    return derive_preferred_goal(space.logic, values, goal, node, slot, row_mask)


def _run_pass(
    space: GraphSpace, output_goals: Array, key: rng.Key, budget: Count, state: _PassState
) -> _PassState:
    """Compare the returned signal, or else every signal, with the goal; then pop or push."""
    logic = space.logic
    attempt, goal = state.attempt, state.goal
    circuit, depth = attempt.circuit, attempt.depth
    is_return = attempt.returned_signal != NO_SIGNAL
    values = set_row(state.values, state.pending_signal, state.pending_value)
    goal_stack = set_row(state.goal_stack, depth, goal)
    # A pass uses two random words, and one more for each gate of the gate set.
    word_offset = state.pass_count * (len(logic.gates) + 2)
    random_bits = rng.bits(key, word_offset).astype(jnp.int32)
    is_random = random_bits & 1 == 1
    guide_value = random_bits >> 1 & 1
    prefer_ternary = (random_bits >> 2) % _TERNARY_SKIP_PERIOD > 0

    start = jnp.maximum(attempt.returned_signal, 0)
    end = jnp.where(is_return, attempt.returned_signal + 1, circuit.signal_count)
    is_random = attempt.has_stalled & is_random
    random_signal = rng.below(key, circuit.signal_count, word_offset + 1)
    random_guide = jnp.where(is_random, random_signal, NO_SIGNAL)
    priorities = attempt.input_priorities
    signal, is_satisfied = choose_signal(values, start, end, goal, priorities, random_guide)
    evaluations = state.evaluations + end - start

    tie_breakers = rng.bits(key, word_offset + 2 + jnp.arange(len(logic.gates), dtype=jnp.int32))
    guide = get_row(values, signal)
    gate, rank = choose_gate(logic.gates, goal, guide, prefer_ternary, tie_breakers)
    slot = jnp.where(is_return, get_row(attempt.argument_counts, depth), 0)
    node = jnp.where(is_return, get_row(attempt.open_nodes, depth), make_node(gate))
    node = set_argument(node, slot, signal)
    slot += is_return | (rank > 0)
    literal = jnp.where(is_return, get_row(attempt.guide_literals, depth), 2 * signal + guide_value)

    is_complete = ~is_satisfied & (slot == get_arity(logic, node[0])) & (evaluations <= budget)
    adds_gate = is_complete & (circuit.signal_count < space.max_signals)
    pops = is_satisfied | adds_gate
    result_signal = jnp.where(is_satisfied, signal, circuit.signal_count)
    evaluations += pops & (depth == 0)
    solved_count = attempt.solved_count + (pops & (depth == 0) & (evaluations <= budget))
    stalls = ~pops & ((depth == MAX_DEPTH - 1) | ~is_return & (rank == INFEASIBLE_RANK))
    new_depth = jnp.where(stalls, 0, jnp.where(pops, jnp.maximum(depth - 1, 0), depth + 1))

    outer_goal = jnp.where(
        new_depth == 0, get_row(output_goals, solved_count), get_row(goal_stack, new_depth)
    )
    attempt = attempt._replace(
        circuit=Circuit(
            set_row(circuit.nodes, circuit.signal_count, node),
            set_row(circuit.outputs, attempt.solved_count, result_signal),
            circuit.signal_count + adds_gate,
        ),
        solved_count=solved_count,
        depth=new_depth,
        open_nodes=set_row(attempt.open_nodes, depth, node),
        argument_counts=set_row(attempt.argument_counts, depth, slot),
        guide_literals=set_row(attempt.guide_literals, depth, literal),
        returned_signal=jnp.where(pops & (depth > 0), result_signal, NO_SIGNAL),
        has_stalled=attempt.has_stalled | stalls,
        is_full=is_complete & ~adds_gate,
    )
    goal = jnp.where(
        pops | stalls, outer_goal, _derive_subgoal(space, values, goal, node, slot, literal)
    )
    value = evaluate_node(logic, node, partial(get_row, values))
    pass_count = state.pass_count + 1
    return _PassState(
        attempt, values, goal_stack, goal, circuit.signal_count, value, pass_count, evaluations
    )
