"""A table with a row for each item of a study: who takes part, and in which group."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from unbraid.data import InputError
from unbraid.data.features.reader import find_id
from unbraid.data.ids import match_ids
from unbraid.data.item_base import check_unique
from unbraid.data.tables.table import Table, read_table


@dataclass(frozen=True)
class ItemTable:
    """A table and the id of each row."""

    table: Table
    ids: list[str]

    @classmethod
    def read(cls, path: Path, id: str | bool | None = None, **dialect: object) -> Self:
        """`id` is the column of the ids, False for the rows' numbers, or None to find it as for items."""
        options: dict = dialect
        table = read_table(path, **options)
        if id is False:
            return cls(table, [str(row) for row in range(len(table))])
        found = find_id(table, list(table.labels)) if id is None else table.column(id)
        if found is None:
            raise InputError(
                f"{table.name}: it is unclear which column holds the ids: {table.listing()}. Head it 'id', "
                "or name it with --id."
            )
        ids = table.cells(found).tolist()
        check_unique(ids, table.where)
        return cls(table, ids)

    def groups(self, column: str | None, ids: list[str]) -> pd.Series | None:
        """The cell in `column` of each of the items `ids`. None without a column."""
        if column is None:
            return None
        label = self.table.column(column)
        rows = match_ids(ids, self.ids, skip_unknown=True)
        if (rows < 0).any():
            raise InputError(f"{self.table.name} has no row for the item {ids[rows.argmin()]!r}. Add one.")
        cells = self.table.cells(label)[rows]
        for row in rows[cells == ""][:1]:
            raise InputError(f"{self.table.where(row)}: the group {label!r} is missing. Fill it in.")
        return pd.Series(cells, ids)
