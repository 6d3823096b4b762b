"""Trust components for answers that say more than who won: grades, and choices among several items.

In both, an annotator of reliability r looks at the items with probability |2r - 1|, and otherwise answers
at random. Below 1/2 the scale is reversed. With `prior_reliability=None`, everybody looks.
"""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.models.base import Prior
from unbraid.models.rovae.orders import GradedOrder
from unbraid.models.rovae.plackett_luce import Ranking
from unbraid.models.rovae.trust_component import Latents, Trust, per_vote
from unbraid.models.rovae.vote_codes import is_possible


class _Attentive(Trust):
    """What the two have in common: who looks, and which way round."""

    def __init__(self, n_annotators: int, prior_reliability: Prior | None) -> None:
        super().__init__()
        self.n_annotators = n_annotators
        self.prior_reliability = prior_reliability

    def _sample_reliability(self, device: torch.device) -> Latents:
        if self.prior_reliability is None:
            return {}
        with pyro.plate("annotators", self.n_annotators, device=device):
            return {"reliability": pyro.sample("reliability", self.prior_reliability())}

    def _lean(self, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        if "reliability" not in shared:
            return vote.new_ones(1)
        return 2 * per_vote(annotator, shared["reliability"]) - 1

    def careful(self, shared: Latents) -> Latents:
        """The shared latents of annotators who always look."""
        return {name: torch.ones_like(value) for name, value in shared.items()}


class GradedTrust(_Attentive):
    """Votes from "much worse" to "much better". `vote` holds the grade too, as `vote_codes` says."""

    def __init__(self, n_grades: int, ties: bool, n_annotators: int, prior_reliability: Prior | None) -> None:
        super().__init__(n_annotators, prior_reliability)
        self.n_grades = n_grades
        self.ties = ties
        self.order = GradedOrder(n_grades, ties)

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        """Observe the site "vote"."""
        lean = self._lean(margin, annotator, self._sample_reliability(margin.device))
        with pyro.plate("votes", margin.shape[-1], device=margin.device), poutine.scale(scale=alpha):
            looks = pyro.sample("looks", dist.Bernoulli(lean.abs()), infer={"enumerate": "parallel"})
            seen = self.order(lean.sign() * margin).probs
            guess = self.guess(torch.arange(seen.shape[-1], device=margin.device))
            pyro.sample("vote", dist.Categorical(torch.where(looks[..., None] > 0, seen, guess)), obs=vote)

    def guess(self, vote: Tensor) -> Tensor:
        """The probability of each vote if its annotator guesses."""
        return is_possible(vote, self.ties) / (2 * self.n_grades + self.ties)

    def closed_form(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """p(vote | margin, shared)."""
        lean = self._lean(margin, annotator, shared)
        seen = self.order.both_ways(lean.sign() * margin, vote)[0]
        return lean.abs() * seen + (1 - lean.abs()) * self.guess(vote)

    def has_scale(self) -> bool:
        """It learns its sharpness."""
        return True


class ChoiceTrust(_Attentive):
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
