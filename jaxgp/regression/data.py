"""The training and test rows of a regression data set."""

import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Float64

MAX_ROWS = 1_000_000
MAX_VARIABLES = 100


class Rows(NamedTuple):
    """Inputs indexed `[variable, row]`, and the target of each row."""

    inputs: Float64[np.ndarray, "variables rows"]
    targets: Float64[np.ndarray, " rows"]


class Data(NamedTuple):
    """A regression data set.

    Attributes:
        name: The name of the benchmark or file.
        variables: The names of the inputs, in order.
        target: The name of the target.
        train: The rows that the search fits.
        test: The rows that only test its results.
        notes: Sentences for the user on how the data was read.
        seed: The seed from which a benchmark can be generated again, or None for a user's data.
        train_weights: A positive weight for each training row, or None for equal weights.
        test_weights: The same for the test rows.
    """

    name: str
    variables: tuple[str, ...]
    target: str
    train: Rows
    test: Rows
    notes: tuple[str, ...] = ()
    seed: int | None = None
    train_weights: Float64[np.ndarray, " rows"] | None = None
    test_weights: Float64[np.ndarray, " test_rows"] | None = None

    def compute_checksum(self, rows: Rows, weights: np.ndarray | None = None) -> int:
        """Return a CRC-32 of `rows` and their `weights`.

        A benchmark's name replaces its targets, whose last bits vary with the machine.
        """
        targets = rows.targets.astype("<f8").tobytes() if self.seed is None else self.name.encode()
        checksum = zlib.crc32(targets, zlib.crc32(rows.inputs.astype("<f8").tobytes()))
        if weights is not None:
            checksum = zlib.crc32(weights.astype("<f8").tobytes(), checksum)
        return checksum
