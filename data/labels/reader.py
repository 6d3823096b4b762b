"""Classes and domains from a table or from a tree of folders."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack, cast

import numpy as np
import pandas as pd

from unbraid.data.array_files import read_vectors
from unbraid.data.containers import as_pandas, is_anndata, open_anndata
from unbraid.data.errors import InputError, naming, warn
from unbraid.data.ids import match_ids
from unbraid.data.labels.codes import NO_DOMAIN, Words, encode_domains, encode_labels, no_label_words
from unbraid.data.labels.folders import Choice, tree_table
from unbraid.data.tables.cells import as_text, each_distinct, header_key, usual_spellings
from unbraid.data.tables.reader import Dialect, TableSource, read_table, settle_header
from unbraid.data.tables.table import UNNAMED, Table, table_of_frame

# For each role, the plainest headers first.
_HEADERS = {
    "id": ("id|(item|image|img|file|photo)_?(id|name|path|file)?|path", r"name|(sample|cell|row)(_?id)?"),
    "label": ("(class_?)?label|class(_?(name|id))?", "diagnosis|target|category|y"),
    "domain": (
        "domain(_?(name|id))?",
        "(hospital|site|cent(er|re)|scanner|clinic|institution)(_?(name|id))?",
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """A class, or None, for each id, and a domain, or None, if the source has them."""

    ids: list[str]
    y: np.ndarray
    domains: np.ndarray | None
    columns: list[str]
    """The source columns that were used, to be kept out of the features. Empty for folders."""
    table: Table
    by_position: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Labels {self.describe().splitlines()[0]}>"

    def to_frame(self) -> pd.DataFrame:
        """The columns `id`, `label` (None if unlabelled) and `domain` (if any)."""
        frame = pd.DataFrame({"id": self.ids, "label": pd.Series(self.y, dtype=object)})
        return frame if self.domains is None else frame.assign(domain=self.domains)

    def describe(self) -> str:
        """What was understood, in a few lines."""
        unlabelled = pd.isna(self.y)
        lines = [f"{self.table.name}: {len(self):,} item(s), {unlabelled.sum():,} unlabelled"]
        lines.append(_tally("Classes", self.y[~unlabelled]))
        if self.domains is None:
            lines.append("No domains.")
        else:
            unlocated = pd.isna(self.domains)
            lines.append(_tally("Domains", self.domains[~unlocated]))
            if unlocated.any():
                lines.append(f"Without a domain: {unlocated.sum():,} item(s).")
        return "\n  ".join([*lines, *self.notes])

    def align(
        self, item_ids: Sequence[str], skip_unknown: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Bring the labels and domains into the order of the items.

        An item without a row has neither a label nor a domain, with a warning.

        Args:
            item_ids: The items' ids.
            skip_unknown: Leave out rows whose id fits no item, with a warning.

        Returns:
            The labels and the domains, with None where unknown. The domains are None if the source has none.
        """
        name, items = self.table.name, [str(item) for item in item_ids]
        if self.by_position and items != self.ids:
            raise InputError(
                f"{name} has no id column, and its {len(self):,} rows are not the {len(items):,} items",
                naming("in order. Give {id=} as one of"),
                f"{self.table.listing()}.",
            )
        positions = match_ids(self.ids, items, where=self.table.where, skip_unknown=skip_unknown)
        known = np.flatnonzero(positions >= 0)
        if len(known) < len(self):
            example = f"{self.ids[np.argmin(positions)]!r} ({self.table.where(int(np.argmin(positions)))})"
            if not len(known):
                raise InputError(
                    f"No id fits an item: {example} is not like {items[:3]}.", naming("Check {id=}.")
                )
            warn(f"Left out {len(self) - len(known):,} row(s) with an unknown id, such as {example}.")
        _first_rows(self, known, positions[known])
        rows = np.full(len(items), -1)
        rows[positions[known]] = known
        if (rows < 0).any():
            absent = f"{name} has no row for {(rows < 0).sum():,} item(s), such as {items[np.argmin(rows)]!r}"
            warn(f"{absent}. They count as unlabelled{'' if self.domains is None else ', with no domain'}.")
        y = np.append(self.y, [None])[rows]
        return y, None if self.domains is None else np.append(self.domains, [None])[rows]


