"""How good the fast posterior is for items without features: against NUTS, and against the truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.tables import by_measure, markdown
from unbraid.rovae.estimator import ROVAE

_ANNOTATORS = 10


def simulate(items: int, votes: int, groups: int, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Scores and simulated votes, some of them reversed. Only three votes cross between `groups`."""
    random = np.random.default_rng(seed)
    u, reliability = random.normal(size=items), random.beta(4, 1, _ANNOTATORS)
    first, who = np.arange(votes) % items, random.permutation(votes) % _ANNOTATORS
    second = (
        first + groups * random.integers(1, items // groups, votes) + (np.arange(votes) < 3) * (groups - 1)
    ) % items
    sharpness = np.where(random.random(votes) < reliability[who], 3.0, -3.0)
    won = random.random(votes) < special.expit(sharpness * (u[first] - u[second]))
    winner, loser = np.where(won, first, second), np.where(won, second, first)
    return u, pd.DataFrame({"annotator": who, "winner": winner, "loser": loser})


def against_nuts(bench: Bench, groups: int, seed: int) -> Measures:
    arguments = replace(bench, device="cpu").estimator_arguments(seed)
    votes, pairs = simulate(16, 320, groups, seed)[1], np.column_stack(np.triu_indices(16, 1))
    fast, exact = (
        ROVAE(**arguments).set_params(**more).fit(None, votes).posterior_.fitted.margins(pairs)
        for more in ({}, {"inference": "nuts", "chains": 2, "draws": bench.step_limit or 1000})
    )
    u, votes = simulate(300, 3000, groups, seed)
    table = ROVAE(**arguments).fit(None, votes).scores()
    truth, ratio = u[table.index.astype(int)], fast[1] / exact[1]
    return {
        "least": ratio.min(),
        "median": np.median(ratio),
        "most": ratio.max(),
        "coverage": ((table["low"] <= truth) & (truth <= table["high"])).mean(),
    }


_MEASURES = {
    "least": "Least ratio",
    "median": "Median",
    "most": "Largest",
    "coverage": "Coverage",
}

POSTERIOR = Experiment(
    "posterior-quality",
    "The posterior without features, against NUTS and against the truth",
    "The default fits simulated votes, a fifth of them reversed; with two groups of items, only three "
    "cross. The ratio is the spread of a difference of two scores, over that of 2,000 NUTS draws, for all "
    "pairs of 16 items with 320 votes. Coverage is that of 90% intervals, for 300 items with 3,000 votes.",
    lambda budget, seeds: [
        Run(against_nuts, {"groups": groups, "seed": seed}, 20_000, 0.006)
        for seed in seeds
        for groups in (1, 2)
    ],
    lambda results: markdown(by_measure(results, "groups", _MEASURES)),
)
