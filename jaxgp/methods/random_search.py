"""Random generate and test (RGAT), the baseline of Koza's *Genetic Programming*, chapter 9."""

from dataclasses import dataclass

from jaxgp import rng
from jaxgp.core.method import Method, first_population
from jaxgp.core.problem import Problem
from jaxgp.core.tally import Tally


@dataclass(frozen=True)
class RandomSearch(Method):
    """A search whose candidates are independent random genomes."""

    @property
    def batch(self) -> int:
        return 50

    def init(self, problem: Problem, key: rng.Key, tally: Tally) -> tuple[tuple, Tally]:
        return (), tally.evaluate(problem, first_population(problem, key, self.batch))[1]

    def step(
        self, problem: Problem, key: rng.Key, state: tuple, tally: Tally
    ) -> tuple[tuple, Tally]:
        return self.init(problem, key, tally)
