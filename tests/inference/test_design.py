"""Ladders, and rows that stand several times. All votes are simulated."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from unbraid.analysis import interval_coverage
from unbraid.experiments.rovae.grid import pairs_by, votes_on
from unbraid.inference.ranking.features import design, slow_modes
from unbraid.inference.ranking.features.cross_fitting import twins_of
from unbraid.models.rovae.families import FamilyNormal
from unbraid.models.rovae.scores import ScorePrior


def ladder(n, reach, count, random):
    first = random.integers(n, size=count)
    second = first + random.integers(1, reach + 1, count)
    return np.column_stack([first, second])[second < n]


def fitted(rovae, u, pairs, sharpness, random, **more):
    first_won = random.random(len(pairs)) < special.expit(sharpness * (u[pairs[:, 0]] - u[pairs[:, 1]]))
    votes = np.where(first_won[:, None], pairs, pairs[:, ::-1])
    return rovae(max_steps=None, **more).fit(None, votes, items=range(len(u))).scores()


def covered(table, u):
    spread = np.sqrt(table["score"].var(ddof=0) + np.mean(table["std"] ** 2))
    truth = table["score"].mean() + spread * stats.zscore(u)
    return np.mean((table["low"] <= truth) & (truth <= table["high"]))


def test_merged_items_give_nearly_the_exact_modes(monkeypatch):
    random = np.random.default_rng(0)
    met = design.opponents(random.permutation(400)[ladder(400, 8, 4000, random)], 400)
    rates, modes = slow_modes.slow_modes(met, 4)
    monkeypatch.setattr(slow_modes, "_EXACT_NODES", 60)
    rough_rates, rough = slow_modes.slow_modes(met, 4)
    np.testing.assert_allclose(rough_rates, rates, rtol=0.3)
    assert abs(np.corrcoef(modes[:, 0], rough[:, 0])[0, 1]) > 0.999


def test_each_ladder_gets_columns_of_its_own_and_random_pairs_get_none():
    random = np.random.default_rng(0)
    anyone = 200 + pairs_by("random", np.zeros(100), 2000, random)
    pairs = np.concatenate([ladder(100, 5, 2000, random), 100 + ladder(100, 5, 2000, random), anyone])
    h, variances = design.design_components(pairs, np.ones(len(pairs)), 301)
    np.testing.assert_allclose(h.T @ h / 100, np.eye(len(variances)), atol=1e-3)
    assert not h[200:].any()
    for rungs, column in zip((slice(100), slice(100, 200)), np.sort(variances.argsort()[-2:]), strict=True):
        assert abs(stats.spearmanr(h[rungs, column], np.arange(100)).statistic) > 0.99


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n", "reach"), [(3000, 10), (20_000, 100)])
def test_a_long_ladder_is_ranked_rightly(rovae, n, reach):
    random = np.random.default_rng(0)
    u = random.normal(size=n)
    table = fitted(rovae, u, np.argsort(u)[ladder(n, reach, 10 * n, random)], 10.0, random)
    assert stats.spearmanr(table["score"], u).statistic > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("sharpness", [1.5, 10.0])
def test_intervals_cover_where_items_meet_only_their_neighbours(rovae, sharpness):
    found = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        u = random.normal(size=100)
        found.append(covered(fitted(rovae, u, pairs_by("neighbours", u, 2000, random), sharpness, random), u))
    assert 0.82 < np.mean(found) < 0.97


def test_the_ends_of_a_sharp_ladder_are_not_squeezed(rovae):
    """The choice of pairs places an item only to within a few rungs, which at the ends lie far apart."""
    found = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        u = random.normal(size=1000)
        found.append(covered(fitted(rovae, u, pairs_by("neighbours", u, 10_000, random), 100.0, random), u))
    assert np.mean(found) > 0.7


def test_leagues_of_unequal_size_are_not_taken_for_a_ladder():
    random = np.random.default_rng(0)
    large, small = (pairs_by("random", np.zeros(n), 20 * n, random) for n in (100, 10))
    pairs = np.concatenate([large, 100 + small, [[0, 100], [1, 101]]])
    h, variances = design.design_components(pairs, np.ones(len(pairs)), 110)
    assert 1 not in variances and abs(np.corrcoef(h[:, 0], np.arange(110) >= 100)[0, 1]) > 0.99


def test_an_item_without_votes_beside_a_ladder_could_stand_anywhere(rovae):
    random = np.random.default_rng(0)
    u = np.r_[np.sort(random.normal(size=150)), 0]
    table = fitted(rovae, u, ladder(150, 8, 3000, random), 5.0, random, trust="none")
    assert stats.spearmanr(table["score"][:150], u[:150]).statistic > 0.98
    assert table["std"].iloc[-1] > 0.7 * table["score"].std()


def test_twins_are_found_however_often_a_row_stands_but_common_kinds_are_none():
    points = np.random.default_rng(0).normal(size=(60, 8))
    for copies in (5, 20):
        subject = np.arange(60).repeat(copies)
        twins = twins_of(points[subject])
        assert len(set(twins)) == len(set(zip(twins, subject, strict=True))) == 60
    assert len(set(twins_of(points[:3].repeat(100, 0)))) == 300


def covariance_of(families, variance, correlation):
    same = (families[:, None] == families).float()
    return variance * (correlation * same + (1 - correlation) * torch.eye(len(families)))


def test_a_family_normal_is_the_gaussian_with_those_correlations():
    torch.manual_seed(0)
    families, loc = torch.tensor([0, 1, 0, 2, 2, 0]), torch.arange(6.0)
    normal = FamilyNormal(loc, torch.tensor(0.5), families, 0.8)
    dense = torch.distributions.MultivariateNormal(loc, covariance_of(families, 0.5, 0.8))
    draws = normal.sample((20_000,))
    torch.testing.assert_close(draws.T.cov(), dense.covariance_matrix, atol=0.02, rtol=0)
    torch.testing.assert_close(normal.log_prob(draws[:9]).sum(1), dense.log_prob(draws[:9]))


@pytest.mark.parametrize("copies", [1, 3])
def test_the_weights_are_integrated_out_exactly(copies):
    torch.manual_seed(0)
    families = torch.arange(10).repeat_interleave(copies)
    h = 10**0.5 * torch.linalg.qr(torch.randn(10, 4))[0][families]
    prior = ScorePrior(True, torch.tensor([3.0, 2.0, 0.5]), False, families.tolist())
    gaps = []
    for _ in range(3):
        torch.nn.init.normal_(prior.share_logits, std=0.5)
        t = torch.randn(len(h))
        means, variances, residual = prior.shares()
        covariance = h[:, 1:] * variances[1:] @ h[:, 1:].T + covariance_of(families, residual, 0.5)
        exact = torch.distributions.MultivariateNormal(h @ means, covariance).log_prob(t) + residual.log()
        gaps.append((prior.log_marginal(t, h) - exact).item())
    assert np.ptp(gaps) < 1e-3


@pytest.mark.slow
def test_rows_that_stand_five_times_count_once_for_new_items(rovae):
    random = np.random.default_rng(1)
    x = random.normal(size=(700, 30))
    u = stats.zscore(x[:, 0] + x[:, 1] + 2 * random.normal(size=700))
    subject = np.arange(100).repeat(5)
    votes = votes_on(u[subject], pairs_by("random", subject, 3000, random), 10.0, np.array([0.9]), random)
    new = rovae(max_steps=100).fit(x[subject], votes).scores(x[100:])
    assert 0.83 < interval_coverage(new["score"], new["std"], u[100:]) < 0.96
