"""Tests of loading data sets from arrays and DataFrames."""

import numpy as np
import pandas as pd
import pytest

from jaxgp import InputError
from jaxgp.regression import load_data

FRAME = pd.DataFrame({"work": [1.0, 2, 3], "time": [4, 5, 6], "power": [7.0, 8, 9]})
PAIR = (FRAME[["work", "time"]], FRAME.power)


def test_column_names_are_read_from_dataframes():
    data = load_data(PAIR)
    assert (data.variables, data.target) == (("work", "time"), "power")
    assert load_data((FRAME.work, FRAME.power)).variables == ("work",)
    assert load_data((pd.DataFrame(FRAME.to_numpy()), [1, 2, 3])).variables == ("x0", "x1", "x2")


def test_test_dataframe_columns_are_matched_by_name():
    data = load_data(PAIR, test=(FRAME[["power", "time", "work"]], FRAME.power))
    assert data.test.inputs.tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(InputError, match="test: no column is named 'time'"):
        load_data(PAIR, test=(FRAME[["work", "power"]], FRAME.power))


def test_test_array_is_matched_by_position():
    assert load_data(PAIR, test=([[1, 2]], [3])).test.inputs.tolist() == [[1], [2]]


def test_weights_are_an_array_or_a_column():
    assert load_data(PAIR, weights=[1, 0, 3], test_share=0).train_weights.tolist() == [1, 3]
    data = load_data(PAIR, weights="time", test=PAIR)
    assert data.variables == ("work",)
    assert data.train_weights.tolist() == data.test_weights.tolist() == [4, 5, 6]


def test_drop_missing_omits_rows_with_nan():
    data = load_data(([1, np.nan, 3, 4], [1, 2, 3, None]), drop_missing=True, test_share=0)
    assert data.train.targets.tolist() == [1, 3]


def test_booleans_are_converted_to_one_and_zero():
    frame = pd.DataFrame({"coated": [True, False], "x": [1.5, 2.5]})
    assert load_data((frame, [1, 2]), test_share=0).train.inputs.tolist() == [[1, 0], [1.5, 2.5]]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (PAIR, {"weights": [1, -1, 1]}, r"weights\[1\] is -1.0"),
        (PAIR, {"weights": [1, 1]}, "weights must be 3 numbers"),
        (PAIR, {"header": True}, "it is for files"),
        (([1, 2], [1, 2]), {"weights": "w"}, "the inputs have no names"),
        (([[1, np.inf], [1, 2]], [1, 2]), {"drop_missing": True}, r"inputs\[0, 1\] is inf"),
        ((FRAME[["work", "work"]], FRAME.power), {}, "two columns are named 'work'"),
        (FRAME[["work", "time"]], {}, r"\(inputs\[row, variable\], targets\[row\]\)"),
    ],
)
def test_invalid_arguments_are_rejected(data, settings, message):
    with pytest.raises(InputError, match=message):
        load_data(data, **settings)
