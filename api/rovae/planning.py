"""Planning a ROVAE's fit: the story and votes that an engine gets, and which engine can fit them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from unbraid import models
from unbraid.data.errors import InputError, naming, warn
from unbraid.inference.programs import refuse_stored
from unbraid.inference.ranking.ep.choice_factors import too_many_pairs
from unbraid.inference.ranking.infer import Story
from unbraid.inference.ranking.observations import STOCK_COLUMNS, Observations
from unbraid.inference.ranking.plan import Plan
from unbraid.inference.ranking.posterior.gaussian import UNANSWERABLE
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.story.outline import Outline, outline
from unbraid.inference.ranking.story.unused import unused_parts
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models.rovae.trust_component import as_trust
from unbraid.models.rovae.vote_codes import outcome
from unbraid.models.rovae.vote_columns import columns_for
from unbraid.rovae.settings import Chosen, plan_for, uses_ties
from unbraid.rovae.spec import ROVAESpec, trust_for_scores
from unbraid.rovae.study import Study

_NOT_FOR_NETWORKS = ("vote_covariates", "vote_weight", "vote_probability")


@dataclass(frozen=True)
class Planned:
    """A story that is ready to be fitted.

    Attributes:
        story, votes, trained: What the engine gets.
        plan: The engine.
        spec: The spec, with what the story has shown.
        parts: The paths of the user's own parts.
        run: A first run of the story, if it has code of the user's own.
    """

    story: Story
    votes: Observations
    trained: np.ndarray
    plan: Plan
    spec: ROVAESpec
    parts: list[str]
    run: Outline | None

    @cached_property
    def for_networks(self) -> Observations:
        """The trained votes as Eq. 6 takes them: on pairs, and without grades or weights."""
        votes = self.votes.take(self.trained).as_pairs()
        plain = {name: column for name, column in votes.per_vote.items() if name not in _NOT_FOR_NETWORKS}
        votes = replace(votes, per_vote=plain | {"vote": outcome(votes.vote)})
        if uses_ties(self.spec.trust) or self.story.trust().ties:
            return votes
        return votes.take(~votes.tie)


def plan_fit(story: Story, spec: ROVAESpec, study: Study, parts: list[str], given: Chosen) -> Planned:
    """Choose the engine. A story with code of the user's own is run once, to see what it needs."""
    votes = votes_of(story.model, spec, study)
    if spec.by_svi:
        refuse_what_svi_lacks(study)
    run = first_run(story, votes, study.trained, spec.by_svi) if story.changed else None
    beyond_ep = "" if run is None else run.beyond_ep
    if votes.choices and too_many_pairs(votes):
        beyond_ep = "the answers pick from too many items at once"
    plan = plan_for(given, beyond_ep)
    if run is None:
        return Planned(replace(story, sided=True), votes, study.trained, plan, spec, parts, None)

    if plan.engine == "nuts" and run.beyond_nuts:
        raise InputError(run.beyond_nuts)
    supplied_is_posterior = spec.by_svi and given["guide"] is None and given["max_steps"] != 0
    if supplied_is_posterior and run.beyond_svi:
        raise InputError(
            f"SVI cannot report this posterior, because {run.beyond_svi}.",
            naming("Leave {inference} and {objective} out."),
        )
    if not spec.by_svi:
        for sentence in unused_parts(run, parts, not story.has_features):
            warn(sentence)
    elif columns_for(story.trust(), votes.per_vote):
        warn("Under SVI the trust component's columns only train the guide, so compare gives p_better.")
    elif not BoundTrust.of(story.trust(), votes, story.device).can_answer():
        warn(UNANSWERABLE, "So compare gives p_better.")
    spec = replace(spec, sided=run.reads_vote())
    votes = votes_of(story.model, spec, study)
    return Planned(replace(story, sided=spec.sided), votes, study.trained, plan, spec, parts, run)


