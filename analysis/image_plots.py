"""Images in any layout, side by side."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from unbraid.analysis.canvas import name_ticks, one_axes
from unbraid.data.errors import InputError

_CHANNELS = (1, 3, 4)
_ROW_LENGTH = 10


def plot_image_grid(
    images: ArrayLike,
    row_labels: Sequence[object] | None = None,
    column_labels: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Images side by side on one brightness scale.

    Args:
        images: uint8, or floats in [0, 1], as `(rows, columns, ...)` or `(n, ...)`. An image is `(C, H, W)`,
            `(H, W, C)` or `(H, W)`. Four axes mean `n` images if the second or the last could be the
            channels, so give a grid of grey images its channel axis.
        row_labels, column_labels: Their names. `n` images are wrapped to fit these, or else in rows of ten.
        ax: Where to draw. By default a new figure is made.

    Returns:
        The axes.
    """
    images = _stacked(images)
    if images.ndim not in (3, 4, 5) or not images.size:
        raise InputError(f"images must be (rows, columns, C, H, W) or (n, C, H, W); got {images.shape}.")
    has_channels = images.shape[1] in (1, 3) or images.shape[-1] in _CHANNELS
    if images.ndim == 5 or (images.ndim == 4 and not has_channels):
        columns, images = images.shape[1], images.reshape(-1, *images.shape[2:])
    elif column_labels is not None and len(column_labels):
        columns = len(column_labels)
    elif row_labels is not None and len(row_labels):
        columns = math.ceil(len(images) / len(row_labels))
    else:
        columns = min(len(images), _ROW_LENGTH)
    rows = math.ceil(len(images) / columns)
    for name, labels, count in (("row_labels", row_labels, rows), ("column_labels", column_labels, columns)):
        if labels is not None and len(labels) != count:
            raise InputError(f"{name} has {len(labels)} entries, but the grid is {rows} x {columns}.")

    tiles = [as_rgb(image) for image in images]
    height, width, _ = tiles[0].shape
    gap = max(1, width // 24)
    mosaic = np.ones((rows, height + gap, columns, width + gap, 3))
    for index, tile in enumerate(tiles):
        mosaic[index // columns, :height, index % columns, :width] = tile
    ax = one_axes(ax, 0.7 * columns + 1, 0.7 * rows * height / width + 0.6)
    ax.imshow(mosaic.reshape(rows * (height + gap), -1, 3), interpolation="nearest", origin="upper")
    for axis, labels, side in ((ax.yaxis, row_labels, height), (ax.xaxis, column_labels, width)):
        names = [] if labels is None else list(labels)
        name_ticks(axis, np.arange(len(names)) * (side + gap) + (side - 1) / 2, names, fontsize="small")
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.xaxis.set_label_position("top")
    if column_labels is not None and max(len(str(label)) for label in column_labels) > 8:
        for text in ax.get_xticklabels():
            text.set(rotation=40, ha="left", rotation_mode="anchor")
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return ax


def _stacked(images: ArrayLike) -> np.ndarray:
    """One array. In a list, each entry is scaled alone, since uint8 originals may stand beside drawings."""
    if not isinstance(images, list | tuple):
        return np.asarray(images)
    entries = [_stacked(entry) for entry in images]
    shapes = list(dict.fromkeys(entry.shape for entry in entries))
    if len(shapes) > 1:
        raise InputError(f"images must be arrays of one shape, not files or items; got {shapes[:3]}.")
    return np.array([x / 255 if x.ndim > 1 and x.dtype.kind in "iu" else x for x in entries])


def as_rgb(image: ArrayLike) -> np.ndarray:
    """One image in any layout as `(H, W, 3)` floats in [0, 1]."""
    pixels = np.atleast_3d(np.asarray(image))
    if np.ndim(image) == 3 and pixels.shape[0] in _CHANNELS and pixels.shape[-1] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    if np.ndim(image) not in (2, 3) or pixels.shape[-1] not in _CHANNELS:
        raise InputError(
            f"An image is (H, W), (C, H, W) or (H, W, C) with 1, 3 or 4 channels; got {np.shape(image)}."
        )
    pixels = pixels / 255 if pixels.dtype.kind in "iu" else pixels.astype(float)
    return np.broadcast_to(pixels[..., :3].clip(0, 1), (*pixels.shape[:2], 3))
