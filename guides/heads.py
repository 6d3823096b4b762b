"""The last layers of a guide, which turn features into distributions."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class GaussianHead(nn.Module):
    """A Gaussian over a scalar, or over `dim` independent coordinates, from features of any width.

    `offset` is added before the scale's softplus. The default starts narrow, so that early
    gradients are not lost in sampling noise.
    """

    def __init__(self, dim: int | None = None, offset: float = -2.0) -> None:
        super().__init__()
        self.scalar, self.offset = dim is None, offset
        self.linear = nn.LazyLinear(2 * (dim or 1))

    def forward(self, features: Tensor) -> dist.TorchDistribution:
        loc, raw_scale = self.linear(features).chunk(2, -1)
        scale = F.softplus(raw_scale + self.offset) + 1e-7
        return dist.Normal(loc[..., 0], scale[..., 0]) if self.scalar else dist.Normal(loc, scale).to_event(1)


class Encoder(nn.Module):
    """q(z | x): a feature network and a Gaussian head."""

    def __init__(self, features: nn.Module, dim: int, offset: float = -2.0) -> None:
        super().__init__()
        self.features = features
        self.head = GaussianHead(dim, offset)

    def forward(self, x: Tensor) -> dist.TorchDistribution:
        return self.head(self.features(x))


class Classifier(nn.Module):
    """q(category | z): an activation and a linear layer, as in DIVA's Table 9."""

    def __init__(self, dim: int, n_categories: int, activation: nn.Module | None = None) -> None:
        super().__init__()
        self.activation = nn.ReLU() if activation is None else activation
        self.linear = nn.Linear(dim, n_categories)

    def forward(self, z: Tensor) -> dist.TorchDistribution:
        return dist.Categorical(logits=self.linear(self.activation(z)))


def auxiliary_loss(name: str, loss: Tensor) -> None:
    """Add `loss` to the objective from inside a guide.

    `has_rsample=True` matters: with False the value stays right and the gradient does not.
    """
    with torch.device(loss.device):  # a factor would otherwise move to torch's default device
        pyro.factor(name, loss, has_rsample=True)


class ItemTable(nn.Module):
    """In place of a feature network: a free mean and log scale for each item that has no `x`."""

    learning_rate_factor = 10.0

    def __init__(self, votes_per_item: Tensor) -> None:
        super().__init__()
        log_scale = -0.5 * torch.log1p(votes_per_item / 4)
        self.table = nn.Parameter(torch.stack([torch.zeros_like(log_scale), log_scale], -1))

    def forward(self, x: None) -> Tensor:
        return self.table


class ItemPosterior(nn.Module):
    """q(u) from the rows of an `ItemTable`."""

    def forward(self, rows: Tensor) -> dist.TorchDistribution:
        return dist.Normal(rows[..., 0], rows[..., 1].exp())
