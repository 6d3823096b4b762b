"""The terms that DIVA's default objective adds to the paper's. Each is a loss per row, named as its site."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.guides.base import Posterior
from unbraid.models.diva.keywords import added_weights

CONFIDENT = 0.9
FREE = 3.0

Population = Callable[[Tensor, Tensor, Tensor], Tensor]


class Disturbance(nn.Module):
    """A strong random change that should keep a row's class.

    An image gets a random affine warp and loses a patch. A table gets Gaussian noise.
    """

    def __init__(self, warp: float = 0.12, patch: float = 0.3, noise: float = 0.5) -> None:
        super().__init__()
        self.warp, self.patch, self.noise = warp, patch, noise

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 2:
            return x + self.noise * torch.randn_like(x)
        matrices = (
            torch.eye(2, 3, dtype=x.dtype, device=x.device) + self.warp * x.new_empty(len(x), 2, 3).normal_()
        )
        grid = F.affine_grid(matrices, list(x.shape), align_corners=False)
        kept = (grid - (2 * x.new_empty(len(x), 1, 1, 2).uniform_() - 1)).abs().amax(-1) > self.patch
        warped = F.grid_sample(x, grid, padding_mode="border", align_corners=False)
        return torch.where(kept[:, None], warped, x.mean((-1, -2), keepdim=True))


class ClassParts(Protocol):
    """What the terms need of a guide."""

    encoder_y: Posterior
    classifier_y: Posterior
    population: Population | None
    nudge: Callable[[Tensor], Tensor] | None
    disturbance: Callable[[Tensor], Tensor] | None


def class_losses(
    parts: ClassParts, classify: Posterior, q_y: TorchDistribution, batch: Mapping[str, Any]
) -> dict[str, Tensor]:
    """The terms that have a weight in the `batch`, times that weight. `q_y` has its class probabilities.

    - `imagined_y`: the cross-entropy of a labelled row that was moved into an imagined domain.
      A row whose own domain is unknown is only nudged.
    - `consistent_y`: the same for an unlabelled row, which is also disturbed. Its label is the likeliest
      class under `q_y`, and it counts only if that has a probability over 0.9 (Sohn et al. 2020).
    - `weights_y`: half the sum of the squared weights on the way from `x` to `y`, a Gaussian prior.
      The first 3 for each class are free, because a deep network that is pulled to zero never leaves it.
    """
    x, d = batch["x"], batch["d"]
    y, labelled = batch.get("y"), batch.get("labelled")
    wanted = added_weights(batch)
    losses = {}
    if "imagined_y" in wanted or "consistent_y" in wanted:
        known = torch.full_like(d, y is not None, dtype=torch.bool) if labelled is None else labelled
        confidence, likeliest = q_y.probs.detach().reshape(-1, *q_y.probs.shape[-2:]).mean(0).max(-1)
        target = likeliest if y is None else torch.where(known, y, likeliest)
        moved = x
        if parts.population and "imagined_y" in wanted:
            moved = parts.population(x, d.clamp(min=0), target)
        if batch.get("located") is not None:
            moved = _where(batch["located"], moved, x)
        moved = parts.nudge(moved) if parts.nudge else moved
        if parts.disturbance and "consistent_y" in wanted:
            moved = _where(known, moved, parts.disturbance(moved))
        loss = -classify(moved).log_prob(target)
        losses = {"imagined_y": loss * known, "consistent_y": loss * (~known & (confidence > CONFIDENT))}
    if "weights_y" in wanted:
        path = nn.ModuleList(p for p in (parts.encoder_y, parts.classifier_y) if isinstance(p, nn.Module))
        squares = (weight.square().sum() for weight in path.parameters() if weight.dim() > 1)
        losses["weights_y"] = (sum(squares, x.new_zeros(len(x))) / 2 - FREE * q_y.probs.shape[-1]).relu()
    return {name: wanted[name] * loss for name, loss in losses.items() if name in wanted}


def _where(chosen: Tensor, rows: Tensor, others: Tensor) -> Tensor:
    return torch.where(chosen.view(-1, *[1] * (rows.dim() - 1)), rows, others)
