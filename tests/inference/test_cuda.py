"""Training on a GPU. Without one, only what may be replayed and the fall back to plain steps are checked."""

from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import torch

import unbraid
from unbraid.inference import Objective
from unbraid.inference.svi import steps


@pytest.mark.cuda
@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("kind", ["crowd", "gaussian", "mixture", "diva"])
def test_a_model_trained_on_cuda_loads_on_the_cpu(toy, rovae, diva, kind, bfloat16, tmp_path):
    estimator, target = (diva(), toy.some_y) if kind == "diva" else (rovae(trust=kind), toy.votes)
    estimator.set_params(device="auto", bfloat16=bfloat16).fit(toy.images, target, toy.domains)
    assert all(parameter.is_cuda for parameter in estimator.guide_.parameters())
    assert estimator.sample(2).shape == (2, 8, 8)
    assert estimator.to_arviz(5).posterior.sizes["draw"] == 5
    estimator.save(tmp_path)
    on_cpu = unbraid.load(tmp_path, device="cpu")
    np.testing.assert_allclose(on_cpu.transform(toy.images), estimator.transform(toy.images), atol=1e-2)


@pytest.fixture(params=["crowd", "gaussian", "none", "mixture", "featureless", "table", "diva", "smoothed"])
def fit(request, toy, rovae, diva):
    def fit(**params):
        params = {"device": "cuda", "max_steps": 40, "learning_rate": 1e-4} | params
        if request.param in ("diva", "smoothed"):
            return diva(smoothing=0.05 * (request.param == "smoothed"), **params).fit(
                toy.images, toy.some_y, toy.domains
            )
        X = {"featureless": None, "table": toy.features}.get(request.param, toy.images)
        trust = request.param if X is toy.images else "mixture"
        return rovae(trust=trust, **params).fit(X, toy.votes.assign(tie=toy.votes.index % 9 == 0))

    return fit


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore::unbraid.InputWarning")
def test_replayed_steps_equal_plain_ones(fit, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    recorded, record = [], steps.GraphStepper._record
    monkeypatch.setattr(steps.GraphStepper, "_record", lambda *args: recorded.append(1) or record(*args))
    replayed = fit().history_
    assert 0 < len(recorded) < 20
    monkeypatch.setattr("unbraid.inference.svi.loop.replayable", lambda objective: False)
    pd.testing.assert_frame_equal(replayed, fit().history_, rtol=0.02, atol=0.02)


@pytest.mark.cuda
def test_a_step_never_waits_for_the_device(toy, diva):
    classifier = diva(device="cuda").fit(toy.images, toy.some_y, toy.domains)
    objective = Objective(classifier.model_, classifier.guide_, shortcut=True)
    batch = classifier.batch(toy.images, toy.some_y, toy.domains)
    assert objective.adds_up(batch)
    optimizer = torch.optim.Adam(objective.parameters(), fused=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = steps.take_step(objective, optimizer, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert terms["loss"].isfinite()


def test_only_the_librarys_own_parts_are_replayed(toy, rovae):
    class Own(unbraid.models.NormalPrior):
        pass

    def replayable(hook=None, **params):
        ranker = rovae(max_steps=0, **params).fit(toy.images, toy.pairs)
        if hook:
            ranker.guide_.features.register_forward_hook(hook)
        return steps.replayable(Objective(ranker.model_, ranker.guide_))

    assert replayable()
    assert replayable(trust="mixture")
    assert not replayable(parts={"prior_u": Own()})
    assert not replayable(parts={"prior_u": lambda: unbraid.models.NormalPrior()()})
    assert not replayable(hook=print)

    def declared():
        return unbraid.models.NormalPrior()()

    Own.replayable = declared.replayable = True
    assert replayable(parts={"prior_u": Own()})
    assert replayable(parts={"prior_u": declared})


class Peeking(unbraid.models.NormalPrior):
    """It claims to be replayable, but reads a value in Python."""

    replayable = True

    def forward(self):
        assert self.scale.sum().item() > 0
        return super().forward()


@pytest.mark.cuda
def test_a_step_that_cannot_be_recorded_runs_plainly(toy, diva):
    def history(**params):
        return diva(device="cuda", max_steps=8, latent_dim=4, **params).fit(toy.features, toy.y).history_

    with pytest.warns(UserWarning, match="without CUDA graphs"):
        fallen_back = history(parts={"prior_x": Peeking(4)})
    pd.testing.assert_frame_equal(fallen_back, history(), rtol=0.02, atol=0.02)


def test_training_goes_on_unchanged_after_a_failed_capture(toy, diva, monkeypatch):
    """With stand-ins for CUDA's streams, and a graph that refuses to record."""
    expected = diva(max_steps=5).fit(toy.features, toy.some_y).history_
    for name in ("Stream", "stream", "current_stream", "graph_pool_handle", "CUDAGraph"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    torch.cuda.stream.return_value.__exit__.return_value = False
    torch.cuda.CUDAGraph.return_value.capture_begin.side_effect = RuntimeError("operation not permitted")
    monkeypatch.setattr(
        "unbraid.inference.svi.loop.make_stepper", lambda *args: steps.GraphStepper(*args[:2])
    )
    with pytest.warns(UserWarning, match="without CUDA graphs: operation not permitted") as caught:
        found = diva(max_steps=5).fit(toy.features, toy.some_y).history_
    assert len([warning for warning in caught if "CUDA" in str(warning.message)]) == 1
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-3)
