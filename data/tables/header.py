"""Whether the first row of a table is its header."""

import re
from collections.abc import Callable, Collection

from unbraid.data.errors import InputError, naming, warn
from unbraid.data.tables.table import Column, Table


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
        warn(f"{table.name}: passed over {len(table.title)} line(s) above the table, as a title.")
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
