"""LG, CrossGrad, HEX and ADV against answers worked out by hand."""

import numpy as np
import pytest
import torch
from pyro.distributions import Categorical
from torch.nn import functional as F

from unbraid.experiments.diva import rivals
from unbraid.inference import Objective


@pytest.fixture
def case(toy):
    def make(name, steps=0):
        settings = {"objective": "paper", "random_state": 0, "progress": False, "device": "cpu"}
        fitted = rivals.RIVALS[name](max_steps=steps, batch_size=30, augment=False, **settings)
        batch = fitted.fit(toy.images, toy.y, toy.domains).batch(toy.images, toy.y, toy.domains)
        return fitted, batch["x"], batch["d"], batch["y"]

    return make


def assert_loss(fitted, x, d, y, expected):
    found = Objective(fitted.model_, fitted.guide_)(x=x, d=d, y=y)[0]
    torch.testing.assert_close(found, expected)
    parameters = list(fitted.model_.parameters())
    ours, theirs = (torch.autograd.grad(v, parameters, materialize_grads=True) for v in (found, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_the_step_is_the_clipped_gradient():
    w = torch.tensor([1.0, -2.0, 100.0])
    _, moved = rivals.uphill(
        lambda x: Categorical(logits=torch.stack([0 * (x @ w), x @ w], 1)),
        torch.zeros(1, 3),
        torch.tensor([0]),
    )
    torch.testing.assert_close(moved, torch.tensor([[10 / 256, -20 / 256, 0.5]]))


@pytest.mark.parametrize("name", ["LG", "CrossGrad"])
def test_which_gradient_moves_which_networks_rows(case, name):
    fitted, x, d, y = case(name)
    model = fitted.model_
    tasks = [(model.classify, y)] + ([(model.place, d)] if name == "CrossGrad" else [])
    moved = [rivals.uphill(read, x, labels)[1] for read, labels in tasks][::-1]
    terms = (
        read(x).log_prob(t) + read(other).log_prob(t) for (read, t), other in zip(tasks, moved, strict=True)
    )
    assert_loss(fitted, x, d, y, -sum(terms).sum() / 2)


def test_the_co_occurrence_matrix_of_two_pixels():
    texture = rivals.Texture()
    texture.thresholds.data = torch.arange(16.0).view(1, 16, 1).repeat(2, 1, 1)
    expected = torch.zeros(1, 16, 16)
    expected[0, :12, :3] = (
        1  # levels 15 and 3: only the second pixel is darker than its left neighbour, by 12
    )
    torch.testing.assert_close(texture.matrix(torch.tensor([[[[1.0, 0.21]]]])), expected)


def test_hex_trains_on_the_residual_of_a_regression_on_the_texture(case):
    fitted, x, d, y = case("HEX")
    model = fitted.model_.double()
    h, g = model.features(x.double()), model.texture(x.double())
    both, alone = (model.linear(torch.cat([part, g], 1)).detach().numpy() for part in (h, 0 * h))
    left = both - alone @ np.linalg.lstsq(alone, both, rcond=None)[0]
    found = model.losses(x.double(), d, y)["y"]
    torch.testing.assert_close(
        found, F.cross_entropy(torch.tensor(left), y, reduction="none"), atol=1e-4, rtol=0
    )


def test_adv_reverses_the_encoders_gradient_of_the_texture_error(case):
    fitted, x, d, y = case("ADV")
    model = fitted.model_
    h = model.features(x)
    error = (model.adversary(2 * h.detach() - h) - model.texture(x).detach()).square().sum()
    assert_loss(fitted, x, d, y, error - model.classify(x).log_prob(y).sum())


@pytest.mark.parametrize("name", rivals.RIVALS)
def test_each_learns_and_predicts_a_row_whatever_its_batch(toy, case, name):
    fitted = case(name, 150)[0]  # ADV and its adversary take this long to settle
    assert fitted.score(toy.images, toy.y) > 0.6  # chance is a third
    np.testing.assert_allclose(
        fitted.predict_proba(toy.images[:1])[0], fitted.predict_proba(toy.images)[0], atol=1e-5
    )
