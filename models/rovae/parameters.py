"""Priors on a story's parameters, such as the sharpness of the votes.

A module declares the prior of its parameter `name` as a part called `prior_name`. Expectation
propagation finds the parameter's most probable value under that prior, and NUTS draws it.
"""

from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor, nn


class ParameterPrior(nn.Module):
    """N(loc, scale²) on each number of a parameter."""

    loc: Tensor
    scale: Tensor

    def __init__(self, loc: float | Sequence[float] = 0.0, scale: float | Sequence[float] = 1.0) -> None:
        super().__init__()
        self.register_buffer("loc", torch.tensor(loc), persistent=False)
        self.register_buffer("scale", torch.tensor(scale), persistent=False)

    def forward(self) -> dist.TorchDistribution:
        """The prior."""
        return dist.Normal(self.loc, self.scale)
