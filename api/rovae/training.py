"""What SVI needs to train a ROVAE's networks: batches, a guide for every site, and cross-fitting."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from torch import nn

from unbraid.base import arguments
from unbraid.data.augment import augmentations, shift_half
from unbraid.data.batches import FeaturelessBatches, PairBatches, Store
from unbraid.guides.supplied import SuppliedGuide
from unbraid.inference import Settings, draws
from unbraid.inference.ranking.ep.fit_ep import SHARPNESS
from unbraid.inference.ranking.features import cross_fitting
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.rough_trust import rough_trust
from unbraid.inference.ranking.story import training
from unbraid.inference.types import Batch
from unbraid.models import ROVAEModel
from unbraid.models.rovae.trust_component import as_trust
from unbraid.rovae import selection
from unbraid.rovae.encoders import Folds
from unbraid.rovae.planning import FitData, Planned
from unbraid.rovae.settings import Chosen, uses_ties
from unbraid.rovae.spec import ROVAESpec
from unbraid.rovae.stories import FirstRun


@dataclass(frozen=True)
class Batches:
    """The batch of each step of SVI.

    Attributes:
        votes: The training votes, as Eq. 6 takes them.
        store: The items with their augmentation, if they have features.
        size: The number of votes in a batch.
        at_step: What makes the batch of a step.
    """

    votes: Observations
    store: Store | None
    size: int
    at_step: Callable[[int], Batch]

    @classmethod
    def of(cls, planned: Planned, data: FitData, chosen: Chosen, seed: int) -> Self:
        """The batches of the trained votes and their items."""
        story = planned.story
        ties = uses_ties(planned.spec.trust) or story.trust().ties
        votes = selection.for_networks(planned.votes.take(data.trained), ties)
        size = arguments.whole("batch_size", chosen["batch_size"])
        columns = {name: column for name, column in votes.per_vote.items() if name != "pairs"}
        if data.rows is None:
            plain = FeaturelessBatches(
                votes.n_items, votes.pairs, columns, size, seed, story.device, votes.per_item
            )
            return cls(votes, None, size, plain)
        store = Store(data.rows, story.device, _augmentations(planned.spec, chosen))
        at_step = PairBatches(store, votes.pairs, columns, votes.per_item, size, seed, data.of_items)
        return cls(votes, store, size, at_step)

    def __call__(self, step: int) -> Batch:
        return self.at_step(step)


def _augmentations(spec: ROVAESpec, chosen: Chosen) -> tuple:
    if not spec.images:
        return ()
    if chosen.get("augment") is True and spec.objective == "default":
        return tuple(augmentations(shift_half))
    return tuple(augmentations(chosen.get("augment")))


def facts(data: FitData) -> list[object]:
    """What a checkpoint tells its own fit from another by."""
    votes = data.study.votes
    further = data.columns.per_item | data.columns.per_vote
    return [data.rows, votes.pairs, votes.tie, votes.annotator, votes.ids, *further.values()]


def unguided(
    planned: Planned, guide: nn.Module, batches: Batches, weights: Batch, own_guide: bool
) -> tuple[list[str], list[str]]:
    """The sites of the story that `guide` lacks, and those of the stock guide that do not suit it."""
    if planned.run is None:
        return [], []
    with draws.reading(guide, device=planned.story.device):
        guided = draws.sites(copy.deepcopy(guide).forward, **batches(0), **weights)
    outline = planned.run.outline
    sites = outline.told
    if "trust" not in planned.parts:  # Eq. 6 has the stock component, whatever the posterior makes of it
        sites = {name: site for name, site in sites.items() if name not in outline.of_trust}
        guided = {name: site for name, site in guided.items() if name in sites or _of_items(site)}
    return training.unguided(sites, guided, planned.parts, own_guide)


def _of_items(site: dict) -> bool:
    return any(plate.name == "items" for plate in site["cond_indep_stack"])


def supplied_guide(run: FirstRun, missing: list[str], surplus: list[str]) -> SuppliedGuide:
    """A guide for the sites `missing`."""
    return training.supplied_guide(run.joint, run.outline.told, missing, surplus, run.n_votes)


def cross_fit(batches: Batches, folds: Folds, model: ROVAEModel, settings: Settings) -> None:
    """Train the fold encoders, for about as long as the encoder of Eq. 6 had with these `settings`."""
    store = batches.store
    assert store is not None
    trust = copy.deepcopy(as_trust(model.trust)).for_scores(SHARPNESS, False, False)
    trust, votes = rough_trust(trust, batches.votes, store.device)
    steps = max(settings.max_steps + folds.steps_behind, 1)
    if len(store.rows.shape) == 4:
        settings = replace(settings, max_steps=-(-steps // 2))
    else:  # a table's steps are cheap, and they stop when they no longer gain
        settings = replace(settings, max_steps=steps, learning_rate=3 * settings.learning_rate)
    size = max(batches.size // 2, 1)
    cross_fitting.cross_fit(folds.encoders, trust, store, folds.of_items, votes, size, settings)
