"""The labelled half of the paper's Table 1."""

from collections.abc import Sequence

import pandas as pd

from unbraid.data.benchmarks.digits import ANGLES
from unbraid.experiments.diva import quoted, reporting, runs
from unbraid.experiments.protocol import Experiment, Run

METHODS = ("DIVA", "plain", "DA")
TARGET = 98.3


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    fits = [(method, angle) for method in METHODS for angle in ANGLES]
    listed = [runs.mnist(*fit, budget, seed) for seed in seeds for fit in fits]
    if budget == "quick":
        listed += [runs.mnist(*fit, budget, seeds[0], augment=False) for fit in fits]
    return listed


def _report(results: pd.DataFrame) -> str:
    headline = reporting.scores(results, "same", method="DIVA", augment=True)
    if headline.empty:
        headline = reporting.scores(results, "same", method="DIVA", budget="paper")
    parts = [reporting.aim("DIVA's mean accuracy on the same digits", headline, TARGET, len(ANGLES))]
    for augment in (True, False):
        for digits in ("same", "unseen"):
            rows = {name: reporting.scores(results, digits, method=name, augment=augment) for name in METHODS}
            caption = (
                f"Accuracy at the held-out angle: {digits} digits, with{'out' * (not augment)} augmentation"
            )
            paper = quoted.TABLE_1 if digits == "same" else None
            parts.append(reporting.domain_table(caption, rows, reporting.ANGLE_COLUMNS, paper))
            parts.append(reporting.against_baselines(rows))
    return reporting.paragraphs(*parts)


EXPERIMENT = Experiment(
    "rotated-mnist",
    "DIVA's Table 1: rotated MNIST at a held-out angle",
    "Each fit trains on 1,000 digits at five of six angles, and is tested at the sixth: on the same digits, "
    "which is the paper's protocol, and on 1,000 unseen ones. Each seed draws other digits. The plain "
    "classifier and the domain-adversarial network (DA) have DIVA's class encoder, augmentation, batches "
    "and steps. The quick budget takes its weights from `diva-tuning`, and repeats one seed without "
    "augmentation. The paper's budget has the paper's weights, no augmentation and all 500 epochs. Quoted "
    "rows are the paper's Table 1, which has no augmentation; LG, HEX and ADV are not run. "
    f"{reporting.READING}",
    _runs,
    _report,
    seeds={"quick": 3, "paper": 10},
)
