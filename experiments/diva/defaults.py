"""DIVA as a user first meets it, with no setting changed."""

from collections.abc import Sequence

import pandas as pd

from unbraid.experiments.diva import fits
from unbraid.experiments.protocol import Experiment, Run
from unbraid.experiments.tables import by_measure, markdown


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    settings = {"method": "DIVA", "case": "labelled", "held_out": 75, "augment": True, "budget": budget}
    return [Run(fits.mnist, settings | {"seed": seed}, 1000, 0.1) for seed in seeds]


def _report(results: pd.DataFrame) -> str:
    return markdown(by_measure(results, "method", {"same": "Same digits", "unseen": "Unseen digits"}, 1))


EXPERIMENT = Experiment(
    "diva-defaults",
    "DIVA with default settings on rotated MNIST, 75° held out",
    "Accuracy at 75°, on the splits of `rotated-mnist`. The paper reports 93.0 on the same digits.",
    _runs,
    _report,
)
