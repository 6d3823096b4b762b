"""ROVAE's generative story. Equation numbers are those of Chen and Batmanghelich (2019)."""

from collections.abc import Callable, Mapping

import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta, TorchDistribution
from torch import Tensor, nn

from unbraid.models.base import Likelihood, Model, Prior
from unbraid.models.priors import ConditionalPrior, NormalPrior
from unbraid.models.rovae.vote_columns import columns_for
from unbraid.networks.assembly import named_by
from unbraid.networks.compact import Standardize


class ROVAEModel(Model):
    """Each item has a score `u` and other traits `v`. Both make `x`; `u` alone decides the votes.

    A batch has these arguments, which the guide shares:

    - `x`: the items, or None to generate them.
    - `share`: each item's weight in Eq. 6's mean over items; 1/n for a uniform sample.
    - `pairs`: `(m, 2)` positions in the batch: left and right, or else winner and loser.
    - `vote`: 1 if the first of a pair won, 0 if the second did, 2 for a tie; None to generate them.
    - `annotator`: who cast each vote.
    - `alpha`, `beta`: Eq. 6's weights on the votes and on the KL of the items' latents.
    - `beta_w`: a weight on the KL of `w`. At 1 the loss is Eq. 6.
    """

    def __init__(self, decoder: nn.Module, likelihood: Likelihood, trust: nn.Module, v_dim: int) -> None:
        super().__init__()
        self.prior_u: Prior = NormalPrior()
        self.prior_v: Prior = NormalPrior(v_dim)
        self.rescale_u: Callable[[Tensor], Tensor] = Standardize()
        self.decoder = decoder
        self.likelihood = likelihood
        self.trust: Callable[..., None] = trust

    def forward(
        self,
        x: Tensor | None,
        share: Tensor,
        pairs: Tensor,
        vote: Tensor | None = None,
        annotator: Tensor | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        beta_w: float = 1.0,
        **context: Tensor,
    ) -> None:
        with pyro.plate("items", len(share), device=share.device), poutine.scale(scale=share):
            with poutine.scale(scale=beta):  # Eq. 6, third term
                z = self.latents(**context)
            self.observe(z, x)  # Eq. 6, first term

        voter: dict = named_by(self.margin, {"annotator": annotator})  # if your own margin asks for it
        margin = self.margin(z, pairs, **context, **voter)
        columns = columns_for(self.trust, context)  # those that your own trust asks for
        with poutine.scale(scale=beta_w / len(pairs)):  # Eq. 6, fourth term
            self.trust(margin, vote, annotator, alpha / beta_w, **columns)  # Eq. 6, second term

    def latents(self, **context: Tensor) -> dict[str, Tensor]:
        """One item's latents, with its score as "u". Override this to add one."""
        return {"u": pyro.sample("u", self.prior_u()), "v": pyro.sample("v", self.prior_v())}

    def margin(self, z: dict[str, Tensor], pairs: Tensor, **context: Tensor) -> Tensor:
        """By how much the first item of each pair leads the second."""
        return z["u"][..., pairs[:, 0]] - z["u"][..., pairs[:, 1]]

    def observe(self, z: dict[str, Tensor], x: Tensor | None) -> None:
        """Observe the items, given their latents. `infer` shows inference which scores made them."""
        pyro.sample("x", self.observation(z), obs=x, infer={"scores": z["u"]})

    def observation(self, latents: Mapping[str, Tensor]) -> TorchDistribution:
        return super().observation({**latents, "u": self.rescale_u(latents["u"])})


class DomainROVAEModel(ROVAEModel):
    """ROVAE with DIVA's domain latent: `z_d` explains what the hospital or scanner did to `x`."""

    def __init__(
        self, decoder: nn.Module, likelihood: Likelihood, trust: nn.Module, v_dim: int, n_domains: int
    ) -> None:
        super().__init__(decoder, likelihood, trust, v_dim)
        self.prior_d: Prior = ConditionalPrior(n_domains, v_dim)

    def latents(self, **context: Tensor) -> dict[str, Tensor]:
        return super().latents(**context) | {"z_d": pyro.sample("z_d", self.prior_d(context["d"]))}


class FeaturelessModel(ROVAEModel):
    """ROVAE for items that are known only through their votes: no `x`, and so no `v`."""

    def __init__(self, trust: nn.Module) -> None:
        Model.__init__(self)
        self.prior_u = NormalPrior()
        self.trust = trust

    def latents(self, **context: Tensor) -> dict[str, Tensor]:
        return {"u": pyro.sample("u", self.prior_u())}

    def observe(self, z: dict[str, Tensor], x: Tensor | None) -> None:
        """There is nothing to reconstruct."""


def no_observation(latents: Mapping[str, Tensor]) -> TorchDistribution:
    """In the place of p(x | latents), for a story that is told without its decoder."""
    return Delta(torch.zeros_like(latents["u"]))
