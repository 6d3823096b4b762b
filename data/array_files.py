"""Arrays from .npy and .npz files. Pickled content is never loaded."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from unbraid.data.containers import MAX_ARRAY_BYTES
from unbraid.data.errors import InputError, listed, naming
from unbraid.data.files import DAMAGED, read_bytes
from unbraid.data.item_base import as_ids

_USUAL_KEYS = ("x", "images", "features")


def read_array(path: Path, key: str | None) -> tuple[np.ndarray, list[str] | None]:
    """The array in a file, and the ids if an .npz has an array "ids". An .npy on disk is memory-mapped."""
    with _opened(path) as loaded:
        if isinstance(loaded, np.ndarray):
            return loaded, None
        keys = [other for other in loaded.files if other != "ids"]
        usual = keys if len(keys) == 1 else [other for other in keys if other.lower() in _USUAL_KEYS]
        found = usual if key is None else [other for other in keys if other == key]
        if len(found) != 1:
            raise InputError(f"{path.name} holds the arrays {listed(keys)}.", naming("Name one with {key=}."))
        array = np.asarray(loaded[found[0]])
        labels = loaded.get("ids")
    if labels is None:
        return array, None
    if labels.shape != array.shape[:1]:
        raise InputError(f"{path.name}: 'ids' has shape {labels.shape}, but the items have {array.shape}.")
    return array, as_ids(labels, f"{path.name}, row", "Give each item its own id.")


def read_vectors(path: Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Arrays with one value for each item, as columns. That of an .npy file is called "label".

    From an .npz come the arrays with these `names`, and all other such arrays that are as long.
    """
    with _opened(path) as loaded:
        arrays = {"label": loaded} if isinstance(loaded, np.ndarray) else loaded
        for name in names:
            if name not in arrays:
                raise InputError(f"{path.name} has no array {name!r}. It holds {listed(list(arrays))}.")
        vectors = {}
        for name in dict.fromkeys([*names, *arrays]):
            array = np.asarray(arrays[name])
            if array.ndim == 1 or array.shape[1:] == (1,):
                vectors[name] = array.ravel()
            elif name in names or len(arrays) == 1:
                raise InputError(
                    f"{path.name}: {name!r} has the shape {array.shape}. Give one value for each item."
                )
    lengths = {len(vectors[name]) for name in names or vectors}
    if len(lengths) != 1:
        remedy = naming("Name arrays that have one value for each item, with {label=} and {domain=}.")
        raise InputError(f"{path.name} holds the arrays {listed(list(arrays))}.", remedy)
    return {name: values for name, values in vectors.items() if len(values) in lengths}


@contextmanager
def _opened(path: Path) -> Iterator[np.ndarray | np.lib.npyio.NpzFile]:
    try:
        source = path if path.is_file() else io.BytesIO(read_bytes(path))
        loaded = np.load(source, mmap_mode="r" if source is path else None, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            yield loaded
            return
        with loaded:
            if sum(member.file_size for member in loaded.zip.infolist()) > MAX_ARRAY_BYTES:
                raise InputError(
                    f"{path.name} unpacks to more than {MAX_ARRAY_BYTES:,} bytes, which is the limit. "
                    "Save the array as .npy, which is read in batches."
                )
            yield loaded
    except InputError:
        raise
    except (*DAMAGED, ValueError) as error:
        pickled = "pickle" in str(error) or "Python objects" in str(error)
        reason = "it is not a plain array, and Python objects are never loaded" if pickled else error
        raise InputError(f"{path} cannot be read: {reason}. Save numbers with numpy.save.") from None
