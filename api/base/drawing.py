"""From latents to rows of `x`, for `decode`, `sample`, `swap` and `traverse`.

Pictures come from the second level, which is told what the latents say: its factors.
"""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from pyro.distributions import TorchDistribution
from torch import Tensor, nn

from unbraid.base import arguments
from unbraid.base.parts import Assembled
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.items import as_array
from unbraid.networks import PatternFeatures

DETAIL = "detail"
FLOW_STEPS = 1600

_ROWS_AT_ONCE = 64
_RESIDUAL = ("v", "z_x")  # the detail takes their place
_CLASSIFIED = {"z_d": "d", "z_y": "y"}


def checked_latents(
    latents: Mapping[str, ArrayLike], shapes: Mapping[str, torch.Size], device: torch.device
) -> dict[str, Tensor]:
    """A user's `latents` as tensors, after a check that each row of each has its entry in `shapes`."""
    if isinstance(latents, Mapping) and DETAIL not in latents:
        shapes = {name: shape for name, shape in shapes.items() if name != DETAIL}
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


def draws_as_stock(model: Assembled, own_parts: Collection[str]) -> bool:
    """Whether p(x | latents) is the library's. A user who wrote their own wants to see what that draws."""
    if any(path.startswith(("decoder", "likelihood")) for path in own_parts):
        return False
    return hasattr(model, "observation") and model.observation.__module__.startswith("unbraid.models.")


def flow_steps(given: int | None, max_steps: int | None, device: torch.device) -> int:
    """How long the flow trains. A shorter or longer fit changes it in proportion, and a GPU gives it more."""
    if given is not None:
        return arguments.whole("flow_steps", given, least=0)
    steps = FLOW_STEPS if max_steps is None else max_steps * FLOW_STEPS // 1000
    return 5 * steps if device.type == "cuda" else steps


def factors_of(guide: Assembled, latents: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What the latents say: the score, the chances of each class and domain, and any latent of a user's."""
    factors = {}
    for name, z in latents.items():
        classifier = getattr(guide, f"classifier_{_CLASSIFIED.get(name)}", None)
        if classifier is not None:
            factors[_CLASSIFIED[name]] = classifier(z).probs
        elif name not in (*_RESIDUAL, DETAIL):
            factors[name] = z.reshape(len(z), -1).to(torch.get_default_dtype())
    return factors


def as_factors(columns: Mapping[str, Tensor], n_categories: Mapping[str, int]) -> dict[str, Tensor]:
    """Columns as rows of numbers, with a category one-hot. What is unknown, such as the class -1, is NaN."""
    factors = {}
    for name, column in columns.items():
        values = column.reshape(len(column), -1, 1)
        if name in n_categories:
            one_hot = values == torch.arange(n_categories[name], device=values.device)
            values = torch.where(values < 0, torch.nan, one_hot)
        factors[name] = values.flatten(1).to(torch.get_default_dtype())
    return factors


def side_by_side(latents: Mapping[str, Tensor]) -> Tensor:
    """The first level's latents of each row, in the order of their names."""
    return torch.cat([z.reshape(len(z), -1) for name, z in sorted(latents.items()) if name != DETAIL], 1)


def class_feature_maps(guide: Assembled) -> nn.Module | None:
    """The convolutions of DIVA's stock class encoder, if the guide has that."""
    network = getattr(getattr(guide, "encoder_y", None), "features", None)
    return network.layers[:-2] if isinstance(network, PatternFeatures) else None
