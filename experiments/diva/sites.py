"""DIVA in a new site, before and after adapting, beside logistic regression and a library for adaptation."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from unbraid.data.benchmarks import DomainSet
from unbraid.diva.cross_validation import class_measures
from unbraid.diva.estimator import DIVA
from unbraid.diva.logistic import fit_logistic, log_normalised
from unbraid.experiments import tables
from unbraid.experiments.diva import reporting
from unbraid.experiments.diva.site_splits import HELD_OUT, arguments_for, five_of_each, only_labels, split
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run, library

LOGISTIC, SCALED, CORAL = "logistic regression", "the same, each site scaled", "skada's CORAL"


def _measured(chances: np.ndarray, classes: np.ndarray, y: np.ndarray, prefix: str = "") -> dict[str, float]:
    found = class_measures(np.searchsorted(classes, y), chances)
    return {
        f"{prefix}accuracy": 100 * found["accuracy"],
        f"{prefix}confidence": 100 * float(chances.max(1).mean()),
        f"{prefix}log_loss": found["log_loss"],
    }


def _labelled(training: DomainSet, labels: str, seed: int) -> np.ndarray:
    if labels == "all":
        return np.ones(len(training), bool)
    return five_of_each(training.y, np.random.default_rng(seed))


def _mean(found: Sequence[dict[str, float]]) -> Measures:
    return dict(pd.DataFrame(found).mean())


def in_site(
    diva: DIVA, site: DomainSet, random: np.random.Generator, harder: bool = True
) -> dict[str, float]:
    """The measures before and after adapting and, if `harder`, for parts of the site and with labels."""

    def measured(predict: Callable[[np.ndarray], np.ndarray], rows: DomainSet, prefix: str) -> dict:
        return _measured(predict(rows.x), diva.classes_, rows.y, prefix)

    found = measured(diva.predict_proba, site, "")
    adapted = diva.adapt(site.x)
    found |= measured(adapted.predict_proba, site, "adapted_")
    mix = adapted.class_mix()
    shares = (site.y[:, None] == diva.classes_).mean(0)
    found["mix_held"] = 100 * np.mean((mix["low"].round(2) <= shares) & (shares <= mix["high"].round(2)))
    found["mix_width"] = 100 * (mix["high"] - mix["low"]).mean()
    if not harder:
        return found
    halves = []
    for classes in np.array_split(random.permutation(np.unique(site.y)), 2):
        half = site.take(np.isin(site.y, classes))
        before = measured(diva.predict_proba, half, "half_before_")
        halves.append(before | measured(diva.adapt(half.x).predict_proba, half, "half_"))
    found |= _mean(halves)
    found |= measured(diva.adapt(site.x[random.permutation(len(site))[:30]]).predict_proba, site, "thirty_")
    known = five_of_each(site.y, random)
    helped = diva.adapt(site.x, only_labels(site.y, known))
    return found | measured(helped.predict_proba, site.take(~known), "helped_")


def adapting(
    bench: Bench, *, method: str, data: str, held_out: str | int, labels: str, seed: int
) -> Measures:
    """A default DIVA's measures, as the mean over the new sites."""
    training, sites = split(data, held_out)
    y = only_labels(training.y, _labelled(training, labels, seed))
    diva = DIVA(**bench.estimator_arguments(seed, **arguments_for(data))).fit(training.x, y, training.d)
    random = np.random.default_rng(seed)
    return _mean([in_site(diva, site, random, labels == "all") for site in sites])


def baseline(
    bench: Bench, *, method: str, data: str, held_out: str | int, labels: str, seed: int
) -> Measures:
    """The same for logistic regression, on rows that `method` has aligned. Counts are log-normalised."""
    training, sites = split(data, held_out)
    known = _labelled(training, labels, seed)
    x, *new = (log_normalised(rows.x) if data == "counts" else rows.x for rows in (training, *sites))
    scaling = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    if method == SCALED:
        x = x.copy()
        for domain in np.unique(training.d):
            x[training.d == domain] = scaling.fit_transform(x[training.d == domain])
        new = list(map(scaling.fit_transform, new))
    found = []
    model = fit_logistic(x[known], training.y[known])
    for site, rows in zip(sites, new, strict=True):
        if method == CORAL:
            source, rows = _coral(scaling.fit_transform(x), scaling.transform(rows))
            model = fit_logistic(source[known], training.y[known])
        found.append(_measured(model.predict_proba(rows), model.classes_, site.y))
    return _mean(found)


