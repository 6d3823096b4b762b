"""The scores as a Bayesian regression on features, with every vote counted once. It is not in the paper.

Eq. 6 trains the encoder as a point estimate and weights the votes by `alpha`, so its q(u | x) says little
about how wrong a score may be. This model supplies what is missing: a prior on the score head, and a
residual for each item.
"""

import math

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from unbraid.models.trust_base import Trust


class ScoreModel(nn.Module):
    """u = h · weights + a residual. An item with many votes follows its votes, and a new one its features.

    It takes `h`, the items' features in standard units, and `pairs`, `vote` and `annotator` as
    `ROVAEModel` does. Nothing is scaled, so any of Pyro's inference gives the true posterior.
    """

    def __init__(self, prior: "ScorePrior", trust: Trust) -> None:
        super().__init__()
        self.prior, self.trust = prior, trust

    def forward(
        self, h: Tensor, pairs: Tensor, vote: Tensor | None = None, annotator: Tensor | None = None
    ) -> None:
        prior_weights, residual_scale = self.prior()
        explained = h.new_zeros(len(h))
        if h.shape[1]:
            weights = pyro.sample("weights", prior_weights.to_event(1))
            explained = (h * weights).sum(-1)
        with pyro.plate("items", len(h), device=h.device):
            u = pyro.sample("u", dist.Normal(explained, residual_scale))
        self.trust(u[..., pairs[:, 0]] - u[..., pairs[:, 1]], vote, annotator, 1.0)


class ScorePrior(nn.Module):
    """How much of the scores' variance lies with each feature, and with the residual. All of it is learned.

    The features are the encoder's own score, and then the principal components of a table, whose
    shares follow a power of their `eigenvalues`. At the power 1 that is ridge regression.
    `spread` is the standard deviation of the scores. It stays 1 if the trust component has its own scale.
    """

    log_eigenvalues: Tensor

    def __init__(self, encoder: bool, eigenvalues: Tensor, learn_spread: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("log_eigenvalues", eigenvalues.log())
        self.share_logits = nn.Parameter(torch.zeros(encoder + bool(len(eigenvalues)) + 1))
        self.raw_power = nn.Parameter(torch.zeros(()))
        self.log_spread = nn.Parameter(torch.zeros(()), requires_grad=learn_spread)

    def shares(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights' means and variances, and the residual's variance, for scores with a spread of 1.

        The encoder's score is known to point the right way, so its share lies in the mean of its weight.
        """
        groups, first = (2 * self.share_logits).softmax(0), int(self.encoder)
        components = groups[first] * ((1 + self.raw_power / 2) * self.log_eigenvalues).softmax(0)
        means = torch.cat([groups[:first].sqrt(), torch.zeros_like(components)])
        return means, torch.cat([torch.full_like(groups[:first], 0.05**2), components]), groups[-1]

    @torch.no_grad()
    def set_residual(self, share: float) -> None:
        """Give the residual this share of the variance. The features divide the rest as before."""
        self.share_logits[-1] = (
            (2 * self.share_logits[:-1]).logsumexp(0) + math.log(share / (1 - share))
        ) / 2

    def forward(self) -> tuple[dist.Normal, Tensor]:
        """The prior of the weights, and the standard deviation of the residual."""
        (means, variances, residual), spread = self.shares(), self.log_spread.exp()
        return dist.Normal(spread * means, spread * variances.sqrt()), spread * residual.sqrt()
