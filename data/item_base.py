"""What every set of items offers, whether it holds images or features."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from unbraid.data.errors import InputError
from unbraid.data.tables.cells import as_text, check_spellings

Kind = Literal["images", "features"]


class Items(ABC):
    """Images or rows of features, each with a unique text id. Made by `as_items` and `read_items`.

    `name` is the file or argument that messages refer to. `positions` says where each item lies in
    the source, which is shared between subsets and never changed.
    """

    kind: Kind
    labels: list | None = None
    """Those that came with the items, as in a torch data set."""
    obs: pd.DataFrame | None = None
    """An AnnData's table about its rows, whose columns can be named as labels and domains."""
    beside: "Items | None" = None
    """For images, a row of further features for each."""

    def __init__(self, ids: Sequence[str], name: str) -> None:
        self.ids = list(ids)
        self.name = name
        self.positions = np.arange(len(self.ids))

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Items: {len(self):,} {'images' if self.kind == 'images' else 'rows'} from {self.name}>"

    @property
    def paths(self) -> list[str] | None:
        """Each item's original file (`archive.zip/member` inside a zip), or None if there is none."""
        return None

    def take(self, positions: ArrayLike | slice) -> Self:
        """Pick some of the items, without copying their data.

        Args:
            positions: Integers, a boolean mask or a slice.

        Returns:
            Those items, with their ids.
        """
        index = positions if isinstance(positions, slice) else np.asarray(positions)
        if isinstance(index, np.ndarray) and index.size == 0:
            index = index.astype(int)
        try:
            chosen = np.arange(len(self))[index].reshape(-1)
        except IndexError as error:
            raise InputError(f"Give whole-number positions from 0 to {len(self) - 1}: {error}.") from None
        if len(np.unique(chosen)) < len(chosen):
            raise InputError("A position is repeated, but ids must stay unique. Take each item once.")
        subset = copy.copy(self)
        subset.ids = [self.ids[position] for position in chosen]
        subset.labels = self.labels and [self.labels[position] for position in chosen]
        subset.positions = self.positions[chosen]
        subset.obs = None if self.obs is None else self.obs.iloc[chosen]
        subset.beside = None if self.beside is None else self.beside.take(chosen)
        return subset

    @abstractmethod
    def describe(self) -> str:
        """What was understood, for a person to check before training."""


@dataclass(frozen=True)
class Rows:
    """Preprocessed items. `rows[positions]` is a fresh, C-contiguous float32 array.

    `shape` is that of the whole set, as for an array: (n, C, H, W) or (n, F).
    """

    shape: tuple[int, ...]
    read: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, positions: ArrayLike | slice) -> np.ndarray:
        if isinstance(positions, slice):
            index = np.arange(*positions.indices(len(self)))
        else:
            index = np.asarray(positions)
        if index.dtype == bool:
            index = np.arange(len(self))[index]
        batch = self.read(index.reshape(-1) if index.size else np.zeros(0, dtype=int))
        return np.ascontiguousarray(batch, dtype=np.float32).reshape(*index.shape, *self.shape[1:])


def as_ids(index: Iterable[object], place: str, remedy: str, allow_repeats: bool = False) -> list[str]:
    """The labels of an index as ids. `place` is followed by a position in messages, as in `X, row 3`."""
    ids = [as_text(label) for label in index]
    if not allow_repeats:
        check_unique(ids, lambda position: f"{place} {position}", remedy)
    return ids


def check_unique(ids: Sequence[str], where: Callable[[int], str], *remedy: object) -> None:
    """Refuse an empty or repeated id, naming its place."""
    first: dict[str, int] = {}
    for row, item in enumerate(ids):
        if not item:
            raise InputError(f"{where(row)}: the id is empty.", *remedy)
        if first.setdefault(item, row) != row:
            raise InputError(
                f"{where(row)}: the id {item!r} is already used ({where(first[item])}).", *remedy
            )
    check_spellings(ids, "Ids", match_case=True)
