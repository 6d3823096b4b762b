"""A ROVAE before any vote is cast. It has nothing to fit, but its story can be asked what it expects."""

from dataclasses import replace

import numpy as np
import torch

from unbraid.data.votes.resolved import at_positions
from unbraid.inference.ranking.ep.fit_ep import score_model
from unbraid.inference.ranking.infer import Story
from unbraid.inference.ranking.nuts.fit_nuts import lifted
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import present_values
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.models import FullTrust
from unbraid.rovae import stories
from unbraid.rovae.planning import FitData
from unbraid.rovae.study import Study


def placeholder(ids: list[str]) -> FitData:
    """Votes from which a story takes its sizes, in the place of real ones: each item meets the next."""
    pairs = np.column_stack([np.arange(len(ids)), np.roll(np.arange(len(ids)), -1)])
    every = np.ones(len(ids), bool)
    return FitData(
        Study(at_positions(pairs, ids)), Observations({}, len(ids)), every, ~every, None, None, None
    )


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


def prior_of(story: Story, ids: list[str], per_item: dict[str, np.ndarray]) -> SampledPosterior:
    """`story` on the placeholder's pairs, ready to be run. Its only draw holds its parameters as they are."""
    data = placeholder(ids)
    votes = replace(data.plain, per_item=per_item)
    run = stories.first_run(story, votes, data.trained, by_svi=False)
    assert run is not None
    model = lifted(run.joint, run.outline)
    values = present_values(run.joint)
    return SampledPosterior(
        model=model,
        data=votes,
        trained=data.trained,
        device=story.device,
        draws={site: values[path][None, None] for path, site in model.sites.items()},
        h=np.zeros((len(ids), 0), np.float32),
        eigenvalues=np.zeros(0),
        sided=stories.reads_vote(run, votes, story.device),
    )
