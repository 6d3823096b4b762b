"""What every layout of votes shares: ids, annotators, counts, weights, and rows that are corrupt."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming, warn
from unbraid.data.tables.cells import AMBIGUOUS, NO_ANSWER, as_text, check_spellings, usual_spellings
from unbraid.data.tables.numbers import WHICH_MARK, parse_counts, parse_numbers
from unbraid.data.tables.selection import select_rows
from unbraid.data.tables.table import MARK, Table
from unbraid.data.votes.sets import check_vote_limit

UNKNOWN_ANNOTATOR = "(unknown)"
MAX_WEIGHT = 1_000_000
"""The most that one vote may count. Its inverse is the least."""

_NO_ITEM = re.compile(r"n/a|nan|NaN|null|NULL|<NA>|#?N/A|#[A-Z]+[!?]|[-–—?]|(?i:tie|draw)")


@dataclass
class VoteDraft:
    """A table while it is read: the remarks so far, and the rows found corrupt.

    `table` has the rows of `whole` that meet `select`, `roles` the label of the column in each role,
    and `extra` those of the columns to keep beside the votes. At first each row is one entry. A layout may
    spread the rows into other entries, such as one for each vote in a row or for each item shown. Masks and
    arrays are about the present entries.
    """

    whole: Table
    select: Mapping
    roles: dict[str, str]
    extra: list[str]
    skip_bad: bool
    match_case: bool | None
    known_ids: list[str]

    def __post_init__(self) -> None:
        if not len(self.whole):
            raise InputError(f"{self.whole.name} has a header but no votes.")
        self.table = select_rows(self.whole, self.select)
        self.rows = self._each_row = np.arange(len(self.table))
        self.under: np.ndarray | None = None  # each entry's column, while its own cell is read
        self.strengths: dict[str, np.ndarray] = {}  # each entry's `weight`, `grade` or `probability`
        self.notes = list(self.whole.notes)
        self._wanted = np.ones(len(self.table), dtype=bool)  # the faults of other rows do not count
        self._rejected: list[tuple[np.ndarray, str, object]] = []
        if self.select:
            share = f"{len(self.table):,} of {len(self.whole):,}"
            self.notes.append(f"Selected {share} rows by {dict(self.select)}.")

    def spread(self, entries: np.ndarray) -> None:
        """Go on with these entries, each as often as it is listed."""
        self.rows = self.rows[entries]
        self.under = None if self.under is None else self.under[entries]

    def spread_cells(self, grid: np.ndarray, filled: np.ndarray, labels: list[str]) -> np.ndarray:
        """Make an entry of each `filled` cell of `grid`, whose columns have these labels, and return it."""
        self.rows, columns = np.nonzero(filled)
        self.under = np.array(labels, dtype=object)[columns]
        return grid[filled]

    def cells(self, label: str) -> np.ndarray:
        """Each entry's cell in this column."""
        cells = self.table.cells(label)
        return cells if self.rows is self._each_row else cells[self.rows]

    def where(self, entry: int) -> str:
        """The place of an entry, for messages."""
        column = "" if self.under is None else f", column {self.under[entry]!r}"
        return self.table.where(self.rows[entry]) + column

    def doubt(self, note: str, *remedy: object) -> None:
        """Say now what was settled, and again in the description."""
        self.notes.append(note)
        warn(f"{self.table.name}: {note}", *remedy)

    def leave_out(self, entries: np.ndarray) -> int:
        """Pass over the rows of the entries under this mask, and return how many were still wanted."""
        before = self._wanted.sum()
        self._wanted[self.rows[entries]] = False
        return before - self._wanted.sum()

    def leave_out_unanswered(self, entries: np.ndarray, label: str, *remedy: object) -> None:
        """Pass over the rows whose answer, in the column `label`, is not filled in yet."""
        count = self.leave_out(entries)
        if count and not self._wanted.any():
            raise InputError(f"{self.table.name} holds no votes yet: {label!r} is empty in every row.")
        if count:
            first = f"{self.table.unit} {self.table.lines[self.rows[entries][0]]}"
            self.doubt(f"Left out {count:,} row(s) where {label!r} is empty, such as {first}.", *remedy)

    def reject(self, bad: np.ndarray, problem: str | Callable[[int], str], remedy: object = "") -> None:
        """Mark the rows of the `bad` entries as corrupt. `problem` says what is wrong with an entry."""
        if len(entries := np.flatnonzero(bad & self._wanted[self.rows])):
            text = problem if isinstance(problem, str) else problem(entries[0])
            self._rejected.append((self.rows[entries], f"{self.where(entries[0])}: {text}.", remedy))

    def filled(self, label: str) -> np.ndarray:
        """The `cells` of a column that must have no empty ones."""
        cells = self.cells(label)
        self.reject(~cells.astype(bool), f"{label!r} is empty")
        return cells

    def answers(self, cells: np.ndarray, items: Collection[str], codes: Collection[str] = ()) -> np.ndarray:
        """`cells` with "" for words such as `null`, unless they are among the `codes` or name an item.

        `items` are the labels of the columns that hold the ids.
        """
        for word in pd.unique(cells.ravel()):
            is_blank = word and word.lower() in NO_ANSWER and word.lower() not in codes
            if (
                is_blank
                and word not in self.known_ids
                and not any(word in self.table.cells(n) for n in items)
            ):
                cells = np.where(cells == word, "", cells)
        return cells

    def names(self, cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Codes and distinct names. With `match_case=False`, the commonest spelling stands for the others."""
        codes, distinct = pd.factorize(cells)
        names = [as_text(name) for name in distinct]
        if self.match_case is False:
            usual = usual_spellings(np.array(names, dtype=object)[codes])
            names = [usual[name] for name in names]
        merged, kept = pd.factorize(np.array(names, dtype=object))
        return merged[codes], list(kept)

    def items(self, *columns: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Columns of ids, as columns of positions in a list of them. A word such as `null` is corrupt."""
        codes, ids = self.names(np.concatenate(columns))
        codes = codes.reshape(len(columns), -1).T
        if "NA" in ids and not self._is_known("NA"):  # as for Namibia or sodium
            remedy = naming("If it marks gaps, as in R, empty those cells. If not, give {known_ids='NA'}.")
            self.doubt("Read 'NA' as an item.", remedy)
        for word in filter(_NO_ITEM.fullmatch, ids):
            if not self._is_known(word):
                problem = f"{word!r} may be an item, or mark a gap or a tie. A vote needs all its items"
                remedy = naming("If it is an item, give {known_ids=}.", known_ids=word)
                self.reject((codes == ids.index(word)).any(axis=1), problem, remedy)
        return codes, ids

    def _is_known(self, word: str) -> bool:
        return any(word in (name, PurePath(str(name)).stem) for name in self.known_ids)

    def numbers(self, label: str, what: str, *remedy: object) -> np.ndarray:
        """For each row, a column that must hold numbers, with NaN for missing cells."""
        values = parse_numbers(self.table, label)
        if values is None:
            raise InputError(f"{self.table.name}: {label!r} must hold {what}, but it holds text.", *remedy)
        return values

    def counts(self, cells: np.ndarray) -> np.ndarray:
        """Each cell as a number of votes."""
        counts = parse_counts(cells, self.table.decimal)
        for entry in np.flatnonzero(np.isnan(counts))[:1]:
            if AMBIGUOUS.fullmatch(cells[entry]) and self.table.decimal not in (".", ","):
                raise InputError(f"{self.where(entry)}: the count {cells[entry]!r} is ambiguous.", WHICH_MARK)
        fault = "is not a plain whole number from 0. A column of fractions can be the weight"
        self.reject(np.isnan(counts), lambda i: f"the count {cells[i]!r} {fault}")
        return np.nan_to_num(counts)

    def times(self) -> np.ndarray:
        """How often each entry counts: as its row's count says, or not at all. This reads the weights too.

        Without `skip_bad`, the first corrupt row is an error.
        """
        if label := self.roles.get("weight"):
            weights = self.strengths["weight"] = self.numbers(label, "weights")[self.rows]
            if zeros := self.leave_out(weights == 0):
                self.notes.append(f"Left out {zeros:,} row(s) of weight 0.")
            usable = (weights >= 1 / MAX_WEIGHT) & (weights <= MAX_WEIGHT)
            rule = f"A row may be worth no vote, or from {1 / MAX_WEIGHT:f} to {MAX_WEIGHT:,} votes"
            cells = self.cells(label)
            self.reject(~usable, lambda i: f"the weight {cells[i]!r} in {label!r} cannot be used. {rule}")
        counts = self.counts(self.cells(self.roles["count"])) if "count" in self.roles else 1.0
        if skipped := self.table.skipped:
            self.notes.append(f"Skipped {len(skipped):,} corrupt line(s). The first: {skipped[0]}.")
        if self._rejected:
            corrupt = np.unique(np.concatenate([rows for rows, _, _ in self._rejected]))
            _, first, remedy = min(self._rejected, key=lambda fault: fault[0][0])
            if not self.skip_bad:
                more = f"Other rows with faults: {len(corrupt) - 1:,}." if len(corrupt) > 1 else ""
                skip = naming("Correct it, or leave such rows out with {skip_bad=True}.")
                raise InputError(first, more, skip, remedy)
            self.doubt(f"Skipped {len(corrupt):,} corrupt row(s). The first: {first}", remedy)
            self._wanted[corrupt] = False
        return counts * self._wanted[self.rows]

    def repeated(self, times: np.ndarray) -> np.ndarray:
        """The position of each entry, so many `times`."""
        if not times.any():
            raise InputError(f"{self.table.name} holds no usable votes.")
        check_vote_limit(times.sum(), f"{self.where(int(times.argmax()))} has the largest count; in all")
        return np.repeat(np.arange(len(times)), times.astype(int))

    def about(self, entries: np.ndarray, ids: list[str], people: np.ndarray | None) -> dict:
        """The fields that pairs and choices share, for a vote from each of these entries.

        `people` has the annotator of every entry.
        """
        table, rows = self.table, self.rows[entries]
        fields: dict = {"ids": ids, "lines": table.lines[rows], "name": table.name, "unit": table.unit}
        fields |= {name: values[entries] for name, values in self.strengths.items()}
        remedy = naming("{match_case=False} ignores letter case.")
        check_spellings(ids, f"{table.name}, items", bool(self.match_case), remedy)
        if people is not None:
            codes, names = self.names(people[entries])
            if "" in names:
                self.notes.append(f"Votes without an annotator go to {UNKNOWN_ANNOTATOR!r}.")
                names[names.index("")] = UNKNOWN_ANNOTATOR
            check_spellings(names, f"{table.name}, annotators", bool(self.match_case), remedy)
            fields |= {"annotator": codes, "annotators": names}
        if self.extra:
            fields["extra"] = table.frame[self.extra].iloc[rows].reset_index(drop=True)
            fields["extra"].attrs[MARK] = table.decimal
        return fields | {"notes": tuple(self.notes)}
