"""Integrals over a Gaussian margin, for likelihoods that may jump where the margin changes sign."""

from functools import cache

import torch
from torch import Tensor

_REACH, _SPLITS = 6.0, 1201


def gaussian_points(mean: Tensor, std: Tensor, per_side: int = 6) -> tuple[Tensor, Tensor]:
    """Standard scores `z` and their weights, each `(2 per_side, n)`, for the points `mean + std * z`.

    Each side of zero has a Gauss rule of its own, so that a step there costs no accuracy.
    """
    place = (-mean / std.clamp(min=1e-12)).clamp(-_REACH, _REACH) / _REACH + 1
    split = (place * (_SPLITS // 2)).round().long()
    z, weight = (table.to(mean)[split].T for table in _rules(per_side))
    return z.contiguous(), weight.contiguous()


@cache
def _rules(per_side: int) -> tuple[Tensor, Tensor]:
    """For each place of the split, the Gauss rules of the normal density below it and above it."""
    start = torch.linspace(-_REACH, _REACH, _SPLITS, dtype=torch.float64, device="cpu")[:, None]
    middles = (torch.arange(300).to(start) + 0.5) / 300
    x = start + (start.clamp(min=0) + 7 - start) * middles**2  # densest at the split
    mass = (middles.log() - x**2 / 2).softmax(1)

    # Stieltjes's recurrence gives the Jacobi matrix, whose eigenvalues are the points (Golub and Welsch).
    jacobi = x.new_zeros(_SPLITS, per_side + 1, per_side + 1)
    before, now = torch.zeros_like(x), torch.ones_like(x)
    for k in range(per_side):
        jacobi[:, k, k] = (mass * x * now**2).sum(1)
        after = (x - jacobi[:, k, k, None]) * now - jacobi[:, k, k - 1, None] * before
        jacobi[:, k + 1, k] = (mass * after**2).sum(1).sqrt()
        before, now = now, after / jacobi[:, k + 1, k, None]
    above, vectors = torch.linalg.eigh(jacobi[:, :-1, :-1])
    weight = vectors[:, 0] ** 2 * torch.special.ndtr(-start)
    z, weight = torch.cat([-above.flip(0), above], 1), torch.cat([weight.flip(0), weight], 1)
    z = z - (weight * z).sum(1, keepdim=True)  # exact moments, since a weak vote changes them only a little
    return z / (weight * z**2).sum(1, keepdim=True).sqrt(), weight


def few_points(like: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Hermite's three points and weights, as columns. They are enough for a smooth function."""
    z, weight = like.new_tensor([[-(3**0.5), 0.0, 3**0.5], [1 / 6, 2 / 3, 1 / 6]])
    return z[:, None], weight[:, None]
