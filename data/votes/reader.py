"""Reading comparisons from a table in any of the usual layouts."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, InputWarning
from unbraid.data.ids import near_matches
from unbraid.data.tables.files import cell_text
from unbraid.data.tables.numbers import MISSING
from unbraid.data.tables.spellings import warn_of_spellings
from unbraid.data.tables.table import Table, TableSource, header_key, read_table
from unbraid.data.votes.columns import Column, assign_roles, first_row_is_header, role_of
from unbraid.data.votes.comparisons import Comparisons, check_vote_limit
from unbraid.data.votes.outcomes import BAD, LEFT, RIGHT, TIE, TIE_WORDS, Coding, outcome_key, read_outcomes

UNKNOWN_ANNOTATOR = "(unknown)"

_TIE_FLAGS = dict.fromkeys(("true", "yes", "y", "1", "x", *TIE_WORDS), TIE)
_TIE_FLAGS |= dict.fromkeys(("false", "no", "n", "0", ""), LEFT)


def read_comparisons(
    source: TableSource,
    *,
    winner: Column | None = None,
    loser: Column | None = None,
    left: Column | None = None,
    right: Column | None = None,
    outcome: Column | None = None,
    annotator: Column | None = None,
    count: Column | None = None,
    left_wins: Any = None,
    right_wins: Any = None,
    tie: Any = None,
    layout: str | None = None,
    select: Mapping[Any, Any] | None = None,
    ignore: Sequence[Column] = (),
    header: bool | None = None,
    skip_bad: bool = False,
    **table_options: Any,
) -> Comparisons:
    """Read votes from a table. Plain headers need no arguments; which side won is never guessed.

    Args:
        source: Anything that `read_table` reads.
        winner, loser, left, right, outcome, annotator, count: A column, by header or by position from 0.
            The outcome names a side, holds the winner's id, or is a code; a cell may list several votes.
        left_wins, right_wins, tie: The outcome values with these meanings. One side is usually enough.
        layout: "wide" for one column per annotator, "matrix" for wins of the row over the column, or
            "lists" where outcomes such as `1,0` are lists of votes and not decimal numbers.
        select: Keep the rows with these values, such as `{"criterion": "colour"}` or `{0: [1, 2]}`.
        ignore: Columns to pass over, whatever their header.
        header: Whether the first row is a header. Needed only when an error asks for it.
        skip_bad: Leave out corrupt rows, with a warning, instead of refusing the file.
        table_options: `separator`, `encoding`, `sheet` and `skip_lines`, as in `read_table`.
    """
    if layout not in (None, "wide", "matrix", "lists"):
        raise InputError(f"layout={layout!r} is unknown. Use 'wide', 'matrix' or 'lists', or leave it out.")
    named = {"winner": winner, "loser": loser, "left": left, "right": right, "outcome": outcome}
    named |= {"annotator": annotator, "count": count}
    given = {role: name for role, name in named.items() if name is not None}
    coding = Coding(left_wins, right_wins, tie, lists=layout == "lists", holds_ids=winner is not None)
    ignore, select = [ignore] if isinstance(ignore, str | int) else ignore, select or {}
    if layout == "matrix" and (given or left_wins is not None or right_wins is not None):
        raise InputError("layout='matrix' takes no columns or outcomes: a cell counts the row's wins.")
    if layout == "matrix" and isinstance(source, pd.DataFrame) and source.shape[0] == source.shape[1]:
        source = source.rename_axis("(item)")

    whole = read_table(source, header=False, skip_bad=skip_bad, **table_options)
    if header is None and not whole.has_header:
        header = first_row_is_header(whole, given, [*select, *ignore])
    if header:
        whole = whole.with_header()
    elif whole.title:
        message = f"{whole.name}: passed over {len(whole.title)} line(s) above the table, as a title."
        warnings.warn(message, InputWarning, stacklevel=2)
    ignored = set(map(whole.column, select))
    if layout not in ("wide", "matrix"):  # selected annotators are still annotators
        ignored = {label for label in ignored if role_of(label) != "annotator"}
    ignored |= set(map(whole.column, ignore))
    roles = {} if layout == "matrix" else assign_roles(whole, given, ignored, layout == "wide")
    if not len(whole):
        raise InputError(f"{whole.name} has a header but no votes.")

    reading = _Reading(_selected(whole, select), whole, skip_bad, list(whole.notes))
    if select:
        reading.notes.append(f"Selected {len(reading.table):,} of {len(whole):,} rows by {dict(select)}.")
    others = [label for label in whole.frame.columns if label not in ignored and label not in roles.values()]
    if layout == "matrix":
        return _read_matrix(reading, others)
    reading.notes.append(
        "Columns: " + ", ".join(f"{role} = {label!r}" for role, label in roles.items()) + "."
    )
    if layout == "wide":
        return _read_wide(reading, roles, others, coding)
    return _read_long(reading, roles, others, coding)


@dataclass
class _Reading:
    """A table while it is read: the remarks so far, and the rows found corrupt."""

    table: Table
    whole: Table
    skip_bad: bool
    notes: list[str]
    rejected: list[tuple[np.ndarray, str]] = field(default_factory=list)

    def cells(self, label: str) -> np.ndarray:
        return self.table.frame[label].to_numpy()

    def reject(self, bad: np.ndarray, problem: Callable[[int], str], rows: np.ndarray | None = None) -> None:
        """Mark the rows of the entries that are `bad`; entry i is in row `rows[i]`, or else in row i."""
        entries = np.flatnonzero(bad)
        if len(entries):
            found = entries if rows is None else rows[entries]
            self.rejected.append((found, f"{self.table.where(found[0])}: {problem(entries[0])}"))

    def items(self, first: str, second: str) -> tuple[np.ndarray, list[str]]:
        """The two items of each row, as positions in a list of ids."""
        codes, ids = _factorize(np.concatenate([self.cells(first), self.cells(second)]))
        pairs = codes.reshape(2, -1).T
        if "" in ids:
            empty = pairs == ids.index("")
            self.reject(empty.any(axis=1), lambda row: f"{first if empty[row, 0] else second!r} is empty")
        return pairs, ids

    def counts(self, cells: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        counts = np.array([_count(cell) for cell in distinct])[codes]
        self.reject(counts < 0, lambda i: f"the count {cells[i]!r} is not a plain whole number from 0", rows)
        return np.maximum(counts, 0)

    def finish(
        self,
        rows: np.ndarray,
        pairs: np.ndarray,
        ids: list[str],
        side: np.ndarray,
        annotators: np.ndarray | None = None,
        counts: np.ndarray | None = None,
        *,
        used_columns: Sequence[str],
        sided: bool,
    ) -> Comparisons:
        """Assemble votes, given for each its row, its left and right item and the side that won."""
        table, keep = self.table, self._sound_rows()[rows]
        if counts is None:
            chosen = np.flatnonzero(keep)
        else:
            counts = counts * keep
            check_vote_limit(
                counts.sum(), f"{table.where(rows[counts.argmax()])} has the largest count; in all"
            )
            chosen = np.repeat(np.arange(len(rows)), counts.astype(np.int64))
        if not len(chosen):
            raise InputError(f"{table.name} holds no usable votes.")
        if counts is not None or len(chosen) < len(rows):
            rows, pairs, side = rows[chosen], pairs[chosen], side[chosen]
            annotators = None if annotators is None else annotators[chosen]
            codes, used = pd.factorize(pairs.ravel())
            pairs, ids = codes.reshape(-1, 2), [ids[position] for position in used]
        pairs = np.ascontiguousarray(
            np.where((side == RIGHT)[:, None], pairs[:, ::-1], pairs), dtype=np.int64
        )
        by, names = (None, None) if annotators is None else _factorize(annotators)
        if names and "" in names:
            self.notes.append(f"Votes without an annotator go to {UNKNOWN_ANNOTATOR!r}.")
            names[names.index("")] = UNKNOWN_ANNOTATOR
        warn_of_spellings(names or [], f"{table.name}, annotators")
        spellings = {name.casefold(): name for name in ids}
        if len(spellings) < len(ids):
            name = next(name for name in ids if spellings[name.casefold()] != name)
            self.notes.append(f"Ids such as {name!r} and {spellings[name.casefold()]!r} are different items.")
        others = table.frame.drop(columns=list(used_columns))
        extra = others.iloc[rows].reset_index(drop=True) if others.shape[1] else None
        source = table.name, table.unit, tuple(self.notes)
        right_won = side == RIGHT if sided else None
        return Comparisons(ids, pairs, side == TIE, table.lines[rows], by, names, *source, right_won, extra)

    def _sound_rows(self) -> np.ndarray:
        sound = np.ones(len(self.table), dtype=bool)
        for rows, _ in self.rejected:
            sound[rows] = False
        if self.table.skipped:
            skipped = self.table.skipped
            self.notes.append(f"Skipped {len(skipped):,} corrupt line(s). The first: {skipped[0]}.")
        if self.rejected:
            first, total = min(self.rejected, key=lambda entry: entry[0][0])[1], int((~sound).sum())
            if not self.skip_bad:
                more = f" Other rows with faults: {total - 1:,}." if total > 1 else ""
                raise InputError(f"{first}.{more} Correct it, or leave such rows out with skip_bad=True.")
            self.notes.append(f"Skipped {total:,} corrupt row(s). The first: {first}.")
            warnings.warn(self.notes[-1], InputWarning, stacklevel=5)
        return sound


def _count(cell: str) -> float:
    """A count such as `3`, `3.0` or `1e+05`; otherwise -1, also for the ambiguous `1,000`."""
    if not re.fullmatch(r"\+?\d{1,30}([.,]\d\d?|([.,]\d+)?[eE]\+?\d\d?)?", cell):
        return -1
    value = float(cell.replace(",", "."))
    return value if value.is_integer() else -1


def _factorize(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Codes and distinct names, with one spelling for each accented letter."""
    codes, distinct = pd.factorize(cells)
    if all(name.isascii() for name in distinct):
        return codes, list(distinct)
    merged, names = pd.factorize(np.array([unicodedata.normalize("NFC", n) for n in distinct], dtype=object))
    return merged[codes], list(names)


