"""How strange a row looks beside the training rows."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from unbraid.inference.sites.densities import count_axes, fit_densities, group_means
from unbraid.models.diva.class_densities import JITTER, ClassDensities

_FOLDS = 5
_REMOTE = 4  # standard deviations
_LEAST_WEIGHT = 0.3
_INSIDE, _COLUMNS, _OUTSIDE, _BLANK, _MISSING = range(5)


@dataclass(frozen=True)
class Signs:
    """Five measures of a row that grow as it gets stranger.

    They are its log distance from the nearest class inside the main directions, the same column by column,
    its log distance from those directions, the negative of that, since a blank row lies too close to them,
    and its share of missing cells. `variances` is each class's variance in each column.
    """

    densities: ClassDensities
    variances: Tensor

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, n_classes: int, n_axes: int) -> Self:
        """Learn from standardised rows as `fit_densities` does, but with missing cells."""
        densities = fit_densities(x.nan_to_num(), y, n_classes, n_axes)
        variances, counts = group_means((x - densities.means[y]).square(), y, n_classes)
        return cls(densities, (counts * variances + 3) / (counts + 3) + JITTER**2)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The signs of each standardised row, as `(rows, 5)`, and its nearest class."""
        by_class, outside = self.densities.distances(x.nan_to_num())
        inside, nearest = by_class.min(1)
        by_column = (x - self.densities.means[nearest]).square() / self.variances[nearest]
        columns = (self._weights() * by_column).nansum(1)
        missing = x.isnan().to(x.dtype).mean(1)
        signs = inside.log1p(), columns.log1p(), outside.log1p(), -outside.log1p(), missing
        return torch.stack(signs, 1), nearest

    def _weights(self) -> Tensor:
        """A column counts more if it tells the known classes apart, since it may mark a new one too."""
        separation = self.densities.means.var(0, correction=0) / self.variances.mean(0)
        return _LEAST_WEIGHT + separation / separation.mean().clamp(min=1e-6)


@dataclass(frozen=True)
class Familiarity:
    """A row's `Signs`, compared with those of training rows that the signs were not fitted to.

    `middle` has the usual signs near each class, and `spread` their standard deviations. `held_out` has the
    strangeness of the training rows, sorted.
    """

    signs: Signs
    middle: Tensor
    spread: Tensor
    held_out: Tensor

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, n_classes: int) -> Self:
        """Learn from the training rows. It draws random numbers.

        Args:
            x: Standardised rows, with NaN where a cell is missing.
            y: Their classes, counted from 0.
            n_classes: How many classes there are.

        Returns:
            The fitted measure.
        """
        n_axes = count_axes(x.nan_to_num(), n_classes)
        fold = torch.randperm(len(x)) % _FOLDS
        parts = []
        for index in fold.unique():
            out = fold == index
            parts.append(Signs.fit(x[~out], y[~out], n_classes, n_axes)(x[out]))
        found, nearest = (torch.cat(part) for part in zip(*parts, strict=True))
        means, counts = group_means(found, nearest, n_classes)
        middle = (counts * means + 10 * found.mean(0)) / (counts + 10)
        spread = (found - middle[nearest]).std(0).clamp(min=0.03)
        signs = Signs.fit(x, y, n_classes, n_axes)
        # The fitted rows lie closer to the main directions than others do, and are not strange for that.
        middle[:, _BLANK] += signs(x)[0][:, _BLANK].mean() - found[:, _BLANK].mean()
        return cls(signs, middle, spread, _strangeness((found - middle[nearest]) / spread).sort().values)

    def __call__(self, x: Tensor) -> Tensor:
        """For each standardised row, the share of held-out training rows that look at least as strange."""
        strangeness = _strangeness(self._excess(x) / self.spread)
        return 1 - torch.searchsorted(self.held_out, strangeness) / len(self.held_out)

    def remoteness(self, x: Tensor) -> Tensor:
        """How many times as far from its nearest class each row is as a very far training row, at least 1."""
        beyond = self._excess(x) - _REMOTE * self.spread
        return (beyond[:, [_INSIDE, _OUTSIDE]].amax(1) / 2).exp().clamp(min=1)

    def _excess(self, x: Tensor) -> Tensor:
        found, nearest = self.signs(x)
        return found - self.middle[nearest]


def _strangeness(scores: Tensor) -> Tensor:
    """The strongest standardised sign. The two distances from the nearest class add up to one of them.

    The other signs are for broken rows, which stand far out. They start one standard deviation behind, so
    that their noise does not hide a new class.
    """
    from_class = scores[:, _INSIDE] + scores[:, _COLUMNS]
    return from_class.maximum(scores[:, [_OUTSIDE, _BLANK, _MISSING]].amax(1) - 1)
