"""Fitting a density to each class, in the main directions along which rows vary."""

import torch
from torch import Tensor

from unbraid.models.diva.class_densities import JITTER, ClassDensities

_AXES = 32  # and one more for each class


def group_means(values: Tensor, groups: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """Each group's mean of each column, and the number of cells behind it. NaN cells are left out."""
    zeros = values.new_zeros(n_groups, values.shape[1])
    counts = zeros.index_add(0, groups, (~values.isnan()).to(values.dtype))
    return zeros.index_add(0, groups, values.nan_to_num()) / counts.clamp(min=1), counts


def main_axes(rows: Tensor, most: int) -> Tensor:
    """Orthonormal columns that span the directions in which `rows` vary most. It draws random numbers."""
    if rows.shape[1] <= most:
        return torch.eye(rows.shape[1], dtype=rows.dtype)
    return torch.svd_lowrank(rows, min(most + 10, *rows.shape), niter=3)[2][:, :most].contiguous()


def count_axes(rows: Tensor, n_classes: int) -> int:
    """How many main axes of standardised `rows` stand well clear of those that noise alone would give.

    The others fit these rows alone. The bound for noise is that of Marchenko and Pastur.
    """
    n, width = rows.shape
    if width <= _AXES + n_classes:
        return width
    variances = (rows @ main_axes(rows, _AXES + n_classes)).square().mean(0)
    noise = (rows.square().sum() / n - variances.sum()) / (width - len(variances))
    clear = variances >= 1.5 * noise * (1 + (width / n) ** 0.5) ** 2
    return max(int(clear.sum()), n_classes)


def fit_densities(
    x: Tensor, y: Tensor, n_classes: int, n_axes: int, noise: Tensor | None = None
) -> ClassDensities:
    """Learn from complete, standardised rows.

    Args:
        x, y: The rows and their classes.
        n_classes: How many classes there are. One without rows lies at the origin.
        n_axes: The most axes, as from `count_axes`.
        noise: Rows that show the classes' shape. By default, each row less its class's mean.

    Returns:
        The fitted densities.
    """
    means = group_means(x, y, n_classes)[0]
    if noise is None:
        noise = x - means[y]
    axes = main_axes(x, n_axes)
    k = axes.shape[1]
    inside = noise @ axes
    # Three imagined rows of unit variance keep the shape sound when there are very few real ones.
    covariance = (inside.T @ inside + 3 * torch.eye(k)) / (len(x) + 3) + JITTER**2 * torch.eye(k)
    variances, directions = torch.linalg.eigh(covariance)
    outside = (x - x @ axes @ axes.T).square().sum() / max(x.shape[1] - k, 1)
    rest = (outside + 3) / (len(x) + 3) + JITTER**2
    return ClassDensities(means, axes, directions * variances.rsqrt(), rest)
