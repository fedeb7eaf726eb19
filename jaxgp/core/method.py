"""The interface of a search method, and the protocols of its optional capabilities."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax

from jaxgp import rng
from jaxgp.backend.cuda.launcher import wrap_gpu_kernel
from jaxgp.core.genomes import Genome
from jaxgp.core.problem import Problem
from jaxgp.core.scoring import count_cases
from jaxgp.core.tally import Tally

MAX_POPULATION = 10_000_000


class Individuals(NamedTuple):
    """A population with its errors.

    Attributes:
        genomes: A batch of genomes.
        errors: The errors of each genome.
        behaviours: The `BehaviourSummary` of each genome, or None to have the genomes rescored.
    """

    genomes: Genome
    errors: Any
    behaviours: Any = None


class Method(ABC):
    """One run of a search, as two pure functions. Subclass it as a frozen dataclass of settings.

    The state is any pytree of arrays with fixed shapes. Each call receives a new key, and scores
    its candidates with `tally.evaluate`.

    Attributes:
        all_outputs: Whether one genome computes all outputs of a truth table.
        prefers_gpu: False if a step is a long serial computation. The method then runs on a GPU
            only on request.
    """

    all_outputs = False
    prefers_gpu = True

    @abstractmethod
    def init(self, problem: Any, key: rng.Key, tally: Tally) -> tuple[Any, Tally]:
        """Start a run.

        Args:
            problem: The problem to solve.
            key: The random key of this call.
            tally: The run's empty tally.

        Returns:
            The initial state and the updated tally.
        """

    @abstractmethod
    def step(self, problem: Any, key: rng.Key, state: Any, tally: Tally) -> tuple[Any, Tally]:
        """Advance a run by one step.

        Args:
            problem: The problem to solve.
            key: The random key of this call.
            state: The state that the previous call returned.
            tally: The tally that the previous call returned.

        Returns:
            The new state and the updated tally.
        """

    @property
    def limit(self) -> int:
        """The number of evaluations at which a run ends, unless a budget is given."""
        return 1250

    @property
    def batch(self) -> int:
        """The approximate number of candidates per step, which is used to size the slot pool."""
        return 1

    @property
    def generation(self) -> int:
        """The evaluations per generation. Koza's effort is rounded up to a multiple of this."""
        return 1

    @property
    def keeps_front(self) -> bool:
        """Whether to store the Pareto front, on errors and size, of the last `individuals`."""
        return False

    @property
    def samples_cases(self) -> bool:
        """Whether selection uses a sample of the cases. Runs then consist of whole generations."""
        return False

    @property
    def default_run_count(self) -> int | None:
        """The default number of runs, or None for that of the domain."""
        return None

    def individuals(self, state: Any) -> Individuals | None:
        """Return the population, for statistics by generation and for `keeps_front`.

        Args:
            state: A state that `init` or `step` returned.

        Returns:
            The population, or None if the method's steps are not generations.
        """
        return None

    def bind_problem(self, problem: Problem) -> "Method":
        """Derive the fields that depend on the problem.

        Args:
            problem: The problem to solve.

        Returns:
            The method with those fields set.

        Raises:
            InputError: If the method does not support `problem`.
        """
        return self

    def count_cases_per_evaluation(self, problem: Problem) -> Fraction | None:
        """Count the fitness cases that one evaluation scores.

        Args:
            problem: The problem to solve.

        Returns:
            The mean number of cases, or None if `problem` has no errors by case.
        """
        case_count = count_cases(problem)
        return Fraction(case_count) if case_count else None

    def get_step_columns(self) -> dict[str, int]:
        """Return the columns of `runs.csv` that are derived from a run's step count.

        Returns:
            For each column name, the factor by which the step count is multiplied.
        """
        return {}


@runtime_checkable
class SupportsBehaviours(Protocol):
    """A method that can keep the behaviours of its population, so that it is not rescored.

    Attributes:
        keeps_behaviours: Whether `individuals` includes each `Score.behaviour` of an observed run.
    """

    keeps_behaviours: bool


class Solution(NamedTuple):
    """The serialised program of a solved run, and its size."""

    text: str
    size: int


class PostOptimiser(Protocol):
    """A resumable optimisation of all of a cell's solutions together.

    Attributes:
        total: The progress at which the optimisation is done.
        unit: The unit of `total`, for display.
    """

    total: int
    unit: str

    @property
    def is_done(self) -> bool: ...

    def run_chunk(self) -> tuple[int, str]:
        """Run one chunk of work, and return the total progress and a status message."""

    def serialise_state(self) -> bytes:
        """Return the state from which a later optimiser resumes."""

    def get_results(self) -> dict[int, Solution]:
        """Return the solutions that have become smaller, by run index."""

    def get_settings(self) -> dict[str, Any]:
        """Return the method settings that record the amount of optimisation completed."""


@runtime_checkable
class SupportsPostOptimisation(Protocol):
    """A method that optimises a cell's solutions after all of its runs have finished."""

    def create_post_optimiser(
        self, task: Any, seed: int, solutions: Mapping[int, Solution], saved: bytes | None
    ) -> PostOptimiser:
        """Create a `PostOptimiser` for `solutions`, resuming from `saved` if it holds a state.

        Args:
            task: The cell's task.
            seed: The experiment's seed.
            solutions: The solutions, by run index.
            saved: The state of an earlier optimiser, or None if there was none. It is empty if
                the solutions were optimised before but that state was not kept.

        Returns:
            An optimiser that starts, or resumes, on `solutions`.
        """


def first_population(problem: Problem, key: rng.Key, count: int) -> Genome:
    """Draw an initial population.

    Given the key of `init`, every method gets the same genomes in the same order.

    Args:
        problem: The problem from whose space the genomes are drawn.
        key: A random key.
        count: The number of genomes.

    Returns:
        A batch of `count` genomes.
    """
    return jax.vmap(wrap_gpu_kernel("draw", problem.space.draw))(rng.split(key, count))
