"""Lang's target functions, and the experiments on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from jaxgp.circuits.domain import circuit_cell
from jaxgp.engine.cell import Cell
from jaxgp.papers.lang.published import COSTS, HARDEST, POPULATION_TARGET
from jaxgp.papers.study import Request
from jaxgp.stats import Runs
from jaxgp.storage.result import CellResult

INPUT_COUNT, GATE_COUNT, POPULATION = 3, 20, 50
FULL_TRIALS = 1000
# GP solves the two parity rules in about 1 of 1,500 trials, and they dominate the mean cost ratio.
TRIALS_ON_HARDEST = 20_000
LARGER_POPULATIONS = (100, 200, 500, 1000)


def compute_permutation_class(rule: int) -> frozenset[int]:
    """Return the rules that are equivalent to `rule` under permutation of the inputs."""

    def permute_inputs(order: tuple[int, ...]) -> int:
        return sum(
            (rule >> row & 1) << sum((row >> old & 1) << new for new, old in enumerate(order))
            for row in range(2**INPUT_COUNT)
        )

    return frozenset(map(permute_inputs, permutations(range(INPUT_COUNT))))


def list_targets() -> list[int]:
    """Return the rule that the paper lists for each permutation class, in ascending order."""
    classes = {compute_permutation_class(rule) for rule in range(2**2**INPUT_COUNT)}
    return sorted(rule for members in classes for rule in members & COSTS.keys())


@dataclass(frozen=True)
class Evidence:
    """The data on which Lang's claims are tested.

    Attributes:
        solution_probability: By target, the probability that a random circuit solves it.
        gp: By target, GP's runs.
        climbing: By target, hill climbing's runs.
        gp_on_hardest: All GP runs on the five hardest targets, which may be more than in `gp`.
        populations: By population size, GP's runs on `POPULATION_TARGET`.
        ramped: Like `populations`, with the ramped initialisation that Koza usually used.
    """

    solution_probability: Mapping[int, float]
    gp: Mapping[int, Runs]
    climbing: Mapping[int, Runs]
    gp_on_hardest: Mapping[int, Runs]
    populations: Mapping[int, Runs]
    ramped: Mapping[int, Runs]

    @property
    def rules_by_difficulty(self) -> list[int]:
        # Rounding makes the order of equally probable targets independent of floating-point error.
        return sorted(
            self.gp, key=lambda rule: (round(1 / self.solution_probability[rule], 2), rule)
        )


@dataclass(frozen=True)
class Searches:
    """Cell results: `gp` and `climbing` by target, `populations` and `ramped` by size."""

    trials: int
    gp: dict[int, CellResult]
    climbing: dict[int, CellResult]
    populations: dict[int, CellResult]
    ramped: dict[int, CellResult]

    def build_evidence(self, probabilities: np.ndarray) -> Evidence:
        """Combine the runs with `probabilities`, each rule's probability in a random circuit."""

        def get_first_trials(cell: CellResult) -> Runs:
            return Runs(*(np.asarray(column)[: self.trials] for column in cell.data[:2]))

        gp = {rule: get_first_trials(cell) for rule, cell in self.gp.items()}
        larger = {size: cell.data for size, cell in self.populations.items()}
        return Evidence(
            solution_probability={rule: float(probabilities[rule]) for rule in gp},
            gp=gp,
            climbing={rule: cell.data for rule, cell in self.climbing.items()},
            gp_on_hardest={rule: self.gp[rule].data for rule in HARDEST},
            populations={POPULATION: self.gp[POPULATION_TARGET].data, **larger},
            ramped={size: cell.data for size, cell in self.ramped.items()},
        )


def run_searches(request: Request) -> Searches:
    """Run GP and hill climbing on every target, and GP with each population size."""
    rules = list_targets()
    trials = request.runs
    is_full = trials >= FULL_TRIALS
    hardest_trials = max(trials, TRIALS_ON_HARDEST) if is_full else trials
    cells = [circuit_cell(x, "gp", runs=hardest_trials if x in HARDEST else trials) for x in rules]
    cells += [circuit_cell(x, "hill-climb", runs=trials) for x in rules]
    *intermediate, largest = (
        _make_population_cell(size, trials, "gp") for size in LARGER_POPULATIONS
    )
    *results, largest_result = request.run_cells("targets", [*cells, largest])
    gp = dict(zip(rules, results[: len(rules)], strict=True))
    climbing = dict(zip(rules, results[len(rules) :], strict=True))
    # Each population size needs a compilation, so intermediate sizes run only if `is_full`.
    # They are a separate experiment, so that the study can later be extended to include them.
    uniform = request.run_cells("populations", intermediate) if is_full else []
    *smaller, largest = (
        _make_population_cell(size, trials, "ramped gp", initialisation="ramped")
        for size in (POPULATION, *LARGER_POPULATIONS)
    )
    ramped = request.run_cells("ramped-populations", smaller) if is_full else []
    ramped += request.run_cells("ramped", [largest])
    uniform_by_size = {cell.settings["generation"]: cell for cell in [*uniform, largest_result]}
    ramped_by_size = {cell.settings["generation"]: cell for cell in ramped}
    return Searches(trials, gp, climbing, uniform_by_size, ramped_by_size)


def _make_population_cell(size: int, trials: int, name: str, **settings: Any) -> Cell:
    label = f"{name} {size}"
    return circuit_cell(
        POPULATION_TARGET, "gp", population=size, runs=trials, label=label, **settings
    )
