"""How feature columns become standardised numbers and one-hot blocks, and back."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, listed, warn
from unbraid.data.features.extremes import mend, usual_range
from unbraid.data.features.items import FeatureItems
from unbraid.data.item_base import Rows
from unbraid.data.tables.cells import check_spellings, usual_spellings

MAX_CATEGORIES = 1000
_BLOCK_CELLS = 2**21


@dataclass(frozen=True)
class NumberColumn:
    """A numeric column, with its mean, its standard deviation and its usual range in `fit`.

    A model learns nothing from a column that was constant (`scale` 0) or empty (`mean` None), so
    whatever it holds later becomes 0 or stays missing.
    """

    name: str
    mean: float | None = None
    scale: float = 0.0
    low: float = 0.0
    high: float = 0.0


@dataclass(frozen=True)
class TextColumn:
    """A column of categories, which match whatever their letter case."""

    name: str
    categories: tuple[str, ...]


class FeatureFormat:
    """What `fit` learns about features. `columns` keeps the user's order; `named` is False for arrays."""

    def __init__(self, columns: list[NumberColumn | TextColumn], named: bool) -> None:
        self.columns = columns
        self.named = named
        self.numeric = [column for column in columns if isinstance(column, NumberColumn)]
        self.text = [column for column in columns if isinstance(column, TextColumn)]
        self._edges = np.cumsum([len(self.numeric), *(len(column.categories) for column in self.text)])
        self.shape = (int(self._edges[-1]),)
        numbers = np.array([(c.mean, c.scale, c.low, c.high) for c in self.numeric], dtype=float)
        self._mean, self._scale, self._low, self._high = numbers.reshape(-1, 4).T

    @classmethod
    def learn(cls, items: FeatureItems) -> Self:
        numeric = {c.name: c for c in _learn_numbers(items, list(filter(items.is_numeric, items.columns)))}
        return cls([numeric.get(name) or _learn_text(items, name) for name in items.columns], items.named)

    def rows(self, items: FeatureItems) -> Rows:
        sources = self._match(items)
        numbers = np.empty((len(items), len(self.numeric)), dtype=np.float32)
        names = [None if column.mean is None else sources[column.name] for column in self.numeric]
        for block, values in _blocks(items, names):
            values = _mended(items, names[block], values, self._low[block], self._high[block])
            scale = self._scale[block]
            numbers[:, block] = (values - self._mean[block]) / np.where(scale > 0, scale, np.inf)
        if not self.text:
            return Rows(numbers.shape, numbers.__getitem__)
        codes = [_codes(items, sources[column.name], column) for column in self.text]
        # The code -1 of a missing cell picks the last row.
        one_hot = [np.vstack([np.eye(size), np.full(size, np.nan)]) for size in np.diff(self._edges)]

        def read(index: np.ndarray) -> np.ndarray:
            blocks = (rows[code[index]] for rows, code in zip(one_hot, codes, strict=True))
            return np.hstack([numbers[index], *blocks])

        return Rows((len(items), *self.shape), read)

    def inverse(self, array: np.ndarray) -> np.ndarray | pd.DataFrame:
        """Original units, and the likeliest category of each text column."""
        numbers, *blocks = np.split(array.astype(float), self._edges[:-1], axis=-1)
        numbers = numbers * self._scale + self._mean
        if not self.named:
            return numbers
        if array.ndim != 2:
            raise InputError(f"Expected one row per item, but the array has shape {array.shape}.")
        values = {column.name: numbers[:, position] for position, column in enumerate(self.numeric)}
        for column, block in zip(self.text, blocks, strict=True):
            codes = np.where(np.isnan(block).any(axis=1), -1, block.argmax(axis=1))
            values[column.name] = np.array([*column.categories, None], dtype=object)[codes]
        return pd.DataFrame({column.name: values[column.name] for column in self.columns})

    def to_dict(self) -> dict[str, object]:
        columns = [
            asdict(column) | {"type": "number"}
            if isinstance(column, NumberColumn)
            else {"name": column.name, "type": "text", "categories": list(column.categories)}
            for column in self.columns
        ]
        return {"named": self.named, "columns": columns}

    @classmethod
    def from_dict(cls, saved: Mapping) -> Self:
        return cls(list(map(_saved_column, saved["columns"])), bool(saved["named"]))

    def _match(self, items: FeatureItems) -> dict[str, str]:
        """For each fitted column, its name in `items`."""
        names = [column.name for column in self.columns]
        if self.named and items.named:
            return items.find(names)
        if len(items.columns) != len(names):
            raise InputError(
                f"{items.name} has {len(items.columns)} features, but the model was fitted on "
                f"{len(names)}. Give the same columns in the same order."
            )
        return dict(zip(names, items.columns, strict=True))


