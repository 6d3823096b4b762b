"""From paths and options to items, votes and labels that fit together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd

from unbraid.cli.terminal import Terminal
from unbraid.data import Choices, Comparisons, InputError, Items, Labels, read_items, read_labels, read_votes
from unbraid.data.errors import listed
from unbraid.data.features.items import FeatureItems
from unbraid.data.images.decoding import SUFFIXES
from unbraid.data.tables.cells import header_key

_CHOICE_FLAGS = {"items": "--shown", "choices": "--shown with --best, --worst or --ranks"}


def is_table(path: Path) -> bool:
    """Whether `path` names a table, and not images or an array."""
    if path.is_dir() or path.suffix.lower() in (".zip", ".npy", ".npz", ".h5ad", *SUFFIXES):
        return False
    return path.exists() or bool(path.suffix)


def same_file(first: Path, second: Path) -> bool:
    both_exist = first.exists() and second.exists()
    return first.samefile(second) if both_exist else first.resolve() == second.resolve()


def id_column(items: Items) -> str | Literal[False]:
    """The `id` with which another reader finds the same ids in the items' own table."""
    return getattr(items, "id_column", None) or False


@dataclass(frozen=True)
class Reader:
    """Reads a command's inputs by its flags, and says what it understood of each.

    `fit` may read two tables. Then `dialect` describes the second, and `items_dialect` that of the items.
    """

    terminal: Terminal
    of_items: dict
    dialect: dict
    items_dialect: dict | None = None
    skip_unknown: bool = False

    @property
    def by_id(self) -> dict:
        """What `--id` says."""
        return {"id": self.of_items.get("id")}

    @property
    def items_format(self) -> dict:
        """What the flags that start with `--items-` say."""
        return {name.removeprefix("items_"): value for name, value in (self.items_dialect or {}).items()}

    def excluding(self, columns: Sequence[str]) -> Self:
        """A reader for which these columns are no features, unless `--features` lists the features."""
        if "features" in self.of_items:
            return self
        return replace(
            self, of_items=self.of_items | {"exclude": [*self.of_items.get("exclude", ()), *columns]}
        )

    def items(self, path: Path, **defaults: object) -> Items:
        return self._announced(self._read_items(path, defaults | self.of_items))

    def votes(self, path: Path, of_votes: dict) -> Comparisons | Choices:
        """Pairs, or choices among several if the flags or the headers are those of choices."""
        given = of_votes | self.dialect
        given["items"] = given.pop("shown", None)
        with self.terminal.renaming(_CHOICE_FLAGS):
            votes = read_votes(path, **given)
        self.terminal.understood(votes.describe())
        return votes

    def labels(self, path: Path, columns: dict) -> Labels:
        return read_labels(path, **columns | self.dialect | self.by_id)

    def labelled_items(
        self, items_path: Path, path: Path, columns: dict
    ) -> tuple[Items, np.ndarray, np.ndarray | None]:
        """Items, with each one's class or None, and its domain if there are domains."""
        one_table = is_table(items_path) and same_file(items_path, path) and not self.items_dialect
        reader = replace(self, items_dialect=None) if one_table else self
        items, labels = reader._described(items_path, path, columns | self.dialect | self.by_id, one_table)
        self.terminal.understood(labels.describe())
        if labels.domains is None and "domain" not in columns:
            self.terminal.note(
                "LABELS names no domains, so all items count as one. If it has them, give --domain."
            )
        return items, *labels.align(items.ids, self.skip_unknown)

    def items_with_domains(
        self, items_path: Path, path: Path, column: str | None
    ) -> tuple[Items, np.ndarray]:
        """Items, and each one's domain from the table at `path`."""
        one_table = same_file(items_path, path)
        given = {"skip_bad": "skip_bad" in self.dialect, "label": False, "domain": column} | self.by_id
        if one_table:
            given |= self.items_format
        items, labels = self._described(items_path, path, given, one_table)
        name = labels.table.name
        if labels.domains is None:
            raise InputError(
                f"{name}: it is unclear which of {labels.table.listing()} is the domain. Give --domain."
            )
        domains = np.asarray(labels.align(items.ids, self.skip_unknown)[1])
        for position in np.flatnonzero(pd.isna(domains))[:1]:
            raise InputError(f"{name}: {items.ids[position]!r} has no domain. Fill it in.")
        names = list(dict.fromkeys(domains))
        self.terminal.understood(f"{name}: {len(names):,} domain(s): {listed(names)}")
        return items, domains

    def _described(self, items_path: Path, path: Path, given: dict, one_table: bool) -> tuple[Items, Labels]:
        """Items, and `read_labels` of the table that describes them, whose columns never become features."""
        if one_table:
            by_position: dict = given | {"id": False}
            reserved = read_labels(path, **by_position).columns
            items = self._read_items(items_path, self.excluding(reserved).of_items)
            by_id: dict = given | {"id": id_column(items)}
            labels = read_labels(path, **by_id)
        else:
            labels = read_labels(path, **given)
            no_id = {} if self._has_table(items_path) else {"id": None}  # --id was meant for the labels alone
            items = self._read_items(items_path, self.of_items | no_id)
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
        if found and self.of_items.get("features"):
            raise InputError(f"{found[0]!r} holds ids, classes or domains. Take it out of --features.")
        items.columns = [column for column in items.columns if column not in found]
        if not items.columns:
            raise InputError(f"{items.name} has no features beside {listed(found)}. Add some columns.")

    def _has_table(self, path: Path) -> bool:
        return is_table(path) or "columns" in self.of_items

    def _read_items(self, path: Path, of_items: dict) -> Items:
        flags = {"layout": "--axes"}
        if self.items_dialect is None:
            given = of_items | self.dialect
            given.pop("skip_bad", None)
        else:
            given = of_items | self.items_format
            given["decimal"] = self.dialect.get("decimal") if self._has_table(path) else None
            for name, flag in self.terminal.flags.items():
                if name.startswith("items_"):
                    flags[name.removeprefix("items_")] = flag
        given["layout"] = given.pop("axes", None)
        if "skip_bad" in self.dialect and is_table(path):
            given["skip_unreadable"] = True
        with self.terminal.renaming(flags):
            return read_items(path, **given)
