"""The door for items: whatever a user passes as `X` is checked here and becomes `Items`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from unbraid.data.array_files import read_array
from unbraid.data.containers import as_array, as_pandas, is_anndata, is_dataset, open_anndata, read_dataset
from unbraid.data.errors import Argument, InputError, listed, naming, warn
from unbraid.data.features.items import FeatureItems, is_id_header
from unbraid.data.features.reader import LINES_OF_TEXT, Columns, IdColumn, check_header, feature_items
from unbraid.data.files import Files
from unbraid.data.formats import check_format
from unbraid.data.ids import match_ids
from unbraid.data.images.decoding import SUFFIXES
from unbraid.data.images.files import ImageFiles
from unbraid.data.images.items import image_array
from unbraid.data.item_base import Items, as_ids
from unbraid.data.tables.cells import as_text, several
from unbraid.data.tables.reader import read_table
from unbraid.data.texts import Texts, holds_texts

if TYPE_CHECKING:
    from anndata import AnnData

__all__ = ["Items", "as_array", "as_items", "read_items"]

_SHAPES = "features (n, F) or images (n, H, W), (n, C, H, W) or (n, H, W, C)"


def as_items(
    X: object, *, layout: str | None = None, columns: object = None, allow_repeats: bool = False
) -> Items:
    """Check `X` and wrap it, without changing it.

    Args:
        X: An array, tensor or nested list of images or features; a data frame; a list or Series of texts;
            an AnnData; a torch data set; a path for `read_items`; or `Items`. The ids are the index of
            pandas, or an id column in a library without an index, such as polars.
        layout: "NHW", "NCHW" or "NHWC", the axes of images whose shape leaves them in doubt.
        columns: For images, a table of further features with a row for each id. It needs a `backbone`.
        allow_repeats: Accept an id in several rows, as in `X.loc[winners]`.

    Returns:
        The items, which every estimator takes as `X`.
    """
    if columns is not None:
        return _with_columns(as_items(X, layout=layout), as_items(columns))
    if isinstance(X, Items):
        if len(X) == 0:
            raise InputError(f"No item of {X.name} was taken. Give at least one.")
        return X
    if isinstance(X, str | os.PathLike):
        return read_items(X, layout=layout)
    if is_anndata(X):
        return _from_anndata(X, "X")
    if is_dataset(X):
        array, labels = read_dataset(cast(Sequence, X))
        items = _from_array(array, "the data set", layout)
        items.labels = labels
        return items
    given = as_pandas(X)
    if isinstance(given, pd.DataFrame):
        return _from_frame(given if given is X else _indexed(given, allow_repeats), allow_repeats)
    if holds_texts(given):
        return Texts(given, allow_repeats)
    return _from_array(as_array(given), "X", layout)


def read_items(
    path: object,
    *,
    size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    skip_unreadable: bool = False,
    id: IdColumn = None,
    features: Columns | None = None,
    exclude: Columns = (),
    categorical: Columns = (),
    decimal: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip_lines: int = 0,
    key: str | None = None,
    layout: str | None = None,
    columns: str | os.PathLike[str] | None = None,
) -> Items:
    """Read a folder or zip of images, one image, an .npy, .npz or .h5ad file, or a table of features.

    Image files are turned upright, and transparency becomes white. In 16-bit files the brightest value
    decides the depth, so white is 4095 for a 12-bit camera. Signed files, as from CT, are scaled from their
    lowest to their highest value. In a table, closing rows that start with `Mean` or `Total` are not items.

    Args:
        path: It may lead into a zip, as in `archive.zip/images`. A data frame is read as its file would be,
            and anything else in memory as by `as_items`.
        size: The side, or (height, width), that image files are scaled to. By default their own size
            if they share one of at most 64 pixels, and otherwise 64 on the long side.
        channels: 1 or 3 for image files. By default 3 if any of them has colour.
        skip_unreadable: Leave out unreadable images or corrupt lines, with a warning.
        id: A table's id column, by header or position; False if it has none. By default it is a
            column with a header such as `id` or `file`, one of texts that all differ, or a first column
            that numbers the rows.
        features: The columns to use. By default all but the ids and `exclude`.
        exclude: Columns that must not become features, such as labels and outcomes.
        categorical: Columns that hold categories although they look like numbers.
        header: Whether a table's first row names its columns, where that is in doubt.
        separator, encoding, sheet, skip_lines, decimal: As for `read_comparisons`.
        key: The array to use from an .npz file that has several.
        layout: The axes of an array of images, as for `as_items`.
        columns: For images, a table of further features, which the options for tables then describe.

    Returns:
        The items, which every estimator takes as `X`.
    """
    for_images: dict = {"size": size, "channels": channels}
    for_arrays: dict = {"key": key, "layout": layout}
    dialect: dict = {"separator": separator, "encoding": encoding, "sheet": sheet, "decimal": decimal}
    for_tables: dict = {"id": id, "features": features, "header": header, **dialect}
    for_tables |= {"exclude": several(exclude) or None, "categorical": several(categorical) or None}
    if columns is not None:
        beside = read_items(columns, skip_unreadable=skip_unreadable, skip_lines=skip_lines, **for_tables)
        images = read_items(path, skip_unreadable=skip_unreadable, **for_images, **for_arrays)
        return _with_columns(images, beside)

    source = as_pandas(path)
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
        if not source.is_dir():
            check_format(source)
        if _holds_images(source):
            _refuse_options(for_arrays | for_tables, f"the image files of {source}")
            return ImageFiles(source, size, channels, skip_unreadable)
        if source.suffix.lower() in (".npy", ".npz"):
            _refuse_options(for_images | for_tables, f"the array in {source}")
            array, ids = read_array(source, key)
            return _from_array(array, source.name, layout, ids)
        if source.suffix.lower() == ".h5ad":
            _refuse_options(for_images | for_arrays | for_tables, f"the AnnData in {source}")
            with open_anndata(source) as data:
                return _from_anndata(data, source.name)
    elif not isinstance(source, pd.DataFrame):
        _refuse_options(for_images | for_tables | {"key": key}, f"items of the type {type(path).__name__}")
        return as_items(source, layout=layout)

    _refuse_options(for_images | for_arrays, "a table")
    fields = [id, *several(features), *several(categorical)]
    try:
        raw = read_table(
            source, header=False, skip_bad=skip_unreadable, fields=fields, skip_lines=skip_lines, **dialect
        )
        table = raw if header is False else raw.with_header()
    except InputError as error:
        if isinstance(source, Path) and source.suffix.lower() == ".txt" and separator is None:
            raise InputError(error, LINES_OF_TEXT) from None
        raise
    if header is None and not raw.has_header:
        check_header(table)
    return feature_items(table, id, features, exclude, categorical)


def _holds_images(path: Path) -> bool:
    if path.is_dir() or path.suffix.lower() in (".zip", *SUFFIXES):
        return True
    if path.exists():
        return False
    with Files(path) as files:  # missing, or inside a zip, where a folder's name may have a dot too
        return files.root == files.path


def _refuse_options(options: Mapping[str, object], source: str) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(Argument(given[0]), f"does not apply to {source}. Leave it out.")


def _from_array(array: np.ndarray, name: str, layout: str | None, ids: Sequence[str] | None = None) -> Items:
    if array.ndim == 0:
        raise InputError(
            f"{name} has the type {type(array.item()).__name__}. Give a path, a DataFrame, {_SHAPES}."
        )
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}. Give {_SHAPES}.")
    if array.ndim not in (2, 3, 4):
        hint = ""
        if array.ndim == 1 and array.dtype.kind in "biuf":
            hint = "Reshape your data: X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one item."
        raise InputError(f"{name} has shape {array.shape}. Give {_SHAPES}.", hint)
    if array.dtype.kind not in "biuf":
        array = _as_floats(array, name)
    ids = ids or [str(row) for row in range(len(array))]
    if array.ndim > 2 or layout is not None:
        return image_array(array, ids, name, layout)
    if np.isinf(array).any():
        row, column = np.argwhere(np.isinf(array))[0]
        raise InputError(f"{name}, row {row}: column {column} is infinite. Give a finite value, or NaN.")
    columns = [f"x{column}" for column in range(array.shape[1])]
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return FeatureItems(pd.DataFrame(native, columns=columns, copy=False), ids, name, columns, named=False)


def _as_floats(array: np.ndarray, name: str) -> np.ndarray:
    problem = f"{array.dtype} values"
    if array.dtype.kind in "OU":
        try:
            return np.where(pd.isna(array), np.nan, array.astype(object)).astype(float)
        except (TypeError, ValueError) as error:
            problem = f"something other than numbers ({error})"
    raise InputError(f"{name} holds {problem}. Give real numbers, or a DataFrame for text columns.")


def _with_columns(images: Items, table: Items) -> Items:
    """The images, with the row of `table` that has each one's id."""
    if images.kind != "images" or not isinstance(table, FeatureItems):
        raise InputError(
            naming("{columns=} is for a table of features beside images."),
            "Beside texts or other features, put the columns in the same table.",
        )
    found = match_ids(table.ids, images.ids, where=table.where, skip_unknown=True)
    rows = np.full(len(images), -1)
    for row in np.flatnonzero(found >= 0).tolist():
        if rows[found[row]] >= 0:
            raise InputError(f"{table.where(row)}: {images.ids[found[row]]!r} has a row already. Keep one.")
        rows[found[row]] = row
    if absent := [images.ids[position] for position in np.flatnonzero(rows < 0)]:
        raise InputError(
            f"{table.name} has no row for {len(absent):,} image(s), such as {listed(absent, 3)}. Its ids are "
            f"like {listed(table.ids, 3)}. Give each image a row; its cells may be empty."
        )
    items = images.take(slice(None))
    items.beside = table.take(rows)
    return items


