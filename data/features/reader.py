"""A table file as items: which column holds the ids, and which are features."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from unbraid.data.errors import InputError, InputWarning
from unbraid.data.features.items import FeatureItems, is_id_header
from unbraid.data.item_base import check_unique, listed
from unbraid.data.tables.numbers import MISSING
from unbraid.data.tables.table import UNNAMED, Table, header_key, parse_numbers, read_table

Columns = str | int | Sequence[str | int]
IdColumn = str | int | Literal[False] | None

# These head an id column only if its cells are all different.
_POSSIBLE_IDS = ("subject", "patient", "participant", "sample", "case", "record", "row", "index", "no", "#")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.IGNORECASE)


class FeatureTable(FeatureItems):
    """The rows of a table file. The options are those of `read_items`."""

    def __init__(
        self,
        path: Path,
        *,
        id: IdColumn,
        features: Columns | None,
        exclude: Columns,
        categorical: Columns,
        decimal: str | None,
        header: bool | None,
        **dialect: Any,
    ) -> None:
        self._table = table = _without_summary(read_table(path, header=header is not False, **dialect))
        self._decimal = decimal
        self._parsed: dict[str, np.ndarray | None] = {}
        if header is None:
            _check_header(table)
        if len(table) == 0:
            raise InputError(f"{table.name} has a header but no rows. Give one row per item.")
        chosen = _labels(table, () if features is None else features)
        excluded, text = _labels(table, exclude), _labels(table, categorical)
        if both := [label for label in chosen if label in excluded]:
            raise InputError(f"{table.name}: column {both[0]!r} is both a feature and excluded. Choose one.")
        free = [label for label in table.frame.columns if label not in {*chosen, *excluded, *text}]
        like_ids = [label for label in free if is_id_header(label)]
        if (first := table.frame.columns[0]).startswith(UNNAMED) and first in free:
            like_ids.append(first)  # the index that pandas and R write
        if id is None:
            spare = bool(chosen or text) or len(set(free) - set(like_ids)) > 1
            self.id_column = self._find_id(free if spare else like_ids)  # never the only feature
        else:
            self.id_column = None if id is False else table.column(id)
        if features is None:
            aside = {self.id_column, *excluded, *like_ids}
            chosen = [label for label in table.frame.columns if label not in aside]
        if not chosen:
            raise InputError(
                f"{table.name} has no column left as a feature. Its columns are {table.listing()}. "
                "Choose some with the option features."
            )
        super().__init__(table.frame, self._read_ids(), table.name, chosen, categorical=text)

    def is_numeric(self, column: str) -> bool:
        try:
            return column not in self._categorical and self._parse(column) is not None
        except InputError as error:
            raise InputError(
                f"{error} If the column holds categories, give categorical={column!r}."
            ) from None

    def _all_numbers(self, column: str) -> np.ndarray:
        values = self._parse(column)
        if values is None:
            cells = self._table.frame[column]
            if cells.str.lower().isin({"true", "false", *MISSING}).all():  # fitted on a DataFrame's booleans
                return cells.str.lower().map({"true": 1, "false": 0}).to_numpy(dtype=float)
            row = int(np.argmin([_may_be_number(cell) for cell in cells]))
            raise InputError(
                f"{self._where(row)}: {cells[row]!r} in column {column!r} is not a number, but the model "
                "was fitted on numbers there. Correct it, or empty the cell."
            )
        return values

    def _parse(self, column: str) -> np.ndarray | None:
        if column not in self._parsed:
            self._parsed[column] = parse_numbers(self._table, column, self._decimal)
        return self._parsed[column]

    def _where(self, row: int) -> str:
        return self._table.where(row)

    def _about_ids(self) -> str:
        source = "row positions, as there is no id column"
        if self.id_column is not None:
            source = f"column {self.id_column!r}"
        return "\n".join([*self._table.notes, f"{super()._about_ids()} (from {source})"])

    def _find_id(self, free: list[str]) -> str | None:
        """By header, or else the first column of all-different texts, or else a first column that counts."""
        frame = self._table.frame
        named = [label for label in free if is_id_header(label) and not label.startswith(UNNAMED)]
        distinct = [label for label in free if frame[label].is_unique and (frame[label] != "").all()]
        found = (
            [label for label in named if header_key(label) == "id"]
            or [label for label in named if label in distinct]
            or named
            or [label for label in distinct if header_key(label).rstrip("_") in _POSSIBLE_IDS]
            or [label for label in distinct if self._is_text(label)]
        )
        if found:
            return found[0]
        first = frame.columns[0]
        if first not in free:
            return None
        if first.startswith(UNNAMED):
            return str(first)
        if first in distinct and frame[first].str.fullmatch(r"[0-9]{1,18}").all():
            numbers = frame[first].to_numpy().astype(np.int64)
            if len(frame) > 2 and numbers.min() <= 1 and np.ptp(numbers) == len(frame) - 1:
                return str(first)
            message = (
                f"{self._table.name}: no id column was found, so the ids are the row positions from 0 and "
                f"{first!r} is a feature. Give id={first!r} if it holds the ids, or id=False if none does."
            )
            warnings.warn(message, InputWarning, stacklevel=4)
        return None

    def _is_text(self, column: str) -> bool:
        try:
            return self._parse(column) is None
        except InputError:  # numbers with a fault, which is reported if the column is used
            return False

    def _read_ids(self) -> list[str]:
        if self.id_column is None:
            return [str(row) for row in range(len(self._table))]
        ids = self._table.frame[self.id_column].tolist()
        remedy = f"Give each row its own id in column {self.id_column!r}, or name another with the option id."
        check_unique(ids, self._table.where, remedy)
        return ids


def _labels(table: Table, columns: Columns) -> list[str]:
    given = [columns] if isinstance(columns, str | int) else columns
    return list(dict.fromkeys(table.column(column) for column in given))


def _may_be_number(cell: str) -> bool:
    return cell.lower() in MISSING or bool(re.fullmatch(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", cell))


def _without_summary(table: Table) -> Table:
    """Leave out a spreadsheet's closing rows of totals or means, which would pass for items."""
    first = table.frame.iloc[:, 0].tolist()
    end = len(first)
    while end and _SUMMARY.fullmatch(first[end - 1]):
        end -= 1
    if end in (0, len(first)) or not set(first[end:]).isdisjoint(first[:end]):  # a category, not a summary
        return table
    message = f"{table.where(end)}: left out {listed(first[end:])} as a summary. Rename it if it is an item."
    warnings.warn(message, InputWarning, stacklevel=4)
    return table.take(slice(end))


def _check_header(table: Table) -> None:
    """Refuse a header that looks like data, which would lose the first item without a word."""
    labels = [label for label in table.frame.columns if not label.startswith(UNNAMED)]
    if any(map(is_id_header, labels)) or labels == [str(position) for position in range(len(labels))]:
        return
    if 2 * sum(map(_may_be_number, labels)) >= len(labels):
        raise InputError(
            f"{table.name} starts with {table.listing()}, which looks like data. Add a row of column names, "
            "or give header=False. If these are the names, give header=True."
        )
