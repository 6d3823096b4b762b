"""A joint belief about the scores of some items, and the tables that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from unbraid.inference.ranking.trust.summaries import INTERVAL

_NUMBERS_AT_ONCE = 4_000_000
_PER_ITEM = ("mean", "loadings", "own", "item")


@dataclass(frozen=True)
class Scores:
    """u = mean + loadings @ z + root[item] @ y + own * e, for standard normal `z`, `y` and `e`.

    All items share `z`, the fitted ones share `y`, and each has its own `e`.
    Where `sampled`, the columns of `loadings` are a sampler's centred draws, over the root of their count.
    """

    mean: np.ndarray
    loadings: np.ndarray
    own: np.ndarray
    item: np.ndarray
    """The position of a fitted item, or -1 for a new one."""
    sampled: bool = False
    root: np.ndarray = field(default_factory=lambda: np.zeros((1, 0), np.float32))
    """A row for each fitted item, and a last one for new items. It has no columns where there is no `y`."""

    def __len__(self) -> int:
        return len(self.mean)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _PER_ITEM})

    def joined(self, other: Self) -> Self:
        """These items, and then the others."""
        mean, loadings, own, item = (np.concatenate([getattr(self, k), getattr(other, k)]) for k in _PER_ITEM)
        return type(self)(
            mean, loadings, own, item, self.sampled, self.root if self.root.size else other.root
        )

    def compact(self) -> Self:
        """The same belief, with no more columns of noise than it has items, so that it is quick to draw."""
        if self.sampled or not self.root.size:
            return self
        both = np.column_stack([self.loadings, self.root[self.item]])
        loadings = np.asarray(np.linalg.qr(both.T, mode="r")).T
        return type(self)(self.mean, loadings, self.own, self.item)

    def without_level(self, fitted: Self, rescale: bool) -> Self:
        """These scores, without the doubt that votes cannot settle.

        Each draw is shifted so that the `fitted` items have their usual mean. With `rescale`, it is also
        stretched to their usual spread, which only trades off against the sharpness.
        """
        level = fitted.loadings.mean(0)
        root = self.root - self.root[:-1].mean(0) if self.root.size else self.root
        shifted = replace(self, loadings=self.loadings - level, root=root)
        if not rescale or len(fitted) <= 2:
            return shifted
        centre = fitted.mean.mean()
        if self.sampled:
            width = np.sqrt(len(level))
            spread = (fitted.mean[:, None] + width * fitted.loadings).std(0)
            draws = (self.mean[:, None] - centre + width * shifted.loadings) * spread.mean() / spread
            return replace(self.of_draws(centre + draws.T), own=self.own, item=self.item)
        # For a Gaussian, the stretch is taken to first order.
        lead = (fitted.mean - centre).astype(np.float32)
        slope = lead / np.float32(lead @ lead + np.sum(fitted.std**2))
        loadings = shifted.loadings - np.outer(self.mean - centre, slope @ fitted.loadings).astype(np.float32)
        if self.root.size:
            root[:-1] -= np.outer(lead, slope @ self.root[:-1])
        return replace(shifted, loadings=loadings)

    @classmethod
    def independent(cls, mean: np.ndarray, std: np.ndarray) -> Self:
        """Of new items whose scores have nothing in common."""
        return cls(
            mean.astype(float),
            np.zeros((len(mean), 0), np.float32),
            std.astype(float),
            np.full(len(mean), -1),
        )

    @classmethod
    def of_draws(cls, draws: np.ndarray) -> Self:
        """From a sampler's `(draws, items)` values."""
        mean = draws.mean(0, dtype=float)
        loadings = ((draws - mean).T / np.sqrt(len(draws))).astype(np.float32)
        return cls(mean, loadings, np.zeros(len(mean)), np.arange(len(mean)), sampled=True)

    @property
    def _root_rows(self) -> np.ndarray:
        return self.item if self.root.size else np.zeros_like(self.item)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.own**2 + _squares(self.loadings) + _squares(self.root)[self._root_rows])

    def margins(
        self, pairs: np.ndarray, covariates: np.ndarray | None = None, effects: Self | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the first score minus the second, for `(m, 2)` positions.

        With `covariates`, their `effects` are added, which must stand on the same noise.
        """
        i, j = pairs.T
        mean = self.mean[i] - self.mean[j]
        if covariates is not None and effects is not None:
            mean = mean + covariates @ effects.mean
        same = (self.item[i] == self.item[j]) & (self.item[i] >= 0)
        variance = (self.own[i] ** 2 + self.own[j] ** 2) * ~same
        for matrix, rows in ((self.loadings, pairs), (self.root, self._root_rows[pairs])):
            size = max(_NUMBERS_AT_ONCE // max(matrix.shape[1], 1), 1)
            for start in range(0, len(pairs), size):
                first, second = rows[start : start + size].T
                steps = matrix[first] - matrix[second]
                if covariates is not None and effects is not None and matrix is self.loadings:
                    steps = steps + covariates[start : start + size] @ effects.loadings
                variance[start : start + size] += _squares(steps)
        return mean, np.sqrt(variance).clip(1e-12)

    def draws(self, numbers: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """`(len(numbers), items)` joint draws. For a sampler, `numbers` says which of its draws."""
        width = self.loadings.shape[1]
        if self.sampled:
            shared = np.sqrt(width) * self.loadings[:, numbers % width].T
        else:
            shared = random.standard_normal((len(numbers), width), np.float32) @ self.loadings.T
        if self.root.size:
            noise = random.standard_normal((len(numbers), self.root.shape[1]), np.float32)
            shared += (noise @ self.root.T)[:, self.item]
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
        count = int(np.clip(1e7 / n, 200, 4000))
        size = max(_NUMBERS_AT_ONCE // max(n, len(self.root)), 1)
        ranks = np.empty((count, n), np.int32)
        for start in range(0, count, size):
            order = np.argsort(-self.draws(np.arange(start, min(start + size, count)), random), axis=1)
            np.put_along_axis(ranks[start : start + size], order, np.arange(1, n + 1, dtype=np.int32), 1)
        p_best = (ranks == 1).mean(0)
        low, high = np.quantile(ranks, INTERVAL, axis=0, method="inverted_cdf", overwrite_input=True)
        rank = np.argsort(np.argsort(-self.mean, kind="stable")) + 1
        columns = {"rank_low": np.minimum(low, rank), "rank_high": np.maximum(high, rank), "p_best": p_best}
        return pd.DataFrame({"rank": rank} | columns, pd.Index(ids, name="item"))


def _squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", matrix, matrix)
