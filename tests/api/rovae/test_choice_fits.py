"""Choices among several items and rankings: their engine, their answers, ties and loyal annotators."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest

import unbraid
from unbraid.data import read_choices

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
IDS = [f"item {k}" for k in range(30)]
TRUTH = pd.Series(np.linspace(-2, 2, 30), IDS)
SHOWN = list("wxyz")
RANKS = [f"rank {name}" for name in SHOWN]
KINDS = {
    "best": {"best": "best"},
    "worst": {"worst": "worst"},
    "best-worst": {"best": "best", "worst": "worst"},
    "ranks": {"ranks": RANKS},
}
CARE = {"careful": 1, "diligent": 1, "thorough": 1, "guessing": 0}


def answers(n=240, care=CARE, seed=0):
    """Sets of four with their ranks, from 1."""
    random = np.random.default_rng(seed)
    shown = np.array([random.choice(IDS, 4, replace=False) for _ in range(n)])
    who = pd.Series(np.resize(list(care), n))
    logits = 2 * TRUTH[shown.ravel()].to_numpy().reshape(n, 4) * who.map(care).to_numpy()[:, None]
    seen = logits + random.gumbel(size=(n, 4))
    table = pd.DataFrame(shown, columns=SHOWN).assign(annotator=who)
    table[RANKS] = np.argsort(np.argsort(-seen)) + 1
    return table.assign(best=shown[range(n), seen.argmax(1)], worst=shown[range(n), seen.argmin(1)])


def choices(kind="best-worst", table=None, **options):
    table = answers() if table is None else table
    return read_choices(table, items=SHOWN, annotator="annotator", **KINDS[kind], **options)


def fitted(votes, X=None, **arguments):
    return unbraid.ROVAE(random_state=0, progress=False, **arguments).fit(X, votes)


def assert_same_after_saving(ranker, folder, new):
    ranker.save(folder)
    loaded = unbraid.load(folder)
    for table in ("scores", "trust", "annotators"):
        pd.testing.assert_frame_equal(getattr(loaded, table)(), getattr(ranker, table)(), atol=1e-4)
    np.testing.assert_allclose(loaded.log_likelihood(), ranker.log_likelihood(), atol=1e-4)
    np.testing.assert_allclose(loaded.log_likelihood(None, new), ranker.log_likelihood(None, new), atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_choice_among_several_is_one_observation(kind, tmp_path):
    ranker = fitted(choices(kind))
    assert ranker.inference_.engine == "ep" and ranker.predict().corr(TRUTH) > 0.88
    assert ranker.annotators()["reliability"].idxmin() == "guessing"
    by_annotator = ranker.trust().groupby("annotator")[["s_mean", "p_ignored", "p_wrong"]].mean()
    assert (by_annotator[["p_ignored", "p_wrong"]].idxmax() == "guessing").all()
    assert by_annotator.loc["guessing", "s_mean"] < by_annotator.loc["careful", "s_mean"] / 5

    new = choices(kind, answers(seed=1))
    known = ranker.log_likelihood(None, new).mean()
    assert known > ranker.log_likelihood(None, replace(new, annotator=None, annotators=None)).mean()
    assert_same_after_saving(ranker, tmp_path, new.take(np.arange(20)))


def test_a_fitted_answer_is_predicted_as_if_it_had_been_left_out():
    every = choices("ranks")
    ranker = fitted(every)
    some = np.arange(240) < 24
    refitted = fitted(every.take(~some)).log_likelihood(None, every.take(some))
    left_out = np.abs(ranker.log_likelihood()[some] - refitted).mean()
    assert left_out < 0.1 and left_out < np.abs(ranker.log_likelihood(None, every)[some] - refitted).mean()


@pytest.mark.parametrize("trust", [None, "mixture"])
def test_an_answer_that_taught_the_scores_nothing_is_no_more_of_a_guess_for_that(trust):
    ranker = fitted(
        choices("ranks", answers(60, {"me": 1}).assign(weight=1e-3), weight="weight"), trust=trust
    )
    assert ranker.trust()["p_ignored"].mean() == pytest.approx(0.38, abs=0.06)  # as under Beta(4, 1)


@pytest.mark.filterwarnings("ignore:arviz.loo")
@pytest.mark.parametrize("trust", [None, "mixture", "none"])
def test_every_story_of_choices_is_exported_and_is_a_pyro_program(trust, tmp_path):
    ranker = fitted(choices("ranks"), trust=trust, validation_fraction=0.1)
    assert ranker.inference_.engine == "ep" and np.isfinite(ranker.log_likelihood()).all()
    assert ("p_ignored" in ranker.trust()) == (trust != "none")
    assert ranker.compare(IDS[-1:], IDS[:1]) > 0.9
    data = ranker.to_arviz(40)
    assert data["posterior"]["u"].mean(("chain", "draw")).to_series().corr(ranker.predict()) > 0.98
    assert data["log_likelihood"]["answer"].shape == (1, 40, 240)
    seen = data["observed_data"]["vote"]
    after, before = ((data[f"{group}_predictive"]["vote"] == seen).mean() for group in ("posterior", "prior"))
    assert after > 0.35 and before == pytest.approx(0.25, abs=0.04)
    posterior = ranker.posterior_
    loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=1).loss(
        posterior.model, posterior.guide, **posterior.batch()
    )
    assert 200 < loss < 240 * np.log(24)
    assert_same_after_saving(ranker, tmp_path, choices("ranks", answers(20)))


def test_a_reversed_annotator_who_gives_half_the_answers_is_found():
    care = pd.Series([1, -1, 1, -1, 1, -1, 1, -1, -1], [*"arbrcrdrr"])
    table = answers(360, dict(enumerate(care)))
    ranker = fitted(choices("ranks", table.assign(annotator=care.index[table["annotator"]])))
    assert ranker.predict().corr(TRUTH) > 0.95 and ranker.annotators().loc["r", "high"] < 0.2


def test_counts_and_weights_are_so_many_answers(tmp_path):
    table = answers(150, {"me": 1})
    twice = fitted(choices(table=table.loc[table.index.repeat(2)]), trust="none").scores()
    counted = fitted(choices(table=table.assign(count=2)), trust="none").scores()
    pd.testing.assert_frame_equal(counted, twice, atol=1e-3)

    # Two annotators keep the halves apart, where equal answers would be merged.
    halves = pd.concat([table, table.assign(annotator="you")]).assign(weight=0.5)
    ranker = fitted(choices(table=halves, weight="weight"), trust="none")
    once = fitted(choices(table=table), trust="none").scores()
    pd.testing.assert_frame_equal(ranker.scores(), once, atol=0.08)
    assert (twice["std"] < 0.95 * once["std"]).mean() > 0.8
    assert_same_after_saving(ranker, tmp_path, choices())


def test_sets_of_any_size_and_long_rankings_are_fitted_together():
    random = np.random.default_rng(0)
    rows = []
    for answer, size in enumerate([30] * 4 + [2, 3, 5, 9] * 10):
        seen = (2 * TRUTH + random.gumbel(size=30)).sample(size, random_state=random)
        rows.append(pd.DataFrame({"answer": answer, "item": seen.index, "rank": seen.rank(ascending=False)}))
    ranker = fitted(read_choices(pd.concat(rows)))
    assert ranker.predict().corr(TRUTH) > 0.95 and ranker.trust()["p_ignored"][:4].max() < 0.01


def test_choices_teach_features_that_score_new_items(tmp_path):
    random = np.random.default_rng(0)
    features = pd.DataFrame({"signal": TRUTH + 0.2 * random.normal(size=30), "noise": random.normal(size=30)})
    ranker = fitted(choices(), features, max_steps=40)
    assert ranker.inference_.engine == "ep" and ranker.predict().corr(TRUTH) > 0.95
    low, high = ranker.predict(pd.DataFrame({"signal": [-1.5, 1.5], "noise": 0.0}))
    assert high - low > 1
    assert_same_after_saving(ranker, tmp_path, choices())


class HeavyTails(unbraid.models.ROVAEModel):
    def latents(self, **context):
        return {"u": pyro.sample("u", dist.StudentT(4.0))}


@pytest.mark.filterwarnings("ignore::unbraid.ConvergenceWarning", "ignore:arviz.loo")
def test_a_changed_story_on_choices_is_sampled(tmp_path):
    ranker = fitted(choices("ranks"), model=HeavyTails, chains=1, draws=40)
    assert ranker.inference_.engine == "nuts" and ranker.predict().corr(TRUTH) > 0.9
    trust = ranker.trust().groupby("annotator")[["s_mean", "p_ignored"]].mean()
    assert trust["p_ignored"].idxmax() == trust["s_mean"].idxmin() == "guessing"
    assert ranker.to_arviz(20)["log_likelihood"]["answer"].shape[-1] == 240


@pytest.mark.filterwarnings("ignore::unbraid.ConvergenceWarning")
def test_picks_from_huge_sets_are_sampled_unless_they_repeat(monkeypatch):
    monkeypatch.setattr("unbraid.inference.ranking.ep.choice_factors._MOST_PAIRS", 150)
    assert fitted(choices("best", answers(20).assign(count=5)), trust="none").inference_.engine == "ep"
    assert "too many items" in fitted(choices("best", answers(30)), trust="none", draws=4).inference_.reason


@pytest.mark.parametrize("seed", [1, 2])
def test_a_few_long_rankings_give_their_order_and_not_its_mirror(seed):
    seen = 2 * TRUTH.to_numpy() + np.random.default_rng(seed).gumbel(size=(12, 30))
    ranker = fitted(read_choices(pd.DataFrame(-seen, columns=IDS).rank(axis=1), ranks=IDS))
    assert ranker.predict().corr(TRUTH) > 0.97


def test_the_sharpness_of_sharp_answers_is_the_crowds_and_not_each_annotators():
    ranker = fitted(choices("ranks", answers(600, dict.fromkeys("abcde", 3))))
    assert 0.9 < ranker.predict().std() < 1.2
    assert ranker.compare(["item 16"], ["item 13"]) == pytest.approx(0.92, abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["best", "ranks"])
def test_the_fast_engine_agrees_with_the_sampler(kind):
    fast = fitted(choices(kind))
    sampled = fitted(choices(kind), inference="nuts", chains=2, draws=400)
    ours, theirs = (each.scores() / each.predict().std() for each in (fast, sampled))
    gap = (ours["score"] - ours["score"].mean()) - (theirs["score"] - theirs["score"].mean())
    assert (gap / theirs["std"]).abs().max() < 0.4
    assert (ours["std"] / theirs["std"]).mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(
        fast.annotators()["reliability"], sampled.annotators()["reliability"], atol=0.04
    )
    assert (fast.trust()["p_ignored"] - sampled.trust()["p_ignored"]).abs().mean() < 0.05


@pytest.mark.parametrize("as_pairs", [False, True])
@pytest.mark.parametrize("trust", [None, "mixture"])
def test_a_loyal_minority_is_not_reversed(trust, as_pairs):
    table = pd.read_csv(FAULTS / "loyal_buyers.csv")
    if as_pairs:
        table = table.rename(columns={"best": "winner"}).melt(["annotator", "winner"], value_name="loser")
        table = table[table["winner"] != table["loser"]].drop(columns="variable")
    ranker = fitted(table, trust=trust)
    scores = ranker.scores()
    assert scores.loc["oak", "score"] > scores.loc["yew", "high"]
    assert scores.loc["oak", "score"] < scores.loc["elm", "score"]
    assert ranker.annotators()["reliability"].min() > 0.5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The chains may not")
def test_a_loyal_minority_is_not_reversed_under_nuts():
    scores = fitted(pd.read_csv(FAULTS / "loyal_buyers.csv"), inference="nuts", chains=1, draws=50).predict()
    assert scores["elm"] > scores["oak"] > scores["yew"]


def test_a_minority_that_always_rejects_one_item_is_not_reversed():
    table = pd.read_csv(FAULTS / "loyal_buyers.csv").rename(columns={"best": "worst"})
    scores = fitted(
        read_choices(table, items=list(table)[1:5], worst="worst", annotator="annotator")
    ).predict()
    assert scores["elm"] < scores["oak"] < scores["yew"]


def test_tying_does_not_sink_an_item():
    table = pd.read_csv(FAULTS / "tied_block.csv")
    scores = fitted(read_choices(table, ranks=list(table))).predict()
    same = scores[["same1", "same2", "same3", "same4"]]
    assert ((same - scores["ash"]).abs() < 0.2 * np.ptp(scores)).all()
    assert scores["elm"] > same.max() and same.min() > scores["yew"]


def test_items_below_a_ranking_of_the_top_few_are_unranked_and_not_equal():
    table = answers()
    table[RANKS] = table[RANKS].clip(upper=2)
    top_one, best = (fitted(choices(kind, table)).scores() for kind in ("ranks", "best"))
    pd.testing.assert_frame_equal(top_one, best, atol=0.01)
