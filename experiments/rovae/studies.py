"""Published studies that need more than votes on pairs: a home side, rankings, and best-worst answers."""

import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression

from unbraid.data import benchmarks
from unbraid.data.errors import InputWarning
from unbraid.data.votes.covariates import read_covariates
from unbraid.data.votes.sets import Choices, Comparisons
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.rovae.crowds import TRUST, library
from unbraid.experiments.speed.measures import memory
from unbraid.experiments.tables import by_measure, markdown, pivot
from unbraid.models.rovae.plackett_luce import Ranking
from unbraid.rovae.estimator import ROVAE

_HOME = ["neutral=false"]
_ONE_SEED = {"quick": 1}


def _decided(first: int, last: int, teams: list[str]) -> Comparisons:
    games = benchmarks.football(first, last).on_items(teams)
    return games.take(~games.tie)


def _regression_loss(train: Comparisons, test: Comparisons, strength: float, home: bool) -> float:
    """Bradley and Terry's model, as a penalised logistic regression on whether the left team won."""

    def rows(games: Comparisons) -> tuple[np.ndarray, np.ndarray]:
        assert games.right_won is not None
        teams = np.eye(len(games.ids))
        lead = (teams[games.pairs[:, 0]] - teams[games.pairs[:, 1]]) * (1 - 2 * games.right_won[:, None])
        return np.column_stack([lead, home * read_covariates(games, _HOME)[1]]), ~games.right_won

    model = LogisticRegression(C=strength, fit_intercept=False, max_iter=1000).fit(*rows(train))
    x, left_won = rows(test)
    return -model.predict_log_proba(x)[np.arange(len(x)), left_won.astype(int)].mean()


def football_fit(bench: Bench, method: str, home: bool, seed: int) -> Measures:
    teams = benchmarks.football(2016, 2025).ids
    test = _decided(2024, 2025, teams)
    if method not in TRUST:
        earlier = _decided(2016, 2021, teams)
        later = _decided(2022, 2023, teams)
        strength = min((0.3, 1, 3, 10, 30), key=lambda each: _regression_loss(earlier, later, each, home))
        return {"log_loss": _regression_loss(_decided(2016, 2023, teams), test, strength, home)}
    ranker = ROVAE(**bench.estimator_arguments(seed, trust=TRUST[method]))
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # of draws, and of isolated teams
        ranker.fit(None, benchmarks.football(2016, 2023), covariates=_HOME * home, items=teams)
    assert test.right_won is not None
    sides = np.array(teams)[np.where(test.right_won[:, None], test.pairs[:, ::-1], test.pairs)]
    left_wins = ranker.compare(*sides.T, covariates=test.extra if home else None)
    return {"log_loss": -np.log(np.where(test.right_won, 1 - left_wins, left_wins)).mean()}


FOOTBALL = Experiment(
    "football",
    "A covariate: playing at home",
    "Fitted on the international matches of 2016 to 2023. The figure is the log loss on the decided ones of "
    "2024 and 2025. The regression's penalty is chosen on 2022 and 2023.",
    lambda budget, seeds: [
        Run(football_fit, {"method": method, "home": home, "seed": seed}, 100, 0.05)
        for method in ("default", "VOVAE", "logistic regression")
        for home in (False, True)
        for seed in seeds
    ],
    lambda results: markdown(
        pivot(
            results.assign(home=np.where(results["home"], "With home", "Without")),
            "method",
            "home",
            "log_loss",
            4,
        )
    ),
    seeds=_ONE_SEED,
)


def _plackett_luce(rankings: Choices, seed: int) -> np.ndarray:
    """choix's scores. It takes no ties, so they are broken at random."""
    order = np.argsort(rankings.rank + np.random.default_rng(seed).random(rankings.rank.shape), axis=1)
    shown = np.take_along_axis(rankings.shown, order, 1)
    lists = [row[row >= 0].tolist() for row in shown]
    return library("choix").ilsr_rankings(len(rankings.ids), lists, alpha=0.01)


def _loss(scores: np.ndarray, rankings: Choices) -> float:
    places = torch.from_numpy(rankings.rank).double()
    return -Ranking(torch.from_numpy(scores[rankings.shown]), places, "ranks").log_prob(places).mean().item()


