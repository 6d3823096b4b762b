"""A ROVAE before any vote is cast. It has nothing to fit, but its story can be asked what it expects."""

import numpy as np
import torch

from unbraid.inference.ranking.ep.fit_ep import score_model
from unbraid.inference.ranking.infer import Story
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import Lifted
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.models import FullTrust
from unbraid.rovae import planning
from unbraid.rovae.study import Study


def standard_scores(votes: Observations, device: torch.device) -> GaussianPosterior:
    """What the tables show without `votes`: independent standard Gaussians, whatever the story is."""
    return GaussianPosterior.independent(
        np.zeros(votes.n_items, np.float32),
        np.ones(votes.n_items, np.float32),
        model=score_model(FullTrust(), None, np.zeros(0), votes, learn_spread=False).to(device),
        data=votes,
        trained=np.zeros(0, bool),
        device=device,
    )


def prior_of(story: Story, study: Study) -> SampledPosterior:
    """`story`, ready to be run on a vote between each item and the next. Its only draw has its parameters."""
    n = len(study.votes.ids)
    pairs = np.column_stack([np.arange(n), np.roll(np.arange(n), -1)])
    votes = Observations({"pairs": pairs, "vote": np.ones(n, np.float32)}, n, study.per_item)
    every = np.ones(n, bool)
    run = planning.first_run(story, votes, every, by_svi=False)
    assert run is not None
    model = Lifted(run.joint, run.parameters)
    return SampledPosterior(
        model=model,
        data=votes,
        trained=every,
        device=story.device,
        draws={site: run.parameters[path][None, None] for path, site in model.sites.items()},
        h=np.zeros((n, 0), np.float32),
        eigenvalues=np.zeros(0),
        sided=run.reads_vote(),
    )
