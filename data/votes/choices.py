"""Answers about several items at once: the best of them, the worst, both, or a ranking."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError
from unbraid.data.votes.vote_set import VoteSet

Kind: TypeAlias = Literal["best", "worst", "best-worst", "ranks"]


@dataclass(frozen=True, eq=False, repr=False)
class Choices(VoteSet):
    """One row for each answer, in input order. `read_choices` makes it."""

    _items = "shown"
    _noun = "answer"

    shown: np.ndarray
    """(m, k) positions in `ids`, in the order shown. A smaller set ends in -1."""
    rank: np.ndarray
    """(m, k) the place of each item shown: 0 for the best, equal for ties, and -1 where `shown` is -1.

    The items that were not picked share a place. So "best" has 0 and 1, "worst" has 0 and 1, and
    "best-worst" has 0, 1 and 2, with 2 for the worst even in a set of two.
    """
    kind: Kind
    name: str = field(default="choices", kw_only=True)

    def on_items(self, item_ids: Sequence[str], *, skip_unknown: bool = False) -> Self:
        matched = super().on_items(item_ids, skip_unknown=skip_unknown)
        ordered = np.sort(matched.shown, axis=1)
        twice = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
        for answer, place in np.argwhere(twice)[:1]:
            item = matched.ids[ordered[answer, place]]
            raise InputError(f"{matched.where(answer)}: two of its ids are the item {item!r}.")
        return matched

    def to_frame(self) -> pd.DataFrame:
        """One row for each item shown: `answer` from 0, `annotator`, `item`, `rank` from 1, `weight`."""
        answer, place = np.nonzero(self.shown >= 0)
        columns = {"answer": answer}
        if self.annotator is not None:
            columns["annotator"] = np.array(self.annotators, dtype=object)[self.annotator[answer]]
        columns["item"] = np.array(self.ids, dtype=object)[self.shown[answer, place]]
        columns["rank"] = self.rank[answer, place] + 1
        if self.weight is not None:
            columns["weight"] = self.weight[answer]
        return pd.DataFrame(columns)

    def _details(self) -> list[str]:
        sizes = (self.shown >= 0).sum(axis=1)
        span = " to ".join(map(str, sorted({sizes.min(), sizes.max()})))
        groups = [self.shown[0, self.rank[0] == rank] for rank in np.unique(self.rank[0]) if rank >= 0]
        order = " > ".join(", ".join(repr(self.ids[item]) for item in group) for group in groups)
        example = f"For example, {self.unit} {self.lines[0]} says, from best to worst: {order}."
        return [f"Each answer is about {span} items.", example]

    def _counted(self) -> str:
        return "ranking(s)" if self.kind == "ranks" else f"{self.kind} choice(s)"
