"""What SVI needs to train a ROVAE's networks: batches, a guide for every site, and cross-fitting."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import nn

from unbraid.base import arguments
from unbraid.data.augment import augmentations, shift_half
from unbraid.data.batches import FeaturelessBatches, PairBatches, Store
from unbraid.data.preprocessing import Rows
from unbraid.guides import ROVAEGuide
from unbraid.inference import Settings, draws
from unbraid.inference.ranking.ep.fit_ep import SHARPNESS
from unbraid.inference.ranking.features import cross_fitting
from unbraid.inference.ranking.features.score_features import projections
from unbraid.inference.ranking.infer import Story
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.rough_trust import rough_trust
from unbraid.inference.ranking.story import training
from unbraid.inference.ranking.story.outline import Outline
from unbraid.inference.types import Batch
from unbraid.models import ROVAEModel
from unbraid.models.rovae.trust_component import as_trust
from unbraid.models.rovae.vote_codes import outcome
from unbraid.rovae.settings import Chosen, uses_ties
from unbraid.rovae.spec import ROVAESpec

_NOT_FOR_NETWORKS = ("vote_covariates", "vote_weight", "vote_probability")


def for_networks(votes: Observations, story: Story, spec: ROVAESpec) -> Observations:
    """`votes` as Eq. 6 takes them: on pairs, without grades or weights, and with ties if it has any."""
    votes = votes.as_pairs()
    plain = {name: column for name, column in votes.per_vote.items() if name not in _NOT_FOR_NETWORKS}
    votes = replace(votes, per_vote=plain | {"vote": outcome(votes.vote)})
    if uses_ties(spec.trust) or story.trust().ties:
        return votes
    return votes.take(~votes.tie)


def batches_of(
    votes: Observations,
    rows: Rows | None,
    of_items: Sequence[str],
    chosen: Chosen,
    seed: int,
    device: torch.device,
) -> PairBatches | FeaturelessBatches:
    """What makes the batch of each step. The columns `of_items` hold positions of items."""
    size = arguments.whole("batch_size", chosen["batch_size"])
    columns = {name: column for name, column in votes.per_vote.items() if name != "pairs"}
    if rows is None:
        return FeaturelessBatches(votes.n_items, votes.pairs, columns, size, seed, device, votes.per_item)
    augment = chosen.get("augment") if len(rows.shape) == 4 else None
    if augment is True and chosen["objective"] == "default":
        augment = shift_half
    store = Store(rows, device, tuple(augmentations(augment)))
    return PairBatches(store, votes.pairs, columns, votes.per_item, size, seed, of_items)


def unguided(
    run: Outline | None,
    guide: nn.Module,
    batch: Callable[[], Batch],
    parts: Collection[str],
    own_guide: bool,
    device: torch.device,
) -> tuple[list[str], list[str]]:
    """The sites of the story that `guide` lacks, and those of the stock guide that do not suit it."""
    if run is None:
        return [], []
    with draws.reading(guide, device=device):
        guided = draws.sites(copy.deepcopy(guide).forward, **batch())
    sites = run.sites
    if "trust" not in parts:  # Eq. 6 has the stock component, whatever the posterior makes of it
        sites = {name: site for name, site in sites.items() if name not in run.of_trust}
        guided = {name: site for name, site in guided.items() if name in sites or _of_items(site)}
    return training.unguided(sites, guided, parts, own_guide)


def _of_items(site: dict) -> bool:
    return any(plate.name == "items" for plate in site["cond_indep_stack"])


def supply(
    guide: nn.Module, run: Outline | None, missing: list[str], surplus: list[str], device: torch.device
) -> None:
    """Give `guide` what it lacks for the story. A warm start keeps what was supplied before."""
    before = getattr(guide, "supplied", None)
    if before is not None:
        if list(before.sites) == missing and before.surplus == surplus:
            return
        del guide.supplied
    if run is not None and (missing or surplus):
        guide.supplied = training.supplied_guide(run, missing, surplus).to(device)


@dataclass(frozen=True)
class Folds:
    """The networks that are cross-fitted.

    Attributes:
        encoders: One for each fold.
        of_items: Each item's fold.
        families: A number for each item's group or twins, which share a fold.
        steps_behind: For how many steps the guide has trained already, and they have not.
    """

    encoders: nn.ModuleList
    of_items: np.ndarray
    families: np.ndarray
    steps_behind: int = 0

    @classmethod
    def new(cls, guide: ROVAEGuide, ids: Sequence[str], rows: Rows, groups: np.ndarray | None) -> Self:
        """Copies of the guide's feature network."""
        encoders = cross_fitting.fold_encoders(guide.features)
        if groups is not None:
            return cls(encoders, cross_fitting.folds_by_size(groups), groups)
        twins = cross_fitting.twins_of(projections(rows))
        return cls(encoders, cross_fitting.folds_by_name(ids, twins), twins)

    def suit(self, encoders: nn.ModuleList) -> bool:
        """Whether the `encoders` of the last fit have the same feature network as these."""
        return len(encoders) > 0 and repr(encoders[0].features) == repr(self.encoders[0].features)

    def continuing(self, encoders: nn.ModuleList, earlier: np.ndarray, known: np.ndarray) -> Self:
        """With the `encoders` of the last fit. An item that it had, at the place `known`, keeps its fold."""
        of_items = np.where(known < 0, self.of_items, earlier[known])
        return replace(self, encoders=copy.deepcopy(encoders), of_items=of_items)

    def catching_up(self, steps: int) -> Self:
        """After `steps` the guide has learned the votes, so its copies start again."""
        if steps:
            cross_fitting.forget(self.encoders)
        return replace(self, steps_behind=steps)

    def train(self, batches: PairBatches, votes: Observations, model: ROVAEModel, settings: Settings) -> None:
        """Train the encoders, for about as long as the encoder of Eq. 6 had with these `settings`."""
        store = batches.store
        trust = copy.deepcopy(as_trust(model.trust)).for_scores(SHARPNESS, False, False)
        trust, votes = rough_trust(trust, votes, store.device)
        steps = max(settings.max_steps + self.steps_behind, 1)
        if len(store.rows.shape) == 4:
            settings = replace(settings, max_steps=-(-steps // 2))
        else:  # a table's steps are cheap, and they stop when they no longer gain
            settings = replace(settings, max_steps=steps, learning_rate=3 * settings.learning_rate)
        size = max(batches.size // 2, 1)
        cross_fitting.cross_fit(self.encoders, trust, store, self.of_items, votes, size, settings)
