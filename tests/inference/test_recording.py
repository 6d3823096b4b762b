"""What a GPU asks of a step, checked without one."""

from unittest.mock import MagicMock

import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import unbraid
from unbraid.inference import seeded
from unbraid.inference.programs import own_parameters
from unbraid.inference.svi import steps
from unbraid.inference.svi.plain_sum import plain_terms

aten = torch.ops.aten
faults = []


class Operations(TorchDispatchMode):
    """Notes each operation that makes a tensor from Python's data, or whose result Python must wait for."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits or operation.overloadpacket in (aten.lift_fresh, aten._linalg_check_errors):
            faults.append(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})


class Readings(TorchFunctionMode):
    """Notes the ways to read a tensor that are no operation on a CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu):
            faults.append(function.__name__)
        return function(*args, **kwargs or {})


class WatchedGraph:
    """Stands in for a CUDA graph, and watches the step that is recorded."""

    def capture_begin(self, *args, **kwargs):
        self.modes = [Readings(), Operations()]
        for mode in self.modes:
            mode.__enter__()

    def capture_end(self):
        for mode in reversed(self.modes):
            mode.__exit__(None, None, None)


@pytest.fixture
def faults_of(monkeypatch):
    """Fits an estimator as on a GPU, and gives what its recorded steps should not have done."""
    for name in ("Stream", "stream", "device", "current_stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    torch.cuda.stream.return_value.__exit__.return_value = False
    monkeypatch.setattr(torch.cuda, "CUDAGraph", WatchedGraph)
    monkeypatch.setattr(WatchedGraph, "replay", MagicMock(), raising=False)

    def make_stepper(objective, optimizer, settings):
        if steps.replayable(objective):
            return steps.GraphStepper(objective, optimizer)
        return steps.Stepper(objective, optimizer)

    monkeypatch.setattr("unbraid.inference.svi.loop.make_stepper", make_stepper)

    def run(estimator, *data):
        faults.clear()
        estimator.fit(*data)
        assert WatchedGraph.replay.called
        return faults

    return run


@pytest.mark.filterwarnings("ignore::unbraid.InputWarning", "error:.*without CUDA graphs")
@pytest.mark.parametrize("trust", ["crowd", "gaussian", "none", "mixture"])
@pytest.mark.parametrize("form", ["images", "features", "featureless"])
def test_a_recorded_step_of_rovae_neither_reads_nor_sends(toy, rovae, faults_of, form, trust):
    ranker = rovae(trust=trust, inference="svi", batch_size=400)
    domains = toy.domains if form == "features" else None
    assert faults_of(ranker, getattr(toy, form, None), toy.sided_votes(), domains) == []


@pytest.mark.filterwarnings("error:.*without CUDA graphs")
@pytest.mark.parametrize(
    ("form", "arguments"),
    [
        ("images", {}),
        ("images", {"objective": "paper", "smoothing": 0.05}),
        ("features", {}),
        ("counts", {"likelihood": "counts"}),
    ],
)
def test_a_recorded_step_of_diva_neither_reads_nor_sends(toy, diva, faults_of, form, arguments):
    X = getattr(toy, form, abs(toy.features).round())
    assert faults_of(diva(**arguments), X, toy.some_y, toy.domains) == []


@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        (lambda scale: bool(scale.sum() > 0), "_local_scalar_dense"),
        (lambda scale: scale.tolist(), "tolist"),
        (lambda scale: scale[scale > 0], "index"),
        (lambda scale: scale.new_tensor(2.0), "lift_fresh"),
    ],
)
def test_the_watch_sees_each_kind_of_fault(toy, diva, faults_of, harm, fault):
    class Faulty(unbraid.models.NormalPrior):
        replayable = True

        def forward(self):
            harm(self.scale)
            return super().forward()

    assert fault in faults_of(diva(latent_dim=4, parts={"prior_x": Faulty(4)}), toy.features, toy.y)


def attentive(margin, vote, annotator, alpha):
    with pyro.plate("votes", margin.shape[-1]):
        attention = pyro.sample("attention", dist.Beta(4.0, 1.0))
        pyro.sample("vote", dist.Bernoulli(0.5 + attention * (margin.sigmoid() - 0.5)), obs=vote)


def attention_posterior(first, second, alpha):
    with pyro.plate("votes", len(first)):
        pyro.sample("attention", dist.Uniform(0.0, 1.0))


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_plain_parts_follow_their_model_to_another_device(toy, rovae, device):
    """The device "meta" holds no numbers, but refuses a CPU's tensors as a GPU does."""
    parts = {
        "prior_u": lambda: dist.StudentT(3.0),
        "trust": attentive,
        "trust_posterior": attention_posterior,
    }
    ranker = rovae(max_steps=0, trust="none", inference="svi", parts=parts).fit(toy.features, toy.pairs)
    batch = ranker.batch(toy.features, toy.pairs)
    batch |= {name: value.to(device) for name, value in batch.items() if torch.is_tensor(value)}
    model = ranker.model_.to(device)
    guide = ranker.guide_.to(device)
    with pyro.validation_enabled(False):
        with own_parameters(model, guide):
            terms = plain_terms(model, guide, batch, 1)
        assert {terms[name].device.type for name in ("u", "attention", "vote")} == {device}
        with pytest.raises(RuntimeError, match="device"):
            plain_terms(model, guide, batch, 1)


def test_a_seed_alone_serves_every_generator_and_leaves_each_as_it_was(monkeypatch):
    gpu = torch.Generator()
    monkeypatch.setattr(torch.cuda, "default_generators", (gpu,))
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: gpu.get_state())
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: gpu.set_state(state))

    def draw():
        return torch.cat([torch.rand(1), torch.rand(1, generator=gpu)])

    def draw_with(seed):
        draw()
        before = torch.cat([torch.get_rng_state(), gpu.get_state()])
        with seeded(seed):
            drawn = draw()
        assert torch.equal(before, torch.cat([torch.get_rng_state(), gpu.get_state()]))
        return drawn

    assert torch.equal(draw_with(0), draw_with(0))
    assert (draw_with(0) != draw_with(1)).all()
