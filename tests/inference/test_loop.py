import copy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import nn

import unbraid
from unbraid.inference import Checkpoint, NonFiniteLoss, Settings, train
from unbraid.inference.svi.checkpoints import snapshot
from unbraid.inference.svi.schedules import one_cycle, warm_up

DATA = torch.tensor([1.0, 2.0, 3.0])


class Model(nn.Module):
    def forward(self, data, beta=1.0):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        with pyro.plate("data", len(data)):
            pyro.sample("obs", dist.Normal(mean, 1.0), obs=data)


class Guide(nn.Module):
    def __init__(self):
        super().__init__()
        self.loc, self.log_scale = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def forward(self, data, beta=1.0):
        pyro.sample("mean", dist.Normal(self.loc, self.log_scale.exp()))


def weights_of(estimator):
    return snapshot(nn.ModuleList([estimator.model_, estimator.guide_]))


def test_any_model_and_guide_reach_the_known_posterior():
    guide = Guide()
    history = train(Model(), guide, lambda _: {"data": DATA}, Settings(600, learning_rate=0.05))
    assert guide.loc.item() == pytest.approx(1.5, abs=0.1)
    assert guide.log_scale.exp().item() == pytest.approx(0.5, abs=0.07)
    assert list(history.columns) == ["loss", "mean", "obs"]
    np.testing.assert_allclose(history["loss"], history["mean"] + history["obs"], rtol=1e-5)


@pytest.mark.parametrize(("index", "when"), [(0, "the first step"), (13, "step 14")])
def test_a_non_finite_loss_names_its_term_and_step(index, when):
    def batches(step):
        return {"data": DATA * (float("nan") if step == index else 1.0)}

    with pytest.raises(NonFiniteLoss, match=f"{when}: the term 'obs' is nan"):
        train(Model(), Guide(), batches, Settings(30))


def test_early_stopping_ends_on_the_best_weights():
    guide, scores, seen = Guide(), iter([0.1, 0.9, 0.5, 0.4, 1.0]), []

    def validate():
        seen.append(guide.loc.item())
        return next(scores)

    settings = Settings(100, validate_every=5, patience=2)
    history = train(Model(), guide, lambda _: {"data": DATA}, settings, validate=validate)
    assert history["validation"].dropna().to_dict() == {5: 0.1, 10: 0.9, 15: 0.5, 20: 0.4}
    assert len(history) == 20
    assert guide.loc.item() == seen[1] != seen[-1]


def test_schedules():
    assert [warm_up(step, 4) for step in range(6)] == [0.25, 0.5, 0.75, 1, 1, 1]
    assert [warm_up(step, 4, stair=2) for step in range(5)] == [0.5, 0.5, 1, 1, 1]
    rates = [one_cycle(step, 100) for step in range(100)]
    assert min(rates) > 0
    assert rates[20] == 1 > 100 * rates[-1]


def test_only_beta_warms_up(toy, diva):
    seen = []

    class Watched(unbraid.models.DIVAModel):
        def forward(self, **batch):
            seen.append((batch["beta"], batch["alpha_d"], batch["alpha_y"]))
            super().forward(**batch)

    diva(model=Watched, max_steps=3, warmup_steps=2, beta=4, alpha_d=7, gamma=10).fit(
        toy.features, toy.some_y
    )
    assert seen[-3:] == [(2, 7, 15), (4, 7, 15), (4, 7, 15)]  # Eq. 5: 60 rows, of which 40 are labelled


class Interrupt:
    """An augmentation that changes nothing, and presses Ctrl-C after some batches."""

    def __init__(self, after):
        self.left = after

    def __call__(self, x):
        self.left -= 1
        if self.left < 0:
            raise KeyboardInterrupt
        return x


@pytest.mark.parametrize("kind", ["rovae", "diva"])
def test_a_resumed_fit_ends_as_an_unbroken_one(toy, rovae, diva, kind, tmp_path):
    make, data = (
        (rovae, (toy.images, toy.votes)) if kind == "rovae" else (diva, (toy.images, toy.some_y, toy.domains))
    )
    params = {"max_steps": 12, "validation_fraction": 0.2, "patience": 20}
    options = {"checkpoint": tmp_path / "checkpoint.safetensors", "checkpoint_every": 4}
    with pytest.raises(KeyboardInterrupt):
        make(**params, augment=["shift", Interrupt(10)], random_state=None).fit(*data, **options)
    allowed = 14 if kind == "rovae" else 5  # too few for a fresh start; ROVAE also trains its second stage
    resumed = make(**params, augment=["shift", Interrupt(allowed)], random_state=None).fit(*data, **options)
    unbroken = make(**params, augment="shift", random_state=resumed.seed_).fit(*data)
    torch.testing.assert_close(weights_of(resumed), weights_of(unbroken), rtol=0, atol=0)
    pd.testing.assert_frame_equal(resumed.history_, unbroken.history_)
    np.testing.assert_array_equal(resumed.transform(toy.images), unbroken.transform(toy.images))


