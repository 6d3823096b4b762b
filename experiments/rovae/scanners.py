"""The model that joins both papers, against plain ROVAE, on Yale seen through simulated scanners."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from unbraid.analysis.metrics import knn_r2, probe
from unbraid.data.noise import flip_noise, simulate_scanners
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae.factors import PAIRS, split_of
from unbraid.experiments.tables import by_measure, markdown
from unbraid.rovae.estimator import ROVAE

SEEN = np.array(["clean", "faded", "blurred", "grainy"])
UNSEEN = ("dark", "worn")


def assign_scanners(t: np.ndarray, correlation: float, random: np.random.Generator) -> np.ndarray:
    """With probability `correlation` an item's quartile of `t` picks its scanner, and otherwise chance."""
    quartile = (stats.rankdata(t, "ordinal") - 1) * len(SEEN) // len(t)
    by_chance = random.integers(len(SEEN), size=len(t))
    return SEEN[np.where(random.random(len(t)) < correlation, quartile, by_chance).astype(int)]


def scanner_fit(bench: Bench, model: str, correlation: float, seed: int) -> Measures:
    (train, test), random = split_of("Yale"), np.random.default_rng(seed)
    d = assign_scanners(train.t, correlation, random)
    x, votes = simulate_scanners(train.x, d, random), flip_noise(train.t, PAIRS, 0.2, random).pairs
    ranker = ROVAE(**bench.estimator_arguments(seed)).fit(x, votes, d if model == "joined" else None)
    u = ranker.predict(x)

    def scores(images: np.ndarray, scanners: np.ndarray | str) -> np.ndarray:
        return ranker.predict(simulate_scanners(images, scanners, random))

    d_train, d_test = (assign_scanners(part.t, 0.0, random) for part in (train, test))
    u_train, u_test = scores(train.x, d_train), scores(test.x, d_test)
    return {
        "seen": knn_r2(u, train.t, u_test, test.t),
        "unseen": np.mean([knn_r2(u, train.t, scores(test.x, name), test.t) for name in UNSEEN]),
        "probe": probe(u_train, d_train, u_test, d_test, "mlp"),
    }


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        Run(scanner_fit, {"correlation": correlation, "model": model, "seed": seed})
        for correlation in (0.9, 0.0)
        for model in ("plain", "joined")
        for seed in seeds
    ]


_MEASURES = {"seen": "r², seen scanners", "unseen": "r², unseen scanners", "probe": "Scanner from u"}

SCANNERS = Experiment(
    "scanners",
    "ROVAE with DIVA's domain latent against plain ROVAE, on simulated scanners",
    "Yale with 20% flipped and default settings, through four simulated scanners that differ in contrast, "
    "blur and noise. The correlation is the share of training faces whose scanner follows their azimuth. "
    "Test subjects go through those four at random, and through two unseen ones. The last column is the "
    "accuracy of a probe for the scanner from `u`, with scanners assigned at random; chance is 0.25.",
    _runs,
    lambda results: markdown(by_measure(results, ["correlation", "model"], _MEASURES, 3)),
    seeds={"quick": 1},
)
