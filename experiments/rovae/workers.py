"""Whether naming the workers of a real crowd helps to predict its votes."""

import warnings
from dataclasses import replace

import numpy as np

from unbraid.data import benchmarks
from unbraid.data.errors import InputWarning
from unbraid.data.votes.reader import read_comparisons
from unbraid.data.votes.sets import Comparisons
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.tables import by_measure, markdown
from unbraid.rovae.estimator import ROVAE

_CROWDS = {
    "LLMFAO, winners": lambda: benchmarks.llmfao(),
    "LLMFAO, ties too": lambda: benchmarks.llmfao(),
    "readability": lambda: read_comparisons(benchmarks.readability()[0]),
    "reviews": lambda: read_comparisons(benchmarks.reviews()[1]),
}


def _anonymous(votes: Comparisons) -> Comparisons:
    return replace(votes, annotator=None, annotators=None)


def workers_fit(bench: Bench, crowd: str, seed: int) -> Measures:
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        votes = _CROWDS[crowd]()
        held_out = np.random.default_rng(seed).permutation(len(votes)) % 5 == 0
        train = votes.take(~held_out)
        test = votes.take(held_out)
        arguments = bench.estimator_arguments(seed)
        named = ROVAE(**arguments).fit(None, train, items=votes.ids)
        unnamed = ROVAE(**arguments).fit(None, _anonymous(train), items=votes.ids)
    cases = {"without": (unnamed, _anonymous(test)), "with": (named, test)}
    return {
        name: _log_loss(ranker, votes, crowd.endswith("winners")) for name, (ranker, votes) in cases.items()
    }


def _log_loss(ranker: ROVAE, votes: Comparisons, winners: bool) -> float:
    """Of the outcomes, or with `winners` only of who won where a vote is no tie."""
    if not winners:
        return -np.nanmean(ranker.log_likelihood(None, votes))
    votes = votes.take(~votes.tie)
    right_won = None if votes.right_won is None else ~votes.right_won
    other_way = replace(votes, pairs=votes.pairs[:, ::-1], right_won=right_won)
    return np.logaddexp(0, ranker.log_likelihood(None, other_way) - ranker.log_likelihood(None, votes)).mean()


_MEASURES = {"without": "Fitted without ids", "with": "With ids"}

WORKERS = Experiment(
    "workers",
    "Real crowds with and without the workers' ids",
    "The default's log loss on a random fifth of the votes. An unknown voter is predicted as without ids.",
    lambda budget, seeds: [
        Run(workers_fit, {"crowd": crowd, "seed": seed}, 1000, 0.005) for crowd in _CROWDS for seed in seeds
    ],
    lambda results: markdown(by_measure(results, "crowd", _MEASURES, 3)),
)
