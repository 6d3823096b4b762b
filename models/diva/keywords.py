"""Which of a batch's keywords reach `forward` and `latents` of DIVA's model and guide.

Both programs get the same batch. A single number in it is a weight, and a tensor is a column of the data.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from unbraid.networks.assembly import named_by

#: The weights that are not in the paper: of terms that the guide adds, and of each latent's own KL.
TERMS = ("imagined_y", "consistent_y", "weights_y")
LATENTS = ("z_d", "z_x", "z_y")


def is_weight(value: object) -> bool:
    """Whether this is a single number. A CUDA graph holds one as a tensor."""
    return isinstance(value, int | float) or getattr(value, "ndim", None) == 0


def added_weights(batch: Mapping[str, Any]) -> dict[str, float]:
    """The batch's weights that are not in the paper."""
    return {name: batch[name] for name in (*TERMS, *LATENTS) if is_weight(batch.get(name))}


def for_forward(forward: Callable[..., object], batch: Mapping[str, Any]) -> dict[str, Any]:
    """The batch without the added weights, and without the columns that `forward` cannot take."""
    added = added_weights(batch)
    parameters = inspect.signature(forward).parameters
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    taken = {}
    for name, value in batch.items():
        if name in added:
            continue
        if takes_all or name in parameters or name == "share" or is_weight(value):
            taken[name] = value
    return taken


def for_part(part: Callable[..., object], columns: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that a function or a module names."""
    return named_by(getattr(part, "forward", part), columns)


def for_latents(latents: Callable[..., object], columns: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that `latents` names. The rest may be for the other program, unless one is a weight."""
    named = named_by(latents, columns)
    for name, value in columns.items():
        if name not in named and is_weight(value):
            known = ", ".join(["share", "alpha_d", "alpha_y", "beta", *TERMS, *LATENTS])
            raise TypeError(f"DIVA has no weight {name!r}. Its weights are {known}.")
    return named
