"""Each class as a cloud of rows around its mean: a cheap density for rows of any width."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

JITTER = 0.2
"""Standardised columns are taken to be blurred by this much, so that constant and 0/1 ones have a density."""
_AXES = 32  # and one more for each class
_DEGREES = 8.0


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


@dataclass(frozen=True)
class Clouds:
    """Student-t clouds with a mean for each class and one shape for all.

    Inside the span of `axes`, `whitening` makes the clouds round. Outside it, every direction has the
    variance `rest`, and the classes do not differ.
    """

    means: Tensor
    axes: Tensor
    whitening: Tensor
    rest: Tensor

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, n_classes: int, n_axes: int, noise: Tensor | None = None) -> Self:
        """Learn from complete, standardised rows.

        Args:
            x, y: The rows and their classes.
            n_classes: How many classes there are. One without rows lies at the origin.
            n_axes: The most axes, as from `count_axes`.
            noise: Rows that show the clouds' shape. By default, each row less its class's mean.

        Returns:
            The fitted clouds.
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
        return cls(means, axes, directions * variances.rsqrt(), rest)

    def whiten(self, x: Tensor) -> Tensor:
        """The coordinates of rows in which the clouds are round."""
        return x @ self.axes @ self.whitening

    def unwhiten(self, coordinates: Tensor) -> Tensor:
        """The rows in the span of `axes` that have these coordinates."""
        return coordinates @ self.whitening.inverse() @ self.axes.T

    def distances(self, x: Tensor, class_shift: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """Squared distances of complete rows.

        Args:
            x: The rows.
            class_shift: How far each class's mean has moved, in the coordinates of `whiten`.

        Returns:
            That from each class's mean inside the span of `axes`, as `(rows, classes)`, and that from the
            span, as `(rows,)`.
        """
        along = x @ self.axes
        rows = along @ self.whitening
        centres = self.whiten(self.means) + class_shift
        inside = rows.square().sum(1, keepdim=True) - 2 * rows @ centres.T + centres.square().sum(1)
        outside = (x.square().sum(1) - along.square().sum(1)) / self.rest
        return inside.clamp(min=0), outside.clamp(min=0)

    def log_prob(self, x: Tensor, class_shift: Tensor | float = 0.0) -> Tensor:
        """log p(x | class) up to a constant, as `(rows, classes)`. It takes the arguments of `distances`."""
        inside, outside = self.distances(x, class_shift)
        n_columns, k = self.axes.shape
        return _student(inside, k) + _student(outside, n_columns - k)[:, None]


def _student(distance: Tensor, dimensions: int) -> Tensor:
    return -(_DEGREES + dimensions) / 2 * torch.log1p(distance / _DEGREES)
