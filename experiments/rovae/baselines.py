"""What ROVAE is compared with, as Pyro programs on ROVAE's own parts.

Each goes to `ROVAE(model=..., guide=...)`, and so gets the same encoder, batches, augmentation and loop.
"""

import math
from collections.abc import Callable

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from unbraid.guides import ROVAEGuide
from unbraid.guides.heads import auxiliary_loss
from unbraid.models import ROVAEModel


class RankerModel(ROVAEModel):
    """A ranking network (Burges et al. 2005): the votes alone, with no decoder and no prior."""

    def __init__(self, *parts: nn.Module) -> None:
        super().__init__(*parts)  # type: ignore[arg-type]
        del self.decoder, self.likelihood

    def latents(self, **context: Tensor) -> dict[str, Tensor]:
        return {"u": pyro.sample("u", self.prior_u().mask(False))}

    def observe(self, z: dict[str, Tensor], x: Tensor | None) -> None:
        """There is nothing to reconstruct."""


class RankerGuide(ROVAEGuide):
    """The score as a plain function of `x`."""

    def __init__(self, *parts: nn.Module) -> None:
        super().__init__(*parts)  # type: ignore[arg-type]
        del self.encoder_v

    def latents(self, h: Tensor) -> dict[str, Tensor]:
        return {"u": pyro.sample("u", dist.Delta(self.encoder_u(h).mean))}


class UnsupervisedModel(ROVAEModel):
    """beta-VAE (Higgins et al. 2017). It never reads the votes, so `u` is one more coordinate of `v`."""

    def __init__(self, *parts: nn.Module) -> None:
        super().__init__(*parts)  # type: ignore[arg-type]
        self.rescale_u = nn.Identity()

    def forward(self, x: Tensor, share: Tensor, beta: float, **unused: object) -> None:  # type: ignore[override]
        with pyro.plate("items", len(share), device=share.device), poutine.scale(scale=share):
            with poutine.scale(scale=beta):
                z = self.latents()
            self.observe(z, x)


class PenalisedGuide(ROVAEGuide):
    """The guide of `UnsupervisedModel`, plus `weight` times a penalty on dependence between coordinates."""

    def __init__(self, *parts: nn.Module, penalty: Callable[[], nn.Module], weight: float) -> None:
        super().__init__(*parts)  # type: ignore[arg-type]
        self.penalty, self.weight = penalty(), weight

    def forward(self, x: Tensor, share: Tensor, beta: float, **unused: object) -> None:  # type: ignore[override]
        h = self.features(x)
        q_u, q_v = self.encoder_u(h), self.encoder_v(h)
        with pyro.plate("items", len(share), device=share.device), poutine.scale(scale=share * beta):
            z = torch.column_stack([pyro.sample("u", q_u), pyro.sample("v", q_v)])
        loc, scale = torch.column_stack([q_u.mean, q_v.mean]), torch.column_stack([q_u.stddev, q_v.stddev])
        auxiliary_loss("dependence", self.weight * self.penalty(z, dist.Normal(loc, scale)))


class MinibatchTC(nn.Module):
    """beta-TCVAE (Chen et al. 2018): the total correlation, with q(z) estimated from the batch.

    A draw's own item stands for itself, and the rest of the batch for the other `n_items - 1`.
    """

    def __init__(self, n_items: int) -> None:
        super().__init__()
        self.n_items = n_items

    def forward(self, z: Tensor, q: dist.Normal) -> Tensor:
        log_q = q.log_prob(z[:, None])  # draw, item, coordinate
        others = math.log((1 - 1 / self.n_items) / (len(z) - 1))
        log_weight = z.new_full((len(z), len(z)), others).fill_diagonal_(-math.log(self.n_items))
        joint = (log_q.sum(2) + log_weight).logsumexp(1)
        marginals = (log_q + log_weight[..., None]).logsumexp(1)
        return (joint - marginals.sum(1)).mean()


class DiscriminatorTC(nn.Module):
    """FactorVAE (Kim and Mnih 2018): the total correlation as a discriminator's log odds.

    The discriminator tells draws from draws with each coordinate shuffled. One optimizer serves both
    players: its own loss adds to the gradient of its own weights only, and nothing to the value.
    """

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        layers = nn.LazyLinear(width), nn.LeakyReLU(0.2), nn.Linear(width, width), nn.LeakyReLU(0.2)
        self.discriminator = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, z: Tensor, q: dist.Normal | None = None) -> Tensor:
        shuffled = z.gather(0, torch.rand_like(z).argsort(0))
        real, fake = self.discriminator(torch.stack([z, shuffled]).detach())
        own_loss = (F.softplus(-real) + F.softplus(fake)).mean()
        frozen = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        return functional_call(self.discriminator, frozen, z).mean() + own_loss - own_loss.detach()


class JointHSIC(nn.Module):
    """HCV (Lopez et al. 2018): the Hilbert-Schmidt criterion for the independence of all coordinates."""

    def forward(self, z: Tensor, q: dist.Normal | None = None) -> Tensor:
        kernels = torch.exp(-(z[:, None] - z[None]).square() / z.shape[1])  # draw, draw, coordinate

        def product(values: Tensor) -> Tensor:  # the gradient of `prod` waits for the device
            return values.clamp(min=1e-30).log().sum(-1).exp()

        return product(kernels).mean() + product(kernels.mean((0, 1))) - 2 * product(kernels.mean(1)).mean()
