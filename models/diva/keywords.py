"""Which of a batch's keywords reach `forward`, `latents` and `prior_class` of DIVA's model and guide.

Both programs get the same batch. A single number in it is a weight, and a tensor is a column of the data.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial, wraps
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
    batch = {name: value for name, value in batch.items() if name not in added}
    parameters = inspect.signature(forward).parameters
    if hasattr(forward, "binds_columns") or any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        return batch
    taken = {"share", *parameters}
    return {name: value for name, value in batch.items() if name in taken or is_weight(value)}


def binds_columns(forward: Callable[..., None]) -> Callable[..., None]:
    """Let `forward` be called with further columns. It then finds them bound to the parts that name them."""
    parameters = inspect.signature(forward).parameters

    @wraps(forward)
    def with_columns(program: Any, *args: object, **batch: object) -> None:
        columns = {name: batch.pop(name) for name in batch.keys() - parameters}
        forward(_bound(program, columns) if columns else program, *args, **batch)

    vars(with_columns)["binds_columns"] = True
    return with_columns


def columns_by_part(program: Any, columns: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The columns that the program's `latents` names, and those that its `prior_class` names."""
    parts = {name: getattr(program, name) for name in ("latents", "prior_class") if hasattr(program, name)}
    return {name: named_by(getattr(part, "forward", part), columns) for name, part in parts.items()}


def _bound(program: Any, columns: Mapping[str, Any]) -> Any:
    """A shallow copy whose parts have their `columns`. One that none names may be for the other program."""
    bound = copy.copy(program)
    unread = set(columns)
    for part, named in columns_by_part(program, columns).items():
        if named:
            vars(bound)[part] = partial(getattr(program, part), **named)
            unread -= named.keys()
    for name in unread:
        if is_weight(columns[name]):
            known = ", ".join(["share", "alpha_d", "alpha_y", "beta", *TERMS, *LATENTS])
            raise TypeError(f"DIVA has no weight {name!r}. Its weights are {known}.")
    return bound
