"""Temperature scaling (Guo et al. 2017)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def best_temperature(logits: Tensor, y: Tensor) -> Tensor:
    """The divisor of held-out logits that makes their labels likeliest.

    Its logarithm has a standard normal prior, which matters when the rows are few or all right.

    Args:
        logits: A row for each held-out row, and a column for each class.
        y: Each row's true column.

    Returns:
        The temperature, between 0.5 and 50.
    """
    candidates = torch.logspace(-0.3, 1.7, 101, dtype=logits.dtype)
    losses = torch.stack([F.cross_entropy(logits / value, y, reduction="sum") for value in candidates])
    return candidates[(losses + candidates.log() ** 2 / 2).argmin()]
