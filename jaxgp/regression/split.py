"""Build a `Data` from a user's columns: drop unusable rows and hold out the test rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float64

from jaxgp.base.errors import require
from jaxgp.regression.data import Data, Rows


class Samples(NamedTuple):
    """Input, target and weight arrays before the train/test split, with NaN for missing values."""

    inputs: Float64[np.ndarray, "variables rows"]
    targets: Float64[np.ndarray, " rows"]
    weights: Float64[np.ndarray, " rows"] | None = None

    def select_rows(self, indices: np.ndarray) -> "Samples":
        """Return the rows at `indices`."""
        weights = None if self.weights is None else self.weights[indices]
        return Samples(self.inputs[:, indices], self.targets[indices], weights)


class Source(NamedTuple):
    """The origin of `Samples`: its location, its column names and the parser's notes."""

    location: str
    name: str
    variables: Sequence[str]
    target: str
    notes: Sequence[str] = ()


def split_samples(
    source: Source, samples: Samples, test: Samples | None, test_share: float, seed: int
) -> Data:
    """Divide samples into training and test rows.

    Args:
        source: The description of the samples.
        samples: The rows to fit. Those with a missing value or a weight of 0 are dropped.
        test: The test rows, or None to hold out some of `samples`.
        test_share: The fraction to hold out.
        seed: The seed that chooses the rows to hold out.

    Returns:
        The data set, whose first note states the target, the inputs and the row counts.

    Raises:
        InputError: If fewer than 2 training rows remain.
    """
    notes = list(source.notes)
    read_count = len(samples.targets)
    train = _drop_unusable_rows(samples, "Rows", notes)
    if test is None:
        order = np.random.RandomState(seed).permutation(len(train.targets))
        test_count = max(round(test_share * len(order)), 1 if test_share > 0 else 0)
        test = train.select_rows(np.sort(order[:test_count]))
        train = train.select_rows(np.sort(order[test_count:]))
    else:
        read_count += len(test.targets)
        test = _drop_unusable_rows(test, "Test rows", notes)
    train_count = len(train.targets)
    require(
        train_count > 1,
        f"{source.location}: a fit needs at least 2 training rows, not {train_count}",
    )
    summary = (
        f"Target: {source.target!r}. Inputs: {', '.join(map(repr, source.variables))}. "
        f"Read {read_count:,} rows: {train_count:,} for training and {len(test.targets):,} for "
        "testing."
    )
    return Data(
        name=source.name,
        variables=tuple(source.variables),
        target=source.target,
        train=Rows(train.inputs, train.targets),
        test=Rows(test.inputs, test.targets),
        notes=(summary, *notes),
        train_weights=train.weights,
        test_weights=test.weights,
    )


def _drop_unusable_rows(samples: Samples, subject: str, notes: list[str]) -> Samples:
    weights = np.ones(len(samples.targets)) if samples.weights is None else samples.weights
    is_missing = (
        np.isnan(samples.inputs).any(axis=0) | np.isnan(samples.targets) | np.isnan(weights)
    )
    has_zero_weight = (weights == 0) & ~is_missing
    for mask, cause in ((is_missing, "a missing value"), (has_zero_weight, "a weight of 0")):
        if mask.any():
            notes.append(f"{subject} dropped for {cause}: {mask.sum():,}.")
    return samples.select_rows(np.flatnonzero(~is_missing & ~has_zero_weight))
