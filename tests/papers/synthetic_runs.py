import numpy as np

from jaxgp.stats import Runs


def simulate_runs(cost, run_count, generator, budget=1250):
    """Simulate runs in which each candidate is a solution with probability 1 / `cost`."""
    lengths = generator.geometric(min(1.0, 1 / cost), run_count)
    return Runs(np.minimum(lengths, budget), lengths <= budget)


def get_outcomes(verdicts):
    return {verdict.key: verdict.outcome for verdict in verdicts}
