"""The door for items: whatever a user passes as `X` is checked here and becomes `Items`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, InputWarning
from unbraid.data.features import FeatureItems, as_text, is_id_header
from unbraid.data.images import ImageArray
from unbraid.data.item_base import Items, check_unique, listed

__all__ = ["Items", "as_items", "read_items"]

_SHAPES = "features (n, F) or images (n, H, W), (n, C, H, W) or (n, H, W, C)"


def as_items(X: Any, *, layout: str | None = None) -> Items:
    """Check `X` and wrap it, without changing it.

    `X` is an array, tensor or nested list of images or features, a DataFrame whose index holds the ids,
    a path for `read_items`, or `Items`. `layout` ("NHW", "NCHW" or "NHWC") names the axes of images
    whose shape leaves them in doubt.
    """
    if isinstance(X, Items):
        if len(X) == 0:
            raise InputError(f"No item of {X.name} was taken. Give at least one.")
        return X
    if isinstance(X, str | os.PathLike):
        return read_items(X, layout=layout)
    if isinstance(X, pd.DataFrame):
        return _from_frame(X)
    return _from_array(as_array(X), "X", layout)


def as_array(X: Any) -> np.ndarray:
    """An array, tensor, sparse matrix or nested list as an ndarray, sharing its memory where possible."""
    if hasattr(X, "detach"):
        X = X.detach().cpu()
        X = (X.float() if "bfloat16" in str(X.dtype) else X).numpy()
    elif hasattr(X, "toarray"):
        X = X.toarray()
    elif isinstance(X, np.ma.MaskedArray):
        X = X.astype(float).filled(np.nan) if np.ma.is_masked(X) else X.data
    elif isinstance(X, list | tuple) and X and hasattr(X[0], "detach"):
        X = [as_array(item) for item in X]
    try:
        return np.asarray(X)
    except ValueError:
        raise InputError(
            "The items of X differ in shape. Give them one shape, or pass a folder of image files, "
            "which may differ in size."
        ) from None


def _from_array(array: np.ndarray, name: str, layout: str | None, ids: Sequence[str] | None = None) -> Items:
    if array.ndim == 0:
        raise InputError(f"{name} is a {type(array.item()).__name__}. Give a path, a DataFrame, {_SHAPES}.")
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}. Give {_SHAPES}.")
    if array.ndim not in (2, 3, 4):
        single = array.ndim == 1 and array.dtype.kind in "biuf"
        hint = " Use X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one item." if single else ""
        raise InputError(f"{name} has shape {array.shape}. Give {_SHAPES}.{hint}")
    if array.dtype.kind not in "biuf":
        array = _as_floats(array, name)
    ids = ids or [str(row) for row in range(len(array))]
    if array.ndim > 2 or layout is not None:
        return ImageArray(array, ids, name, layout)
    if np.isinf(array).any():
        row, column = np.argwhere(np.isinf(array))[0]
        raise InputError(f"{name}, row {row}: column {column} is infinite. Give a finite value, or NaN.")
    columns = [f"x{column}" for column in range(array.shape[1])]
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return FeatureItems(pd.DataFrame(native, columns=columns, copy=False), ids, name, columns, named=False)


def _as_floats(array: np.ndarray, name: str) -> np.ndarray:
    problem = f"{array.dtype} values"
    if array.dtype.kind in "OU":
        try:
            return np.where(pd.isna(array), np.nan, array.astype(object)).astype(float)
        except (TypeError, ValueError) as error:
            problem = f"something other than numbers ({error})"
    raise InputError(f"{name} holds {problem}. Give real numbers, or a DataFrame for text columns.")


def _from_frame(frame: pd.DataFrame) -> Items:
    if frame.empty:
        raise InputError(f"X is empty: its shape is {frame.shape}. Give one row of features per item.")
    ids = [as_text(label) for label in frame.index]
    remedy = "The index holds the ids: make it unique, for example with X.reset_index(drop=True)."
    check_unique(ids, lambda row: f"X, row {row}", remedy)
    frame = frame.set_axis([as_text(header) for header in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"X has more than one column named {repeated!r}. Give each its own name.")
    id_columns = [header for header in frame.columns if is_id_header(header)]
    columns = [header for header in frame.columns if header not in id_columns]
    if not columns:
        raise InputError(f"X has only id columns ({listed(id_columns)}). Add columns of features.")
    if id_columns:
        message = (
            f"X: left out {listed(id_columns)}, since ids are not features. The ids of a DataFrame are its "
            f"index: use X.set_index({id_columns[0]!r}), or rename the column if it is a feature."
        )
        warnings.warn(message, InputWarning, stacklevel=3)
    items = FeatureItems(frame, ids, "X", columns)
    for column in columns:
        if frame[column].dtype.kind == "f":
            items.numbers(column)  # refuses infinite values
    return items


def read_items(path: str | os.PathLike[str], *, layout: str | None = None) -> Items:
    """Read items from a file or folder."""
    raise NotImplementedError
