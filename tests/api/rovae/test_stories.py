"""The story that a user writes is the story that answers."""

import warnings

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special

import unbraid
from unbraid import InputWarning, models
from unbraid.experiments.rovae import recipes, stories

pytestmark = pytest.mark.filterwarnings("ignore:The chains may not", "ignore:arviz.loo")

N = 20


@pytest.fixture(scope="module")
def fit(rovae):
    def fit(X, votes, columns=None, **arguments):
        steps = {"max_steps": None if X is None else 30}
        return rovae(**{"trust": "none"} | steps | arguments).fit(X, votes, **(columns or {}))

    return fit


class Games:
    """Simulated games, with an `advantage` for the left side and a `coefficient` on the column `lead`."""

    def __init__(self, advantage=0.0, coefficient=0.0, count=800):
        random = np.random.default_rng(0)
        self.u = random.normal(size=N)
        self.x = np.column_stack([self.u + 0.5 * random.normal(size=N), random.normal(size=N)])
        left = np.arange(count) % N
        right = (left + random.integers(1, N, count)) % N
        self.lead = random.normal(size=count)
        margin = self.u[left] - self.u[right] + advantage + coefficient * self.lead
        self.won = random.random(count) < special.expit(margin)
        self.pairs = np.column_stack([left, right])
        self.votes = pd.DataFrame(
            {"left": left, "right": right, "winner": np.where(self.won, "left", "right")}
        )
        self.columns = {"vote_extra": {"home": self.lead}}


PLAIN = Games()


def draws_of(ranker, name):
    return ranker.to_arviz(600, var_names=[name]).posterior[name].values.ravel()


def test_a_prior_on_the_scores_reaches_them_with_features(fit):
    ranker = fit(PLAIN.x, PLAIN.votes, parts={"prior_u": lambda: dist.Normal(100.0, 15.0)})
    assert ranker.inference_.engine == "nuts" and "prior_u" in ranker.inference_.reason
    assert ranker.predict().mean() == pytest.approx(100, abs=10)
    assert np.corrcoef(ranker.predict(), PLAIN.u)[0, 1] > 0.95
    assert ranker.predict(PLAIN.x + 0.1).mean() == pytest.approx(ranker.predict().mean(), abs=1)
    prior = ranker.to_arviz(100, var_names=["u"]).prior["u"]
    assert (float(prior.mean()), float(prior.std())) == pytest.approx((100, 15), abs=1.5)


class OnlySuper(models.ROVAEModel):
    def forward(self, *args, **batch):
        super().forward(*args, **batch)


@pytest.mark.parametrize("X", [None, PLAIN.x], ids=["featureless", "features"])
@pytest.mark.parametrize(
    "change", [{"model": OnlySuper}, {"parts": {"prior_u": lambda: dist.Normal(0.0, 1.0)}}]
)
def test_a_story_that_restates_the_stock_one_gives_the_stock_answer(fit, X, change):
    stock = fit(X, PLAIN.votes, trust="mixture")
    restated = fit(X, PLAIN.votes, trust="mixture", **change)
    assert restated.inference_.engine == "ep"
    tables = [ranker.scores() / ranker.predict().std() for ranker in (restated, stock)]
    pd.testing.assert_frame_equal(*tables, atol=1e-4 if X is None else 0.1)


@pytest.mark.parametrize("trust", ["none", "mixture", "gaussian"])
@pytest.mark.slow
def test_the_two_engines_agree_on_the_stock_story(fit, trust):
    fast = fit(None, PLAIN.votes, trust=trust)
    exact = fit(None, PLAIN.votes, trust=trust, inference="nuts", chains=1, draws=400)
    a, b = np.arange(10), np.arange(10, 20)
    np.testing.assert_allclose(fast.outcomes(a, b), exact.outcomes(a, b), atol=0.03)
    np.testing.assert_allclose(fast.trust()["p_wrong"], exact.trust()["p_wrong"], atol=0.12)
    assert fast.separation_ == pytest.approx(exact.separation_, abs=0.015)


def at_home(margin, vote, annotator, alpha):
    advantage = pyro.sample("advantage", dist.Normal(0.0, 1.0))
    with pyro.plate("votes", margin.shape[-1]), pyro.poutine.scale(scale=alpha):
        pyro.sample("vote", dist.Bernoulli(logits=margin + advantage), obs=vote)


def test_a_trust_component_gets_left_and_right(fit):
    ranker = fit(None, Games(advantage=0.4).votes, parts={"trust": at_home})
    assert draws_of(ranker, "advantage").mean() == pytest.approx(0.4, abs=0.2)
    assert ranker.outcomes([0], [0])["win"][0] == pytest.approx(0.6, abs=0.05)


@pytest.fixture(scope="module")
def with_coefficient(fit):
    games = Games(coefficient=1.0)
    parts = {"prior_u": lambda: dist.Normal(0.0, 1.0)}
    return games, fit(None, games.votes, games.columns, model=recipes.HomeAdvantage, parts=parts)