def _selected(table: Table, select: Mapping[Any, Any]) -> Table:
    for name, wanted in select.items():
        label = table.column(name)
        codes, distinct = pd.factorize(table.frame[label].to_numpy())
        keep = np.zeros(len(distinct), dtype=bool)
        for value in wanted if isinstance(wanted, list | tuple | set) else [wanted]:
            text = cell_text(value).strip()
            matches = np.array([cell.casefold() == text.casefold() for cell in distinct], dtype=bool)
            if not matches.any():
                hint = near_matches(text, distinct) or f" It holds {list(distinct[:6])}."
                raise InputError(f"{table.name}: no row has {text!r} in column {label!r}.{hint}")
            keep |= matches
        table = table.take(keep[codes])
    return table


def _read_long(reading: _Reading, roles: dict[str, str], others: list[str], coding: Coding) -> Comparisons:
    table = reading.table
    if others:
        reading.notes.append(f"Columns not used: {', '.join(map(repr, others[:12]))}.")
    for label in others:
        criteria = ("criterion", "criteria", "attribute", "aspect", "dimension")
        if header_key(label) in criteria and table.frame[label].nunique() > 1:
            example = {label: table.frame[label].iloc[0]}
            reading.notes.append(f"Votes on every {label!r} are pooled. Keep one with select={example}.")
            warnings.warn(f"{table.name}: {reading.notes[-1]}", InputWarning, stacklevel=3)

    if "loser" in roles:
        if coding.left_wins is not None or coding.right_wins is not None:
            raise InputError(
                f"{table.name} has winner and loser columns, so leave out left_wins= and right_wins=."
            )
        pairs, ids = reading.items(roles["winner"], roles["loser"])
        rows, side = np.arange(len(table)), _flagged_ties(reading, roles, others, coding)
    else:
        pairs, ids = reading.items(roles["left"], roles["right"])
        label = roles.get("outcome") or roles["winner"]
        cells, headers = reading.cells(label), (roles["left"], roles["right"])
        left, right = (reading.cells(name) for name in headers)
        read = read_outcomes(
            cells, left, right, headers, coding, table.where, reading.whole.frame[label].to_numpy()
        )
        rows, side = read.cell, read.side
        pairs = pairs if len(rows) == len(table) else pairs[rows]
        side[_flagged_ties(reading, roles, [], coding)[rows] == TIE] = TIE
        reading.reject(side == BAD, lambda vote: f"{cells[rows[vote]]!r} {read.expected}", rows)
        reading.notes.append(read.meaning)
    annotators = reading.cells(roles["annotator"])[rows] if "annotator" in roles else None
    counts = reading.counts(reading.cells(roles["count"]))[rows] if "count" in roles else None
    return reading.finish(
        rows, pairs, ids, side, annotators, counts, used_columns=[*roles.values()], sided="loser" not in roles
    )


