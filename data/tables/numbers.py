"""Numbers as people write them: decimal commas, thousands separators and words for a missing value."""

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError

if TYPE_CHECKING:
    from unbraid.data.tables.table import Table

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—", ".", "?"})
"""What stands for a missing number, in lower case."""

_SPACES = " \u00a0\u202f\u2009'’"
_NUMBER = {
    point: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for point, group in (".,", ",.")
}
_PLAIN = {
    ".": str.maketrans("", "", "," + _SPACES),
    ",": str.maketrans(",", ".", "." + _SPACES),
}
_WITH_UNIT = re.compile(r"[-+]?[$€£]\s?-?[\d.,]+|[-+]?[\d., ]+\s?[%$€£]")


def parse_numbers(table: "Table", column: str | int, decimal: str | None = None) -> np.ndarray | None:
    """A column as floats with NaN for missing cells, or None when the column is text.

    `decimal` is "." or ",". Without it the cells decide, and a column that could mean either, such as
    `1,234`, is refused. So is a stray word in a column where at least half of the cells are numbers.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal={decimal!r} must be '.' or ','.")
    label = table.column(column)
    codes, cells = pd.factorize(table.frame[label].to_numpy())
    present = np.array([cell.lower() not in MISSING for cell in cells], dtype=bool)

    def refuse(among: np.ndarray, problem: str) -> InputError:
        row = int(np.argmax(among[codes]))
        return InputError(f"{table.where(row)}: {cells[codes[row]]!r} in column {label!r} {problem}")

    point = _read(cells, decimal or ".")
    comma = _read(cells, ",") if decimal is None and _may_use_commas(table, cells) else point
    complete = [values for values in (point, comma) if not np.isnan(values[present]).any()]
    if len(complete) == 2 and (differ := present & (point != comma)).any():
        mark = _decimal_mark(table)
        if mark == ",":
            return comma[codes]
        if any("," in cell for cell in cells):
            raise refuse(
                differ, "may have a decimal comma or a thousands separator. Give decimal=',' or '.'."
            )
    if complete:
        return complete[0][codes]

    best = max(point, comma, key=lambda values: np.isfinite(values)[codes].sum())
    with_unit = np.array([bool(_WITH_UNIT.fullmatch(cell)) for cell in cells], dtype=bool)
    other = _read(cells, "." if decimal == "," else ",")
    numeric = np.isfinite(point) | np.isfinite(other) | with_unit
    if 2 * numeric[codes].sum() < present[codes].sum():
        return None
    if with_unit.any():
        raise refuse(with_unit, "has a unit. Remove the sign, or leave the column out.")
    if (present & ~numeric).any():
        raise refuse(present & ~numeric, "is not a number, unlike the rest. Correct it, or empty the cell.")
    raise refuse(present & np.isnan(best), "has another decimal mark than expected. Use one mark throughout.")


def ends_with_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row is called a total, and one of its numbers is the sum of its column."""
    if len(frame) < 3 or not any(
        re.fullmatch(r"(?i)(grand )?totals?:?|sum:?", cell) for cell in frame.iloc[-1]
    ):
        return False
    readings = (_read(cells.to_numpy()[1:], point) for _, cells in frame.items() for point in ".,")
    return any(
        values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3) for values in readings
    )


def _read(cells: np.ndarray, point: str) -> np.ndarray:
    """The value of each cell under one decimal mark; NaN where it has no finite one."""
    matches, plain = _NUMBER[point].fullmatch, _PLAIN[point]
    signed = (cell.replace("−", "-") for cell in cells)
    values = np.array([float(cell.translate(plain)) if matches(cell) else np.nan for cell in signed])
    return np.where(np.isfinite(values), values, np.nan)


def _may_use_commas(table: "Table", cells: np.ndarray) -> bool:
    return table.separator in (";", "\t") or any("," in cell or cell.count(".") > 1 for cell in cells)


def _decimal_mark(table: "Table") -> str | None:
    """The decimal mark that the table's first rows show beyond doubt, if they show only one."""
    cells = set(table.frame.head(2 + 10_000 // table.frame.shape[1]).to_numpy().ravel())
    marks = [
        mark
        for mark, other in (".,", ",.")
        if any(_NUMBER[mark].fullmatch(cell) and not _NUMBER[other].fullmatch(cell) for cell in cells)
    ]
    return marks[0] if len(marks) == 1 else None
