"""Votes on pairs, and choices among several, of items that are known by their ids."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, warn
from unbraid.data.ids import match_ids

MAX_VOTES = 50_000_000
"""The most votes in one set, after counts are expanded."""
Kind: TypeAlias = Literal["best", "worst", "best-worst", "ranks"]


@dataclass(frozen=True, eq=False, repr=False)
class VoteSet:
    """What pairs and choices share. Every array has one row for each vote or answer, in input order."""

    _items: ClassVar[str]
    """The name of the array that holds each row's positions in `ids`, with -1 for none."""
    _noun: ClassVar[str]
    ids: list[str]
    _: KW_ONLY
    name: str = "comparisons"
    unit: str = "line"
    notes: tuple[str, ...] = ()
    lines: np.ndarray
    """The source line of each vote."""
    annotator: np.ndarray | None = None
    """(m,) positions in `annotators`."""
    annotators: list[str] | None = None
    weight: np.ndarray | None = None
    """(m,) how much each vote counts, above 0. None if all count once."""
    extra: pd.DataFrame | None = None
    """The source's other columns as text, with its decimal mark in `attrs`. None if it has no others."""

    def __len__(self) -> int:
        return len(self.lines)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._summary()}>"

    def where(self, vote: int) -> str:
        """The place of a vote in its source, such as `votes.csv, line 7`."""
        return f"{self.name}, {self.unit} {self.lines[vote]}"

    def take(self, votes: np.ndarray) -> Self:
        """Pick some of the votes.

        Args:
            votes: Positions, or a mask.

        Returns:
            Those votes, with all ids but only their own annotators.
        """
        taken: dict = {name: rows[votes] for name, rows in vars(self).items() if isinstance(rows, np.ndarray)}
        if self.annotator is not None and self.annotators is not None:
            taken["annotator"], used = pd.factorize(taken["annotator"])
            taken["annotators"] = [self.annotators[code] for code in used]
        if self.extra is not None:
            taken["extra"] = self.extra.iloc[votes].reset_index(drop=True)
        return replace(self, **taken)

    def on_items(self, item_ids: Sequence[str], *, skip_unknown: bool = False) -> Self:
        """Give the same votes with other ids, such as those of a table of features.

        Args:
            item_ids: The new `ids`. They are matched to the present ones by `match_ids`.
            skip_unknown: Leave out votes on any other item, with a warning, instead of refusing them.

        Returns:
            Votes that hold positions in `item_ids`.
        """
        ids = [str(name) for name in item_ids]
        items = getattr(self, self._items)
        used = np.flatnonzero(np.bincount(items[items >= 0], minlength=len(self.ids)))

        def place(index: int) -> str:
            return self.where(int(np.argmax((items == used[index]).any(axis=1))))

        found = match_ids([self.ids[item] for item in used], ids, where=place, skip_unknown=skip_unknown)
        positions = np.full(len(self.ids) + 1, -1)
        positions[used] = found
        matched = replace(self, ids=ids, **{self._items: positions[items]})
        known = ((positions[items] >= 0) | (items < 0)).all(axis=1)
        if known.all():
            return matched
        first = int(np.argmax(found < 0))
        unknown = f"an unknown id, such as {self.ids[used[first]]!r} ({place(first)})."
        if not known.any():
            raise InputError(f"Every {self._noun} has {unknown} The items have ids like {ids[:3]}.")
        warn(f"Left out {(~known).sum():,} of {len(known):,} {self._noun}s with {unknown}")
        return matched.take(known)

    def describe(self) -> str:
        """What was understood and what was left out, in a few lines."""
        lines = [self._summary(), *self.notes]
        if self.weight is not None and len(self):
            lines.append(f"Weights run from {self.weight.min():g} to {self.weight.max():g}.")
        return "\n  ".join([*lines, *self._details()] if len(self) else lines)

    def _details(self) -> list[str]:
        raise NotImplementedError

    def _counted(self) -> str:
        return self._noun

    def _summary(self) -> str:
        by = f" by {len(self.annotators):,} annotator(s)" if self.annotators else ""
        return f"{self.name}: {len(self):,} {self._counted()}(s) on {len(self.ids):,} item(s){by}"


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
        return "ranking" if self.kind == "ranks" else f"{self.kind} choice"


def check_vote_limit(total: float, where: str) -> None:
    """Refuse a number of votes before any memory is taken for them."""
    if total > MAX_VOTES:
        raise InputError(f"{where}: {total:,.0f} votes are more than the limit of {MAX_VOTES:,}. Use fewer.")


def swapped(pairs: np.ndarray, where: np.ndarray) -> np.ndarray:
    """`pairs`, with the two items exchanged in the rows that `where` marks."""
    if not where.any():
        return pairs
    return np.where(where[:, None], pairs[:, ::-1], pairs)


def at_positions(pairs: np.ndarray, ids: list[str]) -> Comparisons:
    """Votes without ties or annotators, from the positions in `ids` of their winners and losers."""
    return Comparisons(ids, pairs, np.zeros(len(pairs), bool), lines=np.arange(len(pairs)), unit="row")
