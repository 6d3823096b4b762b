"""Keeping the rows of a table that have certain values."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError
from unbraid.data.ids import near_matches
from unbraid.data.tables.cells import cell_text, several
from unbraid.data.tables.numbers import parse_numbers
from unbraid.data.tables.table import Table

_DATE = re.compile(r"\d{4}(-\d\d(-\d\d([T ].*)?)?)?")


def select_rows(table: Table, select: Mapping) -> Table:
    """Keep the rows that have one of the values that `select` gives for each column, in any letter case.

    A range such as `"2016..2023"`, `"2016-06.."` or `"..0.5"` includes both ends, and needs numbers or
    dates that are written year first.
    """
    keep = np.ones(len(table), dtype=bool)
    for name, wanted in select.items():
        label = table.column(name)
        texts = [cell_text(value) for value in several(wanted) or [""]]
        keep &= np.any([_matching(table, label, text) for text in texts], axis=0)
    if select and not keep.any():
        raise InputError(f"{table.name}: no row has all of {dict(select)}.")
    return table.take(keep) if select else table


def _matching(table: Table, label: str, text: str) -> np.ndarray:
    codes, distinct = pd.factorize(table.cells(label))
    found = np.array([cell.casefold() == text.casefold() for cell in distinct], dtype=bool)[codes]
    if not found.any() and re.fullmatch(r"[-\d.]*\.\.[-\d.]*", text):
        found = _in_range(table, label, *text.split("..", maxsplit=1))
    if not found.any():
        hint = near_matches(text, distinct) or f" It holds {list(distinct[:6])}."
        raise InputError(f"{table.name}: no row has {text!r} in column {label!r}.{hint}")
    return found


def _in_range(table: Table, label: str, low: str, high: str) -> np.ndarray:
    cells = table.cells(label)
    numbers = parse_numbers(table, label)
    ends = pd.to_numeric([low or "-inf", high or "inf"], errors="coerce")
    if numbers is not None and not np.isnan(ends).any():
        return (numbers >= ends[0]) & (numbers <= ends[1])
    dates = [cell.replace("/", "-") for cell in cells]
    for row, cell in enumerate(cells):
        if cell and not _DATE.fullmatch(dates[row]):
            raise InputError(
                f"{table.where(row)}: a range needs numbers, or dates such as 2016-12-31, "
                f"but {label!r} holds {cell!r}."
            )
    if not all(_DATE.fullmatch(end) for end in (low, high) if end):
        raise InputError(f"{table.name}: {label!r} holds dates. Write the range as 2016..2023-06-30.")
    return np.array([bool(date) and date >= low and date[: len(high)] <= high for date in dates], dtype=bool)
