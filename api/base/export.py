"""Draws from a fitted estimator, gathered for ArviZ."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from unbraid.analysis.containers import Container, to_container
from unbraid.base import arguments
from unbraid.base.types import Selection
from unbraid.data.errors import InputError
from unbraid.data.ids import match_ids
from unbraid.inference.types import Site

MAX_NUMBERS = 500_000_000  # in all variables together: 2 GB
_NUMBERS_AT_ONCE = 2_000_000
_DIMS = {"items": "item", "rows": "item", "votes": "comparison", "annotators": "annotator"}


class Collector:
    """Fills one array for each variable, a batch of draws at a time.

    The first batch shows how large all will be, and the whole arrays are made only with the second.
    """

    def __init__(self, draws: int, var_names: Sequence[str] | None, unless_named: Sequence[str] = ()) -> None:
        self.draws, self.unless_named = arguments.whole("draws", draws), unless_named
        self.var_names = [var_names] if isinstance(var_names, str) else var_names
        self.groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        self.dims: dict[str, list[str]] = {}
        self.offered: dict[str, None] = {}
        self.numbers_per_draw = 0

    def wants(self, name: str) -> bool:
        self.offered[name] = None
        return name not in self.unless_named if self.var_names is None else name in self.var_names

    def batches(self, numbers_per_draw: int) -> list[slice]:
        size = max(_NUMBERS_AT_ONCE // max(numbers_per_draw, 1), 1)
        return [slice(start, min(start + size, self.draws)) for start in range(0, self.draws, size)]

    def check_size(self, numbers_per_draw: int) -> None:
        """Refuse an export whose variables have that many numbers in each draw, if it is too large."""
        if self.draws * numbers_per_draw > MAX_NUMBERS:
            raise InputError(
                f"{self.draws:,} draws would be at least {self.draws * numbers_per_draw:,} numbers, and the",
                f"limit is {MAX_NUMBERS:,}. Ask for fewer draws, rows or variables.",
            )

    def add(self, group: str, name: str, draws: slice, value: Tensor, dim: str | None) -> None:
        if not self.wants(name):
            return
        values = value.cpu().numpy()
        arrays = self.groups[group]
        if name not in arrays:
            self.numbers_per_draw += values[0].size
            self.check_size(self.numbers_per_draw)
            arrays[name] = values.astype(np.float32 if value.is_floating_point() else values.dtype)
            axes = [dim] if dim else []
            self.dims[name] = axes + [f"{name}_dim_{i}" for i in range(values.ndim - 1 - len(axes))]
        else:
            self.whole(group, name)[draws] = values

    def whole(self, group: str, name: str) -> np.ndarray:
        """The array for all draws of a variable whose first batch has been added."""
        first = self.groups[group][name]
        if len(first) < self.draws:
            self.groups[group][name] = np.empty((self.draws, *first.shape[1:]), first.dtype)
            self.groups[group][name][: len(first)] = first
        return self.groups[group][name]

    def container(
        self, coords: dict[str, object], model: str, chains: int = 1, notes: dict | None = None
    ) -> Container:
        for name in self.var_names or ():
            arguments.one_of("var_names", name, self.offered)
        return to_container(self.groups, self.dims, coords, {"model": model} | (notes or {}), chains)


def selection(name: str, wanted: Selection, ids: Sequence[str] | None, n: int) -> np.ndarray:
    """Positions from ids, positions, a mask or a slice; all `n` for None."""
    if wanted is None or isinstance(wanted, slice):
        return np.arange(n)[wanted or slice(None)]
    wanted = np.atleast_1d(wanted)
    if wanted.dtype.kind in "OU" and ids is not None:
        return match_ids([str(item) for item in wanted], ids)
    try:
        positions = np.arange(n)[wanted]
    except IndexError as error:
        raise InputError(f"{name} must be positions below {n}, or a mask: {error}.") from None
    if not len(positions):
        raise InputError(f"{name} selects nothing. Leave it out to get all.")
    return positions


def dim_of(site: Site) -> str | None:
    plates = [frame.name for frame in site["cond_indep_stack"] if frame.name != "draws"]
    return _DIMS.get(plates[0], plates[0]) if plates else None
