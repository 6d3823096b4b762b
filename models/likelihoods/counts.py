"""A likelihood for tables of counts, such as the reads of each gene in each cell."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor, nn
from torch.nn import functional as F

_NODES, _WEIGHTS = (part.tolist() for part in np.polynomial.hermite_e.hermegauss(7))


class CountRow(dist.TorchDistribution):
    """Negative binomial counts that share a size factor, such as a cell's sequencing depth.

        size ~ LogNormal(-spread² / 2, spread), whose mean is 1
        x[j] ~ NegativeBinomial(mean = size * exp(log_mean[j]), variance = mean + mean² / shape[j])

    `log_prob` integrates the size out, by Gauss-Hermite quadrature around its mode. So a row's total
    needs no latent, and the result is a true probability. A missing cell is NaN and is left out.

    Args:
        log_mean: The log of each column's mean at a size of 1, as `(..., F)`.
        shape: Each column's shape. Large values approach a Poisson.
        spread: The standard deviation of the log size.
    """

    arg_constraints: ClassVar[dict] = {}
    support = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(self, log_mean: Tensor, shape: Tensor, spread: Tensor) -> None:
        self.log_mean, self.concentration = log_mean, shape
        self.log_size = dist.Normal(-(spread**2) / 2, spread, validate_args=False)
        super().__init__(log_mean.shape[:-1], log_mean.shape[-1:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.log_mean.exp()

    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # noqa: B008
        log_size = self.log_size.sample((*sample_shape, *self.batch_shape, 1))
        logits = self.log_mean + log_size - self.concentration.log()
        return dist.NegativeBinomial(self.concentration, logits=logits).sample()

    def log_prob(self, value: Tensor) -> Tensor:
        """The log probability of each row of counts in `value`."""
        x = value.nan_to_num()
        shape = ~value.isnan() * self.concentration  # zero leaves a missing cell out
        logits = self.log_mean - self.concentration.log()
        ways = _log_ways(x, self.concentration)
        mode, width = self._peak(x, shape, logits)
        heights = []
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            log_size = mode + node * width
            odds = logits + log_size
            counts = (ways + x * F.logsigmoid(odds) + shape * F.logsigmoid(-odds)).sum(-1, keepdim=True)
            heights.append(counts + self.log_size.log_prob(log_size) + node**2 / 2 + math.log(weight))
        return (torch.stack(heights).logsumexp(0) + width.log())[..., 0]

    @torch.no_grad()
    def _peak(self, x: Tensor, shape: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The mode and width of each row's posterior over its log size, by Newton's method."""
        total, prior = x.sum(-1, keepdim=True), self.log_size
        mode = ((total + 1) / (((shape > 0) * self.mean).sum(-1, keepdim=True) + 1)).log()
        for _ in range(6):
            success = (logits + mode).sigmoid()
            failure = (-logits - mode).sigmoid()
            slope = (x * failure - shape * success).sum(-1, keepdim=True)
            slope = slope - (mode - prior.loc) / prior.variance
            curvature = ((x + shape) * success * failure).sum(-1, keepdim=True) + 1 / prior.variance
            mode = mode + (slope / curvature).clamp(-1, 1)
        return mode, curvature.rsqrt()


def _log_ways(x: Tensor, shape: Tensor) -> Tensor:
    """The log binomial coefficient. For large counts its terms nearly cancel, so they need float64."""
    count = x.double()
    ways = (count + shape).lgamma() - shape.double().lgamma() - (count + 1).lgamma()
    return ways.to(shape.dtype)


class CountLikelihood(nn.Module):
    """A `CountRow`, in which the decoder shifts each column's share of the row's total.

    Each column's dispersion and the spread of the size factors are learned.

    Args:
        means: The columns' mean counts, which a decoder output of zero reproduces.
    """

    raw_values = True
    learning_rate_factor = 5.0
    means: Tensor

    def __init__(self, means: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("means", torch.tensor(means).clamp(min=1e-3))
        self.log_shape = nn.Parameter(torch.ones(len(means)))
        self.log_spread = nn.Parameter(torch.tensor(-1.0))

    def forward(self, output: Tensor) -> dist.TorchDistribution:
        """The distribution of a row of counts, given the decoder's `output`."""
        log_mean = (output + self.means.log()).log_softmax(-1) + self.means.sum().log()
        return CountRow(log_mean, self.log_shape.clamp(max=7).exp(), self.log_spread.exp())