def _saved_column(saved: Mapping) -> NumberColumn | TextColumn:
    if saved["type"] == "text":
        return TextColumn(saved["name"], tuple(saved["categories"]))
    return NumberColumn(saved["name"], saved["mean"], float(saved["scale"]), saved["low"], saved["high"])


def _blocks(items: FeatureItems, names: Sequence[str | None]) -> Iterator[tuple[slice, np.ndarray]]:
    """Numeric columns, a few at a time so that a large table is never copied whole. None is all NaN."""
    width = 1 + _BLOCK_CELLS // len(items)
    for block in (slice(start, start + width) for start in range(0, len(names), width)):
        columns = [np.full(len(items), np.nan) if n is None else items.numbers(n) for n in names[block]]
        yield block, np.array(columns).T


def _learn_numbers(items: FeatureItems, names: list[str]) -> Iterator[NumberColumn]:
    for block, values in _blocks(items, names):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty columns
            low, high = np.array([usual_range(column) for column in values.T]).T
            unit = np.fmax(np.fmax(abs(low), abs(high)), 1e-300)  # so that squares stay in range
            scaled = _mended(items, names[block], values, low, high) / unit
            moments = unit * [np.nanmean(scaled, axis=0), np.nanstd(scaled, axis=0)]
            constant = high - low <= 4 * np.spacing(unit)
        mean, scale = np.where(constant, [low, 0 * low], moments)
        for name, numbers in zip(names[block], np.transpose([mean, scale, low, high]).tolist(), strict=True):
            yield NumberColumn(name) if np.isnan(numbers[0]) else NumberColumn(name, *numbers)


def _mended(
    items: FeatureItems, names: Sequence[str | None], values: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    mended, changed = mend(values, low, high)
    changed = changed & np.array([name not in items.computed for name in names])
    for cells, treatment in (
        (changed & np.isnan(mended), "looks like a code for a missing value, and counts as missing"),
        (changed & ~np.isnan(mended), "is extreme, and counts as the nearest usual value"),
    ):
        for row, column in np.argwhere(cells)[:1]:
            others = [names[position] for position in np.flatnonzero(cells.any(axis=0)).tolist()]
            warn(
                f"{items.where(row)}: {values[row, column]:g} in column {names[column]!r} {treatment}.",
                f"The column's usual values run from {low[column]:g} to {high[column]:g}.",
                f"There are {cells.sum():,} such cells, in {listed(others)}." if cells.sum() > 1 else "",
                "Correct or empty such cells. If they are real, take the column's logarithm.",
            )
    return mended


def _learn_text(items: FeatureItems, name: str) -> TextColumn | NumberColumn:
    texts = list(filter(None, items.texts(name)))
    usual = usual_spellings(texts)
    categories = tuple(sorted(set(usual.values()), key=str.casefold))
    if len(categories) > min(MAX_CATEGORIES, max(20, len(texts) / 2)):
        raise InputError(
            f"{items.name}: column {name!r} has {len(categories):,} different texts in {len(texts):,} "
            f"cells ({listed(list(usual), 2)}), so it looks like free text, dates or ids, not "
            "categories. Exclude the column, or group its values. "
            "Free text needs a pretrained text encoder as the backbone."
        )
    if merged := [f"{spelling} = {text}" for text, spelling in usual.items() if text != spelling]:
        warn(
            f"{items.name}: column {name!r} has texts that differ only in letter case, read as one "
            f"category: {listed(merged, 3)}. Rename them if they differ in meaning."
        )
    check_spellings(categories, f"{items.name}, column {name!r}")
    return TextColumn(name, categories) if categories else NumberColumn(name)


def _codes(items: FeatureItems, source: str, column: TextColumn) -> np.ndarray:
    """Each cell's position among the categories, or -1."""
    texts = items.texts(source)
    known = {category.casefold(): code for code, category in enumerate(column.categories)}
    codes = np.array([known.get(text.casefold(), -1) for text in texts], dtype=np.int32)
    if (unseen := texts[(codes < 0) & (texts != "")]).size:
        warn(
            f"{items.name}: {unseen.size:,} cell(s) of column {source!r} hold a category that fit did "
            f"not see ({listed(sorted(set(unseen)), 5)}). They count as missing."
        )
    return codes
