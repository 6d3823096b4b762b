"""Stock trust components that stand in for a user's where only a rough ranking is needed."""

import copy
from dataclasses import replace

import torch

from unbraid import models
from unbraid.inference.ranking.ep.vote_factors import has_crowd
from unbraid.inference.ranking.loyalty import loyal_annotators
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models.rovae.vote_codes import outcome
from unbraid.models.rovae.vote_columns import further_parameters


def rough_trust(
    trust: models.Trust, votes: Observations, device: torch.device
) -> tuple[models.Trust, Observations]:
    """A copy of `trust` if expectation propagation can use it, or else the default's story without habits.

    Also returns `votes` as that component takes them.
    """
    trust = copy.deepcopy(trust).to(device)
    usual = not votes.choices and not further_parameters(trust)
    bound = BoundTrust.of(trust, votes, device)
    if usual and bound.integrates() and (has_crowd(trust) or not bound.latents().shared):
        return trust, votes
    loyal = loyal_annotators(votes)
    votes = votes.as_pairs()
    columns = {name: votes.per_vote[name] for name in ("pairs", "annotator") if name in votes.per_vote}
    plain = replace(votes, per_vote=columns | {"vote": outcome(votes.vote)}).take(~votes.tie)
    n_annotators = 1 if votes.annotator is None else int(votes.annotator.max()) + 1
    default = models.CrowdTrust(len(plain), n_annotators)
    default.pool(learn_reliability=n_annotators > 1)
    default.heed(loyal)
    return default.to(device), plain
