"""Cartesian GP, with a (1+λ) evolution strategy.

B. Goldman and W. Punch, "Reducing Wasted Evaluations in Cartesian Genetic Programming" (2013).
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp import rng
from jaxgp.backend.array_ops import make_dependent_zero, materialise_values, update_carry_if
from jaxgp.base.errors import require_choice, require_range
from jaxgp.base.serialised_names import serialised_names
from jaxgp.core import genomes
from jaxgp.core.method import Method, first_population
from jaxgp.core.problem import Problem
from jaxgp.core.score import Count, Score
from jaxgp.core.scoring import NO_SCORE, score_genome
from jaxgp.core.settings import setting
from jaxgp.core.space import ACCEPTED, TOO_DEEP, TOO_LARGE
from jaxgp.core.tally import Tally
from jaxgp.methods.cgp.active_nodes import (
    ActiveNodeIndex,
    EvaluationOrder,
    IncrementalProblem,
    call_per_graph,
)
from jaxgp.methods.cgp.genome import CartesianSpace, Graph
from jaxgp.methods.cgp.mutation import (
    Mutant,
    compute_gap_thresholds,
    mutate_at_rate,
    mutate_single_gene,
)

MUTATIONS = ("single", "normal", "skip", "accumulate")
DEFAULT_RATE, MIN_RATE = 0.002, 1e-5
# Signals, ranks and the visit stamps of one step must fit in 16 bits.
MAX_NODES, MAX_OFFSPRING = 30_000, 10_000
# A step ends after this many generations, even if it skipped all their children.
_MAX_GENERATIONS_PER_STEP = 4096


@serialised_names("parent", "key", child_count="children")
class CgpState(NamedTuple):
    """The state of one run. Child n is generated from words 2n and 2n + 1 of `key`.

    The errors of `parent` equal those of the run's tally.
    """

    parent: Graph
    key: rng.Key
    child_count: Array


class StepCounts(NamedTuple):
    """The amounts that one step adds to the tally."""

    evaluations: Count
    work: Count
    too_deep: Count
    too_large: Count


class BestOffspring(NamedTuple):
    """The best child of a generation, which `child_index` and `draw_count` can regenerate.

    `draw_count` is -1 if no child qualifies. `evaluation` is counted from the start of the step.
    """

    errors: Array
    solved: Array
    evaluation: Count
    child_index: Array
    draw_count: Count


class GenerationState(NamedTuple):
    """The loop carry of one step. Between children, `child.genes` equals `parent_genes`."""

    parent_genes: Array
    child: Mutant
    active: ActiveNodeIndex
    cache: Array
    child_count: Array
    counts: StepCounts
    best: BestOffspring


@dataclass(frozen=True)
class CartesianGP(Method):
    """Cartesian GP: the first of the best children replaces its parent, unless it is worse.

    A step is one kernel that runs many generations, and ends early when the errors decrease.
    """

    nodes: int = setting(3000, "Number of nodes in a genome, including inactive ones.")
    offspring: int = setting(4, "Number of children per generation.")
    mutation: str = setting(
        "single",
        "Mutation operator: single (until one active gene changes), or with a per-gene rate: "
        "normal, skip or accumulate.",
        metavar="NAME",
    )
    mutation_rate: float | None = setting(
        None,
        "Probability of mutating each gene, unless the mutation is single.  [default: 0.002]",
        metavar="P",
    )

    all_outputs = True

    def __post_init__(self) -> None:
        require_range("nodes", self.nodes, 1, MAX_NODES)
        require_range("offspring", self.offspring, 1, MAX_OFFSPRING)
        require_choice("the mutation of cgp", self.mutation, MUTATIONS)
        rate = DEFAULT_RATE if self.mutation_rate is None else self.mutation_rate
        require_range("mutation_rate", rate, MIN_RATE, 1.0)
        effective_rate = None if self.mutation == "single" else float(rate)
        object.__setattr__(self, "mutation_rate", effective_rate)

    @property
    def limit(self) -> int:
        return 10_000_000

    def init(self, problem: Problem, key: rng.Key, tally: Tally) -> tuple[CgpState, Tally]:
        population = first_population(problem, key, 1)
        state = CgpState(genomes.take_genomes(population, 0), rng.fold(key, 1), jnp.uint32(0))
        return state, tally.evaluate(problem, population)[1]

    def step(
        self, problem: Problem, key: rng.Key, state: CgpState, tally: Tally
    ) -> tuple[CgpState, Tally]:
        def run_step(lane: tuple) -> tuple[tuple, tuple]:
            final = _StepKernel(self, problem, *lane).run_generations()
            result = final.parent_genes, final.child_count, final.counts, final.best
            return result, (final.child, final.active, final.cache)

        budget = jnp.where(tally.finished, 0, tally.budget - tally.evaluations)
        lane = state, tally.errors, budget
        genes, child_count, counts, best = call_per_graph("breed", run_step, lane)
        state = CgpState(state.parent._replace(genes=genes), state.key, child_count)

        # Only the last best child can be an improvement. Record it at its own evaluation index.
        evaluations = tally.evaluations + counts.evaluations
        before = tally._replace(evaluations=tally.evaluations + best.evaluation - 1)
        score = Score(best.errors[None], counts.work[None], solved=best.solved[None])
        after = before.record(problem, genomes.stack_genomes(state.parent), score, ACCEPTED)
        return state, after._replace(
            evaluations=evaluations,
            finished=after.finished | (evaluations == tally.budget),
            too_deep=tally.too_deep + counts.too_deep,
            too_large=tally.too_large + counts.too_large,
        )


class _StepKernel:
    """One step of one run, whose parent has `errors`, with at most `budget` evaluations.

    XLA copies an array that one loop reads and the next writes, unless `make_dependent_zero`
    orders the two loops.
    """

    def __init__(
        self, method: CartesianGP, problem: Problem, initial: CgpState, errors: Array, budget: Count
    ) -> None:
        assert isinstance(problem.space, CartesianSpace)
        self.method = method
        self.problem, self.space = problem, problem.space
        self.initial, self.errors = initial, errors
        self.budget = budget
        rate = method.mutation_rate
        self.gap_thresholds = None if rate is None else compute_gap_thresholds(rate)

    def run_generations(self) -> GenerationState:
        """Run generations until the errors decrease or a limit of the step is reached."""
        genes, child_count = self.initial.parent.genes, self.initial.child_count
        zero = jnp.int32(0)
        max_children = _MAX_GENERATIONS_PER_STEP * self.method.offspring
        # The first steps are short, because on a GPU they are verified against slower plain XLA.
        quota = jnp.minimum(child_count + 1, self.space.evaluations_per_step).astype(jnp.int32)

        def should_continue(state: GenerationState) -> Array:
            is_within_limit = state.child_count - child_count < max_children
            is_unimproved = (state.best.errors == self.errors) & ~state.best.solved
            is_open = is_within_limit & is_unimproved
            return is_open & (state.counts.evaluations < jnp.minimum(quota, self.budget))

        best = BestOffspring(self.errors, jnp.bool_(False), zero, child_count, zero - 1)
        active = ActiveNodeIndex.from_genes(self.space, genes)
        counts = StepCounts(zero, zero, zero, zero)
        problem = self.problem
        cache = problem.allocate_cache() if isinstance(problem, IncrementalProblem) else zero
        cache = self._update_cache(cache, genes, active.get_parent_order(self.space))
        child = Mutant.from_genes(genes)
        state = GenerationState(genes, child, active, cache, child_count, counts, best)
        return lax.while_loop(should_continue, self._run_generation, state)

    def _run_generation(self, state: GenerationState) -> GenerationState:
        first_child = state.child_count

        def should_continue(state: GenerationState) -> Array:
            has_budget = state.counts.evaluations < self.budget
            is_incomplete = state.child_count - first_child < self.method.offspring
            return is_incomplete & has_budget & ~state.best.solved

        state = state._replace(best=state.best._replace(draw_count=jnp.int32(-1)))
        state = lax.while_loop(should_continue, self._try_child, state)
        return update_carry_if(state.best.draw_count >= 0, self._replace_parent, state)

    def _generate_child(self, state: GenerationState, index: Array, max_draws: ArrayLike) -> Mutant:
        key = rng.Key(*(rng.bits(self.initial.key, 2 * index + offset) for offset in range(2)))
        child = Mutant.from_genes(state.child.genes, state.child.log)
        arguments = (self.space, key, state.parent_genes, state.active, child)
        if self.gap_thresholds is None:
            return mutate_single_gene(*arguments)
        accumulate = self.method.mutation == "accumulate"
        return mutate_at_rate(*arguments, self.gap_thresholds, accumulate, max_draws)

    def _update_cache(self, cache: Array, genes: Array, order: EvaluationOrder) -> Array:
        if isinstance(self.problem, IncrementalProblem):
            return self.problem.update_cache(cache, genes, order)
        return cache

    def _score_child(self, child: Mutant, carry: tuple) -> tuple:
        active, cache, *_ = carry
        graph = self.initial.parent._replace(genes=child.genes)
        if isinstance(self.problem, IncrementalProblem):
            ranks = child.min_rank, child.max_rank
            active, order = active.compute_child_order(self.space, child.genes, *ranks)
            cache, score = self.problem.score_nodes(cache, child.genes, order)
        else:
            score = score_genome(self.problem, graph)
        solved = (score.errors == 0) & (self.errors > 0) if score.solved is None else score.solved
        return active, cache, score.errors, solved, score.work, jnp.int32(self.space.verdict(graph))

    def _try_child(self, state: GenerationState) -> GenerationState:
        """Generate and score the next child of `state`, update `best`, and undo the mutation."""
        child = self._generate_child(state, state.child_count, NO_SCORE)
        parent_result = (self.errors, jnp.bool_(False), jnp.int32(0), jnp.int32(ACCEPTED))
        active, cache, errors, solved, work, verdict = update_carry_if(
            child.has_active_change,
            partial(self._score_child, child),
            (state.active, state.cache, *parent_result),
        )
        is_counted = child.has_active_change | (self.method.mutation != "skip")
        increments = StepCounts(is_counted, work, verdict == TOO_DEEP, verdict == TOO_LARGE)
        counts = jax.tree.map(jnp.add, state.counts, increments)

        solved &= verdict == ACCEPTED
        is_eligible = solved | ((errors <= self.errors) & (verdict == ACCEPTED))
        # With accumulated mutations, a worse child falls back to its last neutral version.
        errors = jnp.where(is_eligible, errors, self.errors)
        draw_count = jnp.where(is_eligible, child.draw_count, child.previous_draw_count)
        is_eligible |= child.previous_draw_count > 0
        best = state.best
        is_best = solved | (is_eligible & ((best.draw_count < 0) | (errors < best.errors)))
        candidate = BestOffspring(errors, solved, counts.evaluations, state.child_count, draw_count)
        child = child._replace(draw_count=child.draw_count + make_dependent_zero(work))
        child = child._replace(genes=child.copy_logged_genes(state.parent_genes, child.genes))
        best = genomes.select_genomes(is_best, candidate, best)
        child_count = state.child_count + 1
        return GenerationState(state.parent_genes, child, active, cache, child_count, counts, best)

    def _replace_parent(self, state: GenerationState) -> GenerationState:
        """Regenerate the best child from its random words, and make it the parent."""
        space = self.space
        child = self._generate_child(state, state.best.child_index, state.best.draw_count)
        change = (child.genes, child.min_rank, child.max_rank)
        is_stale = materialise_values(state.active.is_stale(space, state.parent_genes, *change))

        def apply_change(carry: tuple[ActiveNodeIndex, Array]) -> tuple[ActiveNodeIndex, Array]:
            active, cache = carry
            active, order = active.compute_child_order(space, *change)
            cache = self._update_cache(cache, child.genes, order)
            zero = make_dependent_zero(cache.ravel()[0])
            order = order._replace(changed_start=order.changed_start + zero)
            active = update_carry_if(
                is_stale,
                lambda x: x.update_active_nodes(space, child.genes, order, child.max_rank),
                active,
            )
            return active, cache

        active, cache = update_carry_if(
            child.has_active_change, apply_change, (state.active, state.cache)
        )
        child = child._replace(draw_count=child.draw_count + make_dependent_zero(is_stale))
        genes = child.copy_logged_genes(child.genes, state.parent_genes)
        return state._replace(parent_genes=genes, child=child, active=active, cache=cache)
