"""How strange a row looks beside the training rows."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from unbraid.models.clouds import Clouds

_FOLDS = 5


@dataclass(frozen=True)
class Familiarity:
    """Three signs of a strange row, each compared with training rows that the clouds were not fitted to.

    The signs are the distance from the nearest class, the distance from the directions in which rows
    vary, and the share of missing cells. The second also counts when it is too small, as for a blank row.
    `middle` and `spread` put the signs on one scale, and a row is as strange as its strongest sign.
    `held_out` has that strangeness for the training rows, sorted.
    """

    clouds: Clouds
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
        fold = torch.randperm(len(x)) % _FOLDS
        parts = []
        for index in fold.unique():
            out = fold == index
            parts.append(_signs(Clouds.fit(x[~out].nan_to_num(), y[~out], n_classes), x[out]))
        signs = torch.cat(parts)
        middle = signs.median(0).values
        spread = signs.std(0).clamp(min=0.03)
        clouds = Clouds.fit(x.nan_to_num(), y, n_classes)
        return cls(clouds, middle, spread, _strangeness((signs - middle) / spread).sort().values)

    def __call__(self, x: Tensor) -> Tensor:
        """For each standardised row, the share of held-out training rows that look at least as strange."""
        strangeness = _strangeness((_signs(self.clouds, x) - self.middle) / self.spread)
        return 1 - torch.searchsorted(self.held_out, strangeness) / len(self.held_out)

    def remoteness(self, x: Tensor) -> Tensor:
        """How many times as far from its nearest class each row is as a typical one, and at least 1."""
        ratios = (_signs(self.clouds, x) - self.middle)[:, :2].exp()
        return ratios.amax(1).sqrt().clamp(min=1)


def _signs(clouds: Clouds, x: Tensor) -> Tensor:
    inside, outside = clouds.distances(x.nan_to_num())
    return torch.stack([inside.amin(1).log1p(), outside.log1p(), x.isnan().to(x.dtype).mean(1)], 1)


def _strangeness(signs: Tensor) -> Tensor:
    inside, outside, missing = signs.T
    return torch.stack([inside, outside.abs(), missing]).amax(0)
