"""Wilson and Heywood's sixteen cells, and the statistics of one cell's runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from jaxgp import stats
from jaxgp.ants.domain import ant_cell
from jaxgp.engine.cell import Cell
from jaxgp.papers.study import Request
from jaxgp.papers.wilson_heywood import published
from jaxgp.stats import Estimate, Runs
from jaxgp.stats.resampling import compute_percentile_rank

HYPER, THOUGHTFUL = "hyper", "thoughtful"
BOTH_BIASED, CROSSOVER_BIASED = "both biased", "crossover biased"
VARIANTS: dict[str, dict[str, Any]] = {
    HYPER: {"temperament": "hyper"},
    THOUGHTFUL: {},
    BOTH_BIASED: {"bias": "both"},
    CROSSOVER_BIASED: {"bias": "crossover"},
}
RESAMPLE_COUNT = 1000
# The tournament limit of a quick study, whose duration is that of its longest run.
QUICK_TOURNAMENTS = 10_000


def get_tournament_limit(request: Request) -> int:
    """Return the maximum number of tournaments per run, which is 10,000 if `request.quick`."""
    return QUICK_TOURNAMENTS if request.quick else published.MAX_TOURNAMENTS


class AntConfiguration(NamedTuple):
    """The settings of one cell: a key of `VARIANTS`, and the numbers of registers and pages."""

    variant: str
    registers: int
    pages: int

    def make_cell(self, request: Request) -> Cell:
        """Create the cell that runs this configuration on the trail of `request`."""
        label = f"{self.variant}, {self.registers} registers, {self.pages} pages"
        sizes: dict[str, Any] = {"registers": self.registers, "pages": self.pages}
        limits: dict[str, Any] = {
            "runs": request.runs,
            "tournaments": get_tournament_limit(request),
        }
        return ant_cell(
            request.trail, "linear", label=label, **sizes, **limits, **VARIANTS[self.variant]
        )


ALL_CONFIGURATIONS = [
    AntConfiguration(*settings) for settings in product(VARIANTS, (4, 8), (16, 32))
]


def _restrict_to_solved_runs(summary: Callable) -> Callable[[np.ndarray, np.ndarray], float]:
    return lambda tournaments, solved: summary(tournaments[solved]) if solved.any() else math.inf


# By the names in `published.Statistics`. Each is infinite for a study with no solved run.
STATISTICS = {
    "min_tournament": _restrict_to_solved_runs(np.min),
    "mean_tournament": _restrict_to_solved_runs(np.mean),
    "min_e": lambda *runs: stats.e_measure(*runs).minimum,
    "mean_e": lambda *runs: stats.e_measure(*runs).mean,
}


@dataclass(frozen=True)
class Sample:
    """One cell's runs, and the number of tournaments in each."""

    runs: Runs
    tournaments: np.ndarray

    @property
    def solved(self) -> np.ndarray:
        return np.asarray(self.runs.solved)

    @cached_property
    def effort(self) -> Estimate:
        return stats.effort(self.runs.evaluations, self.solved)

    def compute_statistic(self, name: str) -> float:
        """Compute the statistic `name` over all runs."""
        return float(STATISTICS[name](self.tournaments, self.solved))

    @cached_property
    def _resampled_statistics(self) -> dict[str, np.ndarray]:
        size = {"runs": published.RUN_COUNT, "studies": RESAMPLE_COUNT}
        return {
            name: stats.resample_studies(statistic, self.tournaments, self.solved, **size)
            for name, statistic in STATISTICS.items()
        }

    def summarise_resampled_statistic(self, name: str) -> Estimate:
        """Return the median and central 95% of statistic `name` in studies of the paper's size."""
        quantiles = (0.5, 0.025, 0.975)
        return Estimate(
            *np.quantile(
                self._resampled_statistics[name], quantiles, method="inverted_cdf"
            ).tolist()
        )

    def compute_percentile(self, name: str, value: float) -> float:
        """Return the percentile of `value` among resampled studies, with ties counting half."""
        return compute_percentile_rank(value, self._resampled_statistics[name])
