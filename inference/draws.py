"""Reading a fitted model or guide: its sites, their means and draws from them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from pyro import poutine
from torch import Tensor, nn
from torch.distributions import Distribution

from unbraid.inference.devices import seeded
from unbraid.inference.programs import own_parameters, sample_sites
from unbraid.inference.types import Program, Site


@contextmanager
def reading(*modules: nn.Module, device: torch.device, seed: int = 0) -> Iterator[None]:
    """Evaluate without gradients, and without a trace in BatchNorm or in the caller's random state."""
    with seeded(device, seed), own_parameters(*modules), torch.no_grad():
        modes = [module.training for module in modules]
        for module in modules:
            module.eval()
        try:
            yield
        finally:
            for module, mode in zip(modules, modes, strict=True):
                module.train(mode)


def in_batches(
    read: Callable[[np.ndarray], Mapping[str, Tensor]], positions: np.ndarray, size: int
) -> dict[str, np.ndarray]:
    """Call `read` on `size` positions at a time, and gather each of its results in one array."""
    results: dict[str, np.ndarray] = {}
    for start in range(0, len(positions), size):
        for name, value in read(positions[start : start + size]).items():
            part = value.cpu().numpy()
            if name not in results:
                results[name] = np.empty((len(positions), *part.shape[1:]), part.dtype)
            results[name][start : start + size] = part
    return results


def sites(program: Program, *args: object, **kwargs: object) -> dict[str, Site]:
    """Run a Pyro program once and return its sample sites by name."""
    return dict(sample_sites(poutine.trace(program).get_trace(*args, **kwargs)))


class AtMeans(poutine.messenger.Messenger):
    """A handler that puts each latent at its mean in place of a draw."""

    def _pyro_sample(self, msg: Site) -> None:
        if msg["value"] is None and not poutine.util.site_is_subsample(msg):
            msg["value"] = mean(msg["fn"])


def mean_and_std(distribution: Distribution, draws: int = 500) -> tuple[Tensor, Tensor]:
    """A distribution's moments, estimated from draws if it has no formula for them, as for a flow."""
    try:
        return distribution.mean, distribution.stddev
    except NotImplementedError:
        samples = distribution.sample((draws,))
        return samples.mean(0), samples.std(0)


def mean(distribution: Distribution, draws: int = 100) -> Tensor:
    """A distribution's mean, estimated from draws if it has no formula for it."""
    try:
        return distribution.mean
    except NotImplementedError:
        return sum((distribution.sample() for _ in range(draws - 1)), distribution.sample()) / draws
