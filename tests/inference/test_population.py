"""The population of domains, on data whose domains are known."""

import numpy as np
import pytest
import torch

from unbraid.data import benchmarks
from unbraid.inference.sites.effects import fit_population
from unbraid.models import DomainPopulation


def fitted(x, d, groups=None):
    n_groups = 1 if groups is None else groups.max() + 1
    return fit_population(
        DomainPopulation.of(x.shape[1:], d.max() + 1, n_groups), x.astype(np.float32), d, groups
    )


@pytest.fixture(scope="module")
def turned():
    digits = benchmarks.rotated_digits([0, 20, 40], per_class=10)
    return digits.x / 255, digits.d // 20, digits.y


def test_it_finds_the_angles_even_of_a_domain_without_labels_and_moves_rows_between_them(turned):
    x, d, y = turned
    population = fitted(x, d, np.where(d == 2, -1, y))
    np.testing.assert_allclose(population.summary()["degrees"], [-20, 0, 20], atol=3)
    first, last = (torch.tensor(x[d == k]).float() for k in (0, 2))
    moved = population.move(first, torch.zeros(100).long(), None, torch.eye(3)[[2] * 100])
    assert (moved - last).square().mean() < 0.1 * (first - last).square().mean()


def test_it_finds_gains_and_offsets_and_no_warp(turned):
    x, y = turned[0][:100], turned[2][:100]
    found = fitted(np.concatenate([x, 0.5 * x + 0.2]), np.repeat([0, 1], 100), np.tile(y, 2)).summary()
    assert found["gain_0"][1] / found["gain_0"][0] == pytest.approx(0.5, abs=0.05)
    assert not found["degrees"].any()


def test_domains_that_differ_in_another_way_keep_their_rows(turned):
    x, y = turned[0][:100], turned[2][:100]
    stripes = 0.3 * (np.arange(16) % 2)
    both = np.concatenate([0.7 * x + stripes, 0.7 * x + stripes[:, None]])
    population, rows = fitted(both, np.repeat([0, 1], 100), np.tile(y, 2)), torch.tensor(both[:100]).float()
    assert (population(rows, torch.zeros(100).long()) - rows).abs().mean() < 0.03


def test_a_table_shift_is_told_from_a_change_in_the_mix_of_groups_and_from_noise():
    random, d = np.random.default_rng(0), np.repeat([0, 1, 2], 1000)
    y = (random.random(3000) < np.array([0.2, 0.5, 0.8])[d]).astype(int)
    x = random.normal(size=(3000, 3)) + np.column_stack([d - 1.0, 3 * y, y * (d - 1.0)])
    x[::10, 0] = np.nan
    population = fitted(x, d, y)
    expected = [[[k, 0, 0], [k, 0, k]] for k in (-1, 0, 1)]
    np.testing.assert_allclose(population.effects[:, :2], expected, atol=0.15)

    torch.manual_seed(0)
    last = torch.full((20_000,), 2)
    moved = population(torch.tensor([[1.0, 0, np.nan]]).expand(20_000, -1), last, last - 1)
    assert moved[:, 2].isnan().all() and moved[:, 0].mean() == pytest.approx(0, abs=0.1)
    spread = population.effects[:, 1, 0].std().item() * (1 + 1 / 3) ** 0.5
    assert moved[:, 0].std() == pytest.approx(spread, rel=0.03)


def test_one_domain_moves_nothing(turned):
    x = torch.tensor(turned[0][:100]).float()
    torch.testing.assert_close(fitted(x.numpy(), np.zeros(100, int))(x, torch.zeros(100).long()), x)


def test_imagined_domains_have_the_fitted_spread_when_a_batch_mixes_only_some():
    torch.manual_seed(0)
    population = DomainPopulation.of((2,), 500)
    effects = torch.randn(500, 1, 2) * torch.tensor([1.0, 3.0])
    population.effects.copy_(effects - effects.mean(0))
    d = torch.arange(100)
    moved = torch.cat([population(population.effects[d, 0], d) for _ in range(200)])
    torch.testing.assert_close(moved.std(0), effects[:, 0].std(0), rtol=0.05, atol=0)
