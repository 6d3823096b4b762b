"""From what a user asks about, such as pairs of ids or new votes, to what a posterior takes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from unbraid.base import arguments
from unbraid.base.extras import Extras
from unbraid.base.types import Columns
from unbraid.data.batches import to_device
from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.data.ids import match_ids
from unbraid.data.preprocessing import Rows
from unbraid.data.votes.covariates import read_covariates
from unbraid.inference.ranking.ep.anonymous import for_unknown_voter
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.types import Batch
from unbraid.models.rovae.vote_codes import N_OUTCOMES
from unbraid.models.rovae.vote_columns import columns_for
from unbraid.rovae.spec import ROVAESpec
from unbraid.rovae.study import Study, positions_among


def fitted_positions(X: object, ids: list[str], required: bool) -> np.ndarray | None:
    """Where the ids `X` stand among the fitted items. None if `X` is something else, unless `required`."""
    if required:
        return match_ids(list(map(str, np.atleast_1d(X))), ids)  # type: ignore[call-overload]
    if not isinstance(X, list | tuple | pd.Series | pd.Index | np.ndarray):
        return None
    if not len(X) or np.ndim(next(iter(X))):
        return None
    names = list(map(str, X))
    found = positions_among(names, ids)
    if (found < 0).any() and (found >= 0).any():
        raise InputError(f"{names[found.argmin()]!r} is not among the fitted items, as the other ids are.")
    return found if (found >= 0).all() else None


def paired(a: Scores, b: Scores) -> tuple[Scores, Observations]:
    """Both lists of items as one, and a vote on each pair."""
    if len(a) != len(b):
        raise InputError(f"X_a has {len(a)} items and X_b has {len(b)}. Give one partner for each.")
    pairs = np.arange(2 * len(a)).reshape(2, -1).T
    return a.joined(b), Observations({"pairs": pairs, "vote": np.ones(len(a), np.float32)}, 2 * len(a))


def for_each(columns: Columns, n: int, name: str) -> dict[str, np.ndarray]:
    """Columns for `n` pairs. A single value stands for all."""
    found = {}
    try:
        for key, values in columns.items():
            if np.ndim(values) == 0:
                found[str(key)] = np.full(n, values)
            else:
                found[str(key)] = np.asarray(values).reshape(n, *np.shape(values)[1:])
    except (AttributeError, ValueError):
        raise InputError(
            Argument(name), f"must be a dict or a table of columns, with {n:,} entries each."
        ) from None
    return found


def covariate_values(columns: Columns, names: list[str], n: int) -> np.ndarray:
    """The covariates `names` of `n` pairs, from the columns that they were made of."""
    if not names:
        raise InputError(Argument("covariates"), "were given, but the model was fitted without any.")
    table = pd.DataFrame(for_each(columns, n, "covariates"))
    for source in (columns, *dict(columns).values()):  # the votes' `extra` knows its decimal mark
        table.attrs |= getattr(source, "attrs", {})
    return read_covariates(table, names, allow_constant=True)[1].astype(np.float32)


def with_columns(
    votes: Observations,
    posterior: Posterior,
    fitted: Study,
    extras: Extras,
    covariates: Columns | None,
    vote_extra: Columns | None,
) -> Observations:
    """`votes`, with the columns that the user gave for them."""
    n = len(votes)
    columns = {}
    if vote_extra is not None:
        columns = extras.arrays(for_each(vote_extra, n, "vote_extra"), n, required=False)
    if covariates is not None:
        columns["vote_covariates"] = covariate_values(covariates, fitted.covariates, n)
    if lacking := [name for name in columns_for(posterior.trust, extras.categories) if name not in columns]:
        warn(
            f"The trust component reads the columns {lacking}, so those of fitted votes stand in.",
            naming("Give them in {vote_extra}."),
        )
    return votes.with_columns(**columns)


def outcomes(chances: np.ndarray) -> pd.DataFrame:
    """The probabilities of a win, a tie and a loss, whatever their grades."""
    loss, win, tie = chances.reshape(len(chances), -1, N_OUTCOMES).sum(1).T
    return pd.DataFrame({"win": win, "tie": tie, "loss": loss})


def with_fitted_annotators(study: Study, fitted: Study, required: bool) -> Study:
    """`study`, with its annotators as positions among the fitted ones, which they must be."""
    votes = study.votes
    known = fitted.votes.annotators
    if known is not None and votes.annotators is not None:
        annotator = arguments.positions_in("annotator", votes.annotators, known)[votes.annotator]
        return replace(study, votes=replace(votes, annotator=annotator, annotators=known))
    if known is not None and required:
        raise InputError("This model was fitted with annotators. Give comparisons that name them.")
    return replace(study, votes=replace(votes, annotator=None, annotators=None))


def batch(votes: Observations, rows: Rows | None, weights: dict[str, float], device: torch.device) -> Batch:
    """All `votes` and `rows` as one batch of Eq. 6. Without rows, its means become sums."""
    found = votes.tensors(device) | weights
    ones = torch.ones(votes.n_items, device=device)
    if rows is None:
        n = float(len(votes))
        return found | {"x": None, "share": ones, "alpha": weights["alpha"] * n, "beta_w": n}
    return found | {"x": to_device(rows[:], device), "share": ones / votes.n_items}


def share_right(scores: np.ndarray, study: Study, sample_weight: ArrayLike | None) -> float:
    """The weighted share of the decided votes whose winner has the higher score. Equal scores count half."""
    votes = study.votes
    decided = study.usable(ties=False)
    weights = votes.weight if sample_weight is None else np.asarray(sample_weight)
    if weights is not None and weights.shape != (len(votes),):
        raise InputError(f"sample_weight has shape {weights.shape}. Give one weight for each vote.")
    right = (1 - np.sign(np.diff(scores[votes.pairs[decided]])[:, 0])) / 2
    return float(np.average(right, weights=None if weights is None else weights[decided]))


def log_likelihood(
    posterior: Posterior, scores: Scores, study: Study, fitted: Study, spec: ROVAESpec
) -> np.ndarray:
    """The log probability of each of the new votes `study`. NaN for a self-comparison."""
    votes = study.votes
    if study.choices is not None and study.choices.kind != spec.choices:
        raise InputError(
            f"These are {study.choices.kind!r} choices, and the model was fitted on other answers."
        )
    tells_sides = spec.sided and fitted.votes.right_won is not None
    if posterior.trust.sided:
        tells_sides = fitted.has_sides
    asked = study.observations(tells_sides or bool(study.covariates), n_grades=spec.n_grades)
    asked.per_vote.pop("annotator", None)
    if votes.annotators and fitted.votes.annotators:
        known = positions_among(votes.annotators, fitted.votes.annotators)
        asked = asked.with_columns(annotator=known[votes.annotator])
    rows = np.flatnonzero(votes.pairs[:, 0] != votes.pairs[:, 1])
    asked = asked.take(rows)
    graded = votes.grade is not None
    found = np.full(len(votes), np.nan)
    found[rows] = _by_voter(posterior, scores, asked, graded)
    if (
        tells_sides and votes.right_won is None and not study.per_vote
    ):  # the winner may have stood on either side
        turned = _by_voter(posterior, scores, asked.turned(), graded)
        found[rows] = np.logaddexp(found[rows], turned) - np.log(2)
    return found


def _by_voter(posterior: Posterior, scores: Scores, votes: Observations, graded: bool) -> np.ndarray:
    """`Posterior.log_likelihood`, from the posterior that suits each vote's annotator."""
    known = np.zeros(len(votes), bool) if votes.annotator is None else votes.annotator >= 0
    found = np.empty(len(votes))
    if known.any():
        found[known] = posterior.log_likelihood(scores, votes.take(known), graded)
    if not known.all():
        posterior, scores = for_unknown_voter(posterior, scores)
        found[~known] = posterior.log_likelihood(scores, votes.take(~known), graded)
    return found
