"""A table as items: which column holds the ids, and which are features."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from unbraid.data.errors import InputError, listed, naming, warn
from unbraid.data.features.items import FeatureItems, is_id_header
from unbraid.data.formats import suffix_of
from unbraid.data.item_base import check_unique
from unbraid.data.tables.cells import MISSING, header_key, several
from unbraid.data.tables.numbers import parse_numbers
from unbraid.data.tables.table import UNNAMED, Column, Table

Columns = Column | Sequence[Column]
IdColumn = Column | Literal[False] | None

# These head an id column only if its cells are all different.
_POSSIBLE_IDS = ("subject", "patient", "participant", "sample", "case", "record", "row", "index", "no", "#")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.IGNORECASE)
LINES_OF_TEXT = naming("If each line is one text, give {header=False} and {separator=}.", separator="\\t")


def feature_items(
    table: Table, id: IdColumn, features: Columns | None, exclude: Columns, categorical: Columns
) -> FeatureItems:
    """The rows of a table. The options are those of `read_items`."""
    if len(table) == 0:
        raise InputError(f"{table.name} has a header but no rows. Give one row per item.")
    table = _without_summary(table)
    chosen, excluded, text = (
        dict.fromkeys(map(table.column, several(columns))) for columns in (features, exclude, categorical)
    )
    if both := [label for label in chosen if label in excluded]:
        raise InputError(f"{table.name}: column {both[0]!r} is both a feature and excluded. Choose one.")
    taken = chosen | excluded | text
    free = [label for label in table.labels if label not in taken]
    # A first column without a header is the index that pandas and R write.
    index = [label for label in table.frame.columns[:1] if label.startswith(UNNAMED)]
    index += [label for label in free if label not in table.positions]
    like_ids = [label for label in free if is_id_header(label) or label in index]
    if id is None:
        spare = bool(chosen or text) or len(free) - len(like_ids) > 1
        id_column = find_id(table, free if spare else like_ids)  # never the only feature
    else:
        id_column = None if id is False else table.column(id)
    aside = {id_column, *excluded, *like_ids}
    columns = [label for label in table.labels if label not in aside] if features is None else [*chosen]
    if not columns:
        raise InputError(
            f"{table.name} has no column left as a feature. Its columns are {table.listing()}.",
            naming("Choose some with {features=}."),
        )
    ids = [str(row) for row in range(len(table))]
    if id_column is not None:
        table = table.without_na_rows([id_column, *columns])
        ids = table.cells(id_column).tolist()
        remedy = f"Give each row its own id in column {id_column!r},"
        check_unique(ids, table.where, remedy, naming("or name another with {id=}."))
    else:
        _warn_of_gaps(table)
    categories = [*text, *table.categorical]
    return FeatureItems(
        table.frame, ids, table.name, columns, categorical=categories, table=table, id_column=id_column
    )


def find_id(table: Table, free: list[str]) -> str | None:
    """The id column among `free`: by its header, or an index, all-different texts or a row count."""
    first = next(iter(table.labels))

    def distinct(label: str) -> bool:
        return len({"", *table.cells(label)}) > len(table)

    named = [label for label in free if is_id_header(label) and not label.startswith(UNNAMED)]
    indexes = [label for label in free if label not in table.positions and not label.startswith(UNNAMED)]
    found = (
        [label for label in named if header_key(label) == "id"]
        or list(filter(distinct, [*indexes, *named]))
        or named
        or [label for label in free if header_key(label).rstrip("_") in _POSSIBLE_IDS and distinct(label)]
        or [label for label in free if _is_text(table, label) and distinct(label)]
    )
    if found or first not in free:
        return next(iter(found), None)
    if first.startswith(UNNAMED):
        return first
    if distinct(first) and all(re.fullmatch("[0-9]{1,18}", cell) for cell in table.cells(first)):
        numbers = table.cells(first).astype(np.int64)
        if len(table) > 2 and numbers.min() <= 1 and np.ptp(numbers) == len(table) - 1:
            return first
        warn(
            f"{table.name}: no id column was found, so the ids are the row positions from 0 and "
            f"{first!r} is a feature.",
            naming("Give {id=} if it holds the ids, or {id=False} if none does.", id=first),
        )
    return None


def _is_text(table: Table, label: str) -> bool:
    try:
        return label not in table.categorical and parse_numbers(table, label) is None
    except InputError:  # numbers with a fault, which is reported if the column is used
        return False


def check_header(table: Table) -> None:
    """Refuse or question a header that looks like data, which would lose the first item without a word."""
    labels = [label for label in table.labels if not label.startswith(UNNAMED)]
    if any(map(is_id_header, labels)) or labels == [str(position) for position in range(len(labels))]:
        return
    doubt = f"{table.name} starts with {table.listing()}, which looks like data."
    remedy = naming(
        "Add a row of column names, or give {header=False}. If these are the names, {header=True}."
    )
    if 2 * sum(map(_may_be_number, labels)) >= len(labels):
        raise InputError(doubt, remedy)
    numbers = any(re.fullmatch(r"-?\d+[.,]\d+", label) for label in labels)
    if numbers or any(label in table.cells(label)[:200] for label in labels):
        warn(doubt, "It was taken as the header.", remedy)
    elif table.separator and not any(_holds_numbers(table.cells(label)) for label in labels):
        is_txt = suffix_of(table.name) == ".txt"
        words = max(len(label.split()) for label in labels)
        if is_txt and len(labels) == 1 and words > 2:
            raise InputError(doubt, LINES_OF_TEXT, naming("If it is the header, give {header=True}."))
        if is_txt and table.separator != "\t" and (words > 1 or len(labels) > 1):
            warn(doubt, "It was taken as the header.", LINES_OF_TEXT)
        elif len(labels) == 1 and words > 2:
            warn(doubt, "It was taken as the header.", remedy)


def _warn_of_gaps(table: Table) -> None:
    """Where ids are positions, an empty row that was an item would shift the ids of all later ones."""
    for row in np.flatnonzero(np.diff(table.lines) > 1):
        after = table.lines[row] + 1 + sum(cell.count("\n") for cell in table.grid[row])
        if table.lines[row + 1] > after:
            warn(
                f"{table.name}, {table.unit} {after} holds no item, and the ids count only the rows that do.",
                "If it stands for an item, write NA in it, or add a column of ids.",
            )
            return


def _holds_numbers(cells: np.ndarray) -> bool:
    return any(cells) and all(map(_may_be_number, cells))


def _may_be_number(cell: str) -> bool:
    return cell.lower() in MISSING or bool(re.fullmatch(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", cell))


def _without_summary(table: Table) -> Table:
    """Leave out a spreadsheet's closing rows of totals or means, which would pass for items."""
    first, end = table.grid[:, 0].tolist(), len(table)
    while end and _SUMMARY.fullmatch(first[end - 1]):
        end -= 1
    if end in (0, len(first)) or not set(first[end:]).isdisjoint(first[:end]):  # a category, not a summary
        return table
    warn(f"{table.where(end)}: left out {listed(first[end:])} as a summary. Rename it if it is an item.")
    return table.take(slice(end))
