"""Columns of numbers as people write them: decimal commas, thousands separators and words for a gap."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming
from unbraid.data.tables.cells import MISSING, read_numbers
from unbraid.data.tables.table import Column, Table

WHICH_MARK = naming("Give the decimal mark, as {decimal=','} or {decimal='.'}.")
_VECTOR = re.compile(r"\[?\s*(-?\d+\.\d*(e[-+]\d+)?[,\s]+){3}")
_WITH_UNIT = re.compile(r"[-+]?[$€£<>≤≥~]=?\s?-?[\d.,]+|[-+]?[\d., ]+\s?[%$€£]")


def parse_numbers(table: Table, column: Column) -> np.ndarray | None:
    """A column as floats with NaN for missing cells, or None if it is text.

    A column that could have either decimal mark, such as `1,234`, is refused unless the table's `decimal`
    settles it. So is a stray word in a column where at least half of the cells are numbers.
    """
    label = table.column(column)
    decimal = table.decimal
    with suppress(ValueError):  # most columns are plain, and `float` reads those fastest
        texts = ["nan" if len(cell) < 5 and cell.lower() in MISSING else cell for cell in table.cells(label)]
        values = np.array(texts, dtype=float)
        written = "".join(texts)
        plain = "_" not in written and (decimal in (None, ".") or "." not in written)
        if plain and (~np.isfinite(values)).sum() == texts.count("nan"):
            return values

    codes, cells = pd.factorize(table.cells(label))
    present = np.array([cell.lower() not in MISSING for cell in cells], dtype=bool)

    def refuse(among: np.ndarray, *problem: object) -> InputError:
        row = int(np.argmax(among[codes]))
        return InputError(f"{table.where(row)}: {cells[codes[row]][:40]!r} in column {label!r}", *problem)

    readings = {point: read_numbers(cells, point) for point in ".,"}
    marks = [point for point in readings if not np.isnan(readings[point][present]).any()]
    differ = abs(readings["."] - readings[","]) > 0
    if differ.any() and decimal in readings:
        marks = [point for point in marks if point == decimal]
    elif differ.any() and len(marks) == 2 and (decimal or "," in "".join(cells)):
        raise refuse(differ, "is ambiguous: its mark may set off decimals or thousands.", WHICH_MARK)
    if marks:
        return readings[marks[0]][codes]

    with_unit = np.array([bool(_WITH_UNIT.fullmatch(cell)) for cell in cells], dtype=bool)
    numeric = np.isfinite(readings["."]) | np.isfinite(readings[","]) | with_unit
    if 2 * numeric[codes].sum() < present[codes].sum():
        if (vector := np.array([bool(_VECTOR.match(cell)) for cell in cells[:20]])).any():
            raise refuse(cells == cells[vector.argmax()], "is a list. Give each of its numbers a column.")
        return None
    if with_unit.any():
        raise refuse(with_unit, "has a unit or a sign such as <. Remove that, or leave the column out.")
    if (present & ~numeric).any():
        raise refuse(present & ~numeric, "is not a number, unlike the rest. Correct it, or empty the cell.")
    usual = max(readings.values(), key=lambda values: np.isfinite(values)[codes].sum())
    odd = present & np.isnan(readings.get(decimal or "", usual))
    raise refuse(odd, "has another decimal mark than expected. Use one mark throughout.")


def parse_counts(cells: np.ndarray, decimal: str | None) -> np.ndarray:
    """Each cell as a whole number from 0, or NaN. `1.000` and `1,000` need the table's `decimal` mark."""
    codes, distinct = pd.factorize(cells)
    readings = {point: read_numbers(distinct, point) for point in ".,"}
    counts = np.fmax(*readings.values())
    differ = abs(readings["."] - readings[","]) > 0
    counts[differ] = readings[decimal][differ] if decimal in readings else np.nan
    return np.where((counts >= 0) & (counts % 1 == 0), counts, np.nan)[codes]
