"""Lang's claims, and their statistical tests."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from jaxgp import stats
from jaxgp.papers import verdicts
from jaxgp.papers.lang.experiment import Evidence
from jaxgp.papers.lang.published import COST_BY_POPULATION, FACTOR_ON_HARDEST, POPULATION_TARGET
from jaxgp.papers.verdicts import FAILS, HOLDS, Verdict, estimate_cost_ratio, pool_runs
from jaxgp.stats import Estimate, Runs

type Advantage = Callable[[Evidence, Sequence[int]], Estimate]


def estimate_gp_advantage(evidence: Evidence, rules: Sequence[int]) -> Estimate:
    """Estimate GP's solution count divided by RGAT's expected count from as many candidates."""
    rescaled_runs = (
        Runs(
            np.asarray(evidence.gp[x].evaluations) * evidence.solution_probability[x],
            evidence.gp[x].solved,
        )
        for x in rules
    )
    return verdicts.estimate_cost(pool_runs(rescaled_runs)).compute_reciprocal()


def estimate_climbing_advantage(evidence: Evidence, rules: Sequence[int]) -> Estimate:
    """Estimate GP's cost divided by hill climbing's, with the runs on `rules` pooled."""
    return estimate_cost_ratio(
        *(pool_runs(runs[x] for x in rules) for runs in (evidence.gp, evidence.climbing))
    )


def estimate_hardest_factors(evidence: Evidence) -> dict[int, Estimate]:
    """Estimate GP's cost divided by hill climbing's on each of the five hardest targets."""
    return {
        x: estimate_cost_ratio(runs, evidence.climbing[x])
        for x, runs in evidence.gp_on_hardest.items()
    }


def estimate_mean_factor(evidence: Evidence) -> Estimate:
    """Estimate the arithmetic mean of the cost ratios on the five hardest targets."""
    return stats.mean_of_ratios(estimate_hardest_factors(evidence).values())


def evaluate_claims(evidence: Evidence) -> list[Verdict]:
    """Test each of Lang's claims against `evidence`, and return one verdict per claim."""
    tested = [
        *_evaluate_advantage_claims("gp-beats-rgat", "GP", "RGAT", estimate_gp_advantage, evidence),
        *_evaluate_advantage_claims(
            "climbing-beats-gp", "Hill climbing", "GP", estimate_climbing_advantage, evidence
        ),
        _evaluate_mean_factor_claim(evidence),
        *_evaluate_population_size_claims(evidence),
        *_evaluate_ramped_initialisation_claims(evidence),
    ]
    speculation = Verdict(
        "gene-pool",
        "A fit population is a worse source of subtrees than random circuits are.",
        verdicts.UNTESTED,
        "The two methods also differ in how they select and in keeping their best, "
        "so this experiment cannot single out the cause.",
    )
    return [
        *(verdict.apply_min_run_count(*evidence.gp.values()) for verdict in tested),
        speculation,
    ]


def _evaluate_advantage_claims(
    key: str, winner: str, loser: str, advantage: Advantage, evidence: Evidence
) -> list[Verdict]:
    rules = evidence.rules_by_difficulty
    outcomes = [
        verdicts.evaluate_greater_than_claim(advantage(evidence, [rule]), 1) for rule in rules
    ]
    quarter = len(rules) // 4
    easy, hard = advantage(evidence, rules[:quarter]), advantage(evidence, rules[-quarter:])
    return [
        Verdict(
            key,
            f"{winner} is more efficient than {loser} on most targets.",
            verdicts.evaluate_majority_claim(outcomes),
            f"It is clearly better on {outcomes.count(HOLDS)} of {len(rules)}, "
            f"and clearly worse on {outcomes.count(FAILS)}.",
        ),
        Verdict(
            f"{key}-more-when-hard",
            f"{winner}'s advantage over {loser} grows with a target's difficulty.",
            verdicts.evaluate_greater_than_claim(verdicts.divide_estimates(hard, easy), 1),
            f"The factor is {easy} on the {quarter} easiest targets, "
            f"and {hard} on the {quarter} hardest.",
        ),
    ]


def _evaluate_mean_factor_claim(evidence: Evidence) -> Verdict:
    factor = estimate_mean_factor(evidence)
    return Verdict(
        "factor-on-hardest",
        f"On the five hardest targets, hill climbing wins by about {FACTOR_ON_HARDEST} times.",
        verdicts.evaluate_agreement_claim(factor, FACTOR_ON_HARDEST),
        f"The mean factor is {factor}.",
    )


def _evaluate_population_size_claims(evidence: Evidence) -> list[Verdict]:
    sizes = sorted(evidence.populations)
    runs = [evidence.populations[size] for size in sizes]
    gain = estimate_cost_ratio(runs[0], runs[-1])
    climbing_advantage = estimate_cost_ratio(runs[-1], evidence.climbing[POPULATION_TARGET])
    steps = [
        verdicts.evaluate_greater_than_claim(estimate_cost_ratio(*pair), 1)
        for pair in pairwise(runs)
    ]
    step_summary = (
        f" Of the {len(steps)} increases, {steps.count(HOLDS)} clearly help "
        f"and {steps.count(FAILS)} clearly harm."
    )
    return [
        Verdict(
            "populations-help",
            f"Larger populations make GP more efficient on target {POPULATION_TARGET}.",
            FAILS if FAILS in steps else verdicts.evaluate_greater_than_claim(gain, 1),
            f"The cost at population {sizes[0]} is {gain} times that at {sizes[-1]:,}."
            + (step_summary if len(steps) > 1 else ""),
        ),
        Verdict(
            "climbing-beats-large-gp",
            f"Hill climbing beats even a population of {sizes[-1]:,} on that target.",
            verdicts.evaluate_greater_than_claim(climbing_advantage, 1),
            f"GP's cost is {climbing_advantage} times hill climbing's.",
        ),
    ]


def _evaluate_ramped_initialisation_claims(evidence: Evidence) -> list[Verdict]:
    size = max(COST_BY_POPULATION)
    runs = evidence.ramped[size]
    quoted = COST_BY_POPULATION[size]
    cost = verdicts.estimate_cost(runs)
    climbing_advantage = estimate_cost_ratio(runs, evidence.climbing[POPULATION_TARGET])
    return [
        Verdict(
            "large-gp-cost",
            f"A population of {size:,} costs about {quoted:,}, if it starts from ramped trees.",
            verdicts.evaluate_agreement_claim(cost, quoted),
            f"It costs {cost}, and from uniform trees "
            f"{verdicts.estimate_cost(evidence.populations[size])}. The ramped start is fitted: "
            "it was chosen because it agrees.",
        ),
        Verdict(
            "climbing-beats-large-ramped-gp",
            f"Hill climbing beats a population of {size:,} that starts from ramped trees.",
            verdicts.evaluate_greater_than_claim(climbing_advantage, 1),
            f"GP's cost is {climbing_advantage} times hill climbing's.",
        ),
    ]
