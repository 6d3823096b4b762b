"""The last stage of a ROVAE's fit: from a story, votes, features and an engine to the posterior."""

import copy
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from unbraid.data.errors import naming
from unbraid.inference.ranking.diagnostics import ConvergenceWarning
from unbraid.inference.ranking.ep.fit_ep import fit_ep
from unbraid.inference.ranking.features.score_features import ScoreFeatures, score_prior
from unbraid.inference.ranking.nuts.fit_nuts import fit_nuts, joint_model
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import present_values
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.rough_trust import rough_trust
from unbraid.inference.ranking.story.joint import JointModel
from unbraid.models import ROVAEModel, Trust
from unbraid.models.rovae.trust_component import as_trust


@dataclass(frozen=True)
class Story:
    """A model as the engines see it.

    Attributes:
        model: The stock model, or the user's.
        device: Where it runs.
        other_trust: A component that the posterior uses in the place of the model's.
        learn_spread: Whether the spread of the scores is learned, since the votes have no scale of their own.
        constants: Loss weights that the model needs in order to run.
        has_features: Whether the items have any.
        changed: Whether any of its code is the user's.
    """

    model: ROVAEModel
    device: torch.device
    other_trust: Trust | None = None
    learn_spread: bool = False
    constants: dict[str, float] = field(default_factory=dict)
    has_features: bool = False
    changed: bool = False

    def trust(self) -> Trust:
        """The component that an engine fits: the model's own, or a new copy of the other one."""
        if self.other_trust is None:
            return as_trust(self.model.trust)
        return copy.deepcopy(self.other_trust)

    def joint(
        self,
        votes: Observations,
        features: ScoreFeatures | None = None,
        eigenvalues: np.ndarray | None = None,
    ) -> JointModel:
        """The story as one density of all scores and votes. `eigenvalues` are those of any regressors."""
        prior = score_prior(features, np.zeros(0) if eigenvalues is None else eigenvalues, learn_spread=False)
        joint = joint_model(self.model, copy.deepcopy(self.other_trust), self.learn_spread, prior, votes)
        joint.constants = self.constants
        return joint.to(self.device)


@dataclass(frozen=True)
class Engine:
    """An engine, and how long it runs.

    Attributes:
        name: "ep" or "nuts".
        most_rounds: Of expectation propagation.
        chains, draws, seed, progress: For NUTS.
    """

    name: str
    most_rounds: int = 1000
    chains: int = 2
    draws: int = 300
    seed: int = 0
    progress: bool = False


def infer(
    story: Story, votes: Observations, trained: np.ndarray, features: ScoreFeatures | None, engine: Engine
) -> Posterior:
    """The posterior of `story`, in which each vote and each prior counts once.

    Args:
        story: What is believed before the votes.
        votes: All votes, with the columns that the story reads.
        trained: Which of them the posterior is conditioned on. It predicts the others.
        features: What the scores are regressed on, if the items have features.
        engine: What finds the posterior.
    """
    if engine.name == "ep":
        return _by_ep(story, votes, trained, features, engine)
    return _by_nuts(story, votes, trained, features, engine)


def _by_ep(
    story: Story, votes: Observations, trained: np.ndarray, features: ScoreFeatures | None, engine: Engine
) -> Posterior:
    trust = story.trust()
    centres = {f"trust.{path}": value for path, value in present_values(trust).items()}
    posterior, losses, converged = fit_ep(
        trust, votes, trained, features, story.device, story.learn_spread, engine.most_rounds
    )
    if not converged and len(losses) < engine.most_rounds:
        message = "Expectation propagation has not converged, so scores and intervals may be off."
        warnings.warn(ConvergenceWarning(message, naming("Try {inference='nuts'}.")), stacklevel=5)
    return replace(posterior, centres=centres)


def _by_nuts(
    story: Story, votes: Observations, trained: np.ndarray, features: ScoreFeatures | None, engine: Engine
) -> Posterior:
    """The chains start from a rough fit of the stock story, which also gives the regressors."""
    trust, plain = rough_trust(story.trust(), votes.take(trained).stock(), story.device)
    all_of_them = np.ones(len(plain), bool)
    rough = fit_ep(trust, plain, all_of_them, features, story.device, not trust.has_scale())[0]
    if features is None and story.changed:  # the choice of pairs is evidence in the stock story alone
        rough = replace(rough, h=rough.h[:, :0], eigenvalues=np.zeros(0))
    joint = story.joint(votes, rough.features, rough.eigenvalues)
    return fit_nuts(joint, rough, votes, trained, (engine.chains, engine.draws), engine.seed, engine.progress)