def _coral(source: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    side = np.repeat([1, -1], [len(source), len(target)])
    both = library("skada").CORALAdapter().fit_transform(np.concatenate([source, target]), sample_domain=side)
    return np.split(both, [len(source)])


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    listed = []
    for data, domains in HELD_OUT.items():
        for domain in domains:
            shared = {"data": data, "held_out": domain, "labels": "all", "seed": seeds[0]}
            listed += [Run(baseline, {"method": name} | shared, 1, 2) for name in (LOGISTIC, SCALED, CORAL)]
            for seed in seeds:
                few = shared | {"labels": "five", "seed": seed}
                listed.append(Run(adapting, {"method": "DIVA"} | shared | {"seed": seed}, 1000, 0.025))
                listed.append(Run(adapting, {"method": "DIVA"} | few, 1000, 0.025))
                listed.append(Run(baseline, {"method": LOGISTIC} | few, 1, 1))
    return listed


def _report(results: pd.DataFrame) -> str:
    def means(measure: str, data: str, method: str = "DIVA", labels: str = "all") -> pd.Series:
        by_seed = reporting.scores(results, measure, data=data, method=method, labels=labels).groupby("seed")
        return by_seed.mean()[by_seed.size() == len(HELD_OUT[data])]

    def accuracy(prefix: str = "", method: str = "DIVA") -> list[str]:
        return [tables.mean_and_error(means(f"{prefix}accuracy", data, method), 1) for data in HELD_OUT]

    def sureness(prefix: str, method: str, labels: str) -> list[str]:
        cells = []
        for data in HELD_OUT:
            right, sure, loss = (
                means(prefix + name, data, method, labels).mean()
                for name in ("accuracy", "confidence", "log_loss")
            )
            cells.append("" if pd.isna(right) else f"{right:.0f} / {sure:.0f} / {loss:.2f}")
        return cells

    accuracies = {"DIVA": accuracy(), "adapted": accuracy("adapted_")}
    accuracies |= {name: accuracy(method=name) for name in (LOGISTIC, SCALED, CORAL)}
    accuracies["adapted on 30 rows"] = accuracy("thirty_")
    accuracies["adapted with five labels a class"] = accuracy("helped_")
    accuracies["half of the classes: DIVA"] = accuracy("half_before_")
    accuracies["half of the classes: adapted"] = accuracy("half_")
    probabilities = {}
    for labels, note in (("all", ""), ("five", "trained on five labels a class: ")):
        probabilities[f"{note}DIVA"] = sureness("", "DIVA", labels)
        probabilities[f"{note}adapted"] = sureness("adapted_", "DIVA", labels)
        probabilities[note + LOGISTIC] = sureness("", LOGISTIC, labels)
    mixes = {
        title: [tables.mean_and_error(means(measure, data), 0) for data in HELD_OUT]
        for measure, title in (("mix_held", "holds the true share"), ("mix_width", "mean width"))
    }
    return reporting.paragraphs(
        reporting.table("Accuracy in a new site", accuracies, list(HELD_OUT)),
        reporting.table("Accuracy / mean confidence / log loss", probabilities, list(HELD_OUT)),
        reporting.table("The 90% intervals of the class mix, in percent", mixes, list(HELD_OUT)),
    )


EXPERIMENT = Experiment(
    "diva-sites",
    "Adapting to a new site",
    "EMG trains on 21 people and tests on 18 others. Blood cells leave out one of two conditions, as 500 "
    "log-normalised genes or as counts. Gas and heart leave out each batch or hospital. Adapting reads the "
    "new site's rows without labels, and so do scaling and CORAL, which come before a logistic regression. "
    "All five sets were looked at while `adapt` was designed, and its priors were chosen on other splits of "
    "them, which for gas, heart and the cells hold the same rows. The new sites were scored several times, "
    "and losses on gas, and on the counts with five labels a class, led to changes in `adapt`.",
    _runs,
    _report,
    seeds={"quick": 3},
)
