"""Run the same symbolic regression in jaxgp and in DEAP, and print a report that compares them.

    python scripts/deap_agreement.py > results/deap-agreement.md

It takes about ten minutes of one core. Progress goes to standard error.
"""

import argparse
import random
import sys
from importlib.metadata import version

import deap_regression
import numpy as np
from provenance import format_provenance
from scipy.stats import fisher_exact, mannwhitneyu, norm

import jaxgp
from jaxgp import stats
from jaxgp.regression.benchmarks import BENCHMARKS, HIT_TOLERANCE

# The design is fixed before any run. Changing it in response to a p-value invalidates the tests.
PROBLEMS = ("koza-1", "nguyen-3", "nguyen-6", "nguyen-7")
JAXGP_RUN_COUNT = 500
DEAP_RUN_COUNT = 140
SEED = 1
ALPHA = 0.05

SETTINGS_SECTION = """## Settings

Both sides have the same 20 training rows, and these rules:

| | |
|---|---|
| Trees | `add sub mul div sin cos exp log` and `x0`, with Koza's protection and no constants |
| First population | {population} trees, ramped half-and-half from depth 2 to 6, duplicates kept |
| Fitness | Root-mean-square error with no scaling; NaN and infinity are the worst |
| Selection | Tournaments of 7, and no elites |
| Variation | 90% of pairs are crossed, at a function (90%) or a leaf; no mutation |
| Limits | A child past depth 17 or 512 nodes is replaced by its parent |
| Success | Any tree within 0.01 on all 20 rows, by generation {generations} |

DEAP's trees, generator, `selTournament` and `varAnd` are used unchanged. Three of its built-in
parts differ from Koza's rules, so `scripts/deap_regression.py` replaces them: `genHalfAndHalf` puts
no leaf above depth 2, `cxOnePointLeafBiased` never picks the root, and `staticLimit` replaces a
child by either parent.

Two things cannot be the same: the random numbers, and the arithmetic. DEAP's is NumPy's float64.
jaxgp searches in float32, where `exp` overflows at 88.7 rather than 709.8."""


def run_deap(problem: str, population: int, generations: int) -> list[dict]:
    """Run DEAP `DEAP_RUN_COUNT` times on `problem` with distinct seeds, and return the results."""
    rows = BENCHMARKS[problem].generate_data(problem, 0).train
    runs = []
    for index in range(DEAP_RUN_COUNT):
        random.seed(f"{SEED} {problem} {index}")
        runs.append(deap_regression.run_search(*rows, HIT_TOLERANCE, population, generations))
        print(f"DEAP, {problem}: {len(runs)} of {DEAP_RUN_COUNT} runs", file=sys.stderr)
    return runs


def format_success_rate(runs: list[dict]) -> str:
    """Format the count and percentage of solved `runs`, with the 95% confidence interval."""
    solved_count = sum(run["solved"] for run in runs)
    rate = stats.success_rate(solved_count, len(runs))
    interval = f"{rate.low:.1%} to {rate.high:.1%}"
    return f"{solved_count:,} of {len(runs):,}: {rate.value:.1%} ({interval})"


def compute_p_values(*samples: list[dict]) -> tuple[float, float]:
    """Return the Fisher (success rate) and Mann-Whitney (rank) p-values of the 2 `samples`."""
    counts, sort_keys = [], []
    for runs in samples:
        solved_count = sum(run["solved"] for run in runs)
        counts.append([solved_count, len(runs) - solved_count])
        # The offset sorts every solved run before every unsolved run.
        sort_keys.append([x["generations"] - 1e6 if x["solved"] else x["errors"] for x in runs])
    return fisher_exact(counts).pvalue, mannwhitneyu(*sort_keys).pvalue


def format_conclusion(measure: str, p_values: np.ndarray) -> str:
    """Return a sentence that names the problems on which `measure` differs significantly."""
    corrected = zip(PROBLEMS, stats.apply_holm_correction(p_values), strict=True)
    problems = [problem for problem, p_value in corrected if p_value < ALPHA]
    if problems:
        return f"The {measure} differ significantly on {', '.join(problems)}."
    return f"The {measure} do not differ significantly on any problem."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--population", type=int, default=500)
    parser.add_argument("--generations", type=int, default=50)
    settings = vars(parser.parse_args())
    jaxgp_runs = {
        problem: jaxgp.regress(problem, runs=JAXGP_RUN_COUNT, seed=SEED, **settings).runs
        for problem in PROBLEMS
    }
    deap_runs = {problem: run_deap(problem, **settings) for problem in PROBLEMS}
    p_values = np.array([compute_p_values(jaxgp_runs[x], deap_runs[x]) for x in PROBLEMS])

    print("# Symbolic regression in jaxgp and in DEAP\n")
    print(f"{format_provenance()} DEAP is version {version('deap')}.\n")
    print(format_conclusion("success rates", p_values[:, 0]))
    print(format_conclusion("ranks of the runs", p_values[:, 1]))
    print(f"Each verdict is at the {ALPHA:.0%} level, with Holm's correction over the problems.")
    print("The sample sizes, seeds and tests were fixed before any of these runs.\n")
    print("| Problem | jaxgp solved | DEAP solved | p, rates | p, ranks |\n|---|---|---|---|---|")
    for problem, (rate_p_value, rank_p_value) in zip(PROBLEMS, p_values, strict=True):
        rates = " | ".join(format_success_rate(x[problem]) for x in (jaxgp_runs, deap_runs))
        print(f"| {problem} | {rates} | {rate_p_value:.2g} | {rank_p_value:.2g} |")
    # The normal approximation for 80% power at rates near 0.5, where the variance is largest.
    standard_error = 0.5 * np.sqrt(1 / JAXGP_RUN_COUNT + 1 / DEAP_RUN_COUNT)
    detectable = (norm.isf(ALPHA / 2 / len(PROBLEMS)) + norm.ppf(0.8)) * standard_error
    print(
        "\nIntervals are Wilson's, at 95%. The table's p-values are not corrected. That of the"
        "\nrates is from Fisher's exact test. That of the ranks is from Mann and Whitney's, with"
        "\nsolved runs in order of their last generation, and then the others in order of error."
        f"\nAt rates near 50%, these samples detect a difference of {100 * detectable:.0f} points"
        " four times in five;\na smaller difference may go undetected.\n"
    )
    print(SETTINGS_SECTION.format(**settings))


if __name__ == "__main__":
    main()
