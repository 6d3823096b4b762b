"""From paths and options to items, votes and labels that fit together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from unbraid.cli import options
from unbraid.cli.item_table import ItemTable
from unbraid.cli.terminal import Terminal
from unbraid.data import (
    Choices,
    Comparisons,
    InputError,
    Items,
    Labels,
    read_items,
    read_labels,
    read_votes,
    texts_in,
)
from unbraid.data.features.items import FeatureItems
from unbraid.data.images.decoding import SUFFIXES
from unbraid.data.item_base import listed
from unbraid.data.tables.cells import header_key

_CHOICE_FLAGS = {"items": "--shown", "choices": "--shown with --best, --worst or --ranks"}
AnyVotes = TypeVar("AnyVotes", bound=Comparisons | Choices)


def is_table(path: Path) -> bool:
    """Whether `path` names a table, and not images or an array."""
    if path.is_dir() or path.suffix.lower() in (".zip", ".npy", ".npz", ".h5ad", *SUFFIXES):
        return False
    return path.exists() or bool(path.suffix)


def same_file(first: Path, second: Path) -> bool:
    both_exist = first.exists() and second.exists()
    return first.samefile(second) if both_exist else first.resolve() == second.resolve()


@dataclass
class Reader:
    """Reads a command's inputs, and says what it understood of each.

    Without `items_table`, as in commands that read one source, `dialect` describes the items too.
    """

    terminal: Terminal
    item_options: options.NewItemOptions
    dialect: options.Dialect
    items_table: options.ItemsTable | None = None
    skip_unknown: bool = False

    def items(self, path: Path, **keywords: object) -> Items:
        return self._announced(self._read_items(path, (), False, **keywords))

    def item_table(self, path: Path) -> ItemTable:
        """The table `--items`, which the flags for the format of ITEMS describe."""
        return ItemTable.read(path, **self._id() | self.own_format())

    def texts(self, votes: Comparisons | Choices) -> Items:
        """The items of votes that hold the texts themselves."""
        items = texts_in(votes)
        self.terminal.understood(f"No ITEMS: the {len(items):,} texts in {votes.name} are the items.")
        return items

    def comparisons(self, path: Path, votes: options.VoteOptions) -> Comparisons | Choices:
        """Pairs, or choices among several if the flags or the headers are those of choices."""
        given = options.arguments(votes, self.dialect)
        given["items"] = given.pop("shown", None)
        with self.terminal.renaming(_CHOICE_FLAGS):
            found = read_votes(path, **given)
        self.terminal.understood(found.describe())
        return found

    def votes_on(self, ids: Sequence[str], votes: AnyVotes) -> AnyVotes:
        """The votes under the items' own ids, without those that `skip_unknown` leaves out."""
        return cast(AnyVotes, votes.on_items(ids, skip_unknown=self.skip_unknown))

    def labels(self, path: Path, columns: options.LabelOptions, **keywords: object) -> Labels:
        given: dict = options.arguments(columns, self.dialect) | self._id() | keywords
        return read_labels(path, **given)

    def labelled_items(
        self, items_path: Path, path: Path, columns: options.LabelOptions
    ) -> tuple[Items, np.ndarray, np.ndarray | None]:
        """Items, with each one's class or None, and its domain if there are domains."""
        one_table = is_table(items_path) and same_file(items_path, path) and not self.own_format()
        reader = replace(self, items_table=None) if one_table else self
        items, labels = reader._described(items_path, partial(self.labels, path, columns), one_table)
        self.terminal.understood(labels.describe())
        return items, *labels.align(items.ids, self.skip_unknown)

    def items_with_domains(
        self, items_path: Path, path: Path, column: str | None
    ) -> tuple[Items, np.ndarray]:
        """Items, and each one's domain from the table at `path`."""
        dialect = self.own_format() if same_file(items_path, path) else {}
        given: dict = {"skip_bad": bool(self.dialect.skip_bad), "label": False, "domain": column}
        given |= dialect | self._id()

        def read(**ids: Any) -> Labels:
            labels = read_labels(path, **given | ids)
            if labels.domains is None:
                table = labels.table
                raise InputError(
                    f"{table.name}: it is unclear which of {table.listing()} is the domain. Give --domain."
                )
            return labels

        items, labels = self._described(items_path, read, same_file(items_path, path))
        domains = labels.align(items.ids, self.skip_unknown)[1]
        assert domains is not None
        for position in np.flatnonzero(pd.isna(domains))[:1]:
            raise InputError(f"{labels.table.name}: {items.ids[position]!r} has no domain. Fill it in.")
        names = list(dict.fromkeys(domains))
        self.terminal.understood(f"{labels.table.name}: {len(names):,} domain(s): {listed(names)}")
        return items, domains

    def _described(
        self, items_path: Path, read: Callable[..., Labels], one_table: bool
    ) -> tuple[Items, Labels]:
        """Items and the table that describes them, whose columns never become features."""
        if one_table:
            items = self._read_items(items_path, reserved=read(id=False).columns)
            labels = read(id=getattr(items, "id_column", None) or False)
        else:
            labels = read()
            items = self._read_items(items_path, id_is_shared=True)
        if isinstance(items, FeatureItems) and items.named:
            self._keep_out(items, [*labels.columns, items.id_column or ""])
        if isinstance(items.beside, FeatureItems):
            self._keep_out(items.beside, labels.columns)
        return self._announced(items), labels

    def _announced(self, items: Items) -> Items:
        self.terminal.understood(items.describe())
        if items.beside is not None:
            self.terminal.understood(f"Beside the images: {items.beside.describe()}")
        return items

    def _keep_out(self, items: FeatureItems, columns: Sequence[str]) -> None:
        keys = {header_key(column) for column in columns}
        found = [column for column in items.columns if header_key(column) in keys]
        if found and getattr(self.item_options, "features", None):
            raise InputError(f"{found[0]!r} holds ids, classes or domains. Take it out of --features.")
        items.columns = [column for column in items.columns if column not in found]
        if not items.columns:
            raise InputError(f"{items.name} has no features beside {listed(found)}. Add some columns.")

    def _id(self) -> dict:
        return {name: value for name, value in options.arguments(self.item_options).items() if name == "id"}

    def own_format(self) -> dict:
        """What the flags that start with `--items-` say."""
        given = options.arguments(self.items_table) if self.items_table else {}
        return {name.removeprefix("items_"): value for name, value in given.items()}

    def _read_items(
        self, path: Path, reserved: Sequence[str] = (), id_is_shared: bool = False, **keywords: object
    ) -> Items:
        given, dialect = options.arguments(self.item_options), options.arguments(self.dialect)
        flags = {"layout": "--axes"}
        if "axes" in given:
            given["layout"] = given.pop("axes")
        has_table = is_table(path) or "columns" in given
        if dialect.pop("skip_bad", False) and is_table(path):
            given["skip_unreadable"] = True
        if id_is_shared and not has_table:
            given.pop("id", None)
        if self.items_table is None:
            given |= dialect
        else:
            given |= self.own_format() | {"decimal": dialect.get("decimal") if has_table else None}
            flags |= {
                name: flag
                for name in self.terminal.flags
                if (flag := self.terminal.flags.get(f"items_{name}"))
            }
        if reserved and "features" not in given:
            given["exclude"] = [*given.get("exclude", ()), *reserved]
        chosen: dict = {**keywords, **given}
        with self.terminal.renaming(flags):
            return read_items(path, **chosen)
