"""Writing tables that are safe to open in a spreadsheet."""

import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from unbraid.data.errors import InputError
from unbraid.data.files import replacing
from unbraid.data.tables.cells import FORMULA

_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str], *, index: bool | None = None) -> None:
    """Write a UTF-8 CSV file, completely or not at all.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` takes off.
    By default the index is written if it is named or is not made of integers.
    """
    if index is None:
        named = any(name is not None for name in frame.index.names)
        index = named or not (pd.api.types.is_integer_dtype(frame.index) or frame.index.empty)
    if index:
        frame = frame.reset_index(allow_duplicates=True)
    safe = pd.DataFrame(dict(enumerate(_protect_column(column) for _, column in frame.items())))
    safe.columns = pd.Index([_protect(label) for label in frame.columns])
    # A spreadsheet may split at semicolons or tabs instead, and so begin a cell inside unquoted text.
    texts = [safe.columns, *(column.unique() for _, column in safe.items() if column.dtype == object)]
    risky = any(isinstance(cell, str) and re.search(r"[;\t|\r]", cell) for cells in texts for cell in cells)
    quoting = csv.QUOTE_NONNUMERIC if risky or safe.shape[1] == 1 else csv.QUOTE_MINIMAL

    target = Path(path).expanduser()
    try:
        with replacing(target) as draft:
            safe.to_csv(draft, index=False, quoting=quoting, lineterminator="\n", compression=None)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{target} cannot be written: {error.strerror}. Choose another path.") from error


def csv_line(cells: Sequence[str], separator: str) -> str:
    """One row without its line break. Every cell is quoted, and protected as in `write_csv`."""
    line = io.StringIO()
    writer = csv.writer(line, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="")
    writer.writerow(map(_protect, cells))
    return line.getvalue()


def _protect_column(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    if column.dtype.kind in "biufmM":
        return column
    return pd.Series([_protect(value) for value in column], dtype=object)


def _protect(value: object) -> object:
    if isinstance(value, str) and FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return "'" + value
    return value
