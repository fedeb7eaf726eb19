"""Hill climbing and splice climbing, replayed from the candidates that they scored."""

import jax
import numpy as np
import pytest

from jaxgp import rng
from jaxgp.ants.machine import MachineSpace, UnbiasedMachineSpace
from jaxgp.ants.splice_climbing import SpliceClimbing
from jaxgp.methods.hill_climbing import HillClimbing
from jaxgp.trees import TreeSpace
from tests.methods.toys import Toy, spy_on_init, spy_on_step
from tests.reference_checks import make_keys
from tests.trees import reference_trees as reference


def trace_search(method, problem, steps):
    """Return the initial genome, and each step's candidates and accepted genome."""

    def take_step(carry, key):
        state, tally, candidates = spy_on_step(method, problem, key, *carry)
        return (state, tally), (candidates, state.genome)

    def run_search(key):
        state, tally, first = spy_on_init(method, problem, key)
        return first[0], jax.lax.scan(take_step, (state, tally), make_keys(steps))[1]

    first, (candidates, accepted) = jax.device_get(jax.jit(run_search)(rng.key(1)))
    return first, zip(candidates, accepted, strict=True)


@pytest.mark.slow
def test_hill_climbing_alternates_crossover_and_random_genomes_and_accepts_ties():
    def compute_errors(genome):
        return 1 + (genome[:4] != 1).sum()

    def is_subtree_replacement(child, parent):
        points = range(reference.count_nodes(parent))
        subtrees = set(reference.list_subtrees(child))
        return any(
            reference.replace_subtree(parent, point, subtree) == child
            for point in points
            for subtree in subtrees
        )

    space = TreeSpace(reference.BINARY, gates=6, max_size=31)
    current, steps = trace_search(HillClimbing(), Toy(space, compute_errors), 200)
    visited = set()
    for candidates, accepted in steps:
        crossover_child, random_candidate, parent = (
            reference.unpack_tree(reference.BINARY, x) for x in (*candidates, current)
        )
        assert (
            is_subtree_replacement(crossover_child, parent)
            and reference.count_nodes(random_candidate) == 13
        )
        for candidate in candidates:
            current = candidate if compute_errors(candidate) <= compute_errors(current) else current
        assert np.array_equal(accepted, current)
        visited.add(bytes(accepted))
    assert len(visited) > 30


@pytest.mark.parametrize(("space_type", "draws"), [(MachineSpace, 1), (UnbiasedMachineSpace, 64)])
def test_splice_climbing_accepts_improvements_and_smaller_ties_and_restarts(space_type, draws):
    def compute_errors(genome):
        return 30 - (genome[:, 0, 0] == 1).sum()

    def count_states(genome):
        return space.to_text(genome).count("(") - 1

    space = space_type(12, 5)
    stalled_steps = restarts = 0
    sizes = set()
    remaining_draws = draws - 1
    parent, steps = trace_search(SpliceClimbing(patience=15), Toy(space, compute_errors), 1500)
    for (child,), accepted in steps:
        assert count_states(space.from_text(space.to_text(child))) == count_states(child)
        sizes.add(count_states(child))
        if stalled_steps == 15:
            assert count_states(child) == 5
            parent, stalled_steps, restarts = child, 0, restarts + 1
            remaining_draws = draws - 1
        else:
            assert count_states(child) == 5 or not remaining_draws
            stalled_steps = (
                0
                if remaining_draws or compute_errors(child) < compute_errors(parent)
                else stalled_steps + 1
            )
            remaining_draws = max(remaining_draws - 1, 0)
            parent = min(
                child, parent, key=lambda genome: (compute_errors(genome), count_states(genome))
            )
        assert np.array_equal(accepted, parent)
    assert restarts > 10 and sizes >= set(range(5, 13)) and min(sizes) < 5
