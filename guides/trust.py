"""Posteriors over the latents of each trust component. They see the features of a pair's two items."""

import inspect
import math
from collections.abc import Callable, Sequence

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.networks.assembly import Assembly


def infer_trust(
    posterior: Callable[..., object], first: Tensor, second: Tensor, alpha: float, annotator: Tensor | None
) -> None:
    """Run a trust posterior. It gets the votes' annotators if it has a parameter `annotator`."""
    if "annotator" in inspect.signature(getattr(posterior, "forward", posterior)).parameters:
        posterior(first, second, alpha, annotator=annotator)
    else:
        posterior(first, second, alpha)


class NoTrustPosterior(Assembly):
    """For a trust component without latents, such as VOVAE's."""

    def forward(self, first: Tensor, second: Tensor, alpha: float) -> None:
        """There is nothing to infer."""


class GaussianTrustPosterior(Assembly):
    """q(w | x_i, x_j) of Eq. 5, which starts out as the prior."""

    site = "w"
    #: How far the network's output moves the mean.
    stride = 1.0

    def __init__(self, mu_w: float = 10.0, sigma_w: float = 1.0, hidden: int = 64) -> None:
        super().__init__()
        self.mu_w = mu_w
        self.sigma_w = sigma_w
        last = nn.Linear(hidden, 2)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        last.learning_rate_factor = 10.0  # type: ignore[assignment]  # ignoring a vote is a long way from mu_w
        self.network = nn.Sequential(nn.LazyLinear(hidden), nn.ReLU(), last)

    def forward(self, first: Tensor, second: Tensor, alpha: float) -> None:
        shift, raw_scale = self.network(torch.cat([first, second], -1)).unbind(-1)
        log_ratio = 4 * torch.tanh(raw_scale / 4)  # bounded, or one outlying pair can overflow it
        with pyro.plate("votes", len(first), device=first.device):
            pyro.sample(
                self.site, dist.Normal(self.mu_w + self.stride * shift, self.sigma_w * log_ratio.exp())
            )


class SlabPosterior(GaussianTrustPosterior):
    """The same for the slab of `CrowdTrust`, in units of its mean. The spike, and not this, ignores votes."""

    site = "w_raw"
    stride = 0.01

    def __init__(self) -> None:
        super().__init__(1.0, 0.1)


class ReliabilityPosterior(Assembly):
    """A logit-normal q(reliability) per annotator, and a like one for each of their other sites, `habits`.

    Each vote's switch needs no guide: the model sums it out exactly. All annotators start at
    the prior's mean, which decides against the mirror image where every score and every
    annotator is reversed.
    """

    learning_rate_factor = 30.0

    def __init__(
        self, votes_per_annotator: Tensor, prior: tuple[float, float] = (4.0, 1.0), habits: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.n_votes = int(votes_per_annotator.sum())
        self.loc = nn.Parameter(torch.full_like(votes_per_annotator, math.log(prior[0] / prior[1])))
        self.log_scale = nn.Parameter(-0.5 * torch.log1p(votes_per_annotator / 10))
        self.habits = tuple(habits)
        if habits:
            self.habit_loc = nn.Parameter(torch.zeros(len(habits), len(self.loc)))
            self.habit_log_scale = nn.Parameter(torch.zeros_like(self.habit_loc))

    def logits(self) -> dict[str, tuple[Tensor, Tensor]]:
        """The mean and log scale of each site's logit."""
        habits = {name: (self.habit_loc[k], self.habit_log_scale[k]) for k, name in enumerate(self.habits)}
        return {"reliability": (self.loc, self.log_scale)} | habits

    def forward(self, first: Tensor, second: Tensor, alpha: float) -> None:
        batch_share = len(first) / self.n_votes
        with (
            pyro.plate("annotators", len(self.loc), device=first.device),
            poutine.scale(scale=alpha * batch_share),
        ):
            for name, (loc, log_scale) in self.logits().items():
                if name == "w_factor":  # its prior is ten times as narrow
                    pyro.sample(name, dist.LogNormal(loc / 10, log_scale.exp() / 10))
                else:
                    logit = dist.Normal(loc, log_scale.exp())
                    pyro.sample(
                        name, dist.TransformedDistribution(logit, [dist.transforms.SigmoidTransform()])
                    )


class CrowdPosterior(Assembly):
    """The guide of `CrowdTrust`: each annotator's latents, and an amortized q(w) for the slab."""

    def __init__(self, annotators: ReliabilityPosterior) -> None:
        super().__init__()
        self.annotators = annotators
        self.slab = SlabPosterior()

    def forward(self, first: Tensor, second: Tensor, alpha: float) -> None:
        self.annotators(first, second, alpha)
        self.slab(first, second, alpha)
