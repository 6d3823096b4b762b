"""Simulated studies, whose truth is known: the coverage of each kind of answer, and when to stop."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import RidgeCV

from unbraid.analysis.metrics import more_votes_needed
from unbraid.data import read_choices, read_comparisons
from unbraid.data.errors import InputWarning
from unbraid.data.votes.sets import Choices
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.tables import by_measure, markdown
from unbraid.inference.ranking.diagnostics import CollapseWarning
from unbraid.rovae.estimator import ROVAE

_SHARPNESS = 2.0  # logits for each standard deviation of the scores
_GUESSED = 0.1
_EFFECTS = {"home": 0.5, "length": -0.3, "tone": 0.1, "rain": 0.0}
#: How many items an answer shows, and how many answers there are for each item.
_CHOICES = {
    "one of four": (4, 8),
    "best-worst of four": (4, 5),
    "rankings of ten": (10, 1),
    "five with ties": (5, 4),
}


def _truth(n: int, random: np.random.Generator) -> pd.Series:
    return pd.Series(stats.zscore(random.standard_normal(n)), [f"item{k}" for k in range(n)])


def _seen(logits: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The logits of each row, or zeros where the simulated annotator guesses."""
    return (logits.T * (random.random(len(logits)) > _GUESSED)).T


def _shown(truth: pd.Series, answers: int, size: int, random: np.random.Generator) -> np.ndarray:
    return np.array([random.choice(truth.index, size, replace=False) for _ in range(answers)])


def _leads(
    truth: pd.Series, pairs: pd.DataFrame, random: np.random.Generator, more: object = 0
) -> np.ndarray:
    """How far the left item seems to be ahead, in logits."""
    lead = truth[pairs["left"]].to_numpy() - truth[pairs["right"]].to_numpy() + more
    return _seen(_SHARPNESS * lead, random) + random.logistic(size=len(pairs))


def _voted(pairs: pd.DataFrame, leads: np.ndarray) -> pd.DataFrame:
    return pairs.assign(outcome=np.where(leads > 0, "left", "right"))


def simulated_choices(truth: pd.Series, kind: str, random: np.random.Generator) -> Choices:
    """Answers by Plackett and Luce's model. The worst is picked from the rest, by the negated scores."""
    size, each = _CHOICES[kind]
    shown = _shown(truth, each * len(truth), size, random)
    logits = _seen(_SHARPNESS * truth[shown.ravel()].to_numpy().reshape(shown.shape), random)
    seen = logits + random.gumbel(size=shown.shape)
    names = [f"shown {k}" for k in range(size)]
    if kind == "five with ties":  # as on a rating scale, which is not how the model reads ties
        seen = np.round(seen / _SHARPNESS + random.random((len(seen), 1)))
    if kind in ("rankings of ten", "five with ties"):
        ranks = pd.DataFrame(stats.rankdata(-seen, "dense", axis=1)).add_prefix("rank ")
        return read_choices(pd.DataFrame(shown, columns=names).join(ranks), items=names, ranks=list(ranks))
    rows = np.arange(len(shown))
    table = pd.DataFrame(shown, columns=names).assign(best=shown[rows, seen.argmax(1)])
    if kind == "one of four":
        return read_choices(table, items=names, best="best")
    badness = random.gumbel(size=shown.shape) - logits
    badness[rows, seen.argmax(1)] = -np.inf
    return read_choices(
        table.assign(worst=shown[rows, badness.argmax(1)]), items=names, best="best", worst="worst"
    )


def _spread(scores: pd.DataFrame) -> float:
    """The standard deviation that the posterior gives the true scores, which is the unit of its tables."""
    return np.sqrt(scores["score"].var(ddof=0) + np.mean(scores["std"] ** 2))


def _covered(table: pd.DataFrame, truth: pd.Series) -> float:
    return truth[table.index].between(table["low"], table["high"]).mean()


