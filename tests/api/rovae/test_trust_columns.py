"""Trust components that read columns of the votes, and columns that name items. All votes are simulated."""

import warnings

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

import unbraid
from unbraid import models
from unbraid.base.extras import Extras
from unbraid.data.batches import PairBatches, Store
from unbraid.experiments.rovae import recipes
from unbraid.experiments.rovae.grid import pairs_by
from unbraid.experiments.rovae.stories import simulate

pytestmark = pytest.mark.filterwarnings("ignore:The chains", "ignore:arviz.loo")
SHORT = {"chains": 1, "draws": 60, "max_steps": None}


def hurried(random, n=20, count=600):
    """Votes of which those under two seconds are coin tosses."""
    u = 2 * random.normal(size=n)
    left, right = pairs_by("random", u, count, random).T
    seconds = random.lognormal(1, 1, count)
    left_won = random.random(count) < special.expit((seconds > 2) * (u[left] - u[right]))
    winner = np.where(left_won, "left", "right")
    return u, pd.DataFrame({"left": left, "right": right, "winner": winner, "seconds": seconds})


class SlowIsSharp(models.Trust):
    def forward(self, margin, vote, annotator, alpha, seconds):
        with pyro.plate("votes", margin.shape[-1]):
            w = pyro.sample("w", dist.Normal(0.1 + (seconds > 2), 0.1))
            with pyro.poutine.scale(scale=alpha):
                pyro.sample("vote", dist.Bernoulli(logits=w**2 * margin), obs=vote)


