"""The DIVA paper's networks: their sizes, their presets, and their equality with the plain layers."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import unbraid
from unbraid.diva.spec import DIVASpec
from unbraid.experiments.speed.baseline import PlainDIVA
from unbraid.experiments.speed.steps import PAPER, diva_case, made_up_images
from unbraid.networks import upsampling
from unbraid.networks.paper_common import prior_network

each_architecture = pytest.mark.parametrize("name", PAPER)
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="module")
def untrained():
    """Gives a fresh copy of an architecture's objective, and a batch of three rows."""
    cases = {name: diva_case(name, *PAPER[name][:3], rows=3) for name in PAPER}
    return lambda name: copy.deepcopy(cases[name])


def data(name, n=6):
    return made_up_images(n, PAPER[name][0]), np.arange(n) % 2, np.arange(n) % 3


@pytest.mark.parametrize(("name", "count"), [("paper-mnist", 1_858_223), ("paper-malaria", 2_185_795)])
def test_parameter_counts(untrained, name, count):
    assert sum(parameter.numel() for parameter in untrained(name)[0].parameters()) == count


@pytest.mark.parametrize("path", [upsampling.strided, upsampling.winograd])
@pytest.mark.parametrize("shape", [(1, 3, 8, 8), (53, 3, 12, 8)])
def test_upsampling_equals_the_two_layers(path, shape):
    inputs = [torch.randn(size, dtype=torch.float64, requires_grad=True) for size in (shape, (3, 4, 5, 5))]
    found = path(*inputs)
    expected = F.conv_transpose2d(F.interpolate(inputs[0], scale_factor=2), inputs[1])
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)
    slopes = torch.randn_like(expected)
    gradients = [torch.autograd.grad(output, inputs, slopes) for output in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-10)


def test_winograd_rounds_little_in_float32():
    x, weight = torch.randn(1, 128, 12, 12), torch.randn(128, 16, 5, 5)
    exact = upsampling.strided(x.double(), weight.double())
    assert (upsampling.winograd(x, weight) - exact).norm() < 1e-5 * exact.norm()


@each_architecture
def test_a_step_equals_plain_pytorch(untrained, name):
    objective, batch = untrained(name)
    plain = PlainDIVA(name, *PAPER[name][1:3]).double()
    pairs = list(zip(objective.double().parameters(), plain.parameters(), strict=True))
    with torch.no_grad():
        for ours, theirs in pairs:
            theirs.copy_(ours.add_(0.01 * torch.randn_like(ours)))
    share = torch.full_like(batch.pop("share"), 1 / 3, dtype=torch.float64)
    batch |= {"x": batch["x"].double(), "beta": 0.7}

    torch.manual_seed(1)
    found = objective(**batch, share=share)[0]
    torch.manual_seed(1)
    expected = plain(**batch)
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=0)
    (found + expected).backward()
    for ours, theirs in pairs:
        assert (ours.grad - theirs.grad).norm() < 1e-8 * theirs.grad.norm()

    norms = [[m for m in side.modules() if isinstance(m, nn.BatchNorm2d)] for side in (objective, plain)]
    for ours, theirs in zip(*norms, strict=True):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@each_architecture
def test_a_prior_does_not_depend_on_its_batch(untrained, name):
    prior = untrained(name)[0].model.prior_d
    mixed, alike = prior(torch.tensor([0, 1, 2])).mean, prior(torch.tensor([1, 1, 1])).mean
    assert torch.equal(alike[0], mixed[1])
    assert not torch.allclose(mixed[0], mixed[1])
    assert torch.equal(prior.eval()(torch.tensor([1])).mean[0], mixed[1])


def test_a_prior_takes_a_lone_category():
    assert prior_network(1, 4, nn.ReLU())(torch.eye(1)).isfinite().all()


@each_architecture
def test_a_lone_row_trains_and_follows_the_device_of_its_data(untrained, name):
    objective, batch = untrained(name)
    batch = {key: value[:1] if torch.is_tensor(value) else value for key, value in batch.items()}
    batch["labelled"] = torch.tensor([False])
    with torch.device("meta"):
        loss = objective(**batch)[0]
        loss.backward()
        pixels = objective.model.observation({"z": batch["x"].new_zeros(1, 192)})
        made = pixels.mean, pixels.sample()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in objective.parameters())
    assert all(x.is_cpu and x.shape == batch["x"].shape for x in made)


