"""Class-conditional densities that are cheap for rows of any width."""

from dataclasses import dataclass

import torch
from torch import Tensor

JITTER = 0.2
"""Standardised columns are taken to be blurred by this much, so that constant and 0/1 ones have a density."""
_DEGREES = 8.0


@dataclass(frozen=True)
class ClassDensities:
    """Student-t densities with a mean for each class and one shape for all.

    Inside the span of `axes`, `whitening` makes the classes round. Outside it, every direction has the
    variance `rest`, and the classes do not differ.
    """

    means: Tensor
    axes: Tensor
    whitening: Tensor
    rest: Tensor

    def whiten(self, x: Tensor) -> Tensor:
        """The coordinates of rows in which the classes are round."""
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
