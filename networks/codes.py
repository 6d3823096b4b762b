"""The networks of the second level: between a picture and its code, and the velocity of a flow of codes.

A code is a grid of at most 8x8 cells, each of which describes a patch of the picture in a few numbers.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Shape = tuple[int, ...]

_WIDTH = 48
_FLOW_WIDTH = 32  # in the same time, more steps of a narrow flow beat fewer of a wide one


def _patch(shape: Shape) -> int:
    """The side of the patch of pixels that one cell describes."""
    return 4 if max(shape[1:]) <= 32 else 8


def code_shape(shape: Shape) -> Shape:
    """The shape of the code of a picture `(C, H, W)` of up to 64 pixels a side."""
    patch = _patch(shape)
    channels = patch if shape[0] == 1 else patch + 2
    return channels, math.ceil(shape[1] / patch), math.ceil(shape[2] / patch)


def _convolution(inputs: int, outputs: int, muon: bool = False) -> nn.Conv2d:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    convolution.muon = muon  # type: ignore[assignment]
    return convolution


class Residual(nn.Module):
    """Adds a convolution of its normalised input, which a context may first scale and shift."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(1, width)
        self.convolution = _convolution(width, width, muon=True)

    def forward(self, h: Tensor, context: Tensor | None = None) -> Tensor:
        inner = self.norm(h)
        if context is not None:
            scale, shift = context[..., None, None].chunk(2, 1)
            inner = torch.addcmul(shift, inner, 1 + scale)
        return h + self.convolution(F.silu(inner))


class CodeEncoder(nn.Module):
    """From pictures of this `shape` to their codes, whose channels are standardised."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        patch = _patch(shape)
        channels, rows, columns = code_shape(shape)
        self.padding = (0, columns * patch - shape[2], 0, rows * patch - shape[1])
        self.layers = nn.Sequential(
            nn.PixelUnshuffle(patch),
            nn.Conv2d(shape[0] * patch**2, _WIDTH, 1),
            Residual(_WIDTH),
            _convolution(_WIDTH, channels),
            nn.BatchNorm2d(channels, affine=False, momentum=0.2),
        )

    def forward(self, x: Tensor) -> Tensor:
        padded = F.pad(4 * x - 2, self.padding, mode="replicate")
        return self.layers(padded.to(memory_format=torch.channels_last))


class CodeDecoder(nn.Module):
    """From codes to one logit for each pixel of pictures of this `shape`."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.size = tuple(shape[1:])
        half = _patch(shape) // 2
        self.layers = nn.Sequential(
            _convolution(code_shape(shape)[0], _WIDTH),
            Residual(_WIDTH),
            Residual(_WIDTH),
            nn.Conv2d(_WIDTH, 4 * 16, 1),
            nn.PixelShuffle(2),
            nn.SiLU(),
            _convolution(16, shape[0] * half**2),
            nn.PixelShuffle(half),
        )

    def forward(self, code: Tensor) -> Tensor:
        logits = self.layers(code.to(memory_format=torch.channels_last))
        return logits[..., : self.size[0], : self.size[1]].contiguous()


class Velocity(nn.Module):
    """Where a point between noise (time 0) and a code (time 1) is heading, given the picture's factors.

    A dense network reads the factors, the time and the whole point. It sketches the layout for the
    convolutions, and scales and shifts their channels.
    """

    def __init__(self, shape: Shape, n_factors: int, width: int = 256, depth: int = 3) -> None:
        super().__init__()
        channels, *grid = shape
        self.of_point = nn.Linear(math.prod(shape), width)
        self.of_time = nn.Linear(8, width)
        self.of_factors = nn.Linear(n_factors, width)
        nn.init.normal_(self.of_factors.weight, std=0.5)
        self.dense = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.summary = nn.Sequential(nn.LayerNorm(width), nn.SiLU())
        self.sketch = nn.Sequential(nn.Linear(width, 8 * math.prod(grid)), nn.Unflatten(1, (8, *grid)))
        self.contexts = nn.Linear(width, 2 * _FLOW_WIDTH * depth)
        self.first = _convolution(channels + 8, _FLOW_WIDTH)
        self.blocks = nn.ModuleList(Residual(_FLOW_WIDTH) for _ in range(depth))
        self.last = _convolution(_FLOW_WIDTH, channels)
        for parameter in (*self.contexts.parameters(), *self.last.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, point: Tensor, time: Tensor, factors: Tensor) -> Tensor:
        angles = time[:, None] * torch.arange(1, 5, device=time.device) * math.pi / 2
        clock = torch.cat([angles.sin(), angles.cos()], 1)
        read = self.of_point(point.flatten(1)) + self.of_time(clock) + self.of_factors(factors)
        summary = self.summary(read + self.dense(read))
        h = self.first(torch.cat([point, self.sketch(summary)], 1).to(memory_format=torch.channels_last))
        for block, context in zip(
            self.blocks, self.contexts(summary).chunk(len(self.blocks), 1), strict=True
        ):
            h = block(h, context)
        # If codes were white noise too, this would be the answer. The network learns the difference.
        t = time[:, None, None, None]
        return (2 * t - 1) / (t**2 + (1 - t) ** 2) * point + self.last(h)
