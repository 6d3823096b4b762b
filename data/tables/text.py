"""From delimited text to a grid of cells: the separator, titles above the table, and line numbers."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError

MAX_TEXT_CELLS = 500_000_000
"""The most lines times columns in a text table."""

SAMPLE_ROWS = 200
_SEPARATORS = "\t;|,"  # the comma is last, as it also occurs inside cells: 1,5 or 1,-1,0


@dataclass
class Grid:
    """Raw cells by column, before any row is taken as the header."""

    columns: list[np.ndarray]
    lines: np.ndarray
    title: list[int] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)
    separator: str | None = None


def split_text(text: str, name: str, separator: str | None, skip_lines: int) -> Grid:
    """Split text at the given separator, or at the one that fits it best. A space means any whitespace."""
    declared = re.match(r'"?sep=(.)"?[,;\t ]*\n', text, flags=re.IGNORECASE)
    if declared:
        separator, skip_lines = separator or declared[1], max(skip_lines, 1)
    text = _after_lines(text, skip_lines)
    separator = "\t" if separator == "\\t" else separator or _find_separator(text, name)
    if len(separator) != 1 or separator in '"\n':
        raise InputError(
            f"separator={separator!r} must be one character, such as ';', or ' ' for whitespace."
        )
    filled = ((line, row) for line, row in _records(text, separator, name, skip_lines) if _extent(row))
    sample = list(itertools.islice(filled, SAMPLE_ROWS))
    if not sample:
        return Grid([], np.zeros(0, dtype=np.int64))
    start = _first_table_row(sample, separator)
    offset = sample[start][0] - 1
    text = _after_lines(text, offset - skip_lines)
    width = len(sample[start][1])
    if width * text.count("\n") > MAX_TEXT_CELLS:
        raise InputError(f"{name} has more than {MAX_TEXT_CELLS:,} cells, the limit for a table. Split it.")
    grid = _split_regular(text, separator, width, offset)
    grid = grid or _fill(list(_records(text, separator, name, offset)), width, separator == " ")
    grid.title, grid.separator = [line for line, _ in sample[:start]], separator
    return grid


def split_rows(rows: list[list[str]], skip_lines: int) -> Grid:
    """The grid of a worksheet's rows."""
    records = [(line, row) for line, row in enumerate(rows, start=1) if line > skip_lines and _extent(row)]
    if not records:
        return Grid([], np.zeros(0, dtype=np.int64))
    start = _first_table_row(records[:SAMPLE_ROWS], None)
    grid = _fill(records[start:], max(_extent(row) for _, row in records[start:]), exact=False)
    grid.title = [line for line, _ in records[:start]]
    return grid


def _after_lines(text: str, count: int) -> str:
    return "".join(text.split("\n", count)[count:]) if count else text


def _extent(row: list[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1].strip()), 0)


def _lines(text: str, separator: str) -> Iterator[str]:
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    return (line.replace("\t", " ").strip() + "\n" for line in lines) if separator == " " else lines


