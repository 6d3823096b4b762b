"""The default trust on simulated crowds that mislead a ranker without one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyro.infer import Trace_ELBO
from scipy import special, stats

import unbraid
from unbraid.experiments.rovae.grid import pairs_by, votes_on

FAULTS = Path(__file__).parents[2] / "fixtures" / "inputs" / "faults"


def study(who, n_items=50, sharpness=2.0, advantage=0.0, seed=0):
    """True scores, and the votes of careful annotators `who`, with the log odds that the left item wins."""
    random = np.random.default_rng(seed)
    u = random.normal(size=n_items)
    left = random.integers(n_items, size=len(who))
    right = (left + random.integers(1, n_items, len(who))) % n_items
    seen = sharpness * (u[left] - u[right]) + advantage + random.logistic(size=len(who))
    votes = pd.DataFrame({"annotator": who, "left": left, "right": right})
    return u, votes.assign(winner=np.where(seen > 0, "left", "right")), seen


def fit(votes, **params):
    return unbraid.ROVAE(progress=False, device="cpu", **params).fit(None, votes)


def spearman(ranker, u):
    scores = ranker.predict()
    return stats.spearmanr(scores, u[scores.index.astype(int)]).statistic


def turned(votes, rows):
    return votes.assign(
        winner=votes["winner"].mask(rows, votes["winner"].map({"left": "right", "right": "left"}))
    )


@pytest.mark.parametrize("share", [0.3, 0.45, 0.55])
def test_a_busy_annotator_with_the_scale_reversed_does_not_spoil_the_ranking(share):
    who = np.where(np.arange(2000) < share * 2000, 0, 1 + np.arange(2000) % 9)
    u, votes, _ = study(who)
    ranker = fit(turned(votes, who == 0))
    assert spearman(ranker, u) > 0.97
    table = ranker.annotators()
    assert table.loc["0", "reliability"] < 0.1 and table.loc["0", "mean_w"] < 0 < table["mean_w"][1:].min()


def test_annotators_who_always_click_left_are_set_aside():
    who = np.arange(2000) % 20
    u, votes, _ = study(who)
    votes.loc[who < 8, "winner"] = "left"
    ranker = fit(votes)
    assert spearman(ranker, u) > max(0.96, spearman(fit(votes, trust="none"), u))
    assert ranker.annotators()["side_bias"][:8].min() > 0.8


@pytest.mark.filterwarnings("ignore:Of 2,000 votes, left out")
def test_ties_are_used():
    u, votes, seen = study(np.arange(2000) % 10)
    votes.loc[np.abs(seen) < np.quantile(np.abs(seen), 0.4), "winner"] = "tie"
    ranker = fit(votes)
    assert spearman(ranker, u) > max(0.975, spearman(fit(votes, trust="none"), u))
    table = ranker.trust()
    assert table["p_wrong"].isna().equals(table["tie"]) and table["s_mean"].notna().all()


@pytest.fixture(scope="module")
def with_guessers():
    who = np.arange(3000) % 10
    _, votes, _ = study(who)
    return fit(turned(votes, (who < 3) & (np.random.default_rng(1).random(3000) < 0.5))), who < 3


def test_guessers_get_a_low_trust_score(with_guessers):
    ranker, guessed = with_guessers
    table = ranker.trust()
    assert table["s_mean"][guessed].mean() < table["s_mean"][~guessed].mean() / 5
    assert table["p_ignored"][guessed].mean() > 0.85 > 0.15 > table["p_ignored"][~guessed].mean()
    assert table["s_mean"][~guessed].mean() == pytest.approx(2, rel=0.25)  # the true slope of the log odds


def test_the_posterior_of_s_has_a_spike_and_a_slab(with_guessers):
    ranker, _ = with_guessers
    draws = ranker.to_arviz(200, var_names=["w", "s", "mean_w"], votes=range(300)).posterior
    s = draws["s"].values[0]
    np.testing.assert_allclose(s, draws["w"].values[0] ** 2, rtol=1e-5)
    assert np.mean(s == 0) == pytest.approx(0.3, abs=0.06) and np.mean((s > 0) & (s < 0.5)) < 0.01
    table = ranker.trust()[:300]
    np.testing.assert_allclose((s == 0).mean(0), table["p_ignored"], atol=0.15)
    np.testing.assert_allclose(s.mean(0), table["s_mean"], atol=0.4)
    np.testing.assert_allclose(draws["mean_w"][0].mean("draw"), ranker.annotators()["mean_w"], atol=0.03)


def test_each_annotator_has_a_mean_w_of_their_own():
    who = np.arange(6000) % 6
    sharpness = np.array([1.0, 1.0, 2.0, 2.0, 4.0, 4.0])
    found = fit(study(who, sharpness=sharpness[who])[1]).annotators()
    np.testing.assert_allclose(
        found["mean_w"] / found["mean_w"][2:4].mean(), np.sqrt(sharpness / 2), rtol=0.2
    )


@pytest.mark.parametrize("n_annotators", [1, 10])
def test_an_advantage_of_the_side_is_not_carelessness(n_annotators):
    _, votes, _ = study(np.arange(3000) % n_annotators, advantage=1.0)
    ranker = fit(votes)
    assert ranker.annotators()["reliability"].min() > 0.93
    assert ranker.posterior_.flat("side_advantage").mean() == pytest.approx(1, abs=0.25)
    assert ranker.outcomes([0], [0])["win"][0] == pytest.approx(special.expit(1), abs=0.04)
    assert ranker.compare([0], [0])[0] == pytest.approx(0.5)


@pytest.mark.parametrize("side, other", [("left", "right"), ("right", "left")])
@pytest.mark.parametrize("rivals", ["b", "bcd"])
def test_a_baseline_that_keeps_its_side_gets_the_credit_for_its_wins(side, other, rivals):
    answers = [side] * 70 + [other] * 25 + ["tie"] * 5
    votes = pd.DataFrame([{side: "a", other: rival, "winner": won} for rival in rivals for won in answers])
    ranker = fit(votes.assign(annotator=np.arange(len(votes)) % 5))
    assert ranker.p_better(["a"] * len(rivals), list(rivals)).min() > 0.95
    assert ranker.outcomes(["b"], ["a"])["win"][0] < 0.4


def test_several_items_that_keep_their_sides_get_the_credit_for_their_wins():
    answers = ["left"] * 70 + ["right"] * 30
    votes = pd.DataFrame(
        [{"left": a, "right": b, "winner": won} for a in "AB" for b in "xyz" for won in answers]
    )
    assert fit(votes).p_better(["A", "B"], ["x", "z"]).min() > 0.99


def test_votes_on_two_items_are_predicted_at_about_their_rate():
    assert fit(70 * [(0, 1)] + 30 * [(1, 0)]).outcomes([0], [1])["win"][0] == pytest.approx(0.7, abs=0.03)


def test_a_reversed_annotator_among_three_items_is_not_taken_for_loyal():
    who = np.arange(600) % 5
    random = np.random.default_rng(0)
    pairs = np.array([[0, 1], [0, 2], [1, 2]])[random.integers(3, size=600)]
    against = (random.random(600) < 0.1) != (who == 0)
    votes = pd.DataFrame(np.where(against[:, None], pairs[:, ::-1], pairs), columns=["winner", "loser"])
    assert fit(votes.assign(annotator=who)).annotators().loc["0", "reliability"] < 0.25


def test_soft_votes_between_neighbours_do_not_make_annotators_look_careless():
    covered = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        u = random.normal(size=100)
        reliability = random.beta(6, 1.5, 40)
        table = fit(
            votes_on(u, pairs_by("neighbours", u, 2000, random), 1.5, reliability, random)
        ).annotators()
        own = reliability[table.index.astype(int)]
        covered.append((table["low"] <= own) & (own <= table["high"]))
    assert np.mean(covered) > 0.85


def test_the_interval_of_the_flip_rate_is_about_as_wide_as_its_error():
    errors, deviations = [], []
    for seed in range(4):
        random = np.random.default_rng(seed)
        u = random.normal(size=100)
        reliability = random.beta(6, 1.5, 2000)
        votes = votes_on(u, pairs_by("neighbours", u, 2000, random), 10.0, reliability, random)
        mean = fit(votes).posterior_.flat("reliability").mean(1)
        errors.append(mean.mean() - reliability.mean())
        deviations.append(mean.std())
    assert np.abs(errors).mean() < np.mean(deviations) < 0.035


@pytest.mark.filterwarnings("ignore::unbraid.CollapseWarning")
def test_an_even_split_on_two_items_gives_no_sure_reliability():
    row = fit(FAULTS / "two_items_500_500.csv").annotators().iloc[0]
    assert row["low"] < 0.5 < row["high"]


@pytest.mark.filterwarnings("ignore::unbraid.CollapseWarning")
@pytest.mark.parametrize("n_annotators", [1, 10])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_coin_tosses_make_nobody_surely_careful_or_reversed(n_annotators, seed):
    table = fit(study(np.arange(1000) % n_annotators, 20, sharpness=0.0, seed=seed)[1]).annotators()
    assert table["low"].max() < 0.6 and table["high"].min() > 0.4, table


def test_an_unknown_voter_is_predicted_as_well_as_without_trust():
    """A fifth of the votes follow a taste of their own, which is set aside but helps to predict a vote."""
    who = np.arange(6000) % 10
    u, votes, _ = study(who, n_items=30)
    taste = np.random.default_rng(1).normal(size=30) - u
    votes.loc[who < 2, "winner"] = np.where(taste[votes["left"]] > taste[votes["right"]], "left", "right")[
        who < 2
    ]
    ranker = fit(votes[:3000])
    new = votes[3000:].drop(columns="annotator")
    found = ranker.log_likelihood(None, new)
    assert found.mean() > fit(votes[:3000], trust="none").log_likelihood(None, new).mean() - 0.005
    chances = ranker.outcomes(new["left"], new["right"])
    happened = np.where(new["winner"] == "left", chances["win"], chances["loss"])
    np.testing.assert_allclose(np.log(happened), found, atol=1e-4)


@pytest.mark.parametrize("paper", [{"objective": "paper"}, {"mu_w": 3.0}, {"elbo": Trace_ELBO()}])
def test_an_argument_about_the_papers_w_keeps_the_papers_prior(toy, rovae, paper):
    assert rovae(inference="svi", **paper).fit(None, toy.pairs[:50]).spec_.trust == "gaussian"


def test_the_networks_train_on_the_story_with_an_amortized_guide_for_the_slab(toy, rovae):
    ranker = rovae(max_steps=5).fit(toy.features, toy.sided_votes())
    assert {"w_raw", "reliability", "w_factor", "guess_tie", "guess_left"} <= set(ranker.history_)
    assert ranker.guide_.trust_posterior.slab.network[-1].weight.abs().sum() > 0
