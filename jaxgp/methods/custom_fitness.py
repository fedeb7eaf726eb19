"""Tasks and problems that are scored by a user-defined fitness function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxgp.core.behaviour import summarise_behaviour
from jaxgp.core.genomes import Genome
from jaxgp.core.problem import VERIFIED_SOLVED, Problem, Task
from jaxgp.core.score import Score
from jaxgp.core.scoring import normalise_score, score_genome
from jaxgp.core.space import Space

type Fitness = Callable[[Any, Genome], Any]


@dataclass(frozen=True)
class RescoredProblem(Problem):
    """The `inner` problem, with its errors replaced by those that `fitness` returns."""

    inner: Problem
    fitness: Fitness
    observed: bool = False

    @property
    def space(self) -> Space:
        return self.inner.space

    @property
    def cpu_lanes(self) -> int:
        return self.inner.cpu_lanes

    def with_behaviour(self) -> "RescoredProblem":
        return replace(self, inner=self.inner.with_behaviour(), observed=True)

    def score(self, genome: Genome) -> Score:
        result = self.fitness(self.inner, genome)
        if not isinstance(result, Score):
            default_score = score_genome(self.inner, genome)
            result = Score(result, default_score.work, default_score.details)
        if self.observed and result.behaviour is None:
            behaviour = summarise_behaviour(self.space, genome, score_genome(self.inner, genome))
            result = result._replace(behaviour=behaviour)
        return normalise_score(result, "a fitness function")

    def column_types(self) -> dict[str, type]:
        return {
            name: dtype for name, dtype in self.inner.column_types().items() if name != "errors"
        }

    def results(self, best: Genome) -> tuple[Sequence[str | bytes], Mapping[str, Any]]:
        texts, columns = self.inner.results(best)
        # The fitness function defines success, so the inner problem's test does not apply.
        return texts, {name: column for name, column in columns.items() if name != VERIFIED_SOLVED}


@dataclass(frozen=True)
class WrappedTask:
    """A base class for tasks that modify the problems of an `inner` task."""

    inner: Task

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def checksum(self) -> int:
        return self.inner.checksum


@dataclass(frozen=True)
class RescoredTask(WrappedTask):
    """A task scored by `fitness(problem, genome)`, which returns errors or a `Score`."""

    fitness: Fitness

    def problems(self) -> list[Problem]:
        return [RescoredProblem(problem, self.fitness) for problem in self.inner.problems()]

    def describe(self) -> dict[str, Any]:
        return {**self.inner.describe(), "fitness": self.fitness}
