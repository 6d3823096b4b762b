import arviz as az
import numpy as np
import pytest
from scipy import special, stats

import unbraid
from unbraid.analysis.containers import write_netcdf


def dims(dataset):
    return {name: variable.dims[2:] for name, variable in dataset.data_vars.items()}


def latents(dataset):
    """`dims`, without the parameters of the scores' prior and of the prior on `w`."""
    parameters = ("share_logits", "raw_power", "logit_family_share", "log_loc_and_scale")
    return {name: axes for name, axes in dims(dataset).items() if name not in parameters}


def margins(data):
    u, votes = data.posterior["u"], data.constant_data
    return (u.sel(item=votes["winner"].values).values - u.sel(item=votes["loser"].values).values)[0]


@pytest.mark.filterwarnings("ignore:arviz.loo")
@pytest.mark.parametrize("objective", ["default", "paper"])
def test_gaussian_trust_round_trips_through_netcdf(toy, rovae, objective, tmp_path):
    ranker = rovae(trust="gaussian", max_steps=30, objective=objective).fit(toy.features, toy.votes)
    write_netcdf(ranker.to_arviz(400), tmp_path / "posterior.nc")
    data = az.from_netcdf(tmp_path / "posterior.nc")
    assert dims(data.posterior) == dims(data.prior)
    assert latents(data.posterior) == {"u": ("item",), "w": ("comparison",), "s": ("comparison",)}
    assert latents(data.log_prior) == {"u": ("item",), "w": ("comparison",)}
    assert data.posterior["item"].values.tolist() == list(ranker.predict().index)
    assert data.posterior.attrs["inference_method"] == "variational"
    np.testing.assert_allclose(data.posterior["u"].mean(("chain", "draw")), ranker.predict(), atol=0.05)
    s, w = data.posterior["s"].values[0], data.posterior["w"].values[0]
    np.testing.assert_allclose(s, w**2, rtol=1e-3, atol=1e-3)
    assert (np.abs(s.mean(0) - ranker.trust()["s_mean"]) < 6 * s.std(0) / np.sqrt(len(s))).all()
    assert float(data.prior["u"].std()) == pytest.approx(1, abs=0.15)
    prior = ranker.posterior_.trust.prior_w()
    loc, scale = prior.loc.item(), prior.scale.item()
    expected = np.exp(data.prior["log_loc_and_scale"][..., 0]).mean() if objective == "default" else loc
    assert float(data.prior["w"].mean()) == pytest.approx(float(expected), abs=0.03)
    np.testing.assert_allclose(data.log_prior["w"][0], stats.norm.logpdf(w, loc, scale), atol=1e-3)
    nodes = stats.norm.ppf((np.arange(2000) + 0.5) / 2000, loc, scale)[:, None, None]
    chance = special.expit(nodes**2 * margins(data)[:3]).mean(0)
    np.testing.assert_allclose(np.exp(data.log_likelihood["vote"][0, :3]), chance, atol=0.01)
    assert len(az.summary(data, var_names=["u"], kind="stats")) == 60


@pytest.mark.filterwarnings("ignore:arviz.loo")
@pytest.mark.parametrize("featureless", [False, True])
def test_the_mixtures_log_likelihood_sums_out_the_switch(toy, rovae, featureless):
    ranker = rovae(trust="mixture", reliability_prior=(4, 1), max_steps=30)
    data = ranker.fit(None if featureless else toy.features, toy.votes).to_arviz(400)
    assert dims(data.posterior) == dims(data.prior)
    assert latents(data.posterior) == {"u": ("item",), "reliability": ("annotator",), "log_sharpness": ()}
    assert float(data.prior["reliability"].mean()) == pytest.approx(0.8, abs=0.02)
    reliability = data.posterior["reliability"]
    np.testing.assert_allclose(reliability[0].mean("draw"), ranker.annotators()["reliability"], atol=0.02)
    np.testing.assert_allclose(data.log_prior["reliability"], stats.beta.logpdf(reliability, 4, 1), atol=1e-3)
    r = reliability.sel(annotator=toy.annotator).values[0]
    right = special.expit(ranker.posterior_.trust.order.log_sharpness.exp().item() * margins(data))
    chance = r * right + (1 - r) * (1 - right)
    np.testing.assert_allclose(np.exp(data.log_likelihood["vote"][0]), chance, atol=1e-4)
    repeated = data.posterior_predictive["vote"][0] == data.observed_data["vote"]
    np.testing.assert_allclose(repeated.mean("draw"), chance.mean(0), atol=0.12)


