"""Votes between pairs of items that are known by their ids."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError
from unbraid.data.votes.vote_set import VoteSet

MAX_VOTES = 50_000_000
"""The most votes in one set, after counts are expanded."""


def check_vote_limit(total: float, where: str) -> None:
    """Refuse a number of votes before any memory is taken for them."""
    if total > MAX_VOTES:
        raise InputError(f"{where}: {total:,.0f} votes are more than the limit of {MAX_VOTES:,}. Use fewer.")


@dataclass(frozen=True, eq=False, repr=False)
class Comparisons(VoteSet):
    """One row for each vote, in input order. Repeats, contradictions, ties and self-comparisons are kept."""

    _items = "pairs"
    _noun = "vote"

    pairs: np.ndarray
    """(m, 2) positions in `ids` of winner and loser; of left and right for a tie."""
    tie: np.ndarray
    right_won: np.ndarray | None = None
    """(m,) whether the winner stood on the right; False for a tie. None if the source has no sides."""
    grade: np.ndarray | None = None
    """(m,) 0 for a tie, 1 for the weakest win, and more for stronger ones. None if votes have no grades."""
    probability: np.ndarray | None = None
    """(m,) a judge's probability, at least 0.5, that the winner is the better. None without a judge."""

    def to_frame(self) -> pd.DataFrame:
        """One row for each vote: `annotator` (if any), `winner`, `loser`, `tie`, and any strengths."""
        ids = np.array(self.ids, dtype=object)
        columns = {"winner": ids[self.pairs[:, 0]], "loser": ids[self.pairs[:, 1]], "tie": self.tie}
        if self.annotator is not None:
            columns = {"annotator": np.array(self.annotators, dtype=object)[self.annotator], **columns}
        strengths = {"weight": self.weight, "grade": self.grade, "probability": self.probability}
        return pd.DataFrame(columns | {name: given for name, given in strengths.items() if given is not None})

    def _details(self) -> list[str]:
        same = self.pairs[:, 0] == self.pairs[:, 1]
        ordered = np.sort(self.pairs[~same], axis=1)
        distinct = len(pd.unique(ordered[:, 0] * len(self.ids) + ordered[:, 1]))
        lines = [f"Distinct pairs: {distinct:,}. Ties: {self.tie.sum():,}. Self-comparisons: {same.sum():,}."]
        if self.grade is not None:
            lines.append(f"Votes of each grade, from 0 for a tie: {np.bincount(self.grade).tolist()}.")
        if self.probability is not None:
            lines.append(f"The winner's mean probability is {self.probability.mean():.2f}.")
        for vote in np.flatnonzero(~self.tie & ~same)[:1]:
            winner, loser = (self.ids[position] for position in self.pairs[vote])
            lines.append(f"For example, {self.unit} {self.lines[vote]} says that {winner!r} beats {loser!r}.")
        return lines
