"""With default settings: the scores, the coverage of their intervals, and the finding of wrong votes."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from unbraid.analysis.metrics import agreement, knn_r2
from unbraid.base.inputs import Inputs
from unbraid.data.items import as_items
from unbraid.data.noise import flip_noise, sample_pairs
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae import figures
from unbraid.experiments.rovae.crowds import TRUST
from unbraid.experiments.rovae.factors import PAIRS, SPLITS, interval_measures, run, split_of, vote_measures
from unbraid.experiments.tables import by_measure, markdown
from unbraid.inference.devices import choose_device
from unbraid.rovae.estimator import ROVAE

LINEAR, DINO, DINO_SIZE = "linear ranker", "facebook/dinov2-small", 112
_INTERVALS = {"coverage": "Coverage", "pair_error": "Pair error"}
_MEASURES = {"r2": "r²", **_INTERVALS, "ece": "Error of `p_wrong`", "estimated_rate": "Flip rate found"}


def linear_scores(x: np.ndarray, pairs: np.ndarray, *sets: np.ndarray) -> list[np.ndarray]:
    """The scores of `sets` by logistic regression on differences, with its penalty from cross-validation."""
    scaler, won = StandardScaler().fit(x), np.arange(len(pairs)) % 2
    differences = (2 * won[:, None] - 1) * (x[pairs[:, 0]] - x[pairs[:, 1]]) / scaler.scale_
    ranker = LogisticRegressionCV(
        Cs=np.logspace(-5, 1, 13), fit_intercept=False, scoring="neg_log_loss", max_iter=200
    )
    with warnings.catch_warnings(
        action="ignore"
    ):  # the weakest penalties converge slowly, and are never chosen
        ranker.fit(differences, won)
    return [scaler.transform(rows) @ ranker.coef_[0] for rows in sets]


def _report(results: pd.DataFrame, *rows: str) -> str:
    results = results.rename(columns={"level": "flipped"}).sort_values(list(rows[:-1]), kind="stable")
    return markdown(by_measure(results, rows, _MEASURES, 3))


def pretrained_fit(bench: Bench, method: str, level: float, encoder: str, seed: int) -> Measures:
    train, test = split_of("UTKFace", size=64)
    pairs, wrong = flip_noise(train.t, PAIRS, level, seed)
    if method == LINEAR:
        device = choose_device(bench.device)
        inputs = Inputs.fit(as_items(train.x), encoder, DINO_SIZE, device, False)
        x, new = (inputs.rows(part.x, device)[:].reshape(len(part), -1) for part in (train, test))
        seen, unseen = linear_scores(x, pairs, x, new)
        return {"r2": knn_r2(seen, train.t, unseen, test.t)}
    arguments = bench.estimator_arguments(
        seed, trust=TRUST[method], backbone=encoder, backbone_size=DINO_SIZE
    )
    ranker = ROVAE(**arguments).fit(train.x, pairs)
    new = ranker.scores(test.x)
    measures = {"r2": knn_r2(ranker.scores()["score"], train.t, new["score"], test.t)}
    return measures | vote_measures(ranker, wrong) | interval_measures(new["score"], new["std"], test.t)


HARD_FACTOR = Experiment(
    "hard-factor",
    "Ages through a pretrained encoder, beside a linear ranker",
    f"UTKFace through `{DINO}` at {DINO_SIZE} pixels. {SPLITS} The linear ranker is a logistic regression "
    "on the same features, with its penalty from cross-validation. The error of `p_wrong` is its expected "
    "calibration error.",
    lambda budget, seeds: [
        Run(pretrained_fit, {"method": method, "level": level, "encoder": DINO, "seed": seed}, 500, 0.05)
        for seed in seeds
        for level in (0.2, 0.4)
        for method in ("default", LINEAR)
    ],
    lambda results: _report(results, "flipped", "method"),
)


def _pixel_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    runs = [run("Yale", "default", 1.0, seed) for seed in seeds]
    return runs + [
        run(dataset, method, 1.0, seeds[0], level=level)
        for level in (0.2, 0.4, 0.0)
        for dataset in ("Yale", "cars", "UTKFace")
        for method in ("default", "VOVAE")
    ]


def _coverage_plot(results: pd.DataFrame, folder: Path) -> None:
    figures.coverage(results.query("method == 'default' and level == 0.2"), folder / "coverage.png")


CALIBRATION = Experiment(
    "trust-calibration",
    "Scores and intervals from pixels",
    "The same protocol on 32x32 pixels: the light's direction on Yale's faces, the angle of cars, and age. "
    'VOVAE is `trust="none"`. The default has several seeds on Yale at 20%, and the rest have one.',
    _pixel_runs,
    lambda results: _report(results, "dataset", "flipped", "method"),
    _coverage_plot,
)


def table_fit(bench: Bench, method: str, seed: int) -> Measures:
    x, t = load_diabetes(return_X_y=True)
    mean, std, right = np.empty(len(t)), np.empty(len(t)), []
    for train, test in KFold(4, shuffle=True, random_state=seed).split(x):
        pairs = flip_noise(t[train], 1500, 0.2, seed).pairs
        if method == LINEAR:
            mean[test] = linear_scores(x[train], pairs, x[test])[0]
        else:
            ranker = ROVAE(**bench.estimator_arguments(seed, trust=TRUST[method])).fit(x[train], pairs)
            mean[test], std[test] = ranker.predict(x[test], return_std=True)
        right.append(agreement(mean[test], sample_pairs(t[test], 20_000, 0)))
    return {"agreement": np.mean(right)} | ({} if method == LINEAR else interval_measures(mean, std, t))


TABLE = Experiment(
    "table",
    "Scores and intervals from a small table",
    "The progress of 442 diabetes patients (Efron et al. 2004) from ten columns, with each quarter of them "
    "left out in turn. The rest get 1,500 simulated votes, a fifth of them flipped.",
    lambda budget, seeds: [
        Run(table_fit, {"method": method, "seed": seed}, 800, 0.02)
        for seed in seeds
        for method in ("default", LINEAR)
    ],
    lambda results: markdown(
        by_measure(results, "method", {"agreement": "Pairs in the right order"} | _INTERVALS, 3)
    ),
)
