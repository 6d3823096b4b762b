"""Domains as draws from a population: what each one does to a row, and what an unseen one might do.

The effects are fitted once, to the mean row of each group (such as a class) in each domain, and then
held. Learned together with the latents, they lose most of what they should explain to them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CHUNK = 256
_MIXED = 32


class RowSource(Protocol):
    """Rows of `x` that can be read a few at a time, such as an array."""

    def __getitem__(self, positions: np.ndarray, /) -> np.ndarray: ...


class DomainPopulation(nn.Module):
    """A row of domain d is T_d(a row of the average domain), and the effects T_d are Gaussian.

    A new domain is drawn with the mean and covariance of the K fitted effects, widened by 1 + 1/K.
    With one domain, or before `fit`, every effect is zero and no row changes.

    Example:
        population = DomainPopulation.of(shape, n_domains, n_groups).fit(rows, d, groups)
        moved = population(x, d, groups)  # each row in an imagined domain of its own

    The effects are a buffer, so a population that is a part of a model or guide is saved with it.
    """

    reach = 1.0
    """A further factor on the spread of imagined domains."""
    effects: Tensor
    explained: Tensor
    """The share of the differences between the domains' mean rows that the effects account for."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("effects", torch.zeros(shape))
        self.register_buffer("explained", torch.ones(()))

    @staticmethod
    def of(shape: Sequence[int], n_domains: int, n_groups: int = 1) -> "DomainPopulation":
        """The population for an `x` of this shape: `(C, H, W)` for images, or `(F,)`."""
        if len(shape) == 3:
            return ImagePopulation(shape, n_domains)
        return TablePopulation(shape[0], n_domains, n_groups)

    def fit(
        self,
        rows: RowSource,
        d: np.ndarray,
        groups: np.ndarray | None = None,
        positions: np.ndarray | None = None,
    ) -> Self:
        """Find each domain's effect. It draws no random number.

        Args:
            rows: Preprocessed rows: pixels in [0, 1], or standardised columns with NaN where missing.
            d: Each row's domain, counted from 0.
            groups: Each row's group, counted from 0, or -1 where unknown. Only rows of one group are
                compared, so a domain with more of some group is not mistaken for a changed one. A domain
                with no known group is taken to have the usual mix. None puts all rows in one group.
            positions: The rows to use, if not all.
        """
        groups = np.zeros_like(d) if groups is None else groups
        positions = np.arange(len(d)) if positions is None else positions
        if len(self.effects) == 1:
            return self
        known = groups[positions] >= 0
        positions = positions[known | ~np.isin(d[positions], d[positions[known]])]
        self.effects.copy_(self._estimate(rows, d, groups, positions))
        return self

    def _estimate(self, rows: RowSource, d: np.ndarray, groups: np.ndarray, positions: np.ndarray) -> Tensor:
        raise NotImplementedError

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

    def exchange(self, x: Tensor, d: Tensor, groups: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each row moved into a random one of the seen domains, and that domain.

        Where the domains differ mostly in other ways, a moved row would not pass as one of its new domain.
        Each row then stays in its own.
        """
        k = len(self.effects)
        new = torch.where(self.explained > 0.75, torch.randint_like(d, k), d)
        one_hot = new[:, None] == torch.arange(k, device=x.device)
        return self.move(x, d, groups, one_hot.to(x.dtype)), new


@dataclass(frozen=True)
class _Cells:
    """For each pair of a domain and a group that has rows: their count, mean and variance, by coordinate."""

    d: Tensor
    group: Tensor
    count: Tensor
    mean: Tensor
    variance: Tensor

    @classmethod
    def of(
        cls, rows: RowSource, d: np.ndarray, groups: np.ndarray, positions: np.ndarray, side: int = 0
    ) -> Self:
        """Images are first shrunk to at most `side` pixels a side."""
        keys, cell = np.unique(np.column_stack([d, groups])[positions], axis=0, return_inverse=True)
        sums = torch.zeros(0)
        for start in range(0, len(positions), _CHUNK):
            x = torch.as_tensor(rows[positions[start : start + _CHUNK]], dtype=torch.float32)
            if side:
                x = F.adaptive_avg_pool2d(x, (min(side, x.shape[-2]), min(side, x.shape[-1])))
            powers = torch.stack([~x.isnan(), x.nan_to_num(), x.nan_to_num() ** 2], 1)
            sums = sums if start else powers.new_zeros(len(keys), *powers.shape[1:])
            sums.index_add_(0, torch.as_tensor(cell.ravel()[start : start + _CHUNK]), powers)
        count, total, squares = sums.unbind(1)
        mean = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean**2).clamp(min=0)
        return cls(torch.as_tensor(keys[:, 0]), torch.as_tensor(keys[:, 1]), count, mean, variance)

    def average(self, values: Tensor, index: Tensor, size: int, weight: Tensor | None = None) -> Tensor:
        """The mean of the cells' `values` for each of `size` indices, weighted by their counts."""
        weight = self.count if weight is None else weight
        zeros = values.new_zeros(size, *values.shape[1:])
        return zeros.index_add(0, index, weight * values) / zeros.index_add(0, index, weight).clamp(min=1e-6)

    def templates(self, values: Tensor) -> Tensor:
        """For each cell, the mean of `values` over its group, or over all known groups if it has none."""
        weight = self.count * (self.group >= 0).view(-1, *[1] * (values.dim() - 1))
        by_group = self.average(values, self.group.clamp(min=0), int(self.group.max()) + 1, weight)
        overall = self.average(values, torch.zeros_like(self.group), 1, weight)
        return torch.cat([by_group, overall])[self.group]

    def noise(self) -> Tensor:
        """The variance of each coordinate within a cell, pooled over the cells."""
        return (self.count * self.variance).sum(0) / (self.count - 1).clamp(min=0).sum(0).clamp(min=1)


class TablePopulation(DomainPopulation):
    """A domain shifts every column, by an amount that may differ from group to group.

    `effects[d, g]` is the shift of group g in domain d, and `effects[d, -1]` that of a row whose group is
    unknown. A shift is shrunk by the share of its spread that sampling noise would explain.
    """

    def __init__(self, n_columns: int, n_domains: int, n_groups: int = 1) -> None:
        super().__init__(n_domains, n_groups + 1, n_columns)

    def _estimate(self, rows: RowSource, d: np.ndarray, groups: np.ndarray, positions: np.ndarray) -> Tensor:
        cells, k = _Cells.of(rows, d, groups, positions), len(self.effects)
        shared = cells.mean.new_zeros(k, cells.mean.shape[1])
        for _ in range(20):  # mean = template + shared shift, by turns
            templates = cells.templates(cells.mean - shared[cells.d])
            shared = cells.average(cells.mean - templates, cells.d, k)
        own = _shrunk(cells.mean - templates - shared[cells.d], cells.count, cells.noise())
        counts = torch.zeros_like(shared).index_add(0, cells.d, cells.count)
        shared = _shrunk(shared - shared.mean(0), counts, cells.noise())
        effects = shared[:, None].repeat(1, self.effects.shape[1], 1)
        effects[cells.d, cells.group] += own * (cells.group >= 0)[:, None]
        return effects - effects.mean(0)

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


def _shrunk(shifts: Tensor, counts: Tensor, noise: Tensor) -> Tensor:
    """Empirical Bayes, column by column, for shifts that are means of `counts` rows of variance `noise`."""
    seen = counts > 0
    spread = ((counts * shifts**2 - noise) * seen).sum(0).clamp(min=0) / counts.sum(0).clamp(min=1)
    return shifts * counts * spread / (counts * spread + noise + 1e-12)


class ImagePopulation(DomainPopulation):
    """A domain warps the image, and gives each channel a gain and an offset.

    `effects[d]` holds the six numbers of an affine map's logarithm, then the log gains, then the offsets.
    Warps are left at zero unless they explain a good part of how the domains' mean images differ.
    """

    reach = 1.3  # a few domains understate the tails, and an image keeps its class when it is moved too far

    def __init__(self, shape: Sequence[int], n_domains: int) -> None:
        super().__init__(n_domains, 6 + 2 * shape[0])
        self.channels, self.aspect = shape[0], shape[2] / shape[1]

    def _estimate(self, rows: RowSource, d: np.ndarray, groups: np.ndarray, positions: np.ndarray) -> Tensor:
        n_cells = min(len(positions), len(self.effects) * (groups.max() + 1))
        side = int(np.clip(math.sqrt(2**16 / (n_cells * self.channels)), 8, 32))  # which bounds the work
        cells = _Cells.of(rows, d, groups, positions, side)
        (flat, untouched, coloured), (warped, _, left) = (self._align(cells, warp) for warp in (False, True))
        # Sampling noise alone would leave this much error between the cells of a group.
        chance = (
            float(cells.noise().mean()) * max(len(cells.d) - len(cells.group.unique()), 0) / len(positions)
        )
        if coloured - left <= 0.25 * max(coloured - chance, chance):
            warped, left = flat, coloured
        self.explained.fill_(min((untouched - left) / max(untouched - chance, chance, 1e-12), 1))
        return warped

    def _align(self, cells: _Cells, warp: bool, steps: int = 50) -> tuple[Tensor, float, float]:
        """The effects that turn the templates into the mean images, and the error before and after."""
        free = torch.zeros(self.effects.shape, dtype=torch.float32, requires_grad=True)
        optimizer, share = torch.optim.Adam([free], betas=(0.8, 0.99)), cells.count / cells.count.sum()
        errors = []
        with torch.enable_grad():
            for step in range(steps):
                optimizer.param_groups[0]["lr"] = 0.04 * (1 - step / steps)
                effects = free - free.mean(0)
                own, none = effects[cells.d], effects.new_zeros(1, effects.shape[1])
                templates = cells.templates(between(cells.mean, own, none, warp))
                error = (share * (between(templates, none, own, warp) - cells.mean) ** 2).sum()
                optimizer.zero_grad()
                (error + 1e-4 * effects.square().mean(0).sum()).backward()  # a weak prior
                optimizer.step()
                errors.append(error.item())
        return effects.detach(), errors[0], errors[-1]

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
