"""Frozen pretrained encoders as a fitted model knows them, with a cache of each item's features on disk."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from unbraid.data.errors import InputError, warn
from unbraid.data.files import cache_dir, write_atomically
from unbraid.data.items import Items
from unbraid.data.preprocessing import Preprocessor
from unbraid.data.texts import texts_of
from unbraid.inference.distributed import rank_and_size
from unbraid.networks.backbones import Backbone
from unbraid.networks.model_files import ModelFiles, loading
from unbraid.networks.text_backbones import TextBackbone

_CACHE_VERSION = 2  # raise it whenever the same files would give other features
_CHUNK = 32


@dataclass(kw_only=True)
class Pretrained(ABC):
    """An encoder by `name`. Its files must have the `checksum` seen in `fit`, which format 1 did not save."""

    name: str
    checksum: str | None = None
    revision: str | None = None
    _found: tuple[ModelFiles, str] | None = field(default=None, init=False, repr=False)
    _network: nn.Module | None = field(default=None, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_found": None, "_network": None}

    def identify(self) -> None:
        """Bind this encoder to the files that its name leads to now."""
        files, self.checksum = self._checked_files()
        self.revision = files.revision

    def to_dict(self) -> dict[str, object]:
        return {"name": self.name, "checksum": self.checksum, "revision": self.revision}

    @abstractmethod
    def features(self, items: Items, device: torch.device, progress: bool = False) -> np.ndarray:
        """One row for each item."""

    @abstractmethod
    def _load(self, files: ModelFiles) -> nn.Module: ...

    def _checked_files(self) -> tuple[ModelFiles, str]:
        """The files and their checksum. Until the network is in memory, a folder may still change."""
        if self._found and (self._network or self._found[0].revision):
            return self._found
        with loading(self.name):
            files = ModelFiles.find(self.name, self.revision)
            found = files.checksum()
        if self.checksum not in (None, found):
            raise InputError(
                f"The backbone {self.name} has other weights or settings than when this model was fitted. "
                "Put the earlier files back, or fit again."
            )
        self._found = files, found
        return self._found

    def _cached(
        self,
        form: object,
        contents: Sequence[str],
        encode: Callable[[nn.Module, list[int]], Tensor],
        device: torch.device,
        progress: bool,
    ) -> np.ndarray:
        """The features of the items whose `contents` have these checksums, in the `form` of the input.

        `encode` gets the network and some positions of items that the cache lacks.
        """
        files, checksum = self._checked_files()
        folder = cache_dir() / "features" / _sha256(repr((_CACHE_VERSION, checksum, form)).encode())
        found: dict[str, np.ndarray] = {}
        for content in set(contents):
            with suppress(OSError, ValueError, EOFError):  # absent or damaged
                found[content] = np.load(folder / f"{content}.npy")
        missing = list({content: at for at, content in enumerate(contents) if content not in found}.values())
        for start in tqdm(
            range(0, len(missing), _CHUNK), "pretrained features", disable=not progress, leave=False
        ):
            self._network = self._network or self._load(files)
            chunk = missing[start : start + _CHUNK]
            with torch.no_grad():
                features = encode(self._network.to(device), chunk).cpu().numpy()
            for position, row in zip(chunk, features, strict=True):
                found[contents[position]] = row
                _keep(folder / f"{contents[position]}.npy", row)
        return np.stack([found[content] for content in contents])


@dataclass(kw_only=True)
class PretrainedImages(Pretrained):
    """An encoder that sees the rows of `images`, stretched to `size` pixels a side."""

    size: int
    images: Preprocessor

    def to_dict(self) -> dict[str, object]:
        return super().to_dict() | {"size": self.size, "images": self.images.to_dict()}

    def features(self, items: Items, device: torch.device, progress: bool = False) -> np.ndarray:
        rows = self.images.transform(items)
        contents = [_sha256(rows[position].data) for position in range(len(rows))]
        form = (self.size, rows.shape[1:], self.checksum is not None)
        return self._cached(
            form,
            contents,
            lambda network, at: network(torch.from_numpy(rows[at]).to(device)),
            device,
            progress,
        )

    def _load(self, files: ModelFiles) -> nn.Module:
        return Backbone(self.name, self.size, files, own_colours=self.checksum is not None)


@dataclass(kw_only=True)
class PretrainedTexts(Pretrained):
    """An encoder that reads the texts in `column`, which is None if `fit` got a list or Series."""

    column: str | None

    def to_dict(self) -> dict[str, object]:
        return super().to_dict() | {"column": self.column}

    def features(self, items: Items, device: torch.device, progress: bool = False) -> np.ndarray:
        given = texts_of(items, self.column)
        order = np.argsort(
            [len(text) for text in given], kind="stable"
        )  # so that batches need little padding
        texts, cut = [given[at].encode(errors="replace") for at in order], []

        def encode(network: nn.Module, positions: list[int]) -> Tensor:
            assert isinstance(network, TextBackbone)
            batch = [texts[at].decode() for at in positions]
            cut.extend([network.max_tokens] * network.too_long(batch))
            return network(batch)

        features = self._cached("texts", [_sha256(text) for text in texts], encode, device, progress)
        if cut:
            warn(f"{items.name}: only the first {cut[0]} tokens of {len(cut):,} long text(s) are read.")
        return features[np.argsort(order)]

    def _load(self, files: ModelFiles) -> nn.Module:
        return TextBackbone(self.name, files)


def _sha256(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _keep(path: Path, features: np.ndarray) -> None:
    """Write one entry of the cache. Of the processes that `torchrun` starts, only the first does."""
    if rank_and_size()[0] == 0 and os.environ.get("RANK", "0") == "0":
        content = io.BytesIO()
        np.save(content, features)
        write_atomically(path, content.getvalue())
