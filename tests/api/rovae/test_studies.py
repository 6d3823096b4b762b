"""Whole studies: a first design, groups, covariates, grades, choices among several, and when to stop."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import unbraid

IDS = [f"item {k}" for k in range(30)]


def components(pairs, ids):
    ends = pairs.map(ids.index).to_numpy().T
    return sparse.csgraph.connected_components(
        sparse.coo_array((np.ones(len(pairs)), ends), (len(ids),) * 2)
    )[0]


def distinct(pairs):
    return len({frozenset(pair) for pair in pairs.to_numpy()})


@pytest.mark.parametrize("n", [15, 29, 30, 100, 435])
def test_the_first_design_is_balanced_and_connected(n):
    pairs = unbraid.ROVAE().fit(None, None, items=IDS).suggest(n)
    counts = pairs.stack().value_counts().reindex(IDS, fill_value=0)
    assert distinct(pairs) == n and (pairs["left"] != pairs["right"]).all()
    assert counts.min() >= 1 and np.ptp(counts) <= (0 if n % 30 == 0 else 2)
    assert components(pairs, IDS) == max(30 - n, 1)
    assert 0.2 < (pairs["left"] < pairs["right"]).mean() < 0.8


def test_suggestions_and_ranks_stay_within_groups():
    groups = pd.Series(np.repeat(list("abcde"), [1, 2, 4, 9, 14]), IDS).sample(frac=1, random_state=0)
    start = unbraid.ROVAE().fit(None, None, items=IDS)
    first = start.suggest(25, within=groups)
    assert components(first, IDS) == 5
    ranker = unbraid.ROVAE().fit(None, first.assign(outcome="left"), items=IDS)
    every = 1 + 6 + 36 + 91
    for pairs in (first, start.suggest(every, within=groups), ranker.suggest(every, within=groups)):
        assert (pairs["left"].map(groups) == pairs["right"].map(groups)).all()
        assert distinct(pairs) == len(pairs)
    assert distinct(pd.concat([first, ranker.suggest(60, within=groups)])) == 85
    assert ranker.ranks(within=groups)["rank"].groupby(groups).max().tolist() == [1, 2, 4, 9, 14]
    with pytest.raises(unbraid.InputError, match="134 pairs within the groups"):
        ranker.suggest(every + 1, within=groups)
    with pytest.raises(unbraid.InputError, match="no group for the item 'item 3'"):
        ranker.suggest(5, within=groups.drop("item 3"))