def _flagged_ties(reading: _Reading, roles: dict[str, str], others: list[str], coding: Coding) -> np.ndarray:
    """TIE for the rows that a `tie` column, or the word in an unused outcome column, marks; else LEFT."""
    side, words = np.full(len(reading.table), LEFT, dtype=np.int8), TIE_WORDS | coding.ties()
    if "tie" in roles:
        cells = reading.cells(roles["tie"])
        codes, distinct = pd.factorize(cells)
        flags = _TIE_FLAGS | dict.fromkeys(words, TIE)
        side = np.array([flags.get(outcome_key(cell), BAD) for cell in distinct], dtype=np.int8)[codes]
        reading.reject(side == BAD, lambda row: f"{cells[row]!r} in {roles['tie']!r} is not true or false")
    for label in (label for label in others if role_of(label) == "outcome"):
        codes, distinct = pd.factorize(reading.cells(label))
        tied = np.array([outcome_key(cell) in words for cell in distinct], dtype=bool)[codes]
        if tied.any():
            side[tied] = TIE
            reading.notes.append(f"Only the ties come from {label!r}.")
    return side


def _read_wide(reading: _Reading, roles: dict[str, str], others: list[str], coding: Coding) -> Comparisons:
    table, headers = reading.table, (roles["left"], roles["right"])
    pairs, ids = reading.items(*headers)
    grid, (left, right) = table.frame[others].to_numpy(), (reading.cells(name) for name in headers)
    unanswered = [cell for cell in pd.unique(grid.ravel()) if cell.lower() in ("na", "n/a", "nan", "null")]
    is_item = (grid == left[:, None]) | (grid == right[:, None])
    rows, columns = np.nonzero((grid != "") & (is_item | ~np.isin(grid, np.array(unanswered, dtype=object))))
    if not len(rows):
        raise InputError(f"{table.name} holds no votes beside the two items.")
    cells, names = grid[rows, columns], np.array(others, dtype=object)[columns]

    def where(entry: int) -> str:
        return f"{table.where(rows[entry])}, column {names[entry]!r}"

    everything = reading.whole.frame[others].to_numpy().ravel()
    read = read_outcomes(cells, left[rows], right[rows], headers, coding, where, everything)
    at, by = rows[read.cell], names[read.cell]
    reading.reject(read.side == BAD, lambda i: f"{cells[read.cell[i]]!r} under {by[i]!r} {read.expected}", at)
    reading.notes += ["Every other column is one annotator.", read.meaning]
    return reading.finish(at, pairs[at], ids, read.side, by, used_columns=[*headers, *others], sided=True)


