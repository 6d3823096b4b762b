"""Calls from several threads give the results of one thread."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pyro.poutine.runtime import am_i_wrapped


@pytest.fixture(autouse=True)
def _frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def assert_as_in_one_thread(*calls):
    expected = [call() for call in calls]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda call: call(), 2 * calls))
    for result, alone in zip(found, 2 * expected, strict=True):
        np.testing.assert_array_equal(result, alone)
    assert not am_i_wrapped()


def test_diva_answers_while_another_is_fitted(toy, diva):
    X = toy.features
    fitted = diva().fit(X, toy.y, toy.domains)
    assert_as_in_one_thread(
        lambda: fitted.to_arviz(20).posterior["z_y"].values,
        lambda: diva().fit(X, toy.some_y, toy.domains).predict_proba(X),
        lambda: fitted.sample(5, random_state=1),
        lambda: fitted.score_samples(X, draws=5),
        lambda: fitted.adapt(X[:20]).predict_proba(X),
        lambda: copy.deepcopy(fitted).swap(X, y=0),
        lambda: pickle.loads(pickle.dumps(fitted)).transform(X),
    )


@pytest.mark.parametrize("inference", ["auto", "svi", pytest.param("nuts", marks=pytest.mark.slow)])
def test_rovae_answers_while_another_is_fitted(toy, rovae, inference):
    X = toy.features if inference == "svi" else None
    votes = toy.votes[(toy.pairs < 20).all(1)] if X is None else toy.votes
    fitted = rovae(inference=inference).fit(X, votes)
    assert_as_in_one_thread(
        lambda: fitted.to_arviz(20).posterior["u"].values,
        lambda: rovae().fit(None, votes).predict(),
        lambda: fitted.trust().select_dtypes("number").to_numpy(),
        lambda: fitted.annotators().select_dtypes("number").to_numpy(),
        lambda: fitted.ranks().to_numpy(),
        lambda: fitted.suggest(3).to_numpy(),
    )
