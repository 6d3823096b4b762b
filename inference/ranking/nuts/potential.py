"""A story's log density as a function of one flat vector, recorded once so that it is quick to call.

Pyro spends far longer on its handlers than on the arithmetic. A recording keeps the arithmetic alone. It
is wrong for a story that branches on a value, so it is checked against the story before it is trusted.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext

import numpy as np
import pyro
import torch
from pyro.infer.autoguide import init_to_median, init_to_value
from pyro.infer.mcmc.util import initialize_model
from torch import Tensor

from unbraid.inference.ranking.nuts.recording import record
from unbraid.inference.types import Batch, Program

_STORY_SECONDS = (5e-3, 1e-7)  # of a gradient without a recording: for each call, and for each number of data


class Potential:
    """The log density of `model(**batch)` in unconstrained space, with enumerated latents summed out.

    Attributes:
        start: The position of the values `start`. Other latents stand near their priors' medians.
        seconds: About how long one gradient takes, judged by its operations and not by the clock.
    """

    def __init__(self, model: Program, batch: Batch, start: Mapping[str, Tensor]) -> None:
        strategy = init_to_value(values=dict(start), fallback=init_to_median)
        with torch.enable_grad(), pyro.validation_enabled(False):
            values, self._energy, self.transforms, _ = initialize_model(
                model, model_kwargs=batch, init_strategy=strategy
            )
        self.shapes = {name: value.shape for name, value in values.items()}
        self.like = torch.cat([value.detach().flatten() for value in values.values()])
        self.start = self.like.cpu().double().numpy()
        self._type = self.like.cpu().numpy().dtype
        self._slow = _STORY_SECONDS[0] + _STORY_SECONDS[1] * sum(map(_size, batch.values()))
        self._recording: Callable | None = None
        self.seconds = self._slow
        try:
            self._recording, self.seconds = record(self._run_story, self.like)
            noise = np.random.default_rng(0).standard_normal((3, len(self.start)))
            self.check(self.start + np.array([[0.1], [0.5], [1.0]]) * noise)
        except (RuntimeError, TypeError, ValueError, IndexError):  # as for a story that leaves PyTorch
            self._drop_recording()

    @property
    def recorded(self) -> bool:
        """Whether a recording is in use."""
        return self._recording is not None

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density at `position`, and its gradient."""
        if self._recording is None:
            return self._of_story(position)
        with np.errstate(all="ignore"):
            value, gradient = self._recording(position.astype(self._type))
        return float(value), gradient.astype(float)

    def check(self, positions: np.ndarray) -> bool:
        """Whether the recording agrees with the story at `positions`. If not, it is dropped."""
        for position in positions if self.recorded else ():
            for found, told in zip(self(position), self._of_story(position), strict=True):
                wanted = np.asarray(told)
                tolerance = 0.02 + np.abs(np.nan_to_num(wanted)).max() * (1e-2 if wanted.ndim else 1e-4)
                if not np.allclose(np.asarray(found), wanted, rtol=0, atol=tolerance, equal_nan=True):
                    self._drop_recording()
                    return False
        return True

    def _drop_recording(self) -> None:
        self._recording = None
        self.seconds = max(self._slow, self.seconds)

    def _of_story(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        with self.like.device if self.like.is_cuda else nullcontext():  # the sampler has a thread of its own
            value, gradient = self._run_story(torch.from_numpy(position).to(self.like))
        return value.item(), gradient.cpu().double().numpy()

    def values(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """The latents at `positions`, by site. The leading axes stay."""
        split = self._split(torch.from_numpy(positions).to(self.like))
        return {name: self.transforms[name].inv(value).cpu().numpy() for name, value in split.items()}

    def _split(self, position: Tensor) -> dict[str, Tensor]:
        parts = position.split([shape.numel() for shape in self.shapes.values()], -1)
        return {
            name: part.reshape(position.shape[:-1] + shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def _run_story(self, position: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad(), pyro.validation_enabled(False):
            position = position.detach().requires_grad_()
            log_density = -self._energy(self._split(position))
            return log_density.detach(), torch.autograd.grad(log_density, position)[0]


def _size(value: object) -> int:
    return value.numel() if isinstance(value, Tensor) else 0