def _one_study(ranker: ROVAE, kind: str, random: np.random.Generator) -> Measures:
    truth = _truth(100, random)
    pairs = pd.DataFrame(_shown(truth, 1000, 2, random), columns=["left", "right"])
    measures: Measures = {}
    if kind == "covariates":
        columns = pd.DataFrame(random.standard_normal((len(pairs), len(_EFFECTS))), columns=list(_EFFECTS))
        effects = pd.Series(_EFFECTS)
        votes = _voted(pairs, _leads(truth, pairs, random, (columns @ effects).to_numpy())).join(columns)
        ranker.fit(None, votes, covariates=list(_EFFECTS))
        measures["effects"] = _covered(ranker.effects(), _spread(ranker.scores()) * effects)
    elif kind == "seven grades":
        grades = np.digitize(_leads(truth, pairs, random), [-4, -2, -0.5, 0.5, 2, 4]) - 3
        ranker.fit(None, read_comparisons(pairs.assign(grade=grades), grade="grade", left_wins=3))
        left, right = (pairs[[side]].to_numpy() == truth.index.to_numpy() for side in ("left", "right"))
        ridge = RidgeCV(np.logspace(-2, 2, 9), fit_intercept=False).fit(left.astype(float) - right, grades)
        measures["ridge"] = stats.spearmanr(ridge.coef_, truth).statistic
    else:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # of answers that tie all items
            ranker.fit(None, simulated_choices(truth, kind, random))
    scores = ranker.scores()
    measures["coverage"] = _covered(scores, scores["score"].mean() + _spread(scores) * truth)
    return measures | {"spearman": scores["score"].corr(truth, method="spearman")}


def answers_fit(bench: Bench, answers: str, studies: int, seed: int) -> Measures:
    random = np.random.default_rng(seed)
    ranker = ROVAE(**bench.estimator_arguments(seed))
    found = [_one_study(ranker, answers, random) for _ in range(1 if bench.step_limit else studies)]
    return pd.DataFrame(found).mean().to_dict()


_ANSWERS = {
    "coverage": "Coverage",
    "effects": "Of effects",
    "spearman": "Spearman",
    "ridge": "Ridge regression",
}

ANSWERS = Experiment(
    "answers",
    "Intervals from covariates, grades and choices",
    "Simulated studies of 100 items, in which a tenth of the answers are guesses. Coverage is of the fitted "
    "items' true scores. Ridge regression on the grades picks its penalty by cross-validation.",
    lambda budget, seeds: [
        Run(answers_fit, {"answers": answers, "studies": studies, "seed": seed}, studies, 0.5)
        for answers, studies in ({"covariates": 15, "seven grades": 8} | dict.fromkeys(_CHOICES, 8)).items()
        for seed in seeds
    ],
    lambda results: markdown(by_measure(results, "answers", _ANSWERS, 3)),
)

_ITEMS = 500
_STOP = 0.9
_MOST_ROUNDS = 40


def stopping_fit(bench: Bench, pairs: str, seed: int) -> Measures:
    random = np.random.default_rng(seed)
    truth = _truth(_ITEMS, random)
    ranker = ROVAE(**bench.estimator_arguments(seed)).fit(None, None, items=truth.index)
    votes = []
    rounds = []
    for turn in range(2 if bench.step_limit else _MOST_ROUNDS):
        if pairs == "suggested":
            asked = ranker.suggest(_ITEMS, random_state=turn)
        else:
            asked = pd.DataFrame(_shown(truth, _ITEMS, 2, random), columns=["left", "right"])
        votes.append(_voted(asked, _leads(truth, asked, random)))
        with warnings.catch_warnings():  # the first rounds have too few votes
            warnings.simplefilter("ignore", InputWarning)
            warnings.simplefilter("ignore", CollapseWarning)
            ranker.fit(None, pd.concat(votes, ignore_index=True), items=truth.index)
        rounds.append((len(ranker.votes_), ranker.separation_, ranker.scores()["score"].corr(truth) ** 2))
        if ranker.separation_ >= _STOP:
            break
    count, separation, r2 = np.transpose(rounds)
    early = int(np.argmax(separation >= 0.7))
    return {
        "to_accuracy": np.interp(0.85, np.maximum.accumulate(r2), count, right=np.nan),
        "to_stop": count[-1],
        "forecast": count[early] + more_votes_needed(separation[early], count[early], _STOP),
        "r2": r2[-1],
        "largest_gap": np.abs(separation - r2).max(),
        "later_gap": np.abs(separation - r2)[early:].max(),
    }


STOPPING = Experiment(
    "stopping",
    "A simulated study from no votes to a stop",
    "500 items without features get 500 votes a round, until `separation_` reaches 0.9. The forecast of that "
    "stop is made at 0.7. The gap is between `separation_` and the true r², in the worst round.",
    lambda budget, seeds: [
        Run(stopping_fit, {"pairs": pairs, "seed": seed}, 20, 1.5)
        for pairs in ("suggested", "random")
        for seed in seeds
    ],
    lambda results: markdown(
        by_measure(
            results,
            "pairs",
            {"to_accuracy": "Votes to r² 0.85", "to_stop": "To the stop", "forecast": "Forecast"},
            0,
        ).join(
            by_measure(
                results,
                "pairs",
                {"r2": "r² at the stop", "largest_gap": "Gap", "later_gap": "From 0.7 on"},
                3,
            )
        )
    ),
)
