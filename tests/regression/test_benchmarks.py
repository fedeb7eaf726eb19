"""Tests of the benchmarks' rows against independently computed values."""

import math

import numpy as np
import pytest

from jaxgp.regression.benchmarks import BENCHMARKS, count_shared_rows

# The training and test row counts, and the value at (0.5, 1.5, 2), truncated to the arity.
EXPECTED = {
    "koza-1": (20, 1000, 0.9375),
    "koza-2": (20, 1000, 0.28125),
    "koza-3": (20, 1000, 0.140625),
    "nguyen-1": (20, 1000, 0.875),
    "nguyen-2": (20, 1000, 0.9375),
    "nguyen-3": (20, 1000, 0.96875),
    "nguyen-4": (20, 1000, 0.984375),
    "nguyen-5": (20, 1000, math.sin(0.25) * math.cos(0.5) - 1),
    "nguyen-6": (20, 1000, math.sin(0.5) + math.sin(0.75)),
    "nguyen-7": (20, 1000, math.log(1.875)),
    "nguyen-8": (20, 1000, 0.5**0.5),
    "nguyen-9": (100, 1000, math.sin(0.5) + math.sin(2.25)),
    "nguyen-10": (100, 1000, math.sin(2) - math.sin(1)),
    "nguyen-11": (100, 1000, 0.125**0.5),
    "nguyen-12": (100, 1000, -0.4375),
    "keijzer-1": (21, 2001, 0),
    "keijzer-2": (41, 4001, 0),
    "keijzer-3": (61, 6001, 0),
    "keijzer-4": (201, 201, -0.0254642),
    "keijzer-5": (1000, 10_000, -80 / 57),
    "keijzer-7": (100, 991, -math.log(2)),
    "keijzer-8": (101, 1001, 0.5**0.5),
    "keijzer-9": (101, 1001, math.log((1 + 5**0.5) / 2)),
    "keijzer-10": (100, 101**2, 0.125**0.5),
    "keijzer-11": (20, 601**2, 0.75 - math.sin(0.25)),
    "keijzer-12": (20, 601**2, -0.4375),
    "keijzer-13": (20, 601**2, 3 * (math.sin(2) - math.sin(1))),
    "keijzer-14": (20, 601**2, 16 / 9),
    "keijzer-15": (20, 601**2, -0.2875),
    "pagie-1": (676, 1000, 1 / 17 + 81 / 97),
    "pagie-2": (26**3, 1000, 1 / 17 + 81 / 97 + 16 / 17),
}


@pytest.mark.parametrize("name", sorted(set(BENCHMARKS) - {"keijzer-6"}))
def test_row_counts_and_values_match_expected(name):
    data = BENCHMARKS[name].generate_data(name, 0)
    train_count, test_count, value = EXPECTED[name]
    assert (len(data.train.targets), len(data.test.targets)) == (train_count, test_count)
    assert np.isfinite(data.train.targets).all() and np.isfinite(data.test.targets).all()
    point = (0.5, 1.5, 2.0)[: len(data.variables)]
    assert BENCHMARKS[name].formula(*point) == pytest.approx(value, abs=1e-6)


def test_harmonic_benchmark_test_range_exceeds_training_range():
    data = BENCHMARKS["keijzer-6"].generate_data("keijzer-6", 0)
    assert data.train.targets[:3] == pytest.approx([1, 3 / 2, 11 / 6])
    assert (data.train.inputs.max(), data.test.inputs.max()) == (50, 120)


def test_grid_includes_exact_zero_and_variables_stay_within_bounds():
    wave = BENCHMARKS["keijzer-3"].generate_data("keijzer-3", 0).train
    assert wave.inputs[0, 30] == 0 and wave.targets[31] == pytest.approx(0.03 * 0.58778525)
    inputs = BENCHMARKS["keijzer-5"].generate_data("keijzer-5", 0).train.inputs
    assert inputs.min(axis=1) == pytest.approx([-1, 1, -1], abs=0.02)
    assert inputs.max(axis=1) == pytest.approx([1, 2, 1], abs=0.02)


def test_seed_determines_points_and_test_rows_are_disjoint():
    first, second = (BENCHMARKS["koza-1"].generate_data("koza-1", seed) for seed in (0, 1))
    assert first.train.inputs[0, 0] == pytest.approx(0.0976270)
    assert not set(first.train.inputs[0]) & {*second.train.inputs[0], *first.test.inputs[0]}


def test_shared_rows_are_counted():
    counts = {name: count_shared_rows(name, 0) for name in BENCHMARKS}
    expected = {1: 21, 2: 41, 3: 61, 4: 200, 6: 50, 7: 100, 8: 101, 9: 101}
    assert {name: count for name, count in counts.items() if count} == {
        f"keijzer-{index}": count for index, count in expected.items()
    }