def wmt13_fit(bench: Bench, method: str, seed: int) -> Measures:
    parts = benchmarks.wmt13()
    train = parts["train"]
    test = parts["test"].on_items(train.ids)
    test = test.take(test.rank.max(1) > 0)  # five equal ranks say nothing
    start = time.process_time()
    if method == "choix":
        scores = _plackett_luce(train, seed)
        best = optimize.minimize_scalar(lambda scale: _loss(scale * scores, train), bounds=(0.2, 5))
        loss = _loss(best.x * scores, test)
        return {"log_loss": loss, "anonymous": loss, "seconds": time.process_time() - start}
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        ranker = ROVAE(**bench.estimator_arguments(seed, trust=TRUST[method])).fit(None, train)
    measures = {
        "seconds": time.process_time() - start,
        "log_loss": -ranker.log_likelihood(None, test).mean(),
        "anonymous": -ranker.log_likelihood(None, replace(test, annotator=None, annotators=None)).mean(),
    }
    if method == "VOVAE":
        return measures
    judges = ranker.annotators()
    researcher = judges.index.str.startswith("researcher")
    reliability = judges["reliability"]
    return measures | {
        "researchers": reliability[researcher].mean(),
        "workers": reliability[~researcher].mean(),
    }


_WMT13 = {
    "log_loss": "Log loss",
    "anonymous": "Judge unknown",
    "researchers": "Researchers' reliability",
    "workers": "Crowd workers'",
}

WMT13 = Experiment(
    "wmt13",
    "Rankings of five translation systems",
    "The log loss of a held-out ranking (Sakaguchi et al. 2014), given which systems tie in it. choix is "
    "`ilsr_rankings`, trained with ties broken at random, and then scaled to suit that loss.",
    lambda budget, seeds: [
        Run(wmt13_fit, {"method": method, "seed": seed}, 100, 0.05)
        for method in ("default", "VOVAE", "choix")
        for seed in seeds
    ],
    lambda results: markdown(
        by_measure(results, "method", _WMT13, 4).join(
            by_measure(results, "method", {"seconds": "CPU seconds"}, 1)
        )
    ),
    seeds=_ONE_SEED,
)


def _best_minus_worst(answers: Choices) -> np.ndarray:
    n = len(answers.ids)
    shown = answers.shown.ravel()
    return np.bincount(shown, 1 - answers.rank.ravel(), n) / np.bincount(shown, minlength=n).clip(1)


def ruddit_fit(bench: Bench, method: str, part: str, seed: int) -> Measures:
    answers = benchmarks.ruddit()

    def scores(answers: Choices) -> np.ndarray:
        if method == "counting":
            return _best_minus_worst(answers)
        ranker = ROVAE(**bench.estimator_arguments(seed)).fit(None, answers)
        return ranker.scores().loc[answers.ids, "score"].to_numpy()

    if part == "whole":
        start = time.process_time()
        scores(answers)
        return {"seconds": time.process_time() - start, "gigabytes": memory("VmHWM") * 2**20 / 1e9}
    random = np.random.default_rng(seed)
    if part == "halves":  # each set's answers go to both
        by_set = np.lexsort((random.random(len(answers)), *np.sort(answers.shown).T))
        halves = [scores(answers.take(by_set[start::2])) for start in (0, 1)]
    else:
        sets = np.unique(np.sort(answers.shown), axis=0, return_inverse=True)[1].ravel()
        half = random.permutation(sets.max() + 1)[sets] % 2
        halves = [scores(answers.take(half == each)) for each in (0, 1)]
    return {"spearman": stats.spearmanr(*halves).statistic, "pearson": stats.pearsonr(*halves).statistic}


def _ruddit_report(results: pd.DataFrame) -> str:
    splits = {"halves": "Each set's answers split", "sets": "The sets split"}
    costs = by_measure(results, "method", {"seconds": "CPU seconds", "gigabytes": "GB"}, 1)
    split = results[results["part"] != "whole"].replace({"part": splits})
    return markdown(pivot(split, "method", "part", "spearman", 3).join(costs) if len(split) else costs)


RUDDIT = Experiment(
    "ruddit",
    "Best-worst answers on 6,000 comments",
    "Spearman's correlation between the scores from two halves of the 53,715 answers of Hada et al. (2021), "
    "beside counting best minus worst. Where both halves have the same sets of four, a count's luck in its "
    "opponents repeats, and passes for agreement. The cost is that of one fit on all.",
    lambda budget, seeds: [
        Run(ruddit_fit, {"method": method, "part": part, "seed": seed}, 100, 0.1 * (method == "default"))
        for method in ("default", "counting")
        for part in ("whole", "halves", "sets")[method == "counting" :]
        for seed in seeds
    ],
    _ruddit_report,
    seeds=_ONE_SEED,
)
