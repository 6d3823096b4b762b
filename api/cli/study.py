"""The inputs of `fit rovae`: votes, items, and a table of who takes part and in which group."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from unbraid.cli.reading import Reader, id_column, is_table, same_file
from unbraid.data import Choices, Comparisons, InputError, Items, texts_in
from unbraid.data.errors import listed
from unbraid.data.features.reader import find_id
from unbraid.data.ids import match_ids
from unbraid.data.item_base import check_unique
from unbraid.data.tables.reader import read_table
from unbraid.data.tables.table import Table
from unbraid.data.votes.covariates import read_covariates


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


@dataclass(frozen=True)
class StudyInputs:
    """What `fit rovae` has read."""

    items: Items | None
    votes: Comparisons | Choices
    given: int
    """The number of votes, with those that `--skip-unknown` left out."""
    keywords: dict
    """The further arguments of `ROVAE.fit`."""
    within: pd.Series | None


def read_study(
    reader: Reader, paths: list[Path], of_votes: dict, study: dict, domains: dict, model: dict
) -> StudyInputs:
    """Read `[ITEMS] COMPARISONS`, and the tables that the flags name."""
    if len(paths) > 2:
        raise InputError(
            f"Give ITEMS and COMPARISONS, not {len(paths)} paths. For images, give their folder."
        )
    if paths[-1].exists() and not is_table(paths[-1]):
        raise InputError(f"{paths[-1]} is no table of votes. Give ITEMS first, and then COMPARISONS.")
    understood = reader.terminal.understood
    keywords = {"covariates": study.get("covariates")}
    items: Items | None = None
    if len(paths) == 2:
        items, keywords["domains"], table = _with_items(reader, paths[0], study, domains)
        ids: list[str] | None = items.ids
    else:
        table = _without_items(reader, study, domains, model)
        ids = table.ids if table else None
    given = reader.votes(paths[-1], {"known_ids": ids} | of_votes)
    if study.get("covariates"):
        names = read_covariates(given, study["covariates"])[0]
        understood(f"From its other columns come the covariates {listed(names, len(names))}.")
    if items is None and "backbone" in model:
        items = texts_in(given)
        ids = items.ids
        understood(f"No ITEMS: the {len(items):,} texts in {given.name} are the items.")
    elif items is None:
        keywords["items"] = ids
        understood("No ITEMS: the scores come from the votes alone.")
    votes = given if ids is None else given.on_items(ids, skip_unknown=reader.skip_unknown)
    within = None
    if table and ids:
        keywords["groups"] = table.groups(study.get("groups"), ids)
        within = table.groups(study.get("within"), ids)
    return StudyInputs(items, votes, len(given), keywords, within)


def _with_items(
    reader: Reader, path: Path, study: dict, domains: dict
) -> tuple[Items, np.ndarray | None, ItemTable | None]:
    """The items, their domains, and the table that has their groups."""
    columns = [study[name] for name in ("groups", "within") if name in study]
    if "items" in study and not columns:
        raise InputError(
            "ITEMS are all the items, so --items serves only --groups and --within. Leave it out."
        )
    if domains.keys() == {"domain"}:
        raise InputError("--domain names a column of the table --domains. Give that too; it may be ITEMS.")
    table = None
    if not same_file(path, study.get("items", path)):
        table = ItemTable.read(study["items"], **reader.by_id | reader.items_format)
        if not is_table(path):  # the flags for a table of items have described that one
            others = {name: value for name, value in reader.of_items.items() if name != "id"}
            reader = replace(reader, of_items=others, items_dialect={})
    elif not is_table(path):
        refuse_columns(study, "groups", "within")
    else:
        reader = reader.excluding(columns)
    if domains:
        items, found = reader.items_with_domains(path, domains["domains"], domains.get("domain"))
    else:
        items, found = reader.items(path), None
    if columns and table is None:
        as_items = {"id": id_column(items), "skip_bad": "skip_bad" in reader.dialect}
        table = ItemTable.read(path, **reader.items_format | as_items)
    return items, found, table


def _without_items(reader: Reader, study: dict, domains: dict, model: dict) -> ItemTable | None:
    """The table `--items`, if there is one. Flags that describe ITEMS are refused."""
    needless = [*reader.of_items, *domains, *model.keys() & {"augment"}]
    if "groups" in study and "backbone" not in model:
        needless.append("groups")
    if "items" not in study:
        needless += [*(reader.items_dialect or ()), *(["skip_unknown"] if reader.skip_unknown else ())]
    elif "id" in needless:
        needless.remove("id")
    if needless:
        flag = reader.terminal.flags[needless[0]]
        raise InputError(f"{flag} needs ITEMS. Give them before COMPARISONS, or leave it out.")
    if "items" in study:
        return ItemTable.read(study["items"], **reader.by_id | reader.items_format)
    refuse_columns(study, "groups", "within")
    return None


def refuse_columns(given: dict, *names: str) -> None:
    """Refuse these flags, because there is no table of items for them."""
    for name in filter(given.get, names):
        raise InputError(f"--{name} names a column of a table with a row for each item. Give it as --items.")
