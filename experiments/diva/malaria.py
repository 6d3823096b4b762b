"""The paper's Tables 3 to 5."""

from collections.abc import Sequence

import pandas as pd

from unbraid.data.benchmarks import MALARIA_PATIENTS
from unbraid.experiments.diva import reporting, runs
from unbraid.experiments.diva.splits import NEIGHBOUR
from unbraid.experiments.protocol import Experiment, Run

METHODS = ("DIVA", "plain", "DA")
QUOTED = {"DIVA": "95.8, 79.4, 71.9", "plain": "95.2, none, 70.0", "DA": "95.4, 72.1, 69.2"}
_TESTED, _UNLABELLED, _ABSENT = "C116P77", f"unlabelled-{NEIGHBOUR}", f"without-{NEIGHBOUR}"


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    fits = [(method, "labelled", patient) for method in METHODS for patient in MALARIA_PATIENTS]
    fits += [(method, _UNLABELLED, _TESTED) for method in ("DIVA", "DA")]
    fits += [(method, _ABSENT, _TESTED) for method in METHODS]
    return [runs.malaria(method, held, budget, seed, case) for seed in seeds for method, case, held in fits]


def _report(results: pd.DataFrame) -> str:
    def found(method: str, case: str) -> pd.Series:
        return reporting.scores(results, "auc", method=method, case=case)

    rows = {
        name: [
            reporting.mean(found(name, "labelled"), len(MALARIA_PATIENTS)),
            *(reporting.at(found(name, case), _TESTED) for case in (_UNLABELLED, _ABSENT)),
            QUOTED[name],
        ]
        for name in METHODS
    }
    columns = ["Ten patients", f"{NEIGHBOUR} unlabelled", f"{NEIGHBOUR} absent", "The paper's three"]
    leads = (reporting.lead("DIVA", found("DIVA", "labelled"), m, found(m, "labelled")) for m in METHODS[1:])
    return reporting.paragraphs(reporting.table("ROC AUC", rows, columns), reporting.sentences(*leads))


EXPERIMENT = Experiment(
    "malaria",
    "DIVA's Tables 3 to 5: malaria cells with the paper's loss",
    f"Each of ten patients is held out in turn. Two more fits test on {_TESTED}, with the similar patient "
    f"{NEIGHBOUR} unlabelled or absent.",
    _runs,
    _report,
    seeds={"quick": 1, "paper": 5},
)
