"""An honest figure for an unseen domain: fit without each domain in turn, and test on it."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from tqdm.auto import tqdm

from unbraid.analysis.metrics import calibration_error
from unbraid.base import arguments
from unbraid.base.types import ItemsLike, LabelsLike
from unbraid.data.errors import InputError, InputWarning
from unbraid.data.items import as_items
from unbraid.data.labels.codes import encode_domains, encode_labels
from unbraid.diva.estimator import DIVA
from unbraid.diva.labels import class_probs
from unbraid.diva.logistic import fit_logistic, flat_features
from unbraid.diva.plain import PlainClassifier

_METHODS = ("DIVA", "plain", "adapted", "logistic")


def leave_domains_out(
    diva: DIVA, X: ItemsLike, y: LabelsLike, domains: LabelsLike, *, max_folds: int = 10
) -> pd.DataFrame:
    """Test DIVA and its baselines in domains that they were not trained on.

    Args:
        diva: A `DIVA`, fitted or not, whose arguments every fit uses. It is not changed.
        X, y, domains: As for `DIVA.fit`. At least two domains need labelled rows. A row without a
            domain is not used, since it might come from the one that is left out.
        max_folds: With more domains than this, they are left out several at a time. Each fold takes two fits.

    Returns:
        One row for each domain with labels. Its columns are `(measure, method)`. The measures are `accuracy`,
        `log_loss`, `calibration_error` and, with two classes, `auc`. The methods are "DIVA"; "plain", which
        is its class encoder alone; "adapted", after `adapt` on the domain's rows without their labels; and
        "logistic" regression. The column `rows` counts the rows tested. `.mean()` weighs the domains equally.
    """
    items = as_items(X)
    y, domains = arguments.by_id(y, X, items.ids, "y"), arguments.by_id(domains, X, items.ids, "domains")
    for name, values in (("y", y), ("domains", domains)):
        arguments.not_a_feature(values, X, list(map(str, getattr(X, "columns", ()))), name)
    classes, names = encode_labels(y, len(items), unlabelled=diva.unlabelled)
    d, places = encode_domains(domains, len(items), partial=True)
    if (d < 0).any():
        items, classes, d = items.take(d >= 0), classes[d >= 0], d[d >= 0]
    tested = np.unique(d[classes >= 0])
    if len(tested) < 2:
        raise InputError("Leaving a domain out needs labelled rows in at least two domains.")
    n_folds = min(arguments.whole("max_folds", max_folds, least=2), len(tested))
    folds = [np.isin(d, tested[first::n_folds]) for first in range(n_folds)]
    for out in folds:
        if len(np.unique(classes[~out & (classes >= 0)])) < 2:
            raise InputError(f"Without the domain {places[d[out][0]]!r}, only one class has labelled rows.")

    chances = {method: np.zeros((len(items), len(names))) for method in _METHODS}
    codes = np.where(classes >= 0, classes, np.nan)  # -1 beside a lone 1 would be read as a class
    for out in tqdm(folds, "domains left out", disable=not diva.progress, unit="fold"):
        settings = clone(diva).set_params(progress=False, warm_start=False, unlabelled=None, flow_steps=0)
        settings.set_params(class_prior=_prior(diva, names, classes[~out]))
        labelled = ~out & (classes >= 0)
        fitted = settings.fit(items.take(~out), codes[~out], d[~out])
        kept = ~out if diva.smoothing else labelled
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # DIVA's fit has given them
            plain = _plain(settings).fit(items.take(kept), codes[kept], d[kept])
        features = flat_features(fitted, items)
        logistic = fit_logistic(features[labelled], classes[labelled])
        for domain in np.unique(d[out]):
            own = items.take(d == domain)
            cells = np.ix_(d == domain, logistic.classes_)
            chances["DIVA"][cells] = fitted.predict_proba(own)
            chances["plain"][cells] = plain.predict_proba(own)
            chances["adapted"][cells] = fitted.adapt(own).predict_proba(own)
            chances["logistic"][cells] = logistic.predict_proba(features[d == domain])

    results = []
    for domain in tested:
        rows = (d == domain) & (classes >= 0)
        found = {method: class_measures(classes[rows], p[rows]) for method, p in chances.items()}
        by_measure = {(name, method): found[method][name] for name in found["DIVA"] for method in found}
        results.append({("rows", ""): int(rows.sum())} | by_measure)
    index = pd.Index([places[domain] for domain in tested], name="domain")
    return pd.DataFrame(results, index, pd.MultiIndex.from_tuples(list(results[0])))


def class_measures(y: np.ndarray, chances: np.ndarray) -> dict[str, float]:
    """Accuracy, log loss, calibration error and, for two classes, ROC AUC. `y` holds column numbers."""
    own = chances[np.arange(len(y)), y].clip(1e-7)
    right = chances.argmax(1) == y
    measures = {"accuracy": float(right.mean()), "log_loss": float(-np.log(own).mean())}
    measures["calibration_error"] = calibration_error(chances.max(1).clip(max=1), right)
    if chances.shape[1] == 2:
        measures["auc"] = float(roc_auc_score(y, chances[:, 1])) if len(set(y)) == 2 else np.nan
    return measures


def _prior(diva: DIVA, names: list, classes: np.ndarray) -> str | list[float]:
    """`class_prior` for the classes that a fold has."""
    if isinstance(diva.class_prior, str):
        return diva.class_prior
    probs = np.array(class_probs(diva.class_prior, names, classes))[np.unique(classes[classes >= 0])]
    return (probs / probs.sum()).tolist()


def _plain(diva: DIVA) -> DIVA:
    def only(given: Mapping | None, *names: str) -> dict | None:
        return {name: value for name, value in (given or {}).items() if name.startswith(names)} or None

    own = {"parts": only(diva.parts, "encoder_y", "classifier_y"), "model": None}
    own |= {"site_weights": only(diva.site_weights, "weights_y")}
    return PlainClassifier(**diva.get_params(deep=False) | own)
