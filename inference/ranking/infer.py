"""The last stage of a ROVAE's fit: from a story, votes, features and an engine to the posterior."""

import copy
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from unbraid.data.batches import to_device
from unbraid.data.errors import naming
from unbraid.inference.ranking.diagnostics import ConvergenceWarning
from unbraid.inference.ranking.ep.fit_ep import effect_scales, fit_ep, score_model
from unbraid.inference.ranking.features.score_features import ScoreFeatures, score_prior
from unbraid.inference.ranking.nuts.fit_nuts import fit_nuts
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import Lifted, present_values
from unbraid.inference.ranking.plan import Engine
from unbraid.inference.ranking.posterior.choices import ChoicePosterior
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.posterior import Arrays, Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.rough_trust import rough_trust
from unbraid.inference.ranking.story.joint import RAW_U, JointModel
from unbraid.inference.ranking.story.outline import outline
from unbraid.inference.svi.checkpoints import section
from unbraid.models import ROVAEModel, Trust
from unbraid.models.priors import SpreadPrior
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
        ties, sided: As a `Posterior` has them.
    """

    model: ROVAEModel
    device: torch.device
    other_trust: Trust | None = None
    learn_spread: bool = False
    constants: dict[str, float] = field(default_factory=dict)
    has_features: bool = False
    changed: bool = False
    ties: bool = False
    sided: bool = False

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
        prior = score_prior(
            features, np.zeros(0) if eigenvalues is None else eigenvalues, False, votes.n_items
        )
        decoder = getattr(self.model, "decoder", None)
        model = copy.deepcopy(self.model, {id(decoder): decoder})  # no answer runs the decoder
        if self.other_trust is not None:
            model.trust = self.trust()
        if self.learn_spread:
            model.prior_u = SpreadPrior()
        prior.inform(model)
        joint = JointModel(model, prior, effect_scales(votes)).eval()
        joint.constants = self.constants
        return joint.to(self.device)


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
    fit = _by_ep if engine.name == "ep" else _by_nuts
    return replace(fit(story, votes, trained, features, engine), ties=story.ties, sided=story.sided)


def _by_ep(
    story: Story, votes: Observations, trained: np.ndarray, features: ScoreFeatures | None, engine: Engine
) -> Posterior:
    trust = story.trust()
    centres = {f"trust.{path}": value for path, value in present_values(trust).items()}
    posterior, unsettled = fit_ep(
        trust, votes, trained, features, story.device, story.learn_spread, engine.most_rounds
    )
    if unsettled:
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
    return fit_nuts(joint, rough, votes, trained, engine)


def restore(arrays: Arrays, engine: str, story: Story, votes: Observations, trained: np.ndarray) -> Posterior:
    """The posterior that gave `arrays`, when `infer` had these arguments."""
    numbers = section(arrays, "numbers.")
    centres = section(numbers, "centre.")
    state = {name: torch.from_numpy(value) for name, value in section(arrays, "story.").items()}
    features = None
    if "score_features.h" in arrays:
        features = ScoreFeatures(**section(arrays, "score_features."))
    h = numbers["h"] if features is None else features.h

    kind: type[Posterior]
    model: Any
    if engine == "ep":
        kind = ChoicePosterior if votes.choices else GaussianPosterior
        model = score_model(story.trust(), features, numbers["eigenvalues"], votes, story.learn_spread)
        model.to(story.device).load_state_dict(state)
    else:
        kind = SampledPosterior
        joint = story.joint(votes, features, numbers["eigenvalues"])
        outline(joint, votes.take(trained), to_device(h, story.device))
        if RAW_U in joint.latents and f"draws.{RAW_U}" not in arrays:  # these chains rank by the site itself
            outline(joint, votes.take(trained), to_device(h, story.device), by_site=True)
        joint.load_state_dict(state, strict=False)  # the decoder is not among them
        model = Lifted(joint, centres)
    own: dict = {name: numbers[name] for name in kind.saved if name in numbers}
    return kind(
        model=model,
        data=votes,
        trained=trained,
        device=story.device,
        draws=section(arrays, "draws."),
        h=h,
        eigenvalues=numbers["eigenvalues"],
        features=features,
        centres=centres,
        ties=story.ties,
        sided=story.sided,
        **own,
    )
