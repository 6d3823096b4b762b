"""Observing votes with their own latents integrated out.

The posterior of all else stays the same, and is much easier to sample.
"""

import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.ranking.trust.integration import COARSE, FINE, Resolution, log_chance
from unbraid.inference.ranking.trust.probing import annotators_at, latent_sites
from unbraid.models import ScoreModel
from unbraid.models.rovae.trust_component import Latents, Trust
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
        observe_votes(self.trust, margin, vote, annotator, vote_weight, vote_probability)


def observe_votes(
    trust: Trust,
    margin: Tensor,
    vote: Tensor | None,
    annotator: Tensor | None,
    weight: Tensor | None = None,
    probability: Tensor | None = None,
    integrate: bool = False,
    alpha: float | Tensor = 1.0,
) -> None:
    """Run a trust component on all votes of a study, so that each vote and each prior counts once.

    Args:
        trust, margin, vote, annotator, alpha: The component and its arguments.
        weight: How many times each vote counts.
        probability: A judge's probability for each winner. The vote then counts that much, and the
            opposite vote counts the rest.
        integrate: Integrate each vote's own latents out, such as `w`, as finely as a sampler needs it.
    """
    if vote is None or not (integrate or probability is not None):
        with weighted(weight):
            trust(margin, vote, annotator, alpha)
        return
    shared = _sample_shared(trust, vote, annotator)
    resolution = COARSE if integrate else FINE
    with poutine.block():
        terms = _log_likelihood(trust, margin[None], vote, annotator, shared, probability, resolution)[0]
    with weighted(weight), pyro.plate("votes", len(vote), device=vote.device):
        pyro.factor("vote", alpha * terms)


def _log_likelihood(
    trust: Trust,
    margin: Tensor,
    vote: Tensor,
    annotator: Tensor | None,
    shared: Latents,
    probability: Tensor | None,
    resolution: Resolution,
) -> Tensor:
    """`log_chance`, shared between a vote and its opposite by a judge's `probability`."""
    of_vote = log_chance(trust, margin, vote, annotator, shared, resolution)
    if probability is None:
        return of_vote
    of_opposite = log_chance(trust, margin, opposite(vote), annotator, shared, resolution)
    return torch.lerp(of_opposite, of_vote, probability)


def _sample_shared(trust: Trust, vote: Tensor, annotator: Tensor | None) -> Latents:
    """Sample only the latents that a component's votes share, in the shapes that `log_chance` takes."""
    with poutine.block():
        sites = latent_sites(trust, vote, annotator).shared
    if not sites:
        return {}
    one = vote.new_ones(1)
    with poutine.block(expose=list(sites)), CountOnce(sites), poutine.trace() as tracer:
        trust(one, one, annotators_at(annotator, slice(1)), 1.0)
    nodes = tracer.trace.nodes
    return {name: nodes[name]["value"].reshape(site["value"].shape) for name, site in sites.items()}
