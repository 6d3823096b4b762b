"""From a user's `X` to the rows that a model reads, through a pretrained encoder if there is one."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from unbraid.base.pretrained import Pretrained, PretrainedImages, PretrainedTexts
from unbraid.data.errors import InputError
from unbraid.data.items import Items, as_items
from unbraid.data.preprocessing import Preprocessor, Rows
from unbraid.data.texts import text_column


@dataclass
class Inputs:
    """What `fit` learned about `X`. With a pretrained encoder, `preprocessor` works on its features."""

    preprocessor: Preprocessor
    pretrained: Pretrained | None = None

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
            return cls(Preprocessor.fit(items))
        folder = Path(backbone).expanduser()
        pretrained = _encoder(str(folder.resolve() if folder.is_dir() else backbone), items, size)
        pretrained.identify()
        return cls(Preprocessor.fit(pretrained.features(items, device, progress)), pretrained)

    def rows(self, X: object, device: torch.device) -> Rows:
        """Anything that `as_items` takes, as the model reads it."""
        return self.preprocessor.transform(
            self.pretrained.features(as_items(X), device) if self.pretrained else X
        )

    def to_dict(self) -> dict[str, object]:
        """Everything that was learned, as plain JSON values."""
        saved: dict[str, object] = {"preprocessor": self.preprocessor.to_dict()}
        return saved | {"pretrained": self.pretrained.to_dict()} if self.pretrained else saved

    @classmethod
    def from_dict(cls, saved: dict) -> Self:
        """The inverse of `to_dict`."""
        inputs, found = cls(Preprocessor.from_dict(saved["preprocessor"])), saved.get("pretrained")
        if found and "images" in found:
            inputs.pretrained = PretrainedImages(
                **found | {"images": Preprocessor.from_dict(found["images"])}
            )
        elif found:
            inputs.pretrained = PretrainedTexts(**found)
        return inputs


def _encoder(name: str, items: Items, size: int) -> Pretrained:
    if items.kind != "images":
        return PretrainedTexts(name=name, column=text_column(items))
    images = Preprocessor.fit(items)
    if images.shape[0] not in (1, 3):
        raise InputError(f"backbone needs grey or colour images, which {items.name} are not. Leave it out.")
    if items.paths is not None:  # read the files again at the encoder's size
        images = Preprocessor.from_dict(images.to_dict() | {"height": size, "width": size})
    return PretrainedImages(name=name, size=size, images=images)
