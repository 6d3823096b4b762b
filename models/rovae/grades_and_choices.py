"""Trust components for answers that say more than who won: grades, and choices among several items.

In both, an annotator of reliability r looks at the items with probability |2r - 1|, and otherwise answers
at random. Below 1/2 the scale is reversed. With `prior_reliability=None`, everybody looks.
"""

import pyro
import torch
from torch import Tensor

from unbraid.models.base import Prior
from unbraid.models.rovae.trust_component import Latents, Trust, per_vote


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
