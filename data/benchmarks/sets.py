"""What the loaders return."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from unbraid.data.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class _Rows:
    """Arrays with one row for each item of `x`: uint8 images `(n, C, H, W)`, or floats `(n, F)`."""

    x: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}: {array.shape}" for name, array in vars(self).items())
        return f"{type(self).__name__}({shapes})"

    def take(self, rows: ArrayLike | slice) -> Self:
        """The rows that a boolean mask, an array of positions or a slice selects."""
        index = rows if isinstance(rows, slice) else np.atleast_1d(rows) if np.size(rows) else slice(0)
        return replace(self, **{field.name: getattr(self, field.name)[index] for field in fields(self)})


@dataclass(frozen=True, eq=False, repr=False)
class FactorSet(_Rows):
    """Images `x`, the true factor `t`, and the `group` (a subject, a car) that a split keeps together."""

    t: np.ndarray
    group: np.ndarray

    def split(self, fraction: float = 0.2, random_state: int | None = 0) -> tuple[Self, Self]:
        """Hold out a random `fraction` of the groups. Returns `(rest, held_out)`, neither empty."""
        groups = np.unique(self.group)
        if not 0 < fraction < 1:
            raise InputError(f"fraction must lie strictly between 0 and 1; got {fraction}.")
        if len(groups) < 2:
            raise InputError("A split by group needs at least two groups. Load or take more rows.")
        count = min(max(round(fraction * len(groups)), 1), len(groups) - 1)
        held_out = np.isin(self.group, np.random.default_rng(random_state).permutation(groups)[:count])
        return self.take(~held_out), self.take(held_out)


@dataclass(frozen=True, eq=False, repr=False)
class DomainSet(_Rows):
    """Images or rows of numbers `x`, their classes `y` and their domains `d`."""

    y: np.ndarray
    d: np.ndarray


@dataclass(frozen=True, eq=False)
class AgePairs:
    """Faces `x`, their file names `ids` and true ages `t`, and `(m, 2)` older and younger positions."""

    x: np.ndarray
    ids: np.ndarray
    t: np.ndarray
    votes: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        """Which of the training `votes` contradict the true ages."""
        return self.t[self.votes[:, 0]] < self.t[self.votes[:, 1]]


class GradedVotes(NamedTuple):
    """`votes` with the columns annotator, winner and loser, and each item's true grade by its id."""

    votes: pd.DataFrame
    grades: pd.Series


class ClinicalTable(NamedTuple):
    """One row per patient: `features`, the ordinal `stage`, and `outcomes`, which are never features."""

    features: pd.DataFrame
    stage: pd.Series
    outcomes: pd.DataFrame


class Reviews(NamedTuple):
    """`texts` and their writers' own `stars` by id, and `votes` on which of two is more positive."""

    texts: pd.Series
    votes: pd.DataFrame
    stars: pd.Series
