"""A third model on the public base class: a linear-Gaussian one, whose answers are known."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoNormal
from scipy import stats
from sklearn.base import clone
from torch import nn

import unbraid
from unbraid.guides import GaussianHead

QUICK = {"random_state": 0, "progress": False, "device": "cpu"}


class FactorModel(nn.Module):
    def __init__(self, columns, dim):
        super().__init__()
        self.dim, self.decoder = dim, nn.Linear(dim, columns)

    def forward(self, x, share):
        with pyro.plate("rows", len(x)), poutine.scale(scale=share):
            z = pyro.sample("z", dist.Normal(x.new_zeros(self.dim), 1).to_event(1))
            pyro.sample("x", dist.Normal(self.decoder(z), 0.5).to_event(1), obs=x)


class FactorGuide(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.encoder = GaussianHead(dim, offset=0.0)

    def forward(self, x, share):
        with pyro.plate("rows", len(x)), poutine.scale(scale=share):
            pyro.sample("z", self.encoder(x))


class Factors(unbraid.PyroEstimator):
    def __init__(self, dim=2, **others):
        super().__init__(**others)
        self.dim = dim

    def build(self, shape):
        return FactorModel(shape[0], self.dim), FactorGuide(self.dim)


def test_it_learns_scores_exports_and_loads(toy, tmp_path):
    X = toy.features
    fitted = clone(Factors(dim=1, max_steps=150, learning_rate=0.1, **QUICK)).fit(X)
    assert list(fitted.history_) == ["loss", "z", "x"]
    assert abs(np.corrcoef(fitted.transform(X)[:, 0], toy.t)[0, 1]) > 0.95

    W, b = (parameter.detach().numpy() for parameter in fitted.model_.decoder.parameters())
    scale = X.std(0)
    exact = stats.multivariate_normal(
        X.mean(0) + scale * b, np.outer(scale, scale) * (W @ W.T + np.eye(3) / 4)
    )
    np.testing.assert_allclose(fitted.score_samples(X, draws=200), exact.logpdf(X), atol=0.1)

    data = fitted.to_arviz(X, 100, rows=range(5))
    assert data.posterior["z"].dims == ("chain", "draw", "item", "z_dim_0")
    assert data.log_likelihood["x"].shape == (1, 100, 5)
    np.testing.assert_allclose(
        data.posterior["z"].mean(("chain", "draw")), fitted.transform(X[:5]), atol=0.15
    )

    fitted.save(tmp_path)
    loaded = Factors.load(tmp_path, device="cpu")
    assert loaded.get_params() == fitted.get_params()
    np.testing.assert_array_equal(loaded.transform(X), fitted.transform(X))
    with pytest.raises(unbraid.InputError, match="holds a Factors"):
        unbraid.load(tmp_path)


def test_a_resumed_fit_ends_as_an_unbroken_one(toy, tmp_path, monkeypatch):
    def fit(**options):
        return Factors(max_steps=10, batch_size=7, **QUICK).fit(toy.features, **options)

    save = unbraid.inference.Checkpoint.save
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(unbraid.inference.Checkpoint, "save", lambda *args: save(*args) or 1 / 0)
        fit(checkpoint=tmp_path / "run", checkpoint_every=4)
    assert fit(checkpoint=tmp_path / "run").history_.equals(fit().history_)


class Line(nn.Module):
    def forward(self, x, share, dose):
        slope = pyro.sample("slope", dist.Normal(0.0, 10.0))
        with pyro.plate("rows", len(x)), poutine.scale(scale=share):
            pyro.sample("x", dist.Normal(slope * dose, 1.0), obs=x[:, 0])


class Regression(unbraid.PyroEstimator):
    raw_values = True

    def build(self, shape):
        model = Line()
        return model, AutoNormal(model)


def test_a_shared_latent_an_autoguide_and_raw_values(tmp_path):
    dose = np.linspace(0, 1, 100)
    X = (3 * dose + np.random.default_rng(0).normal(size=100))[:, None]
    fitted = Regression(max_steps=300, batch_size=50, learning_rate=0.1, **QUICK).fit(X, extra={"dose": dose})
    fitted.save(tmp_path)
    slope = Regression.load(tmp_path).to_arviz(X, 200, extra={"dose": dose}).posterior["slope"]
    precision = dose @ dose + 0.01
    assert slope.mean().item() == pytest.approx(dose @ X[:, 0] / precision, abs=0.1)
    assert slope.std().item() == pytest.approx(precision**-0.5, rel=0.3)
    assert torch.equal(fitted.batch(X, {"dose": dose})["x"], torch.tensor(X).float())


class Known(nn.Module):
    """Its own guide: the first coordinate of `z` follows the dose, and the second ignores it."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(()))

    def forward(self, x, share, dose):
        with pyro.plate("rows", len(x)):
            pyro.sample("kind", dist.Categorical(x.new_ones(3)))
            pyro.sample("z", dist.Normal(dose[:, None] * x.new_tensor([1, 0]) + self.unused, 1).to_event(1))


def test_the_kl_of_each_coordinate():
    class Given(unbraid.PyroEstimator):
        def build(self, shape):
            return Known(), Known()

    dose = np.linspace(-3, 3, 20)
    X, extra = dose[:, None], {"dose": dose}
    kl = Given(max_steps=1, **QUICK).fit(X, extra=extra).kl_by_coordinate(X, extra)
    assert list(kl.index) == ["kind_0", "kind_1", "kind_2", "z_0", "z_1"]
    np.testing.assert_allclose(kl, [np.nan] * 3 + [np.log(1 + dose.var()) / 2, 0], atol=1e-5)
    with pytest.raises(unbraid.InputError, match="plate named 'rows'"):
        Regression(max_steps=1, **QUICK).fit(X, extra=extra).kl_by_coordinate(X, extra)