def read_labels(
    source: TableSource,
    *,
    id: Choice = None,
    label: Choice = None,
    domain: Choice = None,
    unlabelled: Words = None,
    match_case: bool | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    **table_options: Unpack[Dialect],
) -> Labels:
    """Read classes and domains from a table, or from `domain/class/image` or `class/image` folders.

    Empty cells, N/A and folders named `unlabelled` are unlabelled. So is -1, unless the classes are -1 and 1
    or go on to -2. Whole numbers become integers. Rows with the same id must agree.

    Args:
        source: A table as for `read_comparisons`, a folder, a zip, or a folder in a zip. The `obs` of
            an AnnData or .h5ad file is a table, and so are the arrays of an .npz file.
        id, label, domain: A column, by header or by position from 0; needed unless the header is plain.
            In a tree, a level of folders from 0. `id=False` goes by row order. `label=False` and
            `domain=False` read none.
        unlabelled: A further word that means no label, or several. With `[]`, every word is a class,
            and so is -1, which makes the classes text.
        match_case: Whether `Benign` and `benign` differ. By default they are merged, with a warning.
        header: Whether the first row names the columns, where columns given by position leave doubt.
        skip_bad, table_options: As for `read_comparisons`.

    Returns:
        The labels, which `align` brings into the order of the items.
    """
    source, id = _as_table(source, id, [name for name in (id, label, domain) if isinstance(name, str)])
    table = tree_table(source, label, domain)
    if table is None:
        table, roles = _read(
            source, {"id": id, "label": label, "domain": domain}, header, skip_bad, table_options
        )
        columns = list(roles.values())
    else:
        roles, columns = {role: role for role in table.labels}, []
    if not len(table):
        raise InputError(f"{table.name} has a header but no rows.")
    notes = [*table.notes, *(f"Skipped {message}." for message in table.skipped[:3])]
    if columns:
        notes.append("Columns: " + ", ".join(f"{role} = {name!r}" for role, name in roles.items()) + ".")

    by_position = "id" not in roles and not (isinstance(source, pd.DataFrame) and id is None)
    if "id" in roles:
        ids = list(table.frame[roles["id"]])
        if "" in ids:
            raise InputError(f"{table.where(ids.index(''))}: the id is empty. Fill it in, or remove the row.")
    elif not by_position:
        ids = [str(row) for row in table.lines]
    else:
        ids = [str(row) for row in range(len(table))]
        notes.append("There is no id column: the rows go with the items in order.")
    y, domains = np.full(len(table), None), None
    if "label" in roles:
        y = _classes(table, roles["label"], unlabelled, match_case, notes)
    if "domain" in roles:
        domains = _domains(table, roles["domain"], match_case, notes)
    rows = _first_rows(Labels(ids, y, domains, columns, table), np.arange(len(ids)), np.array(ids, object))
    if len(rows) < len(ids):
        notes.append(f"Rows that repeat an earlier one count once: {len(ids) - len(rows):,}.")
    ids = [ids[row] for row in rows]
    domains = None if domains is None else domains[rows]
    return Labels(ids, y[rows], domains, columns, table.take(rows), by_position, tuple(notes))


