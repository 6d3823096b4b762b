"""Summing discrete latents out, against sums by hand."""

import itertools

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine

from unbraid.inference.discrete import DiscreteLatents
from unbraid.inference.obs_mask import ProperObsMask

Y = torch.tensor([-1.0, 0.2, 0.9, 2.0, 3.1])


def mixture():
    """One switch, a kind for each row, and continuous latents above and below them."""
    gap = pyro.sample("gap", dist.Normal(2.0, 1.0))
    wide = pyro.sample("wide", dist.Bernoulli(0.3))
    with pyro.plate("rows", len(Y)):
        kind = pyro.sample("kind", dist.Categorical(torch.tensor([0.6, 0.4])))
        z = pyro.sample("z", dist.Normal(gap * kind, 2.0 if wide else 0.7))
        pyro.sample("y", dist.Normal(z, 0.5), obs=Y)


def log_density(program, values):
    return poutine.trace(poutine.condition(program, values)).get_trace().log_prob_sum()


def every_setting(continuous):
    settings = [
        {"wide": torch.tensor(wide), "kind": torch.tensor(kinds)}
        for wide in (0.0, 1.0)
        for kinds in itertools.product((0, 1), repeat=len(Y))
    ]
    return settings, torch.stack([log_density(mixture, continuous | each) for each in settings])


def test_the_sum_has_the_value_and_the_gradient_of_one_over_every_setting():
    continuous = {"gap": torch.tensor(1.7, requires_grad=True), "z": (Y + 0.1).requires_grad_()}
    discrete = DiscreteLatents.find(mixture)
    found = log_density(lambda: discrete.sum_out(mixture), continuous)
    wanted = every_setting(continuous)[1].logsumexp(0)
    torch.testing.assert_close(found, wanted)
    leaves = list(continuous.values())
    torch.testing.assert_close(torch.autograd.grad(found, leaves), torch.autograd.grad(wanted, leaves))


def test_draws_follow_the_posterior():
    continuous = {"gap": torch.tensor(1.7), "z": Y}
    settings, log_joint = every_setting(continuous)
    discrete = DiscreteLatents.find(mixture)
    pyro.set_rng_seed(0)
    draws = [discrete.draw(mixture, continuous) for _ in range(200)]
    for name in ("wide", "kind"):
        wanted = log_joint.softmax(0) @ torch.stack([each[name].float() for each in settings])
        found = torch.stack([draw[name].float() for draw in draws]).mean(0)
        torch.testing.assert_close(found, wanted, atol=0.1, rtol=0)


def test_a_row_with_a_weight_counts_as_that_many_rows():
    def rows(y, weight):
        with pyro.plate("rows", len(y)):
            kind = pyro.sample("kind", dist.Bernoulli(0.3))
            with poutine.scale(scale=weight):
                pyro.sample("y", dist.Normal(kind, 1.0), obs=y)

    def summed(program):
        discrete = DiscreteLatents.find(program)
        return log_density(lambda: discrete.sum_out(program), {})

    torch.testing.assert_close(summed(lambda: rows(Y, 2.0)), summed(lambda: rows(Y.repeat(2), 1.0)))


def moves_bounds():
    pyro.sample("z", dist.Uniform(0.0, 1 + pyro.sample("wide", dist.Bernoulli(0.5))))


def adds_a_site():
    if pyro.sample("present", dist.Bernoulli(0.5)):
        pyro.sample("z", dist.Normal(0.0, 1.0))


def ties_rows():
    with pyro.plate("rows", len(Y)):
        pyro.sample("y", dist.Normal(pyro.sample("kind", dist.Bernoulli(0.5)).roll(1), 1.0), obs=Y)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (moves_bounds, "move the bounds of 'z'"),
        (adds_a_site, "'z' exists only for some values"),
        (ties_rows, "the site 'y' ties its 5 rows together"),
        (lambda: pyro.sample("day", dist.Categorical(torch.ones(365))), "365 values together"),
        (lambda: pyro.sample("on", dist.Bernoulli(torch.ones(9) / 2).to_event(1)), "in a plate"),
    ],
)
def test_a_sum_that_would_be_wrong_or_too_long_is_refused(program, message):
    pyro.set_rng_seed(0)
    assert message in DiscreteLatents.find(program).refusal


def test_obs_mask_gives_a_proper_density_and_a_finite_gradient():
    scale = torch.tensor(1.5, requires_grad=True)
    known = torch.tensor([2.0, torch.nan])
    prior = dist.LogNormal(0.0, scale)

    def program():
        with ProperObsMask(), pyro.plate("rows", 2):
            pyro.sample("z", prior, obs=known, obs_mask=~known.isnan())

    found = log_density(program, {"z_unobserved": torch.tensor([5.0, 3.0])})
    wanted = prior.log_prob(torch.tensor([2.0, 5.0, 3.0])).sum()
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(torch.autograd.grad(found, scale), torch.autograd.grad(wanted, scale))
