"""A table of any source, as text cells that know their lines."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming
from unbraid.data.ids import near_matches
from unbraid.data.tables.cells import cell_text, header_key, typed_text

UNNAMED = "Unnamed: "
"""Begins the label of a column that has no header, as in pandas."""

MARK = "decimal_mark"
"""The key in `attrs` under which a DataFrame of text keeps its file's decimal mark."""

MAX_CELLS = 500_000_000
_SURVEY_FIELDS = {("ResponseId", "Response ID"), ("StartDate", "Start Date")}

Column: TypeAlias = str | int
"""A header, or a position from 0."""


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Cells as stripped strings, "" where empty, and where each row came from."""

    frame: pd.DataFrame
    name: str
    lines: np.ndarray
    """The source line of each row, from 1. For a DataFrame, the row's position, from 0."""
    positions: tuple[str | None, ...]
    """The label of each source column; None for an empty one that was dropped."""
    has_header: bool = True
    unit: str = "line"
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    """The decimal mark that was given or that the cells show, or `EITHER`. With None, `1.250` is 1.25."""
    categorical: tuple[str, ...] = ()
    """The columns that have the dtype `category` in their source."""
    title: int = 0
    """How many lines above the table were passed over."""
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    """One message for each corrupt line that `skip_bad` left out."""
    nested: tuple[str, ...] = ()
    """The paths of fields inside the cells, which become columns when they are named."""

    def __len__(self) -> int:
        return len(self.frame)

    def __repr__(self) -> str:
        return f"<Table {self.name}: {len(self):,} rows, columns {list(self.frame.columns)}>"

    def where(self, row: int) -> str:
        """The place of a row, for messages: `votes.csv, line 7`."""
        return f"{self.name}, {self.unit} {self.lines[row]}"

    @cached_property
    def grid(self) -> np.ndarray:
        """All cells as one array, which is far quicker to index than `frame`."""
        return self.frame.to_numpy(dtype=object)

    @cached_property
    def labels(self) -> dict[str, int]:
        """The label of each column, with its position in `grid`."""
        return {label: position for position, label in enumerate(self.frame.columns)}

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        return by_header_key(self.labels)

    def cells(self, label: str) -> np.ndarray:
        """The column with this label."""
        return self.grid[:, self.labels[label]]

    def column(self, name_or_position: Column) -> str:
        """The label of the column with this header, in any letter case, or at this position from 0."""
        wanted = name_or_position
        if isinstance(wanted, str):
            found = [wanted] if wanted in self.labels else self._by_key.get(header_key(wanted), [])
            if len(found) == 1:
                return found[0]
            if found:
                raise InputError(f"{self.name}: {wanted!r} could be any of {found}. Spell it exactly.")
            if not wanted.strip().isdecimal():
                raise InputError(f"{self.name} has no column {wanted!r}.{self._hint(wanted)}")
            wanted = int(wanted)
        if isinstance(wanted, bool) or not isinstance(wanted, int | np.integer):
            raise InputError(f"Name a column of {self.name} by its header or position, not {wanted!r}.")
        count = len(self.positions)
        label = self.positions[wanted] if -count <= wanted < count else None
        if label is None:
            raise InputError(
                f"{self.name} has nothing at position {wanted}; its {count} columns count from 0."
            )
        return label

    def columns(self, given: Mapping[str, Column]) -> dict[str, str]:
        """The label of the column that is given for each role."""
        roles = {role: self.column(name) for role, name in given.items()}
        if len(set(roles.values())) < len(roles):
            raise InputError(f"{self.name}: one column cannot have two roles, as in {dict(given)}.")
        return roles

    def at_most_one(self, found: list[str], role: str, argument: str = "") -> list[str]:
        """The labels `found` for a role by their headers. If there are several, `argument` must settle it."""
        if len(found) > 1:
            remedy = naming(f"Settle it with {{{argument or role}=}}.")
            raise InputError(f"{self.name}: any of {found} could be the {role}.", remedy)
        return found

    def _hint(self, wanted: str) -> str:
        holder = wanted.partition(".")[0]
        is_text = holder in self.labels and not any(path.startswith(f"{holder}.") for path in self.nested)
        if is_text and any(cell.startswith(("[", "{")) for cell in self.cells(holder)):
            return (
                f" The cells of {holder!r} hold JSON as text. Read the table with pandas, parse them with "
                f"table[{holder!r}].map(json.loads, na_action='ignore'), and pass the DataFrame."
            )
        return near_matches(wanted, [*self.labels, *self.nested]) or f" Its columns are {self.listing()}."

    def listing(self) -> str:
        """The first labels, for messages."""
        holders = {path.partition(".")[0] for path in self.nested}
        plain = [label[:40] for label in self.frame.columns if label not in holders]
        names = [*plain[:12], *(path for path in self.nested[:24] if path not in self.labels)]
        return ", ".join(map(repr, names)) + (", ..." if len(plain) > 12 or len(self.nested) > 24 else "")

    def take(self, rows: np.ndarray | slice) -> "Table":
        """The table with only these rows."""
        return replace(self, frame=self.frame.iloc[rows].reset_index(drop=True), lines=self.lines[rows])

    def with_faults(self, faults: Mapping[int, str]) -> "Table":
        """The table with what is wrong with each of these lines, which it no longer holds, as `skipped`."""
        found = (f"{self.name}, {self.unit} {line}: {fault}" for line, fault in faults.items())
        return replace(self, skipped=(*self.skipped, *found))

    def without_na_rows(self, labels: Sequence[str]) -> "Table":
        """The table without the rows that R writes for nothing: `NA` in each of these columns."""
        rows = np.arange(len(self))
        for label in labels:
            rows = rows[self.cells(label)[rows] == "NA"]
        if not len(rows) or len(labels) < 2:
            return self
        notes = (*self.notes, f"Passed over {len(rows):,} row(s) that hold nothing but NA.")
        return replace(self.take(np.delete(np.arange(len(self)), rows)), notes=notes)

    def with_header(self) -> "Table":
        """The table with its first row as the header, unless it has one already."""
        if self.has_header:
            return self
        names = dict(zip(self.labels, _named(self.grid[0], self.labels), strict=True))
        _check_distinct(names.values(), self.where(0))
        again = np.flatnonzero(self.grid[:, -1] == self.grid[0, -1])  # files that were joined repeat it
        again = again[(self.grid[again] == self.grid[0]).all(axis=1)]
        if len(again) == 1 or len(names) == 1:
            body, notes = self.take(slice(1, None)), self.notes
        else:
            body = self.take(np.delete(np.arange(len(self)), again))
            notes = (*self.notes, f"Passed over {len(again) - 1:,} repeats of the header.")
        body.frame.columns = pd.Index(list(names.values()), dtype=object)
        positions = tuple(names.get(label or "") for label in self.positions)
        return replace(body, positions=positions, has_header=True, notes=notes).without_survey_headers()

    def without_survey_headers(self) -> "Table":
        """Leave out the questions and the import ids that Qualtrics puts below the header."""
        count = 0
        for number, row in enumerate(self.grid[:2], start=1):
            questions = number == 1 and not _SURVEY_FIELDS.isdisjoint(zip(self.labels, row, strict=True))
            if questions or any(cell.startswith(('{"ImportId":', "{'ImportId':")) for cell in row):
                count = number
        if not count:
            return self
        note = f"Passed over {count} further header row(s) of a survey's export."
        return replace(self.take(slice(count, None)), notes=(*self.notes, note))


