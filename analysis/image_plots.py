"""Plots made of images: grids, and the two sides of doubtful votes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from unbraid.analysis.canvas import name_ticks, one_axes, require_columns, say_empty, shorten
from unbraid.data.errors import InputError

_CHANNELS = (1, 3, 4)
_ROW_LENGTH = 10

Pictures: TypeAlias = Mapping | Callable[..., ArrayLike] | np.ndarray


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
    images = np.asarray(images)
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


def plot_doubtful(
    trust: pd.DataFrame,
    images: Pictures,
    n: int = 6,
    ax: Axes | None = None,
) -> Axes:
    """The votes most likely to be wrong, with the recorded winner beside the recorded loser.

    Args:
        trust: The table of `ROVAE.trust`.
        images: An array, mapping or function that gives an item's image from its id in `trust`.
        n: How many votes to show. A repeated vote is shown once.
        ax: Where to draw. By default a new figure is made.

    Returns:
        The axes.
    """
    require_columns(trust, "trust", "winner", "loser", "p_wrong")
    if n < 1:
        raise InputError(f"n must be at least 1; got {n}.")
    votes = trust.dropna(subset="p_wrong").sort_values("p_wrong", ascending=False, kind="stable")
    votes = votes.drop_duplicates(["winner", "loser"]).head(n)
    if votes.empty:
        return say_empty(one_axes(ax, 6, 1), "No votes to show")
    columns = min(len(votes), 3)
    rows = math.ceil(len(votes) / columns)
    cell_width, cell_height = 2.4, 1.65  # in units of one image's side
    ax = one_axes(ax, 1.25 * cell_width * columns, 1.25 * cell_height * rows)
    style: dict = {"ha": "center", "parse_math": False}
    for index, vote in enumerate(votes.to_dict("records")):
        left, top = index % columns * cell_width, index // columns * cell_height
        by = f", by {shorten(vote['annotator'], 14)}" if pd.notna(vote.get("annotator")) else ""
        chance = ">99%" if vote["p_wrong"] > 0.99 else f"{vote['p_wrong']:.0%}"
        heading = f"{chance} likely wrong{by}"
        ax.text(left + 1.025, top - 0.07, heading, fontsize="small", fontweight="bold", **style)
        for centre, role in ((left + 0.5, "winner"), (left + 1.55, "loser")):
            picture = as_rgb(_look_up(images, vote[role]))
            half_height, half_width = np.array(picture.shape[:2]) / max(picture.shape[:2]) / 2
            extent = (
                centre - half_width,
                centre + half_width,
                top + 0.5 + half_height,
                top + 0.5 - half_height,
            )
            ax.imshow(picture, extent=extent, origin="upper")
            caption = f"Voted {role}\n{shorten(vote[role], 18)}"
            ax.text(centre, top + 1.04, caption, va="top", fontsize="x-small", **style)
    ax.set(xlim=(-0.15, columns * cell_width - 0.15), ylim=(rows * cell_height - 0.3, -0.3))
    ax.set_axis_off()
    return ax


def _look_up(images: Pictures, item: object) -> ArrayLike:
    if isinstance(images, np.ndarray) and str(item).isdecimal():  # the ids of an array are its positions
        item = int(str(item))
    try:
        return images(item) if callable(images) else images[item]  # type: ignore[call-overload]
    except LookupError as error:
        raise InputError(f"images has no picture for the item {item!r}. Use the ids of trust.") from error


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
