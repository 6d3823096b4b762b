"""Nearest upsampling by 2 and a 5x5 transposed convolution, without computing on repeated pixels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TILE = 4  # input pixels a side that Winograd's method takes at once
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)  # with infinity, six points that keep rounding errors small
_IMAGES_AT_ONCE = 50  # bounds the temporaries; much smaller ones fragment the heap and raise the peak
_WINOGRAD_FROM = 8  # on smaller images, transforming the kernel costs more than it saves


class UpsampledConvTranspose(nn.ConvTranspose2d):
    """`Upsample(2)` then `ConvTranspose2d(inputs, outputs, 5)`: the same weights and the same function."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 5, bias=False)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        tiles_fit = all(side >= _WINOGRAD_FROM and side % _TILE == 0 for side in x.shape[-2:])
        eager_on_cpu = x.is_cpu and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling()
        return (winograd if tiles_fit and eager_on_cpu else strided)(x, self.weight)


def strided(x: Tensor, weight: Tensor) -> Tensor:
    """One 6x6 transposed convolution of stride 2, whose kernel is four shifted copies of `weight`."""
    rows = F.pad(weight, (0, 0, 1, 0)) + F.pad(weight, (0, 0, 0, 1))
    kernel = F.pad(rows, (1, 0)) + F.pad(rows, (0, 1))
    return F.conv_transpose2d(x, kernel.contiguous(memory_format=torch.channels_last), stride=2)


def winograd(x: Tensor, weight: Tensor) -> Tensor:
    """`strided` with a quarter of its products of channels. The sides of `x` are multiples of 4.

    Along one axis, the even outputs are a convolution of `x` with three taps, and so are the odd
    ones. For a tile of four pixels each is a product of two polynomials, which has six
    coefficients. So evaluate both factors at six points, multiply, and interpolate: 6 products
    in place of 12, or 36 in place of 144 over both axes.

    Subscripts, for rows and columns: i, j pixel in a tile; t, s tile; p, q point and parity;
    y, x output pixel. n is the image, and c and o are the channels in and out.
    """
    at_points, taps_at_points = _evaluation(_TILE).repeat(2, 1).to(x), _tap_evaluation().to(x)
    to_rows, to_columns = (_interpolation(side // _TILE).to(x) for side in x.shape[-2:])
    kernel = torch.einsum("qpij,coij->qpco", _both_axes(taps_at_points), weight)
    parts = []
    for images in x.split(_IMAGES_AT_ONCE):
        tiles = images.unflatten(3, (-1, _TILE)).unflatten(2, (-1, _TILE))
        values = torch.einsum("qpij,nctisj->qptsnc", _both_axes(at_points), tiles)
        products = values.flatten(2, 4) @ kernel  # q, p, (t s n), o
        rows = to_rows @ products.view(len(kernel), to_rows.shape[1], -1)  # q, y, (s n o)
        rows = rows.unflatten(2, (tiles.shape[4], len(images), -1)).permute(3, 1, 0, 2, 4)  # n, y, q, s, o
        pixels = to_columns.expand(*rows.shape[:2], -1, -1) @ rows.flatten(2, 3)  # n, y, x, o
        parts.append(pixels)
    return torch.cat(parts).permute(0, 3, 1, 2)


def _both_axes(matrix: Tensor) -> Tensor:
    return torch.einsum("qj,pi->qpij", matrix, matrix)


def _evaluation(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at the points. At infinity that is the last one."""
    finite = [[point**power for power in range(terms)] for point in _POINTS]
    return torch.tensor([*finite, [0.0] * (terms - 1) + [1.0]], dtype=torch.float64, device="cpu")


def _tap_evaluation() -> Tensor:
    """From five taps to the values of the even outputs' polynomial, then of the odd outputs'."""
    taps = torch.eye(5, dtype=torch.float64, device="cpu")
    merged = F.pad(taps, (0, 0, 1, 0)) + F.pad(taps, (0, 0, 0, 1))
    return torch.cat([_evaluation(3) @ merged[parity::2] for parity in (0, 1)])


def _interpolation(tiles: int) -> Tensor:
    """From the products, by parity, point and tile, to a line of pixels. Tiles overlap and add."""
    coefficients = _evaluation(6).inverse()
    matrix = coefficients.new_zeros(_TILE * tiles + 2, 2, 2, 6, tiles)
    for tile in range(tiles):
        for parity in (0, 1):
            matrix[_TILE * tile : _TILE * tile + 6, parity, parity, :, tile] = coefficients
    return matrix.flatten(2).flatten(0, 1)
