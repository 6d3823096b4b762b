"""Choosing between ROVAEs by how well they predict votes that they were not fitted on."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from unbraid.base import arguments
from unbraid.base.types import Columns, ComparisonsLike, ItemsLike, LabelsLike, RandomState
from unbraid.data.errors import InputError, InputWarning, naming
from unbraid.data.items import as_items
from unbraid.data.votes.covariates import Covariate
from unbraid.data.votes.sets import Choices
from unbraid.models.rovae.vote_columns import columns_for
from unbraid.rovae.estimator import ROVAE
from unbraid.rovae.study import Study, check_by_id, groups_of


def cross_validate_votes(
    rankers: Mapping[str, ROVAE],
    X: ItemsLike | None,
    comparisons: ComparisonsLike | Choices,
    domains: LabelsLike | None = None,
    *,
    by: str = "votes",
    folds: int = 5,
    random_state: RandomState = 0,
    covariates: Sequence[Covariate] | None = None,
    extra: Columns | None = None,
    vote_extra: Columns | Sequence[str] | None = None,
    groups: object = None,
) -> pd.DataFrame:
    """Refit each ranker without one fold at a time, and score the votes that were left out.

    Args:
        rankers: Estimators by name. They are cloned, and so need not be fitted.
        X, comparisons, domains: As for `ROVAE.fit`.
        by: "votes" leaves out random votes, and tests the ranking of known items. "items" leaves out every
            vote on some items, and tests on the votes among those; it needs features.
        folds: How many fits each ranker gets.
        random_state: The seed of the folds.
        covariates, extra, vote_extra, groups: As for `ROVAE.fit`. Rankers with a `model` or `guide` of
            their own get `extra` and `vote_extra`, and others only the columns that their trust component
            names. With `by="items"`, a group is left out as a whole.

    Returns:
        A row for each ranker, best first: `log_likelihood` per vote, the `difference` from the best one,
        that difference's standard error `se`, and the number of `votes` that were scored.
    """
    items = None if X is None else as_items(X)
    if arguments.one_of("by", by, ("votes", "items")) == "items" and items is None:
        raise InputError(naming("{by='items'} needs features to score new items from. Use {by='votes'}."))
    study = Study.read(comparisons, None if items is None else items.ids, vote_extra)
    if items is None:
        check_by_id(extra, comparisons, study.votes.ids)
    votes = study.choices or replace(study.votes, lines=np.arange(len(study.votes)))
    given = study.columns(vote_extra)
    columns = {} if given is None else {name: np.asarray(column) for name, column in given.items()}
    random = np.random.default_rng(arguments.seed_from(random_state))
    folds = arguments.whole("folds", folds, 2)
    if by == "votes":
        ends = (random.permutation(len(votes)) % folds)[:, None]
    else:
        group = np.arange(len(votes.ids)) if groups is None else groups_of(groups, votes.ids, "groups")
        ends = (random.permutation(group.max() + 1) % folds)[group][study.observations().pairs]

    scored = pd.DataFrame(np.nan, range(len(votes)), list(rankers))
    for k, name in itertools.product(range(folds), rankers):
        test = (ends == k).all(1)
        train = (ends != k).all(1)
        if not test.any():
            continue
        ranker = clone(rankers[name]).set_params(flow_steps=0)
        by_item, by_vote = _read_by(ranker, extra, columns)
        own: dict = {"extra": by_item, "vote_extra": _at(by_vote, train)}
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # they concern the folds
            ranker.fit(items, votes.take(train), domains, covariates=covariates, groups=groups, **own)
        scored.loc[test, name] = ranker.log_likelihood(items, votes.take(test), vote_extra=_at(by_vote, test))
    scored = scored.dropna()
    behind = scored.sub(scored[scored.mean().idxmax()], axis=0)
    table = {
        "log_likelihood": scored.mean(),
        "difference": behind.mean(),
        "se": behind.sem(),
        "votes": len(scored),
    }
    return pd.DataFrame(table).sort_values("log_likelihood", ascending=False).rename_axis("model")


def _read_by(
    ranker: ROVAE, extra: Columns | None, by_vote: dict[str, np.ndarray]
) -> tuple[Columns | None, dict[str, np.ndarray]]:
    """The columns of the items and of the votes that the ranker's own code can read."""
    if ranker.model is not None or ranker.guide is not None:
        return extra, by_vote
    trust = ranker.parts.get("trust") if isinstance(ranker.parts, Mapping) else None
    return None, {} if trust is None else columns_for(trust, by_vote)


def _at(columns: Mapping[str, np.ndarray], rows: np.ndarray) -> Columns | None:
    return {name: column[rows] for name, column in columns.items()} or None
