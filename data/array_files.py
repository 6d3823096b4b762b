"""Arrays from .npy and .npz files. Pickled content is never loaded."""

from __future__ import annotations

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from unbraid.data.errors import InputError
from unbraid.data.features.items import as_text
from unbraid.data.files import Files
from unbraid.data.item_base import check_unique, listed

MAX_NPZ_BYTES = 16 * 2**30
_USUAL_KEYS = ("x", "images", "features")


def read_array(path: Path, key: str | None) -> tuple[np.ndarray, list[str] | None]:
    """The array in a file, and the ids if an .npz has an array "ids". An .npy on disk is memory-mapped."""
    try:
        if path.is_file():
            loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        else:
            with Files(path) as files:
                loaded = np.load(io.BytesIO(files.read(path.name)), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        with loaded:
            return _from_npz(loaded, path.name, key)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        pickled = "pickle" in str(error) or "Python objects" in str(error)
        reason = "it is not a plain array, and Python objects are never loaded" if pickled else error
        raise InputError(f"{path} cannot be read: {reason}. Save numbers with numpy.save.") from None


def _from_npz(
    archive: np.lib.npyio.NpzFile, name: str, key: str | None
) -> tuple[np.ndarray, list[str] | None]:
    assert archive.zip is not None
    if sum(member.file_size for member in archive.zip.infolist()) > MAX_NPZ_BYTES:
        raise InputError(
            f"{name} unpacks to more than {MAX_NPZ_BYTES:,} bytes, which is the limit. "
            "Save the array as .npy, which is read in batches."
        )
    keys = [other for other in archive.files if other != "ids"]
    if key is not None:
        found = [key] if key in keys else []
    else:
        found = keys if len(keys) == 1 else [other for other in keys if other.lower() in _USUAL_KEYS]
    if len(found) != 1:
        raise InputError(f"{name} holds the arrays {listed(keys)}. Name one of them with the option key.")
    array = np.asarray(archive[found[0]])
    if "ids" not in archive.files:
        return array, None
    labels = archive["ids"]
    if labels.shape != array.shape[:1]:
        raise InputError(
            f"{name}: 'ids' has shape {labels.shape} and the items {array.shape}. Give one id each."
        )
    ids = [as_text(label) for label in labels]
    check_unique(ids, lambda row: f"{name}, row {row}", "Give each item its own id.")
    return array, ids