def _named(headers: Collection[str], positions: Iterable[object]) -> list[str]:
    """Labels as pandas makes them: an empty header is `Unnamed: 0`, or `Unnamed: 0.1` if that is taken."""
    taken = set(headers)
    labels = []
    for header, position in zip(headers, positions, strict=True):
        label = header or f"{UNNAMED}{position}"
        repeats = 0
        while not header and label in taken:
            repeats += 1
            label = f"{UNNAMED}{position}.{repeats}"
        labels.append(label)
    return labels


def by_header_key(labels: Iterable[str]) -> dict[str, list[str]]:
    """The labels that each `header_key` stands for."""
    found: dict[str, list[str]] = {}
    for label in labels:
        found.setdefault(header_key(label), []).append(label)
    return found


def table_of_frame(
    source: pd.DataFrame, name: str, lines: np.ndarray, unit: str, decimal: str | None = None
) -> Table:
    """Every row of a DataFrame as text, without its index. The other arguments are as in `Table`."""
    decimal = decimal or source.attrs.get(MARK)
    labels = _named([cell_text(label) for label in source.columns], range(source.shape[1]))
    _check_distinct(labels, name)
    columns = {label: column for label, (_, column) in zip(labels, source.items(), strict=True)}
    frame = pd.DataFrame(
        {label: as_cells(column, decimal) for label, column in columns.items()}, dtype=object
    )
    categorical = tuple(label for label, column in columns.items() if column.dtype == "category")
    return Table(frame, name, lines, tuple(labels), unit=unit, decimal=decimal, categorical=categorical)


def as_cells(values: pd.Series | pd.Index, decimal: str | None = None) -> np.ndarray:
    """A column of any dtype as text."""
    if values.dtype == object and pd.api.types.infer_dtype(values) != "string":
        return np.array([typed_text(value, decimal) for value in values], dtype=object)
    codes, distinct = pd.factorize(values)
    return np.array([*(typed_text(value, decimal) for value in distinct), ""], dtype=object)[codes]


def _check_distinct(labels: Iterable[str], where: str) -> None:
    repeated = [label for label, count in Counter(labels).items() if count > 1]
    if repeated:
        raise InputError(
            f"{where}: two columns are headed {repeated[0]!r}. Give each column its own header.",
            naming("If this row is data, give {header=False} and name the columns by position."),
        )
