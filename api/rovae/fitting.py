"""A user's story on their votes: which engine it needs, and the steps from the networks to its posterior."""

import copy
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from unbraid import models
from unbraid.base import arguments
from unbraid.data.batches import Store
from unbraid.data.errors import InputError, naming, warn
from unbraid.guides.supplied import SuppliedGuide
from unbraid.inference import Settings, draws
from unbraid.inference.ranking.diagnostics import ConvergenceWarning
from unbraid.inference.ranking.ep.fit_ep import SHARPNESS, fit_ep
from unbraid.inference.ranking.features.cross_fitting import cross_fit
from unbraid.inference.ranking.features.score_features import ScoreFeatures
from unbraid.inference.ranking.nuts.fit_nuts import fit_nuts, joint_model
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.gaussian import UNANSWERABLE
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.rough_trust import rough_trust
from unbraid.inference.ranking.story import story_checks
from unbraid.inference.ranking.story.outline import Outline, outline
from unbraid.inference.types import Batch
from unbraid.models.rovae.trust_base import as_trust
from unbraid.rovae import plan
from unbraid.rovae.plan import Inference
from unbraid.rovae.spec import ROVAESpec, trust_for_scores
from unbraid.rovae.study import Study


@dataclass
class Story:
    """A model with its spec, its loss weights and its votes.

    Attributes:
        columns: The covariates and the user's own columns.
        trained: Which votes the posterior is conditioned on.
        own: The paths of the user's own parts, with "model" and "guide" for their own classes.
    """

    model: models.ROVAEModel
    spec: ROVAESpec
    weights: dict[str, float]
    study: Study
    columns: Observations
    trained: np.ndarray
    device: torch.device
    inference: Inference
    own: Collection[str] = ()
    reads_vote: bool = True

    @classmethod
    def read(
        cls,
        model: models.ROVAEModel,
        spec: ROVAESpec,
        weights: dict[str, float],
        study: Study,
        columns: Observations,
        trained: np.ndarray,
        device: torch.device,
        parts: list[str],
        given: plan.Chosen,
        for_svi: str,
        learned_spread: bool,
    ) -> Self:
        """Run the story once, to complete the spec and choose the engine. `for_svi` is why it is SVI."""
        own = parts + [name for name in ("model", "guide") if given[name] is not None]
        spread = (
            _has_stock_prior(model, own, learned_spread)
            and not trust_for_scores(spec, model.trust).has_scale()
        )
        spec = replace(spec, learn_spread=spread, sided="vote_covariates" in columns.per_vote)
        story = cls(model, spec, weights, study, columns, trained, device, Inference("svi", for_svi), own)
        beyond_ep = "the answers are choices among several" * (study.choices is not None)
        if own:
            try:
                joint, shape = story.first_run
            except (AttributeError, TypeError, ValueError) as error:  # as when it reads x
                if "unexpected keyword" in str(error) or "required positional" in str(error):
                    names = [*columns.per_item, *columns.per_vote]
                    raise InputError(
                        f"The story does not fit its columns {names}: {error}.",
                        "Each goes to forward, latents and margin. Name it there, or accept **context.",
                    ) from error
                if not for_svi and given["inference"] != "auto":
                    raise
                if not for_svi:
                    for_svi = f"the story does not run without x ({str(error).splitlines()[0]})"
                    warn(f"The intervals are the guide's narrow ones, because {for_svi}.")
                story.own = ()
            else:
                beyond_ep = shape.beyond_ep
                probe = story.data.probe(device)
                story.reads_vote = "vote" in shape.sites or (
                    joint.integrate and joint.trust.reads_vote(*probe)
                )
                story.spec = replace(spec, sided=story.reads_vote)
                for sentence in (
                    () if for_svi else story_checks.idle_parts(model, joint, shape, parts, not spec.shape)
                ):
                    warn(sentence)
                if for_svi and not as_trust(model.trust).can_answer(*probe):
                    warn(UNANSWERABLE, "So compare gives p_better.")
        if for_svi:
            plan.refuse_what_svi_lacks(study, "vote_covariates" in columns.per_vote)
            story.spec = replace(story.spec, inference="svi")
            story.inference = Inference("svi", for_svi)
        else:
            story.inference = plan.choose_engine(given["inference"], beyond_ep, not spec.shape)
        return story

    @property
    def own_posterior(self) -> bool:
        """Whether the scores get a posterior other than the guide."""
        return self.inference.engine not in ("svi", "none")

    @cached_property
    def trust(self) -> models.Trust:
        """The component that the posterior uses."""
        return (
            trust_for_scores(self.spec, self.model.trust)
            if self.own_posterior
            else as_trust(self.model.trust)
        )

    @property
    def data(self) -> Observations:
        """All votes, as the story takes them."""
        neutral = self.spec.side_habit or as_trust(self.model.trust).sided
        found = self.study.observations(self.spec.sided, neutral, self.spec.n_grades)
        return replace(found.with_columns(**self.columns.per_vote), per_item=self.columns.per_item)

    def joint(self, eigenvalues: np.ndarray | None = None) -> models.JointModel:
        """The story as a joint density. With `eigenvalues` it has features, and else none."""
        spec = self.spec
        another = spec.inference == "ep" and (spec.shape or spec.choices or spec.n_grades > 1)
        trust = trust_for_scores(spec, self.model.trust) if another else None
        encoder = bool(spec.shape) and eigenvalues is not None
        joint = joint_model(
            self.model,
            trust,
            bool(spec.learn_spread),
            encoder,
            np.zeros(0) if eigenvalues is None else eigenvalues,
            self.data,
        )
        joint.constants = {
            name: value for name, value in self.weights.items() if name not in ("alpha", "beta")
        }
        return joint.to(self.device)

    @cached_property
    def first_run(self) -> tuple[models.JointModel, Outline]:
        """The story without features, and what a run of it shows."""
        joint = self.joint()
        return joint, outline(
            joint, self.data.take(self.trained), torch.zeros(self.columns.n_items, 0, device=self.device)
        )

    def unguided(
        self, guide: nn.Module, batches: Callable[[int], Batch], weights: Batch
    ) -> tuple[list[str], list[str]]:
        """The sites that `guide` lacks, and those of the stock guide that do not suit the story."""
        if not self.own:
            return [], []
        with draws.reading(guide, device=self.device):
            guided = draws.sites(copy.deepcopy(guide).forward, **batches(0), **weights)
        sites = self.first_run[1].told
        if "trust" not in self.own:  # Eq. 6 has the stock component, whatever the posterior makes of it
            sites = {name: site for name, site in sites.items() if name not in self.first_run[1].of_trust}
            guided = {
                k: site
                for k, site in guided.items()
                if any(p.name == "items" for p in site["cond_indep_stack"]) or k in sites
            }
        return story_checks.unguided(
            sites, guided, self.own, "guide" in self.own and bool(self.spec.shape or not self.own_posterior)
        )

    def supplied_guide(self, missing: list[str], surplus: list[str]) -> SuppliedGuide:
        """A guide for the sites `missing`."""
        joint, shape = self.first_run
        return story_checks.supplied_guide(joint, shape.told, missing, surplus, int(self.trained.sum()))

    def cross_fit(
        self,
        encoders: nn.ModuleList,
        store: Store,
        folds: np.ndarray,
        votes: Observations,
        size: int,
        settings: Settings,
    ) -> None:
        """Train the fold encoders, for about as long as the encoder of Eq. 6 had with these `settings`."""
        trust = copy.deepcopy(as_trust(self.model.trust)).for_scores(SHARPNESS, False, False)
        trust, votes = rough_trust(trust, votes, self.device)
        steps = max(settings.max_steps, 1)
        if self.spec.images:
            settings = replace(settings, max_steps=-(-steps // 2))
        else:  # a table's steps are cheap, and they stop when they no longer gain
            settings = replace(settings, max_steps=steps, learning_rate=3 * settings.learning_rate)
        cross_fit(encoders, trust, store, folds, votes, max(size // 2, 1), settings)

    def fit(
        self, features: ScoreFeatures | None, given: plan.Chosen, most_rounds: int, seed: int
    ) -> tuple[Posterior, list[float], Inference]:
        """The posterior of the scores, the losses of the rounds of EP, and the engine that ran."""
        trust = trust_for_scores(self.spec, self.model.trust)
        data = self.data
        if self.inference.engine == "ep":
            spread = bool(self.spec.learn_spread)
            posterior, losses, converged = fit_ep(
                trust, data, self.trained, features, self.device, spread, most_rounds
            )
            if not converged and len(losses) < most_rounds:
                message = "Expectation propagation has not converged, so scores and intervals may be off."
                warnings.warn(ConvergenceWarning(message, naming("Try {inference='nuts'}.")), stacklevel=4)
            return posterior, losses, self.inference

        trust, plain = rough_trust(trust, data.take(self.trained).stock(), self.device)
        rough, losses, _ = fit_ep(
            trust, plain, np.ones(len(plain), bool), features, self.device, not trust.has_scale()
        )
        if features is None and self.own:  # the choice of pairs is evidence in the stock story alone
            rough = replace(rough, h=rough.h[:, :0], eigenvalues=np.zeros(0))
        joint = self.joint(rough.eigenvalues if rough.h.size else None)
        asked = given["inference"] == "nuts"
        chains = arguments.whole(
            "chains", given["chains"] if given["chains"] is not None else 4 if asked else 2
        )
        length = arguments.whole(
            "draws", given["draws"] if given["draws"] is not None else 400 if asked else 300, least=4
        )
        posterior = fit_nuts(joint, rough, data, self.trained, (chains, length), seed, given["progress"])
        return posterior, losses, self.inference


def history_of(losses: list[float], story: Story) -> pd.DataFrame:
    """The rounds of EP, with the columns of SVI. With all latents integrated out, votes have the loss."""
    trust = as_trust(story.model.trust)
    probe = story.data.probe(story.device)
    shared, own = trust.latent_sites(*probe) if trust.can_answer(*probe) else ({}, {})
    latents = dict.fromkeys(["u", *shared, *own], 0.0)
    return pd.DataFrame(
        {"loss": losses, **latents, "vote": losses}, pd.RangeIndex(1, len(losses) + 1, name="step")
    )


def _has_stock_prior(model: models.ROVAEModel, own: Collection[str], learned_before: bool) -> bool:
    prior = getattr(model, "prior_u", None)
    if "prior_u" in own or type(prior) is not models.NormalPrior:
        return False
    return learned_before or bool((prior.loc == 0).all() and (prior.scale == 1).all())
