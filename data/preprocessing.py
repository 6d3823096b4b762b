"""The preprocessing that `fit` learns, saves with the model, and applies again in `predict`."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from unbraid.data.errors import InputError
from unbraid.data.features.format import FeatureFormat
from unbraid.data.features.items import FeatureItems
from unbraid.data.images.items import ImageFormat, ImageItems
from unbraid.data.item_base import Kind, Rows
from unbraid.data.items import as_array, as_items

__all__ = ["Preprocessor", "Rows"]

FORMAT_VERSION = 1


class Preprocessor:
    """Turns items into the float32 batches that a model reads. Make one with `Preprocessor.fit(items)`.

    Images become (k, C, H, W) in [0, 1]. Features become (k, F): `n_numeric` standardised columns, then
    one one-hot block for each entry of `category_sizes`. A missing cell is NaN, across its whole block.
    """

    def __init__(self, fitted: ImageFormat | FeatureFormat) -> None:
        self._format = fitted
        self.kind: Kind = "images" if isinstance(fitted, ImageFormat) else "features"
        self.shape: tuple[int, ...] = fitted.shape
        numeric, text = (fitted.numeric, fitted.text) if isinstance(fitted, FeatureFormat) else ([], [])
        self.n_numeric = len(numeric)
        self.category_sizes = tuple(len(column.categories) for column in text)
        #: One name for each of the F outputs, such as "age" or "sex=f".
        self.feature_names = [column.name for column in numeric]
        self.feature_names += [f"{column.name}={value}" for column in text for value in column.categories]

    def __repr__(self) -> str:
        return f"<Preprocessor: {self.kind} of shape {self.shape}>"

    @classmethod
    def fit(cls, items: object) -> Self:
        """Learn the size and levels of images, or the scale and categories of each column.

        Args:
            items: Anything that `as_items` takes.

        Returns:
            The fitted preprocessor.
        """
        items = as_items(items)
        if isinstance(items, FeatureItems):
            return cls(FeatureFormat.learn(items))
        assert isinstance(items, ImageItems)
        return cls(items.learn_format())

    def transform(self, items: object) -> Rows:
        """Apply what was learned. Columns match by name, and image files are brought to the fitted size.

        Args:
            items: Anything that `as_items` takes.

        Returns:
            Rows that give a float32 batch when they are indexed.
        """
        items = as_items(items)
        if isinstance(items, ImageItems) and isinstance(self._format, ImageFormat):
            return items.rows(self._format)
        if isinstance(items, FeatureItems) and isinstance(self._format, FeatureFormat):
            return self._format.rows(items)
        hint = " Give image files as their folder, and a single image with a first axis of length 1."
        hint = hint if self.kind == "images" else ""
        raise InputError(
            f"{items.name} holds {items.kind}, but the model was fitted on {self.kind}. "
            f"Give items like those of fit.{hint}"
        )

    def inverse(self, array: ArrayLike) -> np.ndarray | pd.DataFrame:
        """Turn decoder means into the user's form: their axis order, or their units and categories.

        Args:
            array: Items in the form that `transform` gives.

        Returns:
            A DataFrame if `fit` saw named columns, and otherwise an array.
        """
        array = as_array(array)
        if array.shape[-len(self.shape) :] != self.shape:
            raise InputError(f"Expected items of shape {self.shape}, but the array has shape {array.shape}.")
        return self._format.inverse(array)

    def to_dict(self) -> dict:
        """Everything that was learned, as plain JSON values."""
        return {"version": FORMAT_VERSION, "kind": self.kind, **self._format.to_dict()}

    @classmethod
    def from_dict(cls, saved: Mapping) -> Self:
        """Rebuild a saved preprocessor.

        Args:
            saved: The result of `to_dict`.

        Returns:
            The same preprocessor.
        """
        readers = {"images": ImageFormat.from_dict, "features": FeatureFormat.from_dict}
        try:
            if saved["version"] <= FORMAT_VERSION:
                return cls(readers[saved["kind"]](saved))  # type: ignore[arg-type]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The saved preprocessing is damaged ({error!r}). Save the model again."
            ) from None
        raise InputError(
            f"The saved preprocessing has format {saved['version']}, but this version of unbraid reads "
            f"format {FORMAT_VERSION}. Upgrade unbraid."
        )
