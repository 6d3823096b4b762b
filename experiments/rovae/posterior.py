"""How good the variational posterior is, for items without features: against NUTS, and against the truth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import effective_sample_size
from scipy import special

from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.tables import by_measure, markdown
from unbraid.inference import seeded
from unbraid.models.trust_base import INTERVAL
from unbraid.rovae.estimator import ROVAE

_ANNOTATORS = 10


def simulate(trust: str, items: int, votes: int, seed: int) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Scores, reliabilities and simulated votes from the default featureless model's own story."""
    random = np.random.default_rng(seed)
    u, reliability = random.normal(size=items), random.beta(4, 1, _ANNOTATORS)
    first, who = np.arange(votes) % items, np.arange(votes) % _ANNOTATORS
    second, who = (first + random.integers(1, items, votes)) % items, random.permutation(who)
    sharpness = {
        "none": np.ones(votes),
        "gaussian": random.normal(1.5, 0.5, votes) ** 2,
        "mixture": np.where(random.random(votes) < reliability[who], 3.0, -3.0),
    }[trust]
    won = random.random(votes) < special.expit(sharpness * (u[first] - u[second]))
    winner, loser = np.where(won, first, second), np.where(won, second, first)
    return u, reliability, pd.DataFrame({"annotator": who, "winner": winner, "loser": loser})


def _fit(bench: Bench, trust: str, votes: pd.DataFrame, seed: int) -> ROVAE:
    return ROVAE(**replace(bench, device="cpu").estimator_arguments(seed, trust=trust)).fit(None, votes)


def against_nuts(bench: Bench, trust: str, seed: int) -> Measures:
    votes = simulate(trust, items=15, votes=150, seed=seed)[2]
    ranker = _fit(bench, trust, votes, seed)
    scores, draws = ranker.scores(), bench.step_limit or 600
    joint = poutine.scale(ranker.model_.requires_grad_(False), scale=len(votes))  # undo the mean over votes
    with seeded(torch.device("cpu"), seed), pyro.validation_enabled(False):
        start = pyro.infer.autoguide.init_to_value(values={"u": torch.tensor(scores["score"].to_numpy("f"))})
        kernel = NUTS(joint, max_plate_nesting=1, max_tree_depth=6, init_strategy=start)
        chain = MCMC(kernel, draws, warmup_steps=draws // 3, disable_progbar=True)
        chain.run(**ranker.batch(None, votes))
    u = chain.get_samples()["u"]
    width = (scores["high"] - scores["low"]).to_numpy()
    exact, centred = (np.diff(np.quantile(z, INTERVAL, axis=0), axis=0)[0] for z in (u, u - u.mean(1, True)))
    return {
        "mean_gap": np.mean(np.abs(scores["score"] - u.mean(0).numpy()) / u.std(0).numpy()),
        "width": np.mean(width / exact),
        "centred_width": np.mean(width / centred),
        "least_ess": float(effective_sample_size(u[None]).min()),
    }


def coverage(bench: Bench, trust: str, seed: int) -> Measures:
    u, reliability, votes = simulate(trust, items=300, votes=3000, seed=seed)
    ranker = _fit(bench, trust, votes, seed)

    def covered(table: pd.DataFrame, truth: np.ndarray) -> float:
        values = truth[table.index.astype(int)]
        return float(((table["low"] <= values) & (values <= table["high"])).mean())

    result = {"coverage": covered(ranker.scores(), u)}
    return result | ({"reliability": covered(ranker.annotators(), reliability)} if trust == "mixture" else {})


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        Run(function, {"trust": trust, "seed": seed}, steps, 0.004)
        for function, steps in ((against_nuts, 10_000), (coverage, 1000))
        for trust in ("none", "gaussian", "mixture")
        for seed in seeds
    ]


_MEASURES = {
    "mean_gap": "Gap of means, in NUTS deviations",
    "width": "Width / NUTS",
    "centred_width": "Width / NUTS, centred",
    "coverage": "Coverage of u",
    "reliability": "Coverage of reliabilities",
}

POSTERIOR = Experiment(
    "posterior-quality",
    "The guide's 90% intervals against NUTS and against the truth",
    "Votes are simulated from the model itself, without features. The first three columns compare the guide "
    "with 600 NUTS draws from the same model on 15 items and 150 votes, with the mixture's sharpness at its "
    'fitted value. "Centred" removes the shift common to all scores, which votes cannot tell. Coverage is '
    "the share of true values within their 90% intervals, for 300 items, 3,000 votes and ten annotators.",
    _runs,
    lambda results: markdown(by_measure(results, "trust", _MEASURES)),
)
