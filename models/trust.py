"""How a margin `u_i - u_j` becomes a vote. One of these completes `ROVAEModel`."""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.models.base import Prior
from unbraid.models.priors import BetaPrior, NormalPrior
from unbraid.networks import Assembly


class FullTrust(Assembly):
    """VOVAE: every vote counts in full, s = 1."""

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        with pyro.plate("votes", margin.shape[-1], device=margin.device), poutine.scale(scale=alpha):
            pyro.sample("vote", dist.Bernoulli(logits=margin), obs=vote)  # Eq. 2


class GaussianTrust(Assembly):
    """The paper's model: each vote has a trust score s = w², and s near 0 ignores the vote."""

    def __init__(self, mu_w: float = 10.0, sigma_w: float = 1.0) -> None:
        super().__init__()
        self.prior_w: Prior = NormalPrior(loc=mu_w, scale=sigma_w)

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        with pyro.plate("votes", margin.shape[-1], device=margin.device):
            w = pyro.sample("w", self.prior_w())  # Eq. 4
            with poutine.scale(scale=alpha):
                pyro.sample("vote", dist.Bernoulli(logits=w**2 * margin), obs=vote)  # Eq. 3


class MixtureTrust(Assembly):
    """Each vote reports the order of its items faithfully, or turns it round.

    An annotator's reliability is the chance of a faithful vote: near 1 for a careful one, 1/2
    for a careless one and near 0 for one who has the scale reversed.
    """

    def __init__(
        self, n_votes: int, n_annotators: int = 1, prior: tuple[float, float] = (4.0, 1.0), ties: bool = False
    ) -> None:
        super().__init__()
        self.n_votes, self.n_annotators = n_votes, n_annotators
        self.prior_reliability: Prior = BetaPrior(*prior)
        self.order = NoisyOrder(ties)

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        m, device = margin.shape[-1], margin.device
        batch_share = m / self.n_votes  # all votes share the reliabilities, so a batch pays its part
        with (
            pyro.plate("annotators", self.n_annotators, device=device),
            poutine.scale(scale=alpha * batch_share),
        ):
            reliability = pyro.sample("reliability", self.prior_reliability())

        with pyro.plate("votes", m, device=device), poutine.scale(scale=alpha):
            chance = reliability if annotator is None else reliability[..., annotator]
            faithful = pyro.sample("faithful", dist.Bernoulli(chance), infer={"enumerate": "parallel"})
            pyro.sample("vote", self.order((2 * faithful - 1) * margin), obs=vote)


class NoisyOrder(nn.Module):
    """The order of two items given their margin: logistic, with a learned sharpness.

    With ties it is Rao and Kupper's model, where margins within a learned width tend to tie.
    """

    learning_rate_factor = 10.0

    def __init__(self, ties: bool = False, sharpness: float = 3.0) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(sharpness)))
        self.raw_tie_width = nn.Parameter(torch.tensor(0.0)) if ties else None

    def forward(self, margin: Tensor) -> dist.TorchDistribution:
        logits = self.log_sharpness.exp() * margin
        if self.raw_tie_width is None:
            return dist.Bernoulli(logits=logits)
        width = F.softplus(self.raw_tie_width)
        first, second = F.logsigmoid(logits - width), F.logsigmoid(-logits - width)
        tie = first + second + torch.expm1(2 * width).log()
        return dist.Categorical(logits=torch.stack([second, first, tie], -1))
