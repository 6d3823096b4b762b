"""The one place that reads tables: CSV, TSV, whitespace-separated text, xlsx, JSON Lines and DataFrames."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, InputWarning
from unbraid.data.ids import near_matches
from unbraid.data.tables.files import cell_text, decode, json_array, json_records, read_bytes, workbook_rows
from unbraid.data.tables.numbers import ends_with_totals, parse_numbers
from unbraid.data.tables.text import Grid, split_rows, split_text

__all__ = ["Table", "TableSource", "header_key", "parse_numbers", "read_table"]

UNNAMED = "Unnamed: "
"""Begins the label of a column that has no header, as in pandas."""

FORMULA = re.compile(r"['\s]*[=+\-@\t\r]")
"""Text that a spreadsheet would run. `write_csv` puts an apostrophe before it; reading takes that off."""


def header_key(text: str) -> str:
    """A header or keyword without its letter case, and with one `_` for any spaces, hyphens or dots."""
    return re.sub(r"[\s_.\-]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())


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
    title: tuple[int, ...] = ()
    """Lines above the table that were passed over."""
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    """One message for each corrupt line that `skip_bad` left out."""

    def __len__(self) -> int:
        return len(self.frame)

    def __repr__(self) -> str:
        return f"<Table {self.name}: {len(self):,} rows, columns {list(self.frame.columns)}>"

    def where(self, row: int) -> str:
        """The place of a row, for messages: `votes.csv, line 7`."""
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def column(self, name_or_position: str | int) -> str:
        """The label in `frame` of the column with this header, or at this position from 0."""
        labels, wanted = list(self.frame.columns), name_or_position
        if isinstance(wanted, str):
            found = [wanted] if wanted in labels else self.find([header_key(wanted)])
            if len(found) == 1:
                return found[0]
            if found:
                raise InputError(f"{self.name}: {wanted!r} could be any of {found}. Spell it exactly.")
            if not wanted.strip().isdecimal():
                hint = near_matches(wanted, labels) or f" Its columns are {self.listing()}."
                raise InputError(f"{self.name} has no column {wanted!r}.{hint}")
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

    def find(self, keys: Collection[str]) -> list[str]:
        """The labels whose `header_key` is among `keys`."""
        return [label for label in self.frame.columns if header_key(label) in keys]

    def listing(self) -> str:
        """The first labels, for messages."""
        labels = [repr(label[:40]) for label in self.frame.columns[:12]]
        return ", ".join(labels) + (", ..." if self.frame.shape[1] > 12 else "")

    def take(self, rows: np.ndarray | slice) -> "Table":
        """The table with only these rows."""
        return replace(self, frame=self.frame.iloc[rows].reset_index(drop=True), lines=self.lines[rows])

    def with_header(self) -> "Table":
        """The table with its first row as the header, unless it has one already."""
        if self.has_header:
            return self
        names = {old: cell or f"{UNNAMED}{old}" for old, cell in self.frame.iloc[0].items()}
        _check_distinct(names.values(), self.where(0))
        again = np.arange(len(self))  # files that were joined repeat their header
        for label, cell in self.frame.iloc[0].items():
            again = again[self.frame[label].to_numpy()[again] == cell]
        if len(again) == 1 or len(names) == 1:
            body, notes = self.take(slice(1, None)), self.notes
        else:
            body = self.take(np.delete(np.arange(len(self)), again))
            notes = (*self.notes, f"Passed over {len(again) - 1:,} repeats of the header.")
        body.frame.columns = pd.Index(list(names.values()), dtype=object)
        positions = tuple(names.get(label) for label in self.positions)
        return replace(body, positions=positions, has_header=True, notes=notes)


TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Table


def read_table(
    source: TableSource,
    *,
    header: bool = True,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip_lines: int = 0,
    skip_bad: bool = False,
) -> Table:
    """Read a table with every cell as text, so that ids such as `007` and `NA` stay what they are.

    Args:
        source: A file, a member of a zip written `archive.zip/inner/file.csv`, or a DataFrame. A DataFrame's
            index becomes its first column if it is named or is not made of integers.
        header: False if the first row is data; the labels are then "0", "1", ...
        separator: One character, " " for any whitespace. Found from the text by default.
        encoding: UTF-8, UTF-16 and Windows-1252 are recognised without it.
        sheet: The worksheet, where a workbook has several tables.
        skip_lines: Lines to pass over first, for a title that is not recognised as one.
        skip_bad: Leave out corrupt lines, with a warning, instead of refusing the file.
    """
    if isinstance(source, Table):
        table = source
    elif isinstance(source, pd.DataFrame):
        table = _from_frame(source, "the DataFrame", np.arange(len(source)), "row")
    elif isinstance(source, str | os.PathLike):
        table = _from_file(Path(source).expanduser(), separator, encoding, sheet, skip_lines)
        if table.skipped and not skip_bad:
            raise InputError(f"{table.skipped[0]}.")
        if table.skipped:
            message = f"Skipped {len(table.skipped):,} corrupt line(s). The first: {table.skipped[0]}."
            warnings.warn(message, InputWarning, stacklevel=2)
    else:
        raise InputError(f"A table must be a path or a DataFrame, not {type(source).__name__}.")
    if not table.frame.shape[1]:
        raise InputError(f"{table.name} is empty.")
    return table.with_header() if header else table


def _from_file(
    path: Path, separator: str | None, encoding: str | None, sheet: str | None, skip_lines: int
) -> Table:
    content, name = read_bytes(path), path.name
    if content.startswith(b"PK\x03\x04"):
        return _from_grid(split_rows(workbook_rows(content, name, sheet), skip_lines), name, "row")
    text, used = decode(content, name, encoding)
    if re.match(r"\s*\[\s*{", text):
        records = json_array(text, name)
        table = _from_frame(pd.DataFrame(records, dtype=object), name, np.arange(len(records)) + 1, "record")
    elif path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*{\s*"', text):
        records, lines, faults = json_records(text)
        table = _from_frame(pd.DataFrame(records, dtype=object), name, np.array(lines), "line")
        table = replace(table, skipped=_messages(faults, name))
    else:
        table = _from_grid(split_text(text, name, separator, skip_lines), name, "line")
    return table if used == "utf-8" else replace(table, notes=(f"Read as {used} text.", *table.notes))


def _messages(faults: dict[int, str], name: str) -> tuple[str, ...]:
    return tuple(f"{name}, line {line}: {fault}" for line, fault in faults.items())


def _from_grid(grid: Grid, name: str, unit: str) -> Table:
    columns, positions = {}, []
    filled = np.zeros(len(grid.lines), dtype=bool)
    for position, cells in enumerate(grid.columns):
        texts = cells.tolist()
        cleaned = {cell: _clean(cell) for cell in set(texts)}  # each distinct cell once
        if any(cell != clean for cell, clean in cleaned.items()):
            cells = np.array([cleaned[cell] for cell in texts], dtype=object)
        used = any(cleaned.values())
        positions.append(str(position) if used else None)
        if used:
            columns[str(position)] = cells
            filled |= all(cleaned.values()) or cells != ""
    table = Table(
        pd.DataFrame(columns, dtype=object, copy=False),
        name,
        grid.lines,
        tuple(positions),
        has_header=False,
        unit=unit,
        separator=grid.separator,
        title=tuple(grid.title),
        notes=tuple(f"Passed over {unit} {line}, above the table." for line in grid.title),
        skipped=_messages(grid.faults, name),
    )
    table = table if filled.all() else table.take(filled)
    if ends_with_totals(table.frame):
        fault = f"{table.where(-1)}: this row holds the totals of those above. Remove it"
        return replace(table.take(slice(-1)), skipped=(*table.skipped, fault))
    return table


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    if cell.startswith("'") and FORMULA.match(cell, 1):
        return cell[1:]
    if cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2:
        return cell[2:-1]  # how exports keep a spreadsheet from reading 007 as 7
    return cell


def _from_frame(source: pd.DataFrame, name: str, lines: np.ndarray, unit: str) -> Table:
    labels = [cell_text(label).strip() or f"{UNNAMED}{i}" for i, label in enumerate(source.columns)]
    _check_distinct(labels, name)
    columns = {}
    for level, title in enumerate(source.index.names):
        values = source.index.get_level_values(level)
        label = f"{UNNAMED}{level}" if title is None else str(title).strip()
        if label not in labels and (title is not None or not pd.api.types.is_integer_dtype(values)):
            columns[label] = _texts(values)
    columns |= {label: _texts(source.iloc[:, position]) for position, label in enumerate(labels)}
    filled = np.zeros(len(source), dtype=bool)
    for cells in columns.values():
        filled |= cells != ""
    table = Table(pd.DataFrame(columns, dtype=object, copy=False), name, lines, tuple(labels), unit=unit)
    return table if filled.all() else table.take(filled)


def _texts(values: pd.Series | pd.Index) -> np.ndarray:
    if values.dtype == object and pd.api.types.infer_dtype(values) != "string":
        return np.array([cell_text(value).strip() for value in values], dtype=object)
    codes, distinct = pd.factorize(values)
    return np.array([*(cell_text(value).strip() for value in distinct), ""], dtype=object)[codes]


def _check_distinct(labels: Iterable[str], where: str) -> None:
    repeated = [label for label, count in Counter(labels).items() if count > 1]
    if repeated:
        raise InputError(
            f"{where}: two columns are headed {repeated[0]!r}. Give each column its own header. "
            "If this row is data, give header=False and name the columns by position."
        )
