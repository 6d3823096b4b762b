"""How well the trust models, with default settings, find wrong votes and cope with a hard factor."""

from collections.abc import Sequence

import pandas as pd

from unbraid.experiments.protocol import Experiment, Run
from unbraid.experiments.rovae.factors import SPLITS, run, tuned
from unbraid.experiments.tables import by_measure, markdown

_MEASURES = {
    "r2": "r²",
    "auc": "AUC of p_wrong",
    "ece": "Calibration error",
    "estimated_rate": "Estimated flip rate",
    "ignored": "P(s < 1)",
}


def _yale_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        run("Yale", method, 1.0, seed, level=rate)
        for rate in (0.1, 0.2, 0.3, 0.4)
        for method in ("ROVAE", "mixture")
        for seed in seeds
    ]


def _yale_report(results: pd.DataFrame) -> str:
    return markdown(
        by_measure(results.rename(columns={"level": "flipped"}), ["flipped", "method"], _MEASURES, 3)
    )


CALIBRATION = Experiment(
    "trust-calibration",
    "Finding flipped votes on Yale, and the calibration of p_wrong",
    f"{SPLITS} Settings are the defaults. The other columns judge `p_wrong` on the training votes, whose "
    "flips the models are not told. The calibration error is the expected one, over ten bins.",
    _yale_runs,
    _yale_report,
)


def _age_runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    weights = {
        "ROVAE": 1.0,
        "ROVAE without the schedule": 1.0,
        "mixture": 1.0,
        "VOVAE": tuned("UTKFace", "VOVAE"),
    }
    return [run("UTKFace", method, weight, seed) for method, weight in weights.items() for seed in seeds]


HARD_FACTOR = Experiment(
    "hard-factor",
    "The trust models on UTKFace ages, with and without the schedule on the KL of w",
    f"{SPLITS} 20% are flipped. VOVAE has its tuned `alpha`, and the others the defaults. "
    "Without the schedule, `beta_w` is 1 throughout.",
    _age_runs,
    lambda results: markdown(by_measure(results, "method", _MEASURES, 3)),
)
