"""How an annotator who looks at two items sees their order: with a learned sharpness, ties or grades."""

import math

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.models.rovae.parameters import ParameterPrior
from unbraid.models.rovae.vote_codes import N_OUTCOMES, SECOND_WON, TIE, grade, is_possible, outcome


class NoisyOrder(nn.Module):
    """The order of two items given their margin: logistic, with a learned sharpness.

    With ties it is Rao and Kupper's model, where margins within a learned width tend to tie.
    """

    learning_rate_factor = 10.0

    def __init__(self, ties: bool = False, sharpness: float = 3.0) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(sharpness)))
        self.raw_tie_width = nn.Parameter(torch.tensor(0.0)) if ties else None
        self.prior_log_sharpness = ParameterPrior(math.log(sharpness), 1.5)
        self.prior_raw_tie_width = ParameterPrior()

    def forward(self, margin: Tensor) -> dist.TorchDistribution:
        """The distribution of the vote on each margin."""
        logits = self.log_sharpness.exp() * margin
        if self.raw_tie_width is None:
            return dist.Bernoulli(logits=logits)
        width = F.softplus(self.raw_tie_width)
        first = F.logsigmoid(logits - width)
        second = F.logsigmoid(-logits - width)
        tie = first + second + torch.expm1(2 * width).log()
        return dist.Categorical(logits=torch.stack([second, first, tie], -1))

    def restarted(self, sharpness: float) -> "NoisyOrder":
        """An untrained order that expects this sharpness. A prior that the user gave is kept."""
        fresh = NoisyOrder(self.raw_tie_width is not None, sharpness)
        if not isinstance(self.prior_log_sharpness, ParameterPrior):
            del fresh.prior_log_sharpness
            fresh.prior_log_sharpness = self.prior_log_sharpness
        return fresh

    def never_tie(self) -> None:
        """Hold the width at next to nothing."""
        if self.raw_tie_width is not None:
            self.raw_tie_width.requires_grad_(False).fill_(-9.0)

    def both_ways(self, margin: Tensor, vote: Tensor) -> tuple[Tensor, Tensor]:
        """The probability of `vote` at `margin` and at `-margin`, without building the distributions."""
        logits = self.log_sharpness.exp() * torch.where(vote == SECOND_WON, -1.0, 1.0) * margin
        if self.raw_tie_width is None:
            return logits.sigmoid(), (-logits).sigmoid()
        width = F.softplus(self.raw_tie_width)
        first = (logits - width).sigmoid()
        second = (-logits - width).sigmoid()
        tie = first * second * torch.expm1(2 * width)
        return torch.where(vote == TIE, tie, first), torch.where(vote == TIE, tie, second)


class GradedOrder(nn.Module):
    """An ordered logit: the grade says between which two learned thresholds the margin was seen.

    The thresholds are the same for both sides. Below the first one, the vote is a tie.
    """

    def __init__(self, n_grades: int, ties: bool, sharpness: float = 3.0) -> None:
        super().__init__()
        self.ties = ties
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(sharpness)))
        self.log_grade_widths = nn.Parameter(torch.zeros(n_grades - 1 + ties))
        self.prior_log_sharpness = ParameterPrior(math.log(sharpness), 1.5)
        self.prior_log_grade_widths = ParameterPrior()

    def thresholds(self) -> Tensor:
        """Where each grade begins, in logits, and a last one that is out of reach."""
        inner = self.log_grade_widths.exp().cumsum(0)
        return F.pad(F.pad(inner, (1 - self.ties, 0)), (0, 1), value=1e4)

    def forward(self, margin: Tensor) -> dist.TorchDistribution:
        """The distribution of the vote on each margin."""
        votes = torch.arange(N_OUTCOMES * (len(self.thresholds()) - 1), device=margin.device)
        possible = is_possible(votes, ties=True)  # without ties, a tie has no width
        return dist.Categorical(possible * self.both_ways(margin[..., None], votes)[0])

    def both_ways(self, margin: Tensor, vote: Tensor) -> tuple[Tensor, Tensor]:
        """The probability of `vote` at `margin` and at `-margin`."""
        thresholds = self.thresholds()
        level = grade(vote.long())
        low = torch.where(vote == TIE, -thresholds[0], thresholds[level])
        high = torch.where(vote == TIE, thresholds[0], thresholds[level + 1])
        logits = self.log_sharpness.exp() * torch.where(outcome(vote) == SECOND_WON, -1.0, 1.0) * margin
        gap = -torch.expm1(low - high)
        faithful = gap * (logits - low).sigmoid() * (high - logits).sigmoid()
        turned = gap * (-logits - low).sigmoid() * (high + logits).sigmoid()
        return faithful, turned
