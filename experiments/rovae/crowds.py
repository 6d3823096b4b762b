"""Published vote sets: readability without features, and FG-NET with and without a pretrained encoder."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from unbraid.analysis.metrics import agreement
from unbraid.data import benchmarks
from unbraid.data.errors import InputError
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run
from unbraid.experiments.tables import by_measure, markdown
from unbraid.rovae.estimator import ROVAE

TRUST = {"mixture": "mixture", "ROVAE": "gaussian", "VOVAE": "none"}
_LIBRARIES = ("choix", "crowd-kit BradleyTerry", "crowd-kit NoisyBradleyTerry")


def _library_scores(method: str, votes: pd.DataFrame, seed: int) -> pd.Series:
    try:
        if method == "choix":
            import choix

            codes, ids = pd.factorize(votes[["winner", "loser"]].to_numpy().ravel())
            return pd.Series(choix.ilsr_pairwise(len(ids), codes.reshape(-1, 2), alpha=0.01), ids)
        from crowdkit.aggregation import BradleyTerry, NoisyBradleyTerry
    except ImportError:
        raise InputError(
            f'{method} is missing. In a clone of unbraid, run: pip install ".[baselines]"'
        ) from None
    table = votes.rename(columns={"annotator": "worker", "winner": "left", "loser": "right"})
    model = NoisyBradleyTerry(random_state=seed) if "Noisy" in method else BradleyTerry(n_iter=100)
    return model.fit_predict(table.assign(label=table["left"]))


def readability_fit(bench: Bench, method: str, seed: int) -> Measures:
    votes, grades = benchmarks.readability()
    votes = votes[votes["winner"] != votes["loser"]]
    if method in TRUST:
        scores = ROVAE(**bench.estimator_arguments(seed, trust=TRUST[method])).fit(None, votes).predict()
    else:
        scores = _library_scores(method, votes, seed)
    return {"spearman": stats.spearmanr(scores, grades[scores.index]).statistic}


READABILITY = Experiment(
    "readability",
    "Ranking passages without features from crowd workers' votes, beside choix and crowd-kit",
    "The votes of 624 crowd workers on 490 passages (Chen et al. 2013). The measure is Spearman's "
    "correlation with the true grades, which no method sees. All use default settings; choix runs I-LSR with "
    "a regularization of 0.01.",
    lambda budget, seeds: [
        Run(readability_fit, {"method": name, "seed": seed}, 1000, 0.01)
        for name in (*TRUST, *_LIBRARIES)
        for seed in seeds
    ],
    lambda results: markdown(by_measure(results, "method", {"spearman": "Spearman"}, 3)),
)


def fgnet_fit(bench: Bench, method: str, encoder: str, seed: int) -> Measures:
    pretrained = encoder != "compact"
    faces = benchmarks.fgnet(224 if pretrained else 32)
    seen, votes = np.unique(faces.votes, return_inverse=True)
    arguments = bench.estimator_arguments(seed, trust=TRUST[method], backbone=encoder if pretrained else None)
    scores = ROVAE(**arguments).fit(faces.x[seen], votes.reshape(-1, 2)).predict(faces.x)
    return {"validation": agreement(scores, faces.validation), "test": agreement(scores, faces.test)}


def _fgnet_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        Run(fgnet_fit, {"encoder": encoder, "method": method, "seed": seed}, *cost)
        for encoder, cost in (("facebook/dinov2-small", (500, 0.3)), ("compact", (1500, 0.1)))
        for method in (("mixture",) if encoder == "compact" else ("ROVAE", "mixture"))
        for seed in seeds
    ]


FGNET = Experiment(
    "fgnet",
    "Which face is older: FG-NET with and without a pretrained encoder",
    "The protocol of Xu et al. (2019), who report 0.797: 15,000 simulated votes, a fifth of them flipped, "
    "and clean validation and test pairs. The measure is the share of pairs ordered rightly. Only the faces "
    "in training votes are trained on. The pretrained encoder sees 224x224 images, and the compact one "
    "32x32. The validation pairs are made of the test pairs' faces. Four settings were tried on them before "
    "the defaults for tables were fixed, and all scored between 0.878 and 0.886.",
    _fgnet_runs,
    lambda results: markdown(
        by_measure(
            results, ["encoder", "method"], {"validation": "Validation pairs", "test": "Test pairs"}, 3
        )
    ),
)
