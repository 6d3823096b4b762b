"""Simulation-based calibration of the default, over a grid of crowds, designs and features."""

import warnings
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special, stats

from unbraid.analysis.metrics import interval_coverage, pair_error
from unbraid.data import benchmarks
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.tables import markdown
from unbraid.rovae.estimator import ROVAE

_SHARPNESS = {"soft": 1.5, "sharp": 10.0}
_FLIPS = ("no flips", "flips")
_PER_ANNOTATOR = (1, 5, 50, 500)
_DESIGNS = ("random", "neighbours", "clusters")
_ITEMS = 100
_VOTES = 2000
_WITH_FEATURES = 400  # items with votes, beside as many new ones
_COVERED = {"scores": "Scores", "reliabilities": "Reliabilities", "flip_rate": "Flip rate"}


def pairs_by(design: str, u: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Random pairs, neighbours within ten ranks, or ten leagues by strength with a tenth of games between."""
    n = len(u)
    first = np.arange(count) % n
    anyone = (first + random.integers(1, n, count)) % n
    if design == "random":
        return np.column_stack([first, anyone])
    if design == "neighbours":
        step = random.integers(1, 11, count) * random.choice([-1, 1], count)
        second = np.where((first + step < 0) | (first + step >= n), first - step, first + step)
        return np.argsort(u)[np.column_stack([first, second])]
    size = n // 10
    second = first // size * size + (first + random.integers(1, size, count)) % size
    second = np.where(random.random(count) < 0.1, anyone, second)
    return np.argsort(u + random.normal(0, 0.5, n))[np.column_stack([first, second])]


def votes_on(
    u: np.ndarray, pairs: np.ndarray, sharpness: float, reliability: np.ndarray, random: np.random.Generator
) -> pd.DataFrame:
    """Simulated votes, of which each annotator casts equally many."""
    who = random.permutation(len(pairs)) % len(reliability)
    seen = random.random(len(pairs)) < special.expit(sharpness * (u[pairs[:, 0]] - u[pairs[:, 1]]))
    first_won = seen == (random.random(len(pairs)) < reliability[who])
    winner, loser = np.where(first_won, pairs.T, pairs.T[::-1])
    return pd.DataFrame({"annotator": who, "winner": winner, "loser": loser})


def items_with(features: str, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Features and true scores. The first half of the items gets votes, and the rest are new."""
    n = 2 * _WITH_FEATURES
    if features == "pixels":
        glyphs = benchmarks.slanted_glyphs(n, int(random.integers(2**31)))
        return glyphs.x, stats.zscore(stats.zscore(glyphs.t) + 0.3 * random.normal(size=n))
    x = random.normal(size=(n, 8))
    u = stats.zscore(x[:, 0] + x[:, 1] + 2 * np.abs(x[:, 2]) + random.normal(size=n))
    if features == "twins":  # each subject is seen four times
        subject = np.r_[np.arange(_WITH_FEATURES) // 4, np.arange(_WITH_FEATURES, n)]
        return x[subject] + 0.05 * random.normal(size=x.shape), u[subject]
    empty = random.random(x.shape) < np.repeat([0.05, 0.3], _WITH_FEATURES)[:, None]
    return np.where(empty, np.nan, x), u


def cell_fit(
    bench: Bench, features: str, design: str, per_annotator: int, votes: str, flips: str, seed: int
) -> Measures:
    cell = [_DESIGNS.index(design), per_annotator, len(votes), len(flips), len(features)]
    random = np.random.default_rng([seed, *cell])
    x, u = (None, random.normal(size=_ITEMS)) if features == "none" else items_with(features, random)
    voted = u if x is None else u[:_WITH_FEATURES]
    reliability = random.beta(6, 1.5, _VOTES // per_annotator) ** (flips == "flips")
    table = votes_on(voted, pairs_by(design, voted, _VOTES, random), _SHARPNESS[votes], reliability, random)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ranker = ROVAE(**bench.estimator_arguments(seed))
        ranker.fit(None if x is None else x[:_WITH_FEATURES], table)
        scores = ranker.scores(None if x is None else x[_WITH_FEATURES:])
    truth = u if x is None else u[_WITH_FEATURES:]
    measures: Measures = {
        "scores": interval_coverage(scores["score"], scores["std"], truth),
        "pair_error": pair_error(scores["score"], scores["std"], truth),
        "spearman": stats.spearmanr(scores["score"], truth).statistic,
        "warned": any(each.category.__module__.startswith("unbraid") for each in caught),
    }
    if x is None:  # the votes fix the shape of the scores, so the truth needs only their level and scale
        spread = np.sqrt(scores["score"].var(ddof=0) + np.mean(scores["std"] ** 2))
        truth = scores["score"].mean() + spread * stats.zscore(u)
        measures["scores"] = np.mean((scores["low"] <= truth) & (truth <= scores["high"]))
    if flips == "flips":
        crowd = ranker.annotators()
        own = reliability[crowd.index.astype(int)]
        low, high = np.quantile(ranker.posterior_.flat("reliability").mean(1), [0.05, 0.95])
        measures["reliabilities"] = np.mean((crowd["low"] <= own) & (own <= crowd["high"]))
        measures["flip_error"] = own.mean() - (low + high) / 2
        measures["flip_rate"] = float(low <= own.mean() <= high)
    return measures


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    names = ("features", "design", "per_annotator", "votes", "flips", "seed")
    fewer = seeds[: len(seeds) // 4 + 1]
    parts = (
        (product(["none"], _DESIGNS, _PER_ANNOTATOR, _SHARPNESS, _FLIPS, seeds), 0.0005),
        (product(["twins", "gaps"], ["random"], [50], _SHARPNESS, _FLIPS, fewer), 0.005),
        (product(["pixels"], ["random"], [50], _SHARPNESS, _FLIPS, fewer), 0.08),
    )
    return [
        Run(cell_fit, dict(zip(names, cell, strict=True)), 1500, seconds)
        for cells, seconds in parts
        for cell in cells
    ]


def _cells(results: pd.DataFrame) -> pd.DataFrame:
    """The means of each cell, with a row for each setting and a column for each kind of votes."""
    setting = results["design"] + ", " + results["per_annotator"].astype(str) + " each"
    results = results.assign(
        setting=setting.where(results["features"] == "none", results["features"]),
        kind=results["votes"] + ",\n" + results["flips"],
    )
    measures = [name for name in (*_COVERED, "pair_error", "warned") if name in results]
    cells = results.astype({"warned": float}).groupby(["setting", "kind"], sort=False)[measures].mean()
    return cells.unstack("kind", sort=False).reindex(results["setting"].unique())


def _report(results: pd.DataFrame) -> str:
    cells = _cells(results)
    warned = cells["warned"].stack()
    rows = {}
    for name, title in _COVERED.items():
        if name in cells:
            values = cells[name].stack().dropna()
            rows[title] = {
                "Cells": len(values),
                "Mean coverage": round(values.mean(), 2),
                "Under 0.85": int((values.round(2) < 0.85).sum()),
                "Of those, unwarned": int(((values.round(2) < 0.85) & (warned[values.index] < 0.5)).sum()),
                "Over 0.95": int((values.round(2) > 0.95).sum()),
            }
    return markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("interval"))


def _plot(results: pd.DataFrame, folder: Path) -> None:
    cells = _cells(results)
    panels = {name: title for name, title in _COVERED.items() if name in cells} | {"pair_error": "Pair error"}
    tables = [cells[name].dropna(axis=1, how="all") for name in panels]
    figure = Figure((11, 0.3 * len(cells) + 1.3), layout="constrained")
    widths = [table.shape[1] for table in tables]
    axes = figure.subplots(1, len(tables), sharey=True, width_ratios=widths)
    for ax, table, (name, title) in zip(axes, tables, panels.items(), strict=True):
        colours = ("Reds", 0, 0.3) if name == "pair_error" else ("RdBu", 0.6, 1.2)
        ax.imshow(table, aspect="auto", cmap=colours[0], vmin=colours[1], vmax=colours[2])
        for (row, column), value in np.ndenumerate(table.to_numpy()):
            warned = cells["warned"].iloc[row][table.columns[column]] >= 0.5
            text = "" if np.isnan(value) else f"{value:.2f}{'*' * bool(warned)}"
            dark = name != "pair_error" and value < 0.7
            ax.text(column, row, text, ha="center", va="center", fontsize=9, color="w" if dark else "k")
        ax.set_xticks(range(table.shape[1]), table.columns, fontsize=9)
        ax.set_yticks(range(len(table)), table.index, fontsize=9)
        ax.set_title(title)
    figure.savefig(folder / "calibration-grid.png", dpi=90)


GRID = Experiment(
    "calibration-grid",
    "The default's 90% intervals on simulated crowds",
    "Each run has 2,000 simulated votes, with a sharpness of 1.5 (soft) or 10 (sharp). With flips, "
    "reliabilities come from Beta(6, 1.5). Without features there are 100 items, 1 to 500 votes for each "
    "annotator, and 20 runs in a cell. Pairs are random, within ten ranks, or mostly within ten leagues. "
    "With features, 400 items have votes and 400 new ones are scored. Twins are four near copies of each "
    "row. Gaps are 5% of the fitted cells and 30% of the new ones. Those cells have up to 6 runs. "
    "A run gives a single flip rate, so that coverage is rough. Soft votes say little about that rate, so "
    "its interval is then mostly the prior's. A star means that most fits warn.",
    _runs,
    _report,
    _plot,
    seeds={"quick": 20},
)
