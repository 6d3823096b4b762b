"""Checks of single arguments, each with an error that names the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{name}={value!r} cannot be used. Give a whole number of at least {least}.")
    return int(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    if not (
        isinstance(value, Real) and math.isfinite(value) and (float(value) > 0 or (or_zero and value == 0))
    ):
        wanted = "0 or more" if or_zero else "above 0"
        raise InputError(f"{name}={value!r} cannot be used. Give a finite number {wanted}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < 1):
        raise InputError(f"{name}={value!r} cannot be used. Give a fraction: at least 0 and below 1.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is unknown. Choose from {', '.join(map(repr, choices))}.")
    return value


def seed_from(random_state: Any) -> int:
    """A seed from a whole number, a NumPy generator, or None for a fresh one."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return whole("random_state", random_state, least=0)


def positions_in(name: str, values: Any, vocabulary: list[Any]) -> np.ndarray:
    """Where each of `values` stands in `vocabulary`."""
    index = {value: position for position, value in enumerate(vocabulary)}
    try:
        return np.array([index[value] for value in values], dtype=np.int64)
    except KeyError as error:
        known = ", ".join(map(repr, vocabulary[:12])) + (", ..." if len(vocabulary) > 12 else "")
        raise InputError(
            f"{name} has {error.args[0]!r}, which was not seen in fit. Use one of {known}."
        ) from None


def by_id(values: Any, X: Any, name: str) -> Any:
    """`values`, after a check that a Series is not in another order than the items that it describes.

    Rows match by position, as in scikit-learn. A Series with the items' own ids in another order
    would then be misread in silence.
    """
    ids = list(map(str, X.index)) if isinstance(X, pd.DataFrame) else getattr(X, "ids", None)
    if isinstance(values, pd.Series) and ids is not None and not isinstance(values.index, pd.RangeIndex):
        index = list(map(str, values.index))
        if index != ids and sorted(index) == sorted(ids):
            raise InputError(
                f"{name} has the ids of X in another order. Reorder it with {name}.loc[ids of X]."
            )
    return values
