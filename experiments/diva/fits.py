"""The functions that runs call: each makes one fit and returns its measures, in percent."""

import numpy as np
from sklearn.metrics import roc_auc_score

from unbraid.data.benchmarks import DomainSet
from unbraid.diva.estimator import DIVA
from unbraid.experiments.diva import figures, splits
from unbraid.experiments.diva.methods import architecture_for, fit, training_record
from unbraid.experiments.diva.probes import probes
from unbraid.experiments.protocol import Bench, Measures

PICTURED_ANGLE, PICTURED_PATIENT = 75, "C116P77"

#: The fits that the paper makes only for their pictures (its Sections 4.1.1 and 5.1.4).
PICTURE_FITS: dict[str, dict] = {"embeddings": {"latent_dim": 2}, "swaps": {"beta": 10.0}}
QUICK_SWAPS_BETA = 3.0  # at the paper's 10, the compact networks lose the handwriting


def mnist(
    bench: Bench,
    *,
    method: str,
    case: str,
    held_out: int,
    augment: bool,
    budget: str,
    seed: int,
    **weights: float,
) -> Measures:
    """Accuracy at a held-out angle. `augment` is the architecture's own augmentation, or none."""
    training, tests = splits.digits(case, held_out, seed)
    architecture = architecture_for("mnist", budget)
    fitted = fit(bench, method, architecture, training, seed, augment=None if augment else False, **weights)
    measures = accuracies(fitted, tests) | training_record(fitted)
    if (method, case, augment) == ("DIVA", "labelled", budget == "quick"):
        measures |= probes(fitted, training, tests["unseen"], seed)
        if (held_out, seed) == (PICTURED_ANGLE, 0):
            figures.training_pictures(bench.folder / f"mnist-{budget}", fitted, training)
    return measures


def malaria(
    bench: Bench, *, method: str, case: str, held_out: str, budget: str, seed: int, **weights: float
) -> Measures:
    """ROC AUC on a held-out patient."""
    training, test = splits.cells(case, held_out)
    fitted = fit(
        bench, method, architecture_for("malaria", budget), training, seed, augment="turn", **weights
    )
    measures = {"auc": 100 * roc_auc_score(test.y, fitted.predict_proba(test.x)[:, 1])}
    if (method, case) == ("DIVA", "labelled"):
        measures |= probes(fitted, training, test, seed)
        if (held_out, seed) == (PICTURED_PATIENT, 0):
            stem = bench.folder / f"malaria-{budget}"
            figures.training_pictures(stem, fitted, training)
            figures.swaps(stem, fitted, training)
            figures.embeddings(stem, fitted, training, test)
    return measures | training_record(fitted)


def mnist_picture(bench: Bench, *, picture: str, held_out: int, budget: str, seed: int) -> Measures:
    """One of `PICTURE_FITS` and its pictures, without shifts, which the latents would have to hold."""
    training, tests = splits.digits("labelled", held_out, seed)
    arguments = PICTURE_FITS[picture] | {"augment": False}
    if (picture, budget) == ("swaps", "quick"):
        arguments["beta"] = QUICK_SWAPS_BETA
    fitted = fit(bench, "DIVA", architecture_for("mnist", budget), training, seed, **arguments)
    if picture == "embeddings":
        figures.embeddings(bench.folder / f"mnist-{budget}", fitted, training, tests["same"])
    else:
        figures.swaps(bench.folder / f"mnist-{budget}", fitted, training)
    return accuracies(fitted, tests) | training_record(fitted)


def mnist_validation(bench: Bench, *, method: str, case: str, seed: int, **weights: float) -> Measures:
    """Accuracy at the tuning split's validation angle, over its same and unseen digits."""
    training, validation = splits.tuning_digits(case)
    fitted = fit(bench, method, "compact", training, seed, **weights)
    return {"validation": np.mean([*accuracies(fitted, validation).values()])} | training_record(fitted)


def accuracies(fitted: DIVA, tests: dict[str, DomainSet]) -> Measures:
    return {name: 100 * fitted.score(rows.x, rows.y) for name, rows in tests.items()}
