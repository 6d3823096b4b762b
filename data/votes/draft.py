"""From the rows of a table in any layout to `Comparisons`, without the rows that are corrupt."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming, warn
from unbraid.data.tables.cells import as_text, warn_of_spellings
from unbraid.data.tables.table import Table
from unbraid.data.votes.comparisons import Comparisons, check_vote_limit
from unbraid.data.votes.outcomes import RIGHT, TIE

UNKNOWN_ANNOTATOR = "(unknown)"


@dataclass
class VoteDraft:
    """A table while it is read: the remarks so far, and the rows found corrupt.

    `whole` is the table before rows were selected, and `extra` names the columns that hold no votes.
    """

    table: Table
    whole: Table
    extra: list[str]
    skip_bad: bool
    notes: list[str]
    match_case: bool | None = None
    rejected: list[tuple[np.ndarray, str]] = field(default_factory=list)
    strengths: dict[str, np.ndarray] = field(default_factory=dict)
    """The `weight`, `grade` or `probability` of each row."""
    wanted: np.ndarray = field(init=False)
    """False for the rows that hold no vote. Their faults do not count."""

    def __post_init__(self) -> None:
        self.wanted = np.ones(len(self.table), dtype=bool)

    def leave_out(self, rows: np.ndarray) -> int:
        """Pass over the rows under this mask, and return how many of them were still wanted."""
        count = int((self.wanted & rows).sum())
        self.wanted &= ~rows
        return count

    def leave_out_unanswered(self, rows: np.ndarray, label: str, *remedy: object) -> None:
        """Pass over the rows whose answer, in the column `label`, is not filled in yet."""
        count = self.leave_out(rows)
        if count and not self.wanted.any():
            raise InputError(f"{self.table.name} holds no votes yet: {label!r} is empty in every row.")
        if count:
            first = f"{self.table.unit} {self.table.lines[rows.argmax()]}"
            self.doubt(f"Left out {count:,} row(s) where {label!r} is empty, such as {first}.", *remedy)

    def reject(self, bad: np.ndarray, problem: Callable[[int], str], rows: np.ndarray | None = None) -> None:
        """Mark the rows of the entries that are `bad`; entry i is in row `rows[i]`, or else in row i."""
        wanted = self.wanted if rows is None else self.wanted[rows]
        if len(entries := np.flatnonzero(bad & wanted)):
            found = entries if rows is None else rows[entries]
            self.rejected.append((found, f"{self.table.where(found[0])}: {problem(entries[0])}"))

    def doubt(self, note: str, *remedy: object) -> None:
        """Say now what was settled, and again in the description."""
        self.notes.append(note)
        warn(f"{self.table.name}: {note}", *remedy)

    def names(self, cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Codes and distinct names. With `match_case=False`, the commonest spelling stands for the others."""
        codes, names = factorize(cells)
        if self.match_case is not False:
            return codes, names
        usual: dict[str, str] = {}
        for position in np.argsort(-np.bincount(codes), kind="stable"):
            usual.setdefault(names[position].casefold(), names[position])
        merged, kept = pd.factorize(np.array([usual[name.casefold()] for name in names], dtype=object))
        return merged[codes], list(kept)

    def comparable(self, cells: np.ndarray) -> np.ndarray:
        """Cells in a form in which two spellings of one id are equal."""
        if self.match_case is False:
            return each_distinct(str.casefold, cells)
        return cells

    def check_spellings(self, names: list[str], what: str) -> None:
        """Warn of names that may be one."""
        remedy = naming("{match_case=False} ignores letter case.")
        warn_of_spellings(names, f"{self.table.name}, {what}", bool(self.match_case), remedy)

    def items(self, first: str, second: str) -> tuple[np.ndarray, list[str]]:
        """The two items of each row, as positions in a list of ids."""
        codes, ids = self.names(np.concatenate([self.table.cells(first), self.table.cells(second)]))
        pairs = codes.reshape(2, -1).T
        if "" in ids:
            empty = pairs == ids.index("")
            self.reject(empty.any(axis=1), lambda row: f"{first if empty[row, 0] else second!r} is empty")
        return pairs, ids

    def counts(self, cells: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Each cell as a number of votes."""
        counts = each_distinct(_count, cells)
        fault = "is not a plain whole number from 0. A column of fractions can be the weight"
        self.reject(counts < 0, lambda i: f"the count {cells[i]!r} {fault}", rows)
        return np.maximum(counts, 0)

    def finish(
        self,
        rows: np.ndarray,
        pairs: np.ndarray,
        ids: list[str],
        side: np.ndarray,
        annotators: np.ndarray | None,
        counts: np.ndarray | None,
        sided: bool,
    ) -> Comparisons:
        """Assemble votes, given for each its row, its left and right item and the side that won."""
        table, keep = self.table, self.sound_rows()[rows]
        if counts is not None and keep.any():
            place = table.where(rows[(counts * keep).argmax()])
            check_vote_limit(counts[keep].sum(), f"{place} has the largest count; in all")
        if counts is not None or not keep.all():
            chosen = np.repeat(np.arange(len(rows)), (keep if counts is None else keep * counts).astype(int))
            annotators = None if annotators is None else annotators[chosen]
            codes, used = pd.factorize(pairs[chosen].ravel())
            rows, side, pairs, ids = rows[chosen], side[chosen], codes.reshape(-1, 2), [ids[i] for i in used]
        if not len(rows):
            raise InputError(f"{table.name} holds no usable votes.")
        right_won = side == RIGHT
        pairs = np.ascontiguousarray(np.where(right_won[:, None], pairs[:, ::-1], pairs), dtype=np.int64)
        by, names = self.annotators(annotators)
        self.check_spellings(ids, "items")
        extra = table.frame[self.extra].iloc[rows].reset_index(drop=True) if self.extra else None
        source = table.name, table.unit, tuple(self.notes)
        sides = right_won if sided else None
        strengths = {name: values[rows] for name, values in self.strengths.items()}
        return Comparisons(
            ids, pairs, side == TIE, table.lines[rows], by, names, *source, sides, extra, **strengths
        )

    def annotators(self, cells: np.ndarray | None) -> tuple[np.ndarray | None, list[str] | None]:
        """The code of each vote's annotator, and the annotators' names."""
        if cells is None:
            return None, None
        codes, names = self.names(cells)
        if "" in names:
            self.notes.append(f"Votes without an annotator go to {UNKNOWN_ANNOTATOR!r}.")
            names[names.index("")] = UNKNOWN_ANNOTATOR
        self.check_spellings(names, "annotators")
        return codes, names

    def sound_rows(self) -> np.ndarray:
        """A mask of the rows to keep. Without `skip_bad`, the first corrupt row is an error."""
        sound = np.ones(len(self.table), dtype=bool)
        for rows, _ in self.rejected:
            sound[rows] = False
        if skipped := self.table.skipped:
            self.notes.append(f"Skipped {len(skipped):,} corrupt line(s). The first: {skipped[0]}.")
        if self.rejected:
            first, total = min(self.rejected, key=lambda entry: entry[0][0])[1], int((~sound).sum())
            if not self.skip_bad:
                more = f"Other rows with faults: {total - 1:,}." if total > 1 else ""
                remedy = naming("Correct it, or leave such rows out with {skip_bad=True}.")
                raise InputError(f"{first}.", more, remedy)
            self.doubt(f"Skipped {total:,} corrupt row(s). The first: {first}.")
        return sound & self.wanted


def each_distinct(function: Callable[[str], object], cells: np.ndarray) -> np.ndarray:
    """`function` of each cell, worked out once for each distinct one."""
    codes, distinct = pd.factorize(cells.ravel())
    values = [function(cell) for cell in distinct]
    holds_text = any(isinstance(value, str) for value in values[:1])  # NumPy pads text to the longest
    return np.array(values, dtype=object if holds_text else None)[codes].reshape(cells.shape)


def factorize(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Codes and distinct names, with one spelling for each accented letter."""
    codes, distinct = pd.factorize(cells)
    merged, names = pd.factorize(np.array([as_text(name) for name in distinct], dtype=object))
    return merged[codes], list(names)


def _count(cell: str) -> float:
    """A count such as `3`, `3.0` or `1e+05`; otherwise -1, also for the ambiguous `1,000`."""
    if not re.fullmatch(r"\+?\d{1,30}([.,]\d\d?|([.,]\d+)?[eE]\+?\d\d?)?", cell):
        return -1
    value = float(cell.replace(",", "."))
    return value if value.is_integer() else -1
