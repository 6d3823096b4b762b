"""Labels and domains as integer codes, with the user's own values as the vocabulary."""

import contextlib
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError


def encode_labels(y: Any, n: int, *, name: str = "y") -> tuple[np.ndarray, list[Any]]:
    """Codes, with -1 for an unlabelled row, and the label that each code stands for.

    None, NaN and empty text are unlabelled. So is -1 among whole numbers, as in scikit-learn, unless the
    labels are exactly -1 and 1.
    """
    codes, values = factorize_values(y, n, name)
    whole = all(isinstance(value, int | float) and value % 1 == 0 for value in values)
    among_text = all(isinstance(value, str) or value == -1 for value in values)  # scikit-learn's mixed form
    if -1 in values and (whole or among_text) and set(values) != {-1, 1}:
        return _recode(codes, values, [value for value in values if value != -1])
    return codes, values


def encode_domains(domains: Any, n: int) -> tuple[np.ndarray, list[Any]]:
    """Codes, and the domain that each stands for. Every row needs a domain, and -1 is one like any other."""
    codes, values = factorize_values(domains, n, "domains")
    missing = np.flatnonzero(codes < 0)
    if len(missing):
        raise InputError(
            f"domains, row {missing[0]}: the domain is missing ({len(missing):,} of {n:,} rows have none). "
            "Unlabelled rows need a domain too: fill it in, or leave the row out."
        )
    return codes, values


def factorize_values(values: Any, n: int, name: str) -> tuple[np.ndarray, list[Any]]:
    """Codes, with -1 for None, NaN and empty text, and the distinct values, sorted where they can be."""
    column = _column(values, name)
    if len(column) != n:
        raise InputError(f"{name} has {len(column):,} values for {n:,} items. Give one for each item.")
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise InputError(
            f"{name} must hold one hashable value for each item, such as a number or text."
        ) from None
    found = [
        value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in distinct
    ]
    return _recode(codes, found, [value for value in found if not isinstance(value, str) or value.strip()])


def _recode(codes: np.ndarray, values: list[Any], kept: list[Any]) -> tuple[np.ndarray, list[Any]]:
    with contextlib.suppress(TypeError):
        kept = sorted(kept)
    position = {value: code for code, value in enumerate(kept)}
    return np.array([*(position.get(value, -1) for value in values), -1], dtype=np.int64)[codes], kept


def _column(values: Any, name: str) -> pd.Series:
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__iter__"):
        raise InputError(f"{name} must be a list, array or Series, not {type(values).__name__}.")
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if not hasattr(values, "shape"):  # a list, in which a tuple is one label and tensors are numbers
        scalars = [value.item() if getattr(value, "shape", None) == () else value for value in values]
        return pd.Series(scalars, dtype=object)
    array = np.asarray(values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(
            f"{name} has shape {array.shape}. Give one value for each item; for one-hot rows, argmax."
        )
    column = pd.Series(array.ravel(), dtype=None if array.dtype.kind in "biumM" else object)
    return (
        column.astype(object).mask(np.ma.getmaskarray(values).ravel())
        if np.ma.isMaskedArray(values)
        else column
    )
