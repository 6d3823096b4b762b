"""A story's parameters as latents, with the priors that their modules declare or else a Gaussian one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from unbraid.inference.devices import GLOBAL_STATE


def parameter_priors(module: nn.Module) -> dict[str, dist.TorchDistribution]:
    """The prior of each trainable parameter of `module`, by its dotted path."""
    values = present_values(module)
    trainable = [path for path in values if module.get_parameter(path).requires_grad]
    return {path: _prior(module, path, values[path]) for path in trainable}


def _prior(module: nn.Module, path: str, centre: np.ndarray) -> dist.TorchDistribution:
    """The prior of a whole parameter. If none is declared, it is a Gaussian of width 1 around `centre`."""
    parameter = module.get_parameter(path)
    owner, _, name = path.rpartition(".")
    declared = getattr(module.get_submodule(owner), f"prior_{name}", None)
    if declared is None:
        prior = dist.Normal(torch.tensor(centre, device=parameter.device), 1.0)
    else:
        prior = declared()
    batch_shape = parameter.shape[: parameter.dim() - prior.event_dim]
    return prior.expand(batch_shape).to_event(len(batch_shape))


def present_values(module: nn.Module) -> dict[str, np.ndarray]:
    """A copy of each parameter of `module` that has its shape yet, by path."""
    made = {path: value for path, value in module.named_parameters() if not nn.parameter.is_lazy(value)}
    return {path: value.detach().cpu().numpy().copy() for path, value in made.items()}


def site_names(paths: Sequence[str]) -> dict[str, str]:
    """The site of each parameter: its own name, or its whole path where two share a name."""
    names = {path: path.rpartition(".")[2] for path in paths}
    counts = Counter(names.values())
    return {path: name if counts[name] == 1 else path for path, name in names.items()}


class Lifted(nn.Module):
    """A story whose parameters are latents: it samples them from their priors, and then tells the story.

    Args:
        story: A model, or a part of one.
        centres: The paths of those parameters, with their values before the fit.
    """

    def __init__(self, story: nn.Module, centres: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.story = story
        paths = [path for path, _ in story.named_parameters() if path in centres]  # a file keeps no order
        with GLOBAL_STATE, pyro.validation_enabled(False):  # a value that underflows is a divergence
            self.priors = {path: _prior(story, path, centres[path]) for path in paths}
        self.sites = site_names(paths)

    def forward(self, **batch: Tensor | None) -> None:
        """Run the story on the keywords `batch`."""
        values = {path: pyro.sample(self.sites[path], prior) for path, prior in self.priors.items()}
        torch.func.functional_call(self.story, values, (), batch)

    def prior_draws(self, count: int) -> dict[str, Tensor]:
        """`count` draws of each parameter from its prior, by site."""
        return {site: self.priors[path].sample((count,)) for path, site in self.sites.items()}

    def assign(self, draw: Mapping[str, Tensor]) -> None:
        """Give the story's parameters their values in `draw`, which goes by the names of the sites."""
        for path, site in self.sites.items():
            parameter = self.story.get_parameter(path)
            parameter.data.copy_(draw[site].view_as(parameter))

    @contextmanager
    def at(self, draw: Mapping[str, Tensor]) -> Iterator[None]:
        """`assign`, for a while."""
        before = {site: self.story.get_parameter(path).detach().clone() for path, site in self.sites.items()}
        self.assign(draw)
        try:
            yield
        finally:
            self.assign(before)