def _from_anndata(data: "AnnData", name: str) -> Items:
    if (data.isbacked and "X" not in data.file) or data.X is None:
        raise InputError(
            f"{name} has no matrix X. Load it, and set X to a layer, as data.X = data.layers[name]."
        )
    ids = as_ids(data.obs.index, f"{name}, row", "Call its obs_names_make_unique().")
    columns = as_ids(data.var_names, f"{name}, column", "Call its var_names_make_unique().")
    values = as_array(data.X)
    if values.size == 0:
        raise InputError(f"{name} is empty: its shape is {values.shape}.")
    items = FeatureItems(pd.DataFrame(values, columns=columns, copy=False), ids, name, columns)
    items.obs = data.obs
    return items


def _indexed(frame: pd.DataFrame, allow_repeats: bool) -> pd.DataFrame:
    """A frame from a library that has no index, with its id column as the index."""
    named = [header for header in frame.columns if is_id_header(header)]
    found = [header for header in named if header.casefold() == "id"]
    found = found or [header for header in named if frame[header].is_unique]
    if not found:
        return frame
    as_ids(frame[found[0]], "X, row", f"Give each row its own {found[0]!r}, or drop it.", allow_repeats)
    return frame.set_index(found[0])


def _from_frame(frame: pd.DataFrame, allow_repeats: bool) -> Items:
    if frame.empty:
        raise InputError(f"X is empty: its shape is {frame.shape}. Give one row of features per item.")
    remedy = "The index holds the ids: make it unique, for example with X.reset_index(drop=True)."
    ids = as_ids(frame.index, "X, row", remedy, allow_repeats)
    frame = frame.set_axis([as_text(header) for header in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"X has more than one column named {repeated!r}. Give each its own name.")
    id_columns = [header for header in frame.columns if is_id_header(header)]
    columns = [header for header in frame.columns if header not in id_columns]
    if not columns:
        raise InputError(f"X has only id columns ({listed(id_columns)}). Add columns of features.")
    if id_columns:
        warn(
            f"X: left out {listed(id_columns)}, since ids are not features. The ids of a DataFrame are its "
            f"index: use X.set_index({id_columns[0]!r}), or rename the column if it is a feature."
        )
    items = FeatureItems(frame, ids, "X", columns)
    for column in columns:
        if frame[column].dtype.kind == "f":
            items.numbers(column)  # refuses infinite values
    return items
