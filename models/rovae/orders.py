"""How an annotator who looks at two items sees their order: plainly, or with a sharpness, ties or grades."""

import math
from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.models.rovae.parameters import ParameterPrior
from unbraid.models.rovae.vote_codes import N_OUTCOMES, SECOND_WON, TIE, grade, is_possible, outcome


class Order(nn.Module):
    """Bradley and Terry's model: the margin is the log odds that the first item wins."""

    ties = False
    n_grades = 1

    def sharpness(self) -> Tensor | float:
        """What turns a margin into log odds."""
        return 1.0

    def forward(self, margin: Tensor) -> dist.TorchDistribution:
        """The distribution of the vote on each margin."""
        if not self.ties and self.n_grades == 1:
            return dist.Bernoulli(logits=self.sharpness() * margin)
        codes = torch.arange(N_OUTCOMES * self.n_grades, device=margin.device)
        return dist.Categorical(is_possible(codes, self.ties) * self.both_ways(margin[..., None], codes)[0])

    def both_ways(
        self, margin: Tensor, vote: Tensor, slopes: Sequence[float] = (1.0,)
    ) -> tuple[Tensor, Tensor]:
        """The probability of `vote` at `margin` and at `-margin`, as a mean over multiples of the margin."""
        for_winner = self.sharpness() * torch.where(outcome(vote) == SECOND_WON, -1.0, 1.0).to(margin)
        logits = [slope * for_winner * margin for slope in slopes]
        if not self.ties and self.n_grades == 1:
            faithful = _mean([each.sigmoid() for each in logits])
            return faithful, 1 - faithful
        ways = [self.given_logits(each, vote) for each in logits]
        return _mean([way[0] for way in ways]), _mean([way[1] for way in ways])

    def given_logits(self, logits: Tensor, vote: Tensor) -> tuple[Tensor, Tensor]:
        """`both_ways` for an order with ties or grades, where `logits` favour each vote's winner."""
        raise NotImplementedError


def _mean(values: list[Tensor]) -> Tensor:
    return values[0] if len(values) == 1 else sum(values[1:], values[0]) / len(values)


class _SharpOrder(Order):
    """An order with a learned sharpness."""

    learning_rate_factor = 10.0

    def __init__(self, ties: bool, sharpness: float) -> None:
        super().__init__()
        self.ties = ties
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(sharpness)))
        self.prior_log_sharpness = ParameterPrior(math.log(sharpness), 1.5)

    def sharpness(self) -> Tensor:
        return self.log_sharpness.exp()


class NoisyOrder(_SharpOrder):
    """The order of two items given their margin: logistic, with a learned sharpness.

    With ties it is Rao and Kupper's model, where margins within a learned width tend to tie.
    """

    def __init__(self, ties: bool = False, sharpness: float = 3.0) -> None:
        super().__init__(ties, sharpness)
        self.raw_tie_width = nn.Parameter(torch.tensor(0.0)) if ties else None
        self.prior_raw_tie_width = ParameterPrior()

    def given_logits(self, logits: Tensor, vote: Tensor) -> tuple[Tensor, Tensor]:
        assert self.raw_tie_width is not None
        width = F.softplus(self.raw_tie_width)
        first = (logits - width).sigmoid()
        second = (-width - logits).sigmoid()
        tie = first * second * torch.expm1(2 * width)
        return torch.where(vote == TIE, tie, first), torch.where(vote == TIE, tie, second)

    def restarted(self, sharpness: float) -> "NoisyOrder":
        """An untrained order that expects this sharpness. A prior that the user gave is kept."""
        fresh = NoisyOrder(self.ties, sharpness)
        if not isinstance(self.prior_log_sharpness, ParameterPrior):
            del fresh.prior_log_sharpness
            fresh.prior_log_sharpness = self.prior_log_sharpness
        return fresh

    def never_tie(self) -> None:
        """Hold the width at next to nothing."""
        if self.raw_tie_width is not None:
            self.raw_tie_width.requires_grad_(False).fill_(-9.0)


class GradedOrder(_SharpOrder):
    """An ordered logit: the grade says between which two learned thresholds the margin was seen.

    The thresholds are the same for both sides. Below the first one, the vote is a tie.
    """

    def __init__(self, n_grades: int, ties: bool, sharpness: float = 3.0) -> None:
        super().__init__(ties, sharpness)
        self.n_grades = n_grades
        self.log_grade_widths = nn.Parameter(torch.zeros(n_grades - 1 + ties))
        self.prior_log_grade_widths = ParameterPrior()

    def thresholds(self) -> Tensor:
        """Where each grade begins, in logits, and a last one that is out of reach."""
        inner = self.log_grade_widths.exp().cumsum(0)
        return F.pad(F.pad(inner, (1 - self.ties, 0)), (0, 1), value=1e4)

    def given_logits(self, logits: Tensor, vote: Tensor) -> tuple[Tensor, Tensor]:
        thresholds = self.thresholds()
        level = grade(vote.long())
        low = torch.where(vote == TIE, -thresholds[0], thresholds[level])
        high = torch.where(vote == TIE, thresholds[0], thresholds[level + 1])
        gap = -torch.expm1(low - high)
        faithful = gap * (logits - low).sigmoid() * (high - logits).sigmoid()
        turned = gap * (-logits - low).sigmoid() * (high + logits).sigmoid()
        return faithful, turned
