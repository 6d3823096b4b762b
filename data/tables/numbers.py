"""Columns of numbers as people write them: decimal commas, thousands separators and words for a gap."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from unbraid.data.errors import Argument, InputError, naming
from unbraid.data.tables.cells import MISSING, read_numbers
from unbraid.data.tables.table import Column, Table

_WITH_UNIT = re.compile(r"[-+]?[$€£]\s?-?[\d.,]+|[-+]?[\d., ]+\s?[%$€£]")


def parse_numbers(table: Table, column: Column, decimal: str | None = None) -> np.ndarray | None:
    """A column as floats with NaN for missing cells, or None when the column is text.

    `decimal` is "." or ",". Without it the cells decide, and a column that could mean either, such as
    `1,234`, is refused. So is a stray word in a column where at least half of the cells are numbers.

    Args:
        table: The result of `read_table`.
        column: A header, or a position from 0.
        decimal: The decimal mark, if it is known.

    Returns:
        Floats with NaN for missing cells, or None for a column of text.
    """
    if decimal not in (None, ".", ","):
        raise InputError(Argument("decimal", decimal), "must be '.' or ','.")
    label = table.column(column)
    commas = decimal == "," or (not decimal and table.separator in (";", "\t") and table.decimal_mark == ",")
    with suppress(ValueError):  # most columns are plain, and `float` reads those fastest
        texts = ["nan" if len(cell) < 5 and cell.lower() in MISSING else cell for cell in table.cells(label)]
        values = np.array(texts, dtype=float)
        if not commas and (~np.isfinite(values)).sum() == texts.count("nan") and "_" not in "".join(texts):
            return values

    codes, cells = pd.factorize(table.cells(label))
    present = np.array([cell.lower() not in MISSING for cell in cells], dtype=bool)

    def refuse(among: np.ndarray, *problem: object) -> InputError:
        row = int(np.argmax(among[codes]))
        return InputError(f"{table.where(row)}: {cells[codes[row]]!r} in column {label!r}", *problem)

    readings = {point: read_numbers(cells, point) for point in ".,"}
    allowed = [readings[point] for point in decimal or ".,"]
    complete = [values for values in allowed if not np.isnan(values[present]).any()]
    if len(complete) == 2 and (differ := present & (complete[0] != complete[1])).any():
        if table.decimal_mark == ",":
            return readings[","][codes]
        if any("," in cell for cell in cells):
            remedy = naming("Give {decimal=','} or {decimal='.'}.")
            raise refuse(differ, "may have a decimal comma or a thousands separator.", remedy)
    if complete:
        return complete[0][codes]

    with_unit = np.array([bool(_WITH_UNIT.fullmatch(cell)) for cell in cells], dtype=bool)
    numeric = np.isfinite(readings["."]) | np.isfinite(readings[","]) | with_unit
    if 2 * numeric[codes].sum() < present[codes].sum():
        return None
    if with_unit.any():
        raise refuse(with_unit, "has a unit. Remove the sign, or leave the column out.")
    if (present & ~numeric).any():
        raise refuse(present & ~numeric, "is not a number, unlike the rest. Correct it, or empty the cell.")
    best = max(allowed, key=lambda values: np.isfinite(values)[codes].sum())
    raise refuse(present & np.isnan(best), "has another decimal mark than expected. Use one mark throughout.")
