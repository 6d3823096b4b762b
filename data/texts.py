"""What a pretrained encoder reads: texts as items, and the columns beside texts or images."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, listed, naming, warn
from unbraid.data.features.items import FeatureItems, is_id_header
from unbraid.data.ids import IMAGE_EXTENSION
from unbraid.data.item_base import Items, as_ids
from unbraid.data.votes.sets import Choices, Comparisons

_EXAMPLE = "backbone='sentence-transformers/all-MiniLM-L6-v2'"
_CODE = re.compile(r"[!-~]*\d[!-~]*")  # one word with a digit, such as item7
ColumnType: TypeAlias = Literal["number", "text"]


class Texts(FeatureItems):
    """A table whose one column has no name and holds free text. The index of a Series holds the ids."""

    def __init__(self, texts: Sequence[str] | np.ndarray | pd.Series, allow_repeats: bool = False) -> None:
        cells = pd.Series(texts, dtype=object)
        ids = as_ids(cells.index, "X, row", "The index holds the ids: make it unique.", allow_repeats)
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


def texts_in(votes: Comparisons | Choices) -> Texts:
    """The items of votes that hold the texts themselves, as files of `chosen` and `rejected` answers do.

    Args:
        votes: The result of `read_comparisons` or `read_choices`.

    Returns:
        Each distinct text as an item, with the text as its id.
    """
    if any(re.match(r"\{'(role|content|from|value)':", text) for text in votes.ids):
        raise InputError(
            f"{votes.name} holds lists of messages. Name the text of the last one:",
            naming("{winner='chosen.-1.content'} and {loser='rejected.-1.content'}."),
        )
    codes = [text for text in votes.ids if _CODE.fullmatch(text) or IMAGE_EXTENSION.search(text)]
    if 2 * len(codes) > len(votes.ids):
        raise InputError(
            naming("{backbone} needs the items' images or texts,"),
            f"and {votes.name} holds only ids such as {listed(codes, 2)}. Give the items too.",
        )
    texts = Texts(pd.Series(votes.ids, votes.ids))
    texts.name = votes.name
    return texts


def text_column(items: Items) -> str | None:
    """The header of the one column that an encoder should read, or None if `items` are plain `Texts`."""
    if isinstance(items, Texts):
        return None
    found = []
    if isinstance(items, FeatureItems):
        found = [column for column in items.columns if not items.is_numeric(column)]
        found = [column for column in found if not items.is_categorical(column)] or found
    id_column = getattr(items, "id_column", None)
    if not found and id_column and not is_id_header(id_column) and any(" " in text for text in items.ids):
        found = [id_column]  # texts that all differ were taken for the ids
    if not found:
        raise InputError(
            naming("{backbone} needs grey or colour images or a column of texts,"),
            f"and {items.name} has neither.",
            naming("Leave it out, or name the column with {features}."),
        )
    if len(found) > 1:
        raise InputError(
            f"{items.name} has several columns of text ({listed(found)}), and a backbone reads one.",
            naming("Leave the others out with {exclude}, or mark them as {categorical}."),
            "In a DataFrame, drop them or give them the dtype 'category'.",
        )
    return found[0]


def texts_of(items: Items, column: str | None) -> list[str]:
    """Each item's text. `column` is the header that `fit` saw, if it saw one."""
    if not isinstance(items, FeatureItems) or not (items.named or isinstance(items, Texts)):
        raise InputError(f"The model was fitted on texts, and {items.name} holds none. Give texts.")
    if column is None or not items.named:
        column = text_column(items) or items.columns[0]
    else:
        column = items.find([column])[column]
    texts = items.texts(column).tolist()
    if empty := [item for item, text in zip(items.ids, texts, strict=True) if not text]:
        warn(f"{items.name}: {len(empty):,} item(s) have no text, and so look alike: {listed(empty, 3)}.")
    return texts


def columns_beside(items: Items, text_column: str | None) -> dict[str, ColumnType]:
    """The type of each feature that `items` have beside their images, or beside their column of texts."""
    table = _table(items)
    if table is None or (table is items and not table.named):
        return {}
    columns = [column for column in table.columns if column != text_column]
    return {column: "number" if table.is_numeric(column) else "text" for column in columns}


def joined(encoded: np.ndarray, items: Items, columns: Mapping[str, ColumnType]) -> FeatureItems:
    """A table of the `encoded` features, named `backbone[0]` and so on, and these columns of `items`."""
    table = _table(items)
    if table is None or not table.named:
        remedy: object = "Give a table that has them beside the texts."
        if items.kind == "images":
            remedy = naming("Give a table that has them with {columns=} when you read the images.")
        raise InputError(
            f"{items.name} lacks columns that the model was fitted on: {listed([*columns])}.", remedy
        )
    found = table.find([*columns])
    frame = pd.DataFrame(encoded, columns=[f"backbone[{column}]" for column in range(encoded.shape[1])])
    for name, kind in columns.items():
        read = table.numbers if kind == "number" else table.texts
        frame[name] = read(found[name])
    categorical = [name for name, kind in columns.items() if kind == "text"]
    return FeatureItems(frame, items.ids, items.name, list(frame.columns), categorical=categorical)


def _table(items: Items) -> FeatureItems | None:
    table = items if items.beside is None else items.beside
    return table if isinstance(table, FeatureItems) else None
