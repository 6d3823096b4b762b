"""What every layout of votes shares: ids, annotators, counts, weights, and rows that are corrupt."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming, warn
from unbraid.data.item_base import listed
from unbraid.data.tables.cells import (
    AMBIGUOUS,
    NO_ANSWER,
    as_text,
    each_distinct,
    usual_spellings,
    warn_of_spellings,
)
from unbraid.data.tables.numbers import WHICH_MARK, parse_counts, parse_numbers
from unbraid.data.tables.selection import select_rows
from unbraid.data.tables.table import Table
from unbraid.data.votes.comparisons import Comparisons, check_vote_limit
from unbraid.data.votes.outcomes import RIGHT, TIE

UNKNOWN_ANNOTATOR = "(unknown)"
_GAP = re.compile(r"nan|NaN|null|NULL|<NA>|#?N/A|#[A-Z]+[!?]|[-–—?]|(?i:tie|draw)")
MAX_WEIGHT = 1_000_000
"""The most that one vote may count. Its inverse is the least."""


@dataclass
class VoteDraft:
    """A table while it is read: the remarks so far, and the rows found corrupt.

    `table` has the rows of `whole` that meet `select`. `roles` gives the label of the column in each role,
    and `extra` those of the columns that hold no votes.
    """

    whole: Table
    select: Mapping
    roles: dict[str, str]
    extra: list[str]
    skip_bad: bool
    match_case: bool | None
    rejected: list[tuple[np.ndarray, str]] = field(default_factory=list)
    strengths: dict[str, np.ndarray] = field(default_factory=dict)
    """The `weight`, `grade` or `probability` of each row."""

    def __post_init__(self) -> None:
        if not len(self.whole):
            raise InputError(f"{self.whole.name} has a header but no votes.")
        self.table = select_rows(self.whole, self.select)
        self.wanted = np.ones(len(self.table), dtype=bool)  # the faults of other rows do not count
        self.notes = list(self.whole.notes)
        if self.select:
            share = f"{len(self.table):,} of {len(self.whole):,}"
            self.notes.append(f"Selected {share} rows by {dict(self.select)}.")

    def answers(self, cells: np.ndarray, items: Collection[str], codes: Collection[str] = ()) -> np.ndarray:
        """`cells` with "" for words such as `null`, unless they are among the `codes` or name an item.

        `items` are the labels of the columns that hold the ids.
        """
        for word in pd.unique(cells.ravel()):
            is_blank = word and word.lower() in NO_ANSWER and word.lower() not in codes
            if is_blank and not any(word in self.table.cells(label) for label in items):
                cells = np.where(cells == word, "", cells)
        return cells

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
        codes, distinct = pd.factorize(cells)
        names = [as_text(name) for name in distinct]
        if self.match_case is False:
            usual = usual_spellings(np.array(names, dtype=object)[codes])
            names = [usual[name] for name in names]
        merged, kept = pd.factorize(np.array(names, dtype=object))
        return merged[codes], list(kept)

    def comparable(self, cells: np.ndarray) -> np.ndarray:
        """Cells in a form in which two spellings of one id are equal."""
        return each_distinct(str.casefold, cells) if self.match_case is False else cells

    def check_spellings(self, names: list[str], what: str) -> None:
        """Warn of names that may be one, or none."""
        if what == "items" and (gaps := [name for name in names if _GAP.fullmatch(name)]):
            advice = "If it marks a gap, empty those cells. A tie needs both items, and a column 'tie'."
            self.doubt(f"{listed(gaps)} was read as an item.", advice)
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

    def numbers(self, label: str, what: str, *remedy: object) -> np.ndarray:
        """A column that must hold numbers, with NaN for missing cells."""
        values = parse_numbers(self.table, label)
        if values is None:
            raise InputError(f"{self.table.name}: {label!r} must hold {what}, but it holds text.", *remedy)
        return values

    def counts(self, cells: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Each cell as a number of votes."""
        counts = parse_counts(cells, self.table.decimal)
        for entry in np.flatnonzero(np.isnan(counts))[:1]:
            if AMBIGUOUS.fullmatch(cells[entry]) and self.table.decimal not in (".", ","):
                place = self.table.where(entry if rows is None else rows[entry])
                raise InputError(f"{place}: the count {cells[entry]!r} is ambiguous.", WHICH_MARK)
        fault = "is not a plain whole number from 0. A column of fractions can be the weight"
        self.reject(np.isnan(counts), lambda i: f"the count {cells[i]!r} {fault}", rows)
        return np.nan_to_num(counts)

    def row_counts(self) -> np.ndarray:
        """Read the columns of counts and weights, and return how many votes each row stands for."""
        if label := self.roles.get("weight"):
            weights = self.strengths["weight"] = self.numbers(label, "weights")
            if zeros := self.leave_out(weights == 0):
                self.notes.append(f"Left out {zeros:,} row(s) of weight 0.")
            usable = (weights >= 1 / MAX_WEIGHT) & (weights <= MAX_WEIGHT)
            rule = f"A row may be worth no vote, or from {1 / MAX_WEIGHT:f} to {MAX_WEIGHT:,} votes"
            cells = self.table.cells(label)
            self.reject(~usable, lambda row: f"the weight {cells[row]!r} in {label!r} cannot be used. {rule}")
        if label := self.roles.get("count"):
            return self.counts(self.table.cells(label))
        return np.ones(len(self.table))

    def repeated(self, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The position of each entry as often as it counts. Entry i is in row `rows[i]`."""
        if not counts.any():
            raise InputError(f"{self.table.name} holds no usable votes.")
        largest = self.table.where(rows[counts.argmax()])
        check_vote_limit(counts.sum(), f"{largest} has the largest count; in all")
        return np.repeat(np.arange(len(rows)), counts.astype(int))

    def about(self, rows: np.ndarray, annotators: np.ndarray | None, extra: list[str]) -> dict:
        """The fields that pairs and choices share, for votes from these rows by these annotators."""
        table = self.table
        fields: dict = {"lines": table.lines[rows], "name": table.name, "unit": table.unit}
        fields |= {name: values[rows] for name, values in self.strengths.items()}
        if annotators is not None:
            codes, names = self.names(annotators)
            if "" in names:
                self.notes.append(f"Votes without an annotator go to {UNKNOWN_ANNOTATOR!r}.")
                names[names.index("")] = UNKNOWN_ANNOTATOR
            self.check_spellings(names, "annotators")
            fields |= {"annotator": codes, "annotators": names}
        if extra:
            fields["extra"] = table.texts(extra).iloc[rows].reset_index(drop=True)
        return fields | {"notes": tuple(self.notes)}

    def finish(
        self,
        rows: np.ndarray,
        pairs: np.ndarray,
        ids: list[str],
        side: np.ndarray,
        annotators: np.ndarray | None,
        sided: bool,
        counts: np.ndarray | int = 1,
    ) -> Comparisons:
        """Assemble votes, given for each its row, its left and right item and the side that won."""
        counts = counts * self.row_counts()[rows]
        counts = counts * self.sound_rows()[rows]
        if not len(rows) or (counts != 1).any():
            chosen = self.repeated(rows, counts)
            annotators = None if annotators is None else annotators[chosen]
            codes, used = pd.factorize(pairs[chosen].ravel())
            rows, side, pairs, ids = rows[chosen], side[chosen], codes.reshape(-1, 2), [ids[i] for i in used]
        right_won = side == RIGHT
        pairs = np.ascontiguousarray(np.where(right_won[:, None], pairs[:, ::-1], pairs), dtype=np.int64)
        self.check_spellings(ids, "items")
        about = self.about(rows, annotators, self.extra)
        return Comparisons(ids, pairs, side == TIE, right_won=right_won if sided else None, **about)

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