def test_a_latent_outside_the_plates_has_the_posterior_that_pyros_nuts_gives(with_coefficient):
    games, ranker = with_coefficient
    left, right = torch.tensor(games.pairs.T)

    def by_hand():
        u = pyro.sample("u", dist.Normal(torch.zeros(N), 1.0).to_event(1))
        margin = (
            u[left] - u[right] + pyro.sample("advantage", dist.Normal(0.0, 1.0)) * torch.tensor(games.lead)
        )
        pyro.sample("vote", dist.Bernoulli(logits=margin).to_event(1), obs=torch.tensor(games.won).double())

    pyro.set_rng_seed(0)
    sampler = pyro.infer.MCMC(pyro.infer.NUTS(by_hand), 200, 80, disable_progbar=True)
    sampler.run()
    wanted = {name: values.numpy() for name, values in sampler.get_samples().items()}
    found = draws_of(ranker, "advantage")
    assert found.mean() == pytest.approx(wanted["advantage"].mean(), abs=0.03)
    assert found.std() == pytest.approx(wanted["advantage"].std(), rel=0.25)
    centred = wanted["u"] - wanted["u"].mean(1, keepdims=True)
    np.testing.assert_allclose(ranker.predict() - ranker.predict().mean(), centred.mean(0), atol=0.08)
    np.testing.assert_allclose(ranker.scores()["std"], centred.std(0), rtol=0.3)


def test_every_answer_reads_a_margin_of_ones_own(with_coefficient, tmp_path):
    games, fitted = with_coefficient
    fitted.save(tmp_path)
    ranker = unbraid.load(tmp_path, model=recipes.HomeAdvantage, parts=fitted.parts)
    pd.testing.assert_frame_equal(ranker.trust(), fitted.trust())
    chance = special.expit(2 * draws_of(ranker, "advantage")).mean()
    assert ranker.outcomes([0], [0], vote_extra={"home": 2.0})["win"][0] == pytest.approx(chance, abs=0.01)
    assert ranker.compare([0], [0], vote_extra={"home": -2.0})[0] == pytest.approx(1 - chance, abs=0.01)
    right, turned = (
        ranker.log_likelihood(None, games.votes, vote_extra={"home": s * games.lead}) for s in (1, -1)
    )
    assert right.mean() > ranker.log_likelihood().mean() > turned.mean() + 0.15
    data = ranker.to_arviz(200)
    assert float(data.prior["advantage"].std()) == pytest.approx(1, abs=0.2)
    assert float(data.prior_predictive["vote"].mean()) == pytest.approx(0.5, abs=0.05)


def test_cross_validation_prefers_the_story_with_the_true_margin(rovae):
    games = Games(coefficient=1.0)
    quick = {"trust": "none", "max_steps": None}
    rankers = {
        "stock": rovae(**quick),
        "own": rovae(model=recipes.HomeAdvantage, chains=1, draws=60, **quick),
    }
    table = unbraid.cross_validate_votes(rankers, None, games.votes, folds=2, **games.columns)
    assert table.index[0] == "own" and table.loc["stock", "difference"] < -3 * table.loc["stock", "se"]


def test_the_same_class_serves_with_features_and_needs_no_guide(fit, tmp_path):
    games = Games(coefficient=1.0)
    ranker = fit(games.x, games.votes, games.columns, model=recipes.HomeAdvantage)
    assert draws_of(ranker, "advantage").mean() == pytest.approx(1, abs=0.25)
    assert "advantage" in ranker.history_
    ranker.save(tmp_path)
    loaded = unbraid.load(tmp_path, model=recipes.HomeAdvantage)
    pd.testing.assert_frame_equal(loaded.scores(games.x + 0.1), ranker.scores(games.x + 0.1))


@pytest.mark.parametrize("trust", ["none", "mixture"])
def test_nuts_keeps_the_columns_of_the_items(fit, trust):
    found = stories.simulate("tastes", 0)
    ranker = fit(
        None,
        found.votes,
        found.columns,
        trust=trust,
        model=recipes.Tastes,
        inference="nuts",
        chains=1,
        draws=100,
    )
    taste = ranker.to_arviz(100, var_names=["taste"]).posterior["taste"]
    assert taste.dims[2:] == ("annotator",)
    assert np.corrcoef(taste.mean(("chain", "draw")), found.latents["taste"])[0, 1] > 0.9


class Attention(models.Trust):
    def forward(self, margin, vote, annotator, alpha):
        with pyro.plate("votes", margin.shape[-1]):
            attention = pyro.sample("attention", dist.Beta(4.0, 1.0))
            with pyro.poutine.scale(scale=alpha):
                pyro.sample("vote", dist.Bernoulli(0.5 + attention * (margin.sigmoid() - 0.5)), obs=vote)

    def variables(self, latents, annotator, shared):
        return {"lapse": 1 - latents["attention"]}


def test_a_votes_own_latent_learns_from_that_vote_without_features(toy, fit):
    table = fit(None, toy.votes, parts={"trust": Attention()}).trust()
    # For a sure margin, Bayes's rule gives E[l²] / E[l] = 1/3 if the vote is wrong, and 5/27 if it is right.
    assert 0.26 < table["lapse_mean"][table["p_wrong"] > 0.99].mean() < 1 / 3
    assert table["lapse_mean"][table["p_wrong"] < 0.01].mean() == pytest.approx(5 / 27, abs=0.01)


