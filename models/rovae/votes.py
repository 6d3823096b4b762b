"""Observing all votes of a study at once, so that each vote and each prior counts once."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.models.rovae.trust_base import Latents, Trust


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
    """Run a trust component on the votes.

    Args:
        trust, margin, vote, annotator, alpha: The component and its arguments.
        weight: How many times each vote counts.
        probability: A judge's probability for each winner. The vote then counts that much, and the
            opposite vote counts the rest.
        integrate: Integrate each vote's own latents out, such as `w`. The posterior of all else stays
            the same, and is much easier to sample.
    """
    if vote is None or not (integrate or probability is not None):
        with weighted(weight):
            trust(margin, vote, annotator, alpha)
        return
    shared = sample_shared(trust, vote, annotator)
    with poutine.block():
        log_chance = log_likelihood(trust, margin[None], vote, annotator, shared, probability)[0]
    with weighted(weight), pyro.plate("votes", len(vote), device=vote.device):
        pyro.factor("vote", alpha * log_chance)


def log_likelihood(
    trust: Trust,
    margin: Tensor,
    vote: Tensor,
    annotator: Tensor | None,
    shared: Latents,
    probability: Tensor | None = None,
) -> Tensor:
    """`trust.log_chance`, shared between a vote and its opposite by a judge's `probability`."""
    log_chance = trust.log_chance(margin, vote, annotator, shared)
    if probability is None:
        return log_chance
    return torch.lerp(trust.log_chance(margin, opposite(vote), annotator, shared), log_chance, probability)


def opposite(vote: Tensor) -> Tensor:
    """The same votes, with the other side winning."""
    return torch.where(vote == 2, vote, vote + 1 - 2 * (vote % 3))


def sample_shared(trust: Trust, vote: Tensor, annotator: Tensor | None) -> Latents:
    """Sample only the latents that a component's votes share, in the shapes that its methods take."""
    with poutine.block():
        sites = trust.latent_sites(vote, annotator)[0]
    if not sites:
        return {}
    one = vote.new_ones(1)
    with poutine.block(expose=list(sites)), CountOnce(sites), poutine.trace() as tracer:
        trust(one, one, None if annotator is None else annotator[:1], 1.0)
    nodes = tracer.trace.nodes
    return {name: nodes[name]["value"].reshape(site["value"].shape) for name, site in sites.items()}


def weighted(weight: Tensor | None) -> AbstractContextManager:
    """A context in which each vote counts `weight` times."""
    return nullcontext() if weight is None else ScaleVotes(weight)


class CountOnce(poutine.messenger.Messenger):
    """A handler that takes any scale off the sites `names`."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self.names = names

    def _pyro_sample(self, msg: dict) -> None:
        if msg["name"] in self.names:
            msg["scale"] = 1.0


class ScaleVotes(poutine.messenger.Messenger):
    """A handler that multiplies the scale of each site with an entry for each vote by `weight`."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def _pyro_sample(self, msg: dict) -> None:
        plates = msg["cond_indep_stack"]
        if any(plate.size == len(self.weight) and plate.name != "annotators" for plate in plates):
            msg["scale"] = msg["scale"] * self.weight
