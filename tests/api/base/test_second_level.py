"""The code and the flow that draw pictures."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import nn

import unbraid
from unbraid import models, networks
from unbraid.base import drawing
from unbraid.data import InputError, InputWarning
from unbraid.guides.flow import FlowGuide
from unbraid.inference import Objective, Settings, draws, seeded, train
from unbraid.inference.svi.muon import orthogonalised
from unbraid.models.flow import FlowModel


def squares(n=200):
    """A square on the left or the right, which is the item, of a brightness `t`, which is the factor."""
    random = np.random.default_rng(0)
    t = random.uniform(0.3, 1, n)
    left = np.arange(n) % 2 == 0
    x = np.zeros((n, 8, 8), np.float32)
    x[left, 2:6, :4] = t[left, None, None]
    x[~left, 2:6, 4:] = t[~left, None, None]
    pairs = random.integers(n, size=(1000, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return x, t, left, np.where(np.diff(t[pairs]) < 0, pairs, pairs[:, ::-1])


class Towards(nn.Module):
    """The exact velocity from N(0, 1) to N(factor, 1)."""

    def forward(self, point, time, factors):
        t, mean = time[:, None, None, None], factors[:, :, None, None]
        return mean + (2 * t - 1) / (t**2 + (1 - t) ** 2) * (point - t * mean)


def test_a_counterfactual_under_a_known_flow_moves_the_mean_and_keeps_the_noise():
    flow = FlowModel(Towards())
    code = torch.linspace(-2, 2, 8).view(2, 1, 2, 2)
    old, new = torch.tensor([[1.0], [-1.0]]), torch.tensor([[3.0], [0.0]])
    torch.testing.assert_close(flow.noise(code, old), code - old[..., None, None], atol=0.02, rtol=0)
    t = flow.turning_point
    still_open = 1 - t / np.hypot(t, 1 - t)  # of a shift in the mean, by solving the flow from t on
    flow.strongest_push = np.inf
    for guidance in (0.0, 1.0):
        moved = flow.counterfactual(code, old, new, torch.full((2,), guidance))
        expected = code + still_open * (1 + guidance) * (new - old)[..., None, None]
        torch.testing.assert_close(moved, expected, atol=0.05, rtol=0)


def test_guidance_adds_no_more_once_its_push_is_the_strongest():
    flow = FlowModel(Towards())
    old, new = torch.zeros(3, 1), torch.full((3, 1), 4.0)
    moved = flow.counterfactual(torch.zeros(3, 1, 2, 2), old, new, torch.tensor([0.0, 3.0, 30.0]))
    unguided, guided, overguided = moved.mean((1, 2, 3))
    assert unguided < guided < unguided + 2 * flow.strongest_push
    assert overguided == pytest.approx(guided)


def test_the_flows_loss_is_that_of_flow_matching():
    flow = FlowModel(Towards())
    batch = {"code": torch.linspace(-2, 2, 8).view(2, 1, 2, 2), "factors": torch.ones(2, 1)}
    with seeded(0):
        noise, time = (site["value"] for site in draws.sites(FlowGuide(), **batch).values())
    with seeded(0):
        loss = Objective(flow, FlowGuide(), 1)(**batch)[0]
    t = time[:, None, None, None]
    missed = Towards()((1 - t) * noise + t * batch["code"], time, batch["factors"]) - (batch["code"] - noise)
    torch.testing.assert_close(loss, (missed.square() / 2 + np.log(2 * np.pi) / 2).sum())


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_muon_keeps_a_matrixs_directions_and_levels_its_singular_values(shape):
    matrix = torch.tensor(np.random.default_rng(0).normal(size=shape))
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    inner = u.T @ orthogonalised(matrix) @ v.T
    assert 0.6 < inner.diagonal().min() < inner.diagonal().max() < 1.25
    torch.testing.assert_close(inner, inner.diagonal().diag())


def test_a_layer_that_asks_for_muon_takes_its_step_and_no_other():
    class Regression(nn.Linear):
        muon = True

        def forward(self, x):
            pyro.sample("x", dist.Normal(super().forward(x), 1.0).to_event(2), obs=x)

    with seeded(0):
        model, x = Regression(4, 4), torch.randn(9, 4)
    before = model.weight.detach().clone()
    gradient = (x @ before.T + model.bias.detach() - x).T @ x
    settings = Settings(max_steps=1, learning_rate=0.1, one_cycle=False)
    train(model, lambda x: None, lambda index: {"x": x}, settings)
    torch.testing.assert_close(before - model.weight, 0.04 * orthogonalised(gradient), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_traversal_changes_the_factor_and_keeps_the_item(rovae):
    x, _, left, pairs = squares()
    ranker = rovae(max_steps=100, flow_steps=300).fit(x, pairs)
    assert np.mean((ranker.decode(ranker.encode(x)) - x) ** 2) < 0.002
    drawn = ranker.traverse(x[left][:10], 3)
    own = drawn[:, :, 2:6, :4].mean((2, 3))
    assert (own[:, 2] > own[:, 0] + 0.4).all()
    assert drawn[..., 4:].mean() < 0.05
    dim, bright = (ranker.sample(20, u=u, random_state=0) for u in np.quantile(ranker.predict(), [0.1, 0.9]))
    assert bright.mean() > 1.5 * dim.mean()


@pytest.mark.slow
def test_a_swap_changes_the_class_or_the_domain_alone_with_few_labels_too(diva):
    x, t, left, _ = squares()
    bright = t > 0.65
    y = np.where(np.arange(len(x)) % 3 == 0, None, np.where(bright, "bright", "dim"))
    fitted = diva(max_steps=100, flow_steps=400, calibrate=False, augment=False)
    fitted.fit(x, y, np.where(left, "left", "right"))
    some = x[left & ~bright][:20]
    brightened, moved = fitted.swap(some, y="bright"), fitted.swap(some, domain="right")
    assert brightened[:, 2:6, :4].mean() > 0.7
    assert (
        brightened[..., 4:].mean() < 0.1
    )  # guidance leaves a faint ghost, and a square there would give 0.4
    assert 0.3 < moved[:, 2:6, 4:].mean() < 0.65 and moved[..., :4].mean() < 0.05
    assert fitted.sample(20, y="bright", domain="right", random_state=0)[:, 2:6, 4:].mean() > 0.65


def test_fits_that_only_test_train_no_second_level(toy, rovae, diva, monkeypatch):
    monkeypatch.setattr("unbraid.base.second_level.SecondLevel.fit", lambda *args: pytest.fail("trained"))
    unbraid.leave_domains_out(diva(), toy.images, toy.y, toy.domains)
    unbraid.cross_validate_votes({"ours": rovae()}, toy.images, toy.pairs, folds=2)
    with pytest.raises(pytest.fail.Exception):
        diva().fit(toy.images, toy.y)


@pytest.mark.parametrize("shape", [(5, 7), (3, 33, 18), (70, 9, 3), (2, 1, 6)])
def test_images_of_any_shape_are_drawn_in_their_own_form_also_after_loading(toy, rovae, tmp_path, shape):
    x = np.random.default_rng(0).random((60, *shape), np.float32)
    ranker = rovae().fit(x, toy.pairs, toy.domains)
    ranker.save(tmp_path)
    loaded = unbraid.load(tmp_path, device="cpu")
    assert ranker.traverse(x[:2], 2).shape == (2, 2, *shape)
    np.testing.assert_allclose(loaded.traverse(x[:2], 2), ranker.traverse(x[:2], 2), atol=1e-5)
    drawn = loaded.sample(3, domain="north", noise=True, random_state=0)
    assert drawn.shape == (3, *shape) and 0 <= drawn.min() < drawn.max() <= 1


def test_the_detail_is_no_column_of_transform_and_without_it_the_first_level_draws(toy, rovae):
    both = rovae().fit(toy.images, toy.pairs)
    first = rovae(flow_steps=0).fit(toy.images, toy.pairs)
    np.testing.assert_array_equal(both.transform(toy.images), first.transform(toy.images))
    latents = both.encode(toy.images)
    assert list(latents) == ["u", "v", "detail"]
    with pytest.raises(InputError, match="keys"):
        first.decode(latents)
    drawn = both.decode(latents)
    del latents["detail"]
    np.testing.assert_array_equal(both.decode(latents), first.decode(latents))
    assert not np.allclose(drawn, first.decode(latents))


def test_the_papers_objective_and_a_users_own_decoder_have_no_second_level(toy, rovae):
    assert rovae(objective="paper").fit(toy.images, toy.pairs).second_level_ is None
    parts = {"decoder": networks.DenseDecoder((1, 8, 8))}
    assert rovae(parts=parts).fit(toy.images, toy.pairs).second_level_ is None
    assert rovae(parts=parts, flow_steps=2).fit(toy.images, toy.pairs).second_level_ is not None
    with pytest.warns(InputWarning, match="flow_steps"):
        rovae(flow_steps=2).fit(toy.features, toy.pairs)
    with pytest.raises(InputError, match="flow_steps"):
        rovae(flow_steps=-1).fit(toy.images, toy.pairs)


def test_a_warm_start_goes_on_with_the_second_level(toy, rovae):
    ranker = rovae(warm_start=True).fit(toy.images, toy.pairs)
    before = ranker.second_level_.guide.encoder.layers[-1].num_batches_tracked.item()
    ranker.fit(toy.images, toy.pairs).set_params(max_steps=0).fit(toy.images, toy.pairs)
    assert ranker.second_level_.guide.encoder.layers[-1].num_batches_tracked == 2 * before


def test_the_flow_is_given_the_columns_that_a_story_reads(toy, rovae):
    class Shaded(models.ROVAEModel):
        def margin(self, z, pairs, shade, place):
            return super().margin(z, pairs) + shade[pairs[:, 0]].nan_to_num() + place[pairs[:, 0]]

    extra = {"shade": np.where(toy.some_y < 0, np.nan, toy.t), "place": toy.domains}
    ranker = rovae(model=Shaded, inference="svi").fit(toy.images, toy.pairs, extra=extra)
    assert ranker.second_level_.widths == {"place": 2, "shade": 1, "u": 1}
    assert np.isfinite(ranker.traverse(toy.images[:2], 2)).all()


def test_an_unknown_class_is_not_one_hot():
    factors = drawing.as_factors({"y": torch.tensor([1, -1])}, {"y": 2})["y"]
    np.testing.assert_array_equal(factors, [[0, 1], [np.nan, np.nan]])


def test_the_kl_of_a_coordinate_that_ignores_the_item_is_zero(toy, rovae):
    ranker = rovae(latent_dim=2, max_steps=30).fit(toy.features, toy.pairs)
    with torch.no_grad():
        ranker.guide_.encoder_v.linear.weight[[0, 2]] = 0
    kl = ranker.kl_by_coordinate(toy.features)
    assert abs(kl["v_0"]) < 1e-4 < 0.1 < kl["u"]


def test_a_swap_of_the_class_leaves_a_column_as_it_is(toy, diva, monkeypatch):
    class Lit(models.DIVAModel):
        def latents(self, d, y, light):
            z_y = pyro.sample("z_y", self.prior_y(y))
            z_d = pyro.sample("z_d", dist.Normal(light[:, None].expand_as(z_y), 1).to_event(1))
            return {"z_d": z_d, "z_x": pyro.sample("z_x", self.prior_x()), "z_y": z_y}

    fitted = diva(model=Lit, flow_steps=1).fit(toy.images, toy.y, extra={"light": toy.t})
    level = fitted.second_level_
    redraw = level.redraw
    told = []
    monkeypatch.setattr(level, "redraw", lambda *args: told.append(args[1]) or redraw(*args))
    x = toy.images[:4]
    fitted.decode(fitted.encode(x))
    fitted.swap(x, y=fitted.classes_[0])
    fitted.swap(x, extra={"light": 0.25})
    own, other_class, other_light = told
    assert torch.equal(other_class["light"], own["light"])
    assert (other_class["y"][:, 0] == 1).all()
    assert (other_light["light"] == 0.25).all()


@pytest.mark.parametrize(
    ("latents", "message"),
    [
        ({"u": 0.5, "v": np.zeros((4, 3))}, r"\['u'\] has shape \(1,\). Give \(4,\)"),
        ({"u": [0.5], "v": np.zeros(3)}, r"Give \(1, 3\)"),
        ({"u": [np.nan], "v": np.zeros((1, 3))}, r"\['u'\] has a missing"),
    ],
)
def test_latents_that_cannot_be_drawn_are_named(latents, message):
    with pytest.raises(InputError, match=message):
        drawing.checked_latents(latents, {"u": torch.Size(), "v": torch.Size([3])}, torch.device("cpu"))


def test_one_image_with_its_colours_first_is_told_to_add_an_axis():
    x = np.zeros((5, 3, 8, 12), np.uint8)
    with pytest.raises(InputError, match=r"X\[None\]"):
        unbraid.data.Preprocessor.fit(x).transform(x[0])