@pytest.mark.slow
@pytest.mark.parametrize("trust", [recipes.by_time, SlowIsSharp()], ids=["function", "with w"])
def test_every_answer_follows_the_column_that_a_component_names(rovae, trust, tmp_path):
    u, votes = hurried(np.random.default_rng(0), count=1200)
    rovae(parts={"trust": trust}, **SHORT).fit(None, votes, vote_extra=["seconds"]).save(tmp_path)
    ranker = unbraid.load(tmp_path, parts={"trust": trust})
    assert stats.spearmanr(ranker.predict(), u).statistic > 0.9
    s = ranker.trust()["s_mean"]
    assert s[votes["seconds"] < 1].mean() < 0.3 * s[votes["seconds"] > 5].mean()
    pair = [u.argmax()], [u.argmin()]
    quick, slow = (ranker.outcomes(*pair, vote_extra={"seconds": t})["win"].item() for t in (0.1, 20))
    assert quick < 0.7 < 0.9 < slow
    data = ranker.to_arviz(20)
    again = (data.posterior_predictive["vote"] == data.observed_data["vote"]).mean(("chain", "draw"))
    assert (
        again[(votes["seconds"] < 1).to_numpy()].mean()
        < again[(votes["seconds"] > 5).to_numpy()].mean() - 0.15
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Under SVI", "ignore::unbraid.CollapseWarning")
@pytest.mark.parametrize("inference", ["auto", "svi"])
def test_networks_train_on_a_component_with_a_column(rovae, inference):
    u, votes = hurried(np.random.default_rng(0))
    x = np.column_stack([u, np.random.default_rng(1).normal(size=len(u))])
    more = {"chains": 1, "draws": 30} if inference == "auto" else {}
    ranker = rovae(parts={"trust": SlowIsSharp()}, inference=inference, max_steps=30, **more)
    ranker.fit(x, votes, vote_extra=["seconds"])
    assert stats.spearmanr(ranker.predict(x + 0.01), u).statistic > 0.5
    assert ranker.to_arviz(3, var_names=["u", "s"]).posterior["s"].shape == (1, 3, 600)
    assert len(ranker.trust()) == 600


def test_a_column_that_a_component_names_must_be_given(rovae):
    with pytest.raises(unbraid.InputError, match=r"'seconds'.*vote_extra"):
        rovae(parts={"trust": recipes.by_time}).fit(None, hurried(np.random.default_rng(0))[1])


def test_a_question_without_that_column_says_what_it_needs(rovae):
    votes = hurried(np.random.default_rng(0), n=4, count=30)[1]
    ranker = rovae(parts={"trust": recipes.by_time}, chains=1, draws=4).fit(
        None, votes, vote_extra=["seconds"]
    )
    for ask in (ranker.outcomes, ranker.compare):
        with pytest.warns(unbraid.InputWarning, match=r"'seconds'.*vote_extra"):
            ask([0], [1])
        with warnings.catch_warnings(action="error", category=unbraid.InputWarning):
            ask([0], [1], vote_extra={"seconds": 3.0})


def test_cross_validation_gives_a_component_the_columns_that_it_names(rovae):
    votes = hurried(np.random.default_rng(0), n=4, count=30)[1].assign(unread=1.0)
    rankers = {"timed": rovae(parts={"trust": recipes.by_time}, chains=1, draws=4), "stock": rovae()}
    table = unbraid.cross_validate_votes(rankers, None, votes, folds=2, vote_extra=["seconds", "unread"])
    assert table["votes"].to_dict() == {"timed": 30, "stock": 30}


def signed(margin, vote, annotator, alpha):
    with pyro.plate("annotator", 8):
        slope = pyro.sample("slope", dist.Normal(1.0, 1.5))
    with pyro.plate("votes", margin.shape[-1]):
        own = pyro.sample("own", dist.Normal(slope[..., annotator], 0.2))
        with pyro.poutine.scale(scale=alpha):
            pyro.sample("vote", dist.Bernoulli(logits=own * margin), obs=vote)


@pytest.mark.slow
def test_chains_of_a_component_with_a_mirror_mode_start_the_right_way_round(rovae):
    random = np.random.default_rng(0)
    u = random.normal(size=15)
    pairs = pairs_by("random", u, 600, random)
    who = np.where(random.random(600) < 0.65, 0, random.integers(1, 8, 600))
    first_won = random.random(600) < special.expit(np.where(who, 3, -3) * (u[pairs[:, 0]] - u[pairs[:, 1]]))
    winner, loser = np.where(first_won, pairs.T, pairs.T[::-1])
    votes = pd.DataFrame({"annotator": who, "winner": winner, "loser": loser})
    ranker = rovae(trust="none", parts={"trust": signed}, **SHORT).fit(None, votes)
    assert stats.spearmanr(ranker.predict(), u).statistic > 0.9
    table = ranker.trust()
    assert (table["s_low"] >= 0).all() and table["s_mean"][who == 0].min() > 0.5


@pytest.mark.parametrize("cells", [["11,4", "6,5", "2"], ["11,4", "6,5", "2,0", "NA"], ["11.4", "6.5", "2"]])
def test_a_column_of_a_file_holds_the_same_numbers_under_either_decimal_mark(tmp_path, cells):
    path = tmp_path / "votes.csv"
    path.write_text("winner;loser;Time (s)\n" + "".join(f"a;b;{cell}\n" for cell in cells))
    for column in (unbraid.data.read_votes(path).extra["Time (s)"], cells):
        columns = {"seconds": column}
        seconds = Extras.learn("vote_extra", columns).arrays(columns, len(cells))["seconds"]
        assert seconds[:3].tolist() == pytest.approx([11.4, 6.5, 2]) and np.isnan(seconds[3:]).all()


def test_a_column_of_the_items_needs_ids_where_only_the_votes_name_them(rovae):
    votes = pd.DataFrame({"winner": ["b", "c"], "loser": ["a", "b"]})
    for column in ([0, 1, 1], pd.Series([0, 1, 1])):
        with pytest.raises(unbraid.InputError, match=r"which item each entry.*items"):
            rovae().fit(None, votes, extra={"style": column})
        with pytest.raises(unbraid.InputError, match="which item each entry"):
            unbraid.cross_validate_votes({"stock": rovae()}, None, votes, extra={"style": column})


def test_a_column_of_ids_arrives_as_positions_and_any_other_as_before():
    ids = ["p2", "p10", "7", "ann"]
    columns = {"mate": ["ann", "p10", "7"], "court": ["clay", "grass", "clay"], "round": ["7", "7", "7"]}
    extras = Extras.learn("vote_extra", columns, ids)
    arrays = {name: values.tolist() for name, values in extras.arrays(columns, 3).items()}
    assert arrays == {"mate": [3, 1, 2], "court": [0, 1, 0], "round": [7, 7, 7]}
    assert extras.on_items(["new", *ids]).arrays({"mate": ["p2"]}, 1, False)["mate"].tolist() == [1]
    with pytest.warns(unbraid.InputWarning, match="'bob' is none"):
        Extras.learn("vote_extra", {"mate": ["ann", "p2", "bob"]}, ids)


def test_a_batch_brings_the_teammates_along():
    random = np.random.default_rng(0)
    players = random.integers(200, size=(50, 3))
    store = Store(np.arange(200, dtype=np.float32)[:, None], torch.device("cpu"))
    columns = {"mate": players[:, 2], "row": np.arange(50)}
    batch = PairBatches(store, players[:, :2], columns, {}, 8, 0, ["mate"])(0)
    shown = batch["x"][torch.column_stack([batch["pairs"], batch["mate"]]), 0]
    np.testing.assert_array_equal(shown, players[batch["row"]])


@pytest.mark.slow
@pytest.mark.parametrize("features", [False, True])
def test_teammates_are_the_players_that_their_names_say(rovae, features):
    found = simulate("teams", 0, items=24, count=500)
    x = None
    if features:
        x = pd.DataFrame({"form": found.u + np.random.default_rng(1).normal(size=24)})
        x.index = [f"player {k}" for k in range(24)]
    ranker = rovae(trust="none", model=recipes.Teams, **SHORT | {"max_steps": 10 if features else None})
    ranker.fit(x, found.votes, **found.columns)
    assert stats.spearmanr(ranker.predict(), found.u).statistic > 0.9
    if features:
        low, high = ranker.predict(pd.DataFrame({"form": [-2.0, 2.0]}))
        assert low < high


@pytest.mark.slow
def test_a_few_known_scores_put_the_rest_on_their_scale(rovae, recwarn):
    found = simulate("known scores", 0)
    table = (
        rovae(trust="none", model=recipes.Anchored, **SHORT).fit(None, found.votes, **found.columns).scores()
    )
    np.testing.assert_allclose(table["score"][:4], found.u[:4], rtol=1e-5)
    assert np.abs(table["score"] - found.u).mean() < 4.5
    assert not any("R-hat nan" in str(each.message) for each in recwarn)
