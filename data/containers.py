"""The containers in which users hold data: any library's data frames, AnnData, torch's data sets, arrays."""

import math
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from unbraid.data.errors import InputError
from unbraid.data.files import DAMAGED
from unbraid.data.formats import suffix_of
from unbraid.data.ids import near_matches

if TYPE_CHECKING:
    import pyarrow
    from anndata import AnnData  # it need not be installed

MAX_ARRAY_BYTES = 16 * 2**30
"""The most that an array may take when it is unpacked or made dense."""
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def as_pandas(value: object) -> object:
    """A data frame or series of any library that narwhals knows, such as polars, as that of pandas.

    An index that pandas saved with the frame is restored. Anything else is returned as it is.
    """
    if isinstance(value, pd.DataFrame | pd.Series):
        return value
    found = nw.from_native(value, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    if isinstance(found, nw.Series):
        return _series(found)
    if not isinstance(found, nw.DataFrame):
        return value
    if found.implementation.is_pyarrow():
        frame = _from_arrow(found.to_native())
    else:
        frame = pd.DataFrame({name: _series(found.get_column(name)) for name in found.columns})
    if levels := [name for name in frame.columns if str(name).startswith("__index_level_")]:
        return frame.set_index(levels).rename_axis([None] * len(levels))
    return frame


def _from_arrow(table: "pyarrow.Table") -> pd.DataFrame:
    frame = table.to_pandas(integer_object_nulls=True)  # as floats, long ids would lose digits
    for column in (table.schema.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and column["name"] in frame:  # parquet keeps only text ones
            frame[column["name"]] = frame[column["name"]].astype("category")
    return frame


def _series(column: nw.Series) -> pd.Series:
    if column.dtype.is_nested() or (column.dtype.is_integer() and column.null_count()):
        return pd.Series(column.to_list(), dtype=object, name=column.name)  # long ids keep their digits
    return column.to_pandas()


def is_anndata(value: object) -> TypeGuard["AnnData"]:
    """Whether `value` is an AnnData, without importing its library."""
    return any(kind.__name__ == "AnnData" for kind in type(value).__mro__)


@contextmanager
def open_anndata(path: Path) -> Iterator["AnnData"]:
    """An .h5ad file. Its matrix stays on disk, and can be given to `as_array` within the block."""
    if not path.is_file():
        raise InputError(f"{path} is no file. Check the path, and unpack it if it lies in a zip.")
    try:
        import anndata
    except ImportError:
        raise InputError(f"Reading {path.name} needs the package anndata: pip install anndata.") from None
    try:
        data = anndata.read_h5ad(path, backed="r")
    except (*DAMAGED, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} cannot be read as AnnData: {error}. Check the file.") from None
    with closing(data.file):
        yield data


def obs_column(X: object, column: str, name: str) -> pd.Series:
    """The column of `obs` that the argument `name` names. `X` is an AnnData, its file, or its items."""
    if isinstance(X, str | os.PathLike) and suffix_of(os.fspath(X)) == ".h5ad":
        with open_anndata(Path(X).expanduser()) as data:
            return obs_column(data, column, name)
    obs = getattr(X, "obs", None)
    if not isinstance(obs, pd.DataFrame):
        raise InputError(
            f"{name} must be a list, array or Series, not str. Only the obs of an AnnData take a name."
        )
    if column not in obs.columns:
        hint = near_matches(column, map(str, obs.columns)) or f" Its columns are {list(obs.columns[:12])}."
        raise InputError(f"{name} is {column!r}, but X.obs has no such column.{hint}")
    return obs[column]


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


def as_array(X: object) -> np.ndarray:
    """An array, tensor, sparse matrix or nested list as an ndarray, sharing its memory where possible."""
    if hasattr(X, "detach"):
        tensor = X.detach().cpu()
        X = (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()
    elif hasattr(X, "toarray") or (hasattr(X, "to_memory") and not is_anndata(X)):
        X = _dense(X)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.nan, X.data) if np.ma.is_masked(X) else X.data
    elif isinstance(X, list | tuple) and X and hasattr(X[0], "detach"):
        X = [as_array(item) for item in X]
    check_container(X, "X")
    try:
        return np.asarray(X)
    except ValueError:
        raise InputError(
            "The items of X differ in shape. Give them one shape, or pass a folder of image files, "
            "which may differ in size."
        ) from None


def _dense(matrix: object) -> np.ndarray:
    """A sparse matrix, in memory or in an .h5ad file."""
    shape = getattr(matrix, "shape", ())
    size = math.prod(shape) * np.dtype(getattr(matrix, "dtype", float)).itemsize
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"The sparse matrix of shape {shape} would take {size:,} bytes when dense, and the limit is "
            f"{MAX_ARRAY_BYTES:,}. Keep fewer columns, such as the 2,000 most variable genes."
        )
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    return matrix.toarray()  # type: ignore[attr-defined]


def check_container(values: object, name: str) -> None:
    """Refuse what does not lead to plain values within a few steps. NumPy would walk through all of it."""
    entry = values
    for _ in range(8):
        if isinstance(entry, str | bytes | memoryview) or any(hasattr(entry, p) for p in _ARRAY_PROTOCOLS):
            return
        if isinstance(entry, Mapping):
            break
        if not (hasattr(entry, "__len__") and hasattr(entry, "__getitem__") and len(entry)):
            return
        try:
            entry = entry[0]
        except (KeyError, IndexError, TypeError, ValueError):
            break
    kind = type(values).__name__
    if isinstance(values, list | tuple):
        kind += f" of {type(values[0]).__name__}"
    remedy = f"Pass {name}.to_pandas()." if hasattr(values, "to_pandas") else "Give a DataFrame or an array."
    raise InputError(f"{name} has the type {kind}, which is not read.", remedy)
