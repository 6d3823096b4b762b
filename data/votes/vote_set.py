"""What votes on pairs and choices among several have in common."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, warn
from unbraid.data.ids import match_ids


@dataclass(frozen=True, eq=False, repr=False)
class VoteSet:
    """Every array has one row for each vote or answer, in input order."""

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

    def _summary(self) -> str:
        by = f" by {len(self.annotators):,} annotator(s)" if self.annotators else ""
        return f"{self.name}: {len(self):,} {self._counted()} on {len(self.ids):,} item(s){by}"

    def _counted(self) -> str:
        return f"{self._noun}(s)"
