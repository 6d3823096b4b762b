"""Priors. Each is a module that returns a distribution, so its tensors follow the model's device."""

import math
from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import biject_to
from torch.nn import functional as F

from unbraid.models.rovae.parameters import ParameterPrior

# PyTorch knows no map onto the support of a mixture, which NUTS and guides need.
if _of_mixture := getattr(torch.distributions.constraints, "MixtureSameFamilyConstraint", None):
    biject_to.register(_of_mixture, lambda support: biject_to(support.base_constraint))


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


class CrowdPrior(nn.Module):
    """The reliabilities of a crowd, learned from its votes: most annotators are alike, and a few stray.

    The many follow a Beta distribution with a learned mode and concentration. A stray one may have any
    reliability. So an annotator with one vote looks like the crowd, and one with many votes can stand out.
    """

    def __init__(self) -> None:
        super().__init__()
        self.logit_crowd_mode = nn.Parameter(torch.tensor(2.5))
        self.log_crowd_concentration = nn.Parameter(torch.tensor(2.0))
        self.logit_stray_share = nn.Parameter(torch.tensor(-3.0))
        self.prior_logit_crowd_mode = ParameterPrior(2.5)
        self.prior_log_crowd_concentration = ParameterPrior(2.0)
        self.prior_logit_stray_share = ParameterPrior(-3.0)

    def forward(self) -> dist.TorchDistribution:
        """The prior of one annotator's reliability."""
        mode = self.logit_crowd_mode.sigmoid()
        concentration = self.log_crowd_concentration.exp()
        none = torch.zeros_like(mode)
        right = 1 + torch.stack([concentration * mode, none])
        wrong = 1 + torch.stack([concentration * (1 - mode), none])
        strays = dist.Categorical(logits=torch.stack([none, self.logit_stray_share]))
        return dist.MixtureSameFamily(strays, dist.Beta(right, wrong))


class Slab(NormalPrior):
    """The paper's N(10, 1) on `w`, in units of its mean."""

    #: Two equally likely values with that mean and variance, which is enough to integrate a vote's curve.
    points = (0.9, 1.1)

    def __init__(self) -> None:
        super().__init__(loc=1.0, scale=0.1)


class FactorPrior(nn.Module):
    """An annotator's mean `w` over the crowd's: a log-normal factor, whose spread may be `learned`."""

    def __init__(self, learned: bool) -> None:
        super().__init__()
        self.prior_log_w_spread = ParameterPrior(-2.0, 0.5)
        if learned:
            self.log_w_spread = nn.Parameter(torch.tensor(-2.0))
        else:
            self.register_buffer("log_w_spread", torch.tensor(-2.0))

    def forward(self) -> dist.TorchDistribution:
        """The prior."""
        return dist.LogNormal(torch.zeros_like(self.log_w_spread), self.log_w_spread.exp())


class SharpnessPrior(ParameterPrior):
    """A Gumbel prior on the log of the crowd's usual `s`, with its mode at `usual`.

    It falls off steeply below s = 1/2. Votes that are softer than that are guesses, and not those of careful
    annotators. Otherwise coin tosses would leave every reliability at its prior.

    On a ladder, careful votes are nearly coin tosses too, so there the prior is a Gaussian.
    """

    on_ladder = False

    def __init__(self, usual: float) -> None:
        super().__init__(math.log(usual), 0.5 * math.log(2 * usual))

    def forward(self) -> dist.TorchDistribution:
        """The prior."""
        if self.on_ladder:
            return dist.Normal(self.loc, 1.5)
        return dist.Gumbel(self.loc, self.scale)


class TiePrior(nn.Module):
    """The share of an annotator's guesses that are ties: a Beta distribution, learned from the crowd."""

    def __init__(self) -> None:
        super().__init__()
        self.log_tie_counts = nn.Parameter(torch.zeros(2))
        self.prior_log_tie_counts = ParameterPrior()

    def forward(self) -> dist.TorchDistribution:
        """The prior."""
        return dist.Beta(*self.log_tie_counts.exp())


class LearnedPrior(nn.Module):
    """A Gaussian with a learned positive mean and a learned spread."""

    def __init__(self, loc: float, scale: float) -> None:
        super().__init__()
        start = [math.log(loc), math.log(scale)]
        self.log_loc_and_scale = nn.Parameter(torch.tensor(start))
        self.prior_log_loc_and_scale = ParameterPrior(start)

    def forward(self) -> dist.TorchDistribution:
        """The prior."""
        return dist.Normal(*self.log_loc_and_scale.exp())


class SpreadPrior(nn.Module):
    """A Gaussian around 0 with a learned spread: the scores' prior where votes have no learned sharpness."""

    def __init__(self) -> None:
        super().__init__()
        self.log_spread = nn.Parameter(torch.zeros(()))
        self.prior_log_spread = ParameterPrior()

    def forward(self) -> dist.TorchDistribution:
        """The prior."""
        return dist.Normal(torch.zeros_like(self.log_spread), self.log_spread.exp())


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
