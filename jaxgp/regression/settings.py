"""The settings of a regression, and the loading of the data that they select."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxgp.base.errors import InputError, require, require_choice, require_range, require_type
from jaxgp.base.suggestions import format_suggestion
from jaxgp.core.settings import Settings, reject_inactive_settings, setting
from jaxgp.regression.arrays import load_arrays
from jaxgp.regression.benchmarks import BENCHMARKS
from jaxgp.regression.data import Data
from jaxgp.regression.files import read_data

_FILE_SETTINGS = ("target_column", "input_columns", "decimal", "skip_lines", "header")


@dataclass(frozen=True)
class DataSettings:
    """The settings that select the rows and columns."""

    target_column: str | None = setting(
        None,
        "The column to predict.  [default: one named target or label, or else the last]",
        metavar="NAME",
    )
    input_columns: str | Sequence[str] | None = setting(
        None, "The columns to predict it from.  [default: all others]", metavar="NAMES"
    )
    weights: Any = setting(None, "A column of weights for the rows' errors.", metavar="COLUMN")
    test: Any = setting(None, "A second file, which holds the test rows.", metavar="FILE")
    test_share: float = setting(
        0.25, "The fraction of a file's rows that is held out for testing.", metavar="SHARE"
    )
    data_seed: int = setting(0, "The seed of a benchmark's points, or of the rows held out.")
    decimal: str | None = setting(
        None, "The decimal mark, if the file is ambiguous.", choices=("point", "comma")
    )
    skip_lines: int = setting(0, "Ignore this many lines at the start of the file.")
    header: bool | None = setting(
        None, "Whether the first row names the columns.  [default: inferred]"
    )
    drop_missing: bool = setting(False, "Omit the rows that have a missing value.")

    def __post_init__(self) -> None:
        require_range("test_share", self.test_share, 0.0, 0.99)
        require_range("data_seed", self.data_seed, 0, 2**32 - 1)
        require_range("skip_lines", self.skip_lines, 0, 2**31 - 1)
        require(
            self.header in (None, True, False), f"header must be true or false, not {self.header!r}"
        )
        if self.decimal is not None:
            require_choice("decimal", self.decimal, ("point", "comma"))


@dataclass(frozen=True)
class FitSettings:
    """The settings of the formulas' primitives and of their scoring."""

    functions: str | Sequence[str] | None = setting(
        None,
        "The functions in formulas: any of add, sub, mul, div, sin, cos, exp, log, inv, neg and "
        "sqrt, separated by commas.  "
        "[default: a benchmark's own, or the first eight]",
        metavar="NAMES",
    )
    constants: str | None = setting(
        None,
        "Random constants in formulas: uniform from -1 to 1, or normal with standard deviation 5.  "
        "[default: a benchmark's own, or uniform]",
        choices=("none", "uniform", "normal"),
    )
    scaling: bool | None = setting(
        None, "Fit a + b * formula by least squares.  [default: yes, except for a benchmark]"
    )
    tolerance: float | None = setting(
        None,
        "The maximum absolute error of a solution on any training row.  "
        "[default: 0.01 for a benchmark, or 0.0001 of the target's standard deviation]",
    )


def split_names(setting_name: str, value: Any) -> list[str]:
    """Return the names in `value`, which is a sequence or a comma-separated string."""
    require_type(setting_name, value, str | list | tuple, "names")
    names = value.split(",") if isinstance(value, str) else map(str, value)
    return [name.strip() for name in names if name.strip()]


def load_source(source: Any, settings: Settings) -> Data:
    """Load a benchmark, a file or arrays, consuming the fields of `DataSettings`."""
    options = settings.construct_instance(DataSettings)

    def reject_if_given(reason: str, *names: str) -> None:
        reject_inactive_settings({name: reason for name in names if name in settings})

    if options.test is not None:
        reject_if_given("the test rows are given", "test_share", "data_seed")
    if not isinstance(source, str | Path):
        reject_if_given("it is for files", *_FILE_SETTINGS)
        return load_arrays(
            source,
            options.test,
            options.test_share,
            options.data_seed,
            weights=options.weights,
            drop_missing=options.drop_missing,
        )
    path = Path(source)
    if not path.is_file() and not path.suffix and path.name == str(source):
        names_by_key = {name.replace("-", ""): name for name in BENCHMARKS}
        name = names_by_key.get("".join(filter(str.isalnum, path.name.lower())))
        if name is None:
            suggestion = format_suggestion(path.name, BENCHMARKS)
            raise InputError(f"{source} is no file or benchmark; {suggestion}")
        row_settings = ("test", "test_share", "weights", "drop_missing")
        reject_if_given("a benchmark has its own rows", *_FILE_SETTINGS, *row_settings)
        return BENCHMARKS[name].generate_data(name, options.data_seed)
    require_type("test", options.test, str | Path | None, "a file")
    require_type("weights", options.weights, str | int | None, "the name of a column")
    return read_data(
        path,
        options.test and Path(options.test),
        options.test_share,
        options.data_seed,
        None if options.target_column is None else str(options.target_column),
        split_names("input_columns", options.input_columns or ()),
        options.decimal,
        weights=None if options.weights is None else str(options.weights),
        skip_lines=options.skip_lines,
        header=options.header,
        drop_missing=options.drop_missing,
    )
