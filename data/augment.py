"""Light augmentation of a whole batch of images, on the device that holds it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.data.errors import Argument, InputError, naming

Augmentation = Callable[[Tensor], Tensor]


def shift(x: Tensor) -> Tensor:
    """Move each image by up to a sixteenth of its size, repeating its edge."""
    n, channels, height, width = x.shape

    def positions(side: int) -> Tensor:
        reach = round(side / 16)
        offset = torch.randint(-reach, reach + 1, (n, 1), device=x.device)
        return (torch.arange(side, device=x.device) + offset).clamp(0, side - 1)

    index = positions(height)[:, :, None] * width + positions(width)[:, None, :]
    return x.flatten(2).gather(2, index.view(n, 1, -1).expand(n, channels, -1)).view(x.shape)


class Shift(nn.Module):
    """`shift`, as a part of a guide."""

    def forward(self, x: Tensor) -> Tensor:
        return shift(x)


def _half_of(x: Tensor, changed: Tensor) -> Tensor:
    return torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, changed, x)


def shift_half(x: Tensor) -> Tensor:
    """`shift` half of the images. The others let a network learn where things are in aligned images."""
    return _half_of(x, shift(x))


def mirror(x: Tensor) -> Tensor:
    """Swap left and right in half of the images."""
    return _half_of(x, x.flip(-1))


def turn(x: Tensor) -> Tensor:
    """Flips and quarter turns, for images with no up or down. Only square images take odd turns."""
    x = mirror(_half_of(x, x.flip(-2)))
    return _half_of(x, x.transpose(-1, -2)) if x.shape[-1] == x.shape[-2] else x


def _either_way(x: Tensor, reach: float, *shape: int) -> Tensor:
    """For each image, numbers drawn evenly between `-reach` and `reach`."""
    return reach * (2 * torch.rand(len(x), *shape, dtype=x.dtype, device=x.device) - 1)


def zoom(x: Tensor) -> Tensor:
    """Enlarge or shrink each image by up to an eighth, and move it by up to a twentieth."""
    scale = torch.diag_embed((1 + _either_way(x, 0.125, 1)).expand(-1, 2))
    grid = F.affine_grid(torch.cat([scale, _either_way(x, 0.1, 2, 1)], 2), list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False).clamp(0, 1)


def jitter(x: Tensor) -> Tensor:
    """Change each image's contrast, colour balance and brightness, for targets that depend on none."""
    gain = 1 + _either_way(x, 0.3, 1, 1, 1) + _either_way(x, 0.1, x.shape[1], 1, 1)
    return (gain * x + _either_way(x, 0.1, 1, 1, 1)).clamp(0, 1)


_BY_NAME = {"shift": shift, "zoom": zoom, "jitter": jitter, "mirror": mirror, "turn": turn}


def _uses_torchvision(transform: Augmentation) -> bool:
    """Whether it is one of torchvision's transforms, a subclass of one, or a module that holds one."""
    parts = list(transform.modules()) if isinstance(transform, nn.Module) else [transform]
    parts += [value for part in parts for value in getattr(part, "__dict__", {}).values()]  # as a Compose
    kinds = [kind for part in parts for kind in type(part).__mro__]
    return any(kind.__module__.startswith("torchvision.transforms") for kind in kinds)


def _each(transform: Augmentation) -> Augmentation:
    """A torchvision transform, image by image. Given a batch, it would make one random choice for all."""
    stock = type(transform).__module__.startswith("torchvision")

    def change(x: Tensor) -> Tensor:
        given = x if stock else x[:, None]  # a user's own class expects a batch, so it gets batches of one
        images = [transform(image) for image in given]
        if not all(isinstance(image, Tensor) and image.shape == given.shape[1:] for image in images):
            raise InputError(f"augment must return a tensor of the images' own shape, {tuple(x.shape[1:])}.")
        return torch.stack(images).reshape(x.shape)

    return change


def augmentations(
    choice: bool | str | Augmentation | Sequence[str | Augmentation] | None,
) -> list[Augmentation]:
    """The functions for an estimator's `augment`: True (shifts), False, names or callables."""
    if isinstance(choice, bool) or choice is None:
        return [shift] if choice else []
    found = []
    for entry in choice if isinstance(choice, list | tuple) else [choice]:
        if not callable(entry) and entry not in list(_BY_NAME):
            raise InputError(
                Argument("augment", entry),
                naming("is unknown. Use {augment=False}, or any of"),
                f"{list(_BY_NAME)}.",
            )
        change = _BY_NAME[entry] if isinstance(entry, str) else entry
        found.append(_each(change) if _uses_torchvision(change) else change)
    return found
