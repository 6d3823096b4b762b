"""The default networks: small enough for a laptop, for images of any size and for tables.

A feature network maps a batch of `x` to `(n, width)`. A decoder maps latents to the
parameters of a likelihood.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Shape = tuple[int, ...]


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _shrunk(size: Shape, longest: int) -> tuple[int, int]:
    """Height and width, each cut down to `longest`."""
    return min(size[0], longest), min(size[1], longest)


class _Convolutional(nn.Module):
    layers: nn.Sequential

    def forward(self, x: Tensor) -> Tensor:
        """The features of a batch `x`, as `(n, width)`."""
        # `to`, unlike `contiguous`, also gives one-channel images the faster memory layout.
        return self.layers(x.to(memory_format=torch.channels_last))


def _halvings(shape: Shape, until: int, channels: dict[int, int]) -> tuple[list[nn.Module], int, Shape]:
    """Strided convolutions down to `until` pixels a side, with the channels and size they end at.

    `channels` maps a side to the width of the layer that reads images longer than that.
    """
    inputs, size = shape[0], shape[1:]
    layers: list[nn.Module] = []
    while not layers or max(size) > until:
        outputs = next(width for side, width in channels.items() if max(size) > side)
        layers += _convolution(inputs, outputs, kernel=3 if layers else 5, stride=2)
        inputs, size = outputs, tuple(math.ceil(side / 2) for side in size)
    return layers, inputs, size


class LayoutFeatures(_Convolutional):
    """Strided convolutions and a dense layer, which keeps track of where things are in the image.

    Args:
        shape: Of one image, `(C, H, W)`.
        width: The number of features.
        dropout: The share of the dense layer's inputs that training drops.
        muon: Have Muon train the inner convolutions.
    """

    def __init__(self, shape: Shape, width: int = 128, dropout: float = 0.3, muon: bool = False) -> None:
        super().__init__()
        layers, channels, size = _halvings(shape, until=4, channels={16: 16, 8: 32, 0: 64})
        for layer in layers[1:]:
            layer.muon = muon  # type: ignore[assignment]
        dense = nn.Linear(channels * math.prod(size), width)
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), dense, nn.ReLU())
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class PatternFeatures(_Convolutional):
    """Convolutions and global max pooling, which finds a pattern wherever it is in the image.

    Args:
        shape: Of one image, `(C, H, W)`.
        width: The number of features.
    """

    def __init__(self, shape: Shape, width: int = 128) -> None:
        super().__init__()
        layers, channels, _ = _halvings(shape, until=8, channels={32: 16, 16: 32, 0: 64})
        layers += _convolution(channels, 64) + _convolution(64, width, stride=2)
        self.layers = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class ThumbnailFeatures(nn.Module):
    """A dense layer on the image at no more than 32 pixels a side.

    Args:
        shape: Of one image, `(C, H, W)`.
        width: The number of features.
    """

    def __init__(self, shape: Shape, width: int = 128) -> None:
        super().__init__()
        self.size = _shrunk(shape[1:], 32)
        dense = nn.Linear(shape[0] * math.prod(self.size), width)
        self.layers = nn.Sequential(nn.Flatten(), dense, nn.LayerNorm(width), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        """The features of a batch `x`, as `(n, width)`."""
        return self.layers(x if x.shape[-2:] == self.size else F.adaptive_avg_pool2d(x, self.size))


class TableFeatures(nn.Module):
    """Two dense layers on standardised columns. A missing cell counts as its column's mean.

    Args:
        shape: Of one row, `(F,)`.
        width: The number of features.
        dropout: The share of the hidden units that training drops.
    """

    def __init__(self, shape: Shape, width: int = 128, dropout: float = 0.2) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(shape[0], width), nn.SiLU(), nn.Dropout(dropout), nn.Linear(width, width), nn.SiLU()
        )

    def forward(self, x: Tensor) -> Tensor:
        """The features of a batch `x`, as `(n, width)`."""
        return self.layers(x.nan_to_num())


class Standardize(nn.Module):
    """A scalar per row, rescaled to a standard deviation of `spread` by BatchNorm.

    The votes set the scale of ROVAE's `u`, which can be a hundredth of that of `v`. Unscaled, the
    decoder would overlook `u`, and `v` would carry the same factor.

    Args:
        spread: The standard deviation of the result.
    """

    def __init__(self, spread: float = 3.0) -> None:
        super().__init__()
        self.spread, self.norm = spread, nn.BatchNorm1d(1, eps=1e-8, affine=False)

    def forward(self, u: Tensor) -> Tensor:
        """The scores `u` rescaled, in the same shape."""
        return self.spread * self.norm(u.reshape(-1, 1)).view(u.shape)


class DenseDecoder(nn.Module):
    """Dense layers from the latents to one number per column, or one logit per pixel.

    The first layer takes its width from its first input, so a model can gain a latent without
    a new decoder. Images over 32 pixels a side are drawn at 32 and enlarged.

    Args:
        shape: Of one `x`: `(C, H, W)` or `(F,)`.
        width: The number of units in each hidden layer.
    """

    def __init__(self, shape: Shape, width: int = 256) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.drawn = (shape[0], *_shrunk(shape[1:], 32)) if len(shape) == 3 else self.shape
        self.layers = nn.Sequential(
            nn.LazyLinear(width),
            nn.LayerNorm(width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, math.prod(self.drawn)),
        )

    def forward(self, z: Tensor) -> Tensor:
        """The likelihood's parameters for each row of the latents `z`."""
        output = self.layers(z).unflatten(-1, self.drawn)
        return output if self.drawn == self.shape else F.interpolate(output, self.shape[1:], mode="bilinear")


