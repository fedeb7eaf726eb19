"""Koza's, Nguyen's, Keijzer's and Pagie's benchmarks.

The formulas, ranges and function sets are those of McDermott et al., "Genetic programming needs
better benchmarks" (GECCO 2012, as revised in 2013), taken from ECJ's `Benchmarks.java`.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt

from jaxgp.regression.data import Data, Rows

KOZA_FUNCTIONS: tuple[str, ...] = ("add", "sub", "mul", "div", "sin", "cos", "exp", "log")
KEIJZER_FUNCTIONS = ("add", "mul", "inv", "neg", "sqrt")
# The maximum absolute residual of a row that counts as a hit, as defined by Koza.
HIT_TOLERANCE = 0.01


class Uniform(NamedTuple):
    """Uniform random points. `low` and `high` may have a bound for each variable."""

    low: float | tuple[float, ...]
    high: float | tuple[float, ...]
    row_count: int

    def generate_points(self, variable_count: int, rng: np.random.RandomState) -> np.ndarray:
        return rng.uniform(self.low, self.high, (self.row_count, variable_count)).T


class Grid(NamedTuple):
    """Evenly spaced points in every variable, including both endpoints."""

    low: float
    high: float
    step: float

    def generate_points(self, variable_count: int, rng: np.random.RandomState) -> np.ndarray:
        steps = np.arange(round((self.high - self.low) / self.step) + 1)
        # Rounding makes 0 exactly 0, which protected functions distinguish from a tiny number.
        axis = np.round(self.low + self.step * steps, 9) + 0.0
        grid = np.meshgrid(*[axis] * variable_count, indexing="ij")
        return np.reshape(grid, (variable_count, -1))


class Benchmark(NamedTuple):
    """A benchmark definition. If `test` is None, 1,000 points from the training range are used."""

    formula: Callable[..., np.ndarray]
    train: Uniform | Grid
    test: Uniform | Grid | None = None
    functions: tuple[str, ...] = KOZA_FUNCTIONS
    constants: str = "none"

    def generate_data(self, name: str, seed: int) -> Data:
        """Generate the data set with this `name`, drawing any random points from `seed`."""
        # RandomState, unlike Generator, produces the same numbers in every release of NumPy.
        rng = np.random.RandomState(seed)
        variable_count = self.formula.__code__.co_argcount
        test = self.test or Uniform(self.train.low, self.train.high, 1000)
        samples = [sampler.generate_points(variable_count, rng) for sampler in (self.train, test)]
        train_rows, test_rows = (Rows(inputs, self.formula(*inputs)) for inputs in samples)
        names = tuple(f"x{index}" for index in range(variable_count))
        return Data(name, names, "y", train_rows, test_rows, seed=seed)


def _build_keijzer(formula: Callable, train: Uniform | Grid, test: Uniform | Grid) -> Benchmark:
    return Benchmark(formula, train, test, KEIJZER_FUNCTIONS, "normal")


def _compute_sinusoid(x: np.ndarray) -> np.ndarray:
    return 0.3 * x * sin(2 * pi * x)


def _sum_harmonic_series(x: np.ndarray) -> np.ndarray:
    return np.cumsum(1 / np.arange(1, x.max() + 1))[x.astype(int) - 1]


def _sum_pagie_terms(*columns: np.ndarray) -> np.ndarray:
    return np.sum([x**4 / (1 + x**4) for x in columns], axis=0)


_KOZA_POINTS = Uniform(-1, 1, 20)
_POINTS_2D = (Uniform(-3, 3, 20), Grid(-3, 3, 0.01))

BENCHMARKS = {
    "koza-1": Benchmark(lambda x: x**4 + x**3 + x**2 + x, _KOZA_POINTS),
    "koza-2": Benchmark(lambda x: x**5 - 2 * x**3 + x, _KOZA_POINTS),
    "koza-3": Benchmark(lambda x: x**6 - 2 * x**4 + x**2, _KOZA_POINTS),
    "nguyen-1": Benchmark(lambda x: x**3 + x**2 + x, _KOZA_POINTS),
    "nguyen-2": Benchmark(lambda x: x**4 + x**3 + x**2 + x, _KOZA_POINTS),
    "nguyen-3": Benchmark(lambda x: x**5 + x**4 + x**3 + x**2 + x, _KOZA_POINTS),
    "nguyen-4": Benchmark(lambda x: x**6 + x**5 + x**4 + x**3 + x**2 + x, _KOZA_POINTS),
    "nguyen-5": Benchmark(lambda x: sin(x**2) * cos(x) - 1, _KOZA_POINTS),
    "nguyen-6": Benchmark(lambda x: sin(x) + sin(x + x**2), _KOZA_POINTS),
    "nguyen-7": Benchmark(lambda x: log(x + 1) + log(x**2 + 1), Uniform(0, 2, 20)),
    "nguyen-8": Benchmark(lambda x: sqrt(x), Uniform(0, 4, 20)),
    "nguyen-9": Benchmark(lambda x, y: sin(x) + sin(y**2), Uniform(0, 1, 100)),
    "nguyen-10": Benchmark(lambda x, y: 2 * sin(x) * cos(y), Uniform(0, 1, 100)),
    # The 2013 revision omits nguyen-11 and nguyen-12, but they are still widely used.
    "nguyen-11": Benchmark(lambda x, y: x**y, Uniform(0, 1, 100)),
    "nguyen-12": Benchmark(lambda x, y: x**4 - x**3 + y**2 / 2 - y, Uniform(0, 1, 100)),
    "keijzer-1": _build_keijzer(_compute_sinusoid, Grid(-1, 1, 0.1), Grid(-1, 1, 0.001)),
    "keijzer-2": _build_keijzer(_compute_sinusoid, Grid(-2, 2, 0.1), Grid(-2, 2, 0.001)),
    "keijzer-3": _build_keijzer(_compute_sinusoid, Grid(-3, 3, 0.1), Grid(-3, 3, 0.001)),
    "keijzer-4": _build_keijzer(
        lambda x: x**3 * exp(-x) * cos(x) * sin(x) * (sin(x) ** 2 * cos(x) - 1),
        Grid(0, 10, 0.05),
        Grid(0.05, 10.05, 0.05),
    ),
    "keijzer-5": _build_keijzer(
        lambda x, y, z: 30 * x * z / ((x - 10) * y**2),
        Uniform((-1, 1, -1), (1, 2, 1), 1000),
        Uniform((-1, 1, -1), (1, 2, 1), 10_000),
    ),
    "keijzer-6": _build_keijzer(_sum_harmonic_series, Grid(1, 50, 1), Grid(1, 120, 1)),
    "keijzer-7": _build_keijzer(lambda x: log(x), Grid(1, 100, 1), Grid(1, 100, 0.1)),
    "keijzer-8": _build_keijzer(lambda x: sqrt(x), Grid(0, 100, 1), Grid(0, 100, 0.1)),
    "keijzer-9": _build_keijzer(lambda x: np.arcsinh(x), Grid(0, 100, 1), Grid(0, 100, 0.1)),
    "keijzer-10": _build_keijzer(lambda x, y: x**y, Uniform(0, 1, 100), Grid(0, 1, 0.01)),
    "keijzer-11": _build_keijzer(lambda x, y: x * y + sin((x - 1) * (y - 1)), *_POINTS_2D),
    "keijzer-12": _build_keijzer(lambda x, y: x**4 - x**3 + y**2 / 2 - y, *_POINTS_2D),
    "keijzer-13": _build_keijzer(lambda x, y: 6 * sin(x) * cos(y), *_POINTS_2D),
    "keijzer-14": _build_keijzer(lambda x, y: 8 / (2 + x**2 + y**2), *_POINTS_2D),
    "keijzer-15": _build_keijzer(lambda x, y: x**3 / 5 + y**3 / 2 - y - x, *_POINTS_2D),
    "pagie-1": Benchmark(lambda x, y: _sum_pagie_terms(x, y), Grid(-5, 5, 0.4)),
    "pagie-2": Benchmark(lambda x, y, z: _sum_pagie_terms(x, y, z), Grid(-5, 5, 0.4)),
}


@cache
def count_shared_rows(name: str, seed: int) -> int:
    """Count the test rows of a benchmark that are also training rows.

    Args:
        name: A key of `BENCHMARKS`.
        seed: The seed of its points.

    Returns:
        The number of test rows whose inputs equal those of a training row.
    """
    data = BENCHMARKS[name].generate_data(name, seed)
    training_points = set(zip(*data.train.inputs.tolist(), strict=True))
    return sum(point in training_points for point in zip(*data.test.inputs.tolist(), strict=True))