def _as_table(source: object, id: Choice, names: list[str]) -> tuple[TableSource, Choice]:
    """An AnnData or a file of arrays as a table, with the column of its ids. Other sources stay."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else Path()
    if path.suffix.lower() == ".h5ad":
        with open_anndata(path) as data:
            source = data
    if is_anndata(source):
        frame = source.obs.assign(obs_names=source.obs.index)
        own_ids: Choice = "obs_names"
    elif path.suffix.lower() in (".npy", ".npz"):
        frame = pd.DataFrame(read_vectors(path, names))
        own_ids = "ids" if "ids" in frame else False
    else:
        return cast(TableSource, as_pandas(source)), id
    table = table_of_frame(frame, path.name or "obs", np.arange(len(frame)), "row")
    return table, own_ids if id is None else id


def _read(
    source: TableSource, given: dict[str, Choice], header: bool | None, skip_bad: bool, dialect: Dialect
) -> tuple[Table, dict[str, str]]:
    """A table, and the label of the column in each role."""
    named = {role: name for role, name in given.items() if name is not None and name is not False}
    table = read_table(source, header=False, skip_bad=skip_bad, fields=named.values(), **dialect)
    decisive = list(named.values()) if "label" in named else []  # or a header must name the rest
    table = settle_header(table, header, named.values(), decisive, _is_heading)
    roles = table.columns(named)
    first = next(iter(table.labels))
    for role in (role for role in given if given[role] is None):
        free = [name for name in table.labels if name not in roles.values()]
        tiers = ([name for name in free if re.fullmatch(p, header_key(name))] for p in _HEADERS[role])
        found = table.at_most_one(next(filter(None, tiers), []), role)
        if role == "id" and first in free and (first not in table.positions or first.startswith(UNNAMED)):
            found = found or [first]  # an index
        if found:
            roles[role] = found[0]
    if "label" not in roles and given["label"] is None:
        remedy = naming("Give {label=}.")
        raise InputError(f"{table.name}: it is unclear which of {table.listing()} holds the class.", remedy)
    if "id" not in roles and given["id"] is None:
        for name in (name for name in table.labels if name not in roles.values()):
            cells = table.cells(name)
            measured = any(re.fullmatch(r"[-+]?\d*[.,]\d+(e.*)?", cell) for cell in cells)
            counted = isinstance(source, pd.DataFrame) and all(re.fullmatch(r"-?\d+", cell) for cell in cells)
            if len(set(cells)) == len(cells) and not measured and not counted:
                remedy = naming("Give {id=}, or {id=False} for row order.", id=name)
                raise InputError(f"{table.name}: {name!r} may hold ids.", remedy)
    return table.without_na_rows([*roles.values()]) if "id" in roles else table, roles


def _is_heading(cell: str) -> bool:
    return any(re.fullmatch(pattern, header_key(cell)) for tiers in _HEADERS.values() for pattern in tiers)


def _classes(
    table: Table, column: str, unlabelled: Words, match_case: bool | None, notes: list[str]
) -> np.ndarray:
    words = no_label_words(unlabelled)
    values = _values(table, column, words, match_case, notes)
    found = set(values) - {None}
    if len(words) > 1 and found == {-1, 0, 1}:
        remedy = naming("Give {unlabelled=-1} if it means no label, or {unlabelled=[]} if it is a class.")
        raise InputError(f"{table.name}: {column!r} holds -1, 0 and 1, so -1 may be a class or none.", remedy)
    if len(words) > 1:
        values[values == "-1"] = -1
    elif -1 in found and found != {-1, 1}:  # as a number, it would mean no label to a model
        values = np.array([None if value is None else str(value) for value in values], dtype=object)
    codes, classes = encode_labels(_declared(values, table, column), len(table), unlabelled=unlabelled)
    return np.array([*classes, None], dtype=object)[codes]


def _domains(table: Table, column: str, match_case: bool | None, notes: list[str]) -> np.ndarray:
    names = [cell for cell in set(table.cells(column)) if cell.casefold() not in NO_DOMAIN]
    among_codes = all(name.isupper() and name.isalpha() for name in names)  # NA may be North America
    domains = _values(table, column, NO_DOMAIN - {"na"} if among_codes else NO_DOMAIN, match_case, notes)
    if pd.isna(domains).all():
        advice = f"Fill in {column!r}, or remove that column."
        raise InputError(f"{table.name}: the domain is missing in every row.", advice)
    encode_domains(_declared(domains, table, column), len(table), partial=True)  # refuses measurements
    return domains


def _values(
    table: Table, column: str, missing: Collection[str], match_case: bool | None, notes: list[str]
) -> np.ndarray:
    """A column with None for missing cells, one spelling for each name, and integers if all are."""
    cells = each_distinct(lambda cell: " ".join(as_text(cell).split()), table.cells(column))
    usual = {cell: cell for cell in cells} if match_case else usual_spellings(cells)
    notes += [
        f"{cell!r} in {column!r} counts as empty." for cell in usual if cell and cell.casefold() in missing
    ]
    usual = {cell: name for cell, name in usual.items() if cell.casefold() not in missing}
    for cell in (cell for cell in usual if usual[cell] != cell and match_case is None):
        where = f"{table.where(int(np.argmax(cells == cell)))}: {cell!r}"
        if len(cell) <= 2:  # letters and genotypes do differ by case
            remedy = naming("Give {match_case=True} or {match_case=False}.")
            raise InputError(f"{where} may or may not be {usual[cell]!r}.", remedy)
        notes.append(f"{where} is read as {usual[cell]!r}.")
        warn(notes[-1], naming("{match_case=True} keeps them apart."))
    meaning: dict = usual
    if all(re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,17})([.,]00?)?", cell) for cell in usual):
        meaning = {cell: int(re.split("[.,]", cell)[0]) for cell in usual}
    return np.array([meaning.get(cell) for cell in cells], dtype=object)


def _declared(values: np.ndarray, table: Table, column: str) -> pd.Series:
    """The values of a column, as categories if its source says so."""
    return pd.Series(values, dtype="category" if column in table.categorical else object)


def _first_rows(labels: Labels, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The first of the rows for each item. Later ones must agree with it."""
    codes, _ = pd.factorize(items)
    first = rows[np.unique(codes, return_index=True)[1]]
    for values, what in ((labels.y, "label"), (labels.domains, "domain")):
        if values is not None and (differ := values[rows] != values[first[codes]]).any():
            row, earlier = rows[differ][0], first[codes][differ][0]
            raise InputError(
                f"{labels.table.where(row)}: {labels.ids[row]!r} has the {what} {values[row]!r}, but "
                f"{values[earlier]!r} at {labels.table.where(earlier)}. Keep one row for each item."
            )
    return first


def _tally(title: str, values: np.ndarray) -> str:
    counts = Counter(values).most_common()
    shown = ", ".join(f"{value!r} ({count:,})" for value, count in counts[:12])
    return f"{title} ({len(counts):,}): {shown or 'none'}{', ...' if len(counts) > 12 else '.'}"
