"""A ROVAE before any vote is cast. It has nothing to fit, but its story can be asked what it expects."""

import numpy as np
import torch

from unbraid.inference.ranking.ep.fit_ep import score_model
from unbraid.inference.ranking.infer import Story
from unbraid.inference.ranking.nuts.fit_nuts import lifted
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import present_values
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.models import FullTrust
from unbraid.rovae import planning
from unbraid.rovae.study import Study


def standard_scores(votes: Observations, device: torch.device) -> GaussianPosterior:
    """What the tables show without `votes`: independent standard Gaussians, whatever the story is."""
    no_columns = np.zeros((votes.n_items, 0), np.float32)
    return GaussianPosterior(
        model=score_model(FullTrust(), None, np.zeros(0), votes, learn_spread=False).to(device),
        data=votes,
        trained=np.zeros(0, bool),
        device=device,
        draws={},
        h=no_columns,
        eigenvalues=np.zeros(0),
        weights_mean=np.zeros(0, np.float32),
        weights_root=np.zeros((0, 0), np.float32),
        mean=np.zeros(votes.n_items, np.float32),
        slope=no_columns,
        own_root=np.ones(votes.n_items, np.float32),
    )


def prior_of(story: Story, study: Study) -> SampledPosterior:
    """`story`, ready to be run on a vote between each item and the next. Its only draw has its parameters."""
    n = len(study.votes.ids)
    pairs = np.column_stack([np.arange(n), np.roll(np.arange(n), -1)])
    votes = Observations({"pairs": pairs, "vote": np.ones(n, np.float32)}, n, study.per_item)
    every = np.ones(n, bool)
    run = planning.first_run(story, votes, every, by_svi=False)
    assert run is not None
    model = lifted(run.joint, run.outline)
    values = present_values(run.joint)
    return SampledPosterior(
        model=model,
        data=votes,
        trained=every,
        device=story.device,
        draws={site: values[path][None, None] for path, site in model.sites.items()},
        h=np.zeros((n, 0), np.float32),
        eigenvalues=np.zeros(0),
        sided=planning.reads_vote(run, votes, story.device),
    )
