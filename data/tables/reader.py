"""The one place that reads tables: CSV and other text, xlsx, JSON, parquet and data frames."""

import io
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, TypedDict, cast

import numpy as np
import pandas as pd

from unbraid.data.containers import as_pandas
from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.data.files import read_bytes
from unbraid.data.formats import check_format, suffix_of
from unbraid.data.tables.nested import nested_paths, unnest
from unbraid.data.tables.table import MAX_CELLS, UNNAMED, Column, Table, as_cells, table_of_frame
from unbraid.data.tables.text import decode, json_records, split_text

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Table


class Dialect(TypedDict, total=False):
    """The options that every reader passes on to `read_table`."""

    separator: str | None
    encoding: str | None
    sheet: str | None
    skip_lines: int
    decimal: str | None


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

    def of_frame(frame: pd.DataFrame, name: str) -> Table:
        return _of_records(frame, name, np.arange(len(frame)), "row", decimal, fields, index)

    frame = as_pandas(source)
    if isinstance(source, Table):
        table = source
    elif isinstance(frame, pd.DataFrame):
        table = of_frame(frame, "the DataFrame")
    elif isinstance(source, str | os.PathLike):
        name, content = Path(source).name, _content(Path(source))
        if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or suffix_of(name) == ".parquet"):
            table = of_frame(_parquet(content, name), name)
        elif content.startswith(b"PK\x03\x04"):
            from unbraid.data.tables.workbooks import read_workbook  # openpyxl is slow to import

            table = read_workbook(content, name, sheet, skip_lines, decimal)
        else:
            text, encoding = decode(content, name, encoding)
            if suffix_of(name) in (".jsonl", ".ndjson", ".json") or re.match(r'\s*(\[\s*{|{\s*")', text):
                table = _of_json(text, name, decimal, fields)
            else:
                table = replace(split_text(text, name, separator, skip_lines), encoding=encoding)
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


def _content(path: Path) -> bytes:
    """The bytes of a file, unless it is known to hold no table that can be read."""
    check_format(path)
    if path.suffix.lower() in (".npy", ".npz", ".h5ad"):
        raise InputError(f"{path.name} holds arrays, which can be items or labels. Here, give a table.")
    content = read_bytes(path)
    if not content:
        raise InputError(f"{path.name} is empty.")
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path.name} is an old or password-protected workbook. Save it as xlsx or CSV.")
    return content


def _parquet(content: bytes, name: str) -> pd.DataFrame:
    import pyarrow.parquet  # slow to import

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        if file.metadata.num_rows * file.metadata.num_columns <= MAX_CELLS:
            return cast(pd.DataFrame, as_pandas(file.read()))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged parquet file ({error}). Save it again.") from None
    raise InputError(f"{name} has more than {MAX_CELLS:,} cells, the limit for a table. Split it.")


def _of_json(text: str, name: str, decimal: str | None, fields: Iterable) -> Table:
    records, faults = json_records(text, name)
    unit = "record" if re.match(r"\s*\[", text) else "line"
    frame = pd.DataFrame(records.values(), dtype=object)
    table = _of_records(frame, name, np.array([*records]), unit, decimal, fields, index=False)
    by_column = len(frame) == 1 and all(isinstance(cell, dict | list) for cell in frame.iloc[0])
    if by_column and suffix_of(name) not in (".jsonl", ".ndjson") and list(table.labels) == list(frame):
        raise InputError(f"{name} is one JSON object. Pass pandas.read_json(path), with its orient.")
    return table.with_faults(faults)


def _of_records(
    frame: pd.DataFrame,
    name: str,
    lines: np.ndarray,
    unit: str,
    decimal: str | None,
    fields: Iterable,
    index: bool,
) -> Table:
    """The rows that hold anything. In a table of one column, an empty cell is a row too."""
    flat, rows = unnest(frame, fields, name)
    table = replace(table_of_frame(flat, name, lines[rows], unit, decimal), nested=nested_paths(frame))
    numbers_are_ids = index and not frame.index.equals(pd.RangeIndex(len(frame)))
    for level, title in reversed(list(enumerate(flat.index.names))):
        values = flat.index.get_level_values(level)
        label = f"{UNNAMED}{level}" if title is None else str(title).strip()
        holds_ids = numbers_are_ids or title is not None or not pd.api.types.is_integer_dtype(values)
        if holds_ids and label not in table.frame:
            table.frame.insert(0, label, as_cells(values))
    table = table.without_survey_headers()
    if len(table.labels) < 2:
        return table
    return table.take(np.flatnonzero(table.grid.astype(bool).any(axis=1)))


def settle_header(
    table: Table,
    header: bool | None,
    named: Collection,
    ids: list[Column],
    is_heading: Callable[[str], object],
) -> Table:
    """The table with its first row as the header, if it is one.

    Only columns that are all `named` by position leave doubt. Those among them that hold `ids` or classes
    then decide, since their values come again. `is_heading` recognises the usual headers.
    """
    if header is None and not table.has_header:
        by_position = ids and all(str(name).strip().lstrip("-").isdecimal() for name in named)
        header = not by_position or _is_header(table, ids, is_heading)
    if header:
        return table.with_header()
    if table.title:
        warn(f"{table.name}: passed over {table.title} line(s) above the table, as a title.")
    return table


def _is_header(table: Table, ids: list[Column], is_heading: Callable[[str], object]) -> bool:
    row = list(table.grid[0])
    headings = {cell for cell in row if len(cell) > 1 and is_heading(cell)}
    cells = table.frame[[table.column(name) for name in ids]].to_numpy()
    first, below = set(cells[0]) - {""}, set(cells[1:].ravel())
    comes_again = not first.isdisjoint(below)
    if first <= headings and not comes_again:
        return True
    if not first <= headings and row != list(table.labels):  # pandas writes the header 0,1,2
        if len(table) == 1 or comes_again or _shapes(first) & _shapes(below):
            return False
        if headings or (len(first) > 1 and 10 * len(below) < cells.size):  # all other values come again
            return True
        if any(re.fullmatch(r"[-+\d.,]+", cell) for cell in row):
            return False
    remedy = naming("Give {header=True} or {header=False}.")
    raise InputError(f"{table.where(0)}: {row[:6]} could be a header or data.", remedy)


def _shapes(cells: set[str]) -> set[str]:
    """The patterns of ids that hold digits, such as `img0.png`."""
    return {re.sub(r"\d+", "0", cell) for cell in cells if re.search(r"\d", cell)}
