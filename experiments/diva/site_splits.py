"""The tables of the experiments on new sites, each split into training rows and new sites."""

from dataclasses import replace

import numpy as np

from unbraid.data import benchmarks
from unbraid.data.benchmarks import DomainSet
from unbraid.diva.logistic import log_normalised

HELD_OUT: dict[str, tuple] = {
    "EMG": ("Evaluation",),
    "cells": ("ctrl", "stim"),
    "counts": ("ctrl", "stim"),
    "gas": (1, 2, 3, 4, 5, 6, 8, 9),
    "heart": ("cleveland", "hungarian", "switzerland", "va"),
}
_GENES = 500


def split(data: str, held_out: str | int) -> tuple[DomainSet, list[DomainSet]]:
    """The training rows, and the rows of each new site. Both donors of a condition count as one site."""
    if data in ("gas", "heart"):
        rows = benchmarks.gas_drift() if data == "gas" else benchmarks.heart()
        return rows.take(rows.d != held_out), [rows.take(rows.d == held_out)]
    rows = benchmarks.myo() if data == "EMG" else benchmarks.kang()
    new = np.char.startswith(rows.d, str(held_out))
    if data == "EMG":
        return rows.take(~new), [rows.take(rows.d == name) for name in np.unique(rows.d[new])]
    if data == "cells":
        rows = variable_genes(rows, ~new)
    return rows.take(~new), [rows.take(new)]


def variable_genes(cells: DomainSet, training: np.ndarray) -> DomainSet:
    """Log-normalised counts of the 500 genes that vary most among the `training` cells."""
    x = log_normalised(cells.x)
    return replace(cells, x=x[:, np.argsort(-x[training].var(0))[:_GENES]])


def five_of_each(y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A mask of five random rows of each class, but never more than half of a class."""
    chosen = np.zeros(len(y), bool)
    for name in np.unique(y):
        members = random.permutation(np.flatnonzero(y == name))
        chosen[members[: min(5, len(members) // 2)]] = True
    return chosen


def only_labels(y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`y`, with None outside the mask `known`."""
    return np.where(known, y.astype(object), np.array(None))


def arguments_for(data: str) -> dict[str, str]:
    """What DIVA has to be told about this table."""
    return {"likelihood": "counts"} if data == "counts" else {}
