"""Training batches. Batch number `index` depends on the seed alone, so a run can resume anywhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unbraid.data.augment import Augmentation


class Store:
    """Rows of `x` as tensors on a device.

    On a GPU they stay there if they take at most a quarter of its free memory. Otherwise each
    batch is read from `rows`, which may be far larger than memory.
    """

    def __init__(self, rows: Any, device: torch.device, augment: Sequence[Augmentation] = ()) -> None:
        self.rows, self.device, self.augment = rows, device, augment
        self.resident: Tensor | None = None
        if device.type == "cuda" and 4 * np.prod(rows.shape) <= torch.cuda.mem_get_info(device)[0] / 4:
            self.resident = torch.empty(rows.shape, device=device)
            for start in range(0, len(rows), 1024):
                self.resident[start : start + 1024] = to_device(rows[start : start + 1024], device)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: np.ndarray) -> Tensor:
        if self.resident is None:
            x = to_device(self.rows[positions], self.device)
        else:
            x = self.resident[to_device(positions, self.device)]
        for change in self.augment:
            x = change(x)
        return x


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A tensor on `device`, floats in torch's default type, sent without waiting for the device."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    tensor = tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class _Epochs:
    """An endless run of shuffled passes over `positions`. A batch may span two, so none is short."""

    def __init__(self, positions: np.ndarray, size: int, *key: int) -> None:
        self.positions, self.size, self.key = positions, size, key
        self.epoch, self.order = -1, positions

    def __call__(self, index: int) -> np.ndarray:
        start, taken = index * self.size, [self.positions[:0]]
        while start < (index + 1) * self.size:
            epoch, offset = divmod(start, len(self.positions))
            if epoch != self.epoch:
                self.epoch = epoch
                self.order = np.random.default_rng([*self.key, epoch]).permutation(self.positions)
            taken.append(self.order[offset : offset + (index + 1) * self.size - start])
            start += len(taken[-1])
        return np.concatenate(taken)


class RowBatches:
    """Batches for DIVA from the rows at `positions`; `y` is -1 where unlabelled.

    Labelled rows fill at least half of a batch, however rare they are. `share` undoes that, so
    that a batch estimates the mean of Eq. 4 over all rows without bias.
    """

    def __init__(
        self,
        store: Store,
        y: np.ndarray,
        d: np.ndarray,
        positions: np.ndarray,
        size: int,
        seed: int,
        per_row: dict[str, np.ndarray] | None = None,
    ) -> None:
        self.store, self.per_row = store, {"d": d, "y": y} | (per_row or {})
        strata = positions[y[positions] >= 0], positions[y[positions] < 0]
        wanted = min(
            max(round(size * len(strata[0]) / len(positions)), size // 2), size - bool(len(strata[1]))
        )
        sizes = min(max(wanted, 1), len(strata[0])), min(max(size - wanted, 1), len(strata[1]))
        self.strata = [
            _Epochs(rows, k, seed, i) for i, (rows, k) in enumerate(zip(strata, sizes, strict=True))
        ]
        shares = [len(rows) / len(positions) / max(k, 1) for rows, k in zip(strata, sizes, strict=True)]
        self.share = to_device(np.repeat(shares, sizes), store.device)
        self.labelled = to_device(np.repeat([True, False], sizes), store.device) if sizes[1] else None

    def __call__(self, index: int) -> dict[str, Any]:
        rows = np.concatenate([stratum(index) for stratum in self.strata])
        columns = {name: to_device(values[rows], self.store.device) for name, values in self.per_row.items()}
        return {"x": self.store[rows], "labelled": self.labelled, "share": self.share} | columns


class PairBatches:
    """Batches for ROVAE: `size` random votes, their items, and some further items.

    Each distinct item is encoded once. Often compared items turn up more often, so `share` is
    the inverse of an item's chance to be in a batch, over the number of items: a batch then
    estimates Eq. 6's mean over items without bias.

    The columns `of_items` hold positions of items, such as teammates. Like `pairs`, they bring their items
    into the batch, and come as positions in it.
    """

    def __init__(
        self,
        store: Store,
        pairs: np.ndarray,
        per_vote: dict[str, np.ndarray],
        per_item: dict[str, np.ndarray],
        size: int,
        seed: int,
        of_items: Sequence[str] = (),
    ) -> None:
        self.store, self.pairs, self.per_vote, self.per_item = store, pairs, per_vote, per_item
        self.positions = {"pairs": pairs} | {name: per_vote[name] for name in of_items}
        self.size, self.further, self.seed = size, max(size // 3, 1), seed
        n = len(store)
        named = sum(np.bincount(column.ravel(), minlength=n) for column in self.positions.values())
        in_a_vote = np.minimum(named / len(pairs), 1)
        self.share = 1 / (n * (1 - (1 - in_a_vote) ** size * (1 - 1 / n) ** self.further))

    def __call__(self, index: int) -> dict[str, Any]:
        random = np.random.default_rng([self.seed, index])
        votes = random.integers(len(self.pairs), size=self.size)
        further = random.integers(len(self.store), size=self.further)
        named = {name: column[votes] for name, column in self.positions.items()}
        items = np.unique(np.concatenate([further, *(column.ravel() for column in named.values())]))
        arrays = {"share": self.share[items]}
        arrays |= {name: values[votes] for name, values in self.per_vote.items()}
        arrays |= {name: np.searchsorted(items, column) for name, column in named.items()}
        arrays |= {name: values[items] for name, values in self.per_item.items()}
        tensors = {name: to_device(values, self.store.device) for name, values in arrays.items()}
        return {"x": self.store[items]} | tensors


class FeaturelessBatches:
    """Batches of `size` votes on items without features, all of which are in every batch.

    With alpha and beta at 1, the loss is the exact negative ELBO over the number of votes.
    """

    def __init__(
        self,
        n_items: int,
        pairs: np.ndarray,
        per_vote: dict[str, np.ndarray],
        size: int,
        seed: int,
        device: torch.device,
        per_item: dict[str, np.ndarray] | None = None,
    ) -> None:
        self.per_item = {name: to_device(values, device) for name, values in (per_item or {}).items()}
        self.per_vote, self.device = per_vote | {"pairs": pairs}, device
        self.votes = _Epochs(np.arange(len(pairs)), min(size, len(pairs)), seed)
        self.share = torch.full((n_items,), 1 / len(pairs), device=device)

    def __call__(self, index: int) -> dict[str, Any]:
        votes = self.votes(index)
        tensors = {name: to_device(values[votes], self.device) for name, values in self.per_vote.items()}
        return {"x": None, "share": self.share} | self.per_item | tensors
