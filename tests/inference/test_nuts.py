"""The engine on small Pyro programs whose posteriors are known."""

import threading

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from unbraid import InputError
from unbraid.inference import seeded
from unbraid.inference.ranking.nuts import sampler
from unbraid.inference.ranking.nuts.coordinates import coordinates_for
from unbraid.inference.ranking.nuts.potential import Potential
from unbraid.inference.ranking.nuts.recording import record

SHIPPED_DEPTH = sampler._MOST_DEPTH  # read before conftest.py lowers it


def potential_of(story, **start):
    with seeded(torch.device("cpu"), 0):
        return Potential(story, {}, {name: torch.tensor(value) for name, value in start.items()})


def draws_of(story, count=500, **start):
    draws = sampler.run_chains(potential_of(story, **start), 1, count, 0)
    return {name: values[0] for name, values in draws.items()}


def with_term(term):
    def story():
        z = pyro.sample("z", dist.Normal(torch.zeros(3), 1.0).to_event(1))
        pyro.factor("term", term(z))

    return story


def assigned(z):
    m = 2 * z
    m[m > 4] = 4.0
    return m.sum()


def rescaled(z):
    m = 2 * z
    m[m > 4] = m[m > 4].sqrt()
    return m.sum()


# Each takes another path above 2, which is too far from the start for any check there to see.
TERMS = {
    "max": lambda z: 3 * max(z[0] - 2, 0 * z[0]),
    "if": lambda z: -5 * z[0] if z[0] > 2 else z[1],
    "assignment": assigned,
    "selection and assignment": rescaled,
    "length": lambda z: len(z[z > 2]) * z[1],
    "nonzero": lambda z: len((z > 2).nonzero()) * z[1],
    "integer": lambda z: z[int(z[0].clamp(0, 3) / 2)],
    "tolist": lambda z: sum((z > 2).tolist()) * z[1],
    "numpy": lambda z: float((z > 2).numpy().sum()) * z[1],
    "asarray": lambda z: float(np.asarray(z > 2).sum()) * z[1],
    "equal": lambda z: z[1] if z.clamp(max=2).equal(z) else z[2],
    "where": lambda z: torch.where(z > 2, z**2, z).sum(),
    "fixed where": lambda z: (z.where(torch.ones(3) > 0, z**2) + z.where(torch.ones(3) < 0, 2.0)).sum(),
}


@pytest.mark.parametrize("name", TERMS)
def test_the_gradient_is_the_storys_own_on_every_path(name):
    potential = potential_of(with_term(TERMS[name]), z=[-5.0, -5.0, -5.0])
    assert potential.replayed(potential.start + 0.5) is not None
    for position in np.random.default_rng(0).uniform(0, 4, (12, 3)):
        z = torch.tensor(position, requires_grad=True)
        wanted = dist.Normal(0.0, 1.0).log_prob(z).sum() + TERMS[name](z)
        value, gradient = potential(position)
        assert value == pytest.approx(wanted.item(), abs=1e-4)
        np.testing.assert_allclose(gradient, torch.autograd.grad(wanted, z)[0], atol=1e-4)


def test_chains_find_the_posterior_on_a_branch_that_was_not_recorded():
    def story():
        a = pyro.sample("a", dist.Normal(0.0, 2.0))
        pyro.sample("y", dist.Normal(max(a - 2, 0 * a), 1.0), obs=torch.tensor(5.0))

    grid = np.linspace(-10, 12, 2001)
    weight = stats.norm.pdf(grid, 0, 2) * stats.norm.pdf(5, np.maximum(grid - 2, 0))
    assert draws_of(story, 300, a=0.0)["a"].mean() == pytest.approx(np.average(grid, weights=weight), abs=0.3)


def test_a_failed_factorisation_is_a_divergence():
    def story():
        r = pyro.sample("r", dist.Normal(0.0, 1.0))
        torch.linalg.cholesky(torch.eye(2) + r * (1 - torch.eye(2)))

    draws = draws_of(story, r=0.0)
    assert draws["diverging"].any() and abs(draws["r"]).max() < 1
    assert draws["r"].std() == pytest.approx(stats.truncnorm.std(-1, 1), abs=0.08)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_any_other_error_reaches_the_caller_as_it_was_raised(error, capfd):
    threads = set()

    def story():
        threads.add(threading.current_thread())
        if pyro.sample("z", dist.Normal(10.0, 1.0)) > 8:
            raise error("of the story")

    potential = potential_of(story, z=0.0)
    with pytest.raises(error, match="of the story"):
        sampler.run_chains(potential, 2, 100, 0)
    assert threads == {threading.current_thread()}
    assert "panic" not in capfd.readouterr().err


def test_a_support_follows_the_latent_that_it_depends_on():
    seen = torch.tensor([-4.0, 1.0, 4.5])

    def story():
        width = pyro.sample("width", dist.LogNormal(0.0, 1.0))
        with pyro.plate("items", 3):
            u = pyro.sample("u", dist.Uniform(-width, width))
            pyro.sample("seen", dist.Normal(u, 0.5), obs=seen)

    grid = np.linspace(0.5, 40, 4000)
    inside = [stats.norm.cdf(grid, y, 0.5) - stats.norm.cdf(-grid, y, 0.5) for y in seen.numpy()]
    weight = stats.lognorm.pdf(grid, 1) * np.prod(inside, 0) / grid**3
    draws = draws_of(story, 1000, u=[-4.0, 1.0, 4.5])
    assert (abs(draws["u"]) <= draws["width"][:, None]).all()
    assert draws["width"].mean() == pytest.approx(np.average(grid, weights=weight), abs=0.4)


