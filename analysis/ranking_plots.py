"""Items and annotators in order, with their intervals, and scores against the truth."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import stats

from unbraid.analysis.canvas import (
    BLUE,
    GUIDE_LINE,
    RED,
    name_ticks,
    one_axes,
    require_columns,
    say_empty,
    shorten,
)
from unbraid.data.errors import InputError

MOST_NAMES = 40  # more rows than this cannot each carry a readable name


def plot_ranking(scores: pd.DataFrame, top: int | None = 25, ax: Axes | None = None) -> Axes:
    """The best items first, each with its score and interval.

    Args:
        scores: The table of `ROVAE.scores`, or any with the columns `score`, `low` and `high`.
        top: How many items to show, or None for all.
        ax: Where to draw. By default a new figure is made.

    Returns:
        The axes.
    """
    require_columns(scores, "scores", "score", "low", "high")
    if top is not None and top < 1:
        raise InputError(f"top must be at least 1, or None for all items; got {top}.")
    shown = scores.sort_values("score", ascending=False, kind="stable").iloc[:top]
    ax = _intervals(shown, "score", ax, "Items, highest score first")
    ax.set_xlabel("Score, with 90% interval")
    if len(shown) < len(scores):
        ax.set_title(f"The top {len(shown):,} of {len(scores):,} items", fontsize="medium")
    return ax


def plot_annotators(annotators: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each annotator's reliability and interval, least reliable first. Of a crowd, five are named.

    Args:
        annotators: The table of `ROVAE.annotators`.
        ax: Where to draw. By default a new figure is made.

    Returns:
        The axes.
    """
    require_columns(annotators, "annotators", "votes", "reliability", "low", "high")
    shown = annotators.sort_values("reliability", kind="stable")
    shown.index = pd.Index([f"{name} ({votes:,.0f})" for name, votes in shown["votes"].items()])
    ax = _intervals(shown, "reliability", ax, "Annotators, least reliable first")
    if len(shown) <= MOST_NAMES:
        ax.set_ylabel("Annotator (votes)")
    else:
        names = "\n".join(["Least reliable (votes):", *map(shorten, shown.index[:5])])
        ax.text(0.03, 0.03, names, fontsize="small", parse_math=False, transform=ax.transAxes)
    ax.axvline(0.5, **GUIDE_LINE)  # a coin toss
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.set_xlabel("Reliability, with 90% interval")
    ax.set_xlim(np.nanmin([0, shown["low"].min()]) - 0.02, np.nanmax([1, shown["high"].max()]) + 0.02)
    return ax


def plot_factor(u: ArrayLike, t: ArrayLike, ax: Axes | None = None, name: str = "True factor t") -> Axes:
    """The score `u` against the true factor, with the least-squares line (ROVAE's Figure 2).

    Args:
        u: Each item's score.
        t: Its true factor. Items without one are left out.
        ax: Where to draw. By default a new figure is made.
        name: The label of the factor's axis.

    Returns:
        The axes.
    """
    u, t = np.asarray(u, dtype=float).ravel(), np.asarray(t, dtype=float).ravel()
    if len(u) != len(t):
        raise InputError(f"u and t must be equally long; got {len(u)} and {len(t)}.")
    known = np.isfinite(u) & np.isfinite(t)
    u, t, ax = u[known], t[known], one_axes(ax, 4.8, 4)
    opacity = float(np.clip(300 / max(len(u), 1), 0.15, 0.8))
    ax.scatter(t, u, s=12, color=BLUE, alpha=opacity, linewidths=0, rasterized=True)
    if len(u) and np.ptp(u) > 0 and np.ptp(t) > 0:
        ends, line = np.array([t.min(), t.max()]), stats.linregress(t, u)
        label = f"Linear fit, r = {line.rvalue:.2f}"
        ax.plot(ends, line.intercept + line.slope * ends, "--", color=RED, linewidth=1, label=label)
        ax.legend(frameon=False)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel("Learned score u")
    return ax


def _intervals(table: pd.DataFrame, column: str, ax: Axes | None, unnamed_label: str) -> Axes:
    """One row for each entry, from the top down: a dot at `column` on a line from low to high."""
    named = len(table) <= MOST_NAMES
    ax = one_axes(ax, 6, 1.3 + 0.22 * len(table) if named else 4.5)
    if table.empty:
        return say_empty(ax, "Nothing to show")
    rank = np.arange(1, len(table) + 1)
    opacity = float(np.clip(200 / len(table), 0.05, 0.45))  # many lines overlap
    ax.hlines(rank, table["low"], table["high"], color=BLUE, alpha=opacity, linewidth=2 if named else 0.5)
    ax.plot(table[column], rank, "o", color=BLUE if named else "black", markersize=5 if named else 1.5)
    if named:
        name_ticks(ax.yaxis, rank, table.index, fontsize="small")
    else:
        ax.set_ylabel(unnamed_label)
    padding = max(0.6, len(table) / 50)
    ax.set_ylim(len(table) + padding, 1 - padding)
    ax.locator_params(axis="x", nbins=6)
    ax.grid(axis="x", alpha=0.25)
    return ax
