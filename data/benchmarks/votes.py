"""Sets that come with their own comparisons or grades: FG-NET, readability and the PBC trial."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from unbraid.data.benchmarks.decoding import Arrays, cached, decode_files, square
from unbraid.data.benchmarks.sources import Source, locate
from unbraid.data.errors import InputError
from unbraid.data.files import Files

if TYPE_CHECKING:
    import pandas as pd

FGNET = Source(
    "FG-NET",
    "fgnet.zip",
    ("fgnet",),
    origin="FG-NET (the images) and Xu et al. 2019 (train_unvoted_age.txt, val_age.txt, test_age.txt)",
)
READABILITY = Source(
    "The readability set",
    "readability",
    ("readability.zip",),
    origin="the data of Chen et al. 2013 (a folder with all_pair.txt and doc_info.txt)",
)
PBC = Source("The PBC trial", "pbc.csv", origin="the table `pbc` of R's survival package, saved as CSV,")


@dataclass(frozen=True, eq=False)
class AgePairs:
    """Faces `x`, their file names `ids` and true ages `t`, and `(m, 2)` older and younger positions."""

    x: np.ndarray
    ids: np.ndarray
    t: np.ndarray
    votes: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        """Which of the training `votes` contradict the true ages."""
        return self.t[self.votes[:, 0]] < self.t[self.votes[:, 1]]


class GradedVotes(NamedTuple):
    """`votes` with the columns annotator, winner and loser, and each item's true grade by its id."""

    votes: pd.DataFrame
    grades: pd.Series


class ClinicalTable(NamedTuple):
    """One row per patient: `features`, the ordinal `stage`, and `outcomes`, which are never features."""

    features: pd.DataFrame
    stage: pd.Series
    outcomes: pd.DataFrame


def fgnet(size: int = 64) -> AgePairs:
    """FG-NET's faces with the pairs of Xu et al. 2019. The older face wins.

    The training `votes`, one row each, are simulated and partly flipped. The other pairs are clean.
    """
    return AgePairs(**cached(_fgnet, locate(FGNET), size))


def readability() -> GradedVotes:
    """Crowd workers' votes on which of two passages is harder to read (Chen et al. 2013). Ids are strings."""
    import pandas as pd

    path = locate(READABILITY)
    votes = _votes(path, "all_pair.txt", annotator=0, winner=1, loser=2)
    file = _find(path, "doc_info.txt")
    try:
        with Files(file) as files:
            ids, grades = np.loadtxt(files.read(file.name).splitlines(), dtype=int, ndmin=2).T
    except ValueError as error:
        raise InputError(f"{file} must hold a passage and its grade on each line. Replace it.") from error
    return GradedVotes(votes, pd.Series(grades, pd.Index(ids.astype(str), name="id"), name="grade"))


def pbc() -> ClinicalTable:
    """The Mayo Clinic's primary biliary cholangitis patients (Therneau and Grambsch 2000).

    Patients without a stage are left out. Other missing cells stay NaN, and `sex` stays text.
    """
    import pandas as pd

    path = locate(PBC)
    try:
        table = pd.read_csv(path, index_col="id").dropna(subset="stage")
        table = table.loc[:, ~table.columns.str.match("Unnamed|rownames")]  # R's row numbers
        features = table.drop(columns=["stage", "time", "status"])
        return ClinicalTable(features, table["stage"].astype(int), table[["time", "status"]])
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} needs the columns id, time, status and stage. Replace it.") from error


def _fgnet(path: Path, size: int) -> Arrays:
    files = decode_files(path, r"\d{3}A(?P<age>\d+)[a-z]?\.jpg", lambda content: square(content, size))
    positions = {name[0].upper(): row for row, (name, _) in enumerate(files)}

    def pairs(name: str) -> np.ndarray:
        votes = _votes(path, name, left=0, right=1, outcome=2, count=4, left_wins=-1, right_wins=1)
        try:
            return np.array([[positions[item.upper()] for item in pair] for pair in votes.to_numpy()])
        except KeyError as error:
            raise InputError(f"{name} names {error}, which is not in {path}. Add the image.") from None

    return {
        "x": np.stack([image for _, image in files]),
        "ids": np.array([name[0] for name, _ in files]),
        "t": np.array([float(name["age"]) for name, _ in files]),
        "votes": pairs("train_unvoted_age.txt"),
        "validation": pairs("val_age.txt"),
        "test": pairs("test_age.txt"),
    }


def _votes(path: Path, name: str, **columns: int) -> pd.DataFrame:
    from unbraid.data.votes.reader import read_comparisons

    votes = read_comparisons(_find(path, name), header=False, **columns)  # type: ignore[arg-type]
    return votes.to_frame().drop(columns="tie")


def _find(path: Path, name: str) -> Path:
    """The file called `name`, at any depth of a folder or zip."""
    with Files(path) as files:
        for candidate in files.names:
            if Path(candidate).name == name:
                return files.root / candidate
    raise InputError(f"{path} holds no {name}. Keep the official names and layout.")
