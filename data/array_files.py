"""Arrays from .npy and .npz files. Pickled content is never loaded."""

import io
from pathlib import Path

import numpy as np

from unbraid.data.errors import InputError, naming
from unbraid.data.files import DAMAGED, read_bytes
from unbraid.data.item_base import check_unique, listed
from unbraid.data.tables.cells import as_text

MAX_NPZ_BYTES = 16 * 2**30
_USUAL_KEYS = ("x", "images", "features")


def read_array(path: Path, key: str | None) -> tuple[np.ndarray, list[str] | None]:
    """The array in a file, and the ids if an .npz has an array "ids". An .npy on disk is memory-mapped."""
    try:
        source = path if path.is_file() else io.BytesIO(read_bytes(path))
        loaded = np.load(source, mmap_mode="r" if source is path else None, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        with loaded:
            return _from_npz(loaded, path.name, key)
    except InputError:
        raise
    except (*DAMAGED, ValueError) as error:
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
    usual = keys if len(keys) == 1 else [other for other in keys if other.lower() in _USUAL_KEYS]
    found = usual if key is None else [other for other in keys if other == key]
    if len(found) != 1:
        raise InputError(f"{name} holds the arrays {listed(keys)}.", naming("Name one with {key=}."))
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
