"""The report of a DIVA fit, from its predictions and latents."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import stats

from unbraid.analysis.metrics import probe
from unbraid.analysis.report import About, chart, render
from unbraid.analysis.training_plots import plot_latents

Drawn: TypeAlias = np.ndarray | pd.DataFrame

_SPACES = {"z_y": "Class part", "z_d": "Domain part", "z_x": "Remainder"}
_MOST_CLASSES, _MOST_FEATURES, _LEAST_FOR_PROBES = 12, 12, 20


@dataclass(frozen=True)
class Classification:
    """What a fit found."""

    predictions: pd.DataFrame
    """By item: `label` (None if unknown), `held_out`, `predicted`, `confidence`, `domain` if there are any,
    and `unseen`, which says whether that domain was kept out of training altogether."""
    encoded: np.ndarray
    """The rows of `predictions` that `latents` describes."""
    latents: Mapping[str, np.ndarray]
    swaps: Mapping[str, Mapping[object, Drawn]]
    """Some items redrawn as each of a few names, under "class" and "domain". Empty without drawings."""
    originals: Drawn | None = None
    """The items of `swaps` as they are."""
    left_out: pd.DataFrame | None = None
    """The result of `leave_domains_out`, if each domain was left out in turn."""


def accuracy(predictions: pd.DataFrame) -> dict:
    """On the held-out rows with a label: their number, and the accuracy with its 90% (Wilson) interval."""
    rows = _tested(predictions)
    if rows.empty:
        return {"tested": 0}
    right = int((rows["label"] == rows["predicted"]).sum())
    low, high = stats.binomtest(right, len(rows)).proportion_ci(0.9, "wilson")
    commonest = rows["label"].value_counts(normalize=True).iloc[0]
    return {"tested": len(rows), "accuracy": right / len(rows), "low": low, "high": high, "guess": commonest}


def by_domain(predictions: pd.DataFrame) -> list[dict]:
    """Counts and held-out accuracy for each domain: the unseen ones first, and last the items without one."""
    if "domain" not in predictions:
        return []
    results = [
        {"name": "(no domain)" if pd.isna(name) else name, "unseen": rows["unseen"].any(), "size": len(rows)}
        | {"labelled": rows["label"].count(), "confidence": rows["confidence"][rows["held_out"]].mean()}
        | accuracy(rows)
        for name, rows in predictions.groupby("domain", dropna=False)
    ]
    return sorted(results, key=lambda result: not result["unseen"])


def diva_report(found: Classification, about: About) -> str:
    """The page, as HTML. Its template also reads each field of `found`."""
    predictions, encoded = found.predictions, found.predictions.iloc[found.encoded]
    trained = ~encoded["unseen"].to_numpy()
    colours = {"class": encoded["label"]}
    if "domain" in encoded and encoded["domain"].nunique() > 1:
        colours["domain"] = encoded["domain"].where(trained, encoded["domain"].astype(str) + " (unseen)")
    known = {name: found.latents[name][trained] for name in _SPACES}
    probes = {target: row for target, y in colours.items() if (row := _probes(known, y[trained]))}
    return render(
        "diva.html",
        about,
        **vars(found),
        seen=accuracy(predictions[~predictions["unseen"]]),
        unseen=accuracy(predictions[predictions["unseen"]]),
        domains=by_domain(predictions),
        classes=_by_class(predictions),
        confusion=_confusion(predictions),
        spaces=[
            (title, target, chart(partial(plot_latents, {title: found.latents[name]}, {target: y})))
            for name, title in _SPACES.items()
            for target, y in colours.items()
        ],
        space_names=list(_SPACES.values()),
        probes=probes,
        leaks=_leaks(probes["class"], encoded["label"][trained].count() // 2) if "class" in probes else [],
        typical=_typical if isinstance(found.originals, pd.DataFrame) else None,
    )


def _tested(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions[predictions["held_out"] & predictions["label"].notna()]


def _by_class(predictions: pd.DataFrame) -> list[dict]:
    """For each class among the held-out rows, the worst found first: its recall, and its precision."""
    rows = _tested(predictions)
    right = rows["label"] == rows["predicted"]
    precision = right.groupby(rows["predicted"]).mean()
    results = [
        {"name": name, "precision": precision.get(name)} | accuracy(members)
        for name, members in rows.groupby("label")
    ]
    return sorted(results, key=lambda result: result["accuracy"])


def _leaks(found: Sequence[float], tested: int) -> list[tuple[str, float]]:
    """The parts other than `z_y` whose probe for the class clearly beats a constant guess."""
    _, *others, guess = found
    margin = max(0.05, 3 * (guess * (1 - guess) / tested) ** 0.5)
    named = zip(list(_SPACES.values())[1:], others, strict=True)
    return [(title.lower(), score) for title, score in named if score > guess + margin]


def _confusion(predictions: pd.DataFrame) -> pd.DataFrame | None:
    rows = _tested(predictions)
    names = sorted({*rows["label"], *rows["predicted"]})
    if not 0 < len(names) <= _MOST_CLASSES:
        return None
    return pd.crosstab(rows["label"], rows["predicted"]).reindex(index=names, columns=names, fill_value=0)


def _probes(latents: Mapping[str, np.ndarray], labels: pd.Series) -> list[float]:
    """The accuracy from each latent, then that of a constant guess. Half the rows teach and half test."""
    y, known = labels.to_numpy(), np.random.default_rng(0).permutation(np.flatnonzero(labels.notna()))
    if len(known) < _LEAST_FOR_PROBES or labels.nunique() < 2:
        return []
    train, test = np.array_split(known, 2)
    found = [probe(z[train], y[train], z[test], y[test]) for z in latents.values()]
    return [*found, float(np.mean(y[test] == labels.iloc[train].value_counts().index[0]))]


def _typical(originals: pd.DataFrame, tables: Collection[pd.DataFrame]) -> list[list]:
    """Each feature's name and its typical value in each table, with those that change most first."""
    means = pd.concat([table.mean(numeric_only=True) for table in tables], axis=1)
    change = (means.max(axis=1) - means.min(axis=1)) / originals.std(numeric_only=True)
    order = change.sort_values(ascending=False).index
    rows = [[name, *(f"{mean:.4g}" for mean in means.loc[name])] for name in order]
    for name in originals.columns.drop(order):
        rows.append([name, *(table[name].mode().iloc[0] for table in tables)])
    return rows[:_MOST_FEATURES]
