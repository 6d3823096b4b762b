"""An extreme cell or a code for a missing value neither wrecks the scale nor passes unnamed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from unbraid.base.inputs import Inputs
from unbraid.data import InputWarning, Preprocessor, as_items, read_items

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
AGES = np.linspace(20, 80, 100)
RANDOM = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("error")


def scaled(fitted, values):
    return fitted.transform(pd.DataFrame({"age": values}))[:][:, 0]


def fit(values):
    return Preprocessor.fit(pd.DataFrame({"age": values}))


@pytest.mark.parametrize(
    ("odd", "counts_as"),
    [
        ([1e12], [80]),
        ([-1e300, 7000, 1e9], [20, 80, 80]),
        ([65535] * 30, [80] * 30),
        ([-999] * 150, [np.nan] * 150),
        ([-9, 999, 9999, np.float32(999.9)], [np.nan] * 4),
    ],
)
def test_odd_cells_are_named_and_mended_in_fit_and_later(odd, counts_as):
    with pytest.warns(InputWarning, match=r"X, row 100 \(id '100'\): .* in column 'age'"):
        fitted = Preprocessor.from_dict(json.loads(json.dumps(fit([*AGES, *odd]).to_dict())))
    np.testing.assert_allclose(scaled(fitted, AGES), scaled(fit([*AGES, *counts_as]), AGES), atol=1e-6)
    with pytest.warns(InputWarning, match="row 1 "):
        np.testing.assert_array_equal(scaled(fit(AGES), [50, *odd]), scaled(fit(AGES), [50, *counts_as]))


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.lognormal(size=500),
        RANDOM.integers(101, size=500),
        [0] * 500 + [1],
        [0] * 300 + [1, 1, 2, 30],
        [0, 0.01, 10] * 30,
        [1, 2, 40],
        [-20, -9, 3, 99, 120],
    ],
)
def test_skewed_sparse_and_small_columns_are_left_alone(values):
    expected = (np.array(values) - np.mean(values)) / np.std(values)
    np.testing.assert_allclose(scaled(fit(values), values), expected, atol=1e-5)


def test_a_wide_range_keeps_ordinary_rows_and_still_guards():
    column = {"name": "age", "type": "number", "mean": 50.0, "scale": 10.0, "low": -150.0, "high": 250.0}
    fitted = Preprocessor.from_dict({"version": 1, "kind": "features", "named": True, "columns": [column]})
    assert scaled(fitted, [99, 0, -9, 1050]).tolist() == pytest.approx([4.9, -5, -5.9, 100])
    with pytest.warns(InputWarning):
        np.testing.assert_array_equal(scaled(fitted, [-999, 1e12]), [np.nan, 20])


def test_the_warning_names_the_line_of_a_file():
    items = read_items(FAULTS / "outlier_items.csv")
    with pytest.warns(InputWarning, match=r"line 5 \(id 'i3'\): 1e\+12 in column 'a'"):
        column = Preprocessor.fit(items).transform(items)[:][:, 0]
    assert np.abs(column).max() < 4 and np.delete(column, 3).std() > 0.9


def test_raw_values_keep_the_range_of_fit():
    items = as_items(np.arange(0, 990, 9)[:, None])
    inputs = Inputs.raw(items, None, with_units=False)
    assert inputs.preprocessor.transform([[99], [2000]])[:].tolist() == [[99], [2000]]
