"""Ordinary Pyro in a story: a known answer, or an error that names the cause and the rewrite."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special

import unbraid
from unbraid import InputError, models

pytestmark = pytest.mark.filterwarnings("ignore:The chains may not", "ignore:arviz.loo")

N = 20
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.normal(size=N)
both = pytest.mark.parametrize(
    "features", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["featureless", "features"]
)


def play(margin, count=800):
    """Simulated games, where `margin(left, right)` is the log odds that the left item wins."""
    random = np.random.default_rng(1)
    left = np.arange(count) % N
    right = (left + random.integers(1, N, count)) % N
    won = random.random(count) < special.expit(margin(left, right))
    return pd.DataFrame({"left": left, "right": right, "winner": np.where(won, "left", "right")})


def features_of(u):
    random = np.random.default_rng(2)
    return np.column_stack([u + 0.3 * random.normal(size=N), random.normal(size=N)])


VOTES = play(lambda left, right: TRUTH[left] - TRUTH[right])


@pytest.fixture(scope="module")
def fit(rovae):
    def fit(model, features, votes=VOTES, truth=TRUTH, columns=None, **arguments):
        quick = {"trust": "none", "chains": 1, "draws": 150, "max_steps": 40 if features else None}
        ranker = rovae(model=model, **quick | arguments)
        return ranker.fit(features_of(truth) if features else None, votes, **(columns or {}))

    return fit


def draws_of(ranker, name):
    return ranker.to_arviz(150, var_names=[name]).posterior[name].values[0]


def correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


class Story(models.ROVAEModel):
    """A story whose `score` gives the scores."""

    def latents(self, **context):
        return {"u": self.score(**context), "v": pyro.sample("v", self.prior_v())}


class Centred(Story):
    def score(self):
        return pyro.sample("u", dist.Normal(3.0, 2.0))


class NonCentred(Story):
    def score(self):
        return 3 + 2 * pyro.sample("noise", dist.Normal(0.0, 1.0))


@both
def test_a_non_centred_story_has_the_posterior_of_the_centred_one(fit, features, tmp_path):
    ranker = fit(NonCentred, features)
    found = ranker.scores()
    wanted = fit(Centred, features).scores()
    assert found["score"].mean() == pytest.approx(3, abs=0.6)
    np.testing.assert_allclose(*(t["score"] - t["score"].mean() for t in (found, wanted)), atol=0.15)
    assert found["std"].mean() == pytest.approx(wanted["std"].mean(), rel=0.15)
    np.testing.assert_allclose(draws_of(ranker, "u"), 3 + 2 * draws_of(ranker, "noise"), atol=1e-5)
    ranker.save(tmp_path)
    pd.testing.assert_frame_equal(unbraid.load(tmp_path, model=NonCentred).scores(), found)


@pytest.mark.slow
def test_new_items_and_the_networks_follow_scores_that_are_computed(fit):
    ranker = fit(NonCentred, True, max_steps=150)
    new = np.array([[1.5, 0.0], [-1.5, 0.0]])
    assert ranker.compare(new[:1], new[1:])[0] > 0.85
    x = features_of(TRUTH)
    assert set(ranker.encode(x)) == {"u", "v"}
    assert np.shape(ranker.decode(ranker.encode(x))) == x.shape
    guide = ranker.guide_.eval()
    encoded = guide.encoder_u(guide.features(torch.tensor((x - x.mean(0)) / x.std(0)).float())).mean.detach()
    assert correlation(encoded, TRUTH) > 0.8


class KnownByWhere(Story):
    def score(self, known):
        return torch.where(known.isnan(), pyro.sample("u", self.prior_u()), known)


class KnownByMask(Story):
    def score(self, known):
        return pyro.sample("u", self.prior_u(), obs=known, obs_mask=~known.isnan())


@both
@pytest.mark.parametrize("story", [KnownByWhere, KnownByMask])
def test_items_of_known_score_keep_it_and_set_the_level_of_the_others(fit, story, features):
    known = np.where(np.arange(N) < 8, TRUTH + 1, np.nan)
    ranker = fit(story, features, columns={"extra": {"known": known}})
    if features:
        new = ranker.scores(np.zeros((2, 2)), extra={"known": np.array([5.0, np.nan])})
        np.testing.assert_allclose(new["score"], [5, 1], atol=0.4)
    table = ranker.scores()
    np.testing.assert_allclose(table["score"][:8], known[:8], atol=1e-5)
    np.testing.assert_allclose(table["std"][:8], 0, atol=1e-5)
    error = table["score"][8:] - (TRUTH[8:] + 1)
    assert abs(error.mean()) < 0.25 and (error.abs() < 3.5 * table["std"][8:]).all()


class TwoKinds(Story):
    def score(self):
        kind = pyro.sample("kind", dist.Bernoulli(0.3))
        return pyro.sample("u", dist.Normal(3 * kind, 0.5))


KIND = np.arange(N) < 6
BY_KIND = 3 * KIND + 0.5 * TRUTH


@both
def test_each_items_discrete_latent_is_summed_out_and_then_drawn(fit, features):
    votes = play(lambda left, right: BY_KIND[left] - BY_KIND[right])
    ranker = fit(TwoKinds, features, votes, BY_KIND)
    kind = draws_of(ranker, "kind")
    assert np.abs(kind.mean(0) - KIND).max() < 0.3
    assert ranker.predict().mean() == pytest.approx(BY_KIND.mean(), abs=0.3)
    if features:
        np.testing.assert_allclose(ranker.predict(np.array([[3.0, 0.0], [0.0, 0.0]])), [3, 0], atol=0.6)


class Switch(models.ROVAEModel):
    def margin(self, z, pairs):
        margin = super().margin(z, pairs)
        if pyro.sample("at_home", dist.Bernoulli(0.5)):
            return margin + 0.6
        return margin


@both
@pytest.mark.parametrize("at_home", [0, 1])
def test_a_story_may_branch_on_a_shared_discrete_latent(fit, features, at_home):
    votes = play(lambda left, right: TRUTH[left] - TRUTH[right] + 0.6 * at_home)
    ranker = fit(Switch, features, votes, draws=40)
    assert draws_of(ranker, "at_home").mean() == pytest.approx(at_home, abs=0.05)
    item = features_of(TRUTH)[:1] if features else [0]
    assert ranker.outcomes(item, item)["win"][0] == pytest.approx(special.expit(0.6 * at_home), abs=0.01)


class Flips(models.ROVAEModel):
    def margin(self, z, pairs):
        with pyro.plate("flips", len(pairs)):
            flipped = pyro.sample("flipped", dist.Categorical(torch.tensor([0.9, 0.1])))
        return torch.tensor([1.0, -1.0])[flipped] * 3 * super().margin(z, pairs)


@both
def test_each_votes_discrete_latent_follows_bayess_rule(fit, features):
    def margin(left, right):
        return special.logit(0.1 + 0.8 * special.expit(3 * (TRUTH[left] - TRUTH[right])))

    votes = play(margin)
    ranker = fit(Flips, features, votes, draws=60, validation_fraction=0)
    lead = (TRUTH[votes["left"]] - TRUTH[votes["right"]]) * np.where(votes["winner"] == "left", 1, -1)
    flipped = draws_of(ranker, "flipped").mean(0)
    assert flipped[lead < -2].mean() > 0.9 and flipped[lead > 2].mean() < 0.02


def lapsing(margin, vote, annotator, alpha):
    with pyro.plate("votes", margin.shape[-1]):
        looked = pyro.sample("looked", dist.Bernoulli(0.8))
        with pyro.poutine.scale(scale=alpha):
            pyro.sample("vote", dist.Bernoulli(logits=looked * margin), obs=vote)


@both
def test_a_trust_components_discrete_latent_needs_no_mark(fit, features):
    votes = play(
        lambda left, right: special.logit(0.1 + 0.8 * special.expit(5 * (TRUTH[left] - TRUTH[right])))
    )
    ranker = fit(None, features, votes, parts={"trust": lapsing}, chains=None, draws=None)
    items = features_of(TRUTH) if features else np.arange(N)
    best, worst = items[[TRUTH.argmax()]], items[[TRUTH.argmin()]]
    assert ranker.outcomes(best, worst)["win"][0] == pytest.approx(0.9, abs=0.01)


class Skills(models.ROVAEModel):
    """Each item has two correlated skills, and a game calls for one of them."""

    def forward(self, **batch):
        super().forward(root=pyro.sample("root", dist.LKJCholesky(2, 1.0)), **batch)

    def latents(self, root, **context):
        skills = pyro.sample("u", dist.MultivariateNormal(torch.zeros(2), scale_tril=root))
        return {"u": skills.mean(-1), "skills": skills}

    def margin(self, z, pairs, skill, **context):
        return z["skills"][pairs[:, 0], skill] - z["skills"][pairs[:, 1], skill]


@pytest.mark.slow
@both
def test_a_vector_of_skills_with_a_prior_on_their_correlation(fit, features):
    skills = np.column_stack([TRUTH, 0.9 * TRUTH + 0.4 * RANDOM.normal(size=N)])
    skill = np.arange(1200) // 600
    votes = play(lambda left, right: skills[left, skill] - skills[right, skill], 1200)
    ranker = fit(Skills, features, votes, columns={"vote_extra": {"skill": skill}})
    assert correlation(ranker.predict(), skills.mean(1)) > 0.93
    assert draws_of(ranker, "root")[:, 1, 0].mean() == pytest.approx(correlation(*skills.T), abs=0.2)
    np.testing.assert_allclose(draws_of(ranker, "u_raw").mean(-1), draws_of(ranker, "u"), atol=1e-5)
    if features:
        x = features_of(TRUTH)
        assert ranker.encode(x)["skills"].shape == (N, 2)
        assert np.shape(ranker.decode(ranker.encode(x))) == x.shape


class Bounded(Story):
    def forward(self, **batch):
        super().forward(width=pyro.sample("width", dist.LogNormal(0.0, 1.0)), **batch)

    def score(self, width):
        return pyro.sample("u", dist.Uniform(-width, width))


def test_bounds_that_a_latent_sets_hold_while_the_networks_train(fit):
    truth = np.linspace(-3, 3, N)
    ranker = fit(Bounded, True, play(lambda left, right: truth[left] - truth[right]), truth)
    assert np.isfinite(ranker.history_["loss"]).all()
    assert draws_of(ranker, "width").mean() == pytest.approx(3.3, abs=0.7)


def test_other_traits_may_have_any_size_and_support(rovae):
    x = features_of(TRUTH)
    ranker = rovae(parts={"prior_v": lambda: dist.HalfNormal(torch.ones(5)).to_event(1)}).fit(x, VOTES)
    latents = ranker.encode(x)
    assert latents["v"].shape == (N, 5) and (latents["v"] > 0).all()
    assert np.shape(ranker.decode(latents)) == x.shape


def test_svi_sums_a_discrete_latent_out_too(fit):
    votes = play(lambda left, right: TRUTH[left] - TRUTH[right] + 0.6)
    ranker = fit(Switch, False, votes, inference="svi", max_steps=150, chains=None, draws=None)
    assert ranker.posterior_.flat("at_home").mean() > 0.95


@pytest.mark.parametrize(("story", "cause"), [(NonCentred, "computes its scores"), (Bounded, "not fixed")])
def test_svi_refuses_what_it_would_report_wrongly(fit, story, cause):
    with pytest.raises(InputError, match=f"{cause}.*Leave inference"):
        fit(story, False, inference="svi")


class Vector(Story):
    def score(self):
        return pyro.sample("u", dist.Normal(torch.zeros(3), 1.0).to_event(1))


class VectorWithoutEvent(Story):
    def score(self):
        return pyro.sample("u", dist.Normal(torch.zeros(3), 1.0))


class VectorInAPlate(Story):
    def score(self):
        with pyro.plate("skill", 3):
            return pyro.sample("skills", dist.Normal(0.0, 1.0)).mean(0)


class NoScore(models.ROVAEModel):
    def latents(self):
        return {"skill": pyro.sample("skill", dist.Normal(0.0, 1.0))}


class KindInTheScore(Story):
    def score(self):
        return pyro.sample("noise", dist.Normal(0.0, 1.0)) + pyro.sample("kind", dist.Bernoulli(0.5))


class Count(Story):
    def score(self):
        return pyro.sample("u", dist.Normal(pyro.sample("count", dist.Poisson(2.0)), 1.0))


class TakenPlate(models.ROVAEModel):
    def margin(self, z, pairs):
        with pyro.plate("votes", len(pairs)):
            return super().margin(z, pairs) + pyro.sample("luck", dist.Normal(0.0, 1.0))


@pytest.mark.parametrize("features", [False, True], ids=["featureless", "features"])
@pytest.mark.parametrize(
    ("story", "message"),
    [
        (Vector, r"shape \(20, 3\), but an item has one score.*skills.mean"),
        (VectorWithoutEvent, r"'u' does not fit its plate.*to_event\(1\)"),
        (VectorInAPlate, r"'skills' has further axes.*to_event\(1\)"),
        (NoScore, "no scores. Return them from latents"),
        (KindInTheScore, "'kind' cannot be summed out, because the site 'vote' ties.*set only the prior"),
        (Count, "'count' cannot be listed.*Categorical"),
        (TakenPlate, "two sites or plates named 'votes'"),
    ],
)
def test_what_cannot_work_names_the_cause_and_the_rewrite(fit, story, message, features):
    with pytest.raises(InputError, match=message) as raised:
        fit(story, features)
    assert "guide" not in str(raised.value)


def test_a_parameter_in_pyros_store_is_refused_and_not_left_at_its_start():
    class Stored(models.ROVAEModel):
        def margin(self, z, pairs):
            return super().margin(z, pairs) * pyro.param("slope", torch.tensor(1.0))

    with pytest.raises(InputError, match="'slope' lives in Pyro's global parameter store"):
        unbraid.ROVAE(model=Stored, progress=False).fit(None, [[0, 1], [1, 2], [2, 0]])


def test_a_missing_column_is_named():
    class AtHome(models.ROVAEModel):
        def margin(self, z, pairs, home):
            return super().margin(z, pairs) + home

    with pytest.raises(InputError, match=r"was given \(none\): .*'home'"):
        unbraid.ROVAE(model=AtHome, progress=False).fit(None, [[0, 1], [1, 2], [2, 0]])
