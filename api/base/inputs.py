"""From a user's `X` to the rows that a model reads, through a pretrained encoder if there is one."""

import os
import warnings
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unbraid.base.pretrained import Pretrained, PretrainedImages, PretrainedTexts, full_name, pretrained_from
from unbraid.base.types import Generated
from unbraid.data.errors import Argument, InputError, naming
from unbraid.data.features.items import FeatureItems
from unbraid.data.items import Items, as_items
from unbraid.data.preprocessing import Preprocessor, Rows
from unbraid.data.texts import ColumnType, columns_beside, joined, text_column
from unbraid.models.likelihoods.raw_values import Units


@dataclass
class Inputs:
    """What `fit` learned about `X`. With a pretrained encoder, `preprocessor` works on its features."""

    preprocessor: Preprocessor
    pretrained: Pretrained | None = None
    units: Units | None = None
    """For a likelihood of raw values: the scaling, which `preprocessor` then leaves out."""
    beside: dict[str, ColumnType] = field(default_factory=dict)
    """The columns beside the images or texts. In the rows, they follow the pretrained encoder's features."""
    known_by_features: bool = False
    """Whether fitted items are known again by the pretrained encoder's features, and not by their content."""

    @classmethod
    def fit(
        cls,
        items: Items,
        backbone: str | os.PathLike[str] | None,
        size: int,
        device: torch.device,
        progress: bool,
    ) -> Self:
        """Learn from `items`. A `backbone` reads images at `size` pixels a side, or one column of texts."""
        if backbone is None:
            if items.beside is not None:
                raise InputError(
                    naming("{columns=} beside images join the features of a pretrained encoder."),
                    naming("Give a {backbone} too, or leave them out."),
                )
            return cls(Preprocessor.fit(items))
        pretrained = _encoder(full_name(backbone), items, size)
        pretrained.identify()
        beside = columns_beside(items, getattr(pretrained, "column", None))
        features = _features(pretrained, items, beside, device, progress)
        return cls(Preprocessor.fit(features), pretrained, beside=beside)

    @classmethod
    def raw(cls, items: Items, backbone: object, with_units: bool) -> Self:
        """Learn from a table that is not to be standardised. `Units` take the place of that, if asked for."""
        with warnings.catch_warnings(action="ignore"):  # of clipping, which is undone below
            learned = Preprocessor.fit(items) if backbone is None else None
        if learned is None or learned.kind == "images" or learned.category_sizes:
            raise InputError(
                "A likelihood of counts or raw values needs a table of numbers alone, which "
                f"{items.name} is not. Leave out any text columns and the backbone."
            )
        saved = learned.to_dict()
        # No cell is clipped. Only a code such as -999, in a column of no negative values, counts as missing.
        as_is = {"mean": 0.0, "scale": 1.0, "high": 1e30}
        columns = [c | as_is | {"low": 0.0 if c["low"] >= 0 else -1e30} for c in saved["columns"]]
        plain = Preprocessor.from_dict(saved | {"columns": columns})
        units = Units.of(torch.from_numpy(plain.transform(items)[:])) if with_units else None
        return cls(plain, units=units)

    def rows(self, X: object, device: torch.device, counts: bool = False) -> Rows:
        """Anything that `as_items` takes, as the model reads it. With `counts`, other values are refused."""
        if self.pretrained:
            X = _features(self.pretrained, as_items(X), self.beside, device)
        rows = self.preprocessor.transform(X)
        if self.units is None:
            return rows
        values = rows[:]
        if counts and len(wrong := np.argwhere((values < 0) | (values % 1 > 0))):
            row, column = wrong[0]
            raise InputError(
                f"X, row {row}: column {self.preprocessor.feature_names[column]!r} is "
                f"{values[row, column]:g}. Give counts, before any normalisation or logarithm."
            )
        return Rows(rows.shape, self.units.to_x(torch.from_numpy(values)).numpy().__getitem__)

    def inverse(self, x: Tensor) -> Generated:
        """Rows as the model reads them, back in the form of the user's `X`."""
        return self.preprocessor.inverse((self.units.to_raw(x) if self.units else x).numpy())

    @property
    def images(self) -> Preprocessor | None:
        """What reads the items' pixels, also behind a pretrained encoder. None unless they are images."""
        if isinstance(self.pretrained, PretrainedImages):
            return self.pretrained.images
        return self.preprocessor if self.preprocessor.kind == "images" else None

    def within_support(self, x: Tensor) -> Tensor:
        """Rows with zero for a negative raw value, in a column that had none, such as one of counts."""
        if self.units is None:
            return x
        signed = torch.tensor([column["low"] < 0 for column in self.preprocessor.to_dict()["columns"]])
        return torch.where(signed, x, x.maximum(self.units.origin))

    def log_jacobian(self, x: Tensor) -> Tensor:
        """What turns each row's log density of standardised numbers into one in the table's own units."""
        if self.preprocessor.kind == "images":
            return x.new_zeros(len(x))
        scales = [c["scale"] or 1.0 for c in self.preprocessor.to_dict()["columns"] if c["type"] == "number"]
        return -(~x[:, : len(scales)].isnan() * x.new_tensor(np.log(scales))).sum(1)

    def to_dict(self) -> dict[str, object]:
        """Everything that was learned, as plain JSON values."""
        units = None
        if self.units:
            units = {name: values.tolist() for name, values in self.units.named_buffers()}
        return {
            "preprocessor": self.preprocessor.to_dict(),
            "pretrained": self.pretrained.to_dict() if self.pretrained else None,
            "units": units,
            "beside": self.beside,
            "known_by_features": self.known_by_features,
        }

    @classmethod
    def from_dict(cls, saved: dict) -> Self:
        """The inverse of `to_dict`."""
        return cls(
            Preprocessor.from_dict(saved["preprocessor"]),
            pretrained_from(saved["pretrained"]) if saved["pretrained"] else None,
            Units(**saved["units"]) if saved["units"] else None,
            dict(saved["beside"]),
            saved["known_by_features"],
        )


def _features(
    pretrained: Pretrained,
    items: Items,
    beside: dict[str, ColumnType],
    device: torch.device,
    progress: bool = False,
) -> Items:
    encoded = pretrained.features(items, device, progress)
    table = joined(encoded, items, beside) if beside else as_items(encoded)
    assert isinstance(table, FeatureItems)
    table.computed = frozenset(table.columns[: encoded.shape[1]])
    return table


def _encoder(name: str, items: Items, size: int) -> Pretrained:
    if items.kind != "images":
        return PretrainedTexts(name=name, column=text_column(items))
    images = Preprocessor.fit(items)
    if images.shape[0] not in (1, 3):
        raise InputError(
            Argument("backbone"), f"needs grey or colour images, which {items.name} are not. Leave it out."
        )
    if items.paths is not None:  # read the files again at the encoder's size
        images = Preprocessor.from_dict(images.to_dict() | {"height": size, "width": size})
    return PretrainedImages(name=name, size=size, images=images)
