"""The labelled half of the paper's Table 1."""

from collections.abc import Sequence

import pandas as pd

from unbraid.data.benchmarks.digits import ANGLES
from unbraid.experiments.diva import reporting, runs
from unbraid.experiments.diva.rivals import RIVALS
from unbraid.experiments.protocol import Experiment, Run

METHODS = ("DIVA", "plain", "DA")
#: The paper's Table 1: accuracy at 75°, and the mean over the six angles.
QUOTED = {
    "DIVA": "93.0, 97.2",
    "DA": "89.1, 94.3",
    "LG": "92.1, 95.3",
    "HEX": "90.0, 95.8",
    "ADV": "90.4, 95.2",
}


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    fits = [(method, angle) for method in METHODS for angle in ANGLES]
    fits += [(method, angle) for method in RIVALS for angle in ((75,) if budget == "quick" else ANGLES)]
    return [runs.mnist(*fit, budget, seed, augment=False) for seed in seeds for fit in fits]


def _report(results: pd.DataFrame) -> str:
    found = {name: reporting.scores(results, "same", method=name) for name in (*METHODS, *RIVALS)}
    rows = {
        name: [reporting.at(values, 75), reporting.mean(values, len(ANGLES)), QUOTED.get(name, "")]
        for name, values in found.items()
        if len(values)
    }
    return reporting.paragraphs(
        reporting.table("Accuracy on the same digits", rows, ["75°", "Six angles", "The paper's two"]),
        reporting.sentences(
            *(reporting.lead("DIVA", found["DIVA"], name, found[name]) for name in METHODS[1:])
        ),
    )


EXPERIMENT = Experiment(
    "rotated-mnist",
    "DIVA's Table 1: rotated MNIST with the paper's loss",
    "All methods share one encoder and, as in the paper, have no augmentation. DIVA has the weights of "
    "`diva-tuning`. LG and ADV are reconstructions from descriptions. They, CrossGrad and HEX are not tuned.",
    _runs,
    _report,
    seeds={"quick": 1, "paper": 10},
)
