"""From what a user asks about, such as pairs of ids or new votes, to what a posterior takes."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from unbraid.base import arguments
from unbraid.base.inputs import Inputs
from unbraid.base.pretrained import PretrainedImages, PretrainedTexts
from unbraid.base.types import Columns
from unbraid.data.errors import Argument, InputError
from unbraid.data.ids import match_ids
from unbraid.data.items import Items
from unbraid.data.preprocessing import Rows
from unbraid.data.texts import texts_of
from unbraid.data.votes.comparisons import Comparisons
from unbraid.data.votes.covariates import read_covariates
from unbraid.inference.ranking.ep.anonymous import for_unknown_voter
from unbraid.inference.ranking.features.score_features import projections
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.models.rovae.vote_codes import N_OUTCOMES
from unbraid.rovae.selection import has_sides, positions_among
from unbraid.rovae.spec import ROVAESpec
from unbraid.rovae.study import Study


def signatures(inputs: Inputs, items: Items, rows: Rows) -> np.ndarray:
    """Eight numbers by which each item is known again.

    They come from its raw content, because a pretrained encoder rounds differently on each device.
    """
    encoder = inputs.pretrained
    if encoder is None or inputs.known_by_features:
        return projections(rows)
    names = inputs.preprocessor.feature_names
    last = sum(name in inputs.beside or name.partition("=")[0] in inputs.beside for name in names)
    beside = projections(rows, last) if last else 0
    if isinstance(encoder, PretrainedImages):
        return projections(encoder.images.transform(items)) + beside
    assert isinstance(encoder, PretrainedTexts)
    digests = [
        hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts_of(items, encoder.column)
    ]
    return np.array([list(digest) for digest in digests], float) + beside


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


def without_grades(chances: np.ndarray) -> np.ndarray:
    """The probabilities of a loss, a win and a tie, as three rows."""
    return chances.reshape(len(chances), -1, N_OUTCOMES).sum(1).T


def with_fitted_annotators(
    votes: Observations, study: Study, fitted: Comparisons, required: bool
) -> Observations:
    """`votes`, with their annotators as positions among the fitted ones, which they must be."""
    names = study.votes.annotators
    if fitted.annotators is None:
        return Observations({k: v for k, v in votes.per_vote.items() if k != "annotator"}, votes.n_items)
    if names is not None:
        return votes.with_columns(
            annotator=arguments.positions_in("annotator", names, fitted.annotators)[votes.annotator]
        )
    if required:
        raise InputError("This model was fitted with annotators. Give comparisons that name them.")
    return votes


def log_likelihood(
    posterior: Posterior,
    scores: Scores,
    study: Study,
    columns: Mapping[str, np.ndarray],
    fitted: Study,
    spec: ROVAESpec,
) -> np.ndarray:
    """The log probability of each of the new votes `study`. NaN for a self-comparison."""
    votes = study.votes
    if study.choices is not None and study.choices.kind != spec.choices:
        raise InputError(
            f"These are {study.choices.kind!r} choices, and the model was fitted on other answers."
        )
    tells_sides = (spec.sided or posterior.trust.sided) and fitted.votes.right_won is not None
    if posterior.trust.sided and not has_sides(fitted.votes):
        tells_sides = False
    sided = tells_sides or "vote_covariates" in columns
    asked = study.observations(sided, False, spec.n_grades).with_columns(**columns)
    asked.per_vote.pop("annotator", None)
    if votes.annotators and fitted.votes.annotators:
        known = positions_among(votes.annotators, fitted.votes.annotators)
        asked = asked.with_columns(annotator=known[votes.annotator])
    rows = np.flatnonzero(votes.pairs[:, 0] != votes.pairs[:, 1])
    asked = asked.take(rows)
    graded = votes.grade is not None
    found = np.full(len(votes), np.nan)
    found[rows] = _by_voter(posterior, scores, asked, graded)
    if tells_sides and votes.right_won is None and not columns:  # the winner may have stood on either side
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
