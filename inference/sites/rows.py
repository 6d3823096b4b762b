"""The rows of a fit or of a new site, and how a classifier reads them a few at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unbraid.data.preprocessing import Rows

Network = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From rows to their class logits and their `z_y`. All three are on the CPU."""

_MOST_SITES = 100
_CHUNK_NUMBERS = 2**20


@dataclass(frozen=True)
class LabelledRows:
    """All rows with their classes `y`, which are -1 where unknown, and their domains `d`.

    Only the rows at `positions` are to be used.
    """

    rows: Rows
    y: np.ndarray
    d: np.ndarray
    positions: np.ndarray

    def at(self, positions: np.ndarray) -> Self:
        """The same data, of which other rows are to be used."""
        return replace(self, positions=positions)

    def labelled(self) -> Self:
        """The rows that have a class."""
        return self.at(self.positions[self.y[self.positions] >= 0])

    def labels(self) -> Tensor:
        """The classes of the rows."""
        return torch.from_numpy(self.y[self.positions]).long()

    def some(self, seed: int) -> Self:
        """A bounded random choice of the rows, from a bounded number of sites, with rows of every class."""
        random = np.random.default_rng([seed, 11])
        n_classes = max(self.y.max() + 1, 1)
        most = int(np.clip(2e6 // max(np.prod(self.rows.shape[1:]), n_classes), 2000, 10_000))
        of_each = int(np.clip(2e6 // n_classes**2, 2, 10))
        shuffled = random.permutation(self.positions)
        sites = random.permutation(np.unique(self.d[self.positions]))[:_MOST_SITES]
        chosen = [shuffled[np.isin(self.d[shuffled], sites)][:most]]
        chosen += [shuffled[self.y[shuffled] == label][:of_each] for label in range(n_classes)]
        return self.at(np.unique(np.concatenate(chosen)))

    def read(self, network: Network) -> tuple[Tensor, Tensor]:
        """The logits and the features of the rows, as from `read`."""
        parts = [read(network, x) for _, x in chunks(self.rows, self.positions)]
        logits, features = zip(*parts, strict=True)
        return torch.cat(logits), torch.cat(features)


def chunks(rows: Rows, positions: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Some positions at a time, each with its rows."""
    if positions is None:
        positions = np.arange(len(rows))
    size = max(_CHUNK_NUMBERS // int(np.prod(rows.shape[1:])), 1)
    for start in range(0, len(positions), size):
        at = positions[start : start + size]
        yield at, torch.from_numpy(rows[at]).to(torch.get_default_dtype())


def thumbnails(x: Tensor, side: int = 32) -> Tensor:
    """Images at no more than `side` pixels a side."""
    return F.adaptive_avg_pool2d(x, (min(side, x.shape[-2]), min(side, x.shape[-1])))


def read(network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's logits and its features: a table's own columns, or an image's `z_y` and a tiny copy."""
    logits, z_y = network(x)
    if x.dim() == 2:
        return logits, x
    return logits, torch.cat([z_y.reshape(len(x), -1), thumbnails(x, 8).flatten(1)], 1)


def with_labels(evidence: Tensor, y: Tensor) -> Tensor:
    """`evidence`, with every other class ruled out where a row has a label."""
    certain = 1e4 * (F.one_hot(y.clamp(min=0), evidence.shape[1]).to(evidence.dtype) - 1)
    return torch.where(y[:, None] >= 0, certain, evidence)
