"""Warnings about a ranking that should not be relied on."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from pyro.ops.stats import split_gelman_rubin
from scipy import sparse

from unbraid.data.errors import Message, naming, warn
from unbraid.rovae.ballots import usable
from unbraid.rovae.posterior import ChainPosterior, Posterior, ScorePosterior
from unbraid.rovae.tables import own_columns


class CollapseWarning(Message, UserWarning):
    """A fit ended in a score that says little or nothing about the votes."""


def warn_if_disconnected(pairs: np.ndarray, ids: Sequence[str]) -> None:
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(ids), len(ids)))
    count, group = sparse.csgraph.connected_components(graph, directed=False)
    if count > 1:
        warn(
            f"The training votes split the items into {count:,} groups that are never compared with each "
            f"other, such as those of {ids[0]!r} and {ids[int(np.argmax(group != group[0]))]!r}. Without "
            "features, only the prior relates scores from different groups. Add comparisons between them."
        )


def signs_of_collapse(posterior: Posterior, validation_score: float | None) -> list[str]:
    signs, decided = [], usable(posterior.votes, ties=False)
    mean, std = posterior.fitted.mean, posterior.fitted.std
    if mean.std() < 0.5 * np.sqrt(np.mean(std**2)):
        signs.append(
            f"the scores spread less ({mean.std():.2g}) than half their uncertainty ({std.mean():.2g})"
        )
    if not isinstance(posterior, ScorePosterior):  # a guide that ignores a vote learns nothing from it
        columns = own_columns(posterior, np.random.default_rng(0).permutation(np.flatnonzero(decided))[:5000])
        if "p_ignored" in columns and columns["p_ignored"].mean() > 0.5:
            signs.append(f"{columns['p_ignored'].mean():.0%} of the votes are ignored")
    held_out = (posterior.held_out & decided).sum()
    if validation_score is not None and validation_score < 0.5 + 1 / np.sqrt(held_out):
        # within two standard errors of a coin toss
        signs.append(
            f"agreement with {held_out:,} held-out votes is {validation_score:.0%}, which chance could give"
        )
    return signs


def warn_of_doubts(posterior: Posterior, validation_score: float | None) -> None:
    """Warn of a collapsed ranking, and of chains that have not converged."""
    if signs := signs_of_collapse(posterior, validation_score):
        other = "" if posterior.spec.trust == "mixture" else "{trust='mixture'}, "
        more = ", a larger {max_steps} or, for photos, a {backbone}" if posterior.spec.shape else ""
        collapsed = f"The ranking may have collapsed: {'; '.join(signs)}."
        warnings.warn(CollapseWarning(collapsed, naming(f"Try {other}more votes{more}.")), stacklevel=3)
    if isinstance(posterior, ChainPosterior):
        u = torch.from_numpy(posterior.chains["u"])
        r_hat, diverged = split_gelman_rubin(u).max().item(), posterior.chains["diverging"].sum()
        if not r_hat < 1.05 or diverged:
            warnings.warn(
                f"The chains may not have converged: the largest R-hat of a score is {r_hat:.2f}, and "
                f"{diverged:,} draws diverged. Raise draws, and look at arviz.summary(to_arviz()).",
                stacklevel=3,
            )
