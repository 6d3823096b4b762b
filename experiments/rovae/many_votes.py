"""How long a million votes take, without features."""

import time
import tracemalloc

import numpy as np

from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae.grid import pairs_by, votes_on
from unbraid.experiments.tables import by_measure, markdown
from unbraid.rovae.estimator import ROVAE

_VOTES = 1_000_000


def many_votes_fit(bench: Bench, items: int, trust: str, seed: int) -> Measures:
    random = np.random.default_rng(seed)
    shrink = 100 if bench.step_limit else 1
    u = random.normal(size=max(items // shrink, 20))
    table = votes_on(u, pairs_by("random", u, _VOTES // shrink, random), 2.0, np.array([0.95]), random)
    pairs = table[["winner", "loser"]].to_numpy()
    ranker = ROVAE(**bench.estimator_arguments(seed, trust=trust))
    ranker.fit(None, 9 * [[0, 1]] + [[1, 0]])  # so that the time includes no imports
    start = time.process_time()
    scores = ranker.fit(None, pairs).scores()
    seconds = time.process_time() - start
    tracemalloc.start()
    ranker.fit(None, pairs).scores()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"seconds": seconds, "arrays": peak / 1e9, "correlation": np.corrcoef(scores["score"], u)[0, 1]}


_MEASURES = {"seconds": "Seconds", "arrays": "Peak GB of arrays", "correlation": "Correlation with the truth"}

MANY_VOTES = Experiment(
    "many-votes",
    "A million votes",
    "Processor time on one thread for `fit` and `scores`, on simulated votes without annotators that are "
    "already in memory. The peak counts NumPy's arrays, and not the libraries themselves.",
    lambda budget, seeds: [
        Run(many_votes_fit, {"items": items, "trust": trust, "seed": seed}, 20, items / 1e5)
        for items in (200, 100_000)
        for trust in ("crowd", "none")
        for seed in seeds
    ],
    lambda results: markdown(by_measure(results, ["items", "trust"], _MEASURES)),
    seeds={"quick": 1},
)
