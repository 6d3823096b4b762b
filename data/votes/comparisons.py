"""Votes between pairs of items that are known by their ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, warn
from unbraid.data.ids import match_ids

MAX_VOTES = 50_000_000
"""The most votes in one set, after counts are expanded."""


def check_vote_limit(total: float, where: str) -> None:
    """Refuse a number of votes before any memory is taken for them."""
    if total > MAX_VOTES:
        raise InputError(f"{where}: {total:,.0f} votes are more than the limit of {MAX_VOTES:,}. Use fewer.")


def taken_annotators(
    annotator: np.ndarray | None, annotators: list[str] | None, rows: np.ndarray
) -> tuple[np.ndarray | None, list[str] | None]:
    """The codes and the names of the annotators of these rows alone."""
    if annotator is None or annotators is None:
        return None, None
    codes, used = pd.factorize(annotator[rows])
    return codes, [annotators[code] for code in used]


def matched_items(
    items: np.ndarray,
    own_ids: list[str],
    ids: list[str],
    where: Callable[[int], str],
    skip_unknown: bool,
    noun: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Turn rows of positions in `own_ids` into positions in `ids`, and say which rows were found whole.

    Padding of -1 stays. `where` gives the place of a row, and `noun` is what messages call one.
    """
    used = np.flatnonzero(np.bincount(items[items >= 0], minlength=len(own_ids)))

    def place(index: int) -> str:
        return where(int(np.argmax((items == used[index]).any(axis=1))))

    found = match_ids([own_ids[item] for item in used], ids, where=place, skip_unknown=skip_unknown)
    positions = np.full(len(own_ids) + 1, -1)
    positions[used] = found
    matched = positions[items]
    known = ((matched >= 0) | (items < 0)).all(axis=1)
    if not known.all():
        first = int(np.argmax(found < 0))
        example = f"{own_ids[used[first]]!r} ({place(first)})"
        if not known.any():
            raise InputError(
                f"Every {noun} has an unknown id, such as {example}. The items have ids like {ids[:3]}."
            )
        warn(f"Left out {(~known).sum():,} of {len(known):,} {noun}s with an unknown id, such as {example}.")
    return matched, known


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
    weight: np.ndarray | None = None
    """(m,) how much each vote counts, above 0. None if all count once."""
    grade: np.ndarray | None = None
    """(m,) 0 for a tie, 1 for the weakest win, and more for stronger ones. None if votes have no grades."""
    probability: np.ndarray | None = None
    """(m,) a judge's probability, at least 0.5, that the winner is the better. None without a judge."""

    def __len__(self) -> int:
        return len(self.pairs)

    def __repr__(self) -> str:
        return f"<Comparisons {self._summary()}>"

    def where(self, vote: int) -> str:
        """Say where a vote stands in its source.

        Args:
            vote: Its position.

        Returns:
            A text such as `votes.csv, line 7`.
        """
        return f"{self.name}, {self.unit} {self.lines[vote]}"

    def take(self, votes: np.ndarray) -> "Comparisons":
        """Pick some of the votes.

        Args:
            votes: Positions, or a mask.

        Returns:
            Those votes, with all ids but only their own annotators.
        """
        annotator, annotators = taken_annotators(self.annotator, self.annotators, votes)
        return replace(
            self,
            pairs=self.pairs[votes],
            tie=self.tie[votes],
            lines=self.lines[votes],
            annotator=annotator,
            annotators=annotators,
            right_won=None if self.right_won is None else self.right_won[votes],
            extra=None if self.extra is None else self.extra.iloc[votes].reset_index(drop=True),
            weight=None if self.weight is None else self.weight[votes],
            grade=None if self.grade is None else self.grade[votes],
            probability=None if self.probability is None else self.probability[votes],
        )

    def on_items(self, item_ids: Sequence[str], *, skip_unknown: bool = False) -> "Comparisons":
        """Give the same votes with other ids, such as those of a table of features.

        Args:
            item_ids: The new `ids`. They are matched to the present ones by `match_ids`.
            skip_unknown: Leave out votes on any other item, with a warning, instead of refusing them.

        Returns:
            Comparisons whose `pairs` hold positions in `item_ids`.
        """
        ids = [str(name) for name in item_ids]
        pairs, known = matched_items(self.pairs, self.ids, ids, self.where, skip_unknown, "vote")
        matched = replace(self, ids=ids, pairs=pairs)
        return matched if known.all() else matched.take(known)

    def to_frame(self) -> pd.DataFrame:
        """One row for each vote: `annotator` (if any), `winner`, `loser`, `tie`, and any strengths."""
        ids = np.array(self.ids, dtype=object)
        columns = {"winner": ids[self.pairs[:, 0]], "loser": ids[self.pairs[:, 1]], "tie": self.tie}
        if self.annotator is not None:
            columns = {"annotator": np.array(self.annotators, dtype=object)[self.annotator], **columns}
        strengths = {"weight": self.weight, "grade": self.grade, "probability": self.probability}
        return pd.DataFrame(columns | {name: given for name, given in strengths.items() if given is not None})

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
        if self.weight is not None and len(self):
            lines.append(f"Weights run from {self.weight.min():g} to {self.weight.max():g}.")
        if self.grade is not None:
            lines.append(f"Votes of each grade, from 0 for a tie: {np.bincount(self.grade).tolist()}.")
        if self.probability is not None and len(self):
            lines.append(f"The winner's mean probability is {self.probability.mean():.2f}.")
        for vote in np.flatnonzero(~self.tie & ~same)[:1]:
            winner, loser = (self.ids[position] for position in self.pairs[vote])
            lines.append(f"For example, {self.unit} {self.lines[vote]} says that {winner!r} beats {loser!r}.")
        return "\n  ".join(lines)

    def _summary(self) -> str:
        by = f" by {len(self.annotators):,} annotator(s)" if self.annotators else ""
        return f"{self.name}: {len(self):,} vote(s) on {len(self.ids):,} item(s){by}"
