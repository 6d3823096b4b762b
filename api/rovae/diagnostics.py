"""Warnings about a ranking that should not be relied on."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from unbraid.data.errors import InputWarning

if TYPE_CHECKING:
    from unbraid.rovae.estimator import ROVAE


class CollapseWarning(UserWarning):
    """A fit ended in a score that says little or nothing about the votes."""


def warn_if_disconnected(pairs: np.ndarray, ids: Sequence[str]) -> None:
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(ids), len(ids)))
    count, group = sparse.csgraph.connected_components(graph, directed=False)
    if count > 1:
        warnings.warn(
            f"The training votes split the items into {count:,} groups that are never compared with each "
            f"other, such as those of {ids[0]!r} and {ids[int(np.argmax(group != group[0]))]!r}. Without "
            "features, only the prior relates scores from different groups. Add comparisons between them.",
            InputWarning,
            stacklevel=4,
        )


def signs_of_collapse(ranker: "ROVAE") -> list[str]:
    from unbraid.rovae.verdicts import (
        trust_scores,  # verdicts imports this module, through the training steps
    )

    signs, votes = [], ranker.votes_
    mean, std = ranker._u()
    if mean.std() < 0.5 * np.sqrt(np.mean(std**2)):
        signs.append(
            f"the scores spread less ({mean.std():.2g}) than half their uncertainty ({std.mean():.2g})"
        )
    decided = ~votes.tie & (votes.pairs[:, 0] != votes.pairs[:, 1])
    sample = np.random.default_rng(0).permutation(np.flatnonzero(decided))[:5000]
    scores = trust_scores(ranker, votes.pairs[sample])
    if len(scores) and scores["p_ignored"].mean() > 0.5:
        signs.append(f"{scores['p_ignored'].mean():.0%} of the votes are ignored")
    held_out = (ranker.held_out_ & decided).sum()
    if ranker.validation_score_ is not None and ranker.validation_score_ < 0.5 + 1 / np.sqrt(held_out):
        signs.append(  # within two standard errors of a coin toss
            f"agreement with {held_out:,} held-out votes is {ranker.validation_score_:.0%}, "
            "which chance could give"
        )
    return signs


def warn_of_collapse(ranker: "ROVAE") -> None:
    if len(ranker.history_) and (signs := signs_of_collapse(ranker)):
        other = "" if ranker.trust_model == "mixture" else "trust='mixture', "
        warnings.warn(
            f"The ranking may have collapsed: {'; '.join(signs)}. Try {other}more steps, a larger alpha, "
            "more votes or, for photos, a backbone.",
            CollapseWarning,
            stacklevel=3,
        )
