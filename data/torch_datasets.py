"""A torch data set of `(image, label)` pairs, such as torchvision's, read into memory."""

from collections.abc import Hashable, Sequence

import numpy as np

from unbraid.data.errors import InputError


def is_dataset(X: object) -> bool:
    """Whether `X` is a `torch.utils.data.Dataset`. It does not import torch, which is slow."""
    return any(kind.__module__ == "torch.utils.data.dataset" for kind in type(X).__mro__)


def read_dataset(dataset: Sequence) -> tuple[np.ndarray, list[Hashable] | None]:
    """Its items, with images as `(n, C, H, W)`, and its labels if it has any. Its transform runs once."""
    from PIL import Image
    from torchvision.transforms.v2.functional import pil_to_tensor

    items, labels = [], []
    for entry in map(dataset.__getitem__, range(len(dataset))) if hasattr(dataset, "__len__") else dataset:
        item, *rest = entry if isinstance(entry, tuple | list) else [entry]
        if isinstance(item, Image.Image):  # a palette's indices are no grey levels
            item = pil_to_tensor(item if item.mode in ("L", "RGB") else item.convert("RGB"))
        items.append(np.asarray(item))
        if items[-1].shape != items[0].shape:
            raise InputError(
                f"Item {len(items) - 1} of the data set has the shape {items[-1].shape}, and the first has "
                f"{items[0].shape}. Give the data set a transform such as v2.Resize((64, 64))."
            )
        labels += [label.tolist() if hasattr(label, "tolist") else label for label in rest[:1]]
    return np.array(items), labels or None
