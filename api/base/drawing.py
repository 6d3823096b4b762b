"""From latents to rows of `x`, for `decode`, `sample`, `swap` and `traverse`."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from pyro.distributions import TorchDistribution
from torch import Tensor

from unbraid.base.parts import Assembled
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.items import as_array

_ROWS_AT_ONCE = 64


def checked_latents(
    latents: Mapping[str, ArrayLike], shapes: Mapping[str, torch.Size], device: torch.device
) -> dict[str, Tensor]:
    """A user's `latents` as tensors, after a check that each row of each has its entry in `shapes`."""
    if not isinstance(latents, Mapping) or latents.keys() != shapes.keys():
        raise InputError(f"latents must be a dict with the keys {list(shapes)}, as encode returns.")
    tensors = {name: to_device(as_array(latents[name]).astype(np.float32), device) for name in shapes}
    n = max(len(next(iter(tensors.values()))), 1)
    for name, z in tensors.items():
        if z.shape != (n, *shapes[name]):
            raise InputError(f"latents[{name!r}] has shape {tuple(z.shape)}. Give {(n, *shapes[name])}.")
    return tensors


def decoded(
    model: Assembled, latents: Mapping[str, Tensor], read: Callable[[TorchDistribution], Tensor]
) -> Tensor:
    """What `read` takes from p(x | latents) for each row, such as its mean, on the CPU."""
    if not hasattr(model, "observation"):
        raise InputError("To decode, the model needs a method observation(latents) that returns p(x | z).")
    parts = []
    for chunk in zip(*(z.split(_ROWS_AT_ONCE) for z in latents.values()), strict=True):
        observation = model.observation(dict(zip(latents, chunk, strict=True)))
        parts.append(read(observation).cpu())
    return torch.cat(parts)
