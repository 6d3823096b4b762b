"""Frozen pretrained encoders as a fitted model knows them, with a cache of each item's features on disk."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from unbraid.data.errors import InputError, naming, warn
from unbraid.data.files import cache_dir, write_atomically
from unbraid.data.items import Items
from unbraid.data.preprocessing import Preprocessor
from unbraid.data.texts import texts_of
from unbraid.inference import seeded
from unbraid.networks.backbones import Backbone
from unbraid.networks.model_files import ModelFiles, loading
from unbraid.networks.text_backbones import TextBackbone, text_backbone

_CACHE_VERSION = 2  # raise it whenever the same files would give other features
_CHUNK = 32


@dataclass(kw_only=True)
class Pretrained(ABC):
    """An encoder by `name`. Its files must have the `checksum` seen in `fit`, if that is known."""

    name: str
    checksum: str | None = None
    revision: str | None = None
    spare_weights: list[str] = field(default_factory=list)
    """Patterns of weight files that the checksum may have counted, although nothing reads some of them."""
    with_steps = False
    _found: tuple[ModelFiles, str] | None = field(default=None, init=False, repr=False)
    _network: nn.Module | None = field(default=None, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_found": None, "_network": None}

    def identify(self) -> None:
        """Bind this encoder to the files that its name leads to now."""
        files, self.checksum = self._checked_files()
        self.revision = files.revision

    def move_to(self, name: str | os.PathLike[str]) -> None:
        """Read the encoder from another folder or name on the hub, which must hold the same files."""
        self.name = full_name(name)
        self.revision = self._found = self._network = None
        self.revision = self._checked_files()[0].revision

    def follow(self, model_folder: Path) -> None:
        """If the encoder's folder is gone, take one that moved along with the model and has its checksum."""
        if self.checksum is None or not self._is_gone():
            return
        for folder in _places(self.name, model_folder):
            with suppress(OSError, ValueError):  # a folder of something else
                if folder.is_dir() and self._is_in(self._find(str(folder))):
                    self.name = str(folder)
                    return

    def _is_gone(self) -> bool:
        """Whether `name` is a missing folder, perhaps of another operating system."""
        return bool(PureWindowsPath(self.name).root) and not Path(self.name).is_dir()

    def _find(self, name: str) -> ModelFiles:
        return ModelFiles.find(name, self.revision, self.with_steps)

    def _is_in(self, files: ModelFiles) -> bool:
        if files.checksum() == self.checksum:
            return True
        return any(files.checksum([pattern]) == self.checksum for pattern in self.spare_weights)

    def to_dict(self) -> dict[str, object]:
        """What a saved model keeps of the encoder."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @abstractmethod
    def features(self, items: Items, device: torch.device, progress: bool = False) -> np.ndarray:
        """One row for each item."""

    @abstractmethod
    def _load(self, files: ModelFiles) -> nn.Module: ...

    def _checked_files(self) -> tuple[ModelFiles, str]:
        """The files and their checksum. Until the network is in memory, a folder may still change."""
        if self._found and (self._network or self._found[0].revision):
            return self._found
        if self.checksum and self._is_gone():
            raise InputError(
                f"The backbone of this model was in {self.name}, which is gone.",
                naming("Give its new folder as {backbone} when you open the model."),
            )
        with loading(self.name):
            files = self._find(self.name)
            found = files.checksum()
        if self.checksum and not self._is_in(files):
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
        writable = True
        missing = list({content: at for at, content in enumerate(contents) if content not in found}.values())
        for start in tqdm(
            range(0, len(missing), _CHUNK), "pretrained features", disable=not progress, leave=False
        ):
            if self._network is None:
                with seeded(device, 0):  # a new network draws its first weights
                    self._network = self._load(files)
            chunk = missing[start : start + _CHUNK]
            with torch.no_grad():
                features = encode(self._network.to(device), chunk).cpu().numpy()
            for position, row in zip(chunk, features, strict=True):
                found[contents[position]] = row
                writable = writable and _keep(folder / f"{contents[position]}.npy", row)
        return np.stack([found[content] for content in contents])


@dataclass(kw_only=True)
class PretrainedImages(Pretrained):
    """An encoder that sees the rows of `images`, stretched to `size` pixels a side."""

    size: int
    images: Preprocessor
    own_colours: bool = True
    """Whether the channels are scaled and ordered as the model's own image processor does."""

    def to_dict(self) -> dict[str, object]:
        return super().to_dict() | {"images": self.images.to_dict()}

    def features(self, items: Items, device: torch.device, progress: bool = False) -> np.ndarray:
        rows = self.images.transform(items)
        contents = [_sha256(rows[position].data) for position in range(len(rows))]

        def encode(network: nn.Module, positions: list[int]) -> Tensor:
            return network(torch.from_numpy(rows[positions]).to(device))

        return self._cached((self.size, rows.shape[1:], self.own_colours), contents, encode, device, progress)

    def _load(self, files: ModelFiles) -> nn.Module:
        return Backbone(self.name, self.size, files, self.own_colours)


