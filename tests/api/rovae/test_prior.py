"""The prior that ArviZ gets owes nothing to the outcomes of the votes. All votes are simulated."""

import tracemalloc

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import unbraid
from unbraid import models
from unbraid.experiments.rovae import recipes
from unbraid.experiments.rovae.grid import pairs_by, votes_on

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def crowd(reliability, sharpness, design="random", n=30):
    """The same pairs and annotators, whatever the outcomes are."""
    random = np.random.default_rng(0)
    u = random.normal(size=n)
    return u, votes_on(u, pairs_by(design, u, 20 * n, random), sharpness, np.full(6, reliability), random)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"trust": "gaussian"},
        {"trust": "none"},
        {"inference": "svi", "max_steps": 20},
        pytest.param({"inference": "nuts", "chains": 1, "draws": 20}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_clean_and_noisy_votes_give_the_same_prior(rovae, arguments):
    fits = [
        rovae(**{"max_steps": None} | arguments).fit(None, crowd(*each)[1]) for each in ((1, 9), (0.7, 1))
    ]
    clean, noisy = (ranker.to_arviz(20) for ranker in fits)
    parameters = [name for name, values in clean.prior.data_vars.items() if "comparison" not in values.dims]
    assert set(clean.posterior.data_vars) == set(clean.prior.data_vars)
    assert len(parameters) > 1
    for name in parameters:
        assert np.ptp(clean.prior[name].values, axis=1).all()
        np.testing.assert_allclose(clean.prior[name], noisy.prior[name], rtol=1e-4, err_msg=name)


def test_every_learned_parameter_is_exported_and_the_fit_stays_as_it_was(rovae):
    ranker = rovae(max_steps=None).fit(None, crowd(0.9, 5, "neighbours", 80)[1])
    before = {name: value.clone() for name, value in ranker.posterior_.model.state_dict().items()}
    data = ranker.to_arviz(200)
    learned = [path for path, value in ranker.posterior_.model.named_parameters() if value.requires_grad]
    assert {"raw_design_scale", "log_sharpness"} < {path.rpartition(".")[2] for path in learned}
    assert {path.rpartition(".")[2] for path in learned} < set(data.posterior.data_vars)
    for path in learned:
        name = path.rpartition(".")[2]
        assert (data.posterior[name].std("draw") > 0.01).all(), name
        assert (data.posterior[name].std("draw") < 1.3 * data.prior[name].std("draw")).all(), name
    assert stats.kstest(data.prior["log_sharpness"][0], "norm", (np.log(3), 1.5)).pvalue > 0.01
    torch.testing.assert_close(ranker.posterior_.model.state_dict(), before)


def test_the_prior_does_not_know_what_the_networks_learned(rovae):
    u, votes = crowd(1, 9)
    x = np.column_stack([u, np.random.default_rng(1).normal(size=30)])
    data = rovae(max_steps=40).fit(x, votes).to_arviz(150)
    agrees = {
        group: float((data[group]["vote"] == data.observed_data["vote"]).mean())
        for group in ("prior_predictive", "posterior_predictive")
    }
    assert agrees["prior_predictive"] == pytest.approx(0.5, abs=0.05) and agrees["posterior_predictive"] > 0.8
    assert "share_logits" in data.posterior


class Lapses(models.Trust):
    def __init__(self):
        super().__init__()
        self.logit_lapse = torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, margin, vote, annotator, alpha):
        chance = torch.lerp((3 * margin).sigmoid(), torch.tensor(0.5), self.logit_lapse.sigmoid())
        with pyro.plate("votes", margin.shape[-1]), pyro.poutine.scale(scale=alpha):
            pyro.sample("vote", dist.Bernoulli(chance), obs=vote)


def test_an_undeclared_prior_stays_where_its_parameter_started(rovae, tmp_path):
    rovae(parts={"trust": Lapses()}, max_steps=None).fit(None, crowd(1, 9)[1]).save(tmp_path)
    data = unbraid.load(tmp_path, parts={"trust": Lapses()}).to_arviz(100)
    assert float(data.posterior["logit_lapse"].mean()) < -1
    assert float(data.prior["logit_lapse"].mean()) == pytest.approx(1, abs=0.3)


def test_the_prior_can_be_drawn_before_any_vote_is_cast(tmp_path):
    unbraid.ROVAE(reliability_prior=(9, 1)).fit(None, None, items=list("abcde")).save(tmp_path)
    ranker = unbraid.load(tmp_path)
    assert not list(ranker.guide_.parameters())
    data = ranker.to_arviz(200)
    assert "posterior" not in data and {"u", "s", "log_sharpness"} < set(data.prior.data_vars)
    assert float(data.prior["reliability"].mean()) == pytest.approx(0.9, abs=0.02)
    left, right = (data.prior["u"].sel(item=data.constant_data[k].values).values for k in ("left", "right"))
    assert 0.65 < np.mean(data.prior_predictive["vote"].values == (left > right)) < 0.9


def test_a_story_of_ones_own_has_its_prior_before_any_vote():
    group = np.arange(16) % 8
    ranker = unbraid.ROVAE(model=recipes.Grouped).fit(None, None, items=range(16), extra={"group": group})
    prior = ranker.to_arviz(50).prior
    assert (
        np.corrcoef(prior["u"][0].values.ravel(), prior["group_mean"][0].values[:, group].ravel())[0, 1] > 0.7
    )


@pytest.mark.parametrize("many_votes", [10, 10_000])
def test_an_export_is_refused_for_the_sum_of_its_variables_before_it_is_made(rovae, monkeypatch, many_votes):
    ranker = rovae(max_steps=None).fit(None, crowd(0.9, 3)[1])
    monkeypatch.setattr("unbraid.base.export._NUMBERS_AT_ONCE", 1)
    monkeypatch.setattr("unbraid.rovae.export._MANY_VOTES", many_votes)
    tracemalloc.start()
    with pytest.raises(unbraid.InputError, match="fewer draws"):
        ranker.to_arviz(200_000)  # each variable has 120,000,000 numbers at most
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7
