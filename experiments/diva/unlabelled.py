"""What unlabelled digits add: the second half of the paper's Table 1, its Table 2, and a few-label case."""

from collections.abc import Sequence

import pandas as pd

from unbraid.data.benchmarks.digits import ANGLES
from unbraid.experiments import tables
from unbraid.experiments.diva import quoted, reporting, runs, tuning
from unbraid.experiments.diva.methods import SMOOTHED
from unbraid.experiments.diva.splits import MULTIPLES
from unbraid.experiments.protocol import Experiment, Run

DOMAIN_TARGET, FEW_LABELS_TARGET = 6.8, 5.0
_MORE_DIGITS = {"DIVA": "labelled"} | {f"DIVA +{multiple}": f"plus-{multiple}" for multiple in MULTIPLES}
_TABLE_2_ANGLES = (30, 60)
_SMOOTHED_DIVA, _SMOOTHED_PLAIN = f"{SMOOTHED}DIVA", f"{SMOOTHED}plain"
_SMOOTHED = (_SMOOTHED_DIVA, _SMOOTHED_PLAIN)
_METHODS = ("DIVA", "plain", *_SMOOTHED)


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    fits = [("DIVA", case, angle) for case in _MORE_DIGITS.values() for angle in ANGLES]
    for angle in _TABLE_2_ANGLES:
        fits += [(method, f"without-{angle}", 75) for method in ("DIVA", "plain")]
        fits += [("DIVA", f"unlabelled-{angle}", 75)]
    fits += [(method, "few-labels", angle) for method in ("DIVA", "plain") for angle in ANGLES]
    if budget == "quick":
        fits += [(method, case, 75) for method in _SMOOTHED for case in ("without-60", "unlabelled-60")]
        fits += [(_SMOOTHED_DIVA, "few-labels", angle) for angle in ANGLES]
        fits += [(_SMOOTHED_PLAIN, "few-labels", angle) for angle in ANGLES[:3]]
    return [runs.mnist(method, angle, budget, seed, case) for seed in seeds for method, case, angle in fits]


def _variants(results: pd.DataFrame) -> list[str]:
    """Who is held to the aims: DIVA with the paper's loss, and with `smoothing` where that was run."""
    return ["DIVA", _SMOOTHED_DIVA] if (results["method"] == _SMOOTHED_DIVA).any() else ["DIVA"]


def _more_digits(results: pd.DataFrame, digits: str) -> str:
    rows = {name: reporting.scores(results, digits, case=case) for name, case in _MORE_DIGITS.items()}
    caption = f"Unlabelled digits at the training angles: accuracy at the held-out angle, {digits} digits"
    paper = quoted.TABLE_1_UNLABELLED if digits == "same" else None
    verdicts = [reporting.comparison(name, rows[name], "DIVA", rows["DIVA"]) for name in list(rows)[1:]]
    return reporting.paragraphs(
        reporting.domain_table(caption, rows, reporting.ANGLE_COLUMNS, paper), reporting.items(*verdicts)
    )


def _another_angle(results: pd.DataFrame) -> str:
    def found(method: str, case: str, digits: str = "same") -> pd.Series:
        return reporting.scores(results, digits, method=method, case=case)

    columns = {
        f"{state}-{angle}": f"{state.capitalize()} {angle}°"
        for angle in _TABLE_2_ANGLES
        for state in ("without", "unlabelled")
    }
    rows = {
        f"{method}, {digits} digits": [
            tables.mean_and_error(found(method, case, digits), 1) for case in columns
        ]
        for digits in ("same", "unseen")
        for method in _METHODS
    }
    verdicts = [
        reporting.comparison(
            f"DIVA with {angle}° unlabelled", found("DIVA", f"unlabelled-{angle}"),
            f"{rival} without it", found(rival, f"without-{angle}"),
        )
        for angle in _TABLE_2_ANGLES
        for rival in ("DIVA", "plain")
    ]  # fmt: skip
    ours, theirs = ((f"{method} with 60° unlabelled", found(method, "unlabelled-60")) for method in _SMOOTHED)
    verdicts.append(reporting.comparison(*ours, *theirs))
    gains = {
        f"{method}'s gain from unlabelled 60° on the same digits": reporting.gains(
            found(method, "unlabelled-60"), found(method, "without-60")
        )
        for method in _variants(results)
    }
    return reporting.paragraphs(
        reporting.table("An unlabelled angle: accuracy at 75°", rows, list(columns.values()), quoted.TABLE_2),
        reporting.items(*verdicts),
        *(reporting.aim(what, gain, DOMAIN_TARGET, 1) for what, gain in gains.items()),
    )


def _few_labels(results: pd.DataFrame) -> str:
    rows = {name: reporting.scores(results, "unseen", method=name, case="few-labels") for name in _METHODS}
    caption = "Ten labelled digits per class: accuracy at the held-out angle, unseen digits"
    rivals = [("DIVA", "plain"), (_SMOOTHED_DIVA, "plain"), (_SMOOTHED_DIVA, _SMOOTHED_PLAIN)]
    leads = {
        f"{name}'s lead over plain with ten labelled digits per class": reporting.gains(
            rows[name], rows["plain"]
        )
        for name in _variants(results)
    }
    return reporting.paragraphs(
        reporting.domain_table(caption, rows, reporting.ANGLE_COLUMNS),
        reporting.items(*(reporting.comparison(a, rows[a], b, rows[b]) for a, b in rivals)),
        *(reporting.aim(what, lead, FEW_LABELS_TARGET, len(ANGLES)) for what, lead in leads.items()),
    )


def _report(results: pd.DataFrame) -> str:
    more = [_more_digits(results, digits) for digits in ("same", "unseen")]
    return reporting.paragraphs(*more, _another_angle(results), _few_labels(results))


EXPERIMENT = Experiment(
    "mnist-unlabelled",
    "DIVA's Tables 1 and 2 with unlabelled digits, and ten labels per class",
    "Splits are those of `rotated-mnist`, and weights come from `diva-tuning`. The quick +1 to +9 rows share "
    "the higher `beta` of an unlabelled domain, so their gap to DIVA is not that of the digits alone. "
    "+1 to +9 add that many thousand other digits, "
    "unlabelled, at the five training angles (the paper's Table 1). Its Table 2 tests at 75°, and has the "
    "training digits at 30° or at 60° either absent or unlabelled. The few-label case keeps the labels of 10 "
    "of the 100 digits per class, at every training angle; DIVA also sees the other 90, and the plain "
    "classifier does not. DIVA has the paper's loss. The smoothed methods add the `smoothing` penalty, "
    "which is not the paper's, on every row; so the smoothed plain classifier uses unlabelled rows too. "
    f"Their radius, {tuning.SMOOTHING}, was checked on the tuning split and is tuned for neither. They have "
    "the same weights with and without 60°. With few labels, smoothed plain is run at three of the angles. "
    f"No fit sees the held-out angle or the unseen digits. {reporting.READING}",
    _runs,
    _report,
    seeds={"quick": 1, "paper": 10},
)
