"""The `Problem` and the task for an ant trail."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxgp.ants import scoring
from jaxgp.ants.controllers import AntSpace
from jaxgp.ants.trail import Trail
from jaxgp.ants.trail_files import to_grid_text
from jaxgp.ants.world import World, make_world
from jaxgp.backend.batching import CPU_BLOCK_SIZE
from jaxgp.core.fields import traced
from jaxgp.core.genomes import Genome
from jaxgp.core.problem import Problem
from jaxgp.core.score import Score
from jaxgp.core.scoring import sum_case_errors


@dataclass(frozen=True)
class AntProblem(Problem):
    """A problem whose error is the number of uneaten pellets, with one case per pellet.

    `pellets` is the number of pellets in each part. If `credit` is set, a score's details are
    `SimulationResult.credit`.
    """

    world: World
    space: AntSpace
    food: int = traced(0)
    credit: bool = False
    pellets: tuple[int, ...] = ()
    observed: bool = False
    has_integer_errors = True

    @property
    def cpu_lanes(self) -> int:
        return CPU_BLOCK_SIZE

    @property
    def serial_threshold(self) -> int:
        return scoring.MAX_SERIAL_ANTS

    def with_behaviour(self) -> "AntProblem":
        return replace(self, observed=True)

    def score(self, genome: Genome) -> Score:
        return self.score_cases(genome) if self.observed else self._score_food(genome)

    def _score_food(self, genome: Genome) -> Score:
        result = scoring.score(self.world, self.space, genome, self.credit)
        return Score(
            self.food - result.food.sum(axis=-1, dtype=np.int32), result.steps, result.credit
        )

    @property
    def declared_case_count(self) -> int:
        return sum(self.pellets)

    def score_cases(self, genome: Genome) -> Score:
        uneaten, steps = scoring.find_uneaten_pellets(self.world, self.space, genome, self.pellets)
        score = self._score_food(genome) if self.credit else Score(sum_case_errors(uneaten), steps)
        return score._replace(cases=uneaten)


@dataclass(frozen=True)
class AntTask:
    """A trail and the representation of the programs that are evolved for it."""

    trail: Trail
    space: AntSpace
    credit: bool = False

    @property
    def name(self) -> str:
        return self.trail.name

    @cached_property
    def world(self) -> World:
        return make_world(self.trail)

    @property
    def checksum(self) -> int:
        return compute_trail_checksum(self.world)

    def problems(self) -> list[Problem]:
        trail = self.trail
        return [AntProblem(self.world, self.space, trail.food, self.credit, trail.pellets)]

    def describe(self) -> dict[str, Any]:
        return {
            "domain": "ants",
            "name": self.name,
            "checksum": self.checksum,
            "food": self.trail.food,
            "rules": self.trail.rules,
            # A published trail is third-party data, so results store its name and not its grid.
            "grid": None if self.trail.published else to_grid_text(self.trail),
            "space": self.space,
            "credit": self.credit,
        }


def compute_trail_checksum(world: World) -> int:
    """Compute the CRC-32 of the transition table of `world`."""
    return zlib.crc32(world.ahead.astype("<u4").tobytes())
