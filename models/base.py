"""What every generative story shares: one decoder over all latents, and stock Pyro's optimizers."""

import math
from collections.abc import Callable, Mapping

import pyro
import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.poutine.runtime import effectful
from torch import Tensor, nn

from unbraid.networks.assembly import Assembly

Prior = Callable[..., TorchDistribution]
Likelihood = Callable[[Tensor], TorchDistribution]

_announce = effectful(lambda value, constraint: value, type="param")


class Trainable(Assembly):
    """A model or guide whose parameters stock Pyro's optimizers can find, as in `pyro.infer.SVI`."""

    def __call__(self, *args: object, **kwargs: object) -> object:
        result = super().__call__(*args, **kwargs)
        if pyro.settings.get("module_local_params"):
            return result
        for name, parameter in self.named_parameters(prefix=type(self).__name__):
            if parameter.requires_grad and not nn.parameter.is_lazy(parameter):
                alias = parameter.view_as(parameter)  # so that the parameter itself stays unmarked
                alias.unconstrained = lambda found=parameter: found  # type: ignore[attr-defined]
                _announce(alias, name=name, constraint=constraints.real)
        return result


class Model(Trainable):
    """A generative story that owns its parameters; none lives in Pyro's global store."""

    decoder: Callable[[Tensor], Tensor]
    likelihood: Likelihood
    units: Callable[[TorchDistribution], TorchDistribution]
    """Only a model with a likelihood of raw values has these `Units`."""

    def observation(self, latents: Mapping[str, Tensor]) -> TorchDistribution:
        """p(x | latents). The decoder sees the latents side by side, in the order of their names."""
        rows = min((z.shape for z in latents.values()), key=len)
        if all(z.dim() == len(rows) for z in latents.values()):  # none is a scalar
            rows = rows[:-1]
        z = torch.cat([latents[name].reshape(math.prod(rows), -1) for name in sorted(latents)], -1)
        observed = self.likelihood(self.decoder(z).unflatten(0, rows))
        return self.units(observed) if hasattr(self, "units") else observed
