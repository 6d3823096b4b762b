"""Residuals that the items of a family share in part, as the copies of a row or a patient's visits do."""

import copy
import math

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor


class FamilyNormal(TorchDistribution):
    """Gaussians along the last axis, of which any two in a family have the `correlation`.

    Each item's `log_prob` is its part of the joint density. Without `families`, they are independent.

    Attributes:
        within: The variance of differences inside each item's family.
        between: That of its family's mean, times the family's size.
    """

    arg_constraints: dict = {}  # noqa: RUF012
    support = constraints.real
    has_rsample = True

    def __init__(
        self, loc: Tensor, variance: Tensor, families: Tensor | None = None, correlation: Tensor | float = 0.0
    ) -> None:
        self.loc = loc
        self.families = families
        self.size: Tensor | int = 1
        if families is not None:
            self.size = families.bincount()[families]
        self.within = variance * (1 - correlation)
        self.between = self.within + self.size * variance * correlation
        super().__init__(torch.broadcast_shapes(loc.shape, variance.shape), validate_args=False)

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "FamilyNormal":
        wider = copy.copy(self)
        TorchDistribution.__init__(wider, torch.Size(batch_shape), validate_args=False)
        return wider

    def family_mean(self, values: Tensor) -> Tensor:
        """For each item, the mean of its family's `values`."""
        if self.families is None:
            return values
        rows = values.movedim(-1, 0)
        sums = torch.zeros_like(rows).index_put((self.families,), rows, accumulate=True)
        return sums[self.families].movedim(0, -1) / self.size

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        noise = self.loc.new_empty(*sample_shape, *self.batch_shape).normal_()
        shared = self.family_mean(noise)
        return self.loc + self.within.sqrt() * (noise - shared) + self.between.sqrt() * shared

    def log_prob(self, value: Tensor) -> Tensor:
        residual = value - self.loc
        return self.log_prob_of_squares(residual.square(), self.family_mean(residual).square())

    def log_prob_of_squares(self, square: Tensor, family_square: Tensor) -> Tensor:
        """`log_prob` from the squares, or the expected squares, of the residuals and their family means."""
        terms = family_square / self.between + self.between.log() / self.size
        if self.families is not None:
            differences = self.family_mean(square) - family_square
            terms = terms + differences / self.within + (1 - 1 / self.size) * self.within.log()
        return -(terms + math.log(2 * math.pi)) / 2

    def precision_times(self, values: Tensor) -> Tensor:
        """The product of the precision matrix with `values`."""
        if self.families is None:
            return values / self.between
        shared = self.family_mean(values)
        return (values - shared) / self.within + shared / self.between
