"""Published vote sets: readability and language models without features, film reviews, and FG-NET."""

import time
import warnings
from dataclasses import replace
from importlib import import_module
from types import ModuleType

import numpy as np
import pandas as pd
from scipy import stats

from unbraid.data import benchmarks
from unbraid.data.errors import InputError
from unbraid.data.votes.sets import Comparisons
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae.factors import interval_measures
from unbraid.experiments.tables import by_measure, markdown
from unbraid.rovae.estimator import ROVAE

TRUST = {"default": "crowd", "mixture": "mixture", "ROVAE": "gaussian", "VOVAE": "none"}
_RANKERS: dict[str, dict] = {
    "default": {},
    "default, prior (4, 1)": {"reliability_prior": (4, 1)},
    "VOVAE": {"trust": "none"},
}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_LIBRARIES = ("choix", "crowd-kit BradleyTerry", "crowd-kit NoisyBradleyTerry")


def library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            f'{name} is missing. In a clone of unbraid, run: pip install ".[baselines]"'
        ) from None


def _library_scores(method: str, votes: pd.DataFrame, seed: int) -> pd.Series:
    if method == "choix":
        codes, ids = pd.factorize(votes[["winner", "loser"]].to_numpy().ravel())
        return pd.Series(
            library("choix").opt_pairwise(len(ids), codes.reshape(-1, 2).tolist(), alpha=0.5), ids
        )
    kit = library("crowdkit.aggregation")
    table = votes.rename(columns={"annotator": "worker", "winner": "left", "loser": "right"})
    model = kit.NoisyBradleyTerry(random_state=seed) if "Noisy" in method else kit.BradleyTerry(n_iter=100)
    return model.fit_predict(table.assign(label=table["left"]))


def readability_fit(bench: Bench, method: str, seed: int) -> Measures:
    votes, grades = benchmarks.readability()
    votes = votes[votes["winner"] != votes["loser"]]

    def fit(votes: pd.DataFrame) -> ROVAE:
        return ROVAE(**bench.estimator_arguments(seed, **_RANKERS[method])).fit(None, votes)

    def rank(votes: pd.DataFrame) -> pd.Series:
        return fit(votes).scores()["score"] if method in _RANKERS else _library_scores(method, votes, seed)

    with warnings.catch_warnings(action="ignore"):
        rank(votes[:20])  # so that no method's time includes its imports
    start, scores = time.process_time(), rank(votes)
    measures = {"seconds": time.process_time() - start}
    if method in _RANKERS:
        trust = fit(votes).trust().query("p_wrong < 0.01")
        measures["sure_and_wrong"] = np.mean(
            grades[trust["winner"]].to_numpy() < grades[trust["loser"]].to_numpy()
        )
    return measures | {"spearman": stats.spearmanr(scores, grades[scores.index]).statistic}


READABILITY = Experiment(
    "readability",
    "Ranking passages without features, beside choix and crowd-kit",
    "The votes of 624 crowd workers on 490 passages (Chen et al. 2013), and Spearman's correlation with "
    "the true grades. choix is `opt_pairwise(alpha=0.5)`. Seconds are processor time on one thread. The "
    "last column is the share of votes with `p_wrong` under 0.01 that contradict the grades.",
    lambda budget, seeds: [
        Run(readability_fit, {"method": name, "seed": seed}, 1000, 0.005)
        for name in (*_RANKERS, *_LIBRARIES)
        for seed in seeds
    ],
    lambda results: markdown(
        by_measure(
            results,
            "method",
            {"spearman": "Spearman", "seconds": "Seconds", "sure_and_wrong": "Sure, yet wrong"},
            3,
        )
    ),
)


