"""Annotators' reliabilities under a story that has none: the mixture's, fitted to that story's scores."""

import numpy as np
import torch

from unbraid.inference.ranking.ep.belief import Belief
from unbraid.inference.ranking.ep.hyperparameters import Ascent
from unbraid.inference.ranking.ep.vote_factors import VoteFactors
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.models import Trust
from unbraid.models.rovae.trust_component import Latents

_ROUNDS = 40


def fit_reliabilities(posterior: Posterior, mixture: Trust, votes: Observations, rows: np.ndarray) -> Latents:
    """Draws of the shared latents of `mixture`, given `votes`, which are the posterior's votes `rows`."""
    scores = posterior.fitted
    unit = np.sqrt(scores.mean.var() + np.mean(scores.std**2))
    lead, std = posterior.cavities()[:, rows].astype(np.float32) / np.float32(unit)
    with torch.inference_mode(False), torch.enable_grad():
        votes = votes.with_columns(lead=lead * votes.sign, variance=std**2)
        factors = VoteFactors(mixture.to(posterior.device), votes, posterior.device)
        cavities = factors.votes.per_vote["lead"], factors.votes.per_vote["variance"]
        ascent = Ascent(mixture)
        factors.fit_to(*cavities, ascent, _ROUNDS)
        draws = factors.draws(
            Belief.of_cavities(*cavities), factors.vote.new_zeros(()), mixture, ascent.priors
        )
    return {name: posterior.tensor(values.astype(np.float32)) for name, values in draws.items()}
