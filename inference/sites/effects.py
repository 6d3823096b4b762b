"""Estimating what each training domain does to its rows.

The effects are fitted once, to the mean row of each group (such as a class) in each domain, and then
held. Learned together with the latents, they lose most of what they should explain to them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.data.preprocessing import Rows
from unbraid.guides import ColumnNoise
from unbraid.inference.sites.densities import group_means, main_axes
from unbraid.inference.sites.rows import LabelledRows, thumbnails
from unbraid.models.diva.class_densities import JITTER
from unbraid.models.diva.population import DomainPopulation, ImagePopulation, between

_CHUNK = 256
_SHARED_AXES = 32
_ALIGNING_STEPS = 50


def fit_population(
    population: DomainPopulation,
    rows: Rows | np.ndarray,
    d: np.ndarray,
    groups: np.ndarray | None = None,
    positions: np.ndarray | None = None,
) -> DomainPopulation:
    """Set each domain's effect in `population`, and return it. It draws no random number.

    Args:
        population: One of tables or of images.
        rows: Preprocessed rows: pixels in [0, 1], or standardised columns with NaN where missing.
        d: Each row's domain, counted from 0.
        groups: Each row's group, counted from 0, or -1 where unknown. Only rows of one group are
            compared, so a domain with more of some group is not mistaken for a changed one. A domain
            with no known group is taken to have the usual mix. None puts all rows in one group.
        positions: The rows to use, if not all.
    """
    if len(population.effects) == 1:
        return population
    if groups is None:
        groups = np.zeros_like(d)
    if positions is None:
        positions = np.arange(len(d))
    known = groups[positions] >= 0
    positions = positions[known | ~np.isin(d[positions], d[positions[known]])]
    shape = population.effects.shape
    if isinstance(population, ImagePopulation):
        n_cells = min(len(positions), shape[0] * (groups.max() + 1))
        side = int(np.clip(math.sqrt(2**16 / (n_cells * population.channels)), 8, 32))  # bounds the work
        effects = _image_effects(_Cells.of(rows, d, groups, positions, side), shape)
    else:
        effects = _table_effects(_Cells.of(rows, d, groups, positions), shape)
    population.effects.copy_(effects)
    return population


def fit_added_parts(programs: Sequence[nn.Module], data: LabelledRows, seed: int) -> None:
    """Estimate each population of domains and each noise on columns that `programs` hold."""
    for part in nn.ModuleList(programs).modules():
        if isinstance(part, DomainPopulation):
            fit_population(part, data.rows, data.d, data.y, data.positions)
        elif isinstance(part, ColumnNoise):
            part.sd.copy_(column_noise(torch.from_numpy(data.rows[data.some(seed).positions])))


def column_noise(x: Tensor) -> Tensor:
    """How much each column of standardised rows varies outside their main axes. It draws random numbers."""
    x = x.nan_to_num()
    axes = main_axes(x, _SHARED_AXES)
    return (x - x @ axes @ axes.T).square().mean(0).sqrt()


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
        cls, rows: Rows | np.ndarray, d: np.ndarray, groups: np.ndarray, positions: np.ndarray, side: int = 0
    ) -> Self:
        """Images are first shrunk to at most `side` pixels a side."""
        keys, cell = np.unique(np.column_stack([d, groups])[positions], axis=0, return_inverse=True)
        sums = torch.zeros(0)
        for start in range(0, len(positions), _CHUNK):
            x = torch.as_tensor(rows[positions[start : start + _CHUNK]], dtype=torch.float32)
            if side:
                x = thumbnails(x, side)
            powers = torch.stack([~x.isnan(), x.nan_to_num(), x.nan_to_num() ** 2], 1)
            if start == 0:
                sums = powers.new_zeros(len(keys), *powers.shape[1:])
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


def _shifts(cells: _Cells, n_domains: int) -> tuple[Tensor, Tensor]:
    """Each domain's shift of each column, and each cell's own shift beyond that."""
    shared = cells.mean.new_zeros(n_domains, cells.mean.shape[1])
    for _ in range(20):  # mean = template + shared shift, by turns
        templates = cells.templates(cells.mean - shared[cells.d])
        shared = cells.average(cells.mean - templates, cells.d, n_domains)
    own = _shrunk(cells.mean - templates - shared[cells.d], cells.count, cells.noise())
    counts = torch.zeros_like(shared).index_add(0, cells.d, cells.count)
    return _shrunk(shared - shared.mean(0), counts, cells.noise()), own


def _table_effects(cells: _Cells, shape: torch.Size) -> Tensor:
    """The `effects` of a `TablePopulation`."""
    shared, own = _shifts(cells, shape[0])
    effects = shared[:, None].repeat(1, shape[1], 1)
    effects[cells.d, cells.group] += own * (cells.group >= 0)[:, None]
    return effects - effects.mean(0)


def _shrunk(shifts: Tensor, counts: Tensor, noise: Tensor) -> Tensor:
    """Empirical Bayes, column by column, for shifts that are means of `counts` rows of variance `noise`."""
    seen = counts > 0
    spread = ((counts * shifts**2 - noise) * seen).sum(0).clamp(min=0) / counts.sum(0).clamp(min=1)
    return shifts * counts * spread / (counts * spread + noise + 1e-12)


def log_sd_ratio(variance: Tensor, expected: Tensor) -> Tensor:
    """The log scale that turns the `expected` variance into this one. Both are blurred."""
    return 0.5 * ((variance + JITTER**2) / (expected + JITTER**2)).log()


def site_effects(x: Tensor, y: Tensor, d: Tensor, n_classes: int) -> tuple[Tensor, Tensor]:
    """Each site's shift and log scale, against what its own classes would lead one to expect."""
    n_sites = int(d.max()) + 1
    cells = _Cells.of(x.numpy(), d.numpy(), y.numpy(), np.arange(len(x)))
    shift = _shifts(cells, n_sites)[0].to(x.dtype)

    centres = group_means(x - shift[d], y, n_classes)[0][y] + 0 * x  # NaN where a cell is missing
    within = group_means((x - shift[d] - centres) ** 2, y, n_classes)[0]
    between_classes = (centres - group_means(centres, d, n_sites)[0][d]) ** 2
    expected = group_means(between_classes + within[y], d, n_sites)[0]
    mean, counts = group_means(x, d, n_sites)
    variance = group_means((x - mean[d]) ** 2, d, n_sites)[0]
    fourth = group_means((x - mean[d]) ** 4, d, n_sites)[0]
    kurtosis = (fourth.sum(0) / (variance**2 + 1e-3).sum(0)).clamp(min=3)
    log_scale = log_sd_ratio(variance, expected)
    average = (log_scale * (counts > 0)).sum(0) / (counts > 0).sum(0).clamp(min=1)
    return shift, _shrunk(log_scale - average, counts, (kurtosis - 1) / 4)


