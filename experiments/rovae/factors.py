"""One fit on an image set with a known factor, from simulated comparisons."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score

from unbraid.analysis.metrics import calibration_error, interval_coverage, knn_r2, mig, pair_error
from unbraid.data import benchmarks, noise
from unbraid.data.benchmarks import FactorSet
from unbraid.experiments.protocol import Bench, Measures, Run, recorded
from unbraid.experiments.rovae import figures, methods
from unbraid.rovae.estimator import ROVAE
from unbraid.saving.storage import Json

LOADERS = {"Yale": "yale", "cars": "cars", "UTKFace": "utkface", "chairs": "chairs"}
PAIRS = 5000
LEVELS = (0.2, 0.4, 0.6, 0.8, 0.9, 0.97)

#: The paper states no architecture or schedule. Its budget here is full-size images and a long fit.
_BUDGETS: dict[str, tuple[int, dict[str, Json]]] = {"quick": (32, {}), "paper": (64, {"max_steps": 20_000})}

SPLITS = (
    "A fixed fifth of the subjects, cars or faces is the test split, and each seed draws 5,000 simulated "
    "votes among the rest. r² is that of 5-NN from `u` to the true factor, on the test split."
)


def datasets(budget: str) -> list[str]:
    return [name for name in LOADERS if budget == "paper" or name != "chairs"]


def split_of(dataset: str, split: str = "test", size: int = 32) -> tuple[FactorSet, FactorSet]:
    """The rows to train on and to score. The validation split is cut from the test split's training rows."""
    rest, test = getattr(benchmarks, LOADERS[dataset])(size).split(0.2, random_state=0)
    return (rest, test) if split == "test" else rest.split(0.2, random_state=100)


def factor_fit(
    bench: Bench,
    dataset: str,
    method: str,
    weight: float,
    kind: str,
    level: float,
    seed: int,
    split: str,
    budget: str,
    **arguments: Json,
) -> Measures:
    size, schedule = _BUDGETS[budget]
    train, held_out = split_of(dataset, split, size)
    pairs, wrong = (noise.flip_noise if kind == "flip" else noise.gaussian_noise)(train.t, PAIRS, level, seed)
    ranker = methods.fit(bench, method, weight, seed, train.x, pairs, **schedule, **arguments)
    best, (seen, unseen) = methods.scores_first(ranker, method, train.t, train.x, held_out.x)

    measures = {"r2": knn_r2(seen[:, 0], train.t, unseen[:, 0], held_out.t), "u_spread": seen[:, 0].std()}
    if method != "ranker":
        measures["mig"] = mig(unseen[:, 0], unseen[:, 1:], held_out.t)
    if method not in (*methods.UNSUPERVISED, "ranker"):
        measures |= vote_measures(ranker, wrong) | interval_measures(
            *ranker.predict(held_out.x, return_std=True), truth=held_out.t
        )
    if (split, seed, kind) == ("test", 0, "flip"):
        name = f"{dataset}-{method}-{ranker.spec_.objective}-{level:g}"
        if method in ("default", "ROVAE", "VOVAE", "beta-VAE") and level == 0.2:
            figures.embedding(ranker, best, held_out, bench.folder / f"embedding-{name}.png")
        if method == "ROVAE":
            figures.trust_scores(ranker, bench.folder / f"trust-{name}.png")
    return measures


def interval_measures(mean: ArrayLike, std: ArrayLike, truth: ArrayLike) -> Measures:
    """With the frequencies behind a calibration plot: how often intervals of each level hold the truth."""
    by_level = {f"coverage {level:g}": interval_coverage(mean, std, truth, level) for level in LEVELS}
    return by_level | {"coverage": by_level["coverage 0.9"], "pair_error": pair_error(mean, std, truth)}


def vote_measures(ranker: ROVAE, wrong: np.ndarray) -> Measures:
    trust = ranker.trust()
    return {
        "wrong": wrong.mean(),
        "estimated_rate": 1 - ranker.annotators()["reliability"].iloc[0],
        "auc": roc_auc_score(wrong, trust["p_wrong"]) if wrong.any() else None,
        "ece": calibration_error(trust["p_wrong"], wrong),
        "ignored": trust["p_ignored"].mean() if "p_ignored" in trust else None,
    }


def run(
    dataset: str,
    method: str,
    weight: float,
    seed: int,
    budget: str = "quick",
    kind: str = "flip",
    level: float = 0.2,
    split: str = "test",
    **arguments: Json,
) -> Run:
    settings = {"dataset": dataset, "method": method, "weight": weight, "kind": kind, "level": level}
    settings |= {"seed": seed, "split": split, "budget": budget, **arguments}
    cost = (1500, 0.08) if budget == "quick" else (20_000, 0.2)
    return Run(factor_fit, settings, *cost)


def as_in_paper(dataset: str, method: str, weight: float, seed: int, **settings: Json) -> Run:
    """A run under the paper's conditions: Eq. 6 alone, and no augmentation."""
    return run(dataset, method, weight, seed, objective="paper", augment=False, **settings)


@cache
def tuned(dataset: str, method: str) -> float:
    """The weight with the best validation r² in `rovae-tuning`: on this set, or else on all that it has."""
    tried = recorded("rovae-tuning")
    if not len(tried) or not len(tried := tried[tried["method"] == method]):
        return methods.METHODS[method].grid[0]
    own = tried[tried["dataset"] == dataset]
    return float((own if len(own) else tried).groupby("weight")["r2"].mean().idxmax())
