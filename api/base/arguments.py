"""Checks of single arguments, each with an error that names the argument."""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import TypeVar, cast

import numpy as np
import pandas as pd

from unbraid.base.types import LabelsLike
from unbraid.data.containers import as_pandas, is_anndata, obs_column
from unbraid.data.errors import Argument, InputError
from unbraid.data.ids import match_ids

T = TypeVar("T")


def whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(Argument(name, value), f"cannot be used. Give a whole number of at least {least}.")
    return int(value)


def positive(name: str, value: object, *, or_zero: bool = False) -> float:
    if not (
        isinstance(value, Real) and math.isfinite(value) and (float(value) > 0 or (or_zero and value == 0))
    ):
        wanted = "0 or more" if or_zero else "above 0"
        raise InputError(Argument(name, value), f"cannot be used. Give a finite number {wanted}.")
    return float(value)


def fraction(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < 1):
        raise InputError(Argument(name, value), "cannot be used. Give a fraction: at least 0 and below 1.")
    return float(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(Argument(name, value), f"is unknown. Choose from {', '.join(map(repr, choices))}.")
    return value


def seed_from(random_state: object) -> int:
    """A seed from a whole number, a NumPy generator, or None for a fresh one."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return whole("random_state", random_state, least=0)


def positions_in(name: str, values: Iterable, vocabulary: Sequence) -> np.ndarray:
    """Where each of `values` stands in `vocabulary`."""
    index = {value: position for position, value in enumerate(vocabulary)}
    try:
        return np.array([index[value] for value in values], dtype=np.int64)
    except KeyError as error:
        known = ", ".join(map(repr, vocabulary[:12])) + (", ..." if len(vocabulary) > 12 else "")
        raise InputError(
            Argument(name), f"has {error.args[0]!r}, which was not seen in fit. Use one of {known}."
        ) from None


def by_id(values: T, X: object, ids: Sequence[str], name: str) -> T:
    """`values`, after a check that a Series is not in another order than the items that it describes.

    Rows match by position, as in scikit-learn. A Series with the items' own ids in another order
    would then be misread in silence. A bare array has no ids of its own.
    If `X` is an AnnData, `values` may be the name of a column of its `obs`.
    """
    if isinstance(values, str):
        return cast(T, obs_column(X, values, name))
    named = isinstance(X, pd.DataFrame | pd.Series | str | os.PathLike) or hasattr(X, "ids") or is_anndata(X)
    if named and isinstance(values, pd.Series | pd.DataFrame) and len(values) == len(ids):
        try:
            found = match_ids(list(map(str, values.index)), ids, skip_unknown=True)
        except InputError:  # its index is ambiguous as ids, so it is something else
            return values
        if (np.sort(found) == np.arange(len(ids))).all() and (np.diff(found) < 0).any():
            raise InputError(
                f"{name} has the ids of X in another order. Reorder it with {name}.loc[ids of X], "
                f"or pass {name}.to_numpy() if its rows already line up."
            )
    return values


def not_a_feature(values: LabelsLike | None, X: object, features: Sequence[str], name: str) -> None:
    """Refuse labels or domains that are also a column of `X`, from which the model would read them off."""
    X = as_pandas(X)
    values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values
    title = getattr(values, "name", None)
    found = [title for f in features if isinstance(title, str) and title in (f, f.partition("=")[0])]
    if values is not None and isinstance(X, pd.DataFrame):
        labels = pd.Series(list(values), X.index)  # type: ignore[arg-type]  # the labels were checked
        found += [column for column, cells in X.items() if cells.equals(labels)]
    if found:
        raise InputError(f"{name} is also the column {found[0]!r} of X. Drop that column from X.")
