"""Each baseline's penalty against a case with a known answer."""

import math

import numpy as np
import pytest
import torch
from pyro import distributions as dist

from unbraid.experiments.protocol import Bench
from unbraid.experiments.rovae import baselines, methods
from unbraid.inference import Objective


def correlated(n, rho):
    """Standard Gaussian pairs, whose total correlation is -log(1 - rho²) / 2."""
    torch.manual_seed(0)
    return dist.MultivariateNormal(torch.zeros(2), torch.tensor([[1, rho], [rho, 1.0]])).sample((n,))


@pytest.mark.parametrize("rho", [0.0, 0.9])
def test_the_minibatch_estimate_finds_a_gaussians_total_correlation(rho):
    q = dist.Normal(correlated(1500, rho), 0.5)
    expected = -0.5 * math.log(1 - (rho / 1.25) ** 2)  # the posteriors' own variance dilutes rho
    assert baselines.MinibatchTC(100_000)(q.sample(), q) == pytest.approx(expected, abs=0.05)


def test_the_discriminator_finds_a_gaussians_total_correlation():
    z, penalty = correlated(1000, 0.8), baselines.DiscriminatorTC(width=32)
    penalty(z)
    optimizer = torch.optim.Adam(penalty.parameters(), 0.01)
    for _ in range(200):
        optimizer.zero_grad()
        penalty(z).backward()
        optimizer.step()
    assert penalty(z).item() == pytest.approx(-0.5 * math.log(1 - 0.8**2), abs=0.1)


def test_the_encoder_gets_only_the_gradient_of_the_log_odds():
    z, penalty = correlated(50, 0.8).requires_grad_(), baselines.DiscriminatorTC()
    found, expected = (torch.autograd.grad(f(z).mean(), z)[0] for f in (penalty, penalty.discriminator))
    torch.testing.assert_close(found, expected)


def test_hsic_is_the_trace_formula_and_vanishes_on_a_grid():
    z = correlated(40, 0.8).double()
    first, second = (torch.exp(-((column[:, None] - column) ** 2) / 2) for column in z.T)
    centre = torch.eye(40).double() - 1 / 40
    torch.testing.assert_close(baselines.JointHSIC()(z), (first @ centre @ second @ centre).trace() / 40**2)
    assert baselines.JointHSIC()(torch.cartesian_prod(z[:5, 0], z[:5, 1])) == pytest.approx(0, abs=1e-12)


def test_beta_vae_weighs_the_gaussian_kl_by_beta(toy, tmp_path):
    vae = methods.fit(Bench(tmp_path, step_limit=0), "beta-VAE", 4.0, 0, toy.features, toy.pairs)
    batch = vae.batch(np.tile(toy.features, (50, 1)), toy.pairs)
    torch.manual_seed(0)
    terms = Objective(vae.model_, vae.guide_)(**batch)[1]
    q = vae.guide_.encoder_v(vae.guide_.features(batch["x"]))
    kl = 0.5 * (q.mean**2 + q.variance - 1 - q.variance.log()).sum(1).mean()
    assert terms.keys() == {"u", "v", "x"}
    assert terms["v"].item() == pytest.approx(4 * kl.item(), rel=0.02)


@pytest.mark.parametrize("method", methods.UNSUPERVISED)
def test_unsupervised_methods_never_read_who_won(toy, method, tmp_path):
    bench, weight = Bench(tmp_path, step_limit=3), methods.METHODS[method].grid[0]
    one, other = (
        methods.fit(bench, method, weight, 0, toy.images, v) for v in (toy.pairs, toy.pairs[:, ::-1])
    )
    np.testing.assert_array_equal(one.transform(toy.images), other.transform(toy.images))
    assert ("dependence" in one.history_) == (method != "beta-VAE")


def test_the_ranker_learns_from_the_votes_alone(toy, tmp_path):
    ranker = methods.fit(Bench(tmp_path, step_limit=60), "ranker", 0.0, 0, toy.features, toy.pairs)
    np.testing.assert_allclose(ranker.history_["loss"], ranker.history_["vote"], rtol=1e-6)
    assert ranker.score(toy.features, toy.pairs) > 0.9
