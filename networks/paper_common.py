"""Layers that both of the DIVA paper's architectures use."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ChannelsLast(nn.Module):
    """Keeps each pixel's channels side by side in memory, which convolutions and BatchNorm are faster on."""

    def forward(self, x: Tensor) -> Tensor:
        # `to`, unlike `contiguous`, also changes the layout of one-channel images.
        return x.to(memory_format=torch.channels_last)


class RowNorm(nn.BatchNorm1d):
    """BatchNorm that also trains on a lone row, for which it uses the running statistics."""

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        return F.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class CategoryNorm(nn.Module):
    """BatchNorm for a batch that is always the same: one row for each category.

    Its statistics are exact, so it keeps no running ones and acts alike in training and after.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, rows: Tensor) -> Tensor:
        return F.layer_norm(rows.T, (len(rows),)).T * self.weight + self.bias


def prior_network(n_categories: int, dim: int, activation: nn.Module) -> nn.Sequential:
    """The network of a conditional prior in the DIVA paper's Tables 7 and 12.

    Args:
        n_categories: The number of classes or domains.
        dim: The size of the latent.
        activation: The module between its two layers.

    Returns:
        A network from all one-hot rows to their means and raw scales, side by side.
    """
    return nn.Sequential(
        nn.Linear(n_categories, dim, bias=False), CategoryNorm(dim), activation, nn.Linear(dim, 2 * dim)
    )


def decoder_stem(activation: nn.Module) -> list[nn.Module]:
    """Block 1 of Tables 6 and 11: from latents of any width to 64 channels of 4x4."""
    dense = nn.LazyLinear(1024, bias=False)
    return [dense, RowNorm(1024), activation, nn.Unflatten(1, (64, 4, 4)), ChannelsLast()]
