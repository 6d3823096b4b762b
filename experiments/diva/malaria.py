"""The paper's Tables 3 to 5."""

from collections.abc import Sequence

import pandas as pd

from unbraid.data.benchmarks import MALARIA_PATIENTS
from unbraid.experiments import tables
from unbraid.experiments.diva import quoted, reporting, runs
from unbraid.experiments.diva.splits import NEIGHBOUR
from unbraid.experiments.protocol import Experiment, Run

METHODS = ("DIVA", "plain", "DA")
TARGET = 98.0
_TESTED, _UNLABELLED, _ABSENT = "C116P77", f"unlabelled-{NEIGHBOUR}", f"without-{NEIGHBOUR}"


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    fits = [(method, "labelled", patient) for method in METHODS for patient in MALARIA_PATIENTS]
    fits += [(method, _UNLABELLED, _TESTED) for method in ("DIVA", "DA")]
    fits += [(method, _ABSENT, _TESTED) for method in METHODS]
    return [runs.malaria(method, held, budget, seed, case) for seed in seeds for method, case, held in fits]


def _table_5(results: pd.DataFrame) -> str:
    def found(method: str, case: str) -> pd.Series:
        return reporting.scores(results, "auc", method=method, case=case, held_out=_TESTED)

    columns = {"labelled": "Labelled", _UNLABELLED: "Unlabelled", _ABSENT: "Absent"}
    rows = {name: [tables.mean_and_error(found(name, case), 1) for case in columns] for name in METHODS}
    rivals = {
        "DIVA without them": found("DIVA", _ABSENT),
        "plain without them": found("plain", _ABSENT),
        "DA with them": found("DA", _UNLABELLED),
    }
    ours = "DIVA with the unlabelled cells", found("DIVA", _UNLABELLED)
    caption = f"ROC AUC on {_TESTED}, by what training has of {NEIGHBOUR}"
    return reporting.paragraphs(
        reporting.table(caption, rows, list(columns.values()), quoted.TABLE_5),
        reporting.items(*(reporting.comparison(*ours, *rival) for rival in rivals.items())),
    )


def _report(results: pd.DataFrame) -> str:
    rows = {name: reporting.scores(results, "auc", method=name, case="labelled") for name in METHODS}
    caption = "ROC AUC on the held-out patient"
    return reporting.paragraphs(
        reporting.aim("DIVA's mean ROC AUC", rows["DIVA"], TARGET, len(MALARIA_PATIENTS)),
        reporting.domain_table(caption, rows, reporting.PATIENT_COLUMNS, quoted.TABLES_3_AND_4),
        reporting.against_baselines(rows),
        _table_5(results),
    )


EXPERIMENT = Experiment(
    "malaria",
    "DIVA's Tables 3 to 5: malaria cells of a held-out patient",
    "Each fit trains on the cells of nine patients and is tested on the tenth. Every method has DIVA's class "
    "encoder and head, its batches and steps, and flips and quarter turns; the paper's own baselines have a "
    f"wider head. Table 5 tests on {_TESTED}, with {NEIGHBOUR} labelled, unlabelled or absent. The quick "
    "budget takes its weights from `diva-tuning`, which sees no cell. The paper's budget has the paper's "
    f"weights, and stops early on a fifth of the training patients' cells. With an unlabelled patient only "
    f"`alpha_y` is scaled by Eq. 5, where the paper scales `alpha_d` too. {reporting.READING}",
    _runs,
    _report,
    seeds={"quick": 1, "paper": 5},
)
