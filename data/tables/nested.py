"""Fields inside the objects and lists of a JSON or parquet table, named by paths such as `data.image`."""

import re
from collections.abc import Iterable, Iterator
from typing import TypeGuard

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, warn

_SAMPLED_ROWS = 20
_MAX_DEPTH = 8
_NUMBER = re.compile(r"-?\d+")
_UPLOAD = re.compile(r"^/data/upload/\d+/[0-9a-f]{8}-")


def nested_paths(frame: pd.DataFrame) -> tuple[str, ...]:
    """The paths of the nested fields in the first rows."""
    head = frame.head(_SAMPLED_ROWS).loc[:, (frame.dtypes == "object").to_numpy()]
    found = (path for label, cells in head.items() for cell in cells for path in _paths(cell, f"{label}"))
    return tuple(dict.fromkeys(found))


def _paths(value: object, path: str, depth: int = 0) -> Iterator[str]:
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        for key, inner in value.items():
            yield from _paths(inner, f"{path}.{key}", depth + 1)
    elif _is_list(value) and len(value) and isinstance(value[0], dict) and depth < _MAX_DEPTH:
        yield from _paths(value[0], path, depth + 1)
    elif depth:
        yield path


def _is_list(value: object) -> TypeGuard[list]:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def unnest(frame: pd.DataFrame, fields: Iterable[object], name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Give each of the nested `fields` a column. Names that lead to no nested field are passed over.

    A list on the way gives a row for each of its entries, unless a number picks one: `messages.-1.text`.

    Returns:
        The frame without the columns that held these fields, and for each row the one that it came from.
    """
    headers = list(frame.columns)
    paths = [field for field in fields if isinstance(field, str) and field not in frame.columns]
    paths = [path for path in dict.fromkeys(paths) if headers.count(path.partition(".")[0]) == 1]
    rows = np.arange(len(frame))
    columns: dict[str, pd.Series] = {}
    spread: list[str] = []
    for path in paths:
        parent, *keys = path.split(".")
        columns.setdefault(parent, pd.Series(frame[parent].to_numpy(dtype=object)[rows], dtype=object))
        for key in keys:
            while not _NUMBER.fullmatch(key) and columns[parent].map(_is_list).any():
                entries = columns[parent].explode()
                if len(entries) > len(rows):
                    _check_one_branch(parent, spread, name)
                    spread.append(parent)
                rows = rows[entries.index]
                columns = {at: cells[entries.index].reset_index(drop=True) for at, cells in columns.items()}
                columns[parent] = entries.reset_index(drop=True)
            child = f"{parent}.{key}"
            if child not in columns:
                columns[child] = pd.Series([_inside(cell, key) for cell in columns[parent]], dtype=object)
            parent = child
    found = {path: _file_names(columns[path], path, name) for path in paths if columns[path].notna().any()}
    if not found:
        return frame, np.arange(len(frame))
    holders = list({path.partition(".")[0] for path in found})
    return frame.drop(columns=holders).iloc[rows].assign(**found), rows


def _inside(value: object, key: str) -> object:
    if isinstance(value, dict):
        if key in value:
            return value[key]
        start = f"{key}."  # a key may hold a dot itself
        return {at.removeprefix(start): value[at] for at in value if str(at).startswith(start)} or None
    if _is_list(value) and -len(value) <= int(key) < len(value):
        return value[int(key)]
    return None


def _check_one_branch(path: str, spread: list[str], name: str) -> None:
    for other in spread:
        if not f"{path}.".startswith(f"{other}."):
            raise InputError(
                f"{name}: {other!r} and {path!r} are separate lists, so their entries cannot be paired. "
                f"Pick one entry of either by its number, as in '{path}.0', or '{path}.-1' for the last."
            )


def _file_names(cells: pd.Series, path: str, name: str) -> np.ndarray:
    """Label Studio gives each upload of a file another prefix, which would make one item many."""
    values = cells.to_numpy(dtype=object, copy=True)
    uploads = [row for row, cell in enumerate(values) if isinstance(cell, str) and _UPLOAD.match(cell)]
    values[uploads] = [_UPLOAD.sub("", cell) for cell in values[uploads]]
    for row in uploads[:1]:
        example = f"so {cells[row]!r} is {values[row]!r}. Different files must have different names."
        warn(f"{name}: uploads in {path!r} go by their own file names,", example)
    return values
