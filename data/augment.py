"""Light augmentation of a whole batch of images, on the device that holds it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from unbraid.data.errors import InputError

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


def _half_of(x: Tensor, changed: Tensor) -> Tensor:
    return torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, changed, x)


def mirror(x: Tensor) -> Tensor:
    """Swap left and right in half of the images."""
    return _half_of(x, x.flip(-1))


def turn(x: Tensor) -> Tensor:
    """Flips and quarter turns, for images with no up or down. Only square images take odd turns."""
    x = mirror(_half_of(x, x.flip(-2)))
    return _half_of(x, x.transpose(-1, -2)) if x.shape[-1] == x.shape[-2] else x


_BY_NAME = {"shift": shift, "mirror": mirror, "turn": turn}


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
                f"augment={entry!r} is unknown. Use False, a function, or any of {list(_BY_NAME)}."
            )
        found.append(entry if callable(entry) else _BY_NAME[entry])
    return found
