"""Tables whose rows come from several domains: heart patients by hospital, and gas sensors by batch."""

import io

import numpy as np

from unbraid.data.benchmarks.decoding import decode_files
from unbraid.data.benchmarks.sets import DomainSet
from unbraid.data.benchmarks.sources import Source, locate

HEART = Source(
    "The heart disease set",
    "heart+disease.zip",
    ("heart", "heart.zip"),
    origin='the UCI Machine Learning Repository, as "Heart Disease",',
)
GAS = Source(
    "The gas sensor set",
    "gas_drift.zip",
    ("gas_drift", "gas+sensor+array+drift+dataset.zip"),
    origin='the UCI Machine Learning Repository, as "Gas Sensor Array Drift Dataset",',
)
HEART_COLUMNS: tuple[str, ...] = (
    "age",
    "sex",
    "cp",
    "trestbps",
    "chol",
    "fbs",
    "restecg",
    "thalach",
    "exang",
    "oldpeak",
)
HEART_COLUMNS += ("slope", "ca", "thal")
_GAS_FEATURES = 128


def heart() -> DomainSet:
    """The heart patients of four hospitals (Janosi, Steinbrunn, Pfisterer and Detrano).

    `x` has the `HEART_COLUMNS` as numbers, with NaN where one is missing, which includes a `chol` of 0.
    `y` is 1 for any degree of disease, and `d` is the hospital.
    """
    files = decode_files(locate(HEART), r"processed\.(?P<hospital>[a-z]+)\.data", _patients)
    rows = np.concatenate([table for _, table in files])
    x, chol = rows[:, :-1], HEART_COLUMNS.index("chol")
    x[x[:, chol] == 0, chol] = np.nan
    d = np.concatenate([[name["hospital"].lower()] * len(table) for name, table in files])
    return DomainSet(x, (rows[:, -1] > 0).astype(np.int64), d)


def gas_drift() -> DomainSet:
    """Readings of 16 drifting gas sensors, as 128 features (Vergara et al. 2012).

    `y` is the gas, from 1 to 6, and `d` is the batch, whose numbers follow time.
    """
    files = decode_files(locate(GAS), r"batch(?P<batch>\d+)\.dat", _readings)
    x, y = (np.concatenate([batch[part] for _, batch in files]) for part in (0, 1))
    d = np.concatenate([[int(name["batch"])] * len(batch[1]) for name, batch in files])
    return DomainSet(x, y, d).take(np.argsort(d, kind="stable"))


def _patients(content: bytes) -> np.ndarray:
    import pandas as pd

    rows = pd.read_csv(io.BytesIO(content), header=None, na_values="?", dtype=float).to_numpy()
    if rows.shape[1] != len(HEART_COLUMNS) + 1 or np.isnan(rows[:, -1]).any():
        raise ValueError("each line needs 14 cells, the last of which is the diagnosis")
    return rows


def _readings(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(io.BytesIO(content), n_features=_GAS_FEATURES, zero_based=False)
    return x.toarray(), y.astype(np.int64)
