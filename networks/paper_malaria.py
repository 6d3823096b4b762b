"""DIVA's networks for malaria cells: Tables 11 and 13 of Ilse, Tomczak, Louizos and Welling (2019)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.networks.paper_common import ChannelsLast, decoder_stem


class MalariaFeatures(nn.Module):
    """Table 13 up to its heads: from 3x64x64 to 1,024 features. Blocks 1, 3, 5 and 7 halve the side."""

    def __init__(self) -> None:
        super().__init__()
        stem = nn.Conv2d(3, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.LeakyReLU(inplace=True)
        widths = pairwise((32, 32, 32, 64, 64, 64, 64, 64))
        blocks = [ResidualBlock(*pair, resize=i % 2 == 0) for i, pair in enumerate(widths)]
        self.layers = nn.Sequential(ChannelsLast(), *stem, *blocks, nn.Flatten())

    def forward(self, x: Tensor) -> Tensor:
        """The features of a batch `x`, as `(n, width)`."""
        return self.layers(x)


class MalariaDecoder(nn.Module):
    """Table 11: from latents to 100 numbers for each of 64x64 pixels. Every second block doubles the side."""

    def __init__(self) -> None:
        super().__init__()
        widths = pairwise((64, 64, 64, 64, 32, 32, 32, 32, 32))
        blocks = [ResidualBlock(*pair, resize=i % 2 == 1, transposed=True) for i, pair in enumerate(widths)]
        self.layers = nn.Sequential(*decoder_stem(nn.LeakyReLU()), *blocks, MergedConvolutions(32, 100))

    def forward(self, z: Tensor) -> Tensor:
        """The likelihood's parameters for each row of the latents `z`."""
        return self.layers(z)


class ResidualBlock(nn.Module):
    """One row of either table: a skip plus a tenth of a two-layer branch, then LeakyReLU.

    With `resize` it halves the side, or doubles it if `transposed`. Only then may the widths differ.
    """

    def __init__(self, inputs: int, outputs: int, resize: bool, transposed: bool = False) -> None:
        super().__init__()

        def layer(width: int, kernel: int, stride: int) -> list[nn.Module]:
            sizes = width, outputs, kernel, stride, kernel // 2
            if transposed:
                convolution: nn.Module = nn.ConvTranspose2d(*sizes, output_padding=stride - 1, bias=False)
            else:
                convolution = nn.Conv2d(*sizes, bias=False)
            return [convolution, nn.BatchNorm2d(outputs)]

        first, second = layer(inputs, 3, 2 if resize else 1), layer(outputs, 3, 1)
        self.branch = nn.Sequential(nn.LeakyReLU(), *first, nn.LeakyReLU(inplace=True), *second)
        self.skip = nn.Sequential(*layer(inputs, 1, 2)) if resize else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu_(torch.add(self.skip(x), self.branch(x), alpha=0.1))


class MergedConvolutions(nn.Module):
    """A 3x3 and then a 1x1 convolution. With no activation between them, they run as one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        mixing = self.second.weight.flatten(1)
        weight = torch.einsum("om,mcij->ocij", mixing, self.first.weight)
        assert self.first.bias is not None
        return F.conv2d(x, weight, F.linear(self.first.bias, mixing, self.second.bias), padding=1)
