"""What unlabelled digits add: the second half of the paper's Table 1, its Table 2, and a few-label case."""

from collections.abc import Sequence

import pandas as pd

from unbraid.data.benchmarks.digits import ANGLES
from unbraid.experiments.diva import reporting, runs
from unbraid.experiments.diva.methods import SMOOTHED
from unbraid.experiments.diva.splits import MULTIPLES
from unbraid.experiments.protocol import Experiment, Run

_TABLE_2 = {"without-30": "93.1", "unlabelled-30": "93.3", "without-60": "73.8", "unlabelled-60": "80.6"}
_TABLE_1 = {"labelled": "97.2", "plus-1": "97.5", "plus-3": "97.5", "plus-5": "97.4", "plus-9": "97.3"}


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    fits = [("DIVA", case, angle) for case in _TABLE_1 for angle in ANGLES]
    fits += [("DIVA", case, 75) for case in _TABLE_2]
    if budget == "quick":
        fits += [(f"{SMOOTHED}DIVA", case, 75) for case in ("without-60", "unlabelled-60")]
    return [runs.mnist(method, angle, budget, seed, case) for seed in seeds for method, case, angle in fits]


def _report(results: pd.DataFrame) -> str:
    def found(case: str, method: str = "DIVA") -> pd.Series:
        return reporting.scores(results, "same", method=method, case=case)

    more = {"DIVA": [reporting.mean(found(case), len(ANGLES)) for case in _TABLE_1]}
    angle = {m: [reporting.at(found(case, m), 75) for case in _TABLE_2] for m in ("DIVA", f"{SMOOTHED}DIVA")}
    return reporting.paragraphs(
        reporting.table(
            "Thousands of unlabelled digits added: mean accuracy",
            more | {"the paper": list(_TABLE_1.values())},
            ["0", *map(str, MULTIPLES)],
        ),
        reporting.table(
            "One angle absent or unlabelled: accuracy at 75°",
            angle | {"the paper": list(_TABLE_2.values())},
            [f"{case.replace('-', ' ').capitalize()}°" for case in _TABLE_2],
        ),
    )


EXPERIMENT = Experiment(
    "mnist-unlabelled",
    "DIVA's Tables 1 and 2: unlabelled digits with the paper's loss",
    "Fits have small shifts and are tested on the same digits. Those with unlabelled rows have a higher "
    "`beta`. Smoothed DIVA adds `smoothing=0.05`, which is not in the paper.",
    _runs,
    _report,
    seeds={"quick": 1, "paper": 10},
)
