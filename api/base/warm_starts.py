"""What `warm_start=True` carries over from the last fit, and what it cannot."""

from collections.abc import Mapping

import numpy as np
from torch import nn

from unbraid.data.errors import InputError
from unbraid.models import CategoricalPrior
from unbraid.saving.storage import Json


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