class ConvolutionalDecoder(nn.Module):
    """From the latents to one logit per pixel: a coarse grid, enlarged twice by sub-pixel convolutions.

    The first layer takes its width from its first input, so a model can gain a latent without
    a new decoder. Images over 64 pixels a side are drawn at 64 and enlarged.

    Args:
        shape: Of one image, `(C, H, W)`.
        width: The number of units in the first layer.
        channels: The number of channels of the coarse grid.
    """

    def __init__(self, shape: Shape, width: int = 128, channels: int = 32) -> None:
        super().__init__()
        self.shape, self.drawn = tuple(shape), _shrunk(shape[1:], 64)
        last = 2 if max(self.drawn) <= 32 else 4
        grid = [math.ceil(side / (2 * last)) for side in self.drawn]
        self.dense = nn.Sequential(
            nn.LazyLinear(width),
            nn.LayerNorm(width),
            nn.ReLU(),
            nn.Linear(width, math.prod(grid) * channels),
            nn.ReLU(),
            nn.Unflatten(-1, (*grid, channels)),
        )
        self.layers = nn.Sequential(
            *_enlargement(channels, channels // 2, 2), nn.ReLU(), *_enlargement(channels // 2, shape[0], last)
        )
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, z: Tensor) -> Tensor:
        """The likelihood's parameters for each row of the latents `z`."""
        output = self.layers(self.dense(z).movedim(-1, -3))[..., : self.drawn[0], : self.drawn[1]]
        if self.drawn != self.shape[1:]:
            output = F.interpolate(output, self.shape[1:], mode="bilinear")
        return output.contiguous()


def _enlargement(inputs: int, outputs: int, factor: int) -> list[nn.Module]:
    """A convolution and a pixel shuffle. A block's pixels start alike, which avoids a checkerboard."""
    convolution = nn.Conv2d(inputs, outputs * factor**2, 3, padding=1)
    with torch.no_grad():
        for parameter in convolution.parameters():
            parameter.copy_(parameter[:outputs].repeat_interleave(factor**2, 0))
    return [convolution, nn.PixelShuffle(factor)]
