"""Votes and their columns as arrays, in the form that a story takes them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from unbraid.data.batches import to_device
from unbraid.data.votes.sets import swapped
from unbraid.models.rovae.vote_codes import SECOND_WON, TIE, opposite, outcome

#: The columns of the votes that the stock stories take. Any other is a user's own.
STOCK_COLUMNS = ("pairs", "vote", "annotator", "vote_covariates", "vote_weight", "vote_probability")


@dataclass(frozen=True)
class Observations:
    """Keywords of a story: those with a row for each vote, and those with a row for each item.

    For choices among several, "pairs" holds the items shown and "vote" their places.
    """

    per_vote: dict[str, np.ndarray]
    n_items: int
    per_item: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.vote)

    @property
    def pairs(self) -> np.ndarray:
        """The positions of each vote's items."""
        return self.per_vote["pairs"]

    @property
    def vote(self) -> np.ndarray:
        """The code of each vote, as `vote_codes` defines it."""
        return self.per_vote["vote"]

    @property
    def annotator(self) -> np.ndarray | None:
        """Who cast each vote, or -1 for one who is not known."""
        return self.per_vote.get("annotator")

    @property
    def choices(self) -> bool:
        """Whether these are choices among several."""
        return self.vote.ndim == 2

    @property
    def tie(self) -> np.ndarray:
        """Which votes prefer no item."""
        if self.choices:
            return self.vote.max(1) == 0
        return self.vote == TIE

    @property
    def sign(self) -> np.ndarray:
        """-1 where the second item won, and else 1."""
        return np.where(outcome(self.vote) == SECOND_WON, np.float32(-1), np.float32(1))

    @property
    def winner_first(self) -> np.ndarray:
        """`pairs` as winner and loser. A tie keeps its order."""
        return swapped(self.pairs, outcome(self.vote) == SECOND_WON)

    def take(self, rows: np.ndarray | slice) -> Self:
        """The votes at `rows`."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        elif rows.dtype == bool:
            rows = np.flatnonzero(rows)  # on a column of pairs, NumPy applies a mask many times more slowly
        return replace(self, per_vote={name: column.take(rows, 0) for name, column in self.per_vote.items()})

    def with_columns(self, **columns: np.ndarray) -> Self:
        """These votes, with some columns added or replaced."""
        return replace(self, per_vote=self.per_vote | columns)

    def stock(self) -> Self:
        """These votes without a user's own columns."""
        return replace(
            self, per_vote={k: v for k, v in self.per_vote.items() if k in STOCK_COLUMNS}, per_item={}
        )

    def turned(self) -> Self:
        """The same votes with their sides swapped."""
        return self.with_columns(pairs=self.pairs[:, ::-1].copy(), vote=opposite(self.vote))

    def tensors(self, device: torch.device) -> dict[str, Tensor]:
        """All columns, by name."""
        return {name: to_device(column, device) for name, column in (self.per_vote | self.per_item).items()}

    def as_pairs(self) -> Self:
        """Choices as the votes on pairs that they imply, the winner first. Plain votes stay as they are."""
        if not self.choices:
            return self
        above = (self.vote[:, :, None] < self.vote[:, None, :]) & (self.vote[:, :, None] >= 0)
        row, winner, loser = np.nonzero(above)
        pairs = np.column_stack([self.pairs[row, winner], self.pairs[row, loser]])
        return self.take(row).with_columns(pairs=pairs, vote=np.ones(len(row), np.float32))

    def best_first(self) -> Self:
        """Choices with their items in the order of their places, so that equal answers look the same."""
        order = np.lexsort((self.pairs, self.vote, self.vote < 0))
        places = np.take_along_axis(self.vote, order, 1)
        shown = np.take_along_axis(self.pairs, order, 1)
        return self.with_columns(pairs=np.where(places < 0, shown[:, :1], shown), vote=places)

    def distinct(self) -> tuple[Self, np.ndarray]:
        """Equal votes as one, with the sum of their weights. Also gives each vote's row among those."""
        inverse = np.zeros(len(self), np.int64)
        for codes in self._codes():
            if inverse.max() > 2**62 // (codes.max() + 1):
                inverse = pd.factorize(inverse)[0]
            inverse = inverse * (codes.max() + 1) + codes
        inverse, keys = pd.factorize(inverse)
        first = np.empty(len(keys), np.int64)
        first[inverse] = np.arange(len(self))
        weight = np.bincount(inverse, self.per_vote.get("vote_weight")).astype(np.float32)
        return self.take(first).with_columns(vote_weight=weight), inverse

    def _codes(self) -> Iterator[np.ndarray]:
        """Each column but the weights, as whole numbers from 0 that are equal where its values are."""
        for name, values in self.per_vote.items():
            if name == "vote_weight":
                continue
            for column in values.reshape(len(self), -1).T:
                if name in ("pairs", "vote", "annotator"):
                    yield column.astype(np.int64) + 1
                else:
                    yield pd.factorize(column)[0] + 1
