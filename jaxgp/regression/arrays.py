"""Load a regression data set from arrays or DataFrames."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from jaxgp.base.errors import InputError, require
from jaxgp.base.suggestions import find_names
from jaxgp.regression.data import MAX_ROWS, MAX_VARIABLES, Data
from jaxgp.regression.split import Samples, Source, split_samples


class _Arguments(NamedTuple):
    inputs: Any
    targets: Any
    weights: Any = None


def load_arrays(
    data: Any,
    test: Any = None,
    test_share: float = 0.25,
    seed: int = 0,
    *,
    weights: Any = None,
    drop_missing: bool = False,
) -> Data:
    """Convert arrays or DataFrames to a data set.

    Args:
        data: `(inputs[row, variable], targets[row])`. A DataFrame or a Series supplies the names.
        test: Test rows in the same form. If both inputs have names, they are matched by name.
        test_share: The fraction of rows to hold out if there is no `test`.
        seed: The seed that chooses those rows.
        weights: A weight for each row of `data`, or the name of a column of its DataFrame.
        drop_missing: Whether to drop rows with NaN, which are otherwise an error.

    Returns:
        The data set.

    Raises:
        InputError: If a shape, a name or a value is invalid.
    """
    train = _unpack_pair("data", data)._replace(weights=weights)
    names = _get_names("data", train.inputs)
    weight_name = weights if isinstance(weights, str) else None
    if weight_name is not None:
        require(names, f"weights={weight_name!r} names a column, but the inputs have no names")
        weight_name = names.pop(find_names([weight_name], names, "data: no column is named")[0])
        train = _select_columns("data", train, names, weight_name)
    samples = _convert_to_samples("data", train, drop_missing)

    test_samples = None
    if test is not None:
        held_out = _unpack_pair("test", test)
        if names and _get_names("test", held_out.inputs):
            held_out = _select_columns("test", held_out, names, weight_name)
        test_samples = _convert_to_samples("test", held_out, drop_missing)
        require(
            len(test_samples.inputs) == len(samples.inputs),
            f"test has {len(test_samples.inputs)} variables, but data has {len(samples.inputs)}",
        )
    # pandas numbers the columns of a frame that was created without names.
    if not names or names == [str(index) for index in range(len(names))]:
        names = [f"x{index}" for index in range(len(samples.inputs))]
    target_names = _get_names("data", train.targets)
    target = target_names[0] if target_names else "y"
    if target in names:
        target = "y" if "y" not in names else "target"
    source = Source("data", "data", names, target)
    return split_samples(source, samples, test_samples, test_share, seed)


def _describe_expected_form(argument: str) -> str:
    return f"{argument} must be a name, a file, or numbers as (inputs[row, variable], targets[row])"


def _unpack_pair(argument: str, pair: Any) -> _Arguments:
    require(not hasattr(pair, "columns"), _describe_expected_form(argument))
    try:
        inputs, targets = pair
    except (TypeError, ValueError) as error:
        raise InputError(_describe_expected_form(argument)) from error
    return _Arguments(inputs, targets)


def _get_names(argument: str, values: Any) -> list[str]:
    """Return the column names of a DataFrame or Series, or an empty list for an array."""
    if hasattr(values, "columns"):
        names = [str(name) for name in values.columns]
    else:
        name = getattr(values, "name", None)
        names = [name] if isinstance(name, str) and name else []
    for name, count in Counter(names).items():
        require(count == 1, f"{argument}: two columns are named {name!r}")
    return names


def _select_columns(
    argument: str, arguments: _Arguments, names: list[str], weight_name: str | None
) -> _Arguments:
    """Select the input columns `names` in order, and the column `weight_name` if present."""
    frame, available = arguments.inputs, _get_names(argument, arguments.inputs)
    indices = find_names(names, available, f"{argument}: no column is named")
    if not hasattr(frame, "columns"):
        return arguments
    labels = list(frame.columns)
    weights = frame[labels[available.index(weight_name)]] if weight_name in available else None
    return _Arguments(frame[[labels[index] for index in indices]], arguments.targets, weights)


def _convert_to_samples(argument: str, arguments: _Arguments, drop_missing: bool) -> Samples:
    try:
        inputs = np.asarray(arguments.inputs, float)
        row_count = len(inputs)
        inputs = inputs[:, None] if inputs.ndim == 1 else inputs
        targets = np.asarray(arguments.targets, float).reshape(row_count)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_describe_expected_form(argument)}: {error}") from error
    require(inputs.ndim == 2, _describe_expected_form(argument))
    require(
        1 <= inputs.shape[1] <= MAX_VARIABLES and row_count <= MAX_ROWS,
        f"{argument} may have 1 to {MAX_VARIABLES} variables and up to {MAX_ROWS:,} rows",
    )
    _require_finite(f"{argument}: inputs", inputs, drop_missing)
    _require_finite(f"{argument}: targets", targets, drop_missing)
    if arguments.weights is None:
        return Samples(inputs.T, targets)
    try:
        weights = np.asarray(arguments.weights, float).reshape(row_count)
    except (TypeError, ValueError) as error:
        raise InputError(f"weights must be {row_count:,} numbers, one for each row") from error
    _require_finite("weights", weights, drop_missing)
    if (weights < 0).any():
        index = np.argmax(weights < 0)
        raise InputError(f"weights[{index}] is {weights[index]}, but a weight must be >= 0")
    return Samples(inputs.T, targets, weights)


def _require_finite(name: str, values: np.ndarray, allow_nan: bool) -> None:
    is_invalid = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if is_invalid.any():
        index = np.argwhere(is_invalid)[0].tolist()
        value = values[tuple(index)]
        remedy = "; drop_missing=True omits such rows" if np.isnan(value) else ""
        raise InputError(f"{name}{index} is {value}, which is not a finite number{remedy}")
