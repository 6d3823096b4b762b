"""The saved format: a folder with `model.json` and one safetensors file. Neither holds code."""

import datetime
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from safetensors.torch import load, save
from torch import Tensor

from unbraid.data.errors import InputError
from unbraid.data.files import write_atomically
from unbraid.saving.migrate import lacks_checksum, migrate

FORMAT = 4
HEADER = "model.json"

#: What `json` reads and writes. Its shape is known only to the code that asks for it.
Json: TypeAlias = Any

# Values that JSON lacks are saved as {tag: text}. A subclass stands before its base.
_TAGGED: dict[str, tuple[type, Callable, Callable]] = {
    "timestamp": (pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


def to_json(value: object) -> Json:
    """A label or setting as JSON that `from_json` turns back into it. Raises TypeError for code."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [to_json(entry) for entry in value]
    if isinstance(value, tuple):
        return {"tuple": to_json(list(value))}
    if isinstance(value, Mapping | pd.Series):
        return {"dict": [to_json(list(entry)) for entry in value.items()]}
    for tag, (kind, to_text, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {tag: to_text(value)}
    raise TypeError(f"{value!r} is a {type(value).__name__}")


def labels_to_json(labels: object) -> Json:
    """`to_json`, with an error for the user."""
    try:
        return to_json(labels)
    except TypeError as error:
        raise InputError(f"A label cannot be saved: {error}. Fit with text or numbers as labels.") from None


def from_json(value: Json) -> Json:
    """The inverse of `to_json`."""
    if isinstance(value, list):
        return [from_json(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in _TAGGED:
        return _TAGGED[tag][2](content)
    return {"tuple": tuple, "dict": dict}[tag](from_json(content))


def write(folder: Path, header: dict[str, Json], tensors: dict[str, Tensor]) -> None:
    """Save so that a failure at any moment leaves the folder's earlier model whole.

    The tensors go to a file named after their checksum; replacing the header then switches over.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder to save the model in.")
    if (folder / HEADER).exists():
        _parse(folder)  # replace only a model of ours, and none of a newer format
    content = save(tensors)
    checksum = hashlib.sha256(content).hexdigest()
    name = f"tensors-{checksum[:12]}.safetensors"
    stamp = {"format": FORMAT, "unbraid": version("unbraid"), "tensors": {"file": name, "sha256": checksum}}
    header = json.loads(json.dumps(stamp | header))  # as `read` will see it
    text = json.dumps(header | {"sha256": _checksum(header)}, indent=1)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / name, content)
    write_atomically(folder / HEADER, text.encode())
    for earlier in folder.glob(f"tensors-{'[0-9a-f]' * 12}.safetensors"):
        if earlier.name != name:
            earlier.unlink()


def read(folder: Path) -> tuple[dict[str, Json], dict[str, Tensor]]:
    """The header and tensors of a saved model, or of the `model` folder of a run, in today's format."""
    header = read_header(folder)
    path = _model_folder(folder) / Path(header["tensors"]["file"]).name
    content = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(content).hexdigest() != header["tensors"]["sha256"]:
        raise InputError(f"{path} is missing, cut off or damaged. Copy the whole folder again.")
    try:
        return migrate(header, load(content))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The model in {folder} is damaged ({error!r}). Copy it again.") from error


def read_header(folder: Path) -> dict[str, Json]:
    """The content of `model.json`, if it matches its checksum."""
    folder = _model_folder(folder)
    header = _parse(folder)
    if lacks_checksum(header):
        return header
    checksum = header.pop("sha256", None)
    if checksum != _checksum(header):
        raise InputError(
            f"{folder / HEADER} was changed or damaged after saving. Copy the whole folder again."
        )
    return header


def _model_folder(folder: Path) -> Path:
    for found in (folder, folder / "model"):
        if (found / HEADER).is_file():
            return found
    raise InputError(f"{folder} holds no {HEADER}. Give a folder written by save() or by unbraid fit.")


def _checksum(header: dict[str, Json]) -> str:
    """Of the content alone, so that other line endings or indentation do no harm."""
    return hashlib.sha256(json.dumps(header, sort_keys=True).encode()).hexdigest()


def _parse(folder: Path) -> dict[str, Json]:
    path = folder / HEADER
    try:
        header = json.loads(path.read_bytes())
        newer = header["format"] > FORMAT
        if not newer and {"file", "sha256"} - header["tensors"].keys():
            raise KeyError("tensors")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is cut off, damaged or not from unbraid. Copy the model again, or use another folder."
        ) from None
    if newer:
        raise InputError(
            f"{path} has format {header['format']}, and this unbraid reads up to format {FORMAT}. "
            "Upgrade unbraid."
        )
    return header