@dataclass(kw_only=True)
class PretrainedTexts(Pretrained):
    """An encoder that reads the texts in `column`, which is None if `fit` got a list or Series."""

    column: str | None
    with_steps: bool = True
    """Whether sentence-transformers runs the models that are its own, with their prompts and later layers."""

    def features(self, items: Items, device: torch.device, progress: bool = False) -> np.ndarray:
        given = texts_of(items, self.column)
        order = np.argsort(list(map(len, given)), kind="stable")  # so that batches need little padding
        texts, cut = [given[at].encode(errors="replace") for at in order], []

        def encode(network: nn.Module, positions: list[int]) -> Tensor:
            assert isinstance(network, TextBackbone)
            batch = [texts[at].decode() for at in positions]
            cut.extend([network.max_tokens] * network.too_long(batch))
            return network(batch)

        form = ("texts", self.with_steps)
        features = self._cached(form, [_sha256(text) for text in texts], encode, device, progress)
        if cut:
            warn(f"{items.name}: only the first {cut[0]} tokens of {len(cut):,} long text(s) are read.")
        return features[np.argsort(order)]

    def _load(self, files: ModelFiles) -> nn.Module:
        return text_backbone(self.name, files)


def full_name(name: str | os.PathLike[str]) -> str:
    """The absolute path of an encoder's folder, or else its name on the hub."""
    folder = Path(name).expanduser()
    return str(folder.resolve() if folder.is_dir() else name)


def pretrained_from(saved: dict) -> Pretrained:
    """The encoder whose `to_dict` gave `saved`."""
    if "images" in saved:
        fields: dict = saved | {"images": Preprocessor.from_dict(saved["images"])}
        return PretrainedImages(**fields)
    return PretrainedTexts(**saved)


def _places(old: str, model_folder: Path) -> Iterator[Path]:
    """Each ending of the path `old`, under the model's folder, its parents and the working folder."""
    parts = PureWindowsPath(old).parts[1:]  # which splits at both kinds of slash
    here = model_folder.resolve()
    for base in (here, *here.parents, Path.cwd()):
        for start in range(len(parts)):
            yield base.joinpath(*parts[start:])


def _sha256(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _keep(path: Path, features: np.ndarray) -> bool:
    """Write one entry of the cache, and say whether it did. Under `torchrun`, only the first process does."""
    if os.environ.get("RANK", "0") != "0":
        return False
    content = io.BytesIO()
    np.save(content, features)
    try:
        write_atomically(path, content.getvalue())
    except OSError as error:
        warn(
            f"The cache {cache_dir()} cannot be written ({error.strerror}), so the backbone's features "
            "will be computed again next time. Set UNBRAID_CACHE to another folder."
        )
        return False
    return True
