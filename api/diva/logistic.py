"""Logistic regression on the rows that a DIVA reads: the baseline to beat."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from unbraid.base.types import ItemsLike
from unbraid.diva.estimator import DIVA
from unbraid.inference.sites.rows import chunks, thumbnails


def log_normalised(counts: np.ndarray) -> np.ndarray:
    """log(1 + counts per 10,000), the usual form of a table of counts."""
    return np.log1p(1e4 * counts / np.nansum(counts, 1, keepdims=True).clip(min=1))


def flat_features(diva: DIVA, X: ItemsLike) -> np.ndarray:
    """A table's columns, a backbone's features, log-normalised counts, or the pixels of thumbnails."""
    parts = [thumbnails(x).flatten(1) if x.dim() > 2 else x for _, x in chunks(diva.rows(X))]
    if diva.likelihood == "counts" and diva.inputs_ and diva.inputs_.units:
        return log_normalised(diva.inputs_.units.to_raw(torch.cat(parts)).numpy())
    return torch.cat(parts).numpy()


def fit_logistic(x: np.ndarray, y: np.ndarray) -> Pipeline:
    """scikit-learn's default logistic regression on standardised columns, whose means fill missing cells."""
    steps = SimpleImputer(keep_empty_features=True), StandardScaler(), LogisticRegression(max_iter=1000)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(*steps).fit(x, y)
