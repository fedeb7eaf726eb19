"""The types of the keyword arguments of `regress`, `regress_cell` and `load_data`."""

from collections.abc import Sequence
from typing import Any, TypedDict

from jaxgp.api.keywords import (
    CellKeywords,
    CgpKeywords,
    ExecutionKeywords,
    GpKeywords,
    TreeKeywords,
)


class DataKeywords(TypedDict, total=False):
    """The fields of `DataSettings`."""

    target_column: str | None
    input_columns: str | Sequence[str] | None
    weights: Any
    test: Any
    test_share: float | None
    data_seed: int | None
    decimal: str | None
    skip_lines: int | None
    header: bool | None
    drop_missing: bool | None


class RegressCellKeywords(
    DataKeywords, CellKeywords, TreeKeywords, GpKeywords, CgpKeywords, total=False
):
    """The settings of a regression with any built-in method."""

    functions: str | Sequence[str] | None
    constants: str | None
    scaling: bool | None
    tolerance: float | None


class RegressKeywords(RegressCellKeywords, ExecutionKeywords, total=False):
    """The settings of a regression, and its execution options."""