def story_of(
    model: models.ROVAEModel, spec: ROVAESpec, weights: dict[str, float], device: torch.device, changed: bool
) -> Story:
    """`model`, as the engines see it."""
    other_trust = None
    if not spec.by_svi and (spec.shape or spec.choices or spec.n_grades > 1):
        other_trust = trust_for_scores(spec, model.trust)
    constants = {name: value for name, value in weights.items() if name not in ("alpha", "beta", "beta_w")}
    return Story(
        model, device, other_trust, spec.learn_spread, constants, bool(spec.shape), changed, spec.ties
    )


def votes_of(model: models.ROVAEModel, spec: ROVAESpec, study: Study) -> Observations:
    """All votes as `model` takes them."""
    return study.observations(spec.sided, spec.side_habit or as_trust(model.trust).sided, spec.n_grades)


def learns_spread(model: models.ROVAEModel, spec: ROVAESpec, parts: Collection[str]) -> bool:
    """Whether the scores have the stock prior, and the votes no scale of their own.

    In a warm start the prior may show the spread that the last fit learned, as `spec` says.
    """
    prior = getattr(model, "prior_u", None)
    if "prior_u" in parts or type(prior) is not models.NormalPrior:
        return False
    standard = bool((prior.loc == 0).all() and (prior.scale == 1).all())
    return (standard or spec.learn_spread) and not trust_for_scores(spec, model.trust).has_scale()


def run_once(story: Story, votes: Observations, trained: np.ndarray) -> Outline:
    """Run the story on the `trained` ones of `votes`."""
    no_features = torch.zeros(votes.n_items, 0, device=story.device)
    return outline(story.joint(votes), votes.take(trained), no_features)


def first_run(story: Story, votes: Observations, trained: np.ndarray, by_svi: bool) -> Outline | None:
    """`run_once`, with an error that a user can act on. SVI also takes a story that does not run alone."""
    try:
        run = run_once(story, votes, trained)
    except InputError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        if "unexpected keyword" in str(error) or "required positional" in str(error):
            names = [name for name in (*votes.per_item, *votes.per_vote) if name not in STOCK_COLUMNS]
            raise InputError(
                f"The story does not fit the columns that it was given ({', '.join(names) or 'none'}):",
                f"{error}.",
                naming("Give each that it names in {extra} or {vote_extra}."),
                "Each goes to forward, latents and margin. Name it there, or accept **context.",
            ) from error
        if by_svi:
            return None
        if story.has_features:
            error.add_note(
                "The posterior runs the story without x. If yours must read x, give inference='svi', "
                "whose intervals are too narrow."
            )
        raise
    refuse_stored(run.stored)
    return run


def refuse_what_svi_lacks(study: Study) -> None:
    """Eq. 6 knows plain votes on pairs alone."""
    beyond = {
        "choices among several": study.choices,
        "covariates": study.per_vote.get("vote_covariates"),
        "grades": study.votes.grade,
        "fractional weights": study.votes.weight,
        "probabilities": study.votes.probability,
    }
    for name, given in beyond.items():
        if given is not None:
            raise InputError(f"SVI cannot use {name}.", naming("Leave {inference} and {objective} out."))


@torch.no_grad()
def show_learned_priors(model: nn.Module, posterior: Posterior) -> None:
    """Give `model` the priors that the engine learned, so that a user can read them there."""
    if posterior.features is not None:
        shown = getattr(model.trust, "prior_w", None)
        used = getattr(posterior.trust, "prior_w", None)
        if type(shown) is models.NormalPrior and isinstance(used, models.LearnedPrior):
            shown.loc.copy_(used().loc)
            shown.scale.copy_(used().scale)
        return
    if isinstance(posterior, SampledPosterior):
        learned = dict(posterior.joint.story.named_parameters())
        spread = learned.get("prior_u.log_spread")
    else:
        learned = {}
        spread = posterior.model.get_parameter("prior.log_spread")
    for path, parameter in model.named_parameters():
        if path in learned and not nn.parameter.is_lazy(parameter) and learned[path].shape == parameter.shape:
            parameter.copy_(learned[path])
    if spread is not None and spread.requires_grad and isinstance(model.prior_u, models.NormalPrior):
        model.prior_u.scale.copy_(spread.exp())
