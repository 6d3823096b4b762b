"""The ROVAE paper's figures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from unbraid.analysis import plot_factor, plot_image_grid, plot_trust
from unbraid.data.benchmarks import FactorSet
from unbraid.rovae.estimator import ROVAE


def embedding(ranker: ROVAE, column: int, held_out: FactorSet, path: Path, steps: int = 8) -> None:
    """Figure 2: one latent against the true factor, and images redrawn as only that latent changes."""
    z = ranker.transform(held_out.x)
    shown = np.random.default_rng(0).permutation(len(z))
    moved = np.repeat(z[shown[:4]], steps, axis=0)
    moved[:, column] = np.tile(np.quantile(z[:, column], np.linspace(0.02, 0.98, steps)), 4)
    images = ranker.decode({"u": moved[:, 0], "v": moved[:, 1:]})
    figure = Figure((10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    plot_factor(z[shown[:1000], column], held_out.t[shown[:1000]], left)
    plot_image_grid(images.reshape(4, steps, *images.shape[1:]), ax=right).set_title("From low to high u")
    figure.savefig(path, dpi=90)


def trust_scores(ranker: ROVAE, path: Path) -> None:
    """Figure 4: the aggregated posterior of s."""
    figure = Figure((5, 3.4), layout="constrained")
    draws = ranker.to_arviz(20, var_names=["s"], items=[0]).posterior["s"]
    plot_trust(draws.to_numpy(), figure.subplots())
    figure.savefig(path, dpi=90)


def curves(
    results: pd.DataFrame, x: str, label: str, measures: Mapping[str, str], path: Path, log: bool = False
) -> None:
    """A panel for each measure and data set, with a line for each method. One point gives a level line."""
    sets, names = results["dataset"].unique(), list(results["method"].unique())
    figure = Figure((3.2 * len(sets) + 1.4, 2.6 * len(measures) + 0.3), layout="constrained")
    axes = figure.subplots(len(measures), len(sets), squeeze=False)
    lines = {}
    for row, (measure, heading) in zip(axes, measures.items(), strict=True):
        for ax, dataset in zip(row, sets, strict=True):
            for method, own in results[results["dataset"] == dataset].groupby("method", sort=False):
                points = own.groupby(x)[measure].agg(["mean", "sem"]).dropna(subset="mean")
                colour = f"C{names.index(method)}"
                if len(points) == 1:
                    lines[method] = ax.axhline(points["mean"].iloc[0], color=colour, linestyle=":")
                elif len(points):
                    errors = points["sem"].fillna(0)
                    lines[method] = ax.errorbar(
                        points.index, points["mean"], errors, color=colour, marker="."
                    )
            ax.set(title=dataset, xlabel=label, ylabel=heading, xscale="log" if log else "linear")
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=90)


def coverage(results: pd.DataFrame, path: Path) -> None:
    """For each data set, how often intervals of each level hold the true score of an unseen item."""
    figure = Figure((4.6, 3.8), layout="constrained")
    ax, columns = figure.subplots(), [name for name in results if name.startswith("coverage ")]
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
    for dataset, own in results.groupby("dataset", sort=False):
        ax.plot([float(name.split()[1]) for name in columns], own[columns].mean(), marker="o", label=dataset)
    ax.set(
        xlabel="Level of the interval",
        ylabel="Share of unseen items that it covers",
        xlim=(0, 1),
        ylim=(0, 1),
    )
    if len(results):
        ax.legend(frameon=False)
    figure.savefig(path, dpi=90)
