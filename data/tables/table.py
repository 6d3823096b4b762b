"""The one place that reads tables: CSV and other text, xlsx, JSON, parquet and data frames."""

import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, TypedDict, cast

import numpy as np
import pandas as pd

from unbraid.data.containers import as_pandas
from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.data.files import read_bytes
from unbraid.data.formats import check_format, suffix_of
from unbraid.data.ids import near_matches
from unbraid.data.tables.cells import NUMBER, cell_text, header_key, read_numbers
from unbraid.data.tables.grid import MAX_CELLS, Grid, to_grid
from unbraid.data.tables.nested import nested_paths, unnest
from unbraid.data.tables.text import decode, json_records, split_text

UNNAMED = "Unnamed: "
"""Begins the label of a column that has no header, as in pandas."""

EITHER = "either"
"""The decimal mark of a file in which `1.250` may well mean 1250."""

MARK = "decimal_mark"
"""The key in `attrs` under which a DataFrame of text keeps its file's decimal mark."""

_SURVEY_FIELDS = {("ResponseId", "Response ID"), ("StartDate", "Start Date")}

Column: TypeAlias = str | int
"""A header, or a position from 0."""


class Dialect(TypedDict, total=False):
    """The options that every reader passes on to `read_table`."""

    separator: str | None
    encoding: str | None
    sheet: str | None
    skip_lines: int
    decimal: str | None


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
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """The dtype of each column in a source that has them."""
    title: tuple[int, ...] = ()
    """Lines above the table that were passed over."""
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

    def texts(self, labels: list[str]) -> pd.DataFrame:
        """These columns as text that `table_of_frame` reads the same. Floats get the table's decimal mark."""
        frame = self.frame[labels].copy()
        for label in labels:
            if self.decimal == "," and self.dtypes.get(label, "").lower().startswith("float"):
                frame[label] = [cell.replace(".", ",") for cell in frame[label]]
        frame.attrs[MARK] = self.decimal
        return frame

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
        return _without_survey_headers(replace(body, positions=positions, has_header=True, notes=notes))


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


def _without_survey_headers(table: Table) -> Table:
    """Leave out the questions and the import ids that Qualtrics puts in the two rows below the header."""
    count = 0
    for number, row in enumerate(table.grid[:2], start=1):
        questions = number == 1 and not _SURVEY_FIELDS.isdisjoint(zip(table.labels, row, strict=True))
        if questions or any(cell.startswith(('{"ImportId":', "{'ImportId':")) for cell in row):
            count = number
    if not count:
        return table
    note = f"Passed over {count} further header row(s) of a survey's export."
    return replace(table.take(slice(count, None)), notes=(*table.notes, note))


def by_header_key(labels: Iterable[str]) -> dict[str, list[str]]:
    """The labels that each `header_key` stands for."""
    found: dict[str, list[str]] = {}
    for label in labels:
        found.setdefault(header_key(label), []).append(label)
    return found


TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Table


def read_table(
    source: TableSource,
    *,
    header: bool = True,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip_lines: int = 0,
    decimal: str | None = None,
    skip_bad: bool = False,
    fields: Iterable[object] = (),
    index: bool = True,
) -> Table:
    """Read a table with every cell as text, so that ids such as `007` and `NA` stay what they are.

    Args:
        source: A file, a member of a zip written `archive.zip/inner/file.csv`, or a data frame of pandas,
            polars or the like. An index becomes the first column, unless it only counts the rows from 0.
        header: False if the first row is data; the labels are then "0", "1", ...
        separator: One character, " " for any whitespace. Found from the text by default.
        encoding: UTF-8, UTF-16 and Windows-1252 are recognised without it, the last with a warning.
        sheet: The worksheet, where a workbook has several tables.
        skip_lines: Lines to pass over first, for a title that is not recognised as one.
        decimal: "." or ",", where the table does not show whether `1.250` or `1,250` is 1250.
        skip_bad: Leave out corrupt lines, with a warning, instead of refusing the file.
        fields: Nested fields to make columns of, such as `"annotations.result.value"`. A list on the way
            gives a row for each entry, unless a number picks one, as in `"messages.-1.content"`.
        index: False leaves out any index of integers without a name, where rows need no ids.

    Returns:
        The cells, with the line that each row came from.
    """
    if decimal not in (None, ".", ","):
        raise InputError(Argument("decimal", decimal), "must be '.' or ','.")
    frame = as_pandas(source)
    if isinstance(source, Table):
        table = source
    elif isinstance(frame, pd.DataFrame):
        table = _from_records(frame, "the DataFrame", np.arange(len(frame)), "row", fields, index)
    elif isinstance(source, str | os.PathLike):
        table = _from_file(Path(source).expanduser(), separator, encoding, sheet, skip_lines, fields, index)
        if table.skipped and not skip_bad:
            raise InputError(f"{table.skipped[0]}.")
        if table.skipped:
            warn(f"Skipped {len(table.skipped):,} corrupt line(s). The first: {table.skipped[0]}.")
    else:
        advice = "Pass series.reset_index(), or pandas.DataFrame(rows)."
        raise InputError(f"A table must be a path or a DataFrame, not {type(source).__name__}. {advice}")
    if not table.frame.shape[1]:
        raise InputError(f"{table.name} is empty.")
    table = replace(table, decimal=decimal or table.decimal)
    return table.with_header() if header else table


