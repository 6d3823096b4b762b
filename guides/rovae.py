"""ROVAE's amortized guide, Eq. 5 of the paper."""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta
from torch import Tensor, nn

from unbraid.guides.base import Guide, Posterior
from unbraid.guides.heads import Classifier, GaussianHead, ItemPosterior, ItemTable, auxiliary_loss
from unbraid.guides.supplied import MissingSite, SuppliedGuide
from unbraid.guides.trust import infer_trust

ENCODED_SCORE = "encoded score"


class ROVAEGuide(Guide):
    """q(u | x) q(v | x) q(w | x_i, x_j), all read from one feature network.

    It takes the arguments of `ROVAEModel`.
    """

    def __init__(self, features: nn.Module, trust_posterior: nn.Module, v_dim: int) -> None:
        super().__init__()
        self.features: Callable[[Tensor | None], Tensor] = features
        self.encoder_u: Posterior = GaussianHead()
        self.encoder_v: Posterior = GaussianHead(v_dim)
        self.trust_posterior: Callable[..., None] = trust_posterior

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
        h = self.features(x)
        with pyro.plate("items", len(share), device=share.device), poutine.scale(scale=share):
            with poutine.scale(scale=beta):
                z = self.latents(h)
            self.supervise(z, **context)

        if vote is not None:  # q(w) does not see the vote, so the winner stands first
            pairs = torch.where(vote[:, None] == 0, pairs.flip(1), pairs)
        with poutine.scale(scale=beta_w / len(pairs)):
            infer_trust(self.trust_posterior, h[pairs[:, 0]], h[pairs[:, 1]], alpha / beta_w, annotator)

    def latents(self, h: Tensor) -> dict[str, Tensor]:
        """One item's latents, from its features. Override this to add one."""
        return {"u": pyro.sample("u", self.encoder_u(h)), "v": pyro.sample("v", self.encoder_v(h))}

    def supervise(self, z: dict[str, Tensor], **context: Tensor) -> None:
        """A place for auxiliary losses on the latents. ROVAE has none."""

    def __call__(self, *args: object, **batch: object) -> object:
        """Run `forward`, and the `SuppliedGuide` that a fit adds where the story has other sites."""
        supplied = getattr(self, "supplied", None)
        if supplied is None:
            return super().__call__(*args, **batch)
        with poutine.block(hide_fn=lambda site: site["name"] in supplied.surplus):
            result = super().__call__(*args, **batch)
        given = {"alpha": 1.0, "beta": 1.0} | dict(zip(("x", "share", "pairs"), args, strict=False)) | batch
        h = self.features(given["x"])  # type: ignore[arg-type]
        supplied(h, given["share"], given["pairs"], given["alpha"], given["beta"])
        if supplied.follows_scores:  # no latent is drawn from q(u), so training fits it to the scores
            infer: Any = {"is_auxiliary": True, "posterior": self.encoder_u(h.detach())}
            pyro.sample(ENCODED_SCORE, Delta(h.new_zeros(())), infer=infer)
        return result


class SuppliedROVAEGuide(SuppliedGuide):
    """The latents that `ROVAEGuide` lacks. An item's are read from its features, and a vote's from both.

    Args:
        sites, surplus: As for `SuppliedGuide`.
        n_votes: How many votes share the shared latents.
        returned: For each site whose draw the story's `latents` returns, the name that it has there.
        follows_scores: Whether the story computes its scores, which q(u) must then learn.
    """

    def __init__(
        self,
        sites: Mapping[str, MissingSite],
        surplus: list[str],
        n_votes: int,
        returned: Mapping[str, str],
        follows_scores: bool,
    ) -> None:
        super().__init__(sites, surplus)
        self.n_votes = n_votes
        self.returned = dict(returned)
        self.follows_scores = follows_scores

    def forward(self, h: Tensor, share: Tensor, pairs: Tensor, alpha: float, beta: float) -> None:
        """Sample every missing site of a batch."""
        self.shared(h, alpha / self.n_votes)
        self.rows("item", "items", h, share * beta)
        self.of_votes(h[pairs], alpha / len(pairs))

    def of_votes(self, h: Tensor, scale: float = 1.0) -> dict[str, Tensor]:
        """The missing latents of the votes whose two items have the features `h`."""
        return self.rows("vote", "votes", h.flatten(-2), scale)

    def latents(self, h: Tensor) -> dict[str, Tensor]:
        """Those missing latents of the items that the decoder sees, under the names that it knows."""
        found = {}
        for name, posterior in self.posteriors("item", h).items():
            if name in self.returned:
                found[self.returned[name]] = pyro.sample(self.returned[name], posterior)
        return found


class DomainROVAEGuide(ROVAEGuide):
    """The guide of `DomainROVAEModel`, with DIVA's q(z_d | x) and domain classifier."""

    def __init__(self, features: nn.Module, trust_posterior: nn.Module, v_dim: int, n_domains: int) -> None:
        super().__init__(features, trust_posterior, v_dim)
        self.encoder_d: Posterior = GaussianHead(v_dim)
        self.classifier_d: Posterior = Classifier(v_dim, n_domains)

    def latents(self, h: Tensor) -> dict[str, Tensor]:
        return super().latents(h) | {"z_d": pyro.sample("z_d", self.encoder_d(h))}

    def supervise(self, z: dict[str, Tensor], **context: Tensor) -> None:
        log_prob = self.classifier_d(z["z_d"]).log_prob(context["d"])
        auxiliary_loss("classify_d", -context["alpha_d"] * log_prob)  # DIVA's Eq. 2


class FeaturelessGuide(ROVAEGuide):
    """The guide of `FeaturelessModel`: with nothing to amortize over, each item has its own q(u)."""

    def __init__(self, votes_per_item: Tensor, trust_posterior: nn.Module) -> None:
        Guide.__init__(self)
        self.features = ItemTable(votes_per_item)
        self.encoder_u = ItemPosterior()
        self.trust_posterior = trust_posterior

    def latents(self, h: Tensor) -> dict[str, Tensor]:
        return {"u": pyro.sample("u", self.encoder_u(h))}
