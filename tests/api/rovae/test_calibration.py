"""Trust and intervals on crowds and designs unlike the benchmarks'. All votes are simulated."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from unbraid import CollapseWarning, InputWarning
from unbraid.analysis import interval_coverage, pair_error

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def full(rovae):
    return lambda **params: rovae(**{"max_steps": None} | params)


def random_pairs(n, count, random):
    first = np.arange(count) % n
    return np.column_stack([first, (first + random.integers(1, n, count)) % n])


def votes_on(u, pairs, random, reliability=(1.0,), sharpness=3.0, who=None):
    who = random.permutation(len(pairs)) % len(reliability) if who is None else who
    seen = random.random(len(pairs)) < special.expit(sharpness * (u[pairs[:, 0]] - u[pairs[:, 1]]))
    first_won = seen == (random.random(len(pairs)) < np.asarray(reliability)[who])
    winner, loser = np.where(first_won, pairs.T, pairs.T[::-1])
    return pd.DataFrame({"annotator": who, "winner": winner, "loser": loser})


def coverage(table, u):
    """Of the true scores, at the level and scale of the fitted ones."""
    spread = np.sqrt(table["score"].var(ddof=0) + np.mean(table["std"] ** 2))
    truth = table["score"].mean() + spread * stats.zscore(u)
    return np.mean((table["low"] <= truth) & (truth <= table["high"]))


def test_the_flip_rate_is_covered_where_soft_votes_could_pass_for_flips(full):
    covered = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        u = random.normal(size=40)
        votes = votes_on(u, random_pairs(40, 2000, random), random, [0.85], 2.0)
        row = full().fit(None, votes.drop(columns="annotator")).annotators().iloc[0]
        covered.append(row["low"] <= 0.85 <= row["high"])
    assert np.mean(covered) >= 0.8


def test_annotators_with_few_votes_leave_the_scores_covered(full):
    found = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        u = random.normal(size=100)
        votes = votes_on(u, random_pairs(100, 2000, random), random, np.full(1000, 0.97))
        found.append(coverage(full().fit(None, votes).scores(), u))
    assert 0.85 < np.mean(found) < 0.95


def test_naming_workers_who_vote_once_does_no_harm(full):
    random = np.random.default_rng(0)
    u = random.normal(size=60)
    votes = votes_on(u, random_pairs(60, 4000, random), random, np.full(4000, 0.98))
    named, anonymous = (full().fit(None, table[:1500]) for table in (votes, votes.drop(columns="annotator")))
    with_ids, without = (ranker.log_likelihood(None, votes[1500:]).mean() for ranker in (named, anonymous))
    assert with_ids > without - 0.003
    assert named.annotators()["reliability"].mean() > 0.93
    fixed = full(reliability_prior=(4, 1)).fit(None, votes[:1500])
    assert fixed.annotators()["reliability"].mean() < 0.85  # a prior of the user's own is obeyed


@pytest.mark.parametrize("trust", ["crowd", "gaussian", "none"])
def test_intervals_shrink_with_the_votes(full, trust):
    random = np.random.default_rng(0)
    u = np.linspace(-1, 1, 5)
    votes = votes_on(u, random_pairs(5, 100_000, random), random, sharpness=1.0)
    table = full(trust=trust).fit(None, votes).scores()
    assert (table["low"].to_numpy()[1:] > table["high"].to_numpy()[:-1]).all()
    assert table["std"].max() < 0.05 * table["score"].std()


@pytest.mark.parametrize("seed", range(2))
def test_a_busy_annotator_with_the_scale_reversed_is_outvoted(full, seed):
    random = np.random.default_rng(seed)
    u = random.normal(size=50)
    who = np.where(random.random(3000) < 0.6, 0, random.integers(1, 20, 3000))
    votes = votes_on(u, random_pairs(50, 3000, random), random, [0.03] + 19 * [0.95], who=who)
    ranker = full().fit(None, votes)
    assert stats.spearmanr(ranker.predict(), u).statistic > 0.95
    assert ranker.annotators().loc["0", "reliability"] < 0.1


def test_leagues_with_few_games_between_them_are_covered(full):
    found = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        u = np.repeat(random.normal(size=25), 8) + 0.5 * random.normal(size=200)
        pairs = random_pairs(200, 4000, random)
        inside = pairs[:, 0] // 8 * 8 + (pairs[:, 0] + random.integers(1, 8, 4000)) % 8
        pairs[:, 1] = np.where(random.random(4000) < 0.04, pairs[:, 1], inside)
        found.append(coverage(full().fit(None, votes_on(u, pairs, random, sharpness=1.5)).scores(), u))
    assert 0.82 < np.mean(found) < 0.97


def table_of(n, random):
    x = random.normal(size=(n, 8))
    return x, stats.zscore(x[:, 0] + x[:, 1] + 2 * np.abs(x[:, 2]) + random.normal(size=n))


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_rows_that_stand_several_times_leave_new_items_covered(full, noise):
    random = np.random.default_rng(0)
    x, u = table_of(600, random)
    subject = np.arange(500) // 5
    votes = votes_on(u[subject], random_pairs(500, 3000, random), random, [0.9], 10.0)
    new = full().fit(x[subject] + noise * random.normal(size=(500, 8)), votes).scores(x[100:])
    assert 0.82 < interval_coverage(new["score"], new["std"], u[100:]) < 0.97
    assert pair_error(new["score"], new["std"], u[100:]) < 0.06


def test_named_groups_share_a_fold_and_leave_new_subjects_covered(full):
    random = np.random.default_rng(0)
    x, u = table_of(560, random)
    subject = np.arange(600) // 10
    visits = x[subject] + 0.5 * random.normal(size=(600, 8))  # too far apart to be taken for twins
    votes = votes_on(u[subject], random_pairs(600, 3000, random), random, [0.9], 10.0)
    ranker = full().fit(visits, votes, groups=subject)
    assert (pd.Series(ranker.posterior_.features.folds).groupby(subject).nunique() == 1).all()
    new = ranker.scores(x[60:] + 0.5 * random.normal(size=(500, 8)))
    assert interval_coverage(new["score"], new["std"], u[60:]) > 0.8


@pytest.fixture(scope="module")
def on_a_table(full):
    random = np.random.default_rng(1)
    x, u = table_of(1000, random)
    table = pd.DataFrame(x, [f"item {k}" for k in range(1000)]).add_prefix("column ")
    pairs = votes_on(u, random_pairs(400, 3000, random), random, [0.9], 10.0)[["winner", "loser"]].to_numpy()
    return table, u, full().fit(table[:400], pairs)


@pytest.mark.filterwarnings("ignore::unbraid.InputWarning")
@pytest.mark.parametrize("share", [0.2, 0.5])
def test_empty_cells_widen_the_intervals(on_a_table, share):
    table, u, ranker = on_a_table
    gaps = table[400:].mask(np.random.default_rng(0).random((600, 8)) < share)
    new = ranker.scores(gaps)
    assert 0.84 < interval_coverage(new["score"], new["std"], u[400:]) < 0.96
    assert ranker.scores(gaps[:1] * np.nan)["std"].item() > 1.3 * ranker.scores(table[400:])["std"].median()


def test_a_fitted_row_keeps_its_score_when_rounded_and_whatever_stands_beside_it(on_a_table):
    table, _, ranker = on_a_table
    pd.testing.assert_frame_equal(ranker.scores(table[:400].round(3)), ranker.scores())
    pd.testing.assert_frame_equal(ranker.scores(table[395:405])[:5], ranker.scores()[395:])
    pd.testing.assert_frame_equal(ranker.scores(table[395:405])[5:], ranker.scores(table[400:405]), atol=1e-5)
    changed = ranker.scores(table[:400] + 0.3)
    assert changed["std"].median() > 1.2 * ranker.scores()["std"].median()


def test_arviz_loo_warns_where_single_votes_move_their_items(full):
    random = np.random.default_rng(0)
    votes = votes_on(random.normal(size=100), random_pairs(100, 500, random), random, [0.9], 10.0)
    with pytest.warns(UserWarning, match="single votes move"):
        full().fit(None, votes).to_arviz(200)


def test_arviz_loo_agrees_with_fresh_votes_where_it_does_not_warn(full):
    random = np.random.default_rng(0)
    votes = votes_on(random.normal(size=15), random_pairs(15, 12_000, random), random, [0.95, 0.95, 0.5])
    fits = {trust: full(trust=trust).fit(None, votes[:1500]) for trust in ("mixture", "gaussian")}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "arviz.loo")
        draws = {name: ranker.to_arviz(400) for name, ranker in fits.items()}
    assert az.compare(draws).index[0] == "mixture"
    for ranker in fits.values():
        assert ranker.log_likelihood().mean() == pytest.approx(
            ranker.log_likelihood(None, votes[1500:]).mean(), abs=0.03
        )


def test_the_trust_score_agrees_with_p_wrong_and_the_prior_shown_was_used(toy, full):
    ranker = full(trust="gaussian", max_steps=30).fit(toy.features, toy.votes)
    table = ranker.trust()
    assert (table["p_ignored"] <= table["p_wrong"] + 0.02).all()
    assert table["p_ignored"][toy.flipped].mean() > 0.5
    shown, used = ranker.model_.trust.prior_w(), ranker.posterior_.trust.prior_w()
    assert (shown.loc.item(), shown.scale.item()) == pytest.approx((used.loc.item(), used.scale.item()))


def test_coin_tosses_with_features_get_a_warning(full):
    random = np.random.default_rng(0)
    with pytest.warns(CollapseWarning):
        full().fit(random.normal(size=(60, 5)), random.permuted(random_pairs(60, 1500, random), axis=1))


def test_groups_that_never_meet_get_a_warning_with_features_too(toy, rovae):
    apart = toy.pairs[(toy.pairs[:, 0] < 30) == (toy.pairs[:, 1] < 30)]
    with pytest.warns(InputWarning, match="2 groups that are never compared"):
        rovae().fit(toy.features, apart)


def test_votes_that_were_pasted_twice_get_a_warning(toy, rovae):
    with pytest.warns(InputWarning, match="pasted twice"):
        rovae().fit(None, pd.concat([toy.votes, toy.votes]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("trust", ["crowd", "gaussian", "none"])
def test_two_items_at_600_to_400_get_no_warning(full, trust):
    assert full(trust=trust).fit(None, 600 * [[0, 1]] + 400 * [[1, 0]]).p_better([0], [1])[0] > 0.95
