"""A point estimate with its confidence interval."""

import math
from typing import NamedTuple

from scipy import special

from jaxgp.base.errors import require

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A point estimate and its confidence interval, which is 95% by default.

    If no run is solved, a cost has an infinite `value` and `high`, and `low` is its lower bound.

    Attributes:
        value: The point estimate, or NaN if the data do not determine it.
        low: The lower confidence limit.
        high: The upper confidence limit.
    """

    value: float
    low: float
    high: float

    def as_dict(self) -> dict[str, float | None]:
        """Convert the estimate to JSON data.

        Returns:
            The three fields by name, with None for any that is infinite or NaN.
        """
        return {name: replace_nonfinite(number) for name, number in self._asdict().items()}

    def compute_reciprocal(self) -> "Estimate":
        """Compute the reciprocal of a non-negative estimate.

        Returns:
            The reciprocal, with the limits exchanged. The reciprocal of 0 is infinity.
        """
        return Estimate(*(1 / x if x else math.inf for x in (self.value, self.high, self.low)))

    def __str__(self) -> str:
        value, low, high = _format_distinct_numbers(self)
        if not math.isfinite(self.value):
            return f"> {low}" if self.low > 0 else "unknown"
        if math.isinf(self.high):
            return f"{value} (> {low})" if math.isfinite(self.low) else f"{value} (no interval)"
        return f"{value} ({low} to {high})"


def replace_nonfinite(number: float) -> float | None:
    """Return `number` as a float, or None if it is infinite or NaN."""
    return float(number) if math.isfinite(number) else None


def format_number(number: float, digits: int = 3) -> str:
    """Format a number with thousands separators.

    Args:
        number: The number to format.
        digits: The number of significant digits. A longer integer part is written in full.

    Returns:
        The formatted number.
    """
    return f"{number:,.0f}" if abs(number) >= 10 ** (digits - 1) else f"{number:,.{digits}g}"


def _format_distinct_numbers(numbers: tuple[float, ...]) -> list[str]:
    """Format `numbers` with the fewest significant digits, from 3 to 9, that distinguish them."""
    for digits in range(3, 10):
        strings = [format_number(number, digits) for number in numbers]
        if len(set(strings)) == len(set(numbers)):
            return strings
    return [format_number(number) for number in numbers]


def compute_tail_probability(confidence: float) -> float:
    """Return the probability that a two-sided interval at `confidence` excludes on each side."""
    require(0 < confidence < 1, f"confidence must lie between 0 and 1, not {confidence}")
    return (1 - confidence) / 2


def compute_critical_z(confidence: float) -> float:
    """Return the half-width of a normal interval in standard errors: 1.96 at `confidence` 0.95."""
    return -float(special.ndtri(compute_tail_probability(confidence)))
