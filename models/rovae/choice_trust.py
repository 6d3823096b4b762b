"""The trust component for choices among several items."""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.models.base import Prior
from unbraid.models.rovae.grades_and_choices import Attentive
from unbraid.models.rovae.plackett_luce import Ranking
from unbraid.models.rovae.trust_component import Latents


class ChoiceTrust(Attentive):
    """Choices among several items. One answer is one observation, and has one switch.

    `margin` is `(answers, k)`: by how much each item shown leads the first. `vote` has the same shape, and
    holds each item's place, as `Choices.rank` does. Plain pairs are taken too, as choices between two.

    Margins are logits, and the spread of the scores is learned. A learned sharpness would say the same,
    but it trades off against all scores at once, along a ridge on which a sampler is slow.
    """

    def __init__(self, kind: str, n_annotators: int, prior_reliability: Prior | None) -> None:
        super().__init__(n_annotators, prior_reliability)
        self.kind = kind

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        """Observe the site "vote"."""
        lean = self._lean(margin, annotator, self._sample_reliability(margin.device))
        size = len(vote) if vote is not None else margin.shape[-1]
        with pyro.plate("votes", size, device=margin.device), poutine.scale(scale=alpha):
            looks = pyro.sample("looks", dist.Bernoulli(lean.abs()), infer={"enumerate": "parallel"})
            slope = looks * lean.sign()  # one who guesses sees all items as equal
            if vote is not None and vote.dim() == 2:
                pyro.sample("vote", Ranking(slope[..., None] * margin, vote, self.kind), obs=vote)
            else:
                pyro.sample("vote", dist.Bernoulli(logits=slope * margin), obs=vote)

    def log_both_ways(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
    ) -> tuple[Tensor, Tensor]:
        """The log probability that the annotator looked and answered so, and that they guessed so."""
        lean = self._lean(margin, annotator, shared)
        if vote.dim() == 1:
            seen = dist.Bernoulli(logits=lean.sign() * margin).log_prob(vote)
            guessed = torch.full_like(vote, -math.log(2))
        else:
            seen = Ranking(lean.sign()[..., None] * margin, vote, self.kind).log_prob(vote)
            guessed = Ranking(torch.zeros_like(vote), vote, self.kind).log_prob(vote)
        return seen + (lean.abs() + 1e-30).log(), guessed + (1 - lean.abs() + 1e-30).log()

    def closed_form(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """p(vote | margin, shared)."""
        return torch.logaddexp(*self.log_both_ways(margin, vote, annotator, shared)).exp()
