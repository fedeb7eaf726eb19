"""Wilson and Heywood's claims, and their statistical tests."""

from collections.abc import Mapping, Sequence

from jaxgp import stats
from jaxgp.ants.analyses import Credit
from jaxgp.papers import verdicts
from jaxgp.papers.verdicts import FAILS, HOLDS, UNDECIDED, Verdict, estimate_cost_ratio, pool_runs
from jaxgp.papers.wilson_heywood import published
from jaxgp.papers.wilson_heywood.experiment import (
    BOTH_BIASED,
    CROSSOVER_BIASED,
    HYPER,
    THOUGHTFUL,
    AntConfiguration,
    Sample,
)
from jaxgp.papers.wilson_heywood.instructions import estimate_early_fraction
from jaxgp.stats import Estimate, Runs

# No sample can prove a zero effect, so "does not help" means that a 10% saving is excluded.
_EQUIVALENCE_RATIO = 0.9


def evaluate_claims(
    samples: Mapping[AntConfiguration, Sample], credits: Sequence[Credit], is_san_mateo: bool
) -> list[Verdict]:
    """Return a verdict on each claim. Comparisons with Koza's trees require `is_san_mateo`."""

    def select_samples(variant: str) -> list[Sample]:
        return [
            sample for configuration, sample in samples.items() if configuration.variant == variant
        ]

    hyper, thoughtful, both, crossover = (
        pool_runs(sample.runs for sample in select_samples(variant))
        for variant in (HYPER, THOUGHTFUL, BOTH_BIASED, CROSSOVER_BIASED)
    )
    ratio = estimate_cost_ratio(hyper, thoughtful)
    temperament = Verdict(
        "thoughtful-beats-hyper",
        "Thoughtful ants need less work than hyper ants.",
        verdicts.evaluate_greater_than_claim(ratio, 1),
        f"Over their four cells, a solution costs hyper ants {ratio} times as much.",
    )
    internal_verdicts = [
        temperament,
        _evaluate_bias_claim(
            "biasing-both-does-not-help", "mutation and crossover", both, thoughtful
        ),
        _evaluate_bias_claim(
            "biasing-crossover-does-not-help", "crossover alone", crossover, thoughtful
        ),
        _evaluate_early_credit_claim(credits, "food", "Food is eaten"),
        _evaluate_early_credit_claim(credits, "path", "The non-repeating path is made"),
    ]
    against_koza = (
        _evaluate_koza_comparison_claims(select_samples(THOUGHTFUL)) if is_san_mateo else []
    )
    return [
        *(verdict.apply_min_run_count(thoughtful) for verdict in internal_verdicts),
        *against_koza,
    ]


def _evaluate_bias_claim(key: str, operators: str, biased: Runs, unbiased: Runs) -> Verdict:
    ratio = estimate_cost_ratio(biased, unbiased)
    return Verdict(
        key,
        f"Biasing {operators} does not help.",
        FAILS if ratio.high < 1 else HOLDS if ratio.low > _EQUIVALENCE_RATIO else UNDECIDED,
        f"A solution costs {ratio} times as much as without.",
    )


def _evaluate_early_credit_claim(credits: Sequence[Credit], measure: str, subject: str) -> Verdict:
    fraction = estimate_early_fraction(credits, measure, 0.5)
    return Verdict(
        f"{measure}-gathers-early",
        f"{subject} mostly by the first part of a program.",
        verdicts.evaluate_greater_than_claim(fraction, 0.5),
        f"The first half has a share of {fraction}, where 0.5 is even.",
    )


def _estimate_efforts(thoughtful: Sequence[Sample]) -> dict[str, Estimate]:
    """Return the cells' geometric mean of the paper's minimum E, and of the unbiased effort."""
    return {
        "paper": stats.geometric_mean(x.summarise_resampled_statistic("min_e") for x in thoughtful),
        "honest": stats.geometric_mean(x.effort for x in thoughtful),
    }


def _evaluate_koza_comparison_claims(thoughtful: Sequence[Sample]) -> list[Verdict]:
    descriptions = {
        "paper": ("by the paper's counting", f"the least E of {published.RUN_COUNT} runs"),
        "honest": ("counting new ants, without the luck of a minimum", "the effort"),
    }
    return [
        Verdict(
            f"linear-beats-{method}-{measure}",
            f"Thoughtful linear ants beat Koza's trees {published.KOZA_METHODS[method]}, "
            f"{descriptions[measure][0]}.",
            verdicts.evaluate_less_than_claim(estimate, published_effort),
            f"Over the four cells, {descriptions[measure][1]} is {estimate}, against his "
            f"{published_effort:,}.",
        ).apply_min_run_count(*(sample.runs for sample in thoughtful))
        for measure, estimate in _estimate_efforts(thoughtful).items()
        for method, published_effort in published.KOZA_EFFORTS.items()
    ]
