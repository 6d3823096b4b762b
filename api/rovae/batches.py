"""The batches of votes and items on which SVI trains a ROVAE's networks."""

from collections.abc import Callable

import torch

from unbraid.base.types import Augment
from unbraid.data.augment import augmentations, shift_half
from unbraid.data.batches import FeaturelessBatches, PairBatches, Store
from unbraid.data.preprocessing import Rows
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.types import Batch
from unbraid.rovae.spec import ROVAESpec


def store_of(rows: Rows, spec: ROVAESpec, augment: Augment, device: torch.device) -> Store:
    """The items, with the augmentation that images get."""
    if not spec.images:
        return Store(rows, device, ())
    by_default = augment is True and spec.objective == "default"
    return Store(rows, device, augmentations(shift_half if by_default else augment))


def batches_of(
    votes: Observations, store: Store | None, size: int, seed: int, device: torch.device
) -> Callable[[int], Batch]:
    """The batch of each step, with `size` votes. Without a `store` the items have no features."""
    per_vote = {name: column for name, column in votes.per_vote.items() if name != "pairs"}
    if store is None:
        return FeaturelessBatches(votes.n_items, votes.pairs, per_vote, size, seed, device, votes.per_item)
    return PairBatches(store, votes.pairs, per_vote, votes.per_item, size, seed)
