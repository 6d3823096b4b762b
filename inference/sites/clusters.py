"""Removing sites without any label: clusters that all sites share stand for the classes.

The idea is Harmony's (Korsunsky et al. 2019). Clusters are kept from forming within single sites, and a
row loses its site's shift of its own clusters.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from unbraid.inference.sites.densities import main_axes

_AXES = 30
_MOST_CLUSTERS = 40
_ROWS_IN_A_CLUSTER = 30
_ROUNDS = 15
_SOFTNESS = 0.1  # a cluster whose cosine with a row is lower by this much is e times less likely
_BALANCE = 0.5  # 0 lets a site have any mix of the clusters, and 1 forces the usual one
_PRIOR_ROWS = 2.0  # a cluster's shift is its site's, until it has more rows than this


@dataclass(frozen=True)
class Clusters:
    """The `means` and usual `shares` of soft clusters, which are told apart in the span of `axes`."""

    means: Tensor
    shares: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, x: Tensor, d: Tensor) -> Self:
        """Learn from standardised rows and their sites `d`, which count from 0. It draws random numbers."""
        members = [d == site for site in d.unique()]
        corrected = x.clone()
        for rows in members:
            corrected[rows] -= x[rows].nanmean(0).nan_to_num()
        count = min(max(len(x) // _ROWS_IN_A_CLUSTER, 1), _MOST_CLUSTERS)
        means = corrected[torch.randperm(len(x))[:count]].nan_to_num()
        clusters = cls(means, torch.full((count,), 1 / count), main_axes(corrected.nan_to_num(), _AXES))
        chances = x.new_empty(len(x), count)
        for _ in range(_ROUNDS):
            for rows in members:
                chances[rows] = clusters._chances(corrected[rows])
            clusters = cls(_means(x, chances, 1e-3), chances.mean(0), clusters.axes)
            for rows in members:
                corrected[rows] = clusters._unshifted(x[rows], chances[rows])
        return clusters

    def removed(self, x: Tensor) -> Tensor:
        """The standardised rows of one site, as the training sites together would have made them."""
        corrected = x - (x.nanmean(0) - self.shares @ self.means).nan_to_num()
        for _ in range(_ROUNDS):
            corrected = self._unshifted(x, self._chances(corrected))
        return corrected

    def _chances(self, x: Tensor) -> Tensor:
        """The clusters of one site's corrected rows, in a mix that is drawn towards the usual one."""
        logits = F.normalize(x.nan_to_num() @ self.axes) @ F.normalize(self.means @ self.axes).T / _SOFTNESS
        offsets = torch.zeros_like(self.shares)
        for _ in range(10):
            counts = (logits + offsets).softmax(1).sum(0)
            offsets = _BALANCE * (offsets + ((len(x) * self.shares + 1) / (counts + 1)).log())
        return (logits + offsets).softmax(1)

    def _unshifted(self, x: Tensor, chances: Tensor) -> Tensor:
        residuals = x - chances @ self.means
        shift = _means(residuals, x.new_ones(len(x), 1), 1.0)
        return x - shift - chances @ _means(residuals - shift, chances, _PRIOR_ROWS)


def _means(x: Tensor, chances: Tensor, prior_rows: float) -> Tensor:
    """Each cluster's mean of each column, with `prior_rows` of zeros. Missing cells are left out."""
    return chances.T @ x.nan_to_num() / (chances.T @ (~x.isnan()).to(x.dtype) + prior_rows)
