import arviz as az
import numpy as np
import pytest
from scipy import special

import unbraid
from unbraid.analysis.containers import write_netcdf


def dims(dataset):
    return {name: variable.dims[2:] for name, variable in dataset.data_vars.items()}


def margins(data):
    u, votes = data.posterior["u"], data.constant_data
    return (u.sel(item=votes["winner"].values).values - u.sel(item=votes["loser"].values).values)[0]


def test_gaussian_trust_round_trips_through_netcdf(toy, rovae, tmp_path):
    ranker = rovae(max_steps=30).fit(toy.features, toy.votes)
    write_netcdf(ranker.to_arviz(400), tmp_path / "posterior.nc")
    data = az.from_netcdf(tmp_path / "posterior.nc")
    assert (
        dims(data.posterior)
        == dims(data.prior)
        == {"u": ("item",), "w": ("comparison",), "s": ("comparison",)}
    )
    assert data.posterior["item"].values.tolist() == list(ranker.predict().index)
    assert data.posterior.attrs["inference_method"] == "variational"
    np.testing.assert_allclose(data.posterior["u"].mean(("chain", "draw")), ranker.predict(), atol=0.05)
    s = data.posterior["s"].values[0]
    assert (np.abs(s.mean(0) - ranker.trust()["s_mean"]) < 5 * s.std(0) / np.sqrt(len(s))).all()
    assert float(data.prior["u"].std()) == pytest.approx(1, abs=0.03)
    assert float(data.prior["w"].mean()) == pytest.approx(10, abs=0.03)
    expected = special.log_expit(data.posterior["s"].values[0] * margins(data))
    np.testing.assert_allclose(data.log_likelihood["vote"][0], expected, atol=1e-3, rtol=1e-4)
    assert len(az.summary(data, var_names=["u"], kind="stats")) == 60


@pytest.mark.parametrize("featureless", [False, True])
def test_the_mixtures_log_likelihood_sums_out_the_switch(toy, rovae, featureless):
    ranker = rovae(trust="mixture", max_steps=30).fit(None if featureless else toy.features, toy.votes)
    data = ranker.to_arviz(400)
    assert dims(data.posterior) == dims(data.prior) == {"u": ("item",), "reliability": ("annotator",)}
    assert float(data.prior["reliability"].mean()) == pytest.approx(0.8, abs=0.02)
    r = data.posterior["reliability"].sel(annotator=toy.annotator).values[0]
    right = special.expit(ranker.model_.trust.order.log_sharpness.exp().item() * margins(data))
    chance = r * right + (1 - r) * (1 - right)
    np.testing.assert_allclose(np.exp(data.log_likelihood["vote"][0]), chance, atol=1e-4)
    np.testing.assert_allclose(data.posterior_predictive["vote"][0].mean("draw"), chance.mean(0), atol=0.12)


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
    assert len(np.unique(data.posterior["s"])) == 11
    with pytest.raises(unbraid.InputError, match="'q' is unknown"):
        ranker.to_arviz(2, var_names=["q"])


def test_ties_are_observed_and_predicted(toy, rovae):
    votes = toy.votes.assign(tie=toy.votes.index % 4 == 0)
    data = rovae(trust="mixture").fit(None, votes).to_arviz(5)
    assert (data.observed_data["vote"].values == 1 + votes["tie"]).all()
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
