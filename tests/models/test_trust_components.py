"""Known answers for what trust components say: stock ones, subclasses and plain functions."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

from unbraid import InputError, InputWarning, models
from unbraid.inference.ranking.ep.fit_ep import score_model
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.trust import integration
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models.rovae.vote_codes import possible_codes
from unbraid.rovae.spec import TRUST

NODES = stats.norm.ppf((np.arange(600) + 0.5) / 600)[:, None]


def plain_full_trust(margin, vote, annotator, alpha):
    with pyro.plate("votes", margin.shape[-1]), pyro.poutine.scale(scale=alpha):
        pyro.sample("vote", dist.Bernoulli(logits=margin), obs=vote)


def as_a_factor(margin, vote, annotator, alpha):
    with pyro.plate("pairs", margin.shape[-1]):
        pyro.factor("won", alpha * torch.nn.functional.logsigmoid(margin))


def lapsing(margin, vote, annotator, alpha):
    with pyro.plate("votes", margin.shape[-1]), pyro.poutine.scale(scale=alpha):
        pyro.sample("vote", dist.Bernoulli(0.1 + 0.8 * torch.sigmoid(3 * margin)), obs=vote)


def plain_absolute(margin, vote, annotator, alpha):
    with pyro.plate("votes", margin.shape[-1]):
        w = pyro.sample("w", dist.Normal(3.0, 0.5))
        with pyro.poutine.scale(scale=alpha):
            pyro.sample("vote", dist.Bernoulli(logits=w.abs() * margin), obs=vote)


class Absolute(models.GaussianTrust):
    def forward(self, margin, vote, annotator, alpha):
        plain_absolute(margin, vote, annotator, alpha)


def over_w(s):
    return lambda m: np.mean([special.expit(s(3 + 0.5 * z) * m) for z in NODES[5::10, 0]], axis=0)


NONE, GAUSSIAN = {"trust": "none"}, {"mu_w": 3.0, "sigma_w": 0.5}
CURVES = {
    "stock": (NONE, special.expit),
    "function": (NONE | {"parts": {"trust": plain_full_trust}}, special.expit),
    "factor": (NONE | {"parts": {"trust": as_a_factor}}, special.expit),
    "lapsing": (NONE | {"parts": {"trust": lapsing}}, lambda m: 0.1 + 0.8 * special.expit(3 * m)),
    "gaussian": (GAUSSIAN, over_w(np.square)),
    "subclass": (GAUSSIAN | {"parts": {"trust": Absolute(3.0, 0.5)}}, over_w(np.abs)),
    "function with w": (GAUSSIAN | {"parts": {"trust": plain_absolute}}, over_w(np.abs)),
}


@pytest.mark.parametrize("inference", ["ep", "svi"])
@pytest.mark.parametrize("case", CURVES)
def test_compare_and_p_wrong_follow_the_components_own_curve(toy, rovae, case, inference):
    arguments, curve = CURVES[case]
    ranker = rovae(max_steps=8, inference=inference, **arguments).fit(None, toy.votes[:150])
    posterior = ranker.posterior_
    mean, std = posterior.fitted.margins(posterior.data.pairs)
    found = ranker.compare(toy.votes["winner"][:150], toy.votes["loser"][:150])
    np.testing.assert_allclose(found, curve(mean + std * NODES).mean(0), atol=0.005)

    wrong = special.ndtr(-mean / std)
    if inference == "ep":
        mean, std = posterior.cavities()
        chance = curve(mean + std * NODES)
        wrong = (chance * (mean + std * NODES < 0)).sum(0) / chance.sum(0)
    np.testing.assert_allclose(ranker.trust()["p_wrong"], wrong, atol=0.02)


@pytest.mark.parametrize(
    ("case", "s"), [("gaussian", np.square), ("subclass", np.abs), ("function with w", np.abs)]
)
def test_the_s_columns_follow_the_components_own_s(toy, rovae, case, s):
    untrained = rovae(max_steps=0, **CURVES[case][0]).fit(None, toy.pairs[:20]).trust()  # q(w) is the prior
    draws = s(3 + 0.5 * NODES)
    expected = [draws.mean(), *np.quantile(draws, [0.05, 0.95]), 0]
    np.testing.assert_allclose(
        untrained.loc[0, ["s_mean", "s_low", "s_high", "p_ignored"]].to_numpy(float),
        expected,
        rtol=0.02,
        atol=1e-3,
    )

    ranker = rovae(max_steps=20, **CURVES[case][0]).fit(None, toy.votes[:40])
    mean, std = ranker.posterior_.cavities()
    weights = special.expit(draws[::5, None] * (mean + std * NODES[::4])).mean(1)
    np.testing.assert_allclose(
        ranker.trust()["s_mean"], (weights * draws[::5]).sum(0) / weights.sum(0), rtol=0.05
    )


@pytest.mark.parametrize("n_grades", [1, 3])
@pytest.mark.parametrize("ties", [False, True])
def test_the_defaults_closed_form_is_its_story(ties, n_grades):
    torch.manual_seed(0)
    trust = models.CrowdTrust(30, 4, ties=ties, side_advantage=True, n_grades=n_grades)
    trust.side_advantage.data.fill_(0.7)
    codes = torch.tensor(possible_codes(n_grades, ties)).float()
    margin, vote, annotator = torch.randn(5, 30), codes[torch.arange(30) % len(codes)], torch.arange(30) % 4
    shared = {name: torch.rand(1, 4) for name in trust.annotator_priors()}
    slab = {"w_raw": torch.tensor(1 + 0.1 * NODES[2::5]).float()}
    expected = integration.given_particles(BoundTrust(trust, vote, annotator, shared), margin, slab).mean(0)
    found = trust.closed_form(margin, vote, annotator, shared)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("habits", [False, True])
@pytest.mark.parametrize("ties", [False, True])
def test_the_mixtures_closed_forms_are_their_stories(ties, habits):
    torch.manual_seed(0)
    trust = models.MixtureTrust(30, 4, ties=ties).for_scores(2.0, habits, habits)
    margin, vote, annotator = torch.randn(5, 30), torch.randint(2 + ties, (30,)).float(), torch.arange(30) % 4
    shared = {name: torch.rand(1, 4) for name in BoundTrust(trust, vote, annotator).latents().shared}
    assert len(shared) == 1 + habits + (habits and ties)
    bound = BoundTrust(trust, vote, annotator, shared)
    torch.testing.assert_close(
        integration.chance(bound, margin), bound.likelihood(margin), atol=1e-5, rtol=1e-4
    )


def test_fair_guesses_turn_a_vote_round_with_one_minus_the_reliability():
    margin, reliability = torch.linspace(-2, 2, 9)[None], torch.linspace(0.05, 0.95, 9)[None]
    mixture = models.MixtureTrust(9, 9)
    found = mixture.closed_form(margin, torch.ones(9), torch.arange(9), {"reliability": reliability})
    torch.testing.assert_close(
        found, torch.lerp((-3 * margin).sigmoid(), (3 * margin).sigmoid(), reliability)
    )


class Attention(models.Trust):
    def forward(self, margin, vote, annotator, alpha):
        with pyro.plate("votes", margin.shape[-1]):
            attention = pyro.sample("attention", dist.Beta(4.0, 1.0))
            with pyro.poutine.scale(scale=alpha):
                pyro.sample("vote", dist.Bernoulli(0.5 + attention * (margin.sigmoid() - 0.5)), obs=vote)

    def variables(self, latents, annotator, shared):
        return {"lapse": 1 - latents["attention"]}


class AttentionPosterior(torch.nn.Module):
    def __init__(self, n_annotators):
        super().__init__()
        self.log_counts = torch.nn.Parameter(torch.tensor([4.0, 1.0]).log().repeat(n_annotators, 1))

    def forward(self, first, second, alpha, annotator):
        with pyro.plate("votes", len(first)):
            pyro.sample("attention", dist.Beta(*self.log_counts[annotator].exp().unbind(-1)))


@pytest.mark.filterwarnings("ignore:arviz.loo")
def test_a_new_component_is_a_class_a_posterior_and_a_line(toy, rovae, monkeypatch):
    monkeypatch.setitem(
        TRUST, "attention", lambda spec: (Attention(), AttentionPosterior(len(spec.votes_per_annotator)))
    )
    ranker = rovae(trust="attention", max_steps=40).fit(toy.features, toy.votes)
    assert len(ranker.guide_.trust_posterior.log_counts.unique(dim=0)) == 4  # it was told the annotators
    lapse = ranker.trust()["lapse_mean"].groupby(toy.flipped).mean()
    assert lapse[True] > 0.21 > 0.2 > lapse[False]  # the prior's mean is 0.2
    assert set(ranker.to_arviz(3).posterior.data_vars) > {"u", "attention", "lapse", "log_spread"}


def test_a_posterior_of_three_arguments_still_works(toy, rovae):
    def posterior(first, second, alpha):
        with pyro.plate("votes", len(first)):
            pyro.sample("w", dist.Normal(9.0, 1.0))

    assert "w" in rovae(parts={"trust_posterior": posterior}).fit(toy.features, toy.votes).history_


def flat(margin, vote, annotator, alpha):
    with pyro.plate("votes", len(margin)), pyro.poutine.scale(scale=alpha):
        pyro.sample("vote", dist.Bernoulli(logits=margin), obs=vote)


def test_a_story_for_one_row_of_margins_is_sampled(toy, rovae):
    ranker = rovae(trust="none", parts={"trust": flat}).fit(None, toy.votes)
    stock = rovae(trust="none", max_steps=None).fit(None, toy.votes)
    assert ranker.inference_.engine == "nuts"
    np.testing.assert_allclose(ranker.scores()[["score", "std"]], stock.scores()[["score", "std"]], atol=0.15)
    np.testing.assert_allclose(ranker.outcomes([0, 1], [2, 3]), stock.outcomes([0, 1], [2, 3]), atol=0.03)


def test_the_guide_of_such_a_story_says_what_it_cannot_answer(toy, rovae):
    with pytest.warns(InputWarning, match=r"margin.shape\[-1\]"):
        ranker = rovae(trust="none", inference="svi", parts={"trust": flat}).fit(toy.features, toy.pairs)
    a, b = toy.features[:5], toy.features[5:10]
    np.testing.assert_allclose(ranker.compare(a, b), ranker.p_better(a, b))
    with pytest.raises(InputError, match="cannot be asked"):
        ranker.outcomes(a, b)


class Lapses:
    def forward(self, margin, vote, annotator, alpha):
        lapsing(margin, vote, annotator, alpha)


class LapsesByMixin(Lapses, models.FullTrust):
    pass


class LapsesBySubclass(models.MixtureTrust):
    forward = Lapses.forward


@pytest.mark.parametrize("trust", [LapsesByMixin(), LapsesBySubclass(9)])
def test_a_new_forward_inherits_no_formula(trust):
    margin = torch.linspace(-2, 2, 9)[None]
    found = integration.chance(BoundTrust(trust, torch.ones(9)), margin)
    torch.testing.assert_close(found, 0.1 + 0.8 * torch.sigmoid(3 * margin))
    assert not trust.has_scale()
    assert trust.for_scores(2.0, True, True) is trust


def test_the_score_model_shares_a_vote_by_a_judges_probability():
    columns = {"pairs": np.array([[0, 1], [2, 1]]), "vote": np.float32([1, 0])}
    votes = Observations(columns | {"vote_probability": np.float32([0.9, 0.6])}, 3)
    model = score_model(models.FullTrust(), None, np.zeros(0), votes, False)
    given = pyro.condition(model, {"u": torch.tensor([1.0, 0.0, 2.0])})
    site = (
        pyro.poutine.trace(given)
        .get_trace(torch.zeros(3, 0), **votes.tensors(torch.device("cpu")))
        .nodes["vote"]
    )
    lead, share = np.array([1.0, -2.0]), np.array([0.9, 0.6])
    expected = share * special.log_expit(lead) + (1 - share) * special.log_expit(-lead)
    np.testing.assert_allclose(site["fn"].log_prob(site["value"]), expected, rtol=1e-5)