def test_votes_stand_in_their_own_order_with_their_columns_and_held_out_marks(toy, rovae):
    votes = toy.sided_votes().assign(prompt=np.arange(600) % 3, u="clash")
    ranker = rovae(trust="mixture", max_steps=30, validation_fraction=0.2).fit(None, votes)
    data = ranker.to_arviz(200)
    facts, observed = data.constant_data, data.observed_data["vote"].values
    assert observed.tolist() == votes["winner"].map({"right": 0, "left": 1, "tie": 2}).tolist()
    assert facts["left"].values.tolist() == votes["left"].astype(str).tolist()
    assert facts["prompt"].values.tolist() == votes["prompt"].astype(str).tolist()
    assert facts["u_given"].values[0] == "clash"
    assert (facts["held_out"].values == ranker.held_out_).all() and ranker.held_out_.any()
    for outcome in range(3):
        replicated = (data.posterior_predictive["vote"] == outcome).mean()
        assert float(replicated) == pytest.approx(np.mean(observed == outcome), abs=0.05)
    table = ranker.trust()
    assert table["side"].fillna("tie").tolist() == votes["winner"].tolist()
    assert table["prompt"].tolist() == votes["prompt"].astype(str).tolist()


@pytest.mark.filterwarnings("ignore:Estimated shape", "ignore::unbraid.InputWarning")
def test_arviz_compares_trust_models_on_votes_with_ties(toy, rovae):
    fits = {
        name: rovae(trust=name, max_steps=40).fit(None, toy.sided_votes()) for name in ("none", "mixture")
    }
    draws = {name: ranker.to_arviz(500) for name, ranker in fits.items()}
    assert az.compare(draws).index[0] == "mixture"
    by_vote = getattr(az.loo(draws["none"], pointwise=True), "elpd_i" if az.__version__ >= "1" else "loo_i")
    assert float(by_vote.mean()) == pytest.approx(fits["none"].log_likelihood().mean(), abs=0.01)


def test_draws_of_an_encoder_that_learned_the_votes_warn_against_loo(toy, rovae):
    ranker = rovae(objective="paper").fit(toy.features, toy.pairs)
    with pytest.warns(UserWarning, match="arviz.loo .* cross_validate_votes|unbraid.cross_validate_votes"):
        ranker.to_arviz(2)


def test_draws_can_be_limited_and_come_in_batches(toy, rovae, monkeypatch):
    monkeypatch.setattr("unbraid.base.export._NUMBERS_AT_ONCE", 300)
    ranker = rovae().fit(toy.features, toy.pairs)
    data = ranker.to_arviz(11, var_names=["v", "s"], items=["7", "3"], votes=[5])
    assert {name: v.shape for name, v in data.posterior.data_vars.items()} == {
        "v": (1, 11, 2, 16),
        "s": (1, 11, 1),
    }
    assert data.posterior["item"].values.tolist() == ["7", "3"]
    assert data.posterior["comparison"].values.tolist() == [5]
    assert len(np.unique(data.posterior["v"][0, :, 0, 0])) == 11
    with pytest.raises(unbraid.InputError, match="'q' is unknown"):
        ranker.to_arviz(2, var_names=["q"])


def test_ties_are_observed_and_predicted(toy, rovae):
    votes = toy.votes.assign(tie=toy.votes.index % 4 == 0)
    data = rovae(trust="mixture").fit(None, votes).to_arviz(5)
    observed, facts = data.observed_data["vote"].values, data.constant_data
    assert (observed == np.where(votes["tie"], 2, facts["left"].values == facts["winner"].values)).all()
    assert set(observed) == {0, 1, 2}  # without sides, the order of a pair owes nothing to its outcome
    assert set(np.unique(data.posterior_predictive["vote"])) == {0, 1, 2}


def test_diva(toy, diva, tmp_path):
    classifier = diva().fit(toy.features, toy.some_y, toy.domains)
    write_netcdf(classifier.to_arviz(300), tmp_path / "posterior.nc")
    data = az.from_netcdf(tmp_path / "posterior.nc")
    assert set(data.posterior.data_vars) == {"z_d", "z_x", "z_y", "p_y", "y"}
    assert data.posterior["p_y"].dims == ("chain", "draw", "item", "class")
    assert data.observed_data["label"].values.tolist() == ["" if y < 0 else str(y) for y in toy.some_y]
    np.testing.assert_allclose(
        data.posterior["z_y"][0].mean("draw"), classifier.encode(toy.features)["z_y"], atol=0.1
    )

    classifier.save(tmp_path / "model")
    loaded = unbraid.load(tmp_path / "model")
    with pytest.raises(unbraid.InputError, match="X="):
        loaded.to_arviz()
    assert loaded.to_arviz(4, X=toy.features, var_names="y", rows=[1, 2]).posterior["y"].shape == (1, 4, 2)
