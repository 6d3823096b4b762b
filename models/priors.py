"""Priors. Each is a module that returns a distribution, so its tensors follow the model's device."""

from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class NormalPrior(nn.Module):
    """N(loc, scale²) on a scalar, or on each of `dim` independent coordinates."""

    loc: Tensor
    scale: Tensor

    def __init__(self, dim: int | None = None, loc: float = 0.0, scale: float = 1.0) -> None:
        super().__init__()
        shape = () if dim is None else (dim,)
        self.register_buffer("loc", torch.full(shape, float(loc)))
        self.register_buffer("scale", torch.full(shape, float(scale)))

    def forward(self) -> dist.TorchDistribution:
        return dist.Normal(self.loc, self.scale).to_event(self.loc.dim())


class BetaPrior(nn.Module):
    """Beta(a, b): as if `a` right and `b` wrong votes had been seen before."""

    counts: Tensor

    def __init__(self, a: float, b: float) -> None:
        super().__init__()
        self.register_buffer("counts", torch.tensor([float(a), float(b)]))

    def forward(self) -> dist.TorchDistribution:
        return dist.Beta(self.counts[0], self.counts[1])


class CategoricalPrior(nn.Module):
    """Fixed probabilities over categories."""

    probs: Tensor

    def __init__(self, probs: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("probs", torch.tensor(probs, dtype=torch.get_default_dtype()))

    def forward(self) -> dist.TorchDistribution:
        return dist.Categorical(self.probs)


class ConditionalPrior(nn.Module):
    """A learned Gaussian for each category: DIVA's p(z_d | d) and p(z_y | y).

    `network` maps one-hot rows to means and raw scales, side by side. It is run on all
    categories and then indexed, so a row's prior never depends on the rest of its batch, even
    with BatchNorm in the network.
    """

    categories: Tensor

    def __init__(self, n_categories: int, dim: int, network: nn.Module | None = None) -> None:
        super().__init__()
        self.register_buffer("categories", torch.eye(n_categories), persistent=False)
        self.network = nn.Linear(n_categories, 2 * dim) if network is None else network

    def forward(self, category: Tensor) -> dist.TorchDistribution:
        if type(self.network) is nn.Linear and self.network.bias is not None:  # the same, in far less time
            outputs = F.embedding(category, self.network.weight.T) + self.network.bias
        else:
            outputs = F.embedding(category, self.network(self.categories))
        loc, raw_scale = outputs.chunk(2, -1)
        return dist.Normal(loc, F.softplus(raw_scale) + 1e-7).to_event(1)
