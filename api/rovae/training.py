"""What SVI needs to train a ROVAE's networks: batches, a guide for every site, and a validation score."""

import copy
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import nn

from unbraid.analysis.metrics import agreement
from unbraid.base import arguments
from unbraid.data.augment import augmentations, shift_half
from unbraid.data.batches import FeaturelessBatches, PairBatches, Store
from unbraid.data.preprocessing import Rows
from unbraid.guides import ROVAEGuide
from unbraid.inference import draws
from unbraid.inference.ranking.story import training
from unbraid.inference.types import Batch
from unbraid.models.weights import ScaleSites
from unbraid.rovae.encoders import encode
from unbraid.rovae.planning import Planned
from unbraid.rovae.settings import Chosen
from unbraid.rovae.spec import ROVAESpec


def batches_of(
    planned: Planned, rows: Rows | None, of_items: Sequence[str], chosen: Chosen, seed: int
) -> PairBatches | FeaturelessBatches:
    """What makes the batch of each step. The columns `of_items` hold positions of items."""
    votes = planned.for_networks
    device = planned.story.device
    size = arguments.whole("batch_size", chosen["batch_size"])
    columns = {name: column for name, column in votes.per_vote.items() if name != "pairs"}
    if rows is None:
        return FeaturelessBatches(votes.n_items, votes.pairs, columns, size, seed, device, votes.per_item)
    augment = chosen.get("augment") if planned.spec.images else None
    if augment is True and planned.spec.objective == "default":
        augment = shift_half
    store = Store(rows, device, tuple(augmentations(augment)))
    return PairBatches(store, votes.pairs, columns, votes.per_item, size, seed, of_items)


def complete_guide(guide: nn.Module, planned: Planned, batch: Callable[[], Batch], own_guide: bool) -> None:
    """Give `guide` the sites of the story that it lacks. A warm start keeps what was supplied before."""
    run = planned.run
    if run is None:
        return
    with draws.reading(guide, device=planned.story.device):
        guided = draws.sites(copy.deepcopy(guide).forward, **batch())
    sites = run.sites
    if "trust" not in planned.parts:  # Eq. 6 has the stock component, whatever the posterior makes of it
        sites = {name: site for name, site in sites.items() if name not in run.of_trust}
        guided = {name: site for name, site in guided.items() if name in sites or _of_items(site)}
    missing, surplus = training.unguided(sites, guided, planned.parts, own_guide)

    before = getattr(guide, "supplied", None)
    if before is not None:
        if list(before.sites) == missing and before.surplus == surplus:
            return
        del guide.supplied
    if missing or surplus:
        guide.supplied = training.supplied_guide(run, missing, surplus).to(planned.story.device)


def weighing_scores(guide: nn.Module, spec: ROVAESpec, weights: Mapping[str, float]) -> ScaleSites:
    """Raises the weight on the KL of `u`, which would be lost beside the large `alpha` of Gaussian pixels."""
    supplied = getattr(guide, "supplied", None)
    if spec.pixels != "gaussian" or (supplied and "u" in supplied.sites):
        return ScaleSites({})
    return ScaleSites({"u": max(weights["alpha"] / (256 * weights["beta"]), 1.0)})


def _of_items(site: dict) -> bool:
    return any(plate.name == "items" for plate in site["cond_indep_stack"])


def validator(
    guide: ROVAEGuide, rows: Rows | None, pairs: np.ndarray, device: torch.device
) -> Callable[[], float] | None:
    """The guide's agreement with enough of the held-out `pairs` to follow progress, if there are any."""
    if not len(pairs):
        return None
    checked = np.random.default_rng(0).permutation(pairs)[:2000]
    involved, local = np.unique(checked.ravel(), return_inverse=True)
    return lambda: agreement(encode(guide, rows, device, involved)["mean"], local.reshape(-1, 2))
