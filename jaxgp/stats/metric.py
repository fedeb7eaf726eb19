"""A measurement of each run, such as test error, by which groups are ranked and compared."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxgp.base.errors import require
from jaxgp.stats.runs import Floats, validate_vector


class Metric(NamedTuple):
    """A named value for each run of some groups.

    Attributes:
        name: The name that results and sentences use.
        values: For each group that has the metric, one value per run. NaN is the worst value.
        higher_is_better: Whether higher values are better. By default lower values are.
        scales: For each group, what its values measure. Groups whose scales differ are not
            compared.
    """

    name: str
    values: Mapping[str, ArrayLike]
    higher_is_better: bool = False
    scales: Mapping[str, Any] | None = None

    def get_scale(self, group: str) -> Any:
        """Look up what the values of a group measure.

        Args:
            group: The group's name.

        Returns:
            Its entry in `scales`, or None if it has none.
        """
        return (self.scales or {}).get(group)

    def compute_scores(self, group: str) -> Floats:
        """Return the values of `group`, signed so that higher is better.

        Args:
            group: A key of `values`.

        Returns:
            One score per run, in which NaN is replaced by minus infinity.

        Raises:
            InputError: If `group` has no values, or they are not one number per run.
        """
        require(group in self.values, f"the metric {self.name!r} has no values for {group}")
        values = np.asarray(self.values[group])
        require(values.dtype.kind in "biuf", f"{group}: {self.name} must be numbers")
        scores = values * (1.0 if self.higher_is_better else -1.0)
        scores = np.where(np.isnan(scores), -np.inf, scores)
        return validate_vector(scores, f"{group}: {self.name}", allow_infinity=True)
