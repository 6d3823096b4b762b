"""From a user's `X` to the rows that a model reads, through a pretrained encoder if there is one."""

import hashlib
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from unbraid.data.errors import InputError
from unbraid.data.files import cache_dir, write_atomically
from unbraid.data.items import Items
from unbraid.data.preprocessing import Preprocessor, Rows
from unbraid.networks.backbones import Backbone

_CHUNK = 32


@dataclass
class Pretrained:
    """A frozen pretrained encoder on preprocessed images. Its features are cached on disk."""

    name: str
    size: int
    images: Preprocessor
    _network: Backbone | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_network": None}

    def features(self, X: Any, device: torch.device, progress: bool = False) -> np.ndarray:
        rows = self.images.transform(X)
        starts = tqdm(range(0, len(rows), _CHUNK), "pretrained features", disable=not progress, leave=False)
        return np.concatenate([self._cached(rows[start : start + _CHUNK], device) for start in starts])

    def _cached(self, pixels: np.ndarray, device: torch.device) -> np.ndarray:
        files = sorted(Path(self.name).glob("*.*")) if Path(self.name).is_dir() else []
        key = repr((self.name, self.size, pixels.shape, [file.stat().st_mtime_ns for file in files]))
        path = cache_dir() / "features" / f"{hashlib.sha256(key.encode() + pixels.tobytes()).hexdigest()}.npy"
        try:
            return np.load(path)
        except (OSError, ValueError, EOFError):
            self._network = self._network or Backbone(self.name, self.size)
        with torch.no_grad():
            features = self._network.to(device)(torch.from_numpy(pixels).to(device)).cpu().numpy()
        content = io.BytesIO()
        np.save(content, features)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())
        return features


@dataclass
class Inputs:
    """What `fit` learned about `X`. With a pretrained encoder, `preprocessor` works on its features."""

    preprocessor: Preprocessor
    pretrained: Pretrained | None = None

    @classmethod
    def fit(cls, items: Items, backbone: Any, size: int, device: torch.device, progress: bool) -> "Inputs":
        preprocessor = Preprocessor.fit(items)
        if backbone is None:
            return cls(preprocessor)
        if items.kind != "images" or preprocessor.shape[0] not in (1, 3):
            raise InputError(
                f"backbone needs grey or colour images, which {items.name} are not. Leave it out."
            )
        if items.paths is not None:  # read the files again at the encoder's size
            preprocessor = Preprocessor.from_dict(preprocessor.to_dict() | {"height": size, "width": size})
        name = str(Path(backbone).resolve()) if Path(backbone).is_dir() else str(backbone)
        pretrained = Pretrained(name, size, preprocessor)
        return cls(Preprocessor.fit(pretrained.features(items, device, progress)), pretrained)

    def rows(self, X: Any, device: torch.device) -> Rows:
        return self.preprocessor.transform(self.pretrained.features(X, device) if self.pretrained else X)

    def to_dict(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"preprocessor": self.preprocessor.to_dict()}
        if found := self.pretrained:
            saved["pretrained"] = {"name": found.name, "size": found.size, "images": found.images.to_dict()}
        return saved

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Inputs":
        inputs = cls(Preprocessor.from_dict(saved["preprocessor"]))
        if found := saved.get("pretrained"):
            inputs.pretrained = Pretrained(
                found["name"], found["size"], Preprocessor.from_dict(found["images"])
            )
        return inputs
