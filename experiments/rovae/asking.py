"""Whether `suggest` gets more out of a budget of comparisons than random pairs do."""

from collections.abc import Sequence

import numpy as np

from unbraid.analysis.metrics import knn_r2
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae.factors import split_of
from unbraid.experiments.tables import markdown, pivot
from unbraid.rovae.estimator import ROVAE

_FLIPPED = 0.1


def simulated_votes(t: np.ndarray, pairs: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The pairs with their winners first. Equal items get a coin toss, and some votes are flipped."""
    margin = t[pairs[:, 0]] - t[pairs[:, 1]]
    first_won = np.where(margin == 0, random.random(len(pairs)) < 0.5, margin > 0)
    return np.where((first_won ^ (random.random(len(pairs)) < _FLIPPED))[:, None], pairs, pairs[:, ::-1])


def asking_fit(bench: Bench, pairs: str, comparisons: int, seed: int, split: str = "test") -> Measures:
    train, held_out = split_of("Yale", split)
    random, n = np.random.default_rng(seed), len(train)

    def random_votes(count: int) -> np.ndarray:
        first = random.integers(n, size=count)
        return simulated_votes(train.t, np.c_[first, (first + random.integers(1, n, count)) % n], random)

    def fit(votes: np.ndarray, **arguments: int) -> ROVAE:
        return ROVAE(**bench.estimator_arguments(seed, **arguments)).fit(train.x, votes)

    votes, rest = random_votes(comparisons // 2), comparisons - comparisons // 2
    if pairs == "suggested":
        asked = fit(votes, max_steps=300).suggest(rest, random_state=seed).astype(int).to_numpy()
        ranker = fit(np.concatenate([votes, simulated_votes(train.t, asked, random)]))
    else:
        ranker = fit(np.concatenate([votes, random_votes(rest)]))
    return {"r2": knn_r2(ranker.predict(train.x), train.t, ranker.predict(held_out.x), held_out.t)}


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        Run(asking_fit, {"pairs": pairs, "comparisons": count, "seed": seed}, 1650)
        for pairs, count in (("random", 700), ("random", 1000), ("suggested", 700))
        for seed in seeds
    ]


SUGGESTIONS = Experiment(
    "suggestions",
    "Comparisons chosen by suggest against random ones, on Yale",
    "The default's r² on the test subjects. Half of the comparisons are random, and the other half are "
    "random too or come from `suggest` after a fit of 300 steps. A simulated annotator answers, with 10% "
    "flipped.",
    _runs,
    lambda results: markdown(pivot(results, "comparisons", "pairs", "r2", 3)),
)
