"""A run's Pareto front: the programs of its last population that are not dominated."""

from types import MethodType
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgp.base.serialised_names import serialised_names
from jaxgp.core.genomes import Genome, map_in_chunks, take_genomes
from jaxgp.core.method import Individuals
from jaxgp.core.problem import Problem
from jaxgp.core.scoring import score_genome
from jaxgp.core.tally import Tally


@serialised_names("genomes", "errors", "sizes")
class ParetoCandidates(NamedTuple):
    """A copy of a run's last population, since a slot keeps stepping after its run has finished."""

    genomes: Genome
    errors: Any
    sizes: Any

    @classmethod
    def from_population(cls, problem: Problem, population: Individuals) -> "ParetoCandidates":
        genomes = population.genomes
        return cls(genomes, population.errors, jax.vmap(problem.space.size)(genomes))


def find_nondominated_indices(
    runs: np.ndarray, errors: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return the indices of each run's Pareto front on `errors` and `sizes`, by run and size."""
    order = np.lexsort((errors, sizes, runs))
    # The offset puts each run's ranks below those of earlier runs, restarting the running minimum.
    ranks = np.unique(errors, return_inverse=True)[1][order] - len(order) * runs[order]
    return order[np.diff(np.minimum.accumulate(ranks), prepend=len(order)) < 0]


def rescore_on_all_cases(problem: Problem, candidates: ParetoCandidates) -> ParetoCandidates:
    """Return `candidates` with their down-sampled errors replaced by errors on all cases."""
    genomes = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), candidates.genomes)
    # As a bound method, the function is compiled once for each problem.
    errors = map_in_chunks(MethodType(_compute_errors, problem), genomes)
    return candidates._replace(errors=errors.reshape(candidates.errors.shape))


def _compute_errors(problem: Problem, genome: Genome) -> Any:
    return score_genome(problem, genome).errors


def compute_fronts(
    problem: Problem, candidates: ParetoCandidates, tally: Tally
) -> tuple[np.ndarray, dict, Any]:
    """Compute the Pareto fronts of several runs.

    A run's best genome is also a candidate. Any with lower errors was scored after the end of the
    run, and is ignored.

    Args:
        problem: The runs' problem.
        candidates: The last population of each run.
        tally: The tally of each run.

    Returns:
        For the points of all fronts: the index of each one's run, their columns, and their
        serialised programs.
    """
    points = jax.tree.map(
        lambda best, others: np.concatenate([best[:, None], others], axis=1),
        ParetoCandidates(tally.best, tally.errors, tally.size),
        candidates,
    )
    runs, members = np.nonzero(points.errors >= tally.errors[:, None])
    indices = find_nondominated_indices(
        runs, points.errors[runs, members], points.sizes[runs, members]
    )
    runs = runs[indices]
    front = take_genomes(points, (runs, members[indices]))
    programs, problem_columns = problem.results(front.genomes)
    columns = {"size": front.sizes, "errors": front.errors, **problem_columns}
    # The problem may have recomputed the errors.
    indices = find_nondominated_indices(runs, columns["errors"], front.sizes)
    return runs[indices], take_genomes(columns, indices), [programs[index] for index in indices]
