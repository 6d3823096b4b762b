"""Likelihoods of a table's own values, such as counts, while the networks read well-scaled ones."""

from collections.abc import Sequence
from typing import ClassVar, Self

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor, nn


class Units(nn.Module):
    """An invertible map from a table's raw values to `x = asinh(value / unit) / spread + origin`.

    It is logarithmic for large values and keeps zeros exact. Called on a distribution over raw
    values, it returns that distribution as one over `x`.
    """

    unit: Tensor
    spread: Tensor
    origin: Tensor
    means: Tensor

    def __init__(
        self, unit: Sequence[float], spread: Sequence[float], origin: Sequence[float], means: Sequence[float]
    ) -> None:
        super().__init__()
        for name, values in {"unit": unit, "spread": spread, "origin": origin, "means": means}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    @classmethod
    def of(cls, values: Tensor) -> Self:
        """The map that standardises these rows. A column without negative values becomes its logarithm."""
        sizes = values.abs().where(values.abs() > 0, torch.nan)
        smallest = sizes.nan_to_num(torch.inf, torch.inf).amin(0)
        unit = torch.where((values < 0).any(0), sizes.nanmedian(0).values, smallest).nan_to_num(1.0, 1.0)
        compressed = (values / unit).asinh()
        centre = compressed.nanmean(0).nan_to_num()
        spread = (compressed - centre).square().nanmean(0).sqrt().nan_to_num().clamp(min=0.1)
        columns = unit, spread, -centre / spread, values.nanmean(0).nan_to_num()
        return cls(*(column.tolist() for column in columns))

    def to_x(self, values: Tensor) -> Tensor:
        """Raw values as the networks read them."""
        return (values / self.unit).asinh() / self.spread + self.origin

    def to_raw(self, x: Tensor) -> Tensor:
        """The inverse of `to_x`. What is a whole number but for rounding becomes one."""
        values = ((x - self.origin) * self.spread).sinh() * self.unit
        return torch.where(torch.isclose(values, values.round(), 1e-5, 0), values.round(), values)

    def forward(self, raw: dist.TorchDistribution) -> dist.TorchDistribution:
        return InUnits(raw, self)


class InUnits(dist.TorchDistribution):
    """`raw`, taking and giving its values as `x`. `log_prob` and `mean` are those of the raw values."""

    arg_constraints: ClassVar[dict] = {}
    support = constraints.real_vector

    def __init__(self, raw: dist.TorchDistribution, units: Units) -> None:
        self.base_dist, self.units = raw, units
        super().__init__(raw.batch_shape, raw.event_shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.units.to_x(self.base_dist.mean)

    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # noqa: B008
        return self.units.to_x(self.base_dist.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base_dist.log_prob(self.units.to_raw(value))
