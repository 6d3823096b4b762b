"""Domains as draws from a population: what each one does to a row, and what an unseen one might do.

`inference/sites/effects.py` estimates the effects before the networks are trained.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MIXED = 32


class DomainPopulation(nn.Module):
    """A row of domain d is T_d(a row of the average domain), and the effects T_d are Gaussian.

    A new domain is drawn with the mean and covariance of the K fitted effects, widened by 1 + 1/K.
    With one domain, or before they are estimated, every effect is zero and no row changes.

    Example:
        population = fit_population(DomainPopulation.of(shape, n_domains, n_groups), rows, d, groups)
        moved = population(x, d, groups)  # each row in an imagined domain of its own

    The effects are a buffer, so a population that is a part of a model or guide is saved with it.
    """

    reach = 1.0
    """A further factor on the spread of imagined domains."""
    effects: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("effects", torch.zeros(shape))

    @staticmethod
    def of(shape: Sequence[int], n_domains: int, n_groups: int = 1) -> "DomainPopulation":
        """The population for an `x` of this shape: `(C, H, W)` for images, or `(F,)`."""
        if len(shape) == 3:
            return ImagePopulation(shape, n_domains)
        return TablePopulation(shape[0], n_domains, n_groups)

    def imagine(self, n: int) -> Tensor:
        """`n` new domains, each as weights on the K fitted effects, which are centred on zero."""
        k = len(self.effects)
        noise = torch.randn(n, k, dtype=self.effects.dtype, device=self.effects.device)
        return self.reach * noise * math.sqrt((1 + 1 / k) / max(k - 1, 1))

    def move(self, x: Tensor, d: Tensor, groups: Tensor | None, target: Tensor) -> Tensor:
        """Take rows out of their domains `d` and into `target`: from `imagine`, or one-hot for a seen one."""
        raise NotImplementedError

    def forward(self, x: Tensor, d: Tensor, groups: Tensor | None = None) -> Tensor:
        """Each row of the batch, moved from its domain `d` into an imagined one. A group may be -1."""
        return self.move(x, d, groups, self.imagine(len(x)))


class TablePopulation(DomainPopulation):
    """A domain shifts every column, by an amount that may differ from group to group.

    `effects[d, g]` is the shift of group g in domain d, and `effects[d, -1]` that of a row whose group is
    unknown.
    """

    def __init__(self, n_columns: int, n_domains: int, n_groups: int = 1) -> None:
        super().__init__(n_domains, n_groups + 1, n_columns)

    def move(self, x: Tensor, d: Tensor, groups: Tensor | None, target: Tensor) -> Tensor:
        groups = torch.full_like(d, -1) if groups is None else groups
        return x - self.effects[d, groups] + torch.einsum("nk,knf->nf", target, self.effects[:, groups])

    def forward(self, x: Tensor, d: Tensor, groups: Tensor | None = None) -> Tensor:
        """As for any population. Of many domains a batch mixes a random 32, with the same covariance."""
        k = len(self.effects)
        if k <= _MIXED:
            return super().forward(x, d, groups)
        groups = torch.full_like(d, -1) if groups is None else groups
        some = self.effects[torch.randint(k, (_MIXED,), device=x.device)]
        weights = x.new_empty(len(x), _MIXED).normal_() * self.reach * math.sqrt((k + 1) / (k - 1) / _MIXED)
        return x - self.effects[d, groups] + torch.einsum("nk,knf->nf", weights, some[:, groups])


class ImagePopulation(DomainPopulation):
    """A domain warps the image, and gives each channel a gain and an offset.

    `effects[d]` holds the six numbers of an affine map's logarithm, then the log gains, then the offsets.
    """

    reach = 1.3  # a few domains understate the tails, and an image keeps its class when it is moved too far

    def __init__(self, shape: Sequence[int], n_domains: int) -> None:
        super().__init__(n_domains, 6 + 2 * shape[0])
        self.channels, self.aspect = shape[0], shape[2] / shape[1]

    def move(self, x: Tensor, d: Tensor, groups: Tensor | None, target: Tensor) -> Tensor:
        return between(x, self.effects[d], target @ self.effects).clamp(0, 1)

    def summary(self) -> dict[str, Tensor]:
        """Each domain's effect in everyday terms. Angles are counter-clockwise, and shifts in image sides."""
        return image_summary(self.effects, self.aspect)


def between(x: Tensor, source: Tensor, target: Tensor, warp: bool = True) -> Tensor:
    """Images taken out of one domain and into another: T_target(T_source⁻¹(x)).

    Args:
        x: The images.
        source, target: Effects as `ImagePopulation` has them, with a row for each image or one for all.
        warp: False changes the colours alone.

    Returns:
        The moved images, which may leave [0, 1].
    """
    sizes = [6, x.shape[1], x.shape[1]]
    log_a, gain_a, offset_a = source.split(sizes, -1)
    log_b, gain_b, offset_b = target.split(sizes, -1)
    if warp:
        matrices = (_exponential(-log_a) @ _exponential(log_b))[:, :2].expand(len(x), 2, 3)
        grid = F.affine_grid(matrices, list(x.shape), align_corners=False)
        x = F.grid_sample(x, grid, padding_mode="border", align_corners=False)
    gain = (gain_b - gain_a).exp()
    return x * gain[..., None, None] + (offset_b - gain * offset_a)[..., None, None]


def image_summary(effects: Tensor, aspect: float) -> dict[str, Tensor]:
    """Effects in everyday terms. Angles are counter-clockwise, and shifts are in image sides.

    Args:
        effects: A row for each domain, as `ImagePopulation` has them.
        aspect: The images' width over their height.

    Returns:
        By name, a number for each domain.
    """
    a, b, right, c, e, down = effects[:, :6].T
    b, c = b * aspect, c / aspect
    found = {"degrees": torch.rad2deg((c - b) / 2), "zoom": (-(a + e) / 2).exp()}
    found |= {"stretch": (e - a).exp(), "shear": -(b + c) / 2, "right": -right / 2, "down": -down / 2}
    gains, offsets = effects[:, 6:].T.chunk(2)
    found |= {f"gain_{channel}": gain.exp() for channel, gain in enumerate(gains)}
    return found | {f"offset_{channel}": offset for channel, offset in enumerate(offsets)}


def _exponential(logarithms: Tensor) -> Tensor:
    """3x3 affine maps, by scaling and squaring. `torch.matrix_exp` would wait for a GPU in every step."""
    small = F.pad(logarithms.view(-1, 2, 3), (0, 0, 0, 1)) / 32
    result = torch.eye(3, dtype=small.dtype, device=small.device) + small + small @ small / 2
    for _ in range(5):
        result = result @ result
    return result
