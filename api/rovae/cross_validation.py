"""Choosing between ROVAEs by how well they predict votes that they were not fitted on."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.base import clone

from unbraid.base import arguments
from unbraid.base.types import ComparisonsLike, ItemsLike, LabelsLike, RandomState
from unbraid.data.errors import InputError, InputWarning, naming
from unbraid.data.items import as_items
from unbraid.data.votes.comparisons import Comparisons
from unbraid.data.votes.resolved import resolve_votes
from unbraid.rovae.estimator import ROVAE


def cross_validate_votes(
    rankers: Mapping[str, ROVAE],
    X: ItemsLike | None,
    comparisons: ComparisonsLike,
    domains: LabelsLike | None = None,
    *,
    by: str = "votes",
    folds: int = 5,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """Refit each ranker without one fold at a time, and score the votes that were left out.

    Args:
        rankers: Estimators by name. They are cloned, and so need not be fitted.
        X, comparisons, domains: As for `ROVAE.fit`.
        by: "votes" leaves out random votes, and tests the ranking of known items. "items" leaves out every
            vote on some items, and tests on the votes among those; it needs features.
        folds: How many fits each ranker gets.

    Returns:
        A row for each ranker, best first: `log_likelihood` per vote, the `difference` from the best one,
        that difference's standard error `se`, and the number of `votes` that were scored.
    """
    items = None if X is None else as_items(X)
    if arguments.one_of("by", by, ("votes", "items")) == "items" and items is None:
        raise InputError(naming("{by='items'} needs features to score new items from. Use {by='votes'}."))
    found = resolve_votes(comparisons, None if items is None else items.ids)
    votes = Comparisons(
        ids=found.item_ids,
        lines=np.arange(len(found)),
        **{
            name: getattr(found, name)
            for name in ("pairs", "tie", "annotator", "annotators", "right_won", "extra")
        },
    )
    random, folds = (
        np.random.default_rng(arguments.seed_from(random_state)),
        arguments.whole("folds", folds, 2),
    )
    fold = random.permutation(len(votes.ids if by == "items" else votes)) % folds
    ends = fold[votes.pairs] if by == "items" else fold[:, None]

    scored = pd.DataFrame(np.nan, range(len(votes)), list(rankers))
    for k in range(folds):
        test = (ends == k).all(1)
        for name, ranker in rankers.items() if test.any() else ():
            with warnings.catch_warnings(action="ignore", category=InputWarning):  # they concern the folds
                fitted = clone(ranker).fit(items, votes.take((ends != k).all(1)), domains)
            scored.loc[test, name] = fitted.log_likelihood(items, votes.take(test))
    scored = scored.dropna()
    behind = scored.sub(scored[scored.mean().idxmax()], axis=0)
    columns = {
        "log_likelihood": scored.mean(),
        "difference": behind.mean(),
        "se": behind.sem(),
        "votes": len(scored),
    }
    return pd.DataFrame(columns).sort_values("log_likelihood", ascending=False).rename_axis("model")