def llmfao_fit(bench: Bench, method: str, seed: int) -> Measures:
    votes = benchmarks.llmfao()
    part = np.random.default_rng(seed).permutation(len(votes)) % 5
    train, test = votes.take(part > 0), votes.take((part == 0) & ~votes.tie)
    if method == "choix":

        def losses(alpha: float, fitted: np.ndarray, scored: np.ndarray) -> float:
            u = library("choix").opt_pairwise(
                len(votes.ids), votes.pairs[fitted & ~votes.tie].tolist(), alpha
            )
            return np.logaddexp(0, np.diff(u[votes.pairs[scored & ~votes.tie]])).mean()

        alpha = min((0.1, 0.5, 2.0, 8.0), key=lambda alpha: losses(alpha, part > 1, part == 1))
        return {
            "log_loss": losses(alpha, part > 0, part == 0),
            "anonymous": losses(alpha, part > 0, part == 0),
        }
    ranker = ROVAE(**bench.estimator_arguments(seed, trust=TRUST[method])).fit(None, train)

    def loss(test: Comparisons) -> float:
        other_way = replace(
            test, pairs=test.pairs[:, ::-1], right_won=None if test.right_won is None else ~test.right_won
        )
        return np.logaddexp(
            0, ranker.log_likelihood(None, other_way) - ranker.log_likelihood(None, test)
        ).mean()

    return {
        "log_loss": loss(test),
        "anonymous": loss(replace(test, annotator=None, annotators=None, right_won=None)),
    }


LLMFAO = Experiment(
    "llmfao",
    "Predicting crowd workers' votes between language models",
    "Votes on 59 models (Ustalov 2023), of which each seed holds out a fifth. The measure is the log loss of "
    "the winner, on the held-out votes that are no ties. choix gets its penalty from a validation fifth, and "
    "cannot use the worker or the side. The default's lead comes from knowing those.",
    lambda budget, seeds: [
        Run(llmfao_fit, {"method": name, "seed": seed}, 1000, 0.005)
        for name in (*TRUST, "choix")
        for seed in seeds
    ],
    lambda results: markdown(
        by_measure(
            results, "method", {"log_loss": "Log loss", "anonymous": "With worker and side unknown"}, 3
        )
    ),
)


def reviews_fit(bench: Bench, method: str, votes: int, seed: int) -> Measures:
    texts, every, stars = benchmarks.reviews()
    seen, unseen = np.split(
        np.random.default_rng([seed, 1]).permutation(texts.index), [len(texts) * 400 // 497]
    )
    among = every[every["winner"].isin(seen) & every["loser"].isin(seen)].sample(frac=1, random_state=seed)
    arguments = bench.estimator_arguments(seed, trust=TRUST[method])
    alone = ROVAE(**arguments).fit(None, among[:votes]).scores()["score"].reindex(seen, fill_value=0)
    ranker = ROVAE(backbone=MINILM, **arguments).fit(texts.loc[seen], among[:votes])
    new = ranker.scores(texts.loc[unseen])
    truth = ROVAE(**bench.estimator_arguments(seed)).fit(None, every).scores()
    found = {"alone": alone, "fitted": ranker.scores()["score"], "unseen": new["score"]}
    measures = {name: stats.spearmanr(u, stars[u.index]).statistic for name, u in found.items()}
    return measures | interval_measures(new["score"], new["std"], truth["score"][unseen])


_REVIEWS = {
    "alone": "Votes alone",
    "fitted": "With texts",
    "unseen": "Unseen texts",
    "coverage": "Coverage",
    "pair_error": "Pair error",
}

REVIEWS = Experiment(
    "reviews",
    "Ranking film reviews from their texts and crowd workers' votes",
    f"497 reviews (Carlson and Montgomery 2017) through `{MINILM}`. Each seed fits 400 of them, on 1,000 of "
    "their votes or on all, which are about 6,400. Three columns are Spearman's correlation with the "
    "reviewers' own stars. Coverage is of the scores that all the votes give to the other 97.",
    lambda budget, seeds: [
        Run(reviews_fit, {"method": method, "votes": votes, "seed": seed}, 500, 0.03)
        for method, votes in (("default", 10_000), ("default", 1000), ("VOVAE", 10_000))
        for seed in seeds
    ],
    lambda results: markdown(
        by_measure(results.replace({"votes": {10_000: "all"}}), ["method", "votes"], _REVIEWS, 3)
    ),
)
