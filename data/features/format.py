"""How feature columns become standardised numbers and one-hot blocks, and back."""

from __future__ import annotations

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, InputWarning
from unbraid.data.features.items import FeatureItems
from unbraid.data.item_base import Rows, listed
from unbraid.data.tables.table import header_key

MAX_CATEGORIES = 1000


@dataclass(frozen=True)
class NumberColumn:
    """A numeric column, with its mean and standard deviation in `fit`.

    A model learns nothing from a column that was constant (`scale` 0) or empty (`mean` None), so
    whatever it holds later becomes 0 or stays missing.
    """

    name: str
    mean: float | None
    scale: float

    @classmethod
    def learn(cls, name: str, values: np.ndarray) -> NumberColumn:
        seen = values[~np.isnan(values)]
        if seen.size == 0:
            return cls(name, None, 0.0)
        largest = np.abs(seen).max()
        if seen.max() - seen.min() <= 4 * np.spacing(largest):  # constant but for rounding
            return cls(name, float(seen[0]), 0.0)
        seen = seen / largest  # so that squares neither overflow nor vanish
        return cls(name, float(seen.mean() * largest), float(seen.std() * largest))

    def encode(self, items: FeatureItems, source: str) -> np.ndarray:
        if self.mean is None:
            return np.full(len(items), np.nan)
        values = (items.numbers(source) - self.mean) / (self.scale or np.inf)
        too_far = np.abs(values) > np.finfo(np.float32).max
        if too_far.any():
            raise InputError(
                f"{items.name}: column {source!r} of item {items.ids[too_far.argmax()]!r} is far beyond "
                "anything seen in fit. Correct it, or mark it missing."
            )
        return values


@dataclass(frozen=True)
class TextColumn:
    """A column of categories, which match whatever their letter case."""

    name: str
    categories: tuple[str, ...]

    @classmethod
    def learn(cls, name: str, texts: np.ndarray, source: str) -> TextColumn | NumberColumn:
        counts = Counter(texts[texts != ""])
        spellings: dict[str, list[str]] = {}
        for text, _ in counts.most_common():
            spellings.setdefault(text.casefold(), []).append(text)
        if not spellings:
            return NumberColumn(name, None, 0.0)
        if len(spellings) > MAX_CATEGORIES or len(spellings) > max(20, counts.total() / 2):
            raise InputError(
                f"{source}: column {name!r} has {len(spellings):,} different texts in {counts.total():,} "
                f"cells ({listed(list(counts), 2)}), so it looks like free text, dates or ids, not "
                "categories. Exclude the column, or group its values. "
                "Free text needs a pretrained text encoder as the backbone."
            )
        if merged := [" = ".join(group) for group in spellings.values() if len(group) > 1]:
            message = (
                f"{source}: column {name!r} has texts that differ only in letter case, read as one "
                f"category: {listed(merged, 3)}. Rename them if they differ in meaning."
            )
            warnings.warn(message, InputWarning, stacklevel=4)
        return cls(name, tuple(spellings[key][0] for key in sorted(spellings)))

    def encode(self, items: FeatureItems, source: str) -> np.ndarray:
        """Each cell's position among the categories, or -1."""
        texts = items.texts(source)
        known = {category.casefold(): code for code, category in enumerate(self.categories)}
        codes = np.array([known.get(text.casefold(), -1) for text in texts], dtype=np.int32)
        unseen = texts[(codes < 0) & (texts != "")]
        if unseen.size:
            message = (
                f"{items.name}: {unseen.size:,} cell(s) of column {source!r} hold a category that fit did "
                f"not see ({listed(sorted(set(unseen)), 5)}). They count as missing."
            )
            warnings.warn(message, InputWarning, stacklevel=4)
        return codes


