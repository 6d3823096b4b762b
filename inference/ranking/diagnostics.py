"""Warnings about a ranking that should not be relied on."""

import warnings

import numpy as np
from scipy import sparse

from unbraid.data.errors import Message, naming, warn
from unbraid.inference.ranking.features import design
from unbraid.inference.ranking.nuts.sampler import convergence
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.models.rovae.vote_codes import SECOND_WON, outcome

_CHECKED = 5000  # votes


class CollapseWarning(Message, UserWarning):
    """A fit ended in a score that says little or nothing about the votes."""


class ConvergenceWarning(Message, UserWarning):
    """An engine stopped before it had found the posterior."""


def warn_of_design(votes: Observations, ids: list[str], featureless: bool) -> None:
    """Warn of votes that stand twice, and of items that are never or hardly compared with each other."""
    keys = votes.pairs[:, 0] * len(ids) + votes.pairs[:, 1]
    half = len(votes) // 2
    repeated = all(np.array_equal(column[:half], column[half:]) for column in votes.per_vote.values())
    if repeated and len(np.unique(keys[:100])) >= 10:
        warn(
            f"The last {half:,} votes repeat the first {half:,}.",
            "If they were pasted twice, all intervals are too narrow.",
        )
    met = design.opponents(votes.as_pairs().pairs, len(ids))
    voted = np.flatnonzero(met.sum(1))
    group = sparse.csgraph.connected_components(met, directed=False)[1][voted]
    sizes = np.sort(np.unique(group, return_counts=True)[1])
    if len(sizes) > 1 and (featureless or sizes[-2] >= max(10, len(voted) / 10)):
        other = voted[np.argmax(group != group[0])]
        relates = "Without features, only the prior relates" if featureless else "Only the features relate"
        warn(
            f"The training votes split the items into {len(sizes):,} groups that are never compared with "
            f"each other, such as those of {ids[voted[0]]!r} and {ids[other]!r}.",
            f"{relates} scores from different groups. Add comparisons between them.",
        )


def _checked_rows(posterior: Posterior) -> np.ndarray:
    rows = np.flatnonzero(posterior.trained & ~posterior.data.tie)
    if len(rows) <= _CHECKED:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _CHECKED, replace=False))


def signs_of_collapse(posterior: Posterior, validation_score: float | None, held_out: int = 0) -> list[str]:
    """What suggests that the scores mean nothing. `validation_score` rests on `held_out` votes."""
    signs = []
    mean = posterior.fitted.mean
    std = posterior.fitted.std
    if mean.std() < 0.5 * np.sqrt(np.mean(std**2)):
        signs.append(
            f"the scores spread less ({mean.std():.2g}) than half their uncertainty ({std.mean():.2g})"
        )
    rows = _checked_rows(posterior)
    if posterior.engine == "svi":  # a guide that ignores a vote learns nothing from it
        columns = posterior.trust_columns(rows)
        if "p_ignored" in columns and columns["p_ignored"].mean() > 0.5:
            signs.append(f"{columns['p_ignored'].mean():.0%} of the votes are ignored")
    elif posterior.engine == "ep" and len(rows) >= 100:
        lead = posterior.cavities()[0, rows]
        who = posterior.data.annotator
        if "reliability" in posterior.draws and who is not None:
            reliability = posterior.flat("reliability").mean(0)
            reverses = (np.bincount(who, minlength=len(reliability)) >= 20) & (reliability < 0.5)
            lead = np.where(reverses[who[rows]], -lead, lead)
        if lead.sum() < 2.5 * np.sqrt(lead @ lead):
            signs.append("the other votes predict each vote no better than a coin toss could")
    # within two standard errors of a coin toss
    if validation_score is not None and validation_score < 0.5 + 1 / np.sqrt(held_out):
        signs.append(
            f"agreement with {held_out:,} held-out votes is {validation_score:.0%}, which chance could give"
        )
    return signs


def warn_of_doubts(posterior: Posterior, validation_score: float | None, held_out: int) -> None:
    """Warn of a collapsed ranking, of a story that learns the winner's place, and of unmixed chains."""
    if signs := signs_of_collapse(posterior, validation_score, held_out):
        other = "" if "reliability" in posterior.draws else "the default {trust}, "
        more = ""
        if posterior.features or posterior.memorised:
            more = ", a larger {max_steps} or, for photos, a {backbone}"
        collapsed = f"The ranking may have collapsed: {'; '.join(signs)}."
        warnings.warn(CollapseWarning(collapsed, naming(f"Try {other}more votes{more}.")), stacklevel=3)
    if isinstance(posterior, SampledPosterior):
        _warn_of_first_place(posterior)
        _warn_of_chains(posterior)


def _warn_of_first_place(posterior: Posterior) -> None:
    """Where the winner always stands first, a story with a term for that place learns nothing else."""
    if posterior.data.choices or (outcome(posterior.data.vote) == SECOND_WON).any():
        return
    votes = posterior.data.take(_checked_rows(posterior)[:50])
    blank = {name: 0 * column for name, column in votes.per_vote.items() if column.dtype.kind == "f"}
    alike = votes.with_columns(**blank, pairs=votes.pairs[:, [0, 0]])
    loss, win = posterior.chances(posterior.raw, alike)[:, :2].mean(0)
    if win > 1.5 * loss:
        warn(
            "The story favours the first item of a pair, and in these votes the winner always stands first.",
            "So its scores mean little. Give a table with the columns left, right and winner.",
        )


def _warn_of_chains(posterior: SampledPosterior) -> None:
    """The common level and scale mix slowly and matter to nobody, so vectors are judged without them."""
    size = posterior.draws["u"].shape[:2]
    scores = posterior.fitted.draws(np.arange(posterior.n_draws), np.random.default_rng(0))
    scores = scores[:, np.ptp(posterior.flat("u"), axis=0) > 0]  # a known score has nothing to converge to
    judged = {}
    if scores.size:
        judged["a score"] = scores[:, :: max(scores.shape[1] // 1000, 1)].reshape(*size, -1)
    for name in posterior.joint.latents:
        if name in posterior.draws and posterior.joint.levels[name] == "shared":
            values = posterior.draws[name].reshape(*size, -1)[..., :1000]
            judged[repr(name)] = values - values.mean(-1, keepdims=True) * (values.shape[-1] > 2)
    problems = []
    for name, draws in judged.items():
        r_hat, effective = convergence(draws)
        typical = {"method": "higher"}  # among many numbers, a few always look bad by chance
        if not np.quantile(r_hat, 0.95, **typical) < 1.05:  # type: ignore[call-overload]
            problems.append(f"the chains disagree about {name} (R-hat {r_hat.max():.2f})")
        elif not np.median(effective) >= (100 if name == "a score" else 25):
            problems.append(
                f"{name} rests on only about {np.median(effective):.0f} independent draws (effective size)"
            )
    if (diverged := posterior.draws["diverging"].sum()) > 0.002 * posterior.n_draws:
        problems.append(f"{diverged:,} draws diverged, so a part of the posterior was missed")
    if problems:
        advice = naming("Raise {draws}, and look at arviz.summary(to_arviz()).")
        warnings.warn(
            ConvergenceWarning(f"The chains may not have converged: {'; '.join(problems)}.", advice),
            stacklevel=4,
        )
