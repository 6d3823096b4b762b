"""A joint belief about the scores of some items, and the tables that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from unbraid.models.trust_base import INTERVAL

_NUMBERS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Scores:
    """u = mean + loadings @ z + own * e. All items share the standard normal `z`, and each has its own `e`.

    Where `sampled`, the columns of `loadings` are a sampler's centred draws, over the root of their count.
    """

    mean: np.ndarray
    loadings: np.ndarray
    own: np.ndarray
    item: np.ndarray
    """The position of a fitted item, or -1 for a new one."""
    sampled: bool = False

    def __len__(self) -> int:
        return len(self.mean)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.mean[rows], self.loadings[rows], self.own[rows], self.item[rows], self.sampled)

    def joined(self, other: Self) -> Self:
        """These items, and then the others. Loadings that only one side has are 0 on the other."""
        width = max(self.loadings.shape[1], other.loadings.shape[1])
        padded = [np.pad(s.loadings, ((0, 0), (0, width - s.loadings.shape[1]))) for s in (self, other)]
        mean, own, item = (np.r_[getattr(self, k), getattr(other, k)] for k in ("mean", "own", "item"))
        return type(self)(mean, np.concatenate(padded), own, item, self.sampled)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.own**2 + np.einsum("ij,ij->i", self.loadings, self.loadings))

    def margins(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the first score minus the second, for `(m, 2)` positions."""
        i, j = pairs.T
        same = (self.item[i] == self.item[j]) & (self.item[i] >= 0)
        variance = (self.own[i] ** 2 + self.own[j] ** 2) * ~same
        size = max(_NUMBERS_AT_ONCE // max(self.loadings.shape[1], 1), 1)
        for start in range(0, len(pairs), size):
            apart = self.loadings[i[start : start + size]] - self.loadings[j[start : start + size]]
            variance[start : start + size] += np.einsum("ij,ij->i", apart, apart)
        return self.mean[i] - self.mean[j], np.sqrt(variance).clip(1e-12)

    def draws(self, numbers: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """`(len(numbers), items)` joint draws. For a sampler, `numbers` says which of its draws."""
        width = self.loadings.shape[1]
        if self.sampled:
            shared = np.sqrt(width) * self.loadings[:, numbers % width].T
        else:
            shared = random.standard_normal((len(numbers), width), np.float32) @ self.loadings.T
        return self.mean + shared + self.own * random.standard_normal(shared.shape, np.float32)

    def table(self, ids: Sequence[str]) -> pd.DataFrame:
        std = self.std
        low, high = self.mean + special.ndtri(INTERVAL)[:, None] * std
        if self.sampled and not self.own.any():
            draws = self.draws(np.arange(self.loadings.shape[1]), np.random.default_rng(0))
            low, high = np.quantile(draws, INTERVAL, axis=0)
        columns = {"score": self.mean, "std": std, "low": low, "high": high}
        return pd.DataFrame(columns, pd.Index(ids, name="item"))

    def ranks(self, ids: Sequence[str], random: np.random.Generator) -> pd.DataFrame:
        """Ranks from 1, the best. They come from 4,000 draws, or from as few as 200 where items are many."""
        n = len(self)
        count, size = int(np.clip(1e7 / n, 200, 4000)), max(_NUMBERS_AT_ONCE // n, 1)
        ranks = np.empty((count, n), np.int32)
        for start in range(0, count, size):
            order = np.argsort(-self.draws(np.arange(start, min(start + size, count)), random), axis=1)
            np.put_along_axis(ranks[start : start + size], order, np.arange(1, n + 1, dtype=np.int32), 1)
        p_best = (ranks == 1).mean(0)
        low, high = np.quantile(ranks, INTERVAL, axis=0, method="inverted_cdf", overwrite_input=True)
        rank = np.argsort(np.argsort(-self.mean, kind="stable")) + 1
        columns = {"rank_low": np.minimum(low, rank), "rank_high": np.maximum(high, rank), "p_best": p_best}
        return pd.DataFrame({"rank": rank} | columns, pd.Index(ids, name="item"))
