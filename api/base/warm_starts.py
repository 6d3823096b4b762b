"""What `warm_start=True` carries over from the last fit, and what it cannot."""

from collections.abc import Mapping

import numpy as np
from torch import nn

from unbraid.base.storage import Json
from unbraid.data.errors import InputError
from unbraid.data.votes.resolved import Votes
from unbraid.models import CategoricalPrior


def carry_over(
    old: Mapping[str, Json], new: Mapping[str, Json], counts: tuple[str, ...], *programs: nn.Module
) -> None:
    """Bring the fitted programs up to the counts of the layout `new`, and refuse any other change."""
    for name in {**old, **new}:
        if old.get(name) != new.get(name) and (name not in counts or name not in old or name not in new):
            raise InputError(
                f"warm_start=True goes on with the fitted networks, but {name} has changed. "
                "Use the same kind of data and the same sizes, or set warm_start=False."
            )
    for module in (module for program in programs for module in program.modules()):
        if hasattr(module, "n_votes") and "votes_per_annotator" in new:
            module.n_votes = sum(new["votes_per_annotator"])  # type: ignore[assignment]
    prior = getattr(programs[0], "prior_class", None)
    if isinstance(prior, CategoricalPrior) and old["class_probs"] != new["class_probs"]:
        prior.probs = prior.probs.new_tensor(new["class_probs"])


def still_held_out(mask: np.ndarray) -> np.ndarray:
    """The last fit's held-out part. A new draw would hold out what the networks have already seen."""
    if not mask.any():
        raise InputError(
            "warm_start=True can validate only on what the last fit held out, and none of that is in this "
            "data. Set validation_fraction=0, or warm_start=False."
        )
    return mask


def on_pairs_of(votes: Votes, earlier: Votes, chosen: np.ndarray) -> np.ndarray:
    """Which of `votes` are on the pairs of the `chosen` earlier votes, in either direction."""
    position, n = {name: index for index, name in enumerate(votes.item_ids)}, len(votes.item_ids)
    moved = np.array([position.get(name, -1) for name in earlier.item_ids])[earlier.pairs[chosen]]
    moved = moved[(moved >= 0).all(1)]
    return np.isin(np.sort(votes.pairs) @ [n, 1], np.sort(moved) @ [n, 1])
