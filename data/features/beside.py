"""Columns beside a text or an image, such as its length or its price, joined to an encoder's features."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming
from unbraid.data.features.items import FeatureItems
from unbraid.data.item_base import Items, listed

ColumnType: TypeAlias = Literal["number", "text"]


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
