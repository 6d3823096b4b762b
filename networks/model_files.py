"""The files of a pretrained encoder: where they lie, and the checksum that identifies them."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from torch import nn

from unbraid.data.errors import Argument, InputError

_SETTINGS = (
    *("config.json", "preprocessor_config.json", "model.safetensors.index.json"),
    *("modules.json", "sentence_bert_config.json", "*_Pooling/config.json"),
    *(
        "tokenizer*",
        "special_tokens_map.json",
        "added_tokens.json",
        "vocab.*",
        "merges.txt",
        "s*piece*.model",
    ),
)
_TIMM_WEIGHTS = ("*.bin", "*.pth", "*.pth.tar")  # timm reads these as tensors only
_UNUSED_WEIGHTS = ("pooler", "mask_token", "num_batches_tracked")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with the encoder called `name` into a message that says what to do."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            Argument("backbone", name),
            f"needs {error.name or 'timm and transformers'}. "
            'In a clone of unbraid, run: pip install ".[backbones]"',
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # the libraries share no type of exception for a file that they cannot use
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            Argument("backbone", name),
            f"could not be loaded ({reason}). Give the name of an image or text encoder "
            "on huggingface.co, or the folder of one that you have downloaded.",
        ) from error


@dataclass(frozen=True)
class ModelFiles:
    """A timm, transformers or sentence-transformers model on disk. `revision` is its commit on the hub."""

    folder: Path
    revision: str | None = None

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> Self:
        """The folder `name`, or else the model of that name on huggingface.co, downloaded if need be."""
        if Path(name).is_dir():
            return cls(Path(name))
        if Path(name).is_absolute():
            raise FileNotFoundError("there is no such folder")
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import tqdm

        class Patient(tqdm):  # files that are here already get no progress bar
            def __init__(self, *arguments: object, **keywords: object) -> None:
                super().__init__(*arguments, **keywords | {"delay": 3, "leave": False})

        if "/" not in name:
            import timm

            name = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or name
        for weights in ("model*.safetensors", "pytorch_model.bin"):
            wanted = [*_SETTINGS, weights]
            folder = Path(
                snapshot_download(name, revision=revision, allow_patterns=wanted, tqdm_class=Patient)
            )
            files = cls(folder, folder.name)
            if any(folder.glob(weights)) or not files.is_timm:
                break
        return files

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.settings("config.json")

    def settings(self, name: str) -> dict:
        """The content of a JSON file, or nothing if the model has no such file."""
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def checksum(self) -> str:
        """The SHA-256 of the weights, and of the settings that decide what the network is shown."""
        weights = ("*.safetensors",) if any(self.folder.glob("*.safetensors")) else _TIMM_WEIGHTS
        found = {path for pattern in (*_SETTINGS, *weights) for path in self.folder.glob(pattern)}
        sums = sorted(
            _checksum(path, path.stat().st_ctime_ns, path.stat().st_mtime_ns)
            for path in found
            if path.is_file()
        )
        return hashlib.sha256("".join(sums).encode()).hexdigest()

    def transformers_model(self) -> nn.Module:
        """The network in float32, without running any code from the folder."""
        from transformers import AutoModel

        network, report = AutoModel.from_pretrained(
            self.folder,
            use_safetensors=True,
            trust_remote_code=False,
            dtype="float32",
            output_loading_info=True,
        )
        if missing := [key for key in report["missing_keys"] if not any(w in key for w in _UNUSED_WEIGHTS)]:
            raise ValueError(f"it has no weights for {min(missing)}, which would be random")
        return network


@lru_cache(maxsize=256)
def _checksum(path: Path, *times: int) -> str:
    """A file is read again once its `times` have changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