@pytest.mark.slow
def test_a_correlation_matrix_is_drawn_from_its_prior():
    def story():
        pyro.sample("factor", dist.LKJCholesky(3, torch.tensor(2.0)))

    assert potential_of(story).replayed(np.ones(3)) is not None
    factor = draws_of(story, 1000)["factor"]
    matrix = factor @ factor.transpose(0, 2, 1)
    np.testing.assert_allclose(matrix.diagonal(0, 1, 2), 1, atol=1e-5)
    np.testing.assert_allclose(
        matrix[:, [0, 0, 1], [1, 2, 2]].var(0), 1 / 6, atol=0.03
    )  # 1 / (2 eta + d - 1)


def sometimes():
    if pyro.sample("z", dist.Normal(0.0, 1.0)) > 0:
        pyro.sample("other", dist.Normal(0.0, 1.0))


@pytest.mark.parametrize(
    ("story", "z", "message"),
    [
        (sometimes, -1.0, "'other' on some of its branches"),
        (sometimes, 1.0, "'other' on some of its branches"),
        (lambda: pyro.sample("count", dist.Poisson(3.0)), 0.0, "the latent 'count'"),
        (with_term(lambda z: (z - 100).log().sum()), [0.0] * 3, r"sites \['term'\] is not finite"),
        (with_term(lambda z: (0 * z).sqrt().sum()), [0.0] * 3, "gradient is not finite"),
    ],
)
def test_what_cannot_be_sampled_is_named(story, z, message):
    with pytest.raises(InputError, match=message):
        draws_of(story, 100, z=z)


def test_long_trajectories_cross_a_narrow_ridge_at_the_shipped_depth(monkeypatch):
    monkeypatch.setattr(sampler, "_MOST_DEPTH", SHIPPED_DEPTH)

    def story():
        z = pyro.sample("z", dist.Normal(torch.zeros(2), 1.0).to_event(1))
        pyro.sample("gap", dist.Normal(z[0] - z[1], 0.01), obs=torch.tensor(0.0))

    draws = sampler.run_chains(potential_of(story), 2, 300, 0)
    r_hat, effective = sampler.convergence(draws["z"])
    assert r_hat.max() < 1.05 and effective.min() > 60 and not draws["diverging"].any()
    assert draws["z"].std() == pytest.approx(0.5**0.5, rel=0.15)


def league(known=False, n=10):
    """Scores whose differences from their mean are seen sharply, times an unknown sharpness."""
    seen = torch.linspace(-1.5, 1.5, n)

    def story():
        log_sharpness = pyro.sample("log_sharpness", dist.Normal(0.0, 1.0))
        with pyro.plate("items", n):
            u = pyro.sample("u", dist.Normal(0.0, 1.0))
            pyro.sample("seen", dist.Normal(log_sharpness.exp() * (u - u.mean()), 0.02), obs=seen)
        if known:
            pyro.sample("known", dist.Normal(u[0], 0.001), obs=seen[0])

    return potential_of(story, u=seen.tolist(), log_sharpness=0.0), seen.numpy()


def test_the_flat_level_and_scale_mix_quickly_and_keep_their_posterior():
    potential, seen = league()
    draws = sampler.run_chains(potential, 2, 500, 0)
    flat = np.stack([draws["u"].mean(-1), draws["log_sharpness"]], -1)
    assert sampler.convergence(flat)[1].min() > 250
    grid = np.linspace(-3, 3, 601)
    variance = np.exp(2 * grid) + 0.02**2
    weight = stats.norm.pdf(grid) * variance ** (-9 / 2) * np.exp(-(seen @ seen) / variance / 2)
    mean = np.average(grid, weights=weight)
    np.testing.assert_allclose(flat.mean((0, 1)), [0, mean], atol=0.04)
    spread = np.average((grid - mean) ** 2, weights=weight) ** 0.5
    np.testing.assert_allclose(flat.std((0, 1)), [0.1**0.5, spread], rtol=0.12)


def test_the_gradient_in_level_and_scale_is_that_of_the_density():
    coordinates = coordinates_for(league()[0])

    def density(point):
        position = coordinates.position(point)
        return coordinates.density(point, np.sin(position).sum(), np.cos(position))

    point = coordinates.start + np.random.default_rng(0).normal(0, 0.3, 13)
    slopes = [(density(point + step)[0] - density(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(13)]
    np.testing.assert_allclose(density(point)[1], slopes, atol=1e-4)


def test_a_known_score_keeps_the_plain_coordinates():
    potential = league(known=True)[0]
    assert coordinates_for(potential).start is potential.start


def test_a_constant_has_converged():
    draws = np.random.default_rng(0).normal(size=(2, 50, 2)) * [0, 1] + 3
    r_hat, effective = sampler.convergence(draws)
    assert (r_hat[0], effective[0]) == (1, 100) and r_hat[1] < 1.1


@pytest.mark.parametrize("size", [3, 2000])
def test_numpy_stands_in_for_small_and_large_operations(size):
    mask = torch.arange(size) % 3 == 0

    def function(x):
        both = torch.stack([x.where(mask, x.exp()), torch.where(mask, 0.0, x.sigmoid())], -1)
        unused = torch.where(mask, (-abs(x) - 1).log(), x).where(~mask, 1.0)
        return both.logsumexp(-1), both.log_softmax(-1), torch.nn.functional.softplus(x), unused

    replay = record(function, torch.zeros(size))
    x = torch.linspace(-30, 30, size)
    with np.errstate(all="ignore"):
        for found, wanted in zip(replay(x.numpy()), function(x), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)