def _image_effects(cells: _Cells, shape: torch.Size) -> Tensor:
    """The `effects` of an `ImagePopulation`.

    Warps are left at zero unless they explain a good part of how the domains' mean images differ.
    """
    colours, after_colours = _align(cells, shape, warp=False)
    effects, left = _align(cells, shape, warp=True)
    # Sampling noise alone would leave this much error between the cells of a group.
    n_rows = float(cells.count.flatten(1)[:, 0].sum())
    chance = float(cells.noise().mean()) * max(len(cells.d) - len(cells.group.unique()), 0) / n_rows
    if after_colours - left <= 0.25 * max(after_colours - chance, chance):
        return colours
    return effects


def _align(cells: _Cells, shape: torch.Size, warp: bool) -> tuple[Tensor, float]:
    """The effects that turn the templates into the mean images, and the error that is left."""
    free = torch.zeros(shape, dtype=torch.float32, requires_grad=True)
    optimizer = torch.optim.Adam([free], betas=(0.8, 0.99))
    share = cells.count / cells.count.sum()
    with torch.enable_grad():
        for step in range(_ALIGNING_STEPS):
            optimizer.param_groups[0]["lr"] = 0.04 * (1 - step / _ALIGNING_STEPS)
            effects = free - free.mean(0)
            own, none = effects[cells.d], effects.new_zeros(1, effects.shape[1])
            templates = cells.templates(between(cells.mean, own, none, warp))
            error = (share * (between(templates, none, own, warp) - cells.mean) ** 2).sum()
            optimizer.zero_grad()
            (error + 1e-4 * effects.square().mean(0).sum()).backward()  # a weak prior
            optimizer.step()
    return effects.detach(), error.item()