def _records(text: str, separator: str, name: str, offset: int) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    # The reader swallows the last line, an empty one, only when a quotation mark was left open.
    lines = itertools.chain(_lines(text, separator), ["\n"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line, last = offset + 1, None
    try:
        for row in reader:
            last = (line, row)
            if reader.line_num + offset > line:  # a cell spans lines: a stray mark may have swallowed rows
                _check_swallowed(row, separator, f"{name}, line {line}")
            yield last
            line = reader.line_num + offset + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}. Look for an unclosed quotation mark.") from None
    if last and last[1]:
        raise InputError(f'{name}, line {last[0]}: a quotation mark (") is never closed. Close or remove it.')


def _check_swallowed(row: list[str], separator: str, where: str) -> None:
    for cell in row:
        inner = cell.split("\n")[1:-1]
        if len(row) > 2 and inner and all(line.count(separator) == len(row) - 1 for line in inner):
            raise InputError(f'{where}: a quotation mark (") encloses whole rows. Close or remove it.')


def _find_separator(text: str, name: str) -> str:
    head = list(itertools.islice((line for line in _lines(text, ",") if line.strip()), SAMPLE_ROWS))
    head = [line for line in head if not line.startswith("# ")] or head

    def fit(separator: str) -> tuple[float, float]:
        """The shares of rows that it splits at all, and into the most common number of cells."""
        lines = _lines("".join(head), separator)
        try:
            widths = [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        except csv.Error:
            return 0, 0
        split = Counter(width for width in widths if width > 1)
        return split.total() / max(len(widths), 1), max(split.values(), default=0) / max(len(widths), 1)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best = max(fits, key=lambda separator: sum(fits[separator]))
    share, spaced = fits[best][0], fit(" ")[1]
    named_as_delimited = name.lower().endswith((".csv", ".tsv"))
    if spaced == 1 and share < (0.5 if named_as_delimited else 1):
        return " "
    if spaced >= 0.5 and share < 0.5 and not named_as_delimited:
        return " "
    return best if share else ","


def _first_table_row(sample: list[tuple[int, list[str]]], separator: str | None) -> int:
    """How many rows of the sample are titles or comments above the table."""
    lines, rows = [line for line, _ in sample], [[cell.strip() for cell in row] for _, row in sample]
    extents = [_extent(row) for row in rows]
    counts = Counter(extents[len(extents) // 2 :])
    usual = max(counts, key=lambda extent: (counts[extent], extent))
    several_columns = len(rows[-1]) > 1 and any(sum(map(bool, row)) > 1 for row in rows)

    def is_title(index: int) -> bool:
        row, extent = rows[index], extents[index]
        misfit = extent != usual if separator == " " else extent < usual
        if row[0].startswith("#") and (misfit or (separator == " " and row[0] == "#")):
            return True
        if several_columns and sum(map(bool, row)) == 1 and (row[0] or extent != usual):
            return True  # one cell, and not a header with an empty corner
        if misfit:
            below = next((i for i in range(index + 1, len(rows)) if extents[i] == usual), len(rows) - 1)
            empty_line_between = lines[below] - lines[index] > below - index
            return empty_line_between or _like_header(rows[below:])
        merged_cells = not all(row[1:extent]) and all(rows[index + 1][:usual]) and len(rows) - index > 2
        return merged_cells and _like_header(rows[index + 1 :])

    return next((index for index in range(len(rows) - 1) if not is_title(index)), len(rows) - 1)


def _like_header(rows: list[list[str]]) -> bool:
    """Whether the first row holds words that do not come again."""
    words = {cell.strip() for cell in rows[0]} - {""}
    later = {cell.strip() for row in rows[1:] for cell in row}
    return words.isdisjoint(later) and not any(re.fullmatch(r"[-+\d.,]+", word) for word in words)


def _split_regular(text: str, separator: str, width: int, offset: int) -> Grid | None:
    """The fast way, for text with one row on each line and no row too long; otherwise None."""
    content = text.encode(errors="replace")
    try:
        frame = pd.read_csv(
            io.BytesIO(content),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(width),
            dtype=object,  # not "category", which can turn 007 into 7
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,  # in chunks, pandas can cut an overlong row short without a word
            engine="c" if separator.isascii() else "python",
        )
    except pd.errors.ParserError:
        return None
    if len(frame) != content.count(b"\n") + (not content.endswith(b"\n")):
        return None
    columns = [frame[position].to_numpy() for position in range(width)]
    if separator == " " and ((columns[-1] == "") & (columns[0] != "")).any():
        return None
    return Grid(columns, np.arange(1, len(frame) + 1) + offset)


def _fill(records: list[tuple[int, list[str]]], width: int, exact: bool) -> Grid:
    """Pad rows to one width. Where whitespace separates cells, a short row does not say which it lacks."""
    rows, lines, faults = [], [], {}
    for line, row in records:
        if len(row) != width:
            if _extent(row) > width or (exact and _extent(row)):
                faults[line] = (
                    f"{len(row)} cells where the table has {width} columns. "
                    "Give each column a header, and quote cells that hold the separator"
                )
                continue
            row = (row + [""] * width)[:width]
        rows.append(row)
        lines.append(line)
    cells = np.array(rows, dtype=object).reshape(len(rows), width)
    return Grid(list(cells.T), np.array(lines, dtype=np.int64), faults=faults)
