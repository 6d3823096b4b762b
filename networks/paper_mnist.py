"""DIVA's networks for rotated MNIST: Tables 6 and 8 of Ilse, Tomczak, Louizos and Welling (2019)."""

from torch import Tensor, nn

from unbraid.networks.paper_common import ChannelsLast, decoder_stem
from unbraid.networks.upsampling import UpsampledConvTranspose


class MNISTFeatures(nn.Module):
    """Table 8 up to its heads: from 1x28x28 to 1,024 features. The side goes 28, 24, 12, 8, 4."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(ChannelsLast(), *_halving(1, 32), *_halving(32, 64), nn.Flatten())

    def forward(self, x: Tensor) -> Tensor:
        """The features of a batch `x`, as `(n, width)`."""
        return self.layers(x)


class MNISTDecoder(nn.Module):
    """Table 6: from latents to 256 logits for each of 28x28 pixels. The side goes 4, 8, 12, 24, 28."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *decoder_stem(nn.ReLU()), *_doubling(64, 128), *_doubling(128, 256), nn.Conv2d(256, 256, 1)
        )

    def forward(self, z: Tensor) -> Tensor:
        """The likelihood's parameters for each row of the latents `z`."""
        return self.layers(z)


def _halving(inputs: int, outputs: int) -> list[nn.Module]:
    """The table has ReLU before pooling. They commute, and this order rectifies a quarter as much."""
    return [nn.Conv2d(inputs, outputs, 5, bias=False), nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU()]


def _doubling(inputs: int, outputs: int) -> list[nn.Module]:
    return [UpsampledConvTranspose(inputs, outputs), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
