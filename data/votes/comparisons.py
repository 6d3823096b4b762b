"""Votes between pairs of items that are known by their ids."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError

MAX_VOTES = 50_000_000
"""The most votes in one set, after counts are expanded."""


def check_vote_limit(total: float, where: str) -> None:
    """Refuse a number of votes before any memory is taken for them."""
    if total > MAX_VOTES:
        raise InputError(f"{where}: {total:,.0f} votes are more than the limit of {MAX_VOTES:,}. Use fewer.")


@dataclass(frozen=True, eq=False, repr=False)
class Comparisons:
    """One row for each vote, in input order. Repeats, contradictions, ties and self-comparisons are kept."""

    ids: list[str]
    pairs: np.ndarray
    """(m, 2) positions in `ids` of winner and loser; of left and right for a tie."""
    tie: np.ndarray
    lines: np.ndarray
    """The source line of each vote."""
    annotator: np.ndarray | None = None
    """(m,) positions in `annotators`."""
    annotators: list[str] | None = None
    name: str = "comparisons"
    unit: str = "line"
    notes: tuple[str, ...] = ()
    right_won: np.ndarray | None = None
    """(m,) whether the winner stood on the right; False for a tie. None if the source has no sides."""
    extra: pd.DataFrame | None = None
    """The source's other columns as text, one row for each vote. None if it has no others."""

    def __len__(self) -> int:
        return len(self.pairs)

    def __repr__(self) -> str:
        return f"<Comparisons {self._summary()}>"

    def where(self, vote: int) -> str:
        """The place of a vote, for messages: `votes.csv, line 7`."""
        return f"{self.name}, {self.unit} {self.lines[vote]}"

    def take(self, votes: np.ndarray) -> "Comparisons":
        """The votes at these positions or under this mask. Only annotators of these remain, but all ids."""
        annotator, annotators = None, None
        if self.annotator is not None and self.annotators is not None:
            annotator, used = pd.factorize(self.annotator[votes])
            annotators = [self.annotators[code] for code in used]
        return replace(
            self,
            pairs=self.pairs[votes],
            tie=self.tie[votes],
            lines=self.lines[votes],
            annotator=annotator,
            annotators=annotators,
            right_won=None if self.right_won is None else self.right_won[votes],
            extra=None if self.extra is None else self.extra.iloc[votes].reset_index(drop=True),
        )

    def to_frame(self) -> pd.DataFrame:
        """One row for each vote: `annotator` (if any), `winner`, `loser` and `tie`."""
        ids = np.array(self.ids, dtype=object)
        columns = {"winner": ids[self.pairs[:, 0]], "loser": ids[self.pairs[:, 1]], "tie": self.tie}
        if self.annotator is not None:
            columns = {"annotator": np.array(self.annotators, dtype=object)[self.annotator], **columns}
        return pd.DataFrame(columns)

    def describe(self) -> str:
        """What was understood and what was left out, in a few lines."""
        same = self.pairs[:, 0] == self.pairs[:, 1]
        ordered = np.sort(self.pairs[~same], axis=1)
        distinct = len(pd.unique(ordered[:, 0] * len(self.ids) + ordered[:, 1]))
        lines = [
            self._summary(),
            f"Distinct pairs: {distinct:,}. Ties: {self.tie.sum():,}. Self-comparisons: {same.sum():,}.",
            *self.notes,
        ]
        for vote in np.flatnonzero(~self.tie & ~same)[:1]:
            winner, loser = (self.ids[position] for position in self.pairs[vote])
            lines.append(f"For example, {self.unit} {self.lines[vote]} says that {winner!r} beats {loser!r}.")
        return "\n  ".join(lines)

    def _summary(self) -> str:
        by = f" by {len(self.annotators):,} annotator(s)" if self.annotators else ""
        return f"{self.name}: {len(self):,} vote(s) on {len(self.ids):,} item(s){by}"
