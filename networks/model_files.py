"""The files of a pretrained encoder: where they lie, and the checksum that identifies them."""

import hashlib
import json
from collections.abc import Iterator, Sequence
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
#: What only sentence-transformers reads. It keeps each further step in a folder such as `2_Dense`.
_STEPS = ("config_sentence_transformers.json", "sentence_*_config.json", "router_config.json", "*[0-9]_*/*")
#: The weights are the first of these that a folder has. timm reads the last kind as tensors only.
_WEIGHTS = (
    ("model.safetensors",),
    ("model-*.safetensors",),
    ("*.safetensors",),
    ("*.bin", "*.pth", "*.pth.tar"),
)
_UNUSED_WEIGHTS = ("pooler", "mask_token", "num_batches_tracked")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with the encoder called `name` into a message that says what to do."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(
            Argument("backbone", name),
            f"needs {error.name or 'further packages'}. "
            'In a clone of unbraid, run: pip install ".[backbones]"',
        ) from error
    except Exception as error:  # the libraries share no type of exception for a file that they cannot use
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            Argument("backbone", name),
            f"could not be loaded ({reason}). Give the name of an image or text encoder "
            "on huggingface.co, or the folder of one that you have downloaded.",
        ) from error


@dataclass(frozen=True)
class ModelFiles:
    """A timm, transformers or sentence-transformers model on disk.

    Args:
        folder: Where it lies.
        revision: Its commit on the hub, if it came from there.
        with_steps: Whether the files that only sentence-transformers reads belong to it.
    """

    folder: Path
    revision: str | None = None
    with_steps: bool = False

    @classmethod
    def find(cls, name: str, revision: str | None = None, with_steps: bool = False) -> Self:
        """The folder `name`, or else the model of that name on huggingface.co, downloaded if need be."""
        if Path(name).is_dir():
            return cls(Path(name), None, with_steps)
        if Path(name).is_absolute():
            raise FileNotFoundError("there is no such folder")
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import RepositoryNotFoundError
        from huggingface_hub.utils import tqdm

        class Patient(tqdm):  # files that are here already get no progress bar
            def __init__(self, *arguments: object, **keywords: object) -> None:
                super().__init__(*arguments, **keywords | {"delay": 3, "leave": False})

        if "/" not in name:
            import timm

            name = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or name
        for weights in ("model*.safetensors", "pytorch_model.bin"):
            wanted = [*_SETTINGS, *(_STEPS if with_steps else ()), weights]
            try:
                found = snapshot_download(name, revision=revision, allow_patterns=wanted, tqdm_class=Patient)
            except RepositoryNotFoundError as error:  # which a gated one raises too
                raise InputError(
                    Argument("backbone", name),
                    f"is gated, private or misspelt. If https://huggingface.co/{name} exists, accept its "
                    "terms there, and then log in with `hf auth login` or set HF_TOKEN.",
                ) from error
            folder = Path(found)
            files = cls(folder, folder.name, with_steps)
            if any(folder.glob(weights)) or not files.is_timm:
                break
        return files

    @property
    def is_timm(self) -> bool:
        """Whether timm saved it."""
        return "architecture" in self.settings("config.json")

    @property
    def steps(self) -> list[dict]:
        """The `type` and `path` of each step of a sentence-transformers model. Other models have none."""
        return list(self.settings("modules.json"))

    def settings(self, name: str) -> dict:
        """The content of a JSON file, or nothing if the model has no such file."""
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def checksum(self, weights: Sequence[str] = ()) -> str:
        """The SHA-256 of the weights, and of the settings that decide what the network is shown.

        `weights` are patterns of file names. By default they match the files that are read.
        """
        patterns = [*_SETTINGS, *(weights or next(filter(self._files, _WEIGHTS), ()))]
        if self.with_steps and self.steps:
            patterns += [*_STEPS, *(f"{step['path']}/*" for step in self.steps if step["path"].strip("./"))]
        sums = sorted(
            _checksum(path, path.stat().st_ctime_ns, path.stat().st_mtime_ns)
            for path in self._files(patterns)
        )
        return hashlib.sha256("".join(sums).encode()).hexdigest()

    def _files(self, patterns: Sequence[str]) -> set[Path]:
        return {path for pattern in patterns for path in self.folder.glob(pattern) if path.is_file()}

    def transformers_model(self, kind: str = "AutoModel") -> nn.Module:
        """The network as transformers' class `kind`, in float32, without running any code from the folder."""
        import transformers

        network, report = getattr(transformers, kind).from_pretrained(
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
