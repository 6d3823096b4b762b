"""One gradient step: taken plainly, or replayed from a CUDA graph."""

import gc
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyro
import torch
from torch import Tensor, nn

from unbraid.inference.svi.objective import Objective, batch_form
from unbraid.inference.types import Batch, Terms

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")  # torch has no public way to list them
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
    The first batch of each shape runs plainly, and the second is recorded. If a step cannot be
    recorded, a warning says why, and all later steps run plainly.
    """

    objective: Objective

    def __init__(self, objective: Objective, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(objective, optimizer)
        self.device = next(objective.parameters()).device
        self.stream, self.pool = torch.cuda.Stream(self.device), torch.cuda.graph_pool_handle()
        self.gave_up = False
        self.recordings: dict[Hashable, _Recording | None] = {}
        for group in optimizer.param_groups:
            group["lr"] = torch.zeros((), device=self.device)

    def __call__(self, batch: Batch, rate: float, validate: bool = False) -> Terms:
        for group in self.optimizer.param_groups:
            group["lr"].fill_(rate * group["factor"])
        recording = None if validate else self._recording(batch)
        if recording is None:
            if len(self.recordings) < _MOST_GRAPHS:
                self.recordings.setdefault(batch_form(batch), None)
            self.objective.shortcut = not self.gave_up and batch_form(batch) in self.recordings
            with self._own_stream():
                return take_step(self.objective, self.optimizer, batch, validate)
        for name, tensor in recording.inputs.items():
            if torch.is_tensor(batch[name]):
                tensor.copy_(batch[name])
            else:
                tensor.fill_(batch[name])
        with torch.cuda.device(self.device):
            recording.graph.replay()
        return dict(zip(recording.names, recording.values.clone(), strict=True))

    def _recording(self, batch: Batch) -> _Recording | None:
        form = batch_form(batch)
        if self.gave_up or form not in self.recordings:
            return None
        if self.recordings[form] is None:
            self.objective.shortcut = True
            try:
                if not self.objective.adds_up(batch):
                    raise RuntimeError("its ELBO is not a plain sum over the sites")
                self.recordings[form] = self._record(batch)
            except RuntimeError as error:
                self.gave_up = True
                self._leave_capture()
                reason = str(error).partition("\n")[0]
                warnings.warn(f"Training goes on without CUDA graphs: {reason}", stacklevel=2)
        return self.recordings[form]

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

    def _leave_capture(self) -> None:
        """A broken recording leaves the random generator waiting for its end. An empty one ends it."""
        self.stream = torch.cuda.Stream(self.device)
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"), self._own_stream():
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(capture_error_mode="thread_local")
            graph.capture_end()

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


def replayable(module: nn.Module) -> bool:
    """Whether a CUDA graph may stand in for `module` and all its parts.

    This library's and torch's own modules qualify, unless they hold a function or hook of a user's.
    A module or function settles the question for itself with `replayable = True` or `False`.
    True is a promise to do the same in every step, and to read no tensor's value in Python.
    """
    stock = (
        type(module).__module__.startswith(("unbraid.", "torch.nn."))
        and all(getattr(value, "replayable", False) for value in vars(module).values() if callable(value))
        and not any(value for name, value in vars(module).items() if name in _HOOKS)
    )
    return getattr(module, "replayable", stock) and all(map(replayable, module.children()))
