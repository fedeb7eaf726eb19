"""Assertions and helpers shared by the kernel tests."""

from collections import Counter

import jax
import numpy as np
from scipy.stats import chisquare

from jaxgp import rng


def make_keys(count, seed=0):
    return rng.split(rng.key(seed), count)


def assert_distribution(samples, weights):
    """Assert with a chi-squared test that `samples` follow `weights`, a dict by outcome."""
    counts = Counter(samples.tolist() if hasattr(samples, "tolist") else samples)
    weights = {outcome: float(weight) for outcome, weight in weights.items() if weight}
    assert set(counts) <= set(weights)
    if len(weights) > 1:
        expected = np.array(list(weights.values())) * counts.total() / sum(weights.values())
        assert chisquare([counts[outcome] for outcome in weights], expected).pvalue > 1e-5


def assert_rate(events, rate):
    assert_distribution(np.ravel(events), {True: rate, False: 1 - rate})


def assert_same_bits(first, second):
    def assert_leaves_equal(x, y):
        np.testing.assert_array_equal(x, y, strict=True)

    jax.tree.map(assert_leaves_equal, jax.device_get(first), jax.device_get(second))
