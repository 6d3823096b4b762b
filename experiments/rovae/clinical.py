"""The clinical protocol of ROVAE's Table 2, for any table or image set with an ordinal grade."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

from unbraid.analysis.metrics import knn_kappa, knn_r2
from unbraid.base import arguments
from unbraid.data import benchmarks
from unbraid.data.errors import InputError
from unbraid.data.noise import sample_pairs
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae import methods
from unbraid.experiments.tables import by_measure, markdown

GRADE = "the grade itself"
_WITHHELD = {"bili": "log bilirubin", "albumin": "albumin", "protime": "prothrombin time"}


def clinical_protocol(
    X: pd.DataFrame | np.ndarray,
    grades: ArrayLike,
    measures: pd.DataFrame,
    method: str = "ROVAE",
    *,
    n_pairs: int = 5000,
    seed: int = 0,
    bench: Bench | None = None,
) -> Measures:
    """Learn a score from comparisons of `grades`, then predict the grade and each of `measures` from it.

    `X` is a DataFrame or an array, `grades` are whole numbers, and `measures` has one row per item and
    is never trained on. Of the items, 60% train, 15% choose the method's weight and 25% give the
    result: 5-NN's kappa on the grade and its r² on each measure. `method` is a name in `METHODS`, or
    `GRADE`, which predicts each measure by its mean within the grade.
    """
    arguments.one_of("method", method, [*methods.METHODS, GRADE])
    grades = np.asarray(grades)
    if not len(X) == len(grades) == len(measures) or grades.dtype.kind not in "iu":
        raise InputError("Give one whole-number grade and one row of measures for each item of X.")
    if shared := [name for name in measures if name in getattr(X, "columns", ())]:
        raise InputError(f"{shared[0]!r} is among the features, so it is not withheld. Drop it from X.")
    rest, test = train_test_split(np.arange(len(X)), test_size=0.25, random_state=seed, stratify=grades)
    train, validation = train_test_split(rest, test_size=0.2, random_state=seed, stratify=grades[rest])

    u, result = grades, {}
    if method != GRADE:
        seen, pairs = X.take(train, axis=0), sample_pairs(grades[train], n_pairs, seed)
        scores = {}
        for weight in methods.METHODS[method].grid:
            ranker = methods.fit(bench or Bench(Path(), "auto"), method, weight, seed, seen, pairs)
            scores[weight] = methods.scores_first(ranker, method, grades[train], seen, X)[1][1][:, 0]
        fits = {w: abs(stats.spearmanr(u[validation], grades[validation])[0]) for w, u in scores.items()}
        weight = max(fits, key=lambda w: np.nan_to_num(fits[w]))
        u = scores[weight]
        result = {"weight": weight, "kappa": knn_kappa(u[train], grades[train], u[test], grades[test])}
    for name, values in measures.reset_index(drop=True).items():
        known, asked = (rows[values[rows].notna()] for rows in (train, test))
        if method == GRADE:
            means = values[known].groupby(grades[known]).mean().reindex(grades[asked])
            result[f"r2 {name}"] = r2_score(values[asked], means.fillna(values[known].mean()))
        else:
            result[f"r2 {name}"] = knn_r2(u[known], values[known], u[asked], values[asked])
    return result


def pbc_fit(bench: Bench, method: str, seed: int) -> Measures:
    features, stage, _ = benchmarks.pbc()
    measures = features[list(_WITHHELD)].assign(bili=np.log(features["bili"]))
    return clinical_protocol(
        features.drop(columns=list(_WITHHELD)), stage, measures, method, seed=seed, bench=bench
    )


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    names = (*methods.SUPERVISED, *methods.UNSUPERVISED, GRADE)
    return [
        Run(pbc_fit, {"method": name, "seed": seed}, 1500 * (name != GRADE), 0.015)
        for name in names
        for seed in seeds
    ]


def _report(results: pd.DataFrame) -> str:
    headings = {"kappa": "Kappa, stage"} | {f"r2 {name}": f"r², {title}" for name, title in _WITHHELD.items()}
    means = (
        results.groupby("method")[[name for name in headings if name in results]]
        .mean()
        .dropna(axis=1, how="all")
    )
    best = "; ".join(f"{headings[name]}: {means[name].idxmax()}" for name in means)
    return f"{markdown(by_measure(results, 'method', headings))}\n\nBest in each column. {best}."


CLINICAL = Experiment(
    "clinical",
    "ROVAE's Table 2, with liver patients as a stand-in for the COPD study",
    "The paper's COPD data is not public, so this is a stand-in: the Mayo Clinic's PBC table, with 5,000 "
    "comparisons of the histological stage and three measures withheld from the features. Each seed splits "
    "the patients anew: 60% to train, 15% to choose each method's weight, 25% to test. "
    "Scores predict by 5-NN, and the grade by its group means, which are less noisy. "
    "On COPD the paper "
    "reports a kappa of 0.663 for ROVAE and 0.542 for VOVAE, and r² of 0.491 and 0.558 on its two measures "
    "against 0.244 and 0.398 for the grade.",
    _runs,
    _report,
)