def _read_matrix(reading: _Reading, labels: list[str]) -> Comparisons:
    table, down = reading.table, reading.cells(labels[0])
    codes, ids = _factorize(np.concatenate([np.array(labels[1:], dtype=object), down]))
    across, row_items = codes[: len(labels) - 1], codes[len(labels) - 1 :]
    reading.reject(~np.isin(row_items, across), lambda row: f"{down[row]!r} has a row but no column")
    reading.reject(pd.Index(row_items).duplicated(), lambda row: f"{down[row]!r} has a second row")
    if not reading.rejected and len(table) == len(reading.whole) and not table.skipped:
        for position in np.setdiff1d(across, row_items)[:1]:
            raise InputError(
                f"{table.name}: {ids[position]!r} has a column but no row. Add one, or use ignore=."
            )
    grid, diagonal = table.frame[labels[1:]].to_numpy(), row_items[:, None] == across
    nothing = [cell for cell in pd.unique(grid.ravel()) if cell.lower() in MISSING or cell == "0"]
    filled = ~np.isin(grid, np.array(nothing, dtype=object))
    filled[diagonal] &= np.array([bool(re.search("[1-9]", cell)) for cell in grid[diagonal]], dtype=bool)
    reading.reject((filled & diagonal).any(axis=1), lambda row: f"{down[row]!r} has wins over itself")
    rows, columns = np.nonzero(filled)
    reading.notes.append("Each cell counts the wins of its row over its column.")
    pairs, counts = (
        np.column_stack([row_items[rows], across[columns]]),
        reading.counts(grid[rows, columns], rows),
    )
    return reading.finish(
        rows, pairs, ids, np.full(len(rows), LEFT), counts=counts, used_columns=labels, sided=False
    )
