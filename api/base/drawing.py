"""From latents to rows of `x`, for `decode`, `sample`, `swap` and `traverse`.

Pictures come from the second level, which is told what the latents say: its factors.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from pyro.distributions import TorchDistribution
from torch import Tensor, nn

from unbraid.base import arguments
from unbraid.base.extras import Extras
from unbraid.base.parts import Assembled
from unbraid.base.second_level import Read, SecondLevel
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.items import as_array
from unbraid.data.preprocessing import Rows
from unbraid.inference import Settings, draws, seeded
from unbraid.networks import PatternFeatures

DETAIL = "detail"
FLOW_STEPS = 3500

_ROWS_AT_ONCE = 64
_RESIDUAL = ("v", "z_x")  # the detail takes their place
_CLASSIFIED = {"z_d": "d", "z_y": "y"}


@dataclass(frozen=True)
class Drawer:
    """A second level with the guide and the columns that tell it its factors. Use it in `draws.reading`."""

    level: SecondLevel
    guide: Assembled
    extras: Extras

    def factors(
        self,
        latents: Mapping[str, Tensor],
        given: Mapping[str, Tensor],
        swapped: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """What is to be drawn: what is `given`, and for the rest what the latents say.

        The columns are read before any latent is `swapped`, so that a swap changes only those that it sets.
        """
        factors = self.level.read_columns(side_by_side(latents))
        factors |= factors_of(self.guide, {**latents, **(swapped or {})})
        for name, values in _given_factors(given, factors, self.extras).items():
            factors[name] = torch.where(values.isfinite(), values, factors[name])
        return factors

    def detail(self, x: Tensor, /, **latents: Tensor) -> dict[str, Tensor]:
        """What `redraw` needs to draw these very pictures."""
        return {DETAIL: self.level.detail(x, self.factors(latents, {}))}

    def redraw(
        self, latents: Mapping[str, Tensor], swapped: Mapping[str, Tensor], given: Mapping[str, Tensor]
    ) -> Tensor:
        """The pictures of latents that have a detail, once the `swapped` ones have taken their place."""
        return self.level.redraw(latents[DETAIL], self.factors(latents, given, swapped), draws.mean)

    def sample(self, latents: Mapping[str, Tensor], given: Mapping[str, Tensor], read: Read) -> Tensor:
        """New pictures that go with the latents."""
        return self.level.sample(self.factors(latents, given), read)


def train_second_level(
    guide: Assembled,
    extras: Extras,
    images: Rows,
    latents: Mapping[str, Tensor],
    columns: Mapping[str, Tensor],
    settings: Settings,
    earlier: SecondLevel | None,
) -> SecondLevel:
    """Learn to draw `images` from their `latents` and `columns`. It goes on from an `earlier` that fits."""
    all_latents = side_by_side(latents)
    device = all_latents.device
    with draws.reading(guide, device=device, seed=settings.seed):
        read = factors_of(guide, latents)
    given = _given_factors(columns, read, extras)
    widths = {name: values.shape[1] for name, values in (read | given).items()}
    with seeded(torch.device("cpu"), settings.seed, 2):
        level = SecondLevel(
            images.shape[1:], widths, sorted(given.keys() - read.keys()), all_latents.shape[1]
        )
    if earlier is not None and earlier.arguments == level.arguments:
        level.load_state_dict(earlier.state_dict())
    level.to(device, torch.get_default_dtype())
    level.learn_columns(all_latents, given)
    with draws.reading(guide, device=device):
        factors = Drawer(level, guide, extras).factors(latents, columns)
    features = class_feature_maps(guide)
    level.fit(images, factors, settings.max_steps, settings.seed, settings.progress, features)
    return level


def _given_factors(
    columns: Mapping[str, Tensor], read: Mapping[str, Tensor], extras: Extras
) -> dict[str, Tensor]:
    """Those of the `columns` that the second level reads, in the form of the factors that were `read`."""
    sizes = {name: read[name].shape[1] for name in ("y", "d") if name in read}
    sizes |= {name: len(names) for name, names in extras.categories.items() if names}
    wanted = {name: values for name, values in columns.items() if name in sizes or name in extras.forms}
    return as_factors(wanted, sizes)


def checked_latents(
    latents: Mapping[str, ArrayLike], shapes: Mapping[str, torch.Size], device: torch.device
) -> dict[str, Tensor]:
    """A user's `latents` as tensors, after a check that each row of each has its entry in `shapes`."""
    if isinstance(latents, Mapping) and DETAIL not in latents:
        shapes = {name: shape for name, shape in shapes.items() if name != DETAIL}
    if not isinstance(latents, Mapping) or latents.keys() != shapes.keys():
        raise InputError(f"latents must be a dict with the keys {list(shapes)}, as encode returns.")
    tensors = {name: to_device(as_array(latents[name]).astype(np.float32), device) for name in shapes}
    n = max([1, *(len(z) for name, z in tensors.items() if z.ndim > len(shapes[name]))])
    for name, z in tensors.items():
        if z.shape != (n, *shapes[name]):
            raise InputError(f"latents[{name!r}] has shape {tuple(z.shape)}. Give {(n, *shapes[name])}.")
        if not z.isfinite().all():
            raise InputError(f"latents[{name!r}] has a missing or infinite value. Give finite numbers.")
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
