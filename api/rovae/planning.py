"""What a ROVAE's fit settles before anything is trained: its votes, its spec and its engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from unbraid.data.errors import InputError, naming
from unbraid.data.items import Items
from unbraid.data.preprocessing import Preprocessor, Rows
from unbraid.data.votes.comparisons import Comparisons
from unbraid.inference.ranking import diagnostics
from unbraid.inference.ranking.infer import Story
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.plan import Plan
from unbraid.models import ROVAEModel
from unbraid.rovae import selection, settings, stories
from unbraid.rovae.settings import Chosen
from unbraid.rovae.spec import ROVAESpec, rovae_defaults
from unbraid.rovae.study import Study


@dataclass(frozen=True)
class FitData:
    """The input of a fit, once it is read.

    Attributes:
        study: The votes.
        columns: The covariates, the domains and the user's own columns.
        trained, held_out: Which votes the fit learns from, and which it is checked on.
        items, rows: The items with features, as they were given and as the networks read them.
        groups: A number for each item's group, if the user named any.
        of_items: The columns of the votes that hold positions of items.
    """

    study: Study
    columns: Observations
    trained: np.ndarray
    held_out: np.ndarray
    items: Items | None
    rows: Rows | None
    groups: np.ndarray | None
    of_items: Sequence[str] = ()

    @property
    def plain(self) -> Observations:
        """The trained votes, without sides or grades."""
        return self.study.observations(False, False, 1).take(self.trained)

    @property
    def checked(self) -> np.ndarray:
        """The winner and the loser of each held-out vote that has them."""
        votes = self.study.votes
        return votes.pairs[self.held_out & ~votes.tie]


@dataclass(frozen=True)
class Planned:
    """A story that is ready to be fitted.

    Attributes:
        story, votes: What the engine gets.
        spec: The spec, with what the story has shown.
        plan: The engine.
        parts: The paths of the user's own parts.
        run: A first run of the story, if it has code of the user's own.
    """

    story: Story
    votes: Observations
    spec: ROVAESpec
    plan: Plan
    parts: list[str]
    run: stories.FirstRun | None

    @property
    def sided(self) -> bool:
        """Whether the story reads `vote`, and so can be given left and right."""
        return self.run is None or self.spec.sided


def split(
    study: Study, given: Chosen, seed: int, featureless: bool, earlier: tuple[Comparisons, np.ndarray] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Which votes a fit learns from, and which it holds out. A warm start keeps the `earlier` hold-out."""
    votes = study.votes
    used = selection.usable(votes, settings.with_ties(given, study, featureless))
    selection.report_unused(votes, used, study.choices is not None)
    held_out = selection.held_out(votes, used, given["validation_fraction"], seed, featureless, earlier)
    trained = used & ~held_out
    diagnostics.warn_of_design(study.observations(False, False, 1).take(trained), votes.ids, featureless)
    return trained, held_out


def first_spec(
    data: FitData, given: Chosen, n_domains: int, x: Preprocessor | None
) -> tuple[ROVAESpec, dict]:
    """The spec that the data and the engine decide, and the default settings for it."""
    spec = ROVAESpec(
        side_advantage=not selection.favour_one_side(data.columns.per_vote.get("vote_covariates")),
        n_domains=n_domains,
        by_svi=settings.plan_for(given).engine == "svi",
        sided="vote_covariates" in data.columns.per_vote,
    )
    if x is not None:
        spec = spec.for_x(x)
    return spec, rovae_defaults(spec, len(selection.for_networks(data.plain, ties=True)))


def plan_fit(
    model: ROVAEModel,
    spec: ROVAESpec,
    weights: dict[str, float],
    data: FitData,
    parts: list[str],
    given: Chosen,
    device: torch.device,
) -> Planned:
    """Choose the engine. A story with code of the user's own is run once, to see what it needs."""
    spec = replace(spec, learn_spread=stories.learns_spread(model, spec, parts))
    changed = bool(parts) or given["model"] is not None or given["guide"] is not None
    story = stories.story_of(model, spec, weights, device, changed)
    votes = stories.votes_of(model, spec, data.study, data.columns)
    if spec.by_svi:
        stories.refuse_what_svi_lacks(data.study, data.columns)

    run = None
    if changed:
        run = stories.first_run(story, votes, data.trained, spec.by_svi)
    plan = settings.plan_for(given, stories.beyond_ep(votes, run))
    if run is not None:
        if plan.engine == "nuts" and run.outline.beyond_nuts:
            raise InputError(run.outline.beyond_nuts)
        supplied_is_posterior = plan.engine == "svi" and given["guide"] is None and given["max_steps"] != 0
        if supplied_is_posterior and run.outline.beyond_svi:
            raise InputError(
                f"SVI cannot report this posterior, because {run.outline.beyond_svi}.",
                naming("Leave {inference} and {objective} out."),
            )
        spec = replace(spec, sided=stories.reads_vote(run, votes, device))
        stories.warn_of_parts(story, run, votes, parts, spec.by_svi)
        votes = stories.votes_of(model, spec, data.study, data.columns)
    settings.warn_of_unused_arguments(given, spec, plan.engine)
    return Planned(story, votes, spec, plan, parts, run)
