"""What training did: the loss terms over time, and the latent spaces that it left."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA

from unbraid.analysis.canvas import BLUE, PALETTE, RED, Panels, grid_axes, require_columns, shorten
from unbraid.data.errors import InputError

_MARKERS = "o^sDv"  # coprime in number with the colours, so each label gets its own look
_MOST_NUMBERS = 12  # more distinct numbers than this are a quantity, not classes
_MOST_NAMES = 20
_UNLABELLED = "#CCCCCC"


def plot_history(history: pd.DataFrame, axes: Panels = None) -> np.ndarray:
    """The loss and each of its terms over the steps of training.

    Terms differ in size by orders of magnitude, so each has a panel of its own. Empty columns get none.

    Args:
        history: An estimator's `history_`.
        axes: One for each panel. By default a new figure is made.

    Returns:
        The flat array of axes.
    """
    require_columns(history, "history", "loss")
    names = ["loss", *history.drop(columns="loss").select_dtypes("number").dropna(axis=1, how="all")]
    if axes is None:
        rows = math.ceil(len(names) / 4)
        axes = grid_axes(None, rows, math.ceil(len(names) / rows), 2.9, 2.3).ravel()
        for spare in axes[len(names) :]:
            spare.remove()
        axes = axes[: len(names)]
    axes = grid_axes(axes, 1, len(names), 0, 0).ravel()
    for ax, name in zip(axes, names, strict=True):
        values = history[name].dropna()
        if len(values) > 100 and name != "validation":
            ax.plot(values, color=BLUE, alpha=0.25, linewidth=0.6)
            values = values.rolling(len(values) // 50, center=True, min_periods=1).mean()
        marker = "o" if name == "validation" or len(values) < 20 else ""
        ax.plot(values, color=RED if name == "validation" else BLUE, marker=marker, markersize=3)
        ax.set_title(shorten(name), parse_math=False, fontsize="medium")
        ax.set_xlabel("Step")
        ax.locator_params(axis="x", nbins=4, integer=True)
    return axes


def plot_latents(
    latents: Mapping[str, ArrayLike], colourings: Mapping[str, ArrayLike], axes: Panels = None
) -> np.ndarray:
    """A scatter plot for each latent space (columns) under each colouring (rows).

    A space of more than two dimensions is shown by its first two principal components, and one of a
    single dimension with a random height.

    Args:
        latents: `(n, D)` arrays by name, as from `encode`. The pictures' "detail" is left out.
        colourings: Labels by name. Missing ones are grey, and many distinct numbers get a colour bar.
        axes: One for each panel. By default a new figure is made.

    Returns:
        The grid of axes.
    """
    if not latents:
        raise InputError("latents must hold at least one (n, D) array.")
    planes = {name: _plane(np.asarray(z, dtype=float)) for name, z in latents.items() if name != "detail"}
    labellings = {
        name: pd.Series(np.asarray(y, dtype=object)).infer_objects() for name, y in colourings.items()
    }
    lengths = {len(points) for points, _ in planes.values()} | {len(y) for y in labellings.values()}
    if len(lengths) > 1:
        raise InputError(f"All latents and colourings need equally many rows; got {sorted(lengths)}.")
    axes = grid_axes(axes, max(len(labellings), 1), len(planes), 3 + 1 / len(planes), 3)
    for column, (name, (points, (xlabel, ylabel))) in enumerate(planes.items()):
        for row, (title, labels) in enumerate(labellings.items() or [(None, None)]):
            ax = axes[row, column]
            _scatter(ax, points, labels, with_key=column == len(planes) - 1)
            heading = shorten(name) if title is None else f"{shorten(name)} by {shorten(title)}"
            ax.set_title(heading, parse_math=False, fontsize="medium")
            ax.set(xlabel=xlabel, ylabel=ylabel)
            ax.tick_params(labelsize="x-small")
    return axes


def _plane(z: np.ndarray) -> tuple[np.ndarray, tuple[str, str]]:
    """Two coordinates for each row, and their names."""
    if z.ndim not in (1, 2) or not z.size or not np.isfinite(z).all():
        raise InputError(f"A latent must be a finite (n, D) array with some rows; got the shape {z.shape}.")
    z = z.reshape(len(z), -1)
    if z.shape[1] == 1:
        return np.column_stack([z, np.random.default_rng(0).random(len(z))]), ("Value", "Random height")
    if z.shape[1] == 2 or not np.ptp(z, axis=0).any():
        return z[:, :2], ("Dimension 1", "Dimension 2")
    pca = PCA(2, random_state=0).fit(z)
    first, second = pca.explained_variance_ratio_
    return pca.transform(z), (f"PC 1 ({first:.0%})", f"PC 2 ({second:.0%})")


def _scatter(ax: Axes, points: np.ndarray, labels: pd.Series | None, with_key: bool) -> None:
    size = float(np.clip(6000 / len(points), 4, 24))
    style: dict = {"s": size, "linewidths": 0, "alpha": 0.75, "rasterized": True}
    if labels is None:
        ax.scatter(*points.T, color=BLUE, **style)
        return
    missing, numeric = labels.isna().to_numpy(), pd.api.types.is_numeric_dtype(labels)
    handles, names = [], []
    if missing.any():
        handles, names = [ax.scatter(*points[missing].T, color=_UNLABELLED, **style)], ["unlabelled"]
    if numeric and labels.nunique() > _MOST_NUMBERS:
        across, up = points[~missing].T
        dots = ax.scatter(across, up, c=labels[~missing], cmap="viridis", **style)
        if with_key:
            ax.figure.colorbar(dots, ax=ax)
        return
    for index, value in enumerate(sorted(labels.dropna().unique(), key=None if numeric else str)):
        look: dict = {"color": PALETTE[index % len(PALETTE)], "marker": _MARKERS[index % len(_MARKERS)]}
        x, y = points[(labels == value).to_numpy()].T
        handles.append(ax.scatter(x, y, **look, **style))
        names.append(f"{value:.10g}" if isinstance(value, float) else str(value))
    if with_key and len(names) <= _MOST_NAMES:
        key: dict = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "ncols": math.ceil(len(names) / 12)}
        key |= {"frameon": False, "fontsize": "small", "markerscale": (36 / size) ** 0.5}
        legend = ax.legend(handles, [" "] * len(names), **key)  # it may drop names that start with "_"
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=shorten(name), parse_math=False)
