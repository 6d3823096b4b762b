"""Trust components for answers that say more than who won: grades, and choices among several items.

In both, an annotator of reliability r looks at the items with probability |2r - 1|, and otherwise answers
at random. Below 1/2 the scale is reversed. With `prior_reliability=None`, everybody looks.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.models.base import Prior
from unbraid.models.rovae.orders import GradedOrder
from unbraid.models.rovae.trust_component import Latents, Trust, per_vote
from unbraid.models.rovae.vote_codes import is_possible


class Attentive(Trust):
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


class GradedTrust(Attentive):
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
