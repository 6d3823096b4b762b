"""Tables of features: patients, batches of readings, people and blood samples."""

import io

import numpy as np
import pandas as pd

from unbraid.data.benchmarks.sets import ClinicalTable, DomainSet
from unbraid.data.benchmarks.sources import decode_files, locate
from unbraid.data.errors import InputError

HEART_COLUMNS: tuple[str, ...] = ("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach")
HEART_COLUMNS += ("exang", "oldpeak", "slope", "ca", "thal")
_GAS_FEATURES = 128


def heart() -> DomainSet:
    """The heart patients of four hospitals (Janosi, Steinbrunn, Pfisterer and Detrano).

    `x` has the `HEART_COLUMNS` as numbers, with NaN where one is missing, which includes a `chol` of 0.
    `y` is 1 for any degree of disease, and `d` is the hospital.
    """
    origin = 'the UCI Machine Learning Repository, as "Heart Disease"'
    path = locate("heart+disease.zip", "heart", "heart.zip", origin=origin)
    files = decode_files(path, r"processed\.(?P<hospital>[a-z]+)\.data", _patients)
    rows = np.concatenate([table for _, table in files])
    x, chol = rows[:, :-1], HEART_COLUMNS.index("chol")
    x[x[:, chol] == 0, chol] = np.nan
    d = np.concatenate([[name["hospital"].lower()] * len(table) for name, table in files])
    return DomainSet(x, (rows[:, -1] > 0).astype(np.int64), d)


def gas_drift() -> DomainSet:
    """Readings of 16 drifting gas sensors, as 128 features (Vergara et al. 2012).

    `y` is the gas, from 1 to 6, and `d` is the batch, whose numbers follow time.
    """
    origin = 'the UCI Machine Learning Repository, as "Gas Sensor Array Drift Dataset"'
    path = locate("gas_drift.zip", "gas_drift", "gas+sensor+array+drift+dataset.zip", origin=origin)
    files = decode_files(path, r"batch(?P<batch>\d+)\.dat", _readings)
    x, y = (np.concatenate([batch[part] for _, batch in files]) for part in (0, 1))
    d = np.concatenate([[int(name["batch"])] * len(batch[1]) for name, batch in files])
    return DomainSet(x, y, d).take(np.argsort(d, kind="stable"))


def myo() -> DomainSet:
    """Windows of forearm EMG from 39 people who made seven gestures (Côté-Allard et al. 2019).

    The file has a line for each window. For each of eight channels it holds the log mean absolute value,
    the log waveform length, the zero crossings and the slope sign changes. Then come `subject`, such as
    "EvaluationDataset/Female0", `cycle` and `gesture`.

    Returns:
        The 32 features as `x`, the gesture as `y` and the subject as `d`.
    """
    origin = "the Myo armband recordings of Côté-Allard et al. (2019), in the form that benchmarks.myo states"
    table = pd.read_csv(locate("myo.csv.gz", origin=origin))
    x = table.drop(columns=["subject", "cycle", "gesture"]).to_numpy(float)
    return DomainSet(x, table["gesture"].to_numpy(), table["subject"].to_numpy(str))


def kang() -> DomainSet:
    """Blood cells of two donors, with and without interferon (Kang et al. 2018).

    The folder has `counts.csv.gz`, with a line for each cell and a column for each gene, and `cells.csv`,
    with `cluster_id` and `sample_id`. The first column of both names the cell.

    Returns:
        The raw counts as `x`, the cell type as `y` and the sample, such as "ctrl101" or "stim101", as `d`.
    """
    origin = "the example data of the R package muscat, in the form that benchmarks.kang states"
    folder = locate("kang", origin=origin)
    counts = pd.read_csv(folder / "counts.csv.gz", index_col=0)
    cells = pd.read_csv(folder / "cells.csv", index_col=0).loc[counts.index]
    return DomainSet(counts.to_numpy(float), *cells[["cluster_id", "sample_id"]].to_numpy(str).T)


def pbc() -> ClinicalTable:
    """The Mayo Clinic's primary biliary cholangitis patients (Therneau and Grambsch 2000).

    Patients without a stage are left out. Other missing cells stay NaN, and `sex` stays text.
    The table stands in for the ROVAE paper's COPD study, which is not public.
    """
    path = locate("pbc.csv", origin="the table `pbc` of R's survival package, saved as CSV")
    try:
        table = pd.read_csv(path, index_col="id").dropna(subset="stage")
        table = table.loc[:, ~table.columns.str.match("Unnamed|rownames")]  # R's row numbers
        features = table.drop(columns=["stage", "time", "status"])
        return ClinicalTable(features, table["stage"].astype(int), table[["time", "status"]])
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} needs the columns id, time, status and stage. Replace it.") from error


def _patients(content: bytes) -> np.ndarray:
    rows = pd.read_csv(io.BytesIO(content), header=None, na_values="?", dtype=float).to_numpy()
    if rows.shape[1] != len(HEART_COLUMNS) + 1 or np.isnan(rows[:, -1]).any():
        raise ValueError("each line needs 14 cells, the last of which is the diagnosis")
    return rows


def _readings(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(io.BytesIO(content), n_features=_GAS_FEATURES, zero_based=False)
    return x.toarray(), y.astype(np.int64)
