"""Rules that decide a paper's claim from a confidence interval."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxgp import stats
from jaxgp.stats import Estimate, Runs

HOLDS, FAILS, UNDECIDED, UNTESTED = "holds", "fails", "cannot tell", "not tested"
# An estimate agrees with a published value if their ratio is between 1/2 and 2.
AGREEMENT_FACTOR = 2
# The minimum run count for which the confidence intervals are calibrated.
MIN_RUN_COUNT = 20


class Verdict(NamedTuple):
    """The outcome of testing a claim. `key` is the claim's stable, machine-readable identifier."""

    key: str
    claim: str
    outcome: str
    evidence: str

    def apply_min_run_count(self, *groups: Runs) -> "Verdict":
        """Return this verdict, or an UNDECIDED copy if one of `groups` has fewer than 20 runs."""
        run_count = min(np.size(group.solved) for group in groups)
        if run_count >= MIN_RUN_COUNT:
            return self
        reason = f"A verdict needs {MIN_RUN_COUNT} runs, not {run_count}."
        return self._replace(outcome=UNDECIDED, evidence=f"{self.evidence} {reason}")


def _select_outcome(holds: bool, fails: bool) -> str:
    if fails:
        return FAILS
    return HOLDS if holds else UNDECIDED


def evaluate_greater_than_claim(estimate: Estimate, threshold: float) -> str:
    """Return HOLDS if `estimate`'s interval is above `threshold`, FAILS if below, or UNDECIDED."""
    return _select_outcome(estimate.low > threshold, estimate.high < threshold)


def evaluate_less_than_claim(estimate: Estimate, threshold: float) -> str:
    """Return HOLDS if `estimate`'s interval is below `threshold`, FAILS if above, or UNDECIDED."""
    return _select_outcome(estimate.high < threshold, estimate.low > threshold)


def evaluate_agreement_claim(estimate: Estimate, published: float) -> str:
    """Return the outcome of the claim that `estimate` is within a factor of 2 of `published`."""
    return evaluate_conjunction(
        [
            evaluate_greater_than_claim(estimate, published / AGREEMENT_FACTOR),
            evaluate_less_than_claim(estimate, published * AGREEMENT_FACTOR),
        ]
    )


def evaluate_conjunction(outcomes: Iterable[str]) -> str:
    """Return HOLDS if all `outcomes` hold, FAILS if any fails, and otherwise UNDECIDED."""
    distinct_outcomes = set(outcomes)
    return _select_outcome(distinct_outcomes == {HOLDS}, FAILS in distinct_outcomes)


def evaluate_majority_claim(outcomes: list[str]) -> str:
    """Return HOLDS if over half of `outcomes` hold, FAILS if at least half fail, or UNDECIDED."""
    half = len(outcomes) / 2
    return _select_outcome(outcomes.count(HOLDS) > half, outcomes.count(FAILS) >= half)


def pool_runs(groups: Iterable[Runs]) -> Runs:
    """Concatenate the runs of `groups` into one group."""
    evaluations, solved = zip(*(group[:2] for group in groups), strict=True)
    return Runs(np.concatenate(evaluations), np.concatenate(solved))


def estimate_cost(runs: Runs) -> Estimate:
    """Estimate the candidates per solution of `runs`."""
    return stats.candidates_per_solution(runs.evaluations, runs.solved)


def estimate_cost_ratio(first: Runs, second: Runs) -> Estimate:
    """Estimate the cost of `first` divided by the cost of `second`."""
    return stats.cost_ratio(first, second).estimate


def divide_estimates(numerator: Estimate, denominator: Estimate) -> Estimate:
    """Divide two independent positive estimates."""
    return Estimate(
        *(x * x for x in stats.geometric_mean([numerator, denominator.compute_reciprocal()]))
    )
