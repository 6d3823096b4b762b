"""Whole studies: a first design, groups, covariates, grades, choices among several, and when to stop."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import unbraid
from unbraid.data import read_choices, read_comparisons
from unbraid.models.rovae.plackett_luce import Ranking

IDS = [f"item {k}" for k in range(30)]
TRUTH = pd.Series(np.linspace(-2, 2, 30), IDS)
SHOWN = list("wxyz")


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


def games(n=600):
    """Random pairs, and by how many logits the left item seems to be ahead."""
    random = np.random.default_rng(0)
    table = pd.DataFrame([random.choice(IDS, 2, replace=False) for _ in range(n)], columns=["left", "right"])
    table["home"] = random.integers(2, size=n)
    table[["words_a", "words_b"]] = random.normal(300, 50, (n, 2)).round()
    return table, lead_of(table) + random.logistic(size=n)


def lead_of(table):
    return TRUTH[table["left"]].to_numpy() - TRUTH[table["right"]].to_numpy()


def decided(table, lead):
    return table.assign(outcome=np.where(lead > 0, "left", "right"))


def fitted(votes, covariates=None, **arguments):
    return unbraid.ROVAE(random_state=0, progress=False, **arguments).fit(None, votes, covariates=covariates)


def exported_after_saving(ranker, folder):
    """The draws of a saved copy, after a check that it answers as `ranker` does."""
    ranker.save(folder)
    loaded = unbraid.load(folder)
    for table in ("scores", "trust", "annotators", *["effects"] * bool(ranker.covariates_)):
        pd.testing.assert_frame_equal(getattr(loaded, table)(), getattr(ranker, table)(), atol=1e-4)
    assert loaded.inference_ == ranker.inference_
    assert loaded.separation_ == pytest.approx(ranker.separation_)
    np.testing.assert_allclose(
        loaded.compare(IDS[:3], IDS[-3:]), ranker.compare(IDS[:3], IDS[-3:]), atol=1e-4
    )
    data = loaded.to_arviz(40)
    assert data["posterior"]["u"].mean(("chain", "draw")).to_series().corr(ranker.predict()) > 0.98
    return data


def test_covariates_get_effects_and_predictions_take_them(tmp_path):
    table, lead = games(1500)
    votes = decided(table, lead + table["home"] + 0.01 * (table["words_a"] - table["words_b"]))
    ranker = fitted(votes, ["home", ("words_a", "words_b")], trust="none")
    effects = ranker.effects()
    assert ranker.inference_.engine == "ep" and list(effects) == ["effect", "std", "low", "high"]
    assert ((effects["effect"] - [1, 0.01]).abs() < 3 * effects["std"]).all() and (effects["low"] > 0).all()
    at_home = ranker.compare(
        IDS[:1] * 2, IDS[:1] * 2, covariates={"home": [0, 1], "words_a": 9, "words_b": 9}
    )
    assert at_home == pytest.approx([0.5, 0.73], abs=0.05)
    drawn = exported_after_saving(ranker, tmp_path)["posterior"]["effect"].mean(("chain", "draw"))
    assert drawn.to_series().to_dict() == pytest.approx(effects["effect"].to_dict(), rel=0.1)
    plain = fitted(votes, trust="none")
    assert ranker.log_likelihood(None, votes).mean() > plain.log_likelihood(None, votes).mean() + 0.03


def test_grades_say_more_than_their_winners(tmp_path):
    table, lead = games()
    grades = np.clip(lead.round(), -3, 3).astype(int)
    ranker = fitted(read_comparisons(table.assign(rating=grades), grade="rating", left_wins=3))
    assert (
        ranker.predict().corr(TRUTH) > 0.97 and ranker.separation_ > fitted(decided(table, lead)).separation_
    )
    data = exported_after_saving(ranker, tmp_path)
    assert set(np.unique(data["posterior_predictive"]["vote"])) == set(
        np.unique(data["observed_data"]["vote"])
    )
    assert len(np.unique(data["observed_data"]["vote"])) == 7


def test_a_judges_probabilities_give_the_scores_behind_them(tmp_path):
    table = games()[0]
    votes = read_comparisons(table.assign(p=1 / (1 + np.exp(-lead_of(table)))), probability="p")
    ranker = fitted(votes, trust="none")
    assert ranker.predict().corr(TRUTH) > 0.995 and 0.8 < ranker.predict().std() / TRUTH.std() < 1.05
    exported_after_saving(ranker, tmp_path)


def test_two_votes_of_half_weight_are_one(tmp_path):
    votes = decided(*games())
    halves = pd.concat([votes, votes]).sort_index().assign(weight=0.5)
    ranker = fitted(read_comparisons(halves, weight="weight"), trust="none")
    pd.testing.assert_frame_equal(ranker.scores(), fitted(votes, trust="none").scores(), atol=0.02)
    exported_after_saving(ranker, tmp_path)


@pytest.mark.parametrize(
    ("kind", "places"),
    [
        ("best", (0, 1, 1, 1)),
        ("worst", (0, 0, 0, 1)),
        ("best-worst", (0, 1, 1, 2)),
        ("ranks", (0, 1, 2, 3)),
        ("partial", (0, 1, 2, 2)),
    ],
)
def test_the_chances_of_all_answers_sum_to_one_and_are_those_of_the_draws(kind, places):
    every = torch.tensor([(*order, -1) for order in sorted(set(itertools.permutations(places)))]).float()
    logits = torch.tensor([0.0, 1.0, -0.5, 2.0, 9.0])
    chances = Ranking(logits, every, kind).log_prob(every).exp()
    assert chances.sum().item() == pytest.approx(1, abs=1e-5)
    torch.manual_seed(0)
    drawn = Ranking(logits, every[0], kind).sample((20_000,))
    np.testing.assert_allclose((drawn[:, None] == every).all(-1).float().mean(0), chances, atol=0.015)


def test_equal_items_give_a_tied_ranking_the_chance_of_its_orders():
    places = torch.tensor([0.0, 0.0, 1.0, 1.0, 2.0])
    assert Ranking(torch.zeros(5), places, "partial").log_prob(places).exp().item() == pytest.approx(4 / 120)


def test_items_that_tie_are_ranked_as_one_entry():
    every = torch.tensor([(a, b, b, b, c, -1) for a, b, c in itertools.permutations(range(3))]).float()
    logits = torch.tensor([0.5, 1.0, -1.0, 3.0, -0.5, 9.0])
    chances = Ranking(logits, every, "ranks").log_prob(every).exp()
    entries = every[:, [0, 1, 4]]
    np.testing.assert_allclose(
        chances, Ranking(logits[[0, 1, 4]], entries, "ranks").log_prob(entries).exp(), 1e-5
    )
    torch.manual_seed(0)
    drawn = Ranking(logits, every[0], "ranks").sample((20_000,))
    np.testing.assert_allclose((drawn[:, None] == every).all(-1).float().mean(0), chances, atol=0.015)


def test_a_study_starts_without_votes_and_its_separation_follows_the_truth(tmp_path):
    random = np.random.default_rng(0)
    truth = pd.Series(random.standard_normal(300)).rename(index=str)
    unbraid.ROVAE().fit(None, None, items=truth.index).save(tmp_path)
    ranker = unbraid.load(tmp_path)
    assert ranker.separation_ == 0 and ranker.scores()["std"].nunique() == 1
    assert ranker.to_arviz(2).prior["u"].shape == (1, 2, 300)
    votes = []
    for turn in range(3):
        pairs = ranker.suggest(1200, random_state=turn)
        lead = 2 * (truth[pairs["left"]].to_numpy() - truth[pairs["right"]].to_numpy())
        votes.append(decided(pairs, lead + random.logistic(size=1200)))
        ranker.fit(None, pd.concat(votes), items=truth.index)
        assert ranker.separation_ == pytest.approx(ranker.predict().corr(truth) ** 2, abs=0.05)


def test_items_without_votes_are_known_and_asked_about_first(toy):
    ranker = unbraid.ROVAE().fit(None, decided(*games()), items=[*IDS, "new"])
    assert ranker.scores()["std"].idxmax() == "new" and "new" in ranker.suggest(1).iloc[0].tolist()
    assert unbraid.ROVAE().fit(toy.features, None).suggest(30).stack().nunique() == 60


def test_bad_input_is_named_and_leaves_the_earlier_fit():
    votes = decided(*games(100)).assign(year=2020, gap=[np.nan, *range(99)])
    ranker = fitted(votes)
    before = ranker.scores()
    for covariate, message in (("rain", "'rain'"), ("year", "in every row"), ("gap", "'gap' is missing")):
        with pytest.raises(unbraid.InputError, match=message):
            ranker.fit(None, votes, covariates=[covariate])
    with pytest.raises(unbraid.InputError, match="no item has the id"):
        ranker.fit(None, votes, items=IDS[:5])
    with pytest.raises(unbraid.InputError, match="neither votes nor items"):
        ranker.fit(None, None)
    with pytest.raises(unbraid.InputError, match="no covariates"):
        ranker.effects()
    table = pd.DataFrame([IDS[k : k + 4] for k in range(9)], columns=SHOWN).assign(best=IDS[:9])
    with pytest.raises(unbraid.InputError, match="need votes on pairs"):
        ranker.fit(
            None, read_choices(table.assign(home=range(9)), items=SHOWN, best="best"), covariates=["home"]
        )
    pd.testing.assert_frame_equal(ranker.scores(), before)
    for wrong, message in (({"best": "another"}, "shown"), ({"w": table["x"], "best": table["y"]}, "twice")):
        with pytest.raises(unbraid.InputError, match=message):
            read_choices(table.assign(**wrong), items=SHOWN, best="best")
