"""Observing votes with their own latents integrated out.

The posterior of all else stays the same, and is much easier to sample.
"""

from dataclasses import replace

import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.ranking.trust.integration import FINE, Resolution, log_chance
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models import ScoreModel
from unbraid.models.rovae.trust_component import Latents
from unbraid.models.rovae.vote_codes import opposite
from unbraid.models.rovae.votes import CountOnce, weighted


class JudgedScoreModel(ScoreModel):
    """`ScoreModel` for a judge's probabilities, which weigh the chances of a vote and of its opposite."""

    def observe(
        self,
        margin: Tensor,
        vote: Tensor | None,
        annotator: Tensor | None,
        vote_weight: Tensor | None = None,
        vote_probability: Tensor | None = None,
    ) -> None:
        """Observe each vote with `vote_probability`, and its opposite with the rest."""
        if vote is None or vote_probability is None:
            super().observe(margin, vote, annotator, vote_weight)
        else:
            observe_collapsed(BoundTrust(self.trust, vote, annotator), margin, vote_weight, vote_probability)


def observe_collapsed(
    bound: BoundTrust,
    margin: Tensor,
    weight: Tensor | None,
    probability: Tensor | None,
    resolution: Resolution = FINE,
    alpha: float | Tensor = 1.0,
) -> None:
    """Sample the latents that all votes of a study share, and observe the votes with their own left out.

    Args:
        bound, margin, alpha: The trust component and its arguments.
        weight: How many times each vote counts.
        probability: A judge's probability for each winner. The vote then counts that much, and the
            opposite vote counts the rest.
        resolution: Of the integral over each vote's own latents, such as `w`.
    """
    bound = bound.at(_sample_shared(bound))
    with poutine.block():
        terms = log_chance(bound, margin[None], resolution)
        if probability is not None:
            of_opposite = log_chance(replace(bound, vote=opposite(bound.vote)), margin[None], resolution)
            terms = torch.lerp(of_opposite, terms, probability)
    with weighted(weight), pyro.plate("votes", len(margin), device=margin.device):
        pyro.factor("vote", alpha * terms[0])


def _sample_shared(bound: BoundTrust) -> Latents:
    """Sample only the latents that a component's votes share, in the shapes that `log_chance` takes."""
    with poutine.block():
        sites = bound.latents().shared
    if not sites:
        return {}
    with poutine.block(expose=list(sites)), CountOnce(sites), poutine.trace() as tracer:
        bound.wins().run(bound.vote.new_ones(1))
    nodes = tracer.trace.nodes
    return {name: nodes[name]["value"].reshape(site["value"].shape) for name, site in sites.items()}
