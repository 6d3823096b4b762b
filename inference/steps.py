"""One gradient step: taken plainly, or replayed from a CUDA graph."""

import gc
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from torch import Tensor, nn

Batch = dict[str, Any]
Terms = dict[str, Tensor]

_MOST_GRAPHS = 48  # one for each shape of batch


def take_step(
    objective: nn.Module, optimizer: torch.optim.Optimizer, batch: Batch, validate: bool = False
) -> Terms:
    """One gradient step. Returns the loss and its terms, still on the device.

    `validate` turns on Pyro's checks of shapes and supports, which one step is enough for.
    """
    optimizer.zero_grad()
    with pyro.validation_enabled(validate), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Encountered (NaN|.?inf)")  # the loop says more
        loss, terms = objective(**batch)
        loss.backward()
    optimizer.step()
    return {"loss": loss.detach()} | terms


class Stepper:
    """Takes each step in plain Python."""

    def __init__(self, objective: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.objective, self.optimizer = objective, optimizer

    def __call__(self, batch: Batch, rate: float, validate: bool = False) -> Terms:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        return take_step(self.objective, self.optimizer, batch, validate)


@dataclass
class _Recording:
    graph: "torch.cuda.CUDAGraph"
    inputs: dict[str, Tensor]
    names: list[str]
    values: Tensor


class GraphStepper(Stepper):
    """Records a step as a CUDA graph and replays it, since a GPU otherwise waits for Python.

    A replay runs no Python, so this is for programs that do the same in every step: see `replayable`.
    The first batch of each shape runs plainly, and the second is recorded.
    """

    def __init__(self, objective: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(objective, optimizer)
        self.device = next(objective.parameters()).device
        self.stream, self.pool = torch.cuda.Stream(self.device), torch.cuda.graph_pool_handle()
        self.recordings: dict[Hashable, _Recording | None] = {}
        for group in optimizer.param_groups:
            group["lr"] = torch.zeros((), device=self.device)

    def __call__(self, batch: Batch, rate: float, validate: bool = False) -> Terms:
        for group in self.optimizer.param_groups:
            group["lr"].fill_(rate * group["factor"])
        key = tuple((name, _kind(value)) for name, value in batch.items())
        if validate or key not in self.recordings:
            if len(self.recordings) < _MOST_GRAPHS:
                self.recordings.setdefault(key, None)
            with self._own_stream():
                return take_step(self.objective, self.optimizer, batch, validate)
        recording = self.recordings[key] = self.recordings[key] or self._record(batch)
        for name, tensor in recording.inputs.items():
            if torch.is_tensor(batch[name]):
                tensor.copy_(batch[name])
            else:
                tensor.fill_(batch[name])
        with torch.cuda.device(self.device):
            recording.graph.replay()
        return dict(zip(recording.names, recording.values.clone(), strict=True))

    def _record(self, batch: Batch) -> _Recording:
        inputs = {name: value.clone() for name, value in batch.items() if torch.is_tensor(value)}
        inputs |= {k: torch.ones((), device=self.device) for k, v in batch.items() if isinstance(v, float)}
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        self.optimizer.zero_grad()
        self._set_capturable(True)
        gc.disable()  # freeing an earlier graph would end the recording
        try:
            with self._own_stream():
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
                try:
                    terms = take_step(self.objective, self.optimizer, batch | inputs)
                    values = torch.stack(list(terms.values()))
                finally:
                    graph.capture_end()
        finally:
            self._set_capturable(False)
            if collecting:
                gc.enable()
        return _Recording(graph, inputs, list(terms), values)

    def _set_capturable(self, value: bool) -> None:
        for group in self.optimizer.param_groups:
            group["capturable"] = value

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        """Recording needs a stream other than the default one, and earlier steps on that same stream."""
        outer = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(outer)
        with torch.cuda.stream(self.stream):
            yield
        outer.wait_stream(self.stream)


def _kind(value: Any) -> Hashable:
    return value.shape if torch.is_tensor(value) else float if isinstance(value, float) else value


def replayable(objective: nn.Module) -> bool:
    """Whether every part is this library's or torch's own, with no function or hook of a user's.

    A part of this library that must run in every step says so with `replayable = False`.
    """
    return all(
        type(module).__module__.startswith(("unbraid.", "torch.nn."))
        and getattr(module, "replayable", True)
        and not any(callable(value) for value in vars(module).values())
        and not (module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)
        for module in objective.modules()
    )
