"""DIVA's classes: their names, their prior, and the labelled rows that a fit holds out."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from unbraid.base import arguments
from unbraid.base.types import LabelsLike
from unbraid.data.errors import Argument, InputError
from unbraid.data.labels.reader import Words, encode_labels, no_label_words

ClassPrior: TypeAlias = str | Sequence[float] | Mapping[Hashable, float]


def as_vector(names: list[Hashable]) -> np.ndarray:
    """An array of the names, of a plain type if they all share one."""
    if len({type(name) for name in names}) == 1 and type(names[0]) in (bool, int, float, str):
        return np.array(names)
    return np.fromiter(names, dtype=object, count=len(names))


def hold_out(classes: np.ndarray, d: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Mark `fraction` of the labelled rows of each class in each domain, but never a whole class."""
    held_out, random = np.zeros(len(d), bool), np.random.default_rng([seed, 7])
    if fraction == 0:
        return held_out
    rows = random.permutation(np.flatnonzero(classes >= 0))
    rows = rows[np.lexsort((random.permutation(d.max() + 1)[d[rows]], classes[rows]))]
    # Even steps through the sorted rows give each group its share, however small the groups are.
    held_out[rows] = np.diff(np.floor(0.5 + fraction * np.arange(len(rows) + 1))) > 0
    first = rows[np.unique(classes[rows], return_index=True)[1]]
    held_out[first[~np.isin(classes[first], classes[~held_out])]] = False
    if not held_out.any():
        raise InputError(
            Argument("validation_fraction", fraction), "holds out no labelled row. Raise it, or set it to 0."
        )
    return held_out


def label_codes(
    y: LabelsLike, n: int, classes: list[Hashable], unlabelled: Words
) -> tuple[np.ndarray, list[Hashable]]:
    """Like `encode_labels`, but whether -1 or a word is a class was settled by the `classes` of `fit`."""
    as_classes = no_label_words(unlabelled).intersection(str(name).casefold() for name in classes)
    codes, names = encode_labels(y, n, unlabelled=[] if as_classes else unlabelled)
    if -1 in classes and -1 not in names:
        minus = np.array([label == -1 for label in np.asarray(y, dtype=object).ravel()], dtype=bool)
        return (np.where(minus, len(names), codes), [*names, -1]) if minus.any() else (codes, names)
    if -1 in names and -1 not in classes:  # only -1 and 1 occur in this y
        return np.maximum(codes - 1, -1), names[1:]
    return codes, names


def class_probs(prior: ClassPrior, names: list[Hashable], classes: np.ndarray) -> list[float]:
    """p(y), from the argument `class_prior` and the training rows' `classes`."""
    if isinstance(prior, str):
        counts = np.bincount(classes[classes >= 0], minlength=len(names))
        uniform = arguments.one_of("class_prior", prior, ("labelled", "uniform")) == "uniform"
        return [1 / len(names)] * len(names) if uniform else (counts / counts.sum()).tolist()
    values: Sequence[float] = []
    if isinstance(prior, Mapping | pd.Series):
        values = [prior[name] for name in names] if set(prior.keys()) == set(names) else []
    elif hasattr(prior, "__len__"):
        values = prior
    if len(values) != len(names):
        raise InputError(f"class_prior must give one probability for each of the classes {names}.")
    probs = [arguments.positive("class_prior", p) for p in values]
    if abs(sum(probs) - 1) > 0.01:
        raise InputError(f"class_prior adds up to {sum(probs):g}. Give probabilities that add up to 1.")
    return [p / sum(probs) for p in probs]
