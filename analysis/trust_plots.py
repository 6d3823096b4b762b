"""How far the votes can be trusted, and whether the model's probabilities hold."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.stats import beta

from unbraid.analysis.canvas import BLUE, GUIDE_LINE, ORANGE, RED, one_axes, say_empty
from unbraid.analysis.metrics import calibration_curve, calibration_error
from unbraid.data.errors import InputError

_TIE = 2


def plot_trust(s_draws: ArrayLike, ax: Axes | None = None) -> Axes:
    """The posterior of the trust `s` over all votes, on a log scale (ROVAE's Figure 4).

    The ignored votes have a bar of their own: the guesses at s = 0, or in a story without them, s < 1.

    Args:
        s_draws: Draws of `s`, of any shape.
        ax: Where to draw. By default a new figure is made.

    Returns:
        The axes.
    """
    s = np.asarray(s_draws, dtype=float).ravel()
    s = s[np.isfinite(s)]
    ax = one_axes(ax)
    if not len(s):
        return say_empty(ax, "No votes to show")
    if (s == 0).any():
        top = np.quantile(s, 0.9999) or 1
        edges = np.r_[-top / 60, np.linspace(np.finfo(float).tiny, top, 61)]
        ignored = f"Guesses: P(s = 0) = {np.mean(s == 0):.1%}"
    else:
        top = max(np.quantile(s, 0.9999), 2)
        step = max(1, np.round(top / 120))
        edges = np.r_[0, np.arange(1, top + step, step)]
        ignored = f"Ignored: P(s < 1) = {np.mean(s < 1):.1%}"
    density = np.histogram(s, edges)[0] / np.diff(edges) / len(s)
    ax.stairs(density[1:], edges[1:], fill=True, color=BLUE, label="Used")
    ax.stairs(density[:1], edges[:2], fill=True, facecolor=RED, edgecolor=RED, linewidth=1.5, label=ignored)
    ax.set(yscale="log", xlabel="Trust in a vote, s", ylabel="Density q(s)")
    ax.margins(x=0.02, y=0.2)
    ax.legend(frameon=False, loc="upper right", ncols=2, fontsize="small")
    return ax


def plot_p_wrong(p_wrong: ArrayLike, wrong: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """A histogram of the probabilities that votes are wrong.

    Args:
        p_wrong: That column of `ROVAE.trust`. NaNs are left out.
        wrong: Whether each vote is truly wrong, if that is known. It splits the histogram in two.
        ax: Where to draw. By default a new figure is made.

    Returns:
        The axes.
    """
    p = np.asarray(p_wrong, dtype=float)
    if wrong is not None and np.shape(wrong) != p.shape:
        raise InputError(f"wrong must have the shape of p_wrong, {p.shape}; got {np.shape(wrong)}.")
    ax, known, edges = one_axes(ax), ~np.isnan(p), np.linspace(0, 1, 21).tolist()
    if not known.any():
        return say_empty(ax, "No votes to show")
    if wrong is None:
        ax.hist(p[known], edges, color=BLUE, rwidth=0.9, log=True)
    else:
        flags = np.asarray(wrong, dtype=bool)
        parts, labels = [p[known & ~flags], p[known & flags]], ["Truly right", "Truly wrong"]
        ax.hist(parts, edges, color=[BLUE, ORANGE], label=labels, log=True)
        ax.legend(frameon=False, loc="upper center")
    ax.set(xlabel="Probability that the vote is wrong", ylabel="Votes", xlim=(0, 1), ylim=(0.5, None))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    return ax


def plot_calibration(p: ArrayLike, happened: ArrayLike, ax: Axes | None = None, bins: int = 10) -> Axes:
    """Observed frequency against predicted probability, with a 90% interval for each bin's frequency.

    Args:
        p: Predicted probabilities.
        happened: Whether each predicted event happened.
        ax: Where to draw. By default a new figure is made.
        bins: The number of bins between 0 and 1.

    Returns:
        The axes.
    """
    predicted, observed, counts = calibration_curve(p, happened, bins)
    low, high = beta.ppf([[0.05], [0.95]], observed * counts + 0.5, (1 - observed) * counts + 0.5)
    ax = one_axes(ax, 4.4, 4.2)
    ax.plot([0, 1], [0, 1], label="Perfect", **GUIDE_LINE)
    ax.vlines(predicted, low, high, color=BLUE, alpha=0.5)
    label = f"Model (error {calibration_error(p, happened, bins):.3f})"
    ax.plot(predicted, observed, "o-", color=BLUE, markersize=4, label=label)
    ax.set(xlabel="Predicted probability", ylabel="Observed frequency, with 90% interval", aspect="equal")
    ax.legend(frameon=False)
    return ax


def plot_predictive_check(
    observed: ArrayLike, replicated: ArrayLike, margin: ArrayLike, ax: Axes | None = None, bins: int = 8
) -> Axes:
    """The share of votes that side with the higher score, by the size of the margin: seen and simulated.

    Args:
        observed: `(m,)` votes: 1 if the first item wins, 0 if the second does, 2 for a tie.
        replicated: `(draws, m)` votes that the model simulated, in the same code.
        margin: `(m,)` scores of the first item minus those of the second.
        ax: Where to draw.
        bins: The number of groups of equally many votes. Ties and margins of zero are left out.

    Returns:
        The axes.
    """
    observed, replicated, margin = np.asarray(observed), np.asarray(replicated), np.asarray(margin, float)
    if observed.ndim != 1 or margin.shape != observed.shape or replicated.shape[1:] != observed.shape:
        raise InputError(
            "observed, replicated and margin must have the shapes (m,), (draws, m) and (m,); "
            f"got {observed.shape}, {replicated.shape} and {margin.shape}."
        )
    ax, size = one_axes(ax), np.abs(margin)
    order = np.argsort(size, kind="stable")
    order = order[size[order] > 0]
    if not (observed[order] != _TIE).any():
        return say_empty(ax, "No votes to show")
    groups = np.array_split(order, min(bins, max(len(order) // 10, 1)))
    favourite = np.where(margin > 0, 1, 0)

    def shares(votes: np.ndarray) -> np.ndarray:
        siding = np.array([(votes[..., rows] == favourite[rows]).sum(-1) for rows in groups])
        decided = np.array([(votes[..., rows] != _TIE).sum(-1) for rows in groups])
        return siding / np.where(decided > 0, decided, np.nan)

    centres = [np.median(size[rows]) for rows in groups]
    low, high = np.nanquantile(shares(replicated), [0.05, 0.95], axis=1)
    ax.fill_between(centres, low, high, color=BLUE, alpha=0.25, linewidth=0, label="Model, 90% band")
    ax.vlines(centres, low, high, color=BLUE)
    ax.plot(centres, shares(observed), "o", color="black", markersize=5, label="Observed")
    ax.axhline(0.5, label="Chance", **GUIDE_LINE)
    ax.set(xlabel="Gap between the two scores", ylabel="Votes for the higher score")
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.legend(fontsize="small", framealpha=1)
    return ax
