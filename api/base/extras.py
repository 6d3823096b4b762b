"""Further columns, one entry for each row or vote, that reach a user's model and guide by name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np
import pandas as pd

from unbraid.base.arguments import positions_in
from unbraid.base.types import Columns
from unbraid.data.containers import as_pandas
from unbraid.data.errors import InputError, naming, warn
from unbraid.data.items import as_array
from unbraid.data.tables.cells import cell_text
from unbraid.data.tables.numbers import parse_numbers
from unbraid.data.tables.table import MARK, table_of_frame

#: The keywords that the stock programs get already.
_TAKEN = "x d y labelled located share pairs vote annotator alpha alpha_d alpha_y beta beta_w self z".split()  # noqa: SIM905


@dataclass
class Extras:
    """The columns that `fit` was given as `argument`, with the categories of those that hold text.

    Numbers reach the programs unscaled, and whole numbers and booleans keep their type. A text
    becomes its position among its column's categories, which are sorted. Those of a column that holds only
    ids of items are all the items, in their order.
    """

    argument: str = "extra"
    categories: dict[str, list[str] | None] = field(default_factory=dict)
    forms: dict[str, tuple[list[int], str]] = field(default_factory=dict)
    """The shape and the type of one entry of each column."""
    ranges: dict[str, list[float]] = field(default_factory=dict)
    """The least and the greatest number of each column that has any."""
    of_items: list[str] = field(default_factory=list)
    """The columns that hold ids of items."""

    @classmethod
    def learn(cls, argument: str, columns: Columns | None, ids: Sequence[str] = ()) -> Self:
        """Note the names and categories of `columns`, and which of them name the items `ids`."""
        known = set(ids)
        arrays = _arrays(argument, columns, known)
        categories = {k: np.unique(a).tolist() if a.dtype.kind == "U" else None for k, a in arrays.items()}
        of_items = []
        for name, texts in categories.items():
            strangers = [text for text in texts or () if text not in known]
            if texts and not strangers:
                of_items.append(name)
            elif texts and len(strangers) < len(texts) / 2:
                warn(
                    f"{argument}[{name!r}] mostly holds ids of items, but {strangers[0]!r} is none,",
                    naming("so it does not arrive as their positions. List that one in {items} or in X."),
                )
        forms = {
            k: (list(a.shape[1:]), "int64" if categories[k] else a.dtype.name) for k, a in arrays.items()
        }
        numbers = {k: a[np.isfinite(a)] for k, a in arrays.items() if not categories[k]}
        ranges = {k: [a.min().item(), a.max().item()] for k, a in numbers.items() if a.size}
        return cls(argument, categories, forms, ranges, of_items).on_items(ids)

    def on_items(self, ids: Sequence[str]) -> Self:
        """These columns, where the items are `ids`."""
        return replace(self, categories=self.categories | {name: list(ids) for name in self.of_items})

    def examples(self) -> dict[str, np.ndarray]:
        """Two entries that each column could hold. They differ if the column varies."""
        found = self.blank(2)
        for name, pair in found.items():
            categories = self.categories[name]
            pair[0], pair[1] = (0, len(categories) - 1) if categories else self.ranges.get(name, (0, 1))
        return found

    def blank(self, n: int) -> dict[str, np.ndarray]:
        """`n` zeros for each column."""
        return {name: np.zeros((n, *shape), dtype) for name, (shape, dtype) in self.forms.items()}

    def arrays(
        self, columns: Columns | None, n: int, required: bool = True, broadcast: bool = False
    ) -> dict[str, np.ndarray]:
        """`columns` as numbers, after a check that they are those of `fit` and have `n` entries each.

        With `broadcast`, a single value stands for all `n`.
        """
        ids = set(self.categories[self.of_items[0]] or ()) if self.of_items else set()
        arrays = _arrays(self.argument, columns, ids)
        if arrays.keys() - self.categories.keys() or (required and arrays.keys() != self.categories.keys()):
            raise InputError(
                f"{self.argument} has the columns {list(arrays)}, but fit had {list(self.categories)}."
                " Give those."
            )
        for name, array in arrays.items():
            where, categories = f"{self.argument}[{name!r}]", self.categories[name]
            if broadcast and not array.ndim:
                array = arrays[name] = np.full((n, *self.forms[name][0]), array)
            if array.shape[:1] != (n,):
                raise InputError(f"{where} has the shape {array.shape}. Give {n} entries.")
            if categories is not None:
                arrays[name] = positions_in(where, array.astype(str).tolist(), categories)
            elif array.dtype.kind == "U":
                raise InputError(f"{where} holds text, but in fit it held numbers. Give numbers.")
            elif np.can_cast(array.dtype, self.forms[name][1], "same_kind"):
                arrays[name] = array.astype(self.forms[name][1])
        return arrays


def _arrays(argument: str, columns: Columns | None, ids: Collection[str]) -> dict[str, np.ndarray]:
    columns = cast("Columns | None", as_pandas(columns))
    if columns is not None and not isinstance(columns, Mapping | pd.DataFrame):
        raise InputError(f"{argument} is a {type(columns).__name__}. Give a dict of columns, or a DataFrame.")
    arrays = {}
    for name, column in ({} if columns is None else columns).items():
        if not isinstance(name, str) or not name.isidentifier() or name in _TAKEN:
            raise InputError(
                f"{argument} has a column {name!r}. Give it a Python name that the batch does not use, "
                f"as in {argument}={{'my_column': table[{name!r}]}}."
            )
        array = as_array(column)
        if array.dtype.kind in "OU":
            array = _from_text(array, f"{argument}[{name!r}]", ids, getattr(column, "attrs", {}).get(MARK))
        if array.dtype.kind not in "biufU":
            raise InputError(f"{argument}[{name!r}] holds {array.dtype} values. Give numbers or text.")
        arrays[name] = array.astype(np.int64) if array.dtype.kind in "iu" else array
    return arrays


def _from_text(cells: np.ndarray, where: str, ids: Collection[str], decimal: str | None) -> np.ndarray:
    """Numbers if every filled cell is one, as in a file that was read as text, and otherwise text."""
    texts = pd.Series(cells.ravel(), dtype=object).map(
        lambda cell: "" if pd.isna(cell) else str(cell).strip()
    )
    named = all(text in ids for text in texts)
    if not named and (decimal or texts.str.contains(",").any()):  # `to_numeric` knows only the point
        table = table_of_frame(texts.to_frame("values"), where, np.arange(len(texts)), "row", decimal)
        if (written := parse_numbers(table, "values")) is not None:
            texts = pd.Series(written).map(cell_text)
    numbers = pd.to_numeric(texts, errors="coerce")
    words = numbers.isna() & (texts != "")
    if not words.any():
        return numbers.to_numpy().reshape(cells.shape)
    if not words.all() and not named:
        raise InputError(
            f"{where} has both {texts[words].iloc[0]!r} and {texts[~words].iloc[0]!r}. "
            "Give numbers, with NaN where unknown, or a category in every cell."
        )
    return texts.to_numpy(str).reshape(cells.shape)
