"""What is learned in fit, and how it is applied, undone and saved."""

import json

import numpy as np
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning
from unbraid.data.preprocessing import Preprocessor

nan = np.nan
FRAME = pd.DataFrame({"sex": ["m", "f", None], "age": [10, 30, nan], "site": ["x", "1", "x"]})
EXPECTED = [[-1, 0, 1, 0, 1], [1, 1, 0, 1, 0], [nan, nan, nan, 0, 1]]
SAVED_FEATURES = {
    "version": 1,
    "kind": "features",
    "named": True,
    "columns": [
        {"name": "sex", "type": "text", "categories": ["f", "m"]},
        {"name": "age", "type": "number", "mean": 20.0, "scale": 10.0, "low": 10, "high": 30},
        {"name": "site", "type": "text", "categories": ["1", "x"]},
    ],
}
SAVED_IMAGES = {
    "version": 1,
    "kind": "images",
    "channels": 1,
    "height": 1,
    "width": 2,
    "layout": "NHW",
    "white": 4095,
    "resize": "stretch-bilinear",
}


def test_numbers_come_first_then_one_hot_blocks():
    fitted = Preprocessor.fit(FRAME)
    assert (fitted.shape, fitted.n_numeric, fitted.category_sizes) == ((5,), 1, (2, 2))
    assert fitted.feature_names == ["age", "sex=f", "sex=m", "site=1", "site=x"]
    np.testing.assert_allclose(fitted.transform(FRAME)[:], EXPECTED)


def test_columns_apply_by_name_with_the_type_of_fit():
    new = pd.DataFrame({"other": [[1], [2]], "site": [1.0, nan], "age": ["40", None], "sex": [" F", "m"]})
    rows = Preprocessor.fit(FRAME).transform(new)
    np.testing.assert_allclose(rows[:], [[2, 1, 0, 1, 0], [nan, 0, 1, nan, nan]])


def test_an_unseen_category_is_missing():
    with pytest.warns(InputWarning, match="3 cell.*'site'.*'y'"):
        rows = Preprocessor.fit(FRAME).transform(FRAME.assign(site="y"))
    assert np.isnan(rows[:][:, 3:]).all()


def test_merged_spellings_are_reported():
    with pytest.warns(InputWarning, match="aa = Aa"):
        assert Preprocessor.fit(pd.DataFrame({"g": ["aa", "Aa", "aa"]})).feature_names == ["g=aa"]


def test_pandas_types():
    frame = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3], dtype="Int64"),
            "flag": [True, None, False],
            "dose": pd.Categorical([5, 10, 5]),
            "band": ["20-29", "20-29", "30-39"],
        }
    )
    expected = [[-1, 1, 0, 1, 1, 0], [nan, nan, 1, 0, 1, 0], [1, -1, 0, 1, 0, 1]]
    np.testing.assert_allclose(Preprocessor.fit(frame).transform(frame)[:], expected)


def test_constant_empty_and_extreme_columns_are_safe():
    X = np.array([[0.1, nan, 1e300, 1e-300], [0.1, nan, 3e300, 3e-300]])
    fitted = Preprocessor.from_dict(json.loads(json.dumps(Preprocessor.fit(X).to_dict(), allow_nan=False)))
    np.testing.assert_allclose(fitted.transform([[1e9, 5, 1e300, 3e-300]])[:], [[0, nan, -1, 1]])
    np.testing.assert_allclose(fitted.inverse(fitted.transform(X)[:]), X)


def test_inverse_gives_units_and_the_likeliest_category():
    frame = Preprocessor.fit(FRAME).inverse([[0.5, 0.2, 0.8, 0.6, 0.4]])
    assert list(frame.columns) == ["sex", "age", "site"]
    assert frame.iloc[0].tolist() == ["m", pytest.approx(25), "1"]


@pytest.mark.parametrize("shape", [(4, 5, 6), (4, 1, 5, 6), (4, 3, 5, 6), (4, 5, 6, 3), (4, 5, 6, 1), (4, 5)])
def test_batches_are_fresh_and_inverse_restores_the_layout(shape):
    X = np.random.default_rng(0).random(shape, dtype=np.float32)
    original = X.copy()
    fitted = Preprocessor.fit(X)
    rows = fitted.transform(X)
    batch = rows[np.array([2, 2, 0])]
    assert batch.dtype == np.float32 and batch.flags.c_contiguous
    assert (len(rows), rows.shape, rows[[]].shape) == (4, (4, *fitted.shape), (0, *fitted.shape))
    np.testing.assert_allclose(fitted.inverse(batch), X[[2, 2, 0]], atol=1e-6)
    rows[:][...] = 9
    np.testing.assert_array_equal(rows[2:3][0], batch[0])
    np.testing.assert_array_equal(X, original)


def test_what_was_learned_is_written_and_read():
    deep = np.array([[[819, 4000]]], dtype=np.uint16)
    assert Preprocessor.fit(deep).to_dict() == SAVED_IMAGES
    sex, age, site = SAVED_FEATURES["columns"]
    columns = [sex, pytest.approx(age), site]
    assert Preprocessor.fit(FRAME).to_dict() == SAVED_FEATURES | {"columns": columns}
    np.testing.assert_allclose(Preprocessor.from_dict(SAVED_FEATURES).transform(FRAME)[:], EXPECTED)
    with pytest.warns(InputWarning, match="clipped"):
        rows = Preprocessor.from_dict(SAVED_IMAGES).transform(deep * 2)
    np.testing.assert_allclose(rows[:], [[[[0.4, 1]]]])


@pytest.mark.parametrize(("change", "message"), [({"version": 2}, "Upgrade"), ({"columns": [{}]}, "damaged")])
def test_newer_and_damaged_formats_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        Preprocessor.from_dict(SAVED_FEATURES | change)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (FRAME, FRAME.drop(columns="age"), "lacks .*'age'"),
        (FRAME, FRAME.assign(age=["1", "old", "2"]), "row 1: 'old'"),
        (np.eye(3), np.eye(2), "2 features"),
        (np.eye(3), np.zeros((2, 8, 8)), "fitted on features"),
        (np.zeros((2, 8, 8)), np.zeros((2, 8, 9)), "8x9.*8x8"),
        (FRAME.assign(day=pd.Timestamp(0)), None, "days since"),
        (FRAME.assign(age=["1", "2", "<5"]), None, "row 2: '<5'"),
    ],
)
def test_mismatches_are_named(old, new, message):
    with pytest.raises(InputError, match=message):
        Preprocessor.fit(old).transform(new)
