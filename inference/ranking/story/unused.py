"""What a user gave to a story that has no effect on its scores."""

from collections.abc import Callable, Collection
from functools import partial

import pyro
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.draws import density, reading, sites
from unbraid.inference.ranking.observations import STOCK_COLUMNS
from unbraid.inference.ranking.story.joint import JointModel, StandIn, batch_of, skip
from unbraid.inference.ranking.story.outline import Outline


def unused_parts(shape: Outline, own_parts: Collection[str], featureless: bool) -> list[str]:
    """Sentences on what the user gave that cannot affect the scores."""
    joint = shape.joint
    batch = batch_of(shape.votes, shape.device)
    batch.pop("vote_probability", None)
    with (
        reading(joint, device=shape.device),
        pyro.validation_enabled(False),
        poutine.condition(data=shape.drawn),
    ):
        unread = _unread(joint, batch)
        called = _called_priors(joint, batch)
    found = [
        f"The story's votes do not depend on the column {name!r}."
        for name in unread
        if featureless or name not in shape.votes.per_item
    ]
    for name in joint.idle:
        if name != "v" and (featureless or joint.levels[name] == "vote"):
            found.append(f"No vote depends on the latent {name!r}, so it cannot affect the scores.")
    for path in own_parts:
        root = path.partition(".")[0]
        if featureless and not hasattr(joint.story, root):
            found.append(f"The part {path!r} belongs to the guide, which this fit does not use.")
        elif featureless and root in ("decoder", "likelihood", "rescale_u"):
            found.append(f"The part {path!r} has no effect without features.")
        elif root.startswith("prior_") and (
            root not in called or (featureless and root == "prior_v" and "v" in joint.idle)
        ):
            found.append(f"The story's scores and votes never use the part {path!r}.")
    return found


def _unread(joint: JointModel, batch: dict) -> list[str]:
    """The user's columns whose order changes nothing."""

    def log_density(columns: dict) -> Tensor:
        found = sites(partial(joint, **columns))
        return torch.stack([density(site).double().sum() for site in found.values()])

    unread = []
    for name, column in batch.items():
        rolled = column.roll(1, 0)
        if name in (*STOCK_COLUMNS, "score_features", "d") or rolled.equal(column):
            continue
        if log_density(batch | {name: rolled}).equal(log_density(batch)):
            unread.append(name)
    return unread


def _called_priors(joint: JointModel, batch: dict) -> set[str]:
    """The story's parts named "prior_..." that it calls."""
    called = set()

    def note(name: str, part: Callable, *arguments: object, **more: object) -> object:
        called.add(name)
        return part(*arguments, **more)

    parts = {}
    for name in dir(joint.story):
        if name.startswith("prior_") and callable(part := getattr(joint.story, name)):
            parts[name] = StandIn(partial(note, name, part), part)
    joint.run(batch, trust=skip, **parts)
    return called
