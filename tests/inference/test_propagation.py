"""The pieces of expectation propagation, against exact answers."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy import linalg, special, stats

from unbraid import models
from unbraid.inference.ranking.ep import propagation, solver
from unbraid.inference.ranking.ep.gaussian import Graph
from unbraid.inference.ranking.ep.vote_factors import Ascent, VoteFactors
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.quadrature import gaussian_points
from unbraid.models.rovae.scores import ScorePrior


def test_the_points_integrate_moments_and_a_step_at_zero():
    mean, std = torch.linspace(-3, 3, 13, dtype=torch.float64), torch.full((13,), 0.7, dtype=torch.float64)
    z, weight = gaussian_points(mean, std)
    for power, moment in enumerate([1, 0, 1, 0, 3]):
        np.testing.assert_allclose((weight * z**power).sum(0), moment, atol=1e-3)
    np.testing.assert_allclose((weight * (mean + std * z < 0)).sum(0), stats.norm.cdf(-mean / 0.7), atol=2e-3)


@pytest.mark.parametrize("exact", [True, False])
def test_the_gaussian_is_that_of_dense_algebra(exact):
    """On a tree, with repeated and reversed pairs, the way for many items is exact too."""
    random, n = np.random.default_rng(0), 30
    tree = np.column_stack([np.arange(1, n), random.integers(np.arange(1, n))])
    pairs = np.concatenate([tree, tree[:9, ::-1]])
    h, prior, residual = random.normal(size=(n, 3)), np.array([[0.3, 0, 0], [0.5, 0.2, 0.1]]), 0.4
    precision, shift = random.uniform(-0.1, 2, len(pairs)), random.normal(size=len(pairs))
    graph = Graph(h, pairs)
    for _ in range(8):
        found = graph.solve(prior, residual, precision, shift, exact)

    differences = np.eye(n)[pairs[:, 0]] - np.eye(n)[pairs[:, 1]]
    before = np.linalg.inv(h * prior[1] @ h.T + residual * np.eye(n))
    covariance = np.linalg.inv(before + differences.T * precision @ differences)
    mean = covariance @ (before @ h @ prior[0] + differences.T @ shift)
    tolerance = 1e-8 if exact else 0.02
    np.testing.assert_allclose(found.mean, mean, atol=tolerance)
    np.testing.assert_allclose(
        found.margin_variance, np.diag(differences @ covariance @ differences.T), rtol=tolerance
    )
    variance = ((found.slope @ found.weights_root) ** 2).sum(1) + (
        found.own.diagonal() if exact else found.own
    )
    np.testing.assert_allclose(variance, covariance.diagonal(), rtol=tolerance)


@pytest.mark.parametrize("exact", [True, False])
def test_the_effects_of_covariates_join_the_gaussian(exact):
    random, n = np.random.default_rng(0), 12
    tree = np.column_stack([np.arange(1, n), random.integers(np.arange(1, n))])
    pairs = np.concatenate([tree, tree[:, ::-1], tree])
    h, covariates = random.normal(size=(n, 1)), random.normal(size=(len(pairs), 2))
    prior = np.array([[0.0, 0, 0], [0.5, 2, 1]])
    precision, shift = random.uniform(0.1, 2, len(pairs)), random.normal(size=len(pairs))
    graph = Graph(h, pairs, covariates=covariates)
    for _ in range(8):
        found = graph.solve(prior, 0.4, precision, shift, exact)

    scores = np.column_stack([np.eye(n), h])
    margins = np.column_stack([scores[pairs[:, 0]] - scores[pairs[:, 1]], covariates])
    covariance = np.linalg.inv(
        np.diag(1 / np.r_[np.full(n, 0.4), prior[1]]) + margins.T * precision @ margins
    )
    mean = covariance @ margins.T @ shift
    close = partial(np.testing.assert_allclose, atol=1e-8 if exact else 0.02)
    close(found.weights_mean, mean[n:])
    close(found.weights_root @ found.weights_root.T, covariance[n:, n:])
    close(found.margin_mean, margins @ mean)
    close(found.margin_variance, np.diag(margins @ covariance @ margins.T))


@pytest.mark.parametrize("exact", [True, False])
def test_families_share_their_residuals(exact):
    """Each family meets the next through one pair, so that there is still no loop."""
    random, families = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 2, 3, 3])
    pairs = np.array([[0, 3], [4, 5], [5, 6]])
    h, prior = random.normal(size=(8, 2)), np.array([[0.0, 0], [0.5, 0.2]])
    precision, shift = random.uniform(1, 3, 3), random.normal(size=3)
    same = families[:, None] == families
    graph = Graph(h, pairs, families)
    for _ in range(8):
        found = graph.solve(prior, [np.full(8, 0.1), 0.1 + 0.4 * same.sum(1)], precision, shift, exact)

    scores = np.column_stack([np.eye(8), h])  # of the residuals and the weights
    margins = scores[pairs[:, 0]] - scores[pairs[:, 1]]
    before = np.linalg.inv(linalg.block_diag(0.1 * np.eye(8) + 0.4 * same, np.diag(prior[1])))
    covariance = np.linalg.inv(before + margins.T * precision @ margins)
    mean = covariance @ margins.T @ shift
    squares = (covariance + np.outer(mean, mean))[:8, :8]
    average = same / same.sum(1)
    expected = [squares.diagonal(), (average @ squares @ average).diagonal()]
    np.testing.assert_allclose(found.mean, scores @ mean, atol=1e-5 if exact else 0.02)
    np.testing.assert_allclose(found.residual_squares, expected, rtol=1e-5 if exact else 0.03)


def propagated(trust, pairs, rounds):
    n = pairs.max() + 1
    votes = Observations({"pairs": pairs, "vote": np.ones(len(pairs), np.float32)}, n)
    model = models.ScoreModel(ScorePrior(False, torch.zeros(0), learn_spread=False), trust)
    factors = VoteFactors(trust, votes, torch.device("cpu"))
    return propagation.propagate(model, factors, np.zeros((n, 0)), rounds, Ascent(model)).gaussian


def test_differences_have_their_exact_spread_also_between_groups_that_hardly_meet():
    pairs = np.array(6 * [[0, 1]] + 4 * [[1, 0]] + 7 * [[2, 3]] + 5 * [[3, 2]] + [[1, 2]])
    found = propagated(models.FullTrust(), pairs, 30)

    u = np.random.default_rng(0).normal(size=(200_000, 4))
    weights = special.softmax(special.log_expit(u[:, pairs[:, 0]] - u[:, pairs[:, 1]]).sum(1))
    np.testing.assert_allclose(found.mean, weights @ u, atol=0.02)
    np.testing.assert_allclose(found.own, np.cov(u.T, aweights=weights), atol=0.015)


def test_many_items_get_nearly_the_posterior_of_few(toy, monkeypatch):
    def fit():
        return propagated(models.MixtureTrust(600), toy.pairs, 40)

    exact = fit()
    monkeypatch.setattr(solver, "EXACT_ITEMS", 0)
    monkeypatch.setattr(solver, "_EXACT_ROUNDS", 0)
    local = fit()
    assert local.own.ndim == 1
    assert np.corrcoef(local.mean, exact.mean)[0, 1] > 0.995
    assert np.median(local.margin_variance / exact.margin_variance) == pytest.approx(1, abs=0.2)
