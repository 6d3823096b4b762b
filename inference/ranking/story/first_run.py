"""The first run of a user's story: where its scores come from, and what cannot work in any engine."""

import re

from torch import Tensor

from unbraid.data.errors import InputError
from unbraid.inference.ranking.story.dependence import is_deterministic
from unbraid.inference.ranking.story.joint import JointModel

_TO_EVENT = "Give each item a vector with .to_event(1), as in dist.Normal(torch.zeros(3), 1.0).to_event(1)."


def computes_scores(joint: JointModel, batch: dict) -> bool:
    """Whether `latents` returns other scores than a draw of the site "u". This is the story's first run."""
    n_items = len(batch["score_features"])

    def observe(z: dict[str, Tensor], x: None) -> None:
        _check_scores(z.get("u"), n_items)  # before the margin trips over them

    try:
        sites, latents = joint.run(batch, observe=observe)
    except RuntimeError as error:
        twice = re.match(r"Multiple sample sites named '(.*)'", str(error))
        if twice is None:
            raise
        raise InputError(
            f"The story has two sites or plates named {twice[1]!r}. Give yours another name.",
            "The plates 'items', 'votes' and 'annotators' belong to the stock parts.",
        ) from None
    except ValueError as error:
        misfit = re.match(r"Shape mismatch inside plate.* at site (\S+)", str(error))
        if misfit is None:
            raise
        raise InputError(f"Site {misfit[1]!r} does not fit its plate ({error}).", _TO_EVENT) from None
    site = sites.get("u")
    if not latents:  # a forward of one's own need not call latents
        _check_scores(None if site is None else site["value"], n_items)
        return False
    _check_scores(latents.get("u"), n_items)
    return site is None or is_deterministic(site) or site["value"] is not latents["u"]


def check_rows(sites: dict, levels: dict[str, str]) -> None:
    """Refuse an item's latent whose first axis is not that of the items."""
    for name, site in sites.items():
        if levels[name] == "item" and not site["is_observed"] and len(site["fn"].batch_shape) > 1:
            raise InputError(f"Site {name!r} has further axes before that of the items.", _TO_EVENT)


def _check_scores(scores: Tensor | None, n_items: int) -> None:
    """Raise an `InputError` unless there is one score for each item."""
    if scores is None:
        raise InputError("The story has no scores. Return them from latents, under the name 'u'.")
    if scores.dim() > 1 and len(scores) == n_items:
        raise InputError(
            f"The story's 'u' has the shape {tuple(scores.shape)}, but an item has one score.",
            "Return the vector from latents under another name, with the number to rank by as 'u',",
            "as in {'u': skills.mean(-1), 'skills': skills}, and read z['skills'] in margin.",
        )
    if scores.shape != (n_items,):
        raise InputError(
            f"The story's 'u' has the shape {tuple(scores.shape)}, but there are {n_items} items.",
            "latents runs in the plate of the items, so write it for one item.",
        )
