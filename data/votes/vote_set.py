"""What votes on pairs and choices among several have in common."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, warn
from unbraid.data.ids import match_ids
from unbraid.data.tables.table import Table, table_of_frame


class VoteSet(ABC):
    """Every array has one row for each vote or answer, in input order."""

    ids: list[str]
    name: str
    unit: str
    notes: tuple[str, ...]
    lines: np.ndarray
    """The source line of each vote."""
    annotator: np.ndarray | None
    """(m,) positions in `annotators`."""
    annotators: list[str] | None
    weight: np.ndarray | None
    """(m,) how much each vote counts, above 0. None if all count once."""
    extra: pd.DataFrame | None
    """The source's other columns as text. None if it has no others."""
    decimal: str | None
    """The decimal mark of `extra`, as in `Table`."""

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
        return replace(self, **taken)  # type: ignore[type-var]

    def extra_table(self) -> Table:
        """`extra` as a table that knows its decimal mark and each vote's line."""
        frame = pd.DataFrame() if self.extra is None else self.extra
        return replace(table_of_frame(frame, self.name, self.lines, self.unit), decimal=self.decimal)

    def _matched(
        self, items: np.ndarray, ids: list[str], skip_unknown: bool, noun: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows of own positions as positions in `ids`, and which rows were found whole. -1 stays."""
        used = np.flatnonzero(np.bincount(items[items >= 0], minlength=len(self.ids)))

        def place(index: int) -> str:
            return self.where(int(np.argmax((items == used[index]).any(axis=1))))

        found = match_ids([self.ids[item] for item in used], ids, where=place, skip_unknown=skip_unknown)
        positions = np.full(len(self.ids) + 1, -1)
        positions[used] = found
        matched = positions[items]
        known = ((matched >= 0) | (items < 0)).all(axis=1)
        if not known.all():
            first = int(np.argmax(found < 0))
            unknown = f"an unknown id, such as {self.ids[used[first]]!r} ({place(first)})."
            if not known.any():
                raise InputError(f"Every {noun} has {unknown} The items have ids like {ids[:3]}.")
            warn(f"Left out {(~known).sum():,} of {len(known):,} {noun}s with {unknown}")
        return matched, known

    def _remarks(self) -> tuple[str, ...]:
        if self.weight is None or not len(self):
            return self.notes
        return *self.notes, f"Weights run from {self.weight.min():g} to {self.weight.max():g}."

    def _summary(self) -> str:
        by = f" by {len(self.annotators):,} annotator(s)" if self.annotators else ""
        return f"{self.name}: {len(self):,} {self._counted()} on {len(self.ids):,} item(s){by}"

    @abstractmethod
    def _counted(self) -> str:
        """What one row is called."""