def test_a_prior_on_w_for_each_annotator_is_exported(fit):
    found = stories.simulate("w by annotator", 1)
    ranker = fit(None, found.votes, parts={"trust": recipes.own_w}, chains=1, draws=100)
    data = ranker.to_arviz(50)
    assert data.posterior["mu_w"].dims[2:] == ("annotator",) and data.posterior["w"].dims[2:] == (
        "comparison",
    )
    assert np.corrcoef(data.posterior["mu_w"].mean(("chain", "draw")), found.latents["mu_w"])[0, 1] > 0.6


@pytest.mark.parametrize("engine", [{}, {"inference": "nuts", "chains": 1, "draws": 60}])
def test_predictive_gives_the_w_of_the_trust_table(toy, fit, engine):
    ranker = fit(None, toy.votes[:300], trust="gaussian", **engine)
    posterior = ranker.posterior_
    pyro.set_rng_seed(0)
    predictive = pyro.infer.Predictive(
        posterior.model, guide=posterior.guide, num_samples=100, return_sites=["w"]
    )
    s = predictive(**posterior.batch())["w"].reshape(100, -1).square().mean(0).numpy()
    table = ranker.trust()
    wrong, right = table["p_wrong"] > 0.9, table["p_wrong"] < 0.1
    for rows in (wrong, right):
        assert s[rows].mean() == pytest.approx(table["s_mean"][rows].mean(), rel=0.2)
    assert s[wrong].mean() < 0.5 * s[right].mean()


class Unread(models.ROVAEModel):
    def margin(self, z, pairs, home):
        pyro.sample("forgotten", dist.Normal(0.0, 1.0))
        return super().margin(z, pairs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": Unread, "columns": PLAIN.columns}, "do not depend on the column 'home'"),
        ({"model": Unread, "columns": PLAIN.columns}, "No vote depends on the latent 'forgotten'"),
        (
            {"model": OnlySuper, "parts": {"likelihood": lambda output: dist.Normal(output, 1.0)}},
            "no effect without features",
        ),
    ],
)
def test_what_cannot_affect_the_answer_gets_a_warning(fit, arguments, message):
    with pytest.warns(InputWarning, match=message):
        fit(None, PLAIN.votes, **arguments)


def test_fit_works_where_gradients_are_switched_off(fit):
    with torch.no_grad():
        quiet = fit(PLAIN.x, PLAIN.votes, trust="mixture")
    pd.testing.assert_frame_equal(quiet.scores(), fit(PLAIN.x, PLAIN.votes, trust="mixture").scores())


def test_columns_by_item_go_by_their_ids_without_features(fit):
    found = stories.simulate("groups", 0)
    shuffled = pd.Series(found.extra["group"]).sample(frac=1, random_state=0)
    quick = {"model": recipes.Grouped, "chains": 1, "draws": 4}
    ranker = fit(None, found.votes, {"extra": {"group": shuffled}}, **quick)
    np.testing.assert_array_equal(ranker.posterior_.data.per_item["group"], found.extra["group"])
    with pytest.raises(unbraid.InputError, match="no entry for the item"):
        fit(None, found.votes, {"extra": {"group": shuffled[1:]}}, **quick)
    with pytest.raises(unbraid.InputError, match=r"columns that it was given \(group, id\)"):
        fit(None, found.votes, {"extra": {"group": shuffled, "id": shuffled}}, model=recipes.HomeAdvantage)


def test_a_column_of_the_votes_in_another_order_is_refused(fit):
    with pytest.raises(unbraid.InputError, match="another order"):
        fit(
            None,
            PLAIN.votes[::-1],
            {"vote_extra": {"home": pd.Series(PLAIN.lead)}},
            model=recipes.HomeAdvantage,
        )


def test_a_term_for_a_side_gets_a_warning_where_the_winner_stands_first(toy, fit):
    quick = {"chains": 1, "draws": 30}
    with pytest.warns(InputWarning, match="winner always stands first"):
        fit(None, toy.votes[:200], parts={"trust": at_home}, **quick)
    with warnings.catch_warnings(action="error", category=InputWarning):
        fit(None, toy.votes[:200], parts={"prior_u": lambda: dist.StudentT(4.0)}, **quick)


class ByKeyword(models.ROVAEModel):
    def forward(self, x, share, pairs, vote=None, annotator=None, **weights):
        with pyro.plate("items", len(share)):
            u = pyro.sample("u", dist.StudentT(4.0))
        self.trust(2 * (u[pairs[:, 0]] - u[pairs[:, 1]]), vote, alpha=1.0, annotator=annotator)


def test_a_trust_component_that_is_called_by_keyword_gets_its_margins_and_the_votes_weights(fit):
    table = pd.DataFrame({"winner": ["a", "b"], "loser": ["b", "a"], "weight": [75.5, 25.5]})
    ranker = fit(None, unbraid.data.read_comparisons(table, weight="weight"), model=ByKeyword, draws=60)
    assert ranker.compare(["a"], ["b"]) == pytest.approx(0.75, abs=0.04)
