"""Draws from a guide as the installed ArviZ's own container, and that container as a netCDF file."""

import io
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from unbraid.data.errors import InputError
from unbraid.data.files import write_atomically

Container: TypeAlias = Any
"""`arviz.InferenceData` or `xarray.DataTree`, whichever the installed ArviZ uses."""

_UNSAMPLED = ("observed_data", "constant_data", "predictions_constant_data")
_VARIATIONAL = {
    "inference_library": "pyro",
    "inference_method": "variational",
    "note": "Independent draws from a variational guide: R-hat and effective sample size do not apply.",
}


def to_container(
    groups: Mapping[str, Mapping[str, ArrayLike]],
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, object] | None = None,
    attrs: Mapping[str, object] | None = None,
    chains: int = 1,
) -> Container:
    """An `InferenceData` under ArviZ 0.23, and an `xarray.DataTree` under ArviZ 1.

    Args:
        groups: Arrays by group and variable. Those of `observed_data` and `constant_data` are kept as
            they are. All others come as `(draws, ...)` and gain a chain axis. Empty groups are left out.
        dims: The names of each variable's axes, apart from chain and draw.
        coords: The labels along each named axis. Axes without labels are numbered.
        attrs: Notes for the container and each group. Values that netCDF cannot hold become JSON text.
        chains: How many chains of equal length the draws are, one after the other.
    """
    notes = _VARIATIONAL | {key: _storable(value) for key, value in (attrs or {}).items()}
    datasets = {}
    for group in filter(groups.get, groups):
        try:
            datasets[group] = _dataset(group, groups[group], dims or {}, coords or {}, chains).assign_attrs(
                notes
            )
        except ValueError as error:
            raise InputError(f"The arrays and coords of {group} do not fit together: {error}") from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)  # both versions work here
        import arviz

    if arviz.__version__.startswith("0."):
        inference_data: Container = arviz.InferenceData
        return inference_data(attrs=notes, **datasets)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=notes), **datasets})


def write_netcdf(container: Container, path: str | os.PathLike[str]) -> Path:
    """Write a container for `arviz.from_netcdf`. An older file is replaced only by a whole one."""
    tree = container if isinstance(container, xr.DataTree) else container.to_datatree()
    tree.attrs = container.attrs
    packed = {}
    for node in tree.subtree:
        numbers = [name for name, values in node.data_vars.items() if values.dtype.kind in "biuf"]
        packed[node.path] = {name: {"zlib": True} for name in numbers}
    content = io.BytesIO()  # HDF5 crashes the interpreter if its own write fails, as on a full disk
    tree.to_netcdf(content, engine="h5netcdf", encoding=packed)
    write_atomically(Path(path), content.getvalue())
    return Path(path)


def _dataset(group: str, arrays: Mapping, dims: Mapping, coords: Mapping, chains: int) -> xr.Dataset:
    leading = [] if group in _UNSAMPLED else ["chain", "draw"]
    variables = {}
    for name, array in arrays.items():
        values = _plain(array).reshape(chains, -1, *np.shape(array)[1:]) if leading else _plain(array)
        unnamed = [f"{name}_dim_{axis}" for axis in range(values.ndim - len(leading))]
        variables[name] = [*leading, *dims.get(name, unnamed)], values
    dataset = xr.Dataset(variables)
    labels = {axis: _plain(coords.get(axis, range(size))) for axis, size in dataset.sizes.items()}
    return dataset.assign_coords(labels)


def _plain(values: object) -> np.ndarray:
    """An array that netCDF can hold: ids of mixed or arbitrary types become text."""
    array = np.asarray(values)
    return array.astype(str) if array.dtype == object else array


def _storable(value: object) -> str | float:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return value
    return json.dumps(value, default=str)