def _from_file(
    path: Path,
    separator: str | None,
    encoding: str | None,
    sheet: str | None,
    skip_lines: int,
    fields: Iterable[object],
    index: bool,
) -> Table:
    name = path.name
    check_format(name)
    if path.suffix.lower() in (".npy", ".npz", ".h5ad"):
        raise InputError(f"{name} holds arrays, which can be items or labels. Here, give a table.")
    content = read_bytes(path)
    if not content:
        raise InputError(f"{name} is empty.")
    if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or name.lower().endswith(".parquet")):
        frame = _parquet(content, name)
        return _from_records(frame, name, np.arange(len(frame)), "row", fields, index)
    if content.startswith(b"PK\x03\x04"):
        from unbraid.data.tables.workbooks import workbook_rows  # openpyxl is slow to import

        rows, faults, in_doubt = workbook_rows(content, name, sheet)
        faults = {line: fault for line, fault in faults.items() if line > skip_lines}
        kept = {line: row for line, row in enumerate(rows, 1) if line > skip_lines and line not in faults}
        grid = to_grid([(list(kept), list(kept.values()))], sum(map(any, rows)), name, None)
        table = _from_grid(grid._replace(faults=faults), None, name, "row")
        return replace(table, decimal=EITHER if in_doubt else None)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or password-protected workbook. Save it as xlsx or CSV.")
    text, encoding = decode(content, name, encoding)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*(\[\s*{|{\s*")', text):
        records, faults = json_records(text, name)
        unit = "record" if re.match(r"\s*\[", text) else "line"
        frame = pd.DataFrame(records.values(), dtype=object)
        table = _from_records(frame, name, np.array([*records]), unit, fields, index=False)
        by_column = len(frame) == 1 and all(isinstance(cell, dict | list) for cell in frame.iloc[0])
        if by_column and suffix_of(name) not in (".jsonl", ".ndjson") and list(table.labels) == list(frame):
            raise InputError(f"{name} is one JSON object. Pass pandas.read_json(path), with its orient.")
        return replace(table, skipped=tuple(f"{name}, {unit} {at}: {why}" for at, why in faults.items()))
    table = _from_grid(*split_text(text, name, separator, skip_lines), name, "line")
    return replace(table, encoding=encoding, decimal=_decimal_mark(table))


def _decimal_mark(table: Table) -> str | None:
    """The mark that the first rows show beyond doubt. Semicolons and tabs also come with decimal commas."""
    cells = set(table.grid[: 3 + 10_000 // max(len(table.labels), 1)].ravel())
    cells = {cell for cell in cells if cell[-1:].isdigit()}  # "1." is an ordinal
    point, comma = (set(filter(NUMBER[mark].fullmatch, cells)) for mark in ".,")
    if point > comma:
        return "."
    if comma > point:
        return ","
    return EITHER if table.separator in (";", "\t") else None


def _parquet(content: bytes, name: str) -> pd.DataFrame:
    import pyarrow.parquet  # slow to import

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        if file.metadata.num_rows * file.metadata.num_columns <= MAX_CELLS:
            return cast(pd.DataFrame, as_pandas(file.read()))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged parquet file ({error}). Save it again.") from None
    raise InputError(f"{name} has more than {MAX_CELLS:,} cells, the limit for a table. Split it.")


def _from_grid(grid: Grid, separator: str | None, name: str, unit: str) -> Table:
    filled = grid.cells.astype(bool)
    rows, used = (np.asarray(filled.any(axis)) for axis in (1, 0))
    if separator and len(used) == 1:  # see `split_text`
        rows = np.ones_like(rows)
    positions = tuple(str(position) if has_cells else None for position, has_cells in enumerate(used))
    cells = grid.cells if rows.all() and used.all() else grid.cells[np.ix_(rows, used)]
    table = Table(
        pd.DataFrame(cells, columns=list(filter(None, positions)), dtype=object, copy=False),
        name,
        grid.lines[rows],
        positions,
        has_header=False,
        unit=unit,
        separator=separator,
        title=tuple(grid.title),
        notes=tuple(f"Passed over {unit} {line}, above the table." for line in grid.title),
        skipped=tuple(f"{name}, {unit} {at}: {why}" for at, why in grid.faults.items()),
    )
    if len(cells) > 2 and any(re.fullmatch(r"(?i)(grand )?totals?:?|sum:?", cell) for cell in cells[-1]):
        readings = (read_numbers(column[1:], point) for column in cells.T for point in ".,")
        if any(sums[-1] and np.isclose(np.nansum(sums[:-1]), sums[-1], rtol=1e-3) for sums in readings):
            fault = f"{table.where(-1)}: this row holds the totals of those above. Remove it"
            return replace(table.take(slice(-1)), skipped=(*table.skipped, fault))
    return table


def table_of_frame(source: pd.DataFrame, name: str, lines: np.ndarray, unit: str) -> Table:
    """Every row of a DataFrame as text, without its index. `name`, `lines` and `unit` are as in `Table`."""
    labels = _named([cell_text(label) for label in source.columns], range(source.shape[1]))
    _check_distinct(labels, name)
    columns = {label: column for label, (_, column) in zip(labels, source.items(), strict=True)}
    frame = pd.DataFrame({label: _texts(column) for label, column in columns.items()}, dtype=object)
    dtypes = {label: column.dtype.name for label, column in columns.items()}
    return Table(frame, name, lines, tuple(labels), unit=unit, decimal=source.attrs.get(MARK), dtypes=dtypes)


def _from_records(
    frame: pd.DataFrame, name: str, lines: np.ndarray, unit: str, fields: Iterable[object], index: bool
) -> Table:
    """The rows that hold anything. In a table of one column, an empty cell is a row too."""
    flat, rows = unnest(frame, fields, name)
    table = replace(table_of_frame(flat, name, lines[rows], unit), nested=nested_paths(frame))
    numbers_are_ids = index and not frame.index.equals(pd.RangeIndex(len(frame)))
    for level, title in reversed(list(enumerate(flat.index.names))):
        values = flat.index.get_level_values(level)
        label = f"{UNNAMED}{level}" if title is None else str(title).strip()
        holds_ids = numbers_are_ids or title is not None or not pd.api.types.is_integer_dtype(values)
        if holds_ids and label not in table.frame:
            table.frame.insert(0, label, _texts(values))
    table = _without_survey_headers(table)
    if len(table.labels) < 2:
        return table
    return table.take(np.flatnonzero(table.grid.astype(bool).any(axis=1)))


def _texts(values: pd.Series | pd.Index) -> np.ndarray:
    if values.dtype == object and pd.api.types.infer_dtype(values) != "string":
        return np.array([cell_text(value) for value in values], dtype=object)
    codes, distinct = pd.factorize(values)
    return np.array([*(cell_text(value) for value in distinct), ""], dtype=object)[codes]


def _check_distinct(labels: Iterable[str], where: str) -> None:
    repeated = [label for label, count in Counter(labels).items() if count > 1]
    if repeated:
        raise InputError(
            f"{where}: two columns are headed {repeated[0]!r}. Give each column its own header.",
            naming("If this row is data, give {header=False} and name the columns by position."),
        )
