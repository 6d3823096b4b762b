"""Temperature scaling (Guo et al. 2017), with a prior."""

import torch
from torch import Tensor

_LOG_SD = 0.35
_NUMBERS_AT_A_TIME = 2**20


def best_temperature(logits: Tensor, y: Tensor, weights: Tensor, labels_per_class: float) -> Tensor:
    """The most probable divisor of held-out logits, given their labels.

    Held-out rows come from a few sites and from weaker copies of the classifier, so they are a noisy
    guide. The prior is log-normal. Its median is 1.2 for a classifier that had many labels, and 2.4 for one
    that had five of each class, since that one grows sure of its own guesses.

    Args:
        logits: A row for each held-out row, and a column for each class.
        y, weights: Each row's true column, and how much it counts.
        labels_per_class: How many the classifier was trained on.

    Returns:
        The temperature, between 0.5 and 50.
    """
    candidates = torch.logspace(-0.3, 1.7, 101, dtype=logits.dtype)
    losses = (candidates.log() - 0.2 - 1 / (1 + labels_per_class / 10)).square() / (2 * _LOG_SD**2)
    for rows in torch.arange(len(y)).split(max(_NUMBERS_AT_A_TIME // (len(candidates) * logits.shape[1]), 1)):
        scaled = logits[rows] / candidates[:, None, None]
        losses -= scaled.log_softmax(2)[:, torch.arange(len(rows)), y[rows]] @ weights[rows]
    return candidates[losses.argmin()]