def test_a_checkpoint_of_another_run_or_a_damaged_one_is_refused(toy, rovae, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    rovae().fit(toy.features, toy.pairs, checkpoint=path)
    with pytest.raises(unbraid.InputError, match="other alpha"):
        rovae(alpha=3).fit(toy.features, toy.pairs, checkpoint=path)
    with pytest.raises(unbraid.InputError, match="other data"):
        rovae().fit(toy.features, toy.pairs[:, ::-1], checkpoint=path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(unbraid.InputError, match="damaged"):
        Checkpoint(path).header()


def run_with(checkpoint, steps=8, **options):
    settings = Settings(steps, validate_every=2, patience=50)
    return train(Model(), Guide(), lambda _: {"data": DATA}, settings, checkpoint=checkpoint, **options)


def test_no_changed_byte_of_a_checkpoint_goes_unnoticed(tmp_path):
    checkpoint = Checkpoint(tmp_path / "checkpoint", run={"seed": 12})
    run_with(checkpoint, steps=2)
    whole = checkpoint.path.read_bytes()
    for position in range(len(whole)):
        checkpoint.path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(unbraid.InputError, match=r"damaged|newer"):
            checkpoint.header()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory map")
def test_a_restored_checkpoint_keeps_no_file_mapped(tmp_path):
    checkpoint, maps = Checkpoint(tmp_path / "checkpoint"), []
    run_with(checkpoint, steps=4, validate=lambda: 1.0)
    run_with(checkpoint, validate=lambda: maps.append(Path("/proc/self/maps").read_text()) or 0.0)
    assert len(maps) == 2
    assert str(tmp_path) not in "".join(maps)


def test_a_seed_fixes_the_result_whatever_else_runs(toy, rovae, diva):
    first = rovae().fit(toy.images, toy.pairs)
    before, state = weights_of(first), torch.get_rng_state()
    diva().fit(toy.images, toy.y)
    other = rovae(random_state=1).fit(toy.images, toy.pairs)
    other.sample(2)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(weights_of(first), before, rtol=0, atol=0)
    torch.testing.assert_close(weights_of(rovae().fit(toy.images, toy.pairs)), before, rtol=0, atol=0)
    assert not np.array_equal(other.predict(toy.images), first.predict(toy.images))


def test_looking_at_a_model_leaves_batch_norm_alone(toy, diva):
    classifier = diva().fit(toy.images, toy.y, toy.domains)
    before = weights_of(classifier)
    classifier.guide_(**classifier.batch(toy.images, toy.y, toy.domains))
    classifier.guide_.train()
    classifier.decode(classifier.encode(toy.images))
    torch.testing.assert_close(weights_of(classifier), before, rtol=0, atol=0)


def test_bfloat16_changes_the_networks_precision_only(toy, diva):
    plain, half = (diva(max_steps=1, bfloat16=flag).fit(toy.images, toy.some_y) for flag in (False, True))
    assert 0 < abs(half.history_["loss"][1] / plain.history_["loss"][1] - 1) < 0.02
    assert "forward" not in vars(half.model_.decoder)


def test_compiled_networks_take_the_same_steps(toy, rovae, monkeypatch):
    compiled, real = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda f: compiled.append(f) or real(f, backend="aot_eager"))
    plain, fast = (rovae(compile=flag).fit(toy.images, toy.pairs) for flag in (False, True))
    assert len(compiled) == 2
    pd.testing.assert_frame_equal(fast.history_, plain.history_, rtol=1e-3, atol=1e-3)
    assert copy.deepcopy(fast).predict(toy.images).shape == (60,)


def test_cuda_without_a_gpu_is_a_clear_error(toy, rovae, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(unbraid.InputError, match="sees 0 CUDA devices"):
        rovae(device="cuda").fit(toy.images, toy.pairs)
