"""A story's log density as a function of one flat vector, recorded once so that it is quick to call.

Pyro spends far longer on its handlers than on the arithmetic. A recording keeps the arithmetic alone.
Wherever the story would take another path than the recorded one, the story itself is run.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate, pairwise

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import init_to_median
from torch import Tensor
from torch.distributions import Transform, biject_to

from unbraid.data.errors import InputError
from unbraid.inference.programs import sample_sites
from unbraid.inference.ranking.nuts.recording import record
from unbraid.inference.types import Batch, Program, Site

FAILED_FACTORISATION = (torch.linalg.LinAlgError, np.linalg.LinAlgError)
_STARTS = 20  # attempts to find a point with a finite density


class Potential:
    """The log density of `model(**batch)` in unconstrained space. Its latents must be continuous.

    Attributes:
        start: The position of the values `start`. Other latents stand near their priors' medians.
        shapes: The unconstrained shape of each latent, in the order of a position.
    """

    def __init__(self, model: Program, batch: Batch, start: Mapping[str, Tensor]) -> None:
        self._model = model
        self._batch = batch
        self._find_start(start)
        self._type = self._like.cpu().numpy().dtype
        self._recording = None
        with suppress(RuntimeError, TypeError, ValueError, IndexError):  # as for a story that leaves PyTorch
            self._recording = record(self._run_story, self._like)
        noise = np.random.default_rng(0).standard_normal((3, len(self.start)))
        self.check(self.start + np.array([[0.0], [0.1], [1.0]]) * noise)

    @property
    def places(self) -> dict[str, slice]:
        """Where each latent lies in a position."""
        ends = accumulate((shape.numel() for shape in self.shapes.values()), initial=0)
        return {name: slice(*pair) for name, pair in zip(self.shapes, pairwise(ends), strict=True)}

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density at `position`, and its gradient."""
        return self.replayed(position) or self.told(position)

    def replayed(self, position: np.ndarray) -> tuple[float, np.ndarray] | None:
        """The same from the recording, or None where that does not hold. Any thread may call this."""
        found = self._replay(position)
        if found is None:
            return None
        return float(found[0]), found[1].astype(float)

    def told(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The same from a run of the story. It is NaN where a factorisation fails, which is a divergence."""
        try:
            log_density, gradient, *_ = self._run_story(torch.from_numpy(position).to(self._like))
        except FAILED_FACTORISATION:
            return np.nan, np.full(len(position), np.nan)
        return log_density.item(), gradient.cpu().double().numpy()

    def check(self, positions: np.ndarray) -> bool:
        """Whether NumPy's arithmetic agrees with the story's at `positions`. If not, it is used no more."""
        for position in positions:
            replayed = self.replayed(position)
            if replayed is not None and not _agree(replayed, self.told(position)):
                self._recording = None
                return False
        return True

    def values(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """The latents at `positions`, by site. The leading axes stay."""
        rows = []
        for position in positions.reshape(-1, len(self.start)):
            found = self._replay(position)
            if found is None:
                told = self._run_story(torch.from_numpy(position).to(self._like))
                found = [tensor.cpu().numpy() for tensor in told]
            rows.append(found[2:])
        return {
            name: np.reshape(column, positions.shape[:-1] + column[0].shape)
            for name, column in zip(self.shapes, zip(*rows, strict=True), strict=True)
        }

    def _find_start(self, start: Mapping[str, Tensor]) -> None:
        """Learn the story's latents from a run, and keep a position whose density is finite."""
        for _ in range(_STARTS):
            try:
                with torch.no_grad(), pyro.validation_enabled(False), _AtStart(start) as first:
                    trace = poutine.trace(self._model).get_trace(**self._batch)
            except FAILED_FACTORISATION as error:
                failure = error
                continue
            self.shapes = {name: part.shape for name, part in first.parts.items()}
            self._like = torch.cat([part.flatten() for part in first.parts.values()])
            self.start = self._like.cpu().double().numpy()
            log_density, gradient = self.told(self.start)
            if np.isfinite(log_density) and np.isfinite(gradient).all():
                return
            failure = _not_finite(dict(sample_sites(trace)))
        raise failure

    def _replay(self, position: np.ndarray) -> list[np.ndarray] | None:
        if self._recording is None:
            return None
        try:
            with np.errstate(all="ignore"):
                return self._recording(position.astype(self._type))
        except Exception:  # another branch, or a failure: the story itself will say which
            return None

    def _run_story(self, position: Tensor) -> tuple[Tensor, ...]:
        """The log density, its gradient, and the value of each latent."""
        with torch.enable_grad(), pyro.validation_enabled(False):
            position = position.detach().requires_grad_()
            pieces = position.split([shape.numel() for shape in self.shapes.values()])
            parts = {
                name: piece.view(self.shapes[name]) for name, piece in zip(self.shapes, pieces, strict=True)
            }
            with _AtPosition(parts) as placed:
                trace = poutine.trace(self._model).get_trace(**self._batch)
            for name in parts.keys() - placed.values.keys():
                raise _on_some_branches(name)
            log_density = trace.log_prob_sum() + placed.log_jacobian
            gradient = torch.autograd.grad(log_density, position)[0]
        return log_density.detach(), gradient, *(placed.values[name].detach() for name in parts)


class _AtStart(poutine.messenger.Messenger):
    """A handler that puts each latent at its `start` where possible, or else near its median."""

    def __init__(self, start: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.start = start
        self.parts: dict[str, Tensor] = {}

    def _pyro_sample(self, msg: Site) -> None:
        if not _is_latent(msg):
            return
        transform = _onto_support(msg)
        value = init_to_median(msg)
        if msg["name"] in self.start:
            given = self.start[msg["name"]]
            inside = msg["fn"].support.check(given)
            value = given.where(inside.view(inside.shape + (1,) * msg["fn"].event_dim), value)
        msg["value"] = value
        self.parts[msg["name"]] = transform.inv(value)


class _AtPosition(poutine.messenger.Messenger):
    """A handler that maps each unconstrained part onto its latent's support, as that is in this run."""

    def __init__(self, parts: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.parts = parts
        self.values: dict[str, Tensor] = {}
        self.log_jacobian: Tensor | float = 0.0

    def _pyro_sample(self, msg: Site) -> None:
        if not _is_latent(msg):
            return
        name = msg["name"]
        if name not in self.parts:
            raise _on_some_branches(name)
        part = self.parts[name]
        transform = _onto_support(msg)
        value = transform(part)
        self.log_jacobian = self.log_jacobian + transform.log_abs_det_jacobian(part, value).sum()
        msg["value"] = self.values[name] = value
        msg["is_observed"] = True


def _is_latent(msg: Site) -> bool:
    return msg["value"] is None and not poutine.util.site_is_subsample(msg)


def _onto_support(msg: Site) -> Transform:
    try:
        return biject_to(msg["fn"].support)
    except NotImplementedError:
        raise InputError(
            f"NUTS can neither move the latent {msg['name']!r} smoothly nor sum over its values.",
            "Give it a continuous distribution, or a Bernoulli or Categorical one inside a plate.",
        ) from None


def _on_some_branches(name: str) -> InputError:
    return InputError(
        f"The story samples the latent {name!r} on some of its branches only.",
        "Sample it before the `if`, and use it where it is needed.",
    )


def _not_finite(sites: Mapping[str, Site]) -> InputError:
    with pyro.validation_enabled(False):
        names = [
            name for name, site in sites.items() if not site["fn"].log_prob(site["value"]).isfinite().all()
        ]
    if names:
        return InputError(f"NUTS cannot start, because the log density of the sites {names} is not finite.")
    return InputError(
        "NUTS cannot start, because the story's gradient is not finite.",
        "Look for a root, a logarithm or a division at 0, even in the unused half of a torch.where.",
    )


def _agree(found: tuple[float, np.ndarray], wanted: tuple[float, np.ndarray]) -> bool:
    """Whether two log densities and their gradients differ by no more than rounding explains."""
    if not np.isfinite(found[0]) and not np.isfinite(wanted[0]):
        return True
    steepest = np.abs(np.nan_to_num(wanted[1])).max()
    same_value = np.isclose(found[0], wanted[0], rtol=1e-4, atol=0.02)
    return bool(same_value) and np.allclose(found[1], wanted[1], 0, 0.02 + steepest / 100, equal_nan=True)
