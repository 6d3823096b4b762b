"""Error, control and swaps on held-out images."""

import time
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from unbraid.analysis.metrics import interval_coverage, knn_r2
from unbraid.data import benchmarks, noise
from unbraid.data.benchmarks import DomainSet, FactorSet
from unbraid.diva.estimator import DIVA
from unbraid.experiments.diva import splits
from unbraid.experiments.drawings import baselines, figures
from unbraid.experiments.drawings.judge import STEPS, Judge
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae import factors
from unbraid.experiments.tables import by_measure, markdown
from unbraid.networks.codes import code_shape
from unbraid.rovae.estimator import ROVAE

SCORED = ("cars", "UTKFace", "Yale")
CLASSIFIED = ("malaria", "MNIST", "malaria-64")
VAE_SECONDS = 200

_TRAVERSED = 100
_SWAPPED = 300
_ENDS = (0.02, 0.98)  # the quantiles between which a traversal runs


@cache
def _split(dataset: str) -> tuple:
    """The training images, and the held-out ones in a random order."""
    training: FactorSet | DomainSet
    test: FactorSet | DomainSet
    if dataset in SCORED:
        training, test = factors.split_of(dataset)
    elif dataset == "MNIST":
        training, test = splits.digits("labelled", 75, 0)[0], splits.unseen_digits(75, 0)
    else:
        cells = benchmarks.malaria(64 if dataset == "malaria-64" else 32)
        order = np.random.default_rng(0).permutation(len(cells))
        training, test = cells.take(order[len(cells) // 5 :]), cells.take(order[: len(cells) // 5])
    return training, test.take(np.random.default_rng(0).permutation(len(test)))


@cache
def _judge(dataset: str, target: str, steps: int) -> Judge:
    real = splits.judge_digits(75) if dataset == "MNIST" else _split(dataset)[0]
    # The jagged edges of a turned digit give its angle away, and no drawing has them.
    return Judge(real.x, getattr(real, target), steps, smooth=(dataset, target) == ("MNIST", "d"))


def _pixels(rows: FactorSet | DomainSet) -> np.ndarray:
    return rows.x.astype(np.float32) / 255


def _error(drawn: np.ndarray, rows: FactorSet | DomainSet) -> float:
    return float(np.mean((drawn - _pixels(rows)) ** 2))


def _errors(fitted: ROVAE | DIVA, training: FactorSet | DomainSet, test: FactorSet | DomainSet) -> Measures:
    """Of the drawings, of the first level alone, and of PCA with as many numbers as that has."""
    latents = fitted.encode(test.x)
    error = _error(np.asarray(fitted.decode(latents)), test)
    del latents["detail"]
    small = baselines.pca(_pixels(training), len(fitted.get_feature_names_out()))
    return {
        "error": error,
        "first_level": _error(np.asarray(fitted.decode(latents)), test),
        "its_pca": _error(small.decode(small.encode(_pixels(test))), test),
    }


def _baseline(bench: Bench, method: str, x: np.ndarray, seed: int) -> baselines.Autoencoder:
    if method == "PCA":
        return baselines.pca(x, int(np.prod(code_shape(x.shape[1:]))))
    return baselines.vae(x, VAE_SECONDS if bench.step_limit is None else 0.1, seed)


def traversals(bench: Bench, dataset: str, method: str, seed: int) -> Measures:
    """How far the factor moves between the ends of a traversal, and whether the item stays itself."""
    training, test = _split(dataset)
    shown = test.take(slice(_TRAVERSED))
    low, high = np.quantile(training.t, _ENDS)
    start = time.process_time()
    if method == "ROVAE":
        votes = noise.flip_noise(training.t, factors.PAIRS, 0.2, seed).pairs
        ranker = ROVAE(**bench.estimator_arguments(seed, flow_steps=None)).fit(training.x, votes)
        measures = {"fit_seconds": time.process_time() - start} | _errors(ranker, training, test)
        mean, std = ranker.predict(test.x, return_std=True)
        measures["r2"] = knn_r2(ranker.predict(training.x), training.t, mean, test.t)
        measures["coverage"] = interval_coverage(mean, std, test.t, 0.9)
        ends = list(ranker.traverse(shown.x, 2).swapaxes(0, 1))
        figures.traversals(ranker, test, bench.folder / f"{dataset}-{seed}.png")
    else:
        coder = _baseline(bench, method, _pixels(training), seed)
        measures = {"fit_seconds": time.process_time() - start}
        measures["error"] = _error(coder.decode(coder.encode(_pixels(test))), test)
        redraw = coder.editor(_pixels(training), training.t[:, None])
        ends = [redraw(_pixels(shown), t - shown.t[:, None]) for t in (low, high)]

    judge = _judge(dataset, "t", bench.step_limit or STEPS)
    measures["control"] = np.mean(judge.read(ends[1]) - judge.read(ends[0])) / (high - low)
    real = _pixels(shown).reshape(len(shown), -1)
    nearest = np.stack([cdist(end.reshape(real.shape), real).argmin(1) for end in ends])
    measures["item_kept"] = np.mean(shown.group[nearest] == shown.group)
    return measures


def swaps(bench: Bench, dataset: str, method: str, seed: int) -> Measures:
    """Each image is redrawn as a random other class, and in a random other domain."""
    training, test = _split(dataset)
    shown = test.take(slice(_SWAPPED))
    classes = np.unique(training.y)
    domains = np.unique(training.d)
    random = np.random.default_rng(seed)

    def other(names: np.ndarray, own: np.ndarray) -> np.ndarray:
        return names[(np.searchsorted(names, own) + random.integers(1, len(names), len(own))) % len(names)]

    def one_hot(y: np.ndarray, d: np.ndarray) -> np.ndarray:
        return np.column_stack([y[:, None] == classes, d[:, None] == domains]).astype(float)

    y = other(classes, shown.y)
    d = other(domains, shown.d)
    start = time.process_time()
    if method == "DIVA":
        diva = DIVA(**bench.estimator_arguments(seed, flow_steps=None, calibrate=False))
        diva.fit(training.x, training.y, training.d)
        measures = {"fit_seconds": time.process_time() - start} | _errors(diva, training, test)
        measures["accuracy"] = diva.score(test.x, test.y)
        start = time.process_time()
        as_class = np.asarray(diva.swap(shown.x, y=y))
        measures["swap_seconds"] = (time.process_time() - start) * 100 / len(shown)
        in_domain = np.asarray(diva.swap(shown.x, domain=d))
        unchanged = np.asarray(diva.decode(diva.encode(shown.x)))
        figures.swaps(diva, test, bench.folder / f"{dataset}-{seed}.png")
    else:
        coder = _baseline(bench, method, _pixels(training), seed)
        measures = {"fit_seconds": time.process_time() - start}
        measures["error"] = _error(coder.decode(coder.encode(_pixels(test))), test)
        redraw = coder.editor(_pixels(training), one_hot(training.y, training.d))
        unchanged = coder.decode(coder.encode(_pixels(shown)))
        as_class = redraw(_pixels(shown), one_hot(y, shown.d) - one_hot(shown.y, shown.d))
        in_domain = redraw(_pixels(shown), one_hot(shown.y, d) - one_hot(shown.y, shown.d))

    of_class, of_domain = (_judge(dataset, target, bench.step_limit or STEPS) for target in "yd")
    as_asked = of_class.read(as_class) == y
    return measures | {
        "class_swap": as_asked.mean(),
        "worst_class_swap": pd.Series(as_asked).groupby(y).mean().min(),
        "domain_swap": np.mean(of_domain.read(in_domain) == d),
        "class_kept": np.mean(of_class.read(in_domain) == shown.y),
        "own_class": np.mean(of_class.read(unchanged) == shown.y),
        "own_domain": np.mean(of_domain.read(unchanged) == shown.d),
    }


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        Run(function, {"dataset": dataset, "method": method, "seed": seed}, 250 if method == "PCA" else 3000)
        for seed in seeds
        for function, datasets, ours in ((traversals, SCORED, "ROVAE"), (swaps, CLASSIFIED, "DIVA"))
        for dataset in datasets
        for method in (ours, "PCA", "VAE")
    ]


_TABLES = (
    ({"error": "Pixel error", "first_level": "First level alone", "its_pca": "PCA of its size"}, 4),
    ({"control": "Control", "item_kept": "Item kept", "r2": "r²"}, 2),
    (
        {
            "class_swap": "Class swaps",
            "worst_class_swap": "To the hardest class",
            "domain_swap": "Domain swaps",
            "class_kept": "Class kept in those",
            "own_class": "Class, with no swap",
            "own_domain": "Domain, with no swap",
        },
        2,
    ),
)


def _report(results: pd.DataFrame) -> str:
    tables = []
    for measures, digits in _TABLES:
        first = next(iter(measures))
        if first in results:
            tables.append(
                markdown(by_measure(results.dropna(subset=first), ["dataset", "method"], measures, digits))
            )
    ours = results[results["method"].isin(["ROVAE", "DIVA"])]
    if len(ours):
        seconds = ours.groupby("dataset", sort=False)["fit_seconds"].mean()
        tables.append(
            f"CPU seconds for a fit: {', '.join(f'{name} {s:.0f}' for name, s in seconds.items())}."
        )
    if "swap_seconds" in results:
        tables[-1] += f" A hundred swaps take at most {results['swap_seconds'].max():.1f}."
    return "\n\n".join(tables)


EXPERIMENT = Experiment(
    "drawings",
    "How well the models draw, beside PCA and a plain VAE",
    "All images are held out, and are 32x32 but for MNIST and `malaria-64`. ROVAE gets 5,000 simulated "
    "votes, a fifth of them flipped, and DIVA skips its calibration. The error is a pixel's mean squared "
    "error. A separate network, trained on real images, reads the drawings. That for MNIST's "
    "angle sees every image blurred, or it would read the jagged edges. Control is the share of the "
    "factor's range that it finds between the ends of a traversal. An item is kept if the nearest of 100 "
    "test images to an end shows it. Swaps count if they are read as asked. PCA has as many numbers as the "
    f"code. The VAE has {baselines.VAE_LATENTS} and trains for {VAE_SECONDS} CPU seconds. Both are told "
    "every image's true factor, and move its latents along a regression on that. Read swaps beside the "
    "columns with no swap, which show how well the judge reads a plain reconstruction.",
    _runs,
    _report,
    seeds={"quick": 1},
)
