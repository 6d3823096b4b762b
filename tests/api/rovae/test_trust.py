"""What ROVAE says about votes and annotators, on data whose truth is known."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

from unbraid import CollapseWarning, InputError, InputWarning
from unbraid.inference.ranking.diagnostics import signs_of_collapse


@pytest.fixture(scope="module", params=["crowd", "gaussian", "none", "mixture", "featureless"])
def ranker(request, toy, rovae):
    featureless = request.param == "featureless"
    with warnings.catch_warnings():
        warnings.simplefilter("error", CollapseWarning)
        return rovae(trust="crowd" if featureless else request.param, max_steps=200).fit(
            None if featureless else toy.features, toy.votes
        )


def test_the_order_the_wrong_votes_and_the_annotators_are_found(toy, ranker):
    assert stats.spearmanr(ranker.predict()[[str(i) for i in range(60)]], toy.t).statistic > 0.9
    table = ranker.trust()
    assert table["winner"].tolist() == toy.votes["winner"].astype(str).tolist()
    assert roc_auc_score(toy.flipped, table["p_wrong"]) > 0.95
    annotators = ranker.annotators()
    truth = 1 - pd.Series(toy.flipped).groupby(toy.annotator).mean()
    np.testing.assert_allclose(annotators["reliability"], truth[annotators.index], atol=0.12)
    assert annotators["votes"].to_dict() == toy.votes["annotator"].value_counts().to_dict()
    assert annotators.eval("low < reliability < high").all()


def test_compare_follows_the_true_order(toy, ranker):
    winners, losers = (toy.features[side] if ranker.inputs_ else side for side in toy.pairs.T)
    chance = ranker.compare(winners, losers)
    assert np.mean(chance > 0.5) > 0.85
    np.testing.assert_allclose(chance + ranker.compare(losers, winners), 1, atol=1e-5)


def test_contradictory_votes_cannot_both_be_right(toy, rovae):
    votes = np.array([[0, 1]] * 4 + [[1, 0]])
    for trust in ("gaussian", "mixture"):
        p_wrong = rovae(trust=trust, max_steps=0).fit(toy.features, votes).trust()["p_wrong"]
        assert p_wrong[0] + p_wrong[4] == pytest.approx(1)
    assert p_wrong[4] > 0.9  # the mixture counts four against one


@pytest.mark.parametrize("mu_w", [0.0, 1.0, 10.0])
def test_the_summary_of_s_matches_draws(toy, rovae, mu_w):
    row = rovae(max_steps=0, mu_w=mu_w).fit(toy.features, toy.pairs).trust().iloc[0]
    s = np.random.default_rng(0).normal(mu_w, 1, 2_000_000) ** 2  # an untrained q(w) is the prior
    found = row[["s_mean", "s_low", "s_high", "p_ignored"]].to_numpy(float)
    np.testing.assert_allclose(
        found, [s.mean(), *np.quantile(s, [0.05, 0.95]), np.mean(s < 1)], rtol=0.02, atol=1e-6
    )


def test_ties_pull_scores_together(rovae):
    rows = 8 * [("a", "b", False), ("b", "c", False), ("a", "c", False), ("d", "a", True), ("e", "c", True)]
    votes = pd.DataFrame(rows, columns=["winner", "loser", "tie"])
    scores = rovae(trust="mixture", max_steps=200).fit(None, votes).predict()
    assert scores["d"] > scores["b"] > scores["e"]


def test_a_disconnected_graph_is_reported(rovae):
    with pytest.warns(InputWarning, match="2 groups.*'0' and '2'"):
        ranker = rovae().fit(None, [[0, 1], [2, 3]])
    with pytest.raises(InputError, match="without features"):
        ranker.predict(np.zeros((2, 3)))


def test_votes_that_are_pure_noise_give_a_warning(toy, rovae):
    noise = np.concatenate([toy.pairs, toy.pairs[:, ::-1]])
    with pytest.warns(CollapseWarning, match="held-out votes is 50%"):
        rovae(validation_fraction=0.2).fit(toy.features, noise)


def test_a_flat_score_and_ignored_votes_are_signs_of_collapse(toy, rovae):
    ranker = rovae(objective="paper").fit(toy.features, toy.pairs)
    with torch.no_grad():
        ranker.guide_.encoder_u.linear.weight.zero_()
        ranker.guide_.trust_posterior.network[-1].bias.copy_(torch.tensor([-10.0, -3.0]))
    spread, ignored = signs_of_collapse(ranker.use_guide(toy.features).posterior_, None)
    assert "scores spread less" in spread
    assert ignored == "100% of the votes are ignored"


def test_suggestions_are_new_distinct_and_close(toy, ranker):
    pairs = ranker.suggest(100).astype(int).to_numpy()
    suggested = {frozenset(pair) for pair in pairs}
    assert len(suggested) == 100
    assert {len(pair) for pair in suggested} == {2}
    assert not suggested & {frozenset(pair) for pair in toy.pairs}
    assert np.abs(np.diff(toy.t[pairs])).mean() < 0.8 * np.abs(np.diff(toy.t[toy.pairs])).mean()


def test_suggestions_repeat_pairs_only_when_all_were_asked(rovae):
    ranker = rovae().fit(None, [[0, 1], [1, 2]])
    assert set(ranker.suggest(1).iloc[0]) == {"0", "2"}
    assert len(ranker.suggest(3)) == 3
    with pytest.raises(InputError, match="3 pairs"):
        ranker.suggest(4)


def test_suggestions_do_not_build_all_pairs():
    from unbraid.inference.ranking.suggestions import next_pairs

    random = np.random.default_rng(0)
    assert next_pairs(random.random(1_000_000), np.ones(1_000_000), np.array([[0, 1]]), 50, random).shape == (
        50,
        2,
    )
