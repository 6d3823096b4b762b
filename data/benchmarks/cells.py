"""The malaria cells of the DIVA paper."""

from pathlib import Path

import numpy as np

from unbraid.data.benchmarks.decoding import Arrays, cached, decode_files, square
from unbraid.data.benchmarks.sets import DomainSet
from unbraid.data.benchmarks.sources import Source, locate

MALARIA = Source(
    "The malaria cell set",
    "cell_images.zip",
    ("malaria.zip", "cell_images", "malaria"),
    "https://data.lhncbc.nlm.nih.gov/public/Malaria/cell_images.zip",
    "sha256:0a949556b2414159b5100192609805376654c4266d8d187be9b1922fad43c668",
)
MALARIA_PATIENTS = (
    "C116P77",
    "C132P93",
    "C137P98",
    "C180P141",
    "C182P143",
    "C184P145",
    "C39P4",
    "C59P20",
    "C68P29",
    "C99P60",
)


def malaria(size: int = 64) -> DomainSet:
    """The blood cells of DIVA's ten patients (Rajaraman et al. 2018), sorted by patient.

    `y` is 1 for a parasitized cell, and `d` is the patient, such as "C116P77".
    """
    cells = DomainSet(**cached(_malaria, locate(MALARIA), size))
    return cells.take(np.argsort(cells.d, kind="stable"))


def _malaria(path: Path, size: int) -> Arrays:
    patient = rf"(?P<patient>{'|'.join(MALARIA_PATIENTS)})(?!\d)"  # C39P4 must not match C39P41
    pattern = rf"(?P<label>Parasitized|Uninfected)/{patient}[^/]*\.png"
    files = decode_files(path, pattern, lambda content: square(content, size))
    return {
        "x": np.stack([image for _, image in files]),
        "y": np.array([name["label"].lower() == "parasitized" for name, _ in files], dtype=np.int64),
        "d": np.array([name["patient"].upper() for name, _ in files]),
    }
