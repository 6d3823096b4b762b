"""Reading a fitted model or guide: its sites, their means and draws from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import torch
from pyro import poutine
from torch import Tensor, nn
from torch.distributions import Distribution, TransformedDistribution

from unbraid.inference.devices import seeded
from unbraid.inference.programs import own_parameters, sample_sites
from unbraid.inference.types import Program, Site

Choice = Callable[[Site], Tensor | None]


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


def sites(program: Program, *args: object, **kwargs: object) -> dict[str, Site]:
    """Run a Pyro program once and return its sample sites by name."""
    return dict(sample_sites(poutine.trace(program).get_trace(*args, **kwargs)))


def density(site: Site) -> Tensor:
    """A site's log density, entry by entry, with no scale or mask."""
    return site["fn"].log_prob(site["value"])


class _Reached(Exception):
    """A program has come to the last site that was wanted."""


class Steer(poutine.messenger.Messenger):
    """A handler that records the sample sites in `sites`, and chooses the latents' values.

    Args:
        choose: From a latent's site to its value, or to None for a draw.
        until: The site after which `steered` ends the run.
    """

    def __init__(self, choose: Choice | None = None, until: str | None = None) -> None:
        super().__init__()
        self.choose = choose
        self.until = until
        self.sites: dict[str, Site] = {}

    def _pyro_sample(self, msg: Site) -> None:
        if self.choose and msg["value"] is None and not poutine.util.site_is_subsample(msg):
            msg["value"] = self.choose(msg)

    def _pyro_post_sample(self, msg: Site) -> None:
        if not poutine.util.site_is_subsample(msg):
            self.sites[msg["name"]] = msg.copy()
        if msg["name"] == self.until:
            raise _Reached


def steered(
    program: Callable[[], object], choose: Choice | None = None, until: str | None = None
) -> dict[str, Site]:
    """Run a Pyro program under `Steer`, and return its sample sites by name."""
    steer = Steer(choose, until)
    with suppress(_Reached), steer:
        program()
    return steer.sites


def at_centre(site: Site) -> Tensor:
    """The choice that puts each latent at its `centre`."""
    return centre(site["fn"])


def is_discrete(distribution: Distribution) -> bool:
    """Whether a distribution says that its values are discrete."""
    try:
        return getattr(distribution.support, "is_discrete", False)
    except (AttributeError, NotImplementedError):
        return False


def centre(distribution: Distribution) -> Tensor:
    """A typical value: the mean, a discrete distribution's mode, or a flow's image of its base's centre."""
    if is_discrete(distribution):
        return distribution.mode
    has_mean = type(distribution).mean is not Distribution.mean
    if has_mean or not isinstance(distribution, TransformedDistribution):
        return mean(distribution)
    value = centre(distribution.base_dist)
    for transform in distribution.transforms:
        value = transform(value)
    return value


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


def stacked(runs: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """For each name, its values in all `runs` along a new first axis."""
    return {name: torch.stack([run[name] for run in runs]) for name in runs[0]}
