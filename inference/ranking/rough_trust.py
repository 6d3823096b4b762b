"""Stock trust components that stand in for a user's where only a rough ranking is needed."""

import copy
from dataclasses import replace

import torch

from unbraid import models
from unbraid.inference.ranking.ep.crowd import has_crowd
from unbraid.inference.ranking.ep.fit_ep import SHARPNESS
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.trust import probing
from unbraid.models.rovae.vote_codes import outcome


def rough_trust(
    trust: models.Trust, votes: Observations, device: torch.device
) -> tuple[models.Trust, Observations]:
    """A copy of `trust` if expectation propagation can use it, or else the mixture with a single annotator.

    Also returns `votes` as that component takes them.
    """
    probe = votes.probe(device)
    trust = copy.deepcopy(trust).to(device)
    simple = not votes.choices and probing.can_answer(trust, *probe) and not probing.reweighs(trust, *probe)
    if simple and (has_crowd(trust) or not probing.latent_sites(trust, *probe).shared):
        return trust, votes
    votes = votes.as_pairs()
    plain = replace(votes, per_vote={"pairs": votes.pairs, "vote": outcome(votes.vote)}).take(~votes.tie)
    return models.MixtureTrust(len(plain)).for_scores(SHARPNESS, False, False).to(device), plain
