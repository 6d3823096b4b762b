"""The trust story for choices among several items."""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.models.rovae.annotators import AnnotatorTrust
from unbraid.models.rovae.orders import Order
from unbraid.models.rovae.plackett_luce import Ranking
from unbraid.models.rovae.trust_component import Latents


class ChoiceTrust(AnnotatorTrust):
    """Choices among several items. One answer is one observation, with one trust score s = w².

    `margin` is `(answers, k)`: by how much each item shown leads the first. `vote` has the same shape, and
    holds each item's place, as `Choices.rank` does. Plain pairs are taken too, as choices between two.

    Args:
        kind: As `Ranking` takes it.
        order: Gives the sharpness.
        n_annotators: How many there are.
    """

    def __init__(self, kind: str, order: Order, n_annotators: int = 1) -> None:
        super().__init__(n_annotators)
        self.kind = kind
        self.order = order

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        """Observe the site "vote"."""
        shared = self.sample_annotators(margin, alpha)
        size = margin.shape[-1] if vote is None else len(vote)
        with pyro.plate("votes", size, device=margin.device):
            slope = margin.new_ones(size) * self.sharpness() * self.sample_w(annotator, shared) ** 2
            with poutine.scale(scale=alpha):
                if "reliability" in shared:
                    lean = self.lean(annotator, shared)
                    looks = pyro.sample("looks", dist.Bernoulli(lean.abs()), infer={"enumerate": "parallel"})
                    slope = looks * lean.sign() * slope  # one who guesses sees all items as equal
                pyro.sample("vote", self.answer(slope, margin, vote), obs=vote)

    def answer(self, slope: Tensor, margin: Tensor, like: Tensor | None) -> dist.TorchDistribution:
        """The distribution of answers of the form of `like`, if a unit of `margin` is `slope` logits."""
        if like is None or like.dim() == 1:
            return dist.Bernoulli(logits=slope * margin)
        return Ranking(slope[..., None] * margin, like, self.kind)

    def log_seen(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents, w_raw: float
    ) -> Tensor:
        """The log probability that the annotator looked and answered so, given `w_raw`."""
        slope = (
            margin.new_ones(len(vote)) * self.sharpness() * (self.w_factor(annotator, shared) * w_raw) ** 2
        )
        if "reliability" not in shared:
            return self.answer(slope, margin, vote).log_prob(vote)
        lean = self.lean(annotator, shared)
        return self.answer(lean.sign() * slope, margin, vote).log_prob(vote) + (lean.abs() + 1e-30).log()

    def log_guess(self, vote: Tensor) -> Tensor:
        """The log probability of each answer as a guess."""
        return self.answer(vote.new_zeros(()), torch.zeros_like(vote), vote).log_prob(vote)

    def log_guessed(self, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """The log probability that the annotator guessed and answered so."""
        return self.log_guess(vote) + (1 - self.lean(annotator, shared).abs() + 1e-30).log()

    def log_chance(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """log p(vote | margin, shared). The chance itself would underflow for a long ranking."""
        each = [self.log_seen(margin, vote, annotator, shared, w_raw) for w_raw in self.slab_points()]
        seen = torch.stack(each).logsumexp(0) - math.log(len(each))
        if "reliability" not in shared:
            return seen
        return torch.logaddexp(seen, self.log_guessed(vote, annotator, shared))

    def closed_form(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        return self.log_chance(margin, vote, annotator, shared).exp()

    def sharpness(self) -> Tensor | float:
        return self.order.sharpness()

    def has_scale(self) -> bool:
        return type(self.order) is not Order
