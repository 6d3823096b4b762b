"""What the three latents hold: the paper's Tables 10 and 15, and its Figures 2 to 7."""

from collections.abc import Sequence

import pandas as pd

from unbraid.data.benchmarks import MALARIA_PATIENTS
from unbraid.data.benchmarks.digits import ANGLES
from unbraid.experiments.diva import reporting, runs
from unbraid.experiments.diva.fits import PICTURE_FITS
from unbraid.experiments.protocol import Experiment, Run

METHODS = ("DIVA", "single-latent")
_PROBES = {"z_d": "probe_z_d", "z_x": "probe_z_x", "z_y": "probe_z_y", "majority class": "majority"}


def _runs(budget: str, seeds: Sequence[int]) -> list[Run]:
    return [
        *(
            runs.mnist(method, angle, budget, seed)
            for seed in seeds
            for method in METHODS
            for angle in ANGLES
        ),
        *(runs.malaria("DIVA", patient, budget, seed) for seed in seeds for patient in MALARIA_PATIENTS),
        *(runs.mnist_picture(picture, budget, seeds[0]) for picture in PICTURE_FITS),
    ]


def _report(results: pd.DataFrame) -> str:
    three, one = (reporting.scores(results, "same", method=method) for method in METHODS)

    def probes(domains: Sequence[object]) -> list[str]:
        own = results[results["held_out"].astype(str).isin(list(map(str, domains)))]
        found = (reporting.scores(own, measure, method="DIVA") for measure in _PROBES.values())
        return [reporting.mean(values, len(domains)) for values in found]

    rows = {"MNIST": probes(ANGLES), "malaria": probes(MALARIA_PATIENTS)}
    return reporting.paragraphs(
        reporting.table("A probe's accuracy for the class", rows, list(_PROBES)).replace("Method", "Data"),
        reporting.lead("DIVA", three, "a single latent", one),
    )


EXPERIMENT = Experiment(
    "diva-latents",
    "DIVA's Tables 10 and 15 and Figures 2 to 7: the latents under the paper's loss",
    "A two-layer probe learns the class from one latent's means and is tested in the held-out domain. Only "
    "that on `z_y` should beat the majority class. On MNIST, the paper's DIVA leads a single latent by 3.3 "
    "points.",
    _runs,
    _report,
    seeds={"quick": 1, "paper": 5},
)
