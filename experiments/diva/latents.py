"""What the three latents hold: the paper's Tables 10 and 15, and its Figures 2 to 7."""

from collections.abc import Mapping, Sequence

import pandas as pd

from unbraid.data.benchmarks import MALARIA_PATIENTS
from unbraid.data.benchmarks.digits import ANGLES
from unbraid.experiments.diva import quoted, reporting, runs
from unbraid.experiments.diva.fits import PICTURE_FITS, QUICK_SWAPS_BETA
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


def _ablation(results: pd.DataFrame, digits: str) -> str:
    rows = {method: reporting.scores(results, digits, method=method) for method in METHODS}
    caption = f"Three latents or one: accuracy at the held-out angle, {digits} digits"
    paper = quoted.TABLE_10 if digits == "same" else None
    return reporting.paragraphs(
        reporting.domain_table(caption, rows, reporting.ANGLE_COLUMNS, paper),
        reporting.against_baselines(rows),
    )


def _probes(
    results: pd.DataFrame, where: str, domains: Mapping[str, str], paper: reporting.Quoted | None
) -> str:
    own = results[results["held_out"].astype(str).isin(list(domains))]
    rows = {name: reporting.scores(own, measure) for name, measure in _PROBES.items()}
    verdicts = [
        reporting.comparison(f"the probe on {name}", rows[name], "the majority class", rows["majority class"])
        for name in ("z_d", "z_x", "z_y")
    ]
    caption = f"The class from one latent: a probe's accuracy {where}"
    return reporting.paragraphs(
        reporting.domain_table(caption, rows, domains, paper), reporting.items(*verdicts)
    )


def _report(results: pd.DataFrame) -> str:
    return reporting.paragraphs(
        _ablation(results, "same"),
        _ablation(results, "unseen"),
        _probes(results, "on the held-out patient", reporting.PATIENT_COLUMNS, quoted.TABLE_15),
        _probes(results, "at the held-out angle, unseen digits", reporting.ANGLE_COLUMNS, None),
    )


EXPERIMENT = Experiment(
    "diva-latents",
    "DIVA's Tables 10 and 15 and Figures 2 to 7: what each latent holds",
    "DIVA's fits are those of `rotated-mnist` and `malaria`. The ablation (Table 10) has DIVA's weights and "
    "class encoder, but one latent of three times the size with a standard Gaussian prior. A probe (Table "
    "15) is a two-layer network that learns the class from one latent of 2,000 training images, and is "
    "tested in the held-out domain. If the latents are separate, only that on `z_y` beats the majority "
    "class. The paper numbers its patients, and they are taken to be in the order of its Tables 3 and 4. "
    "Pictures hold out 75° or C116P77. As in the paper, MNIST's embeddings come from a fit with two "
    "dimensions per latent, and its "
    f"swaps from one with `beta` = {PICTURE_FITS['swaps']['beta']:g}, or {QUICK_SWAPS_BETA:g} in the quick "
    f"budget. {reporting.READING}",
    _runs,
    _report,
    seeds={"quick": 1, "paper": 5},
)
