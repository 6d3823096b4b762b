"""The report of a DIVA fit, from its predictions and latents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import stats

from unbraid.analysis.metrics import probe
from unbraid.analysis.report import About, chart, render, thumbnail
from unbraid.analysis.training_plots import plot_latents

Drawn: TypeAlias = np.ndarray | pd.DataFrame

_SPACES = {"z_y": "Class part", "z_d": "Domain part", "z_x": "Remainder"}
_MOST_DOMAINS, _MOST_CLASSES, _MOST_FEATURES, _LEAST_FOR_PROBES = 50, 12, 12, 20


@dataclass(frozen=True)
class Swap:
    """Some items redrawn as each of a few classes or domains."""

    names: Sequence[object]
    redrawn: Sequence[Drawn]
    """For each name, the items as images or as a DataFrame of features."""


@dataclass(frozen=True)
class Classification:
    """What a fit found."""

    predictions: pd.DataFrame
    """By item: `label` (None if unknown), `held_out`, `predicted`, `confidence`, and `domain` if any."""
    unseen: Sequence[object]
    """The domains that were kept out of training altogether."""
    history: pd.DataFrame
    encoded: np.ndarray
    """The rows of `predictions` that `latents` describes."""
    latents: Mapping[str, np.ndarray]
    swaps: Mapping[str, Swap]
    """Under "class" and "domain". Empty if the model cannot draw its items well enough."""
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


def by_domain(predictions: pd.DataFrame, unseen: Sequence[object]) -> list[dict]:
    """Counts and held-out accuracy for each domain, the unseen ones first."""
    if "domain" not in predictions:
        return []
    results = [
        {"name": name, "unseen": name in unseen, "size": len(rows), "labelled": int(rows["label"].count())}
        | {"confidence": rows["confidence"][rows["held_out"]].mean()}
        | accuracy(rows)
        for name, rows in predictions.groupby("domain", sort=True)
    ]
    return sorted(results, key=lambda result: not result["unseen"])


def split_by_domain(predictions: pd.DataFrame, unseen: Sequence[object]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of the training domains, and those of the unseen ones."""
    new = predictions["domain"].isin(unseen) if len(unseen) else np.zeros(len(predictions), bool)
    return predictions[~new], predictions[new]


def diva_report(found: Classification, about: About) -> str:
    """The page, as HTML."""
    predictions = found.predictions
    seen, unseen = split_by_domain(predictions, found.unseen)
    domains, encoded = by_domain(predictions, found.unseen), predictions.iloc[found.encoded]
    targets = {"class": encoded["label"].to_numpy()}
    colours, trained = dict(targets), np.ones(len(encoded), bool)
    if "domain" in encoded and encoded["domain"].nunique() > 1:
        trained = ~encoded["domain"].isin(found.unseen).to_numpy()
        names = [f"{name} (unseen)" if name in found.unseen else name for name in encoded["domain"]]
        colours["domain"] = np.array(names, dtype=object)
        if encoded["domain"][trained].nunique() > 1:
            targets["domain"] = encoded["domain"].to_numpy()
    known = {name: z[trained] for name, z in found.latents.items()}
    probes = {target: row for target, y in targets.items() if (row := _probes(known, y[trained]))}
    return render(
        "diva.html",
        about,
        found.history,
        items=len(predictions),
        labelled=int(predictions["label"].count()),
        seen=accuracy(seen),
        unseen=accuracy(unseen),
        domain_count=len(domains),
        domains=domains[:_MOST_DOMAINS],
        left_out=None if found.left_out is None else left_out_summary(found.left_out),
        classes=_by_class(predictions),
        confusion=_confusion(predictions),
        spaces=[
            (title, target, chart(partial(plot_latents, {title: found.latents[name]}, {target: y}), 5.2, 3.3))
            for name, title in _SPACES.items()
            for target, y in colours.items()
        ],
        space_names=list(_SPACES.values()),
        probes=probes,
        leaks=_leaks(probes["class"], pd.notna(targets["class"][trained]).sum() // 2)
        if "class" in probes
        else [],
        swaps={target: _swap(found.originals, swap) for target, swap in found.swaps.items()},
    )


def _tested(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions[predictions["held_out"] & predictions["label"].notna()]


def left_out_summary(table: pd.DataFrame) -> dict:
    """From `leave_domains_out`: each method's accuracy by domain, its mean, and its calibration error."""
    accuracies = table["accuracy"]
    rows = [{"name": name, "tested": table["rows"][name], **row} for name, row in accuracies.iterrows()]
    errors = dict(table["calibration_error"].mean())
    return {"count": len(rows), "rows": rows[:_MOST_DOMAINS], "errors": errors, **accuracies.mean()}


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


def _confusion(predictions: pd.DataFrame) -> dict | None:
    rows = _tested(predictions)
    names = sorted({*rows["label"], *rows["predicted"]})
    if not 0 < len(names) <= _MOST_CLASSES:
        return None
    counts = pd.crosstab(rows["label"].to_numpy(), rows["predicted"].to_numpy())
    return {"names": names, "counts": counts.reindex(index=names, columns=names, fill_value=0).to_numpy()}


def _probes(latents: Mapping[str, np.ndarray], y: np.ndarray) -> list[float]:
    """The accuracy from each latent, then that of a constant guess. Half the rows teach and half test."""
    known = np.random.default_rng(0).permutation(np.flatnonzero(pd.notna(y)))
    if len(known) < _LEAST_FOR_PROBES:
        return []
    train, test = np.array_split(known, 2)
    found = [probe(latents[name][train], y[train], latents[name][test], y[test]) for name in _SPACES]
    return [*found, float(np.mean(y[test] == pd.Series(y[train]).value_counts().index[0]))]


def _swap(originals: Drawn | None, swap: Swap) -> dict:
    """Rows to show: each image redrawn, or the features whose typical value changes most."""
    if not isinstance(originals, pd.DataFrame):
        columns = [np.asarray(images) for images in (originals, *swap.redrawn)]
        rows = [list(map(thumbnail, images)) for images in zip(*columns, strict=True)]
        return {"names": swap.names, "images": rows}
    tables = list(map(pd.DataFrame, swap.redrawn))
    means = pd.concat([table.mean(numeric_only=True) for table in tables], axis=1)
    change = (means.max(axis=1) - means.min(axis=1)) / originals.std(numeric_only=True)
    order = change.sort_values(ascending=False).index
    rows = [[name, *(f"{mean:.4g}" for mean in means.loc[name])] for name in order]
    rows += [
        [name, *(table[name].mode().iloc[0] for table in tables)] for name in originals.columns.drop(order)
    ]
    return {"names": swap.names, "features": rows[:_MOST_FEATURES]}
