"""The default likelihoods. Each takes a decoder's output and returns a distribution over one `x`."""

from collections.abc import Sequence
from typing import ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from pyro.distributions.torch_distribution import ExpandedDistribution
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.models.likelihoods.paper import CategoricalImage, LogisticMixtureImage
from unbraid.models.likelihoods.raw_values import InUnits


class GreyBernoulli(dist.Bernoulli):
    """A Bernoulli pixel that also scores grey values, read as the chance that the pixel is on.

    `log_prob(x)` is the expected log-probability of a pixel drawn from Bernoulli(x): the usual
    cross-entropy of VAEs, and no density over [0, 1]. `dist.ContinuousBernoulli` is one.
    """

    support = constraints.unit_interval
    has_enumerate_support = False

    def expand(self, batch_shape: torch.Size, _instance: None = None) -> "GreyBernoulli":
        return GreyBernoulli(logits=self.logits.expand(batch_shape))


class PixelLikelihood(nn.Module):
    """Independent pixels in [0, 1], from one logit each."""

    def forward(self, logits: Tensor) -> dist.TorchDistribution:
        """The distribution of an image, given `logits` of the shape `(..., C, H, W)`."""
        return GreyBernoulli(logits=logits).to_event(3)


class LearnedScale(nn.Module):
    """One standard deviation. It stays above `least`, or a perfect fit would earn an unbounded density."""

    learning_rate_factor = 10.0

    def __init__(self, least: float = 0.01, log_start: float = -1.5) -> None:
        super().__init__()
        self.least = least
        self.log_scale = nn.Parameter(torch.tensor(log_start))

    def forward(self) -> Tensor:
        return self.least + self.log_scale.exp()


class GaussianPixels(nn.Module):
    """Independent Gaussian pixels with one learned scale. Each has a mean in [0, 1], from one logit.

    Args:
        least_scale: The scale stays above this, so that clean images do not drown the rest of the loss.
    """

    def __init__(self, least_scale: float = 0.05) -> None:
        super().__init__()
        self.scale = LearnedScale(least_scale)

    def forward(self, logits: Tensor) -> dist.TorchDistribution:
        """The distribution of an image, given `logits` of the shape `(..., C, H, W)`."""
        return dist.Normal(logits.sigmoid(), self.scale()).to_event(3)


class TableRow(dist.TorchDistribution):
    """One row of a table: Gaussian numbers, then a one-hot block for each text column.

    A missing cell is NaN and is left out of `log_prob`, which integrates it out exactly.

    Args:
        output: The numbers' means, and then the logits of each text column's categories.
        scale: Each number's standard deviation.
        category_sizes: How many categories each text column has.
    """

    arg_constraints: ClassVar[dict] = {}
    support = constraints.real_vector

    def __init__(self, output: Tensor, scale: Tensor, category_sizes: Sequence[int]) -> None:
        self.sizes = [len(scale), *category_sizes]
        loc, *logits = output.split(self.sizes, -1)
        self.numbers = dist.Normal(loc, scale, validate_args=False)
        self.log_probs = [block.log_softmax(-1) for block in logits]
        super().__init__(output.shape[:-1], output.shape[-1:], validate_args=False)

    @property
    def mean(self) -> Tensor:
        return torch.cat([self.numbers.mean, *(block.exp() for block in self.log_probs)], -1)

    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # noqa: B008
        blocks = [dist.OneHotCategorical(logits=block).sample(sample_shape) for block in self.log_probs]
        return torch.cat([self.numbers.sample(sample_shape), *blocks], -1)

    def log_prob(self, value: Tensor) -> Tensor:
        numbers, *blocks = value.nan_to_num().split(self.sizes, -1)
        known = ~value[..., : self.sizes[0]].isnan()
        total = (self.numbers.log_prob(numbers) * known).sum(-1)
        for block, log_probs in zip(blocks, self.log_probs, strict=True):
            total = total + (block * log_probs).sum(-1)
        return total


class TableLikelihood(nn.Module):
    """A `TableRow` with one learned noise scale per numeric column.

    The scale stays above 0.1 standard deviations: a constant or two-valued column would
    otherwise earn an unbounded density and drown the rest of the loss.

    Args:
        n_numeric: The number of numeric columns.
        category_sizes: How many categories each text column has.
    """

    def __init__(self, n_numeric: int, category_sizes: Sequence[int] = ()) -> None:
        super().__init__()
        self.raw_scale = nn.Parameter(torch.zeros(n_numeric))
        self.category_sizes = tuple(category_sizes)

    def forward(self, output: Tensor) -> dist.TorchDistribution:
        """The distribution of a row, given the decoder's `output`."""
        return TableRow(output, 0.1 + F.softplus(self.raw_scale), self.category_sizes)


def kind_of(observation: dist.TorchDistribution) -> str:
    """What `observation.log_prob` is the log of. Only scores of one kind can be compared."""
    wrappers = (torch.distributions.Independent, ExpandedDistribution, dist.MaskedDistribution, InUnits)
    while isinstance(observation, wrappers):
        observation = observation.base_dist
    if isinstance(observation, GreyBernoulli):
        return "cross-entropy of grey pixels"
    levels = isinstance(observation, CategoricalImage | LogisticMixtureImage)
    return "probability" if levels or observation.support.is_discrete else "density"
