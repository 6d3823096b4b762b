"""Random changes to a table's rows in an imagined domain, beyond what the training domains showed."""

import math

import torch
from torch import Tensor, nn

from unbraid.models.likelihoods.raw_values import Units


class ColumnNoise(nn.Module):
    """Gaussian noise on each column of a wide table, so that the classifier leans on no single one.

    A few domains cannot show how each of many columns may move. So a column moves by as much as it varies
    on its own, outside the table's 32 main directions. A table of up to 32 columns gets no noise.
    A fit sets `sd` from `inference.sites.effects.column_noise`.

    Args:
        n_columns: The table's width.
    """

    sd: Tensor

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.register_buffer("sd", torch.zeros(n_columns), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """The batch `x` with noise."""
        return x + self.sd * torch.randn_like(x)


class Thinning(nn.Module):
    """Rows of counts as a shallower or deeper measurement would give them.

    Args:
        units: The map between counts and the rows that the networks read.
        least, most: The bounds of each row's factor on its depth, whose logarithm is uniform.
    """

    def __init__(self, units: Units, least: float = 0.05, most: float = 2.0) -> None:
        super().__init__()
        self.units = units
        self.bounds = math.log(least), math.log(most)

    def forward(self, x: Tensor) -> Tensor:
        """The batch `x`, with each row counted again at a random depth."""
        depth = x.new_empty(len(x), 1).uniform_(*self.bounds).exp()
        counts = torch.poisson(depth * self.units.to_raw(x).nan_to_num().clamp(0, 1e9))
        return torch.where(x.isnan(), x, self.units.to_x(counts))