@pytest.mark.parametrize(
    ("name", "epoch", "alpha_d", "gamma"),
    [("paper-mnist", 50, 2000, 3500), ("paper-malaria", 40, 100_000, 75_000)],
)
def test_presets_are_the_papers(diva, name, epoch, alpha_d, gamma):
    preset = unbraid.diva.estimator.ARCHITECTURES[name].defaults(DIVASpec(shape=PAPER[name][0]), 5000, 100)
    assert (preset["max_steps"], preset["warmup_steps"]) == (500 * epoch, 100 * epoch)
    X, y, d = data(name, 12)
    fitted = diva(architecture=name, max_steps=0, batch_size=2).fit(X, y, d)
    assert fitted.weights_ == {"alpha_d": alpha_d, "alpha_y": gamma, "beta": 1}
    settings = fitted.settings_
    assert (settings.learning_rate, settings.one_cycle, settings.weight_decay) == (1e-3, False, 0)
    if name == "paper-malaria":
        assert (preset["augment"], preset["validation_fraction"]) == ("turn", 0.2)
        assert (settings.validate_every, settings.patience) == (5, 100)


def test_beta_rises_once_an_epoch_and_unlabelled_rows_raise_alpha_y(diva):
    seen = []

    class Watched(unbraid.models.DIVAModel):
        def forward(self, **batch):
            seen.append((batch["beta"], batch["alpha_y"]))
            super().forward(**batch)

    X, _, d = data("paper-mnist", 4)
    diva(architecture="paper-mnist", max_steps=5, batch_size=2, model=Watched).fit(X, [0, 1, None, None], d)
    assert seen[-5:] == [(beta, 7000) for beta in (0.01, 0.01, 0.02, 0.02, 0.03)]


@each_architecture
@pytest.mark.parametrize("shape", [(6, 32, 32), (6, 5)])
def test_other_inputs_are_refused_with_a_remedy(diva, name, shape):
    with pytest.raises(unbraid.InputError, match=rf"{name}.*architecture='compact'"):
        diva(architecture=name).fit(np.random.default_rng(0).random(shape), np.arange(6) % 2)


@each_architecture
@each_device
def test_a_saved_model_loads_on_a_cpu(diva, name, device, tmp_path):
    X, y, d = data(name)
    fitted = diva(architecture=name, max_steps=1, batch_size=2, validation_fraction=0.0, device=device)
    fitted.fit(X, y, d).save(tmp_path / "model")
    assert fitted.sample(1, noise=True).shape == X[:1].shape

    def outputs(estimator):
        return estimator.predict_proba(X[:2]), estimator.swap(X[:1], y=1, domain=2)

    loaded = unbraid.load(tmp_path / "model", device="cpu")
    torch.testing.assert_close(outputs(loaded), outputs(fitted), rtol=0, atol=0 if device == "cpu" else 0.01)


@each_architecture
@each_device
def test_bfloat16_stays_close_to_float32(diva, name, device):
    options = {
        "architecture": name,
        "max_steps": 1,
        "batch_size": 1,
        "validation_fraction": 0.0,
        "device": device,
    }
    full, half = (
        diva(**options, bfloat16=flag).fit(*data(name)).history_["x"].item() for flag in (False, True)
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.02)


def test_compiled_networks_give_the_same_losses(diva, monkeypatch):
    graphs, stock_compile = [], torch.compile

    def backend(graph, inputs):  # generating machine code would take minutes
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f: stock_compile(f, backend=backend, fullgraph=True))
    options = {"architecture": "paper-mnist", "max_steps": 2, "batch_size": 2}
    eager, compiled = (
        diva(**options, compile=flag).fit(*data("paper-mnist")).history_ for flag in (False, True)
    )
    torch.compiler.reset()
    assert len(graphs) >= 2
    np.testing.assert_allclose(compiled["loss"], eager["loss"], rtol=1e-3)
