"""Texts as items, for a pretrained text encoder: a list or Series of them, or one column of a table."""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming, warn
from unbraid.data.features.items import FeatureItems
from unbraid.data.item_base import Items, check_unique, listed
from unbraid.data.tables.cells import as_text

_EXAMPLE = "backbone='sentence-transformers/all-MiniLM-L6-v2'"


class Texts(FeatureItems):
    """A table whose one column has no name and holds free text. The index of a Series holds the ids."""

    def __init__(self, texts: Sequence[str] | np.ndarray | pd.Series) -> None:
        cells = pd.Series(texts, dtype=object)
        ids = [as_text(label) for label in cells.index]
        check_unique(ids, lambda row: f"X, row {row}", "The index holds the ids: make it unique.")
        super().__init__(cells.to_frame("text"), ids, "X", ["text"], named=False)

    def describe(self) -> str:
        return f"{len(self):,} texts from {self.name}.\nIds: {listed(self.ids, 3)}"

    def is_numeric(self, column: str) -> bool:
        raise InputError(f"X holds texts, which need a pretrained encoder, such as {_EXAMPLE}.")


def holds_texts(X: object) -> TypeGuard[Sequence[str]]:
    """Whether `X` is a list, vector or Series with one text, or a missing value, for each item."""
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray | pd.Series | pd.Index) and X.ndim == 1):
        return any(isinstance(cell, str) for cell in X) and all(map(pd.api.types.is_scalar, X))
    return False


def text_column(items: Items) -> str | None:
    """The header of the one column that an encoder should read, or None if `items` are plain `Texts`."""
    if isinstance(items, Texts):
        return None
    columns = items.columns if isinstance(items, FeatureItems) else []
    found = [column for column in columns if isinstance(items, FeatureItems) and not items.is_numeric(column)]
    if not found:
        raise InputError(
            naming("{backbone} needs grey or colour images or a column of texts,"),
            f"and {items.name} has neither.",
            naming("Leave it out, or name the column with {features}."),
        )
    if len(found) > 1:
        raise InputError(
            f"{items.name} has several columns of text ({listed(found)}), and a backbone reads one.",
            naming("Keep only that one, or name it with {features}."),
        )
    if others := [column for column in columns if column not in found]:
        warn(f"{items.name}: the backbone reads only {found[0]!r}, so {listed(others)} is left out.")
    return found[0]


def texts_of(items: Items, column: str | None) -> list[str]:
    """Each item's text. `column` is the header that `fit` saw, if it saw one."""
    if not isinstance(items, FeatureItems) or not (items.named or isinstance(items, Texts)):
        raise InputError(f"The model was fitted on texts, and {items.name} holds none. Give texts.")
    if column is None or not items.named:
        column = text_column(items) or items.columns[0]
    elif column not in items.all_columns:
        raise InputError(
            f"{items.name} lacks the column {column!r}, whose texts the model was fitted on. "
            f"It has {listed(items.all_columns)}. Rename the one that holds the texts."
        )
    texts = items.texts(column).tolist()
    if empty := [item for item, text in zip(items.ids, texts, strict=True) if not text]:
        warn(f"{items.name}: {len(empty):,} item(s) have no text, and so look alike: {listed(empty, 3)}.")
    return texts
