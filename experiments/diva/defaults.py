"""DIVA as a user first meets it, with no setting changed, beside the simple baselines."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F

from unbraid.data import benchmarks
from unbraid.data.benchmarks import MALARIA_PATIENTS, DomainSet
from unbraid.data.benchmarks.digits import ANGLES
from unbraid.diva.cross_validation import class_measures
from unbraid.diva.estimator import DIVA
from unbraid.diva.plain import PlainClassifier
from unbraid.experiments.diva import fits, reporting, runs, splits
from unbraid.experiments.diva.methods import training_record
from unbraid.experiments.diva.probes import probes
from unbraid.experiments.protocol import Bench, Experiment, Measures, Run

OURS, TURNED, SAME_TERMS = "default DIVA", "plain + rotations", "plain + DIVA's class terms"
LINEAR, FOREST = "logistic regression", "random forest"
TABLES: dict[str, tuple] = {
    "heart": ("cleveland", "hungarian", "switzerland", "va"),
    "gas_drift": (1, 2, 3, 4, 5, 6, 8, 9),
}
_ENDS = (0, 75)


def rotate(x: Tensor) -> Tensor:
    """Turn each square image by up to 30° either way."""
    angle = torch.deg2rad(60 * torch.rand(len(x), dtype=x.dtype, device=x.device) - 30)
    cos, sin = angle.cos(), angle.sin()
    matrices = torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], 1).view(-1, 2, 3)
    return F.grid_sample(x, F.affine_grid(matrices, list(x.shape), align_corners=False), align_corners=False)


def _fit(bench: Bench, method: str, training: DomainSet, seed: int, **arguments: object) -> DIVA:
    methods: dict[str, tuple[type[DIVA], dict]] = {
        OURS: (DIVA, {}),
        "plain": (PlainClassifier, {}),
        TURNED: (PlainClassifier, {"augment": [rotate, "shift"]}),
        SAME_TERMS: (PlainClassifier, {"site_weights": {"imagined_y": 1.0, "consistent_y": 1.0}}),
    }
    kind, own = methods[method]
    return kind(**bench.estimator_arguments(seed, **own, **arguments)).fit(training.x, training.y, training.d)


def default_mnist(bench: Bench, *, method: str, case: str, held_out: int, seed: int) -> Measures:
    """Accuracy at a held-out angle and, for DIVA at 75°, how separate its latents are."""
    training, tests = splits.digits(case, held_out, seed)
    fitted = _fit(bench, method, training, seed)
    measures = fits.accuracies(fitted, tests) | training_record(fitted)
    if (method, case, held_out) == (OURS, "labelled", fits.PICTURED_ANGLE):
        measures |= probes(fitted, training, tests["unseen"], seed)
    return measures


def default_malaria(bench: Bench, *, method: str, held_out: str, seed: int) -> Measures:
    """ROC AUC on a held-out patient."""
    training, test = splits.cells("labelled", held_out)
    fitted = _fit(bench, method, training, seed, augment="turn")
    return {"auc": 100 * class_measures(test.y, fitted.predict_proba(test.x))["auc"]} | training_record(
        fitted
    )


def default_table(bench: Bench, *, method: str, data: str, held_out: str | int, seed: int) -> Measures:
    """Accuracy, log loss and, for two classes, ROC AUC in a held-out domain of a table."""
    rows = getattr(benchmarks, data)()
    training, test = rows.take(rows.d != held_out), rows.take(rows.d == held_out)
    if method in (LINEAR, FOREST):
        last = (
            LogisticRegression(max_iter=2000)
            if method == LINEAR
            else RandomForestClassifier(random_state=seed)
        )
        fitted = make_pipeline(SimpleImputer(), StandardScaler(), last).fit(training.x, training.y)
    else:
        fitted = _fit(bench, method, training, seed)
    found = class_measures(np.searchsorted(fitted.classes_, test.y), fitted.predict_proba(test.x))
    return {name: value * (1 if name == "log_loss" else 100) for name, value in found.items()}


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    def digits(method: str, case: str, angle: int, seed: int) -> Run:
        if method == "plain":
            return runs.mnist(method, angle, budget, seed, case)
        settings = {"method": method, "case": case, "held_out": angle, "seed": seed}
        return Run(default_mnist, settings, 1000, 0.075 if method == OURS else 0.045)

    listed, first = [], seeds[0]
    for seed in seeds:
        listed += [digits(method, "labelled", angle, seed) for method in (OURS, "plain") for angle in ANGLES]
        listed += [
            Run(
                default_table, {"method": method, "data": data, "held_out": domain, "seed": seed}, 1000, 0.006
            )
            for data, domains in TABLES.items()
            for method in (OURS, "plain", LINEAR, FOREST)
            for domain in domains
        ]
    listed += [digits(TURNED, "labelled", angle, first) for angle in ANGLES]
    listed += [digits(SAME_TERMS, "labelled", angle, first) for angle in _ENDS]
    listed += [digits(method, "few-labels", 75, first) for method in (OURS, "plain", SAME_TERMS)]
    listed += [digits(OURS, case, angle, first) for case in ("plus-1", "plus-9") for angle in _ENDS]
    for patient in MALARIA_PATIENTS:
        listed += [Run(default_malaria, {"method": OURS, "held_out": patient, "seed": first}, 1000, 0.15)]
        listed += [runs.malaria("plain", patient, budget, first)]
    return listed


def _digits(results: pd.DataFrame) -> str:
    def row(method: str) -> list[str]:
        same, unseen = (
            reporting.scores(results, digits, method=method, case="labelled") for digits in ("same", "unseen")
        )
        few = reporting.scores(results, "unseen", method=method, case="few-labels")
        means = [reporting.mean(values, len(ANGLES)) for values in (same, unseen)]
        return [*means, reporting.at(unseen, 0), reporting.at(unseen, 75), reporting.at(few, 75)]

    columns = ["Same digits, six angles", "Unseen digits, six angles", "Unseen, 0°", "Unseen, 75°"]
    rows = {method: row(method) for method in (OURS, "plain", TURNED, SAME_TERMS)}
    return reporting.table("Rotated MNIST: accuracy", rows, [*columns, "Unseen, 75°, ten labels per class"])


def _more_digits(results: pd.DataFrame) -> str:
    labelled = reporting.scores(results, "unseen", method=OURS, case="labelled")
    changes = [
        f"{gain:+.1f} ({count},000 at {angle}°)"
        for count in (1, 9)
        for (angle, _), gain in (reporting.scores(results, "unseen", case=f"plus-{count}") - labelled)
        .dropna()
        .items()
    ]
    return f"Further unlabelled digits change its accuracy on unseen digits by {', '.join(changes)}." * bool(
        changes
    )


def _latents(results: pd.DataFrame) -> str:
    if "draws_z_d" not in results or results["draws_z_d"].isna().all():
        return ""
    found = results.mean(numeric_only=True)
    return (
        "With 75° held out, a probe finds the class "
        "in {draws_z_d:.0f}% of draws of `z_d` and {draws_z_x:.0f}% of `z_x`, where chance is 10%. From "
        "their means it finds {probe_z_d:.0f}% and {probe_z_x:.0f}%."
    ).format(**found)


def _other_data(results: pd.DataFrame) -> str:
    def row(method: str) -> list[str]:
        def mean(measure: str, domains: Sequence[object], digits: int = 1) -> str:
            own = results[results["held_out"].astype(str).isin(list(map(str, domains)))]
            return reporting.mean(reporting.scores(own, measure, method=method), len(domains), digits)

        heart, gas = TABLES.values()
        return [
            mean("auc", heart),
            mean("log_loss", heart, 2),
            mean("accuracy", gas),
            mean("auc", MALARIA_PATIENTS),
        ]

    columns = ["Heart, AUC", "Heart, log loss", "Gas sensors, accuracy", "Malaria, AUC"]
    rows = {method: row(method) for method in (OURS, "plain", LINEAR, FOREST)}
    return reporting.table("The mean over hospitals, batches or patients", rows, columns)


def _report(results: pd.DataFrame) -> str:
    return reporting.paragraphs(
        _digits(results), _more_digits(results), _latents(results), _other_data(results)
    )


EXPERIMENT = Experiment(
    "diva-defaults",
    "DIVA with default settings, in domains that it never saw",
    'Each domain is left out in turn. MNIST trains on 1,000 digits at five angles; its "same digits" are '
    "those turned to the sixth. The plain classifier has DIVA's encoder. One variant adds rotations of "
    "±30°, and one the imagined domains and the use of unlabelled rows. Cells get flips and quarter turns. "
    "Malaria, both variants and the runs with unlabelled digits have one seed.",
    _runs,
    _report,
)
