"""The interfaces of a problem, which scores one genome, and of a task, which holds problems.

Spaces, problems and methods are frozen dataclasses. Their floats, arrays and `traced()` fields are
passed to compiled code as data, so they can change without recompilation. Their other fields are
compile-time constants.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import jax
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp import rng
from jaxgp.core import genomes
from jaxgp.core.cases import unpack_cases
from jaxgp.core.genomes import Genome
from jaxgp.core.score import Score
from jaxgp.core.space import Space

# An optional key of `Problem.results`: the success test on the host, which overrides that of the
# search. A run whose solution fails it is repeated on `Domain.with_verification(task)`.
VERIFIED_SOLVED = "verified solved"


class Problem(ABC):
    """A fitness function over the genomes of a space. Only `space` and `score` are required.

    Attributes:
        space: The representation: a field, a property or a class attribute.
        has_integer_errors: Declares int32 errors and the default success test, which avoids tracing
            `score` to infer them.
        is_batch_invariant: Declares that float errors do not depend on the batch size.
    """

    has_integer_errors: ClassVar[bool] = False
    is_batch_invariant: ClassVar[bool] = False

    if TYPE_CHECKING:

        @property
        def space(self) -> Space: ...

    @abstractmethod
    def score(self, genome: Genome) -> Any:
        """Evaluate one genome.

        Args:
            genome: A genome of `space`.

        Returns:
            A `Score`, a scalar error, or an array of case errors, which are summed.
        """

    def score_cases(self, genome: Genome) -> Any:
        """Evaluate one genome, including the case errors that `score` may omit for speed.

        Args:
            genome: A genome of `space`.

        Returns:
            Any result that `score` may return. The default calls `score`.
        """
        return self.score(genome)

    def score_sample(self, genome: Genome, chosen: Array) -> Any:
        """Evaluate one genome on a subset of the cases, for down-sampling.

        Args:
            genome: A genome of `space`.
            chosen: The indices of the cases.

        Returns:
            A result like that of `score_cases`, with one error for each index in `chosen`.

        Raises:
            NotImplementedError: By default. Down-sampling then evaluates all cases.
        """
        raise NotImplementedError

    def errors_by_case(self, genome: Genome) -> Array:
        """Compute the error on each case, such as a row or a pellet.

        Args:
            genome: A genome of `space`.

        Returns:
            The unpacked case errors, or the total error if the problem has no cases.
        """
        score = self.score_cases(genome)
        if isinstance(score, Score):
            score = score.errors if score.cases is None else score.cases
        return unpack_cases(score)

    @property
    def declared_case_count(self) -> int | None:
        """The number of cases, or None to infer it by tracing `score_cases`."""
        return None

    def with_behaviour(self) -> "Problem":
        """Enable `Score.behaviour`, which `score` may otherwise omit for speed.

        Returns:
            A problem whose scores include their behaviour. The default is this problem.
        """
        return self

    def columns(self, genome: Genome) -> Mapping[str, ArrayLike]:
        """Compute additional columns of `runs.csv` in JAX.

        Args:
            genome: The best genome of a finished run.

        Returns:
            A scalar for each column name.
        """
        return {}

    def column_types(self) -> dict[str, type]:
        """Declare the columns that `results` returns.

        Returns:
            `int` or `float` for each column name. The default is inferred from `columns`.
        """
        if type(self).columns is Problem.columns:
            return {}
        shapes = jax.eval_shape(lambda key: dict(self.columns(self.space.draw(key))), rng.key(0))
        return {name: float if x.dtype.kind == "f" else int for name, x in shapes.items()}

    def results(self, best: Genome) -> tuple[Sequence[str | bytes], Mapping[str, Any]]:
        """Compute the stored texts and columns of finished runs on the host.

        Args:
            best: The best genome of each run, as NumPy arrays stacked along the first axis.

        Returns:
            A text for each genome, and an array for each column name. A column named `errors`
            replaces the search's float errors.
        """
        columns = genomes.map_in_chunks(self.columns, best) if self.column_types() else {}
        return self.space.to_texts(best), columns

    @property
    def cpu_lanes(self) -> int:
        """The number of genomes that one CPU core should score in a batch."""
        return 1024

    @property
    def serial_threshold(self) -> int:
        """The number of genomes that a CPU core scores serially in the time of one full batch."""
        return 0


class Task(Protocol):
    """A named problem as users specify it. A run solves each of its `problems` independently."""

    @property
    def name(self) -> str: ...

    @property
    def checksum(self) -> int:
        """A checksum of the target, trail or data, which gives each task its own random stream."""

    def problems(self) -> Sequence[Problem]: ...

    def describe(self) -> dict[str, Any]:
        """Return the task's manifest entry, including the keys `domain`, `name` and `checksum`."""
