"""Tests page-based GP with tagged instructions that identify their parent and index."""

from collections import Counter
from itertools import count, permutations, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgp import rng
from jaxgp.ants import LinearSpace
from jaxgp.ants.page_based import PageBasedGP
from tests.methods.toys import Toy, override_settings, spy_on_init, spy_on_step
from tests.reference_checks import assert_distribution, assert_rate, make_keys

LENGTH, RUNS = 12, 8000
INDICES = np.arange(LENGTH)
ERRORS = (5, 3, 9, 5, 7)
NO_VARIATION = {"crossover_rate": 0.0, "mutation_rate": 0.0, "swap_rate": 0.0}


class TaggedSpace(LinearSpace):
    """A space in which each instruction is 16 * its program's tag + its index."""

    def draw(self, key):
        indices = jnp.arange(self.width)
        return jnp.where(indices < LENGTH, 16 * rng.below(key, 256) + indices, -1).astype(jnp.int16)


def make_problem(errors_by_tag, credit=None):
    return Toy(TaggedSpace(16, pages=3), lambda genome: errors_by_tag[genome[0] >> 4], credit)


def make_method(**settings):
    return override_settings(PageBasedGP(len(ERRORS), patience=3), **settings)


@jax.jit
def init_run(key, errors_by_tag, credit=None):
    return spy_on_init(make_method(), make_problem(errors_by_tag, credit), key)


@jax.jit
def step_runs(keys, runs, errors_by_tag, credit, settings):
    def step_run(key, run):
        return spy_on_step(make_method(**settings), make_problem(errors_by_tag, credit), key, *run)

    return jax.vmap(step_run)(keys, runs)


class RunBatch:
    """A batch of runs with one initial population of distinct tags and the given `errors`."""

    def __init__(self, errors=ERRORS, credit=None):
        self.errors, self.seeds = np.ones(256, np.int32), count()
        self.credit = None if credit is None else np.int32([credit.get(n, 0) for n in range(16)])
        for key in map(rng.key, count()):
            self.tags = (np.asarray(init_run(key, self.errors)[2])[:, 0] >> 4).tolist()
            if len(set(self.tags)) == len(errors):
                break
        self.errors[self.tags] = errors
        first = init_run(key, self.errors, self.credit)[:2]
        self.runs = jax.tree.map(lambda x: np.broadcast_to(x, (RUNS, *x.shape)), first)

    def sample_offspring(self, keep=False, **settings):
        settings = NO_VARIATION | {"bias_mutation": False} | settings
        *runs, evaluated = jax.device_get(
            step_runs(
                make_keys(RUNS, next(self.seeds)), self.runs, self.errors, self.credit, settings
            )
        )
        self.runs = tuple(runs) if keep else self.runs
        assert (evaluated[..., LENGTH:] == -1).all() and (evaluated[..., :LENGTH] >> 12 == 0).all()
        return evaluated[..., :LENGTH]


def test_tournament_replaces_worst_two_of_four_with_offspring():
    runs, populations = RunBatch(), {tuple(range(len(ERRORS))): 1}
    for _ in range(3):
        parents, next_populations = Counter(), Counter()
        for ants, weight in populations.items():
            for drawn in permutations(range(len(ants)), 4):
                ranked = [ants[k] for k in sorted(drawn, key=lambda k: ERRORS[ants[k]])]
                parents[tuple(runs.tags[ant] for ant in ranked[:2])] += weight
                non_participants = [ant for k, ant in enumerate(ants) if k not in drawn]
                next_populations[tuple(sorted(non_participants + 2 * ranked[:2]))] += weight
        assert_distribution(
            map(tuple, (runs.sample_offspring(keep=True)[:, :, 0] >> 4).tolist()), parents
        )
        populations = next_populations


def find_exchanged_pages(children, size):
    """Return the indices of the two exchanged pages for each pair that was crossed."""
    tags, pages = children >> 4, []
    foreign = tags != np.median(tags, axis=-1, keepdims=True)
    for pair, marks in zip(children, foreign, strict=True):
        if marks.any():
            one, other = marks.argmax(axis=1) // size
            assert np.array_equal(marks, [[one], [other]] == INDICES // size)
            assert (pair[marks] & 15).tolist() == [*INDICES.reshape(-1, size)[[other, one]].flat]
            pages.append((one, other))
    return pages


def test_crossover_exchanges_independently_chosen_pages():
    pages = find_exchanged_pages(RunBatch().sample_offspring(crossover_rate=0.6), 4)
    assert_rate(np.arange(RUNS) < len(pages), 0.6)
    assert_distribution(pages, dict.fromkeys(product(range(3), repeat=2), 1))


def test_page_size_cycles_4_1_2_without_improvement():
    runs, sizes = RunBatch(), []
    for tournament in range(14):
        moved = (runs.sample_offspring(crossover_rate=1.0) & 15 != INDICES).sum(axis=-1)
        (size,) = set(moved[moved > 0].tolist())
        sizes.append(size)
        if tournament == 4:
            runs.errors[:] = 2
        runs.sample_offspring(keep=True)
    assert sizes == [4, 4, 4, 1, 1, 1, 1, 1, 2, 2, 2, 4, 4, 4]


def find_mutation_masks(children):
    tags = np.median(children >> 4, axis=-1, keepdims=True).astype(int)
    noise = children ^ (16 * tags + INDICES)
    assert (noise != 0).sum(axis=-1).max() == 1
    return noise


def test_mutation_xors_one_uniform_instruction_with_twelve_random_bits():
    noise = find_mutation_masks(RunBatch().sample_offspring(mutation_rate=0.5))
    rate = 0.5 * 4095 / 4096
    assert_rate(noise.any(axis=-1).all(axis=-1), rate**2)
    assert_distribution(noise.nonzero()[-1], dict.fromkeys(range(LENGTH), 1))
    for bit in range(12):
        assert_rate(noise[noise != 0] >> bit & 1 == 1, 2048 / 4095)


def test_a_swap_exchanges_two_independent_instructions():
    probabilities = Counter({tuple(INDICES): 0.3})
    for one, other in product(INDICES, repeat=2):
        swapped = INDICES.copy()
        swapped[[one, other]] = other, one
        probabilities[tuple(swapped)] += 0.7 / LENGTH**2
    orders = RunBatch().sample_offspring(swap_rate=0.7).reshape(-1, LENGTH) & 15
    assert_distribution(map(tuple, orders), probabilities)


@pytest.mark.parametrize(
    ("credit", "pages"),
    [
        ({0: 1, 3: 2, 9: 5}, {1: 3, 2: 5}),
        ({1: 2, 4: 1}, {0: 2, 2: 1}),
        ({}, {0: 1, 1: 1, 2: 1}),
    ],
)
def test_biased_operators_sample_in_proportion_to_credit(credit, pages):
    runs, uniform = RunBatch(credit=credit), dict.fromkeys(range(LENGTH), 1)
    pairs = {(a, b): pages[a] * pages[b] for a, b in product(pages, repeat=2)}
    assert_distribution(find_exchanged_pages(runs.sample_offspring(crossover_rate=1.0), 4), pairs)
    for biased in (False, True):
        indices = find_mutation_masks(
            runs.sample_offspring(mutation_rate=1.0, bias_mutation=biased)
        ).nonzero()[-1]
        assert_distribution(indices, credit if biased and credit else uniform)