class FeatureFormat:
    """What `fit` learns about features. `columns` keeps the user's order; `named` is False for arrays."""

    def __init__(self, columns: list[NumberColumn | TextColumn], named: bool) -> None:
        self.columns = columns
        self.named = named
        self.numeric = [column for column in columns if isinstance(column, NumberColumn)]
        self.text = [column for column in columns if isinstance(column, TextColumn)]
        self._edges = np.cumsum([len(self.numeric), *(len(column.categories) for column in self.text)])
        self.shape = (int(self._edges[-1]),)

    @classmethod
    def learn(cls, items: FeatureItems) -> FeatureFormat:
        columns = [
            NumberColumn.learn(name, items.numbers(name))
            if items.is_numeric(name)
            else TextColumn.learn(name, items.texts(name), items.name)
            for name in items.columns
        ]
        return cls(columns, items.named)

    def rows(self, items: FeatureItems) -> Rows:
        sources = self._match(items)
        numbers = np.empty((len(items), len(self.numeric)), dtype=np.float32)
        for position, column in enumerate(self.numeric):
            numbers[:, position] = column.encode(items, sources[column.name])
        codes = [column.encode(items, sources[column.name]) for column in self.text]

        def read(index: np.ndarray) -> np.ndarray:
            blocks = [numbers[index]]
            for column, code in zip(self.text, codes, strict=True):
                chosen = code[index, None]
                blocks.append(np.where(chosen < 0, np.nan, chosen == np.arange(len(column.categories))))
            return np.concatenate(blocks, axis=1, dtype=np.float32)

        return Rows((len(items), *self.shape), read)

    def inverse(self, array: np.ndarray) -> np.ndarray | pd.DataFrame:
        """Original units, and the likeliest category of each text column."""
        numbers, *blocks = np.split(array.astype(float), self._edges[:-1], axis=-1)
        means = [np.nan if column.mean is None else column.mean for column in self.numeric]
        numbers = numbers * [c.scale for c in self.numeric] + means
        if not self.named:
            return numbers
        if array.ndim != 2:
            raise InputError(f"Expected one row per item, but the array has shape {array.shape}.")
        values = {column.name: numbers[:, position] for position, column in enumerate(self.numeric)}
        for column, block in zip(self.text, blocks, strict=True):
            codes = np.where(np.isnan(block).any(axis=1), -1, block.argmax(axis=1))
            values[column.name] = np.array([*column.categories, None], dtype=object)[codes]
        return pd.DataFrame({column.name: values[column.name] for column in self.columns})

    def to_dict(self) -> dict[str, Any]:
        columns = [
            {"name": column.name, "type": "number", "mean": column.mean, "scale": column.scale}
            if isinstance(column, NumberColumn)
            else {"name": column.name, "type": "text", "categories": list(column.categories)}
            for column in self.columns
        ]
        return {"named": self.named, "columns": columns}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> FeatureFormat:
        columns: list[NumberColumn | TextColumn] = []
        for column in saved["columns"]:
            if column["type"] == "number":
                mean = None if column["mean"] is None else float(column["mean"])
                columns.append(NumberColumn(column["name"], mean, float(column["scale"])))
            elif column["type"] == "text":
                columns.append(TextColumn(column["name"], tuple(column["categories"])))
            else:
                raise ValueError(f"unknown column type {column['type']!r}")
        return cls(columns, bool(saved["named"]))

    def _match(self, items: FeatureItems) -> dict[str, str]:
        """For each fitted column, its name in `items`."""
        names = [column.name for column in self.columns]
        if not (self.named and items.named):
            if len(items.columns) != len(names):
                raise InputError(
                    f"{items.name} has {len(items.columns)} features, but the model was fitted on "
                    f"{len(names)}. Give the same columns in the same order."
                )
            return dict(zip(names, items.columns, strict=True))
        present = set(items.all_columns)
        spare = present.difference(names)
        sources = {}
        for name in names:
            found = [name] if name in present else [c for c in spare if header_key(c) == header_key(name)]
            if len(found) == 1:
                sources[name] = found[0]
        if missing := [name for name in names if name not in sources]:
            raise InputError(
                f"{items.name} lacks columns that the model was fitted on: {listed(missing)}. It has "
                f"{listed(items.all_columns)}. Add or rename them; their cells may be empty."
            )
        return sources
