"""Ordinary Pyro that asks much of NUTS, through `ROVAE.fit` and on simulated votes."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special

from unbraid import models

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::unbraid.ConvergenceWarning")]

TRUTH = np.linspace(-4, 4, 12)


class Bounded(models.ROVAEModel):
    def forward(self, *args, **kwargs):
        self.width = pyro.sample("width", dist.LogNormal(0.0, 1.0))
        super().forward(*args, **kwargs)

    def latents(self, **context):
        return {"u": pyro.sample("u", dist.Uniform(-self.width, self.width))}


class Factorised(models.ROVAEModel):
    """Cuts its margins off, and has two correlations that the votes say next to nothing about."""

    def margin(self, z, pairs, **context):
        r = pyro.sample("r", dist.Normal(0.0, 0.4))
        own = torch.linalg.cholesky(torch.eye(2) + r * (1 - torch.eye(2)))
        drawn = pyro.sample("factor", dist.LKJCholesky(2, torch.tensor(1.0)))
        margin = (3 + 0.01 * (own[1, 0] + drawn[1, 0])) * super().margin(z, pairs)
        margin[margin > 8] = 8.0
        margin[margin < -8] = -8.0
        return margin


def draws_of(rovae, model):
    random = np.random.default_rng(0)
    pairs = np.array([random.choice(12, 2, replace=False) for _ in range(800)])
    first_won = random.random(800) < special.expit(TRUTH[pairs[:, 0]] - TRUTH[pairs[:, 1]])
    votes = np.where(first_won[:, None], pairs, pairs[:, ::-1])
    ranker = rovae(model=model, trust="none", chains=1, draws=150).fit(None, votes)
    assert np.corrcoef(ranker.predict(), TRUTH)[0, 1] > 0.98
    return ranker.posterior_.draws


def test_the_bounds_of_the_scores_are_learned(rovae):
    assert np.median(draws_of(rovae, Bounded)["width"]) == pytest.approx(4.5, abs=1)


def test_factorisations_and_masked_assignments(rovae):
    draws = draws_of(rovae, Factorised)
    assert abs(draws["r"]).max() < 1 and draws["r"].std() == pytest.approx(0.38, abs=0.12)
    assert draws["factor"][..., 1, 0].std() == pytest.approx(3**-0.5, abs=0.15)
